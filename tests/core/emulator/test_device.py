"""What lasts from launch to launch: memory, unwritten bits, variables, the heap and streams."""

import numpy as np
import pytest

from gputool_core.emulator import EmulatedDevice
from gputool_core.errors import RuleError
from gputool_core.ptx.parser import parse_ptx
from support.cuda_kernels import ptx_of

SOURCE = r"""
#define KERNEL extern "C" __global__ void
typedef int (*Step)(int);
__device__ int total;
__device__ int* kept;
__device__ int twice(int x) { return 2 * x; }
KERNEL iota(int* out, int n) { if (threadIdx.x < n) out[threadIdx.x] = threadIdx.x; }
KERNEL add(const int* x, int* y) { y[threadIdx.x] += x[threadIdx.x]; }
KERNEL square(const int* x, int* y) { y[threadIdx.x] = x[threadIdx.x] * x[threadIdx.x]; }
KERNEL count() { atomicAdd(&total, 1); }
KERNEL follow(int** table, long n) { table[0][n] = 5; }
KERNEL choose(Step* step) { *step = twice; }
KERNEL apply(Step* step, int* x) { *x = (*step)(*x); }
KERNEL keep(int n, int* fails) { kept = (int*)malloc(n); *fails = !kept; if (kept) *kept = 9; }
KERNEL give_back(int* out) { *out = *kept; free(kept); }
KERNEL waits(const int* x, int* y, int does) {
  if (does) cudaGridDependencySynchronize();
  y[threadIdx.x] = x[threadIdx.x];
}
"""


class Session:
    def __init__(self, **options):
        self.device = EmulatedDevice("H100", **options)
        self.module = self.device.load(ptx_of(SOURCE, arch="sm_90"))

    def launch(self, kernel, *args, block=1, **options):
        return self.device.launch(self.module, kernel, grid=1, block=block, args=args, **options)

    def kinds(self, *given, **options):
        return [finding.kind for finding in self.launch(*given, **options).findings]

    def holding(self, values, dtype=np.int32):
        allocation = self.device.allocate((values := np.array(values, dtype)).nbytes)
        self.device.write(allocation, values)
        return allocation

    def values(self, allocation):
        return self.device.read(allocation).view(np.int32).tolist()


@pytest.fixture
def gpu():
    return Session()


def test_unwritten_bytes_are_followed_through_launches_and_copies(gpu):
    x, copy, y = (gpu.device.allocate(32) for _ in range(3))
    assert gpu.kinds("iota", x, 6, block=8) == []
    gpu.device.copy(copy, x, 32)
    assert copy.unwritten().tolist() == [False] * 24 + [True] * 8
    assert gpu.kinds("square", copy, y, block=6) == []
    assert gpu.values(y)[:6] == [0, 1, 4, 9, 16, 25]
    assert gpu.kinds("square", copy, y, block=8) == ["uninitialized"]


def test_each_load_has_variables_of_its_own_that_last(gpu):
    other = gpu.device.load(ptx_of(SOURCE, arch="sm_90"))
    for _ in range(3):
        gpu.launch("count", block=32)
    assert [gpu.values(module.variable("total")) for module in (gpu.module, other)] == [[96], [0]]


def test_a_stored_pointer_reaches_its_allocation_and_never_another(gpu):
    target, others = gpu.holding([0]), [gpu.holding([0] * 64) for _ in range(100)]
    table = gpu.holding([target.address], np.int64)
    assert (gpu.kinds("follow", table, 0), gpu.values(target)) == ([], [5])
    for index in (-1, 1, 64, 1 << 20, 2**31 - 1, -(2**31)):
        assert gpu.kinds("follow", table, index) == ["out-of-bounds"]
    gpu.device.free(target)
    others.append(gpu.holding([0]))
    (finding,) = gpu.launch("follow", table, 0).findings
    assert "freed" in finding.message
    assert not any(any(gpu.values(other)) for other in others)


def test_a_functions_address_serves_a_later_launch(gpu):
    step, x = gpu.device.allocate(8), gpu.holding([21])
    assert gpu.kinds("choose", step) + gpu.kinds("apply", step, x) == []
    assert gpu.values(x) == [42]


def test_the_heap_lasts_and_free_returns_its_memory(gpu):
    out, most = gpu.holding([0]), 6 << 20  # Two would not fit.
    for _ in range(3):
        assert (gpu.kinds("keep", most, out), gpu.values(out)) == ([], [0])
        assert (gpu.kinds("give_back", out), gpu.values(out)) == ([], [9])
    assert "out-of-bounds" in gpu.kinds("give_back", out)
    assert [(gpu.launch("keep", most, out), gpu.values(out))[1] for _ in range(2)] == [[0], [1]]


def test_a_hundred_thousand_allocations_can_be_live(gpu):
    live = [gpu.device.allocate(4) for _ in range(100_000)]
    for allocation in live[::9973]:
        assert (gpu.kinds("iota", allocation, 1), gpu.values(allocation)) == ([], [0])


def test_an_array_can_lie_at_the_hosts_own_address(gpu):
    array = np.zeros(4, np.int32)
    gpu.device.attach(array, address=array.ctypes.data)
    assert gpu.kinds("iota", array.ctypes.data, 4, block=4) == []
    assert array.tolist() == [0, 1, 2, 3]


def test_a_wrong_call_of_the_host_changes_nothing(gpu):
    x = gpu.holding([1, 2])
    with pytest.raises(RuleError, match="leave its 8"):
        gpu.device.write(x.address + 4, bytes(8))
    assert gpu.values(x) == [1, 2]
    gpu.device.free(x)
    with pytest.raises(RuleError, match="freed already"):
        gpu.device.free(x)
    with pytest.raises(RuleError, match="were freed"):
        gpu.device.read(x, 4)


def test_modules_are_linked_by_their_names():
    sources = (
        "__device__ int base = 40; __device__ int plus(int x) { return base + x; }",
        "extern __device__ int base; __device__ int plus(int);\n"
        'extern "C" __global__ void k(int* out) { base++; *out = plus(1); }',
    )
    device, out = EmulatedDevice("A100"), np.zeros(1, np.int32)
    texts = [ptx_of(source, "-rdc=true") for source in sources]
    module = device.load([item for text in texts for item in parse_ptx(text)])
    device.launch(module, "k", grid=1, block=1, args=[device.attach(out)]).raise_for_errors()
    assert out[0] == 42


@pytest.mark.parametrize("order", ["none", "event", "host", "apart"])
def test_work_on_two_streams_races_unless_something_orders_it(gpu, order):
    x, y = gpu.holding([0] * 8), gpu.holding([0] * 4)
    first, second = gpu.device.new_stream(), gpu.device.new_stream()
    gpu.launch("iota", x, 4, block=4, stream=first)
    if order == "event":
        second.wait(first.record())
    elif order == "host":
        first.synchronize()
    found = gpu.kinds("add", x.address + 16 * (order == "apart"), y, block=4, stream=second)
    assert found == ["race"] * (order == "none")


@pytest.mark.parametrize("does_wait", [0, 1])
def test_a_dependent_launch_must_wait_before_it_reads(gpu, does_wait):
    x, y, stream = gpu.holding([0] * 4), gpu.holding([0] * 4), gpu.device.new_stream()
    gpu.launch("iota", x, 4, block=4, stream=stream)
    found = gpu.kinds("waits", x, y, does_wait, block=4, stream=stream, dependent=True)
    assert found == ["race"] * (1 - does_wait)


def test_a_launch_is_reused_only_while_it_would_change_nothing():
    gpu = Session(reuses_launches=True)
    x, y = gpu.holding([1, 2]), gpu.holding([0, 0])
    assert [gpu.launch("square", x, y, block=2).is_reused for _ in range(4)][::3] == [False, True]
    gpu.device.write(x, np.int32([3]))
    assert not gpu.launch("square", x, y, block=2).is_reused
    assert not any(gpu.launch("add", x, y, block=2).is_reused for _ in range(4))
    assert gpu.values(y) == [9 + 4 * 3, 4 + 4 * 2]


def test_the_dump_has_each_instruction_with_its_ops(gpu):
    text = gpu.device.dump(gpu.module, "add")
    assert (text.count("Load"), text.count("Store")) == (2, 1)
