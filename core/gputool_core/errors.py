"""The errors that more than one area raises. Every error of ours derives from GputoolError."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

__all__ = ["GputoolError", "InputError", "OutputError", "RuleError"]

_spellings: list[Callable[[str, object], str]] = [lambda name, value: f"`{name}={value}`"]


def option(name: str, value: object = "") -> str:
    """Name, inside a message, the option that is the way out: `arch=` or `arch=H100`.

    A caller of the library reads it as a keyword argument, and the command line as a flag. So call
    this when the message is made, and not on import.
    """
    return _spellings[-1](name, value)


@contextmanager
def options_spelled_by(spell: Callable[[str, object], str]) -> Iterator[None]:
    """Until the block ends, and in every thread, `option(name, value)` is `spell(name, value)`."""
    _spellings.append(spell)
    try:
        yield
    finally:
        _spellings.pop()


class GputoolError(Exception):
    """Something the caller can put right. The message names the cause and the way out."""


class InputError(GputoolError):
    """An input cannot be read, or is not what it should be."""

    def __init__(self, message: str, source: str | None = None, line: int | None = None) -> None:
        super().__init__(message, source, line)
        self.message = message
        self.source = source
        self.line = line

    def __str__(self) -> str:
        place = [self.source, self.line and f"line {self.line}"]
        where = ", ".join(part for part in place if part)
        return f"{where}: {self.message}" if where else self.message


class OutputError(GputoolError):
    """A file could not be written. Whatever stood at its path is unchanged."""


class RuleError(GputoolError, ValueError):
    """A value breaks the named rule. The message gives the value and the limit."""

    def __init__(self, rule: str, message: str) -> None:
        super().__init__(rule, message)
        self.rule = rule
        self.message = message

    def __str__(self) -> str:
        return self.message
