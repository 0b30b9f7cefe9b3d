"""Works out an integer operand's value where ptxas can: literals, and registers made of them."""

import operator
from bisect import bisect_left, bisect_right
from collections.abc import Callable
from contextlib import suppress

from gputool_core.errors import RuleError
from gputool_core.ptx.lexer import integer_value
from gputool_core.ptx.operands import Name, decode
from gputool_core.ptx.syntax import Body, Tokens, Variable

_MAX_DEPTH = 24
_MASK = 2**32 - 1

_OPCODES: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "shl": lambda value, bits: value << min(bits, 32),
    "shr": operator.rshift,
    "min": min,
    "max": max,
    "div": lambda dividend, divisor: dividend // (divisor or 1),
    "rem": lambda dividend, divisor: dividend % (divisor or 1),
}
_COMPARISONS = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}


class Constants:
    def __init__(self, body: Body, thread: int | None = None) -> None:
        """With `thread`, values are those of that `%tid.x`, which must be a warp's first."""
        self._thread = thread
        self._body = body
        self._values: dict[int, int | None] = {}
        self._merged: dict[Variable, int | None] = {}
        self._joins = sorted(set().union(*body.branch_targets.values()))
        self._second_results: set[Variable] = set()  # Such as the predicate of `%r1|%p1`.
        self._writes: dict[Variable, list[int]] = {}
        for index, instruction in enumerate(body.instructions):
            written = [item for item in instruction.results if isinstance(item, Variable)]
            self._second_results.update(written[1:])
            for variable in written:
                self._writes.setdefault(variable, []).append(index)

    def value(self, operand: Tokens, index: int, depth: int = 0) -> int | None:
        """What `operand` holds at instruction `index`, or None if that varies."""
        if depth > _MAX_DEPTH or not operand:
            return None
        if operand == ("%tid", ".x"):
            return self._thread
        if len(operand) > 1:
            return self._expression(operand, index, depth + 1)
        if isinstance(operand[0], str):
            return integer_value(operand[0])
        register = operand[0]
        if register in self._second_results:
            return None
        if (only := self._only_write(register, index)) is not None:
            return self._result(only, depth + 1)
        if register not in self._merged:
            self._merged[register] = None  # A value that depends on itself varies.
            values = {self._result(write, depth + 1) for write in self._writes.get(register, ())}
            self._merged[register] = values.pop() if len(values) == 1 else None
        return self._merged[register]

    def _only_write(self, register: Variable, index: int) -> int | None:
        """The last write before `index`, if every path there goes through it."""
        writes = self._writes.get(register, [])
        if not (count := bisect_left(writes, index)):
            return None
        last = writes[count - 1]
        is_joined = bisect_right(self._joins, last) != bisect_right(self._joins, index)
        return None if is_joined or self._body.instructions[last].guard else last

    def _result(self, index: int, depth: int) -> int | None:
        if index not in self._values:
            self._values[index] = None  # A value that depends on itself varies.
            opcode, modifiers, operands, *_ = self._body.instructions[index]
            inputs = [self.value(operand, index, depth) for operand in operands[1:]]
            known = [value for value in inputs if value is not None]
            if self._thread is not None and opcode == "shfl" and "idx" in modifiers:
                is_lane_0 = inputs[1:2] == [0] and self._body.instructions[index].guard is None
                self._values[index] = inputs[0] if is_lane_0 else None
            elif len(operands[0]) > 1 or len(known) < len(inputs) or "hi" in modifiers:
                return None
            elif opcode in ("mov", "cvt") and len(known) == 1:
                self._values[index] = known[0]
            elif opcode == "mad" and len(known) == 3:
                self._values[index] = (known[0] * known[1] + known[2]) & _MASK
            elif (
                opcode == "setp" and len(known) == 2 and self._thread is not None and modifiers[1:]
            ):
                compare = _COMPARISONS.get(modifiers[0]) if max(known) <= _MASK >> 1 else None
                is_integer = modifiers[-1][0] in "usb" and modifiers[-1][1] != "f"
                self._values[index] = int(compare(*known)) if compare and is_integer else None
            elif opcode in _OPCODES and len(known) == 2:
                self._values[index] = _OPCODES[opcode](*known) & _MASK
        return self._values[index]

    def _expression(self, tokens: Tokens, index: int, depth: int) -> int | None:
        with suppress(RuleError):
            match decode(tokens):
                case int(value):
                    return value & _MASK
                case Name(Variable() as register, "", offset, ""):
                    base = self.value((register,), index, depth)
                    return None if base is None else (base + offset) & _MASK
        return None
