import re
import shlex
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest

from support.command import COMMAND, gputool, gputool_on_terminal

ROOT = Path(__file__).parents[2]
DUMP = (ROOT / "samples" / "cutlass_tma_error.txt").read_text()
GEMM = "--dtype f16 --dims 4096,4096 --box 64,128 --swizzle 128B"


def check(flags, **options):
    return gputool("tma-check", *shlex.split(flags), **options)


@pytest.mark.parametrize(
    ("flags", "wanted", "words"),
    [
        pytest.param(
            "--dtype u8 --dims 466,32 --strides 512 --box 128,32 --coords 384,0 --store",
            "warning store-overrun",
            r"columns 466\.\.479.* 464",
            id="triton-lang/triton/issues/11583",
        ),
        pytest.param(
            "--dtype f32 --dims 4,4,4,1 --channels 4 --pixels 4 --lower 0,0 --upper 0,0 "
            "--filter 3x3",
            "error upper-corner",
            "upper corner -2,-2",
            id="tile-ai/tilelang/issues/2426",
        ),
        pytest.param(
            "--dtype bf16 --dims 64,8 --box 64,16 --expect-tx 1024",
            "error expect-tx",
            "expect 2048 bytes.*filled",
            id="mirage-project/mirage/pull/705",
        ),
        pytest.param(
            f"{GEMM} --smem-address 1152",
            "warning swizzle-phase",
            "align the buffer to 1024",
            id="cloudrift-ai/emmy/pull/200",
        ),
        pytest.param(
            "--dtype f16 --dims 96,64 --box 48,16 --swizzle 32B",
            "error swizzle-span",
            "96 bytes.* 32 split the box",
            id="tile-ai/tilelang/issues/2630",
        ),
        pytest.param(
            f"{GEMM} --smem-address 0x440",
            "error smem-alignment",
            "misaligned address.*128 bytes",
            id="inclusionAI/humming/pull/21",
        ),
        pytest.param(
            f"{GEMM} --expect-tx 24K",
            "error expect-tx",
            "hangs.*lower it by 8192",
            id="NVIDIA/cutlass/issues/1748",
        ),
    ],
)
def test_bugs_reported_on_github_are_diagnosed(flags, wanted, words):
    outcome = check(f"{flags} --json")
    [finding] = outcome.json["findings"]
    assert f"{finding['severity']} {finding['rule']}" == wanted
    assert re.search(words, f"{finding['message']} {finding['fix']}")
    assert outcome.json["valid"] == (outcome.status == 0) == wanted.startswith("warning")


def test_json_can_be_fed_back_and_so_can_its_hex():
    outcome = check(f"{GEMM} --json")
    result = outcome.json
    sizes = [result[name] for name in ("expect_tx", "shared_bytes", "shared_alignment")]
    assert (result["schema"], result["findings"], sizes) == (1, [], [16384, 16384, 1024])
    assert result["descriptor"]["strides"] == [8192]
    assert check("--json", stdin=outcome.out).json == result
    assert check("- --json", stdin=result["hex"]).json == result


def test_a_descriptor_file_of_schema_1_still_opens():
    outcome = check("tests/data/tensor_maps/schema_1.json --json", cwd=ROOT)
    assert (outcome.status, outcome.json["expect_tx"]) == (0, 8192)


def test_of_several_dumps_the_first_broken_one_is_explained():
    outcome = check("--json", stdin=DUMP.replace(",200,", ",208,") + DUMP)
    assert outcome.status == 1
    assert outcome.json["findings"][0]["fix"] == "pad the row stride to 208 bytes"
    assert (outcome.json["expect_tx"], outcome.json["hex"]) == (None, None)
    assert "2 different descriptors; this is number 2" in outcome.err


@pytest.mark.parametrize(
    ("old", "new", "rule"),
    [("descriptor 1", "descriptor 700", "driver-error"), ("00c0", "00d0", "descriptor-alignment")],
)
def test_a_dump_with_sound_fields_still_gets_an_answer(old, new, rule):
    outcome = check("--json", stdin=DUMP.replace(",200,", ",208,").replace(old, new))
    assert [finding["rule"] for finding in outcome.json["findings"]] == [rule]


def test_corners_left_out_come_from_the_filter():
    outcome = check(
        "--dtype f16 --dims 64,56,28,8 --channels 64 --pixels 128 --filter 3x5 --padding 1x0 "
        "--conv-stride 2 --json"
    )
    fields = [outcome.json["descriptor"][name] for name in ("lower", "upper", "element_strides")]
    assert (outcome.status, fields) == (0, [[0, -1], [-4, -1], [1, 2, 2, 1]])


def test_where_and_the_picture_agree(tmp_path):
    picture = tmp_path / "tile.svg"
    outcome = check(f"{GEMM} --coords 64,128 --where 90,229 --svg {picture} --json")
    where = outcome.json["where"]
    assert (where["row"], where["column"]) == (101, 26)
    assert where["smem_address"] == 101 * 128 + (52 ^ 5 * 16)
    labels = [element.text for element in ElementTree.parse(picture).iter()]
    line = [label for label in labels if label and label.startswith("101:")]
    assert line.index("101:24") == where["smem_address"] % 128 // 16


def test_a_transfer_with_no_known_layout_is_checked_but_not_drawn(tmp_path):
    outcome = check(
        "--mode im2col_wide128 --dtype f16 --dims 64,56,8 --channels 64 --halo 2 --swizzle 128B "
        f"--svg {tmp_path / 'tile.svg'}"
    )
    assert outcome.status == 0
    assert re.search("unconfirmed .*im2col_wide128 load", outcome.out)
    assert "was not written" in outcome.err
    assert not list(tmp_path.iterdir())


def test_a_wide_im2col_load_counts_and_places_its_halo():
    wide = (
        "--mode im2col_wide --dtype f16 --dims 64,30,7,8 --channels 64 --pixels 32 --swizzle 128B"
    )
    outcome = check(f"{wide} --coords 0,0,5,0 --halo 2 --expect-tx 4352 --where 0,3,5,1")
    assert outcome.status == 0
    assert "tile row 33" in " ".join(outcome.out.split())
    assert check(f"{wide} --halo 0 --expect-tx 4352").status == 1
    assert check(f"{wide} --expect-tx 4352").status == 0
    assert "halo-range" in check(f"{wide} --halo 512").out


def test_the_map_is_coloured_and_fits_a_terminal():
    flags = f"{GEMM} --coords 4064,0 --smem-address 200K --where 4127,127"
    outcome = gputool_on_terminal("tma-check", *flags.split(), columns=80)
    plain = re.sub(r"\x1b\[[0-9;]*m", "", outcome.out)
    assert "48;5;" in outcome.out or "48;2;" in outcome.out
    assert max(map(len, plain.splitlines())) <= 80
    assert re.search(r">127:56\* .* 127:0 *\n", plain)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--dtype f16 --dims 4096,4096 --box 128x64", "so write --box 64,128"),
        ("--dtype f16 --dims 4096,4096", "needs --box"),
        ("--dtype fp7 --dims 64 --box 64", "use f16, bf16"),
        (f"{GEMM} --coords 0", "give 2 for rank 2"),
        (f"{GEMM} --other-tx 16", "needs --expect-tx"),
        (f"{GEMM} --filter 3x3", "im2col map"),
        (f"{GEMM} --arch H101", "--list-devices"),
        (f"{GEMM} map.json", "not both"),
        ("missing.json", "missing.json: cannot read"),
    ],
)
def test_wrong_usage_is_exit_2(flags, words):
    outcome = check(flags)
    assert (outcome.status, outcome.out) == (2, "")
    assert words in outcome.err


def test_a_files_text_cannot_act_on_the_terminal():
    outcome = check("", stdin='{"dtype": "[red]\\u001b[2J", "dims": [8], "box": [8]}')
    assert outcome.status == 1
    assert "\x1b" not in outcome.out
    assert "[red]" in outcome.out


@pytest.mark.parametrize(("dilation", "rules"), [(31, []), (32, ["offset-range"] * 3)])
def test_every_tap_of_the_filter_must_fit_the_offsets(dilation, rules):
    images = "--dtype f16 --dims 64,9,9,9,8 --channels 64 --pixels 128"
    outcome = check(f"{images} --filter 2x2x2 --dilation {dilation} --padding 16 --json")
    assert [finding["rule"] for finding in outcome.json["findings"]] == rules


def test_a_mistyped_reduction_is_wrong_usage_and_not_a_verdict():
    assert [check(f"{GEMM} --reduce {name}").status for name in ("ADD", "sum")] == [0, 2]


@pytest.mark.parametrize("words", ["map.json", "< map.json", GEMM])
def test_a_picture_never_replaces_the_descriptor(words, tmp_path):
    kept = shutil.copy(ROOT / "samples" / "tensor_map.json", tmp_path / "map.json").read_text()
    line = f"{shlex.join(COMMAND)} tma-check --svg map.json {words}"
    done = subprocess.run(line, shell=True, cwd=tmp_path, capture_output=True)
    assert (done.returncode, (tmp_path / "map.json").read_text()) == (2, kept)
