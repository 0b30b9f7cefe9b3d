"""How an end leaves, and what its peer then learns."""

import asyncio
import ctypes
import subprocess
import sys
import threading
import time
from contextlib import closing, nullcontext, suppress

import ml_dtypes
import numpy as np
import pytest

from gputool_core.errors import RuleError
from gputool_core.ring import DataBatch, PeerClosed, PeerDead, RingBuffer, RingBusy
from support.ring import LONG, Child, RawRing, unique_name


@pytest.fixture
def ring():
    with RingBuffer(unique_name(), 1 << 16, shared=True) as ring:
        yield ring


def end_of_stream(ring):
    assert ring.read(LONG) == b"1"
    with pytest.raises(PeerDead) as loss:
        ring.read(LONG)
    return loss.type


def fail(consumer):
    with suppress(ZeroDivisionError), consumer:
        raise ZeroDivisionError


@pytest.mark.parametrize(
    ("code", "seen"),
    [
        ("with opened(): 1 / 0", PeerDead),
        ("with opened(): raise KeyboardInterrupt", PeerDead),
        ("with opened(): sys.exit(3)", PeerDead),
        ("with opened(): sys.exit(0)", PeerClosed),
        ("with opened(): raise PeerClosed('a relay')", PeerClosed),
        ("with closing(opened()): 1 / 0", PeerDead),
        ("end = opened()\ntry: 1 / 0\nfinally: end.close()", PeerDead),
        ("end = opened()\ntry: 1 / 0\nexcept Exception: end.close(); raise", PeerDead),
        ("end = opened()\ntry: 1 / 0\nexcept Exception: end.close()", PeerClosed),
        ("try: 1 / 0\nfinally:\n with opened(): pass", PeerClosed),
        ("def job(): end = opened()\njob()", PeerClosed),
        ("def job(): end = opened(); 1 / 0\ntry: job()\nexcept Exception: pass", PeerDead),
        ("def job(): end = opened(); 1 / 0\ntry: job()\nexcept Exception as e: pass", PeerDead),
    ],
)
def test_an_end_that_leaves_through_an_exception_is_a_death(ring, code, seen):
    def opened():
        end = RingBuffer.attach(ring.kernel_id)
        end.write(b"1")
        return end

    with suppress(BaseException):
        exec(code, {"opened": opened, "sys": sys, "closing": closing, "PeerClosed": PeerClosed})
    assert end_of_stream(ring) is seen


@pytest.mark.parametrize(
    ("ending", "seen"),
    [
        ("end = opened(); 1 / 0", PeerDead),
        ("end = opened(); sys.exit('failed')", PeerDead),
        ("end = opened(); raise SystemExit(3)", PeerDead),
        ("def main(): end = opened(); sys.exit(1)\nmain()", PeerDead),
        ("end = opened()\ntry: sys.exit()\nexcept SystemExit: exit(1)", PeerDead),
        ("end = opened()", PeerClosed),
        ("end = opened(); sys.exit(int())", PeerClosed),
        ("def main(): end = opened(); sys.exit()\nmain()", PeerClosed),
        ("end = opened()\ntry: sys.exit(1)\nexcept SystemExit: pass", PeerClosed),
    ],
)
def test_so_is_one_that_is_open_when_its_program_fails(ring, ending, seen):
    script = (
        "import sys; from gputool_core.ring import RingBuffer\n"
        f"def opened(): end = RingBuffer.attach({ring.kernel_id!r}); end.write(b'1'); return end\n"
    )
    done = subprocess.run([sys.executable, "-c", script + ending], capture_output=True)
    assert (end_of_stream(ring), done.returncode == 0) == (seen, seen is PeerClosed)


def test_a_failed_owner_is_a_death_and_still_tells_a_kernel_to_return(ring):
    with RingBuffer.attach(ring.kernel_id) as reader, RawRing(ring.kernel_id) as raw:
        fail(ring)
        with pytest.raises(PeerDead, match=r"owner .* failed"):
            reader.read(LONG)
        assert raw[128]


@pytest.mark.parametrize("is_caught", [False, True])
def test_an_interrupted_worker_is_no_end_of_the_results(ring, is_caught):
    def answer(batch):
        if batch.data == b"3":
            raise KeyboardInterrupt
        return batch.data

    def work():
        caught = suppress(KeyboardInterrupt) if is_caught else nullcontext()
        with suppress(KeyboardInterrupt), ring.duplicate() as worker, caught:
            worker.serve(answer)

    async def collect():
        for number in range(10):
            await ring.submit_batch_async(DataBatch(b"%d" % number))
        work()
        async for result in ring.results_async():
            results.append(result.data)

    results = []
    with pytest.raises(PeerDead, match="7 of its batches" if is_caught else "died") as loss:
        asyncio.run(collect())
    assert (results, loss.type) == ([b"0", b"1", b"2"], PeerDead)


@pytest.mark.parametrize(
    "write",
    [
        lambda ring: ring.write(b""),
        lambda ring: ring.write_many([b""]),
        lambda ring: ring.reserve(0).commit(),
        lambda ring: asyncio.run(ring.write_async(b"")),
    ],
    ids=["write", "write_many", "reserve", "write_async"],
)
def test_a_producer_with_room_learns_of_a_death_once(ring, write):
    consumer = RingBuffer.attach(ring.kernel_id, role="consumer")
    write(ring)
    fail(consumer)
    time.sleep(0.15)
    with pytest.raises(PeerDead, match="consumer"):
        write(ring)
    time.sleep(0.15)
    write(ring)  # For a replacement.
    assert ring.stats().total_writes == 2


@pytest.mark.parametrize(
    "drain", [RingBuffer.drain, lambda ring, timeout: asyncio.run(ring.drain_async(timeout))]
)
def test_drain_waits_until_all_is_read(ring, drain):
    drain(ring, 0)
    ring.write_many([b"a", b"b"])
    with RingBuffer.attach(ring.kernel_id) as consumer:
        consumer.read()
        with pytest.raises(TimeoutError, match="unread"):
            drain(ring, 0.01)
        threading.Timer(0.05, consumer.read).start()
        drain(ring, LONG)
        assert ring.stats().total_reads == 2
    drain(ring, 0)
    ring.write(b"c")
    with pytest.raises(PeerClosed):
        drain(ring, LONG)


def test_a_role_claimed_on_attaching_shows_a_death_before_the_first_call(ring):
    def attach_and_die():
        ring.kept = RingBuffer.attach(ring.kernel_id, role="producer")

    with Child(attach_and_die) as child:
        assert child.wait() == 0
    with pytest.raises(PeerDead, match=r"producer .* has died"):
        ring.read(LONG)
    with pytest.raises(RingBusy):
        RingBuffer.attach(ring.kernel_id, role="consumer")
    with pytest.raises(RuleError, match="producer or consumer"):
        RingBuffer.attach(ring.kernel_id, role="writer")


OBJECTS = np.array(["a", None], object)


@pytest.mark.parametrize(
    "message",
    [OBJECTS, OBJECTS[::-1], OBJECTS.data, np.zeros(2, "i4,O"), (ctypes.py_object * 1)("a")],
    ids=["array", "reversed", "memoryview", "field", "ctypes"],
)
def test_arrays_of_python_objects_are_refused(ring, message):
    ring.write(b"on the fast path from here")
    for write in (
        ring.write,
        ring.try_write,
        lambda data: ring.write_many([data]),
        lambda data: asyncio.run(ring.submit_batch_async(DataBatch(data))),
    ):
        with pytest.raises(RuleError, match="Python objects"):
            write(message)
    assert ring.stats().total_writes == 1


@pytest.mark.parametrize("dtype", ["f8", "c16", "M8[s]", ml_dtypes.bfloat16, [("O", "i8")]])
def test_every_other_array_is_a_message(ring, dtype):
    message = np.arange(6).astype(dtype).reshape(2, 3)
    ring.write_many([message, message, message.T])
    assert ring.read_many(3) == [message.tobytes()] * 2 + [message.T.tobytes()]
