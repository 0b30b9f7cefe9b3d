"""Quotes lines of the user's source files, where they are at hand.

The code under test names these files, and reports are published. So a file is read only if it is
plainly the source of a kernel.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path, PureWindowsPath

from gputool_core.checks import Location
from gputool_core.errors import GputoolError
from gputool_core.text import decode_text

_LONGEST_LINE = 160
_LARGEST_FILE = 1 << 24
_SOURCE_SUFFIX = re.compile(
    r"\.(cu[hf]?|[ch](pp|xx|\+\+)?|cc|hh|inl|inc|[it]pp|tcc|hip|cl|ptx|f9[05]|jl|mojo|rs|py)"
)
# Python files also hold settings and keys. One with a kernel imports whatever compiles it.
_KERNEL_IMPORT = re.compile(
    r"^[ \t]*(from|import) .*\b(triton|cuda|cutlass|cupy|numba|warp|tilelang|pallas)", re.MULTILINE
)


class SourceFiles:
    def __init__(self, beside: str | None = None) -> None:
        """A file is looked for at its own path, and then by its name next to `beside`."""
        self._folder = Path(beside).parent if beside else None
        self._lines: dict[str, Sequence[str]] = {}

    def line(self, location: Location) -> str | None:
        if not location.file or not location.line:
            return None
        text = "".join(self.lines(location.file)[location.line - 1 : location.line])
        return " ".join(text.split())[:_LONGEST_LINE] or None

    def lines(self, file: str) -> Sequence[str]:
        """All of a file's lines, or none if it cannot be quoted."""
        if file not in self._lines:
            beside = [self._folder / PureWindowsPath(file).name] if self._folder else []
            self._lines[file] = next(filter(None, map(_read, [Path(file), *beside])), [])
        return self._lines[file]


def _read(path: Path) -> list[str]:
    with suppress(GputoolError, OSError, RuntimeError, ValueError):
        suffix = path.resolve().suffix.lower()  # A link named k.cu may lead anywhere.
        if (
            _SOURCE_SUFFIX.fullmatch(suffix)
            and path.is_file()
            and path.stat().st_size <= _LARGEST_FILE
        ):
            text = decode_text(path.read_bytes())
            return text.split("\n") if suffix != ".py" or _KERNEL_IMPORT.search(text) else []
    return []
