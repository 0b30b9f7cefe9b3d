"""Groups a file's CUDA code into libraries, and each library's into units that need an image."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple, TypeVar

from gputool_core.binary.image import Image, Kind
from gputool_core.errors import InputError
from gputool_core.inputs.contents import Contents
from gputool_core.inputs.formats import Format
from gputool_core.inputs.image_choice import fatbins_of, is_empty
from gputool_core.inputs.ptx_images import ptx_modules
from gputool_core.names import stable_symbol

Code = TypeVar("Code")

# auditwheel's hash, a Python tag, the version after `.so`, and the wheel's own in `NAME-1.0.data`.
_RELEASE_MARKS = re.compile(
    r"-[0-9a-f]{8,32}(?=\.)|\.(?:cpython-|cp3|abi3)[\w-]*|(?<=\.so)[.0-9]+$|-[0-9][\w.+]*(?=\.data/)"
)
_LOOSE_FILES = "the loose cubins and PTX"


class Unit:
    """Variants of the same code, of which a GPU needs one: a fatbin, or a loose kernel's images."""

    def __init__(self, images: Sequence[Image], kernel: str | None = None) -> None:
        self.images, self._kernel = images, kernel

    @cached_property
    def kernels(self) -> list[str]:
        readable = (i for kind in (Kind.CUBIN, Kind.PTX) for i in self.images if i.kind is kind)
        if self._kernel is not None:
            return [self._kernel]
        return next(map(kernel_names, readable), [])


class Library(NamedTuple):
    name: str | None  # The member of a wheel; None for the file itself.
    units: Sequence[Unit]


def libraries_of(contents: Contents) -> list[Library]:
    """Return the file's libraries. A static archive is one, and empty fatbins are left out."""
    units: dict[str | None, list[Unit]] = defaultdict(list)
    loose: dict[str | None, list[Image]] = defaultdict(list)
    for images in fatbins_of(contents.images):
        if not images[0].fatbin:
            for image in images:
                loose[library_name(contents, image)].append(image)
        elif not is_empty(images):
            units[library_name(contents, images[0])].append(Unit(images))
    for name, images in loose.items():
        units[name] += _units_by_kernel(images)
    return [Library(name, found) for name, found in units.items() if found]


def library_name(contents: Contents, image: Image) -> str | None:
    if contents.format not in (Format.WHEEL, Format.TAR, Format.GZIP) or not image.member:
        return None
    if not image.fatbin and not image.section:
        return _LOOSE_FILES
    return image.member.rpartition("(")[0] if image.member.endswith(")") else image.member


def paired_libraries(
    old: Mapping[str | None, Code], new: Mapping[str | None, Code]
) -> Iterator[tuple[str | None, Code | None, Code | None]]:
    """Yield each library's latest name, and what each of two builds has under it.

    Names match exactly, or else without what a release changes. One library each always match.
    """
    is_single = len(old) == len(new) == 1
    renamed: dict[str, tuple[list[str | None], list[str | None]]] = defaultdict(lambda: ([], []))
    for side, names in enumerate((old.keys() - new.keys(), new.keys() - old.keys())):
        for name in names:
            renamed["" if is_single else _RELEASE_MARKS.sub("", name or "")][side].append(name)
    earlier = {now[0]: was[0] for was, now in renamed.values() if len(was) == len(now) == 1}
    for name in sorted({*old, *new} - set(earlier.values()), key=str):
        yield name, old.get(earlier.get(name, name)), new.get(name)


def kernel_names(image: Image) -> list[str]:
    """The symbols of a cubin's or PTX's kernels; none if it cannot be read."""
    with suppress(InputError):
        if image.kind is Kind.CUBIN:
            return [name for _, name, _ in image.cubin().functions(kernels_only=True)]
        if image.kind is Kind.PTX:
            return [name for module in ptx_modules(image) for name in module.kernels]
    return []


def _units_by_kernel(images: Sequence[Image]) -> list[Unit]:
    """Loose images are variants of each other as far as they define the same kernels."""
    if len(images) == 1:
        return [Unit(images)]
    by_kernel: dict[str | None, list[Image]] = defaultdict(list)
    for image in images:
        names: Sequence[str | None] = [*map(stable_symbol, kernel_names(image))]
        for name in names or [None]:
            by_kernel[name].append(image)
    return [Unit(found, name) for name, found in by_kernel.items()]
