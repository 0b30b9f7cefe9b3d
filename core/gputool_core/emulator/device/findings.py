"""Turns machines' records into findings: one for each cause and pair of source lines."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from gputool_core.checks import Status
from gputool_core.emulator.machine.faults import CAUSES, Cause, Level, Text
from gputool_core.emulator.machine.wording import (
    Case,
    Wording,
    lanes_in,
    numbered,
    source_line,
)
from gputool_core.emulator.result import Finding, own_place
from gputool_core.ptx.locations import is_guessed

UnusedLoads = Collection[tuple[int, int]]  # A race's cause, and a load of which nothing came in it.

_MOST_DETAILS = 3
_MOST_OPS_FOR_DETAILS = 64
_GUESSED = "The PTX does not say which call this is, so it may be another of the same function."
_STATUSES = {
    Level.ERROR: Status.FAILED,
    Level.WARNING: Status.PASSED,
    Level.UNDECIDED: Status.UNDECIDED,
}


class _Found(NamedTuple):
    cause: Cause
    case: Case

    def text(self, text: Text) -> str:
        return self.case.text(text) if isinstance(text, str) else text(self.case)


def _found_by(wording: Wording, unused_loads: UnusedLoads) -> Iterator[_Found]:
    found = wording.machine.first_occurrences
    while found:
        cause = CAUSES[found.cause]
        case = Case(wording, found, {name: found.values[n] for n, name in enumerate(cause.values)})
        is_harmless = any((found.cause, op) in unused_loads for op in (found.op, found.other))
        if not is_harmless and (reviewed := cause.review(case) if cause.review else cause):
            yield _Found(reviewed, case)
        found = found.later


def explain(wordings: Sequence[Wording], unused_loads: UnusedLoads) -> list[Finding]:
    """The likely causes of others come first, and the rest in the order in which they arose."""
    groups: dict[tuple[str, Level, object], list[_Found]] = defaultdict(list)
    everything = [found for wording in wordings for found in _found_by(wording, unused_loads)]
    replaced = {cause for found in everything for cause in found.cause.replaces}
    for found in sorted(everything, key=lambda found: -found.cause.priority):
        if (cause := found.cause) not in replaced:
            groups[cause.kind, cause.level, cause.merges_by(found.case)].append(found)
    # Between two lines with an error, a warning of the same kind adds nothing.
    return [
        _finding(group)
        for (kind, level, lines), group in groups.items()
        if level is not Level.WARNING or (kind, Level.ERROR, lines) not in groups
    ]


def _finding(group: list[_Found]) -> Finding:
    ranks = {cause: rank for rank, cause in enumerate(CAUSES.values())}
    shown = max(group, key=lambda found: ranks[found.cause])
    cause, message = shown.cause, shown.text(shown.cause.message)
    chains = {source_line(own_place(chain)): chain for chain in reversed(shown.case.chains)}
    are_apart = len({tuple(map(source_line, chain)) for chain in shown.case.chains}) > len(chains)
    overruns = _other_overruns(group, message) if cause.kind == "out-of-bounds" else ()
    is_unsure = all(_has_guessed_place(case) for _, case in group)
    return Finding(
        cause.kind,
        _STATUSES[cause.level],
        message,
        fix=shown.text(cause.fix) or None,
        details=(*overruns, *[_GUESSED] * is_unsure),
        is_warning=cause.level is Level.WARNING,
        count=sum(case.found.threads for _, case in group),
        threads=_threads([shown.case, *(case for _, case in group)]),
        **Finding.located(shown.case.chains if are_apart else reversed(chains.values())),
    )


def _has_guessed_place(case: Case) -> bool:
    origins = case.wording.program.origins
    return any(is_guessed(origins[op].location) for op in (case.op, case.other) if op >= 0)


def _other_overruns(group: list[_Found], message: str) -> tuple[str, ...]:
    """Other buffers that one line overruns are other facts, as more races there are not."""

    def buffer(found: _Found) -> object:
        owner = found.case.wording.owner(found.case.values.get("address", 0))
        return owner and owner.name

    by_op = {found.case.op: found for found in reversed(group)}
    by_buffer = {buffer(by_op[op]): by_op[op] for op in sorted(by_op)[:_MOST_OPS_FOR_DETAILS]}
    texts = {name: found.text(found.cause.message) for name, found in by_buffer.items()}
    shown = {
        buffer(found) for found in by_op.values() if found.text(found.cause.message) == message
    }
    return tuple(text for name, text in texts.items() if name not in shown)[:_MOST_DETAILS]


def _threads(cases: list[Case]) -> str:
    records, wording = [case.found for case in cases], cases[0].wording
    warps = range(wording.machine.block_warps)
    masks = {(warp, record.lanes[warp]) for record in records for warp in warps}
    threads = sorted({32 * warp + lane for warp, mask in masks for lane in lanes_in(mask)})
    block = records[0].block
    has_others = any(record.has_other_blocks or record.block != block for record in records)
    return (
        f"{numbered('thread', threads)} of block {wording.block(block)}"
        + " and others" * has_others
    )
