"""`gputool stage-bench`: try a staging design on the CPU."""

import os
from math import prod
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from gputool.terminal import options
from gputool.terminal.convolution import PaddingOption, StepOption, parse_convolution
from gputool.terminal.options import Count, Text, Texts, count_option, parse_shape, text_option
from gputool.terminal.output import save_text
from gputool.terminal.progress import progress_bar
from gputool.terminal.status import ExitStatus
from gputool_core.errors import GputoolError
from gputool_core.files import SVG

if TYPE_CHECKING:
    from gputool_core.stage_bench.workloads import Workload

EXAMPLES = (
    "gputool stage-bench",
    "gputool stage-bench --gemm 4096x4096x512 --layout strided --swizzle all --svg banks.svg",
    "gputool stage-bench --conv 8x224x224x3 --filter 64x7x7 --conv-stride 2 --padding 3",
    "gputool stage-bench --gemm 512x512x512 --stage-shape 128x32 --swizzle 64B --max-conflicts 0",
)

_MOST_THREADS = 256


def stage_bench(
    gemm: Annotated[Text, text_option("MxNxK", "Stage a GEMM.")] = None,
    conv: Annotated[Text, text_option("NxHxWxC", "Stage a convolution: 1D, 2D or 3D.")] = None,
    filter_shape: Annotated[Text, text_option("KxRxS", "Its K filters.", "--filter")] = None,
    conv_stride: StepOption = None,
    padding: PaddingOption = None,
    dilation: StepOption = None,
    operation: Annotated[
        Literal["forward", "weight-grad", "data-grad"] | None,
        text_option("NAME", "forward (the default), weight-grad or data-grad.", "--pass"),
    ] = None,
    dtype: Annotated[
        str, text_option("TYPE", "f16 (the default), bf16, f32, tf32, e4m3, e2m1, s8, ...")
    ] = "f16",
    stage_shape: Annotated[
        Text, text_option("ROWSxCOLS", "The left operand's stage. Default: up to 128 x 128 bytes.")
    ] = None,
    stage_n: Annotated[
        Count, count_option("The columns of the right operand's stage. Default: up to ROWS.")
    ] = None,
    tile: Annotated[Text, text_option("ROWSxCOLS", "What a warp reads. Default: 16x16.")] = None,
    stages: Annotated[Count, count_option("The pipeline's depth. Default: up to 3.")] = None,
    swizzle: Annotated[
        Text,
        text_option(
            "NAME",
            "none, 32B, 64B, 128B, CuTe's Swizzle<B,M,S> in elements, or all to compare. "
            "Default: the best.",
        ),
    ] = None,
    pad: Annotated[Count, count_option("Elements of padding after each row.", lowest=0)] = None,
    layout: Annotated[
        Literal["tma", "strided", "contiguous-row", "contiguous-col", "ordered"] | None,
        text_option(
            "NAME", "tma (the default), strided, contiguous-row, contiguous-col or ordered."
        ),
    ] = None,
    read: Annotated[
        Literal["ldmatrix", "rows", "columns"] | None,
        text_option("NAME", "ldmatrix (the default), or an element a lane: rows or columns."),
    ] = None,
    arch: Annotated[Texts, text_option("A", "One GPU: sm_90 (the default), A100, ...")] = None,
    block: Annotated[Text, text_option("N|XxYxZ", "Threads per block. Default: 128.")] = None,
    registers: Annotated[Count, count_option("Registers per thread. Default: not counted.")] = None,
    cpu_threads: Annotated[Count, count_option("Threads of the emulator. Default: 1.")] = None,
    seed: Annotated[Count, count_option("For the random operands. Default: 0.", lowest=0)] = None,
    svg: Annotated[Path | None, text_option("FILE", "Draw the bank map.")] = None,
    max_conflicts: Annotated[
        Count, count_option("Exit 1 if any tile's read has more conflicts.", lowest=0)
    ] = None,
    output_format: options.FormatOption = None,
    as_json: options.JsonFlag = False,
) -> ExitStatus:
    """Try a shared-memory staging design on the CPU.

    It runs the pipeline, checks the product of the staged tiles against NumPy, and reports bank
    conflicts, shared memory and blocks per SM. With no problem given, it stages a GEMM and a
    ResNet convolution. A problem may take up to 4 GiB.
    """
    # Before NumPy loads. On a busy machine, BLAS's threads make small products 40 times slower.
    for library in ("OPENBLAS", "MKL"):
        os.environ.setdefault(f"{library}_NUM_THREADS", "1")

    from gputool.views.report import show_report
    from gputool.views.stage_bench import bank_map, report
    from gputool_core.devices import find_device
    from gputool_core.stage.dtypes import dtype_name
    from gputool_core.stage_bench.bench import run_bench
    from gputool_core.stage_bench.planning import BenchRequest
    from gputool_core.stage_bench.suggest import choose_or_explain

    output_format = options.chosen_format(output_format, as_json)
    if arch and (len(arch) > 1 or arch[0].lower() == "all"):
        raise GputoolError("stage-bench takes one --arch at a time")
    if cpu_threads and cpu_threads > _MOST_THREADS:
        raise GputoolError(f"--cpu-threads is {cpu_threads}; use 1 to {_MOST_THREADS}")
    requests = [
        BenchRequest(
            workload=workload,
            dtype=dtype_name(dtype),
            stage_shape=_pair(stage_shape, "--stage-shape", "128x64"),
            stage_n=stage_n,
            tile=_pair(tile, "--tile", "16x16"),
            stages=stages,
            swizzle=_swizzle(swizzle),
            pad=pad,
            layout=layout,
            read=read,
            device=find_device(arch[0] if arch else "sm_90"),
            block=None if block is None else prod(parse_shape(block, "--block", 3)),
            registers=registers,
        )
        for workload in _workloads(
            gemm, conv, filter_shape, (conv_stride, padding, dilation), operation
        )
    ]
    choices = [choose_or_explain(request) for request in requests]
    if svg:  # The map needs no run, so a path that cannot be written wastes none.
        save_text(svg, bank_map.picture([choice.designs for choice in choices]), kind=SVG)
    with progress_bar("Staging and verifying") as progress:
        results = run_bench(choices, cpu_threads or 1, seed or 0, progress)
    checks = [check for result in results for check in result.checks(max_conflicts)]
    return show_report(report.bench_report(results, checks), output_format)


def _workloads(
    gemm: Text, conv: Text, filter_shape: Text, geometry: tuple[Text, Text, Text], operation: Text
) -> "tuple[Workload, ...]":
    from gputool_core.stage_bench.workloads import DEFAULT_WORKLOADS, Convolution, Gemm

    if conv is None:
        if any(flag is not None for flag in (filter_shape, *geometry, operation)):
            raise GputoolError(
                "--filter, --conv-stride, --padding, --dilation and --pass need --conv, as in\n"
                f"  {EXAMPLES[2]}"
            )
        return DEFAULT_WORKLOADS if gemm is None else (Gemm(*_sizes(gemm, "--gemm", "MxNxK", 3)),)
    if gemm is not None:
        raise GputoolError("give --gemm or --conv, not both")
    if filter_shape is None:
        raise GputoolError(f"--conv needs --filter, as in\n  {EXAMPLES[2]}")
    images = _sizes(conv, "--conv", "NxWxC, NxHxWxC or NxDxHxWxC", 3, 4, 5)
    form = f"{('KxS', 'KxRxS', 'KxTxRxS')[len(images) - 3]} for these images, K filters first"
    filters, *kernel_size = _sizes(filter_shape, "--filter", form, len(images) - 1)
    params = parse_convolution(kernel_size, *geometry)
    return (Convolution(images, filters, params, operation or "forward"),)


def _sizes(value: str, option: str, form: str, *lengths: int) -> tuple[int, ...]:
    try:
        sizes = parse_shape(value, option, max(lengths))
    except GputoolError:
        sizes = ()
    if len(sizes) not in lengths:
        raise GputoolError(f"{option} is {value!r}; write positive sizes as {form}")
    return sizes


def _pair(value: Text, option: str, example: str) -> tuple[int, int] | None:
    if value is None:
        return None
    rows, columns = _sizes(value, option, f"ROWSxCOLS, such as {example}", 2)
    return rows, columns


def _swizzle(spelling: Text) -> Text:
    from gputool_core.stage_bench.planning import SWIZZLES
    from gputool_core.swizzle import MODES, mode_name

    if spelling is None:
        return None
    name = mode_name(spelling) or spelling.lower()
    if name in (*MODES, "all"):
        return name
    if "<" not in name:
        raise GputoolError(
            f"--swizzle is {spelling!r}; use CuTe's 'Swizzle<B,M,S>', {', '.join(SWIZZLES)} or all"
        )
    return spelling
