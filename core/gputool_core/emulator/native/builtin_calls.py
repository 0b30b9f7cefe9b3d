"""The functions of Python's own that a routine may call."""

import ast
import math
import typing
from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NamedTuple

from gputool_core.emulator.native import members
from gputool_core.emulator.native.structs import offset_of, size_of
from gputool_core.emulator.native.values import (
    Word,
    call_c,
    combine,
    integer,
    is_float,
    is_known,
    real,
    select,
    truth,
)
from gputool_core.emulator.native.vectors import DOUBLE, INT, WORD


class Loop(NamedTuple):
    """What `for` runs over: a first state, and functions of the state."""

    start: Any
    goes_on: Callable[[Any], Any]
    item: Callable[[Any], Any]
    following: Callable[[Any], Any]

    @classmethod
    def counting(cls, builder: Any, start: Any, stop: Any, step: Any = 1) -> "Loop":
        """A step that is not a constant must be positive."""
        test = ast.Gt if is_known(step) and step < 0 else ast.Lt
        return cls(
            start,
            lambda index: combine(builder, test, index, stop),
            lambda index: index,
            lambda index: combine(builder, ast.Add, index, step),
        )

    @classmethod
    def over(cls, builder: Any, items: Word) -> "Loop":
        """The items of a record's tuple."""
        indices = cls.counting(builder, 0, members.length(builder, items))
        return indices._replace(item=partial(members.item, builder, items))


def _range(compiler: Any, *bounds: Any) -> Loop:
    return Loop.counting(compiler.builder, *(bounds if len(bounds) > 1 else (0, *bounds)))


def _extreme(test: type, compiler: Any, *values: Any) -> Any:
    builder = compiler.builder
    return reduce(lambda a, b: select(builder, combine(builder, test, b, a), b, a), values)


def _abs(compiler: Any, value: Any) -> Any:
    if is_float(value):
        return call_c(compiler.builder, "llvm.fabs.f64", DOUBLE, value.value)
    return _extreme(ast.Gt, compiler, value, combine(compiler.builder, ast.Sub, 0, value))


def _int(compiler: Any, value: Any) -> Any:
    if is_known(value):
        return int(value)
    if is_float(value):
        return call_c(compiler.builder, "llvm.fptosi.sat.i64.f64", WORD, value.value)
    return Word(value.value)


def _round(compiler: Any, value: Any) -> Any:
    return _int(compiler, call_c(compiler.builder, "llvm.roundeven.f64", DOUBLE, value.value))


def _frexp(compiler: Any, value: Any) -> tuple[Word, Word]:
    builder, exponent = compiler.builder, compiler.on_stack(INT)
    fraction = call_c(builder, "frexp", DOUBLE, value.value, exponent)
    return fraction, Word(builder.sext(builder.load(exponent), WORD))


def _ldexp(compiler: Any, value: Any, exponent: Any) -> Any:
    builder = compiler.builder
    power = builder.trunc(integer(exponent), INT)
    return call_c(builder, "ldexp", DOUBLE, real(builder, value), power)


def _len(compiler: Any, items: Any) -> Any:
    return len(items) if type(items) is tuple else members.length(compiler.builder, items)


BUILTINS: dict[Any, Callable[..., Any]] = {
    range: _range,
    min: partial(_extreme, ast.Lt),
    max: partial(_extreme, ast.Gt),
    abs: _abs,
    int: _int,
    round: _round,
    len: _len,
    float: lambda compiler, value: Word(real(compiler.builder, value), float),
    bool: lambda compiler, value: truth(compiler.builder, value),
    math.frexp: _frexp,
    math.ldexp: _ldexp,
    typing.cast: lambda _, kind, value: Word(integer(value), members.word_type(kind)),
    size_of: lambda _, struct: size_of(struct),
    offset_of: lambda _, struct, name: offset_of(struct, name),
}
