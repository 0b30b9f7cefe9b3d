"""`gputool run-triton`: run a Python program with every Triton launch emulated."""

from typing import Annotated, Literal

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

EXAMPLES = (
    "gputool run-triton samples/triton_add.py",
    "gputool run-triton --arch B200 --autotune first --sarif kernels.sarif -m pytest tests/",
)
# All that follows the script or the module is the program's own.
CONTEXT_SETTINGS = {"allow_interspersed_args": False, "ignore_unknown_options": True}


def run_triton(
    program: Annotated[
        list[str],
        typer.Argument(metavar="PROGRAM", help="SCRIPT or -m MODULE, and then its arguments."),
    ],
    arch: Annotated[Text, text_option("GPU", "The GPU to emulate. Default: H100.")] = None,
    autotune: Annotated[
        Literal["all", "first"],
        typer.Option(help="Check every configuration of an autotuned kernel, or only the first."),
    ] = "all",
    no_races: NoRaces = False,
    seed: Seed = None,
    timeout: Timeout = None,
    strict: Strict = False,
    suppress: Suppress = None,
    report: Annotated[Text, text_option("FILE.json", "Write every launch there.")] = None,
    sarif: Sarif = None,
    coverage: Coverage = None,
    html: Html = None,
) -> int:
    """Run a Triton or PyTorch program on the CPU, and find its kernels' bugs.

    `cuda` is an emulated GPU, in the program and its children. Triton compiles each kernel for it,
    and the PTX runs as under `gputool run`. The exit status is 1 if a launch had an error, 2 if
    something was not emulated or no kernel ran, and otherwise the program's.
    """
    from gputool.terminal.python_program import check_program, run_program, temporary_journal
    from gputool.views.report import show_report
    from gputool.views.run.files import ReportFiles
    from gputool.views.run.triton import triton_report
    from gputool_core.emulator.report.summary import Summary
    from gputool_core.triton_runs.hooks import DEFAULT_GPU, check_triton
    from gputool_core.triton_runs.journal import settings_for

    check_program(program)
    policy = read_policy(strict, suppress)
    settings = settings_for(arch or DEFAULT_GPU, not no_races, seed, timeout, autotune, policy)
    inputs = [name for name in (program[0], suppress) if name]
    files = ReportFiles(report=report, sarif=sarif, coverage=coverage, html=html, inputs=inputs)
    check_triton()
    summary = Summary(policy)
    with temporary_journal(settings) as journal:
        program_status = run_program(program, journal)
        launches = [launch for launch in journal.read_into(summary) if report]
    shown = triton_report(summary, launches, settings.device, program)
    show_report(shown, Format.TABLE)
    files.write(summary, shown)
    return summary.exit_status(program_status)
