"""`gputool occupancy`"""

import re
from pathlib import Path
from typing import Annotated, Literal

import typer

from gputool.terminal import options
from gputool.terminal.inputs import STDIN, has_piped_data, named_input, named_or_piped
from gputool.terminal.options import Count, Format, Text, Texts, count_option, text_option
from gputool.terminal.output import save_text, warn
from gputool.terminal.progress import progress_bar
from gputool.terminal.status import ExitStatus
from gputool_core.errors import GputoolError
from gputool_core.files import SVG

EXAMPLES = (
    "nvcc -ptx -arch=sm_90 k.cu -o - | gputool occupancy --block 256",
    "cuobjdump -ptx libfoo.so | gputool occupancy --arch H100",
    "gputool occupancy build/libfoo.so --block 256 --baseline occupancy.json",
    "gputool occupancy k.ptx --kernel 'gemm*' --sweep block --svg gemm.svg",
    "gputool occupancy ./train --kernel 'fused*' --lines --sweep max-registers",
    "gputool occupancy --arch A100 --arch H100 --registers 96 --dynamic-smem 64K",
)


def _complete_device(incomplete: str) -> list[str]:
    from gputool_core.devices import ARCHITECTURES, GPUS

    names = ("all", *ARCHITECTURES, *(name.replace(" ", "") for name in GPUS))
    return [name for name in names if name.startswith(incomplete)]


def occupancy(
    files: Annotated[
        Texts,
        typer.Argument(
            metavar="[FILE]...",
            help="PTX, binaries, logs or folders; - or none reads standard input.",
        ),
    ] = None,
    arch: Annotated[
        Texts,
        typer.Option(
            metavar="A",
            help="The device: sm_90, H100, or all. Repeatable. Default: the code's own target.",
            autocompletion=_complete_device,
        ),
    ] = None,
    kernel: Annotated[
        Texts, text_option("GLOB", "Only kernels of this mangled or plain name. Repeatable.")
    ] = None,
    exclude: Annotated[
        Texts, text_option("GLOB", "Leave out kernels of this name. Repeatable.")
    ] = None,
    block: Annotated[
        Text, text_option("N|XxYxZ", "Threads per block. Default: .reqntid, .maxntid, or the best.")
    ] = None,
    dynamic_smem: Annotated[Count, options.size_option("Dynamic shared memory per block.")] = None,
    stages: Annotated[
        Count, count_option("The dynamic memory holds N equal stages: say how many fit.")
    ] = None,
    carveout: Annotated[
        Text, text_option("PERCENT", "The preferred shared memory carve-out. Default: all.")
    ] = None,
    no_opt_in: Annotated[
        bool, typer.Option("--no-opt-in", help="The host never raises the 48 KiB limit.")
    ] = False,
    launches: Annotated[
        Text, text_option("FILE.toml", "Block size and dynamic memory by kernel name.")
    ] = None,
    grid: Annotated[Text, text_option("N|XxYxZ", "Blocks in the grid: show its waves.")] = None,
    cooperative: Annotated[
        bool,
        typer.Option(
            "--cooperative", help="The whole grid must be resident. PTX shows this itself."
        ),
    ] = False,
    cluster: Annotated[
        Text, text_option("N|XxYxZ", "Blocks per cluster. Default: the kernel's own.")
    ] = None,
    sms: Annotated[Count, count_option("The GPU's SMs. Default: those of a named GPU.")] = None,
    registers_from: Annotated[
        Literal["auto", "ptxas", "estimate", "declared"],
        typer.Option(help="auto takes a binary's or log's own, else ptxas, else the estimate."),
    ] = "auto",
    ptxas: Annotated[
        Text, text_option("PATH", "Default: from PATH, CUDA_HOME, NVIDIA's wheels or Triton.")
    ] = None,
    ptxas_arg: Annotated[
        Texts, text_option("ARG", "A flag of your build, such as -maxrregcount=64. Repeatable.")
    ] = None,
    ptxas_timeout: Annotated[
        Count, count_option("Seconds that ptxas may take per module. Default: 600.")
    ] = None,
    registers: Annotated[
        Count, count_option("With no file: registers per thread.", lowest=0)
    ] = None,
    static_smem: Annotated[
        Count, options.size_option("With no file: static shared memory.")
    ] = None,
    barriers: Annotated[
        Count, count_option("With no file: barriers. Default: 1.", lowest=0)
    ] = None,
    min_occupancy: Annotated[Text, text_option("50%", "Gate: fail below this occupancy.")] = None,
    max_registers: Annotated[Count, count_option("Gate: fail above this many registers.")] = None,
    no_spills: Annotated[
        bool, typer.Option("--no-spills", help="Gate: fail on any spill.")
    ] = False,
    baseline: Annotated[
        Text, text_option("FILE", "Gate: fail on real harm since this baseline.")
    ] = None,
    save_baseline: Annotated[
        Text, text_option("FILE", "Save this build's figures as a baseline.")
    ] = None,
    sweep: Annotated[
        Literal["block", "registers", "smem", "max-registers"] | None,
        typer.Option(help="Chart occupancy as this figure varies."),
    ] = None,
    lines: Annotated[
        bool, typer.Option("--lines", help="Show live registers and spills beside the source.")
    ] = False,
    svg: Annotated[Text, text_option("FILE", "Draw the sweep (default: the first three).")] = None,
    list_devices: Annotated[
        bool, typer.Option("--list-devices", help="List the architectures and GPUs.")
    ] = False,
    output_format: options.SarifFormatOption = None,
    as_json: options.JsonFlag = False,
) -> ExitStatus:
    """Say whether kernels launch, and at what occupancy.

    Give it PTX, any CUDA binary, a build log or a folder of them, or give it --arch and
    --registers to use it as a calculator. The exit status is 1 if a kernel cannot launch or a
    gate fails, and 2 if the figures at hand cannot decide a gate.
    """
    from gputool_core.binary.parallel import tune_for_throughput

    tune_for_throughput()  # Before the imports, which would otherwise run the collector 90 times.
    from gputool.views.occupancy import occupancy_report
    from gputool.views.report import show_report
    from gputool_core.occupancy.sweep import MODEL_AXES, Axis
    from gputool_core.occupancy_check.limits import Limits
    from gputool_core.occupancy_check.request import OccupancyRequest
    from gputool_core.occupancy_check.run import run, run_calculator
    from gputool_core.resources.from_ptx import RegisterOptions
    from gputool_core.resources.launch_request import LaunchRequest

    output_format = options.chosen_format(output_format, as_json)
    if list_devices and output_format is Format.SARIF:
        raise GputoolError("--list-devices has no SARIF form; use --json")
    if list_devices:
        from gputool.views.occupancy.devices import devices_report

        return show_report(devices_report(), output_format)

    if stages and not dynamic_smem:
        raise GputoolError("--stages divides the dynamic shared memory, so give --dynamic-smem too")
    threads = None if block is None else options.parse_shape(block, "--block", 3)
    blocks = None if cluster is None else options.parse_shape(cluster, "--cluster", 3)
    axis = Axis(sweep) if sweep else None
    stored, launch_table = None, {}
    if baseline:
        from gputool_core.occupancy_check.baseline import read_baseline  # Loads msgspec.

        stored = read_baseline(named_input(baseline))
    if launches:
        from gputool_core.occupancy_check.launch_file import read_launches

        launch_table = read_launches(named_input(launches))
    request = OccupancyRequest(
        device_names=arch or (),
        sms=sms,
        patterns=kernel or (),
        excluded=exclude or (),
        launch=LaunchRequest(
            block=threads,
            dynamic_smem=dynamic_smem,
            carveout=_percent(carveout),
            opt_in=not no_opt_in,
            grid=None if grid is None else options.parse_shape(grid, "--grid", 3),
            stages=stages,
            cluster=blocks,
            cooperative=cooperative or None,
        ),
        launches=launch_table,
        limits=Limits(_fraction(min_occupancy), max_registers, no_spills),
        baseline=stored,
        wants_advice=output_format in (Format.JSON, Format.CSV),
        wants_lines=lines,
        sweeps_caps=axis is Axis.MAX_REGISTERS,
        wants_places=output_format is Format.SARIF,
    )
    sources = [*(files or ()), launches or STDIN]
    if registers is not None:
        others: dict[str, object] = {"a file": files, "--kernel": kernel, "--launches": launches}
        others |= {"--ptxas": ptxas, "--ptxas-arg": ptxas_arg, "--no-spills": no_spills}
        others |= {"--registers-from": registers_from != "auto", "--exclude": exclude}
        others |= {"--baseline": baseline, "--save-baseline": save_baseline}
        others |= {"--lines": lines, "--sweep max-registers": request.sweeps_caps}
        others |= {"piped input": not any(others.values()) and has_piped_data()}
        if given := [name for name, value in others.items() if value]:
            raise GputoolError(f"--registers is for the calculator, and cannot go with {given[0]}")
        result = run_calculator(
            request, registers, static_smem or 0, 1 if barriers is None else barriers
        )
    elif static_smem is not None or barriers is not None:
        raise GputoolError("--static-smem and --barriers are for the calculator; add --registers")
    else:
        inputs = named_or_piped(files, EXAMPLES[0])
        versions = stored.ptxas_versions if stored else ()
        counting = RegisterOptions(registers_from, ptxas, ptxas_arg or (), ptxas_timeout, versions)
        with progress_bar("Counting registers") as progress:
            result = run(request, inputs, counting, progress)

    sources += {row.kernel.source for row in result.rows if row.kernel.source}
    if svg:
        from gputool.views.occupancy.chart import sweeps_svg

        picture = sweeps_svg(result, [axis] if axis else MODEL_AXES)
        save_text(Path(svg), picture, [*sources, baseline or STDIN], SVG)
    if save_baseline and result.checks and (stored or not result.rows):
        way_out = "; drop --baseline to accept this" if result.rows else ""
        warn(f"{save_baseline} is not written, as the gate did not pass{way_out}")
    elif save_baseline:
        from gputool_core.occupancy_check import saving

        saving.save_baseline(Path(save_baseline), result, sources)
    return show_report(occupancy_report(result, axis, files[0] if files else None), output_format)


def _fraction(text: Text) -> float | None:
    if text is None:
        return None
    if text.strip() == "1":
        raise GputoolError("--min-occupancy 1 could mean 1% or 100%; write the % sign")
    found = re.fullmatch(r"\s*([0-9]{1,3}(?:\.[0-9]*)?|\.[0-9]+)\s*(%?)\s*", text)
    if not found or float(found[1]) > 100:
        raise GputoolError(f"--min-occupancy is {text!r}; write it as 50%, 50 or 0.5")
    number = float(found[1])
    return number / 100 if found[2] or number > 1 else number


def _percent(carveout: Text) -> int | None:
    if carveout in (None, "-1"):  # CUDA's own value for "no preference".
        return None
    digits = str(carveout).strip().removesuffix("%")
    if not (digits.isascii() and digits.isdigit() and len(digits) <= 3 and int(digits) <= 100):
        raise GputoolError(f"--carveout is {carveout!r}; use a whole percentage from 0 to 100")
    return int(digits)
