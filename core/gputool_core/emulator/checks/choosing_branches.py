"""Finds the branches that only choose between values, as a guard on each op between would.

Up to where its ways join, such a branch skips nothing but arithmetic, the loads for it, and effects
with guards that can be worked out beforehand. `logf` and a tuple's `min` have such branches, and
Triton puts them around what only one thread does.
"""

from collections import Counter, defaultdict
from enum import IntFlag, auto
from functools import lru_cache
from typing import NamedTuple, cast

from gputool_core.emulator.ir.flow import Flow, row_set
from gputool_core.emulator.ir.ops import Branch, Compute, Mode, Op, Trait
from gputool_core.emulator.ir.program import Program
from gputool_core.emulator.isa.memory_ops import Load
from gputool_core.emulator.machine.observers import OpTable
from gputool_core.emulator.machine.registers import row, unwritten_lanes
from gputool_core.emulator.machine.state import Machine, Warp
from gputool_core.emulator.machine.wording import flow_of
from gputool_core.emulator.native.lanes import nonzero
from gputool_core.emulator.native.routines import invoke, routine

_MOST_OPS = 500  # Between a branch and its join.


class _Part(IntFlag):
    """What an op does for the branches that may skip it."""

    OUTLIVES = auto()  # Its result may be read after the join.
    MAKES_GUARD = auto()
    HAS_EFFECT = auto()


class _Tables(NamedTuple):
    joins: list[int]  # Where such a branch's ways join.
    parts: list[int]
    outer: list[int]  # The nearest such branch that may skip the op.


def _has_effect(op: Op) -> bool:
    is_plain_load = isinstance(op, Load) and op.memory.mode == Mode.READ
    return not (is_plain_load or isinstance(op, Compute | Branch) or op.traits & Trait.NO_WORK)


def _skipped(flow: Flow, branch: Branch) -> list[Op] | None:
    """The ops up to the join, unless there is a loop or another way out among them."""
    ops, join = list[Op](), branch.target
    while (index := branch.index + 1 + len(ops)) < join and len(ops) < _MOST_OPS:
        ops.append(op := flow.ops[index])
        if isinstance(op, Branch) and op.target > index:
            join = max(join, op.target)
        elif op.traits & Trait.LEAVES or (_has_effect(op) and not op.guard):
            return None
        if branch.guard in op.results:
            return None
    loaded = row_set(result for op in ops if isinstance(op, Load) for result in op.results)
    return ops if index == join and not loaded & flow.live[join] else None


def _guard_makers(flow: Flow, branch: Branch, ops: list[Op]) -> list[Op] | None:
    """Those that the effects' guards come from, if it does no harm to run them first."""
    writers = Counter(result for op in ops for result in op.results)
    makers, wanted = [], set[int]()
    for op in reversed(ops):
        if wanted.intersection(op.results):
            is_live = row_set(op.results) & flow.live[branch.index]
            is_plain = isinstance(op, Compute) and not op.guard
            if is_live or not is_plain or any(writers[result] > 1 for result in op.results):
                return None
            makers.append(op)
            wanted.update(op.data)
        wanted.update([op.guard] if _has_effect(op) else [])
    return makers


@lru_cache(maxsize=1)
def _tables(program: Program) -> _Tables:
    flow, tables = flow_of(program), _Tables(*([0] * len(program.ops) for _ in range(3)))
    sources = defaultdict(list)
    for op in flow.ops:
        for target in op.jump_targets():
            sources[target].append(op.index)
    for branch in (op for op in flow.ops if isinstance(op, Branch) and op.guard):
        ops = _skipped(flow, branch)
        if ops is None or (makers := _guard_makers(flow, branch, ops)) is None:
            continue
        span = range(branch.index, branch.index + 1 + len(ops))
        if all(source in span for op in ops for source in sources[op.index]):
            tables.joins[branch.index] = span.stop
            for op in ops:
                outlives = row_set(op.results) & flow.live[span.stop]
                tables.parts[op.index] |= _Part.OUTLIVES if outlives else 0
                tables.parts[op.index] |= _Part.HAS_EFFECT if _has_effect(op) else 0
                tables.outer[op.index] = branch.index
            for op in makers:
                tables.parts[op.index] |= _Part.MAKES_GUARD
    return tables


def _joins(program: Program) -> list[int]:
    return _tables(program).joins


def _parts(program: Program) -> list[int]:
    return _tables(program).parts


def _outer(program: Program) -> list[int]:
    return _tables(program).outer


_JOINS, _PARTS, _OUTER = TABLES = OpTable(_joins), OpTable(_parts), OpTable(_outer)


def skipped_by(machine: Machine, branch: Op) -> int:
    """How many of the ops after it it chooses among."""
    return int(max(_JOINS.of(machine)[branch.index] - branch.index - 1, 0))


def is_chosen(machine: Machine, op: Op) -> bool:
    """Whether its results are among those that a branch chooses."""
    return bool(_PARTS.of(machine)[op.index] & _Part.OUTLIVES)


def chooser_of(machine: Machine, op: Op) -> Op:
    """The nearest such branch around it. With none, it is the first op, whose index is 0."""
    return machine.ops[int(_OUTER.of(machine)[op.index])]


@routine
def only_chooses(warp: Warp, branch: Op, lanes: int) -> bool:
    """Whether neither way would have an effect for these lanes."""
    machine = warp.machine
    for index in range(branch.index + 1, _JOINS.of(machine)[branch.index]):
        op = machine.ops[index]
        if _PARTS.of(machine)[index] & _Part.MAKES_GUARD:
            for source in op.data:
                if unwritten_lanes(warp, source) & lanes:
                    return False
            invoke(cast(Compute, op).code, warp.frame, warp.constants, op.results, op.data, lanes)
        elif _PARTS.of(machine)[index] & _Part.HAS_EFFECT:
            running = nonzero(row(warp, op.guard)) ^ op.guard_negation
            if (running | unwritten_lanes(warp, op.guard)) & lanes:
                return False
    return bool(_JOINS.of(machine)[branch.index])
