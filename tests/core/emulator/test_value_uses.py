"""A racing or an unwritten value is a fault only where something comes of it."""

import numpy as np
import pytest

from gputool_core.emulator import EmulatedDevice, run_kernel
from support import DATA
from support.cuda_kernels import ptx_of

# Thread 0 reads the word and then writes it. The other warp's reads race with that write.
RACING = """.version 8.0\n.target sm_80\n.address_size 64
.entry k(.param .u64 a) { .reg .b64 x; .reg .b32 t, v, w; .reg .pred p, q, r;
ld.param.u64 x, [a]; mov.u32 t, %tid.x; mov.u32 w, 1; setp.eq.u32 q, t, 0;
ld.global.u32 v, [x]; setp.gt.u32 p, v, 42; bar.warp.sync -1;
BODY
@q st.global.u32 [x], 7; }"""
CHOICES = {
    "skips": "@p bra JOIN; mov.u32 w, 2; JOIN:",
    "has two ways": "@p bra ELSE; mov.u32 w, 2; bra JOIN; ELSE: mov.u32 w, 3; JOIN:",
    "loads": "@p bra JOIN; ld.global.u32 v, [x]; add.u32 w, v, 2; JOIN:",
    "nests": "@p bra JOIN; setp.eq.u32 r, v, 7; @r bra JOIN; mov.u32 w, 2; JOIN:",
}


def is_clean(body):
    ptx, verdicts = RACING.replace("BODY", body), set()
    for seed, start in np.ndindex(4, 2):
        args = [np.full(128, 100 * start, np.uint32)]
        verdicts.add(run_kernel(ptx, grid=1, block=64, args=args, seed=seed).findings == ())
    (verdict,) = verdicts
    return verdict


@pytest.mark.parametrize("choice", CHOICES.values(), ids=CHOICES)
@pytest.mark.parametrize("storer", [0, 40])
def test_a_branch_on_a_racing_value_counts_if_what_it_chooses_does(choice, storer):
    store = f"setp.eq.u32 r, t, {storer}; @r st.global.u32 [x+4], w;"
    assert is_clean(choice + store) == (storer == 0)


@pytest.mark.parametrize("storer", [0, 40])
def test_a_branch_around_a_store_counts_for_the_threads_that_would_store(storer):
    body = f"@p bra JOIN; setp.eq.u32 r, t, {storer}; @r st.global.u32 [x+4], w; JOIN:"
    assert is_clean(body) == (storer == 0)


def test_a_use_in_the_storing_warp_says_nothing_of_the_other_warps_loads():
    shuffle = "shfl.sync.bfly.b32 w, t, 1, 31, -1; setp.eq.u32 r, t, 1; @r st.global.u32 [x+4], v;"
    ptx = RACING.replace("bar.warp.sync -1;", "").replace("BODY", shuffle)
    result = run_kernel(ptx, grid=1, block=64, args=[np.zeros(2, np.uint32)])
    assert [(finding.severity, finding.kind) for finding in result.findings] == [
        ("warning", "race")
    ]


def test_any_number_of_dropped_loads_is_no_fault():
    own_word = "[a]; mov.u32 t, %ctaid.x; mad.wide.u32 x, t, 4, x;"
    ptx = RACING.replace("BODY", "").replace("[a];", own_word)
    assert run_kernel(ptx, grid=9000, block=1024, args=[np.zeros(9000, np.uint32)]).findings == ()


def test_each_of_many_warps_may_drop_several_loads():
    again = "ld.global.u32 w, [x];" * 4
    ptx = RACING.replace("ld.global.u32 v", again + "ld.global.u32 v").replace("BODY", "")
    for seed in range(4):
        args = [np.zeros(1, np.uint32)]
        assert run_kernel(ptx, grid=1, block=1024, args=args, seed=seed).findings == ()


@pytest.mark.parametrize("choice", CHOICES.values(), ids=CHOICES)
@pytest.mark.parametrize(("storing_lap", "kinds"), [(0, ["uninitialized"]), (1, [])])
def test_a_branch_on_an_unwritten_value_counts_if_what_it_chooses_does(choice, storing_lap, kinds):
    """Only the first lap reads unwritten memory."""
    ptx = f"""{RACING[: RACING.index("ld.global")]} mov.u32 t, 0;
    LAP: ld.global.u32 v, [x]; setp.gt.u32 p, v, 42; mov.u32 w, 1; {choice}
    setp.eq.u32 r, t, {storing_lap}; @r st.global.u32 [x+4], w; st.global.u32 [x], 0;
    add.u32 t, t, 1; setp.lt.u32 r, t, 2; @r bra LAP; }}"""
    device = EmulatedDevice("A100")
    result = device.launch(device.load(ptx), grid=1, block=1, args=[device.allocate(8)])
    assert [finding.kind for finding in result.findings] == kinds


@pytest.mark.parametrize("array", ["__shared__ int", "int"], ids=["shared", "local"])
@pytest.mark.parametrize("factor", ["", "* 3", "* 2", "^ 5"])
def test_what_was_computed_from_unwritten_bits_stays_so_in_memory(array, factor):
    source = f"""__global__ void k(const int* x, int* y, int n) {{
      {array} held[8]; held[n] = *x {factor}; __syncthreads(); *y = held[n / 2]; }}"""
    device = EmulatedDevice("A100")
    args = [device.allocate(4), device.allocate(4), 0]
    result = device.launch(device.load(ptx_of(source)), grid=1, block=1, args=args)
    assert [finding.kind for finding in result.findings] == ["uninitialized"] * bool(factor)
    assert factor or args[1].unwritten().all()


@pytest.mark.parametrize(("size", "kinds"), [(0, set()), (4, {"uninitialized"})])
def test_the_address_of_a_copy_of_no_bytes_is_not_used(size, kinds):
    source = r"""__global__ void k(const int* x, int size, int zero) {
      __shared__ int tile;
      asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2; cp.async.wait_all;"
        :: "r"((int)__cvta_generic_to_shared(&tile)), "l"(x + (size / zero & 1)), "r"(size)); }"""
    result = run_kernel(ptx_of(source), grid=1, block=1, args=[np.zeros(2, np.int32), size, 0])
    assert {finding.kind for finding in result.findings} == kinds


# The second warpgroup writes A's last row, with nothing to order that with the MMA.
PADDED = r"""
#include "common.h"
__global__ void k(float* out, int used_rows) {
  __shared__ __align__(128) uint32_t a[1024], b[128], base;
  __shared__ uint64_t done;
  int t = threadIdx.x;
  for (int i = t; i < 1024; i += 256) a[i] = b[t % 128] = 0x3c003c00;
#if __CUDA_ARCH__ == 900
  proxy_fence(); __syncthreads();
  if (t == 128) a[511] = 0x40004000;
  if (t >= 128) return;
  float d[4] = {};
  wg_fence(); wg_mma(d, desc(a), desc(b)); wg_commit(); wg_wait();
  if (t / 2 < used_rows) out[t] = d[2];
#else
  if (t < 32) t_alloc(&base, 32);
  if (t == 0) bar_init(&done, 1);
  proxy_fence(); t_sync();
  if (t == 128) a[1023] = 0x40004000;
  if (t == 0) {
    ASM("tcgen05.mma.cta_group::1.kind::f16 [%0], %1, %2, %3, 0;" :: "r"(base),
        "l"(desc(a) | 1ull << 46), "l"(desc(b) | 1ull << 46), "r"(kF16_128x16) : "memory");
    t_commit(&done);
  }
  bar_wait(&done, 0); t_after();
  uint32_t v = t_ld(base + my_lanes());
  t_wait_ld();
  if (t < 2 * used_rows) out[t] = __uint_as_float(v);
  t_sync();
  if (t < 32) t_free(base, 32);
#endif
}
"""


@pytest.mark.parametrize("arch", ["sm_90a", "sm_100a"])
@pytest.mark.parametrize(("used_rows", "passes"), [(32, True), (64, False)])
def test_rows_that_only_pad_an_mma_may_race(arch, used_rows, passes):
    ptx = ptx_of(PADDED, "-w", "-I", DATA / "emulator" / "findings", arch=arch)
    for seed in range(6):
        args = [np.zeros(128, np.float32), used_rows]
        result = run_kernel(ptx, grid=1, block=256, args=args, seed=seed)
        assert {f.kind for f in result.findings if f.failed} == (set() if passes else {"race"})
