"""The rules of `cuTensorMapEncode*`, which the driver answers all alike with "invalid value".

They come from cuda.h. Where warplens or ptxv measured a driver that differs, the driver decides,
and a rule that it does not enforce is a warning.
"""

from collections.abc import Iterator
from difflib import get_close_matches

from gputool_core.dtypes import ELEMENT_TYPES
from gputool_core.quantities import ceil_div, counted, either, round_up
from gputool_core.swizzle import MODES
from gputool_core.tensormap.descriptor import (
    CHUNK_BYTES,
    COPY_MODES,
    FILLS,
    INTERLEAVES,
    L2_PROMOTIONS,
    SPATIAL_AXES,
    Descriptor,
)
from gputool_core.tensormap.dtypes import DATA_TYPES
from gputool_core.tensormap.findings import Finding, error, warning

MAX_RANK = 5
MAX_BOX = 256
MAX_PIXELS = 1024
CORNER_BITS = {3: 16, 4: 8, 5: 5}  # By rank. An im2col instruction's offsets have as many.

_ADDRESS_LIMIT = 2**57
_STRIDE_LIMIT = 2**40
_MAX_DIM = 2**32
_MAX_DOCUMENTED_DIM = 2**31  # cuda.h 13.5; that of 13.0 says 2^32, as driver 610 does.
_MAX_ELEMENT_STRIDE = 8
PADDED_GROUP = 128
_DESCRIPTOR_ALIGNMENT = 64
_PACKED_SWIZZLES = {
    "u4_align16": ("none", "128B", "128B_atom32"),
    "u6_align16": ("none", "128B", "128B_atom32", "128B_atom64"),
}
_WIDE_SWIZZLES = ("64B", "128B", "128B_atom32")


def check_descriptor(descriptor: Descriptor) -> list[Finding]:
    """Every broken rule. One that needs an unknown enum's meaning waits until that is put right."""
    checks = [_enums, _rank, _address, _dims, _strides, _extents, _element_strides, _corners]
    if descriptor.dtype in DATA_TYPES:
        checks += [_overlap, _inner_box, _data_type]
    if descriptor.swizzle in MODES:
        checks += [_swizzle]
    return [finding for check in checks for finding in check(descriptor)]


def is_measurable(descriptor: Descriptor) -> bool:
    """Whether the tile has a size and a layout, even if some rule is broken."""
    checks = (_enums, _rank, _dims, _extents, _element_strides, _corners)
    return not any(found.failed for check in checks for found in check(descriptor))


def check_placement(descriptor_address: int) -> Iterator[Finding]:
    """The rule for where the 128 bytes themselves lie."""
    if excess := descriptor_address % _DESCRIPTOR_ALIGNMENT:
        yield error(
            "descriptor-alignment",
            f"the descriptor itself is at {descriptor_address:#x}, {excess} bytes past a "
            f"multiple of {_DESCRIPTOR_ALIGNMENT}",
            f"declare the CUtensorMap, and whatever holds it, alignas({_DESCRIPTOR_ALIGNMENT})",
        )


def _enums(descriptor: Descriptor) -> Iterator[Finding]:
    enums = {
        "mode": COPY_MODES,
        "dtype": DATA_TYPES,
        "interleave": INTERLEAVES,
        "swizzle": MODES,
        "oob_fill": FILLS,
        "l2": L2_PROMOTIONS,
    }
    for name, choices in enums.items():
        value = getattr(descriptor, name)
        if value in choices:
            continue
        names = list(map(str, ELEMENT_TYPES if name == "dtype" else choices))
        fix = f"use {either(names)}"
        if nearest := get_close_matches(str(value), names, n=1, cutoff=0.75):
            fix += f" (the nearest is {nearest[0]})"
        yield error("enum", f"TMA has no {name} {value!r:.40}", fix)


def _rank(descriptor: Descriptor) -> Iterator[Finding]:
    rank = descriptor.rank
    needs = "im2col" if descriptor.is_im2col else "interleave" if descriptor.interleave else ""
    lowest = 3 if needs else 1
    message = f"the rank is {rank}; {needs or 'TMA'} takes {lowest} to {MAX_RANK}"
    if rank < lowest:
        yield error("rank", message, f"add {counted(lowest - rank, 'dimension')} of size 1")
    elif rank > MAX_RANK:
        yield error("rank", message, f"merge neighbouring dimensions until {MAX_RANK} are left")


def _alignment(descriptor: Descriptor) -> tuple[int, str]:
    """What the address and the strides must be multiples of, and that in words."""
    if descriptor.interleave == 32:
        return 32, "32, as 32-byte interleave needs"
    if descriptor.dtype in _PACKED_SWIZZLES:
        return 32, f"32, as {descriptor.dtype} needs"
    return CHUNK_BYTES, str(CHUNK_BYTES)


def _address(descriptor: Descriptor) -> Iterator[Finding]:
    address = descriptor.address
    alignment, in_words = _alignment(descriptor)
    if excess := address % alignment:
        yield error(
            "address-alignment",
            f"the address {address:#x} is {counted(excess, 'byte')} past a multiple of {in_words}",
            f"start the tensor at {address - excess:#x} or {round_up(address, alignment):#x}",
        )
    if not 0 <= address < _ADDRESS_LIMIT:
        yield error(
            "address-range",
            f"the address {address:#x} is outside 0 to 2^57 - 1",
            f"pass a device pointer below {_ADDRESS_LIMIT:#x}",
        )


def _dims(descriptor: Descriptor) -> Iterator[Finding]:
    for axis, size in enumerate(descriptor.dims):
        message = f"dims[{axis}] is {size}; the range is 1 to 2^32"
        if size < 1:
            yield error("dim-range", message, "use at least 1, and skip the launch when empty")
        elif size > _MAX_DIM:
            yield error(
                "dim-range", message, f"split it into dimensions of at most {_MAX_DIM} elements"
            )
        elif size > _MAX_DOCUMENTED_DIM:
            yield warning(
                "dim-reach",
                f"dims[{axis}] is {size}: the driver takes it, but newer manuals allow 2^31, and "
                "coordinates are signed 32-bit numbers",
                f"split it into dimensions of at most {_MAX_DOCUMENTED_DIM} elements",
            )


def _strides(descriptor: Descriptor) -> Iterator[Finding]:
    alignment, in_words = _alignment(descriptor)
    below = padded_below = rows_below = 0
    for axis, stride in enumerate(descriptor.strides):
        name, fix = f"strides[{axis}]", None
        if descriptor.dims[axis + 1] == 1:
            fix = (
                f"dims[{axis + 1}] is 1, so this stride is never used and the data can stay as it "
                f"is: pass any multiple of {alignment}, such as {alignment}"
            )
        else:  # Padding one stride moves all that lie beyond it.
            needed = padded_below * rows_below if stride >= below * rows_below else 0
            below, rows_below = stride, descriptor.dims[axis + 1]
            padded_below = round_up(max(stride, needed), alignment)
        if not 0 <= stride < _STRIDE_LIMIT:
            yield error(
                "stride-range",
                f"{name} is {stride} bytes; the range is 0 to 2^40 - 1",
                fix or f"use 0 to {_STRIDE_LIMIT - alignment} bytes",
            )
        elif stride % alignment:
            yield error(
                "stride-alignment",
                f"{name} is {stride} bytes, not a multiple of {in_words}",
                fix
                or _stride_in_bytes(descriptor, axis)
                or f"pad {name if axis else 'the row stride'} to {padded_below} bytes",
            )


def _stride_in_bytes(descriptor: Descriptor, axis: int) -> str | None:
    """The fix for a row stride that looks like a count of elements."""
    if axis or descriptor.dtype not in DATA_TYPES or descriptor.strides[0] != descriptor.dims[0]:
        return None
    if descriptor.data_type.bits <= 8:
        return None
    row_bytes = round_up(descriptor.dims[0] * descriptor.data_type.bits // 8, CHUNK_BYTES)
    return f"strides count bytes, not elements: make the row stride {row_bytes} bytes"


def _overlap(descriptor: Descriptor) -> Iterator[Finding]:
    """From the smallest stride up, so that any order of the dimensions passes."""
    covered = ceil_div(descriptor.dims[0] * descriptor.data_type.bits, 8) if descriptor.rank else 0
    used = [(step, axis) for axis, step in enumerate(descriptor.strides) if step >= 0]
    for stride, axis in sorted(used, key=lambda pair: (pair[0] == 0, pair)):
        size = descriptor.dims[axis + 1]
        if size > 1 and stride < covered:  # With one element, the stride is never used.
            enough = round_up(covered, _alignment(descriptor)[0])
            yield warning(
                "stride-overlap",
                f"strides[{axis}] is {stride} bytes, less than the {covered} that the dimensions "
                "within it cover; cuda.h forbids that, but the driver takes it",
                _stride_in_bytes(descriptor, axis)
                or f"use at least {enough} bytes, unless you mean to overlap or repeat",
            )
        covered += max(size - 1, 0) * stride


def _extents(descriptor: Descriptor) -> Iterator[Finding]:
    extents = {f"box[{axis}]": (extent, MAX_BOX) for axis, extent in enumerate(descriptor.box)}
    if descriptor.is_im2col:
        extents["channels"] = (descriptor.channels, MAX_BOX)
        if descriptor.mode != "im2col_wide128":  # That mode ignores it.
            extents["pixels"] = (descriptor.pixels, MAX_PIXELS)
    for name, (extent, limit) in extents.items():
        if not 1 <= extent <= limit:
            copies = ceil_div(extent, limit)
            yield error(
                "pixel-count" if name == "pixels" else "box-extent",
                f"{name} is {extent}; the range is 1 to {limit}",
                f"use at most {limit}, in {copies} copies" if extent > 0 else "use at least 1",
            )


def _element_strides(descriptor: Descriptor) -> Iterator[Finding]:
    for axis, step in enumerate(descriptor.element_strides):
        if not 1 <= step <= _MAX_ELEMENT_STRIDE:
            yield error(
                "element-stride",
                f"element_strides[{axis}] is {step}; the range is 1 to {_MAX_ELEMENT_STRIDE}",
                "use 1 to take every element"
                if step < 1
                else f"use at most {_MAX_ELEMENT_STRIDE}, and put the rest in the byte stride",
            )
        elif axis == 0 and step > 1 and not descriptor.interleave:
            yield warning(
                "inner-element-stride",
                f"element_strides[0] is {step}, but without interleave it is ignored",
                "use 1; to skip elements, give them a dimension of their own",
            )


def _inner_box(descriptor: Descriptor) -> Iterator[Finding]:
    if not (descriptor.is_im2col or descriptor.box) or descriptor.inner_extent < 1:
        return
    name = "channels" if descriptor.is_im2col else "box[0]"
    extent, bits = descriptor.inner_extent, descriptor.data_type.bits
    described = f"{name} is {extent} {descriptor.dtype} elements, {extent * bits / 8:g} bytes"
    if descriptor.data_type.is_padded:
        if extent != PADDED_GROUP:
            yield error(
                "packed-box",
                f"{name} is {extent}; {descriptor.dtype} needs exactly {PADDED_GROUP}",
                f"use {PADDED_GROUP} elements",
            )
        return
    if descriptor.interleave:
        return
    span = MODES[descriptor.swizzle].span if descriptor.swizzle in MODES else 0
    per_chunk, per_span = 8 * CHUNK_BYTES // bits, 8 * span // bits
    if extent % per_chunk:
        most = min(per_span or MAX_BOX, MAX_BOX)
        around = (extent - extent % per_chunk, round_up(extent, per_chunk))
        nearest = sorted({min(choice, most) for choice in around if choice})
        doubt = " (implied by the PTX ISA; not measured)" if descriptor.is_im2col else ""
        yield error(
            "inner-box-bytes",
            f"{described}, not a multiple of {CHUNK_BYTES} bytes{doubt}",
            f"use {either(nearest)} elements",
        )
    if span and extent > per_span:
        copies = ceil_div(extent, per_span)
        wider = next((size for size in (64, 128) if extent * bits <= 8 * size), None)
        yield error(
            "swizzle-span",
            f"{described}; the {descriptor.swizzle} swizzle spans only {span}",
            f"split the box into {copies} copies with {name} = {per_span} elements"
            + (f", or use the {wider}B swizzle" if wider else ""),
        )


def _data_type(descriptor: Descriptor) -> Iterator[Finding]:
    data_type = descriptor.data_type
    multiple = PADDED_GROUP if data_type.is_padded else 2 if data_type.is_packed else 1
    if descriptor.rank and descriptor.dims[0] % multiple:
        yield error(
            "packed-dim",
            f"dims[0] is {descriptor.dims[0]}; {data_type.name} needs a multiple of {multiple}",
            f"pad it to {round_up(descriptor.dims[0], multiple)} elements",
        )
    if descriptor.oob_fill == "nan" and not data_type.is_float:
        yield error(
            "nan-fill",
            f"NaN fill needs a floating-point type, and {data_type.name} is not one",
            "use zero fill",
        )
    if data_type.name == "u6_align16" and descriptor.interleave:
        yield error(
            "packed-interleave",
            f"interleave is {descriptor.interleave}; u6_align16 takes none",
            "use interleave 0",
        )


def _swizzle(descriptor: Descriptor) -> Iterator[Finding]:
    swizzle = descriptor.swizzle
    allowed = _PACKED_SWIZZLES.get(descriptor.dtype, tuple(MODES))
    if descriptor.is_wide:
        allowed = tuple(name for name in _WIDE_SWIZZLES if name in allowed)
    if swizzle not in allowed:
        subject = f"wide im2col of {descriptor.dtype}" if descriptor.is_wide else descriptor.dtype
        yield error(
            "wide-swizzle" if descriptor.is_wide else "packed-swizzle",
            f"{subject} does not take swizzle {swizzle}",
            f"use {either(allowed)}",
        )
    if descriptor.is_wide and descriptor.interleave:
        yield error(
            "wide-interleave",
            f"interleave is {descriptor.interleave}; the PTX ISA allows wide im2col none",
            "use interleave 0",
        )
    elif descriptor.interleave == 32 and swizzle != "32B":
        yield warning(
            "interleave-swizzle",
            f"the swizzle is {swizzle}; cuda.h wants 32B with 32-byte interleave, but the driver "
            "takes others",
            "use the 32B swizzle",
        )


def _corners(descriptor: Descriptor) -> Iterator[Finding]:
    if not descriptor.is_im2col or descriptor.rank not in CORNER_BITS:
        return
    limit = 1 << CORNER_BITS[3 if descriptor.is_wide else descriptor.rank] - 1
    for name, corner in (("lower", descriptor.lower), ("upper", descriptor.upper)):
        for axis, value in zip(SPATIAL_AXES, corner, strict=False):
            if not -limit <= value < limit:
                yield error(
                    "corner-range",
                    f"the {name} corner on {axis} is {value}; at rank {descriptor.rank} the range "
                    f"is {-limit} to {limit - 1}",
                    f"use {max(-limit, min(value, limit - 1))} or nearer to 0, and pad or crop "
                    "the tensor for the rest",
                )
    boxes = zip(SPATIAL_AXES, descriptor.pixel_box, descriptor.dims[1:], strict=False)
    for axis, box, size in boxes:
        if box.stop <= box.start and size > 0:
            yield error(
                "pixel-box",
                f"the pixel box is empty on {axis}: it runs from {box.start} to {box.stop - 1} "
                "(cuda.h asks for a non-zero area; this reading of it is not measured)",
                f"raise the upper corner on {axis} to at least {box.start + 1 - size}",
            )
