"""What an expression of a routine is while it is being compiled, and the operators on that.

It is a `Word` or a `Vector` if it is known only at run time, a tuple of values, or else the Python
object itself: so constants fold, and a condition that is known leaves no code.
"""

import ast
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from llvmlite import ir

from gputool_core.emulator.native.vectors import DOUBLE, WORD, Vector, emit_call

OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
}
_COMPARISONS = {ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">"}
_COMPARISONS[ast.GtE] = ">="
_OF_INTEGERS = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.BitAnd: "and_"}
_OF_INTEGERS |= {ast.BitOr: "or_", ast.BitXor: "xor", ast.LShift: "shl", ast.RShift: "ashr"}
_OF_FLOATS = {ast.Add: "fadd", ast.Sub: "fsub", ast.Mult: "fmul", ast.Div: "fdiv"}


@dataclass(frozen=True, slots=True)
class Word:
    """64 bits: a float, or else a signed integer that wraps, which may be an address of `type`."""

    value: Any
    type: Any = int


def is_known(value: Any) -> bool:
    if type(value) is tuple:
        return all(map(is_known, value))
    return not isinstance(value, Word | Vector)


def is_float(value: Any) -> bool:
    return value.type is float if isinstance(value, Word) else isinstance(value, float)


def integer(value: Any) -> Any:
    """The LLVM value of an integer or an address. None is a null pointer."""
    if isinstance(value, Word) and not is_float(value):
        return value.value
    return WORD((operator.index(value or 0) + 2**63) % 2**64 - 2**63)


def real(builder: Any, value: Any) -> Any:
    if not isinstance(value, Word):
        return DOUBLE(float(value))
    return value.value if is_float(value) else builder.sitofp(value.value, DOUBLE)


def condition(builder: Any, value: Any) -> Any:
    """Its truth, as one bit."""
    if is_float(value):
        return builder.fcmp_unordered("!=", real(builder, value), DOUBLE(0))
    return builder.icmp_unsigned("!=", integer(value), WORD(0))


def truth(builder: Any, value: Any) -> Any:
    """`bool(value)`."""
    return bool(value) if is_known(value) else Word(builder.zext(condition(builder, value), WORD))


def unwrapped(value: Any) -> Any:
    """As code that writes LLVM itself takes it."""
    return value.value if isinstance(value, Word) else value


def wrapped(builder: Any, value: Any) -> Any:
    """The inverse of `unwrapped`."""
    if not isinstance(value, ir.Value):
        return value
    if isinstance(value.type, ir.IntType):
        return Word(builder.zext(value, WORD))
    return Word(value, float) if value.type == DOUBLE else None


def combine(builder: Any, kind: Any, left: Any, right: Any) -> Any:
    """Apply a binary operator or a comparison, named by its class in `ast`."""
    if kind in (ast.Is, ast.IsNot) or not (isinstance(left, Word) or isinstance(right, Word)):
        return OPERATORS[kind](left, right)
    if isinstance(left, Vector) or isinstance(right, Vector):
        typed = left if isinstance(left, Vector) else right
        return OPERATORS[kind](typed.like(unwrapped(left)), typed.like(unwrapped(right)))
    if is_float(left) or is_float(right) or kind is ast.Div:
        left, right = real(builder, left), real(builder, right)
        if kind in _OF_FLOATS:
            return Word(getattr(builder, _OF_FLOATS[kind])(left, right), float)
        compare = builder.fcmp_unordered if kind is ast.NotEq else builder.fcmp_ordered
        return wrapped(builder, compare(_COMPARISONS[kind], left, right))
    left, right = integer(left), integer(right)
    if kind in _COMPARISONS:
        return wrapped(builder, builder.icmp_signed(_COMPARISONS[kind], left, right))
    if kind in (ast.FloorDiv, ast.Mod):
        return Word(_divided(builder, left, right)[kind is ast.Mod])
    if kind in (ast.LShift, ast.RShift):  # LLVM leaves a larger count undefined.
        right = builder.and_(right, WORD(63))
    return Word(getattr(builder, _OF_INTEGERS[kind])(left, right))


def _divided(builder: Any, left: Any, right: Any) -> tuple[Any, Any]:
    """`divmod`, for a positive divisor. Any other counts as 1, so that nothing traps."""
    right = builder.select(builder.icmp_signed(">", right, WORD(0)), right, WORD(1))
    remainder = builder.srem(left, right)
    sign = builder.ashr(remainder, WORD(63))
    quotient = builder.add(builder.sdiv(left, right), sign)
    return quotient, builder.add(remainder, builder.and_(sign, right))


def select(builder: Any, test: Any, chosen: Any, other: Any) -> Any:
    if is_known(test):
        return chosen if test else other
    if is_float(chosen) or is_float(other):
        values = real(builder, chosen), real(builder, other)
        return Word(builder.select(condition(builder, test), *values), float)
    return Word(builder.select(condition(builder, test), integer(chosen), integer(other)))


def call_c(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    prototype = ir.FunctionType(result, [argument.type for argument in arguments])
    return wrapped(builder, emit_call(builder, name, prototype, arguments))


class Variable:
    """A place on the stack for values of one shape. LLVM turns it into registers."""

    def __init__(self, compiler: Any, like: Any) -> None:
        self._builder, self._like = compiler.builder, like
        if type(like) is tuple:
            self._parts = [Variable(compiler, item) for item in like]
        elif isinstance(like, Vector):
            self._place = compiler.on_stack(like.value.type)
        else:
            self._place = compiler.on_stack(DOUBLE if is_float(like) else WORD)

    def set(self, value: Any) -> None:
        builder, like = self._builder, self._like
        if type(like) is tuple:
            for part, item in zip(self._parts, value, strict=True):
                part.set(item)
        elif isinstance(like, Vector):
            builder.store(like.like(unwrapped(value)).value, self._place)
        else:
            builder.store(real(builder, value) if is_float(like) else integer(value), self._place)
            if isinstance(value, Word) and value.type not in (int, float):
                self._like = value  # It may have begun as a null.

    def get(self) -> Any:
        builder, like = self._builder, self._like
        if type(like) is tuple:
            return tuple(part.get() for part in self._parts)
        value = builder.load(self._place)
        if isinstance(like, Vector):
            return Vector(builder, value, like.is_signed)
        return Word(
            value, like.type if isinstance(like, Word) else float if is_float(like) else int
        )
