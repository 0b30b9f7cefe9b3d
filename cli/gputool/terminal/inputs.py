"""A command's input: named files, `-`, or whatever is piped in."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from gputool_core.errors import GputoolError
from gputool_core.text import check_size

if TYPE_CHECKING:
    from gputool_core.binary.storage import Bytes

STDIN = "-"
_SMALL_FILE = 1 << 18


@dataclass(frozen=True, slots=True)
class Input:
    argument: str

    @property
    def name(self) -> str:
        return "<stdin>" if self.argument == STDIN else self.argument

    def read(self) -> bytes:
        """All of a text file."""
        data = self.open()
        check_size(len(data), self.name)
        return data[:]

    def open(self) -> "Bytes":
        """A large input stays on disk, and is read where it is sliced."""
        from gputool_core.binary.storage import stream_bytes, unreadable

        if self.argument == STDIN:
            return stream_bytes(sys.stdin.buffer, self.name) if sys.stdin else b""
        try:
            with Path(self.argument).open("rb") as stream:
                data = stream_bytes(stream, self.name)
        except OSError as error:
            raise unreadable(error, self.name) from error
        return data[:] if len(data) <= _SMALL_FILE else data  # That frees its descriptor.


def named_or_piped(arguments: Sequence[str] | None, example: str) -> list[Input]:
    """The named inputs, else standard input. On a terminal, give an example instead of waiting."""
    if arguments:
        if arguments.count(STDIN) > 1:
            raise GputoolError("standard input (-) can be read only once")
        return [Input(argument) for argument in arguments]
    if sys.stdin is None or sys.stdin.isatty():
        raise GputoolError(f"no input: name a file or pipe one in, for example\n  {example}")
    return [Input(STDIN)]
