"""The errors that more than one area raises. Every error of ours derives from GputoolError."""

__all__ = ["GputoolError", "InputError", "OutputError", "RuleError"]


def option(name: str, value: object = "") -> str:
    """Name, inside a message, the option that is the way out: `arch=` or `arch=H100`.

    A caller of the library reads it as a keyword argument. The command line prints its own flag.
    """
    return f"`{name}={value}`"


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
