"""Tensor memory, clusters, setmaxnreg and oversized shared memory, from each kind of input."""

import json

import pytest

from support.command import gputool
from support.cuda_kernels import ptx_of
from support.ptx import kernel, module, shared
from support.toolkit import run_tool

PERMIT = "tcgen05.relinquish_alloc_permit.cta_group::1.sync.aligned;"


def alloc(columns):
    return f"tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [slot], {columns};"


def free(columns):
    return f"tcgen05.dealloc.cta_group::1.sync.aligned.b32 %r1, {columns};"


def blackwell(body="", directives=""):
    return module(shared("slot", 4), kernel(body, directives=directives), target="sm_100a")


def assembled(text, folder, arch="sm_100a"):
    run_tool("ptxas", f"-arch={arch}", "-", "-o", folder / "k.cubin", stdin=text.encode())
    return (folder / "k.cubin").read_bytes()


def judge(code, *args, arch="B200", block=128):
    outcome = gputool("occupancy", "--arch", arch, "--block", block, "--json", *args, stdin=code)
    return outcome.status, outcome.json["kernels"][0]


def triton(folder, text, **metadata):
    (folder / "k.ptx").write_text(text)
    (folder / "k.json").write_text(json.dumps({"num_warps": 4, "shared": 0, **metadata}))
    return folder


@pytest.mark.parametrize(
    ("body", "columns", "blocks"),
    [
        (alloc(512) + PERMIT, 512, 1),
        (f"mov.u32 %r2, 64; {alloc('%r2')}{PERMIT}", 64, 8),
        (alloc(128) + alloc(64) + PERMIT, 192, 2),
        (alloc(256) + free(256) + alloc(128) + PERMIT, 256, 2),
        ("tcgen05.fence::before_thread_sync;", 0, 16),
    ],
    ids=range(5),
)
def test_tensor_memory_limits_the_blocks(body, columns, blocks):
    _, row = judge(blackwell(body))
    assert (row["tensor_memory_columns"], row["active_blocks"]) == (columns, blocks)
    # The driver's occupancy functions answer 1 for a kernel that allocates.
    assert row["max_cooperative_grid"] == 148 * (1 if columns else blocks)
    assert not row["occupancy_is_upper_bound"]


@pytest.mark.parametrize(
    "body",
    [
        alloc("%r1") + PERMIT,
        alloc(32),
        f"L: {alloc(32)} setp.eq.u32 %p1, %r1, 0; @%p1 bra L; {PERMIT}",
        f"setp.eq.u32 %p1, %r1, 0; @%p1 bra A; {alloc(32)} bra B; A: {alloc(64)} B: {PERMIT}",
    ],
    ids=["variable", "keeps the permit", "loop", "branches"],
)
def test_tensor_memory_that_the_text_does_not_settle_passes_no_gate(body):
    assert judge(blackwell(body), "--min-occupancy", "10%")[0] == 2


def test_a_cubin_or_a_log_does_not_say_how_much_tensor_memory(tmp_path):
    text = blackwell(alloc(512) + PERMIT)
    log = run_tool("ptxas", "-v", "-arch=sm_100a", "-", "-o", "/dev/null", stdin=text.encode())
    for code in (assembled(text, tmp_path), log.stderr):
        status, row = judge(code, "--dynamic-smem", 0, "--min-occupancy", "50%")
        assert (status, row["tensor_memory_columns"]) == (2, None)
    assert (
        judge(assembled(blackwell(), tmp_path), "--dynamic-smem", 0, "--min-occupancy", 50)[0] == 0
    )


def test_tritons_tensor_memory_can_be_too_much(tmp_path):
    # https://github.com/pytorch/helion/pull/3007
    status, row = judge(b"", triton(tmp_path, blackwell(), tmem_size=544))
    assert (status, row["launch"], row["tensor_memory_columns"]) == (1, "fails", 544)


def test_advice_knows_of_tensor_memory():
    _, row = judge(blackwell(alloc(256) + PERMIT), "--dynamic-smem", "100K")
    assert row["limiters"] == ["shared_memory", "tensor_memory"]
    advice = " ".join(row["advice"])
    assert ("above 128 columns" in advice, "gives 3 blocks" in advice) == (True, False)


@pytest.mark.parametrize(
    ("size", "active"), [(1, 1184), (2, 592), (4, 284), (8, 142), (12, 87), (16, 66)]
)
def test_active_clusters_equal_a_b200s_own_answers(size, active):
    """The counts are those of cudaOccupancyMaxActiveClusters in a published probe."""
    status, row = judge(blackwell(), "--cluster", size)
    assert (status, row["max_active_clusters"]) == (0, active)
    assert row["max_cooperative_grid"] == active * size
    assert row["launch"] == ("ok" if size <= 8 else "needs-opt-in")


def test_clusters_of_eight_use_120_of_an_h100s_sms():
    # https://github.com/accel-sim/gpu-app-collection/pull/87
    _, row = judge(module(kernel()), "--cluster", 8, "--dynamic-smem", "200K", arch="H100")
    assert row["max_cooperative_grid"] == 120


@pytest.mark.parametrize(
    ("directives", "args", "status"),
    [
        (".reqnctapercluster 32", [], 1),
        (".reqnctapercluster 8", ["--grid", 100], 1),
        (".reqnctapercluster 2, 2", ["--grid", "4x3"], 1),
        (".reqnctapercluster 2, 2", ["--grid", "4x2"], 0),
        (".reqnctapercluster 2", ["--cluster", 4], 1),
        (".maxclusterrank 4", ["--cluster", 8], 1),
        (".explicitcluster", ["--dynamic-smem", 0, "--min-occupancy", "90%"], 2),
    ],
)
def test_clusters_decide_the_launch_from_ptx_and_from_a_cubin(directives, args, status, tmp_path):
    text = blackwell(directives=directives)
    assert [judge(code, *args)[0] for code in (text, assembled(text, tmp_path))] == [status] * 2


@pytest.mark.parametrize(("arch", "status"), [("A100", 1), ("RTX5090", 2), ("H100", 0)])
def test_large_clusters_depend_on_the_gpu(arch, status):
    assert judge(module(kernel(), target="sm_80"), "--cluster", 16, arch=arch)[0] == status


def test_tritons_grid_counts_clusters(tmp_path):
    status, row = judge(b"", triton(tmp_path, blackwell(), num_ctas=2), "--grid", 101)
    assert (status, row["grid"], row["max_active_clusters"]) == (0, 202, 592)


def specialised(producer, consumer, role="setp.lt.u32 %p1, %r1, 128;", bounds=".minnctapersm 1"):
    body = (
        f"{role} @%p1 bra P; setmaxnreg.inc.sync.aligned.u32 {consumer}; bra E;"
        f"P: setmaxnreg.dec.sync.aligned.u32 {producer}; E: bar.sync 0;"
    )
    return module(kernel(body, directives=f".maxntid 384 {bounds}"), target="sm_90a")


BY_SHUFFLE = (
    "shr.u32 %r2, %r1, 7; shfl.sync.idx.b32 %r3|%p2, %r2, 0, 31, -1; setp.eq.s32 %p1, %r3, 0;"
)
BY_DATA = "ld.param.u64 %rd1, [out]; ld.global.u32 %r2, [%rd1]; setp.eq.s32 %p1, %r2, 0;"


@pytest.mark.parametrize(
    ("code", "hangs"),
    [
        (specialised(24, 248), True),  # 24 + 248 + 248 of 3 x 168.
        (specialised(24, 248, BY_SHUFFLE), True),
        (specialised(24, 240), False),
        (specialised(40, 232, BY_SHUFFLE), False),
        (specialised(24, 248, "setp.lt.u32 %p1, %r1, 256;"), False),
        (specialised(24, 248, BY_DATA), False),  # It cannot be shown.
        (specialised(160, 256, BY_DATA), True),  # Not even one warpgroup can have that many.
    ],
    ids=range(7),
)
def test_setmaxnreg_over_the_pool_hangs(code, hangs):
    # https://github.com/pytorch/helion/pull/3620
    outcome = gputool("occupancy", stdin=code)
    assert (outcome.status, "would hang" in outcome.out) == (int(hangs), hangs)


def test_setmaxnreg_that_ptxas_ignores_is_said_to_be_ignored():
    # https://github.com/NVIDIA/cutlass/issues/3406
    outcome = gputool("occupancy", stdin=specialised(24, 248, bounds=""))
    assert (outcome.status, "'setmaxnreg' ignored" in outcome.err) == (0, True)
    assert "moves them" not in outcome.out
    code = specialised(24, 248, bounds="").encode()
    log = run_tool("ptxas", "-v", "-arch=sm_90a", "-", "-o", "/dev/null", stdin=code).stderr
    assert "'setmaxnreg' ignored" in gputool("occupancy", stdin=log).err


@pytest.mark.parametrize(
    ("size", "launch"), [(300_000, "needs-opt-in"), (334_848, "needs-opt-in"), (334_849, "fails")]
)
def test_sm_107_has_oversized_shared_memory(size, launch):
    _, row = judge(b"", "--registers", 32, "--dynamic-smem", size, arch="sm_107")
    assert (row["launch"], "Oversized" in row["advice"][0]) == (launch, launch != "fails")


def test_triton_opts_in_by_itself(tmp_path):
    _, row = judge(b"", triton(tmp_path, blackwell(), shared=100_000))
    assert (row["launch"], "cudaFuncSetAttribute" in str(row["advice"])) == ("ok", False)


def test_a_block_with_no_warpgroup_that_asks_for_more_does_not_hang():
    assert gputool("occupancy", "--block", 128, stdin=specialised(40, 232)).status == 0


COOPERATIVE = """#include <cooperative_groups.h>
using cooperative_groups::this_grid;
extern "C" __global__ void waits(int* x) { this_grid().sync(); }
extern "C" __global__ void asks(int* x) { atomicAdd(x, this_grid().is_valid()); }
"""


@pytest.mark.parametrize("flags", [(), ("-G",)])
def test_a_kernel_that_calls_grid_sync_must_be_resident_at_once(flags):
    def launches(grid):
        words = ["--arch", "RTX 5060 Ti", "--block", 1024, "--grid", grid, "--json"]
        rows = gputool("occupancy", *words, stdin=ptx_of(COOPERATIVE, *flags)).json["kernels"]
        return {row["name"]: (row["launch"], row["max_cooperative_grid"]) for row in rows}

    assert launches(36) == {"waits": ("ok", 36), "asks": ("ok", 36)}
    assert launches(37) == {"waits": ("fails", 36), "asks": ("ok", 36)}


def test_other_inputs_are_cooperative_when_they_are_said_to_be(tmp_path):
    cubin, too_many = assembled(blackwell(), tmp_path), ("--grid", 148 * 16 + 1)
    assert judge(cubin, *too_many)[0] == 0
    assert judge(cubin, *too_many, "--cooperative")[0] == 1
    (tmp_path / "l.toml").write_text('[[launch]]\nkernel = "k"\ncooperative = true')
    assert judge(cubin, *too_many, "--launches", tmp_path / "l.toml")[0] == 1
    (tmp_path / "cache").mkdir()
    assert (
        judge(
            b"", triton(tmp_path / "cache", blackwell(), launch_cooperative_grid=True), *too_many
        )[0]
        == 1
    )


@pytest.mark.parametrize(
    ("grid", "arch", "status"),
    [("1x65535x65535", "B200", 0), ("1x65536", "B200", 1), (2**31, "sm_100a", 1)],
)
def test_a_grid_over_cudas_limits_cannot_launch(grid, arch, status):
    assert judge(blackwell(), "--grid", grid, arch=arch)[0] == status
