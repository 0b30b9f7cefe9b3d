"""Finds the branches that only choose between values, for `load_uses`.

Up to where its ways join, such a branch skips nothing but arithmetic, and effects with guards that
can be worked out beforehand. Library functions such as `logf` have the first kind, and Triton puts
the second around what only one thread does.
"""

from collections import Counter
from enum import IntFlag, auto
from functools import lru_cache

from gputool_core.emulator.ir.flow import Flow, row_set
from gputool_core.emulator.ir.ops import Branch, Compute, Op, Trait
from gputool_core.emulator.ir.program import Program
from gputool_core.emulator.machine.observers import OpTable
from gputool_core.emulator.machine.wording import flow_of

_MOST_OPS = 2000  # Between a branch and its join.


class Part(IntFlag):
    """What an op does for the branches that may skip it."""

    OUTLIVES = auto()  # Its result may be read after the join.
    MAKES_GUARD = auto()


def _skipped(flow: Flow, branch: Branch) -> list[Op] | None:
    """The ops up to the join, unless there is a loop or another way out among them."""
    ops, join = list[Op](), branch.target
    while (index := branch.index + 1 + len(ops)) < join and len(ops) < _MOST_OPS:
        ops.append(op := flow.ops[index])
        if isinstance(op, Branch) and op.target > index:
            join = max(join, op.target)
        elif op.traits & Trait.LEAVES or (_has_effect(op) and not op.guard):
            return None
    return ops if index == join else None


def _has_effect(op: Op) -> bool:
    return not (isinstance(op, Compute | Branch) or op.traits & Trait.NO_WORK)


def _guard_makers(flow: Flow, ops: list[Op]) -> list[Op] | None:
    """Those that the effects' guards come from, if it does no harm to run them first."""
    writers = Counter(row for op in ops for row in op.results)
    makers, wanted = [], set[int]()
    for op in reversed(ops):
        if wanted.intersection(op.results):
            is_early = row_set(op.results) & flow.live[ops[0].index - 1]
            is_plain = isinstance(op, Compute) and not op.guard
            if is_early or not is_plain or any(writers[row] > 1 for row in op.results):
                return None
            makers.append(op)
            wanted.update(op.data)
        wanted.update([op.guard] if _has_effect(op) else [])
    return makers


@lru_cache(maxsize=1)
def _tables(program: Program) -> tuple[list[int], list[int]]:
    flow, joins, parts = flow_of(program), [0] * len(program.ops), [0] * len(program.ops)
    for branch in (op for op in flow.ops if isinstance(op, Branch) and op.guard):
        ops = _skipped(flow, branch)
        if ops is None or (makers := _guard_makers(flow, ops)) is None:
            continue
        join = joins[branch.index] = branch.index + 1 + len(ops)
        for op in ops:
            parts[op.index] |= Part.OUTLIVES * bool(row_set(op.results) & flow.live[join])
        for op in makers:
            parts[op.index] |= Part.MAKES_GUARD
    return joins, parts


def _joins(program: Program) -> list[int]:
    return _tables(program)[0]


def _parts(program: Program) -> list[int]:
    return _tables(program)[1]


JOINS = OpTable(_joins)  # For such a branch, the op at which its ways join. For any other op, 0.
PARTS = OpTable(_parts)
