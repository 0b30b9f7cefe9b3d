"""Where tensors are. The judge is PyTorch's own model of CUDA, its fake tensors."""

import copy
import io
import os
import threading

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch._subclasses import FakeTensorMode

from gputool_core.errors import RuleError
from gputool_core.triton_runs import NotEmulatedError, emulate_triton
from support.torch_programs import ones, scaled
from support.triton_kernels import scale

STEPS = {
    "add": lambda a, b: a + b,
    "add a host scalar": lambda a, _: a + torch.tensor(2.0),
    "mm": lambda a, b: a @ b,
    "cat": lambda a, b: torch.cat([a, b]).narrow(0, 0, 4),
    "where": lambda a, b: torch.where(a > 0, a, b),
    "view": lambda a, _: a.t(),
    "to the GPU": lambda a, _: a.to("cuda:0"),
    "to the host": lambda a, _: a.cpu(),
    "to both": lambda a, b: a.to(b.device, torch.float64).float(),
    "to another": lambda a, b: a.to(b),
    "type_as": lambda a, b: a.type_as(b),
    "like": lambda a, b: torch.zeros_like(a, device=b.device),
    "new": lambda a, _: a.new_ones(4, 4),
    "factory": lambda a, _: torch.eye(4, device=a.device),
    "expand_as": lambda a, b: a.narrow(0, 0, 1).expand_as(b),
    "a Python function": lambda a, _: F.normalize(a),
}


def history(steps):
    tensors, outcomes = [torch.ones(4, 4), torch.ones(4, 4, device="cuda")], []
    for name, first, second in steps:
        try:
            result = STEPS[name](tensors[first % len(tensors)], tensors[second % len(tensors)])
        except RuntimeError as error:
            outcomes.append("two devices" if "device" in str(error) else str(error))
        else:
            tensors.append(result)
            outcomes.append((str(result.device), result.is_cuda, result.dtype))
    return outcomes


@settings(max_examples=60)
@given(st.lists(st.tuples(st.sampled_from(list(STEPS)), *[st.integers(0, 9)] * 2), max_size=10))
def test_results_are_where_fake_cuda_tensors_have_them(steps):
    with FakeTensorMode():
        expected = history(steps)
    with emulate_triton():
        assert history(steps) == expected


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.zeros(2, device=0),
        lambda: torch.zeros(2, device=torch.device(0)),
        lambda: torch.zeros(2).cuda(0, non_blocking=True),
        lambda: torch.zeros(2).to(device=0, dtype=torch.half),
        lambda: torch.zeros(2).type("torch.cuda.HalfTensor"),
        lambda: torch.zeros(2).type(ones().type()),
        lambda: torch.zeros(2).pin_memory().cuda(),
        lambda: torch.tensor([1, 2], device="cuda"),
        lambda: torch.as_tensor(np.zeros(2), device="cuda"),
        lambda: torch.nn.Linear(2, 2).to(0).weight,
        lambda: torch.nn.Linear(2, 2).to(ones()).weight,
        lambda: torch.nn.Linear(2, 2, device="meta").to_empty(device="cuda").weight,
        lambda: torch.nn.BatchNorm1d(2).cuda().running_mean,
        lambda: copy.deepcopy(torch.nn.Linear(2, 2).cuda()).weight,
        lambda: ones()[torch.tensor([0, 1])],
        lambda: ones().max(0).indices,
        lambda: torch.nn.LSTM(2, 2).cuda()(ones(1, 2))[0],
        lambda: torch.jit.trace(torch.nn.Linear(2, 2).cuda(), ones(2))(ones(2)),
        lambda: ones(2, 2).to_sparse().to_dense(),
        lambda: torch.vmap(lambda row: row + torch.ones(2, device=row.device))(ones(2, 2)),
        lambda: torch.ops.aten.ones([2], device=torch.device("cuda")),
    ],
)
def test_ways_onto_the_gpu(gpu, make):
    tensor = make()
    assert (tensor.device, tensor.is_cpu, tensor.get_device()) == (torch.device("cuda:0"), False, 0)


def test_a_size_from_the_gpu_leaves_a_tensor_on_the_host(gpu):
    size = ones(2).sum().long()
    made = [torch.arange(size), torch.tensor([size, size]), torch.ones(4).view(size, 2)[0]]
    assert [tensor.numpy().shape for tensor in made] == [(2,)] * 3


def test_a_move_copies(gpu):
    array = np.zeros(128, "f4")
    host = torch.from_numpy(array)
    for there in (
        host.cuda(),
        torch.as_tensor(array, device="cuda"),
        torch.asarray(host, device=0),
    ):
        scale[(1,)](ones(), there, 128, 2.0)
        assert there.to("cuda") is there
        there.cpu().zero_()
        assert (there.sum(), array.sum()) == (256, 0)


def test_the_default_device(gpu):
    with torch.device("cuda"):
        assert torch.nn.Linear(2, 2).weight.is_cuda
        assert not torch.ones(2, device="cpu").is_cuda
    torch.set_default_device("cuda")
    try:
        assert scaled(torch.arange(4.0), 2.0).tolist() == [0, 2, 4, 6]
    finally:
        torch.set_default_device(None)
    assert not torch.ones(2).is_cuda


@pytest.mark.parametrize(
    ("attempt", "error", "message"),
    [
        (lambda: ones().numpy(), TypeError, "Use Tensor.cpu"),
        (lambda: np.asarray(ones()), TypeError, "Use Tensor.cpu"),
        (lambda: ones() * torch.from_numpy(np.ones(128)), RuntimeError, "two devices"),
        (lambda: torch.nn.Linear(2, 2)(ones(2)), RuntimeError, "two devices"),
        (lambda: torch.ones(4)[ones(1).long()], RuntimeError, "indices should be"),
        (lambda: torch.ones(1, device="cuda:1"), RuntimeError, "invalid device ordinal"),
        (lambda: torch.cuda.set_device(1), RuntimeError, "invalid device ordinal"),
        (lambda: ones().pin_memory(), RuntimeError, "cannot pin"),
        (
            lambda: scale[(1,)](torch.ones(128), ones(), 128, 2.0),
            ValueError,
            "`source`.*cpu tensor",
        ),
        (
            lambda: scale[(1,)](ones(), ones().to("meta"), 128, 2.0),
            RuleError,
            "`target` is on meta",
        ),
    ],
)
def test_what_a_gpu_refuses_is_refused(gpu, attempt, error, message):
    with pytest.raises(error, match=message):
        attempt()


def test_a_forked_child_cannot_use_cuda_once_its_parent_has(gpu):
    ones()
    if not (child := os.fork()):
        try:
            ones()
        except RuntimeError as error:
            os._exit(7 if "forked subprocess" in str(error) else 1)
        os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: torch.cuda.CUDAGraph(), "a CUDA graph"),
        (lambda: torch.cuda.current_blas_handle(), "torch.cuda.current_blas_handle"),
        (lambda: torch.mm(*[ones(2, 2).half()] * 2, out_dtype=torch.float), "`mm`, which PyTorch"),
    ],
)
def test_what_is_not_emulated_says_so_at_its_line(gpu, attempt, message):
    with pytest.raises(NotEmulatedError, match=rf"test_placement.py:\d+: unsupported: {message}"):
        attempt()


def test_a_program_with_no_cuda_passes_host_tensors_and_is_told_so(gpu):
    x, y = torch.ones(128), torch.zeros(128)
    scale[(1,)](x, y, 128, 2.0)
    assert y.numpy().sum() == 256
    assert "CPU tensors, which a GPU refuses" in gpu.notes.pop()


def test_a_kernel_reaches_pinned_memory(gpu):
    pinned = torch.zeros(128, pin_memory=True)
    scale[(1,)](ones(), pinned, 128, 2.0)
    torch.cuda.synchronize()
    assert (pinned.is_pinned(), pinned.is_cuda, pinned.numpy().sum()) == (True, False, 256)


def test_a_saved_tensor_returns_to_its_device(gpu):
    file = io.BytesIO()
    torch.save([ones(), torch.ones(2)], file)

    def devices(**keywords):
        return [t.device.type for t in torch.load(io.BytesIO(file.getvalue()), **keywords)]

    assert devices() == ["cuda", "cpu"]
    assert devices(map_location="cpu") == ["cpu", "cpu"]
    assert devices(map_location="cuda") == ["cuda", "cuda"]
    assert repr(ones(2)) == "tensor([1., 1.], device='cuda:0')"


class Triple(torch.autograd.Function):
    forward = backward = staticmethod(lambda _, x: scaled(x, 3.0))


class HostSquare(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return x * x

    @staticmethod
    def backward(context, grad):
        return 2 * context.saved_tensors[0] * grad.cpu().sin().asin()


def test_gradients_are_where_their_tensors_are(gpu):
    host = torch.full((4,), 0.5, requires_grad=True)
    weight = ones(4, requires_grad=True)
    (Triple.apply(HostSquare.apply(host).exp().cuda() * weight).sum() / 12).backward()
    assert (host.grad.is_cuda, weight.grad.is_cuda) == (False, True)
    torch.testing.assert_close(host.grad, torch.full((4,), 0.25 * np.exp(0.25)))
    assert len(gpu.launches) == 2


@pytest.mark.parametrize("options", [{}, {"foreach": False}, {"fused": True}])
def test_a_model_trains_as_on_the_cpu(gpu, options):
    from torch.utils.checkpoint import checkpoint

    def train(model, device):
        optimizer = torch.optim.AdamW(model.to(device).parameters(), 0.1, **options)
        scaler = torch.amp.GradScaler(device)
        batches = torch.utils.data.DataLoader(torch.eye(8)[None], pin_memory=device == "cuda")
        for batch in [*batches] * 2:
            loss = checkpoint(model, batch.to(device), use_reentrant=False).square().sum()
            scaler.scale(loss).backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            scaler.step(optimizer)
            scaler.update()
        return model.cpu().state_dict()

    model = torch.nn.TransformerEncoderLayer(8, 2, 8, dropout=0.0)
    torch.testing.assert_close(train(copy.deepcopy(model), "cuda"), train(model, "cpu"))


def test_threads_have_the_gpu_too(gpu):
    sums = []
    threads = [
        threading.Thread(target=lambda n=n: sums.append(scaled(ones(), float(n)).sum().item()))
        for n in (2, 3, 4)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(sums) == [256, 384, 512]


def test_torch_is_left_as_it_was():
    def state():
        modules = (torch, torch.cuda, torch.cuda.random, torch.autograd, torch.library.Library)
        return [dict(vars(module)) for module in modules], torch._C._len_torch_function_stack()

    with emulate_triton():
        pass
    before = state()
    with emulate_triton():
        tensor, is_available = ones(), torch.cuda.is_available
    assert state() == before
    assert (tensor.is_cuda, is_available(), tensor.numpy().sum()) == (False, False, 128)


def test_a_subclass_sees_the_gpu_in_its_own_torch_function(gpu):
    class Doubling(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, args=(), keywords=None):
            if function is torch.exp:
                return scaled(args[0].as_subclass(torch.Tensor), 2.0)
            return super().__torch_function__(function, types, args, keywords)

    x = (torch.ones(4).as_subclass(Doubling).cuda() + 1).to("cuda", torch.half)
    assert (type(x), x.is_cuda, torch.exp(x).tolist()) == (Doubling, True, [4] * 4)
