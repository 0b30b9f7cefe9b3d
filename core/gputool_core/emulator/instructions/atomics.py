"""Atomics and fences (PTX ISA, sections 9.7.13.4 to 9.7.13.6)."""

from gputool_core.emulator.instructions.loads_and_stores import (
    access_shape,
    announce,
    observe,
    ordering,
    packed_rows,
)
from gputool_core.emulator.instructions.moves import do_nothing, unpack
from gputool_core.emulator.native.lanes import count, each_lane, memory_fence
from gputool_core.emulator.native.routines import helper, routine
from gputool_core.emulator.program.decoder import Decoder, instruction
from gputool_core.emulator.runtime.accesses import note_lanes, read_bits, write_bits
from gputool_core.emulator.runtime.clocks import fence_proxies, new_release
from gputool_core.emulator.runtime.findings import report_pair
from gputool_core.emulator.runtime.memory import find_addresses, select_lanes
from gputool_core.emulator.runtime.releases import join
from gputool_core.emulator.runtime.rows import operand, origin_of, set_origin, shadow
from gputool_core.emulator.runtime.shadows import REACHES_MEMORY
from gputool_core.emulator.runtime.state import (
    ACQUIRES,
    GLOBAL,
    NARROW_SCOPE,
    RELEASES,
    TOLERATES_RACES,
    WRITE,
    Op,
    Region,
    Release,
    Warp,
)
from gputool_core.jit.intrinsics import as_bits, as_float
from gputool_core.ptx.types import Type
from gputool_core.tma.reductions import KINDS, OPERATIONS, UNSIGNED, combine

_EXCHANGE, _COMPARE_AND_SWAP = 0, 15
_F64 = 52


def reduction_mode(name: str, kind: Type) -> int:
    """An `Op.mode` for `reduce_element`: the operation, the element's bytes, and its kind."""
    operation = {"exch": _EXCHANGE, "cas": _COMPARE_AND_SWAP}.get(name) or OPERATIONS.get(name, 0)
    number_kind = _F64 if kind.element == "f64" else KINDS.get(kind.element, UNSIGNED)
    return operation | min(kind.element_bits // 8, 8) << 4 | number_kind << 8


@helper
def _flushed(bits: int) -> int:
    return bits if bits & 0x7F800000 else bits & 0x80000000


@routine
def reduce_element(mode: int, old: int, new: int, is_global: bool) -> int:
    operation, size, kind = mode & 15, mode >> 4 & 15, mode >> 8
    if operation in (_EXCHANGE, _COMPARE_AND_SWAP):
        return new
    if kind == _F64:
        return as_bits(as_float(old) + as_float(new))
    flushes = is_global and kind > 0 and size == 4  # As f32 does there, but not in shared memory.
    if flushes:
        old, new = _flushed(old), _flushed(new)
    result = combine(operation, kind, 8 * size, old, new)
    return _flushed(result) if flushes else result


@helper
def _element(warp: Warp, op: Op, first: int, lane: int, offset: int, size: int) -> int:
    """One element of a lane's operand, whose rows start at `first`."""
    word = operand(warp, op, first + (offset >> 2))[lane]
    if size == 8:
        return word | operand(warp, op, first + (offset >> 2) + 1)[lane] << 32
    return word >> 8 * (offset & 3) & (1 << 8 * size) - 1


@routine
def _track_unwritten(warp: Warp, op: Op, region: Region, lane: int) -> None:
    address, size = warp.machine.addresses[lane], min(op.size, 4)
    for word in range(op.results):
        source, origin = op.operands[op.results + word], op.index
        old = read_bits(region.shadow + address + 4 * word, size) if region.unwritten else 0
        new = shadow(warp, source)[lane] & (1 << 8 * size) - 1
        if new:
            origin = origin_of(warp, source)
        if op.mode & 15 != _EXCHANGE and old | new:
            new = (1 << 8 * size) - 1
        if new and region.space == GLOBAL:
            report_pair(warp, op, 1 << lane, REACHES_MEMORY, origin, address, 0, 0, 0)
            new = 0
        if old != new:
            write_bits(region.shadow + address + 4 * word, size, new)
            region.unwritten += count(new) - count(old)
        if old:
            shadow(warp, op.operands[word])[lane] = old
            set_origin(warp, op.operands[word], op.index)


@routine
def _atomic(warp: Warp, op: Op, lanes: int) -> None:
    """Its data are the value to combine, and for a compare-and-swap then the one to expect."""
    machine, size, words = warp.machine, op.mode >> 4 & 15, op.results
    find_addresses(warp, op, 0, op.space, op.offset)
    while lanes:
        group = select_lanes(warp, op, lanes)
        lanes &= ~group if group else lanes - 1
        region, written = machine.region, 0
        for lane in each_lane(group):
            address, matches = machine.addresses[lane] + region.data, True
            if region.unwritten or warp.is_watched:
                _track_unwritten(warp, op, region, lane)
            for word in range(words):
                operand(warp, op, word)[lane] = read_bits(address + 4 * word, min(op.size, 4))
            for at in range(0, op.size if op.data > words else 0, size):
                expected = _element(warp, op, 2 * words, lane, at, size)
                matches &= read_bits(address + at, size) == expected
            for at in range(0, op.size if matches else 0, size):
                old, new = read_bits(address + at, size), _element(warp, op, words, lane, at, size)
                write_bits(
                    address + at, size, reduce_element(op.mode, old, new, region.space == GLOBAL)
                )
                machine.changes += read_bits(address + at, size) != old
                written |= 1 << lane
        if group:
            if op.target:  # `red` reads nothing that could order it.
                observe(warp, op, region, group)
            note_lanes(warp, op, region, group, op.access, warp.time, 0)
            if written:
                announce(warp, op, region, written)


@instruction("atom", "red")
def _read_modify_write(decoder: Decoder) -> None:
    name, (length, kind, whole) = decoder.require(*OPERATIONS, "exch", "cas"), access_shape(decoder)
    access, flags = ordering(decoder, is_atomic=True)
    decoder.ignore("noftz", "L2::")
    gives_old = decoder.opcode == "atom"
    place = decoder.place(decoder.operand(gives_old), decoder.space())
    data = [*packed_rows(decoder, gives_old + 1, length, kind)]
    if name == "cas":
        data = [*packed_rows(decoder, 3, length, kind), *data]
    old = decoder.temporary(whole)
    decoder.emit(
        _atomic,
        old.rows,
        data,
        place.rows,
        space=place.space,
        offset=place.offset,
        size=whole.size,
        access=access | WRITE,
        flags=flags | TOLERATES_RACES * (name in ("cas", "min", "max")),
        mode=reduction_mode(name, kind),
        target=gives_old,
    )
    if gives_old:
        results = [decoder.result(item, kind) for item in decoder.items(decoder.operand(0), length)]
        decoder.copy(results, [old]) if kind.bits > 64 else unpack(decoder, results, old)


@routine
def _fence(warp: Warp, op: Op, lanes: int) -> None:
    memory_fence()
    if not warp.machine.checks_races:
        return
    node = new_release(warp, lanes).address if op.flags & RELEASES else 0
    warp.has_history = True
    for lane in each_lane(lanes):
        if op.flags & ACQUIRES and op.flags & NARROW_SCOPE:
            known, nearby = Release(warp.acquired[lane]), Release(warp.observed_nearby[lane])
            warp.acquired[lane] = join(warp.machine, known, nearby).address
        elif op.flags & ACQUIRES:
            warp.acquired[lane] = warp.observed[lane]
        if node:
            (warp.fenced_nearby if op.flags & NARROW_SCOPE else warp.fenced)[lane] = node


@routine
def _fence_proxies(warp: Warp, op: Op, lanes: int) -> None:
    if warp.machine.checks_races:
        fence_proxies(warp, lanes)


@instruction("fence", "membar")
def _fence_instruction(decoder: Decoder) -> None:
    is_narrow = decoder.require("cta", "cluster", "gpu", "gl", "sys") in ("cta", "cluster")
    semantics = decoder.take("sc", "acq_rel", "acquire", "release")
    if decoder.has("mbarrier_init"):  # The cluster barrier after it shows the new barriers.
        decoder.emit(do_nothing)
        return
    decoder.ignore("sync_restrict::")
    flags = ACQUIRES * (semantics != "release") | RELEASES * (semantics != "acquire")
    decoder.scope.features.add("releases")
    decoder.emit(_fence, flags=flags | NARROW_SCOPE * is_narrow)


@instruction("fence.proxy", "membar.proxy")
def _proxy_fence(decoder: Decoder) -> None:
    proxy = decoder.require("async", "async::generic", "alias", "tensormap::generic")
    orders_shared = proxy.startswith("async") and not decoder.has("global")
    decoder.modifiers.clear()
    decoder.scope.features.add("async proxy")
    decoder.emit(_fence_proxies if orders_shared else do_nothing)
