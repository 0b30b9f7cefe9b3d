"""Hostile input ends with an answer or a clear refusal, under a cap on memory and CPU time."""

import resource
import subprocess

import pytest

from gputool_core.text import LARGEST_TEXT
from support.command import COMMAND, environment, gputool
from support.hostile import CASES, compiled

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


def test_a_long_log_in_a_folder_is_not_passed_over(tmp_path):
    (tmp_path / "build.log").write_text(("." * 999 + "\n") * 70_000 + compiled("late"))
    assert "late on sm_90" in gputool("occupancy", tmp_path).out


@pytest.mark.parametrize("command", ["occupancy", "inspect-segments"])
def test_text_over_the_limit_is_refused_unread(command, tmp_path):
    with (tmp_path / "sparse.ptx").open("wb") as file:
        file.write(b".version 8.0\n" + b" " * 70_000)
        file.truncate(LARGEST_TEXT + 1)
    outcome = gputool(command, tmp_path / "sparse.ptx")
    assert outcome.status == 2
    assert "read up to 1024 MiB" in outcome.err
