"""What is worked out over a whole program. Each pass yields ops to replace those at their index."""

from collections.abc import Iterable, Iterator

from gputool_core.emulator.ir.flow import Flow, row_set
from gputool_core.emulator.ir.operands import ROW_BYTES, row_number
from gputool_core.emulator.ir.ops import Mode, Op, Space, Trait
from gputool_core.emulator.ir.program import Feature
from gputool_core.emulator.isa.memory_ops import MemoryOp, Update
from gputool_core.emulator.isa.undefined import Unassigned


def find_unassigned(flow: Flow, assigned: Iterable[int]) -> Iterator[Op]:
    """`assigned` has the rows that the machine or a caller sets."""
    others = ~row_set(assigned)
    for op in flow.ops:
        if isinstance(op, Unassigned):
            live = flow.live_after(op.index) & others
            rows = tuple(-ROW_BYTES * bit for bit in range(live.bit_length()) if live >> bit & 1)
            yield op.replace(registers=rows, traits=Trait.NONE if rows else Trait.NO_WORK)


def drop_unused_results(flow: Flow) -> Iterator[Op]:
    """Compilers write `atom` where `red` would do."""
    for op in flow.ops:
        if isinstance(op, Update):
            live = flow.live_after(op.index)
            if not any(live >> row_number(row) & 1 for row in op.old):
                yield op.replace(old=())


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
