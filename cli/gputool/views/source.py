"""Quotes lines of the user's source files, where they are at hand."""

from contextlib import suppress
from pathlib import Path, PureWindowsPath

from gputool_core.checks import Location
from gputool_core.errors import GputoolError
from gputool_core.inputs.files import Input
from gputool_core.text import decode_text

_LONGEST = 160


class SourceFiles:
    def __init__(self, beside: str | None = None) -> None:
        """A file is looked for at its own path, and then by its name next to `beside`."""
        self._folder = Path(beside or "-").parent
        self._lines: dict[str, list[str]] = {}

    def line(self, location: Location) -> str | None:
        if not location.file or not location.line:
            return None
        if location.file not in self._lines:
            self._lines[location.file] = self._read(location.file)
        text = "".join(self._lines[location.file][location.line - 1 : location.line])
        return text.strip()[:_LONGEST] or None

    def _read(self, name: str) -> list[str]:
        for path in (Path(name), self._folder / PureWindowsPath(name).name):
            with suppress(GputoolError, OSError, ValueError):
                if path.is_file():
                    return decode_text(Input(str(path)).read(), name).replace("\t", " ").split("\n")
        return []
