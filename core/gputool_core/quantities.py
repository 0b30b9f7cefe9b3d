"""Sizes, shapes and counts: checked, rounded, and as people write and read them."""

import operator
import re
from collections.abc import Iterable
from typing import Any

from gputool_core.errors import RuleError

_INTEGER = r"0x[0-9a-f]{1,32}|[0-9]{1,32}"
_SIZE = re.compile(rf"({_INTEGER})(\.[0-9]{{1,32}})?\s*(?:([kmgt])(?:i?b)?|b)?", re.IGNORECASE)
_UNIT_SHIFTS = {"": 0, "k": 10, "m": 20, "g": 30, "t": 40}
_EXTENT = re.compile(r"[1-9][0-9]{0,17}")


def checked_integer(
    name: str, value: Any, lowest: int | None = 1, below: int | None = None, rule: str = ""
) -> int:
    """Return any Python or NumPy integer as an int, if it is from `lowest` and under `below`.

    Otherwise raise a RuleError that calls the value `name`, and whose rule is `rule` or that name.
    """
    try:
        number = operator.index(value)
    except TypeError:
        raise RuleError(rule or name, f"{name} is {value!r:.40}; use a whole number") from None
    if (lowest is not None and number < lowest) or (below is not None and number >= below):
        allowed = f"{lowest} or more" if below is None else f"{lowest} to {below - 1}"
        raise RuleError(rule or name, f"{name} is {number}; use {allowed}")
    return number


def checked_integers(name: str, values: Any, rule: str) -> tuple[int, ...]:
    try:
        return tuple(map(operator.index, values))
    except TypeError:
        raise RuleError(rule, f"{name} is {values!r:.60}; give whole numbers") from None


def ceil_div(value: int, divisor: int) -> int:
    return -(-value // divisor)


def round_up(value: int, multiple: int) -> int:
    return ceil_div(value, multiple) * multiple


def read_size(value: object) -> int:
    """Read `49152`, `0xc000`, `48K`, `48KB`, `48KiB` or `1.5M`; every unit is 1,024-based."""
    found = _SIZE.fullmatch(str(value).strip())
    if not found or (found[2] and not found[1].isdigit()):
        raise RuleError("size", f"{value!r} is not a size; write it as 49152, 0xc000 or 48K")
    whole, decimals, unit = found[1], (found[2] or ".")[1:], (found[3] or "").lower()
    scaled = int(whole + decimals, 10 if whole.isdigit() else 16) << _UNIT_SHIFTS[unit]
    size, remainder = divmod(scaled, 10 ** len(decimals))
    if remainder:
        raise RuleError("size", f"{value!r} is not a whole number of bytes")
    return int(size)


def read_shape(value: object, most_dimensions: int) -> tuple[int, ...]:
    """Read `256` or `128x64` as positive extents, in the order written."""
    parts = [part.strip() for part in str(value).lower().split("x")]
    if len(parts) > most_dimensions or not all(map(_EXTENT.fullmatch, parts)):
        raise RuleError(
            "shape",
            f"{value!r} is not a shape; write up to {most_dimensions} positive numbers "
            "joined by x, such as 16x16",
        )
    return tuple(map(int, parts))


def shape_text(shape: Iterable[int]) -> str:
    return "x".join(map(str, shape))


def commas(numbers: Iterable[int]) -> str:
    return ",".join(map(str, numbers))


def either(choices: Iterable[object]) -> str:
    """`a, b or c`."""
    *others, last = map(str, choices)
    return f"{', '.join(others)} or {last}" if others else last


def size_text(size: int) -> str:
    """`512 B`, `1.5 KiB`, `2.0 GiB`."""
    for shift, unit in ((40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")):
        if abs(size) >= 1 << shift:
            return f"{size / (1 << shift):,.1f} {unit}"
    return f"{size} B"


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"
