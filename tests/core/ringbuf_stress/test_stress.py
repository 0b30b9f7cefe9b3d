"""The stress test's verdicts: it passes a sound ring, and catches each planted fault."""

import itertools
import os
import random
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest

from gputool_core.errors import GputoolError
from gputool_core.ring import RingBuffer
from gputool_core.ringbuf_stress import actors, messages, supervisor
from gputool_core.ringbuf_stress import counters as at
from gputool_core.ringbuf_stress.counters import Counters
from gputool_core.ringbuf_stress.plan import StressPlan
from gputool_core.ringbuf_stress.result import Latency
from gputool_core.ringbuf_stress.supervisor import run_stress
from support.ring import LONG, eventually, stress_message, unique_name

CLEAN = dict.fromkeys(["lost", "duplicated", "reordered", "corrupt", "missed_wakeups"], 0)
APIS = ["compiled", "python", "batches"]


def failures(result):
    return [str(check) for check in result.checks()]


@pytest.mark.parametrize(
    "options",
    [
        *({"api": api, "mode": mode} for api in APIS for mode in ("processes", "threads")),
        {"api": "python", "mode": "asyncio"},
        {"wait": "sleep", "size": 1024},
        {"wait": "spin", "size": 1 << 20},
        {"fault": "slow-consumer"},
        {"fault": "pause"},
        {"fault": "pause", "mode": "asyncio", "api": "python"},
        *({"api": api, "fault": f"kill-{end}"} for api in APIS for end in ("producer", "consumer")),
    ],
    ids=lambda options: "-".join(map(str, options.values())),
)
def test_a_sound_ring_passes(options):
    usual = {"size": 1 << 15, "message_sizes": (8, 500), "messages": 5000, "producers": 3}
    outcome = run_stress(StressPlan(**usual | options))
    assert failures(outcome) == []
    assert (outcome.sent, outcome.received, outcome.defects) == (5000, 5000, CLEAN)
    assert bool(outcome.faults_injected) == (outcome.plan.kills or outcome.plan.fault == "pause")


@pytest.mark.parametrize("fault", ["kill-producer", "kill-consumer"])
def test_kills_in_full_flow_lose_nothing(fault):
    outcome = run_stress(
        StressPlan(duration=0.5, fault=fault, message_sizes=(8, 100), size=1 << 16)
    )
    assert failures(outcome) == []
    assert outcome.sent == outcome.received


def test_the_seed_fixes_the_messages():
    plans = [StressPlan(messages=500, message_sizes=(8, 999), seed=seed) for seed in (1, 1, 2)]
    first, again, other = (run_stress(plan).payload_bytes for plan in plans)
    assert first == again != other


@pytest.mark.parametrize("number", [0, 50, 98])
@pytest.mark.parametrize("defect", ["lost", "duplicated", "reordered", "corrupt"])
def test_a_planted_fault_is_caught_and_named(monkeypatch, defect, number):
    write, calls, held = RingBuffer.write, itertools.count(), []

    def faulty_write(ring, message, timeout):
        message, instead = bytes(message), [bytes(message), *held]
        held.clear()
        if next(calls) == number + (defect != "reordered" and number == 98):
            flipped = message[:-1] + bytes([message[-1] ^ 1])
            instead = {"duplicated": [message] * 2, "corrupt": [flipped]}.get(defect, [])
            held.extend([message] * (defect == "reordered"))
        for each in instead:
            write(ring, each)

    monkeypatch.setattr(RingBuffer, "write", faulty_write)
    outcome = run_stress(StressPlan(messages=100, api="python"))
    assert outcome.defects == CLEAN | {defect: 1}
    assert outcome.received == 100 + {"lost": -1, "duplicated": 1}.get(defect, 0)
    assert failures(outcome) == [f"{defect}: 1"]


@pytest.mark.parametrize("length", [9, 15, 16, 17, 24, 61])
def test_a_change_to_any_bit_or_to_the_length_is_corruption(length):
    counters, message = Counters(StressPlan(name="n", role="consumer")), stress_message(0, length)
    messages.check(counters.address, message)
    assert (counters[at.CORRUPT], counters.received) == (0, 1)
    number = int.from_bytes(message, "little")
    # With a single byte after the name, one wrong name in 256 would pass.
    bits = range(64 if length == 9 else 0, 8 * length)
    wrong = [(number ^ 1 << bit).to_bytes(length, "little") for bit in bits]
    wrong += [message + b"\0", message[:5], b""]
    for each in wrong:
        messages.check(counters.address, each)
    assert counters[at.CORRUPT] == len(wrong)


def test_percentiles_are_within_a_bucket_of_numpys():
    chance, counters = random.Random(0), Counters(StressPlan())
    samples = [int(2 ** chance.uniform(0, 40)) for _ in range(3000)]
    floors = [messages.bucket_floor(bucket) for bucket in range(at.BUCKETS)]
    for ns in samples:
        counters[at.HISTOGRAM + 8 * (int(np.searchsorted(floors, ns, "right")) - 1)] += 1
    counters[at.SLOWEST_NS] = max(samples)
    latency = Latency.recorded_in(counters)
    for percent in (1, 50, 99, 99.9, 100):
        exact = np.percentile(samples, percent, method="inverted_cdf")
        assert exact <= latency.percentile(percent) <= exact * 33 / 32
    assert sum(bucket.count for bucket in latency.by_doubling()) == 3000


def test_a_latency_lands_in_its_own_bucket():
    counters = Counters(StressPlan())
    messages.check(counters.address, stress_message(0))
    (bucket,) = Latency.recorded_in(counters).buckets
    assert bucket.least_ns <= counters[at.SLOWEST_NS] <= bucket.most_ns


def test_a_hang_and_a_crash_fail_the_run(monkeypatch):
    monkeypatch.setattr(actors.Receiver, "step", lambda _: os.kill(os.getpid(), signal.SIGKILL))
    assert "the consumer stopped: it ended on signal 9" in failures(run_stress(StressPlan()))

    def become_impatient():
        monkeypatch.setattr(supervisor, "PATIENCE_SECONDS", 0.1)

    monkeypatch.setattr(actors.Receiver, "step", lambda _: signal.pause())
    outcome = run_stress(StressPlan(messages=10), on_ready=become_impatient)
    assert "the run hung: no message moved for 0.1 s" in failures(outcome)


def test_a_role_does_not_wait_for_ever_for_peers(monkeypatch):
    def become_impatient():
        monkeypatch.setattr(supervisor, "PATIENCE_SECONDS", 0.1)

    with pytest.raises(GputoolError, match="no consumer came"):
        run_stress(StressPlan(name=unique_name(), role="producer"), on_ready=become_impatient)


@contextmanager
def playing(role, ring, **options):
    """Yield the run's future once it is ready for the other end."""
    plan, ready = (
        StressPlan(name=ring.kernel_id, role=role, mode="threads", **options),
        threading.Event(),
    )
    with ThreadPoolExecutor(1) as pool:
        run = pool.submit(run_stress, plan, on_ready=ready.set)
        eventually(lambda: ready.is_set() or run.done())
        yield run


def test_another_producers_messages_do_not_stand_in_for_unread_ones():
    with (
        RingBuffer(unique_name(), 4096, shared=True, producers=2) as ring,
        playing("producer", ring, messages=10) as run,
        ring.duplicate() as theirs,
    ):
        first = theirs.read(LONG)
        eventually(lambda: ring.stats().total_writes == 10)
        theirs.write_many([b"mine"] * 10)
        assert [first, *theirs.read_many(9)].count(b"mine") == 5
    outcome = run.result()
    assert (outcome.sent, outcome.received, outcome.lost, outcome.payload_bytes) == (10, 5, 5, 320)


@pytest.mark.parametrize("role", ["producer", "consumer"])
def test_a_role_waits_for_a_newcomer_though_an_earlier_end_has_closed(role):
    with RingBuffer(unique_name(), 256, shared=True) as ring:
        with ring.duplicate() as earlier:
            earlier.write(b"")
            earlier.read()
        with playing(role, ring, messages=20) as run, ring.duplicate() as theirs:
            time.sleep(0.3)  # Long enough for a run that did not wait to see PeerClosed.
            for number in range(20):
                if role == "producer":
                    theirs.read(LONG)
                else:
                    theirs.write(stress_message(number), LONG)
    assert (failures(run.result()), run.result().received) == ([], 20)


def test_a_role_is_judged_by_the_users_ring_and_not_by_its_own_size():
    with RingBuffer(unique_name(), 4096, shared=True) as ring:
        with playing("producer", ring, size=64, message_sizes=(999, 999), messages=1) as run:
            assert len(ring.read(LONG)) == 999
        assert failures(run.result()) == []
        with pytest.raises(GputoolError, match="limit is 2,040"):
            run_stress(StressPlan(name=ring.kernel_id, role="producer", message_sizes=(8, 2041)))
    with RingBuffer(unique_name(), 64, shared=True, producers=2) as ring:
        for lane in range(2):
            with ring.duplicate() as producer:
                producer.write(stress_message(0, 16, lane))
        outcome = run_stress(StressPlan(name=ring.kernel_id, role="consumer"))
    assert (failures(outcome), outcome.received, outcome.plan.producers) == ([], 2, 2)


def test_a_private_run_says_whether_its_ring_could_be_shared(monkeypatch, tmp_path):
    assert run_stress(StressPlan(messages=10)).why_not_shared is None
    monkeypatch.setattr("gputool_core.ring.shm_files.FOLDER", tmp_path / "missing")
    result = run_stress(StressPlan(messages=10))
    assert (failures(result), "No such file" in result.why_not_shared) == ([], True)
