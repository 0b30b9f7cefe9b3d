"""Runs the user's function on each batch, and sends the result to whoever submitted it."""

import logging
from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from datetime import UTC, datetime
from weakref import WeakValueDictionary

from gputool_core.errors import GputoolError, RuleError
from gputool_core.ring import errors
from gputool_core.ring.batch import LONGEST_TEXT, DataBatch, decode, encode
from gputool_core.ring.handle import Handle, HandleRef
from gputool_core.ring.layout import OWNER_LOCK, Role
from gputool_core.ring.payload import Message, as_bytes
from gputool_core.ring.peers import PeerStatus, status_of
from gputool_core.ring.segment import SharedSegment
from gputool_core.ring.zero_copy import Peek

BatchFunction = Callable[[DataBatch], "Message | None"]

_RETRY_SECONDS = 0.1

# This process's own, by name: a ring that is not shared has no file to be found by.
COMPLETION_RINGS: WeakValueDictionary[str, HandleRef] = WeakValueDictionary()


class Worker:
    def __init__(
        self, ring: HandleRef, function: BatchFunction, logger: logging.Logger, in_background: bool
    ) -> None:
        """In the background nobody would see it stop, so it outlasts errors and submitters."""
        self._requests, self._segment = ring, ring.handle.segment
        self._consumer, self._serving = ring.handle.consumer(), ring.handle.serving
        if not self._serving.acquire(blocking=False):
            raise errors.RingBusy(f"the ring {self._segment.name!r} has a worker already")
        self._function, self._logger, self._in_background = function, logger, in_background
        self._replies: dict[str, HandleRef] = {}

    def serve(self) -> None:
        try:
            with suppress(errors.PeerClosed, errors.RingClosed):
                while True:
                    self._answer_next()
        finally:
            self._forget_submitters()
            self._serving.release()

    def _answer_next(self) -> None:
        segment = self._segment
        try:
            # Released only once answered: a killed worker's batch goes to its successor.
            with Peek(self._consumer, self._requests, None) as frame:
                self._answer(frame)
        except errors.PeerDead as loss:
            lanes = range(segment.geometry.lanes)
            if any(status_of(segment, Role.PRODUCER, n)[0] is PeerStatus.ALIVE for n in lanes):
                self._logger.warning("%s", loss)
            elif self._in_background and segment.is_locked(OWNER_LOCK):  # Others may yet attach.
                self._forget_submitters()
            else:
                raise

    def _forget_submitters(self) -> None:
        while self._replies:
            self._replies.popitem()[1].handle.close()

    def _answer(self, frame: memoryview) -> None:
        try:
            request, reply_to = decode(frame)
        except errors.RingCorrupt as error:
            self._logger.error("%s; the worker skipped it", error)
            return
        result = replace(request, data=b"", started_at=datetime.now(UTC), error=None)
        try:
            data = self._function(replace(request, metadata=deepcopy(request.metadata)))
            result = replace(result, data=b"" if data is None else bytes(as_bytes(data)))
        except BaseException as error:
            if not (self._in_background or isinstance(error, Exception)):
                raise
            result = replace(result, error=_describe(error))
        try:
            self._reply(self._ring_for(reply_to), replace(result, completed_at=datetime.now(UTC)))
        except errors.RingClosed:
            raise
        except GputoolError as error:
            self._logger.warning("the result of batch %s was not delivered: %s", request.id, error)

    def _ring_for(self, name: str) -> HandleRef:
        if name not in self._replies:
            if len(self._replies) >= self._segment.geometry.lanes:  # A submitter was replaced.
                self._replies.pop(next(iter(self._replies))).handle.close()
            self._replies[name] = HandleRef(Handle(self._open(name), pin=False))
        return self._replies[name]

    def _open(self, name: str) -> SharedSegment:
        if self._segment.path:
            return SharedSegment.attach(name)
        ring = COMPLETION_RINGS.get(name)
        if ring is None or ring.handle.is_closed:
            raise errors.RingError(
                "its submitter has closed, or is another process and needs shared=True"
            )
        with ring.handle.changing():
            return ring.handle.segment.duplicate()

    def _reply(self, ring: HandleRef, result: DataBatch) -> None:
        """Its submitter awaits an answer, so leave out what cannot be sent, and say so."""
        try:
            return self._send(ring, encode(result))
        except (errors.MessageTooLarge, RuleError) as error:
            result = replace(result, data=b"", error=result.error or _describe(error))
        try:
            self._send(ring, encode(result))
        except (errors.MessageTooLarge, RuleError):
            reason = f"{result.error} (the metadata could not be returned)"
            self._send(ring, encode(replace(result, metadata=None, error=reason)))

    def _send(self, ring: HandleRef, frame: bytes) -> None:
        while not self._requests.handle.is_closed:
            try:
                return ring.write(frame, _RETRY_SECONDS)
            except errors.RingTimeout:
                continue
        raise errors.RingClosed("the worker's handle is closed")


def _describe(error: BaseException) -> str:
    text = type(error).__name__
    with suppress(Exception):  # Its `__str__` is the user's code too.
        text += f": {error}"
    return text[:LONGEST_TEXT]
