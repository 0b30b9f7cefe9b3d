"""TMA kernels compiled by nvcc: each gives NumPy's result, and each planted bug its line."""

import shutil
from typing import NamedTuple

import numpy as np
import pytest

from gputool_core.emulator import ArrayArgument, TensorMapArgument, run_kernel
from gputool_core.tensormap import TensorMap
from support import DATA
from support.toolkit import portable_ptx

pytestmark = pytest.mark.usefixtures("tier")

SOURCES = DATA / "emulator" / "async"
SEEDS = range(4)


class Launch(NamedTuple):
    grid: tuple[int, ...]
    block: int
    args: list
    out: np.ndarray
    expected: np.ndarray


def mapped(array, dtype, **fields):
    fields = {"schema": 1, "dtype": dtype, "dims": list(array.shape[::-1]), **fields}
    return TensorMapArgument(TensorMap.from_dict(fields), array)


def integers(shape, dtype):
    return np.random.default_rng(shape).integers(-8, 8, shape).astype(dtype)


def tile():
    x, out = integers((70, 72), np.float32), np.zeros((70, 72), np.float32)
    row, column = np.indices(x.shape) % 32
    maps = [mapped(array, "f32", box=[32, 32], swizzle="128B") for array in (x, out)]
    return Launch((3, 3), 128, maps, out, 2 * x + row + 100 * column)


def pipeline():
    x, out = integers((75, 256), np.int32), np.zeros(256, np.int32)
    return Launch((2,), 96, [mapped(x, "s32", box=[64, 16]), out, 4, 5], out, x.sum(axis=0))


def reverse():
    x, out = integers((10, 256), np.int32), np.zeros((10, 256), np.int32)
    return Launch((2,), 64, [x, ArrayArgument(out, unwritten=True), 5], out, x[:, ::-1])


def pair():
    x, out = integers((64, 64), np.int32), np.zeros((2, 2, 64), np.int32)
    sums = x.reshape(2, 16, 2, 64).sum(axis=1)
    return Launch((4,), 64, [mapped(x, "s32", box=[64, 16]), out], out, 3 * sums - sums[:, ::-1])


def warpgroups(swizzle="128B"):
    a, b = integers((64, 320), np.float16), integers((16, 320), np.float16)
    maps = [mapped(x, "f16", box=[64, len(x)], swizzle=swizzle) for x in (a, b)]
    out = np.zeros((64, 16), np.float32)
    return Launch((1,), 256, [*maps, out], out, a.astype(float) @ b.astype(float).T)


def unfold():
    x, out = integers((2, 6, 7, 16), np.float32), np.zeros((9, 2, 6, 7, 16), np.float32)
    corners = {"lower": [-1, -1], "upper": [-1, -1]}
    images = mapped(x, "f32", mode="im2col", channels=16, pixels=32, **corners)
    padded = np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)])
    taps = np.array([padded[:, h : h + 6, w : w + 7] for h, w in np.ndindex(3, 3)])
    return Launch((3, 9), 64, [images, out, 6, 7, 84], out, taps)


def outer_sum():
    u, v, out = (integers(shape, np.float32) for shape in [(4, 40), (4, 52), (40, 52)])
    args = [mapped(out, "f32", box=[32, 16]), u, v, 40, 52]
    return Launch((2, 3, 4), 128, args, out, out + u.T @ v)


def gather():
    x, out = integers((8, 64), np.int32), np.full((8, 64), -1, np.int32)
    expected = out.copy()
    expected[[7, 1, 4], 16:48], expected[3, 16:48] = x[[5, 0, 2], 8:40], 0  # Row 99 is outside.
    maps = [mapped(array, "s32", box=[32, 1], swizzle="128B") for array in (x, out)]
    return Launch((2,), 32, maps, out, expected)


def run(ptx, launch, seed):
    return run_kernel(ptx, grid=launch.grid, block=launch.block, args=launch.args, seed=seed)


@pytest.mark.parametrize(
    "kernel", [tile, pipeline, reverse, pair, warpgroups, unfold, outer_sum, gather]
)
def test_a_correct_kernel_gives_numpys_result_and_no_finding(kernel):
    arch = "sm_100a" if kernel is gather else "sm_90a"
    ptx = portable_ptx(SOURCES / f"{kernel.__name__}.cu", arch)
    for seed in SEEDS:
        launch = kernel()
        assert run(ptx, launch, seed).findings == ()
        assert np.array_equal(launch.out, launch.expected)


class Bug(NamedTuple):
    """One edit of a correct kernel. `line` is text on a line that a finding must name."""

    kernel: object
    old: str
    new: str
    kinds: str
    line: str
    words: str


WAIT_EMPTY, WAIT_FULL = "WAIT(&empty[s], (sent / 3 + 1) & 1);", "WAIT(&full[s], taken / 3 & 1);"
BUGS = {
    "too many bytes": Bug(
        tile, "4096", "4224", "deadlock", "WAIT(&full",
        "expects 4,224 bytes at tile.cu:15; the copy at tile.cu:16 brings 4,096",
    ),
    "too few bytes": Bug(tile, "4096", "1024", "deadlock", "WAIT(&full", "3,072 bytes more"),
    "arrival count": Bug(
        pipeline, "[s], 2)", "[s], 64)", "deadlock", "WAIT(&empty",
        "`empty[0]` lacks 62 of 64 arrivals",
    ),
    "parity": Bug(
        pipeline, "(sent / 3 + 1)", "sent / 3", "deadlock", "WAIT(&full", "check the parity"
    ),
    # Under some schedules the reads come before any copy, and find unwritten memory.
    "read before wait": Bug(pipeline, WAIT_FULL, "", "race uninitialized", "sum +=", "ld.shared"),
    "refill before release": Bug(
        pipeline, WAIT_EMPTY, "if (sent >= 3) WAIT(&full[s], (sent / 3 + 1) & 1);", "race",
        "LOAD_2D", "`stage`",
    ),
    "arrival before release": Bug(
        pipeline, WAIT_EMPTY, "", "barrier-misuse", "ARRIVE_EXPECT", "more arrivals"
    ),
    "no proxy fence": Bug(
        tile, "PROXY_FENCE();  // Before", "//", "missing-fence", "STORE_2D", "tile.cu:21"
    ),
    "reuse under a store": Bug(
        reverse, "if (leader) WAIT_READ(0);", "", "race", "turned[i] =", "cp.async.bulk.wait_group"
    ),
    "reuse under an mma": Bug(
        warpgroups, "WGMMA_WAIT();  // The stage", "//", "race", "LOAD_2D(left", "wgmma.wait_group"
    ),
    "exit under a peer": Bug(
        pair, "CLUSTER_SYNC();  // The peer", "//", "race", "ld.shared::cluster", "cluster barrier"
    ),
    "multicast past the cluster": Bug(
        pair, "&full, 3)", "&full, 7)", "tma-fault", "MULTICAST_2D", "the cluster has 2 blocks"
    ),
    "registers over the pool": Bug(
        warpgroups, "216", "232", "deadlock", "setmaxnreg.inc", "setmaxnreg needs 104 more"
    ),
    "faulting copy": Bug(
        tile, "= buffer;", "= buffer + 4;", "tma-fault", "LOAD_2D", "[smem-alignment]"
    ),
}  # fmt: skip


def lines_with(text, source):
    return {number for number, line in enumerate(source.splitlines(), 1) if text in line}


@pytest.mark.parametrize("bug", BUGS.values(), ids=BUGS)
def test_a_bug_is_explained_at_its_line(bug, tmp_path):
    name = f"{bug.kernel.__name__}.cu"
    source = (SOURCES / name).read_text()
    assert source.count(bug.old) == 1
    (tmp_path / name).write_text(source.replace(bug.old, bug.new))
    shutil.copy(SOURCES / "async.cuh", tmp_path)
    ptx = portable_ptx(tmp_path / name, "sm_90a")
    for seed in SEEDS:
        findings = run(ptx, bug.kernel(), seed).findings
        assert any(
            finding.failed
            and finding.kind in bug.kinds.split()
            and lines_with(bug.line, source) & {place.line for place in finding.places}
            and bug.words in " ".join([str(finding), *finding.details])
            for finding in findings
        ), (seed, findings)


def test_an_mma_that_reads_with_another_swizzle_than_the_copy_gets_a_warning():
    source = SOURCES / "warpgroups.cu"
    launch = warpgroups(swizzle="none")
    result = run(portable_ptx(source, "sm_90a"), launch, 0)
    assert not np.array_equal(launch.out, launch.expected)
    assert result.findings
    for finding in result.findings:
        assert (finding.kind, finding.severity) == ("tma-fault", "warning")
        assert "128" in finding.message
        assert {finding.places[0].line} == lines_with("WGMMA(DESCRIBE", source.read_text())
