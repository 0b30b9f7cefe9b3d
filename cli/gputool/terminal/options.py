"""Parses the option values that commands share, and declares the options themselves."""

import math
import re
from enum import StrEnum
from typing import Annotated, Any

import typer

from gputool_core.errors import GputoolError, RuleError
from gputool_core.quantities import read_shape, read_size


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"
    MARKDOWN = "markdown"
    CSV = "csv"
    SARIF = "sarif"


def _without_sarif(value: Format | None) -> Format | None:
    if value == Format.SARIF:
        raise typer.BadParameter("sarif is for commands that find faults in source lines")
    return value


# Options' values, which are None when left out.
Text = str | None
Texts = list[str] | None  # Repeatable.
Count = int | None
JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
FormatOption = Annotated[
    Format | None,
    typer.Option(
        "--format",
        case_sensitive=False,
        metavar="table|json|markdown|csv",
        callback=_without_sarif,
        help="Default: table.",
    ),
]
SarifFormatOption = Annotated[
    Format | None, typer.Option("--format", case_sensitive=False, help="Default: table.")
]


def text_option(metavar: str, help_text: str, *names: str) -> Any:
    return typer.Option(
        *names, callback=_not_empty, metavar=metavar, help=help_text, show_default=False
    )


def _not_empty(value: Any) -> Any:
    """An unset shell variable must not turn a gate off."""
    values = value if isinstance(value, list | tuple) else [value]
    if any(isinstance(text, str) and not text.strip() for text in values):
        raise typer.BadParameter("it is empty; give a value, or leave the option out")
    return value


def size_option(help_text: str, *names: str) -> Any:
    return typer.Option(*names, parser=parse_size, metavar="SIZE", help=help_text)


def count_option(help_text: str, lowest: int = 1) -> Any:
    def parse(value: str | int) -> int:
        text = str(value).strip()
        if not re.fullmatch(r"[0-9]{1,18}", text) or int(text) < lowest:
            raise typer.BadParameter(f"{value!r} is not a whole number of {lowest} or more")
        return int(text)

    return typer.Option(parser=parse, metavar="N", help=help_text)


def amount_option(metavar: str, help_text: str) -> Any:
    def parse(value: str) -> float:
        try:
            amount = float(value)
        except ValueError:
            amount = math.nan
        if not 0 <= amount < math.inf:
            raise typer.BadParameter(f"{value!r} is not a number of 0 or more")
        return amount

    return typer.Option(parser=parse, metavar=metavar, help=help_text)


def as_flag(name: str, value: object) -> str:
    """Spell an option that the library names in a message: `--arch H100`."""
    flag = "symbol" if name == "symbols" else name.replace("_", "-")  # Each sets one.
    return f"--{flag} {value}".rstrip()


def chosen_format(output_format: Format | None, as_json: bool) -> Format:
    if as_json and output_format not in (None, Format.JSON):
        raise GputoolError(f"--json contradicts --format {output_format}; give one of them")
    return Format.JSON if as_json else output_format or Format.TABLE


def parse_size(value: str | int) -> int:
    try:
        return read_size(value)
    except RuleError as error:
        raise typer.BadParameter(str(error)) from error


def parse_shape(value: str, option: str, most_dimensions: int) -> tuple[int, ...]:
    try:
        return read_shape(value, most_dimensions)
    except RuleError as error:
        raise GputoolError(f"{option} {error}") from error
