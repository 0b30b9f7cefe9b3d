"""A TOML file that lists a module's parts. docs/pack-module.md describes it."""

from pathlib import Path
from typing import NamedTuple

import msgspec

from gputool_core.binary.tiles import MOST_PLACEMENTS, TOO_MANY_PLACEMENTS, parse_tiles
from gputool_core.errors import InputError, RuleError
from gputool_core.module.parts import Part, parse_flags
from gputool_core.schemas import Count, convert
from gputool_core.text import check_version, decode_toml

VERSION = 1


class _InputTable(msgspec.Struct, forbid_unknown_fields=True):
    path: str | None = None
    tiles: Count | str | list[Count | str] | None = None
    address: Count | None = None
    memory_size: Count | None = None
    flags: str | None = None
    name: str | None = None
    arch: str | None = None


class _ManifestFile(msgspec.Struct, forbid_unknown_fields=True):
    version: Count = VERSION
    target: str | None = None
    toolchain: str | None = None
    tile_pattern: str | None = None
    input: list[_InputTable] = []


class Manifest(NamedTuple):
    parts: tuple[Part, ...] = ()
    target: str | None = None
    toolchain: str | None = None
    tile_pattern: str | None = None


def read_manifest(data: bytes, source: str, folder: Path) -> Manifest:
    """Parse a manifest whose paths start from `folder`. Raises InputError."""
    document = decode_toml(data, source)
    check_version(document.get("version") or VERSION, VERSION, source)
    file = convert(document, _ManifestFile, source)
    parts, placements = [], 0
    for number, table in enumerate(file.input, 1):
        try:
            parts.append(part := _part(table, folder))
            placements += len(parse_tiles(part.tiles)) if isinstance(part.tiles, str) else 1
            if placements > MOST_PLACEMENTS:  # Known here at once, and to the packer after seconds.
                raise RuleError("placements", TOO_MANY_PLACEMENTS)
        except RuleError as error:
            raise InputError(str(error), f"{source}, input {number}") from error
    return Manifest(tuple(parts), file.target, file.toolchain, file.tile_pattern)


def _part(table: _InputTable, folder: Path) -> Part:
    parse_flags(table.flags or "")
    tiles = ",".join(map(str, table.tiles)) if isinstance(table.tiles, list) else table.tiles
    source: Path | bytes = b""
    if table.path is not None and "\0" not in table.path:
        source, name = folder / table.path, table.name
    elif table.path is None and table.address is not None and table.memory_size:
        name = table.name or f"zeros.{table.address:#x}.bin"
    else:
        raise RuleError("input", "give a path, or an address and a memory_size to be zeroed")
    return Part(source, tiles, table.address, table.memory_size, table.flags, name, table.arch)
