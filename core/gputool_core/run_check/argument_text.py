"""Reads the arguments of a launch from text: `42`, `x.npy`, `f32:1024=iota` and the like."""

import re
from collections.abc import Iterator
from contextlib import suppress
from math import isfinite, prod
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gputool_core.emulator import ArrayArgument, TensorMapArgument
from gputool_core.emulator.device.address_space import MOST_BYTES
from gputool_core.emulator.report.gates import in_shape_of, is_raw
from gputool_core.errors import InputError, RuleError
from gputool_core.inputs.files import Input
from gputool_core.quantities import read_shape, round_up
from gputool_core.run_check.npy import load_array
from gputool_core.stage.dtypes import element_type

GARBAGE = 0x7F  # Huge or NaN in every float type, so that an unwritten value stands out.

_NEW_ARRAY = re.compile(r"(\w{2,}):(\d[\dxX]*)(?:=(.*))?")
_FIELD = re.compile(r"(\w{2,})(?:\[(\d{1,5})\])?=(.+)")  # `s32=5`, or `u8[128]=0`.
_FORMS = (
    "a number, null, FILE.npy, TYPE:SHAPE[=FILL], MAP.json@ARRAY, hex:BYTES, {FIELD,...} "
    "or [VALUE,...]"
)
_MOST_DIMENSIONS = 8
_DEEPEST = 8
_RANDOM_INTEGERS = 100
_POINTER_BYTES = 8


class GivenArray(NamedTuple):
    """An array that an argument points to."""

    data: NDArray[Any]
    is_unwritten: bool = False
    offset: int | None = 0  # Of its pointer in the parameter's bytes, if it lies there.


class ReadArgument(NamedTuple):
    value: Any  # As `run_kernel` takes it.
    arrays: tuple[GivenArray, ...] = ()  # In the order written.
    files: tuple[str, ...] = ()


def read_argument(text: str, index: int) -> ReadArgument:
    """Return argument `index`, which also seeds its random values. Files are copied."""
    return _Reader(f"argument {index}", index).value(text)


def read_symbol(text: str) -> tuple[str, ReadArgument]:
    """Return the name and the value of `NAME=VALUE`."""
    name, _, value = map(str.strip, text.partition("="))
    if not name or not value:
        raise RuleError("symbols", f"the symbol is {text!r:.60}; write it as gain=2.5")
    return name, _Reader(f"symbol {name}", int.from_bytes(name.encode(errors="replace"))).value(
        value
    )


class _Reader:
    def __init__(self, subject: str, *seed: int) -> None:
        self._subject, self._seed = subject, seed

    def value(self, text: str, depth: int = 0) -> ReadArgument:
        if depth > _DEEPEST:
            raise self._wrong(f"nests more than {_DEEPEST} deep")
        if text == "null":
            return ReadArgument(None)
        if (number := _number(text)) is not None:
            return ReadArgument(number)
        if text[:1] + text[-1:] == "{}":
            return _struct([self._field(field, depth) for field in _items(text)])
        if text[:1] + text[-1:] == "[]":
            return _table(
                [
                    _Reader(self._subject, *self._seed, number)._field(item, depth)
                    for number, item in enumerate(_items(text), 1)
                ]
            )
        if text.startswith("hex:"):
            with suppress(ValueError):
                return ReadArgument(bytes.fromhex(text[4:]))
            raise self._wrong("needs pairs of hex digits after hex:")
        if "@" in text and not _exists(text):
            return self._tensor_map(*text.split("@", 1))
        return self._array(text)

    def _wrong(self, problem: str) -> RuleError:
        return RuleError("arguments", f"{self._subject} {problem}")

    def _field(self, text: str, depth: int) -> ReadArgument:
        if not (found := _FIELD.fullmatch(text)):
            return self.value(text, depth + 1)
        numbers = self._array(f"{found[1]}:{found[2] or 1}={found[3]}")
        return ReadArgument(tuple(numbers.value), files=numbers.files)

    def _tensor_map(self, path: str, array_text: str) -> ReadArgument:
        from gputool_core.tensormap import TensorMap
        from gputool_core.tensormap.reading import read_descriptors

        value, arrays, files = self._array(array_text)
        descriptor = read_descriptors(Input(path).read(), path)[0].descriptor
        argument = TensorMapArgument(TensorMap.from_dict(descriptor.to_dict()), value)
        return ReadArgument(argument, _elsewhere(arrays), (path, *files))

    def _array(self, text: str) -> ReadArgument:
        if not (found := _NEW_ARRAY.fullmatch(text)):
            if not _is_file(text):
                raise self._wrong(f"is {text!r:.60}; give {_FORMS}")
            array = _load_in_c_order(text)
            return ReadArgument(array, (GivenArray(array),), (text,))
        name, shape, fill = found[1], read_shape(found[2], _MOST_DIMENSIONS), found[3]
        dtype = element_type(name)
        if (size := prod(shape) * dtype.itemsize) > MOST_BYTES:
            raise self._wrong(f"is over the limit of {MOST_BYTES:,} bytes")
        memory = np.zeros(size, np.uint8)  # Pages that are never touched cost nothing.
        array = memory.view(dtype).reshape(shape)
        if fill is None:
            memory[:] = GARBAGE
            return ReadArgument(ArrayArgument(array, unwritten=True), (GivenArray(array, True),))
        is_file = fill not in ("iota", "random") and _number(fill) is None and _is_file(fill)
        if is_file:
            _fill_from_file(array, fill)
        else:
            self._fill(array, name, fill)
        return ReadArgument(array, (GivenArray(array),), (fill,) * is_file)

    def _fill(self, array: NDArray[Any], type_name: str, fill: str) -> None:
        if fill == "iota":
            with np.errstate(over="ignore"):
                array[...] = np.arange(array.size).reshape(array.shape)
        elif fill == "random":
            random = np.random.default_rng(self._seed)
            if array.dtype.kind in "biu":
                limit = 2 if array.dtype.kind == "b" else _RANDOM_INTEGERS
                array[...] = random.integers(limit, size=array.shape)
            else:
                array[...] = random.uniform(-1, 1, array.shape)
        elif (element := _element(_number(fill), array.dtype)) is None:
            choices = f"random, iota, FILE.npy or a {type_name}"
            raise self._wrong(f"is filled with {fill!r:.40}; use {choices}")
        elif any(element.tobytes()):
            array[...] = element


def _items(text: str) -> Iterator[str]:
    """The parts between the outer brackets, split at the commas that are in no inner ones."""
    depth, start = 0, 1
    for position, character in enumerate(text[:-1]):
        depth += (character in "{[") - (character in "}]")
        if character == "," and depth == 1:
            yield text[start:position].strip()
            start = position + 1
    yield text[start:-1].strip()


def _struct(fields: list[ReadArgument]) -> ReadArgument:
    arrays: list[GivenArray] = []
    end: int | None = 0
    for field in fields:
        size, alignment = _layout(field.value)
        start = None if end is None or not size else round_up(end, alignment)
        arrays += (a if a.offset is None else a._replace(offset=start) for a in field.arrays)
        end = None if start is None else start + size
    files = tuple(file for field in fields for file in field.files)
    return ReadArgument(tuple(field.value for field in fields), tuple(arrays), files)


def _layout(value: Any) -> tuple[int, int]:
    """A plain field's size and alignment; 0 for any other, past which offsets are not followed."""
    if value is None or isinstance(value, np.ndarray | ArrayArgument | list):
        return _POINTER_BYTES, _POINTER_BYTES
    if isinstance(value, tuple) and all(isinstance(item, np.generic) for item in value):
        return sum(item.itemsize for item in value), value[0].itemsize
    return (len(value), 1) if isinstance(value, bytes) else (0, 0)


def _table(items: list[ReadArgument]) -> ReadArgument:
    arrays = _elsewhere(tuple(array for item in items for array in item.arrays))
    files = tuple(file for item in items for file in item.files)
    return ReadArgument([item.value for item in items], arrays, files)


def _elsewhere(arrays: tuple[GivenArray, ...]) -> tuple[GivenArray, ...]:
    return tuple(array._replace(offset=None) for array in arrays)


def _number(text: str) -> int | float | None:
    with suppress(ValueError):
        return int(text, 0 if "x" in text.lower() else 10)
    with suppress(ValueError):
        return float(text)
    return {"true": 1, "false": 0}.get(text.lower())


def _element(number: int | float | None, dtype: np.dtype[Any]) -> NDArray[Any] | None:
    """The number as one element, or None if the type cannot hold it."""
    if number is None or (dtype.kind == "b" and number not in (0, 1)):
        return None
    with suppress(OverflowError), np.errstate(over="ignore"):
        if dtype.kind in "biu":
            return np.array(number, dtype) if isinstance(number, int) else None
        element = np.array(float(number)).astype(dtype)
        return element if isfinite(float(element)) or not isfinite(number) else None
    return None


def _exists(text: str) -> bool:
    with suppress(OSError, ValueError):
        return Path(text).exists()
    return False


def _is_file(text: str) -> bool:
    return text.endswith(".npy") or (bool(text) and _exists(text))


def _load_in_c_order(path: str) -> NDArray[Any]:
    array = load_array(path)
    if not array.flags.c_contiguous:
        raise InputError(
            "the array is in Fortran order, and the kernel may expect either; save "
            "np.ascontiguousarray(a) for rows first, or a.T for the bytes as they are",
            path,
        )
    return array


def _fill_from_file(array: NDArray[Any], path: str) -> None:
    """Plain bytes are taken to be of the array's type, and numbers are converted to it."""
    values = in_shape_of(_load_in_c_order(path), array, path)
    is_float = array.dtype.kind not in "biu"
    if is_raw(values) and values.itemsize == array.itemsize:
        values = values.view(array.dtype)
    elif values.dtype.kind not in ("biuf" if is_float else "biu"):
        raise InputError(f"its {values.dtype} values cannot become {array.dtype}", path)
    with np.errstate(over="ignore"):
        array[...] = values
    kept = np.isfinite(array) == np.isfinite(values) if is_float else array == values
    if not kept.all():
        raise InputError(f"it holds {values[~kept][0]}, which does not fit {array.dtype}", path)
