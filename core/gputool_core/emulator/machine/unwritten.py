"""Moves unwritten bits as an access or a copy moves the data."""

from gputool_core.emulator.ir.operands import Rows
from gputool_core.emulator.ir.ops import Space
from gputool_core.emulator.machine import events
from gputool_core.emulator.machine.arena import stop
from gputool_core.emulator.machine.elements import (
    elements_at,
    is_dense,
    join_elements,
    scatter,
    split_elements,
)
from gputool_core.emulator.machine.registers import (
    Mark,
    marks,
    origin_of,
    set_shadow,
    shadow,
    unwritten_lanes,
)
from gputool_core.emulator.machine.shadows import (
    copy_shadow,
    count_unwritten,
    ensure_shadow,
    mark_written,
    set_unwritten_bits,
    unwritten_bits,
)
from gputool_core.emulator.machine.state import Access, Region, Status, Task
from gputool_core.emulator.native.lanes import each_lane, nonzero, vector
from gputool_core.emulator.native.routines import routine
from gputool_core.emulator.native.structs import U32
from gputool_core.emulator.native.system import fill_bytes, low_bits, on_stack, read_bits

_SMALL_SPAN = 256  # It is quicker to look at all of such a span than at each lane's element.


def is_all_written(access: Access) -> bool:
    """A quick test, which may say no when they are."""
    is_small = access.span <= _SMALL_SPAN or access.is_consecutive
    return is_small and not count_unwritten(access.region, access.base, access.span)


@routine
def load_shadows(access: Access, rows: Rows) -> None:
    if is_all_written(access):
        return
    warp, region = access.warp, access.region
    words: U32 = on_stack(U32, 128)
    split_elements(
        access.size, elements_at(access, access.size, region.shadow, access.shadows), words
    )
    for index in range(len(rows)):
        bits = words.at(32 * index)
        (vector(bits) ^ region.flip & low_bits(8 * access.size)).store(bits)
        if nonzero(bits) & access.lanes:
            origin = region.computed_from - 1 if region.computed_from else access.op.index
            set_shadow(warp, rows[index], access.lanes, bits, origin, region.computed_from != 0)


@routine
def take_shadows(access: Access, rows: Rows) -> None:
    """Fill `access.shadows` from registers, and tell checks if any bit there is set."""
    warp, origin, is_computed = access.warp, 0, False
    words: U32 = on_stack(U32, 128)
    for index in range(len(rows)):
        bits = words.at(32 * index)
        (vector(shadow(warp, rows[index])) & low_bits(8 * access.size)).store(bits)
        if nonzero(bits) & access.lanes and not is_computed:
            access.has_unwritten, origin = True, origin_of(warp, rows[index])
            is_computed = marks(warp, rows[index]) & Mark.COMPUTED != 0
    if access.has_unwritten:
        join_elements(access.size, words, access.shadows)
        events.storing_unwritten(access, origin, is_computed)


def lanes_with_shadows(access: Access) -> int:
    """Those that store unwritten bits."""
    found, step = 0, min(access.size, 8)
    for lane in each_lane(access.lanes):
        for at in range(lane * access.size, (lane + 1) * access.size, step):
            found |= bool(read_bits(access.shadows.address + at, step)) << lane
    return found


@routine
def lanes_over_unwritten(access: Access) -> int:
    """Those whose memory has unwritten bits."""
    found, step = 0, min(access.size, 8)
    for lane in each_lane(0 if is_all_written(access) else access.lanes):
        address = access.base + access.offsets[lane]
        for at in range(address, address + access.size, step):
            found |= bool(unwritten_bits(access.region, at, step)) << lane
    return found


@routine
def store_shadows(access: Access) -> bool:
    """Return whether that changes the number of unwritten bits."""
    region, size, before = access.region, access.size, access.region.unwritten
    if not access.has_unwritten and is_dense(access):
        return mark_written(region, access.base, access.span) != 0
    if region.space == Space.LOCAL:  # Nothing counts its unwritten bits.
        if not access.has_unwritten:
            fill_bytes(access.shadows, 0, 32 * size)
        scatter(access, size, region.shadow, access.shadows)
        return False
    if not region.shadow and not ensure_shadow(region):
        stop(access.machine, Status.FULL)
        return False
    for step in (1, 2, 4, 8):
        if min(size, 8) == step:
            for lane in each_lane(access.lanes):
                for at in range(0, size, step):
                    given = access.shadows.address + lane * size + at
                    bits = read_bits(given, step) if access.has_unwritten else 0
                    set_unwritten_bits(region, access.base + access.offsets[lane] + at, step, bits)
    return region.unwritten != before


@routine
def update_shadows(access: Access, rows: Rows, is_exchange: bool) -> None:
    """After an atomic. Its element is unwritten if the operand is, or what it was combined with."""
    warp, origin = access.warp, access.op.index
    lanes = 0 if is_exchange else lanes_over_unwritten(access)
    for operand in rows:
        if unwritten_lanes(warp, operand) & access.lanes:
            lanes, origin = lanes | unwritten_lanes(warp, operand), origin_of(warp, operand)
    access.has_unwritten = lanes & access.lanes != 0
    if access.has_unwritten:
        for lane in range(32):
            fill_bytes(access.shadows.at(lane * access.size), -(lanes >> lane & 1), access.size)
        events.storing_unwritten(access, origin, not is_exchange)
    if access.has_unwritten or access.region.unwritten:
        store_shadows(access)


@routine
def copy_unwritten(
    task: Task, target: Region, to: int, source: Region, start: int, size: int
) -> None:
    """A copy has moved these bytes. A null `source` stands for written ones."""
    if not source or not count_unwritten(source, start, size):
        mark_written(target, to, size)
    elif ensure_shadow(target):
        events.copying_unwritten(task, target, to, source)
        copy_shadow(target, to, source, start, size)
    else:
        stop(task.machine, Status.FULL)


@routine
def reduce_unwritten(
    task: Task, target: Region, to: int, source: Region, start: int, size: int
) -> None:
    """Likewise for a reduction, which reads its target too."""
    if count_unwritten(target, to, size) or (source and count_unwritten(source, start, size)):
        events.copying_unwritten(task, target, to, Region(0))
        mark_written(target, to, size)
