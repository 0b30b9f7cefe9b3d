"""Turns a kernel's arguments into its parameters' bytes."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gputool_core.emulator.device.allocations import Allocation
from gputool_core.errors import RuleError
from gputool_core.ptx.syntax import Variable
from gputool_core.quantities import counted, round_up


@dataclass(frozen=True, slots=True)
class Pointer:
    address: int


@dataclass(frozen=True, slots=True)
class Aligned:
    """Bytes that start at a multiple of `alignment` in a struct."""

    data: bytes
    alignment: int


def parameter_text(parameter: Variable) -> str:
    """`u64`, or `b8[24]`."""
    return parameter.type.element + "".join(f"[{length}]" for length in parameter.shape)


def wrong(name: str, problem: str) -> RuleError:
    return RuleError("arguments", f"{name} {problem}")


def check_count(parameters: Sequence[Variable], args: Sequence[Any]) -> None:
    if len(args) != len(parameters):
        takes = (
            f"{counted(len(parameters), 'argument')} ({', '.join(map(parameter_text, parameters))})"
        )
        raise RuleError("arguments", f"the kernel takes {takes}, not {len(args)}")


def parameter_bytes(parameter: Variable, arg: Any, name: str) -> bytes:
    is_number = isinstance(arg, int | float | np.generic) and not isinstance(
        arg, np.void | np.bytes_
    )
    value = _number(arg, parameter, name) if is_number else packed(arg, name).data
    is_pointer = arg is None or isinstance(arg, Pointer | Allocation)
    if len(value) != parameter.size or (is_pointer and parameter.type.kind == "f"):
        given = "a pointer" if is_pointer else f"{len(value):,} bytes"
        raise wrong(name, f"is {given}, and the parameter is {parameter_text(parameter)}")
    return value


def packed(arg: Any, name: str) -> Aligned:
    """A value that has a size of its own. A tuple is a C struct."""
    if arg is None or isinstance(arg, Pointer | Allocation):
        return Aligned(struct.pack("<q", arg.address if arg else 0), 8)
    if isinstance(arg, Aligned):
        return arg
    if isinstance(arg, bytes | bytearray):
        return Aligned(bytes(arg), 1)
    if isinstance(arg, np.generic) and not arg.dtype.hasobject:
        return Aligned(arg.tobytes(), arg.dtype.alignment)
    if not isinstance(arg, tuple):
        hint = "; in a struct, a number needs a NumPy type" if isinstance(arg, int | float) else ""
        raise wrong(name, f"has a {type(arg).__name__}, which cannot be passed{hint}")
    data, strictest = b"", 1
    for member in (packed(item, name) for item in arg):
        data = data.ljust(round_up(len(data), member.alignment), b"\0") + member.data
        strictest = max(strictest, member.alignment)
    return Aligned(data.ljust(round_up(len(data), strictest), b"\0"), strictest)


def _number(arg: Any, parameter: Variable, name: str) -> bytes:
    size, kind = parameter.size or 0, parameter.type.kind
    is_whole = isinstance(arg, int | np.integer | np.bool_)
    # nvcc declares a half as bytes, and Triton a bf16 as an integer.
    is_untyped = kind == "b" or (size == 2 and not is_whole)
    fits = isinstance(arg, np.generic) and arg.itemsize == size
    if fits and (is_untyped or is_whole != (kind == "f")):
        return bytes(arg.tobytes())
    if is_whole and kind != "f" and size <= 16:
        if not -(256**size) // 2 <= int(arg) < 256**size:
            raise wrong(name, f"is {arg}, which does not fit {parameter_text(parameter)}")
        return (int(arg) % (1 << 8 * size)).to_bytes(size, "little")
    if kind not in "bf" or size not in (4, 8) or isinstance(arg, np.str_ | np.complexfloating):
        raise wrong(name, f"is {arg!r:.40}, and the parameter is {parameter_text(parameter)}")
    try:
        return struct.pack("<f" if size == 4 else "<d", arg)
    except (OverflowError, struct.error):
        raise wrong(
            name, f"is {arg!r:.40}, which does not fit {parameter_text(parameter)}"
        ) from None
