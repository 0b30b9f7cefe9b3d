"""Runs a Python program, with Triton emulated in it and in every Python process that it starts."""

import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from gputool.terminal.options import as_flag
from gputool.terminal.output import KernelOutput
from gputool_core.errors import GputoolError, options_spelled_by
from gputool_core.triton_runs.hooks import emulating
from gputool_core.triton_runs.journal import Journal, JournalledEmulation, Settings

JOURNAL_VARIABLE = "GPUTOOL_TRITON_JOURNAL"
_STARTUP = Path(__file__).with_name("startup")  # Python runs the `sitecustomize` there.


def check_program(words: Sequence[str]) -> None:
    """Raise unless the words are `SCRIPT [ARG...]` or `-m MODULE [ARG...]`."""
    first, *arguments = words
    if first == "-m" and arguments:
        return
    if first.startswith("-"):
        raise GputoolError("-m needs a module" if first == "-m" else f"no such option: {first}")
    if not Path(first).exists():
        raise GputoolError(f"there is no script {first}; for a module, use -m {first}")


@contextmanager
def temporary_journal(settings: Settings) -> Iterator[Journal]:
    with TemporaryDirectory(prefix="gputool-") as folder:
        yield Journal.create(Path(folder, "journal"), settings)


def variables_for_children(journal: Journal) -> dict[str, str]:
    paths = [str(_STARTUP), *filter(None, [os.environ.get("PYTHONPATH")])]
    return {JOURNAL_VARIABLE: str(journal.path), "PYTHONPATH": os.pathsep.join(paths)}


def run_program(words: Sequence[str], journal: Journal) -> int:
    """Return its exit status, as a shell would."""
    environment = os.environ | variables_for_children(journal)
    # Ctrl-C reaches the program too, and is its to handle. Unlike SIG_IGN, this is not inherited.
    on_interrupt = signal.signal(signal.SIGINT, lambda *_: None)
    try:
        with subprocess.Popen(
            [sys.executable, *words], env=environment, close_fds=False
        ) as program:
            try:
                status = program.wait()
            finally:
                program.terminate()  # If gputool itself is being ended.
    finally:
        signal.signal(signal.SIGINT, on_interrupt)
    return status if status >= 0 else 128 - status


@contextmanager
def emulating_for(journal: Journal) -> Iterator[JournalledEmulation]:
    emulation = JournalledEmulation(**journal.settings._asdict(), journal=journal)
    # pytest replaces `sys.stdout` for each test.
    emulation.on_launch = lambda launch: KernelOutput(sys.stdout).write(launch.result.output)
    with emulating(emulation):
        yield emulation


_until_exit = ExitStack()


def emulate_this_process() -> None:
    """A process of the program calls this when it first imports Triton or torch."""
    _until_exit.enter_context(options_spelled_by(as_flag))
    _until_exit.enter_context(emulating_for(Journal(Path(os.environ[JOURNAL_VARIABLE]))))
