"""Vectors of lanes whose operators write LLVM code.

Instructions are defined on these. Such code takes milliseconds to compile, where numba takes a
fifth of a second for each form of each instruction.
"""

import threading
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, Union

import llvmlite.binding as llvm
from llvmlite import ir

from gputool_core.jit.intrinsics import INT, WORD, emit_call, emit_load, emit_store

Value = Union["Vector", int, float]
Operator = Callable[["Vector", Value], "Vector"]
FLOATS = {32: ir.FloatType(), 64: ir.DoubleType()}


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

    def store_lanes(self, address: Any, mask: Any) -> None:
        """Store the lanes of a mask. Most masks are full, and spreading one over lanes is slow."""
        is_full = self.builder.icmp_unsigned("==", self.builder.trunc(mask, INT), INT(-1))
        with self.builder.if_else(is_full, likely=True) as (full, partial):
            with full:
                self.store(address)
            with partial:
                old = Vector.load(self.builder, address)
                Vector.of_mask(self.builder, mask).where(self, old).store(address)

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
            value = value if self.is_float else self.builder.trunc(value, kind.element)
            first = self.builder.insert_element(ir.Constant(kind, None), value, INT(0))
            return self._with(first).shuffled([0] * self.count)
        item = kind.element(float(value) if self.is_float else int(value) % 2**self.bits)
        return self._with(ir.Constant(kind, [item] * self.count))

    def shuffled(self, lanes: Sequence[int], other: Union["Vector", None] = None) -> "Vector":
        """Lane n takes lane `lanes[n]` of this vector followed by `other`."""
        order = ir.Constant(ir.VectorType(INT, len(lanes)), list(lanes))
        return self._with(self.builder.shuffle_vector(self.value, (other or self).value, order))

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
        prototype = ir.FunctionType(self.value.type.element, [self.value.type])
        symbol = f"llvm.vector.reduce.{name}.{self._suffix}"
        return self.builder.zext(emit_call(self.builder, symbol, prototype, [self.value]), WORD)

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

    def divide(self, other: "Vector", *, remainder: bool = False) -> "Vector":
        """Integer division, which traps for a divisor of 0, and for the minimum over -1."""
        name = ("s" if self.is_signed else "u") + ("rem" if remainder else "div")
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


_DIRECTIONS = {"rz": 0, "rp": 2, "rm": 3}  # As C's FLT_ROUNDS numbers them.
_COMPILING = threading.Lock()


@cache
def _engine() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    features = llvm.get_host_cpu_features().flatten()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    machine = target.create_target_machine(llvm.get_host_cpu_name(), features, opt=1, jit=True)
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)


_FUNCTIONS: list[str] = []


def generate(emit: Callable[..., None], arguments: int, rounding: str | None = None) -> int:
    """Compile `emit(builder, *words)`, and return an address for `routines.invoke`.

    `rounding` may be PTX's `rz`, `rp` or `rm`, for all of its floating point.
    """
    with _COMPILING:
        module, name = ir.Module(), f"gputool.generated.{len(_FUNCTIONS)}"
        _FUNCTIONS.append(name)
        function = ir.Function(module, ir.FunctionType(INT, [WORD] * (2 + arguments)), name)
        builder = ir.IRBuilder(function.append_basic_block())
        emit(builder, *function.args[2:])
        builder.ret(INT(0))
        if rounding in _DIRECTIONS:  # A call keeps the arithmetic between the two changes of mode.
            name += ".rounded"
            outer = ir.Function(module, function.ftype, name)
            builder = ir.IRBuilder(outer.append_basic_block())
            set_rounding = ir.FunctionType(ir.VoidType(), [INT])
            emit_call(builder, "llvm.set.rounding", set_rounding, [INT(_DIRECTIONS[rounding])])
            builder.call(function, outer.args)
            emit_call(builder, "llvm.set.rounding", set_rounding, [INT(1)])
            builder.ret(INT(0))
        _engine().add_module(llvm.parse_assembly(str(module)))
        _engine().finalize_object()
        return int(_engine().get_function_address(name))
