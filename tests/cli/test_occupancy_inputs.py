"""Binaries, logs, folders and launch files."""

import re
import shutil
import subprocess
import zipfile

import pytest

from support import DATA, SAMPLES
from support.command import gputool, gputool_on_terminal
from support.ptx import kernel, module
from support.toolkit import run_tool

SOURCES = DATA / "ptxas_logs" / "src"
SHARED_FIGURES = ("name", "arch", "registers", "static_smem", "barriers", "stack")


def rows(*args, stdin=b""):
    outcome = gputool("occupancy", *args, "--json", stdin=stdin)
    assert outcome.status == 0, outcome.err
    return outcome.json["kernels"]


def pick(found, *fields):
    return sorted(tuple(row[field] for field in fields) for row in found)


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    """One compilation in every form: machine code for sm_80 and sm_90, and PTX for sm_90."""
    folder = tmp_path_factory.mktemp("build")
    source = folder / "all.cu"
    source.write_text("".join((SOURCES / name).read_text() for name in ("tile.cu", "spill.cu")))
    targets = [
        "-gencode=arch=compute_80,code=sm_80",
        "-gencode=arch=compute_90,code=[sm_90,compute_90]",
    ]
    keep = ["--keep", "--keep-dir", folder, "-Xptxas", "-v", "-Xcompiler", "-fPIC"]
    done = run_tool("nvcc", "-c", *targets, *keep, source, "-o", folder / "all.o")
    (folder / "all.log").write_bytes(done.stderr)
    shutil.copy(next(folder.glob("*sm_90*.cubin")), folder / "all.cubin")
    shutil.copy(next(folder.glob("*compute_90.ptx")), folder / "all.ptx")
    subprocess.run(["ar", "rc", "all.a", "all.o"], cwd=folder, check=True)
    subprocess.run(["g++", "-shared", "all.o", "-o", "all.so"], cwd=folder, check=True)
    with zipfile.ZipFile(folder / "all.whl", "w", zipfile.ZIP_DEFLATED) as wheel:
        wheel.write(folder / "all.so", "package/all.so")
    assert gputool("pack-module", folder / "all.cubin", "-o", folder / "all.mod").status == 0
    return folder


def test_every_form_of_one_build_gives_the_same_figures(build):
    from_ptx = rows(build / "all.ptx")
    assert len(from_ptx) == 6
    for form in ("cubin", "fatbin", "o", "a", "so", "whl", "mod", "log"):
        found = rows("--arch", "H100", stdin=(build / f"all.{form}").read_bytes())
        assert pick(found, *SHARED_FIGURES) == pick(from_ptx, *SHARED_FIGURES), form
        assert {row["registers_from"] for row in found} == {"log" if form == "log" else "binary"}
    spills = ("name", "spill_stores", "spill_loads")
    assert pick(found, *spills) == pick(from_ptx, *spills)


def test_a_gpu_takes_machine_code_before_ptx(build):
    for args, expected in [
        (["--arch", "RTX4090"], {("sm_80", "binary")}),
        (["--arch", "B200"], {("sm_100", "ptxas")}),
        ([], {("sm_80", "binary"), ("sm_90", "binary")}),
        (["--registers-from", "ptxas"], {("sm_90", "ptxas")}),
    ]:
        assert set(pick(rows(build / "all.so", *args), "arch", "registers_from")) == expected
    assert "which targets sm_" in gputool("occupancy", build / "all.so", "--arch", "T4").err
    refused = gputool("occupancy", build / "all.cubin", "--registers-from", "ptxas")
    assert (refused.status, "has no PTX" in refused.err) == (2, True)


def test_a_binary_needs_no_toolkit_and_keeps_its_bounds():
    args = [DATA / "binaries" / "c130.90a.cubin", "--ptxas", "/absent"]
    found = {row["name"]: row for row in rows(*args)}
    assert found["smem4096"]["static_smem"] == 4096
    assert (found["bounded"]["block_size"], found["bounded"]["block_size_from"]) == (256, "maxntid")
    assert found["clus"]["cluster_shape"] == [2, 3, 1]
    assert found["smem4096"]["spill_stores"] == 0


def test_separate_compilation_gives_the_linked_figures_in_every_form(tmp_path):
    source, linked = tmp_path / "both.cu", tmp_path / "linked.o"
    source.write_text("".join((SOURCES / name).read_text() for name in ("callee.cu", "caller.cu")))
    flags = ["-arch=sm_90", "-rdc=true"]
    log = run_tool("nvcc", *flags, "-Xptxas=-v", "-c", source, "-o", tmp_path / "both.o").stderr
    log += run_tool(
        "nvcc", *flags, "-Xnvlink=-v", "-dlink", tmp_path / "both.o", "-o", linked
    ).stderr
    dump = run_tool("cuobjdump", "-ptx", tmp_path / "both.o").stdout
    fields = ("name", "registers", "static_smem", "barriers")
    truth = pick(rows(linked), *fields)
    assert truth[0][1] > 24  # What ptxas prints for the kernel alone.
    assert pick(rows(stdin=log), *fields) == pick(rows(stdin=dump), *fields) == truth
    assert rows(tmp_path / "both.o")[0]["occupancy_is_upper_bound"]


def banner(kind, arch, options=""):
    return f"\nFatbin {kind} code:\n================\narch = {arch}\nptxasOptions = {options}\n\n"


def test_a_dump_tells_namesakes_apart_and_owns_up_to_what_it_lacks():
    dump = (
        f"member lib.a:one.o:\n{banner('elf', 'sm_80')}{banner('ptx', 'sm_80', '--sanitize=x')}"
        f"{module(kernel('bar.sync 3;'), target='sm_80')}\nmember lib.a:two.o:\n"
        f"{banner('ptx', 'sm_86')}{module(kernel(), target='sm_86')}"
        f"\nmember lib.a:three.o:\n{banner('elf', 'sm_89')}"
    )
    outcome = gputool("occupancy", "--arch", "RTX4090", "--json", stdin=dump)
    assert pick(outcome.json["kernels"], "location", "barriers") == [("one.o", 4), ("two.o", 0)]
    assert "1 of the binary's modules came with no PTX" in outcome.err
    assert "machine code for sm_80, which an sm_89 GPU would run" in outcome.err


def test_ptxass_warnings_about_a_kernel_are_passed_on():
    (row,) = rows(DATA / "ptx_forms" / "32_impossible_minnctapersm.ptx")
    assert ".minnctapersm will be ignored" in row["notes"][0]


@pytest.mark.parametrize(
    ("args", "source"), [([], "binary"), (["--registers-from", "ptxas"], "ptxas")]
)
def test_a_triton_cache_gives_each_kernels_launch(args, source):
    found = rows(DATA / "triton_cache", *args)
    fields = ("block_size", "block_size_from", "dynamic_smem", "registers_from")
    assert pick(found, *fields) == [(128, "metadata", 16, source), (256, "metadata", 32, source)]


def test_a_folder_is_searched_and_other_files_are_passed_over(tmp_path, build):
    (tmp_path / "deep" / "er").mkdir(parents=True)
    shutil.copy(build / "all.so", tmp_path / "deep" / "er" / "lib.so.1")
    (tmp_path / "lib.so").symlink_to("deep/er/lib.so.1")
    shutil.copy(SAMPLES / "kernels.ptx", tmp_path / "no_extension")
    for name, content in {"a.cu": b"int x;", "empty": b"", "a.png": b"\x89PNG\0\0\1"}.items():
        (tmp_path / name).write_bytes(content)
    assert len(rows(tmp_path, "--arch", "A100")) == 4 + 6
    (tmp_path / "cut.cubin").write_bytes((build / "all.cubin").read_bytes()[:900])
    assert "cut.cubin: at offset" in gputool("occupancy", tmp_path).err


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_launch_file_gives_each_kernel_its_own_launch(tmp_path, encoding):
    path = tmp_path / "launches.toml"
    text = (DATA / "formats" / "launches_v1.toml").read_text()
    path.write_text(text, encoding=encoding, newline="\r\n")
    found = rows(SAMPLES / "kernels.ptx", "--launches", path, "--block", 64)
    launches = [(row["block_size"], row["dynamic_smem"]) for row in found]
    assert launches == [(128, 0), (512, 4096), (256, 0), (256, 0)]


@pytest.mark.parametrize(
    ("text", "status", "said"),
    [
        ("[[launch]", 2, "not valid TOML"),
        ("version = 2", 2, "upgrade"),
        ("[gemm]\nblock = 1", 2, "unknown key 'gemm'; use launch"),
        (
            '[[launch]]\nkernel = "*"\nblok = 1',
            2,
            "launch 1: unknown key 'blok'; did you mean block?",
        ),
        ('[[launch]]\nkernel = "*"\nblock = [16, 0]', 2, "not a shape"),
        ('[[launch]]\nkernel = "*"\ndynamic_smem = -1', 2, "not a size"),
        ('[[launch]]\nkernel = "gem"\nblock = 1', 2, "no kernel matches 'gem'"),
    ],
)
def test_a_wrong_launch_file_is_explained(tmp_path, text, status, said):
    (tmp_path / "l.toml").write_text(text)
    outcome = gputool("occupancy", SAMPLES / "kernels.ptx", "--launches", tmp_path / "l.toml")
    assert outcome.status == status
    assert said in outcome.err


def test_many_kernels_give_a_summary_on_a_terminal_and_every_row_in_a_pipe(tmp_path):
    entry = "ptxas info : Compiling entry function 'k{0}' for 'sm_80'\n"
    entry += "ptxas info : Used {1} registers\n"
    path = tmp_path / "build.log"
    path.write_text("".join(entry.format(n, 255 if n == 777 else 16 + n % 60) for n in range(2000)))
    screen = gputool_on_terminal("occupancy", path, "--block", 256, columns=120).out
    assert "2,000 kernels" in screen
    assert re.findall(r"\bk\d+", screen)[0] == "k777"
    assert screen.count("\n") < 50
    assert len(set(re.findall(r"^k\d+", gputool("occupancy", path).out, re.MULTILINE))) == 2000
