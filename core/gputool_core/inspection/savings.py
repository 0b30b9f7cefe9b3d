"""What dropping an architecture, or the unlinked code, would save, and which GPUs would notice."""

import zlib
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from enum import StrEnum
from itertools import accumulate
from statistics import fmean
from typing import NamedTuple

from gputool_core.arch import Arch
from gputool_core.binary.image import Image, Kind
from gputool_core.devices import ARCHITECTURES
from gputool_core.inputs.contents import Contents
from gputool_core.inputs.formats import Format
from gputool_core.inputs.image_choice import best_image, leftover_test
from gputool_core.inspection.libraries import libraries_of

Target = tuple[Arch, Kind]

_SAMPLES, _BLOCK_BYTES = 32, 1 << 18  # A block is eight of deflate's windows.


class Fallback(StrEnum):
    """What a GPU is left with, the worst first."""

    NOTHING = "nothing"
    PTX = "ptx"
    CUBIN = "cubin"


class Saving(NamedTuple):
    target: Target | None  # None for the unlinked code, of every architecture.
    images: int
    stored_size: int
    download_size: int | None  # Estimated, where every file is a wheel.
    fallbacks: dict[Arch, Fallback]  # For each known GPU that runs these images: its worst.


def savings_of(files: Sequence[tuple[Contents, Sequence[Image]]]) -> list[Saving]:
    """Return a saving for each target of the given images and for unlinked code, largest first.

    A target's includes its unlinked images, as a build without that target would have neither.
    """
    groups: dict[Target | None, list[Image]] = defaultdict(list)
    for contents, images in files:
        is_leftover = leftover_test(contents.images)
        for image in images:
            if image.arch:
                groups[image.arch, image.kind].append(image)
            if is_leftover(image):
                groups[None].append(image)
    # Most fatbins of a build have the same targets, and one of each set stands for the rest.
    units = {
        frozenset((image.arch, image.kind) for image in unit.images): unit.images
        for contents, _ in files
        for library in libraries_of(contents)
        for unit in library.units
    }
    is_wheel = all(contents.format is Format.WHEEL for contents, _ in files)
    savings = [
        Saving(
            target,
            len(images),
            sum(image.stored_size for image in images),
            _deflated_size(images) if is_wheel else None,
            _fallbacks(target, units.values()) if target else {},
        )
        for target, images in groups.items()
    ]
    return sorted(savings, key=lambda saving: -saving.stored_size)


def _fallbacks(dropped: Target, units: Iterable[Sequence[Image]]) -> dict[Arch, Fallback]:
    found: dict[Arch, list[Fallback]] = defaultdict(list)
    for images in units:
        kept = [image for image in images if (image.arch, image.kind) != dropped]
        for gpu in (device.arch for device in ARCHITECTURES.values()):
            before, after = best_image(images, gpu), best_image(kept, gpu)
            if before is not after:
                other = Fallback.CUBIN if after and after.kind is Kind.CUBIN else Fallback.PTX
                found[gpu].append(other if after else Fallback.NOTHING)
    return {gpu: min(found[gpu], key=list(Fallback).index) for gpu in sorted(found)}


def _deflated_size(images: Sequence[Image]) -> int:
    """Deflate blocks at evenly spaced bytes of the stored images, as a zip file would them all."""
    ends = list(accumulate(image.stored_size for image in images))
    ratios = []
    for position in range(0, ends[-1], ends[-1] // _SAMPLES + 1):
        index = bisect_right(ends, position)
        image = images[index]
        stored = image.entry.verbatim if image.entry else image.content()
        start = max(position - ends[index] + image.stored_size - _BLOCK_BYTES // 2, 0)
        # An image of a group has no bytes of its own, and the group is compressed already.
        block = stored[start : start + _BLOCK_BYTES] if stored else b""
        ratios.append(min(len(zlib.compress(block)) / len(block), 1) if block else 1)
    return round(ends[-1] * fmean(ratios or [0]))
