"""Runs a script or a module in this process, as `python` would."""

import runpy
import sys
import traceback
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from gputool_core.errors import GputoolError


def python_program(words: Sequence[str]) -> Callable[[], int]:
    """Check `SCRIPT [ARG...]` or `-m MODULE [ARG...]`. Calling the result gives the exit status."""
    first, *arguments = words
    if first == "-m" and arguments:
        start = partial(runpy.run_module, arguments[0], run_name="__main__", alter_sys=True)
        return partial(_run, start, arguments, Path.cwd())
    if first.startswith("-"):
        raise GputoolError("-m needs a module" if first == "-m" else f"no such option: {first}")
    if not (script := Path(first)).exists():
        raise GputoolError(f"there is no script {first}; for a module, use -m {first}")
    start = partial(runpy.run_path, str(script.absolute()), run_name="__main__")
    return partial(_run, start, list(words), script.resolve().parent)


def _run(start: Callable[[], object], argv: list[str], folder: Path) -> int:
    sys.argv, sys.path[0] = argv, str(folder)
    try:
        start()
    except SystemExit as end:
        if end.code is None or isinstance(end.code, int):
            return end.code or 0
        sys.stderr.write(f"{end.code}\n")
        return 1
    except Exception as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_globals.get("__name__") in (__name__, "runpy"):
            frames = frames.tb_next
        traceback.print_exception(type(error), error, frames)
        return 1
    return 0
