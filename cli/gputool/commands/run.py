"""`gputool run`: run a PTX kernel on the CPU, and find its bugs."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gputool.terminal import options, run_options
from gputool.terminal.inputs import named_or_piped
from gputool.terminal.options import (
    Text,
    amount_option,
    count_option,
    parse_shape,
    size_option,
    text_option,
)
from gputool.terminal.progress import progress_bar
from gputool.terminal.status import ExitStatus
from gputool_core.errors import GputoolError, OutputError
from gputool_core.quantities import counted

if TYPE_CHECKING:
    from gputool_core.emulator.argument_text import ReadArgument
    from gputool_core.ptx.syntax import Function, PtxModule

EXAMPLES = (
    "gputool run samples/kernels.ptx --kernel saxpy --grid 4 --block 256 "
    "--arg 1000 --arg 2.0 --arg f32:1000=iota --arg f32:1000=0",
    "nvcc -ptx -lineinfo k.cu -o - | gputool run --grid 64 --block 256 --arg x.npy --arg f32:64",
    "gputool run k.ptx --grid 8x8 --block 32x8 --arg a.npy --arg f32:256x256 --expect 1=t.npy",
)

_VALUES = (
    "One for each parameter: a number, null, FILE.npy, TYPE:SHAPE (unwritten), "
    "TYPE:SHAPE=random|iota|NUMBER, MAP.json@ARRAY, hex:BYTES, or a struct such as "
    "{x.npy,s32=5,u8[4]=0}."
)


def run(
    file: Annotated[
        Text, typer.Argument(help="PTX, or anything that holds some; - for stdin.")
    ] = None,
    kernel: Annotated[Text, text_option("NAME", "A name or a glob, if there are several.")] = None,
    grid: Annotated[Text, text_option("N|XxYxZ", "Blocks.")] = None,
    block: Annotated[Text, text_option("N|XxYxZ", "Threads, unless the kernel fixes them.")] = None,
    cluster: Annotated[Text, text_option("N|XxYxZ", "Blocks, likewise.")] = None,
    dynamic_smem: Annotated[int | None, size_option("For each block. Default: 0.")] = None,
    arch: Annotated[
        Text, text_option("GPU", "Its limits and sums. Default: the PTX's target.")
    ] = None,
    arg: Annotated[list[str] | None, text_option("VALUE", _VALUES)] = None,
    save: Annotated[Text, text_option("DIR", "Write each array there, as argN.npy.")] = None,
    expect: Annotated[
        list[str] | None, text_option("N=FILE.npy", "Exit 1 unless argument N ends as this.")
    ] = None,
    rtol: Annotated[float | None, amount_option("X", "For --expect. Default: 0.")] = None,
    atol: Annotated[float | None, amount_option("X", "Likewise.")] = None,
    no_races: run_options.NoRaces = False,
    seed: run_options.Seed = None,
    strict: run_options.Strict = False,
    suppress: run_options.Suppress = None,
    coverage: run_options.Coverage = None,
    profile: Annotated[
        bool, typer.Option("--profile", help="Count instructions, wavefronts and sectors by line.")
    ] = False,
    max_conflicts: Annotated[
        int | None, count_option("Exit 1 if a warp's access has more bank conflicts.", lowest=0)
    ] = None,
    timeout: run_options.Timeout = None,
    cpu_threads: Annotated[int | None, count_option("The most cores to use. Default: all.")] = None,
    output_format: options.SarifFormatOption = None,
    as_json: options.JsonFlag = False,
) -> ExitStatus:
    """Run a PTX kernel on the CPU, and find its bugs.

    It finds out-of-bounds and misaligned accesses, unwritten memory, races, misused barriers and
    hangs, and exits 1 if there are any. Compile with -lineinfo to get source lines.
    """
    from gputool.views.report import show_report
    from gputool.views.run.files import ReportFiles
    from gputool.views.run.report import run_report
    from gputool_core.emulator import UnsupportedError, run_kernel
    from gputool_core.emulator.argument_text import read_argument
    from gputool_core.emulator.launch import choose_kernel
    from gputool_core.emulator.report import gates
    from gputool_core.emulator.report.summary import Summary
    from gputool_core.emulator.run import DEFAULT_TIMEOUT

    output_format = options.chosen_format(output_format, as_json)
    summary = Summary(run_options.read_policy(strict, suppress))
    modules = _read_modules(file)
    chosen = choose_kernel(modules, kernel, arch)[1]
    if grid is None or (chosen.parameters and not arg):
        raise GputoolError(_how_to_start(file, kernel, chosen, grid, block, arg))
    arguments = [read_argument(text, index) for index, text in enumerate(arg or ())]
    expected = [_expectation(text, arguments) for text in expect or ()]
    inputs = [file or "-", *(path for argument in arguments for path in argument.files)]
    inputs += [text.partition("=")[2] for text in expect or ()]
    files = ReportFiles(coverage=coverage, inputs=inputs)
    outputs = _outputs(save, arguments, inputs)
    try:
        with progress_bar("Running blocks") as progress:
            result = run_kernel(
                modules,
                chosen.name,
                grid=parse_shape(grid, "--grid", 3),
                block=parse_shape(block, "--block", 3) if block else None,
                cluster=parse_shape(cluster, "--cluster", 3) if cluster else None,
                args=[argument.value for argument in arguments],
                dynamic_smem=dynamic_smem or 0,
                arch=arch,
                races=not no_races,
                seed=seed or 0,
                cpu_threads=cpu_threads,
                profile=profile or max_conflicts is not None,
                timeout=DEFAULT_TIMEOUT if timeout is None else timeout,
                progress=progress,
            )
    except UnsupportedError as error:
        result, expected, outputs = error.result, [], {}
    checks = [gates.check_values(result, *case, rtol or 0, atol or 0) for case in expected]
    if max_conflicts is not None:
        checks += gates.check_conflicts(result, max_conflicts)
    _save(outputs, inputs)
    warnings = [
        f"{path} holds {counted(size, 'byte')} that the kernel never wrote"
        for index, size in result.unwritten_bytes.items()
        if size and (path := Path(save or "", f"arg{index}.npy")) in outputs
    ]
    if no_races and output_format in (options.Format.SARIF, options.Format.CSV):
        warnings.append("races were not looked for")  # The other formats have a place for that.
    result = summary.add_launch(replace(result, findings=(*result.findings, *checks)))
    report = run_report(result, summary, file, warnings)
    files.write(summary, report)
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
    file: Text, name: Text, kernel: "Function", grid: Text, block: Text, given: list[str] | None
) -> str:
    from gputool_core.emulator.argument_text import example_arguments
    from gputool_core.emulator.arguments import parameter_text
    from gputool_core.names import demangle

    words = ["gputool", "run", *[file or ""] * bool(file), *["--kernel", name or ""] * bool(name)]
    words += ["--grid", grid or "1", *["--block", block or "128"] * (not kernel.bounds.reqntid)]
    for value in given or example_arguments(kernel.parameters):
        words += ["--arg", value]
    types = ", ".join(map(parameter_text, kernel.parameters))
    missing = (
        "--grid" if given or not kernel.parameters else f"an --arg for each parameter ({types})"
    )
    return f"{demangle(kernel.name)} needs {missing}. Start from\n  {shlex.join(words)}"


def _expectation(text: str, arguments: Sequence["ReadArgument"]) -> tuple[int, Any, Any]:
    from gputool_core.emulator.argument_text import load_array
    from gputool_core.emulator.report.gates import comparable

    if not (found := re.fullmatch(r"([0-9]{1,6})=(.+)", text)):
        raise GputoolError(f"--expect is {text!r}; write it as 2=result.npy")
    index = int(found[1])
    if index >= len(arguments) or (array := arguments[index].array) is None:
        raise GputoolError(f"--expect names argument {index}, which is no array; they count from 0")
    return index, array, comparable(load_array(found[2]), array, found[2])


def _outputs(
    folder: Text, arguments: Sequence["ReadArgument"], inputs: list[str]
) -> dict[Path, Any]:
    from gputool_core.files import NPY, check_output

    if not folder:
        return {}
    arrays = {Path(folder, f"arg{n}.npy"): argument.array for n, argument in enumerate(arguments)}
    try:
        Path(folder).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise OutputError(f"cannot make the folder {folder}: {error.strerror}") from error
    outputs = {path: array for path, array in arrays.items() if array is not None}
    for path in outputs:
        check_output(path, inputs, NPY)
    return outputs


def _save(outputs: dict[Path, Any], inputs: list[str]) -> None:
    import numpy as np

    from gputool_core.files import NPY, atomic_write

    for path, array in outputs.items():
        with atomic_write(path, inputs, NPY) as stream:
            np.save(stream, array)
