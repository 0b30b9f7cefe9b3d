"""A progress bar on stderr, drawn only on a terminal and only once the work proves slow."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from gputool.terminal.output import make_console, printable

_QUIET_SECONDS = 0.3


@contextmanager
def progress_bar(description: str) -> Iterator[Callable[[int, int], None]]:
    """Yield a function to call with the work done and the work in all."""
    if not sys.stderr.isatty():
        yield lambda done, total: None
        return

    from rich import progress

    bar = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        console=make_console(sys.stderr),
        transient=True,
        redirect_stdout=False,
    )
    task = bar.add_task(printable(description), total=None)
    starter = threading.Timer(_QUIET_SECONDS, bar.start)
    starter.start()
    try:
        yield lambda done, total: bar.update(task, completed=done, total=total)
    finally:
        starter.cancel()
        starter.join()
        if bar.live.is_started:
            bar.stop()
