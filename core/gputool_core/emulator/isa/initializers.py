"""Works out the bytes with which a global or constant variable starts."""

import struct
from collections.abc import Callable, Iterator
from math import prod

from gputool_core.errors import RuleError
from gputool_core.ptx.lexer import TOKEN, Source, is_name
from gputool_core.ptx.operands import Float, Group, Operand, decode
from gputool_core.ptx.syntax import Variable

_FLOAT_CODES = {16: "<e", 32: "<f", 64: "<d"}


def initial_bytes(source: Source, variable: Variable, address_of: Callable[[str], int]) -> bytes:
    """Return the bytes up to the last that the initializer gives. The rest are zero."""
    if not variable.initializer:
        return b""
    tokens = TOKEN.findall(source.text, *variable.initializer)
    shape = (*variable.shape, *[variable.lanes] * (variable.lanes > 1))
    size, data = variable.type.size, bytearray()
    try:
        for index, item in _flattened(decode(_with_addresses(tokens, address_of)), shape, 0):
            if variable.size and index * size >= variable.size:
                raise RuleError("initializer", "it has too many values")
            data += bytes(max(index * size - len(data), 0)) + _encoded(item, variable)
    except (RuleError, OverflowError) as error:
        message = f"the initializer of {variable.name} cannot be read: {error}"
        raise source.error(message, variable.position) from error
    return bytes(data)


def _with_addresses(tokens: list[str], address_of: Callable[[str], int]) -> tuple[str, ...]:
    """Make `generic(x)` and `x` numbers, and `0xFF00(x)`, which picks a byte, an expression."""
    plain: list[str] = []
    for token, following in zip(tokens, [*tokens[1:], ""], strict=True):
        if following == "(" and token[:2] in ("0x", "0X"):
            shift = max(int(token.rstrip("U"), 16).bit_length() - 8, 0)
            plain += [f"mask {shift}"]
        elif token != "generic":
            is_symbol = is_name(token) and token not in ("WARP_SZ", "%")
            plain.append(str(address_of(token)) if is_symbol else token)
    result: list[str] = []
    closers: list[list[str]] = []
    for before, token in zip(["", *plain], plain, strict=False):
        if token == "(":
            closers.append([">>", before[5:], "&", "255"] if before.startswith("mask") else [])
        if not token.startswith("mask"):
            result.append(token)
        if token == ")" and closers:
            result += closers.pop()
    return tuple(result)


def _flattened(value: Operand, shape: tuple[int, ...], first: int) -> Iterator[tuple[int, Operand]]:
    if not isinstance(value, Group):
        yield first, value
        return
    for index, item in enumerate(value.items):
        stride = prod(shape[1:]) if isinstance(item, Group) else 1
        yield from _flattened(item, shape[1:], first + index * stride)


def _encoded(item: Operand, variable: Variable) -> bytes:
    kind, size = variable.type, variable.type.size
    if isinstance(item, Float) and item.width == kind.bits:
        return item.bits.to_bytes(size, "little")
    if isinstance(item, Float) or (isinstance(item, int) and kind.element in ("f32", "f64")):
        if kind.bits in _FLOAT_CODES:
            return struct.pack(
                _FLOAT_CODES[kind.bits], item.value if isinstance(item, Float) else item
            )
    elif isinstance(item, int):
        return (item % (1 << 8 * size)).to_bytes(size, "little")
    raise RuleError("initializer", "a value is not of its type")
