"""A file gives the same answer alone, in a folder and in a wheel."""

import zipfile

import pytest

from gputool_core.inputs.contents import read_inputs, read_ptx
from gputool_core.inputs.files import Input
from gputool_core.inputs.formats import Format, detect_format
from support import DATA, SAMPLES
from support.binaries import BINARIES
from support.command import gputool
from support.toolkit import run_tool

PTX = (SAMPLES / "kernels.ptx").read_text()
FILES = {
    "plain": lambda: PTX.encode(),
    "utf-16": lambda: PTX.encode("utf-16"),
    "after a warning": lambda: f"k.cu(3): warning: unused variable\n{PTX}".encode(),
    "after a long licence": lambda: ("// licence\n" * 200_000 + PTX).encode(),
    "dump": lambda: run_tool("cuobjdump", "-ptx", BINARIES / "concat.fatbin").stdout,
    "fatbin": (SAMPLES / "kernels.fatbin").read_bytes,
    "log": (DATA / "ptxas_logs" / "spills.log").read_bytes,
}


def three_ways(folder, files):
    (folder / "build").mkdir()
    with zipfile.ZipFile(folder / "build.whl", "w", zipfile.ZIP_DEFLATED) as wheel:
        for name, data in files.items():
            (folder / "build" / name).write_bytes(data)
            wheel.writestr(f"package/{name}", data)
    return [
        [Input(str(folder / "build" / name)) for name in files],
        [Input(str(folder / "build"))],
        [Input(str(folder / "build.whl"))],
    ]


@pytest.mark.parametrize("form", FILES)
def test_a_file_reads_the_same_alone_in_a_folder_and_in_a_wheel(form, tmp_path):
    def found(inputs):
        (contents,) = read_inputs(inputs)
        images = [(image.kind, image.arch, image.read()) for image in contents.images]
        return images, [log[:] for log in contents.logs], contents.unread

    alone, in_folder, in_wheel = map(found, three_ways(tmp_path, {"file": FILES[form]()}))
    assert alone == in_folder == in_wheel != ([], [], [])


def test_a_triton_cache_keeps_its_launches_in_a_wheel(tmp_path):
    files = {
        path.name: path.read_bytes() for path in min((DATA / "triton_cache").iterdir()).iterdir()
    }
    for [source] in three_ways(tmp_path, files)[1:]:
        (row,) = gputool("occupancy", source.name, "--json").json["kernels"]
        assert (row["block_size_from"], row["registers_from"]) == ("metadata", "binary")


@pytest.mark.parametrize(
    "text", [f'PTX = """{PTX}"""', PTX[:3000], PTX[PTX.index(".visible") :]], ids=range(3)
)
def test_what_looks_like_ptx_and_is_not_read_is_returned(text, tmp_path):
    for inputs in three_ways(tmp_path, {"a.ptx": PTX.encode(), "b": text.encode()})[1:]:
        modules, (unread,) = read_ptx(inputs)
        assert (len(modules), "looks like PTX" in unread.reason) == (1, True)
        assert gputool("occupancy", inputs[0].name, "--max-registers", 255).status == 2


def test_links_out_of_a_folder_are_followed_once_and_broken_ones_are_unread(tmp_path):
    for name in ("build", "elsewhere"):
        (tmp_path / name).mkdir()
    (tmp_path / "elsewhere" / "k.ptx").write_text(PTX)
    for name, target in {
        "a": "../elsewhere",
        "b": "../elsewhere",
        "c": ".",
        "d": "../gone",
    }.items():
        (tmp_path / "build" / name).symlink_to(target)
    modules, unread = read_ptx([Input(str(tmp_path / "build"))])
    assert (len(modules), [item.source[-1] for item in unread]) == (1, ["d"])


@pytest.mark.parametrize(
    "text", ["", "int x;", "if sys.version 3", r'p = ".version 8.0\n.target sm_80\n"', "run ptxas"]
)
def test_other_text_has_no_format(text):
    assert detect_format(text.encode()) is None
    assert detect_format(f"{text}\n{PTX}".encode()) is Format.PTX
