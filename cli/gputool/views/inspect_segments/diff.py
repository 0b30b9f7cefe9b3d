"""A comparison of two builds, as tables and as records."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from gputool.views.inspect_segments import labels
from gputool.views.inspect_segments.kernels import FIGURE_COLUMNS
from gputool.views.page import Heading, Section
from gputool.views.report import CsvRows
from gputool.views.table import Column, Table, figure, numeric
from gputool_core.binary.tiles import format_tiles
from gputool_core.inspection.diff import (
    BuildDiff,
    ChangeKind,
    ImageDiff,
    KernelDiff,
    LibraryDiff,
    SegmentDiff,
    change_of,
)
from gputool_core.module.parts import format_flags
from gputool_core.quantities import size_text

Change = LibraryDiff | ImageDiff | KernelDiff | SegmentDiff

_KERNEL_COUNTS = ("added_kernels", "removed_kernels", "changed_kernels", "code_only_kernels")
_LEAST_ROWS = 3  # Of each library, where rows are capped.
_PIPE_IT = "pipe the output to see all"


def diff_sections(diff: BuildDiff, is_capped: bool) -> Iterator[Section]:
    before, after, images, kernels, segments, libraries = diff
    yield [Heading(f"From {before.path} to {after.path}")]
    facts = [f"File size: {_step(before.size, after.size)} bytes ({after.size - before.size:+,})"]
    facts += [f"{k.title()}: {old} -> {new}" for k, (old, new) in diff.settings.items()]
    if diff.is_identical:
        facts.append("The device code is identical.")
    if kernels and not libraries:
        counts = Counter(change_of(kernel.before, kernel.after) for kernel in kernels)
        facts.append("Kernels: " + ", ".join(f"{counts[kind]:,} {kind}" for kind in ChangeKind))
    yield facts
    yield from _library_summary(libraries)
    if images:
        totals = numeric("Images", "Differing", "Size", "Stored")
        columns = [Column("Arch"), Column("Kind"), *totals]
        yield [Table(columns, [_image_row(image, is_rounded=bool(libraries)) for image in images])]
    if libraries:
        yield from _kernels_by_library(diff, is_capped)
    elif kernels:
        shown, rest = labels.first_rows(_figures_first(kernels), is_capped, _PIPE_IT)
        yield [_kernel_table(shown)]
        yield rest
    if segments:
        rows, rest = labels.first_rows([*map(_segment_row, segments)], is_capped, _PIPE_IT)
        sizes = numeric("File size", "Memory size")
        columns = [Column("Tiles"), Column("Address", True), Column("Change"), *sizes]
        yield [Table([*columns, Column("Flags")], rows)]
        yield rest


def _library_summary(libraries: Sequence[LibraryDiff]) -> Iterator[Section]:
    moved = [lib for lib in libraries if not lib.is_identical]
    if not moved:
        return
    headings = ("Stored", "Growth", "Added", "Removed", "Changed", "Code")
    columns = [Column("Library", folds=True), *numeric(*headings)]
    folders = {library.name[: library.name.rfind("/") + 1] for library in moved}
    folder = folders.pop() if len(folders) == 1 else ""
    yield [Table(columns, [_library_row(library, folder) for library in moved])]
    notes = ["The last four count kernels by name. Under Code, only the instructions differ."]
    notes += [f"The libraries are in {folder}."] if folder else []
    by_step: dict[str, list[str]] = defaultdict(list)
    for library in (lib for lib in moved if _change(lib) is ChangeKind.CHANGED):
        steps = {"added to": library.added_archs, "dropped from": library.dropped_archs}
        for verb, archs in steps.items():
            if archs:
                step = f"{', '.join(map(str, archs))} {verb}"
                by_step[step].append(library.name.removeprefix(folder))
    notes += [f"{step} {', '.join(names)}." for step, names in by_step.items()]
    if same := len(libraries) - len(moved):
        notes.append(f"Identical libraries: {same:,}.")
    yield notes


def _library_row(library: LibraryDiff, folder: str) -> list[str]:
    change, growth = _change(library), library.after.stored_size - library.before.stored_size
    sizes = library.before if change is ChangeKind.REMOVED else library.after
    step = ("+" if growth > 0 else "") + size_text(growth)
    counts = (f"{getattr(library, name):,}" for name in _KERNEL_COUNTS)
    shown = step if change is ChangeKind.CHANGED else change
    return [library.name.removeprefix(folder), size_text(sizes.stored_size), shown, *counts]


def _kernels_by_library(diff: BuildDiff, is_capped: bool) -> Iterator[Section]:
    """The summary has told of whole libraries and architectures, so their kernels are left out."""
    told = {
        library.name: {*library.added_archs, *library.dropped_archs} for library in diff.libraries
    }
    by_library: dict[str, list[KernelDiff]] = defaultdict(list)
    for kernel in diff.kernels:
        if (kernel.before and kernel.after) or kernel.arch not in told[kernel.library or ""]:
            by_library[kernel.library or ""].append(kernel)
    for name, kernels in by_library.items():
        most = max(labels.MOST_ROWS // len(by_library), _LEAST_ROWS) if is_capped else len(kernels)
        yield [Heading(name), _kernel_table(_figures_first(kernels)[:most])]
        yield [f"{len(kernels) - most:,} more rows; {_PIPE_IT}."] if len(kernels) > most else []


def _figures_first(kernels: Sequence[KernelDiff]) -> list[KernelDiff]:
    """Those whose figures moved, then those that came or went, then the rest."""
    return sorted(kernels, key=lambda k: (k.before == k.after, not (k.before and k.after)))


def _kernel_table(kernels: Sequence[KernelDiff]) -> Table:
    columns = [Column("Kernel", folds=True), Column("Arch"), Column("Change"), *FIGURE_COLUMNS]
    names = labels.kernel_names(kernel.name for kernel in kernels)
    return Table(columns, [*map(_kernel_row, names, kernels)])


def diff_object(diff: BuildDiff) -> dict[str, object]:
    before, after, images, kernels, segments, libraries = diff
    return {
        "before": {"path": before.path, "size": before.size},
        "after": {"path": after.path, "size": after.size},
        "identical": diff.is_identical and not diff.settings,
        "settings": {k: {"before": old, "after": new} for k, (old, new) in diff.settings.items()},
        "libraries": [
            {
                "name": library.name,
                "differing": library.differing,
                "added_archs": [*map(str, library.added_archs)],
                "dropped_archs": [*map(str, library.dropped_archs)],
                **{name: getattr(library, name) for name in _KERNEL_COUNTS},
                **_sides(library),
                **({"change": "identical"} if library.is_identical else {}),
            }
            for library in libraries
        ],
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
            {
                "name": kernel.name,
                "library": kernel.library,
                "arch": kernel.arch and str(kernel.arch),
                **_sides(kernel),
            }
            for kernel in kernels
        ],
        "segments": [
            {"tiles": segment.tiles, "address": segment.address, **_sides(segment)}
            for segment in segments
        ],
    }


def diff_rows(diff: BuildDiff) -> CsvRows:
    """A row for each figure of each change."""
    _, _, images, kernels, segments, libraries = diff
    rows: list[list[object]] = []

    def add(what: str, name: str, where: str, change: Change) -> None:
        library = change.library if isinstance(change, KernelDiff) else None
        old, new = (side._asdict() if side else {} for side in (change.before, change.after))
        rows.extend(
            [what, name, where, _change(change), field, old.get(field), new.get(field), library]
            for field in old or new
        )

    for library in (library for library in libraries if not library.is_identical):
        add("library", library.name, "", library)
    for image in images:
        add("images", image.kind, str(image.arch or ""), image)
    for kernel in kernels:
        add("kernel", kernel.name, str(kernel.arch or ""), kernel)
    for segment in segments:
        add("segment", f"{segment.address:#x}", ",".join(map(str, segment.tiles)), segment)
    return (("what", "name", "where", "change", "figure", "before", "after", "library"), rows)


def _change(change: Change) -> ChangeKind:
    if isinstance(change, ImageDiff | LibraryDiff):
        return change_of(change.before.images or None, change.after.images or None)
    return change_of(change.before, change.after)


def _sides(change: Change) -> dict[str, object]:
    before, after = (side and side._asdict() for side in (change.before, change.after))
    return {"change": _change(change), "before": before, "after": after}


def _step(old: int | None, new: int | None, say: Callable[[int], str] = figure) -> str:
    first, second = ("?" if value is None else say(value) for value in (old, new))
    return first if old == new else f"{first} -> {second}"


def _steps(before: Sequence[int | None] | None, after: Sequence[int | None] | None) -> list[str]:
    return [*map(_step, before or after or (), after or before or ())]


def _image_row(change: ImageDiff, is_rounded: bool) -> list[str]:
    """A wheel's sizes, to the byte, would not fit 80 columns."""
    images, size, stored = _steps(change.before, change.after)
    if is_rounded:
        size, stored = map(partial(_step, say=size_text), change.before[1:], change.after[1:])
    return [str(change.arch or "-"), change.kind, images, f"{change.differing:,}", size, stored]


def _kernel_row(name: str, change: KernelDiff) -> list[str]:
    what = "code only" if change.before == change.after else _change(change)
    figures = _steps(change.before, change.after)
    return [name, str(change.arch or "-"), what, *figures]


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
