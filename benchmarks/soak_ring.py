"""A soak: 1,000 kills and 100 million messages, with nothing lost, hung or leaked.

It takes a few minutes. The first argument scales it, and the second is the first seed.
"""

import gc
import itertools
import os
import sys
from collections import Counter
from pathlib import Path

from gputool_core.ring import RingBuffer
from gputool_core.ring.shm_files import path_of
from gputool_core.ringbuf_stress.plan import StressPlan
from gputool_core.ringbuf_stress.supervisor import run_stress
from harness import Report

SCALE = float(sys.argv[1]) if len(sys.argv) > 1 else 1
FIRST_SEED = int(sys.argv[2]) if len(sys.argv) > 2 else 0
KILLS, MESSAGES = int(1000 * SCALE), int(100_000_000 * SCALE)
NAME = f"soak-{os.getpid()}"
MIXES = (
    {"message_sizes": (8, 128)},
    {"message_sizes": (8, 2000), "size": 4096, "wait": "sleep"},
    {"message_sizes": (16, 256), "producers": 3},
    {"message_sizes": (8, 300_000), "api": "python"},
    {"message_sizes": (8, 512), "api": "batches", "producers": 2},
)


def resident_mib():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


def held():
    """What a leak would add to: descriptors, mappings of rings, children and files."""
    maps = Path("/proc/self/maps").read_text()
    return (
        len(list(Path("/proc/self/fd").iterdir()))
        + maps.count("/dev/shm/")
        + maps.count("gputool-ring")
        + len(Path(f"/proc/self/task/{os.getpid()}/children").read_text().split())
        + path_of(NAME).exists()
    )


def growth_under_python_calls(rounds):
    """The built-ins count references by hand, so run each of them many times."""
    with RingBuffer("flat", 1 << 16) as ring:
        for count in (1000, rounds):
            before = resident_mib()
            for _ in range(count):
                ring.write(bytearray(100))
                ring.write_many([bytearray(100)] * 3)
                ring.read()
                ring.read_many(8)
                ring.try_read()
        return resident_mib() - before


def main():
    report = Report("Ring buffer soak")
    growth = growth_under_python_calls(int(2_000_000 * SCALE))
    totals, failures, slowest_notice = Counter(), [], 0
    held_before, resident_before = held(), None
    runs = itertools.cycle(itertools.product(MIXES, ("kill-producer", "kill-consumer")))
    for seed, (mix, fault) in enumerate(runs, FIRST_SEED):
        if totals["kills"] >= KILLS and totals["messages"] >= MESSAGES:
            break
        outcome = run_stress(StressPlan(duration=2, seed=seed, fault=fault, name=NAME, **mix))
        totals.update(kills=outcome.faults_injected, messages=outcome.received)
        failures += [f"{outcome.plan}: {failure}" for failure in outcome.checks()]
        slowest_notice = max(slowest_notice, outcome.slowest_notice_ns or 0)
        if seed == FIRST_SEED + 2 * len(MIXES) - 1:  # Every kernel has been loaded by now.
            resident_before = resident_mib()

    report.figure("kills", totals["kills"], at_least=KILLS)
    report.figure("millions of messages", totals["messages"] / 1e6, at_least=MESSAGES / 1e6)
    report.figure("failures: any defect, error or hang", len(failures), at_most=0)
    report.figure("the slowest PeerDead, ms after the kill", slowest_notice / 1e6, at_most=200)
    report.figure("descriptors, mappings, children and files left", held() - held_before, at_most=0)
    report.figure("growth under Python reads and writes, MiB", growth, at_most=1)
    if resident_before:
        report.figure("growth of the supervisor, MiB", resident_mib() - resident_before, at_most=4)
    print(*failures, sep="\n", end="\n" * bool(failures))
    report.finish()


if __name__ == "__main__":
    main()
