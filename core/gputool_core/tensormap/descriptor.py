"""A descriptor's fields, whether or not the driver would take them, and the sizes they imply."""

import math
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from difflib import get_close_matches
from typing import Any, NoReturn, Self

from gputool_core.quantities import ceil_div, either
from gputool_core.swizzle import LINE_BYTES, MODES, Swizzle, mode_name
from gputool_core.tensormap.dtypes import DATA_TYPES, DataType, type_name
from gputool_core.tensormap.findings import TensorMapError, error

SCHEMA = 1
CHUNK_BYTES = 16  # TMA aligns, clips and swizzles in these.
COPY_MODES = ("tiled", "im2col", "im2col_wide", "im2col_wide128")
INTERLEAVES = (0, 16, 32)
FILLS = ("zero", "nan")
L2_PROMOTIONS = (0, 1, 2, 3)
SPATIAL_AXES = "WHD"

_IM2COL_FIELDS = ("lower", "upper", "channels", "pixels")
_WIDE_ROWS = 128
_LARGEST_NUMBER = 2**128  # Far past every limit, and still short enough to print.


@dataclass(frozen=True, kw_only=True)
class Descriptor:
    """The arguments of `cuTensorMapEncode*`. Every tuple runs innermost dimension first.

    Fields have the right types and lengths; their values may break any rule. The derived sizes
    need known enums and positive extents, which `rules.is_measurable` tells.
    """

    mode: str = ""  # Left out, it is im2col if any im2col field is given, else tiled.
    dtype: str
    address: int = 0
    dims: tuple[int, ...]
    strides: tuple[int, ...] = ()  # Bytes, from dimension 1 on. Left out, the tensor is dense.
    box: tuple[int, ...] = ()
    lower: tuple[int, ...] = ()
    upper: tuple[int, ...] = ()
    channels: int = 0
    pixels: int = 0
    element_strides: tuple[int, ...] = ()
    interleave: int = 0  # Bytes.
    swizzle: str = "none"
    oob_fill: str = "zero"
    l2: int = 0  # The driver's enum: none, 64, 128 or 256 bytes.

    def __post_init__(self) -> None:
        values = {field.name: getattr(self, field.name) for field in fields(Descriptor)}
        for name, value in _normalised(values).items():
            object.__setattr__(self, name, value)

    @classmethod
    def from_dict(cls, descriptor: Mapping[str, Any]) -> Self:
        """Read the JSON form, which `to_dict` writes."""
        if not isinstance(descriptor, Mapping):
            _malformed(f"a descriptor is an object, not {descriptor!r:.40}", "give its fields")
        given = {name: value for name, value in descriptor.items() if value is not None}
        if (schema := _integer("schema", given.pop("schema", SCHEMA))) != SCHEMA:
            _malformed(f"the descriptor has schema {schema}", "upgrade gputool to read it")
        known = [field.name for field in fields(Descriptor)]
        for name in given:
            if name not in known:
                likely = get_close_matches(str(name), known, n=1) or known
                _malformed(f"a descriptor has no field {name!r:.40}", f"use {either(likely)}")
        if missing := [name for name in ("dtype", "dims") if name not in given]:
            _malformed(f"the descriptor has no {either(missing)}", "give dtype, dims and box")
        return cls(**given)

    def to_dict(self) -> dict[str, Any]:
        unused = {*(("box",) if self.is_im2col else _IM2COL_FIELDS), *(() if self.l2 else ("l2",))}
        values = ((field.name, getattr(self, field.name)) for field in fields(Descriptor))
        return {
            name: list(value) if isinstance(value, tuple) else value
            for name, value in values
            if name not in unused
        }

    @property
    def rank(self) -> int:
        return len(self.dims)

    @property
    def is_im2col(self) -> bool:
        return self.mode.startswith("im2col")

    @property
    def is_wide(self) -> bool:
        return self.mode.startswith("im2col_wide")

    @property
    def data_type(self) -> DataType:
        return DATA_TYPES[self.dtype]

    @property
    def pattern(self) -> Swizzle:
        return MODES[self.swizzle]

    @property
    def element_bits(self) -> int:
        """The size of one step along dimension 0: an element, or an interleaved group."""
        return 8 * self.interleave or self.data_type.bits

    @property
    def inner_extent(self) -> int:
        return self.channels if self.is_im2col else self.box[0]

    @property
    def row_elements(self) -> int:
        step = self.element_strides[0] if self.interleave else 1
        return ceil_div(self.inner_extent, step)

    @property
    def row_bytes(self) -> int:
        """What one row of the tile brings from global memory."""
        return self.row_elements * self.element_bits // 8

    @property
    def row_counts(self) -> tuple[int, ...]:
        """How many positions a tiled copy takes on each dimension from 1 on."""
        axes = zip(self.box[1:], self.element_strides[1:], strict=True)
        return tuple(ceil_div(extent, step) for extent, step in axes)

    @property
    def rows(self) -> int:
        if self.mode == "im2col_wide128":
            return _WIDE_ROWS
        return self.pixels if self.is_im2col else math.prod(self.row_counts)

    @property
    def pitch(self) -> int:
        """The bytes between rows in shared memory. A narrow row still takes a whole span."""
        width = self.shared_row_bytes
        return width if self.interleave else max(width, self.pattern.span)

    @property
    def shared_row_bytes(self) -> int:
        """What one row takes of shared memory, with the gaps between packed values."""
        return self.row_elements if self.data_type.is_padded else self.row_bytes

    @property
    def expect_tx(self) -> int:
        """The bytes that one load credits to its barrier. Fill counts; gaps between rows do not."""
        return self.rows * self.row_bytes

    @property
    def shared_bytes(self) -> int:
        """The shared memory that one tile spreads over."""
        return self.rows * self.pitch

    @property
    def shared_alignment(self) -> int:
        """The alignment at which a tile starts on the swizzle's first line."""
        return max(LINE_BYTES, self.pattern.repeats_after)

    @property
    def tensor_row_bytes(self) -> int:
        return ceil_div(self.dims[0] * self.element_bits, 8)

    @property
    def tensor_bytes(self) -> int:
        """From the tensor's first byte to its last."""
        axes = zip(self.dims[1:], self.strides, strict=True)
        return self.tensor_row_bytes + sum((size - 1) * stride for size, stride in axes)

    @property
    def dense_bytes(self) -> int:
        """What the tensor would take with no gap and no overlap."""
        return self.tensor_row_bytes * math.prod(self.dims[1:])

    @property
    def pixel_box(self) -> tuple[range, ...]:
        """The positions that an im2col cursor may take on each spatial axis, W first."""
        axes = zip(self.lower, self.upper, self.dims[1:], strict=False)
        return tuple(range(lower, size + upper) for lower, upper, size in axes)


def _normalised(values: dict[str, Any]) -> dict[str, Any]:
    """Give each field its type and its usual spelling, and fill in those left out."""
    for name in ("dims", "strides", "box", "lower", "upper", "element_strides"):
        values[name] = _integers(name, values[name])
    for name in ("address", "channels", "pixels"):
        values[name] = _integer(name, values[name])
    for name in ("interleave", "l2"):  # Any other value is an enum out of range, which is a rule.
        text = str(values[name]).lower().removesuffix("b").replace("none", "0")
        values[name] = int(text) if text.isdecimal() and len(text) < 9 else str(values[name])
    swizzle = values["swizzle"]
    if isinstance(swizzle, Swizzle):
        swizzle = swizzle.name or swizzle
    values["swizzle"] = mode_name(swizzle) or str(swizzle)
    values["dtype"] = type_name(str(values["dtype"])) or str(values["dtype"])
    values["oob_fill"] = str(values["oob_fill"]).lower()
    im2col_given = any(values[name] for name in _IM2COL_FIELDS)
    values["mode"] = str(values["mode"]).lower() or ("im2col" if im2col_given else "tiled")

    rank = len(values["dims"])
    values["strides"] = values["strides"] or _dense_strides(values)
    values["element_strides"] = values["element_strides"] or (1,) * rank
    lengths = {"strides": max(rank - 1, 0), "element_strides": rank}
    if values["mode"] == "tiled":
        lengths["box"] = rank
        if im2col_given:
            _malformed(
                "a tiled descriptor has no lower, upper, channels or pixels", "give only box"
            )
    elif values["mode"] in COPY_MODES:
        if values["box"]:
            _malformed("an im2col descriptor has no box", "give channels and pixels in its place")
        if 3 <= rank <= 5:  # Any other rank breaks a rule, and has no number of corners.
            corners = rank - 2 if values["mode"] == "im2col" else 1
            for name in ("lower", "upper"):
                values[name] = values[name] or (0,) * corners
                lengths[name] = corners
    for name, length in lengths.items():
        if len(values[name]) != length:
            reason = ": dimension 0 is dense and has no stride" if name == "strides" else ""
            _malformed(
                f"{name} has length {len(values[name])}, and dims has length {rank}",
                f"give {name} length {length}{reason}",
            )
    return values


def _dense_strides(values: Mapping[str, Any]) -> tuple[int, ...]:
    dims = values["dims"]
    if len(dims) > 64:
        _malformed(f"dims has length {len(dims)}", "give 1 to 5 dimensions")
    # With no known type there is no size, and a stride of zero breaks no further rule.
    bits = DATA_TYPES[values["dtype"]].bits if values["dtype"] in DATA_TYPES else 0
    if values["interleave"] in INTERLEAVES[1:]:
        bits = 8 * values["interleave"]
    row_bytes = ceil_div(math.prod(dims[:1]) * bits, 8)
    return tuple(row_bytes * math.prod(dims[1:axis]) for axis in range(1, len(dims)))


def _integers(name: str, values: Any) -> tuple[int, ...]:
    if hasattr(values, "tolist"):
        values = values.tolist()
    if isinstance(values, str | bytes) or not isinstance(values, Sequence):
        _malformed(f"{name} is {values!r:.40}", "give a list of whole numbers")
    return tuple(_integer(f"{name}[{axis}]", value) for axis, value in enumerate(values))


def _integer(name: str, value: Any) -> int:
    number: int | None
    try:
        # JSON has no hex, and some writers cannot hold a 64-bit number.
        number = int(value, 0) if isinstance(value, str) else operator.index(value)
    except (TypeError, ValueError):
        number = int(value) if isinstance(value, float) and value.is_integer() else None
    if number is None or isinstance(value, bool):
        _malformed(f"{name} is {value!r:.40}", "give a whole number")
    if abs(number) > _LARGEST_NUMBER:
        _malformed(f"{name} has {number.bit_length()} bits", "give a number of at most 64")
    return number


def _malformed(message: str, fix: str) -> NoReturn:
    raise TensorMapError([error("field", message, fix)])
