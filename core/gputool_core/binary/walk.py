"""Finds the images in any binary, by its content."""

from collections.abc import Callable, Iterable, Iterator
from enum import StrEnum

from gputool_core.binary import elf as elf_format
from gputool_core.binary.allowance import Allowance
from gputool_core.binary.archive import ARCHIVE_MAGIC, THIN_ARCHIVE_MAGIC, archive_members
from gputool_core.binary.elf import ELF_MAGIC, Elf
from gputool_core.binary.fatbin import FATBIN_MAGIC, LINKED_SECTION, UNLINKED_SECTION, FatbinReader
from gputool_core.binary.image import Image, Kind, cubin_image, elf_image, whole
from gputool_core.binary.naming import UniqueNames, base_name, last_number
from gputool_core.binary.ptx_header import read_ptx_header
from gputool_core.binary.region import Region
from gputool_core.binary.storage import Bytes

MODULE_MAGIC = b"\x89GPUMOD\n"

_PTX_HEAD_BYTES = 1 << 14
_DEEPEST_NESTING = 4

Progress = Callable[[int, int], None]


class Format(StrEnum):
    MODULE = "module"
    CUBIN = "cubin"
    FATBIN = "fatbin"
    ELF = "elf"
    ARCHIVE = "archive"
    WHEEL = "wheel"
    PTX = "ptx"


_MAGICS = {
    MODULE_MAGIC: Format.MODULE,
    FATBIN_MAGIC: Format.FATBIN,
    ELF_MAGIC: Format.ELF,
    ARCHIVE_MAGIC: Format.ARCHIVE,
    THIN_ARCHIVE_MAGIC: Format.ARCHIVE,
    b"PK\x03\x04": Format.WHEEL,
    b"PK\x05\x06": Format.WHEEL,
}


def binary_format(data: Bytes) -> Format | None:
    head = data[:20]
    found = next((each for magic, each in _MAGICS.items() if head.startswith(magic)), None)
    is_cubin = found is Format.ELF and head[18:] == elf_format.EM_CUDA.to_bytes(2, "little")
    return Format.CUBIN if is_cubin else found


def no_progress(done: int, total: int) -> None:
    """For callers that show none."""


class Walker:
    """Lists one file's images. Modules belong to the layer above, which says how to read them."""

    def __init__(
        self, read_module: Callable[[Region], Iterable[Image]], progress: Progress = no_progress
    ) -> None:
        self._read_module = read_module
        self._progress = progress
        self._host_files: set[str] = set()

    def images(self, region: Region, name: str) -> list[Image]:
        self._allowance = Allowance(region.size, region.source)
        images = list(self._walk(region, name, depth=0))
        # Beside device code, the files that hold only host code are of no interest.
        device_code = [
            e for e in images if e.kind is not Kind.ELF or e.source not in self._host_files
        ]
        names = UniqueNames()
        return [each.named(names.claim(each.name)) for each in device_code or images]

    def _walk(self, region: Region, name: str, depth: int) -> Iterable[Image]:
        match binary_format(region):
            case Format.MODULE:
                return self._read_module(region)
            case Format.CUBIN:
                return [cubin_image(region, name)]
            case Format.FATBIN:
                return FatbinReader(name.removesuffix(".fatbin"), self._allowance).read(region)
            case Format.ELF:
                return self._in_elf(Elf(region), name, depth)
            case Format.ARCHIVE:
                return self._in_members(archive_members(region), depth)
            case Format.WHEEL if depth == 0:
                from gputool_core.binary.wheel import wheel_members

                return self._in_members(wheel_members(region, _is_code, self._progress), depth)
        if header := read_ptx_header(region[:_PTX_HEAD_BYTES]):
            image = whole(region, name, Kind.PTX, region.source)
            return [image._replace(arch=header.arch, ptx_version=header.version)]
        return []

    def _in_members(self, members: Iterable[tuple[str, Region]], depth: int) -> Iterator[Image]:
        names = UniqueNames()  # An archive may hold two members of one name.
        for path, region in members:
            self._allowance.take()
            if depth >= _DEEPEST_NESTING:
                raise region.error(0, f"archives are nested more than {_DEEPEST_NESTING} deep")
            name = names.claim(base_name(path))
            for image in self._walk(region, name, depth + 1):
                yield image._replace(
                    member=f"{path}({image.member})" if image.member else path,
                    fatbin=image.fatbin and f"{name}:{image.fatbin}",
                )

    def _in_elf(self, elf: Elf, name: str, depth: int) -> list[Image]:
        itself = elf_image(elf, name)
        if embedded := list(_embedded_images(elf, FatbinReader(name, self._allowance))):
            return embedded
        if elf.machine in elf_format.HOST_MACHINES:
            self._host_files.add(itself.source)
        is_a_tile = depth > 0 and elf.machine == elf_format.EM_GRAPHCORE_IPU
        return [itself._replace(tile=last_number(name)) if is_a_tile else itself]


def _is_code(head: bytes) -> bool:
    return binary_format(head) not in (None, Format.WHEEL) or read_ptx_header(head) is not None


def _embedded_images(elf: Elf, fatbins: FatbinReader) -> Iterator[Image]:
    if not elf.sections:
        yield from fatbins.search(elf.region)
    read_to = 0
    for name, section in elf.named(sorted(elf.sections[1:], key=lambda each: each.offset)):
        if section.type == elf_format.SHT_NOBITS or not section.size:
            continue
        contents = elf.contents(section)
        is_code = section.flags & elf_format.SHF_EXECINSTR
        if is_code or name.startswith(".debug") or section.offset < read_to:
            continue
        read_to = section.offset + section.size
        is_for_fatbins = name in (LINKED_SECTION, UNLINKED_SECTION)
        yield from (fatbins.read if is_for_fatbins else fatbins.search)(contents, name)
