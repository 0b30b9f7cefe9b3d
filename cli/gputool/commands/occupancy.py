"""`gputool occupancy`"""

from pathlib import Path
from typing import Annotated, Literal

import typer

from gputool.terminal.inputs import named_or_piped
from gputool.terminal.options import (
    FormatOption,
    JsonFlag,
    chosen_format,
    count_option,
    parse_shape,
    size_option,
)
from gputool.terminal.output import save_text
from gputool.terminal.progress import progress_bar
from gputool.terminal.status import ExitStatus
from gputool_core.errors import GputoolError

EXAMPLES = (
    "nvcc -ptx -arch=sm_90 k.cu -o - | gputool occupancy --block 256",
    "cuobjdump -ptx libfoo.so | gputool occupancy --arch H100",
    "gputool occupancy k.ptx --kernel 'gemm*' --sweep block --svg gemm.svg",
    "gputool occupancy --arch A100 --arch H100 --registers 96 --dynamic-smem 64K",
)


def _complete_device(incomplete: str) -> list[str]:
    from gputool_core.devices import ARCHITECTURES, GPUS

    names = ("all", *ARCHITECTURES, *(name.replace(" ", "") for name in GPUS))
    return [name for name in names if name.startswith(incomplete)]


def occupancy(
    files: Annotated[
        list[str] | None,
        typer.Argument(metavar="[FILE]...", help="PTX; - or no file reads standard input."),
    ] = None,
    arch: Annotated[
        list[str] | None,
        typer.Option(
            metavar="A",
            help="The device: sm_90, H100, or all. Repeatable. Default: the code's own target.",
            autocompletion=_complete_device,
        ),
    ] = None,
    kernel: Annotated[
        list[str] | None,
        typer.Option(
            metavar="GLOB", help="Only kernels of this mangled or plain name. Repeatable."
        ),
    ] = None,
    block: Annotated[
        str | None,
        typer.Option(
            metavar="N|XxYxZ", help="Threads per block. Default: .reqntid, .maxntid, or the best."
        ),
    ] = None,
    dynamic_smem: Annotated[int | None, size_option("Dynamic shared memory per block.")] = None,
    stages: Annotated[
        int | None, count_option("The dynamic memory holds N equal stages: say how many fit.")
    ] = None,
    carveout: Annotated[
        str | None,
        typer.Option(
            metavar="PERCENT", help="The preferred shared memory carve-out. Default: all."
        ),
    ] = None,
    no_opt_in: Annotated[
        bool, typer.Option("--no-opt-in", help="The host never raises the 48 KiB limit.")
    ] = False,
    grid: Annotated[int | None, count_option("Blocks in the grid: show its waves.")] = None,
    sms: Annotated[
        int | None, count_option("The GPU's SMs. Default: those of a named GPU.")
    ] = None,
    registers_from: Annotated[
        Literal["auto", "ptxas", "estimate", "declared"],
        typer.Option(help="auto takes ptxas if it can, else the estimate."),
    ] = "auto",
    ptxas: Annotated[
        str | None,
        typer.Option(metavar="PATH", help="Default: from PATH, CUDA_HOME or the ptxas extra."),
    ] = None,
    ptxas_arg: Annotated[
        list[str] | None,
        typer.Option(
            metavar="ARG", help="A flag of your build, such as -maxrregcount=64. Repeatable."
        ),
    ] = None,
    ptxas_timeout: Annotated[
        int | None, count_option("Seconds that ptxas may take per module. Default: 600.")
    ] = None,
    registers: Annotated[
        int | None, count_option("With no file: registers per thread.", lowest=0)
    ] = None,
    static_smem: Annotated[int | None, size_option("With no file: static shared memory.")] = None,
    barriers: Annotated[
        int | None, count_option("With no file: barriers. Default: 1.", lowest=0)
    ] = None,
    sweep: Annotated[
        Literal["block", "registers", "smem"] | None,
        typer.Option(help="Chart occupancy as this figure varies."),
    ] = None,
    svg: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draw the sweep (default: all three).")
    ] = None,
    list_devices: Annotated[
        bool, typer.Option("--list-devices", help="List the architectures and GPUs.")
    ] = False,
    output_format: FormatOption = None,
    as_json: JsonFlag = False,
) -> ExitStatus:
    """Say whether kernels launch, and at what occupancy.

    Give it PTX, or give it --arch and --registers to use it as a calculator. The exit status is
    1 if a kernel cannot launch.
    """
    from gputool.views.occupancy.present import answer_svg, show_answer
    from gputool_core.occupancy.sweep import Axis
    from gputool_core.resources.answer import Question, answer_for_figures, answer_for_inputs
    from gputool_core.resources.from_ptx import choose_method
    from gputool_core.resources.report import LaunchRequest

    output_format = chosen_format(output_format, as_json)
    if list_devices:
        from gputool.views.occupancy.devices import show_devices

        show_devices(output_format)
        return ExitStatus.FINE

    if stages and not dynamic_smem:
        raise GputoolError("--stages divides the dynamic shared memory, so give --dynamic-smem too")
    shape = None if block is None else parse_shape(block, "--block", most_dimensions=3)
    launch = LaunchRequest(shape, dynamic_smem, _percent(carveout), not no_opt_in, grid, stages)
    question = Question.on(arch or (), launch, sms)
    if registers is not None:
        for_files = {
            "a file": files,
            "--kernel": kernel,
            "--ptxas": ptxas,
            "--ptxas-arg": ptxas_arg,
        }
        for_files["--registers-from"] = registers_from.removeprefix("auto")
        if given := [name for name, value in for_files.items() if value]:
            raise GputoolError(f"--registers is for the calculator, and cannot go with {given[0]}")
        answer = answer_for_figures(question, registers, static_smem or 0, barriers)
    elif static_smem is not None or barriers is not None:
        raise GputoolError("--static-smem and --barriers are for the calculator; add --registers")
    else:
        inputs = named_or_piped(files, EXAMPLES[0])
        method = choose_method(registers_from, ptxas, ptxas_arg or (), ptxas_timeout)
        contents = [(each.name, each.read()) for each in inputs]
        with progress_bar("Counting registers") as progress:
            answer = answer_for_inputs(question, contents, kernel or (), method, progress)

    axis = Axis(sweep) if sweep else None
    if svg:
        save_text(svg, answer_svg(answer, axis))
    show_answer(answer, output_format, axis)
    return ExitStatus.FINE if answer.all_launch else ExitStatus.ANSWER_IS_NO


def _percent(carveout: str | None) -> int | None:
    if carveout in (None, "-1"):  # CUDA's own value for "no preference".
        return None
    digits = str(carveout).strip().removesuffix("%")
    if not (digits.isascii() and digits.isdigit() and len(digits) <= 3 and int(digits) <= 100):
        raise GputoolError(f"--carveout is {carveout!r}; use a whole percentage from 0 to 100")
    return int(digits)
