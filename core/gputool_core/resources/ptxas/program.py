"""Finds NVIDIA's assembler and runs it, with a time limit."""

import os
import re
import shutil
import signal
import subprocess
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from gputool_core.errors import option
from gputool_core.resources.errors import PtxasError

HOW_TO_GET_PTXAS = "put ptxas on PATH, or install gputool with its `ptxas` extra"

_VERSION_SECONDS = 30
POLL_SECONDS = 0.1


class Ptxas(NamedTuple):
    path: str
    version: str
    arguments: tuple[str, ...] = ()


class Finished(NamedTuple):
    status: int | None  # None if it was stopped.
    output: str
    cubin: bytes = b""


def find_ptxas(path: str | os.PathLike[str] | None, arguments: Sequence[str] = ()) -> Ptxas | None:
    """Take `path` if given, else look on PATH, under CUDA_HOME, then in NVIDIA's wheel."""
    if path is not None:
        given = Path(path)
        found = shutil.which(given / "ptxas" if given.is_dir() else os.fspath(path))
        if not found:
            raise PtxasError("there is no program here to run as ptxas", os.fspath(path))
    else:
        found = next(filter(None, map(shutil.which, _usual_places())), None)
    if not found:
        return None
    version = re.search(r"\bV(\d+(?:\.\d+)+)", run([found, "--version"], _VERSION_SECONDS).output)
    if not version:
        raise PtxasError(
            "this does not answer --version as ptxas does; name a working one with "
            f"{option('ptxas')}, or use {option('registers_from', 'estimate')}",
            found,
        )
    return Ptxas(found, version[1], tuple(arguments))


def _usual_places() -> Iterator[str]:
    yield "ptxas"
    for variable in ("CUDA_HOME", "CUDA_PATH"):
        if home := os.environ.get(variable):
            yield str(Path(home, "bin", "ptxas"))
    wheels = find_spec("nvidia")
    for folder in (wheels and wheels.submodule_search_locations) or ():
        # cu13 and its successors, then CUDA 12's cuda_nvcc.
        for pattern in ("cu[0-9]*/bin/ptxas*", "cuda_nvcc/bin/ptxas*"):
            yield from map(str, sorted(Path(folder).glob(pattern), reverse=True))


def run(command: Sequence[str], seconds: float, stop: threading.Event | None = None) -> Finished:
    """Run a program until it ends, `seconds` pass or `stop` is set. Nothing is left running."""
    deadline = time.monotonic() + seconds
    try:
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,  # So that a wrapper script's children can be ended with it.
        )
    except (OSError, ValueError) as error:
        raise PtxasError(f"cannot run it: {error}", command[0]) from error
    with process:
        try:
            while time.monotonic() < deadline and not (stop and stop.is_set()):
                with suppress(subprocess.TimeoutExpired):
                    output = process.communicate(timeout=POLL_SECONDS)[0]
                    return Finished(process.returncode, output.decode(errors="replace"))
            return Finished(None, "")
        finally:
            if process.returncode is None:
                _kill(process)


def _kill(process: subprocess.Popen[bytes]) -> None:
    if hasattr(os, "killpg"):
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    process.kill()
