"""Remembers launches that changed nothing. On the same memory, a repeat would do just the same."""

from collections import OrderedDict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from gputool_core.emulator.device import undo
from gputool_core.emulator.device.allocations import Allocation
from gputool_core.emulator.device.execution import Attempt
from gputool_core.emulator.device.footprints import Touch
from gputool_core.emulator.machine.state import Region
from gputool_core.emulator.result import RunResult

_MOST_LAUNCHES = 64


class Outcome(NamedTuple):
    result: RunResult
    touches: Sequence[Touch]


class _Launch(NamedTuple):
    outcome: Outcome
    changes: dict[Allocation, int | None]


class Repeats:
    def __init__(self) -> None:
        self._launches: OrderedDict[Hashable, _Launch] = OrderedDict()

    def find(self, key: Hashable) -> Outcome | None:
        if not (launch := self._launches.get(key)):
            return None
        if all(allocation.changes == changes for allocation, changes in launch.changes.items()):
            return launch.outcome
        del self._launches[key]
        return None

    def note(self, key: Hashable, attempt: Attempt, outcome: Outcome) -> None:
        """After every launch that ran."""
        allocations, changes = attempt.job.memory.allocations, dict[Allocation, int | None]()
        is_same = (
            attempt.has_finished and undo.UNDO in attempt.observers and not outcome.result.findings
        )
        for worker in attempt.workers:
            table = worker.machine.regions
            for region in (Region(table.items[index]) for index in range(table.count)):
                if not (allocation := allocations.get(region.start)):
                    is_same &= not region.mapping  # A parameter, and not the heap.
                    continue
                has_changed = (
                    undo.UNDO not in attempt.observers
                    or region.unwritten != region.unwritten_before
                )
                if has_changed or undo.has_changed(attempt.machine, region.start):
                    allocation.note_change()
                    is_same = False
                changes[allocation] = allocation.changes
        if (
            is_same
            and None not in changes.values()
            and "%gridid" not in attempt.job.kernel.program.constants
        ):
            self._launches[key] = _Launch(outcome, changes)
            if len(self._launches) > _MOST_LAUNCHES:
                self._launches.popitem(last=False)
