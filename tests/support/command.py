"""Runs the real command in a subprocess, piped or on a terminal."""

import fcntl
import json
import os
import pty
import struct
import subprocess
import sys
import termios
from contextlib import suppress
from dataclasses import dataclass

from support.toolkit import CUDA

COMMAND = [sys.executable, "-m", "gputool"]
# Without cached bytecode, each of hundreds of runs would compile the sources again.
_SETTINGS = (
    "PYTHONDONTWRITEBYTECODE",
    "CUDA_HOME",
    "CUDA_PATH",
    "COLUMNS",
    "LINES",
    "NO_COLOR",
    "FORCE_COLOR",
)


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def environment(**changes):
    """The pinned tools come first, whatever toolkit the machine has."""
    kept = {name: value for name, value in os.environ.items() if name not in _SETTINGS}
    path = f"{CUDA / 'bin'}{os.pathsep}{kept['PATH']}"
    return {**kept, "PATH": path, "PYTHONIOENCODING": "utf-8", **changes}


def gputool(*args, stdin=b"", env=None, cwd=None, has_traceback=False):
    done = subprocess.run(
        [*COMMAND, *map(str, args)],
        input=stdin.encode() if isinstance(stdin, str) else stdin,
        capture_output=True,
        env=environment(**(env or {})),
        cwd=cwd,
        timeout=300,
    )
    outcome = Outcome(done.returncode, done.stdout.decode(errors="replace"), done.stderr.decode())
    assert ("Traceback" in outcome.err) == has_traceback, outcome.err
    assert outcome.status != 70, outcome.err
    return outcome


def gputool_on_terminal(*args, columns=80, env=None):
    """All three streams are one terminal, so everything arrives in `out`."""
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 50, columns, 0, 0))
    process = subprocess.Popen(
        [*COMMAND, *map(str, args)],
        stdin=theirs,
        stdout=theirs,
        stderr=theirs,
        env=environment(TERM="xterm-256color", **(env or {})),
    )
    os.close(theirs)
    screen = b""
    with suppress(OSError):  # Linux reports the end of a terminal's output as an error.
        while chunk := os.read(ours, 65536):
            screen += chunk
    os.close(ours)
    return Outcome(process.wait(), screen.decode().replace("\r\n", "\n"), "")
