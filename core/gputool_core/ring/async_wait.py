"""Waiting under asyncio. A thread sleeps on the futex, and wakes the loop when a call can go on.

The thread never moves a message. The coroutine does, with no `await` between that and its return,
so a cancelled call has read or written nothing.
"""

import asyncio
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import compress
from queue import SimpleQueue

from gputool_core.ring.endpoints import SLICE_NS, Endpoint, Result, nanoseconds
from gputool_core.ring.errors import RingClosed

_CALLS_PER_TURN = 256  # With a ring that is always ready, other tasks must still get to run.


@dataclass(frozen=True, slots=True)
class _Request:
    future: asyncio.Future[bool]
    length: int
    awaits_replacement: bool
    made_at_ns: int = field(default_factory=time.monotonic_ns)

    @property
    def is_awaited(self) -> bool:
        return not (self.future.done() or self.future.get_loop().is_closed())

    def answer(self, is_ready: bool) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            self.future.get_loop().call_soon_threadsafe(_resolve, self.future, is_ready)


class AsyncWaiter:
    def __init__(self, end: Endpoint) -> None:
        self._end, self._calls = end, 0
        self._requests: SimpleQueue[_Request | None] = SimpleQueue()
        name = f"gputool-ring-{end.role.name.lower()}"
        threading.Thread(target=self._serve, name=name, daemon=True).start()

    async def retry(
        self, attempt: Callable[[], Result | None], length: int, timeout: float | None
    ) -> Result:
        self._calls += 1
        if self._calls % _CALLS_PER_TURN == 0:
            await asyncio.sleep(0)
        result = self._end.first_attempt(attempt, length, timeout)
        if result is not None:
            return result
        loop = asyncio.get_running_loop()
        deadline = time.monotonic_ns() + nanoseconds(timeout)
        while result is None:
            request = _Request(loop.create_future(), length, timeout is not None)
            left = (deadline - time.monotonic_ns()) / 1e9
            timer = (
                None if timeout is None else loop.call_later(left, _resolve, request.future, False)
            )
            self._requests.put(request)
            try:
                self._end.check_usable()  # Once closed, the thread may be gone.
                is_ready = await request.future
            finally:
                request.future.cancel()
                if timer:
                    timer.cancel()
            result = attempt() if is_ready else None
            if result is None:
                is_late = time.monotonic_ns() >= deadline
                result = self._end.attempt_or_give_up(attempt, length, timeout, is_late)
        return result

    def stop(self) -> None:
        self._requests.put(None)

    def _serve(self) -> None:
        waiting: list[_Request] = []
        while True:
            while not waiting or not self._requests.empty():
                request = self._requests.get()
                if request is None:
                    for request in waiting:
                        request.answer(False)
                    return
                waiting.append(request)
            if waiting := [request for request in waiting if request.is_awaited]:
                waiting = self._watch(waiting)

    def _watch(self, waiting: list[_Request]) -> list[_Request]:
        """Sleep once, for the shortest message, which fits first. Return those that wait on."""
        end, length = self._end, min(request.length for request in waiting)
        waited_ns, is_ready = time.monotonic_ns() - waiting[-1].made_at_ns, False
        try:
            if is_ready := end.sleep(length, waited_ns, end.spin_ns, SLICE_NS):
                is_due = [request.length == length for request in waiting]
            else:
                losses = {
                    kind: end.peers.loss(kind)
                    for kind in {request.awaits_replacement for request in waiting}
                }
                is_due = [losses[request.awaits_replacement] is not None for request in waiting]
        except RingClosed:
            is_due = [True] * len(waiting)
        for request in compress(waiting, is_due):
            request.answer(is_ready)
        return [request for request, due in zip(waiting, is_due, strict=True) if not due]


def _resolve(future: asyncio.Future[bool], is_ready: bool) -> None:
    if not future.done():
        future.set_result(is_ready)
