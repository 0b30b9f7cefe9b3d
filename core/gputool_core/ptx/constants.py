"""Works out an integer operand's value where ptxas can: literals, and registers made of them."""

import operator
from collections.abc import Callable

from gputool_core.ptx.lexer import integer_value
from gputool_core.ptx.syntax import Body, Instruction, Operand, Variable

_MAX_DEPTH = 24
_MASK = 2**32 - 1

_Binary = Callable[[int, int], int]


def _shift_left(value: int, bits: int) -> int:
    return value << min(bits, 32)


def _divide(dividend: int, divisor: int) -> int:
    return dividend // (divisor or 1)


_OPCODES: dict[str, _Binary] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "shl": _shift_left,
    "shr": operator.rshift,
}
# C's operators, loosest first.
_PRECEDENCE: tuple[dict[str, _Binary], ...] = (
    {"|": operator.or_},
    {"^": operator.xor},
    {"&": operator.and_},
    {"<<": _shift_left, ">>": operator.rshift},
    {"+": operator.add, "-": operator.sub},
    {"*": operator.mul, "/": _divide},
)


class Constants:
    def __init__(self, body: Body) -> None:
        self._body = body
        self._values: dict[int, int | None] = {}
        self._joins = {target for targets in body.branch_targets.values() for target in targets}
        self._writes: dict[Variable, list[int]] = {}
        for index, instruction in enumerate(body.instructions):
            for variable in _written(instruction):
                self._writes.setdefault(variable, []).append(index)

    def value(self, operand: Operand, index: int, depth: int = 0) -> int | None:
        """What `operand` holds at instruction `index`, or None if that varies."""
        if depth > _MAX_DEPTH or not operand:
            return None
        if len(operand) > 1:
            return self._expression(operand, index, depth + 1)
        if isinstance(operand[0], str):
            return integer_value(operand[0])
        writes = self._reaching(operand[0], index)
        values = {self._result(write, depth + 1) for write in writes}
        return values.pop() if len(values) == 1 else None

    def _reaching(self, register: Variable, index: int) -> list[int]:
        writes = self._writes.get(register, [])
        last = max((write for write in writes if write < index), default=None)
        if last is None or self._body.instructions[last].guard:
            return writes
        return writes if any(last < join <= index for join in self._joins) else [last]

    def _result(self, index: int, depth: int) -> int | None:
        if index not in self._values:
            self._values[index] = None  # A value that depends on itself varies.
            opcode, modifiers, operands, _ = self._body.instructions[index]
            inputs = [self.value(operand, index, depth) for operand in operands[1:]]
            known = [value for value in inputs if value is not None]
            if len(operands[0]) > 1 or len(known) < len(inputs) or "hi" in modifiers:
                return None
            if opcode in ("mov", "cvt") and len(known) == 1:
                self._values[index] = known[0]
            elif opcode in _OPCODES and len(known) == 2:
                self._values[index] = _OPCODES[opcode](*known) & _MASK
        return self._values[index]

    def _expression(self, tokens: Operand, index: int, depth: int) -> int | None:
        outside, nesting = [], 0
        for place, token in enumerate(tokens):
            nesting += (token == "(") - (token == ")")
            if not nesting and place and isinstance(token, str):
                outside.append((place, token))
        for operators in _PRECEDENCE:
            for place, token in reversed(outside):
                if token in operators:
                    left = self.value(tokens[:place], index, depth)
                    right = self.value(tokens[place + 1 :], index, depth)
                    if left is None or right is None:
                        return None
                    return operators[token](left, right) & _MASK
        return self.value(tokens[1:-1], index, depth) if tokens[0] == "(" else None


def _written(instruction: Instruction) -> list[Variable]:
    return [item for item in instruction.results if isinstance(item, Variable)]
