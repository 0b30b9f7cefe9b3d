"""A module's index: one line of JSON for what it holds, and one for how that is stored."""

import json
import re
from collections.abc import Sequence
from hashlib import sha256
from itertools import starmap
from typing import Annotated, NamedTuple

import msgspec

from gputool_core.arch import Arch
from gputool_core.binary.compression import Compression
from gputool_core.binary.elf import Extent
from gputool_core.binary.gpumod.layout import LARGEST_PIECE
from gputool_core.binary.image import Image, Kind
from gputool_core.binary.naming import safe_name
from gputool_core.schemas import Count

_ARCH = re.compile(r"sm_([0-9]{1,10})([af]?)")
_PieceSize = Annotated[int, msgspec.Meta(ge=0, le=LARGEST_PIECE)]


class _ImageRecord(msgspec.Struct, omit_defaults=True):
    name: str
    kind: Kind
    pieces: list[Count]
    arch: str | None = None
    tile: Annotated[int, msgspec.Meta(ge=0, lt=1 << 62)] | None = None
    fatbin: str | None = None
    ptx_version: tuple[Count, Count] | None = None
    options: tuple[str, ...] | None = None
    segments: tuple[Extent, ...] | None = None


class _Content(msgspec.Struct):
    target: str
    toolchain: str | None
    pieces: list[tuple[str, _PieceSize]]  # Digests and sizes.
    images: list[_ImageRecord]


class _Storage(msgspec.Struct):
    compression: Compression
    pieces: list[tuple[str, _PieceSize] | None]  # The same as stored; None if not compressed.


class Piece(NamedTuple):
    digest: str
    size: int
    compression: Compression
    stored_digest: str
    stored_size: int


class Index(NamedTuple):
    target: str
    toolchain: str | None
    compression: Compression
    pieces: Sequence[Piece]
    images: Sequence[tuple[Image, Sequence[int]]]  # Each with the numbers of its pieces.


def encode_index(index: Index) -> bytes:
    sizes = [(piece.digest, piece.size) for piece in index.pieces]
    stored = [
        None if piece.compression is Compression.NONE else (piece.stored_digest, piece.stored_size)
        for piece in index.pieces
    ]
    content = _Content(index.target, index.toolchain, sizes, [*starmap(_record, index.images)])
    lines = msgspec.to_builtins([content, _Storage(index.compression, stored)])
    return "\n".join(
        json.dumps(line, sort_keys=True, separators=(",", ":")) for line in lines
    ).encode()


def module_id(encoded: bytes) -> str:
    """The hash of the first line alone, so that no codec or upgrade of one can change it."""
    return sha256(encoded.partition(b"\n")[0]).hexdigest()


def decode_index(encoded: bytes, source: str) -> Index:
    """Raises ValueError, which says what is wrong. The images come without their content."""
    try:
        lines = [json.loads(line) for line in encoded.split(b"\n")]
        content, storage = msgspec.convert(lines, tuple[_Content, _Storage])
    except (msgspec.ValidationError, RecursionError) as error:
        raise ValueError(str(error)) from error
    codec = storage.compression
    if codec is Compression.OPAQUE or (codec is Compression.NONE and any(storage.pieces)):
        raise ValueError("its compression is unknown")
    pieces = [
        Piece(*raw, codec if stored else Compression.NONE, *(stored or raw))
        for raw, stored in zip(content.pieces, storage.pieces, strict=True)
    ]
    images = [(_image(record, pieces, source), record.pieces) for record in content.images]
    if len({image.name.casefold() for image, _ in images}) < len(images):
        raise ValueError("two images have the same name")
    return Index(content.target, content.toolchain, codec, pieces, images)


def _record(image: Image, pieces: Sequence[int]) -> _ImageRecord:
    arch = str(image.arch) if image.arch else None
    return _ImageRecord(
        *(image.name, image.kind, list(pieces), arch, image.tile, image.fatbin),
        *(image.ptx_version, image.options or None, image.known_extents or None),
    )


def _image(record: _ImageRecord, pieces: Sequence[Piece], source: str) -> Image:
    if record.name != safe_name(record.name):
        raise ValueError("an image's name is not a plain file name")
    if max(record.pieces, default=-1) >= len(pieces):
        raise ValueError("an image has a piece that the index lacks")
    size = sum([pieces[number].size for number in record.pieces])
    for extent in record.segments or ():
        if min(extent) < 0 or max(extent) >> 64 or extent.offset + extent.file_size > size:
            raise ValueError("a segment lies outside its image")
    if not (arch := _ARCH.fullmatch(record.arch or "")) and record.arch is not None:
        raise ValueError(f"{record.arch!r:.40} is not an architecture")
    return Image(
        name=record.name,
        kind=record.kind,
        size=size,
        stored_size=0,
        content=bytes,
        source=source,
        arch=Arch(int(arch[1]), arch[2]) if arch else None,
        tile=record.tile,
        fatbin=record.fatbin,
        ptx_version=record.ptx_version,
        options=record.options or (),
        known_extents=record.segments or (),
    )
