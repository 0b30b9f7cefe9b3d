"""A racing or an unwritten value is a fault only where something comes of it."""

import numpy as np
import pytest

from gputool_core.emulator import EmulatedDevice, run_kernel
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
