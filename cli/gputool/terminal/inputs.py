"""A command's input: named files, `-`, or whatever is piped in."""

from __future__ import annotations

import os
import stat
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from gputool_core.errors import GputoolError

if TYPE_CHECKING:
    from gputool_core.inputs.files import Input

STDIN = "-"
STDIN_NAME = "<stdin>"
_PIPE_SECONDS = 3  # Time for a compiler to start writing. A CI job's pipe may never be closed.


def named_input(argument: str) -> Input:
    """The file or folder at a path, or standard input for `-`."""
    from gputool_core.binary.storage import stream_bytes
    from gputool_core.inputs.files import Input

    if argument != STDIN:
        return Input(argument)
    return Input(
        STDIN_NAME, lambda: stream_bytes(sys.stdin.buffer, STDIN_NAME) if sys.stdin else b""
    )


def named_or_piped(arguments: Sequence[str] | None, example: str) -> list[Input]:
    """The named inputs, else standard input. On a terminal, give an example instead of waiting."""
    if not arguments and (sys.stdin is None or sys.stdin.isatty()):
        raise GputoolError(f"no input: name a file or pipe one in, for example\n  {example}")
    check_stdin_used_once(arguments or ())
    return [named_input(argument) for argument in arguments or [STDIN]]


def check_stdin_used_once(arguments: Sequence[object]) -> None:
    if arguments.count(STDIN) > 1:
        raise GputoolError("standard input (-) can be read only once")


def has_piped_data() -> bool:
    """Whether standard input is a file or a pipe with something in it. A byte may be consumed."""
    import select

    with suppress(OSError, ValueError, AttributeError):  # It may be closed, or on Windows.
        status = os.fstat(sys.stdin.fileno())
        if stat.S_ISFIFO(status.st_mode):
            is_ready = select.select([sys.stdin], [], [], _PIPE_SECONDS)[0]
            return bool(is_ready and os.read(sys.stdin.fileno(), 1))
        return stat.S_ISREG(status.st_mode) and status.st_size > 0
    return False
