"""The behaviour that a copy relies on and that no source has checked on a GPU."""

from collections.abc import Iterator

from gputool_core.tensormap.copy import Copy, unmodelled


def unconfirmed(copy: Copy, overruns: bool) -> Iterator[str]:
    if transfer := unmodelled(copy.descriptor, copy.halo):
        yield f"No source establishes the bytes of {transfer}: it is neither emulated nor drawn."
        yield _size_reading(copy)
        return
    yield from _packing(copy)
    yield from _layout(copy)
    yield from _values(copy)
    if copy.descriptor.is_im2col:
        yield from _walk(copy)
    if copy.reduce:
        yield from _reduction(copy)
    if overruns:
        yield (
            "The overrun was seen in plain stores on an H100. That it carries the tile's data, "
            "and that reductions and scatters do the same, is assumed."
        )


def _size_reading(copy: Copy) -> str:
    descriptor = copy.descriptor
    if descriptor.is_wide:
        return "The sizes follow the PTX ISA's text."
    return f"The sizes take each step on dimension 0 as a {descriptor.interleave}-byte group."


def _packing(copy: Copy) -> Iterator[str]:
    data_type = copy.descriptor.data_type
    if data_type.is_packed:
        yield (
            f"The packed type {data_type.name} follows the PTX ISA's text. Its values are taken "
            "to run from the low bit up."
        )
    if data_type.is_padded and not copy.store:
        yield (
            "The barrier is taken to count the packed bytes, not their padding in shared memory. "
            "The padding is undefined, and the emulator leaves it alone."
        )


def _layout(copy: Copy) -> Iterator[str]:
    descriptor = copy.descriptor
    width, swizzle = descriptor.shared_row_bytes, descriptor.swizzle
    if width < descriptor.pitch and (width.bit_count() > 1 or "atom" in swizzle):
        yield (
            f"A {width}-byte row is taken to fill a {descriptor.pitch}-byte span. That was "
            "measured only for powers of two, with the 32B, 64B and 128B swizzles."
        )
    if descriptor.pattern.flip8:
        yield "The 8-byte flip is taken to act on odd lines; the manuals say only alternate ones."
    if swizzle == "128B_atom64":
        yield "The 128B_atom64 pattern follows the PTX ISA's table; CuTe's parameters disagree."


def _values(copy: Copy) -> Iterator[str]:
    data_type = copy.descriptor.data_type
    converts = data_type.rounds_to_tf32 or data_type.flushes_subnormals
    if copy.store:
        if converts:
            yield f"A store through {data_type.name} is taken to leave the bits as they are."
        return
    if data_type.flushes_subnormals:
        yield f"A load through {data_type.name} is taken to flush subnormals to signed zero."
    if copy.descriptor.oob_fill == "nan" and (converts or data_type.name == "bf16"):
        yield (
            f"NaN fill of {data_type.name} is taken to be 0x7FF7 in every 16 bits, as measured "
            "for f16, f32 and f64."
        )


def _reduction(copy: Copy) -> Iterator[str]:
    if copy.reduce in ("inc", "dec"):
        yield f"{copy.reduce} is taken to wrap as atom.{copy.reduce} does."
    elif copy.reduce in ("min", "max") and copy.descriptor.data_type.is_float:
        yield f"{copy.reduce} is taken to ignore a NaN and to order -0 below +0, as PTX's own does."
    elif copy.reduce == "add" and copy.descriptor.data_type.is_float:
        yield "add is taken to keep subnormals and to give a canonical NaN, as the bulk form does."


def _walk(copy: Copy) -> Iterator[str]:
    descriptor = copy.descriptor
    *start, image = copy.coords[1:]
    *steps, image_step = descriptor.element_strides[1:]
    if descriptor.mode == "im2col_wide128":
        yield "im2col_wide128 is taken to walk as im2col_wide was seen to, for 128 pixels."
    if descriptor.is_wide and start[0] < descriptor.lower[0]:
        yield "Pixels to the left of a wide im2col box are taken to be loaded as any others are."
    axes = zip(start, descriptor.lower, steps, strict=False)
    if any((position - lower) % step for position, lower, step in axes):
        yield (
            "The start pixel is not a whole number of strides from the lower corner. The walk is "
            "taken to restart at that corner, with no remainder carried."
        )
    if image_step > 1:
        yield "The element stride on N is taken to be ignored."
    if not 0 <= image < descriptor.dims[-1]:
        yield "The first image lies outside the tensor; its rows are taken to be out of bounds."
