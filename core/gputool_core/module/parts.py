"""What goes into a module."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from gputool_core.binary.elf import PF_R, PF_W, PF_X
from gputool_core.binary.storage import Bytes
from gputool_core.errors import RuleError

_ARGUMENT = re.compile(
    r"(?:([0-9][0-9,\-]*)=)?(.+?)(?:@(0[xX][0-9a-fA-F_]{1,32}|[0-9]{1,32}))?", re.DOTALL
)
_FLAGS = {"r": PF_R, "w": PF_W, "x": PF_X, "-": 0}


@dataclass(frozen=True, slots=True)
class Part:
    """A file, a folder or some bytes. With an `address` they are raw; else their content decides.

    Raw bytes may take more `memory_size` than they fill, and the rest is zeroed. `arch` corrects
    the suffix of a cubin, which does not always record it.
    """

    source: str | PathLike[str] | Bytes
    tiles: int | str | Iterable[int] | None = None
    address: int | None = None
    memory_size: int | None = None
    flags: str | None = None
    name: str | None = None
    arch: str | None = None

    @classmethod
    def parse(cls, argument: str) -> "Part":
        """Read `PATH`, `TILES=PATH` or `TILES=PATH@ADDRESS`. A file of that very name wins."""
        found = _ARGUMENT.fullmatch(argument)
        if not found or _exists(argument):
            return cls(argument)
        tiles, path, address = found.groups()
        if address is None or _exists(f"{path}@{address}"):
            return cls(argument[found.start(2) :], tiles)
        digits = address.replace("_", "")
        return cls(path, tiles, int(digits, 10) if digits.isdigit() else int("0" + digits[2:], 16))


def parse_flags(text: str) -> int:
    if not set(text.lower()) <= set(_FLAGS):
        raise RuleError("flags", f"the flags are {text!r}; use letters from r, w and x")
    return sum(_FLAGS[letter] for letter in set(text.lower()))


def format_flags(flags: int) -> str:
    return "".join(letter if flags & _FLAGS[letter] else "-" for letter in "rwx")


def _exists(path: str) -> bool:
    try:
        return path != "-" and Path(path).exists()
    except OSError:
        return False
