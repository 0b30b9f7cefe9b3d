"""The tensor memory that a kernel allocates."""

from collections.abc import Sequence
from typing import NamedTuple

from gputool_core.ptx.constants import Constants
from gputool_core.ptx.syntax import Body


class TensorMemory(NamedTuple):
    columns: int | None = 0  # The most that a block holds at once; None if that is not known.
    allocates: bool = False
    keeps_permit: bool = False  # It never calls tcgen05.relinquish_alloc_permit.


def read_tensor_memory(bodies: Sequence[Body]) -> TensorMemory:
    """`bodies` are those of a kernel and of the functions that it reaches."""
    operations = [
        {i.modifiers[0] for i in b.instructions if i.opcode == "tcgen05" and i.modifiers}
        for b in bodies
    ]
    allocating = [body for body, used in zip(bodies, operations, strict=True) if "alloc" in used]
    if not allocating:
        return TensorMemory()
    keeps_permit = not any("relinquish_alloc_permit" in used for used in operations)
    # The text does not say how often a callee is called before its memory is freed.
    is_in_kernel = len(allocating) == 1 and allocating[0] is bodies[0]
    return TensorMemory(_peak(bodies[0]) if is_in_kernel else None, True, keeps_permit)


def _peak(body: Body) -> int | None:
    """The most columns held at once; None if allocations may exclude each other or repeat."""
    constants, held, peak, allocations = Constants(body), 0, 0, []
    for index, (opcode, modifiers, operands, *_) in enumerate(body.instructions):
        if opcode == "tcgen05" and modifiers[:1] in (("alloc",), ("dealloc",)):
            columns = constants.value(operands[-1] if operands else (), index)
            if modifiers[0] == "dealloc":
                held = max(held - (columns or 0), 0)
            elif columns is None or _repeats_without_freeing(body, index):
                return None
            else:
                allocations.append(index)
                peak = max(peak, held := held + columns)
    between = body.instructions[allocations[0] : allocations[-1]]
    has_alternatives = any(
        i.opcode in ("bra", "brx", "ret", "exit") and not i.guard for i in between
    )
    return None if has_alternatives else peak


def _repeats_without_freeing(body: Body, allocation: int) -> bool:
    """Whether the instruction can run again with no `dealloc` on the way."""
    pending, seen = [*body.successors(allocation)], set()
    while pending:
        if (index := pending.pop()) == allocation:
            return True
        if index not in seen and body.instructions[index].modifiers[:1] != ("dealloc",):
            seen.add(index)
            pending += body.successors(index)
    return False
