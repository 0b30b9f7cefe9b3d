"""What the race check works out about each op before a run: above all, which loads read flags."""

from collections.abc import Iterator
from enum import IntFlag, auto

from gputool_core.emulator.checks.load_uses import multiplies
from gputool_core.emulator.ir.flow import Flow, row_set
from gputool_core.emulator.ir.operands import row_number
from gputool_core.emulator.ir.ops import Compute, Mode, Op, Space, Trait
from gputool_core.emulator.ir.program import Program
from gputool_core.emulator.isa.memory_ops import Load, MemoryOp, Store, Update
from gputool_core.emulator.machine.barriers import BlockBarrier
from gputool_core.emulator.machine.observers import OpTable
from gputool_core.emulator.machine.wording import flow_of

ELEMENT_SHIFT, BUTTERFLY_SHIFT = 16, 24  # Two numbers, of 8 bits each, lie above the flags.
_SUMMING = ("add", "fma", "cvt", "mov", "prmt")


class Fact(IntFlag):
    NONE = 0
    FILLS_REGISTERS = auto()  # A load, whose value may turn out unused.
    MULTIPLIES = auto()  # An MMA, of whose reads of shared memory the same is true.
    READS_DATA = auto()  # A volatile load that is no poll, and decides more than a branch.
    LEAVES_SIGHT = auto()  # Its value goes to another function, and so it may be a poll after all.
    IS_BLIND = auto()  # An atomic whose result is unused.
    CORRECTS_STALE_READ = auto()
    GIVES_COLUMNS = auto()  # The store of `tcgen05.alloc`.
    MOVES_CELLS = auto()  # `tcgen05.ld` or `tcgen05.st`.


def _facts(program: Program) -> Iterator[int]:
    butterflies = _butterfly_masks(program)
    for op, origin in zip(program.ops, program.origins, strict=True):
        facts, name = Fact.NONE, origin.mnemonic
        if isinstance(op, Update):
            facts |= Fact.NONE if op.old else Fact.IS_BLIND
            facts |= Fact.CORRECTS_STALE_READ if op.corrects_stale_read else Fact.NONE
        elif isinstance(op, MemoryOp) and op.results:
            facts |= Fact.FILLS_REGISTERS
            facts |= _volatile_use(program, op) if op.memory.mode & Mode.VOLATILE else Fact.NONE
        elif multiplies(program, op):
            facts |= Fact.MULTIPLIES
        elif name.startswith("tcgen05."):
            facts |= Fact.GIVES_COLUMNS if name.startswith("tcgen05.alloc") else Fact.NONE
            facts |= (
                Fact.MOVES_CELLS if name.startswith(("tcgen05.ld", "tcgen05.st")) else Fact.NONE
            )
        element = op.memory.element_bytes if isinstance(op, MemoryOp) else 0
        yield facts | element << ELEMENT_SHIFT | butterflies.get(op.index, 0) << BUTTERFLY_SHIFT


FACTS = OpTable(_facts)


def passes_value(op: Op) -> bool:
    """Whether its results are all that it makes of its operands."""
    return isinstance(op, Compute | BlockBarrier) or bool(op.traits & Trait.SETS_SHADOWS)


def _volatile_use(program: Program, load: MemoryOp) -> Fact:
    flow = flow_of(program)
    reached = flow.reached(load.index, passes_value) if load.memory.space != Space.LOCAL else set()
    carriers = [flow.ops[index] for index in reached if passes_value(flow.ops[index])]
    rows = {row for op in (load, *carriers) for row in op.results}
    users = [flow.ops[index] for index in reached if not passes_value(flow.ops[index])]
    data_users = [op for op in users if not rows.isdisjoint((*op.data, *op.controls))]
    first_own_row = row_number(program.callees[0].first_row)
    is_returned = bool(row_set(rows) & (1 << first_own_row) - 1) and len(program.callees) > 1
    if not (data_users or is_returned) or (
        len(data_users) < len(users) and _is_poll(program, load)
    ):
        return Fact.NONE
    is_spilled = any(isinstance(op, Store) and op.memory.space == Space.LOCAL for op in data_users)
    is_unsure = is_returned or is_spilled or program.origins[load.index].module.debug
    return Fact.READS_DATA | (Fact.LEAVES_SIGHT if is_unsure else Fact.NONE)


def _is_poll(program: Program, load: MemoryOp) -> bool:
    """Whether it, or a twin, reads one place in a loop that ends by what it reads."""
    flow, place = flow_of(program), program.origins[load.index].location
    for op in flow.ops:
        if isinstance(op, Load) and op.memory.mode & Mode.VOLATILE:
            is_twin = (op.memory.address, op.memory.offset) == (
                load.memory.address,
                load.memory.offset,
            )
            is_twin |= place is not None and program.origins[op.index].location == place
            if is_twin and _ends_its_loop(flow, op):
                return True
    return False


def _ends_its_loop(flow: Flow, load: Load) -> bool:
    loops = (range(target, op.index + 1) for op in flow.ops for target in op.jump_targets())
    loop = min((loop for loop in loops if load.index in loop), key=len, default=range(0))
    changing = row_set(row for index in loop for row in flow.ops[index].results)
    changing &= flow.live[loop.start]
    for op in flow.ops[loop.start : load.index] if loop else ():
        if not isinstance(op, Compute) or row_set(op.data) & changing:
            changing |= row_set(op.results)
    branches = (
        flow.ops[index] for index in flow.reached(load.index, passes_value) if index in loop
    )
    targets = (target for op in branches for target in op.jump_targets())
    is_decided = any(target == loop.start or target not in loop for target in targets)
    return is_decided and not row_set(load.memory.address) & changing


def _butterfly_masks(program: Program) -> dict[int, int]:
    """For each store of a sum by `shfl.bfly`, the lane bits that it is summed over.

    Each lane adds in its own order, and Triton lets them all store the sum to one word.
    """
    origins, masks = program.origins, dict[int, int]()
    shuffles = [op for op in program.ops if ".bfly" in origins[op.index].mnemonic]
    numbers = {row: key for key, row in program.constants.items() if isinstance(key, int)}

    def is_summing(op: Op) -> bool:
        is_arithmetic = origins[op.index].instruction.opcode in _SUMMING
        return op in shuffles or (isinstance(op, Compute) and is_arithmetic)

    for shuffle in shuffles:
        for index in flow_of(program).reached(shuffle.index, is_summing):
            if (
                isinstance(store := program.ops[index], Store)
                and store.memory.space == Space.SHARED
            ):
                masks[index] = masks.get(index, 0) | numbers.get(vars(shuffle).get("b", 0), 0) & 31
    return masks
