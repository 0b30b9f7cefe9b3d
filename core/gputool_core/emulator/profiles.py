"""Adds up instructions, wavefronts and sectors by source line."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import lru_cache
from operator import attrgetter

import numpy as np

from gputool_core.checks import Location
from gputool_core.emulator.arguments import bytes_at
from gputool_core.emulator.program.builder import OP_COLUMNS
from gputool_core.emulator.result import LineProfile, SharedAccess
from gputool_core.emulator.runtime.profile import INACTIVE, SLOT_WORDS, SLOTS
from gputool_core.emulator.workspace import Workspace
from gputool_core.stage.banks import bank_conflicts, ldmatrix_conflicts

_WIDEST = 16


@lru_cache(maxsize=1 << 14)
def _access(offsets: tuple[int, ...], width: int, is_matrix: bool) -> SharedAccess:
    addresses = tuple(None if offset == INACTIVE else offset for offset in offsets)
    rows = [address for address in addresses if address is not None]
    if is_matrix and len(rows) in (8, 16, 32):
        cost = ldmatrix_conflicts(rows)
    else:
        cost = bank_conflicts(addresses, width)
    return SharedAccess(addresses, width, is_matrix, cost.wavefronts, cost.ideal_wavefronts)


class BankCosts:
    """For each op: its wavefronts, the ideal number, and its worst access."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self.totals = np.zeros((len(workspace.ops), 2), np.int64)
        self.worst: dict[int, SharedAccess] = {}

    def collect(self) -> None:
        """Put a cost on the patterns that the machine has counted, and empty its table."""
        machine, origins = self._workspace.machine, self._workspace.program.origins
        table = bytes_at(machine.patterns.address, 8 * SLOTS * SLOT_WORDS).view(np.int64)
        slots = table.reshape(SLOTS, SLOT_WORDS)
        used = np.flatnonzero(slots[:, 1])
        for index, count, *offsets in sorted(slots[used].tolist()):
            is_matrix = origins[index].instruction.opcode in ("ldmatrix", "stmatrix")
            access = _access(tuple(offsets), min(machine.ops[index].size, _WIDEST), is_matrix)
            self.totals[index] += count * access.wavefronts, count * access.ideal_wavefronts
            self.worst[index] = max(
                self.worst.get(index, access), access, key=attrgetter("conflicts")
            )
        slots[used], machine.pattern_count = 0, 0


def line_profiles(
    workspaces: Sequence[Workspace], costs: Sequence[BankCosts], place_of: Callable[[int], Location]
) -> tuple[LineProfile, ...]:
    """Return a profile for each source line that ran, or each PTX line where there is no source."""
    for cost in costs:
        cost.collect()
    columns = [OP_COLUMNS[name] for name in ("executed", "sectors", "ideal_sectors")]
    counts = np.sum([workspace.ops[:, columns] for workspace in workspaces], axis=0)
    counts[:, 0] *= [origin.is_first for origin in workspaces[0].program.origins]
    figures = np.hstack(
        [counts[:, :1], np.sum([cost.totals for cost in costs], axis=0), counts[:, 1:]]
    )
    by_line: dict[Location, list[int]] = defaultdict(list)
    for index in np.flatnonzero(figures.any(axis=1)).tolist():
        place = place_of(index)
        by_line[place._replace(ptx_line=None) if place.line else place].append(index)
    lines = []
    for place, indices in by_line.items():
        accesses = [cost.worst[index] for index in indices for cost in costs if index in cost.worst]
        worst = max(accesses, key=attrgetter("conflicts"), default=None)
        lines.append(
            LineProfile._make([place, *figures[indices].sum(axis=0).tolist(), worst, 0, 0])
        )
    return tuple(
        sorted(
            lines,
            key=lambda line: (
                line.location.file or "",
                line.location.line or 0,
                line.location.ptx_line or 0,
            ),
        )
    )
