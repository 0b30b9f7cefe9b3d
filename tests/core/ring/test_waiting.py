"""Blocking and async calls: wake-ups, timeouts, cancellation and threads."""

import asyncio
import ctypes
import math
import signal
import struct
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from gputool_core.ring import (
    MessageTooLarge,
    PeerClosed,
    RingBuffer,
    RingClosed,
    async_wait,
    endpoints,
)
from support.ring import LONG, Child, RawRing, eventually, unique_name


@pytest.fixture
def no_second_chance(monkeypatch):
    """Sleeps stop timing out, so only a wake-up can end one before the test does."""
    for module in (endpoints, async_wait):
        monkeypatch.setattr(module, "SLICE_NS", LONG * 10**9)


@pytest.mark.usefixtures("no_second_chance")
@pytest.mark.parametrize("lanes", [1, 3])
def test_no_wake_up_is_lost_between_processes(lanes):
    count = 2000
    with RingBuffer("there", 64, producers=lanes) as there, RingBuffer("back", 64) as back:
        there.spin_seconds = back.spin_seconds = 0
        others = [there.duplicate() for _ in range(lanes - 1)]
        for other in others:
            other.write(b"")  # So that the lane in use is the last.
            assert other.stats().total_writes

        def echo():
            for _ in range(count + len(others)):
                if message := there.read(LONG):
                    back.write_many([message] * 3, LONG)  # More than fits, so this end sleeps too.

        with Child(echo) as child:
            for number in range(count):
                there.write(b"%024d" % number, LONG)
                assert [int(back.read(LONG)) for _ in range(3)] == [number] * 3
            assert child.wait() == 0
        assert there.stats().missed_wakeups == back.stats().missed_wakeups == 0


def give_up_futex_waitv():
    """Make this process's kernel look older than 5.16, with a seccomp filter."""
    load_number, jump_if_equal, answer, enosys, allow = 0x20, 0x15, 0x06, 0x50026, 0x7FFF0000
    steps = [(load_number, 0, 0, 0), (jump_if_equal, 0, 1, 449), (answer, 0, 0, enosys)]
    code = ctypes.create_string_buffer(
        b"".join(struct.pack("HBBI", *step) for step in [*steps, (answer, 0, 0, allow)])
    )
    no_new_privileges, set_seccomp, as_filter = 38, 22, 2
    prctl = ctypes.CDLL(None).prctl
    assert prctl(no_new_privileges, *map(ctypes.c_ulong, (1, 0, 0, 0))) == 0
    assert prctl(set_seccomp, as_filter, struct.pack("HP", 4, ctypes.addressof(code))) == 0


@pytest.mark.usefixtures("no_second_chance")
def test_an_older_kernel_still_serves_every_lane_without_spinning():
    def read_both():
        give_up_futex_waitv()
        start = time.thread_time()
        assert [ring.read(LONG), ring.read(LONG)] == [b"lane 0", b"lane 1"]
        assert time.thread_time() - start < 0.1

    with RingBuffer("test", 64, producers=2) as ring, Child(read_both) as child:
        ring.write(b"lane 0")
        eventually(lambda: ring.stats().total_reads)
        time.sleep(0.3)
        with ring.duplicate() as second:
            second.reserve(0).cancel()  # Claiming a lane sends a wake-up of its own.
            time.sleep(0.02)
            second.write(b"lane 1")
            assert child.wait() == 0


@pytest.mark.parametrize(("state", "missed"), [(1, 1), (2, 0)], ids=["host", "device"])
def test_a_peer_that_wakes_nobody_is_counted_unless_it_is_a_device(monkeypatch, state, missed):
    monkeypatch.setattr(endpoints, "SLICE_NS", 300_000_000)
    with RingBuffer(unique_name(), 4096, shared=True) as ring, RawRing(ring.kernel_id) as raw:
        raw.become_producer(state)
        with ThreadPoolExecutor(1) as pool:
            for _ in range(20):  # Under load, a message may fall between two sleeps.
                reading = pool.submit(ring.read, LONG)
                eventually(lambda: raw[raw.consumer() + 128] > raw[raw.producer()])
                time.sleep(0.02)
                raw.append(b"silent")
                raw[raw.producer() + 272] = raw[raw.producer()]
                assert reading.result() == b"silent"
                if ring.stats().missed_wakeups == missed:
                    break
        assert ring.stats().missed_wakeups == missed


@pytest.mark.parametrize("spin", [0, 0.001, math.inf])
def test_timeouts_hold_and_are_not_cut_short(spin):
    with RingBuffer("test", 64) as ring:
        ring.spin_seconds = spin
        start = time.monotonic()
        with pytest.raises(TimeoutError, match=r"no message for 0\.07 s"):
            ring.read(timeout=0.07)
        assert time.monotonic() - start >= 0.07
        ring.write_many([bytes(24)] * 2)
        for timeout in (-1, 0, 0.01):
            with pytest.raises(TimeoutError, match="no room"):
                ring.write(b"", timeout)
        with pytest.raises(ValueError, match="not a number"):
            ring.write(b"", math.nan)


def test_an_idle_reader_sleeps():
    with RingBuffer("test", 64) as ring:
        start = time.thread_time()
        with pytest.raises(TimeoutError):
            ring.read(timeout=0.4)
        assert time.thread_time() - start < 0.1  # Time on a core, which load does not stretch.


@pytest.mark.usefixtures("no_second_chance")
def test_a_signal_interrupts_a_sleep():
    def interrupted():
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        with pytest.raises(KeyboardInterrupt):  # noqa: PT012
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            ring.read()

    with RingBuffer("test", 64) as ring, Child(interrupted) as child:
        assert child.wait() == 0


def test_a_close_ends_another_threads_wait():
    with RingBuffer("test", 64) as ring, ThreadPoolExecutor(2) as pool:
        waits = [pool.submit(ring.read), pool.submit(ring.peek)]
        time.sleep(0.02)
        ring.close()
        assert [type(wait.exception(LONG)) for wait in waits] == [RingClosed] * 2


def test_threads_may_share_a_role():
    count = 1500
    with RingBuffer("test", 1024) as ring, ThreadPoolExecutor(5) as pool:
        for writer in range(3):
            messages = [b"%d %d" % (writer, number) for number in range(2 * count)]
            pool.submit(lambda messages=messages: [ring.write(each, LONG) for each in messages])
        readers = [pool.submit(lambda: [ring.read(LONG) for _ in range(3 * count)]) for _ in "ab"]
        hauls = [[tuple(map(int, each.split())) for each in r.result()] for r in readers]
    assert sorted(hauls[0] + hauls[1]) == [(w, n) for w in range(3) for n in range(2 * count)]
    for haul in hauls:
        assert sorted(haul, key=lambda message: message[0]) == sorted(haul)


def run(test):
    return asyncio.run(asyncio.wait_for(test(), LONG))


@pytest.mark.usefixtures("no_second_chance")
def test_async_calls_are_woken():
    async def test():
        async def write():
            return [await ring.write_async(b"%d" % number) for number in range(300)]

        async def read():
            return [int(await ring.read_async()) for _ in range(300)]

        assert await asyncio.gather(read(), write()) == [list(range(300)), [True] * 300]

    with RingBuffer("test", 64) as ring:
        ring.spin_seconds = 0
        run(test)


def test_an_idle_async_read_leaves_the_event_loop_asleep():
    async def test():
        loop, turns = asyncio.get_running_loop(), []
        run_once = loop._run_once
        loop._run_once = lambda: turns.append(run_once())
        with pytest.raises(TimeoutError):
            await ring.read_async(timeout=0.5)
        assert len(turns) <= 5

    with RingBuffer("test", 64) as ring:
        run(test)


def test_a_cancelled_call_moves_no_message():
    async def cancelled(call, turns, meanwhile):
        task = asyncio.ensure_future(call)
        await asyncio.sleep(0)
        meanwhile()
        for _ in range(turns):
            await asyncio.sleep(0.0001)
        task.cancel()
        (result,) = await asyncio.gather(task, return_exceptions=True)
        return None if task.cancelled() else result

    async def test():
        for turns in [0, 1, 2, 3] * 5:
            taken = await cancelled(ring.read_async(), turns, lambda: ring.write(b"once"))
            assert {taken, ring.try_read()} == {b"once", None}
            while ring.try_write(b""):
                pass
            done = await cancelled(ring.write_async(b"x"), turns, lambda: ring.read_many(99))
            assert ring.try_read() == (b"x" if done else None)

    with RingBuffer("test", 64) as ring:
        run(test)


def test_a_long_async_write_does_not_hold_up_a_short_one():
    async def test():
        while ring.try_write(bytes(8)):
            pass
        long, short = (asyncio.ensure_future(ring.write_async(bytes(n))) for n in (400, 8))
        await asyncio.sleep(0.01)
        ring.read()
        assert await short
        assert not long.done()
        ring.read_many(99)
        assert await long

    with RingBuffer("test", 1024) as ring:
        run(test)


def test_an_async_write_that_could_never_fit_does_not_wait():
    with RingBuffer("test", 1024) as ring, pytest.raises(MessageTooLarge):
        run(lambda: ring.write_async(bytes(1022)))


def test_a_ring_that_is_always_ready_does_not_starve_other_tasks():
    async def test():
        other = asyncio.ensure_future(asyncio.sleep(0))
        for _ in range(1000):
            await ring.write_async(b"")
            ring.read()
        assert other.done()

    with RingBuffer("test", 64) as ring:
        run(test)


def test_async_waits_end_with_the_peer_or_the_handle_and_leave_no_thread():
    async def test():
        loop, writer = asyncio.get_running_loop(), ring.duplicate()
        writer.write(b"last")
        loop.call_later(0.01, writer.close)
        assert await ring.read_async() == b"last"
        with pytest.raises(PeerClosed):
            await ring.read_async()
        ring.write_many([bytes(8)] * 4)
        loop.call_later(0.01, ring.close)
        with pytest.raises(RingClosed):
            await ring.write_async(b"")

    before = set(threading.enumerate())
    with RingBuffer("test", 64) as ring:
        run(test)
    eventually(lambda: set(threading.enumerate()) <= before)
