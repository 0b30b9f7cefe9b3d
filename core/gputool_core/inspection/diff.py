"""What changed between two builds. Kernels match by library and name, segments by address."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from enum import StrEnum
from itertools import chain, zip_longest
from operator import attrgetter
from typing import NamedTuple, TypeVar
from zlib import crc32

from gputool_core.arch import Arch
from gputool_core.binary.image import Image, Kind
from gputool_core.binary.parallel import ordered_map
from gputool_core.binary.region import Region
from gputool_core.binary.storage import Bytes, digest_of
from gputool_core.inputs.contents import Contents
from gputool_core.inputs.image_choice import leftover_test
from gputool_core.inspection.libraries import library_name, paired_libraries
from gputool_core.inspection.listing import ImageFilter
from gputool_core.names import stable_symbol
from gputool_core.progress import Progress


class ChangeKind(StrEnum):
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


class ImageDiff(NamedTuple):
    """The images of one kind and architecture, taken together."""

    kind: Kind
    arch: Arch | None
    before: ImageTotals
    after: ImageTotals
    differing: int  # How many have no twin, byte for byte, in the other build.


class KernelDiff(NamedTuple):
    """Equal figures before and after mean that only the instructions differ."""

    name: str
    arch: Arch | None
    before: KernelFigures | None
    after: KernelFigures | None
    library: str | None = None  # A wheel's member.


class LibraryDiff(NamedTuple):
    """One library of a wheel. Kernels are counted by name, however many builds of each it has."""

    name: str
    before: ImageTotals
    after: ImageTotals
    differing: int  # Images with no twin, byte for byte, in the other build.
    added_archs: Sequence[Arch]
    dropped_archs: Sequence[Arch]
    added_kernels: int
    removed_kernels: int
    changed_kernels: int  # In a figure, on an architecture that both builds have.
    code_only_kernels: int  # In their instructions alone.

    @property
    def is_identical(self) -> bool:
        return not self.differing and self.before == self.after


class SegmentDiff(NamedTuple):
    """Equal figures before and after mean that only the bytes differ."""

    tiles: tuple[int, ...]  # Empty for an ELF file that is on no tile.
    address: int
    before: SegmentFigures | None
    after: SegmentFigures | None


class BuildDiff(NamedTuple):
    before: Contents
    after: Contents
    images: Sequence[ImageDiff]
    kernels: Sequence[KernelDiff]
    segments: Sequence[SegmentDiff]
    libraries: Sequence[LibraryDiff]  # Unless neither file is a wheel or the like.

    @property
    def is_identical(self) -> bool:
        """The same images, though they may be compressed otherwise."""
        totals: list[ImageDiff | LibraryDiff] = [*self.images, *self.libraries]
        return not (self.kernels or self.segments or any(diff.differing for diff in totals))

    @property
    def settings(self) -> dict[str, tuple[str | None, str | None]]:
        """A module's target and toolchain, where they differ."""
        if not (self.before.module and self.after.module):
            return {}
        old, new = self.before.module.index, self.after.module.index
        both = {"target": (old.target, new.target), "toolchain": (old.toolchain, new.toolchain)}
        return {name: pair for name, pair in both.items() if pair[0] != pair[1]}


def change_of(before: object, after: object) -> ChangeKind:
    if before is None:
        return ChangeKind.ADDED
    return ChangeKind.REMOVED if after is None else ChangeKind.CHANGED


class _Build:
    """The code of one library, or of a whole file."""

    def __init__(self) -> None:
        self.images: dict[tuple[Kind, Arch | None], list[tuple[Image, str]]] = defaultdict(list)
        # One name can stand for several kernels, each in its own cubin. Equal copies count once.
        self.kernels: dict[tuple[str, Arch | None], dict[tuple[KernelFigures, int], None]]
        self.kernels = defaultdict(dict)
        self.spellings: dict[str, str] = {}
        self.segments: dict[tuple[int | None, int], list[tuple[SegmentFigures, str]]]
        self.segments = defaultdict(list)

    def add_kernels(self, image: Image, content: bytes) -> None:
        for kernel in image.cubin(content).kernels():
            code = content[kernel.code_offset : kernel.code_offset + kernel.code_size]
            figures = KernelFigures(*attrgetter(*KernelFigures._fields)(kernel))
            name = stable_symbol(kernel.name)
            self.spellings[name] = kernel.name
            self.kernels[name, image.arch][figures, crc32(code)] = None

    def add_segments(self, image: Image, content: Bytes) -> None:
        for address, file_size, memory_size, flags, offset in image.extents():
            sizes = SegmentFigures(file_size, memory_size, flags)
            data = Region(content, image.source).part(offset, file_size, "a segment")
            self.segments[image.tile, address].append((sizes, digest_of(data)))

    @property
    def archs(self) -> set[Arch | None]:
        return {arch for _, arch in self.kernels}


class _File:
    def __init__(self, contents: Contents) -> None:
        self._contents, self._is_leftover = contents, leftover_test(contents.images)
        self.whole = _Build()
        self.libraries: dict[str | None, _Build] = defaultdict(_Build)

    def add(self, image: Image, content: Bytes, digest: str) -> None:
        library = self.libraries[library_name(self._contents, image)]
        for build in (self.whole, library):
            build.images[image.kind, image.arch].append((image, digest))
        if not (isinstance(content, bytes) and image.kind is Kind.CUBIN):
            self.whole.add_segments(image, content)
        elif not self._is_leftover(image):
            library.add_kernels(image, content)


def compare_builds(
    before: Contents, after: Contents, image_filter: ImageFilter, progress: Progress
) -> BuildDiff:
    """Compare the images that the filter keeps. Raises BinaryError if one is damaged."""
    old, new = _File(before), _File(after)
    old_images, new_images = image_filter.apply([before, after])
    images = [*old_images, *new_images]
    for count, read in enumerate(ordered_map(_read, images)):
        (old if count < len(old_images) else new).add(images[count], *read)
        progress(count + 1, len(images))
    kernels: list[KernelDiff] = []
    libraries = []
    for name, was, now in paired_libraries(old.libraries, new.libraries):
        builds = was or _Build(), now or _Build()
        changes = [*_kernel_changes(*builds, name)]
        kernels += changes
        if name:
            libraries.append(_library_change(name, *builds, changes))
    wholes = old.whole, new.whole
    totals = [*_image_changes(*wholes)]
    return BuildDiff(before, after, totals, kernels, _segment_changes(*wholes), libraries)


def _read(image: Image) -> tuple[Bytes, str]:
    content = image.read() if image.kind is Kind.CUBIN else image.content()
    return content, digest_of(content)


def _image_changes(old: _Build, new: _Build) -> Iterator[ImageDiff]:
    for key in sorted({*old.images, *new.images}, key=lambda key: (key[1] or Arch(0), key[0])):
        before, after, differing = _compared(old.images.get(key, []), new.images.get(key, []))
        if differing or before.stored_size != after.stored_size:
            yield ImageDiff(*key, before, after, differing)


def _compared(*sides: Sequence[tuple[Image, str]]) -> tuple[ImageTotals, ImageTotals, int]:
    """Both sides' totals, and how many images have no twin."""
    before, after = (
        ImageTotals(
            len(side),
            sum(image.size for image, _ in side),
            sum(image.stored_size for image, _ in side),
        )
        for side in sides
    )
    was, now = (Counter((image.tile, digest) for image, digest in side) for side in sides)
    return before, after, max((was - now).total(), (now - was).total())


def _kernel_changes(old: _Build, new: _Build, library: str | None) -> Iterator[KernelDiff]:
    earlier, spellings = old.kernels, old.spellings | new.spellings
    if len(old.archs) == len(new.archs) == 1:  # One target each: compare them, even if they differ.
        (arch,) = new.archs
        earlier = {(name, arch): kernels for (name, _), kernels in old.kernels.items()}
    for key in sorted({*earlier, *new.kernels}, key=lambda key: (key[1] or Arch(0), key[0])):
        name = spellings[key[0]]
        for before, after in _unmatched([*earlier.get(key, ())], [*new.kernels.get(key, ())]):
            yield KernelDiff(name, key[1], before, after, library)


def _library_change(name: str, old: _Build, new: _Build, kernels: list[KernelDiff]) -> LibraryDiff:
    images = ([*chain.from_iterable(build.images.values())] for build in (old, new))
    old_archs, new_archs = ({arch for _, arch in build.images if arch} for build in (old, new))
    in_both = old.spellings.keys() & new.spellings.keys()
    # A kernel is not changed by being built for one architecture more, or one fewer.
    touched = [
        (stable_symbol(kernel.name), kernel.before != kernel.after)
        for kernel in kernels
        if (kernel.before and kernel.after) or kernel.arch in old_archs & new_archs
    ]
    changed = {symbol for symbol, in_a_figure in touched if in_a_figure} & in_both
    return LibraryDiff(
        name,
        *_compared(*images),
        added_archs=sorted(new_archs - old_archs),
        dropped_archs=sorted(old_archs - new_archs),
        added_kernels=len(new.spellings) - len(in_both),
        removed_kernels=len(old.spellings) - len(in_both),
        changed_kernels=len(changed),
        code_only_kernels=len({symbol for symbol, _ in touched} & in_both - changed),
    )


def _segment_changes(old: _Build, new: _Build) -> list[SegmentDiff]:
    alike: dict[tuple[int, SegmentFigures | None, SegmentFigures | None], list[int]] = {}
    for key in sorted({*old.segments, *new.segments}, key=lambda key: (key[0] or 0, key[1])):
        tile, address = key
        for before, after in _unmatched(old.segments.get(key, []), new.segments.get(key, [])):
            alike.setdefault((address, before, after), []).extend([] if tile is None else [tile])
    return [SegmentDiff(tuple(tiles), *change) for change, tiles in alike.items()]


def _unmatched(
    before: Iterable[tuple[Figures, object]], after: Iterable[tuple[Figures, object]]
) -> Iterator[tuple[Figures | None, Figures | None]]:
    """Drop what both sides have, and pair off the figures of the rest."""
    was, now = Counter(before), Counter(after)
    gone, come = ([figures for figures, _ in side.elements()] for side in (was - now, now - was))
    return zip_longest(gone, come)
