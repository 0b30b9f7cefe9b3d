"""`gputool run-triton`: run a Python program with every Triton launch emulated."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from gputool.terminal.options import Format, Text, amount_option, count_option, text_option
from gputool.terminal.output import json_text, save_text

EXAMPLES = (
    "gputool run-triton samples/triton_add.py",
    "gputool run-triton --arch B200 --report launches.json -m pytest tests/",
)
# All that follows the script or the module is the program's own.
CONTEXT_SETTINGS = {"allow_interspersed_args": False, "ignore_unknown_options": True}


def run_triton(
    program: Annotated[
        list[str],
        typer.Argument(metavar="PROGRAM", help="SCRIPT or -m MODULE, and then its arguments."),
    ],
    arch: Annotated[Text, text_option("GPU", "What Triton compiles for. Default: H100.")] = None,
    no_races: Annotated[bool, typer.Option("--no-races", help="Do not look for races.")] = False,
    seed: Annotated[int | None, count_option("Picks the schedule. Default: 0.", lowest=0)] = None,
    timeout: Annotated[
        float | None, amount_option("SECONDS", "For each launch. Default: 600.")
    ] = None,
    report: Annotated[Text, text_option("FILE.json", "Write every launch there.")] = None,
) -> int:
    """Run a Triton program on the CPU, and find its kernels' bugs.

    Triton compiles each kernel for the named GPU, and its PTX runs as under `gputool run`, on CPU
    tensors. The exit status is 1 if a launch had an error, and otherwise the program's.
    """
    from gputool.terminal.python_program import python_program
    from gputool.views.report import show_report
    from gputool.views.run.triton import REPORT_FILE, launches_record, triton_report
    from gputool_core.emulator.run import DEFAULT_TIMEOUT
    from gputool_core.files import check_output
    from gputool_core.triton_runs.hooks import DEFAULT_GPU, emulate_triton

    run_program = python_program(program)
    output = Path(report).absolute() if report else None  # The program may change folder.
    if output:
        check_output(output, kind=REPORT_FILE)
    with emulate_triton(
        arch or DEFAULT_GPU,
        races=not no_races,
        seed=seed or 0,
        timeout=DEFAULT_TIMEOUT if timeout is None else timeout,
        on_launch=lambda launch: sys.stdout.writelines(launch.result.output),
    ) as emulation:
        program_status = run_program()
    status = show_report(triton_report(emulation), Format.TABLE)
    if output:
        save_text(output, json_text(launches_record(emulation)), kind=REPORT_FILE)
    return status or program_status
