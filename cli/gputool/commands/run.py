"""`gputool run`: run a PTX kernel on the CPU, and find its bugs."""

import shlex
import sys
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

import typer

from gputool.terminal import options, run_options
from gputool.terminal.inputs import named_or_piped
from gputool.terminal.options import (
    Count,
    Text,
    Texts,
    amount_option,
    count_option,
    parse_shape,
    size_option,
    text_option,
)
from gputool.terminal.progress import progress_bar
from gputool.terminal.status import ExitStatus
from gputool_core.errors import GputoolError

if TYPE_CHECKING:
    from gputool_core.ptx.syntax import Function, PtxModule

EXAMPLES = (
    "gputool run samples/kernels.ptx --kernel saxpy --grid 4 --block 256 "
    "--arg 1000 --arg 2.0 --arg f32:1000=iota --arg f32:1000=0",
    "nvcc -ptx -lineinfo k.cu -o - | gputool run --grid 64 --block 256 --arg x.npy --arg f32:64",
    "gputool run k.ptx --grid 8x8 --block 32x8 --arg a.npy --arg f32:256x256 --expect 1=t.npy",
)

_VALUES = (
    "One for each parameter: a number, null, FILE.npy, TYPE:SHAPE (unwritten), "
    "TYPE:SHAPE=random|iota|NUMBER|FILE.npy, MAP.json@ARRAY, hex:BYTES, a struct such as "
    "{x.npy,s32=5,u8[4]=0}, or a table of pointers such as [a.npy,b.npy]."
)


def run(
    file: Annotated[
        Text, typer.Argument(help="PTX, or anything that holds some; - for stdin.")
    ] = None,
    kernel: Annotated[Text, text_option("NAME", "A name or a glob, if there are several.")] = None,
    grid: Annotated[Text, text_option("N|XxYxZ", "Blocks.")] = None,
    block: Annotated[Text, text_option("N|XxYxZ", "Threads, unless the kernel fixes them.")] = None,
    cluster: Annotated[Text, text_option("N|XxYxZ", "Blocks, likewise.")] = None,
    dynamic_smem: Annotated[Count, size_option("For each block. Default: 0.")] = None,
    arch: Annotated[
        Text, text_option("GPU", "Its limits and sums. Default: the PTX's target.")
    ] = None,
    arg: Annotated[Texts, text_option("VALUE", _VALUES)] = None,
    symbol: Annotated[
        Texts, text_option("NAME=VALUE", "Set a __constant__ or __device__ variable, as for --arg.")
    ] = None,
    stack_size: Annotated[Count, size_option("cudaLimitStackSize, for recursion.")] = None,
    save: Annotated[Text, text_option("DIR", "Write each array there, as argN.npy.")] = None,
    expect: Annotated[
        Texts,
        text_option(
            "N=FILE.npy", "Exit 1 unless argument N ends as this; N.1 is its second array."
        ),
    ] = None,
    rtol: Annotated[
        float | None, amount_option("X", "For --expect and --schedules. Default: 0.")
    ] = None,
    atol: Annotated[float | None, amount_option("X", "Likewise.")] = None,
    no_races: run_options.NoRaces = False,
    seed: run_options.Seed = None,
    schedules: Annotated[
        Count, count_option("Run this many seeds, and compare their results. Default: 1.")
    ] = None,
    strict: run_options.Strict = False,
    suppress: run_options.Suppress = None,
    coverage: run_options.Coverage = None,
    html: run_options.Html = None,
    profile: Annotated[
        bool, typer.Option("--profile", help="Count each line's work, and say what to mend first.")
    ] = False,
    max_conflicts: Annotated[
        Count, count_option("Exit 1 if a warp's access has more bank conflicts.", lowest=0)
    ] = None,
    timeout: run_options.Timeout = None,
    cpu_threads: Annotated[Count, count_option("The most cores to use. Default: all.")] = None,
    output_format: options.SarifFormatOption = None,
    as_json: options.JsonFlag = False,
) -> ExitStatus:
    """Run a PTX kernel on the CPU, and find its bugs.

    It finds out-of-bounds and misaligned accesses, unwritten memory, races, misused barriers and
    hangs, and exits 1 if there are any. Compile with -lineinfo to get source lines.
    """
    if sys.platform == "win32":
        raise GputoolError("the emulator needs Linux or macOS; on Windows, run gputool in WSL")

    from gputool.views.report import show_report
    from gputool.views.run.files import ReportFiles
    from gputool.views.run.report import run_report
    from gputool_core.emulator.report.gates import Tolerance
    from gputool_core.resources.ptxas.acceptance import PtxasCheck
    from gputool_core.run_check.kernel_choice import only_kernel
    from gputool_core.run_check.run import PreparedRun, RunRequest

    output_format = options.chosen_format(output_format, as_json)
    policy = run_options.read_policy(strict, suppress)
    module, chosen = only_kernel(_read_modules(file), kernel, arch)
    if grid is None or (chosen.parameters and not arg):
        raise GputoolError(_how_to_start(file, kernel, module, chosen, grid, block, arg))
    shows_profile = profile or max_conflicts is not None
    settings = {
        "grid": parse_shape(grid, "--grid", 3),
        "block": block and parse_shape(block, "--block", 3),
        "cluster": cluster and parse_shape(cluster, "--cluster", 3),
        "dynamic_smem": dynamic_smem,
        "stack_size": stack_size,
        "arch": arch,
        "races": not no_races,
        "cpu_threads": cpu_threads,
        "profile": shows_profile or html is not None,
        "timeout": timeout,
    }
    request = RunRequest(
        settings={name: value for name, value in settings.items() if value is not None},
        args=arg or (),
        symbols=symbol or (),
        expect=expect or (),
        tolerance=Tolerance(rtol or 0, atol or 0),
        max_conflicts=max_conflicts,
        seeds=range(seed or 0, (seed or 0) + (schedules or 1)),
        policy=policy,
    )
    with PtxasCheck(module, chosen.name) as ptxas:
        prepared = PreparedRun(module, chosen, request)
        inputs = [*filter(None, (file, suppress)), *prepared.arguments.files]
        files = ReportFiles(coverage=coverage, html=html, inputs=inputs)
        if save:
            prepared.arguments.prepare_folder(save, inputs)
        with progress_bar("Running blocks") as progress:
            outcome = prepared.run(ptxas, progress)
    if save and not outcome.was_cut_short:
        outcome.arguments.save(save)
    if not shows_profile:  # The summary keeps it for the page.
        outcome = outcome._replace(result=replace(outcome.result, lines=None))
    report = run_report(outcome, file, save, output_format)
    files.write(outcome.summary, report, outcome)
    return show_report(report, output_format)


def _read_modules(file: Text) -> "list[PtxModule]":
    from gputool_core.inputs.contents import read_ptx

    (source,) = named_or_piped([file] if file else None, EXAMPLES[1])
    modules, unread = read_ptx([source])
    if not modules:
        reason = str(unread[0]) if unread else "machine code cannot be run"
        raise GputoolError(f"{source.name} has no PTX ({reason}); make some with `nvcc -ptx`")
    return modules


def _how_to_start(
    file: Text,
    name: Text,
    module: "PtxModule",
    kernel: "Function",
    grid: Text,
    block: Text,
    given: Texts,
) -> str:
    from gputool_core.emulator.device.parameters import parameter_text
    from gputool_core.names import demangle
    from gputool_core.run_check.parameters import example_arguments, uses_of

    words = ["gputool", "run", *[file or ""] * bool(file), *["--kernel", name or ""] * bool(name)]
    words += ["--grid", grid or "1", *["--block", block or "128"] * (not kernel.bounds.reqntid)]
    for value in given or example_arguments(kernel.parameters, uses_of(module, kernel)):
        words += ["--arg", value]
    types = ", ".join(map(parameter_text, kernel.parameters))
    missing = (
        "--grid" if given or not kernel.parameters else f"an --arg for each parameter ({types})"
    )
    return f"{demangle(kernel.name)} needs {missing}. Start from\n  {shlex.join(words)}"
