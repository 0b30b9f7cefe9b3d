"""Results go to stdout; warnings and errors go to stderr. Users' text stays text in both."""

from __future__ import annotations

import io
import json
import os
import re
import sys
import textwrap
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from gputool.terminal.folding import with_breaks
from gputool.terminal.status import ExitStatus
from gputool_core.errors import OutputError
from gputool_core.files import FileKind, atomic_write

if TYPE_CHECKING:
    from rich.console import Console, RenderableType

JSON_SCHEMA = 1
_PIPED_WIDTH = 1_000_000  # Wide enough that rich never folds or cuts a piped line.

# Control codes, line separators, bidirectional overrides, surrogates and non-characters.
_UNPRINTABLE = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)
# GitHub's `::error::` at the start of a line. Anywhere in one, `##[error]` (GitHub and Azure
# Pipelines), `##vso[` (Azure) and `##teamcity[`.
_CI_COMMAND = re.compile(r"^[^\S\n]*::|##(?:vso|teamcity)?\[", re.MULTILINE | re.IGNORECASE)
_LONGEST_CI_MARK = 32


def printable(text: str) -> str:
    """Spell out, as `\\x1b`, any character that would act on a terminal instead of showing."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def without_ci_commands(text: str) -> str:
    """Escape what a CI service would obey on finding it in a log. JSON keeps its meaning."""
    return _CI_COMMAND.sub(lambda found: f"{found[0][:-1]}\\u{ord(found[0][-1]):04x}", text)


class KernelOutput:
    """Writes what kernels print, as it comes, with nothing that a terminal or CI would obey."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._line = ""  # The end of an unfinished line, which the next piece continues.

    def write(self, text: str) -> None:
        shown = "".join(p if p in "\t\n" else printable(p) for p in re.split("([\t\n])", text))
        joined = without_ci_commands(self._line + shown)
        self._stream.write(joined[len(self._line) :])
        line = joined.rpartition("\n")[2].lstrip()
        self._line = line if len(line) <= _LONGEST_CI_MARK else f"...{line[-_LONGEST_CI_MARK:]}"


def prepare_streams() -> None:
    """Make a name that the locale cannot encode come out escaped instead of raising."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def make_console(stream: TextIO) -> Console:
    from rich.console import Console

    return Console(
        file=stream,
        width=None if stream.isatty() else _PIPED_WIDTH,
        markup=False,  # Markup eats `[abi:cxx11]`, and emoji codes eat `:x:`.
        emoji=False,
        highlight=False,
    )


def screen_width() -> int | None:
    """The terminal's columns, or None when stdout is piped and nothing need fit."""
    return make_console(sys.stdout).width if sys.stdout.isatty() else None


def is_one_stream() -> bool:
    """Whether stdout and stderr are read together: on a terminal, or after `2>&1`."""
    with suppress(OSError):
        return sys.stdout.isatty() or os.path.sameopenfile(sys.stdout.fileno(), sys.stderr.fileno())
    return False


def can_draw(characters: str) -> bool:
    """Whether stdout's encoding has these characters; fall back to ASCII when not."""
    try:
        characters.encode(sys.stdout.encoding or "ascii")
    except UnicodeEncodeError:
        return False
    return True


def at_most() -> str:
    """The mark before an upper bound."""
    return "≤" if can_draw("≤") else "<="


def show(*renderables: RenderableType) -> None:
    """Print strings, and renderables that have a `plain_text`. Users' text must be `printable`."""
    if not sys.stdout.isatty():
        # Far faster than rich, both to import and on a table of thousands of rows.
        text = "".join(f"{getattr(item, 'plain_text', item)}\n" for item in renderables)
    else:
        console = make_console(sys.stdout)
        with console.capture() as captured:
            for renderable in renderables:
                is_text = isinstance(renderable, str)
                console.print(
                    with_breaks(str(renderable), console.width) if is_text else renderable
                )
        text = captured.get()
    show_text("".join(line.rstrip(" ") + "\n" for line in text.splitlines()))


def json_text(result: Mapping[str, object]) -> str:
    return json.dumps({"schema": JSON_SCHEMA, **result}, indent=2, allow_nan=False) + "\n"


def show_text(text: str) -> None:
    try:
        sys.stdout.write(without_ci_commands(text))
        sys.stdout.flush()
    except OSError as error:
        # Python flushes again at exit, and would complain of the same fault.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):  # As after `| head`: end without a word.
            sys.exit(ExitStatus.PIPE_CLOSED)
        raise OutputError(f"cannot write to standard output: {error.strerror}") from error


def save_text(
    path: Path, text: str, inputs: Iterable[str | Path] = (), kind: FileKind | None = None
) -> None:
    with atomic_write(path, inputs, kind) as stream:
        stream.write(text.encode())


def warn(message: str) -> None:
    _tell("warning", message)


def report_error(message: str) -> None:
    _tell("error", message)


def _tell(label: str, message: str) -> None:
    lines = [printable(line) for line in f"{label}: {message}".split("\n")]
    if sys.stderr.isatty():  # The terminal would break a long line in the middle of a word.
        width = max(os.get_terminal_size(sys.stderr.fileno()).columns or 80, 20)
        wrapper = textwrap.TextWrapper(width, subsequent_indent="  ", break_on_hyphens=False)
        pieces = (with_breaks(line, width - 2).split("\n") for line in lines)
        lines = [wrapper.fill("  " * (n > 0) + p) for line in pieces for n, p in enumerate(line)]
    sys.stderr.write(without_ci_commands("\n".join(lines)) + "\n")
