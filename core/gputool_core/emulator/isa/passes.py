"""What is worked out over a whole program. Each pass yields ops to replace those at their index."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from gputool_core.emulator.ir.flow import Flow, read_rows, row_set
from gputool_core.emulator.ir.operands import ROW_BYTES
from gputool_core.emulator.ir.ops import Compute, Mode, Op, Space, Trait
from gputool_core.emulator.ir.program import Feature
from gputool_core.emulator.isa.memory_ops import MemoryOp, Update
from gputool_core.emulator.isa.undefined import Unassigned
from gputool_core.emulator.machine.state import Effect


def find_unassigned(flow: Flow, assigned: Iterable[int]) -> Iterator[Op]:
    """`assigned` has the rows that the machine or a caller sets."""
    others = ~row_set(assigned)
    for op in flow.ops:
        if isinstance(op, Unassigned):
            live = flow.live_after(op.index) & others
            rows = tuple(-ROW_BYTES * bit for bit in range(live.bit_length()) if live >> bit & 1)
            yield op.replace(registers=rows, traits=Trait.NONE if rows else Trait.NO_WORK)


def forward_fixed_values(
    ops: Sequence[Op], special_rows: Iterable[int], first_row: int
) -> Iterator[Op]:
    """A register that only ever copies a constant or a special register gives way to that.

    Only rows from `first_row` on are a function's own.
    """
    writers = Counter(row for op in ops for row in op.results)
    fixed, copies = {row: row for row in special_rows}, set[int]()
    for op in ops:
        if _copies_whole_words(op):
            for result, source in zip(op.results, op.data, strict=True):
                if writers[result] == 1 and result <= first_row and (source > 0 or source in fixed):
                    fixed[result] = fixed.get(source, source)
            copies.update([op.index] if fixed.keys() >= set(op.results) else [])
    for op in ops:
        if op.index in copies:
            yield Effect(index=op.index, traits=Trait.NO_WORK | Trait.COPIES)
        elif any(fixed.get(row, row) != row for row in read_rows(op)):
            yield op.reading(fixed)


def _copies_whole_words(op: Op) -> bool:
    if not isinstance(op, Compute) or op.guard or not op.traits & Trait.COPIES:
        return False
    values = (*op.formula.results, *op.formula.sources)
    return len(op.results) == len(op.data) and all(kind.bits == 32 * rows for kind, rows in values)


def drop_unused_results(flow: Flow) -> Iterator[Op]:
    for op in flow.ops:
        if isinstance(op, Effect) and op.results:
            yield op.without_unused(flow.live_after(op.index))


def features_of(ops: Iterable[Op]) -> Feature:
    features = Feature.NONE
    for op in ops:
        if any(target <= op.index for target in op.jump_targets()):
            features |= Feature.LOOPS
        if isinstance(op, MemoryOp) and op.memory.mode & Mode.STRONG:
            orders = op.memory.mode & (Mode.ACQUIRES | Mode.RELEASES)
            is_reduction = isinstance(op, Update) and not op.old and not orders
            if op.memory.space <= Space.GLOBAL:
                features |= Feature.REDUCTIONS if is_reduction else Feature.SIGNALS
    return features
