"""A TOML file that lists a module's parts. docs/pack-module.md describes it."""

from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any, NamedTuple

from gputool_core.binary.tiles import MOST_PLACEMENTS, TOO_MANY_PLACEMENTS, parse_tiles
from gputool_core.errors import InputError, RuleError
from gputool_core.module.parts import Part, parse_flags
from gputool_core.text import decode_toml

VERSION = 1

_TEXT, _NUMBER = ((str,), "a string"), ((int,), "a whole number of 0 or more")
_TOP_KEYS = {
    "version": _NUMBER,
    "target": _TEXT,
    "toolchain": _TEXT,
    "tile_pattern": _TEXT,
    "input": ((list,), "written as [[input]] tables"),
}
_INPUT_KEYS = {
    "path": _TEXT,
    "tiles": ((int, str, list), 'like 7, "0-1471" or [0, 2, 4]'),
    "address": _NUMBER,
    "memory_size": _NUMBER,
    "flags": _TEXT,
    "name": _TEXT,
    "arch": _TEXT,
}


class Manifest(NamedTuple):
    parts: tuple[Part, ...] = ()
    target: str | None = None
    toolchain: str | None = None
    tile_pattern: str | None = None


def read_manifest(data: bytes, source: str, folder: Path) -> Manifest:
    """Its paths start from `folder`."""
    table = decode_toml(data, source)
    if type(version := table.get("version")) is int and version > VERSION:
        message = f"the manifest has version {version}, newer than {VERSION}; upgrade gputool"
        raise InputError(message, source)
    _check_keys(table, _TOP_KEYS, source)
    parts, placements = [], 0
    for count, each in enumerate(table.get("input", ()), 1):
        place = f"{source}, input {count}"
        parts.append(part := _part(each, place, folder))
        placements += len(parse_tiles(part.tiles)) if isinstance(part.tiles, str) else 1
        if placements > MOST_PLACEMENTS:  # Known here at once, and to the packer after seconds.
            raise InputError(TOO_MANY_PLACEMENTS, place)
    return Manifest(
        tuple(parts), table.get("target"), table.get("toolchain"), table.get("tile_pattern")
    )


def _part(table: Any, place: str, folder: Path) -> Part:
    if not isinstance(table, dict):
        raise InputError("write each input as an [[input]] table", place)
    _check_keys(table, _INPUT_KEYS, place)
    tiles = table.get("tiles")
    if isinstance(tiles, list):
        table["tiles"] = tiles = ",".join(map(str, tiles))
    try:
        if isinstance(tiles, str):
            parse_tiles(tiles)
        parse_flags(table.get("flags", ""))
    except RuleError as error:
        raise InputError(str(error), place) from error
    if "path" in table:
        if "\0" in table["path"]:
            raise InputError("the path holds a NUL", place)
        return Part(folder / table.pop("path"), **table)
    if "address" not in table or not table.get("memory_size"):
        raise InputError("give a path, or an address and a memory_size to be zeroed", place)
    return Part(b"", **{"name": f"zeros.{table['address']:#x}.bin", **table})


def _check_keys(
    table: Mapping[str, Any], known: Mapping[str, tuple[tuple[type, ...], str]], place: str
) -> None:
    for key, value in table.items():
        if key not in known:
            nearest = get_close_matches(key, known, n=1)
            way_out = f"did you mean {nearest[0]}?" if nearest else f"use {', '.join(known)}"
            raise InputError(f"unknown key {key!r}; {way_out}", place)
        types, description = known[key]
        if type(value) not in types or (type(value) is int and value < 0):
            raise InputError(f"{key} is {value!r}; it must be {description}", place)
