"""What an instruction's definition works with: its modifiers, its operands, and ops to emit."""

import struct
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple, NoReturn

from gputool_core.emulator.native.routines import entry_point
from gputool_core.emulator.program import special_registers as special
from gputool_core.emulator.program.handlers import Function, Value, handler_for
from gputool_core.emulator.program.storage import (
    RESERVED_SHARED,
    Storage,
    long_address,
    short_address,
)
from gputool_core.emulator.runtime import state
from gputool_core.emulator.runtime.shadows import MOST_OPERANDS
from gputool_core.errors import RuleError
from gputool_core.ptx import syntax
from gputool_core.ptx.operands import Address, Float, Group, Name, Operand, decode
from gputool_core.ptx.syntax import Instruction, Variable
from gputool_core.ptx.types import Type, find_type

SPACES = {
    "global": state.GLOBAL,
    "local": state.LOCAL,
    "shared": state.SHARED,
    "shared::cta": state.SHARED,
    "shared::cluster": state.CLUSTER,
}
_COMPONENTS = {letter: index % 4 for index, letter in enumerate("xyzwrgba")}
_MOST_REGISTER_BITS = 128


@cache
def type_named(name: str) -> Type:
    found = find_type(name)
    assert found, name
    return found


B16, B32, B64, U32, S32, F32, PRED = map(
    type_named, ("b16", "b32", "b64", "u32", "s32", "f32", "pred")
)


class Parameter(NamedTuple):
    """The key of a constant: up to 4 bytes of a kernel's parameter."""

    variable: Variable
    offset: int
    size: int


class Place(NamedTuple):
    """An address operand: two rows, and what to add to them."""

    rows: tuple[int, ...]
    offset: int
    space: int


@dataclass(slots=True)
class Step:
    """An op, before a launch gives it addresses."""

    fields: dict[str, int]
    operands: tuple[int, ...] = ()
    table: Any = None  # An array, which `Op.table` will point to.
    jump_table: tuple[int, ...] = ()  # Instructions, whose ops will be the table.


@dataclass(slots=True)
class Scope:
    """What decoding needs to know of the function and the program around an instruction."""

    storage: Storage
    module: syntax.PtxModule
    function: syntax.Function
    function_numbers: dict[str, int]
    arch: int
    frame: dict[Variable, int]  # Offsets in local memory.
    variable_bytes: int
    frame_size: int  # With the slots through which calls pass registers.
    features: set[str]  # What a launch must provide for.
    callees: set[str] = field(default_factory=set)


class Decoder:
    """Decodes one instruction. A modifier that its definition leaves makes it unsupported."""

    def __init__(self, scope: Scope, instruction: Instruction, targets: tuple[int, ...]) -> None:
        self.scope, self.storage, self.opcode = scope, scope.storage, instruction.opcode
        self.targets = targets  # Of a branch, as indices of instructions.
        self.modifiers = list(instruction.modifiers)
        self.name = self.opcode  # As much of the mnemonic as its definition's name has.
        self.steps: list[Step] = []
        self.unconfirmed: list[str] = []
        self.wait_advice: str | None = None  # For whatever races with its asynchronous work.
        self._instruction = instruction
        self._guard: dict[str, int] = {}
        if instruction.guard:
            self._guard["guard"] = self.source(Name(instruction.guard), PRED).rows[0]
            self._guard["negation"] = 0xFFFFFFFF * instruction.guard_negated
        is_call = self.opcode == "call"
        self.operands = [decode(tokens, is_list=is_call) for tokens in instruction.operands]

    def refuse(self, reason: str = "this form of it is not emulated") -> NoReturn:
        raise RuleError("unsupported", reason)

    # Modifiers

    def take(self, *names: str) -> str | None:
        """Remove and return the first modifier that is among `names`."""
        found = next((modifier for modifier in self.modifiers if modifier in names), None)
        if found:
            self.modifiers.remove(found)
        return found

    def require(self, *names: str) -> str:
        return self.take(*names) or self.refuse()

    def has(self, name: str) -> bool:
        return bool(self.take(name))

    def ignore(self, *names: str) -> None:
        """Drop hints that change no result. A name that ends in `::` stands for all under it."""
        prefixes = tuple(name for name in names if name.endswith("::"))
        self.modifiers = [
            modifier
            for modifier in self.modifiers
            if modifier not in names and not modifier.startswith(prefixes)
        ]

    def type(self, kinds: str = "bsufp", widths: Iterable[int] = (1, 8, 16, 32, 64)) -> Type:
        """Take the next type, which must be of one of these kinds and element widths."""
        name = next((modifier for modifier in self.modifiers if find_type(modifier)), None)
        found = find_type(self.require(name or ""))
        if not found or found.kind not in kinds or found.element_bits not in widths:
            self.refuse()
        if found.packed not in (1, 2) or (found.element_bits == 1) != (found.kind == "p"):
            self.refuse()
        return found

    def space(self) -> int:
        return SPACES.get(self.take(*SPACES) or "", state.GENERIC)

    # Operands

    def operand(self, index: int) -> Operand:
        if index >= len(self.operands):
            self.refuse("it has too few operands")
        return self.operands[index]

    def number(self, index: int) -> int:
        value = self.operand(index)
        return value if isinstance(value, int) else self.refuse("an operand must be a number")

    def items(self, operand: Operand, count: int | None = None) -> tuple[Operand, ...]:
        """The elements of a vector, or else the operand alone."""
        items: tuple[Operand, ...] = (operand,)
        match operand:
            case Group():
                items = operand.items
            case Name(Variable(lanes=lanes), "") if lanes > 1:
                items = tuple(operand._replace(selector=letter) for letter in "xyzw"[:lanes])
        if count not in (None, len(items)):
            self.refuse(f"it needs a vector of {count}, and has {len(items)}")
        return items

    def constant(self, value: int | tuple[int, ...], kind: Type = B32) -> Value:
        """A number, or one for each lane."""
        if isinstance(value, tuple):
            return Value((self.storage.constant(value),), kind)
        words = (value >> low & 0xFFFFFFFF for low in range(0, kind.bits, 32))
        return Value(tuple(map(self.storage.constant, words)), kind)

    def temporary(self, kind: Type = B32) -> Value:
        return Value(tuple(self.storage.temporary() for _ in range(0, kind.bits, 32)), kind)

    def result(self, operand: Operand, kind: Type) -> Value:
        """A register to write. One wider than `kind` is extended, by the type's signedness."""
        match operand:
            case Name("_"):
                return Value((state.SINK,) * -(-kind.bits // 32), kind)
            case Name(Variable(space=".reg"), offset=0, sign=""):
                rows = self._register(operand)
                if 32 * len(rows) >= kind.bits:
                    return Value(rows, kind)
        raise RuleError("unsupported", "its result is not a register of the right size")

    def source(self, operand: Operand, kind: Type) -> Value:
        match operand:
            case int() if kind.kind != "f" or kind.element not in ("f32", "f64"):
                return self.constant(int(bool(operand)) if kind.kind == "p" else operand, kind)
            case int() | Float():
                return self.constant(self._float_bits(operand, kind), kind)
            case Name(sign="!") if kind.kind == "p":
                plain = self.source(operand._replace(sign=""), kind)
                return self.derive("not", lambda value: ~value, kind, plain)
            case Name(Variable(space=".reg"), offset=0, sign=""):
                return self._fitted(self._register(operand), kind)
            case Name(Variable(space=".reg"), offset=offset, sign=""):
                plain = self.source(operand._replace(offset=0), kind)
                return self.add(plain, offset)
            case Name(Variable() as variable, "", offset, ""):
                rows, start, space = self._variable(variable)
                if space == state.GLOBAL and kind.bits < 64:
                    if variable.space == ".global":
                        self.refuse(f"the address of {variable.name} needs 64 bits")
                    return self.constant(
                        short_address(self.storage.buffer(variable)) + offset, kind
                    )
                return self._fitted(self.add(Value(rows, B64), start + offset).rows, kind)
            case Name(str(name), selector, 0, ""):
                return self._fitted(self._special(f"{name}.{selector}".rstrip(".")), kind)
        raise RuleError("unsupported", "an operand is not of the right form")

    def place(self, operand: Operand, space: int) -> Place:
        """Decode `[address]`. A variable brings its own space."""
        if not isinstance(operand, Address):
            self.refuse("an operand must be an address in brackets")
        if abs(operand.offset) >= 2**62:
            self.refuse("its offset is out of range")
        match operand.base:
            case None:
                return Place(self.constant(0, B64).rows, operand.offset, space)
            case Name(Variable() as variable) if variable.space != ".reg":
                rows, start, space = self._variable(variable)
                return Place(rows, start + operand.offset, space)
        return Place(self.source(operand.base, B64).rows, operand.offset, space)

    def generic_address(self, operand: Operand, space: int) -> Value:
        """Decode `[address]` into rows that hold the whole generic address."""
        rows, offset, space = self.place(operand, space)
        if space < state.SHARED:
            return self.add(Value(rows, B64), offset)
        base = state.LOCAL_BASE if space == state.LOCAL else state.SHARED_BASE
        return Value((self.add(Value(rows[:1], B32), offset).rows[0], self.high(base)), B64)

    def lengthened(self, address: Value) -> Value:
        """The generic address for one in constant or parameter space, which may have 32 bits."""
        return self.derive("lengthen", long_address, B64, self._fitted(address.rows, B64))

    def high(self, value: int) -> int:
        return self.storage.constant(value >> 32)

    def rows(self, operands: Iterable[Operand], kind: Type = B32) -> tuple[int, ...]:
        return tuple(row for operand in operands for row in self.source(operand, kind).rows)

    def result_rows(self, operands: Iterable[Operand], kind: Type = B32) -> tuple[int, ...]:
        values = (self.result(operand, kind) for operand in operands)
        return tuple(row for value in values for row in value.rows[: -(-kind.bits // 32)])

    # Ops

    def compute(self, function: Function, *types: Type, **options: Any) -> None:
        """The usual instruction: one result and then its sources, of these types."""
        if len(self.operands) != len(types):
            self.refuse(f"it needs {len(types)} operands")
        sources = list(map(self.source, self.operands[1:], types[1:]))
        self.apply(function, [self.result(self.operands[0], types[0])], sources, **options)

    def apply(
        self,
        function: Function,
        results: Sequence[Value],
        sources: Sequence[Value],
        *,
        flags: int = 0,
        rounding: str | None = None,
        key: Hashable = None,
    ) -> None:
        """Emit `results = function(*sources)`.

        Its code is shared by all instructions with this mnemonic, so `key` must hold whatever
        else the function depends on.
        """
        if not isinstance(key, str):
            key = self._instruction[:2], function.__code__, key
        handler = handler_for(key, function, results, sources, rounding)
        written = [row for value in results for row in value.rows]
        read = [row for value in sources for row in value.rows]
        # One half of a packed value may be unwritten and the other not.
        flags |= state.COMPUTES | state.MOVES_BITS * (results[0].type.packed > 1)
        if flags & state.MOVES_BITS and len(written) + len(read) > MOST_OPERANDS:
            self.refuse()
        self._add(written, read, (), handler=handler, flags=flags)

    def derive(self, name: str, function: Function, kind: Type, *sources: Value) -> Value:
        """Compute a temporary with a function that `name` identifies."""
        result = self.temporary(kind)
        self.apply(function, [result], sources, key=name, flags=state.MOVES_BITS)
        return result

    def add(self, value: Value, offset: int) -> Value:
        if not offset:
            return value
        addend = self.constant(offset, value.type)
        return self.derive("add", lambda a, b: a + b, value.type, value, addend)

    def copy(self, results: Sequence[Value], sources: Sequence[Value]) -> None:
        flags = state.MOVES_BITS | state.COPIES
        self.apply(lambda *values: values, results, sources, flags=flags, key="copy")

    def emit(
        self,
        handler: Callable[..., None],
        results: Sequence[int] = (),
        data: Sequence[int] = (),
        controls: Sequence[int] = (),
        *,
        table: Any = None,
        **fields: int,
    ) -> None:
        """Emit an op that a routine runs. The keywords are fields of `state.Op`."""
        self._add(results, data, controls, handler=entry_point(handler), **fields)
        self.steps[-1].table = table

    def _add(
        self, results: Sequence[int], data: Sequence[int], controls: Sequence[int], **fields: int
    ) -> None:
        fields |= {"results": len(results), "data": len(data), "controls": len(controls)}
        self.steps.append(Step(fields | self._guard, (*results, *data, *controls)))

    def _register(self, name: Name) -> tuple[int, ...]:
        variable = name.target
        assert isinstance(variable, Variable)
        if variable.shape or not 0 < variable.type.bits <= _MOST_REGISTER_BITS:
            self.refuse(f"{variable.name} is no register of a known type")
        rows = self.storage.register(variable)
        if variable.lanes == 1 and not name.selector:
            return rows
        index, words = (
            _COMPONENTS.get(name.selector, variable.lanes),
            len(rows) // (variable.lanes or 1),
        )
        if index >= variable.lanes:
            self.refuse(f"{variable.name} is not used as the vector that it is declared")
        return rows[index * words :][:words]

    def _fitted(self, rows: tuple[int, ...], kind: Type) -> Value:
        words = -(-kind.bits // 32)
        return Value((*rows, *[self.storage.constant(0)] * (words - len(rows)))[:words], kind)

    def _float_bits(self, literal: int | Float, kind: Type) -> int:
        if isinstance(literal, Float) and literal.width == kind.bits:
            return literal.bits
        if kind.bits not in (32, 64):
            self.refuse("a floating-point literal must be f32 or f64")
        value = literal.value if isinstance(literal, Float) else float(literal)
        if kind.bits == 32 and abs(value) >= 2.0**128 - 2.0**103:
            value *= float("inf")
        return int.from_bytes(struct.pack("<f" if kind.bits == 32 else "<d", value), "little")

    def _variable(self, variable: Variable) -> Place:
        zero = self.storage.constant(0)
        if variable in self.scope.frame:
            return Place((state.FRAME_POINTER, zero), self.scope.frame[variable], state.LOCAL)
        if variable.space == ".shared":
            rows = self.storage.special("shared base"), zero
            return Place(rows, self.storage.shared[variable], state.SHARED)
        is_defined = variable.linkage != ".extern" and variable.space != ".local"
        if not is_defined or variable.space == ".tex" or variable.type.element.endswith("ref"):
            self.refuse(f"{variable.name} is a texture or surface, or is defined in another module")
        return Place(self.constant(self.storage.buffer(variable), B64).rows, 0, state.GLOBAL)

    def _special(self, name: str) -> tuple[int, ...]:
        if name in special.BLOCK_REGISTERS or name in special.THREAD_REGISTERS:
            return (self.storage.special(name),)
        if name in special.LANE_REGISTERS:
            return (self.storage.constant(tuple(map(special.LANE_REGISTERS[name], range(32)))),)
        if name in special.LAUNCH_REGISTERS:
            return (self.storage.constant(name),)
        if name == "%reserved_smem_offset_1":
            self.scope.features.add("reserved shared memory")
            return self.constant(RESERVED_SHARED[0]).rows
        if (number := self.scope.function_numbers.get(name)) is not None:
            return self.constant(state.FUNCTION_BASE + number, B64).rows
        raise RuleError(
            "unsupported", f"{name} is undeclared, or a special register that is not emulated"
        )


Definition = Callable[[Decoder], None]
_DEFINITIONS: dict[tuple[str, bool], Definition] = {}


def instruction(*names: str, floats: bool = False) -> Callable[[Definition], Definition]:
    """Define the instructions whose mnemonics start with these names, such as `cp.async`.

    With `floats`, the definition serves only those that have a floating-point type.
    """

    def register(definition: Definition) -> Definition:
        _DEFINITIONS.update(((name, floats), definition) for name in names)
        return definition

    return register


@cache
def find_definition(opcode: str, modifiers: tuple[str, ...]) -> tuple[Definition | None, int]:
    """The definition with the longest name, and how many modifiers that name has."""
    has_float = any(found.kind == "f" for found in map(find_type, modifiers) if found)
    for length in range(min(len(modifiers), 4), -1, -1):
        name = ".".join((opcode, *modifiers[:length]))
        if definition := _DEFINITIONS.get((name, has_float)) or _DEFINITIONS.get((name, False)):
            return definition, length
    return None, 0
