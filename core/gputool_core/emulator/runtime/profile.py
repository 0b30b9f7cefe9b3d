"""Counts what each op asks of memory. `stage.banks` puts a cost on the patterns counted here."""

from gputool_core.emulator.native.lanes import ALL, each_lane, first
from gputool_core.emulator.native.routines import routine
from gputool_core.emulator.native.structs import I64
from gputool_core.emulator.runtime.state import GLOBAL, NEEDS_ROOM, SHARED, Op, Region, Warp
from gputool_core.jit.intrinsics import wrapping_mul

SECTOR_BYTES = 32
INACTIVE = -1
# A slot has the op's index, a count, and each lane's offset from the first lane's line.
SLOT_WORDS = 34
SLOTS = 1 << 14
MOST_PATTERNS = SLOTS // 2


@routine
def count_access(warp: Warp, op: Op, region: Region, lanes: int) -> None:
    machine = warp.machine
    addresses = machine.addresses
    if region.space == GLOBAL and not region.is_constant:
        distinct = 0
        for lane in each_lane(lanes):
            is_new_sector = is_new = True
            for earlier in each_lane(lanes & (1 << lane) - 1):
                is_new_sector &= addresses[earlier] >> 5 != addresses[lane] >> 5
                is_new &= addresses[earlier] != addresses[lane]
            op.sectors += is_new_sector
            distinct += is_new
        op.ideal_sectors += (distinct * op.size + SECTOR_BYTES - 1) // SECTOR_BYTES
    if region.space != SHARED:
        return
    base = addresses[first(lanes)]
    for lane in each_lane(lanes):
        base = min(base, addresses[lane] & -128)
    key = op.index << 32 | lanes
    for lane in each_lane(lanes):
        key = wrapping_mul(key ^ addresses[lane] - base, 0x2545F4914F6CDD1D)
    while True:
        key = (key >> 40) + 1 << 40
        slot = I64(machine.patterns.address + 8 * SLOT_WORDS * (key >> 40 & SLOTS - 1))
        is_free, is_same = not slot[1], slot[0] == op.index
        for lane in each_lane(ALL):
            offset = addresses[lane] - base if lanes >> lane & 1 else INACTIVE
            is_same &= slot[2 + lane] == offset
            if is_free:
                slot[2 + lane] = offset
        if is_free or is_same:
            slot[0] = op.index
            slot[1] += 1
            machine.pattern_count += is_free
            if machine.pattern_count > MOST_PATTERNS and not machine.status:
                machine.status = NEEDS_ROOM
            return
