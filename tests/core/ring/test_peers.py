"""Other processes: roles, deaths, pauses and replacements."""

import asyncio
import itertools
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import time

import pytest

from gputool_core.ring import PeerClosed, PeerDead, RingBuffer, RingBusy, RingError
from support.ring import LONG, Child, eventually, file_of, unique_name


@pytest.fixture
def ring():
    with RingBuffer(unique_name(), 1 << 16, shared=True) as ring:
        yield ring


def then_idle(*jobs):
    return Child(lambda: [job() for job in (*jobs, signal.pause)])


def test_an_unrelated_process_attaches_and_leaves_the_ring_in_place(ring):
    script = "import pickle, sys; ring = pickle.load(sys.stdin.buffer); ring.write(b'hello')"
    subprocess.run([sys.executable, "-c", script], input=pickle.dumps(ring), check=True)
    assert ring.read() == b"hello"
    with pytest.raises(PeerClosed, match="producer"):
        ring.read()
    assert file_of(ring.kernel_id).exists()


def test_a_private_ring_cannot_be_pickled():
    with RingBuffer("test", 64) as ring, pytest.raises(RingError, match="shared=True"):
        pickle.dumps(ring)


def test_a_role_is_refused_while_it_is_taken(ring):
    with RingBuffer.attach(ring.kernel_id) as first:
        first.write(b"a")
        assert first.read() == b"a"
        with pytest.raises(RingBusy, match="producers already"):
            ring.try_write(b"b")
        with pytest.raises(RingBusy, match="consumer already"):
            ring.try_read()
    ring.write(b"b")
    assert ring.read() == b"b"
    assert ring.stats().total_reads == 2


def test_a_forked_child_cannot_use_its_parents_role_or_remove_its_ring(ring):
    def child():
        with pytest.raises(RingBusy):
            ring.write(b"child")
        assert not ring.is_pinned
        ring.close()

    ring.write(b"parent")
    with Child(child) as process:
        assert process.wait() == 0
    ring.write(b"again")
    assert ring.read_many(9) == [b"parent", b"again"]
    assert file_of(ring.kernel_id).exists()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("closes", [True, False])
def test_a_forked_process_counts_as_dead_unless_it_closes(ring, closes):
    def job():
        ring.write(b"done")
        if closes:
            ring.close()

    process = multiprocessing.get_context("fork").Process(target=job)
    process.start()
    process.join()
    assert ring.read() == b"done"
    with pytest.raises(PeerDead) as loss:
        ring.read()
    assert loss.type is (PeerClosed if closes else PeerDead)


def test_a_killed_producer_leaves_whole_messages_and_a_replacement_resumes(ring):
    def message(number):
        return bytes([number % 251]) * (20_000 + number % 9)

    received = 0
    for round_number in range(8):

        def stream(start=received):
            for number in itertools.count(start):
                ring.write(message(number))

        with Child(stream) as child:
            for _ in range(5 + round_number):
                assert ring.read(LONG) == message(received)
                received += 1
            child.kill()
        while (rest := ring.try_read()) is not None:
            assert rest == message(received)
            received += 1
        with pytest.raises(PeerDead, match=r"producer .* has died"):
            ring.read(LONG)


def test_a_death_is_seen_after_one_sleep_though_the_corpse_is_unreaped(ring, monkeypatch):
    with then_idle(lambda: ring.write(b"done"), lambda: ring.reserve(9)) as child:
        assert ring.read(LONG) == b"done"
        os.kill(child.pid, signal.SIGKILL)
        os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
        asked_ns = []
        monkeypatch.setattr(
            "gputool_core.ring.endpoints.wait", lambda *args: asked_ns.append(args[-1])
        )
        with pytest.raises(PeerDead):
            ring.read()
        assert sum(asked_ns) <= 100e6


def test_a_forked_grandchild_does_not_hide_a_death(ring):
    reader, writer = os.pipe()

    def fork_a_bystander():
        if not os.fork():
            os.close(writer)
            os._exit(len(os.read(reader, 1)))
        ring.write(b"forked")

    try:
        with then_idle(lambda: ring.write(b"claimed"), fork_a_bystander):
            assert [ring.read(LONG), ring.read(LONG)] == [b"claimed", b"forked"]
        with pytest.raises(PeerDead):
            ring.read(LONG)
    finally:
        os.close(writer)
        os.close(reader)


def test_after_a_death_only_a_call_with_a_timeout_waits_for_a_replacement(ring):
    with then_idle(lambda: ring.write(b"first")):
        ring.read(LONG)
    for timeout in (LONG, None, 0, 0.12):
        with pytest.raises(PeerDead):
            ring.read(timeout)
    assert ring.try_read() is None
    with then_idle(lambda: time.sleep(0.25), lambda: ring.write(b"second")):
        assert ring.read(LONG) == b"second"


def test_a_killed_consumers_peeked_message_goes_to_its_replacement(ring):
    ring.write_many([b"read", b"peeked"])
    with then_idle(ring.read, ring.peek):
        eventually(lambda: ring.stats().total_reads)
    with pytest.raises(PeerDead, match="consumer") as death:
        ring.write_many([bytes(1000)] * 100)
    assert 0 < death.value.written < 100
    assert ring.read() == b"peeked"


def test_a_paused_peer_is_not_dead(ring):
    with then_idle(lambda: ring.write(b"here")) as child:
        ring.read(LONG)
        os.kill(child.pid, signal.SIGSTOP)
        with pytest.raises(TimeoutError):
            ring.read(0.3)


def test_one_death_among_producers_is_raised_once_and_its_lane_is_resumed():
    with RingBuffer("test", 64, producers=3) as ring, ring.duplicate() as living:
        living.write(b"")
        with then_idle(lambda: ring.write(b"old 1"), lambda: ring.write(b"old 2")):
            eventually(lambda: ring.stats().total_writes == 3)
        assert len(ring.read_many(9)) == 3
        with pytest.raises(PeerDead, match="on lane 1"):
            ring.read(LONG)
        with pytest.raises(TimeoutError):
            ring.read(0.12)
        assert ring._handle.producer().lanes == [1]


@pytest.mark.parametrize(
    "read",
    [lambda ring: ring.read(), lambda ring: asyncio.run(ring.read_async())],
    ids=["read", "read_async"],
)
def test_a_busy_producer_does_not_hide_anothers_death(monkeypatch, read):
    def end_with_a_message(*_):
        living.write(b"busy")
        return True

    with RingBuffer("test", 64, producers=2) as ring, ring.duplicate() as living:
        living.write(b"")
        with then_idle(lambda: ring.write(b"last")):
            eventually(lambda: ring.stats().total_writes == 2)
        assert ring.read_many(9) == [b"", b"last"]
        monkeypatch.setattr("gputool_core.ring.endpoints.wait", end_with_a_message)
        time.sleep(0.1)
        with pytest.raises(PeerDead, match="on lane 1"):
            read(ring)
        assert read(ring) == b"busy"


def test_the_end_of_the_stream_waits_for_every_producer():
    with RingBuffer("test", 64, producers=2) as ring:
        for error in (TimeoutError, PeerClosed):
            with ring.duplicate() as producer:
                producer.write(b"bye")
            assert ring.read() == b"bye"
            with pytest.raises(error):
                ring.read(0)


def test_the_owners_close_ends_a_wait_for_a_peer_that_never_came(ring):
    with RingBuffer.attach(ring.kernel_id) as reader:
        ring.close()
        with pytest.raises(PeerClosed, match="owner"):
            reader.read(LONG)
