"""`cuTensorMapEncode*`, by the rules of `tma-check`. A refusal names the rule that was broken."""

from collections.abc import Sequence
from typing import Any

from gputool_core.cuda_runs.calls import Call, Pointer, Unsigned, serves
from gputool_core.cuda_runs.errors import Code, CudaError, invalid
from gputool_core.swizzle import MODES
from gputool_core.tensormap import Finding, TensorMap, TensorMapError
from gputool_core.tensormap.descriptor import FILLS, INTERLEAVES
from gputool_core.tensormap.dtypes import DATA_TYPES
from gputool_core.tensormap.encoding import decode, encode
from gputool_core.tensormap.rules import MAX_RANK, check_placement

_MAP_BYTES = 128


@serves("cuTensorMapEncodeTiled")
def encode_tiled(
    call: Call,
    target: Pointer,
    dtype: int,
    rank: Unsigned,
    address: Pointer,
    dims: Pointer,
    strides: Pointer,
    box: Pointer,
    element_strides: Pointer,
    interleave: int,
    swizzle: int,
    l2: int,
    fill: int,
) -> None:
    tensor = _tensor(call, dtype, rank, address, dims, strides, element_strides)
    tile = {"mode": "tiled", "box": call.host.read_words(box, rank, "I")}
    _encode(call, target, tensor | tile | _options(interleave, swizzle, l2, fill))


@serves("cuTensorMapEncodeIm2col")
def encode_im2col(
    call: Call,
    target: Pointer,
    dtype: int,
    rank: Unsigned,
    address: Pointer,
    dims: Pointer,
    strides: Pointer,
    lower: Pointer,
    upper: Pointer,
    channels: Unsigned,
    pixels: Unsigned,
    element_strides: Pointer,
    interleave: int,
    swizzle: int,
    l2: int,
    fill: int,
) -> None:
    tensor = _tensor(call, dtype, rank, address, dims, strides, element_strides)
    low, high = (call.host.read_words(corner, max(rank - 2, 0), "i") for corner in (lower, upper))
    tile = {"mode": "im2col", "lower": low, "upper": high, "channels": channels, "pixels": pixels}
    _encode(call, target, tensor | tile | _options(interleave, swizzle, l2, fill))


@serves("cuTensorMapEncodeIm2colWide")
def encode_im2col_wide(
    call: Call,
    target: Pointer,
    dtype: int,
    rank: Unsigned,
    address: Pointer,
    dims: Pointer,
    strides: Pointer,
    lower: int,
    upper: int,
    channels: Unsigned,
    pixels: Unsigned,
    element_strides: Pointer,
    interleave: int,
    mode: int,
    swizzle: int,
    l2: int,
    fill: int,
) -> None:
    if (gpu := call.process.session.gpu).arch.major < 10:
        raise CudaError(Code.NotSupported, f"{gpu.full_name} has no wide im2col")
    tensor = _tensor(call, dtype, rank, address, dims, strides, element_strides)
    tile = {"lower": [lower], "upper": [upper], "channels": channels, "pixels": pixels}
    tile["mode"] = _member(["im2col_wide", "im2col_wide128"], mode)
    _encode(call, target, tensor | tile | _options(interleave, swizzle, l2, fill))


@serves("cuTensorMapReplaceAddress")
def replace_address(call: Call, target: Pointer, address: Pointer) -> None:
    try:
        fields = decode(call.host.read(target, _MAP_BYTES), for_emulator=True)
    except TensorMapError as error:
        raise _refusal(error.findings) from None
    _encode(call, target, fields | {"address": address})


def _member(members: Sequence[Any], number: int) -> Any:
    """gputool lists each enum in the driver's order. The rules refuse what is none of them."""
    return members[number] if 0 <= number < len(members) else f"enum value {number}"


def _tensor(
    call: Call, dtype: int, rank: int, address: int, dims: int, strides: int, steps: int
) -> dict[str, Any]:
    if not 1 <= rank <= MAX_RANK:
        raise invalid(f"rank: the tensor has {rank} dimensions", f"give 1 to {MAX_RANK}")
    return {
        "dtype": _member(list(DATA_TYPES), dtype),
        "address": address,
        "dims": call.host.read_words(dims, rank),
        "strides": call.host.read_words(strides, rank - 1),
        "element_strides": call.host.read_words(steps, rank, "I"),
    }


def _options(interleave: int, swizzle: int, l2: int, fill: int) -> dict[str, Any]:
    return {
        "interleave": _member(INTERLEAVES, interleave),
        "swizzle": _member(list(MODES), swizzle),
        "l2": l2,
        "oob_fill": _member(FILLS, fill),
    }


def _encode(call: Call, target: int, fields: dict[str, Any]) -> None:
    if (gpu := call.process.session.gpu).arch.major < 9:
        raise CudaError(Code.NotSupported, f"{gpu.full_name} has no TMA")
    if misplaced := list(check_placement(target)):
        raise _refusal(misplaced)
    try:
        call.host.write(target, encode(TensorMap.from_dict(fields), for_emulator=True))
    except TensorMapError as error:
        raise _refusal(error.findings) from None


def _refusal(broken: Sequence[Finding]) -> CudaError:
    others = "".join(f" (and {finding.rule})" for finding in broken[1:])
    return invalid(f"{broken[0].rule}: {broken[0].message}{others}", broken[0].fix)
