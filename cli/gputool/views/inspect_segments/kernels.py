"""The table of kernels and their figures."""

from collections.abc import Iterator, Sequence

from gputool.views.inspect_segments import labels
from gputool.views.page import Heading, Section
from gputool.views.table import Column, Table, figure, numeric
from gputool_core.binary.cuda.cubin import Kernel
from gputool_core.binary.image import Image, Kind
from gputool_core.inspection.listing import ListedImage

FIGURE_COLUMNS = numeric("Registers", "Shared", "Barriers", "Stack", "Code")


def kernel_sections(listed: Sequence[ListedImage], is_capped: bool) -> Iterator[Section]:
    cubins = [(item.image, item.kernels) for item in listed if item.kernels]
    found = [(image, kernel) for image, kernels in cubins for kernel in kernels]
    shown, rest = labels.first_rows(
        found, is_capped, "these use the most registers. Pipe the output to see all"
    )
    if rest:
        yield [_table(sorted(found, key=lambda pair: -(pair[1].registers or 0))[: len(shown)])]
    elif len({image.arch for image, _ in cubins}) < len(cubins):
        # The architecture no longer tells where a kernel is from.
        for image, kernels in cubins:
            yield [Heading(image.name)]
            yield [_table([(image, kernel) for kernel in kernels])]
    else:
        yield [_table(found) if found else "No kernels in machine code."]
    yield [*rest, *_notes(listed)]


def _table(kernels: Sequence[tuple[Image, Kernel]]) -> Table:
    rows = []
    names = labels.kernel_names(kernel.name for _, kernel in kernels)
    for name, (image, kernel) in zip(names, kernels, strict=True):
        figures = kernel.static_smem, kernel.barriers, kernel.stack, kernel.code_size
        rows.append([name, str(image.arch or "-"), *map(figure, (kernel.registers, *figures))])
    return Table([Column("Kernel", folds=True), Column("Arch"), *FIGURE_COLUMNS], rows)


def _notes(listed: Sequence[ListedImage]) -> Iterator[str]:
    kernels = [kernel for item in listed for kernel in item.kernels or ()]
    if kernels:
        yield "Figures are the cubins' own, in bytes. Shared is static, without the reserved 1 KiB."
    if any(kernel.stack is None for kernel in kernels):
        yield "A stack of ? is not known: the kernel recurses, or its calls await linking."
    if any(kernel.awaits_linking for kernel in kernels):
        yield "Some code is relocatable, and linking may add its callees' figures to these."
    if any(item.image.kind is Kind.PTX for item in listed):
        yield "PTX has no such figures until it is assembled; `gputool occupancy` does that."
