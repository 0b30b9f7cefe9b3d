import io
import json
import struct
from hashlib import sha256

import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st

from gputool_core.errors import GputoolError
from gputool_core.module import DamagedModuleError, Module, NewerFormatError, Part
from support import DATA
from support.binaries import TILE_BASE, noise, tile_program


def packed(parts, compression="none"):
    stream = io.BytesIO()
    Module(parts).serialize(stream, compression)
    return stream.getvalue()


def verify(data):
    Module.deserialize(io.BytesIO(data)).verify()


def flipped(data, at, bit=0):
    return data[:at] + bytes([data[at] ^ 1 << bit]) + data[at + 1 :]


@settings(max_examples=3)
@given(st.lists(st.binary(min_size=1, max_size=12), min_size=1, max_size=2), st.randoms())
@pytest.mark.parametrize("compression", ["none", "lz4", "zstd"])
def test_every_changed_missing_or_added_byte_is_caught(compression, chunks, chance):
    data = packed([Part(each * 9, n, 0) for n, each in enumerate(chunks)], compression)
    verify(data)
    shift = chance.randrange(8)
    for at in range(len(data)):
        changed = flipped(data, at, (at + shift) % 8)
        for damaged in (
            changed,
            data[:at] + data[at + 1 :],
            data[:at],
            data[:at] + b"\xaa" + data[at:],
        ):
            with pytest.raises(GputoolError):
                verify(damaged)
    with pytest.raises(DamagedModuleError):
        verify(data + b"\0")


def test_damage_names_the_tile_and_segment_and_spares_the_rest():
    data = packed([Part(tile_program(tile), tile, name=f"t{tile}") for tile in range(4)])
    module = Module.deserialize(io.BytesIO(flipped(data, data.index(noise(300, 2)))))
    with pytest.raises(DamagedModuleError, match=r"tile 2 \(t2\), segment 1 at 0x5c000"):
        module.verify()
    for segment in module.loadable_segments():
        if (segment.tile, segment.address) == (2, TILE_BASE + 0x10000):
            with pytest.raises(DamagedModuleError, match="tile 2"):
                _ = segment.data
        else:
            assert len(segment.data) == segment.file_size
    with pytest.raises(DamagedModuleError, match=r"tiles 0-3 .*segment 0 at 0x4c000"):
        verify(flipped(data, data.index(b"shared code")))


def test_a_newer_version_says_so():
    data = packed([])
    with pytest.raises(NewerFormatError, match=r"version 2.*upgrade"):
        verify(data[:8] + struct.pack("<I", 2) + data[12:])


def split(data):
    """Reads a module from docs/module-format.md alone."""
    offset, stored_size, size, seal, mark = struct.unpack("<QQQ32s8s", data[-64:])
    stored = data[offset : offset + stored_size]
    assert (data[:12], mark) == (b"\x89GPUMOD\n\x01\0\0\0", b"GPUMODZ\n")
    assert seal == sha256(data[:12] + stored + data[-64:-40]).digest()
    index = stored if stored_size == size else zstandard.decompress(stored)
    return data[:offset], index.split(b"\n")


def resealed(front, content, storage):
    index = f"{json.dumps(content)}\n{json.dumps(storage)}".encode()
    place = struct.pack("<QQQ", len(front), len(index), len(index))
    return front + index + place + sha256(front[:12] + index + place).digest() + b"GPUMODZ\n"


def test_the_format_is_as_documented():
    data = (DATA / "modules" / "version1.zstd.gpumod").read_bytes()
    front, lines = split(data)
    content, storage = map(json.loads, lines)
    stream, pieces = io.BytesIO(front[12:]), []
    for (digest, size), stored in zip(content["pieces"], storage["pieces"], strict=True):
        pieces.append(zstandard.decompress(stream.read(stored[1])) if stored else stream.read(size))
        assert sha256(pieces[-1]).hexdigest() == digest
    assert not stream.read()
    module = Module.deserialize(io.BytesIO(data), check_package_hash=False)
    images = [b"".join(pieces[n] for n in each["pieces"]) for each in content["images"]]
    assert images == [each.read() for each in module.images]
    assert module.module_id == sha256(lines[0]).hexdigest()


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("name", "../escape"),
        ("name", ".."),
        ("name", "A"),
        ("name", None),
        ("kind", "other"),
        ("tile", -1),
        ("arch", 90),
        ("pieces", [2]),
        ("pieces", [-1]),
        ("pieces", 7),
        ("segments", [[0, 1 << 40, 1 << 40, 6, 0]]),
        ("segments", [[0, 1]]),
        ("segments", [[[], 0, 0, 0, 0]]),
    ],
)
def test_an_index_that_lies_under_a_good_seal_is_refused(key, value):
    front, lines = split(packed([Part(b"one", 0, 0, name="a"), Part(b"two", 1, 0, name="b")]))
    content, storage = map(json.loads, lines)
    verify(resealed(front, content, storage))
    content["images"][1][key] = value
    with pytest.raises(DamagedModuleError, match="at offset 0x12: the index is invalid"):
        verify(resealed(front, content, storage))


def test_a_piece_cannot_hide_behind_another_stored_hash():
    front, lines = split(packed([Part(b"one", 0, 0)]))
    content, storage = map(json.loads, lines)
    storage["pieces"] = [[sha256(b"two").hexdigest(), 3]]
    with pytest.raises(DamagedModuleError):
        verify(resealed(front[:-3] + b"two", content, storage))
