"""Where control and values can go in a program, whatever its input."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import pairwise

from gputool_core.emulator.ir.operands import SINK, Rows, row_number
from gputool_core.emulator.ir.ops import Op, Trait


def read_rows(op: Op) -> Rows:
    return *op.data, *op.controls, op.guard


def row_set(rows: Iterable[int]) -> int:
    """The registers among `rows`, as a bit for each."""
    return sum(1 << row_number(row) for row in set(rows) if row < 0 and row != SINK)


class Flow:
    """Each function stands alone here: a call only goes on to the next op."""

    def __init__(self, ops: Sequence[Op]) -> None:
        self.ops = ops

    def successors(self, index: int) -> Rows:
        op = self.ops[index]
        goes_on = op.guard or not op.traits & Trait.LEAVES
        return (*op.jump_targets(), index + 1) if goes_on else op.jump_targets()

    @cached_property
    def blocks(self) -> list[range]:
        ends = [op for op in self.ops if op.traits & Trait.LEAVES]
        starts = {0, *(op.index + 1 for op in ends), *(t for op in ends for t in op.jump_targets())}
        return [range(*pair) for pair in pairwise(sorted(starts))]

    @cached_property
    def live(self) -> list[int]:
        """Before each op, the `row_set` of registers whose values a thread may yet read."""
        reads = [row_set(read_rows(op)) for op in self.ops]
        kept = [-1 if op.guard else ~row_set(op.results) for op in self.ops]
        live, has_changed = [0] * (len(self.ops) + 1), True
        while has_changed:
            has_changed = False
            for block in reversed(self.blocks):
                rows, before = self._live_after(block[-1], live), live[block.start]
                for index in reversed(block):
                    live[index] = rows = rows & kept[index] | reads[index]
                has_changed |= rows != before
        return live

    def live_after(self, index: int) -> int:
        return self._live_after(index, self.live)

    def reachable(self, start: int) -> set[int]:
        """The ops that may run after this one."""
        found, pending = set[int](), [start]
        while pending:
            new = set(self.successors(pending.pop())) - found
            found |= new
            pending += new
        return found

    def users(self, index: int) -> list[int]:
        """The ops that may read what this one writes."""
        return sorted(self._uses[index])

    def reached(self, start: int, passes: Callable[[Op], bool]) -> set[int]:
        """The ops that this one's results can reach, through those that `passes` is true of."""
        found, pending = set[int](), [start]
        while pending:
            new = set(self._uses[pending.pop()]) - found
            found |= new
            pending += [index for index in new if passes(self.ops[index])]
        return found

    @cached_property
    def _uses(self) -> dict[int, set[int]]:
        """A value that outlives its block counts as reaching every block that reads its row."""
        uses, exposed, outliving = defaultdict[int, set[int]](set), defaultdict(list), []
        for block in self.blocks:
            writers: dict[int, list[int]] = defaultdict(list)
            replaced = set[int]()
            for index in block:
                op = self.ops[index]
                for row in read_rows(op):
                    for writer in writers.get(row, ()):
                        uses[writer].add(index)
                    if row not in replaced:
                        exposed[row].append(index)
                for row in op.results:
                    writers[row] = [*writers[row], index] if op.guard else [index]
                    replaced.update([] if op.guard else [row])
            after = self.live_after(block[-1])
            outliving += [item for item in writers.items() if after >> row_number(item[0]) & 1]
        for row, indices in outliving:
            for writer in indices:
                uses[writer].update(exposed[row])
        return uses

    def _live_after(self, index: int, live: Sequence[int]) -> int:
        rows = 0
        for successor in self.successors(index):
            rows |= live[successor]
        return rows
