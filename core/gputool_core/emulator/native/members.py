"""Compiles the reading and writing of a pointer's fields and items."""

import ast
import inspect
from typing import Any, NamedTuple, get_args, get_origin

import numpy as np
from llvmlite import ir

from gputool_core.emulator.native.linker import Code
from gputool_core.emulator.native.records import Record, plain_type, record_words
from gputool_core.emulator.native.structs import (
    I64,
    U8,
    U16,
    U32,
    Array,
    Pointer,
    Struct,
    fields_of,
    size_of,
)
from gputool_core.emulator.native.values import Word, combine, integer, truth
from gputool_core.emulator.native.vectors import WORD, emit_load, emit_store

_ARRAYS = {1: U8, 2: U16, 4: U32, 8: I64}


class Method(NamedTuple):
    """A function or routine, and its `self`. A record's routine comes with its address."""

    function: Any
    owner: Word
    address: Word | None = None


def word_type(hint: Any) -> Any:
    """The type of a `Word` that has this annotation."""
    hint = plain_type(hint)
    if get_origin(hint) is np.ndarray:
        return _ARRAYS[np.dtype(get_args(get_args(hint)[1])[0]).itemsize]
    if get_origin(hint) is tuple:
        return hint
    return hint if isinstance(hint, type) and issubclass(hint, Pointer | Record) else int


def attribute(compiler: Any, owner: Word, name: str) -> Any:
    builder, kind = compiler.builder, owner.type
    if name == "address" and issubclass(kind, Pointer):
        return Word(owner.value)
    if name == "__class__":
        return kind
    if issubclass(kind, Struct) and name in fields_of(kind):
        offset, size, hint, is_inline = fields_of(kind)[name]
        address = builder.add(owner.value, WORD(offset))
        return Word(address if is_inline else _read(builder, address, size), word_type(hint))
    found = inspect.getattr_static(kind, name, None)
    if issubclass(kind, Record) and name in record_words(kind):
        index, hint = record_words(kind)[name]
        if not isinstance(hint := kind.fixed.get(name, hint), type) and name in kind.fixed:
            return hint
        word = Word(_read(builder, builder.add(owner.value, WORD(8 * index)), 8), word_type(hint))
        return Method(found, owner, word) if isinstance(found, Code) else word
    if isinstance(found, property):
        return compiler.call(found.fget, [owner])
    if inspect.isfunction(found) or isinstance(found, Code):
        return Method(found, owner)
    return getattr(kind, name)


def set_attribute(builder: Any, owner: Word, name: str, value: Any) -> None:
    offset, size, hint, is_inline = fields_of(owner.type)[name]
    assert not is_inline, name
    value = truth(builder, value) if hint is bool else value
    _write(builder, builder.add(owner.value, WORD(offset)), size, value)


def item(builder: Any, owner: Word, index: Any) -> Word:
    if get_origin(owner.type) is tuple:
        word = _read(builder, _address(builder, owner, index, 8), 8)
        return Word(word, word_type(get_args(owner.type)[0]))
    address = _address(builder, owner, index, size := size_of(owner.type))
    if issubclass(owner.type, Array):
        return Word(_read(builder, address, size))
    return Word(address, owner.type)


def set_item(builder: Any, owner: Word, index: Any, value: Any) -> None:
    size = owner.type.item_bytes
    _write(builder, _address(builder, owner, index, size), size, value)


def length(builder: Any, items: Word) -> Word:
    return Word(_read(builder, _address(builder, items, -1, 8), 8))


def _address(builder: Any, owner: Word, index: Any, size: int) -> Any:
    return builder.add(owner.value, integer(combine(builder, ast.Mult, index, size)))


def _read(builder: Any, address: Any, size: int) -> Any:
    return builder.zext(emit_load(builder, address, ir.IntType(8 * size)), WORD)


def _write(builder: Any, address: Any, size: int, value: Any) -> None:
    emit_store(builder, address, builder.trunc(integer(value), ir.IntType(8 * size)))
