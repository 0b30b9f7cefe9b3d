"""Parses the option values that commands share, and declares the options themselves."""

import re
from enum import StrEnum
from typing import Annotated, Any

import typer

from gputool_core.errors import GputoolError

_INTEGER = r"0x[0-9a-f]{1,32}|[0-9]{1,32}"
_SIZE = re.compile(rf"({_INTEGER})(\.[0-9]{{1,32}})?\s*(?:([kmgt])(?:i?b)?|b)?", re.IGNORECASE)
_UNIT_SHIFTS = {"": 0, "k": 10, "m": 20, "g": 30, "t": 40}


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"
    MARKDOWN = "markdown"
    CSV = "csv"


JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
FormatOption = Annotated[
    Format | None, typer.Option("--format", case_sensitive=False, help="Default: table.")
]


def size_option(help_text: str) -> Any:
    return typer.Option(parser=parse_size, metavar="SIZE", help=help_text)


def count_option(help_text: str, lowest: int = 1) -> Any:
    def parse(value: str | int) -> int:
        text = str(value).strip()
        if not re.fullmatch(r"[0-9]{1,18}", text) or int(text) < lowest:
            raise typer.BadParameter(f"{value!r} is not a whole number of {lowest} or more")
        return int(text)

    return typer.Option(parser=parse, metavar="N", help=help_text)


def chosen_format(output_format: Format | None, as_json: bool) -> Format:
    if as_json and output_format not in (None, Format.JSON):
        raise GputoolError(f"--json contradicts --format {output_format}; give one of them")
    return Format.JSON if as_json else output_format or Format.TABLE


def parse_size(value: str | int) -> int:
    """Read `49152`, `0xc000`, `48K`, `48KB`, `48KiB` or `1.5M`; every unit is 1,024-based."""
    found = _SIZE.fullmatch(str(value).strip())
    if not found or (found[2] and not found[1].isdigit()):
        raise typer.BadParameter(f"{value!r} is not a size; write it as 49152, 0xc000 or 48K")
    whole, decimals, unit = found[1], (found[2] or ".")[1:], (found[3] or "").lower()
    scaled = int(whole + decimals, 10 if whole.isdigit() else 16) << _UNIT_SHIFTS[unit]
    size, remainder = divmod(scaled, 10 ** len(decimals))
    if remainder:
        raise typer.BadParameter(f"{value!r} is not a whole number of bytes")
    return int(size)


def parse_shape(value: str, option: str, most_dimensions: int) -> tuple[int, ...]:
    """Read `256` or `128x64` as positive extents, in the order written."""
    parts = [part.strip() for part in value.lower().split("x")]
    if len(parts) > most_dimensions or not all(re.fullmatch(r"[1-9][0-9]{0,17}", p) for p in parts):
        raise GputoolError(
            f"{option} {value!r} is not a shape; write up to {most_dimensions} positive "
            "numbers joined by x, such as 16x16"
        )
    return tuple(map(int, parts))
