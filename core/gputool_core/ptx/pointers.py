"""Which of a kernel's parameters are pointers, and to what, judged by how its code uses them.

PTX declares a pointer as a 64-bit integer. So this follows each parameter through the arithmetic
on addresses to its loads and stores, and each loaded or stored value to the arithmetic on it. The
order of the instructions is ignored, and callees are not entered.
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from gputool_core.errors import RuleError
from gputool_core.ptx.operands import Address, decode
from gputool_core.ptx.syntax import Body, Function, Instruction, Tokens, Variable
from gputool_core.ptx.types import Type, find_type

_ADDRESS_BYTES = 8
# The operands from which a result keeps its meaning: an address's base, or a value's type.
_BASES = {"mov": (1,), "cvta": (1,), "add": (1, 2), "sub": (1,), "mad": (3,), "selp": (1, 2)}
_COPIES = {"mov": (1,), "selp": (1, 2)}
_ARITHMETIC = frozenset(
    ("add", "sub", "mul", "fma", "mad", "div", "neg", "abs", "min", "max", "setp", "cvt")
) | {"sqrt", "rsqrt", "rcp", "ex2", "lg2", "sin", "cos", "tanh"}
_ACCESSES = ("ld", "ldu", "st", "atom", "red")
_VECTORS = {"v2": 2, "v4": 4, "v8": 8}


class Slot(NamedTuple):
    """Eight bytes of a kernel's parameters."""

    parameter: int  # From 0.
    offset: int  # Bytes into it, for a struct.


@dataclass(slots=True)
class PointerUse:
    """How memory is reached through one slot.

    Attributes:
        computed: The float types, such as `f32`, of the values that the code computes with.
        copied: Those that a load or a store names for a lone value, which is only moved.
        untyped_bytes: The sizes of the accesses that show no float type, such as a copy's.
        escapes: The address also goes where it is not followed, such as into a call.
    """

    computed: set[str] = field(default_factory=set)
    copied: set[str] = field(default_factory=set)
    untyped_bytes: set[int] = field(default_factory=set)
    escapes: bool = False


def pointer_uses(kernel: Function, body: Body) -> dict[Slot, PointerUse]:
    """Return the use of each slot that may be a pointer. The others hold numbers, or are unused."""
    origins = _origins(kernel, body)
    converted = _converted(kernel, body)
    values = _ValueTypes(body)
    uses: dict[Slot, PointerUse] = defaultdict(PointerUse)
    escaped: set[Slot] = set()
    for instruction in body.instructions:
        for place, operand in enumerate(instruction.operands):
            slots = {slot for register in _registers(operand) for slot in origins.get(register, ())}
            slots = slots & converted or slots  # What is added to a known pointer is an offset.
            if operand[:1] == ("[",) and _registers(operand):
                for slot in slots:
                    _record_access(uses[slot], instruction, values)
            elif operand is not instruction.results and not _is_followed(instruction, place):
                escaped |= slots
                if instruction.opcode == "st" and "param" in instruction.modifiers:
                    uses |= {slot: uses[slot] for slot in slots}  # A callee may use it as one.
    for slot in converted | (escaped & uses.keys()):
        uses[slot].escapes |= slot in escaped
    return dict(uses)


def _registers(operand: Tokens) -> list[Variable]:
    return [token for token in operand if isinstance(token, Variable) and token.space == ".reg"]


def _types(instruction: Instruction) -> list[Type]:
    return list(filter(None, map(find_type, instruction.modifiers)))


def _is_followed(instruction: Instruction, place: int) -> bool:
    is_base = place in _BASES.get(instruction.opcode, ()) and len(instruction.results) == 1
    return is_base or instruction.opcode == "setp"


def _flows(body: Body, sources: dict[str, tuple[int, ...]]) -> dict[Variable, set[Variable]]:
    """For each register, those that take their meaning from it by one of these opcodes."""
    flows = defaultdict(set)
    for instruction in body.instructions:
        for place in sources.get(instruction.opcode, ()):
            match instruction.results, instruction.operands[place : place + 1]:
                case [Variable() as result], [[Variable() as source]]:
                    flows[source].add(result)
    return flows


def _reached(start: Variable, flows: dict[Variable, set[Variable]]) -> set[Variable]:
    reached, pending = {start}, [start]
    while pending:
        new = flows.get(pending.pop(), set()) - reached
        reached |= new
        pending += new
    return reached


def _parameter_loads(kernel: Function, body: Body) -> Iterator[tuple[Variable, Slot]]:
    numbers: dict[Variable | str, int] = {p: n for n, p in enumerate(kernel.parameters)}
    for instruction in body.instructions:
        is_wide = [kind.size for kind in _types(instruction)] == [_ADDRESS_BYTES]
        if instruction.opcode == "ld" and is_wide and len(instruction.operands) > 1:
            with suppress(RuleError):
                address = decode(instruction.operands[1])
                if isinstance(address, Address) and address.base and address.base.target in numbers:
                    for n, register in enumerate(_registers(instruction.results)):
                        offset = address.offset + n * _ADDRESS_BYTES
                        yield register, Slot(numbers[address.base.target], offset)


def _origins(kernel: Function, body: Body) -> dict[Variable, set[Slot]]:
    """For each register, the slots that an address in it may be based on."""
    flows, origins = _flows(body, _BASES), defaultdict(set)
    for loaded, slot in _parameter_loads(kernel, body):
        for register in _reached(loaded, flows):
            origins[register].add(slot)
    return origins


def _converted(kernel: Function, body: Body) -> set[Slot]:
    """The slots that are surely pointers: declared `.ptr`, or given to `cvta` as they are."""
    conversions = (i.operands[-1] for i in body.instructions if i.opcode == "cvta" and i.operands)
    converted = {register for operand in conversions for register in _registers(operand)}
    flows = _flows(body, _COPIES)
    return {
        slot
        for loaded, slot in _parameter_loads(kernel, body)
        if kernel.parameters[slot.parameter].is_pointer or _reached(loaded, flows) & converted
    }


class _ValueTypes:
    """The float types that arithmetic gives a register's value. None stands for any other use."""

    def __init__(self, body: Body) -> None:
        self._copies = _flows(body, _COPIES)
        self._originals: dict[Variable, set[Variable]] = defaultdict(set)
        for original, copies in self._copies.items():
            for copy in copies:
                self._originals[copy].add(original)
        self._made_as: dict[Variable, set[str | None]] = defaultdict(set)
        self._used_as: dict[Variable, set[str | None]] = defaultdict(set)
        for instruction in body.instructions:
            self._add(instruction)

    def made_as(self, register: Variable) -> set[str | None]:
        return {t for source in _reached(register, self._originals) for t in self._made_as[source]}

    def used_as(self, register: Variable) -> set[str | None]:
        return {t for copy in _reached(register, self._copies) for t in self._used_as[copy]}

    def _add(self, instruction: Instruction) -> None:
        opcode, operands, types = instruction.opcode, instruction.operands, _types(instruction)
        if opcode == "st" or (opcode in _COPIES and not any("{" in tokens for tokens in operands)):
            return
        is_typed = opcode in _ARITHMETIC and len(types) == (2 if opcode == "cvt" else 1)
        for operand in operands:
            is_result = operand is instruction.results
            named = types[0 if is_result else -1] if is_typed else None
            for register in _registers(operand):
                seen = self._made_as if is_result else self._used_as
                seen[register].add(named.element if named and named.kind == "f" else None)


def _record_access(use: PointerUse, instruction: Instruction, values: _ValueTypes) -> None:
    opcode, types = instruction.opcode, _types(instruction)
    if opcode not in _ACCESSES or len(types) != 1:
        use.escapes = True
        return
    (named,) = types
    if opcode == "st":
        seen = {t for value in _registers(instruction.operands[-1]) for t in values.made_as(value)}
    elif opcode in ("atom", "red"):
        seen = {named.element if named.kind == "f" else None}
    else:
        seen = {t for value in _registers(instruction.results) for t in values.used_as(value)}
    use.computed.update(filter(None, seen))
    # The math library picks a double's bits apart, and that is no sign of another type.
    if not seen or (None in seen and "f64" not in seen):
        lanes = max(_VECTORS.get(modifier, 1) for modifier in instruction.modifiers)
        use.untyped_bytes.add(named.size * lanes)
        if named.kind == "f" and lanes == 1:
            use.copied.add(named.element)
