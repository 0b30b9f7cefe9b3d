"""Runs the user's function on each batch, and sends the result to whoever submitted it."""

import logging
from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from gputool_core.errors import GputoolError
from gputool_core.ring.batch import DataBatch, decode, encode
from gputool_core.ring.ends import Message
from gputool_core.ring.errors import (
    MessageTooLarge,
    PeerClosed,
    PeerDead,
    RingClosed,
    RingCorrupt,
    RingTimeout,
)

if TYPE_CHECKING:
    from gputool_core.ring.buffer import RingBuffer

BatchFunction = Callable[[DataBatch], "Message | None"]

_RETRY_SECONDS = 0.1
_LONGEST_ERROR = 1000


class Worker:
    def __init__(
        self,
        requests: "RingBuffer",
        function: BatchFunction,
        open_replies: Callable[[str], "RingBuffer"],
        logger: logging.Logger,
    ) -> None:
        self._requests, self._function = requests, function
        self._open_replies, self._logger = open_replies, logger
        self._replies: dict[str, RingBuffer] = {}

    def serve(self, has_living_submitter: Callable[[], bool]) -> None:
        try:
            while True:
                try:
                    # Released only once answered: a killed worker's batch goes to its successor.
                    with self._requests.peek() as frame:
                        self._answer(frame)
                except (PeerClosed, RingClosed):
                    return
                except PeerDead as death:
                    if not has_living_submitter():
                        raise
                    self._logger.warning("%s", death)
        finally:
            for ring in self._replies.values():
                ring.close()

    def _answer(self, frame: memoryview) -> None:
        try:
            request, reply_to = decode(frame)
        except RingCorrupt as error:
            self._logger.error("%s; the worker skipped it", error)
            return
        result = replace(request, data=b"", started_at=datetime.now(UTC))
        try:
            data = self._function(request)
            result = replace(result, data=b"" if data is None else memoryview(data).tobytes())
        except Exception as error:
            result = replace(result, error=_describe(error))
        try:
            self._reply(self._ring_for(reply_to), replace(result, completed_at=datetime.now(UTC)))
        except RingClosed:
            raise
        except GputoolError as error:
            self._logger.warning("the result of batch %s was not delivered: %s", request.id, error)

    def _ring_for(self, name: str) -> "RingBuffer":
        if name not in self._replies:
            if len(self._replies) >= self._requests.producers:  # Some submitter has been replaced.
                self._replies.pop(next(iter(self._replies))).close()
            self._replies[name] = self._open_replies(name)
        return self._replies[name]

    def _reply(self, ring: "RingBuffer", result: DataBatch) -> None:
        try:
            self._send(ring, encode(result))
        except MessageTooLarge as error:
            self._send(ring, encode(replace(result, data=b"", error=_describe(error))))

    def _send(self, ring: "RingBuffer", frame: bytes) -> None:
        while not self._requests.closed:
            try:
                return ring.write(frame, _RETRY_SECONDS)
            except RingTimeout:
                continue
        raise RingClosed("the worker's handle is closed")


def _describe(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"[:_LONGEST_ERROR]
