"""Finds NVIDIA's assembler and disassembler, and runs them, with a time limit."""

import os
import re
import shutil
import signal
import subprocess
import threading
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from importlib.util import find_spec
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from gputool_core.errors import option
from gputool_core.resources.errors import PtxasError

HOW_TO_GET_PTXAS = "put a CUDA toolkit's ptxas on PATH"

_VERSION_SECONDS = 30
POLL_SECONDS = 0.1
_PACKAGED_TOOLS = (
    ("nvidia", "cu[0-9]*/bin"),  # CUDA 13 and its successors.
    ("nvidia", "cuda_nvcc/bin"),  # CUDA 12.
    ("triton", "backends/nvidia/bin"),
)


class Ptxas(NamedTuple):
    path: str
    version: str
    arguments: tuple[str, ...] = ()


class Finished(NamedTuple):
    status: int | None  # None if it was stopped.
    output: str
    cubin: bytes = b""


class PtxasFinder:
    """The assemblers on this machine. Each is asked its version only when it is first needed."""

    def __init__(
        self,
        given: str | os.PathLike[str] | None,
        arguments: Sequence[str],
        preferred: Collection[str],
    ) -> None:
        """`given` is the user's own choice, and `preferred` the versions that made a baseline."""
        self._given, self._arguments, self._preferred = given, tuple(arguments), preferred
        self._lock = threading.Lock()
        self.identified: dict[str, Ptxas] = {}

    def tiers(self) -> Iterator[Iterator[Ptxas]]:
        """Groups of assemblers, best first. Any of a group is better than all of the next."""
        if self._given is not None:
            given = Path(self._given)
            program = given / "ptxas" if given.is_dir() else os.fspath(self._given)
            if not (found := shutil.which(program)):
                raise PtxasError("there is no program here to run as ptxas", os.fspath(given))
            yield iter([self._identify(found)])
        if self._preferred:
            installed = map(self._identify, find_tools("ptxas"))
            yield (ptxas for ptxas in installed if ptxas.version in self._preferred)
        yield map(self._identify, find_tools("ptxas"))

    def first(self) -> Ptxas | None:
        return next(chain.from_iterable(self.tiers()), None)

    def _identify(self, path: str) -> Ptxas:
        with self._lock:
            if path not in self.identified:
                printed = run([path, "--version"], _VERSION_SECONDS).output
                if not (version := re.search(r"\bV(\d+(?:\.\d+)+)", printed)):
                    raise PtxasError(
                        "this does not answer --version as ptxas does; name a working one with "
                        f"{option('ptxas')}, or use {option('registers_from', 'estimate')}",
                        path,
                    )
                self.identified[path] = Ptxas(path, version[1], self._arguments)
            return self.identified[path]


def find_tools(name: str) -> Iterator[str]:
    """Yield the paths of a CUDA tool: the user's own, then NVIDIA's wheels', then Triton's."""
    seen = set()
    for found in filter(None, map(shutil.which, _usual_places(name))):
        if (real := os.path.realpath(found)) not in seen:
            seen.add(real)
            yield found


def _usual_places(name: str) -> Iterator[str]:
    yield name
    for variable in ("CUDA_HOME", "CUDA_PATH"):
        if home := os.environ.get(variable):
            yield str(Path(home, "bin", name))
    for package, pattern in _PACKAGED_TOOLS:
        spec = find_spec(package)
        for folder in (spec and spec.submodule_search_locations) or ():
            yield from map(str, sorted(Path(folder).glob(f"{pattern}/{name}*"), reverse=True))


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
