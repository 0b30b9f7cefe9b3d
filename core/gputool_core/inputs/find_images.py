"""Finds the images in one file, through the archives and host files that hold them."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice

from gputool_core.binary import elf as elf_format
from gputool_core.binary.archive import archive_members
from gputool_core.binary.cuda.fatbin import FatbinReader
from gputool_core.binary.elf import Elf
from gputool_core.binary.expansion_limits import ExpansionLimits
from gputool_core.binary.gpumod.reader import ModuleFile
from gputool_core.binary.image import Image, Kind, cubin_image, elf_image, image_of
from gputool_core.binary.naming import UniqueNames, base_name, last_number
from gputool_core.binary.pe import pe_data_sections
from gputool_core.binary.region import BinaryError, Region
from gputool_core.binary.storage import CHUNK_BYTES, spool
from gputool_core.errors import InputError
from gputool_core.inputs.formats import MOST_DATA_SEARCHED, Format, detect_format, is_data
from gputool_core.inputs.ptx_images import ptx_images
from gputool_core.inputs.unread import Unread
from gputool_core.progress import Progress

_DEEPEST_NESTING = 4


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
        self.host_files: set[str] = set()

    def images(self, found: Format, name: str, is_member: bool) -> list[Image]:
        """Return the images, named after `name`. `is_member` is true of a file in a folder."""
        images = list(self._walk(self._region, found, name, 0, is_member))
        if found is Format.MODULE:
            return images
        # Beside device code, the files that hold only host code are of no interest.
        device_code = [
            i for i in images if i.kind is not Kind.ELF or i.source not in self.host_files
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
            case Format.PE:
                return self._in_host_file(pe_data_sections(region), name)
            case Format.DATA:
                if not (images := self._in_host_file([(None, region)], name)):
                    reason = "it seems to hold device code, in an unknown form"
                    self.unread.append(Unread(region.source, reason))
                return images
            case Format.AMD_BUNDLE:
                return [image_of(region, name, Kind.AMDGPU, region.source)]
            case Format.GZIP:
                return self._in_gzip(region, name, depth, is_member)
            case Format.TAR:
                from gputool_core.binary.compressed_files import tar_members

                return self._in_members(tar_members(region), depth)
            case Format.ARCHIVE:
                return self._in_members(archive_members(region), depth)
            case Format.WHEEL:
                from gputool_core.binary.compressed_files import wheel_members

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
            self.unread.append(Unread.because(error, region.source, "it looks like PTX but"))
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
            _check_depth(region, depth)
            self.members[region.source] = region
            found = detect_format(region)
            name = names.claim(base_name(path)) if found else path
            for image in self._walk(region, found, name, depth + 1):
                yield image._replace(
                    member=f"{path}({image.member})" if image.member else path,
                    fatbin=image.fatbin and f"{name}:{image.fatbin}",
                )

    def _in_host_file(
        self, sections: Iterable[tuple[str | None, Region]], name: str
    ) -> list[Image]:
        from gputool_core.inputs.host_files import HostFileReader

        return list(HostFileReader(name, self._limits, self.unread).images(sections))

    def _in_elf(self, elf: Elf, name: str, depth: int) -> list[Image]:
        from gputool_core.inputs.host_files import elf_data_sections

        itself = elf_image(elf, name)
        if elf.machine == elf_format.EM_AMDGPU:
            elf.check_section_table()
            return [itself._replace(kind=Kind.AMDGPU)]
        if embedded := self._in_host_file(elf_data_sections(elf), name):
            return embedded
        if elf.machine in elf_format.HOST_MACHINES:
            self.host_files.add(itself.source)
        is_a_tile = depth > 0 and elf.machine == elf_format.EM_GRAPHCORE_IPU
        return [itself._replace(tile=last_number(name)) if is_a_tile else itself]

    def _in_gzip(self, region: Region, name: str, depth: int, is_member: bool) -> Iterable[Image]:
        from gputool_core.binary.compressed_files import gunzip

        _check_depth(region, depth)
        try:
            pieces = gunzip(region)
            head = b"".join(islice(pieces, MOST_DATA_SEARCHED // CHUNK_BYTES))
            if is_member and is_data(head) and not detect_format(head):
                return []
            inner = Region(spool(chain([head], pieces), region.source), region.source)
        except BinaryError as error:
            if not is_member:
                raise
            self.unread.append(Unread(region.source, error.message))
            return []
        self._limits.take(inner.size)
        return self._walk(
            inner, detect_format(inner), name.removesuffix(".gz"), depth + 1, is_member
        )


def _check_depth(region: Region, depth: int) -> None:
    if depth >= _DEEPEST_NESTING:
        raise region.error(0, f"archives are nested more than {_DEEPEST_NESTING} deep")
