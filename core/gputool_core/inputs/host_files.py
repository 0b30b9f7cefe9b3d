"""Finds the device code in the sections of a host object, library or program."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

from gputool_core.arch import Arch
from gputool_core.binary import elf as elf_format
from gputool_core.binary.cuda.fatbin import (
    LINKED_SECTION,
    SIGNATURE,
    UNLINKED_SECTION,
    FatbinReader,
)
from gputool_core.binary.elf import Elf
from gputool_core.binary.expansion_limits import ExpansionLimits
from gputool_core.binary.image import Image, Kind, cubin_image, image_of
from gputool_core.binary.offload import OFFLOAD_SECTION, OffloadImage, offload_images
from gputool_core.binary.region import BinaryError, Region
from gputool_core.binary.storage import CHUNK_BYTES
from gputool_core.errors import InputError, RuleError
from gputool_core.inputs.formats import Format, detect_format
from gputool_core.inputs.ptx_images import ptx_images
from gputool_core.inputs.unread import Unread

_HIP_SECTIONS = (".hip_fatbin", ".hip_fat")
# The names in ELF, and as PE cuts them to 8 characters.
_FATBIN_SECTIONS = {name[:n]: name for name in (LINKED_SECTION, UNLINKED_SECTION) for n in (8, 99)}
_CUBIN_START, _PTX_START = elf_format.ELF_MAGIC + b"\2\1\1", b".version "
_PTX_HEADER = re.compile(rb"\.version [0-9]+\.[0-9]+(?>\s+|//[^\n]*){1,50}+\.target\s+\w")
_END_OF_STRING = re.compile(rb"[\0-\x08]|" + _PTX_HEADER.pattern)
_DEFINITION_OR_BRACE = re.compile(rb"\.(?:entry|func)\s|//[^\n]*|[{}]")


def elf_data_sections(elf: Elf) -> Iterator[tuple[str | None, Region]]:
    """Yield each section that may hold device code, or the whole of a file that has none."""
    if not elf.sections:
        yield None, elf.region
    read_to = 0
    for name, section in elf.named(sorted(elf.sections[1:], key=lambda s: s.offset)):
        if section.type == elf_format.SHT_NOBITS or not section.size:
            continue
        contents = elf.contents(section)
        is_code = section.flags & elf_format.SHF_EXECINSTR
        if not (is_code or name.startswith(".debug") or section.offset < read_to):
            read_to = section.offset + section.size
            yield name, contents


class HostFileReader:
    """Reads one host file. What it cannot read is added to `unread`."""

    def __init__(self, name: str, limits: ExpansionLimits, unread: list[Unread]) -> None:
        self._name, self._limits, self._unread = name, limits, unread
        self._fatbins = FatbinReader(name, limits)

    def images(self, sections: Iterable[tuple[str | None, Region]]) -> Iterator[Image]:
        for section, contents in sections:
            if section in _FATBIN_SECTIONS:
                yield from self._fatbins.read(contents, _FATBIN_SECTIONS[section])
            elif section in _HIP_SECTIONS:
                image = image_of(contents, f"{self._name}.hipfb", Kind.AMDGPU, contents.source)
                yield image._replace(section=section)
            elif section == OFFLOAD_SECTION:
                yield from self._offloaded(contents)
            else:
                yield from self._among_data(contents, section)

    def _among_data(self, data: Region, section: str | None) -> Iterator[Image]:
        """Fatbins, cubins and PTX that a program holds as arrays and strings."""
        end = 0
        for offset, mark in data.find_all(SIGNATURE, _CUBIN_START, _PTX_START):
            if offset < end:
                continue
            self._limits.take()
            rest = data.part(offset, data.size - offset, "data")
            if mark == SIGNATURE:
                try:
                    images, end = self._fatbins.read_one(data, offset, section)
                except BinaryError:  # It is a fatbin only if its entries fill it exactly.
                    continue
            else:
                images, size = self._cubin(rest) if mark == _CUBIN_START else self._ptx(rest)
                end = offset + size
            yield from (image._replace(section=section) for image in images)

    def _cubin(self, data: Region) -> tuple[list[Image], int]:
        with suppress(BinaryError):  # A tool that writes cubins may hold the header of one.
            elf = Elf(data)
            if elf.machine == elf_format.EM_CUDA and elf.sections:
                image = cubin_image(data.part(0, elf.tables_end, "a cubin"), "")
                return [image.named(f"{self._name}.{image.arch}.cubin")], image.size
        return [], 0

    def _ptx(self, data: Region) -> tuple[list[Image], int]:
        if not _PTX_HEADER.match(data[:4096]):
            return [], 0
        text = _string_at(data)
        if b".entry" not in text:  # Only a header, to which the program adds code as it runs.
            return [], len(text)
        # Rust's strings have no terminator, so the next one may follow the last function.
        for candidate in (text, _to_last_function(text)):
            try:
                return ptx_images(candidate, f"{self._name}.ptx", data.source)[0], len(candidate)
            except InputError as error:
                unread = Unread.because(error, data.source, f"the PTX at offset {data.offset:#x}")
        self._unread.append(unread)
        return [], len(text)

    def _offloaded(self, section: Region) -> Iterator[Image]:
        """The images for one source file stand together, and differ in kind or architecture."""
        unit, seen = 1, set[tuple[Kind, Arch | None]]()
        try:
            for offloaded in offload_images(section):
                self._limits.take()
                for image in self._offload_image(offloaded):
                    if (image.kind, image.arch) in seen:
                        unit, seen = unit + 1, set()
                    seen.add((image.kind, image.arch))
                    label = None if image.kind is Kind.AMDGPU else f"offload{unit}"
                    yield image._replace(section=OFFLOAD_SECTION, fatbin=label, for_linking=True)
        except (InputError, RuleError) as error:
            reason = f"{OFFLOAD_SECTION} cannot be read ({error.message})"
            self._unread.append(Unread(section.source, reason))

    def _offload_image(self, offloaded: OffloadImage) -> list[Image]:
        triple, arch, data = offloaded
        name, found = f"{self._name}.{arch or 'any'}", detect_format(data)
        if triple.startswith("amdgcn"):
            return [image_of(data, f"{name}.o", Kind.AMDGPU, data.source)]
        if found is Format.CUBIN:
            return [cubin_image(data, f"{name}.cubin")]
        if found is Format.PTX:
            return ptx_images(data, f"{name}.ptx", data.source)[0]
        if found is Format.FATBIN:
            return [*self._fatbins.read(data)]
        if not triple.startswith("nvptx"):
            raise data.error(0, f"it has code for {triple or 'an unnamed target'}")
        bitcode = image_of(data, f"{name}.bc", Kind.LTO_IR, data.source)
        return [bitcode._replace(arch=Arch.parse(arch))]


def _string_at(data: Region) -> bytes:
    """The text up to a terminator or the next PTX header."""
    size = CHUNK_BYTES >> 8
    while not (end := _END_OF_STRING.search(text := data[:size], 1)) and size < data.size:
        size *= 4
    return text[: end.start()] if end else text


def _to_last_function(text: bytes) -> bytes:
    depth, end, is_in_definition = 0, len(text), False
    for found in _DEFINITION_OR_BRACE.finditer(text):
        depth += (found[0] == b"{") - (found[0] == b"}")
        if found[0].startswith(b"."):
            end, is_in_definition = len(text), True
        elif found[0] == b"}" and not depth and is_in_definition:
            end, is_in_definition = found.end(), False
    return text[:end]
