"""All that one handle holds, so that it can be given up on a close, at exit, or after a fork."""

import atexit
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING
from weakref import WeakSet, finalize

from gputool_core.ring import failure, fastcalls, pinning
from gputool_core.ring.endpoints import Consumer, Endpoint, Producer
from gputool_core.ring.payload import Message
from gputool_core.ring.segment import SharedSegment

if TYPE_CHECKING:
    from gputool_core.ring.async_wait import AsyncWaiter

_handles: WeakSet["Handle"] = WeakSet()
_DEFAULT_SPIN_NS = 50_000


class Handle:
    def __init__(self, segment: SharedSegment, pin: bool) -> None:
        self.segment, self.spin_ns = segment, _DEFAULT_SPIN_NS
        self.is_closed = False
        self.write_state = fastcalls.new_state(1)
        self.read_state = fastcalls.new_state(segment.geometry.lanes)
        self.unpinned_because: str | None = "pinning was not asked for"
        if pin:
            self.unpinned_because = pinning.pin(segment.address, segment.geometry.total_bytes)
        self._start_afresh()
        _handles.add(self)

    def _start_afresh(self) -> None:
        self._pid, self._guard, self._is_changing = os.getpid(), threading.RLock(), False
        self.has_failed = False  # Its peers are to see its close as a death.
        self.completions: HandleRef | None = None
        self.unanswered_batches = 0
        self.serving = threading.Lock()  # Held by the handle's one worker.
        self._producer: Producer | None = None
        self._consumer: Consumer | None = None
        self._async_waiters: dict[Endpoint, AsyncWaiter] = {}

    @contextmanager
    def changing(self) -> Iterator[None]:
        """Hold off a close, even one that a signal's handler makes on this very thread."""
        with self._guard:
            try:
                self._is_changing = True
                yield
            finally:
                self._is_changing = False
                if self.is_closed:
                    self.close()

    def producer(self) -> Producer:
        if self._producer is None:
            with self.changing():
                self._producer = self._producer or Producer(self.segment, self.write_state)
                self._producer.spin_ns = self.spin_ns
        return self._producer

    def consumer(self) -> Consumer:
        if self._consumer is None:
            with self.changing():
                self._consumer = self._consumer or Consumer(self.segment, self.read_state)
                self._consumer.spin_ns = self.spin_ns
        return self._consumer

    @property
    def ends(self) -> list[Endpoint]:
        return [end for end in (self._producer, self._consumer) if end]

    def async_waiter(self, end: Endpoint) -> "AsyncWaiter":
        if end not in self._async_waiters:
            from gputool_core.ring.async_wait import AsyncWaiter  # asyncio is slow to import.

            with self.changing():
                end.check_usable()
                if end not in self._async_waiters:
                    self._async_waiters[end] = AsyncWaiter(end)
        return self._async_waiters[end]

    def close(self, has_failed: bool = False) -> None:
        self.reset_after_fork()  # A child may collect a handle before `_after_fork` has reached it.
        with self._guard:
            self.has_failed |= has_failed
            self.is_closed, self.unpinned_because = True, "the handle is closed"
            if self._is_changing:  # What this call interrupted will finish the job.
                return
            try:
                self._is_changing = True
                self._give_up_everything()
            finally:
                self._is_changing = False

    def _give_up_everything(self) -> None:
        for end in self.ends:
            end.close(self.has_failed)
        self.segment.close(self.has_failed)
        for waiter in self._async_waiters.values():
            waiter.stop()
        if self.completions:
            self.completions.handle.close(self.has_failed)

    def reset_after_fork(self) -> None:
        """A forked child's copy becomes a fresh handle: the roles and the file are the parent's."""
        if self._pid == os.getpid():
            return
        for end in self.ends:
            end.disown()
        self.segment.is_owner = False
        self.unpinned_because = self.unpinned_because or "a forked child does not inherit mlock"
        self._start_afresh()


class HandleRef:
    """Keeps a handle open. A RingBuffer has one, and so do its built-in `write` and `read`, which
    fall back on these methods: `write = ring.write` keeps the ring open, and makes no cycle.
    """

    def __init__(self, handle: Handle) -> None:
        self.handle = handle
        finalize(self, _close_dropped, handle).atexit = False

    def write(self, data: Message, timeout: float | None = None) -> None:
        self.handle.producer().write(data, timeout)

    def read(self, timeout: float | None = None) -> bytes:
        consumer = self.handle.consumer()
        return consumer.retry(consumer.attempt, 0, timeout)

    async def read_async(self, timeout: float | None = None) -> bytes:
        consumer = self.handle.consumer()
        return await self.handle.async_waiter(consumer).retry(consumer.attempt, 0, timeout)


def _close_dropped(handle: Handle) -> None:
    if not handle.is_closed:
        dropped_by = sys._getframe(1).f_back  # Past `finalize`.
        if not dropped_by and threading.current_thread() is threading.main_thread():
            handle.close(failure.has_program_failed())  # With the frames that SystemExit ended.
        else:
            is_cleared = failure.is_clearing_exception(dropped_by)
            handle.close(is_cleared or failure.is_failure_propagating())


@atexit.register
def _close_at_exit() -> None:
    for handle in list(_handles):
        handle.close(failure.has_program_failed())


def _after_fork() -> None:
    for handle in list(_handles):
        handle.reset_after_fork()


if sys.platform == "linux":
    os.register_at_fork(after_in_child=_after_fork)
