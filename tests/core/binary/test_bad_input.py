"""Only our own errors may come out of a reader, and no lie may cost much memory."""

import io
import random
import struct
import tracemalloc
import zipfile
from contextlib import suppress

import lz4.block
import pytest
import zstandard

from gputool_core.binary import BinaryError
from gputool_core.errors import GputoolError
from gputool_core.inputs.contents import read_contents
from support.binaries import BINARIES, bsd_archive, fatbin_entry, fatbin_file, tile_program

NAMES = ("relocatable.90.cubin", "c118.52.cubin", "h.co", "concat.fatbin", "lz4.fatbin")
FILES = {name: (BINARIES / name).read_bytes() for name in NAMES}
FILES["archive"] = bsd_archive([("t1", tile_program(1)), ("k", FILES["relocatable.90.cubin"])])
ZSTD, LZ4 = 0x8000, 0x2000


def zipped(data, method=zipfile.ZIP_DEFLATED):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", method) as wheel:
        wheel.writestr(zipfile.ZipInfo("k"), data, method)
    return stream.getvalue()


FILES["wheel"] = zipped(FILES["relocatable.90.cubin"])


def read_everything(data):
    for image in read_contents(data, "file").images:
        image.read()
        image.extents()
        if image.kind == "cubin":
            cubin = image.cubin()
            _ = cubin.arch, cubin.toolkit, cubin.sections(), cubin.kernels()


@pytest.mark.parametrize("name", FILES)
def test_a_truncated_file_gets_an_error_with_the_offset(name):
    data = FILES[name]
    between_members = data.rfind(b"#1/")  # An archive that ends there is still an archive.
    for size in {*range(9, 200, 7), *range(200, len(data) - 2, 97), len(data) - 2} - {
        between_members
    }:
        with pytest.raises(BinaryError, match=r"at offset 0x[0-9a-f]+: "):
            read_everything(data[:size])


@pytest.mark.parametrize("name", FILES)
def test_a_changed_file_raises_only_our_errors_and_stays_small(name):
    chance, original = random.Random(name), FILES[name]
    lies = [b"\xff" * 8, b"\0" * 4, b"\xff\xff\xff\x7f", b"\x01", b"\x80", b"\0\0\0\x40"]
    tracemalloc.start()
    try:
        for _ in range(250):
            data = bytearray(original)
            for _ in range(chance.randint(1, 3)):
                # Headers and tables are at the two ends.
                reach = min(chance.choice([128, 400, 3000]), len(data) - 8)
                at = chance.choice(
                    [chance.randrange(reach), len(data) - 8 - chance.randrange(reach)]
                )
                lie = chance.choice(lies)
                data[at : at + len(lie)] = lie
            with suppress(GputoolError):
                read_everything(bytes(data))
        assert tracemalloc.get_traced_memory()[1] < 70 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("payload", "flags", "size", "cause"),
    [
        (zstandard.compress(b"x" * 100), ZSTD, 1 << 40, "limits on decompression"),
        (zstandard.compress(bytes(80 << 20)), ZSTD, 80 << 20, "limits on decompression"),
        (zstandard.compress(bytes(8 << 20)), ZSTD, 100, "holds 8,388,608 bytes, not the 100"),
        (lz4.block.compress(b"x" * 100, store_size=False), LZ4, 1 << 30, "limits"),
        (lz4.block.compress(b"x" * 100, store_size=False), LZ4, 101, "holds 100 bytes"),
        (lz4.block.compress(b"x" * 100, store_size=False), LZ4, 99, "damaged"),
    ],
    ids=range(6),
)
def test_decompression_is_capped(payload, flags, size, cause):
    with pytest.raises(BinaryError, match=f"at offset 0x50: .*{cause}"):
        read_everything(fatbin_file(fatbin_entry(payload, flags=flags, size=size)))


def test_a_zip_bomb_is_refused():
    data = bytearray(FILES["wheel"])
    struct.pack_into("<I", data, data.rindex(b"PK\x01\x02") + 24, 0xF0000000)
    with pytest.raises(BinaryError, match="limits on decompression"):
        read_everything(bytes(data))


def test_what_is_not_read_says_so():
    nested = FILES["archive"]
    for _ in range(6):
        nested = bsd_archive([("a", nested)])
    causes = {
        nested: "nested",
        b"!<thin>\n": "thin archive",
        b"MZ\x90\0\0": "starts no module",
        b"": "empty",
        zipped(FILES["h.co"], zipfile.ZIP_BZIP2): "unzip it",
        FILES["lz4.fatbin"] + b"trailing bytes!!!": "offset 0x2778: a fatbin should start here",
    }
    for data, cause in causes.items():
        with pytest.raises(GputoolError, match=cause):
            read_everything(data)
