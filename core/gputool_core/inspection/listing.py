"""Narrows a listing to some tiles or architectures, and reads the figures that it asks for."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

from gputool_core.arch import Arch
from gputool_core.binary.cuda.cubin import Kernel
from gputool_core.binary.elf import Extent
from gputool_core.binary.image import Image, Kind
from gputool_core.binary.naming import UniqueNames
from gputool_core.binary.parallel import TASK_BYTES, batched, ordered_map
from gputool_core.binary.tiles import name_tiles
from gputool_core.devices import find_device
from gputool_core.errors import GputoolError, RuleError
from gputool_core.inputs.contents import Contents
from gputool_core.inputs.formats import Format
from gputool_core.names import listed
from gputool_core.progress import Progress


class ListedImage(NamedTuple):
    """An image, with the figures that were read for it; None for those that were not."""

    image: Image
    segments: Sequence[Extent] | None
    kernels: Sequence[Kernel] | None
    debug_size: int = 0  # Of a cubin whose kernels were read: its line and debug information.


class ImageFilter(NamedTuple):
    tiles: Collection[int] | None = None
    archs: Sequence[str] = ()

    def apply(self, files: Sequence[Contents], rename: bool = False) -> list[list[Image]]:
        """Each file's chosen images. With `rename`, their names differ across the files too."""
        everything = [image for file in files for image in file.images]
        present = {image.arch for image in everything if image.arch}
        archs = [_find_arch(name, present) for name in self.archs]
        names = UniqueNames()
        chosen = []
        for file in files:
            images = file.images
            if rename:
                images = [image.named(names.claim(image.name)) for image in images]
            chosen.append([image for image in images if self._keeps(image, archs)])
        if files and (self.tiles is not None or archs) and not any(chosen):
            raise GputoolError(self._nothing_matches(everything, archs, present))
        return chosen

    def _keeps(self, image: Image, archs: Sequence[Arch]) -> bool:
        if self.tiles is None and not archs:
            return True
        built = image.arch and image.arch.renumbered
        return image.tile in (self.tiles or ()) or any(
            built and built.number == arch.number and arch.suffix in ("", built.suffix)
            for arch in archs
        )

    def _nothing_matches(self, images: list[Image], archs: list[Arch], present: set[Arch]) -> str:
        wanted = [*map(str, archs), *([name_tiles(self.tiles)] if self.tiles else [])]
        tiles = {image.tile for image in images if image.tile is not None}
        offered = [str(built) for built in sorted(present)]
        offered += [name_tiles(tiles)] if tiles else []
        others = f"there are images for {listed(offered, 20)}" if offered else "none names either"
        return f"no image is built for {' or '.join(wanted)}; {others}"


def list_images(
    contents: Contents,
    images: Sequence[Image],
    *,
    segments: bool,
    loadable_only: bool,
    kernels: bool,
    progress: Progress,
) -> Iterator[ListedImage]:
    """Yield each image with its figures. Segments that need no decompression are always given."""
    is_plain = contents.format in (Format.MODULE, Format.CUBIN)

    def unpack(batch: Sequence[Image]) -> list[bytes | None]:
        return [image.read() if is_needed(image) else None for image in batch]

    def is_needed(image: Image) -> bool:
        return image.kind is Kind.CUBIN and (kernels or (segments and image.known_extents is None))

    unpacked: Iterable[bytes | None] = [None] * len(images)
    if kernels or segments:
        batches = batched(images, lambda image: image.size if is_needed(image) else 0, TASK_BYTES)
        unpacked = chain.from_iterable(ordered_map(unpack, batches))
    for count, (image, data) in enumerate(zip(images, unpacked, strict=True), 1):
        cubin = None if data is None else image.cubin(data)
        extents = None
        if segments or is_plain or image.kind in (Kind.ELF, Kind.RAW, Kind.AMDGPU):
            extents = cubin.elf.extents() if cubin else image.extents()
            if loadable_only:
                extents = tuple(extent for extent in extents if extent.file_size)
        if kernels and cubin:
            yield ListedImage(image, extents, cubin.kernels(), cubin.debug_size())
        else:
            yield ListedImage(image, extents, () if kernels else None)
        if cubin:
            progress(count, len(images))


def _find_arch(name: str, present: set[Arch]) -> Arch:
    """A known device, or any architecture that the files have."""
    with suppress(RuleError):
        arch = Arch.parse(name)
        if any(built.renumbered.number == arch.number for built in present):
            return arch
    return find_device(name).arch
