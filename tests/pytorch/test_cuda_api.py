import math
import warnings
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
import triton
from torch._subclasses import FakeTensorMode

from gputool_core.triton_runs import emulate_triton
from gputool_core.triton_runs.torch_cuda.generators import DRAWS
from support.torch_programs import ones, scaled
from support.triton_kernels import scale


@pytest.mark.parametrize(
    ("name", "capability", "sms", "shared"),
    [("A100", (8, 0), 108, 166_912), ("H100", (9, 0), 132, 232_448), ("T4", (7, 5), 40, 65_536)],
)
def test_the_facts_are_the_named_gpus(name, capability, sms, shared):
    with emulate_triton(name):
        facts, driver = torch.cuda.get_device_properties("cuda"), triton.runtime.driver.active
        assert (torch.cuda.device_count(), torch.cuda.get_device_name()) == (1, f"NVIDIA {name}")
        assert torch.cuda.get_device_capability(0) == capability
        assert (facts.multi_processor_count, facts.shared_memory_per_block_optin) == (sms, shared)
        assert torch.cuda.is_bf16_supported(including_emulation=False) == (name != "T4")
        assert driver.get_active_torch_device() == ones().device
        assert driver.utils.get_device_properties(0)["multiprocessor_count"] == sms
        assert torch.accelerator.current_accelerator().type == "cuda"


def test_memory_is_counted(gpu):
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    kept = ones(1024)
    assert ones(2048).numel() == 2048
    assert torch.cuda.memory_allocated() - before == kept.nbytes
    assert torch.cuda.max_memory_allocated() - before == 3 * kept.nbytes


def test_the_current_stream_follows_its_blocks_and_events_give_no_time(gpu):
    side, events = torch.cuda.Stream(), [torch.cuda.Event(enable_timing=True) for _ in range(2)]
    with torch.cuda.device(0), torch.cuda.stream(side):
        assert torch.cuda.current_stream() == side != torch.cuda.default_stream()
        assert triton.runtime.driver.active.get_current_stream(0) == side.cuda_stream
        for event in events:
            event.record()
    assert torch.cuda.current_stream().cuda_stream == 0
    assert math.isnan(events[0].elapsed_time(events[1]))


def test_the_gpu_draws_from_its_own_generator(gpu):
    def draws():
        return torch.cat([torch.randn(4, device="cuda"), F.dropout(ones(32))]).tolist()

    torch.manual_seed(1)
    host = torch.rand(4)
    torch.manual_seed(1)
    first, state = draws(), torch.cuda.get_rng_state()
    assert torch.equal(torch.rand(4), host)
    assert state.view(torch.int64).tolist() == [1, 8]  # Philox's seed and offset.
    second = draws()
    torch.cuda.set_rng_state(state)
    assert draws() == second != first
    torch.cuda.manual_seed(1)
    assert draws() == first


def test_a_generator_serves_only_its_device(gpu):
    ours, hosts = torch.Generator("cuda").manual_seed(3), torch.Generator()
    assert (ours.device.type, hosts.device.type) == ("cuda", "cpu")
    assert all(isinstance(g, torch.Generator) for g in (ours, hosts, torch.default_generator))
    first, second = (torch.rand(4, device="cuda", generator=ours) for _ in range(2))
    assert torch.equal(ones(4).uniform_(generator=ours.manual_seed(3)), first)
    assert not torch.equal(first, second)
    for device, generator in (("cuda", hosts), ("cpu", ours)):
        with pytest.raises(RuntimeError, match=f"Expected a '{device}' device type"):
            torch.rand(4, device=device, generator=generator)


def test_every_public_operator_that_pytorch_tags_as_random_is_known():
    names = [name for name in torch._C._dispatch_get_all_op_names() if name.startswith("aten::")]
    operators = map(torch._library.utils.lookup_op, names)
    tag = torch.Tag.nondeterministic_seeded
    seeded = {op.overloadpacket.__name__ for op in operators if tag in op.tags}
    assert len(seeded) > 50
    assert [name for name in seeded if name[0] != "_" and not DRAWS.search(name)] == []


AUTOCAST_CASES = [
    *(torch.mm, torch.matmul, F.linear, torch.add, torch.atan2, torch.pow, F.mse_loss, torch.dist),
    *(F.cosine_similarity, F.binary_cross_entropy, F.binary_cross_entropy_with_logits),
    lambda a, b: torch.einsum("ij,jk", a, b),
    lambda a, b: F.conv1d(a.unsqueeze(0), b.unsqueeze(2)),
    lambda a, b: torch.addcmul(a, a, b),
    lambda a, b: torch.dot(a.flatten(), b.flatten()),
    lambda a, b: torch.linalg.multi_dot([a, b, a]),
    lambda a, b: F.layer_norm(a, (4, 4), b),
    lambda a, _: F.cross_entropy(a, torch.zeros(4, dtype=torch.long, device=a.device)),
    lambda a, _: a.sum(),
    lambda a, _: a.sum(0, dtype=torch.bfloat16),
    lambda a, _: a.softmax(0),
    lambda a, _: a.cumsum(0),
    lambda a, _: a.norm(),
    lambda a, _: a.exp(),
    lambda a, _: a.relu(),
    lambda a, _: a.double().exp(),
    lambda a, _: a.cpu().exp(),
]


def autocast_types(lower):
    def dtype_of(case, *dtypes):
        try:
            return case(*(ones(4, 4, dtype=dtype) for dtype in dtypes)).dtype
        except RuntimeError as error:
            return "banned" if "unsafe to autocast" in str(error) else str(error)

    pairs = [(lower, lower), (torch.float, lower), (torch.float, torch.float)]
    torch.set_autocast_enabled("cuda", True)  # `torch.autocast` does nothing without a GPU.
    torch.set_autocast_dtype("cuda", lower)
    try:
        return {(n, p): dtype_of(case, *p) for n, case in enumerate(AUTOCAST_CASES) for p in pairs}
    finally:
        torch.set_autocast_enabled("cuda", False)
        torch.set_autocast_dtype("cuda", torch.half)


@pytest.mark.parametrize("lower", [torch.half, torch.bfloat16])
def test_autocast_gives_the_types_that_pytorchs_cuda_rules_give_fake_tensors(lower):
    with FakeTensorMode():
        expected = autocast_types(lower)
    with emulate_triton():
        assert autocast_types(lower) == expected


def test_autocast_reaches_into_modules_and_gradients_keep_their_type(gpu):
    attention, x = torch.nn.MultiheadAttention(8, 2).cuda(), ones(3, 8)
    with torch.autocast("cuda", torch.bfloat16):
        y = attention(x, x, x)[0]
    y.sum().backward()
    assert (y.dtype, attention.in_proj_weight.grad.dtype) == (torch.bfloat16, torch.float)


@pytest.mark.parametrize("is_early", [False, True])
def test_an_operator_has_a_kernel_for_each_device(is_early):
    with torch.library._scoped_library("example", "DEF") as library:

        def register():
            library.define("which(Tensor x) -> Tensor")
            library.impl("which", lambda x: scaled(x, 2.0), "CUDA")
            library.impl("which", lambda x: 3 * x, "CPU")
            library.define("gpu_only(Tensor x) -> Tensor")
            library.impl("gpu_only", lambda x: scaled(x, 2.0), "CUDA")

        if is_early:
            register()
        with emulate_triton() as emulation:
            if not is_early:
                register()
            assert torch.ops.example.which(ones()).sum() == 256
            assert torch.ops.example.which.default(torch.ones(128)).sum() == 384
            with pytest.raises(NotImplementedError, match="example::gpu_only"):
                torch.ops.example.gpu_only(torch.ones(2))
        assert len(emulation.launches) == 1


def test_a_custom_operator_launches_kernels_forward_and_backward(gpu):
    @torch.library.custom_op("example::triple", mutates_args=())
    def triple(x: torch.Tensor) -> torch.Tensor:
        return scaled(x, 3.0)

    triple.register_autograd(lambda _, grad: triple(grad))
    x = ones(requires_grad=True)
    triple(x).sum().backward()
    assert (x.grad.sum(), len(gpu.launches)) == (384, 2)
    triple.register_fake(torch.empty_like)
    assert set(torch.library.opcheck(triple, (x,)).values()) == {"SUCCESS"}


def test_a_library_can_replace_pytorchs_operators_for_cuda_alone(gpu):
    def full(size, value, device, **_):
        return scaled(torch.ones(size, device=device), float(value))

    with torch.library._scoped_library("aten", "IMPL") as library, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        library.impl("neg", lambda x: scaled(x, -1.0), "CUDA")
        library.impl("square", lambda x: scaled(x, 2.0), "CUDA")  # A composite of `pow`.
        library.impl("full", full, "CUDA")
        library.impl("div.Tensor", lambda x, number: scaled(x, 1 / number), "CUDA")
        for device, launches in (("cpu", 0), ("cuda", 4)):
            result = -torch.full((4,), 2.0, device=device).square() / 0.5
            assert (result.tolist(), result.dtype) == ([-8] * 4, torch.float)
            assert len(gpu.launches) == launches
    assert (-ones().square()).sum() == -128
    assert len(gpu.launches) == 4


@pytest.mark.filterwarnings("ignore:.*[Oo]verrid", "ignore:Warning only once")
def test_what_a_librarys_kernel_for_empty_wrote_is_kept(gpu):
    x = ones()
    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("empty_permuted", lambda *_, **__: scaled(x, 0.0), "CUDA")
        assert torch.empty_permuted([128], [0], device="cuda").tolist() == [0] * 128


@pytest.mark.filterwarnings("ignore:.*[Oo]verrid", "ignore:Warning only once")
def test_a_number_that_pytorch_wraps_in_a_tensor_is_the_hosts(gpu):
    x, operands = ones(4), []

    def to_copy(tensor, dtype, **_):
        operands.append(tensor)
        return torch.empty_like(tensor, dtype=dtype).copy_(tensor)

    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("_to_copy", to_copy, "CUDA")
        assert (x.int() + 1).tolist() == [2] * 4
    assert [operand is x for operand in operands] == [True]


def test_an_object_with_only_an_address_and_a_type_is_a_pointer(gpu):
    x, y = torch.arange(8.0, device="cuda"), ones(4)
    pointer = SimpleNamespace(dtype=x.dtype, data_ptr=x[4:].data_ptr)
    pointer.untyped_storage = lambda: pointer  # As FlagGems' `TypedPtr` has.
    scale[(1,)](pointer, y, 4, 2.0)
    assert y.tolist() == [8, 10, 12, 14]
