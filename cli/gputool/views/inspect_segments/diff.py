"""A comparison of two builds, as tables and as records."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from gputool.views.inspect_segments import labels
from gputool.views.inspect_segments.kernels import FIGURE_HEADINGS
from gputool.views.page import Heading, Section
from gputool.views.report import CsvRows
from gputool.views.table import Column, Table
from gputool_core.binary.tiles import format_tiles
from gputool_core.inspection.diff import (
    BuildDiff,
    ChangeKind,
    ImageDiff,
    KernelDiff,
    SegmentDiff,
    change_of,
)
from gputool_core.module.parts import format_flags
from gputool_core.names import short_name

_PIPE_IT = "pipe the output to see all"


def diff_sections(diff: BuildDiff, is_capped: bool) -> Iterator[Section]:
    before, after, images, kernels, segments = diff
    yield [Heading(f"From {before.path} to {after.path}")]
    facts = [f"File size: {_step(before.size, after.size)} bytes ({after.size - before.size:+,})"]
    facts += [f"{k.title()}: {old} -> {new}" for k, (old, new) in diff.settings.items()]
    if diff.is_identical:
        facts.append("The device code is identical.")
    if kernels:
        counts = Counter(change_of(kernel.before, kernel.after) for kernel in kernels)
        facts.append("Kernels: " + ", ".join(f"{counts[kind]:,} {kind}" for kind in ChangeKind))
    yield facts
    if images:
        headings = ("Images", "Differing", "Size", "Stored")
        columns = [Column("Arch"), Column("Kind"), *(Column(h, numeric=True) for h in headings)]
        yield [Table(columns, [*map(_image_row, images)])]
    if kernels:
        # Those whose figures moved come before those whose instructions alone did.
        ranked = sorted(kernels, key=lambda change: change.before == change.after)
        shown, rest = labels.first_rows(ranked, is_capped, _PIPE_IT)
        columns = [Column("Kernel", folds=True), Column("Arch"), Column("Change")]
        columns += [Column(heading, numeric=True) for heading in FIGURE_HEADINGS]
        yield [Table(columns, [*map(_kernel_row, shown)])]
        yield rest
    if segments:
        rows, rest = labels.first_rows([*map(_segment_row, segments)], is_capped, _PIPE_IT)
        sizes = [Column(heading, numeric=True) for heading in ("File size", "Memory size")]
        columns = [Column("Tiles"), Column("Address", True), Column("Change"), *sizes]
        yield [Table([*columns, Column("Flags")], rows)]
        yield rest


def diff_object(diff: BuildDiff) -> dict[str, object]:
    before, after, images, kernels, segments = diff
    return {
        "before": {"path": before.path, "size": before.size},
        "after": {"path": after.path, "size": after.size},
        "identical": diff.is_identical and not diff.settings,
        "settings": {k: {"before": old, "after": new} for k, (old, new) in diff.settings.items()},
        "images": [
            {
                "kind": image.kind,
                "arch": image.arch and str(image.arch),
                "differing": image.differing,
                **_sides(image),
            }
            for image in images
        ],
        "kernels": [
            {"name": kernel.name, "arch": kernel.arch and str(kernel.arch), **_sides(kernel)}
            for kernel in kernels
        ],
        "segments": [
            {"tiles": segment.tiles, "address": segment.address, **_sides(segment)}
            for segment in segments
        ],
    }


def diff_rows(diff: BuildDiff) -> CsvRows:
    """A row for each figure of each change."""
    _, _, images, kernels, segments = diff
    rows: list[list[object]] = []

    def add(what: str, name: str, where: str, change: ImageDiff | KernelDiff | SegmentDiff) -> None:
        old, new = (side._asdict() if side else {} for side in (change.before, change.after))
        rows.extend(
            [what, name, where, _change(change), field, old.get(field), new.get(field)]
            for field in old or new
        )

    for image in images:
        add("images", image.kind, str(image.arch or ""), image)
    for kernel in kernels:
        add("kernel", kernel.name, str(kernel.arch or ""), kernel)
    for segment in segments:
        add("segment", f"{segment.address:#x}", ",".join(map(str, segment.tiles)), segment)
    return (("what", "name", "where", "change", "figure", "before", "after"), rows)


def _change(change: ImageDiff | KernelDiff | SegmentDiff) -> ChangeKind:
    if isinstance(change, ImageDiff):
        return change_of(change.before.images or None, change.after.images or None)
    return change_of(change.before, change.after)


def _sides(change: ImageDiff | KernelDiff | SegmentDiff) -> dict[str, object]:
    before, after = (side and side._asdict() for side in (change.before, change.after))
    return {"change": _change(change), "before": before, "after": after}


def _step(old: int | None, new: int | None, say: Callable[[int], str] = labels.figure) -> str:
    first, second = ("?" if value is None else say(value) for value in (old, new))
    return first if old == new else f"{first} -> {second}"


def _steps(before: Sequence[int | None] | None, after: Sequence[int | None] | None) -> list[str]:
    return [*map(_step, before or after or (), after or before or ())]


def _image_row(change: ImageDiff) -> list[str]:
    images, size, stored = _steps(change.before, change.after)
    return [str(change.arch or "-"), change.kind, images, f"{change.differing:,}", size, stored]


def _kernel_row(change: KernelDiff) -> list[str]:
    what = "code only" if change.before == change.after else _change(change)
    figures = _steps(change.before, change.after)
    return [short_name(change.name), str(change.arch or "-"), what, *figures]


def _segment_row(change: SegmentDiff) -> list[str]:
    what = "bytes only" if change.before == change.after else _change(change)
    flags = [side.flags for side in (change.before, change.after) if side]
    return [
        format_tiles(change.tiles) or "-",
        f"{change.address:#x}",
        what,
        *_steps(change.before, change.after)[:2],
        _step(flags[0], flags[-1], format_flags),
    ]
