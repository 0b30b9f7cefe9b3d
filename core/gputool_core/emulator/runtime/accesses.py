"""Tells the race check, the profile and the other cores what an op has touched."""

from gputool_core.emulator.native.lanes import each_lane, first
from gputool_core.emulator.native.routines import helper, invoke, routine
from gputool_core.emulator.runtime.races import track
from gputool_core.emulator.runtime.state import WRITE, Op, Region, Warp
from gputool_core.jit.intrinsics import load, load8, load16, load32, store, store8, store16, store32


@helper
def read_bits(address: int, size: int) -> int:
    if size >= 4:
        return load32(address) if size == 4 else load(address)
    return load16(address) if size == 2 else load8(address)


@helper
def write_bits(address: int, size: int, value: int) -> None:
    if size == 4:
        store32(address, value)
    elif size == 8:
        store(address, value)
    elif size == 2:
        store16(address, value)
    else:
        store8(address, value)


@routine
def _add_footprint(warp: Warp, region: Region, lanes: int, size: int, flags: int) -> None:
    footprint, addresses = region.footprint, warp.machine.addresses
    bits, word = 0, addresses[first(lanes)] >> 6
    for lane in each_lane(lanes):
        if addresses[lane] >> 6 != word:
            footprint[2 * word + (flags & WRITE)] |= bits
            bits, word = 0, addresses[lane] >> 6
        bits |= (1 << size) - 1 << (addresses[lane] & 63)
    footprint[2 * word + (flags & WRITE)] |= bits


@helper
def note_lanes(
    warp: Warp, op: Op, region: Region, lanes: int, flags: int, time: int, same: int
) -> bool:
    """The lanes have accessed `machine.addresses`. Return whether some may overlap."""
    if warp.machine.profiler:
        invoke(warp.machine.profiler, warp, op, region, lanes)
    if region.footprint:
        _add_footprint(warp, region, lanes, op.size, flags)
    return track(warp, op, region, lanes, flags, time, same) if region.lines else False
