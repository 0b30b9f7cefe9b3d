"""Decodes an operand's tokens into a typed value. Only those who ask pay for this."""

import operator
import re
import struct
from collections.abc import Callable
from typing import NamedTuple

from gputool_core.errors import RuleError
from gputool_core.ptx.lexer import integer_value, is_name
from gputool_core.ptx.syntax import Tokens, Variable

_MAX_NESTING = 64
_HEX_FLOAT = re.compile(r"0(?:[fF]([0-9a-fA-F]{8})|[dD]([0-9a-fA-F]{16}))")
_DECIMAL_FLOAT = re.compile(r"(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?")


class Float(NamedTuple):
    """A floating-point literal, as the bits of an f32 (`0f3F800000`) or of an f64."""

    bits: int
    width: int

    @classmethod
    def of(cls, value: float) -> "Float":
        return cls(int.from_bytes(struct.pack("<d", value), "little"), 64)

    @property
    def value(self) -> float:
        raw = self.bits.to_bytes(self.width // 8, "little")
        return float(struct.unpack("<f" if self.width == 32 else "<d", raw)[0])


class Name(NamedTuple):
    """A register or variable; or, as text, a special register, function, label or `_`."""

    target: Variable | str
    selector: str = ""  # The `x` of `%tid.x`, or the `b0` of a video instruction's operand.
    offset: int = 0  # Bytes.
    sign: str = ""  # `!` before a predicate, or `-` before a video instruction's operand.


class Address(NamedTuple):
    """`[base + offset]`, with whatever follows a comma, such as a tensor copy's coordinates."""

    base: Name | None
    offset: int
    rest: tuple["Operand", ...] = ()


class Group(NamedTuple):
    """A vector `{a, b}`, a call's list `(a, b)`, or a pair of results `a|b`."""

    items: tuple["Operand", ...]


Operand = int | Float | Name | Address | Group


class _Unsigned(int):
    """A `.u64` constant. A plain int is an `.s64` (PTX ISA, section 4.5.5)."""


def _unsigned(value: int) -> int:
    return _Unsigned(value % 2**64)


def _signed(value: int) -> int:
    return (value + 2**63) % 2**64 - 2**63


def _type_of(*values: Operand) -> Callable[[int], int]:
    return _unsigned if any(isinstance(value, _Unsigned) for value in values) else _signed


def _quotient(left: int, right: int) -> int:
    return abs(left) // abs(right) * (-1 if (left < 0) != (right < 0) else 1)


_CASTS: dict[object, Callable[[int], int]] = {".u64": _unsigned, ".s64": _signed}
_UNARY: dict[object, Callable[[int], int]] = {
    "+": lambda value: value,
    "-": lambda value: _type_of(value)(-value),
    "~": lambda value: _unsigned(~value),
    "!": lambda value: int(not value),
}
# C's operators, loosest first.
_BINARY: tuple[dict[object, Callable[[int, int], int]], ...] = (
    {"||": lambda left, right: bool(left or right)},
    {"&&": lambda left, right: bool(left and right)},
    {"|": operator.or_},
    {"^": operator.xor},
    {"&": operator.and_},
    {"==": operator.eq, "!=": operator.ne},
    {"<": operator.lt, ">": operator.gt, "<=": operator.le, ">=": operator.ge},
    {"<<": lambda value, bits: value << bits % 64, ">>": lambda value, bits: value >> bits % 64},
    {"+": operator.add, "-": operator.sub},
    {"*": operator.mul, "/": _quotient, "%": operator.mod},
)
_LEVELS = {token: level for level, tokens in enumerate(_BINARY) for token in tokens}


def decode(tokens: Tokens, *, is_list: bool = False) -> Operand:
    """Return the operand that `tokens` spell, with constant expressions worked out.

    With `is_list`, parentheses hold a call's list. Raises RuleError if it is no operand.
    """
    reader = _Reader(tokens)
    operand = reader.group(")") if is_list and reader.accept("(") else reader.expression()
    if reader.token != "":
        raise reader.unexpected()
    return operand


class _Reader:
    def __init__(self, tokens: Tokens) -> None:
        self._rest = ["", *reversed(tokens)]
        self._depth = 0

    @property
    def token(self) -> Variable | str:
        return self._rest[-1]

    def accept(self, token: str) -> bool:
        return self.token == token and bool(self._rest.pop())

    def unexpected(self) -> RuleError:
        text = self.token if isinstance(self.token, str) else self.token.name
        return RuleError("operand", f"this operand cannot have {text[:40] or 'its end'!r} here")

    def group(self, closer: str) -> Group:
        items: list[Operand] = []
        while not self.accept(closer):
            if items and not self.accept(","):
                raise self.unexpected()
            items.append(self.expression())
        return Group(tuple(items))

    def expression(self, lowest: int = 0) -> Operand:
        if (depth := self._depth) > _MAX_NESTING:
            raise RuleError("operand", f"this operand nests more than {_MAX_NESTING} deep")
        self._depth += 1
        left = self._primary()
        while (level := _LEVELS.get(self.token, -1)) >= lowest:
            left = _combined(self._rest.pop(), level, left, self.expression(level + 1))
        if not lowest and isinstance(left, int) and self.accept("?"):
            chosen, other = self.expression(), self.accept(":") and self.expression()
            left = chosen if left else other  # ptxas keeps its type, whatever the ISA says.
        self._depth = depth
        return left

    def _primary(self) -> Operand:
        if self.accept("{"):
            return self.group("}")
        if self.accept("("):
            if self.token in _CASTS:
                return self._cast(_CASTS[self._rest.pop()])
            items = self.group(")").items
            return items[0] if len(items) == 1 else Group(items)
        if self.accept("["):
            base, *rest = self.group("]").items or (None,)
            self.accept(".unified")
            if isinstance(base, Name):
                return Address(base._replace(offset=0), base.offset, tuple(rest))
            if isinstance(base, int):
                return Address(None, int(base), tuple(rest))
            raise RuleError("operand", "an address is a name, a number, or a name plus a number")
        token = self.token
        if token in _UNARY:
            return _with_sign(str(self._rest.pop()), self.expression(len(_BINARY)))
        if isinstance(token, Variable) or is_name(token):
            return self._name()
        if (literal := _literal(token)) is None:
            raise self.unexpected()
        self._rest.pop()
        return literal

    def _cast(self, convert: Callable[[int], int]) -> int:
        if not self.accept(")"):
            raise self.unexpected()
        if not isinstance(value := self.expression(len(_BINARY)), int):
            raise RuleError("operand", "only an integer constant can be cast")
        return convert(value)

    def _name(self) -> Operand:
        target, selector = self._rest.pop(), ""
        if target == "WARP_SZ":
            return 32
        if isinstance(self.token, str) and self.token.startswith("."):
            selector = str(self._rest.pop())[1:]
        if isinstance(target, Variable) and self.accept("["):
            match self.group("]").items:
                case [int(index)]:
                    return Name(target, offset=index * target.type.size * target.lanes)
            raise RuleError("operand", f"{target.name} can only be indexed by a number here")
        return Name(target, selector)


def _literal(token: str) -> int | Float | None:
    if (value := integer_value(token)) is not None:
        return _Unsigned(value) if token.endswith("U") or value >= 2**63 else value
    if found := _HEX_FLOAT.fullmatch(token):
        return Float(int(token[2:], 16), 32 if found[1] else 64)
    return Float.of(float(token)) if _DECIMAL_FLOAT.fullmatch(token) else None


def _with_sign(sign: str, operand: Operand) -> Operand:
    if isinstance(operand, int):
        return _UNARY[sign](operand)
    if isinstance(operand, Float) and sign in "+-":
        return operand._replace(bits=operand.bits ^ (sign == "-") << operand.width - 1)
    if isinstance(operand, Name) and sign in "!-":
        return operand._replace(sign=sign)
    raise RuleError("operand", f"{sign!r} does not apply to this operand")


def _combined(token: Variable | str, level: int, left: Operand, right: Operand) -> Operand:
    divisor = _signed(right) if isinstance(right, int) else isinstance(right, Float) and right.value
    if token in ("/", "%") and isinstance(right, int | Float) and not divisor:
        raise RuleError("operand", "this constant divides by zero")
    match left, right:
        case int(), int():
            convert = _type_of(left) if token in ("<<", ">>") else _type_of(left, right)
            convert = _unsigned if token == "%" else convert
            result = _BINARY[level][token](convert(left), convert(right))
            return int(result) if isinstance(result, bool) else convert(result)
        case Float(), Float() if token in ("==", "!=", "<", ">", "<=", ">="):
            compare: Callable[..., int] = _BINARY[level][token]
            return int(compare(left.value, right.value))
        case Float(), Float() if token in ("+", "-", "*", "/"):
            apply: Callable[..., float] = _BINARY[level][token]
            return Float.of((operator.truediv if token == "/" else apply)(left.value, right.value))
        case Name(), int() if token in ("+", "-"):
            return left._replace(offset=_signed(_BINARY[level][token](left.offset, right)))
        case Name() | Group(), Name() if token == "|":
            return Group((left, right))
    raise RuleError("operand", f"{token!r} does not apply to these operands")
