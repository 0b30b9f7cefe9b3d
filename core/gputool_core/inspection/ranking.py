"""What takes the room in a build: its largest kernels, templates and libraries."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from gputool_core.binary.image import Image, Kind
from gputool_core.inputs.contents import Contents
from gputool_core.inputs.image_choice import leftover_test
from gputool_core.inspection.libraries import library_name
from gputool_core.inspection.listing import ListedImage
from gputool_core.inspection.savings import Saving, savings_of
from gputool_core.names import short_name, stable_symbol, template_name


class Ranked(NamedTuple):
    name: str
    size: int  # Bytes.
    parts: int  # A kernel's copies, a template's instances or a library's images.


class DebugInformation(NamedTuple):
    """What -lineinfo or -G added to the cubins. Sizes are bytes, decompressed."""

    size: int
    cubins: int  # That have any.
    size_of_all_cubins: int


class Ranking(NamedTuple):
    """Each list is whole, and has the largest first.

    A kernel's size is its machine code in every architecture and copy, decompressed. A library's
    is its images as they are stored.
    """

    kernels: list[Ranked]
    templates: list[Ranked]
    libraries: list[Ranked]
    savings: list[Saving]
    debug: DebugInformation


def rank(files: Sequence[tuple[Contents, Sequence[ListedImage]]]) -> Ranking:
    """Rank the listed images of all the files together. Their kernels must have been read."""
    kernels: dict[str, list[int]] = defaultdict(list)
    libraries: dict[str, list[int]] = defaultdict(list)
    spellings: dict[str, str] = {}
    for contents, listed in files:
        is_leftover = leftover_test(contents.images)
        for image, _, found, _ in listed:
            libraries[_library(contents, image, len(files) > 1)].append(image.stored_size)
            for kernel in () if is_leftover(image) else found or ():
                symbol = spellings.setdefault(stable_symbol(kernel.name), kernel.name)
                kernels[symbol].append(kernel.code_size)
    templates: dict[str, list[int]] = defaultdict(list)
    for symbol, sizes in kernels.items():
        if "<" in short_name(symbol):
            templates[template_name(symbol)].append(sum(sizes))
    chosen = [(contents, [item.image for item in listed]) for contents, listed in files]
    cubins = [item for _, listed in files for item in listed if item.image.kind is Kind.CUBIN]
    debug_sizes = [item.debug_size for item in cubins if item.debug_size]
    debug = DebugInformation(sum(debug_sizes), len(debug_sizes), sum(c.image.size for c in cubins))
    ranked = _ranked(kernels), _ranked(templates), _ranked(libraries)
    return Ranking(*ranked, savings_of(chosen), debug)


def _library(contents: Contents, image: Image, among_files: bool) -> str:
    member = library_name(contents, image)
    return f"{contents.path}({member})" if member and among_files else member or contents.path


def _ranked(sizes: dict[str, list[int]]) -> list[Ranked]:
    entries = (Ranked(name, sum(parts), len(parts)) for name, parts in sizes.items())
    return sorted(entries, key=lambda entry: (-entry.size, entry.name))
