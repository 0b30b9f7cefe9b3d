"""One handle: what goes in comes out, at every offset and through every call."""

import array
import random
import sys
from collections import deque

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gputool_core.errors import GputoolError
from gputool_core.ring import MessageTooLarge, RingBuffer, RingBusy, RingClosed, RingError
from support.ring import RawRing, unique_name


class Model:
    """A queue, and the room that the format's page says its records take."""

    def __init__(self, size, position):
        self.size, self.tail, self.head, self.queue = size, position, position, deque()

    def try_write(self, message):
        record, rest = 8 + -(-len(message) // 8) * 8, self.size - self.tail % self.size
        end = self.tail + record + (rest if record > rest else 0)
        if end - self.head > self.size:
            return False
        self.tail = end
        self.queue.append((message, end))
        return True

    def try_read(self):
        if not self.queue:
            return None
        message, self.head = self.queue.popleft()
        return message


def write_by(call, ring, message):
    try:
        if call == "try":
            return ring.try_write(message)
        if call == "wait":
            ring.write(message, timeout=0)
        elif call == "many":
            ring.write_many([message], timeout=0)
        else:
            with ring.reserve(len(message), timeout=0) as room:
                room[:] = message
    except TimeoutError:
        return False
    return True


def read_by(call, ring):
    try:
        if call == "try":
            return ring.try_read()
        if call == "wait":
            return ring.read(timeout=0)
        if call == "many":
            return ring.read_many(1, timeout=0)[0]
        with ring.peek(timeout=0) as view:
            return bytes(view)
    except TimeoutError:
        return None


CALLS = ["try", "wait", "many", "loan"]


def follow_the_model(size, start, steps):
    with RingBuffer(unique_name(), size, shared=True) as ring, RawRing(ring.kernel_id) as raw:
        raw.start_at(start)
        model = Model(size, start)
        for call, message in steps:
            if message is None:
                assert read_by(call, ring) == model.try_read()
            else:
                assert write_by(call, ring, message) == model.try_write(message)
            assert raw.unread() == [message for message, _ in model.queue]
        assert ring.stats().used_bytes == model.tail - model.head


@pytest.mark.parametrize("boundary", [2**32, 2**63, 2**64])
def test_a_ring_follows_the_model_from_every_wrap_offset(boundary):
    chance = random.Random(boundary)
    for offset in range(0, 256, 8):
        steps = [
            (chance.choice(CALLS), chance.choice([None, chance.randbytes(chance.randint(0, 120))]))
            for _ in range(100)
        ]
        follow_the_model(256, boundary - 256 + offset, steps)


@given(
    st.integers(0, 2**61 - 1),
    st.lists(st.tuples(st.sampled_from(CALLS), st.none() | st.binary(max_size=24)), min_size=8),
)
def test_the_smallest_ring_follows_the_model(eighth, steps):
    follow_the_model(64, 8 * eighth, steps)


def test_every_length_fits_an_empty_ring_at_every_offset():
    with RingBuffer(unique_name(), 128, shared=True) as ring, RawRing(ring.kernel_id) as raw:
        assert ring.max_message_size == 56
        for offset in range(0, 128, 8):
            for length in range(57):
                while raw[raw.producer()] % 128 != offset:
                    ring.write(b"", 0)
                    ring.read(0)
                assert ring.try_write(bytes(range(length)))
                assert ring.try_read() == bytes(range(length))


@pytest.fixture
def ring():
    with RingBuffer("test", 1024) as ring:
        yield ring


def test_an_exactly_full_ring_does_not_look_empty(ring):
    messages = [bytes([number]) * 56 for number in range(16)]
    assert all(map(ring.try_write, messages))
    assert (ring.stats().available_bytes, ring.stats().utilization_percent) == (0, 100)
    assert not ring.try_write(b"")
    assert ring.read_many(99) == messages


def test_a_header_at_the_very_end_of_the_ring_stays_inside_it(ring):
    for length in (504, 496, 100, 0):
        ring.write(b"x" * length)
        assert ring.read() == b"x" * length


@pytest.mark.parametrize("length", [505, 1021, 1024, 10**6])
def test_a_message_that_could_never_fit_is_refused_with_the_limit(ring, length):
    calls = [ring.try_write, ring.write, lambda m: ring.write_many([m])]
    for call in [*calls, lambda m: ring.reserve(len(m))]:
        with pytest.raises(MessageTooLarge, match="limit is 504"):
            call(bytes(length))
    assert ring.try_read() is None


@pytest.mark.parametrize(
    "message",
    [
        bytearray(b"abc"),
        memoryview(b"abcdef")[::2],
        array.array("I", [1, 2]),
        np.arange(6, dtype="f2").reshape(2, 3),
        np.arange(6).reshape(2, 3).T,
        np.zeros((0, 3)),
    ],
)
def test_any_buffer_is_a_message(ring, message):
    assert ring.try_write(message)
    ring.write(message)
    ring.write_many(iter([message, message]))
    assert ring.read_many(9) == [memoryview(message).tobytes()] * 4


def test_write_and_read_take_their_arguments_as_methods_do(ring):
    ring.write(b"1", 1)
    ring.write(b"2", timeout=1)
    ring.write(timeout=1, data=b"3")
    for wrong in (
        lambda: ring.write(),
        lambda: ring.write(b"", 1, 2),
        lambda: ring.write(b"", time_out=1),
        lambda: ring.write(b"", 1, timeout=1),
    ):
        with pytest.raises(TypeError):
            wrong()
    assert ring.read(1) == b"1"
    for wrong in (lambda: ring.read(1, 2), lambda: ring.read(time_out=1)):
        with pytest.raises(TypeError):
            wrong()
    assert [ring.read(timeout=1), RingBuffer.read(ring), ring.try_read()] == [b"2", b"3", None]


def test_a_subclass_may_override_write_and_a_bound_call_keeps_its_ring_open():
    class Shouting(RingBuffer):
        def write(self, data, timeout=None):
            super().write(data.upper(), timeout)

    ring = Shouting("test", 64)
    ring.write(b"quiet")
    read = ring.read
    del ring
    assert read() == b"QUIET"


def test_text_is_not_a_message(ring):
    with pytest.raises(TypeError, match="bytes-like"):
        ring.write("text")


def test_write_many_says_how_far_it_got(ring):
    with pytest.raises(TimeoutError, match="16 of 20") as late:
        ring.write_many([bytes(56)] * 20, timeout=0.01)
    assert late.value.written == len(ring.read_many(99)) == 16
    with pytest.raises(MessageTooLarge) as large:
        ring.write_many([b"a", b"b", bytes(999), b"c"])
    assert (large.value.written, ring.read_many(99)) == (2, [b"a", b"b"])


def test_the_built_ins_keep_no_references(ring):
    message = bytearray(b"abc")
    before = sys.getrefcount(message)
    ring.write_many([message] * 3)
    ring.write(message)
    message += b"would raise if a buffer were still exported"
    assert sys.getrefcount(message) == before
    one, many, fresh = ring.read(), ring.read_many(3), [bytes(bytearray(3))]
    usual = sys.getrefcount(fresh[0])
    counts = sys.getrefcount(one), sys.getrefcount(many[0])
    assert counts == (usual, usual)


def test_a_reservation_is_unseen_until_committed_and_may_shrink(ring):
    room = ring.reserve(100)
    room.data[:3] = b"abc"
    assert ring.try_read() is None
    with pytest.raises(RingBusy, match="reserved"):
        ring.write(b"in the way")
    with pytest.raises(ValueError, match="101 of 100"):
        room.commit(101)
    room.commit(3)
    assert ring.read() == b"abc"
    with pytest.raises(ValueError, match="released"):
        room.data[0] = 1
    with pytest.raises(RingError, match="already"):
        room.commit()


def test_a_reservation_past_the_wrap_may_shrink(ring):
    ring.write_many([bytes(400)] * 2)
    ring.read_many(2)
    room = ring.reserve(400)
    room.data[:2] = b"ok"
    room.commit(2)
    assert ring.read() == b"ok"


def test_an_exception_cancels_a_loan(ring):
    with pytest.raises(KeyError), ring.reserve(5):
        raise KeyError
    assert ring.try_read() is None
    ring.write(b"kept")
    with pytest.raises(KeyError), ring.peek():
        raise KeyError
    loan = ring.peek()
    assert loan.data.readonly
    with pytest.raises(RingBusy, match="peeked"):
        ring.try_read()
    loan.cancel()
    assert ring.read() == b"kept"


def test_a_view_outlives_its_ring_safely(ring):
    ring.write(b"still here")
    loan = ring.peek()
    view = np.frombuffer(loan.data, np.uint8)
    ring.close()
    with pytest.raises(RingClosed):
        loan.release()
    assert view.tobytes() == b"still here"


@pytest.mark.parametrize("has_roles", [False, True])
def test_a_closed_handle_refuses_every_call(ring, has_roles):
    if has_roles:
        ring.write(b"x")
        ring.read()
    ring.close()
    ring.close()
    for call in CALLS:
        with pytest.raises(RingClosed):
            write_by(call, ring, b"x")
        with pytest.raises(RingClosed):
            read_by(call, ring)
    for call in (ring.stats, ring.duplicate, lambda: ring.buffer_pointer):
        with pytest.raises(RingClosed):
            call()
    assert ring.closed
    assert not ring.is_pinned


def test_lanes_take_turns():
    with RingBuffer("test", 1024, producers=2) as ring, ring.duplicate() as other:
        ring.write_many([b"a1", b"a2", b"a3"])
        other.write_many([b"b1", b"b2"])
        assert ring.read_many(9) == [b"a1", b"b1", b"a2", b"b2", b"a3"]


def test_sizes_round_up_to_a_power_of_two():
    with RingBuffer("test", 1000) as ring:
        assert (ring.size, ring.buffer_length) == (1024, 4096 + 1024)


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ({"size": 0}, "limits are 64 bytes"),
        ({"size": 2**40}, "2 GiB"),
        ({"producers": 0}, "1 to 64"),
        ({"kernel_id": ""}, "kernel id"),
        ({"kernel_id": "é" * 50, "shared": True}, "limit is 242"),
    ],
)
def test_impossible_rings_are_refused(arguments, reason):
    with pytest.raises(GputoolError, match=reason):
        RingBuffer(**{"kernel_id": "test", "size": 1024, **arguments})


def test_a_loan_keeps_its_handle_open(ring):
    with ring.duplicate().reserve(2) as room:
        room[:] = b"ok"
    with ring.duplicate().peek() as message:
        assert message == b"ok"
    assert ring.try_read() is None


def test_a_dropped_loan_is_cancelled(ring):
    room = ring.reserve(4).data
    with pytest.raises(ValueError, match="released"):
        room[0] = 1
    ring.write(b"kept")
    assert bytes(ring.peek().data) == b"kept"
    assert ring.read_many(9) == [b"kept"]


def test_write_many_counts_whatever_the_error(ring):
    with pytest.raises(ValueError, match="objects") as error:
        ring.write_many([b"a", np.zeros(2, object)[::-1], b"b"])
    assert (error.value.written, ring.read_many(9)) == (1, [b"a"])


def test_a_private_ring_works_in_a_python_without_memfd_create(monkeypatch):
    monkeypatch.delattr("os.memfd_create", raising=False)
    with RingBuffer("test", 1024) as ring:
        ring.write(b"hello")
        assert ring.read() == b"hello"
