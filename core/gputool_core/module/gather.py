"""Turns parts into images. Only their headers are read; the writer reads their data."""

import os
import re
from collections.abc import Iterable, Iterator
from os import PathLike
from pathlib import Path

from gputool_core.arch import Arch
from gputool_core.binary.archive import archive_members
from gputool_core.binary.elf import EM_GRAPHCORE_IPU, Elf, Extent
from gputool_core.binary.image import Image, Kind, elf_image, image_of
from gputool_core.binary.naming import base_name, last_number
from gputool_core.binary.region import Region
from gputool_core.binary.storage import Bytes, PathBytes, digest_of
from gputool_core.binary.tiles import MOST_PLACEMENTS, TOO_MANY_PLACEMENTS, parse_tiles
from gputool_core.errors import InputError, RuleError, option
from gputool_core.inputs.contents import EMPTY_INPUT, file_name, read_contents
from gputool_core.inputs.files import Input, files_under
from gputool_core.inputs.formats import Format, detect_format
from gputool_core.inputs.image_choice import fatbins_of, is_empty
from gputool_core.module.parts import Part, parse_flags
from gputool_core.names import listed

_E_MACHINE, _IPU = slice(18, 20), EM_GRAPHCORE_IPU.to_bytes(2, "little")


class PartImages:
    """The images of some parts, in the order given."""

    def __init__(self, parts: Iterable[Part], tile_pattern: str | None = None) -> None:
        self._skipped: list[str] = []
        self._has_ipu_code = False
        self._pattern = None if tile_pattern is None else _compile(tile_pattern)
        self.images: list[Image] = []
        placements = 0
        for part in parts:
            images = self._part(part)
            placements += sum(1 + len(image.known_extents or ()) for image in images)
            if placements > MOST_PLACEMENTS:
                raise InputError(TOO_MANY_PLACEMENTS, images[0].source)
            self.images += images

    def warnings(self, knows_target: bool) -> list[str]:
        warnings = []
        if self._skipped:
            warnings.append(f"left out, as not ELF, cubin, fatbin or PTX: {listed(self._skipped)}")
        if self._has_ipu_code and not knows_target:
            warnings.append(
                "IPU code does not say which chip it is for, so no chip's tiles and memory were "
                "checked; give the target ipu-mk1, ipu-mk2 or ipu-c600"
            )
        return warnings

    def _part(self, part: Part) -> list[Image]:
        if isinstance(part.source, str | PathLike):
            source = os.fspath(part.source)
            data = None if Path(source).is_dir() else _open(source)
        else:
            source, data = part.name or "data", part.source
        name = file_name(part.name or source)
        tiles = _tiles(part, source)
        if part.address is not None:
            if data is None:
                raise InputError("a folder has no bytes to put at an address", source)
            image = _raw_image(part, part.address, data, name, source)
            return [image._replace(tile=tile) for tile in tiles or (0,)]
        if part.memory_size is not None or part.flags is not None:
            raise InputError("memory_size and flags are for raw bytes; give an address", source)

        found = None if data is None else detect_format(data)
        if data is None or found is Format.ARCHIVE:
            images = self._collection(data, source)
        else:
            is_a_program = found is Format.ELF and tiles
            images = [] if is_a_program else _cuda_images(data, name, source, found)
            if not images and found is Format.ELF:
                image = self._elf(Region(data, source), name)
                images = [image._replace(tile=tile) for tile in tiles or (self._lone_tile(image),)]
            elif not images:
                raise InputError(_why_not_packed(data, source), source)
        if tiles and found is not Format.ELF:
            raise InputError(
                "TILES= takes one ELF file, or raw bytes with @ADDRESS. CUDA code has no tile, "
                "and the members of a folder or an archive get theirs from their names",
                source,
            )
        return [_relabelled(image, part.arch) for image in images] if part.arch else images

    def _collection(self, archive: Bytes | None, source: str) -> list[Image]:
        members = _files(source) if archive is None else archive_members(Region(archive, source))
        images: list[Image] = []
        for path, region in members:
            found, name = detect_format(region), base_name(path)
            is_module = found is Format.MODULE
            if not is_module and (cuda := _cuda_images(region, name, region.source, found)):
                images += cuda
            elif found is Format.ELF:
                image = self._elf(region, name)
                images.append(image._replace(tile=self._tile_in_name(path, region.source)))
            else:
                self._skipped.append(region.source)
        if not images:
            raise InputError("it holds no ELF file, cubin, fatbin or PTX", source)
        return images

    def _elf(self, region: Region, name: str) -> Image:
        elf = Elf(region)
        image = elf_image(elf, _with_extension(name, Format.ELF))
        if not image.known_extents:
            raise InputError("this ELF file has no segments to load; link it first", region.source)
        elf.check_section_table()
        self._has_ipu_code |= elf.machine == EM_GRAPHCORE_IPU
        return image

    def _lone_tile(self, image: Image) -> int:
        if self._pattern:
            return self._tile_in_name(image.name, image.source)
        return last_number(image.name) or 0

    def _tile_in_name(self, path: str, source: str) -> int:
        if self._pattern is None:
            if (tile := last_number(path)) is None:
                message = "its name has no tile number; rename it, or give it as TILES=PATH"
                raise InputError(message, source)
            return tile
        found = self._pattern.search(path)
        group = "tile" if "tile" in self._pattern.groupindex else min(self._pattern.groups, 1)
        digits = (found and found[group]) or ""
        if not re.fullmatch(r"[0-9]{1,18}", digits):
            message = f"the tile pattern '{self._pattern.pattern}' finds no number in its name"
            raise InputError(message, source)
        return int(digits)


def _compile(pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except (re.error, OverflowError) as error:
        message = f"the tile pattern '{pattern}' is not a regular expression: {error}"
        raise RuleError("tile-pattern", message) from error


def _open(path: str) -> Bytes:
    """A file is not held open or in memory, as a module may have thousands."""
    return PathBytes(path) if os.path.isfile(path) else Input(path).open()  # noqa: PTH113


def _files(folder: str) -> Iterator[tuple[str, Region]]:
    """The files in a folder and below it, except hidden ones, each with its path from there."""
    prefix = str(Path(folder, "_"))[:-1]  # As `files_under` spells it; pathlib is slow for each.
    for path in files_under(folder):
        relative = path.removeprefix(prefix).replace(os.sep, "/")
        if "/." not in f"/{relative}":
            yield relative, Region(PathBytes(path), path)


def _tiles(part: Part, source: str) -> tuple[int, ...]:
    if part.tiles is None:
        return ()
    if isinstance(part.tiles, str):
        tiles = parse_tiles(part.tiles)
    else:
        tiles = (part.tiles,) if isinstance(part.tiles, int) else tuple(map(int, part.tiles))
    if not tiles:
        raise InputError("its list of tiles is empty", source)
    seen: set[int] = set()
    for tile in tiles:
        if tile in seen:
            raise RuleError("duplicate-tile", f"tile {tile} is given twice for {source}")
        seen.add(tile)
    return tiles


def _raw_image(part: Part, address: int, data: Bytes, name: str, source: str) -> Image:
    if not len(data) and not part.memory_size:
        raise InputError(EMPTY_INPUT, source)
    memory_size = len(data) if part.memory_size is None else part.memory_size
    extent = Extent(address, len(data), memory_size, parse_flags(part.flags or "rw"), 0)
    return image_of(data, name, Kind.RAW, source)._replace(known_extents=(extent,))


def _cuda_images(data: Bytes, name: str, source: str, found: Format | None) -> list[Image]:
    """The CUDA code of one file, or all the images of a module. A wheel is not one program."""
    if found in (None, Format.LOG, Format.WHEEL):
        return []
    if found is Format.ELF and data[_E_MACHINE] == _IPU:  # There may be thousands to search.
        return []
    contents = read_contents(data, source, name=name)
    if found is Format.MODULE:
        return list(contents.images)
    if contents.unread and found is not Format.PTX:  # A dump's PTX is all that was asked for.
        raise InputError(contents.unread[0].reason, contents.unread[0].source)
    fatbins = fatbins_of(contents.images)
    if found in (Format.PTX, Format.CUBIN):
        return [image.named(_with_extension(image.name, found)) for image in contents.images]
    # A library's empty link stub is left out, unless there is nothing else.
    code = [fatbin for fatbin in fatbins if found is Format.FATBIN or not is_empty(fatbin)]
    images = [image for fatbin in code or fatbins for image in fatbin]
    file_digest = digest_of(data)[:12]  # Files may share a name.
    return [
        # A compressed image's size counts its padding, and its segments are not yet known.
        image._replace(
            size=len(image.content()),
            known_extents=image.extents(),
            fatbin=image.fatbin and f"{file_digest}:{image.fatbin}",
        )
        for image in images
    ]


def _why_not_packed(data: Bytes, source: str) -> str:
    if source.endswith(".toml"):
        return f"give a manifest with {option('manifest')}"
    if source.endswith(".cu"):
        return "this is source code; compile it first, as with `nvcc -cubin`"
    way_out = "unzip a wheel, and give raw bytes as TILES=PATH@ADDRESS"
    return f"it holds no PTX, cubin or ELF file to pack; {way_out}" if len(data) else EMPTY_INPUT


def _with_extension(name: str, found: Format) -> str:
    is_piped = name.partition(".")[0] == "stdin" and not name.endswith(f".{found}")
    return f"{name}.{found}" if is_piped else name


def _relabelled(image: Image, label: str) -> Image:
    arch = Arch.parse(label)
    built = image.arch if image.kind is Kind.CUBIN else None
    if not built or built.renumbered.number != arch.number:
        message = f"arch = {label!r} can only change the suffix of a cubin for sm_{arch.number}"
        raise InputError(message, image.source)
    return image._replace(arch=Arch(built.number, arch.suffix))
