"""Moves between registers, address conversions, and hints (PTX ISA, section 9.7.9)."""

from collections.abc import Sequence
from functools import reduce
from operator import or_

from gputool_core.emulator.ir.operands import Results, Value
from gputool_core.emulator.ir.ops import Space, Trait
from gputool_core.emulator.isa import special_registers as special
from gputool_core.emulator.isa.decoder import B32, B64, PRED, U32, Decoder, type_named, words
from gputool_core.emulator.isa.families import instruction
from gputool_core.emulator.machine import addresses, events
from gputool_core.emulator.machine.addresses import RANK_FIELD, RANK_SHIFT
from gputool_core.emulator.machine.divergence import give_way
from gputool_core.emulator.machine.progress import note_private_change
from gputool_core.emulator.machine.registers import row
from gputool_core.emulator.machine.state import Effect, Warp
from gputool_core.emulator.native.lanes import fill
from gputool_core.emulator.native.routines import routine
from gputool_core.emulator.native.vectors import Vector
from gputool_core.ptx.operands import Name

_TICKS = 1000  # From one reading of a clock to the next.
_WINDOWS = {Space.SHARED: addresses.SHARED_BASE, Space.CLUSTER: addresses.SHARED_BASE}
_WINDOWS[Space.LOCAL] = addresses.LOCAL_BASE
_MOVES = Trait.MOVES_BITS | Trait.COPIES


def pack(decoder: Decoder, whole: Value, parts: Sequence[Value]) -> None:
    """Join `parts`, lowest first."""
    if parts[0].type.bits >= 32:
        decoder.copy(words(whole)[: whole.type.bits // 32], [w for p in parts for w in words(p)])
        return
    per_word, bits = 32 // parts[0].type.bits, parts[0].type.bits

    def run(*values: Vector) -> Vector:
        return reduce(or_, (value.resized(32) << n * bits for n, value in enumerate(values)))

    for index, word in enumerate(words(whole)[: -(-len(parts) // per_word)]):
        sources = [part.raw for part in parts[index * per_word :][:per_word]]
        decoder.apply(run, [word], sources, traits=_MOVES, key="pack")


def unpack(decoder: Decoder, parts: Sequence[Value], whole: Value) -> None:
    """Split `whole`, lowest first. A signed part is extended to its register."""
    bits = parts[0].type.bits
    parts = [part if part.type.kind == "s" else part.raw for part in parts]

    def run(*rows: Vector) -> list[Vector]:
        if bits > 32:
            pairs = zip(rows[::2], rows[1::2], strict=True)
            return [high.resized(64) << 32 | low.resized(64) for low, high in pairs]
        return [rows[n * bits // 32].field(n * bits % 32, bits) for n in range(len(parts))]

    decoder.apply(run, parts, words(whole), traits=_MOVES, key="unpack")


class ReadClock(Effect):
    time: Results

    @routine
    def run(self, warp: Warp, lanes: int) -> None:
        warp.cluster.ticks += _TICKS
        fill(row(warp, self.time[0]), lanes, warp.cluster.ticks)
        fill(row(warp, self.time[1]), lanes, warp.cluster.ticks >> 32)
        note_private_change(warp)  # A loop that watches the clock is no hang.


@instruction("mov")
def _move(decoder: Decoder) -> None:
    count = int((decoder.take("v2", "v4") or "v1")[1:])
    kind = decoder.type(widths=(1, 8, 16, 32, 64, 128))
    target, source = decoder.operand(0), decoder.operand(1)
    targets, sources = decoder.items(target), decoder.items(source)
    if count == 1 and len(targets) != len(sources):
        pieces = max(len(targets), len(sources))
        if pieces not in (2, 4) or min(len(targets), len(sources)) != 1 or kind.bits < 8 * pieces:
            decoder.refuse()
        part = type_named(f"b{kind.bits // pieces}")
        if len(targets) == 1:
            pack(decoder, decoder.result(target, kind), [decoder.source(s, part) for s in sources])
        else:
            unpack(
                decoder, [decoder.result(t, part) for t in targets], decoder.source(source, kind)
            )
        return
    if isinstance(source, Name) and source.target in special.CLOCKS:
        time = decoder.temporary(B64)
        decoder.emit(ReadClock(time=time.rows))
        values = [time if kind.bits == 64 else words(time)[str(source.target).endswith("_hi")]]
        decoder.unconfirmed.append("clocks count their own readings, and say nothing of time")
    else:
        values = [decoder.source(item, kind).raw for item in decoder.items(source, count)]
    results = [decoder.result(item, kind).raw for item in decoder.items(target, count)]
    if kind.bits >= 64:  # Word by word, which is quicker.
        results = [word for value in results for word in words(value)[: kind.bits // 32]]
        values = [word for value in values for word in words(value)]
    decoder.copy(results, values)


@instruction("cvta")
def _convert_address(decoder: Decoder) -> None:
    to_space, constant_space = decoder.has("to"), decoder.take("const", "param", "param::entry")
    space = Space.GLOBAL if constant_space else decoder.space()
    kind = decoder.type("u", (32, 64))
    if kind.bits < 64 and (space not in _WINDOWS or not to_space):
        decoder.refuse("a generic address needs 64 bits")
    given = decoder.source(decoder.operand(1), kind)
    low, *high = (decoder.lengthened(given, constant_space) if constant_space else given).rows
    if space in _WINDOWS:
        high = [decoder.high(0 if to_space else _WINDOWS[space])] * len(high)
    sources = words(Value((low, *high), kind))
    decoder.copy(words(decoder.result(decoder.operand(0), kind))[: len(sources)], sources)


@instruction("isspacep")
def _test_space(decoder: Decoder) -> None:
    space = decoder.take("const", "param", "param::entry") or decoder.space()

    def run(address: Vector, own_base: Vector) -> Vector:
        window = address >> addresses.WINDOW_BITS
        is_shared = window.equals(addresses.SHARED_WINDOW)
        is_local = window.equals(addresses.LOCAL_WINDOW)
        is_constant = (address >= addresses.CONSTANT_BASE) & (address < addresses.ALLOCATION_BASE)
        is_own = ((address.resized(32) ^ own_base) >> RANK_SHIFT).equals(0)
        tests: dict[object, Vector] = {
            Space.SHARED: is_shared & is_own,
            Space.CLUSTER: is_shared,
            Space.LOCAL: is_local,
            Space.GLOBAL: ~(is_shared | is_local | is_constant),  # It holds the parameters' window.
            "const": is_constant,
        }
        return tests.get(space, window.equals(addresses.PARAMETER_WINDOW))

    base = Value((decoder.storage.special(special.SHARED_BASE),), B32)
    sources = [decoder.source(decoder.operand(1), B64), base]
    decoder.apply(run, [decoder.result(decoder.operand(0), PRED)], sources)


@instruction("mapa")
def _map_to_peer(decoder: Decoder) -> None:
    decoder.ignore("shared::cluster")
    kind = decoder.type("u", (32, 64))

    def run(at: Vector, rank: Vector) -> Vector:
        return at & ~RANK_FIELD | (rank.min(0xFF) << RANK_SHIFT).resized(at.bits)

    decoder.compute(run, kind, kind, U32)


@instruction("getctarank")
def _rank_of(decoder: Decoder) -> None:
    decoder.ignore("shared::cluster")
    decoder.compute(lambda at: at >> RANK_SHIFT & 0xFF, U32, decoder.type("u", (32, 64)))


@instruction("createpolicy")
def _create_policy(decoder: Decoder) -> None:
    decoder.modifiers.clear()  # Only cache hints take the result.
    decoder.copy([decoder.result(decoder.operand(0), B64)], [decoder.constant(0, B64)])


class Sleep(Effect):
    """A lane that sleeps is waiting for some other, which may be in its own warp."""

    @routine
    def run(self, warp: Warp, lanes: int) -> None:
        give_way(warp, lanes)


@instruction("nanosleep")
def _sleep(decoder: Decoder) -> None:
    decoder.ignore("u32")
    decoder.emit(Sleep())


class WaitForGrid(Effect):
    """Launches run one after another here, so only checks have a use for it."""

    @routine
    def run(self, warp: Warp, lanes: int) -> None:
        events.grid_dependency_waited(warp, lanes)


@instruction("griddepcontrol.wait")
def _wait_for_grid(decoder: Decoder) -> None:
    decoder.emit(WaitForGrid())


@instruction(
    "prefetch",
    "prefetchu",
    "applypriority",
    "pmevent",
    "griddepcontrol.launch_dependents",
    "cp.async.bulk.prefetch",
    "tcgen05.fence::before_thread_sync",  # Shipping kernels leave these out, and work.
    "tcgen05.fence::after_thread_sync",
)
def _hint(decoder: Decoder) -> None:
    decoder.modifiers.clear()
    decoder.emit(Effect(traits=Trait.NO_WORK))
