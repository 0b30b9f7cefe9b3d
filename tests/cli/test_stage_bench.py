import json
import os
import pty
import re
import shlex
import signal
import subprocess
from dataclasses import replace
from xml.etree import ElementTree

import pytest

from gputool import app
from gputool_core.occupancy import compute_occupancy
from gputool_core.stage_bench import planning
from support.command import COMMAND, environment, gputool, gputool_on_terminal

SMALL = "--gemm 200x130x150"


@pytest.fixture
def bench(capsys, monkeypatch):
    """In this process, which has numba loaded already."""

    def run(flags):
        monkeypatch.setattr(os, "environ", {**os.environ, "GPUTOOL_TRACEBACK": "1"})
        status = app.run(["stage-bench", *shlex.split(flags)])
        return status, *capsys.readouterr()

    return run


def test_with_no_arguments_it_stages_a_gemm_and_a_convolution():
    outcome = gputool("stage-bench", "--json")
    gemm, conv = outcome.json["runs"]
    assert (outcome.status, outcome.err, gemm["verified"], conv["verified"]) == (0, "", True, True)
    assert (gemm["bytes"], gemm["fill_bytes"]) == (2 * 8 * 1024 * 1024 * 2, 0)
    assert conv["fill_bytes"] == 8 * (9 * 56 * 56 - (3 * 56 - 2) ** 2) * 64 * 2
    assert gemm["bytes_per_second"] == pytest.approx(gemm["bytes"] / gemm["seconds"])
    assert (gemm["stage_shape"], gemm["swizzle"], gemm["layout"]) == ([128, 64], "128B", "tma")


def test_all_swizzles_are_compared_by_conflicts(bench, tmp_path):
    flags = f"{SMALL} --layout strided --swizzle all --svg {tmp_path / 'banks.svg'} --json"
    result = json.loads(bench(flags)[1])
    assert [(run["swizzle"], run["wavefronts"], run["verified"]) for run in result["runs"]] == [
        ("none", 32, True),
        ("32B", 16, True),
        ("64B", 8, True),
        ("128B", 4, True),
        ("none", 4, True),  # Padded.
    ]
    assert result["recommended"] == 3
    texts = list(ElementTree.parse(tmp_path / "banks.svg").getroot().itertext())
    assert sum(text.startswith("wavefront ") for text in texts) == 8 + 4 + 2 + 1 + 1


def test_among_equals_the_smaller_footprint_wins(bench):
    _, out, _ = bench(f"{SMALL} --stage-shape 64x16 --swizzle all")
    assert "recommended  32B: no conflicts, and then the smallest footprint" in out


def test_a_swizzle_that_cannot_be_tried_is_named(bench):
    result = json.loads(bench(f"{SMALL} --stage-shape 64x48 --swizzle all --json")[1])
    assert [run["swizzle"] for run in result["runs"]] == ["none", "32B", "128B"]
    assert [each["swizzle"] for each in result["left_out"]] == ["64B"]
    assert ["96-byte row" in str(run["unconfirmed"]) for run in result["runs"]] == [0, 0, 1]


def test_blocks_and_depth_are_those_of_the_arch(bench):
    flags = f"{SMALL} --arch 'RTX 5090' --stage-shape 64x32 --stages 4 --block 256 --registers 128"
    [run] = json.loads(bench(f"{flags} --json")[1])["runs"]
    assert run["shared_bytes"] == 4 * (2 * 64 * 32 * 2 + 16)
    assert run["max_stages"] == 99 * 1024 // (2 * 64 * 32 * 2 + 16)
    wanted = compute_occupancy("sm_120", 256, 128, dynamic_smem=run["shared_bytes"])
    assert run["active_blocks"] == wanted.active_blocks == 2


@pytest.mark.parametrize(
    ("flags", "status"),
    [
        ("--swizzle none --max-conflicts 3", 1),
        ("--swizzle none --max-conflicts 4", 0),
        ("--swizzle all --max-conflicts 0", 0),
    ],
)
def test_the_gate(bench, flags, status):
    got, out, err = bench(f"{SMALL} {flags} --json")
    assert (got, json.loads(out)["passed"]) == (status, not status)
    assert ("4 conflicts, and --max-conflicts allows 3" in err) == bool(status)


def test_a_failed_verification_is_exit_1(bench, monkeypatch):
    honest = planning.tma_feed

    def with_wrong_corner(*arguments):
        feed = honest(*arguments)
        wrong = replace(feed.descriptor, upper=(0, 0)) if feed.window else feed.descriptor
        return replace(feed, descriptor=wrong)

    monkeypatch.setattr(planning, "tma_feed", with_wrong_corner)
    status, out, err = bench("--conv 1x8x8x16 --filter 8x3x3 --json")
    [run] = json.loads(out)["runs"]
    assert (status, run["verified"], run["mismatch"]["row"]) == (1, False, 6)
    assert "element (6, 0) of the staged product" in err


@pytest.mark.parametrize(
    ("flags", "rule", "nearest"),
    [
        (f"{SMALL} --stages 9", "shared-size", "--stages 7"),
        (f"{SMALL} --stage-shape 512x256", "shared-size", "--stage-shape 256x128"),
        (f"{SMALL} --stage-shape 100x64", "whole-tiles", "--stage-shape 96x64"),
        (f"{SMALL} --stage-shape 64x96 --swizzle 128B", "swizzle-span", "--swizzle 64B"),
        (f"{SMALL} --tile 16x8 --dtype s8", "tile-line", "--tile 16x16"),
        (f"{SMALL} --tile 4x16", "ldmatrix-shape", "--tile 8x16"),
        (f"{SMALL} --layout ordered --block 96", "ordered-planes", "--block 64"),
        (f"{SMALL} --layout tma --arch A100", "tma-architecture", "--layout strided"),
        (f"{SMALL} --block 1024 --registers 128", "launch-registers", "--registers 64"),
        ("--gemm 65536x65536x64", "memory-limit", "--gemm 16384x32768x64"),
        ("--conv 1x99x8 --filter 8x3 --conv-stride 9", "element-stride", "--layout strided"),
        ("--conv 1x4x8 --filter 8x7", "convolution", "--padding 2"),
        (f"{SMALL} --pad 3", "ldmatrix-padding", "--pad 8"),
        (f"{SMALL} --pad 8 --layout tma", "tma-padding", "--layout strided"),
        (f"{SMALL} --swizzle 'Swizzle<3,3,4>' --layout tma", "swizzle", "--layout strided"),
        (f"{SMALL} --swizzle 'Swizzle<5,1,5>'", "ldmatrix-swizzle", "--read rows"),
        (f"{SMALL} --swizzle 128B_atom32", "architecture", "--layout strided"),
        ("--conv 1x8x32 --filter 8x3 --dtype e2m1", "packed-workload", "--dtype e4m3"),
    ],
)
def test_an_impossible_design_names_the_rule_and_the_nearest(bench, flags, rule, nearest):
    status, out, err = bench(flags)
    assert (status, out) == (2, "")
    assert err.endswith(f"[{rule}]\nThe nearest that works: {nearest}\n")
    if rule != "memory-limit":
        assert bench(f"{flags} {nearest}")[0] == 0


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--gemm 64x64", "as MxNxK"),
        ("--gemm 0x1x1", "positive sizes"),
        (f"{SMALL} --conv 1x8x8", "not both"),
        ("--conv 1x8x8x8", "needs --filter"),
        ("--conv 1x8x8x8 --filter 3x3", "KxRxS"),
        ("--padding 1", "need --conv"),
        ("--dtype f17", "use f16, bf16"),
        ("--swizzle 96B", "128B or all"),
        ("--swizzle 'Swizzle<3,3>'", "such as Swizzle<3,3,3>"),
        ("--dtype e2m3", "e4m3 has the same layout"),
        ("--conv 1x8x8 --filter 8x3 --padding 1:", "or 0:1"),
        ("--arch sm_91", "nearest is sm_90"),
        ("--stages 0", "1 or more"),
        (f"{SMALL} --svg /nonexistent/banks.svg", "cannot write"),
    ],
)
def test_wrong_usage(bench, flags, words):
    status, out, err = bench(flags)
    assert (status, out) == (2, "")
    assert words in err


@pytest.mark.parametrize(
    "flags",
    [
        *["--gemm", "--dtype", "--stage-shape", "--tile", "--stages", "--swizzle", "--layout"],
        *["--arch", "--block"],
        "--filter 8x3x3 --conv",
        "--conv 1x8x8x8 --filter",
        "--conv 1x8x8x8 --filter 8x3x3 --padding",
        "--conv 1x8x8x8 --filter 8x3x3 --dilation",
        f"{SMALL} --svg",
    ],
)
def test_users_text_stays_text(bench, flags):
    status, out, err = bench(f"{flags} '/[red]é:x:\x1b[31m\u202e/a'")
    assert (status, out) == (2, "")
    assert r"/[red]é:x:\x1b[31m\u202e/a" in err


def test_the_report_fits_80_columns_and_says_what_it_is():
    screen = gputool_on_terminal("stage-bench", *SMALL.split(), "--swizzle", "all").out
    plain = re.sub(r"\x1b\[[0-9;?]*[a-zA-Z]", "", screen).rpartition("\r")[2]
    assert "48;5;" in screen
    assert max(map(len, plain.splitlines())) <= 80
    assert "no prediction of GPU time" in plain
    assert "wgmma and tcgen05 operand reads are not modelled" in plain


def test_a_long_run_shows_progress_and_ends_on_ctrl_c():
    ours, theirs = pty.openpty()
    process = subprocess.Popen(
        [*COMMAND, "stage-bench", "--gemm", "4096x4096x4096", "--stage-shape", "16x16"],
        stdout=subprocess.PIPE,
        stderr=theirs,
        env=environment(TERM="xterm"),
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    os.close(theirs)
    screen = b""
    while not re.search(rb"[1-9]%", screen):
        screen += os.read(ours, 4096)
    process.send_signal(signal.SIGINT)
    assert (process.communicate(timeout=60)[0], process.returncode) == (b"", 130)
    os.close(ours)


def test_conflicts_beyond_the_first_tile_are_named_and_break_a_tie():
    flags = [
        "--conv",
        "2x14x14x64",
        "--filter",
        "16x3x3",
        "--pass",
        "weight-grad",
        "--layout",
        "strided",
    ]
    answer = gputool("stage-bench", *flags, "--swizzle", "all", "--json").json
    worst = [run["worst_conflicts"] for run in answer["runs"]]
    assert worst[answer["recommended"]] == min(worst) < max(worst)
    gated = gputool("stage-bench", *flags, "--swizzle", "32B", "--max-conflicts", 0)
    assert "of the right operand takes 32 / 4" in gated.out
    assert (gated.status, "32 / 4" in gated.err) == (1, True)


@pytest.mark.parametrize(
    ("dtype", "cute"), [("f16", "3,3,3"), ("f32", "3, 2, 3"), ("e4m3", "3,4,3"), ("e2m1", "3,5,3")]
)
def test_cutes_swizzle_counts_elements(bench, dtype, cute):
    flags = f"--gemm 64x64x512 --dtype {dtype} --swizzle 'Swizzle<{cute}>' --json"
    [run] = json.loads(bench(flags)[1])["runs"]
    assert (run["swizzle"], run["layout"], run["verified"]) == ("128B", "tma", True)


@pytest.mark.parametrize(
    ("flags", "left", "reason"),
    [
        ("--swizzle 128B", "0x4000004000010000", None),
        ("--swizzle 128B --arch B200 --dtype e2m1", "0x4000404000010000", None),
        ("--swizzle none --tile 16x8", "0x0000000800800000", None),
        ("--swizzle none", None, "wgmma needs blocks of 8 lines, 16 bytes apart"),
        ("--pad 8", None, "wgmma needs blocks of 8 lines"),
        ("--dtype e2m1", None, "wgmma has no e2m1"),
        ("--stage-shape 32x64", None, "M in multiples of 64"),
    ],
)
def test_each_operand_has_a_matrix_descriptor_or_a_reason(bench, flags, left, reason):
    [run] = json.loads(bench(f"--gemm 128x128x256 {flags} --json")[1])["runs"]
    first, second = run["matrix_descriptors"]
    assert (first["descriptor"], second["operand"], run["verified"]) == (left, "right", True)
    assert reason in first["reason"] if reason else first["reason"] is None
    assert (left or reason) in bench(f"--gemm 128x128x256 {flags}")[1]
