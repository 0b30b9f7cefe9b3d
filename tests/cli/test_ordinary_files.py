"""However a file was saved it gives the same result, and whatever a name holds it stays text."""

import csv
import io
import shutil
from xml.etree import ElementTree

import pytest

from support import DATA, SAMPLES
from support.binaries import BINARIES
from support.command import gputool, gputool_on_terminal
from support.hostile import compiled

FATBIN = SAMPLES / "kernels.fatbin"
# name: (the file, the words before it)
READERS = {
    "ptx": (SAMPLES / "kernels.ptx", ("occupancy", "--registers-from", "estimate")),
    "log": (DATA / "ptxas_logs" / "separate_compilation.log", ("occupancy",)),
    "manifest": (SAMPLES / "tiles" / "app.toml", ("pack-module", "-o", "out", "--manifest")),
    "launches": (SAMPLES / "launches.toml", ("occupancy", FATBIN, "--launches")),
    "baseline": (None, ("occupancy", FATBIN, "--baseline")),
    "descriptor": (SAMPLES / "tensor_map.json", ("tma-check",)),
}
ACTIVE = "=1+1 \x1b]0; <script> [link](x) `a` *b* $(id) | é炬"


def saved_forms(text):
    if "ptxas info" in text:  # As pasted from a CI service's web page.
        yield text.replace(" ", "\xa0 ").encode()
    yield text.replace("\n", "  \r\n").encode("utf-8-sig")
    yield text.replace(" = ", "\xa0=\t").replace('": ', '":\xa0').encode("utf-16")


@pytest.mark.parametrize("kind", READERS)
def test_any_saved_form_gives_the_same_result(kind, tmp_path):
    sample, words = READERS[kind]
    folder = shutil.copytree(SAMPLES / "tiles", tmp_path / "Büro 炬")
    path = folder / "données ✓"
    if sample:
        shutil.copy(sample, path)
    else:
        gputool("occupancy", FATBIN, "--save-baseline", path)
    plain = gputool(*words, path, "--json", cwd=tmp_path)
    assert plain.status == 0, plain.err
    for form in list(saved_forms(path.read_text())):
        path.write_bytes(form)
        assert gputool(*words, path, "--json", cwd=tmp_path) == plain


@pytest.fixture(params=["occupancy", "inspect-segments", "diff"])
def words(request, tmp_path):
    """A command on a file whose name, and one of whose kernels' names, try to act."""
    path = tmp_path / ACTIVE
    if request.param == "occupancy":
        path.write_text(compiled(ACTIVE) + compiled("plain"))
        return "occupancy", path, "--max-registers", "8"
    cubin = BINARIES / "c130.80.cubin"
    path.write_bytes(cubin.read_bytes().replace(b"bounded", b"=\x1b]0;<s"))
    extra = ("--diff", cubin) if request.param == "diff" else ("--kernels",)
    return "inspect-segments", path, *extra


def test_names_stay_text_on_a_terminal(words):
    screen = gputool_on_terminal(*words, columns=200, env={"NO_COLOR": "1"}).out
    assert "\\x1b]0;" in screen
    assert "\x1b]" not in screen


def test_names_stay_text_in_markdown(words):
    text = gputool(*words, "--format", "markdown").out
    assert "\\<s" in text
    for active in ("\x1b", " <s", ";<s", "[link](", "`a`", "*b*"):
        assert active not in text


def test_names_are_no_formulas_in_csv(words):
    text = gputool(*words, "--format", "csv").out
    cells = [cell for row in csv.reader(io.StringIO(text)) for cell in row]
    assert any(cell.startswith("'=") for cell in cells)
    assert not any(cell.startswith("=") or "\x1b" in cell for cell in cells)


def test_a_name_stays_text_in_a_picture(tmp_path):
    gputool("occupancy", "--svg", tmp_path / "k.svg", stdin=compiled(ACTIVE))
    picture = ElementTree.parse(tmp_path / "k.svg").getroot()
    assert "<script>" in "".join(picture.itertext())
    assert not any(each.tag.endswith("script") for each in picture.iter())


def test_a_file_name_is_no_option_to_ptxas(tmp_path):
    shutil.copy(SAMPLES / "kernels.ptx", tmp_path / "-maxrregcount=24")
    words = "occupancy", "--kernel", "gemm<8>", "--registers-from", "ptxas", "--format", "csv"
    outcomes = (
        gputool(*words, "--", name, cwd=tmp_path).out
        for name in ("-maxrregcount=24", SAMPLES / "kernels.ptx")
    )
    odd, plain = (next(csv.DictReader(io.StringIO(each)))["registers"] for each in outcomes)
    assert odd == plain
    assert int(odd) > 24


def test_packing_and_checking_keep_a_file_name_as_text(tmp_path):
    shutil.copy(SAMPLES / "kernels.ptx", tmp_path / ACTIVE)
    packed = gputool("pack-module", tmp_path / ACTIVE, "-o", tmp_path / f"{ACTIVE}.gpumod")
    refused = gputool("tma-check", tmp_path / ACTIVE)
    for text in (packed.out, refused.err):
        assert "\\x1b]0;" in text
        assert "\x1b" not in text


def test_ptx_with_no_break_spaces_is_found_in_a_folder_and_packed_plain(tmp_path):
    text = (SAMPLES / "kernels.ptx").read_text()
    (tmp_path / "k.ptx").write_bytes(text.replace(" ", "\xa0").encode())
    assert "4 kernels" in gputool("occupancy", tmp_path, "--registers-from", "estimate").out
    gputool("pack-module", tmp_path, "--fatbin", "-o", tmp_path / "k.fatbin")
    assert text.encode() in (tmp_path / "k.fatbin").read_bytes()
