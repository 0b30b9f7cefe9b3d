"""What an instruction's definition works with: its modifiers, its operands, and ops to emit."""

import struct
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple, NoReturn

from gputool_core.emulator.ir.operands import FRAME_POINTER, SINK, Rows, SymbolWord, Value
from gputool_core.emulator.ir.ops import Compute, Formula, Function, Mode, Op, Space, Trait
from gputool_core.emulator.ir.program import Feature
from gputool_core.emulator.isa import special_registers as special
from gputool_core.emulator.isa.linking import Defined, LinkedCode
from gputool_core.emulator.isa.storage import RESERVED_SHARED, Storage
from gputool_core.emulator.machine import addresses
from gputool_core.emulator.machine.accesses import Reference
from gputool_core.errors import RuleError
from gputool_core.ptx.operands import Address, Float, Group, Name, Operand, decode
from gputool_core.ptx.syntax import Instruction, Variable
from gputool_core.ptx.types import Type, find_type

SPACES = {
    "global": Space.GLOBAL,
    "local": Space.LOCAL,
    "shared": Space.SHARED,
    "shared::cta": Space.SHARED,
    "shared::cluster": Space.CLUSTER,
}
MOST_TRACED_ROWS = 32  # Of an op that moves bits.
_COMPONENTS = {letter: index % 4 for index, letter in enumerate("xyzwrgba")}
_MOST_REGISTER_BITS = 128
_PARAMETERS = addresses.PARAMETER_BASE
_FORMULAS: dict[Hashable, Formula] = {}


@cache
def type_named(name: str) -> Type:
    found = find_type(name)
    assert found, name
    return found


B16, B32, B64, U32, S32, F32, PRED = map(
    type_named, ("b16", "b32", "b64", "u32", "s32", "f32", "pred")
)


class Place(NamedTuple):
    """An address operand: two rows, and what to add to them."""

    rows: Rows
    offset: int
    space: Space

    def reference(self, size: int, mode: Mode = Mode.READ, **fields: Any) -> Reference:
        where = {"address": self.rows, "offset": self.offset, "space": self.space}
        return Reference(size=size, mode=mode, **where, **fields)  # type: ignore[arg-type]


@dataclass(slots=True)
class Context:
    """What decoding needs to know of the function and the program around an instruction."""

    storage: Storage
    code: LinkedCode
    defined: Defined
    arch: int
    frame: dict[Variable, int]  # Offsets in local memory.
    frame_bytes: int
    features: Feature = Feature.NONE
    callees: set[Defined] = field(default_factory=set)


def words(value: Value) -> list[Value]:
    return [Value((row,), B32) for row in value.rows]


class Decoder:
    """Decodes one instruction. A modifier that its definition leaves makes it unsupported."""

    def __init__(self, context: Context, given: Instruction, targets: tuple[int, ...]) -> None:
        self.context, self.storage, self.opcode = context, context.storage, given.opcode
        self.targets = targets  # Of a branch, as indices of instructions.
        self.modifiers = list(given.modifiers)
        self.mnemonic = ".".join((given.opcode, *given.modifiers))
        self.name = self.opcode  # As much of the mnemonic as its definition's name has.
        self.ops: list[Op] = []
        self.unconfirmed: list[str] = []
        self.wait_advice: str | None = None  # For whatever races with its asynchronous work.
        self._guard: dict[str, int] = {}
        if given.guard:
            self._guard["guard"] = self.source(Name(given.guard), PRED).rows[0]
            self._guard["guard_negation"] = 0xFFFFFFFF * given.guard_negated
        is_call = self.opcode == "call"
        self.operands = [decode(tokens, is_list=is_call) for tokens in given.operands]

    def needs(self, features: Feature) -> None:
        self.context.features |= features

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

    def space(self) -> Space:
        return SPACES.get(self.take(*SPACES) or "", Space.GENERIC)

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
            case Name(str(name), "") if name in special.VECTORS:
                items = tuple(operand._replace(selector=letter) for letter in "xyzw")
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
                return Value((SINK,) * -(-kind.bits // 32), kind)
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
                if variable.space == ".global" and kind.bits < 64:
                    self.refuse(f"the address of {variable.name} needs 64 bits")
                rows, start, _ = self._variable(variable)
                return self._fitted(self.add(Value(rows, B64), start + offset).rows, kind)
            case Name(str(name), selector, 0, ""):
                return self._fitted(self._special(f"{name}.{selector}".rstrip(".")), kind)
        raise RuleError("unsupported", "an operand is not of the right form")

    def place(self, operand: Operand, space: Space) -> Place:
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

    def generic_address(self, operand: Operand, space: Space) -> Value:
        """Decode `[address]` into rows that hold the whole generic address."""
        rows, offset, space = self.place(operand, space)
        if space < Space.SHARED:
            return self.add(Value(rows, B64), offset)
        base = addresses.LOCAL_BASE if space == Space.LOCAL else addresses.SHARED_BASE
        return Value((self.add(Value(rows[:1], B32), offset).rows[0], self.high(base)), B64)

    def lengthened(self, address: Value, space: str) -> Value:
        """The generic address for one in `const` or `param` space, which may have only 32 bits."""
        low, high = self._fitted(address.rows, B64).rows
        own = self.storage.constant(special.CONSTANT_SPACE)
        uppers = words(Value((high, own if space == "const" else self.high(_PARAMETERS)), B64))
        upper = self.derive("lengthen", lambda a, b: a.equals(0).where(b, a), B32, *uppers)
        return Value((low, *upper.rows), B64)

    def high(self, value: int) -> int:
        return self.storage.constant(value >> 32)

    def row(self, operand: Operand, kind: Type = B32) -> int:
        return self.source(operand, kind).rows[0]

    def rows(self, operands: Iterable[Operand], kind: Type = B32) -> Rows:
        return tuple(row for operand in operands for row in self.source(operand, kind).rows)

    def result_rows(self, operands: Iterable[Operand], kind: Type = B32) -> Rows:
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
        traits: Trait = Trait.NONE,
        rounding: str | None = None,
        key: Hashable = None,
    ) -> None:
        """Emit `results = function(*sources)`.

        Its code is shared by all instructions with this mnemonic, so `key` must hold whatever
        else the function depends on. A key that is text names the function alone.
        """
        if not isinstance(key, str):
            key = (
                f"{self.mnemonic} {function.__qualname__}:{function.__code__.co_firstlineno} {key}"
            )
        gives, takes = (tuple((v.type, len(v.rows)) for v in side) for side in (results, sources))
        rounding = rounding if rounding in ("rz", "rm", "rp") else None
        formula = Formula(key, function, gives, takes, rounding)
        outputs, inputs = (
            tuple(row for v in side for row in v.rows) for side in (results, sources)
        )
        if results[0].type.packed > 1:  # One half may be unwritten and the other not.
            traits |= Trait.MOVES_BITS
        if traits & Trait.MOVES_BITS and len(outputs) + len(inputs) > MOST_TRACED_ROWS:
            self.refuse()
        formula = _FORMULAS.setdefault((key, gives, takes), formula)
        self.emit(Compute(formula=formula, outputs=outputs, inputs=inputs, traits=traits))

    def derive(self, name: str, function: Function, kind: Type, *sources: Value) -> Value:
        """Compute a temporary with a function that `name` identifies."""
        result = self.temporary(kind)
        self.apply(function, [result], sources, key=name, traits=Trait.MOVES_BITS)
        return result

    def add(self, value: Value, offset: int) -> Value:
        if not offset:
            return value
        addend = self.constant(offset, value.type)
        return self.derive("add", lambda a, b: a + b, value.type, value, addend)

    def copy(self, results: Sequence[Value], sources: Sequence[Value]) -> None:
        traits = Trait.MOVES_BITS | Trait.COPIES
        self.apply(lambda *values: values, results, sources, traits=traits, key="copy")

    def copy_rows(self, results: Iterable[int], sources: Iterable[int]) -> None:
        """As many as both have, one after another."""
        for result, source in zip(results, sources, strict=False):
            self.copy([Value((result,), B32)], [Value((source,), B32)])

    def emit(self, op: Op) -> None:
        self.ops.append(op.replace(**self._guard) if self._guard else op)

    def _register(self, name: Name) -> Rows:
        variable = name.target
        assert isinstance(variable, Variable)
        if variable.shape or not 0 < variable.type.bits <= _MOST_REGISTER_BITS:
            self.refuse(f"{variable.name} is no register of a known type")
        rows = self.storage.register(variable, variable.lanes * -(-variable.type.bits // 32))
        if variable.lanes == 1 and not name.selector:
            return rows
        index, count = (
            _COMPONENTS.get(name.selector, variable.lanes),
            len(rows) // (variable.lanes or 1),
        )
        if index >= variable.lanes:
            self.refuse(f"{variable.name} is not used as the vector that it is declared")
        return rows[index * count :][:count]

    def _fitted(self, rows: Rows, kind: Type) -> Value:
        count = -(-kind.bits // 32)
        return Value((*rows, *[self.storage.constant(0)] * (count - len(rows)))[:count], kind)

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
        context, zero = self.context, self.storage.constant(0)
        if variable in context.frame:
            return Place((FRAME_POINTER, zero), context.frame[variable], Space.LOCAL)
        if variable.space == ".shared":
            rows = self.storage.special(special.SHARED_BASE), zero
            return Place(rows, self.storage.shared[variable], Space.SHARED)
        if variable in (parameters := context.defined.function.parameters):
            address = addresses.slot_address(_PARAMETERS, parameters.index(variable))
            return Place(self.constant(address, B64).rows, 0, Space.GLOBAL)
        if variable.space not in (".global", ".const") or variable.type.element.endswith("ref"):
            self.refuse(f"{variable.name} is not in memory that is emulated")
        if not (defined := context.code.variable(variable)):
            self.refuse(f"{variable.name} is defined in another module")
        halves = (self.storage.constant(SymbolWord(defined, half)) for half in (False, True))
        return Place(tuple(halves), 0, Space.GLOBAL)

    def _special(self, name: str) -> Rows:
        if name in special.BLOCK_REGISTERS or name in special.THREAD_REGISTERS:
            return (self.storage.special(name),)
        if name in special.LANE_REGISTERS:
            return (self.storage.constant(tuple(map(special.LANE_REGISTERS[name], range(32)))),)
        if name in special.SHAPE_REGISTERS or name in special.LAUNCH_REGISTERS:
            return (self.storage.constant(name),)
        if name in special.FIXED:
            return self.constant(special.FIXED[name]).rows
        if name in special.ASSUMED:
            self.unconfirmed.append(f"{name} is taken to be {special.ASSUMED[name]}")
            return self.constant(special.ASSUMED[name]).rows
        if name == "%reserved_smem_offset_1":
            self.needs(Feature.RESERVED_SHARED)
            return self.constant(RESERVED_SHARED.start).rows
        if function := self.context.code.function(self.context.defined.module, name):
            number = self.storage.constant(self.context.code.number(function))
            return number, self.storage.constant(special.FUNCTION_SPACE)
        raise RuleError(
            "unsupported", f"{name} is undeclared, or a special register that is not emulated"
        )
