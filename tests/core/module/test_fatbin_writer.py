import io
import re

import pytest

from gputool_core.binary.compression import Compression
from gputool_core.errors import RuleError
from gputool_core.inputs.contents import read_contents
from gputool_core.module import Part
from gputool_core.module.fatbin_writer import fatbin_images, write_fatbin
from gputool_core.progress import no_progress
from support.binaries import (
    BINARIES,
    CUBINS,
    cuobjdump_kernels,
    fatbin_entry,
    fatbin_file,
    tile_program,
)
from support.toolkit import run_tool

PTX = ".version 8.0\n.target sm_90\n.address_size 64\n" + "".join(
    f".visible .entry k{count}() {{ ret; }}\n" for count in range(3)
)


def fatbin_of(sources, compression="none"):
    stream = io.BytesIO()
    images, _ = fatbin_images(map(Part, sources), None)
    size = write_fatbin(stream.write, images, Compression(compression), no_progress)
    assert size == len(stream.getvalue())
    return stream.getvalue()


@pytest.mark.parametrize("paths", [[each] for each in CUBINS] + [CUBINS[:5]], ids=range(9))
def test_uncompressed_cubins_equal_fatbinarys_output(paths, tmp_path):
    images = [f"--image3=kind=elf,sm={each.name.split('.')[1]},file={each}" for each in paths]
    run_tool("fatbinary", f"--create={tmp_path / 'theirs'}", "--compress=false", *images)
    assert fatbin_of(paths) == (tmp_path / "theirs").read_bytes()


@pytest.mark.parametrize("compression", ["none", "lz4", "zstd"])
@pytest.mark.parametrize("arch", ["sm_90", "sm_100f", "sm_120a", None])
def test_cuobjdump_and_nvlink_find_every_kernel(arch, compression, tmp_path):
    source, fatbin, linked = tmp_path / "k.ptx", tmp_path / "k.fatbin", tmp_path / "linked.cubin"
    source.write_text(PTX)
    if arch:
        run_tool("ptxas", "-c", f"-arch={arch}", source, "-o", source := tmp_path / "k.cubin")
    fatbin.write_bytes(fatbin_of([source], compression))
    dump = run_tool("cuobjdump", "-ptx", "-res-usage", fatbin).stdout.decode()
    assert len(re.findall(r"(?:Function|\.entry) k\d", dump)) == 3
    assert f"arch = {arch or 'sm_90'}\n" in dump
    run_tool("nvlink", f"-arch={arch or 'sm_90'}", fatbin, "-o", linked)
    assert len(cuobjdump_kernels(linked)) == 3
    (image,) = read_contents(fatbin.read_bytes(), "k").images
    assert (image.compression, image.read()) == (compression, source.read_bytes())


def test_a_cubin_of_odd_size_comes_back_without_its_padding(tmp_path):
    cubin = read_contents((BINARIES / "concat.fatbin").read_bytes(), "k").images[-1].read()
    assert len(cubin) % 8
    (tmp_path / "k").write_bytes(cubin)
    run_tool("fatbinary", f"--create={tmp_path}/f", f"--image3=kind=elf,sm=120,file={tmp_path}/k")
    assert fatbin_of([cubin]) == (tmp_path / "f").read_bytes()
    (image,) = read_contents(fatbin_of([cubin]), "k").images
    assert (image.size, image.read()) == (len(cubin), cubin)


def test_ptx_is_written_as_a_driver_wants_it():
    expected = fatbin_of([PTX.encode()])
    assert fatbin_of([PTX.replace("\n", "\r\n").encode("utf-16")]) == expected
    assert fatbin_of([f"nvcc warning : old target\n{PTX}".encode("utf-8-sig")]) == expected


def test_a_fatbin_can_be_recompressed_and_keeps_entries_of_unknown_kinds():
    unknown = fatbin_entry(b"12345678", kind=0x40)
    data = fatbin_of([BINARIES / "concat.fatbin", fatbin_file(unknown)], "lz4")
    original = read_contents((BINARIES / "concat.fatbin").read_bytes(), "k").images
    assert [each.read() for each in read_contents(data, "k").images[:4]] == [
        each.read() for each in original
    ]
    assert data.endswith(unknown)


def test_what_a_fatbin_cannot_hold_is_refused():
    with pytest.raises(RuleError, match=r"c129\.90a\.cubin and .*c130\.90a\.cubin .* sm_90a"):
        fatbin_of([BINARIES / "c129.90a.cubin", BINARIES / "c130.90a.cubin"])
    with pytest.raises(RuleError, match="only CUDA code"):
        fatbin_of([tile_program(0)])
