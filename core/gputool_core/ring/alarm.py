"""Waiting under asyncio. A thread sleeps on the futex, and wakes the loop when there is news.

The thread never moves a message. The coroutine does, with no `await` between that and its return,
so a cancelled call has read or written nothing.
"""

import asyncio
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from queue import SimpleQueue

from gputool_core.ring.ends import SLICE_NS, End, Result, nanoseconds
from gputool_core.ring.errors import RingClosed

_CALLS_PER_TURN = 256  # With a ring that is always ready, other tasks must still get to run.


@dataclass(frozen=True, slots=True)
class _Request:
    future: asyncio.Future[bool]
    length: int
    is_patient: bool


class Alarm:
    def __init__(self, end: End) -> None:
        self._end, self._calls = end, 0
        self._requests: SimpleQueue[_Request | None] = SimpleQueue()
        name = f"gputool-ring-{end.role.name.lower()}"
        threading.Thread(target=self._serve, name=name, daemon=True).start()

    async def persist(
        self, attempt: Callable[[], Result | None], length: int, timeout: float | None
    ) -> Result:
        self._calls += 1
        if self._calls % _CALLS_PER_TURN == 0:
            await asyncio.sleep(0)
        result = attempt()
        if result is not None:
            return result
        loop = asyncio.get_running_loop()
        deadline = time.monotonic_ns() + nanoseconds(timeout)
        while result is None:
            request = _Request(loop.create_future(), length, timeout is not None)
            left = (deadline - time.monotonic_ns()) / 1e9
            timer = None if timeout is None else loop.call_later(left, _ring, request.future, False)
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
                result = self._end.attempt_or_give_up(attempt, timeout, is_late)
        return result

    def stop(self) -> None:
        self._requests.put(None)

    def _serve(self) -> None:
        while request := self._requests.get():
            is_ready = False
            with suppress(RingClosed):
                is_ready = self._watch(request)
            with suppress(RuntimeError):  # The loop has closed.
                request.future.get_loop().call_soon_threadsafe(_ring, request.future, is_ready)

    def _watch(self, request: _Request) -> bool:
        end, future, start = self._end, request.future, time.monotonic_ns()
        while not (future.done() or future.get_loop().is_closed()):
            if end.sleep(request.length, time.monotonic_ns() - start, end.spin_ns, SLICE_NS):
                return True
            if end.peers.loss(request.is_patient):
                break
        return False


def _ring(future: asyncio.Future[bool], is_ready: bool) -> None:
    if not future.done():
        future.set_result(is_ready)
