"""Logic, shifts and bit fields (PTX ISA, sections 9.7.1, 9.7.8 and 9.7.9.7)."""

from functools import reduce
from operator import and_, or_, xor

from gputool_core.emulator.ir.ops import Trait
from gputool_core.emulator.isa.decoder import B32, PRED, S32, U32, Decoder
from gputool_core.emulator.isa.families import instruction
from gputool_core.emulator.native.vectors import FALSE, Vector

LOGIC = {"and": and_, "or": or_, "xor": xor}
_ALTERS = Trait.MOVES_BITS | Trait.ALTERS
# For each value of a selector's two low bits, the byte that each mode puts in places 3 to 0.
_PERMUTATIONS = {
    "f4e": 0x6543_5432_4321_3210,
    "b4e": 0x0123_7012_6701_5670,
    "rc8": 0x3333_2222_1111_0000,
    "ecl": 0x3333_3222_3211_3210,
    "ecr": 0x3210_2210_1110_0000,
    "rc16": 0x3232_1010_3232_1010,
}


def _low_bits(like: Vector, length: Vector) -> Vector:
    return ~(like.signed(False).like(-1) << length)


@instruction(*LOGIC)
def _logic(decoder: Decoder) -> None:
    apply = LOGIC[decoder.opcode]
    traits = _ALTERS if decoder.opcode == "xor" else Trait.MOVES_BITS
    decoder.compute(lambda a, b: apply(a, b), *[decoder.type("bsup")] * 3, traits=traits)


@instruction("not")
def _not(decoder: Decoder) -> None:
    decoder.compute(lambda a: ~a, *[decoder.type("bsup")] * 2, traits=_ALTERS)


@instruction("cnot")
def _logical_not(decoder: Decoder) -> None:
    decoder.compute(lambda a: a.equals(0), *[decoder.type("b")] * 2)


@instruction("lop3")
def _lookup_logic(decoder: Decoder) -> None:
    kind, joiner, table = decoder.type("b", [32]), decoder.take("and", "or"), decoder.number(4)
    targets = decoder.items(decoder.operand(0), 2 if joiner else 1)
    sources = [decoder.source(operand, kind) for operand in decoder.operands[1:4]]
    sources += [decoder.source(decoder.operand(5), PRED)] if joiner else []

    def run(a: Vector, b: Vector, c: Vector, *other: Vector) -> list[Vector]:
        result = a.like(0)
        for term in (term for term in range(8) if table >> term & 1):
            result |= (a if term & 4 else ~a) & (b if term & 2 else ~b) & (c if term & 1 else ~c)
        return [result, *(LOGIC[joiner or ""](result.differs(0), value) for value in other)]

    results = list(map(decoder.result, targets, (kind, PRED)))
    decoder.apply(run, results, sources, traits=Trait.MOVES_BITS, key=table)


@instruction("shl", "shr")
def _shift(decoder: Decoder) -> None:
    kind, is_left = decoder.type("bsu"), decoder.opcode == "shl"
    splits_bytes = isinstance(count := decoder.operand(2), int) and count % 8
    traits = _ALTERS if splits_bytes else Trait.MOVES_BITS
    decoder.compute(lambda a, n: a << n if is_left else a >> n, kind, kind, U32, traits=traits)


@instruction("shf")
def _funnel_shift(decoder: Decoder) -> None:
    is_left, wraps = decoder.require("l", "r") == "l", decoder.require("wrap", "clamp") == "wrap"

    def run(low: Vector, high: Vector, count: Vector) -> Vector:
        count = count & 31 if wraps else count.min(32)
        return high << count | low >> 32 - count if is_left else high << 32 - count | low >> count

    decoder.compute(run, *[decoder.type("b", [32])] * 4, traits=Trait.MOVES_BITS)


@instruction("popc")
def _count_ones(decoder: Decoder) -> None:
    decoder.compute(lambda a: a.intrinsic("ctpop"), U32, decoder.type("b", (32, 64)))


@instruction("clz")
def _count_leading_zeros(decoder: Decoder) -> None:
    decoder.compute(lambda a: a.intrinsic("ctlz", FALSE), U32, decoder.type("b", (32, 64)))


@instruction("brev")
def _reverse(decoder: Decoder) -> None:
    kind = decoder.type("b", (32, 64))
    decoder.compute(lambda a: a.intrinsic("bitreverse"), kind, kind, traits=Trait.MOVES_BITS)


@instruction("bfind")
def _find_top_bit(decoder: Decoder) -> None:
    gives_shift = decoder.has("shiftamt")

    def run(a: Vector) -> Vector:
        a = (a < 0).where(~a, a)
        zeros = a.intrinsic("ctlz", FALSE)
        return a.equals(0).where(-1, zeros if gives_shift else a.bits - 1 - zeros)

    decoder.compute(run, U32, decoder.type("su", (32, 64)))


@instruction("fns")
def _find_nth_bit(decoder: Decoder) -> None:
    def run(mask: Vector, base: Vector, offset: Vector) -> Vector:
        is_backward = offset < 0
        mask = is_backward.where(mask.intrinsic("bitreverse"), mask)
        start = is_backward.where(31 - base, base)
        mask &= offset.equals(0).where(mask.like(1), -1) << start
        wanted, place = abs(offset).signed(False).max(1), mask.like(0)
        for step in (16, 8, 4, 2, 1):  # The most low bits that hold fewer than are wanted.
            is_short = (mask & _low_bits(mask, place + step)).intrinsic("ctpop") < wanted
            place = is_short.where(place + step, place)
        place = is_backward.where(31 - place, place)
        return (mask.intrinsic("ctpop") < wanted).where(-1, place)

    decoder.compute(run, decoder.type("b", [32]), B32, U32, S32)


@instruction("bfe")
def _extract_field(decoder: Decoder) -> None:
    kind = decoder.type("su", (32, 64))

    def run(a: Vector, start: Vector, length: Vector) -> Vector:
        spare = a.bits - (length & 0xFF).min(a.bits)
        return (length & 0xFF).equals(0).where(0, a >> (start & 0xFF) << spare >> spare)

    decoder.compute(run, kind, kind, U32, U32, traits=Trait.MOVES_BITS)


@instruction("bfi")
def _insert_field(decoder: Decoder) -> None:
    kind = decoder.type("b", (32, 64))

    def run(field: Vector, a: Vector, start: Vector, length: Vector) -> Vector:
        mask = _low_bits(a, length & 0xFF) << (start & 0xFF)
        return a & ~mask | field << (start & 0xFF) & mask

    decoder.compute(run, kind, kind, kind, U32, U32, traits=Trait.MOVES_BITS)


@instruction("szext")
def _extend(decoder: Decoder) -> None:
    wraps, kind = decoder.require("wrap", "clamp") == "wrap", decoder.type("su", [32])

    def run(a: Vector, length: Vector) -> Vector:
        spare = 32 - (length & 31 if wraps else length.min(32))
        return a << spare >> spare

    decoder.compute(run, kind, kind, U32, traits=Trait.MOVES_BITS)


@instruction("bmsk")
def _bit_mask(decoder: Decoder) -> None:
    kept = 31 if decoder.require("wrap", "clamp") == "wrap" else -1
    kind = decoder.type("b", [32])
    decoder.compute(lambda at, size: _low_bits(at, size & kept) << (at & kept), kind, kind, kind)


@instruction("prmt")
def _permute_bytes(decoder: Decoder) -> None:
    mode = decoder.take(*_PERMUTATIONS)

    def run(low: Vector, high: Vector, selector: Vector) -> Vector:
        if mode:
            table = selector.resized(64).like(_PERMUTATIONS[mode])
            selector = (table >> ((selector & 3) << 4)).resized(32)

        def byte(place: int) -> Vector:
            code = selector >> 4 * place
            chosen = (code & 4).equals(0).where(low, high) >> ((code & 3) << 3) & 0xFF
            return (code & 8).equals(0).where(chosen, (chosen >> 7) * 0xFF) << 8 * place

        return reduce(or_, map(byte, range(4)))

    decoder.compute(run, *[decoder.type("b", [32])] * 4, traits=Trait.MOVES_BITS)
