"""A stress run's producers and consumer. Between short steps, each looks at the run's flags."""

import asyncio
import ctypes
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast

from numba import int64, typeof

from gputool_core.errors import GputoolError
from gputool_core.jit import compile_for_integers
from gputool_core.ring import lanes
from gputool_core.ring.buffer import RingBuffer
from gputool_core.ring.errors import PeerClosed, PeerDead, RingTimeout
from gputool_core.ringbuf_stress import counters as at
from gputool_core.ringbuf_stress import loops, messages
from gputool_core.ringbuf_stress.counters import Counters
from gputool_core.ringbuf_stress.plan import StressPlan

_TIMEOUT = 0.25  # Several of the ring's sleeps, so that a missed wake-up shows.
_IDLE = 0.001


def compile_kernels(plan: StressPlan) -> None:
    """Ahead of the run, so that no actor spends its time on it."""
    if plan.api == "compiled":
        compile_for_integers(loops.produce)
        compile_for_integers(loops.consume)
        return
    compile_for_integers(messages.compose)
    for example in (b"", memoryview(b"")) if plan.fault == "kill-consumer" else (b"",):
        cast(Any, messages.check).compile((int64, typeof(example)))


class Actor(ABC):
    stops_at: int

    def __init__(self, plan: StressPlan, counters: Counters, ring: RingBuffer, index: int) -> None:
        self.plan, self.counters, self.index = plan, counters, index
        self.block, self._original = at.actor(index), ring
        self._is_finished = False

    def run(self) -> None:
        with self._attached():
            while not self._is_finished:
                with self._noting_errors():
                    time.sleep(delay) if (delay := self._delay()) else self.step()

    async def run_async(self) -> None:
        with self._attached():
            while not self._is_finished:
                with self._noting_errors():
                    await (asyncio.sleep(delay) if (delay := self._delay()) else self.step_async())

    @contextmanager
    def _attached(self) -> Iterator[None]:
        try:
            with self._original.duplicate() as self.ring:
                if self.plan.wait:
                    self.ring.spin_seconds = math.inf if self.plan.wait == "spin" else 0
                self.claim()
                self.counters[self.block + at.IS_READY] = 1
                yield
        except Exception as error:
            kind = "" if isinstance(error, GputoolError) else f"{type(error).__name__}: "
            self.counters.fail(self.index, f"{kind}{error}")
        self.counters[self.block + at.DONE_NS] = time.monotonic_ns()

    def _delay(self) -> float:
        """How long to stand still before looking at the flags again; 0 to take a step."""
        order = self.counters[at.STOP]
        self._is_finished = order >= self.stops_at
        is_waiting = not self.counters[at.GO] or self.counters[self.block + at.IS_PAUSED]
        return _IDLE if self._is_finished or is_waiting else 0

    @contextmanager
    def _noting_errors(self) -> Iterator[None]:
        try:
            yield
        except RingTimeout:
            pass
        except PeerClosed:
            self._is_finished = True
        except PeerDead:
            self.counters[self.block + at.DEATH_SEEN_NS] = time.monotonic_ns()
            if not self.plan.kills:
                raise

    @abstractmethod
    def claim(self) -> None: ...

    @abstractmethod
    def step(self) -> None: ...

    @abstractmethod
    async def step_async(self) -> None: ...


class Sender(Actor):
    stops_at = at.STOP_SENDING

    def claim(self) -> None:
        self._end = self.ring._handle.producer()
        counters, sent = self.counters, self.counters[self.block + at.SENT]
        if counters[at.GO]:  # The killed producer may have published more than it recorded.
            in_hand = self.plan.step if self.plan.api == "batches" else 1
            counters[self.block + at.RESEND_UNTIL] = sent + in_hand
        else:
            counters[self.block + at.LANE] = self._end.lanes[0]
        self._quota = self.plan.quota(self.index)
        slots = {"compiled": 0, "python": 1, "batches": self.plan.step}[self.plan.api]
        self._space = memoryview(bytearray(max(slots * self.plan.message_sizes[1], 1)))
        self._address = ctypes.addressof(ctypes.c_char.from_buffer(self._space))

    def _delay(self) -> float:
        delay, due = super()._delay(), self._due()
        self._is_finished |= due.start == self._quota and not self.counters[at.HOLD]
        if due and due.start < self.counters[self.block + at.RESEND_UNTIL]:
            self._is_finished = False  # Until then, how many were sent is not known.
        return delay if due else _IDLE

    def _due(self) -> range:
        sent = self.counters[self.block + at.SENT]
        quota = self._quota // 2 if self.counters[at.HOLD] else self._quota
        return range(sent, min(sent + self.plan.step, quota))

    def _message(self, sequence: int, offset: int = 0) -> memoryview:
        counters = self.counters.address
        length = messages.compose(counters, counters + self.block, sequence, self._address + offset)
        return self._space[offset : offset + length]

    def step(self) -> None:
        due, sent = self._due(), self.block + at.SENT
        if self.plan.api == "compiled":
            self._step_compiled(due.stop)
        elif self.plan.api == "python":
            for sequence in due:
                self.ring.write(self._message(sequence), _TIMEOUT)
                self.counters[sent] = sequence + 1
        else:
            longest = self.plan.message_sizes[1]
            batch = [self._message(number, slot * longest) for slot, number in enumerate(due)]
            try:
                self.ring.write_many(batch, _TIMEOUT)
            except (PeerDead, RingTimeout) as error:
                self.counters[sent] += error.written
                raise
            self.counters[sent] = due.stop

    def _step_compiled(self, until: int) -> None:
        end, counters = self._end, self.counters.address

        def attempt(stuck_at: int = -1) -> int | None:
            outcome = loops.produce(end.address, counters, counters + self.block, until)
            return (
                None if outcome > 0 and self.counters[self.block + at.SENT] == stuck_at else outcome
            )

        outcome = attempt()
        if outcome and outcome > 0:
            sent = self.counters[self.block + at.SENT]
            outcome = end.retry(lambda: attempt(sent), outcome, _TIMEOUT)
        if outcome == lanes.CORRUPT:
            raise end.segment.corrupt()

    async def step_async(self) -> None:
        for sequence in self._due():
            await self.ring.write_async(self._message(sequence), _TIMEOUT)
            self.counters[self.block + at.SENT] = sequence + 1


class Receiver(Actor):
    stops_at = at.STOP_EVERYTHING

    def claim(self) -> None:
        self._end = self.ring._handle.consumer()
        self._is_rested = False
        for lane in self._end.lanes:
            self.counters[at.RESUMED + 8 * lane] = self.counters[at.GO]

    def _delay(self) -> float:
        delay = super()._delay()
        if self.plan.fault == "slow-consumer" and not delay and not self.counters[at.STOP]:
            self._is_rested = not self._is_rested
            return _IDLE if self._is_rested else 0
        return delay

    def step(self) -> None:
        counters, count, end = self.counters.address, self.plan.step, self._end
        if self.plan.api == "compiled":
            done = end.retry(
                lambda: loops.consume(end.address, counters, count) or None, 0, _TIMEOUT
            )
            if done == lanes.CORRUPT:
                raise end.segment.corrupt()
        elif self.plan.fault == "kill-consumer":  # What `read` has returned dies with its reader.
            for _ in range(count):
                with self.ring.peek(_TIMEOUT) as view:
                    messages.check(counters, view)
        elif self.plan.api == "python":
            for _ in range(count):
                messages.check(counters, self.ring.read(_TIMEOUT))
        else:
            for message in self.ring.read_many(count, _TIMEOUT):
                messages.check(counters, message)

    async def step_async(self) -> None:
        for _ in range(self.plan.step):
            messages.check(self.counters.address, await self.ring.read_async(_TIMEOUT))
