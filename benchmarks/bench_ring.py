"""The ring between two processes, beside multiprocessing, faster-fifo, pyzmq, iceoryx2 and C++.

Each process has a core of its own. Runs are interleaved, and a figure is the median of the
ratios within a round: a shared machine's speed can change threefold between rounds.
"""

import asyncio
import multiprocessing
import os
import statistics
import sys
import time
from contextlib import suppress

import ring_transports as transports
from gputool_core.ring import RingBuffer
from harness import Report

ROUNDS = 7
RUN_SECONDS = 0.12
SLEEPING_GAP = 200e-6  # With none, an answer can come before the asker has fallen asleep.
KIB, MIB = 1 << 10, 1 << 20
SIZES = {"64 B": 64, "4 KiB": 4 * KIB, "1 MiB": MIB}
PEERS = {
    "Pipe": transports.pipe,
    "duplex Pipe": transports.socket_pair,
    "Queue": transports.queue,
    "faster-fifo": transports.fifo,
    "pyzmq": transports.zeromq,
    "iceoryx2": transports.iceoryx,
}
CORES = sorted(os.sched_getaffinity(0))
FORK = multiprocessing.get_context("fork")


def in_two_processes(helper, measurer):
    """Return what `measurer` returns. The helper's process lasts until it has."""
    results, finished = FORK.SimpleQueue(), FORK.Event()

    def help_out():
        helper()
        finished.wait()

    def on_core(job, core):
        os.sched_setaffinity(0, {core})
        job()

    jobs = [(help_out, CORES[0]), (lambda: results.put(measurer()), CORES[-1])]
    first, second = (FORK.Process(target=on_core, args=job, daemon=True) for job in jobs)
    first.start()
    second.start()
    second.join()
    if second.exitcode:
        sys.exit("a transport failed")
    finished.set()
    first.join()
    return results.get()


def rate(transport, size, count):
    with transport(size, max(MIB, 8 * size)) as (send, receive):
        message = os.urandom(size)
        return (count - 1) / in_two_processes(lambda: send(message, count), lambda: receive(count))


def compare(report, label, contenders, size, at_least=None, rounds=ROUNDS):
    """Report the first contender's rate over the best of the others'."""
    trial = max(min(20_000, 32 * MIB // size), 64)
    counts = {
        name: max(int(rate(transport, size, trial) * RUN_SECONDS), trial)
        for name, transport in contenders.items()
    }
    table = [
        [rate(transport, size, counts[name]) for name, transport in contenders.items()]
        for _ in range(rounds)
    ]
    medians = zip(contenders, map(statistics.median, zip(*table, strict=True)), strict=True)
    report.figure(
        label,
        statistics.median(ours / max(others) for ours, *others in table),
        at_least=at_least,
        detail=", ".join(f"{name} {value:,.0f}/s" for name, value in medians),
    )


def round_trip(write, read, their_write, their_read, gap, count=600):
    """A gap before each request, longer than any spin, puts the echoing process to sleep."""

    def echo():
        for _ in range(count):
            their_write(their_read())

    def ask():
        message, times = bytes(64), []
        for _ in range(count):
            resume = time.perf_counter() + gap
            while (start := time.perf_counter()) < resume:
                pass
            write(message)
            read()
            times.append(time.perf_counter() - start)
        return statistics.median(times)

    return in_two_processes(echo, ask)


def ring_round_trip(gap, spin_seconds):
    with RingBuffer("there", MIB) as there, RingBuffer("back", MIB) as back:
        if spin_seconds is not None:
            there.spin_seconds = back.spin_seconds = spin_seconds
        return round_trip(there.write, back.read, back.write, there.read, gap)


def pipe_round_trip(gap):
    ours, theirs = multiprocessing.Pipe()
    with ours, theirs:
        return round_trip(
            ours.send_bytes, ours.recv_bytes, theirs.send_bytes, theirs.recv_bytes, gap
        )


def idle_percent(wait, seconds=3):
    with RingBuffer("idle", MIB) as ring:
        for timeout in (0.01, seconds):  # The first pays for imports.
            start = time.process_time()
            with suppress(TimeoutError):
                wait(ring, timeout)
        return 100 * (time.process_time() - start) / seconds


def main():
    report = Report("Ring buffer, two processes")
    for (name, size), target in zip(SIZES.items(), (3, 4, 0.9), strict=True):
        contenders = {"ring": transports.ring, **PEERS}
        compare(report, f"write and read, {name} / the best peer", contenders, size, target)
    contenders = {"batches": transports.ring_batches, "singly": transports.ring}
    compare(report, "write_many and read_many, 64 B / one at a time", contenders, 64)
    for name, size in SIZES.items():
        contenders = {"numba": transports.compiled, "C++": transports.cpp}
        compare(report, f"compiled loop, {name} / C++ -O3", contenders, size, 0.8, 9 * ROUNDS)

    for label, gap, spin in (
        ("to a sleeping peer", SLEEPING_GAP, None),
        ("both asleep, spinning turned off", SLEEPING_GAP, 0),
        ("back to back", 0, None),
        ("back to back, spinning turned off", 0, 0),
    ):
        table = [(pipe_round_trip(gap), ring_round_trip(gap, spin)) for _ in range(3 * ROUNDS)]
        pipe, ring = map(statistics.median, zip(*table, strict=True))
        report.figure(
            f"Pipe's round trip / ours, {label}",
            statistics.median(theirs / ours for theirs, ours in table),
            at_least=1,
            detail=f"ring {ring * 1e6:.1f} us, Pipe {pipe * 1e6:.1f} us",
        )

    waits = {
        "read": RingBuffer.read,
        "read_async": lambda ring, timeout: asyncio.run(ring.read_async(timeout)),
    }
    for name, wait in waits.items():
        report.figure(f"idle {name}, % of a core", idle_percent(wait), at_most=0.5)
    report.finish()


if __name__ == "__main__":
    main()
