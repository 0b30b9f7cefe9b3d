"""Reads the arguments of a launch from text: `42`, `x.npy`, `f32:1024=iota` and the like."""

import re
from collections.abc import Sequence
from contextlib import suppress
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gputool_core.emulator.arguments import MOST_BUFFER_BYTES, ArrayArgument, TensorMapArgument
from gputool_core.errors import InputError, RuleError
from gputool_core.inputs.files import Input
from gputool_core.ptx.syntax import Variable
from gputool_core.quantities import read_shape
from gputool_core.stage.dtypes import element_type
from gputool_core.tensormap import TensorMap
from gputool_core.tensormap.reading import read_descriptors

_NEW_ARRAY = re.compile(r"(\w{2,}):(\d[\dxX]*)(?:=(.*))?")
_FIELD = re.compile(r"(\w{2,})(?:\[(\d{1,5})\])?=(.+)")  # `s32=5`, or `u8[128]=0`.
_MOST_DIMENSIONS = 8
_GARBAGE = 0x7F  # Huge or NaN in every float type, so that an unwritten value stands out.
_RANDOM_INTEGERS = 100
_MAP_BYTES = 128


class ReadArgument(NamedTuple):
    value: Any  # As `run_kernel` takes it.
    array: NDArray[Any] | None = None
    files: tuple[str, ...] = ()


def read_argument(text: str, index: int) -> ReadArgument:
    """Return argument `index`, which also seeds its random values. Files are copied."""
    if text == "null":
        return ReadArgument(None)
    if (number := _number(text)) is not None:
        return ReadArgument(number)
    if text.startswith("{") and text.endswith("}"):
        return _struct(text[1:-1].split(","), index)
    if text.startswith("hex:"):
        try:
            return ReadArgument(bytes.fromhex(text[4:]))
        except ValueError:
            raise RuleError(
                "arguments", f"argument {index} needs pairs of hex digits after hex:"
            ) from None
    if "@" in text and not Path(text).exists():
        path, _, rest = text.partition("@")
        value, array, files = _array(rest, index)
        descriptor = read_descriptors(Input(path).read(), path)[0].descriptor
        tensor_map = TensorMap.from_dict(descriptor.to_dict())
        return ReadArgument(TensorMapArgument(tensor_map, value), array, (path, *files))
    return _array(text, index)


def load_array(path: str) -> NDArray[Any]:
    """Read a `.npy` file, in C order and this machine's byte order."""
    try:
        with Path(path).open("rb") as stream:
            array = np.lib.format.read_array(stream)
    except OSError as error:
        raise InputError(error.strerror or str(error), path) from error
    except (ValueError, EOFError) as error:
        raise InputError(f"it is not a .npy file of numbers ({error})", path) from error
    return array.astype(array.dtype.newbyteorder("="), order="C")


def example_arguments(parameters: Sequence[Variable]) -> list[str]:
    """A value of the right kind for each parameter. PTX does not tell pointers from integers."""

    def example(parameter: Variable) -> str:
        if parameter.shape:
            size = parameter.size or 0
            return "map.json@f16:64x64" if size == _MAP_BYTES else f"{{u8[{size}]=0}}"
        if parameter.type.kind == "f":
            return "1.0"
        return "f32:1024=random" if parameter.size == 8 else "1"

    return list(map(example, parameters))


def _struct(fields: list[str], index: int) -> ReadArgument:
    """Its array, for saving and comparing, is the first that it points to."""
    values, parts = [], []
    for field in map(str.strip, fields):
        if found := _FIELD.fullmatch(field):
            numbers = _array(f"{found[1]}:{found[2] or 1}={found[3]}", index).value
            values.append(tuple(numbers))
        else:
            parts.append(read_argument(field, index))
            values.append(parts[-1].value)
    array = next((part.array for part in parts if part.array is not None), None)
    return ReadArgument(tuple(values), array, tuple(file for part in parts for file in part.files))


def _number(text: str) -> int | float | None:
    with suppress(ValueError):
        return int(text, 0 if "x" in text.lower() else 10)
    with suppress(ValueError):
        return float(text)
    return None


def _array(text: str, index: int) -> ReadArgument:
    if not (found := _NEW_ARRAY.fullmatch(text)):
        if not Path(text).exists() and not text.endswith(".npy"):
            forms = "a number, null, FILE.npy, TYPE:SHAPE[=FILL], MAP.json@ARRAY, hex:BYTES"
            raise RuleError(
                "arguments", f"argument {index} is {text!r:.60}; give {forms} or {{FIELD,...}}"
            )
        array = load_array(text)
        return ReadArgument(array, array, (text,))
    dtype, shape, fill = element_type(found[1]), read_shape(found[2], _MOST_DIMENSIONS), found[3]
    if prod(shape) * dtype.itemsize > MOST_BUFFER_BYTES:
        raise RuleError(
            "arguments", f"argument {index} is over the limit of {MOST_BUFFER_BYTES:,} bytes"
        )
    array = np.empty(shape, dtype)
    if fill is None:
        array.view(np.uint8)[:] = _GARBAGE
        return ReadArgument(ArrayArgument(array, unwritten=True), array)
    is_integer, random = dtype.kind in "biu", np.random.default_rng(index)
    if fill == "iota":
        array[...] = np.arange(array.size).reshape(shape)
    elif fill == "random":
        array[...] = (
            random.integers(_RANDOM_INTEGERS, size=shape)
            if is_integer
            else random.uniform(-1, 1, shape)
        )
    elif (number := _number(fill)) is not None and (not is_integer or _fits(number, dtype)):
        array[...] = number
    else:
        raise RuleError(
            "arguments",
            f"argument {index} is filled with {fill!r:.40}; use random, iota or a {found[1]}",
        )
    return ReadArgument(array, array)


def _fits(number: int | float, dtype: np.dtype[Any]) -> bool:
    return isinstance(number, int) and np.iinfo(dtype).min <= number <= np.iinfo(dtype).max
