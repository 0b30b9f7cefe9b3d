"""Comparison and selection (PTX ISA, sections 9.7.6 and 9.7.7)."""

from collections.abc import Callable

from gputool_core.emulator.ir.operands import Value
from gputool_core.emulator.ir.ops import Trait
from gputool_core.emulator.isa.bits import LOGIC
from gputool_core.emulator.isa.decoder import PRED, Decoder
from gputool_core.emulator.isa.families import instruction
from gputool_core.emulator.isa.float_formats import flush, widen
from gputool_core.emulator.native.vectors import Vector
from gputool_core.ptx.types import Type

Test = Callable[[Vector, Vector], Vector]

ORDERED: dict[str, Test] = {
    "eq": lambda a, b: a.equals(b),
    "ne": lambda a, b: a.differs(b),
    "lt": lambda a, b: a < b,
    "le": lambda a, b: a <= b,
    "gt": lambda a, b: a > b,
    "ge": lambda a, b: a >= b,
}
_TESTS: dict[str, Test] = ORDERED | {
    "lo": ORDERED["lt"],
    "ls": ORDERED["le"],
    "hi": ORDERED["gt"],
    "hs": ORDERED["ge"],
    "equ": lambda a, b: ~a.differs(b),
    "neu": lambda a, b: ~a.equals(b),
    "ltu": lambda a, b: ~(a >= b),
    "leu": lambda a, b: ~(a > b),
    "gtu": lambda a, b: ~(a <= b),
    "geu": lambda a, b: ~(a < b),
    "num": lambda a, b: ~(a.is_nan() | b.is_nan()),
    "nan": lambda a, b: a.is_nan() | b.is_nan(),
}


def _comparable(decoder: Decoder) -> Type:
    kind = decoder.type("bsuf", (16, 32, 64))
    return (
        kind
        if kind.element != "tf32" and kind.bits <= max(32, kind.element_bits)
        else decoder.refuse()
    )


def _comparison(decoder: Decoder, kind: Type) -> tuple[Callable[..., list[Vector]], list[Value]]:
    """A function that gives two predicates, and its sources.

    They are the test and its negation, or for a packed type the tests of the lower and upper half.
    """
    test, joiner = _TESTS[decoder.require(*_TESTS)], decoder.take(*LOGIC)
    flushes = kind.element in ("f16", "f32") and decoder.has("ftz")
    sources = [decoder.source(decoder.operand(index), kind) for index in (1, 2)]
    if kind.packed > 1:
        sources = [source.raw for source in sources] if kind.kind == "f" else decoder.refuse()
    sources += [decoder.source(decoder.operand(3), PRED)] if joiner else []

    def compare(*values: Vector) -> Vector:
        return test(*(flush(value, kind.element) if flushes else value for value in values))

    def run(a: Vector, b: Vector, *other: Vector) -> list[Vector]:
        if kind.packed > 1:
            halves = ((value.field(low, 16) for value in (a, b)) for low in (0, 16))
            tests = [compare(*(widen(half, kind.element) for half in pair)) for pair in halves]
        else:
            tests = [outcome := compare(a, b), ~outcome]
        return [LOGIC[joiner](outcome, *other) if joiner else outcome for outcome in tests]

    return run, sources


@instruction("setp")
def _set_predicate(decoder: Decoder) -> None:
    run, sources = _comparison(decoder, _comparable(decoder))
    results = [decoder.result(item, PRED) for item in decoder.items(decoder.operand(0))]
    if len(results) not in (1, 2):
        decoder.refuse()
    decoder.apply(
        lambda *values: run(*values)[: len(results)],
        results,
        sources,
        traits=Trait.IGNORES_NAN_BITS,
    )


@instruction("set")
def _set(decoder: Decoder) -> None:
    result, kind = _comparable(decoder), _comparable(decoder)
    run, sources = _comparison(decoder, kind)
    true = {"f32": 0x3F800000, "f16": 0x3C00, "bf16": 0x3F80}.get(result.element, -1)

    def encode(*values: Vector) -> Vector:
        low, high = (test.resized(32) * true for test in run(*values))
        return low & 0xFFFF | high << 16 if kind.packed > 1 else low

    decoder.apply(encode, [decoder.result(decoder.operand(0), result).raw], sources)


def _select(decoder: Decoder, kind: Type, test: Type, is_first: Callable[[Vector], Vector]) -> None:
    choices = [decoder.source(decoder.operand(index), kind).raw for index in (1, 2)]
    decoder.apply(
        lambda a, b, c: is_first(c).where(a, b),
        [decoder.result(decoder.operand(0), kind).raw],
        [*choices, decoder.source(decoder.operand(3), test)],
        traits=Trait.MOVES_BITS,
    )


@instruction("selp")
def _select_by_predicate(decoder: Decoder) -> None:
    _select(decoder, decoder.type("bsuf"), PRED, lambda predicate: predicate)


@instruction("slct")
def _select_by_sign(decoder: Decoder) -> None:
    kind, test = decoder.type("bsuf"), decoder.type("sf", [32])
    flushes = test.kind == "f" and decoder.has("ftz")
    _select(decoder, kind, test, lambda value: (flush(value, "f32") if flushes else value) >= 0)
