"""`gputool tma-check`: why the driver refuses a tensor map, and what a copy through it does."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gputool.terminal.convolution import PaddingOption, StepOption, parse_convolution
from gputool.terminal.inputs import named_or_piped
from gputool.terminal.options import JsonFlag, parse_shape, size_option, text_option
from gputool.terminal.output import save_text, show, show_json, warn
from gputool.terminal.status import ExitStatus
from gputool_core.errors import GputoolError

if TYPE_CHECKING:
    from gputool_core.convolution import ConvolutionParams
    from gputool_core.tensormap.reading import Found

EXAMPLES = (
    "gputool tma-check --dtype f16 --dims 4096,4096 --box 64,128 --swizzle 128B",
    "gputool tma-check cutlass_error.txt",
    "gputool tma-check map.json --coords 0,128 --smem-address 1152 --expect-tx 8192 --where 8,130",
    "gputool tma-check --dtype f16 --dims 64,56,56,8 --channels 64 --pixels 128 --filter 3x3",
)

_INTEGER = re.compile(r"[-+]?(0x[0-9a-f]{1,20}|[0-9]{1,24})", re.IGNORECASE)


Flag = str | None  # As typed, or None when left out.


def tma_check(
    file: Annotated[
        Flag,
        typer.Argument(help="JSON, CUTLASS's error dump, or hex; - is stdin."),
    ] = None,
    dtype: Annotated[Flag, text_option("TYPE", "u8, f16, bf16, f32, tf32, ...")] = None,
    dims: Annotated[Flag, text_option("LIST", "The tensor's sizes, in elements.")] = None,
    strides: Annotated[
        Flag, text_option("LIST", "Bytes, from dimension 1 on. Default: dense.")
    ] = None,
    box: Annotated[Flag, text_option("LIST", "The tile's sizes, in elements.")] = None,
    swizzle: Annotated[Flag, text_option("NAME", "none, 32B, 64B, 128B, 128B_atom32, ...")] = None,
    element_strides: Annotated[Flag, text_option("LIST", "The step on each dimension.")] = None,
    interleave: Annotated[Flag, text_option("N", "0, 16 or 32 bytes.")] = None,
    fill: Annotated[Flag, text_option("zero|nan", "What a load gives outside the tensor.")] = None,
    address: Annotated[Flag, text_option("N", "The tensor's global address. Default: 0.")] = None,
    lower: Annotated[Flag, text_option("LIST", "im2col: the lower corner, W first.")] = None,
    upper: Annotated[Flag, text_option("LIST", "im2col: the upper corner, W first.")] = None,
    channels: Annotated[Flag, text_option("N", "im2col: the elements in a row.")] = None,
    pixels: Annotated[Flag, text_option("N", "im2col: the rows in a tile.")] = None,
    mode: Annotated[
        Flag, text_option("NAME", "im2col_wide or im2col_wide128; else inferred.")
    ] = None,
    arch: Annotated[Flag, text_option("NAME", "Check against this GPU: sm_90, H100, ...")] = None,
    coords: Annotated[
        Flag, text_option("LIST", "Where the copy starts. Default: first tile.")
    ] = None,
    offsets: Annotated[Flag, text_option("LIST", "im2col: the filter tap, W first.")] = None,
    rows: Annotated[Flag, text_option("LIST", "gather4, scatter4: the four rows.")] = None,
    smem_address: Annotated[
        int | None, size_option("The tile's shared address. Default: 0.")
    ] = None,
    store: Annotated[bool, typer.Option("--store", help="The copy is a store.")] = False,
    reduce: Annotated[
        Flag, text_option("OP", "The copy is a reduction: add, min, max, ...")
    ] = None,
    expect_tx: Annotated[int | None, size_option("The bytes that the kernel expects.")] = None,
    other_tx: Annotated[int | None, size_option("What other copies bring to that barrier.")] = None,
    filter_shape: Annotated[
        Flag, text_option("RxS", "Check the corners for this filter, or derive them.", "--filter")
    ] = None,
    conv_stride: StepOption = None,
    padding: PaddingOption = None,
    dilation: StepOption = None,
    where: Annotated[
        Flag, text_option("LIST", "Locate the element at these tensor coordinates.")
    ] = None,
    svg: Annotated[Path | None, text_option("FILE", "Draw the tile in shared memory.")] = None,
    as_json: JsonFlag = False,
) -> ExitStatus:
    """Check a TMA descriptor, and a copy through it.

    Each LIST has commas and runs innermost dimension first, as the driver takes it.
    """
    from gputool.views.tma import report, tile_map
    from gputool_core.devices import find_device
    from gputool_core.tensormap.diagnosis import Use, diagnose

    if other_tx is not None and expect_tx is None:
        raise GputoolError("--other-tx needs --expect-tx, the total that the kernel expects")
    use = Use(
        device=None if arch is None else find_device(arch),
        smem_address=smem_address or 0,
        coords=_numbers(coords, "--coords"),
        offsets=_numbers(offsets, "--offsets"),
        rows=_numbers(rows, "--rows"),
        store=store or reduce is not None,
        reduce=_reduction(reduce),
        expect_tx=expect_tx,
        other_tx=other_tx or 0,
        convolution=_convolution(filter_shape, conv_stride, padding, dilation),
        element=_numbers(where, "--where"),
    )
    flags = {
        "mode": mode,
        "dtype": dtype,
        "address": _number(address, "--address"),
        "dims": _numbers(dims, "--dims"),
        "strides": _numbers(strides, "--strides"),
        "box": _numbers(box, "--box"),
        "lower": _numbers(lower, "--lower"),
        "upper": _numbers(upper, "--upper"),
        "channels": _number(channels, "--channels"),
        "pixels": _number(pixels, "--pixels"),
        "element_strides": _numbers(element_strides, "--element-strides"),
        "interleave": interleave,
        "swizzle": swizzle,
        "oob_fill": fill,
    }
    fields = {name: value for name, value in flags.items() if value is not None}
    if fields and file is not None:
        raise GputoolError(f"give the descriptor as {file} or as flags, not both")
    diagnosis = diagnose(_from_flags(fields, use.convolution) if fields else _from_file(file), use)

    if svg and diagnosis.copy and diagnosis.has_layout:
        save_text(svg, tile_map.picture(diagnosis.copy, diagnosis.location))
    elif svg:
        warn(f"{svg} was not written: only a legal copy with a known layout can be drawn")
    if as_json:
        show_json(report.as_json(diagnosis))
    else:
        show(*report.as_text(diagnosis))
    return ExitStatus.FINE if diagnosis.valid else ExitStatus.ANSWER_IS_NO


def _from_flags(fields: dict[str, Any], convolution: "ConvolutionParams | None") -> "Found":
    from gputool_core.tensormap.descriptor import Descriptor
    from gputool_core.tensormap.reading import Found
    from gputool_core.tensormap.rules import check_descriptor
    from gputool_core.tensormap.tensor_map import convolution_fields

    is_im2col = fields.keys() & {"lower", "upper", "channels", "pixels"} and "box" not in fields
    needed = ["dtype", "dims", *(["channels", "pixels"] if is_im2col else ["box"])]
    if fields.get("mode") == "im2col_wide128":  # It always loads 128 pixels.
        fields.setdefault("pixels", 128)
    if missing := [f"--{name}" for name in needed if name not in fields]:
        raise GputoolError(f"the descriptor needs {' and '.join(missing)}, as in\n  {EXAMPLES[0]}")
    if is_im2col:
        fields.setdefault("mode", "im2col")
        if convolution and not fields.keys() & {"lower", "upper"}:
            convolution.output_shape(fields["dims"][-2:0:-1])  # Raises if the filter does not fit.
            fields = convolution_fields(convolution) | fields
    descriptor = Descriptor.from_dict(fields)
    for finding in check_descriptor(descriptor):
        if finding.rule == "enum":  # A mistyped flag is wrong usage, not a verdict on the map.
            raise GputoolError(str(finding))
    return Found(descriptor)


def _from_file(file: str | None) -> "Found":
    from gputool_core.tensormap.findings import errors_in
    from gputool_core.tensormap.reading import read_descriptors
    from gputool_core.tensormap.rules import check_descriptor

    [source] = named_or_piped(None if file is None else [file], EXAMPLES[0])
    dumps = read_descriptors(source.read(), source.name)
    chosen = next(
        (dump for dump in dumps if errors_in(check_descriptor(dump.descriptor))), dumps[0]
    )
    if len(dumps) > 1:
        warn(
            f"{source.name} holds {len(dumps)} different descriptors; this is number "
            f"{dumps.index(chosen) + 1}. Paste another on its own to check it"
        )
    return chosen


def _convolution(
    shape: Flag, stride: Flag, padding: Flag, dilation: Flag
) -> "ConvolutionParams | None":
    if shape is None:
        if (stride, padding, dilation) != (None, None, None):
            raise GputoolError("--conv-stride, --padding and --dilation need --filter")
        return None
    return parse_convolution(parse_shape(shape, "--filter", 3), stride, padding, dilation)


def _reduction(operation: Flag) -> Flag:
    from gputool_core.tensormap.copy_rules import REDUCTIONS

    if operation is not None and operation.lower() not in REDUCTIONS:
        raise GputoolError(f"--reduce is {operation!r}; use one of {', '.join(REDUCTIONS)}")
    return operation and operation.lower()


def _numbers(value: Flag, option: str) -> tuple[int, ...] | None:
    if value is None:
        return None
    parts = [part.strip() for part in value.strip().strip("()[]{}").removesuffix(",").split(",")]
    if all(map(_INTEGER.fullmatch, parts)):
        return tuple(int(part, 16 if "x" in part.lower() else 10) for part in parts)
    if re.fullmatch(r"-?[0-9]+(x-?[0-9]+)+", shape := value.strip().lower()):
        raise GputoolError(
            f"{option} takes commas, innermost dimension first; {value} reads outermost first, "
            f"so write {option} {','.join(reversed(shape.split('x')))}"
        )
    raise GputoolError(f"{option} {value!r} is not a whole number, or a list of them like 64,128")


def _number(value: Flag, option: str) -> int | None:
    if value is None:
        return None
    if not _INTEGER.fullmatch(value.strip()):
        raise GputoolError(f"{option} {value!r} is not a whole number")
    return int(value, 16 if "x" in value.lower() else 10)
