"""Zero-copy access: a message written or read where it lies in the ring."""

import operator
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from gputool_core.errors import RuleError
from gputool_core.jit import kernel
from gputool_core.ring import lanes
from gputool_core.ring.endpoints import Consumer, Endpoint, Producer
from gputool_core.ring.errors import RingError
from gputool_core.ring.handle import HandleRef
from gputool_core.ring.lanes import FIRST_CURSOR, IS_BORROWED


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


KERNELS = (_find, _commit, _release)


class _ZeroCopyMessage:
    """It keeps its handle open, and dropping it cancels it."""

    data: memoryview
    _is_open = False

    def _borrow(
        self, end: Endpoint, handle_ref: HandleRef, length: int, timeout: float | None
    ) -> int:
        self._end, self._handle_ref, self.data = end, handle_ref, memoryview(b"")
        try:
            return end.retry(lambda: self._attempt(length), max(length, 0), timeout)
        except BaseException:  # Ctrl-C may come just after the attempt that succeeded.
            self.cancel()
            raise

    def _attempt(self, length: int) -> int | None:
        end, found = self._end, lanes.NOT_NOW
        with end.zero_copy_lock:
            end.check_usable()
            _keep_mapped = end.segment.memory()
            try:
                end[IS_BORROWED] = 1  # Bars the built-ins, since `_find` lets go of the GIL.
                found = _find(end.address, length)
            finally:
                self._is_open = end[IS_BORROWED] = found > 0
        if found < 0:
            raise end.segment.corrupt()
        return found or None

    def _view(self, address: int, length: int) -> memoryview:
        start = address - self._end.segment.address
        return memoryview(self._end.segment.memory())[start : start + length]

    def __enter__(self) -> memoryview:
        return self.data

    def cancel(self) -> None:
        """Leave the ring as it was."""
        with self._end.zero_copy_lock:
            self._close()

    def _close(self, keeps_view: bool = False) -> None:
        if self._is_open:
            self._is_open = False
            self._end[IS_BORROWED] = 0
            if not keeps_view:
                with suppress(BufferError):  # An array made from it keeps the pages mapped.
                    self.data.release()

    def __del__(self) -> None:
        """Takes no lock: any thread may collect it, and nobody else has this message."""
        self._close(keeps_view=isinstance(self, Peek))  # For `bytes(ring.peek().data)`.

    @contextmanager
    def _finishing(self) -> Iterator[None]:
        with self._end.zero_copy_lock:
            if not self._is_open:
                raise RingError("this message has been committed, released or cancelled already")
            try:
                _keep_mapped = self._end.segment.memory()
                if self._end[lanes.IS_CLOSED]:
                    raise self._end.segment.closed()
                yield
            finally:
                self.cancel()


class Reservation(_ZeroCopyMessage):
    """Room to fill in place. A `with` block commits it, or cancels it on an exception."""

    def __init__(
        self, producer: Producer, handle_ref: HandleRef, length: int, timeout: float | None
    ) -> None:
        self._length = length = operator.index(length)
        if length < 0:
            raise RuleError("ring-length", f"cannot reserve {length} bytes; use 0 or more")
        producer.segment.geometry.check_fits(length)
        self._address = self._borrow(producer, handle_ref, length, timeout)
        self.data = self._view(self._address, length)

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


class Peek(_ZeroCopyMessage):
    """The next message, in place. A `with` block releases it, or leaves it on an exception."""

    def __init__(self, consumer: Consumer, handle_ref: HandleRef, timeout: float | None) -> None:
        self._cursor = self._borrow(consumer, handle_ref, -1, timeout)
        at = self._cursor - consumer.address
        view = self._view(consumer[at + lanes.FOUND_AT], consumer[at + lanes.FOUND_LENGTH])
        self.data = view.toreadonly()

    def release(self) -> None:
        """Consume the message, and give its room back to the producer."""
        with self._finishing():
            _release(self._end.address, self._cursor)

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if self._is_open and error_type is None:
            self.release()
        self.cancel()
