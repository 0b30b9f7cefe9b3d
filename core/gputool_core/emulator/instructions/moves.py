"""Moves between registers, address conversions, and hints (PTX ISA, section 9.7.9)."""

from collections.abc import Sequence
from functools import reduce
from operator import or_

from gputool_core.emulator.native.lanes import fill
from gputool_core.emulator.native.routines import routine
from gputool_core.emulator.native.vectors import Vector
from gputool_core.emulator.program.decoder import (
    B32,
    B64,
    PRED,
    U32,
    Decoder,
    instruction,
    type_named,
)
from gputool_core.emulator.program.handlers import Value
from gputool_core.emulator.program.special_registers import CLOCKS
from gputool_core.emulator.runtime import state
from gputool_core.emulator.runtime.rows import operand
from gputool_core.emulator.runtime.state import COPIES, MOVES_BITS, RANK_SHIFT, Op, Warp
from gputool_core.ptx.operands import Name

_TICKS = 1000  # From one reading of a clock to the next.
_WINDOWS = {state.SHARED: state.SHARED_BASE, state.CLUSTER: state.SHARED_BASE}
_WINDOWS[state.LOCAL] = state.LOCAL_BASE


def _words(value: Value) -> list[Value]:
    return [Value((row,), B32) for row in value.rows]


def pack(decoder: Decoder, whole: Value, parts: Sequence[Value]) -> None:
    """Join `parts`, lowest first."""
    if parts[0].type.bits >= 32:
        decoder.copy(_words(whole)[: whole.type.bits // 32], [w for p in parts for w in _words(p)])
        return
    per_word, bits = 32 // parts[0].type.bits, parts[0].type.bits

    def run(*values: Vector) -> Vector:
        return reduce(or_, (value.resized(32) << n * bits for n, value in enumerate(values)))

    for index, word in enumerate(_words(whole)[: -(-len(parts) // per_word)]):
        sources = [part.raw for part in parts[index * per_word :][:per_word]]
        decoder.apply(run, [word], sources, flags=MOVES_BITS | COPIES, key="pack")


def unpack(decoder: Decoder, parts: Sequence[Value], whole: Value) -> None:
    """Split `whole`, lowest first. A signed part is extended to its register."""
    bits = parts[0].type.bits
    parts = [part if part.type.kind == "s" else part.raw for part in parts]

    def run(*words: Vector) -> list[Vector]:
        if bits > 32:
            pairs = zip(words[::2], words[1::2], strict=True)
            return [high.resized(64) << 32 | low.resized(64) for low, high in pairs]
        return [words[n * bits // 32].field(n * bits % 32, bits) for n in range(len(parts))]

    decoder.apply(run, parts, _words(whole), flags=MOVES_BITS | COPIES, key="unpack")


@routine
def _read_clock(warp: Warp, op: Op, lanes: int) -> None:
    warp.cluster.ticks += _TICKS
    fill(operand(warp, op, 0), lanes, warp.cluster.ticks)
    fill(operand(warp, op, 1), lanes, warp.cluster.ticks >> 32)
    warp.machine.changes += 1
    warp.changes_seen += 1  # A loop that watches the clock is no hang, but it should still yield.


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
    if isinstance(source, Name) and source.target in CLOCKS:
        values = [decoder.temporary(B64)._replace(type=B64 if kind.bits == 64 else B32)]
        decoder.emit(_read_clock, values[0].rows)
        decoder.unconfirmed.append("clocks count their own readings, and say nothing of time")
    else:
        values = [decoder.source(item, kind).raw for item in decoder.items(source, count)]
    results = [decoder.result(item, kind).raw for item in decoder.items(target, count)]
    if kind.bits >= 64:  # Word by word, which is quicker.
        results = [word for value in results for word in _words(value)[: kind.bits // 32]]
        values = [word for value in values for word in _words(value)]
    decoder.copy(results, values)


@instruction("cvta")
def _convert_address(decoder: Decoder) -> None:
    to_space = decoder.has("to")
    is_constant = decoder.take("const", "param", "param::entry")
    space = state.GLOBAL if is_constant else decoder.space()
    kind = decoder.type("u", (32, 64))
    if kind.bits < 64 and (space not in _WINDOWS or not to_space):
        decoder.refuse("a generic address needs 64 bits")
    given = decoder.source(decoder.operand(1), kind)
    low, *high = (decoder.lengthened(given) if is_constant else given).rows
    if space in _WINDOWS:
        high = [decoder.high(0 if to_space else _WINDOWS[space])] * len(high)
    sources = _words(Value((low, *high), kind))
    decoder.copy(_words(decoder.result(decoder.operand(0), kind))[: len(sources)], sources)


@instruction("isspacep")
def _test_space(decoder: Decoder) -> None:
    space = decoder.space()

    def run(address: Vector, own_base: Vector) -> Vector:
        window = address >> state.WINDOW_BITS
        is_shared, is_local = window.equals(state.SHARED_WINDOW), window.equals(state.LOCAL_WINDOW)
        is_own = ((address.resized(32) ^ own_base) >> RANK_SHIFT).equals(0)
        tests = {state.SHARED: is_shared & is_own, state.CLUSTER: is_shared, state.LOCAL: is_local}
        return tests.get(space, ~(is_shared | is_local))

    base = Value((decoder.storage.special("shared base"),), B32)
    sources = [decoder.source(decoder.operand(1), B64), base]
    decoder.apply(run, [decoder.result(decoder.operand(0), PRED)], sources)


@instruction("mapa")
def _map_to_peer(decoder: Decoder) -> None:
    decoder.ignore("shared::cluster")
    kind, field = decoder.type("u", (32, 64)), 0xFF << RANK_SHIFT
    decoder.compute(
        lambda at, rank: at & ~field | (rank.min(0xFF) << RANK_SHIFT).resized(at.bits),
        kind,
        kind,
        U32,
    )


@instruction("getctarank")
def _rank_of(decoder: Decoder) -> None:
    decoder.ignore("shared::cluster")
    decoder.compute(lambda at: at >> RANK_SHIFT & 0xFF, U32, decoder.type("u", (32, 64)))


@instruction("createpolicy")
def _create_policy(decoder: Decoder) -> None:
    decoder.modifiers.clear()  # Only cache hints take the result.
    decoder.copy([decoder.result(decoder.operand(0), B64)], [decoder.constant(0, B64)])


@routine
def do_nothing(warp: Warp, op: Op, lanes: int) -> None:
    pass


@instruction(
    "prefetch",
    "prefetchu",
    "applypriority",
    "pmevent",
    "nanosleep",
    "griddepcontrol",  # A launch has no other grid to wait for.
    "cp.async.bulk.prefetch",
    "tcgen05.fence::before_thread_sync",  # Shipping kernels leave these out, and work.
    "tcgen05.fence::after_thread_sync",
)
def _hint(decoder: Decoder) -> None:
    decoder.modifiers.clear()
    decoder.emit(do_nothing)
