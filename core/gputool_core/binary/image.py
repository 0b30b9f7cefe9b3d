"""An image: one cubin, PTX module or other piece of device code, and where it was found."""

from collections.abc import Callable
from enum import StrEnum
from typing import NamedTuple

from gputool_core.arch import Arch
from gputool_core.binary.compression import LARGEST_IMAGE, Compression
from gputool_core.binary.cuda.cubin import Cubin
from gputool_core.binary.elf import Elf, Extent
from gputool_core.binary.region import BinaryError, Region
from gputool_core.binary.storage import Bytes


class Kind(StrEnum):
    CUBIN = "cubin"
    PTX = "ptx"
    LTO_IR = "lto-ir"
    TILE_IR = "tile-ir"
    AMDGPU = "amdgpu"
    ELF = "elf"
    RAW = "raw"
    UNKNOWN = "unknown"


class FatbinEntry(NamedTuple):
    """An image's header in its fatbin."""

    kind: int
    flags: int
    identifier: str | None  # The source file, if the compiler recorded it.
    verbatim: Region | None  # The header and payload, unless the image is one of a group.


class Image(NamedTuple):
    name: str  # A file name, which no other image of its file has.
    kind: Kind
    size: int
    stored_size: int
    content: Callable[[], Bytes]  # Decompresses on each call.
    source: str  # The file that it came from, for messages.
    arch: Arch | None = None
    tile: int | None = None
    compression: Compression = Compression.NONE
    member: str | None = None  # Of an archive or a wheel.
    section: str | None = None
    fatbin: str | None = None  # Equal for the variants of one fatbin; None for a loose image.
    for_linking: bool = False  # In `__nv_relfatbin`: the device linker's input, not the driver's.
    ptx_version: tuple[int, int] | None = None
    options: tuple[str, ...] = ()  # Of PTX or LTO-IR: what the build told the compiler.
    entry: FatbinEntry | None = None
    known_extents: tuple[Extent, ...] | None = None

    @property
    def location(self) -> str | None:
        return ":".join(filter(None, (self.member, self.section))) or None

    def named(self, name: str) -> "Image":
        return self if name == self.name else self._replace(name=name)

    def read(self) -> bytes:
        if self.size > LARGEST_IMAGE:
            message = f"{self.name} claims {self.size:,} bytes, too many to read at once"
            raise BinaryError(message, self.source)
        return self.content()[:]

    def cubin(self, already_read: bytes | None = None) -> Cubin:
        return Cubin(already_read or self.read(), self.own_source)

    def extents(self) -> tuple[Extent, ...]:
        if self.known_extents is not None:
            return self.known_extents
        if self.kind is Kind.CUBIN:
            return Elf(Region(self.content(), self.own_source)).extents()
        return ()

    @property
    def own_source(self) -> str:
        """Names the image in a message: `lib.so(lib.so.1.sm_90.cubin)`."""
        is_the_whole_file = self.entry is None and self.source.endswith(self.name)
        return self.source if is_the_whole_file else f"{self.source}({self.name})"


def image_of(data: Bytes, name: str, kind: Kind, source: str) -> Image:
    """An image that is all of `data`."""
    return Image(name, kind, len(data), len(data), lambda: data, source)


def elf_image(elf: Elf, name: str) -> Image:
    image = image_of(elf.region, name, Kind.ELF, elf.region.source)
    return image._replace(known_extents=elf.extents())


def cubin_image(region: Region, name: str) -> Image:
    cubin = Cubin(region, region.source)
    return elf_image(cubin.elf, name)._replace(kind=Kind.CUBIN, arch=cubin.arch)
