"""Turns the machines' records into findings: one for each cause and pair of source lines."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gputool_core.checks import Location, Status
from gputool_core.emulator.dropped_reads import is_dropped_read
from gputool_core.emulator.instructions.barriers import AT_DIFFERENT_BARRIERS
from gputool_core.emulator.instructions.tensor_copies import REFUSED
from gputool_core.emulator.program.builder import OP_COLUMNS
from gputool_core.emulator.result import Finding
from gputool_core.emulator.runtime.findings import CAUSES, Cause
from gputool_core.emulator.runtime.memory import OUT_OF_BOUNDS
from gputool_core.emulator.runtime.state import WINDOW_BITS, Record
from gputool_core.emulator.wording import Wording, lanes_in, numbered

_MOST_DETAILS = 3
_CUDA_BARRIER = re.compile(r"__syncthreads\(\)(?: or an mbarrier)?|__syncwarp\(\)")
_HOST_ADDRESSES = range(0x5500_0000_0000, 0x1_0000_0000_0000)  # Where Linux puts heaps and maps.
_HOST_POINTER = Cause(
    "unsupported",
    "{op} follows {0:#x}, which looks like a host's pointer stored in an array",
    "pass pointers as arguments, or in a struct",
    "unsupported",
)
_STATUSES = {"error": Status.FAILED, "warning": Status.PASSED, "unsupported": Status.UNDECIDED}


class _Case(NamedTuple):
    wording: Wording
    op: int
    record: Record
    cause: Cause

    def text(self, template: str) -> str:
        return self.wording.fill(template, self.op, self.record)

    @property
    def chains(self) -> list[list[Location]]:
        return [self.wording.locations(op) for op in (self.op, self.record.other) if op >= 0]


def _is_host_address(wording: Wording, address: int) -> bool:
    return address in _HOST_ADDRESSES and address >> WINDOW_BITS >= wording.machine.window_count


def _cases(wording: Wording) -> Iterator[_Case]:
    heads = wording.workspace.ops[:, OP_COLUMNS["findings"]]
    for index in np.flatnonzero(heads).tolist():
        record = Record(int(heads[index]))
        while record:
            cause = CAUSES[record.cause]
            if record.cause == REFUSED and wording.worker.maps.unsupported:
                cause = Cause("unsupported", "{op} cannot be run: {0:refusal}", None, "unsupported")
            elif record.cause == OUT_OF_BOUNDS and _is_host_address(wording, record.values[0]):
                cause = _HOST_POINTER
            yield _Case(wording, index, record, cause)
            record = record.next


def explain(wordings: Sequence[Wording]) -> tuple[list[Finding], list[str]]:
    """Return the findings in the order in which they arose, and what the run relied on."""
    groups: dict[tuple[str, str, frozenset[Location]], list[_Case]] = defaultdict(list)
    relied_on: dict[str, None] = {}
    for wording in wordings:
        for case in sorted(_cases(wording), key=lambda case: case.record.order):
            if case.cause.level == "unconfirmed":
                relied_on[case.cause.message] = None
                continue
            if is_dropped_read(wording.workspace, case.op, case.record):
                continue
            kind = case.text(case.cause.kind)
            lines = [_line(chain[0]) for chain in case.chains]
            if case.record.cause in AT_DIFFERENT_BARRIERS and _are_one_statement(*case.chains):
                continue  # The compiler has made two copies of one barrier.
            if kind == "uninitialized":  # The cause is the read, wherever its value goes.
                lines = lines[-1:]
            groups[kind, case.cause.level, frozenset(lines)].append(case)
        relied_on |= wording.worker.maps.unconfirmed
        ran = np.flatnonzero(wording.workspace.ops[:, OP_COLUMNS["executed"]]).tolist()
        origins = wording.workspace.program.origins
        relied_on |= {note: None for index in ran for note in origins[index].unconfirmed}
    # Between two lines with an error, a warning of the same kind adds nothing.
    kept = [
        cases
        for (kind, level, lines), cases in groups.items()
        if level != "warning" or (kind, "error", lines) not in groups
    ]
    apart, out_of_step = AT_DIFFERENT_BARRIERS  # Once out of step, warps meet at every other one.
    if any(case.record.cause == out_of_step for cases in kept for case in cases):
        kept = [cases for cases in kept if cases[0].record.cause != apart]
    return list(map(_finding, kept)), sorted(relied_on)


def _line(place: Location) -> Location:
    return place._replace(ptx_line=None) if place.line else place


def _are_one_statement(*chains: list[Location]) -> bool:
    return len({tuple(map(_line, chain)) for chain in chains}) == 1


def _finding(cases: list[_Case]) -> Finding:
    # Of several causes, the one declared last has the fix that serves them all.
    ranks = {cause: rank for rank, cause in enumerate(CAUSES.values())}
    first = max(cases, key=lambda case: ranks.get(case.cause, 0))
    cause, message = first.cause, first.text(first.cause.message)
    # Other buffers that one line overruns are other facts; more races between two lines are not.
    by_op = {case.op: case for case in reversed(cases) if cause.kind == "out-of-bounds"}
    others = (by_op[op].text(by_op[op].cause.message) for op in sorted(by_op)[:64])
    by_buffer = {text.rpartition(" of ")[2]: text for text in others}
    by_buffer.pop(message.rpartition(" of ")[2], None)
    places = {_line(chain[0]): chain[0] for chain in first.chains}
    fix = first.text(cause.fix or "")
    if (first.chains[0][0].file or "").endswith(".py"):
        fix = _CUDA_BARRIER.sub("tl.debug_barrier()", fix)
    return Finding(
        first.text(cause.kind),
        _STATUSES[cause.level],
        message,
        locations=tuple(dict.fromkeys(place for chain in first.chains for place in chain)),
        fix=fix or None,
        details=tuple(by_buffer.values())[:_MOST_DETAILS],
        is_warning=cause.level == "warning",
        places=tuple(places.values()),
        count=sum(case.record.threads for case in cases),
        threads=_threads([first, *cases]),
    )


def _threads(cases: list[_Case]) -> str:
    records, wording = [case.record for case in cases], cases[0].wording
    masks = [
        (warp, record.lanes[warp])
        for record in records
        for warp in range(wording.machine.block_warps)
    ]
    threads = sorted({32 * warp + lane for warp, mask in set(masks) for lane in lanes_in(mask)})
    block = records[0].block
    has_others = any(record.last_block or record.block != block for record in records)
    where = f"block {wording.block(block)}" + " and others" * has_others
    return f"{numbered('thread', threads)} of {where}"
