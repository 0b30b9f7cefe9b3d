"""What changed between two builds. Kernels match by name, and tiles' segments by address."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from enum import StrEnum
from hashlib import sha256
from itertools import zip_longest
from typing import NamedTuple, TypeVar
from zlib import crc32

from gputool_core.arch import Arch
from gputool_core.binary.cuda.cubin import Kernel
from gputool_core.binary.image import Image, Kind
from gputool_core.binary.parallel import ordered_map
from gputool_core.binary.storage import CHUNK_BYTES, Bytes
from gputool_core.names import stable_symbol
from gputool_core.progress import Progress


class Change(StrEnum):
    ADDED = "added"
    REMOVED = "removed"
    CHANGED = "changed"


class KernelFigures(NamedTuple):
    registers: int | None
    static_smem: int
    barriers: int
    stack: int | None
    code_size: int


class SegmentFigures(NamedTuple):
    file_size: int
    memory_size: int
    flags: int


Figures = TypeVar("Figures", KernelFigures, SegmentFigures)


class ImageTotals(NamedTuple):
    images: int = 0
    size: int = 0
    stored_size: int = 0


class ImageChange(NamedTuple):
    """The images of one kind and architecture, taken together."""

    kind: Kind
    arch: Arch | None
    before: ImageTotals
    after: ImageTotals
    differing: int  # How many have no twin, byte for byte, in the other build.


class KernelChange(NamedTuple):
    """Equal figures before and after mean that only the instructions differ."""

    name: str
    arch: Arch | None
    before: KernelFigures | None
    after: KernelFigures | None


class SegmentChange(NamedTuple):
    """Equal figures before and after mean that only the bytes differ."""

    tiles: tuple[int, ...]  # Empty for an ELF file that is on no tile.
    address: int
    before: SegmentFigures | None
    after: SegmentFigures | None


class Difference(NamedTuple):
    images: Sequence[ImageChange]
    kernels: Sequence[KernelChange]
    segments: Sequence[SegmentChange]

    @property
    def is_identical(self) -> bool:
        """The same images, though they may be compressed otherwise."""
        return not (self.kernels or self.segments or any(each.differing for each in self.images))


def change_of(before: object, after: object) -> Change:
    return Change.ADDED if before is None else Change.REMOVED if after is None else Change.CHANGED


class _Build:
    def __init__(self) -> None:
        self.images: dict[tuple[Kind, Arch | None], list[tuple[Image, bytes]]] = defaultdict(list)
        # One name can stand for several kernels, each in its own cubin.
        self.kernels: dict[tuple[str, Arch | None], list[tuple[KernelFigures, int]]]
        self.kernels = defaultdict(list)
        self.spellings: dict[str, str] = {}
        self.segments: dict[tuple[int | None, int], list[tuple[SegmentFigures, bytes]]]
        self.segments = defaultdict(list)

    def add(self, image: Image, content: Bytes, digest: bytes) -> None:
        self.images[image.kind, image.arch].append((image, digest))
        if isinstance(content, bytes) and image.kind is Kind.CUBIN:
            for kernel in image.cubin(content).kernels():
                code = content[kernel.code_offset : kernel.code_offset + kernel.code_size]
                name = stable_symbol(kernel.name)
                self.spellings[name] = kernel.name
                self.kernels[name, image.arch].append((_figures(kernel), crc32(code)))
            return
        for each in image.extents():
            figures = SegmentFigures(each.file_size, each.memory_size, each.flags)
            digest = _digest(content, each.offset, each.offset + each.file_size)
            self.segments[image.tile, each.address].append((figures, digest))

    @property
    def archs(self) -> set[Arch | None]:
        return {arch for _, arch in self.kernels}


def compare(before: Sequence[Image], after: Sequence[Image], progress: Progress) -> Difference:
    old, new = _Build(), _Build()
    images = [*before, *after]
    for count, read in enumerate(ordered_map(_read, images)):
        (old if count < len(before) else new).add(images[count], *read)
        progress(count + 1, len(images))
    return Difference(
        list(_image_changes(old, new)), list(_kernel_changes(old, new)), _segment_changes(old, new)
    )


def _read(image: Image) -> tuple[Bytes, bytes]:
    content = image.read() if image.kind is Kind.CUBIN else image.content()
    return content, _digest(content, 0, len(content))


def _digest(data: Bytes, start: int, end: int) -> bytes:
    digest = sha256()
    for offset in range(start, end, CHUNK_BYTES):
        digest.update(data[offset : min(offset + CHUNK_BYTES, end)])
    return digest.digest()


def _figures(kernel: Kernel) -> KernelFigures:
    return KernelFigures(*(getattr(kernel, name) for name in KernelFigures._fields))


def _rank(arch: Arch | None) -> tuple[int, int]:
    return arch.preference if arch else (0, 0)


def _image_changes(old: _Build, new: _Build) -> Iterator[ImageChange]:
    for key in sorted({*old.images, *new.images}, key=lambda key: (_rank(key[1]), key[0])):
        sides = old.images.get(key, []), new.images.get(key, [])
        before, after = (
            ImageTotals(
                len(side), sum(e.size for e, _ in side), sum(e.stored_size for e, _ in side)
            )
            for side in sides
        )
        was, now = (Counter((image.tile, digest) for image, digest in side) for side in sides)
        differing = max((was - now).total(), (now - was).total())
        if differing or before.stored_size != after.stored_size:
            yield ImageChange(*key, before, after, differing)


def _kernel_changes(old: _Build, new: _Build) -> Iterator[KernelChange]:
    earlier, spellings = old.kernels, old.spellings | new.spellings
    if len(old.archs) == len(new.archs) == 1:  # One target each: compare them, even if they differ.
        (arch,) = new.archs
        earlier = {(name, arch): kernels for (name, _), kernels in old.kernels.items()}
    for key in sorted({*earlier, *new.kernels}, key=lambda key: (_rank(key[1]), key[0])):
        name = spellings[key[0]]
        for before, after in _unmatched(earlier.get(key, []), new.kernels.get(key, [])):
            yield KernelChange(name, key[1], before, after)


def _segment_changes(old: _Build, new: _Build) -> list[SegmentChange]:
    alike: dict[tuple[int, SegmentFigures | None, SegmentFigures | None], list[int]] = {}
    for key in sorted({*old.segments, *new.segments}, key=lambda key: (key[0] or 0, key[1])):
        tile, address = key
        for before, after in _unmatched(old.segments.get(key, []), new.segments.get(key, [])):
            alike.setdefault((address, before, after), []).extend([] if tile is None else [tile])
    return [SegmentChange(tuple(tiles), *change) for change, tiles in alike.items()]


def _unmatched(
    before: Iterable[tuple[Figures, object]], after: Iterable[tuple[Figures, object]]
) -> Iterator[tuple[Figures | None, Figures | None]]:
    """Drop what both sides have, and pair off the figures of the rest."""
    was, now = Counter(before), Counter(after)
    gone, come = ([figures for figures, _ in each.elements()] for each in (was - now, now - was))
    return zip_longest(gone, come)
