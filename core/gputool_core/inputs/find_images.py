"""Finds the images in one file, through the archives and host files that hold them."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from gputool_core.binary import elf as elf_format
from gputool_core.binary.archive import archive_members
from gputool_core.binary.cuda.fatbin import LINKED_SECTION, UNLINKED_SECTION, FatbinReader
from gputool_core.binary.elf import Elf
from gputool_core.binary.expansion_limits import ExpansionLimits
from gputool_core.binary.gpumod.reader import ModuleFile
from gputool_core.binary.image import Image, Kind, cubin_image, elf_image
from gputool_core.binary.naming import UniqueNames, base_name, last_number
from gputool_core.binary.region import Region
from gputool_core.errors import InputError
from gputool_core.inputs.formats import Format, detect_format
from gputool_core.inputs.ptx_images import ptx_images
from gputool_core.progress import Progress

_DEEPEST_NESTING = 4


class Unread(NamedTuple):
    """Something that looks like device code and could not be read. No gate may pass beside it."""

    source: str
    reason: str

    def __str__(self) -> str:
        return f"{self.source}: {self.reason}"


class ImageFinder:
    """Searches one file. What it meets besides images is left in its attributes."""

    def __init__(self, region: Region, progress: Progress) -> None:
        self.modules: list[ModuleFile] = []
        self.logs: list[Region] = []
        self.members: dict[str, Region] = {}
        self.unread: list[Unread] = []
        self._region = region
        self._progress = progress
        self._limits = ExpansionLimits(region.size, region.source)
        self._host_files: set[str] = set()

    def images(self, found: Format, name: str, is_member: bool) -> list[Image]:
        """Return the images, named after `name`. `is_member` is true of a file in a folder."""
        images = list(self._walk(self._region, found, name, 0, is_member))
        if found is Format.MODULE:
            return images
        # Beside device code, the files that hold only host code are of no interest.
        device_code = [
            i for i in images if i.kind is not Kind.ELF or i.source not in self._host_files
        ]
        names = UniqueNames()
        return [image.named(names.claim(image.name)) for image in device_code or images]

    def _walk(
        self, region: Region, found: Format | None, name: str, depth: int, is_member: bool = True
    ) -> Iterable[Image]:
        match found:
            case Format.MODULE:
                self.modules.append(ModuleFile(region, region.source))
                return self.modules[-1].images
            case Format.CUBIN:
                return [cubin_image(region, name)]
            case Format.FATBIN:
                return FatbinReader(name.removesuffix(".fatbin"), self._limits).read(region)
            case Format.ELF:
                return self._in_elf(Elf(region), name, depth)
            case Format.ARCHIVE:
                return self._in_members(archive_members(region), depth)
            case Format.WHEEL:
                from gputool_core.binary.wheel import wheel_members

                return self._in_members(wheel_members(region, self._limits, self._progress), depth)
            case Format.PTX:
                return self._in_text(region, name, is_member)
            case Format.LOG:
                self.logs.append(region)
        return []

    def _in_text(self, region: Region, name: str, is_member: bool) -> list[Image]:
        try:
            images, without_ptx = ptx_images(region, name, region.source)
        except InputError as error:
            if not is_member:
                raise
            # It may be a script with PTX in a string, which must not hide the files around it.
            place = f"line {error.line}: " if error.line else ""
            reason = f"it looks like PTX but cannot be read ({place}{error.message})"
            self.unread.append(Unread(region.source, reason))
            return []
        if without_ptx:
            reason = (
                f"{without_ptx:,} of the binary's modules came with no PTX, so any kernels in "
                "them are missing here; give gputool the binary itself"
            )
            self.unread.append(Unread(region.source, reason))
        return images

    def _in_members(self, members: Iterable[tuple[str, Region]], depth: int) -> Iterator[Image]:
        names = UniqueNames()  # An archive may hold two members of one name.
        for path, region in members:
            self._limits.take()
            if depth >= _DEEPEST_NESTING:
                raise region.error(0, f"archives are nested more than {_DEEPEST_NESTING} deep")
            self.members[region.source] = region
            found = detect_format(region)
            name = names.claim(base_name(path)) if found else path
            for image in self._walk(region, found, name, depth + 1):
                yield image._replace(
                    member=f"{path}({image.member})" if image.member else path,
                    fatbin=image.fatbin and f"{name}:{image.fatbin}",
                )

    def _in_elf(self, elf: Elf, name: str, depth: int) -> list[Image]:
        itself = elf_image(elf, name)
        if embedded := list(_embedded_images(elf, FatbinReader(name, self._limits))):
            return embedded
        if elf.machine in elf_format.HOST_MACHINES:
            self._host_files.add(itself.source)
        is_a_tile = depth > 0 and elf.machine == elf_format.EM_GRAPHCORE_IPU
        return [itself._replace(tile=last_number(name)) if is_a_tile else itself]


def _embedded_images(elf: Elf, fatbins: FatbinReader) -> Iterator[Image]:
    if not elf.sections:
        yield from fatbins.search(elf.region)
    read_to = 0
    for name, section in elf.named(sorted(elf.sections[1:], key=lambda section: section.offset)):
        if section.type == elf_format.SHT_NOBITS or not section.size:
            continue
        contents = elf.contents(section)
        is_code = section.flags & elf_format.SHF_EXECINSTR
        if is_code or name.startswith(".debug") or section.offset < read_to:
            continue
        read_to = section.offset + section.size
        is_for_fatbins = name in (LINKED_SECTION, UNLINKED_SECTION)
        yield from (fatbins.read if is_for_fatbins else fatbins.search)(contents, name)
