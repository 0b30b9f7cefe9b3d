import io
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gputool_core.arch import Arch
from gputool_core.inputs.contents import read_contents
from gputool_core.inputs.image_choice import best_image, fatbins_of
from support import SAMPLES
from support.binaries import (
    BINARIES,
    CUBINS,
    FATBINS,
    Load,
    bsd_archive,
    elf_file,
    fatbin_entry,
    fatbin_file,
    pyelftools_segments,
    tile_program,
)
from support.toolkit import run_tool, tool

LOADS = st.builds(
    Load, st.integers(0, 2**32 - 1), st.binary(max_size=40), st.integers(0, 99), st.integers(0, 7)
)


def images_of(data, name="file"):
    return read_contents(data, name).images


def segments_of(data):
    (image,) = images_of(data)
    return [(*e[:4], data[e.offset : e.offset + e.file_size]) for e in image.extents()]


@pytest.mark.parametrize(
    "path", [*CUBINS, BINARIES / "h.co", Path(sys.executable)], ids=lambda path: path.name
)
def test_real_segments_equal_pyelftools(path):
    assert segments_of(path.read_bytes()) == pyelftools_segments(path.read_bytes())


@given(st.lists(LOADS, max_size=5), st.sampled_from([32, 64]), st.sampled_from("<>"))
def test_random_segments_equal_pyelftools(loads, bits, order):
    data = elf_file(loads, bits, order, gap=b"..")
    assert len(segments_of(data)) == len(loads)
    assert segments_of(data) == pyelftools_segments(data)


@pytest.mark.parametrize("path", FATBINS, ids=lambda path: path.name)
def test_images_equal_what_cuobjdump_extracts(path, tmp_path):
    for option in ("-xelf", "-xptx"):
        subprocess.run([tool("cuobjdump"), option, "all", path], cwd=tmp_path, check=True)
    expected = sorted(each.read_bytes() for each in tmp_path.iterdir())
    assert sorted(each.read() for each in images_of(path.read_bytes())) == expected


def test_labels_keep_their_suffixes():
    images = images_of((BINARIES / "suffixes.fatbin").read_bytes())
    assert [f"{each.kind} {each.arch}" for each in images] == [
        "cubin sm_90a",
        "ptx sm_90a",
        "cubin sm_103f",
        "cubin sm_100f",
        "ptx sm_100f",
        "cubin sm_120",
    ]


def test_joined_fatbins_stay_apart_and_a_groups_bytes_are_shared_out():
    joined = bytes(24).join(each.read_bytes() for each in FATBINS) + bytes(5000)
    assert [len(each) for each in fatbins_of(images_of(joined))] == [4, 2, 6, 2]
    grouped = images_of(FATBINS[0].read_bytes())
    assert 0 < FATBINS[0].stat().st_size - sum(each.stored_size for each in grouped) < 600


def test_unknown_kinds_and_architectures_are_listed():
    cubin = CUBINS[0].read_bytes()
    data = fatbin_file(fatbin_entry(b"12345678", kind=0x40), fatbin_entry(cubin, number=230))
    unknown, future = images_of(data)
    assert (unknown.kind, unknown.entry.kind, unknown.read()) == ("unknown", 0x40, b"12345678")
    assert (future.arch, future.read()) == (Arch(230), cubin)


def test_ptx_keeps_its_ptxas_options(tmp_path):
    image = f"--image3=kind=ptx,sm=90,file={SAMPLES / 'kernels.ptx'}"
    run_tool("fatbinary", f"--create={tmp_path / 'k'}", "--cmdline=-O2 -maxrregcount=32", image)
    assert images_of((tmp_path / "k").read_bytes())[0].options == ("-O2", "-maxrregcount=32")


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """A CUDA object, a host object with a fatbin among its data, and both in each container."""
    folder = tmp_path_factory.mktemp("built")
    cuda = folder / "a_name_longer_than_sixteen.o"
    targets = ["-gencode=arch=compute_80,code=sm_80", "-gencode=arch=compute_90,code=compute_90"]
    run_tool("nvcc", "-c", "-Xcompiler=-fPIC", *targets, BINARIES / "m.cu", "-o", cuda)
    fatbin = (BINARIES / "zstd.fatbin").read_bytes()
    numbers = ",".join(map(str, b"odd" + fatbin[:100] + fatbin))  # A false start comes first.
    (folder / "data.c").write_text(f"const unsigned char data[] = {{{numbers}}};")
    (folder / "host.c").write_text("int host;")
    script = f"cc -c -fPIC data.c host.c && ar rcs lib.a *.o && cc -shared {cuda} data.o -o lib.so"
    subprocess.run(script, shell=True, cwd=folder, check=True)
    return folder


def test_a_library_has_what_cuobjdump_lists_and_what_it_misses(built):
    images = images_of((built / "lib.so").read_bytes())
    listing = run_tool("cuobjdump", "-lelf", "-lptx", built / "lib.so").stdout.decode()
    in_section = [f"{e.arch}.{e.kind}" for e in images if e.location == ".nv_fatbin"]
    assert sorted(in_section) == sorted(re.findall(r"sm_\w+\.\w+", listing))
    in_data = [each for each in images if each.location == ".rodata"]
    assert in_data[0].read() == (BINARIES / "c130.80.cubin").read_bytes()
    assert len(images) == 4


def test_a_wheel_is_read_through_its_archives(built):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as wheel:
        for name in ("lib.a", "lib.so", "host.o", "host.c"):
            wheel.write(built / name, f"pkg/{name}")
        wheel.write(CUBINS[0], "pkg/k.bin")
        wheel.write(SAMPLES / "kernels.ptx", "pkg/k.txt")
        wheel.writestr("pkg/jit.py", 'PTX = """\n.version 8.0\n.target sm_80\n"""')
    images = images_of(stream.getvalue())
    assert {each.location for each in images} == {
        "pkg/lib.a(a_name_longer_than_sixteen.o):.nv_fatbin",
        "pkg/lib.a(data.o):.rodata",
        "pkg/lib.so:.nv_fatbin",
        "pkg/lib.so:.rodata",
        "pkg/k.bin",
        "pkg/k.txt",
    }
    assert [len(each) for each in fatbins_of(images)] == [2] * 5
    assert images[-2].read() == CUBINS[0].read_bytes()


def test_members_of_one_name_stay_apart():
    fatbin = (BINARIES / "lz4.fatbin").read_bytes()
    host_only = ("k", tile_program(0, machine=62))
    images = images_of(
        bsd_archive([("k", fatbin), host_only, ("K", fatbin), ("t7", tile_program(7))])
    )
    assert len({each.name.lower() for each in images}) == 5
    assert len(fatbins_of(images)) == 2
    assert images[-1].tile == 7


def test_the_linkers_input_counts_only_until_it_is_linked(tmp_path):
    unlinked, link, both = (tmp_path / name for name in ("m.o", "link.o", "both.o"))
    run_tool("nvcc", "-dc", "-arch=sm_80", BINARIES / "m.cu", "-o", unlinked)
    run_tool("nvcc", "-dlink", "-cudadevrt=none", "-arch=sm_80", unlinked, "-o", link)
    subprocess.run(["ld", "-r", unlinked, link, "-o", both], check=True)
    (before,), (after,) = (fatbins_of(images_of(each.read_bytes())) for each in (unlinked, both))
    assert best_image(before, Arch(90)).kind == "ptx"
    assert best_image(after, Arch(90)) is None


@pytest.mark.parametrize(
    ("gpu", "taken"),
    [(90, "cubin sm_90a"), (100, "cubin sm_100f"), (103, "cubin sm_103f"), (110, None)],
)
def test_the_most_specific_image_is_taken(gpu, taken):
    best = best_image(images_of((BINARIES / "suffixes.fatbin").read_bytes()), Arch(gpu))
    assert (best and f"{best.kind} {best.arch}") == taken
