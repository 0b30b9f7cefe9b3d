"""A module's index: one line of JSON for what it holds, and one for how that is stored."""

import json
import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from hashlib import sha256
from typing import Any, NamedTuple, TypeVar

from gputool_core.arch import Arch
from gputool_core.binary.compression import Compression
from gputool_core.binary.elf import Extent
from gputool_core.binary.gpumod.layout import LARGEST_PIECE
from gputool_core.binary.image import Image, Kind
from gputool_core.binary.naming import safe_name

_ARCH = re.compile(r"sm_([0-9]{1,10})([af]?)")
_LIMIT = 1 << 64

Value = TypeVar("Value")


class Piece(NamedTuple):
    digest: str
    size: int
    compression: Compression
    stored_size: int
    stored_digest: str


class Index(NamedTuple):
    target: str
    toolchain: str | None
    compression: Compression
    pieces: Sequence[Piece]
    images: Sequence[tuple[Image, Sequence[int]]]  # Each with the numbers of its pieces.


def encode_index(index: Index) -> bytes:
    content = {
        "target": index.target,
        "toolchain": index.toolchain,
        "pieces": [[each.digest, each.size] for each in index.pieces],
        "images": [_image_record(image, pieces) for image, pieces in index.images],
    }
    storage = {
        "compression": index.compression,
        "pieces": [
            None if each.compression is Compression.NONE else [each.stored_digest, each.stored_size]
            for each in index.pieces
        ],
    }
    lines = (json.dumps(each, sort_keys=True, separators=(",", ":")) for each in (content, storage))
    return "\n".join(lines).encode()


def module_id(encoded: bytes) -> str:
    """The hash of the first line alone, so that no codec or upgrade of one can change it."""
    return sha256(encoded.partition(b"\n")[0]).hexdigest()


def decode_index(encoded: bytes, source: str) -> Index:
    """Raises ValueError, which says what is wrong. The images come without their content."""
    try:
        content, storage = map(json.loads, encoded.split(b"\n"))
        compression = Compression(storage["compression"])
        _require(compression is not Compression.OPAQUE, "its compression is unknown")
        pieces = [
            _piece(raw, stored, compression)
            for raw, stored in zip(content["pieces"], storage["pieces"], strict=True)
        ]
        images = [_image(record, pieces, source) for record in content["images"]]
        toolchain = _optional(_text, content["toolchain"])
        index = Index(_text(content["target"]), toolchain, compression, pieces, images)
    except (AttributeError, KeyError, TypeError, RecursionError) as error:
        raise ValueError(f"a field is missing or of the wrong type ({error})") from error
    names = {image.name.casefold() for image, _ in images}
    _require(len(names) == len(images), "two images have the same name")
    return index


def _image_record(image: Image, pieces: Sequence[int]) -> dict[str, object]:
    optional = {
        "arch": image.arch and str(image.arch),
        "tile": image.tile,
        "fatbin": image.fatbin,
        "ptx_version": image.ptx_version,
        "options": image.options or None,
        "segments": image.known_extents or None,
    }
    given = {key: value for key, value in optional.items() if value is not None}
    return {"name": image.name, "kind": image.kind, "pieces": pieces, **given}


def _piece(raw: Any, stored: Any, compression: Compression) -> Piece:
    digest, size = raw
    _require(stored is None or compression is not Compression.NONE, "a piece has no codec")
    stored_digest, stored_size = raw if stored is None else stored
    return Piece(
        _text(digest),
        _number(size, LARGEST_PIECE + 1),
        Compression.NONE if stored is None else compression,
        _number(stored_size, LARGEST_PIECE + 1),
        _text(stored_digest),
    )


def _image(record: Any, pieces: Sequence[Piece], source: str) -> tuple[Image, list[int]]:
    name = _text(record["name"])
    _require(name == safe_name(name), "an image's name is not a plain file name")
    numbers = [_number(each, len(pieces)) for each in record["pieces"]]
    size = sum([pieces[number].size for number in numbers])
    extents = _extents(tuple(map(tuple, record.get("segments", ()))), size)
    image = Image(
        name=name,
        kind=Kind(record["kind"]),
        size=size,
        stored_size=0,
        content=bytes,
        source=source,
        arch=_optional(_arch, record.get("arch")),
        tile=_optional(_number, record.get("tile")),
        fatbin=_optional(_text, record.get("fatbin")),
        ptx_version=_optional(_version, record.get("ptx_version")),
        options=tuple(map(_text, record.get("options", ()))),
        known_extents=extents,
    )
    return image, numbers


@lru_cache(maxsize=256)  # Most tiles are laid out alike.
def _extents(records: tuple[tuple[Any, ...], ...], image_size: int) -> tuple[Extent, ...]:
    extents = tuple(Extent(*map(_number, each)) for each in records)
    is_inside = all(each.offset + each.file_size <= image_size for each in extents)
    _require(is_inside, "a segment lies outside its image")
    return extents


def _require(condition: object, otherwise: str) -> None:
    if not condition:
        raise ValueError(otherwise)


def _optional(read: Callable[[Any], Value], value: Any) -> Value | None:
    return None if value is None else read(value)


def _number(value: Any, limit: int = _LIMIT) -> int:
    if type(value) is not int or not 0 <= value < limit:
        raise ValueError(f"{value!r:.40} is not a whole number below {limit:,}")
    return value


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise ValueError(f"{value!r:.40} is not a string")
    return value


def _version(value: Any) -> tuple[int, int]:
    major, minor = map(_number, value)
    return major, minor


def _arch(value: Any) -> Arch:
    if not (found := _ARCH.fullmatch(value)):
        raise ValueError(f"{value!r:.40} is not an architecture")
    return Arch(int(found[1]), found[2])
