import json
import os
import re
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from gputool import app
from gputool_core.ring import PeerClosed, RingBuffer
from support import ROOT
from support.command import COMMAND, environment, gputool, gputool_on_terminal
from support.ring import LONG, eventually, file_of, stress_message, unique_name

DEFECTS = ["lost", "duplicated", "reordered", "corrupt", "missed_wakeups"]
PATIENT = 3 * LONG  # A cold start compiles.


@contextmanager
def started(*args):
    command = [*COMMAND, "ringbuf-stress", *map(str, args)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=environment(), start_new_session=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def verdict(process):
    out, _ = process.communicate(timeout=PATIENT)
    return process.returncode, json.loads(out)


def test_json_has_the_counts_the_speed_and_the_latencies():
    outcome = gputool("ringbuf-stress", "--messages", 20000, "--seed", 7, "--json")
    result = outcome.json
    assert (outcome.status, outcome.err, result["passed"], result["seed"]) == (0, "", True, 7)
    assert [result[name] for name in ["sent", "received", *DEFECTS]] == [20000] * 2 + [0] * 5
    assert result["bytes_per_second"] == pytest.approx(64 * result["messages_per_second"])
    assert list(result["latency_ns"]) == ["p50", "p99", "p999", "max"]
    assert sorted(result["latency_ns"].values()) == list(result["latency_ns"].values())
    assert sum(bucket["count"] for bucket in result["histogram"]) == 20000
    assert result["pinning"] == ("none" if result["pinning_reason"] else "locked")


def test_a_terminal_gets_progress_and_a_report_that_fits():
    outcome = gputool_on_terminal("ringbuf-stress", "--duration", 0.5, "--fault", "slow-consumer")
    progress, _, report = re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", outcome.out).rpartition("ring  ")
    assert outcome.status == 0
    assert "Writing and checking" in progress
    assert all(word in report for word in ["Missed wake-ups", "p99.9", "█", "Passed"])
    assert max(map(len, report.splitlines())) <= 80


def test_the_emulated_kernel_needs_no_compiler_and_says_that_it_is_no_gpu(monkeypatch):
    monkeypatch.setenv("PATH", "")
    flags = ["--mode", "emulated-kernel", "--messages", 200, "--size", "1K"]
    outcome = gputool("ringbuf-stress", *flags)
    assert outcome.status == 0
    assert "says nothing of a GPU's" in " ".join(outcome.out.split())
    result = gputool("ringbuf-stress", *flags, "--json").json
    assert (result["passed"], result["received"], result["mode"]) == (True, 200, flags[1])
    assert result["kernel_instructions"] > 200 * 64


def test_gates_fail_the_run_and_say_why():
    gates = ["--min-rate", "1e12", "--max-p99", "0.001"]
    outcome = gputool("ringbuf-stress", "--messages", 100, *gates, "--json")
    assert (outcome.status, outcome.json["passed"], outcome.json["lost"]) == (1, False, 0)
    assert "--min-rate asks for 1,000,000,000,000" in outcome.err
    assert "--max-p99 allows 0.001" in outcome.err


def test_as_consumer_it_catches_each_fault_of_the_users_producer():
    order = [0, 1, 3, 4, 4, 6, 5, 7, 8, 9]
    messages = [stress_message(number, 20 + number, seed=5) for number in order]
    messages[8] = messages[8][:-1] + bytes([messages[8][-1] ^ 0x80])
    name = unique_name()
    with started("--name", name, "--role", "consumer", "--seed", 5, "--json") as process:
        eventually(file_of(name).exists)
        with RingBuffer.attach(name) as theirs:
            theirs.write_many(messages, PATIENT)
        status, result = verdict(process)
    assert (status, result["sent"], result["received"]) == (1, 10, 10)
    assert [result[name] for name in DEFECTS] == [1, 1, 1, 1, 0]
    assert not file_of(name).exists()


def test_as_producer_it_sends_the_documented_messages_to_the_users_ring():
    with RingBuffer(unique_name(), 4096, shared=True) as ring:
        flags = ["--role", "producer", "--messages", 300, "--message-size", "8-99", "--json"]
        with started("--name", ring.kernel_id, *flags) as process:
            messages = [ring.read(PATIENT) for _ in range(300)]
            status, result = verdict(process)
        with pytest.raises(PeerClosed):
            ring.read()
    assert (status, result["received"], result["corrupt"], result["size"]) == (0, 300, None, 4096)
    for number, message in enumerate(messages):
        expected = stress_message(number, len(message))
        if len(message) >= 16:  # The time differs.
            message = message[:8] + expected[8:16] + message[16:]
        assert message == expected
    assert len(set(map(len, messages))) > 50


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


@pytest.mark.parametrize(
    ("number", "status"),
    [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGHUP, 129), (signal.SIGKILL, -9)],
)
def test_an_interrupted_run_leaves_no_process_or_file(number, status):
    name = unique_name()
    with started("--name", name, "--duration", 600, "--fault", "pause") as process:
        eventually(file_of(name).exists)
        with RingBuffer.attach(name) as observer:
            eventually(lambda: observer.stats().total_reads)
            children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
            (os.killpg if number == signal.SIGINT else os.kill)(process.pid, number)
            assert process.communicate(timeout=LONG) == (b"", b"")
            eventually(lambda: not any(map(is_alive, children)))
            assert file_of(name).exists() == (number == signal.SIGKILL)
    assert (process.returncode, len(children)) == (status, 2)
    eventually(lambda: not file_of(name).exists())


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        ("--size 1T", "2 GiB"),
        ("--size 4K --message-size 16-4K", "limit is 2,040"),
        ("--message-size 9M", "limit is 8,388,600"),
        ("--name n --role producer --size 64", "limit is 24"),
        ("--message-size 4", "8 or more"),
        ("--message-size 99-16", "backwards"),
        ("--message-size 16-", "write it as"),
        ("--messages 5 --duration 1", "not both"),
        ("--duration 0", "more than 0"),
        ("--min-rate nan", "not a number"),
        ("--producers 65", "1 to 64"),
        ("--role producer", "needs --name"),
        ("--mode threads --fault kill-producer", "--mode processes"),
        ("--mode asyncio --api compiled", "--api python"),
        ("--name n --role producer --fault kill-consumer", "leaves to you"),
        ("--name n --role producer --max-p99 5", "measured at the consumer"),
    ],
)
def test_an_impossible_run_is_refused_with_the_reason(capsys, flags, reason):
    assert app.run(["ringbuf-stress", *flags.split()]) == 2
    assert reason in capsys.readouterr().err


ODD = "[red]é:x:\x1b[31m\n\u202e"
ODD_SPELLED = r"[red]é:x:\x1b[31m\n\u202e"


@pytest.mark.parametrize("flag", ["--name", "--size", "--message-size", "--duration", "--mode"])
def test_users_text_stays_text_in_an_error(capsys, flag):
    assert app.run(["ringbuf-stress", flag, ODD * 9]) == 2
    assert ODD_SPELLED in capsys.readouterr().err


def test_a_rings_name_stays_text_on_a_terminal():
    name = unique_name() + ODD
    with RingBuffer(name, 4096, shared=True) as ring:
        with ring.duplicate() as producer:
            producer.write(stress_message(0))
        flags = ["ringbuf-stress", "--name", name, "--role", "consumer"]
        passed = gputool_on_terminal(*flags, columns=160)
        ring.try_read()
        refused = gputool_on_terminal(*flags, columns=160)
    assert (passed.status, refused.status) == (0, 2)
    assert f"{ODD_SPELLED}' is ready" in passed.out
    assert f"{ODD_SPELLED}' has a consumer already" in refused.out


def test_elsewhere_than_linux_it_says_so():
    script = (
        "import sys, asyncio, zoneinfo, numba, gputool.app as app; "
        "sys.platform = 'darwin'; sys.modules['fcntl'] = None; app.main()"
    )
    done = subprocess.run([sys.executable, "-c", script, "ringbuf-stress"], capture_output=True)
    assert (done.returncode, done.stderr.count(b"\n")) == (2, 1)
    assert b"needs 64-bit Linux" in done.stderr


def test_with_numba_turned_off_it_says_so():
    outcome = gputool("ringbuf-stress", env={"NUMBA_DISABLE_JIT": "1"})
    assert (outcome.status, "unset NUMBA_DISABLE_JIT" in outcome.err) == (2, True)


def test_the_manuals_python_examples_run():
    page = (ROOT / "docs" / "ring-buffer.md").read_text().replace('"feed"', repr(unique_name()))
    examples = re.findall(r"```python\n(.*?)```", page, re.S)
    assert len(examples) >= 3
    scope = {}
    for example in examples:
        exec(example, scope)
