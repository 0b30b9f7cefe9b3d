"""The producer's and the consumer's ends: their private state, their waits and their errors."""

import ctypes
import math
import operator
import sys
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from gputool_core.errors import RuleError
from gputool_core.ring import fastcalls, lanes, layout
from gputool_core.ring.errors import RingBusy, RingTimeout
from gputool_core.ring.layout import Role, WordBlock
from gputool_core.ring.locks import FileLock
from gputool_core.ring.payload import Message, as_bytes
from gputool_core.ring.peers import Peers, status_of
from gputool_core.ring.segment import SharedSegment
from gputool_core.ring.waiting import wait

Result = TypeVar("Result")

SLICE_NS = 100_000_000  # The longest sleep, and so how often a waiting end checks on its peer.
FOREVER_NS = 1 << 62
DRAIN = layout.LARGEST_SIZE  # As the length to wait for: room for it means an empty lane.


def nanoseconds(seconds: float | None, what: str = "timeout") -> int:
    if seconds is None:
        return FOREVER_NS
    if math.isnan(seconds):
        raise RuleError("ring-time", f"the {what} is not a number")
    return int(min(max(seconds * 1e9, 0), FOREVER_NS))


class Endpoint(WordBlock):
    def __init__(
        self,
        segment: SharedSegment,
        role: Role,
        own_lanes: Sequence[int],
        lock: FileLock,
        state: bytearray,
    ) -> None:
        self.segment, self.role, self.lanes, self._lock = segment, role, own_lanes, lock
        self.peers = Peers(segment, role.other, own_lanes)
        self.spin_ns, self._looked_at_ns = 0, time.monotonic_ns()
        self.zero_copy_lock = threading.RLock()
        self._sleeper = threading.Lock()  # WANTED has one writer, so one thread sleeps at a time.

        super().__init__(state)
        self[lanes.IS_PRODUCER] = role is Role.PRODUCER
        self[lanes.CURSORS_END], self[lanes.TURN] = len(state), lanes.FIRST_CURSOR
        try:
            for index, lane in enumerate(own_lanes):
                self._resume(lanes.FIRST_CURSOR + index * lanes.CURSOR_BYTES, lane)
            self._announce(layout.ATTACHED, claims=1)
        except BaseException:
            lock.release()
            raise
        self[lanes.IS_BORROWED] = self[lanes.IS_CLOSED] = 0

    def _resume(self, cursor: int, lane: int) -> None:
        """Start from what was published, whatever a predecessor had got to."""
        segment, mine = self.segment, self.role.side(lane)
        position, size = segment.word(mine + layout.POSITION), segment.geometry.size
        if position % 8:
            raise segment.corrupt()
        nothing_known = position - size if self.role is Role.PRODUCER else position
        words = {
            lanes.MINE: segment.address + mine,
            lanes.THEIRS: segment.address + self.role.other.side(lane),
            lanes.DATA: segment.address + segment.geometry.data(lane),
            lanes.SIZE: size,
            lanes.POSITION: position,
            lanes.PUBLISHED: position,
            lanes.PEER_SEEN: ctypes.c_int64(nothing_known).value,
            lanes.MESSAGES: segment.word(mine + layout.MESSAGES),
            lanes.PAYLOAD_BYTES: segment.word(mine + layout.PAYLOAD_BYTES),
        }
        for offset, value in words.items():
            self[cursor + offset] = value

    def _announce(self, state: int, claims: int = 0) -> None:
        _keep_mapped = self.segment.memory()
        for side in map(self.role.side, self.lanes):
            count = (self.segment.word(side + layout.PRESENCE) >> 2) + claims
            lanes.announce(self.segment.address + side, (count & 0xFFFF_FFFF) << 2 | state)

    def announce_polled(self) -> None:
        """Hold this role for a kernel, which wakes nobody: its peers then nap instead of sleep."""
        self._announce(layout.POLLED)

    def check_usable(self) -> None:
        if self[lanes.IS_CLOSED]:
            raise self.segment.closed()
        if self[lanes.IS_BORROWED]:
            held = "reserved; commit" if self.role is Role.PRODUCER else "being peeked at; release"
            raise RingBusy(f"a message of the ring {self.segment.name!r} is {held} or cancel it")

    def _explained(self, builtin: Callable[..., Any], *arguments: object) -> Any:
        """Repeat a call that gave NotImplemented, and raise the cause if it does so again."""
        with self.zero_copy_lock:  # No reservation or peek can start or end, so the rest is damage.
            self.check_usable()
            result = builtin(*arguments)
        if result is NotImplemented:
            raise self.segment.corrupt()
        return result

    def sleep(self, length: int, waited_ns: int, spin_ns: int, limit_ns: int) -> bool:
        """Return whether there is now a message, or room for `length` bytes."""
        _keep_mapped = self.segment.memory()
        if not self._sleeper.acquire(False):
            if self._sleeper.acquire(timeout=limit_ns / 1e9):
                self._sleeper.release()
            return False
        try:
            return wait(self.address, length, waited_ns, spin_ns, limit_ns)
        finally:
            self._sleeper.release()

    def retry(
        self, attempt: Callable[[], Result | None], length: int, timeout: float | None
    ) -> Result:
        """Call `attempt`, with waits between, until it returns something other than None."""
        result = self.first_attempt(attempt, length, timeout)
        if result is not None:
            return result
        start, waited, limit = time.monotonic_ns(), 0, nanoseconds(timeout)
        while True:
            is_ready = self.sleep(length, waited, self.spin_ns, min(limit - waited, SLICE_NS))
            result = attempt() if is_ready else None
            if result is not None:
                return result
            waited = time.monotonic_ns() - start
            if not is_ready or waited >= limit:
                result = self.attempt_or_give_up(attempt, length, timeout, waited >= limit)
                if result is not None:
                    return result

    def first_attempt(
        self, attempt: Callable[[], Result | None], length: int, timeout: float | None
    ) -> Result | None:
        """One lane's messages may cut every sleep short, and must not hide another's death."""
        result = attempt()
        may_be_hidden = result is None and len(self.lanes) > 1
        if may_be_hidden and time.monotonic_ns() - self._looked_at_ns > SLICE_NS // 2:
            return self.attempt_or_give_up(attempt, length, timeout, is_late=False)
        return result

    def attempt_or_give_up(
        self,
        attempt: Callable[[], Result | None],
        length: int,
        timeout: float | None,
        is_late: bool,
    ) -> Result | None:
        self._looked_at_ns = time.monotonic_ns()
        # Peers first: one may publish and then die, and what it published must still be read.
        loss = self.peers.loss(awaits_replacement=timeout is not None and not is_late)
        result = attempt()
        if result is None and loss:
            self.peers.mark_reported()
            raise loss
        if result is None and is_late:
            lack = "had no room" if self.role is Role.PRODUCER else "had no message"
            lack = "had unread messages" if length == DRAIN else lack
            raise RingTimeout(f"the ring {self.segment.name!r} {lack} for {timeout:g} s")
        return result

    def close(self, has_failed: bool) -> None:
        """Unlocking without announcing the close is what a killed process does."""
        with self.zero_copy_lock:
            if not self[lanes.IS_CLOSED]:
                self[lanes.IS_CLOSED] = 1
                if not has_failed:
                    self._announce(layout.CLOSED)
                self._lock.release()

    def disown(self) -> None:
        """In a forked child: stay closed, though a new end may take over the state."""
        self[lanes.IS_CLOSED] = 1
        WordBlock.__init__(self, bytearray(self._words))
        self.zero_copy_lock = threading.RLock()


class Producer(Endpoint):
    def __init__(self, segment: SharedSegment, state: bytearray) -> None:
        every_lane = range(segment.geometry.lanes)
        for lane in sorted(every_lane, key=lambda n: status_of(segment, Role.PRODUCER, n)[0]):
            if lock := segment.take_lock(Role.PRODUCER.lock(lane)):
                break
        else:
            raise RingBusy(
                f"the ring {segment.name!r} has all of its {len(every_lane)} producers already; "
                "close one, or create it with more"
            )
        super().__init__(segment, Role.PRODUCER, [lane], lock, state)
        self.push = fastcalls.as_builtin(fastcalls.push, state)
        self._push_many = fastcalls.as_builtin(fastcalls.push_many, state)

    def prepare(self, message: Message) -> tuple[Message, int]:
        """The message in a form that `push` takes, and its length."""
        prepared = message if type(message) is bytes else as_bytes(message)
        self.segment.geometry.check_fits(len(prepared))
        return prepared, len(prepared)

    def first_attempt(
        self, attempt: Callable[[], Result | None], length: int, timeout: float | None
    ) -> Result | None:
        if length != DRAIN:
            self._check_consumer()
        return attempt()

    def _check_consumer(self) -> None:
        """Even while there is room. When this is due, the built-in `write` leaves its fast path."""
        if (now := time.monotonic_ns()) >= self[lanes.NEXT_CHECK_NS]:
            self[lanes.NEXT_CHECK_NS] = now + SLICE_NS
            self.peers.raise_new_death()

    def drain_attempt(self) -> Callable[[], bool | None]:
        """An attempt that succeeds once the consumer has read all that is published now."""
        tail_at, head_at = (role.side(self.lanes[0]) + layout.POSITION for role in Role)
        tail = self.segment.word(tail_at)

        def attempt() -> bool | None:
            self.check_usable()
            unread = ctypes.c_int64(tail - self.segment.word(head_at)).value
            if unread > self.segment.geometry.size:
                raise self.segment.corrupt()
            return unread <= 0 or None

        return attempt

    def attempt(self, prepared: Message) -> bool | None:
        done = self.push(prepared)
        return (self._explained(self.push, prepared) if done is NotImplemented else done) or None

    def write(self, message: Message, timeout: float | None) -> None:
        prepared, length = self.prepare(message)
        self.retry(lambda: self.attempt(prepared), length, timeout)

    def write_many(self, messages: list[Message], timeout: float | None) -> None:
        start, limit, written = time.monotonic_ns(), nanoseconds(timeout), 0
        try:
            self._check_consumer()
            while (written := self._push_many(messages, written)) < len(messages):
                left = max(limit - (time.monotonic_ns() - start), 0) / 1e9
                self.write(messages[written], None if timeout is None else left)
                written += 1
        except RingTimeout:
            late = RingTimeout(
                f"the ring {self.segment.name!r} had room for {written:,} of {len(messages):,} "
                f"messages in {timeout:g} s"
            )
            late.written = written
            raise late from None
        except Exception as error:
            error.written = written  # type: ignore[attr-defined]
            raise


class Consumer(Endpoint):
    def __init__(self, segment: SharedSegment, state: bytearray) -> None:
        lock = segment.take_lock(layout.CONSUMER_LOCK)
        if lock is None:
            raise RingBusy(f"the ring {segment.name!r} has a consumer already; close that first")
        super().__init__(segment, Role.CONSUMER, range(segment.geometry.lanes), lock, state)
        self.pop = fastcalls.as_builtin(fastcalls.pop, state)
        self._pop_many = fastcalls.as_builtin(fastcalls.pop_many, state)

    def attempt(self) -> bytes | None:
        message: bytes | None = self.pop()
        return self._explained(self.pop) if message is NotImplemented else message

    def read_many(self, limit: int, timeout: float | None) -> list[bytes]:
        limit = min(operator.index(limit), sys.maxsize)
        if limit < 1:
            raise RuleError("ring-limit", f"the limit is {limit} messages; use 1 or more")
        messages: list[bytes] = []
        self._pop_many(messages, limit)
        if not messages:
            messages.append(self.retry(self.attempt, 0, timeout))
            self._pop_many(messages, limit)
        return messages
