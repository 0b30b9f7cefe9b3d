"""Turns a kernel's arguments into its parameters' bytes, and the buffers that they point to."""

import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from gputool_core.emulator.program.storage import buffer_address
from gputool_core.emulator.runtime.state import WINDOW_BITS
from gputool_core.errors import RuleError
from gputool_core.ptx.syntax import Variable
from gputool_core.quantities import counted, round_up
from gputool_core.tensormap import TensorMap

MOST_BUFFER_BYTES = 1 << WINDOW_BITS - 2
_MAP_ALIGNMENT = 64


@dataclass(frozen=True, slots=True, eq=False)
class ArrayArgument:
    """A pointer into a contiguous array, for when the array alone does not say enough.

    Attributes:
        offset: The bytes from the array's start to the pointer. The kernel may reach all of it.
        unwritten: Its contents are garbage, as after `cudaMalloc`, and must not reach a result.
        shared_with_host: Another thread or process uses it during the run, so a kernel that
            polls it is not hung.
        name: What findings call it, instead of its number.
    """

    array: NDArray[Any]
    offset: int = 0
    unwritten: bool = False
    shared_with_host: bool = False
    name: str | None = None


@dataclass(frozen=True, slots=True, eq=False)
class TensorMapArgument:
    """A `CUtensorMap` by value, whose address is that of the array's first element."""

    tensor_map: TensorMap
    array: NDArray[Any] | ArrayArgument


@dataclass(slots=True)
class Buffer:
    """Memory that a kernel can reach. Arrays that overlap are one buffer."""

    name: str
    data: NDArray[np.uint8]
    shadow: NDArray[np.uint8] | None = None
    is_read_only: bool = False
    is_constant: bool = False  # A parameter, or in constant memory.
    is_shared_with_host: bool = False
    argument: int | None = None


def parameter_text(parameter: Variable) -> str:
    """`u64`, or `b8[24]`."""
    return parameter.type.element + "".join(f"[{length}]" for length in parameter.shape)


def bind(
    parameters: Sequence[Variable], args: Sequence[Any], first_window: int
) -> tuple[list[bytes], list[Buffer]]:
    """Return each parameter's bytes, and the buffers, whose windows start at `first_window`."""
    if len(args) != len(parameters):
        types = ", ".join(map(parameter_text, parameters))
        message = (
            f"the kernel takes {counted(len(parameters), 'argument')} ({types}), not {len(args)}"
        )
        raise RuleError("arguments", message)
    arrays = [(index, array) for index, arg in enumerate(args) for array in _arrays_in(arg, index)]
    buffers = _merged(arrays)
    starts = [buffer.data.ctypes.data for buffer in buffers]

    def address_of(arg: NDArray[Any] | ArrayArgument) -> int:
        array, offset = (arg.array, arg.offset) if isinstance(arg, ArrayArgument) else (arg, 0)
        low, high = _span(array)
        for window, (start, buffer) in enumerate(zip(starts, buffers, strict=True), first_window):
            if (
                start <= low
                and high <= start + buffer.data.size
                and (high > low or not buffer.data.size)
            ):
                return buffer_address(window) + int(array.ctypes.data) - start + offset
        raise AssertionError

    values = []
    for index, (parameter, arg) in enumerate(zip(parameters, args, strict=True)):
        value = (
            _field(arg, index, address_of)[0] if _is_sized(arg) else _number(arg, parameter, index)
        )
        is_pointer = arg is None or isinstance(arg, np.ndarray | ArrayArgument)
        if len(value) != parameter.size or (is_pointer and parameter.type.kind == "f"):
            given = "a pointer" if is_pointer else f"{len(value):,} bytes"
            raise _wrong(index, f"is {given}, and the parameter is {parameter_text(parameter)}")
        values.append(value)
    return values, buffers


def _wrong(index: int, problem: str) -> RuleError:
    return RuleError("arguments", f"argument {index} {problem}")


def _is_sized(arg: Any) -> bool:
    is_number = isinstance(arg, int | float | np.generic) and not isinstance(
        arg, np.void | np.bytes_
    )
    return not is_number


def _arrays_in(arg: Any, index: int, *, may_be_strided: bool = False) -> Iterator[ArrayArgument]:
    if isinstance(arg, tuple):
        for item in arg:
            yield from _arrays_in(item, index)
    elif isinstance(arg, TensorMapArgument):
        if not isinstance(arg.array, np.ndarray | ArrayArgument) or not isinstance(
            arg.tensor_map, TensorMap
        ):
            raise _wrong(index, "must hold a TensorMap and a NumPy array")
        yield from _arrays_in(arg.array, index, may_be_strided=True)
    elif isinstance(arg, np.ndarray | ArrayArgument):
        given = arg if isinstance(arg, ArrayArgument) else ArrayArgument(arg)
        array = given.array
        if not isinstance(array, np.ndarray) or array.dtype.hasobject or not array.dtype.isnative:
            raise _wrong(index, "must be a NumPy array of numbers, in this machine's byte order")
        if not (array.flags.forc or may_be_strided):
            raise _wrong(
                index, "is not contiguous; pass ArrayArgument(whole_array, offset), or a copy"
            )
        if array.nbytes > MOST_BUFFER_BYTES or abs(given.offset) > MOST_BUFFER_BYTES:
            raise _wrong(index, f"is over the limit of {MOST_BUFFER_BYTES:,} bytes")
        yield given


def _span(array: NDArray[Any]) -> tuple[int, int]:
    return byte_bounds(array) if array.size else (array.ctypes.data, array.ctypes.data)


def _merged(arrays: list[tuple[int, ArrayArgument]]) -> list[Buffer]:
    groups: list[list[tuple[int, ArrayArgument]]] = []
    end = 0
    for index, given in sorted(
        arrays, key=lambda pair: (not pair[1].array.size, _span(pair[1].array))
    ):
        low, high = _span(given.array)
        if not groups or low >= end or low == high:
            groups.append([])
        groups[-1].append((index, given))
        end = max(end, high)
    buffers = []
    for group in sorted(groups, key=lambda group: min(index for index, _ in group)):
        members, spans = [given for _, given in group], [_span(given.array) for _, given in group]
        data = bytes_at(spans[0][0], max(high for _, high in spans) - spans[0][0])
        shadow = (
            np.zeros(data.size + 8, np.uint8) if any(given.unwritten for given in members) else None
        )
        for given, (low, high) in zip(members, spans, strict=True):
            if shadow is not None and given.unwritten:
                shadow[low - spans[0][0] : high - spans[0][0]] = 0xFF
        argument, first = min(group, key=lambda pair: pair[0])
        buffers.append(
            Buffer(
                f"`{first.name}`" if first.name else f"argument {argument}",
                data,
                shadow,
                is_read_only=not any(given.array.flags.writeable for given in members),
                is_shared_with_host=any(given.shared_with_host for given in members),
                argument=argument,
            )
        )
    return buffers


def bytes_at(address: int, size: int) -> NDArray[np.uint8]:
    """A view of memory that something else keeps alive."""

    class Memory:
        __array_interface__ = {"shape": (size,), "typestr": "|u1", "data": (address, False)}  # noqa: RUF012

    return np.asarray(Memory())


def _field(arg: Any, index: int, address_of: Any) -> tuple[bytes, int]:
    """The bytes and alignment of a value that has a size of its own. A tuple is a C struct."""
    if arg is None or isinstance(arg, np.ndarray | ArrayArgument):
        return struct.pack("<q", 0 if arg is None else address_of(arg)), 8
    if isinstance(arg, TensorMapArgument):
        return replace(arg.tensor_map, address=address_of(arg.array)).encode(), _MAP_ALIGNMENT
    if isinstance(arg, bytes | bytearray):
        return bytes(arg), 1
    if isinstance(arg, np.generic) and not arg.dtype.hasobject:
        return arg.tobytes(), arg.dtype.alignment
    if not isinstance(arg, tuple):
        hint = "; in a struct, a number needs a NumPy type" if isinstance(arg, int | float) else ""
        raise _wrong(index, f"has a {type(arg).__name__}, which cannot be passed{hint}")
    data, strictest = b"", 1
    for value, alignment in (_field(item, index, address_of) for item in arg):
        data, strictest = (
            data.ljust(round_up(len(data), alignment), b"\0") + value,
            max(strictest, alignment),
        )
    return data.ljust(round_up(len(data), strictest), b"\0"), strictest


def _number(arg: Any, parameter: Variable, index: int) -> bytes:
    size, kind = parameter.size or 0, parameter.type.kind
    is_whole = isinstance(arg, int | np.integer | np.bool_)
    # nvcc declares a half as bytes, and Triton a bf16 as an integer.
    is_untyped = kind == "b" or (size == 2 and not is_whole)
    if (
        isinstance(arg, np.generic)
        and arg.itemsize == size
        and (is_untyped or is_whole != (kind == "f"))
    ):
        return arg.tobytes()
    if is_whole and kind != "f" and size <= 16:
        if not -(256**size) // 2 <= int(arg) < 256**size:
            raise _wrong(index, f"is {arg}, which does not fit {parameter_text(parameter)}")
        return (int(arg) % (1 << 8 * size)).to_bytes(size, "little")
    if kind not in "bf" or size not in (4, 8) or isinstance(arg, np.str_ | np.complexfloating):
        raise _wrong(index, f"is {arg!r:.40}, and the parameter is {parameter_text(parameter)}")
    try:
        return struct.pack("<f" if size == 4 else "<d", arg)
    except (OverflowError, struct.error):
        raise _wrong(
            index, f"is {arg!r:.40}, which does not fit {parameter_text(parameter)}"
        ) from None
