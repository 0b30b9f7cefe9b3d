"""`gputool tma-check`: why the driver refuses a tensor map, and what a copy through it does."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gputool.terminal import options
from gputool.terminal.convolution import PaddingOption, StepOption, parse_convolution
from gputool.terminal.inputs import named_or_piped
from gputool.terminal.options import Count, Text, parse_shape, size_option, text_option
from gputool.terminal.output import save_text
from gputool.terminal.status import ExitStatus
from gputool_core.convolution import ConvolutionParams
from gputool_core.errors import GputoolError
from gputool_core.files import SVG

if TYPE_CHECKING:
    from gputool_core.tensormap.reading import ParsedDescriptor

EXAMPLES = (
    "gputool tma-check --dtype f16 --dims 4096,4096 --box 64,128 --swizzle 128B",
    "gputool tma-check cutlass_error.txt",
    "gputool tma-check map.json --coords 0,128 --smem-address 1152 --expect-tx 8192 --where 8,130",
    "gputool tma-check --dtype f16 --dims 64,56,56,8 --channels 64 --pixels 128 --filter 3x3",
)

_INTEGER = re.compile(r"[-+]?(0x[0-9a-f]{1,20}|[0-9]{1,24})", re.IGNORECASE)


def tma_check(
    file: Annotated[
        Text, typer.Argument(help="JSON, hex, or CUTLASS's or TensorRT-LLM's dump; - is stdin.")
    ] = None,
    dtype: Annotated[Text, text_option("TYPE", "f16, bf16, f32, tf32, e4m3, e2m1, s8, ...")] = None,
    dims: Annotated[Text, text_option("LIST", "The tensor's sizes, in elements.")] = None,
    strides: Annotated[
        Text, text_option("LIST", "Bytes, from dimension 1 on. Default: dense.")
    ] = None,
    box: Annotated[Text, text_option("LIST", "The tile's sizes, in elements.")] = None,
    swizzle: Annotated[Text, text_option("NAME", "none, 32B, 64B, 128B, 128B_atom32, ...")] = None,
    element_strides: Annotated[Text, text_option("LIST", "The step on each dimension.")] = None,
    interleave: Annotated[Text, text_option("N", "0, 16 or 32 bytes.")] = None,
    fill: Annotated[Text, text_option("zero|nan", "What a load gives outside the tensor.")] = None,
    address: Annotated[Text, text_option("N", "The tensor's global address. Default: 0.")] = None,
    lower: Annotated[Text, text_option("LIST", "im2col: the lower corner, W first.")] = None,
    upper: Annotated[Text, text_option("LIST", "im2col: the upper corner, W first.")] = None,
    channels: Annotated[Text, text_option("N", "im2col: the elements in a row.")] = None,
    pixels: Annotated[Text, text_option("N", "im2col: the rows in a tile.")] = None,
    mode: Annotated[
        Text, text_option("NAME", "im2col_wide or im2col_wide128; else inferred.")
    ] = None,
    arch: Annotated[Text, text_option("NAME", "Check against this GPU: sm_90, H100, ...")] = None,
    coords: Annotated[
        Text, text_option("LIST", "Where the copy starts. Default: first tile.")
    ] = None,
    offsets: Annotated[Text, text_option("LIST", "im2col: the filter tap, W first.")] = None,
    halo: Annotated[Text, text_option("N", "Wide im2col: the pixels that it adds.")] = None,
    rows: Annotated[Text, text_option("LIST", "gather4, scatter4: the four rows.")] = None,
    smem_address: Annotated[Count, size_option("The tile's shared address. Default: 0.")] = None,
    store: Annotated[bool, typer.Option("--store", help="The copy is a store.")] = False,
    reduce: Annotated[
        Text, text_option("OP", "The copy is a reduction: add, min, max, ...")
    ] = None,
    expect_tx: Annotated[Count, size_option("The bytes that the kernel expects.")] = None,
    other_tx: Annotated[Count, size_option("What other copies bring to that barrier.")] = None,
    filter_shape: Annotated[
        Text, text_option("RxS", "Check the corners for this filter, or derive them.", "--filter")
    ] = None,
    conv_stride: StepOption = None,
    padding: PaddingOption = None,
    dilation: StepOption = None,
    where: Annotated[
        Text, text_option("LIST", "Locate the element at these tensor coordinates.")
    ] = None,
    svg: Annotated[Path | None, text_option("FILE", "Draw the tile in shared memory.")] = None,
    output_format: options.FormatOption = None,
    as_json: options.JsonFlag = False,
) -> ExitStatus:
    """Check a TMA descriptor, and a copy through it.

    Each LIST has commas and runs innermost dimension first, as the driver takes it.
    """
    from gputool.views.report import show_report
    from gputool.views.tma_check import report, tile_map
    from gputool_core.devices import find_device
    from gputool_core.tensormap.diagnosis import Usage, diagnose

    output_format = options.chosen_format(output_format, as_json)
    if other_tx is not None and expect_tx is None:
        raise GputoolError("--other-tx needs --expect-tx, the total that the kernel expects")
    use = Usage(
        device=None if arch is None else find_device(arch),
        smem_address=smem_address or 0,
        coords=_numbers(coords, "--coords"),
        offsets=_numbers(offsets, "--offsets"),
        halo=_number(halo, "--halo"),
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
    found = [_from_flags(fields, use.convolution)] if fields else _from_file(file)
    chosen = next((parsed for parsed in found if parsed.breaks_a_rule), found[0])
    diagnosis = diagnose(chosen, use)
    warnings = []
    if len(found) > 1:
        warnings.append(
            f"the input holds {len(found)} different descriptors; this is number "
            f"{found.index(chosen) + 1}. Paste another on its own to check it"
        )
    if svg and diagnosis.copy and diagnosis.has_layout:
        save_text(svg, tile_map.picture(diagnosis.copy, diagnosis.location), [file or ""], SVG)
    elif svg:
        warnings.append(f"{svg} was not written: only a legal copy of known layout can be drawn")
    return show_report(report.diagnosis_report(diagnosis, warnings), output_format)


def _from_flags(
    fields: dict[str, Any], convolution: ConvolutionParams | None
) -> "ParsedDescriptor":
    from gputool_core.tensormap.reading import descriptor_from_options

    is_im2col = fields.keys() & {"lower", "upper", "channels", "pixels"} and "box" not in fields
    needed = ["dtype", "dims", *(["channels", "pixels"] if is_im2col else ["box"])]
    if fields.get("mode") == "im2col_wide128":  # It always loads 128 pixels.
        fields.setdefault("pixels", 128)
    if missing := [f"--{name}" for name in needed if name not in fields]:
        raise GputoolError(f"the descriptor needs {' and '.join(missing)}, as in\n  {EXAMPLES[0]}")
    if is_im2col:
        fields.setdefault("mode", "im2col")
    return descriptor_from_options(fields, convolution if is_im2col else None)


def _from_file(file: Text) -> "list[ParsedDescriptor]":
    from gputool_core.tensormap.reading import read_descriptors

    [source] = named_or_piped(None if file is None else [file], EXAMPLES[0])
    return read_descriptors(source.read(), source.name)


def _convolution(
    shape: Text, stride: Text, padding: Text, dilation: Text
) -> ConvolutionParams | None:
    if shape is None:
        if (stride, padding, dilation) != (None, None, None):
            raise GputoolError("--conv-stride, --padding and --dilation need --filter")
        return None
    return parse_convolution(parse_shape(shape, "--filter", 3), stride, padding, dilation)


def _reduction(operation: Text) -> Text:
    from gputool_core.tensormap.copy_rules import REDUCTIONS

    if operation is not None and operation.lower() not in REDUCTIONS:
        raise GputoolError(f"--reduce is {operation!r}; use one of {', '.join(REDUCTIONS)}")
    return operation and operation.lower()


def _numbers(value: Text, option: str) -> tuple[int, ...] | None:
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


def _number(value: Text, option: str) -> int | None:
    if value is not None and not _INTEGER.fullmatch(value.strip()):
        raise GputoolError(f"{option} {value!r} is not a whole number")
    return None if value is None else int(value, 16 if "x" in value.lower() else 10)
