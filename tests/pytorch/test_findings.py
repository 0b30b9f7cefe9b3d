"""What is found across launches. Each fault has its mended twin, which must be clean."""

import pytest
import torch
import triton
import triton.language as tl

from gputool_core.emulator import KernelError
from support.torch_programs import ones, scaled
from support.triton_kernels import scale


@triton.jit
def copy(source, target, N: tl.constexpr):
    tl.store(target + tl.arange(0, N), tl.load(source + tl.arange(0, N)))


@triton.jit
def gather_firsts(table, target):
    row = tl.load(table + tl.program_id(0)).to(tl.pointer_type(tl.float32))
    tl.store(target + tl.program_id(0), tl.load(row))


def findings(emulation):
    return [finding for launch in emulation.launches for finding in launch.result.findings]


def empty(*shape, **keywords):
    return torch.empty(shape or 128, device="cuda", **keywords)


def double(x):
    scale[(1,)](x, ones(), 128, 2.0)


def half_by_kernel(x):
    copy[(1,)](ones(dtype=x.dtype), x, 64)
    return x


def assigned(x, index):
    x[index] = 1
    return x


@pytest.mark.parametrize(
    "make",
    [
        lambda: empty(),
        lambda: empty(dtype=torch.int8),
        lambda: torch.empty_like(ones()),
        lambda: ones().new_empty(128),
        lambda: half_by_kernel(empty()),
        lambda: assigned(empty(), slice(127)),
        lambda: assigned(empty(dtype=torch.int16), slice(0, None, 2)),
        lambda: assigned(half_by_kernel(empty(dtype=torch.half)), torch.arange(65, 128)),
        lambda: half_by_kernel(empty()).clone(),
        lambda: torch.cat([ones(64), empty(64)]),
        lambda: empty().add_(1),
        lambda: empty(dtype=torch.int32).clone(),
        lambda: ones().copy_(half_by_kernel(empty())),
        lambda: half_by_kernel(ones()).add_(half_by_kernel(empty())),
    ],
)
def test_unwritten_memory_is_followed_to_the_kernel_that_uses_it(gpu, make):
    x = make()
    with pytest.raises(KernelError, match="uninitialized"):
        double(x)


@torch.inference_mode()
def filled_in_inference_mode():
    return empty(dtype=torch.int16).fill_(0x7FF5)


@pytest.mark.parametrize(
    "make",
    [
        lambda: empty().normal_(),
        lambda: torch.add(ones(), 1, out=empty()),
        lambda: torch.add(ones(), 1, out=half_by_kernel(empty(64))[:0]),
        lambda: assigned(half_by_kernel(empty()), slice(64, None)),
        lambda: assigned(empty(), torch.arange(128)),
        lambda: torch.zeros_like(empty()),
        lambda: half_by_kernel(ones()).copy_(half_by_kernel(empty())[:64].repeat(2)),
        lambda: half_by_kernel(ones()).copy_(assigned(empty(256), slice(128))[:128]),
        lambda: torch.nn.init.ones_(empty()),
        # These write the very bits that stand for unwritten memory.
        lambda: empty(dtype=torch.int16).fill_(0x7FF5),
        lambda: empty(dtype=torch.uint8).copy_(torch.tensor([0xF5, 0x7F] * 64)),
        lambda: empty(256, dtype=torch.half).view(torch.int32).fill_(0x7FF5),
        filled_in_inference_mode,
    ],
)
def test_what_pytorchs_operators_write_counts_as_written(gpu, make):
    double(make())
    assert findings(gpu) == []


def test_to_copy_unwritten_memory_is_a_warning_and_the_copy_stays_unwritten(gpu):
    target = ones()
    copy[(1,)](half_by_kernel(empty()), target, 128)
    (warning,) = findings(gpu)
    assert (warning.is_warning, "byte 256 of `target`" in warning.message) == (True, True)
    with pytest.raises(KernelError, match="uninitialized"):
        double(target)
    double(target.zero_())


def test_a_table_of_addresses_works_until_a_tensor_is_freed_or_moved(gpu):
    rows, firsts = [ones(4) * n for n in range(3)], ones(3)
    addresses = [rows[0].data_ptr(), rows[1][2:].data_ptr(), rows[2].untyped_storage().data_ptr()]
    table = torch.tensor(addresses, device="cuda")
    gather_firsts[(3,)](table, firsts)
    assert firsts.tolist() == [0, 1, 2]
    assert [address % 512 for address in addresses] == [0, 8, 0]  # As torch's allocator aligns.
    rows[2] = ones(4)
    with pytest.raises(KernelError, match=r"address was taken at test_findings.py:\d+.*freed"):
        gather_firsts[(3,)](table, firsts)
    rows[0].resize_(1 << 20)
    with pytest.raises(KernelError, match="freed"):
        gather_firsts[(1,)](table, firsts)


def test_a_table_may_point_to_pinned_memory_at_the_hosts_own_address(gpu):
    first = ones(1)
    for value in range(20):  # The host soon uses an address again.
        row = torch.full([4], float(value)).pin_memory()
        assert row.data_ptr() == row.numpy().ctypes.data
        gather_firsts[(1,)](torch.tensor([row.data_ptr()], device="cuda"), first)
        assert first.item() == value


@pytest.mark.parametrize(
    ("view", "complaint"),
    [
        (lambda x: x[0], None),
        (lambda x: x[:, :64].t(), "byte 256 of `target`"),  # Not contiguous.
        (lambda x: x[0, :100], "byte 400 of `target`"),
        (lambda x: x[0].view(16, 8).t(), None),
    ],
)
def test_an_access_outside_a_view_is_a_warning(gpu, view, complaint):
    copy[(1,)](ones(), view(ones(2, 128)), 128)
    found = [(f.is_warning, complaint in f.message) for f in findings(gpu)]
    assert found == [(True, True)] * bool(complaint)


def test_no_access_leaves_a_storage(gpu):
    with pytest.raises(KernelError, match="4 bytes past the end of `target`"):
        copy[(1,)](ones(), ones(200)[73:81], 128)


def test_a_cooperative_grid_must_be_resident(gpu):
    x = ones()
    scale[(132,)](x, x, 128, 1.0, launch_cooperative_grid=True)
    with pytest.raises(RuntimeError, match=r"5,000 blocks, and H100 .* holds 2,112"):
        scale[(5000,)](x, x, 128, 1.0, launch_cooperative_grid=True)


WORK = {
    "kernel": (lambda x: copy[(1,)](ones(), x, 128), double),
    "operator": (lambda x: x.mul_(2), lambda x: x + 1),
    "assignment": (lambda x: assigned(x, slice(9)), lambda x: x[8].item()),
    "copy": (lambda x: x.copy_(ones()), lambda x: x.cpu()),
}
ORDERS = {
    "wait_stream": lambda first, second: second.wait_stream(first),
    "event": lambda first, second: second.wait_event(first.record_event()),
    "event on the host": lambda first, _: first.record_event().synchronize(),
    "stream on the host": lambda first, _: first.synchronize(),
    "device": lambda *_: torch.cuda.synchronize(),
    "item": lambda *_: ones(1).item(),
    "cpu": lambda *_: ones(1).cpu(),
    "cuda": lambda *_: torch.ones(1).cuda(),
    "where": lambda *_: torch.where(ones(1) > 0),
    "a list as an index": lambda *_: ones(2)[[1]],
    "a tensor in a slice": lambda *_: ones(2)[: ones(1).long().sum()],
    "a tensor as a size": lambda *_: torch.empty(ones(1).long().sum(), device="cuda"),
    "an event for any device": lambda first, second: first.record_event(torch.Event()).wait(second),
}


def hand_over(write, read, order, starts_on_side):
    x, streams = ones(), [torch.cuda.current_stream(), torch.cuda.Stream()]
    first, second = reversed(streams) if starts_on_side else streams
    torch.cuda.synchronize()
    with torch.cuda.stream(first):
        write(x)
        order(first, second)
    with torch.cuda.stream(second):
        read(x)


@pytest.mark.parametrize("starts_on_side", [False, True])
@pytest.mark.parametrize("reader", WORK)
@pytest.mark.parametrize("writer", WORK)
def test_work_on_two_streams_races_unless_something_orders_it(gpu, writer, reader, starts_on_side):
    write, read = WORK[writer][0], WORK[reader][1]
    with pytest.raises(KernelError, match=r"race: .* reads .* writes, and nothing orders"):
        hand_over(write, read, lambda first, second: first.wait_stream(second), starts_on_side)
    for order in ORDERS.values():
        hand_over(write, read, order, starts_on_side)


@pytest.mark.parametrize(
    "work",
    [
        lambda x: x[1:, None],
        lambda x: torch.where(x > 0, x, 0),
        lambda x: torch.linalg.vector_norm(x),
        lambda x: x.sum(0, True).view(1),
        lambda x: x.to("cpu", non_blocking=True),
        lambda _: torch.ones(1).pin_memory().cuda(non_blocking=True),
    ],
)
def test_work_that_the_host_does_not_wait_for_orders_nothing(gpu, work):
    work(x := ones())
    with torch.Stream("cuda") as side, pytest.raises(KernelError, match="race"):
        double(x)
    assert (type(side), isinstance(side, torch.Stream)) == (torch.cuda.Stream, True)


def test_streams_may_share_a_tensor_if_they_keep_to_their_parts_or_only_read(gpu):
    x, shared = ones(4, 64), ones()
    torch.cuda.synchronize()
    for column in range(2):
        with torch.cuda.Stream():
            x[:2, column::2] = scaled(shared, 2.0).view(4, 32)[:2]
            x.index_fill_(0, ones(1).long() + 1 + column, 2.0)
            assert (x.shape, x.t().is_cuda, torch.zeros_like(x).ndim) == ((4, 64), True, 2)
    torch.cuda.synchronize()
    assert (x.sum(), findings(gpu)) == (512, [])
