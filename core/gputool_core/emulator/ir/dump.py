"""A program as text, for people."""

from collections.abc import Iterator
from enum import Enum

import numpy as np

from gputool_core.emulator.ir.operands import ConstantKey, ParameterWord, Role, SymbolWord
from gputool_core.emulator.ir.ops import Compute, Op, Trait, field_roles
from gputool_core.emulator.ir.program import Program
from gputool_core.emulator.native.records import Record, declared_fields

_SHOWN_APART = {*declared_fields(Op), "formula", "code"} - {"traits"}


def dump(program: Program) -> str:
    """A line for each op: its index, guard, class and named fields, and then its instruction."""
    names = {row: _constant_text(key) for key, row in program.constants.items()}
    names |= program.row_names
    entries, lines = {callee.entry: callee.name for callee in program.callees}, []
    for op, origin in zip(program.ops, program.origins, strict=True):
        lines += [f"{entries[op.index]}:"] if op.index in entries else []
        guard = f"@{'!' * bool(op.guard_negation)}{names[op.guard]} " if op.guard else ""
        name = str(op.formula.key).partition(" ")[0] if isinstance(op, Compute) else None
        call = f"{name or type(op).__name__}({', '.join(_fields(op, names))})"
        text = f"{op.index:>5}  {guard}{'nothing' if op.traits & Trait.NO_WORK else call}"
        lines.append(text if name == origin.mnemonic else f"{text}  // {origin.mnemonic}")
    return "\n".join(lines) + "\n"


def _fields(record: Record, names: dict[int, str]) -> Iterator[str]:
    for name in declared_fields(type(record)):
        value, role = getattr(record, name), field_roles(type(record)).get(name)
        if name in _SHOWN_APART or isinstance(value, np.ndarray):
            continue
        if isinstance(role, Role):
            rows = value if isinstance(value, tuple) else [value]
            yield f"{name}={':'.join(names.get(row, '_') for row in rows) or '_'}"
        elif value != getattr(type(record), name, None):
            yield f"{name}={_value_text(value, names)}"


def _value_text(value: object, names: dict[int, str]) -> str:
    if isinstance(value, Op):
        return type(value).__name__
    if isinstance(value, Record):
        return f"{{{', '.join(_fields(value, names))}}}"
    if isinstance(value, tuple):
        return f"[{', '.join(_value_text(item, names) for item in value)}]"
    return str(value.name if isinstance(value, Enum) else value)


def _constant_text(key: ConstantKey) -> str:
    match key:
        case ParameterWord(variable, offset):
            return f"[{variable.name}+{offset}]"
        case SymbolWord(variable, is_upper):
            return f"&{variable.name}.{'hi' if is_upper else 'lo'}"
        case int():
            return f"{key:#x}" if key > 0xFFFF else str(key)
    return str(key).replace(" ", "")
