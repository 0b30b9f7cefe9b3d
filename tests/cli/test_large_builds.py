"""`inspect-segments --top`, and the comparison of two wheels."""

import csv
import io
import re
import subprocess
import zipfile
from collections import Counter

import pytest
from elftools.elf.elffile import ELFFile

from gputool_core.inspection.libraries import paired_libraries
from support import SAMPLES
from support.binaries import cuobjdump_kernels, fatbin_entry, fatbin_file, noise
from support.command import gputool, gputool_on_terminal
from support.toolkit import run_tool

SOURCE = """
template <int N> __global__ void scale(float* x) { for (int i = 0; i < N; ++i) x[i] *= x[i + 1]; }
template __global__ void scale<2>(float*);
template __global__ void scale<LARGE>(float*);
extern "C" __global__ void PLAIN(float* x) { *x = VALUE; }
extern "C" __global__ void fill(float* x) { *x = VALUE; }
"""


def fatbin(folder, *targets, large=32, plain="plain", value=1):
    (folder / "k.cu").write_text(SOURCE)
    macros = f"-DLARGE={large}", f"-DPLAIN={plain}", f"-DVALUE={value}"
    codes = [f"-gencode=arch=compute_{name.partition('_')[2]},code={name}" for name in targets]
    run_tool("nvcc", "-fatbin", *macros, *codes, folder / "k.cu", "-o", folder / "k.fatbin")
    return (folder / "k.fatbin").read_bytes()


def wheel(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return path


@pytest.fixture(scope="module")
def builds(tmp_path_factory):
    folder = tmp_path_factory.mktemp("builds")
    return {
        "full": fatbin(folder, "sm_75", "sm_80", "sm_86", "sm_90", "compute_90"),
        "no sm_75": fatbin(folder, "sm_80", "sm_86", "sm_90", "compute_90"),
        "edited": fatbin(folder, "sm_80", "sm_86", "sm_90", plain="other", value=2),
    }


def inspect(*words):
    return gputool("inspect-segments", *words)


def test_kernels_and_templates_are_ranked_by_their_code_sections(builds, tmp_path):
    path = wheel(tmp_path / "a.whl", {"a.fatbin": builds["full"], "b.fatbin": builds["no sm_75"]})
    inspect(path, "--extract", tmp_path / "out")
    sizes = Counter()
    for cubin in (tmp_path / "out").glob("*.cubin"):
        elf = ELFFile(io.BytesIO(cubin.read_bytes()))
        for name, *_ in cuobjdump_kernels(cubin):
            sizes[name] += elf.get_section_by_name(f".text.{name}")["sh_size"]

    top = inspect(path, "--top", 2, "--json").json["top"]
    assert [tuple(kernel.values()) for kernel in top["kernels"]] == [
        (name, size, 7) for name, size in sorted(sizes.items(), key=lambda x: (-x[1], x[0]))[:2]
    ]
    scale = sum(size for name, size in sizes.items() if "scale" in name)
    assert top["templates"] == [{"name": "scale", "code_size": scale, "instances": 2}]
    assert [library["name"] for library in top["libraries"]] == ["a.fatbin", "b.fatbin"]
    rows = list(csv.DictReader(io.StringIO(inspect(path, "--top", 1, "--format", "csv").out)))
    assert [row["what"] for row in rows[:4]] == ["kernel", "template", "library", "saving"]


def test_a_saving_is_what_a_build_without_the_architecture_saves(builds, tmp_path):
    full = wheel(tmp_path / "full.whl", {"k": builds["full"]})
    savings = inspect(full, "--top", 1, "--json").json["top"]["savings"]
    by_target = {(saving["arch"], saving["kind"]): saving for saving in savings}
    oldest = by_target["sm_75", "cubin"]
    # Each entry's header is saved too.
    assert 0 <= len(builds["full"]) - len(builds["no sm_75"]) - oldest["stored_size"] <= 128
    assert oldest["fallbacks"] == {"sm_75": "nothing"}
    assert by_target["sm_86", "cubin"]["fallbacks"] == {"sm_86": "cubin", "sm_89": "cubin"}
    assert by_target["sm_90", "cubin"]["fallbacks"] == {"sm_90": "ptx"}
    assert by_target["sm_90", "ptx"]["fallbacks"]["sm_120"] == "nothing"


def test_the_download_is_estimated_from_samples_of_large_images(tmp_path):
    def code(number):  # A part that deflate cannot shrink, and then text that it can.
        text = (SAMPLES / "kernels.ptx").read_bytes() * 40
        return fatbin_entry(noise(number * 4000, number) + text, kind=0x80, number=number)

    full = wheel(tmp_path / "full.whl", {"k": fatbin_file(code(80), code(90), code(90))})
    less = wheel(tmp_path / "less.whl", {"k": fatbin_file(code(80))})
    largest, _ = inspect(full, "--top", 1, "--json").json["top"]["savings"]
    downloaded = full.stat().st_size - less.stat().st_size
    assert largest["estimated_download_size"] == pytest.approx(downloaded, rel=0.15)


def test_unlinked_code_is_a_saving_only_once_it_has_been_linked(tmp_path):
    def ranking(name):
        top = inspect(tmp_path / name, "--top", 9, "--json").json["top"]
        unlinked = [saving for saving in top["savings"] if saving["kind"] == "unlinked"]
        return {kernel["copies"] for kernel in top["kernels"]}, unlinked

    compiled, linked = tmp_path / "k.o", tmp_path / "link.o"
    run_tool("nvcc", "-arch=sm_90", "-dc", SAMPLES / "kernels.cu", "-o", compiled)
    run_tool("nvcc", "-arch=sm_90", "-dlink", "-cudadevrt=none", compiled, "-o", linked)
    subprocess.run(["ld", "-r", compiled, linked, "-o", tmp_path / "both.o"], check=True)
    assert ranking("k.o") == ({1}, [])
    copies, [unlinked] = ranking("both.o")
    section = ELFFile(io.BytesIO(compiled.read_bytes())).get_section_by_name("__nv_relfatbin")
    assert (copies, unlinked["stored_size"]) == ({1}, pytest.approx(section["sh_size"], abs=400))


def test_a_wheels_comparison_opens_with_a_line_for_each_library(builds, tmp_path):
    full, edited = builds["full"], builds["edited"]
    old = wheel(tmp_path / "old.whl", {"a-0123abcd.so.1": full, "same": full, "gone": full})
    new = wheel(tmp_path / "new.whl", {"a-4567cdef.so.2": edited * 2, "same": full, "new": edited})
    diff = inspect(new, "--diff", old, "--json").json["diff"]
    counts = ("added_kernels", "removed_kernels", "changed_kernels", "code_only_kernels")
    assert [
        (lib["name"], lib["change"], lib["dropped_archs"], *map(lib.get, counts))
        for lib in diff["libraries"]
    ] == [
        ("a-4567cdef.so.2", "changed", ["sm_75"], 1, 1, 0, 1),
        ("gone", "removed", ["sm_75", "sm_80", "sm_86", "sm_90"], 0, 4, 0, 0),
        ("new", "added", [], 4, 0, 0, 0),
        ("same", "identical", [], 0, 0, 0, 0),
    ]
    assert {kernel["library"] for kernel in diff["kernels"]} == {"a-4567cdef.so.2", "gone", "new"}

    page = inspect(new, "--diff", old).out
    assert page.split("\n\n")[2].startswith("Library")
    assert "sm_75 dropped from a-4567cdef.so.2" in page
    # Neither its second copy, nor a whole library or architecture, adds a row.
    rows = Counter(re.findall(r"^(\S+) +sm_\d+ +(added|removed|code only)", page, re.M))
    assert rows == {("other", "added"): 3, ("plain", "removed"): 3, ("fill", "code only"): 3}


@pytest.mark.parametrize(
    ("old", "new", "is_paired"),
    [
        ("p/_C.cpython-311-x86_64-linux-gnu.so", "p/_C.abi3.so", True),
        ("p-1.0.data/purelib/libk.so.1", "p-1.1.post2.data/purelib/libk.so.1.2", True),
        ("p/libk_cuda128.so", "p/libk_cuda129.so", False),
    ],
)
def test_libraries_match_without_what_a_release_changes(old, new, is_paired):
    pairs = list(paired_libraries({old: 1, "z": 0}, {new: 2, "z": 0}))
    assert ((new, 1, 2) in pairs) == is_paired
    assert len(pairs) == 3 - is_paired


def test_both_fit_a_terminal(builds, tmp_path):
    old, new = (wheel(tmp_path / n, {"p/libk.so": builds[n]}) for n in ("full", "edited"))
    for words in (("--top", 3), ("--diff", old)):
        screen = gputool_on_terminal("inspect-segments", new, *words, env={"NO_COLOR": "1"}).out
        plain = re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", screen)
        assert ("sm_86" in plain, max(map(len, plain.splitlines())) <= 80) == (True, True)


@pytest.mark.parametrize("arch", ["sm_80", "sm_100"])
def test_line_information_is_what_a_build_without_it_saves(tmp_path, arch):
    plain, lined = tmp_path / "plain.cubin", tmp_path / "lined.cubin"
    run_tool("nvcc", "-cubin", f"-arch={arch}", SAMPLES / "spills.cu", "-o", plain)
    run_tool("nvcc", "-cubin", "-lineinfo", f"-arch={arch}", SAMPLES / "spills.cu", "-o", lined)
    debug = inspect(plain, lined, "--top", 1, "--json").json["top"]["debug_information"]
    saved = lined.stat().st_size - plain.stat().st_size
    assert (debug["cubins"], debug["size"]) == (1, pytest.approx(saved, rel=0.1))
    assert "build without -lineinfo" in inspect(lined, "--top", 1).out
