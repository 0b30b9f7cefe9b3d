"""RingBuffer, the class that users hold."""

import logging
import secrets
import threading
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import ExitStack
from dataclasses import replace
from datetime import UTC, datetime
from functools import cache
from typing import Literal, Self

from gputool_core.errors import RuleError
from gputool_core.jit import compile_for_integers
from gputool_core.ring import failure, fastcalls, zero_copy
from gputool_core.ring.atomics import require_support
from gputool_core.ring.batch import DataBatch, decode, encode
from gputool_core.ring.endpoints import DRAIN, Producer, nanoseconds
from gputool_core.ring.errors import PeerClosed, PeerDead, RingClosed, RingError
from gputool_core.ring.fastcalls import as_builtin
from gputool_core.ring.handle import Handle, HandleRef
from gputool_core.ring.lanes import announce, read_word
from gputool_core.ring.layout import Geometry, Role
from gputool_core.ring.payload import Message
from gputool_core.ring.peers import Peers
from gputool_core.ring.segment import SharedSegment
from gputool_core.ring.stats import RingBufferStats, read_stats
from gputool_core.ring.waiting import wait
from gputool_core.ring.worker import COMPLETION_RINGS, BatchFunction, Worker
from gputool_core.ring.zero_copy import Peek, Reservation

_LOGGER = logging.getLogger("gputool_core.ring")
_LOGGER.addHandler(logging.NullHandler())

_SMALLEST_COMPLETION_RING = 1 << 16  # Room for an error's text, however small the requests are.


class RingBuffer:
    """A lock-free queue of byte messages in shared memory, from producers to one consumer.

    A handle's first write claims a lane, and its first read makes it the consumer. Threads may
    share a handle. Every `timeout` is in seconds, and every error is a RingError or a RuleError.

    Args:
        kernel_id: The ring's name.
        size: The bytes in each producer's lane, rounded up to a power of two.
        shared: Whether other processes may `attach` to it.
        pin: Whether to lock it in RAM. If that fails, `pin_reason` says why.
    """

    def __init__(
        self,
        kernel_id: str,
        size: int = 16 << 20,
        logger: logging.Logger | None = None,
        shared: bool = False,
        producers: int = 1,
        pin: bool = True,
    ) -> None:
        geometry = Geometry.at_least(size, producers)
        _check_and_compile(kernel_id)
        self._open(SharedSegment.create(kernel_id, geometry, shared), logger, pin)
        try:
            self._segment.give_name()  # Last, so that whatever happens, something will remove it.
        except BaseException:
            self.close()
            raise
        self._logger.info("created the ring %r: %d x %d bytes", kernel_id, producers, geometry.size)

    @classmethod
    def attach(
        cls,
        kernel_id: str,
        logger: logging.Logger | None = None,
        pin: bool = True,
        *,
        role: Literal["producer", "consumer"] | None = None,
    ) -> Self:
        """Open a ring that any process of this user's has created with `shared=True`.

        A `role` is claimed at once, so that peers notice a death before the first read or write.
        """
        if role not in (None, "producer", "consumer"):
            raise RuleError("ring-role", f"the role is {role!r:.40}; use producer or consumer")
        _check_and_compile(kernel_id)
        ring = cls.__new__(cls)._open(SharedSegment.attach(kernel_id), logger, pin)
        with ExitStack() as undo:
            undo.callback(ring._handle.close)
            if role:
                (ring._handle.producer if role == "producer" else ring._handle.consumer)()
            undo.pop_all()
        return ring

    def duplicate(self) -> Self:
        """Open another handle of this ring, which can claim a lane of its own."""
        with self._handle.changing():
            segment = self._segment.duplicate()
        return type(self).__new__(type(self))._open(segment, self._logger, False)

    def _open(self, segment: SharedSegment, logger: logging.Logger | None, pin: bool) -> Self:
        self._segment, self._logger = segment, logger or _LOGGER
        self._handle = handle = Handle(segment, pin)
        self._handle_ref = handle_ref = HandleRef(handle)
        self._push: Callable[[Message], bool] = as_builtin(fastcalls.push, handle.write_state)
        self._pop: Callable[[], bytes | None] = as_builtin(fastcalls.pop, handle.read_state)
        # Twice as fast on small messages. A subclass's own method is left in place.
        if type(self).write is _WRITE:
            self.write = as_builtin(fastcalls.write, (handle.write_state, handle_ref.write))  # type: ignore[method-assign]
        if type(self).read is _READ:
            self.read = as_builtin(fastcalls.read, (handle.read_state, handle_ref.read))  # type: ignore[method-assign]
        if pin and not self.is_pinned:
            self._logger.warning("the ring %r is not pinned: %s", segment.name, self.pin_reason)
        return self

    def try_write(self, data: Message) -> bool:
        """Copy any bytes-like object into the ring, or return False if there is no room."""
        done = self._push(data)
        if done is NotImplemented:
            producer = self._handle.producer()
            return bool(producer.attempt(producer.prepare(data)[0]))
        return done

    def try_read(self) -> bytes | None:
        """Return the next message, or None if there is none."""
        message = self._pop()
        return self._handle.consumer().attempt() if message is NotImplemented else message

    def write(self, data: Message, timeout: float | None = None) -> None:
        """Wait for room, and write. Raises `TimeoutError` or `PeerDead`, having written nothing."""
        self._handle_ref.write(data, timeout)

    def read(self, timeout: float | None = None) -> bytes:
        """Wait for a message. Raises `TimeoutError`, or `PeerDead` once the ring is drained."""
        return self._handle_ref.read(timeout)

    def write_many(self, messages: Iterable[Message], timeout: float | None = None) -> None:
        """Write every message, in order. An error's `written` says how many went before it."""
        self._handle.producer().write_many(list(messages), timeout)

    def read_many(self, limit: int, timeout: float | None = None) -> list[bytes]:
        """Wait for one message, and return it with those that are ready, `limit` at most."""
        return self._handle.consumer().read_many(limit, timeout)

    def drain(self, timeout: float | None = None) -> None:
        """Wait until all that this handle wrote has been read.

        Raises `TimeoutError`, or `PeerDead` if the consumer dies or closes with some of it unread.
        """
        if producer := self._claimed_producer():
            producer.retry(producer.drain_attempt(), DRAIN, timeout)

    def reserve(self, length: int, timeout: float | None = None) -> Reservation:
        """Wait for `length` bytes of room. Fill `.data` and `.commit()`, or use `with`."""
        return Reservation(self._handle.producer(), self._handle_ref, length, timeout)

    def peek(self, timeout: float | None = None) -> Peek:
        """Wait for a message, left in place. Read `.data` and `.release()`, or use `with`."""
        return Peek(self._handle.consumer(), self._handle_ref, timeout)

    async def write_async(self, data: Message, timeout: float | None = None) -> bool:
        """Like `write`, and returns True. A cancelled call has written nothing."""
        producer = self._handle.producer()
        message, length = producer.prepare(data)
        waiter = self._handle.async_waiter(producer)
        return await waiter.retry(lambda: producer.attempt(message), length, timeout)

    async def read_async(self, timeout: float | None = None) -> bytes:
        """Like `read`. A cancelled call has read nothing."""
        return await self._handle_ref.read_async(timeout)

    async def drain_async(self, timeout: float | None = None) -> None:
        """Like `drain`."""
        if producer := self._claimed_producer():
            waiter = self._handle.async_waiter(producer)
            await waiter.retry(producer.drain_attempt(), DRAIN, timeout)

    def _claimed_producer(self) -> Producer | None:
        self._segment.memory()  # Raises once closed.
        return next((end for end in self._handle.ends if isinstance(end, Producer)), None)

    async def submit_batch_async(self, batch: DataBatch) -> None:
        """Send a batch to the ring's worker. Its result comes from `results_async`."""
        now = datetime.now(UTC)
        stamped = replace(batch, submitted_at=now, started_at=None, completed_at=None, error=None)
        await self.write_async(encode(stamped, self._completions().handle.segment.name))
        self._handle.unanswered_batches += 1

    async def results_async(self) -> AsyncIterator[DataBatch]:
        """Yield the results of this handle's batches, in order, until it or the worker closes.

        Raises `PeerDead` if the worker dies, fails, or closes with some of them unanswered.
        """
        try:
            completions = self._completions()
            while True:
                frame = await completions.read_async()
                self._handle.unanswered_batches -= 1
                yield decode(frame)[0]
        except RingClosed:
            return
        except PeerClosed as closed:
            if (missing := self._handle.unanswered_batches) > 0:
                raise PeerDead(f"{closed}, with {missing:,} of its batches unanswered") from None

    def serve(self, function: BatchFunction) -> None:
        """Be the worker: answer each batch with `function(batch)`, until the submitters close."""
        Worker(self._handle_ref, function, self._logger, in_background=False).serve()

    def start_worker(self, function: BatchFunction) -> threading.Thread:
        """Serve on a thread until this handle closes, or the owner and the submitters have gone."""
        worker = Worker(self._handle_ref, function, self._logger, in_background=True)
        thread = threading.Thread(target=worker.serve, name="worker", daemon=True)
        thread.start()
        return thread

    def _completions(self) -> HandleRef:
        handle, is_shared = self._handle, self._segment.path is not None
        with handle.changing():
            self._segment.memory()
            if handle.completions is None:
                name = f"{self.kernel_id[:16]}.results-{secrets.token_hex(8)}"
                size = max(self.size, _SMALLEST_COMPLETION_RING)
                ring = RingBuffer(name, size, self._logger, is_shared, pin=self.is_pinned)
                # The worker may die before it first answers, so watch it where it reads.
                ring._handle.consumer().peers = Peers(self._segment, Role.CONSUMER, [0])
                handle.completions = COMPLETION_RINGS[name] = ring._handle_ref
            return handle.completions

    def stats(self) -> RingBufferStats:
        """Return the totals over all lanes since the ring was made."""
        return read_stats(self._segment)

    @property
    def kernel_id(self) -> str:
        return self._segment.name

    @property
    def size(self) -> int:
        """The bytes in one producer's lane."""
        return self._segment.geometry.size

    @property
    def producers(self) -> int:
        return self._segment.geometry.lanes

    @property
    def max_message_size(self) -> int:
        return self._segment.geometry.largest_message

    @property
    def buffer_pointer(self) -> int:
        """The page-aligned address of the whole ring, positions included, for cudaHostRegister."""
        self._segment.memory()
        return self._segment.address

    @property
    def buffer_length(self) -> int:
        """The bytes at `buffer_pointer`."""
        return self._segment.geometry.total_bytes

    @property
    def is_pinned(self) -> bool:
        """Whether this handle has locked the ring in RAM. That alone does not show it to a GPU."""
        return self.pin_reason is None

    @property
    def pin_reason(self) -> str | None:
        """Why the ring is not pinned, or None if it is."""
        return self._handle.unpinned_because

    @property
    def spin_seconds(self) -> float:
        """How long a blocking call spins before it sleeps: from 0 to `math.inf`."""
        return self._handle.spin_ns / 1e9

    @spin_seconds.setter
    def spin_seconds(self, seconds: float) -> None:
        self._handle.spin_ns = nanoseconds(seconds, "time to spin")
        for end in self._handle.ends:
            end.spin_ns = self._handle.spin_ns

    @property
    def closed(self) -> bool:
        return self._handle.is_closed

    def close(self) -> None:
        """Give up this handle's roles. The creator's close also removes the ring's name.

        While an exception propagates, as in a `finally` block, the peers see this as a death.
        """
        if not self.closed:
            self._logger.debug("closing a handle of the ring %r", self.kernel_id)
        self._handle.close(failure.is_failure_propagating())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._handle.close(failure.is_failure(error))
        self.close()  # A subclass may have its own.

    def __reduce__(self) -> tuple[Callable[[str], Self], tuple[str]]:
        if self._segment.path is None:
            raise RingError(f"the ring {self.kernel_id!r} needs shared=True to be pickled")
        return type(self).attach, (self.kernel_id,)

    def __repr__(self) -> str:
        return f"<RingBuffer {self.kernel_id!r}, {self.producers} x {self.size:,} bytes>"


_WRITE, _READ = RingBuffer.write, RingBuffer.read


def _check_and_compile(kernel_id: object) -> None:
    if not isinstance(kernel_id, str) or not kernel_id:
        raise RuleError("ring-name", f"the kernel id is {kernel_id!r}; give it some text")
    require_support()
    _compile_kernels()


@cache
def _compile_kernels() -> None:
    """Compile ahead, so that no call's timeout has to include it."""
    for function in (*fastcalls.CONVENTIONS, *zero_copy.KERNELS, wait, announce, read_word):
        compile_for_integers(function)
