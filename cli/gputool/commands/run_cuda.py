"""`gputool run-cuda`: run a command with an emulated GPU behind the CUDA libraries."""

import signal
import sys
from contextlib import redirect_stdout
from typing import Annotated

import typer

from gputool.terminal.options import Format, Text, text_option
from gputool.terminal.run_options import (
    Coverage,
    Html,
    NoRaces,
    Sarif,
    Seed,
    Strict,
    Suppress,
    Timeout,
    read_policy,
)
from gputool_core.errors import GputoolError

EXAMPLES = (
    "gputool run-cuda ./test",
    "gputool run-cuda sh -c 'nvcc samples/double_buffer.cu && ./a.out'",
    "gputool run-cuda --arch B200 --sarif kernels.sarif ctest --test-dir build",
)
# All that follows the command is the command's own.
CONTEXT_SETTINGS = {"allow_interspersed_args": False}


def run_cuda(
    command: Annotated[
        list[str], typer.Argument(metavar="COMMAND", help="A program, and then its arguments.")
    ],
    arch: Annotated[Text, text_option("GPU", "The GPU to emulate. Default: H100.")] = None,
    no_races: NoRaces = False,
    seed: Seed = None,
    timeout: Timeout = None,
    strict: Strict = False,
    suppress: Suppress = None,
    report: Annotated[Text, text_option("FILE.json", "Write the summary there.")] = None,
    sarif: Sarif = None,
    coverage: Coverage = None,
    html: Html = None,
    save_launches: Annotated[
        Text, text_option("FILE.toml", "Write each kernel's launch, for `occupancy --launches`.")
    ] = None,
) -> int:
    """Run an unchanged CUDA program on the CPU, and find its bugs.

    The command and its children get an emulated GPU. A program needs PTX and the shared CUDA
    runtime, which a build that runs under this command gets by itself. The summary goes to stderr.
    The exit status is 1 if there was an error, 2 if something was not emulated or no kernel ran,
    and otherwise the program's.
    """
    if sys.platform != "linux":
        raise GputoolError("run-cuda works only on Linux")

    from gputool.terminal.progress import progress_bar
    from gputool.views.report import show_report
    from gputool.views.run.cuda import cuda_report
    from gputool.views.run.files import ReportFiles
    from gputool_core.cuda_runs.run import run_command
    from gputool_core.cuda_runs.session import new_session
    from gputool_core.occupancy_check.launch_file import launches_text

    policy = read_policy(strict, suppress)
    session = new_session(arch, races=not no_races, seed=seed, timeout=timeout, policy=policy)
    session.progress_bar, session.wants_coverage = progress_bar, bool(coverage)
    outputs = {"report": report, "sarif": sarif, "coverage": coverage, "html": html}
    inputs = [name for name in (*command, suppress) if name]
    files = ReportFiles(**outputs, launches=save_launches, inputs=inputs)
    # Ctrl-C reaches the program too, and is its to handle. Unlike SIG_IGN, this is not inherited.
    on_interrupt = signal.signal(signal.SIGINT, lambda *_: None)
    try:
        status = run_command(command, session)
    except SystemExit as ending:  # As by `timeout`. What was found until then is worth showing.
        status = int(ending.code or 0)
    finally:
        signal.signal(signal.SIGINT, on_interrupt)
    shown = cuda_report(session, command, status)
    with redirect_stdout(sys.stderr):
        show_report(shown, Format.TABLE)
    launches = {symbol: request for symbol, (request, _) in session.launches.items()}
    files.write(session.summary, shown, launches=launches_text(launches))
    return session.summary.exit_status(status)
