"""Words each access that the machine refuses, and each read of a constant that has no value.

Algorithm: every allocation, shared array and stack frame is a region with unused addresses around
it, and an access must lie within one. It cannot see an overrun from one member of a struct, or one
part of dynamic shared memory, into the next.
"""

from gputool_core.emulator.ir.ops import Op
from gputool_core.emulator.machine import events
from gputool_core.emulator.machine.addresses import LOCAL_BASE
from gputool_core.emulator.machine.events import Refusal
from gputool_core.emulator.machine.faults import Cause, Level, halt, report
from gputool_core.emulator.machine.observers import Observer
from gputool_core.emulator.machine.state import Access, Warp
from gputool_core.emulator.machine.wording import Case, Owner, OwnerKind
from gputool_core.errors import option
from gputool_core.quantities import counted

CHECK = Observer()

_NULL_PAGES = 1 << 28
_HOST_ADDRESSES = range(0x5500_0000_0000, 1 << 48)  # Where Linux puts heaps, maps and stacks.
_FAR = 1 << 24
_ELEMENT_SIZES = (1, 2, 4, 8, 16)


def _where(case: Case) -> str:
    address = case["address"] % 2**64
    if not (owner := case.wording.owner(case["address"])):
        if address < _NULL_PAGES:
            return f"goes through a null pointer, at offset {address:,}"
        if address in _HOST_ADDRESSES:
            return f"follows {address:#x}, which looks like a host pointer"
        return f"is at address {address:#x}, in no allocation"
    if owner.kind is OwnerKind.FREED:
        return f"is at byte {owner.offset:,} of {owner.name}, {owner.freed_text}"
    size = case["end"] - LOCAL_BASE if owner.kind is OwnerKind.LOCAL else owner.size
    whole = f"{owner.name} ({counted(size, 'byte')})"
    if owner.offset < 0:
        return f"starts {counted(-owner.offset, 'byte')} before {whole}"
    beyond = counted(owner.offset + case["size"] - size, "byte")
    return f"at byte {owner.offset:,} reaches {beyond} past the end of {whole}"


def _outside(case: Case) -> str:
    return f"{case.text('{op} of {size:bytes}')} {_where(case)}"


def _has_wrapped(owner: Owner) -> bool:
    """Whether 2^32 elements more would bring it inside, or 2^32 fewer just below the start."""
    steps = [size << 32 for size in _ELEMENT_SIZES]
    is_overflow = any(0 <= owner.offset + step < owner.size for step in steps)
    is_negative = any(0 < step - owner.offset < _FAR for step in steps)
    return is_overflow or is_negative


def _outside_fix(case: Case) -> str:
    if not (owner := case.wording.owner(case["address"])):
        return "copy the data to the device" * (case["address"] in _HOST_ADDRESSES)
    if owner.kind is OwnerKind.DYNAMIC_SHARED and not owner.size:
        return f"give its size with {option('dynamic_smem')}"
    if owner.kind is OwnerKind.GLOBAL and _has_wrapped(owner):
        return "the offset looks wrapped at 32 bits; work it out in a signed 64-bit type"
    return ""


def _unset(case: Case) -> str:
    owner = case.wording.owner(case["address"])
    assert owner
    return (
        f"{case.wording.mnemonic(case.op)} reads the __constant__ {owner.name}, which has no "
        f"value; set it with {option('symbols', f'{owner.symbol}=VALUE')}"
    )


def _review_outside(case: Case) -> Cause:
    is_on_host = case["address"] in _HOST_ADDRESSES and not case.wording.owner(case["address"])
    return _HOST_POINTER if is_on_host and case.wording.lacks_host else _OUTSIDE


_OUTSIDE = Cause(
    "out-of-bounds",
    _outside,
    _outside_fix,
    values=("address", "size", "end"),
    review=_review_outside,
)
_HOST_POINTER = Cause(
    "unsupported",
    "{op} follows {address:#x}, which looks like a host's pointer stored in an array",
    "pass a table of pointers as a list of arrays",
    Level.UNDECIDED,
)
_MISALIGNED = Cause(
    "misaligned",
    "{op} at {address:address} needs an address that is a multiple of {alignment}",
    "align the data, or use narrower accesses",
)
_READ_ONLY = Cause("out-of-bounds", "{op} writes to {address:address}, which is read-only")
_WRONG_SPACE = Cause(
    "out-of-bounds",
    "{op} is given {address:address}, which is not in the state space that it names",
    "convert the address with cvta, or name the right space",
)
_OWNER_EXITED = Cause(
    "race",
    "{op} reaches {address:address}, but that block has exited",
    "end the kernel with a cluster barrier",
)
_UNSET = Cause("unsupported", _unset, level=Level.UNDECIDED, values=["address"])


@CHECK.on(events.access_refused)
def _refused(
    warp: Warp, op: Op, lane: int, refusal: int, address: int, size: int, limit: int
) -> None:
    if refusal == Refusal.OUTSIDE:
        fault = _OUTSIDE(address=address, size=size, end=limit)
    elif refusal == Refusal.MISALIGNED:
        fault = _MISALIGNED(address=address, alignment=limit)
    elif refusal == Refusal.READ_ONLY:
        fault = _READ_ONLY(address=address)
    elif refusal == Refusal.WRONG_SPACE:
        fault = _WRONG_SPACE(address=address)
    else:
        fault = _OWNER_EXITED(address=address)
    report(warp, op, 1 << lane, fault)


@CHECK.on(events.unset_constant_read)
def _read_unset(access: Access) -> None:
    halt(access.warp, access.op, access.lanes, _UNSET(address=access.base))
