"""`ld` and `st`, in every state space (PTX ISA, sections 9.7.9.8 to 9.7.9.11)."""

from collections.abc import Sequence

from gputool_core.emulator.instructions.moves import pack, unpack
from gputool_core.emulator.native.lanes import ALL, count, each_lane, gather, memory_fence, nonzero
from gputool_core.emulator.native.routines import helper, routine
from gputool_core.emulator.program.decoder import (
    B32,
    B64,
    Decoder,
    Parameter,
    Place,
    instruction,
    type_named,
)
from gputool_core.emulator.program.handlers import Value
from gputool_core.emulator.runtime import state
from gputool_core.emulator.runtime.accesses import note_lanes, read_bits, write_bits
from gputool_core.emulator.runtime.clocks import new_release
from gputool_core.emulator.runtime.findings import cause, report
from gputool_core.emulator.runtime.memory import find_addresses, select_lanes
from gputool_core.emulator.runtime.releases import observe_flags, set_flags
from gputool_core.emulator.runtime.rows import operand, set_origin, shadow, unwritten_lanes
from gputool_core.emulator.runtime.shadows import REACHES_MEMORY, report_unwritten
from gputool_core.emulator.runtime.state import (
    ATOMIC,
    GLOBAL,
    RELEASES,
    MBarrier,
    Op,
    Region,
    Release,
    Warp,
)
from gputool_core.ptx.operands import Address, Name
from gputool_core.ptx.syntax import Variable
from gputool_core.ptx.types import Type

_CACHE_HINTS = ("L1::", "L2::", "ca", "cg", "cs", "lu", "cv", "wb", "wt")
_PARAMETER_SPACES = ("param", "param::entry", "param::func")
_ORDERINGS = {"acquire": state.ACQUIRES, "release": RELEASES, "acq_rel": state.ACQUIRES | RELEASES}
_MOST_BYTES = 32

_LANES_COLLIDE = cause(
    "race",
    "lanes of one warp store different values to {0:address} in the same {op}",
    "let one lane store, or use an atomic",
)


@helper
def _read_rows(warp: Warp, op: Op, lanes: int, bias: int, are_shadows: bool) -> None:
    addresses = warp.machine.addresses
    for word in range(op.results):
        row = shadow(warp, op.operands[word]) if are_shadows else operand(warp, op, word)
        if op.size >= 4 and lanes == ALL:
            gather(row, addresses, bias + 4 * word)
        else:
            for lane in each_lane(lanes):
                row[lane] = read_bits(addresses[lane] + bias + 4 * word, min(op.size, 4))
        if are_shadows and nonzero(row) & lanes:
            set_origin(warp, op.operands[word], op.index)


@routine
def read_lanes(warp: Warp, op: Op, region: Region, lanes: int) -> None:
    """Load the op's results from `machine.addresses`."""
    for are_shadows in range(2 if region.unwritten else 1):
        bias = region.shadow if are_shadows else region.data
        _read_rows(warp, op, lanes, bias, are_shadows == 1)


@routine
def observe(warp: Warp, op: Op, region: Region, lanes: int) -> None:
    """Finish a strong read, which may be a poll, and may acquire."""
    machine = warp.machine
    for lane in each_lane(lanes if machine.has_host and op.size == 8 and op.results else 0):
        whole = read_bits(machine.addresses[lane] + region.data, 8)  # Not torn by the host.
        operand(warp, op, 0)[lane], operand(warp, op, 1)[lane] = whole, whole >> 32
        memory_fence()
    for lane in each_lane(lanes & -lanes):
        warp.polled, warp.polled_op, warp.polled_address = True, op, machine.addresses[lane]
        warp.polled_mbarrier = MBarrier(0)
    if machine.has_releases and region.lines:
        observe_flags(warp, op, region, lanes)


@routine
def announce(warp: Warp, op: Op, region: Region, lanes: int) -> None:
    """Finish a strong write, which may release."""
    if warp.machine.has_releases and region.lines:
        release = new_release(warp, lanes) if op.flags & RELEASES else Release(0)
        set_flags(warp, op, region, lanes, release)


@routine
def load(warp: Warp, op: Op, lanes: int) -> None:
    find_addresses(warp, op, 0, op.space, op.offset)
    while lanes:
        group = select_lanes(warp, op, lanes)
        lanes &= ~group if group else lanes - 1
        if group:
            region = warp.machine.region
            read_lanes(warp, op, region, group)
            if op.access & ATOMIC:
                observe(warp, op, region, group)
            note_lanes(warp, op, region, group, op.access, warp.time, 0)


@routine
def _write_data(warp: Warp, op: Op, region: Region, lanes: int, only_compares: bool) -> int:
    """Return the lanes for which memory held something else."""
    addresses, size, changed = warp.machine.addresses, min(op.size, 8), 0
    mask = -1 if size == 8 else (1 << 8 * size) - 1
    for word in range(0, op.data, 2):
        low, high = operand(warp, op, word), operand(warp, op, min(word + 1, op.data - 1))
        bias = region.data + 4 * word
        for lane in each_lane(lanes):
            value, address = (low[lane] | high[lane] << 32) & mask, addresses[lane] + bias
            changed |= (read_bits(address, size) != value) << lane
            if not only_compares:
                write_bits(address, size, value)
    return changed


@routine
def _write_shadows(warp: Warp, op: Op, region: Region, lanes: int) -> int:
    """Return the lanes whose memory was unwritten."""
    addresses, size, fresh = warp.machine.addresses, min(op.size, 4), 0
    mask = (1 << 8 * size) - 1
    for word in range(op.data):
        source = op.operands[word]
        bits = shadow(warp, source) if warp.is_watched else warp.machine.zeros
        if region.space == GLOBAL:
            for lane in each_lane(unwritten_lanes(warp, source) & lanes if warp.is_watched else 0):
                if bits[lane] & mask:
                    report_unwritten(warp, op, 1 << lane, source, REACHES_MEMORY, addresses[lane])
            bits = warp.machine.zeros
        unwritten = region.unwritten
        for lane in each_lane(lanes if unwritten or nonzero(bits) & lanes else 0):
            address = addresses[lane] + region.shadow + 4 * word
            old, new = read_bits(address, size), bits[lane] & mask
            write_bits(address, size, new)
            unwritten += count(new) - count(old)
            fresh |= (old != 0) << lane
        region.unwritten = unwritten
    return fresh


@routine
def store(warp: Warp, op: Op, lanes: int) -> None:
    machine = warp.machine
    find_addresses(warp, op, 0, op.space, op.offset)
    while lanes:
        group = select_lanes(warp, op, lanes)
        lanes &= ~group if group else lanes - 1
        if not group:
            continue
        region = machine.region
        if machine.has_host and op.access & ATOMIC:
            memory_fence()
        changed = _write_data(warp, op, region, group, False)
        if region.unwritten or warp.is_watched:
            changed |= _write_shadows(warp, op, region, group)
        machine.changes += changed != 0
        may_overlap = note_lanes(warp, op, region, group, op.access, warp.time, group & ~changed)
        if op.access & ATOMIC:
            announce(warp, op, region, group)
        elif may_overlap:
            for lane in each_lane(_write_data(warp, op, region, group, True)):
                report(warp, op, 1 << lane, _LANES_COLLIDE, machine.addresses[lane], 0)


def ordering(decoder: Decoder, *, is_atomic: bool = False) -> tuple[int, int]:
    """Take the modifiers of the memory model, and return an op's `access` and `flags`."""
    semantics = decoder.take("volatile", "relaxed", *_ORDERINGS)
    decoder.ignore("weak", "mmio")
    if not semantics and not is_atomic:
        return 0, 0
    is_narrow = decoder.take("cta", "cluster", "gpu", "sys") in ("cta", "cluster")
    flags = _ORDERINGS.get(semantics or "", 0) | state.NARROW_SCOPE * is_narrow
    flags |= state.VOLATILE * (semantics == "volatile")
    decoder.scope.features |= {"strong", "releases"} if flags & RELEASES else {"strong"}
    return ATOMIC | state.STRONG * (not is_narrow), flags


def access_shape(decoder: Decoder) -> tuple[int, Type, Type]:
    """Take the vector length and type, and return them with the type of the whole."""
    length = int((decoder.take("v2", "v4", "v8") or "v1")[1:])
    kind = decoder.type("bsuf", (8, 16, 32, 64, 128))
    if length * kind.size > _MOST_BYTES:
        decoder.refuse()
    return length, kind, type_named(f"b{length * kind.bits}")


def _place(decoder: Decoder, index: int) -> Place:
    decoder.ignore(*_CACHE_HINTS)
    name = decoder.take("const", *_PARAMETER_SPACES)
    if name and name != "const" and not decoder.scope.function.is_kernel:
        return decoder.place(decoder.operand(index), state.LOCAL)
    place = decoder.place(decoder.operand(index), GLOBAL if name else decoder.space())
    if name and place.space == GLOBAL and place.rows[0] < 0:  # The address is in a register.
        return place._replace(rows=decoder.lengthened(Value(place.rows, B64)).rows)
    return place


def _parameter_words(decoder: Decoder, size: int) -> Value | None:
    """What a load of a kernel's parameter gives, where its place is plain to see."""
    match decoder.operand(1):
        case Address(Name(Variable() as variable), offset) if not offset % size:
            function = decoder.scope.function
            is_parameter = function.is_kernel and variable in function.parameters
            if is_parameter and 0 <= offset <= (variable.size or 0) - size:
                keys = (Parameter(variable, offset + at, min(size, 4)) for at in range(0, size, 4))
                return Value(tuple(map(decoder.storage.constant, keys)), type_named(f"b{8 * size}"))
    return None


def emit_access(
    decoder: Decoder, rows: Sequence[int], place: Place, size: int, access: int, flags: int = 0
) -> None:
    """Emit a load into `rows`, or a store from them if `access` is a write."""
    is_store = access & state.WRITE
    decoder.emit(
        store if is_store else load,
        () if is_store else rows,
        rows if is_store else (),
        place.rows,
        space=place.space,
        offset=place.offset,
        size=size,
        access=access,
        flags=flags,
    )


@instruction("ld", "ldu")
def _load(decoder: Decoder) -> None:
    length, kind, whole = access_shape(decoder)
    results = [decoder.result(item, kind) for item in decoder.items(decoder.operand(0), length)]
    rows = [row for result in results for row in result.rows]
    fits = 32 * len(rows) == whole.bits or (len(rows) == 1 and kind.kind != "s")
    access, flags = ordering(decoder)
    flags |= state.NONCOHERENT * decoder.has("nc")
    loaded = _parameter_words(decoder, whole.size)
    place = _place(decoder, 1)
    if loaded and fits:
        decoder.copy([Value((row,), B32) for row in rows], [Value((r,), B32) for r in loaded.rows])
    elif not loaded:
        loaded = Value(tuple(rows), whole) if fits else decoder.temporary(whole)
        emit_access(decoder, loaded.rows, place, whole.size, access, flags)
    if not fits:
        unpack(decoder, results, loaded) if kind.bits <= 64 else decoder.refuse()


def packed_rows(decoder: Decoder, index: int, length: int, kind: Type) -> Sequence[int]:
    """The rows that hold an operand as it lies in memory."""
    items = decoder.items(decoder.operand(index), length)
    if length == 1 or kind.bits >= 32:
        return decoder.rows(items, kind)
    whole = decoder.temporary(type_named(f"b{length * kind.bits}"))
    pack(decoder, whole, [decoder.source(item, kind) for item in items])
    return whole.rows


@instruction("st")
def _store(decoder: Decoder) -> None:
    length, kind, whole = access_shape(decoder)
    access, flags = ordering(decoder)
    place, rows = _place(decoder, 0), packed_rows(decoder, 1, length, kind)
    emit_access(decoder, rows, place, whole.size, access | state.WRITE, flags)
