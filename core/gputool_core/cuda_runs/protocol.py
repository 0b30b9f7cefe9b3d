"""The messages between the stub and the server. stand_ins/stub.c is the other end.

A process connects once, to hand over its memory, and then each of its threads does. A thread sends
a request for each call. It answers each command with one word, until one tells it what to return.
"""

import socket
import struct
from enum import IntEnum
from typing import NamedTuple

from gputool_core.cuda_runs.stand_ins.exports import EXPORTS
from gputool_core.errors import GputoolError

ARGUMENTS, FRAMES, TEXT_BYTES, MOST_SHARED = 24, 24, 4096, 4096
HELLO, WORD = struct.Struct("=2Q"), struct.Struct("=Q")
REQUEST = struct.Struct(f"={1 + ARGUMENTS}Q{8 * FRAMES}s")
COMMAND = struct.Struct("=5Q")


class Hello(IntEnum):
    NEW_PROCESS = 0
    NEW_THREAD = 1


class Command(IntEnum):
    RETURN = 0  # The result, and the process's cookie, or 0 to keep that.
    EXIT = 1  # The status.
    CALL = 2  # A function's address, and three arguments.
    PRINT = 3  # The length of the text.
    KEEP = 4  # Answers with the address of a lasting copy of the text.
    RESOLVE = 5  # Answers with the address of the driver's function that the text names.
    MAP = 6  # An address and a size, as for the next three. They answer whether they worked.
    UNMAP = 7
    SHARE = 8  # For pages that the process has already. A third word numbers them.
    UNSHARE = 9
    START_THREAD = 10  # One that asks for callbacks.


class ProtocolError(GputoolError):
    """A peer sent what no stub sends."""


class Request(NamedTuple):
    function: int  # In EXPORTS.
    arguments: tuple[int, ...]
    stack: bytes  # Return addresses, the innermost first, and then zeros.


class Channel:
    """One thread's connection. Its methods raise ConnectionError once the thread has gone."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection

    def next_request(self) -> Request:
        fields = REQUEST.unpack(self._receive(REQUEST.size))
        if fields[0] >= len(EXPORTS):
            raise ProtocolError(f"no function has the number {fields[0]}")
        return Request(fields[0], fields[1:-1], fields[-1])

    def tell(self, command: Command, a: int = 0, b: int = 0) -> None:
        self._connection.send(COMMAND.pack(command, a, b, 0, 0))

    def ask(self, command: Command, *words: int, text: bytes = b"") -> int:
        padded = (*words, 0, 0, 0, 0)[:4]
        self._connection.send(COMMAND.pack(command, *padded) + text[: TEXT_BYTES - 1] + b"\0")
        answer: int = WORD.unpack(self._receive(WORD.size))[0]
        return answer

    def call(self, function: int, *words: int, refusal: int) -> int:
        """Call a function of the program's. Any CUDA call that it makes returns `refusal`."""
        self._connection.send(COMMAND.pack(Command.CALL, function, *(*words, 0, 0, 0)[:3]))
        while len(message := self._connection.recv(REQUEST.size + 1)) == REQUEST.size:
            self.tell(Command.RETURN, refusal)
        answer: int = WORD.unpack(_of_size(message, WORD.size))[0]
        return answer

    def limit_time(self, seconds: float) -> None:
        """From now on, an answer that takes longer raises TimeoutError."""
        self._connection.settimeout(seconds)

    def print(self, text: bytes) -> None:
        """Through the program's own `stdout`, so that it keeps its place among the program's."""
        for start in range(0, len(text), TEXT_BYTES - 1):
            piece = text[start : start + TEXT_BYTES - 1]
            self.ask(Command.PRINT, len(piece), text=piece)

    def _receive(self, size: int) -> bytes:
        return _of_size(self._connection.recv(REQUEST.size + 1), size)


def _of_size(message: bytes, size: int) -> bytes:
    if not message:
        raise ConnectionResetError
    if len(message) != size:
        raise ProtocolError(f"a message has {len(message)} bytes, where {size} are due")
    return message
