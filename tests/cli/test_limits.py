"""Hostile input ends with an answer or a clear refusal, under a cap on memory and CPU time."""

import resource
import subprocess

import pytest

from support.command import COMMAND, environment
from support.hostile import CASES

MEMORY_CAP = 2 << 30
CPU_SECONDS_CAP = 60  # A guard against a hang, not a target.


def cap():
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS_CAP, CPU_SECONDS_CAP))


@pytest.mark.parametrize("case", CASES)
def test_hostile_input_ends_under_a_cap(case):
    words, make, status, phrase = CASES[case]
    data = make()
    done = subprocess.run(
        [*COMMAND, *map(str, words)],
        input=data.encode() if isinstance(data, str) else data,
        capture_output=True,
        env=environment(),
        preexec_fn=cap,
    )
    assert done.returncode == status, done.stderr[:500]
    assert phrase.encode() in (done.stderr if status else done.stdout)
