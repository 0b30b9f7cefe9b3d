"""Tables, JSON, Markdown, CSV and SVG."""

import csv
import re
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from support import DATA, SAMPLES
from support.command import gputool, gputool_on_terminal
from support.ptx import kernel, module

SAMPLE = SAMPLES / "kernels.ptx"
TAGGED = "_Z4copyB5cxx11IPfEvT_"  # void copy[abi:cxx11]<float*>(float*)
HOSTILE = "=a|[bold]:x:<b>_*\x1b[2J.ptx"
SVG = "{http://www.w3.org/2000/svg}"


@pytest.fixture
def odd_names(tmp_path):
    for name, symbol in ((HOSTILE, TAGGED), ("größe.ptx", "$plain")):
        (tmp_path / name).write_text(module(kernel(name=symbol)))
    return lambda *args, **options: gputool(
        "occupancy", HOSTILE, "größe.ptx", *args, cwd=tmp_path, **options
    )


def test_json_has_the_promised_fields():
    answer = gputool("occupancy", SAMPLE, "--kernel", "histogram", "--block", 256, "--json").json
    assert (answer["schema"], answer["failures"]) == (1, [])
    promised = {
        "name": "_Z9histogramPKtiPj",
        "demangled": "histogram(unsigned short const*, int, unsigned int*)",
        "source": str(SAMPLE),
        "arch": "sm_80",
        "block_size": 256,
        "block_size_from": "given",
        "registers_from": "ptxas",
        "static_smem": 40960,
        "dynamic_smem": 0,
        "barriers": 1,
        "stack": 0,
        "spill_stores": 0,
        "spill_loads": 0,
        "active_blocks": 4,
        "active_warps": 32,
        "occupancy": 0.5,
        "occupancy_range": [0.5, 0.5],
        "limiters": ["shared_memory"],
        "limits": {"warps": 8, "registers": 16, "shared_memory": 4, "blocks": 32, "barriers": None},
        "launch": "ok",
        "max_block_size": 1024,
        "best_block_size": 1024,
        "notes": [],
    }
    (row,) = answer["kernels"]
    assert {field: row[field] for field in promised} == promised
    assert row["registers_range"] == [row["registers"]] * 2


def test_csv_agrees_with_json():
    args = ["occupancy", SAMPLE, "--arch", "H100", "--grid", 1000, "--format"]
    records = csv.DictReader(gputool(*args, "csv").out.splitlines())
    for record, row in zip(records, gputool(*args, "json").json["kernels"], strict=True):
        for field in ("name", "demangled", "registers", "occupancy", "launch", "waves"):
            assert record[field] == str(row[field])


def test_names_stay_text_in_a_table(odd_names):
    text = odd_names().out
    assert "copy[abi:cxx11]<float*>" in text
    assert HOSTILE.replace("\x1b", "\\x1b") in text


def test_an_ascii_stdout_gets_ascii(odd_names):
    text = odd_names(env={"PYTHONIOENCODING": "ascii"}).out
    assert text.isascii()
    assert "##########" in text


def test_names_stay_text_in_markdown(odd_names):
    tokens = MarkdownIt().enable("table").parse(odd_names("--format", "markdown").out)
    pieces = [child for token in tokens for child in token.children or ()]
    assert {piece.type for piece in pieces} == {"text"}
    texts = {piece.content for piece in pieces}
    assert {"copy[abi:cxx11]<float*>", HOSTILE.replace("\x1b", "\\x1b")} <= texts


def test_no_name_is_a_formula_in_csv(odd_names):
    first = next(csv.DictReader(odd_names("--format", "csv").out.splitlines()))
    assert first["source"].startswith("'=a|")


def test_the_svg_is_self_contained_and_keeps_names_as_text(odd_names, tmp_path):
    odd_names("--svg", "out.svg")
    root = ElementTree.parse(tmp_path / "out.svg").getroot()
    assert len(root.findall(f"{SVG}polyline")) == 6
    assert any("copy[abi:cxx11]<float*>" in text.text for text in root.iter(f"{SVG}text"))
    assert (tmp_path / "out.svg").read_text().count("http") == 1


def test_a_sweep_marks_where_the_kernel_stands():
    args = ["--arch", "H100", "--registers", 96, "--block", 256, "--sweep", "registers"]
    assert re.search(r"now > 81-128 +2 +█+░+ +25% +registers", gputool("occupancy", *args).out)


def test_an_estimate_always_shows_its_range():
    text = gputool("occupancy", SAMPLE, "--registers-from", "estimate").out
    assert len(re.findall(r"~\d+ \(\d+-\d+\)", text)) == 4
    assert "estimated without ptxas" in text


@pytest.mark.parametrize("columns", [50, 80, 160])
def test_a_terminal_folds_long_names_and_cuts_nothing(columns):
    args = ["occupancy", DATA / "corpus" / "stencil.sm_80.ptx", "--registers-from", "estimate"]
    screen = gputool_on_terminal(*args, columns=columns, env={"NO_COLOR": "1"}).out
    screen = re.sub(r"\x1b\[[0-9;?]*[a-zA-Z]", "", screen.rpartition("\x1b[2K")[2])
    assert max(len(line) for line in screen.splitlines()) <= columns
    assert "…" not in screen
    for row in gputool(*args, "--json").json["kernels"]:
        assert "({}-{})".format(*row["registers_range"]) in screen
