"""Device code in every kind of host file, and the gates on architectures and drivers."""

import io
import subprocess
import tarfile
import zipfile

import pytest

from gputool_core.inputs.contents import read_contents
from support import SAMPLES
from support.binaries import BINARIES, fatbin_entry, fatbin_file
from support.command import gputool
from support.ptx import kernel, module
from support.toolkit import run_tool

PTX = (SAMPLES / "kernels.ptx").read_bytes()
CUBIN = (BINARIES / "c130.80.cubin").read_bytes()
SM_80, SM_90A = ((BINARIES / f"{name}.fatbin").read_bytes() for name in ("lz4", "suffixes"))
TILE_IR = fatbin_entry(b"tile bytecode", kind=0x80, number=100)


def inspect(*args, **options):
    return gputool("inspect-segments", *args, **options)


def library_holding(data, folder):
    (folder / "data.c").write_text(f"const char data[] = {{{','.join(map(str, data))}}};")
    subprocess.run("cc -w -shared -fPIC data.c -o lib.so", shell=True, cwd=folder, check=True)
    return folder / "lib.so"


def wheel(**members):
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return stream.getvalue()


@pytest.fixture(scope="module")
def linked(tmp_path_factory):
    """A library with nvcc's link stub beside its own code, for sm_80 and as PTX."""
    folder = tmp_path_factory.mktemp("linked")
    code, stub = folder / "code.o", folder / "stub.o"
    flags = ["-arch=sm_80", "-Xcompiler=-fPIC"]
    run_tool("nvcc", *flags, "-c", SAMPLES / "kernels.cu", "-o", code)
    run_tool("nvcc", *flags, "-dlink", "-cudadevrt=none", code, "-o", stub)
    subprocess.run(["cc", "-shared", stub, code, "-o", folder / "libk_cu130.so"], check=True)
    return folder / "libk_cu130.so"


@pytest.mark.parametrize("name", ["sm90.dll", "clang_rdc.o"])
def test_windows_and_clang_files_have_their_kernels(name):
    # https://github.com/bitsandbytes-foundation/bitsandbytes/issues/1642
    data = (BINARIES / name).read_bytes()
    assert gputool("occupancy", "--json", stdin=data).json["kernels"][0]["arch"] == "sm_90"
    for gpu, status in (("H100", 0), ("A100", 1)):
        assert inspect("--require-arch", gpu, stdin=wheel(lib=data)).status == status
    assert inspect("--require-arch", "H100", stdin=data[: len(data) // 2]).status == 2


@pytest.mark.parametrize("after", [b"\0", b"called `Option::unwrap()`\n} on a None value"])
def test_ptx_held_as_a_string_is_read(after, tmp_path):
    # https://github.com/Rust-GPU/rust-cuda/issues/34; Rust's strings have no terminator.
    header_alone = b".version 8.0\n.target sm_52\n\0"
    library = library_holding(header_alone + b"text before" + PTX + after, tmp_path)
    assert "4 kernels" in gputool("occupancy", library).out
    assert inspect(library, "--require-arch", "H100").status == 0


def test_a_string_of_ptx_that_does_not_parse_is_unread(tmp_path):
    library = library_holding(SM_80 + PTX[:3000] + b"\0", tmp_path)
    outcome = inspect(library, "--require-arch", "A100", "--json")
    assert (outcome.status, len(outcome.json["unread"])) == (2, 1)


def test_a_cubin_held_as_an_array_is_read(tmp_path):
    (image,) = read_contents(library_holding(b"odd" + CUBIN, tmp_path).read_bytes(), "lib").images
    assert image.read() == CUBIN


def test_fatbins_are_found_in_tar_files_and_in_unknown_containers():
    with tarfile.open(fileobj=(stream := io.BytesIO()), mode="w:gz") as archive:
        archive.add(BINARIES / "lz4.fatbin", "k.fatbin")
    for data in (stream.getvalue(), b"\x64\x86\x05\x00" + bytes(99) + SM_80):
        assert inspect("--require-arch", "A100", stdin=data).status == 0
    assert inspect("--require-arch", "A100", stdin=bytes(99) + SM_80[:-99]).status == 2


def test_tile_ir_is_named_and_decides_no_gate():
    images = inspect(BINARIES / "tile_ir.o", "--json").json["files"][0]["images"]
    assert images[-1]["kind"] == "tile-ir"
    data = fatbin_file(fatbin_entry(CUBIN, number=80), TILE_IR)
    for gpu, status in (("A100", 0), ("B200", 2)):
        assert inspect("--require-arch", gpu, stdin=data).status == status
        assert (
            gputool("occupancy", "--arch", gpu, "--max-registers", 255, stdin=data).status == status
        )


def test_amd_code_is_named_and_passes_no_gate_of_occupancy():
    amd = (BINARIES / "h.co").read_bytes()
    assert inspect("--json", stdin=amd).json["files"][0]["images"][0]["kind"] == "amdgpu"
    for data in (amd, wheel(cuda=SM_80, hip=amd)):
        outcome = gputool("occupancy", "--max-registers", 255, stdin=data)
        assert (outcome.status, "AMD GPU code" in outcome.err) == (2, True)


def test_the_link_stub_neither_fails_nor_covers_a_gpu(linked):
    assert len(inspect(linked, "--json").json["files"][0]["images"]) == 3
    assert inspect(linked, "--require-arch", "H100").status == 0
    stub = read_contents(linked.read_bytes(), "lib").images[0].read()
    only_the_stub_fits = fatbin_file(fatbin_entry(stub, number=80)) + SM_90A
    assert (
        inspect("--require-arch", "A100", "--allow-partial", stdin=only_the_stub_fits).status == 1
    )


def test_each_library_of_a_wheel_is_covered_partly_or_not():
    libraries = {"whole": SM_80, "partial": SM_80 + SM_90A, "none": SM_90A}
    outcome = inspect("--require-arch", "A100", "--json", stdin=wheel(**libraries))
    found = outcome.json["files"][0]["coverage"][0]["libraries"]
    assert [library["status"] for library in found] == ["covered", "partly", "not-covered"]
    assert found[1]["missing_kernels"][0] in outcome.json["failures"][0]["message"]
    allowing = ["--require-arch", "A100", "--allow-partial"]
    assert inspect(*allowing, stdin=wheel(**libraries)).status == 1
    assert inspect(*allowing, stdin=wheel(partial=libraries["partial"])).status == 0


def test_loose_images_cover_only_their_own_kernels():
    old, new = module(kernel(), target="sm_80"), module(kernel(), target="sm_90a")
    other = module(kernel(name="other"), target="sm_90a")
    assert inspect("--require-arch", "A100", stdin=wheel(a=old, b=new)).status == 0
    assert inspect("--require-arch", "A100", stdin=wheel(a=old, b=other)).status == 1


@pytest.mark.parametrize(
    ("cubin", "ptx", "args", "status"),
    [
        ("c130.80", None, ["--driver", "575.57.08"], 1),  # CUDA 13 needs driver 580.
        ("c130.80", None, ["--driver", "580.95"], 0),
        ("c118.90", None, ["--driver", 470, "--require-arch", "H100"], 1),  # Older than the GPU.
        ("c118.90", "8.7", ["--driver", 535, "--require-arch", "H100"], 0),
        # https://github.com/ComputationalRadiationPhysics/cuda_memtest/issues/31
        ("c118.90", "8.8", ["--driver", 570, "--require-arch", "B200"], 1),
        ("c118.90", "8.7", ["--driver", 535], 2),  # It depends on the GPU.
        (None, "9.0", ["--driver", 575], 1),
        (None, "12.0", ["--driver", 900], 2),  # Newer than any table.
        (None, "9.0", ["--driver", "13.0"], 2),
    ],
)
def test_the_driver_must_know_the_toolkit_the_gpu_and_the_ptx(cubin, ptx, args, status, tmp_path):
    inputs = [BINARIES / f"{cubin}.cubin"] if cubin else []
    if ptx:
        (tmp_path / "k.ptx").write_text(module(kernel(), version=ptx))
        inputs.append(tmp_path / "k.ptx")
    assert gputool("pack-module", *inputs, "--fatbin", "-o", tmp_path / "k").status == 0
    assert inspect(tmp_path / "k", *args).status == status


def test_a_cuda_library_is_packed_as_its_device_code(linked, tmp_path):
    for source in (linked, BINARIES / "sm90.dll"):
        assert gputool("pack-module", source, "-o", tmp_path / "m").status == 0
        (file,) = inspect(tmp_path / "m", "--require-arch", "H100", "--json").json["files"]
        assert (file["target"], file["coverage"][0]["libraries"][0]["status"]) == (
            "cuda",
            "covered",
        )
    assert gputool("pack-module", linked, "--fatbin", "-o", tmp_path / "f").status == 0
