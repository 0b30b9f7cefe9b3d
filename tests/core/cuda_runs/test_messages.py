"""Seeded calls with wrong arguments, and messages that no stub sends. None may be a bug here."""

import os
import socket
import subprocess
import sys
import tempfile

import pytest

from gputool_core.cuda_runs.protocol import HELLO, REQUEST, WORD, Command, Hello
from gputool_core.cuda_runs.server import Server
from gputool_core.cuda_runs.session import new_session
from gputool_core.cuda_runs.stand_ins.exports import EXPORTS
from support import ROOT
from support.cuda_programs import findings_of

COUNT_DEVICES = next(n for n, export in enumerate(EXPORTS) if export.name == "cudaGetDeviceCount")


@pytest.mark.parametrize("seed", range(3))
def test_seeded_calls_under_a_cap_on_memory_and_time(seed):
    limits = 'ulimit -v 6000000; ulimit -t 200; exec "$@"'
    command = [
        "sh",
        "-c",
        limits,
        "sh",
        sys.executable,
        "-m",
        "fuzz.cuda_calls",
        str(seed),
        "8000",
    ]
    done = subprocess.run(command, cwd=ROOT / "tests", capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    succeeded, served = map(int, done.stdout.split())
    assert succeeded > 0.7 * served  # So the calls get past their first checks.


@pytest.fixture
def server():
    with Server(new_session()) as running:
        yield running


def connect(server):
    connection = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    connection.settimeout(60)
    connection.connect(f"\0{server.name}")
    return connection


def introduce(server):
    """The lifeline and the cookie of a process whose memory is a file."""
    lifeline = connect(server)
    with tempfile.TemporaryFile() as memory:
        socket.send_fds(lifeline, [HELLO.pack(Hello.NEW_PROCESS, 0)], [memory.fileno()] * 2)
    return lifeline, WORD.unpack(lifeline.recv(8))[0]


@pytest.mark.parametrize(
    "hello",
    [b"x", bytes(17), HELLO.pack(7, 0), HELLO.pack(Hello.NEW_PROCESS, 0), HELLO.pack(1, 998)],
)
def test_a_wrong_greeting_is_dropped_and_the_server_goes_on(server, hello):
    with connect(server) as connection:
        connection.send(hello)
        assert connection.recv(64) == b""
    lifeline, cookie = introduce(server)
    with lifeline, connect(server) as thread:
        thread.send(HELLO.pack(Hello.NEW_THREAD, cookie))
        thread.send(REQUEST.pack(COUNT_DEVICES, 64, *[0] * 23, b""))
        assert HELLO.unpack(thread.recv(64)[:16]) == (Command.RETURN, 0)


@pytest.mark.parametrize("request_", [b"x", bytes(5000), REQUEST.pack(2**40, *[0] * 24, b"")])
def test_a_wrong_request_leaves_the_run_undecided(server, request_):
    lifeline, cookie = introduce(server)
    with lifeline, connect(server) as thread:
        thread.send(HELLO.pack(Hello.NEW_THREAD, cookie))
        thread.send(request_)
        assert thread.recv(64) == b""
    assert [finding.status for finding in findings_of(server.session)] == ["undecided"]


def test_another_users_process_is_not_served(server, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    with connect(server) as connection:
        assert connection.recv(64) == b""
