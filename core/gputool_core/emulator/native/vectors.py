"""Vectors of lanes whose operators write LLVM code. Instructions are defined on these."""

from collections.abc import Callable, Sequence
from typing import Any, Union

from llvmlite import ir

Value = Union["Vector", int, float]
Operator = Callable[["Vector", Value], "Vector"]

BYTE, INT, WORD, DOUBLE = ir.IntType(8), ir.IntType(32), ir.IntType(64), ir.DoubleType()
FLOATS = {32: ir.FloatType(), 64: DOUBLE}
FALSE = ir.IntType(1)(0)


def emit_load(builder: Any, address: Any, kind: Any) -> Any:
    return builder.load(builder.inttoptr(address, kind.as_pointer()), align=1)


def emit_store(builder: Any, address: Any, value: Any) -> None:
    builder.store(value, builder.inttoptr(address, value.type.as_pointer()), align=1)


def emit_call(builder: Any, name: str, prototype: Any, arguments: Any = ()) -> Any:
    function = builder.module.globals.get(name) or ir.Function(builder.module, prototype, name)
    return builder.call(function, arguments)


def _binary(integer: str, real: str = "", *, reflected: bool = False) -> Operator:
    def apply(self: "Vector", other: Value) -> "Vector":
        operands = self.value, self.like(other).value
        emit = getattr(self.builder, real if self.is_float else integer)
        return self._with(emit(*(operands[::-1] if reflected else operands)))

    return apply


def _comparison(symbol: str) -> Operator:
    def apply(self: "Vector", other: Value) -> "Vector":
        kind = "icmp_signed" if self.is_signed else "icmp_unsigned"
        compare = getattr(self.builder, "fcmp_ordered" if self.is_float else kind)
        return Vector(self.builder, compare(symbol, self.value, self.like(other).value))

    return apply


class _Splat(ir.Constant):  # type: ignore[misc]
    """llvmlite would write out every lane, which is slow to print and to parse."""

    def __init__(self, kind: Any, item: Any) -> None:
        self.type, self.constant = kind, item

    def _get_reference(self) -> str:
        return f"splat ({self.constant})"


class Vector:
    """Integers or floats, one for each lane. A Python number stands for itself in every lane.

    Integers wrap. As on a GPU, a shift by the width or more gives zero, or the sign. Comparisons
    give vectors of one bit, and are false for NaN.
    """

    def __init__(self, builder: Any, value: Any, is_signed: bool = False) -> None:
        self.builder, self.value, self.is_signed = builder, value, is_signed
        self.count: int = value.type.count
        self.is_float = not isinstance(value.type.element, ir.IntType)
        self.bits: int = (
            (32 if value.type.element == FLOATS[32] else 64)
            if self.is_float
            else value.type.element.width
        )

    @classmethod
    def load(cls, builder: Any, address: Any, element: Any = INT, count: int = 32) -> "Vector":
        return cls(builder, emit_load(builder, address, ir.VectorType(element, count)))

    @classmethod
    def of_mask(cls, builder: Any, mask: Any) -> "Vector":
        """Bit n of an integer in lane n."""
        bits = builder.trunc(mask, INT)
        return cls(builder, builder.bitcast(bits, ir.VectorType(ir.IntType(1), 32)))

    def store(self, address: Any) -> None:
        emit_store(self.builder, address, self.value)

    def mask(self) -> Any:
        """The inverse of `of_mask`."""
        return self.builder.zext(self.builder.bitcast(self.value, ir.IntType(self.count)), WORD)

    def like(self, value: Any) -> "Vector":
        """A vector of this type, from a Python number, a sequence of them, or an LLVM scalar."""
        kind = self.value.type
        if isinstance(value, Vector):
            return value
        if isinstance(value, list):
            return self._with(ir.Constant(kind, list(value)))
        if isinstance(value, ir.Value):
            if value.type != kind.element:
                value = (self.builder.fptrunc if self.is_float else self.builder.trunc)(
                    value, kind.element
                )
            first = self.builder.insert_element(ir.Constant(kind, None), value, INT(0))
            return self._with(first).shuffled([0] * self.count)
        item = kind.element(float(value) if self.is_float else int(value) % 2**self.bits)
        return self._with(_Splat(kind, item))

    def shuffled(self, lanes: Sequence[int], other: Union["Vector", None] = None) -> "Vector":
        """Lane n takes lane `lanes[n]` of this vector followed by `other`."""
        order = ir.Constant(ir.VectorType(INT, len(lanes)), list(lanes))
        return self._with(self.builder.shuffle_vector(self.value, (other or self).value, order))

    def part(self, start: int, count: int, step: int = 1) -> "Vector":
        return self.shuffled(range(start, start + count * step, step))

    def joined(self, other: "Vector") -> "Vector":
        return self.shuffled(range(2 * self.count), other)

    def interleaved(self, other: "Vector") -> "Vector":
        """This vector's first lane, the other's first, this one's second, and so on."""
        order = [lane + side for lane in range(self.count) for side in (0, self.count)]
        return self.shuffled(order, other)

    def regrouped(self, bits: int) -> "Vector":
        """The same bytes, as integers of another width."""
        kind = ir.VectorType(ir.IntType(bits), self.count * self.bits // bits)
        return Vector(self.builder, self.builder.bitcast(self.value, kind))

    def signed(self, is_signed: bool = True) -> "Vector":
        return Vector(self.builder, self.value, is_signed)

    def resized(self, bits: int) -> "Vector":
        """Cut or extend an integer, or round or widen a float."""
        if bits == self.bits:
            return self
        if self.is_float:
            return self._cast("fpext" if bits > self.bits else "fptrunc", FLOATS[bits])
        extend = "sext" if self.is_signed else "zext"
        return self._cast(extend if bits > self.bits else "trunc", ir.IntType(bits))

    def field(self, low: int, bits: int) -> "Vector":
        """The integer in `bits` bits from `low` up."""
        return (self >> low).resized(bits)

    def as_bits(self) -> "Vector":
        return self._cast("bitcast", ir.IntType(self.bits)).signed(False)

    def as_float(self) -> "Vector":
        return self._cast("bitcast", FLOATS[self.bits])

    def to_float(self, bits: int) -> "Vector":
        return self._cast("sitofp" if self.is_signed else "uitofp", FLOATS[bits])

    def to_integer(self, bits: int, is_signed: bool = True) -> "Vector":
        """Truncate. Out of range, the result is arbitrary."""
        cast = self._cast("fptosi" if is_signed else "fptoui", ir.IntType(bits))
        return cast.signed(is_signed)

    def where(self, chosen: Value, other: Value) -> "Vector":
        """`chosen` in the lanes where this is true, and `other` elsewhere."""
        typed = chosen if isinstance(chosen, Vector) else other
        assert isinstance(typed, Vector)
        values = typed.like(chosen).value, typed.like(other).value
        return typed._with(self.builder.select(self.value, *values))

    def intrinsic(self, name: str, *others: Any) -> "Vector":
        """Apply `llvm.NAME`. LLVM constants among the other arguments pass unchanged."""
        values = [self.value]
        values += [item if isinstance(item, ir.Value) else self.like(item).value for item in others]
        prototype = ir.FunctionType(self.value.type, [value.type for value in values])
        return self._with(emit_call(self.builder, f"llvm.{name}.{self._suffix}", prototype, values))

    def reduce(self, name: str) -> Any:
        """Combine all lanes into a word, by `llvm.vector.reduce.NAME`."""
        prototype = ir.FunctionType(self.value.type.element, [self.value.type])
        symbol = f"llvm.vector.reduce.{name}.{self._suffix}"
        extend = self.builder.sext if self.is_signed else self.builder.zext
        return extend(emit_call(self.builder, symbol, prototype, [self.value]), WORD)

    def c_function(self, name: str) -> "Vector":
        """Apply a function of the C library to each f64."""
        result, prototype = self.value, ir.FunctionType(FLOATS[64], [FLOATS[64]])
        for lane in map(INT, range(self.count)):
            item = self.builder.extract_element(self.value, lane)
            item = emit_call(self.builder, name, prototype, [item])
            result = self.builder.insert_element(result, item, lane)
        return self._with(result)

    def min(self, other: Value) -> "Vector":
        return (self < other).where(self, other)

    def max(self, other: Value) -> "Vector":
        return (self > other).where(self, other)

    def clamp(self, low: Value, high: Value) -> "Vector":
        """NaN gives `low`."""
        return self.max(low).min(high)

    def is_nan(self) -> "Vector":
        return ~self.equals(self)

    def __abs__(self) -> "Vector":
        return self.intrinsic("fabs") if self.is_float else (self < 0).where(-self, self)

    def __neg__(self) -> "Vector":
        return self._with(self.builder.fneg(self.value)) if self.is_float else 0 - self

    def __invert__(self) -> "Vector":
        return self ^ -1

    def __lshift__(self, count: Value) -> "Vector":
        return self._shifted("shl", count)

    def __rshift__(self, count: Value) -> "Vector":
        return self._shifted("ashr" if self.is_signed else "lshr", count)

    def divide(self, other: "Vector") -> "Vector":
        """Integer division, which traps for a divisor of 0, and for the minimum over -1."""
        name = "sdiv" if self.is_signed else "udiv"
        return self._with(getattr(self.builder, name)(self.value, other.value))

    __add__ = _binary("add", "fadd")
    __sub__ = _binary("sub", "fsub")
    __rsub__ = _binary("sub", "fsub", reflected=True)
    __mul__ = _binary("mul", "fmul")
    __truediv__ = _binary("", "fdiv")
    __rtruediv__ = _binary("", "fdiv", reflected=True)
    __and__ = _binary("and_")
    __or__ = _binary("or_")
    __xor__ = _binary("xor")
    __lt__ = _comparison("<")
    __le__ = _comparison("<=")
    __gt__ = _comparison(">")
    __ge__ = _comparison(">=")
    equals = _comparison("==")
    differs = _comparison("!=")

    @property
    def _suffix(self) -> str:
        return f"v{self.count}{'f' if self.is_float else 'i'}{self.bits}"

    def _with(self, value: Any) -> "Vector":
        return Vector(self.builder, value, self.is_signed)

    def _cast(self, name: str, element: Any) -> "Vector":
        kind = ir.VectorType(element, self.count)
        return self._with(getattr(self.builder, name)(self.value, kind))

    def _shifted(self, name: str, count: Value) -> "Vector":
        emit = getattr(self.builder, name)
        if isinstance(count, int) and count < self.bits:
            return self._with(emit(self.value, self.like(count).value)) if count else self
        count = self.like(count).signed(False)
        shifted = self._with(emit(self.value, count.min(self.bits - 1).resized(self.bits).value))
        return shifted if name == "ashr" else (count < self.bits).where(shifted, 0)
