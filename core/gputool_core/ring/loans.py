"""Zero-copy access: a message lent to the caller where it lies in the ring."""

import operator
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache

from gputool_core.errors import RuleError
from gputool_core.jit import kernel
from gputool_core.ring import lanes
from gputool_core.ring.ends import Consumer, End, Producer, compile_for_integers
from gputool_core.ring.errors import RingError
from gputool_core.ring.lanes import FIRST_CURSOR, IS_LENT


@kernel
def _find(end: int, length: int) -> int:
    """Room for `length` bytes, or the next message if that is negative."""
    return lanes.next_lane(end) if length < 0 else lanes.find_room(end + FIRST_CURSOR, length)


@kernel
def _commit(end: int, address: int, length: int) -> None:
    lanes.stage(end + FIRST_CURSOR, address, length)
    lanes.publish(end + FIRST_CURSOR)


@kernel
def _release(end: int, cursor: int) -> None:
    lanes.consume(end, cursor)
    lanes.publish(cursor)


@cache
def compile_kernels() -> None:
    for function in (_find, _commit, _release):
        compile_for_integers(function)


def _borrow(end: End, length: int) -> int | None:
    with end.loan_guard:
        end.check_usable()
        end[IS_LENT] = 1  # Bars the built-ins, since `_find` lets go of the GIL.
        found = lanes.NOT_NOW
        try:
            found = _find(end.address, length)
        finally:
            end[IS_LENT] = found > 0
    if found < 0:
        raise end.segment.corrupt()
    return found or None


class _Loan:
    data: memoryview

    def __init__(self, end: End, address: int, length: int) -> None:
        self._end, self._is_open = end, True
        start = address - end.segment.address
        self.data = memoryview(end.segment.memory())[start : start + length]

    def __enter__(self) -> memoryview:
        return self.data

    def cancel(self) -> None:
        """Leave the ring as it was."""
        with self._end.loan_guard:
            if self._is_open:
                self._is_open = False
                self._end[IS_LENT] = 0
                with suppress(BufferError):  # An array made from it keeps the pages mapped.
                    self.data.release()

    @contextmanager
    def _finishing(self) -> Iterator[None]:
        with self._end.loan_guard:
            if not self._is_open:
                raise RingError("this message has been committed, released or cancelled already")
            try:
                if self._end[lanes.IS_CLOSED]:
                    raise self._end.segment.closed()
                yield
            finally:
                self.cancel()


class Reservation(_Loan):
    """Room to fill in place. A `with` block commits it, or cancels it on an exception."""

    def __init__(self, producer: Producer, length: int, timeout: float | None) -> None:
        self._length = length = operator.index(length)
        if length < 0:
            raise RuleError("ring-length", f"cannot reserve {length} bytes; use 0 or more")
        producer.segment.geometry.check_fits(length)
        self._address = producer.persist(lambda: _borrow(producer, length), length, timeout)
        super().__init__(producer, self._address, length)

    def commit(self, length: int | None = None) -> None:
        """Publish the message, or only its first `length` bytes."""
        length = self._length if length is None else operator.index(length)
        if not 0 <= length <= self._length:
            raise RuleError("ring-length", f"cannot commit {length} of {self._length} bytes")
        with self._finishing():
            _commit(self._end.address, self._address, length)

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if self._is_open and error_type is None:
            self.commit()
        self.cancel()


class Peek(_Loan):
    """The next message, in place. A `with` block releases it, or leaves it on an exception."""

    def __init__(self, consumer: Consumer, timeout: float | None) -> None:
        self._cursor = consumer.persist(lambda: _borrow(consumer, -1), 0, timeout)
        at = self._cursor - consumer.address
        super().__init__(consumer, consumer[at + lanes.FOUND_AT], consumer[at + lanes.FOUND_LENGTH])
        self.data = self.data.toreadonly()

    def release(self) -> None:
        """Consume the message, and give its room back to the producer."""
        with self._finishing():
            _release(self._end.address, self._cursor)

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if self._is_open and error_type is None:
            self.release()
        self.cancel()
