"""The largest parts of a build, and what could be dropped, as tables and as records."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from gputool.views.inspect_segments import labels
from gputool.views.page import Heading, Section
from gputool.views.report import CsvRows
from gputool.views.table import Column, Table, numeric
from gputool_core.binary.image import Kind
from gputool_core.inspection.ranking import Ranked, Ranking
from gputool_core.inspection.savings import Fallback, Saving
from gputool_core.quantities import counted, size_text

_EFFECTS = {
    Fallback.NOTHING: "no code for {}",
    Fallback.PTX: "PTX for {}",
    Fallback.CUBIN: "another cubin for {}",
}


def ranking_sections(ranking: Ranking, top: int) -> Iterator[Section]:
    kernels, templates, libraries, savings, debug = ranking
    code, stored = (sum(entry.size for entry in entries) for entries in (kernels, libraries))
    yield from _ranked(("Kernel", "Copies", "Code"), kernels, top, code, labels.kernel_names)
    yield from _ranked(("Template", "Instances", "Code"), templates, top, code)
    if len(libraries) > 1:
        yield from _ranked(("Library", "Images", "Stored"), libraries, top, stored)
    if savings:
        yield [Heading("What dropping each would save"), _savings_table(savings, stored)]
    if debug.size:
        share = _share(debug.size, debug.size_of_all_cubins)
        yield [
            f"Line and debug information is {size_text(debug.size)} in "
            f"{counted(debug.cubins, 'cubin')}: {share} of all cubins' bytes, decompressed. "
            "To drop it, build without -lineinfo and -G."
        ]
    yield list(_notes(ranking))


def _ranked(
    headings: tuple[str, str, str],
    entries: Sequence[Ranked],
    top: int,
    total: int,
    spell: Callable[[Iterable[str]], list[str]] = list,
) -> Iterator[Section]:
    noun, *figures = headings
    columns = [Column(noun, folds=True), *numeric(*figures, "Share")]
    names = spell(entry.name for entry in entries[:top])
    rows = [
        [name, f"{parts:,}", size_text(size), _share(size, total)]
        for name, (_, size, parts) in zip(names, entries, strict=False)
    ]
    if rows:
        title = f"By {noun.lower()}: the largest {len(rows):,} of {len(entries):,}"
        yield [Heading(title), Table(columns, rows)]


def _savings_table(savings: Sequence[Saving], total: int) -> Table:
    is_wheel = savings[0].download_size is not None
    figures = ["Stored", "Share", *["Download"] * is_wheel]
    rows = [
        [
            _dropped(saving),
            size_text(saving.stored_size),
            _share(saving.stored_size, total),
            *[f"~{size_text(saving.download_size or 0)}"] * is_wheel,
            _effect(saving),
        ]
        for saving in savings
    ]
    return Table([Column("Drop"), *numeric(*figures), Column("Leaves", folds=True)], rows)


def _dropped(saving: Saving) -> str:
    return "{} {}".format(*saving.target) if saving.target else "unlinked"


def _effect(saving: Saving) -> str:
    if saving.target is None:
        return "nothing for nvlink to link against; the driver uses the linked code"
    kind = saving.target[1]
    if kind not in (Kind.CUBIN, Kind.PTX):
        return "not judged"
    effects = []
    for fallback, sentence in _EFFECTS.items():
        if gpus := [str(gpu) for gpu, left in saving.fallbacks.items() if left is fallback]:
            effects.append(sentence.format(", ".join(gpus)))
    later = "; later ones may need it" if kind is Kind.PTX else ""
    return "; ".join(effects) or f"every known GPU as it is{later}"


def _notes(ranking: Ranking) -> Iterator[str]:
    if ranking.kernels:
        yield "Code is the kernels' machine code in all architectures and copies, decompressed."
    else:
        yield "There are no kernels in cubins; other code is ranked only as part of its library."
    yield "Stored is the images' bytes in their files; its share is of all the device code."
    if ranking.savings:
        yield 'Leaves gives each GPU\'s worst case: "no code" may hold for only some fatbins.'
    if any(saving.target is None for saving in ranking.savings):
        yield "Unlinked images count under their architecture too, but their kernels do not."
    if any(saving.download_size is not None for saving in ranking.savings):
        yield "Download is estimated, by deflating samples of the images."


def _share(size: int, total: int) -> str:
    return f"{size / (total or 1):.1%}"


def ranking_object(ranking: Ranking, top: int) -> dict[str, object]:
    def entries(found: Sequence[Ranked], size: str, parts: str) -> list[dict[str, object]]:
        return [dict(zip(("name", size, parts), entry, strict=True)) for entry in found[:top]]

    return {
        "kernels": entries(ranking.kernels, "code_size", "copies"),
        "templates": entries(ranking.templates, "code_size", "instances"),
        "libraries": entries(ranking.libraries, "stored_size", "images"),
        "debug_information": ranking.debug._asdict(),
        "savings": [
            {
                "arch": saving.target and str(saving.target[0]),
                "kind": saving.target[1] if saving.target else "unlinked",
                "images": saving.images,
                "stored_size": saving.stored_size,
                "estimated_download_size": saving.download_size,
                "fallbacks": {str(gpu): left for gpu, left in saving.fallbacks.items()},
            }
            for saving in ranking.savings
        ],
    }


def ranking_rows(ranking: Ranking, top: int) -> CsvRows:
    kernels, templates, libraries, savings, debug = ranking
    lists = {"kernel": kernels, "template": templates, "library": libraries}
    rows = [(what, *entry) for what, entries in lists.items() for entry in entries[:top]]
    rows += [("saving", _dropped(saving), saving.stored_size, saving.images) for saving in savings]
    rows += [("debug", "line and debug information", debug.size, debug.cubins)] * bool(debug.size)
    return ("what", "name", "size", "parts"), rows
