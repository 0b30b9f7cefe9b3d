"""The table of kernels and their figures."""

from collections.abc import Iterator, Sequence

from gputool.views.modules import wording
from gputool.views.page import Section
from gputool.views.table import Column, Table
from gputool_core.binary.image import Kind
from gputool_core.module.selection import Listed
from gputool_core.names import short_name

FIGURE_HEADINGS = ("Registers", "Shared", "Barriers", "Stack", "Code")


def kernel_sections(listed: Sequence[Listed], is_capped: bool) -> Iterator[Section]:
    found = [(each.image, kernel) for each in listed for kernel in each.kernels or ()]
    shown, rest = wording.first_rows(
        found, is_capped, "these use the most registers. Pipe the output to see all"
    )
    if rest:
        shown = sorted(found, key=lambda each: -(each[1].registers or 0))[: len(shown)]
    # The architecture is enough to tell where a kernel is from, unless two cubins share one.
    cubins = {image.name: image.arch for image, _ in found}
    names_images = len(set(cubins.values())) < len(cubins)
    columns = [
        Column("Kernel", folds=True),
        Column("Arch"),
        *(Column(heading, numeric=True) for heading in FIGURE_HEADINGS),
    ]
    if names_images and not is_capped:
        columns.append(Column("Image", folds=True))
    rows = [
        [
            short_name(each.name),
            str(image.arch or "-"),
            *map(
                wording.figure,
                (each.registers, each.static_smem, each.barriers, each.stack, each.code_size),
            ),
            image.name,
        ][: len(columns)]
        for image, each in shown
    ]
    yield [Table(columns, rows) if rows else "No kernels in machine code."]
    yield [*rest, *_notes(listed)]


def _notes(listed: Sequence[Listed]) -> Iterator[str]:
    kernels = [kernel for each in listed for kernel in each.kernels or ()]
    if kernels:
        yield "Figures are the cubins' own, in bytes. Shared is static, without the reserved 1 KiB."
    if any(each.stack is None for each in kernels):
        yield "A stack of ? is not known: the kernel recurses, or its calls await linking."
    if any(each.awaits_linking for each in kernels):
        yield "Some code is relocatable, and linking may add its callees' figures to these."
    if any(each.image.kind is Kind.PTX for each in listed):
        yield "PTX has no such figures until it is assembled; `gputool occupancy` does that."
