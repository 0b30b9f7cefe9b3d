"""Arguments, limits, system calls, and the orderings that correct kernels rely on."""

import gc
import os
import random
import re
import signal
import threading
from contextlib import suppress

import numpy as np
import pytest

from gputool_core.emulator import (
    ArrayArgument,
    EmulatedDevice,
    KernelError,
    UnsupportedError,
    run_kernel,
)
from gputool_core.errors import GputoolError, RuleError
from support.cuda_kernels import line_of, ptx_of, summary

SOURCE = r"""
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <stdio.h>
namespace cg = cooperative_groups;
#define KERNEL extern "C" __global__ void

struct Span { int size; float* data; char tag; };
KERNEL twice(Span span) { if (threadIdx.x < span.size) span.data[threadIdx.x] *= span.tag; }
KERNEL copy(const int* from, int* to) { to[threadIdx.x] = from[threadIdx.x]; }
KERNEL follow(int** table) { **table = 1; }
KERNEL greet(double x) { printf("%s %03d %.2f %llx\n", "lane", threadIdx.x, x, 1ull << 40); }
KERNEL fetch(cudaTextureObject_t t, float* out) { if (t) *out = tex1Dfetch<float>(t, 0); }
KERNEL forever(volatile int* n) { while (true) ++*n; }
KERNEL heap(int* out, int reuses) {
  volatile int* p = (int*)malloc(8);
  p[1] = 7;
  *out = p[1];
  free((void*)p);
  if (reuses) *out = p[1];  // After the free.
}
KERNEL rotate(int* a, int* b) {
  a[blockIdx.x] = blockIdx.x;
  cg::this_grid().sync();
  b[blockIdx.x] = a[(blockIdx.x + 1) % gridDim.x];
}
KERNEL wide_tiles(int* out) {
  auto tile = cg::tiled_partition<64>(cg::this_thread_block());
  out[threadIdx.x] = cg::reduce(tile, (int)threadIdx.x, cg::plus<int>());
}
KERNEL last_resets(unsigned* count, int checks) {
  __threadfence();
  bool is_last = atomicAdd(count, 1) == gridDim.x - 1;
  if (is_last || !checks) *count = 0;  // The reset.
}
KERNEL uneven_loop(int* out, int n) {
  for (int i = threadIdx.x; i < n; i += blockDim.x) {
    __syncthreads();  // In the loop.
    out[i] = i;
  }
  __syncthreads();  // After it.
  out[1024 + threadIdx.x] = 1;
}
KERNEL locked_add(int* lock, int* total, int wide_before, int wide_after) {
  while (atomicCAS(lock, 0, 1)) {}
  wide_before ? __threadfence() : __threadfence_block();
  ++*total;
  wide_after ? __threadfence() : __threadfence_block();
  atomicExch(lock, 0);
}
KERNEL in_step(int* out, int waits) {
  volatile __shared__ int s[32];
  s[threadIdx.x] = threadIdx.x;
  if (waits) __syncwarp();
  out[threadIdx.x] = s[threadIdx.x ^ 1];
}
KERNEL swap_lanes(int* data, int* out, int shuffles_first) {
  int other = data[threadIdx.x ^ 1];
  if (shuffles_first) {
    data[threadIdx.x] = __shfl_xor_sync(~0u, other, 2);
    return;
  }
  *(volatile int*)(data + threadIdx.x) = other;
  out[threadIdx.x] = __shfl_xor_sync(~0u, other, 4);
}
KERNEL cached(int* data, int* out) {
  data[threadIdx.x] = 1;
  __syncthreads();
  asm volatile("ld.global.nc.b32 %0, [%1];" : "=r"(out[threadIdx.x]) : "l"(data + 1) : "memory");
}
KERNEL columns(float* out, int pitch) {
  __shared__ float tile[32 * 33];
  tile[threadIdx.x * pitch] = threadIdx.x;  // A column.
  __syncthreads();
  out[threadIdx.x * pitch] = tile[0];  // Strided.
}
"""


def run(kernel, *args, grid=1, block=1, **options):
    return run_kernel(ptx_of(SOURCE), kernel, grid=grid, block=block, args=args, **options)


def test_a_struct_holds_pointers_and_is_laid_out_as_in_c():
    data = np.ones(6, "f4")
    assert run("twice", (np.int32(4), data, np.int8(3)), block=32).passed
    assert list(data) == [3, 3, 3, 3, 1, 1]


def test_no_access_leaves_its_buffer():
    whole = np.zeros(48, "i4")
    result = run("copy", np.ones(32, "i4"), ArrayArgument(whole[8:24], name="to"), block=32)
    assert list(whole) == [0] * 8 + [1] * 16 + [0] * 24
    with pytest.raises(KernelError, match=r"4 bytes past the end of `to` \(64 bytes\)"):
        result.raise_for_errors()
    assert result.findings[0].threads == "threads 16-31 of block 0"


def test_unwritten_memory_is_an_error_only_where_it_reaches_a_result():
    def unwritten():
        return ArrayArgument(np.zeros(40, "i4"), unwritten=True)

    assert run("copy", np.ones(32, "i4"), unwritten(), block=32).unwritten_bytes == {1: 32}
    (finding,) = run("copy", unwritten(), np.ones(32, "i4"), block=32).findings
    assert (finding.kind, finding.count) == ("uninitialized", 32)


@pytest.mark.parametrize(
    ("args", "options", "message"),
    [
        ([None], {}, r"takes 2 arguments \(u64, u64\), not 1"),
        ([1.5, None], {}, "argument 0 is 1.5"),
        ([np.ones(8, "i4")[::2], None], {}, "argument 0 is not contiguous"),
        ([None, {1}], {}, "argument 1 has a set"),
        ([None, None], {"block": 1025}, r"block\.x"),
        ([None, None], {"grid": (1 << 20, 128)}, "the emulator runs at most"),
        ([None, None], {"dynamic_smem": 200_000}, "at most 166,912"),
        ([None, None], {"cluster": 2, "grid": 2}, "may have at most 1"),
    ],
)
def test_a_wrong_launch_is_refused(args, options, message):
    with pytest.raises(RuleError, match=message):
        run("copy", *args, **options)


def test_a_kernel_is_picked_by_a_glob_that_fits_only_it():
    assert run("gr*", 0.5).kernel == "greet"
    with pytest.raises(RuleError, match=r"2 kernels \(copy, columns\)"):
        run("co*")


def test_printf_formats_as_c_does():
    assert run("greet", 0.125, block=2).output == "".join(
        f"lane {lane:03} 0.12 10000000000\n" for lane in range(2)
    )


def test_memory_from_malloc_is_checked():
    out = np.zeros(1, "i4")
    assert (run("heap", out, 0).passed, out[0]) == (True, 7)
    line = line_of(SOURCE, "After the free")
    assert summary(run("heap", out, 1)) == [("error", "out-of-bounds", line)]


def test_an_instruction_that_is_not_emulated_stops_the_run_only_if_reached():
    assert run("fetch", 0, None).passed
    with pytest.raises(UnsupportedError, match=rf"k\.cu:{line_of(SOURCE, 'tex1D')}: .*tex") as stop:
        run("fetch", 1, np.zeros(1, "f4"))
    assert not stop.value.result.passed


def test_a_table_of_host_pointers_is_neither_followed_nor_called_a_bug():
    with pytest.raises(UnsupportedError, match="looks like a host's pointer"):
        run("follow", np.array([0x7F12_3456_7000]))
    assert summary(run("follow", np.array([0])))[0][:2] == ("error", "out-of-bounds")


def test_running_out_of_time_says_where_the_warps_stand():
    with pytest.raises(
        UnsupportedError, match=rf"(?s)did not finish.*k\.cu:{line_of(SOURCE, 'forever')}"
    ):
        run("forever", np.zeros(1, "i4"), timeout=0.2)


def test_ctrl_c_stops_an_endless_kernel(request):
    before = signal.signal(
        signal.SIGINT, signal.default_int_handler
    )  # A background job ignores it.
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    threads = threading.active_count()
    with pytest.raises(KeyboardInterrupt):
        run("forever", np.zeros(1, "i4"), progress=lambda *_: os.kill(os.getpid(), signal.SIGINT))
    assert threading.active_count() == threads


def test_a_run_frees_its_memory_without_waiting_for_the_collector():
    gc.collect()
    gc.disable()
    try:
        run("copy", None, None)
        assert not any(isinstance(item, EmulatedDevice) for item in gc.get_objects())
    finally:
        gc.enable()


def test_blocks_wait_on_each_other_only_if_the_gpu_holds_them_all():
    a, b = np.zeros((2, 300), "i4")
    assert run("rotate", a, b, grid=40, arch="A100").findings == ()
    assert list(b[:40]) == [*range(1, 40), 0]
    (finding,) = run("rotate", a, b, grid=217, block=1024, arch="A100", races=False).findings
    assert finding.kind == "deadlock"
    assert "holds 216 of the 217 blocks" in " ".join([finding.message, *finding.details])


@pytest.mark.parametrize("flags", [(), ("-G",)])
def test_tiles_of_several_warps_use_the_reserved_shared_memory(flags):
    out = np.zeros(128, "i4")
    assert run_kernel(ptx_of(SOURCE, *flags), "wide_tiles", grid=1, block=128, args=[out]).passed
    assert list(out) == [sum(range(64))] * 64 + [sum(range(64, 128))] * 64


@pytest.mark.parametrize("seed", range(4))
def test_only_the_last_block_may_reset_a_counter_with_a_plain_store(seed):
    assert run("last_resets", np.zeros(1, "u4"), 1, grid=100, seed=seed).findings == ()
    result = run("last_resets", np.zeros(1, "u4"), 0, grid=100, seed=seed)
    assert {finding.kind for finding in result.findings if finding.failed} == {"race"}


@pytest.mark.parametrize(
    ("before", "after", "found"),
    [(1, 1, set()), (0, 1, {("warning", "missing-fence")}), (1, 0, {("error", "race")})],
)
def test_a_fence_of_block_scope_orders_nothing_between_blocks(before, after, found):
    result = run("locked_add", *np.zeros((2, 1), "i4"), before, after, grid=4)
    assert {entry[:2] for entry in summary(result)} == found


def test_volatile_in_place_of_syncwarp_is_a_warning_and_a_cached_read_of_a_new_value_an_error():
    data, out = np.zeros((2, 32), "i4")
    assert run("in_step", out, 1, block=32).findings == ()
    (finding,) = run("in_step", out, 0, block=32).findings
    assert (finding.severity, "running in step" in finding.message) == ("warning", True)
    (finding,) = run("cached", data, out, block=32).findings
    assert (finding.severity, "read-only cache" in finding.message) == ("error", True)


def test_a_shuffle_orders_a_load_only_before_the_stores_that_it_feeds():
    assert run("swap_lanes", np.arange(32, dtype="i4"), None, 1, block=32).passed
    assert not run("swap_lanes", np.arange(32, dtype="i4"), np.zeros(32, "i4"), 0, block=32).passed


def test_a_barrier_in_a_loop_that_only_some_warps_repeat_is_an_error():
    out = np.zeros(2048, "i4")
    assert run("uneven_loop", out, 256, block=128).findings == ()
    lines = line_of(SOURCE, "In the loop"), line_of(SOURCE, "After it")
    assert summary(run("uneven_loop", out, 192, block=128)) == [("error", "barrier-misuse", *lines)]


@pytest.mark.parametrize(("pitch", "wavefronts", "sectors"), [(1, 1, 4), (32, 32, 32), (33, 1, 32)])
def test_the_profile_counts_wavefronts_and_sectors(pitch, wavefronts, sectors):
    result = run("columns", np.zeros(1056, "f4"), pitch, block=32, profile=True)
    lines = {line.location.line: line for line in result.lines}
    shared, spread = lines[line_of(SOURCE, "A column")], lines[line_of(SOURCE, "Strided")]
    assert (shared.wavefronts, shared.ideal_wavefronts) == (wavefronts, 1)
    assert (spread.sectors, spread.ideal_sectors) == (sectors, 4)
    assert sum(line.instructions for line in result.lines) == result.instructions


def test_mutated_ptx_gives_only_findings_or_our_own_errors():
    """Operands, types and numbers are swapped about, so that most mutants still run."""
    ptx, draw, outcomes = ptx_of(SOURCE), random.Random(0), set()
    kinds = r"%\w+\d+", r"(?<![\w$%.])\d+", r"\.[subf]\d+", r"\.(?:global|shared|local)", r"\$L\w+"
    for _ in range(120):
        name = draw.choice(["columns", "uneven_loop", "last_resets", "heap"])
        start = ptx.index("{", ptx.index(f".entry {name}("))
        body = ptx[start : (end := ptx.index("\n}", start))]
        for _ in range(3):
            if tokens := list(re.finditer(draw.choice(kinds), body)):
                old, new = draw.choice(tokens), draw.choice(tokens)[0]
                new = draw.choice([new, "-1", "4294967296"]) if new.isdigit() else new
                body = body[: old.start()] + new + body[old.end() :]
        memory = np.zeros(4096, "i4")
        with suppress(GputoolError):
            args, text = [memory[1024:3072], 33], ptx[:start] + body + ptx[end:]
            result = run_kernel(text, name, grid=2, block=64, args=args, timeout=0.3)
            outcomes |= {finding.kind for finding in result.findings}
        assert not memory[:1024].any()
        assert not memory[3072:].any()
    assert outcomes >= {"race", "out-of-bounds", "uninitialized"}
