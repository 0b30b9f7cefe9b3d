"""The rules that apply when a copy is issued. The driver sees none of them."""

from collections.abc import Iterator

from gputool_core.quantities import commas, either, round_up
from gputool_core.swizzle import LINE_BYTES
from gputool_core.tensormap.copy import Copy
from gputool_core.tensormap.descriptor import CHUNK_BYTES, SPATIAL_AXES, Descriptor
from gputool_core.tensormap.findings import Finding, error
from gputool_core.tensormap.rules import CORNER_BITS, PADDED_GROUP

COORDINATE_LIMIT = 2**31

# How the kernel ends, for the rules where someone has seen it. The others are only forbidden.
FAULT_KINDS = {
    "smem-alignment": "misaligned_address",
    "coordinate-alignment": "illegal_instruction",
    "negative-store": "illegal_instruction",
    "store-corner": "illegal_instruction",
    "gather-box": "illegal_instruction",
}

_ORDERED = ("u32", "s32", "u64", "s64", "f16", "bf16")
_BITWISE = ("u32", "s32", "u64", "s64", "f32", "f64")
REDUCTIONS = {  # The types that `cp.reduce.async.bulk.tensor` takes.
    "add": ("u32", "s32", "u64", "f32", "f16", "bf16"),
    "min": _ORDERED,
    "max": _ORDERED,
    "inc": ("u32",),
    "dec": ("u32",),
    "and": _BITWISE,
    "or": _BITWISE,
    "xor": _BITWISE,
}

_ILLEGAL = "the kernel ends with an illegal instruction"
_MAX_WIDE_OFFSET = 31
MAX_HALOS = {"im2col_wide": 511, "im2col_wide128": 31}


def check_copy(copy: Copy) -> list[Finding]:
    """Every reason why this copy may not be issued."""
    checks = (_smem_address, _coordinates, _gather, _store, _reduce, _im2col)
    return [finding for check in checks for finding in check(copy)]


def check_direction(descriptor: Descriptor, store: bool) -> Iterator[Finding]:
    """The packed types that go only one way."""
    if store and descriptor.dtype == "u4_align16":
        yield error("packed-direction", "u4_align16 is for loads only", "store as u4_align8")
    if not store and (descriptor.dtype, descriptor.swizzle) == ("u6_align16", "128B_atom64"):
        yield error(
            "packed-direction",
            "u6_align16 takes the 128B_atom64 swizzle for stores only",
            "load with swizzle none, 128B or 128B_atom32",
        )


def column_multiple(descriptor: Descriptor) -> int:
    """What `coords[0]` must be a multiple of: a power of two."""
    in_a_chunk = max(8 * CHUNK_BYTES // descriptor.element_bits, 1)
    return PADDED_GROUP if descriptor.data_type.is_padded else in_a_chunk


def offset_limit(descriptor: Descriptor) -> int:
    return _MAX_WIDE_OFFSET if descriptor.is_wide else (1 << CORNER_BITS[descriptor.rank]) - 1


def _smem_address(copy: Copy) -> Iterator[Finding]:
    address, alignment = copy.smem_address, copy.descriptor.shared_alignment
    if excess := address % LINE_BYTES:
        for_swizzle = f" ({alignment} for the swizzle)" if alignment > LINE_BYTES else ""
        yield error(
            "smem-alignment",
            f"the shared address {address} is {excess} bytes past a multiple of {LINE_BYTES}: "
            "the kernel ends with a misaligned address",
            f"align the buffer to {LINE_BYTES} bytes{for_swizzle}, as at "
            f"{round_up(address, alignment)}",
        )


def _coordinates(copy: Copy) -> Iterator[Finding]:
    for name, values in (("coords", copy.coords), ("rows", copy.rows or ())):
        for axis, value in enumerate(values):
            if not -COORDINATE_LIMIT <= value < COORDINATE_LIMIT:
                yield error(
                    "coordinate-range",
                    f"{name}[{axis}] is {value}, and coordinates are signed 32-bit numbers",
                    f"use {-COORDINATE_LIMIT} to {COORDINATE_LIMIT - 1}",
                )
    descriptor, column = copy.descriptor, copy.coords[0]
    padded = descriptor.data_type.is_padded
    multiple = column_multiple(descriptor)
    if column % multiple and abs(column) < COORDINATE_LIMIT:
        yield error(
            "packed-coordinate" if padded else "coordinate-alignment",
            f"coords[0] is {column}; {descriptor.dtype} needs a multiple of {multiple}"
            if padded
            else f"coords[0] is {column}, {column * descriptor.element_bits / 8:.12g} bytes into "
            f"the row and not a multiple of {CHUNK_BYTES} bytes: {_ILLEGAL}",
            f"start at a multiple of {multiple} elements, such as {column - column % multiple} "
            f"or {round_up(column, multiple)}",
        )


def _gather(copy: Copy) -> Iterator[Finding]:
    descriptor = copy.descriptor
    if copy.rows is None:
        return
    if descriptor.is_im2col or descriptor.rank != 2 or descriptor.interleave:
        yield error(
            "gather-map",
            f"gather4 and scatter4 need a tiled map of rank 2; this is {descriptor.mode} of rank "
            f"{descriptor.rank}",
            "describe the tensor as a matrix",
        )
    elif descriptor.box[1] != 1:
        yield error(
            "gather-box",
            f"box[1] is {descriptor.box[1]}, and gather4 and scatter4 need 1: {_ILLEGAL}",
            "use box[1] = 1; the four rows come from the instruction",
        )


def _store(copy: Copy) -> Iterator[Finding]:
    descriptor = copy.descriptor
    if not copy.store:
        return
    if descriptor.is_wide:
        yield error("wide-store", "wide im2col has no store", "store through an im2col map")
    for name, values in (("coords", copy.coords), ("rows", copy.rows or ())):
        if min(values, default=0) < 0:
            yield error(
                "negative-store",
                f"{name} is {commas(values)}, and a store takes nothing negative: {_ILLEGAL}",
                f"use 0 or more, such as {commas(max(value, 0) for value in values)}",
            )
    if min(descriptor.lower, default=0) < 0 or max(descriptor.upper, default=0) > 0:
        yield error(
            "store-corner",
            f"the corners are {commas(descriptor.lower)} and {commas(descriptor.upper)}, and an "
            f"im2col store's pixel box must lie within the image: {_ILLEGAL}",
            f"store through a map with lower {commas(max(v, 0) for v in descriptor.lower)} and "
            f"upper {commas(min(v, 0) for v in descriptor.upper)}",
        )


def _reduce(copy: Copy) -> Iterator[Finding]:
    operation, dtype = copy.reduce, copy.descriptor.dtype
    if operation is None:
        return
    if operation not in REDUCTIONS:
        yield error("reduce", f"there is no reduction {operation!r}", f"use {either(REDUCTIONS)}")
    elif dtype not in REDUCTIONS[operation]:
        fix = f"use {either(REDUCTIONS[operation])}"
        yield error("reduce", f"TMA has no {operation} reduction of {dtype}", fix)
    if copy.rows is not None:
        yield error("reduce", "a reduction has no scatter4 form", "reduce each row on its own")


def _im2col(copy: Copy) -> Iterator[Finding]:
    descriptor = copy.descriptor
    for axis, start, box in zip(SPATIAL_AXES, copy.coords[1:], descriptor.pixel_box, strict=False):
        # A wide copy may start to the left of the box.
        if start >= box.stop or (start < box.start and not descriptor.is_wide):
            yield error(
                "start-pixel",
                f"the start pixel has {axis} = {start}, outside the pixel box; the PTX ISA "
                "forbids that",
                f"start at {axis} = {box.start} to {box.stop - 1}; the tap goes in the offsets",
            )
    if copy.halo and not 0 <= copy.halo <= (most := MAX_HALOS[descriptor.mode]):
        yield error("halo-range", f"the halo is {copy.halo} pixels", f"use 0 to {most}")
    for axis, offset in zip(SPATIAL_AXES, copy.offsets or (), strict=False):
        if not 0 <= offset <= offset_limit(descriptor):
            yield error(
                "offset-range",
                f"the offset on {axis} is {offset}; at rank {descriptor.rank} the range is 0 to "
                f"{offset_limit(descriptor)}",
                f"use 0 to {offset_limit(descriptor)}, and move the corners for the rest",
            )
