"""Runs the user's function on each batch, and sends the result to whoever submitted it."""

import logging
from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from gputool_core.errors import GputoolError, RuleError
from gputool_core.ring.batch import LONGEST_TEXT, DataBatch, decode, encode
from gputool_core.ring.ends import Message
from gputool_core.ring.errors import (
    MessageTooLarge,
    PeerClosed,
    PeerDead,
    RingBusy,
    RingClosed,
    RingCorrupt,
    RingTimeout,
)
from gputool_core.ring.layout import OWNER_LOCK, Role
from gputool_core.ring.peers import Status, status_of

if TYPE_CHECKING:
    from gputool_core.ring.buffer import RingBuffer

BatchFunction = Callable[[DataBatch], "Message | None"]

_RETRY_SECONDS = 0.1


class Worker:
    def __init__(
        self,
        requests: "RingBuffer",
        function: BatchFunction,
        open_replies: Callable[[str], "RingBuffer"],
        logger: logging.Logger,
        in_background: bool,
    ) -> None:
        """In the background nobody would see it stop, so it outlasts errors and submitters."""
        requests._handle.consumer()
        self._serving = requests._handle.serving
        if not self._serving.acquire(blocking=False):
            raise RingBusy(f"the ring {requests.kernel_id!r} has a worker already")
        self._in_background = in_background
        self._requests, self._function = requests, function
        self._open_replies, self._logger = open_replies, logger
        self._replies: dict[str, RingBuffer] = {}

    def serve(self) -> None:
        try:
            with suppress(PeerClosed, RingClosed):
                while True:
                    self._answer_next()
        finally:
            self._forget_submitters()
            self._serving.release()

    def _answer_next(self) -> None:
        segment = self._requests._segment
        try:
            # Released only once answered: a killed worker's batch goes to its successor.
            with self._requests.peek() as frame:
                self._answer(frame)
        except PeerDead as loss:
            lanes = range(segment.geometry.lanes)
            if any(status_of(segment, Role.PRODUCER, n)[0] is Status.ALIVE for n in lanes):
                self._logger.warning("%s", loss)
            elif self._in_background and segment.is_locked(OWNER_LOCK):  # Others may yet attach.
                self._forget_submitters()
            else:
                raise

    def _forget_submitters(self) -> None:
        while self._replies:
            self._replies.popitem()[1].close()

    def _answer(self, frame: memoryview) -> None:
        try:
            request, reply_to = decode(frame)
        except RingCorrupt as error:
            self._logger.error("%s; the worker skipped it", error)
            return
        result = replace(request, data=b"", started_at=datetime.now(UTC), error=None)
        try:
            data = self._function(replace(request, metadata=deepcopy(request.metadata)))
            result = replace(result, data=b"" if data is None else memoryview(data).tobytes())
        except BaseException as error:
            if not (self._in_background or isinstance(error, Exception)):
                raise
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
        """Its submitter awaits an answer, so leave out what cannot be sent, and say so."""
        try:
            return self._send(ring, encode(result))
        except (MessageTooLarge, RuleError) as error:
            result = replace(result, data=b"", error=result.error or _describe(error))
        try:
            self._send(ring, encode(result))
        except (MessageTooLarge, RuleError):
            reason = f"{result.error} (the metadata could not be returned)"
            self._send(ring, encode(replace(result, metadata=None, error=reason)))

    def _send(self, ring: "RingBuffer", frame: bytes) -> None:
        while not self._requests.closed:
            try:
                return ring.write(frame, _RETRY_SECONDS)
            except RingTimeout:
                continue
        raise RingClosed("the worker's handle is closed")


def _describe(error: BaseException) -> str:
    text = type(error).__name__
    with suppress(Exception):  # Its `__str__` is the user's code too.
        text += f": {error}"
    return text[:LONGEST_TEXT]
