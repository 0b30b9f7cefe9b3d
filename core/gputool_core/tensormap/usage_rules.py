"""Mistakes that neither the driver nor the hardware reports: they hang, or give wrong data."""

from collections.abc import Iterator

from gputool_core.convolution import ConvolutionParams
from gputool_core.errors import RuleError
from gputool_core.quantities import commas, counted, round_up
from gputool_core.swizzle import LINE_BYTES
from gputool_core.tensormap.copy import Copy, unmodelled
from gputool_core.tensormap.copy_rules import offset_limit
from gputool_core.tensormap.descriptor import SPATIAL_AXES, Descriptor
from gputool_core.tensormap.findings import Finding, error, warning

_MAX_TX = 2**20 - 1
_REPORTED_PIECE = 32  # A copy credits its barrier in multiples of this (warplens, B200).


def check_swizzle_phase(copy: Copy) -> Iterator[Finding]:
    address, period = copy.smem_address, copy.descriptor.shared_alignment
    if address % period and not address % LINE_BYTES:
        yield warning(
            "swizzle-phase",
            f"the shared address {address} is {address % period} bytes past a multiple of "
            f"{period}, so the tile starts {counted(address % period // LINE_BYTES, 'line')} into "
            f"the {copy.descriptor.swizzle} pattern: a reader that swizzles offsets within the "
            "buffer gets every chunk wrong",
            f"align the buffer to {period} bytes, as at {round_up(address, period)}, or swizzle "
            "the absolute address",
        )


def check_overrun(copy: Copy, columns: range) -> Iterator[Finding]:
    if not columns:
        return
    sizes = (columns.stop - copy.chunk_elements, columns.stop)
    yield warning(
        "store-overrun",
        f"a store is clipped at 16 bytes, not at the last column ({columns.start - 1}), so it "
        f"overwrites columns {columns.start}..{columns.stop - 1} of each row it reaches",
        f"keep those columns free, or make dims[0] a multiple of {copy.chunk_elements} elements, "
        f"such as {' or '.join(str(size) for size in sizes if size)}",
    )


def check_expect_tx(copy: Copy, expected: int, other_tx: int) -> Iterator[Finding]:
    own = 0 if copy.store else copy.expect_tx
    total = own + other_tx
    if total > _MAX_TX:
        yield error(
            "barrier-range",
            f"{total} bytes reach the barrier, and it counts at most {_MAX_TX}",
            "spread the copies over more barriers",
        )
    if expected == total:
        return
    arrives = f"the copy brings {own}" if own else "a store brings nothing to a barrier"
    if other_tx:
        arrives += f" and the others {other_tx}, {total} in all"
    if expected > total:
        outcome = "the phase never completes, and the kernel hangs"
    elif expected % _REPORTED_PIECE:
        outcome = "the count never reaches zero, and the kernel hangs"
    else:
        outcome = (
            "from run to run, the phase either completes early, with data still in flight, or "
            "never, and the kernel hangs"
        )
    change = f"{'lower' if expected > total else 'raise'} it by {abs(expected - total)}"
    # Where the copy's size is itself only a reading of the manual, a mismatch proves nothing.
    # Nor does one where a halo may have been left out.
    may_have_halo = copy.descriptor.is_wide and copy.halo is None
    report = warning if may_have_halo or unmodelled(copy.descriptor, copy.halo) else error
    yield report(
        "expect-tx",
        f"expect_tx is {expected} bytes, but {arrives}: {outcome}",
        f"expect {total} bytes ({change}); {_likely_cause(copy, expected - other_tx)}",
    )


def _likely_cause(copy: Copy, expected: int) -> str:
    if copy.store:
        return "wait for a store through its bulk group"
    if expected == copy.shared_bytes:
        return "padding in shared memory does not count"
    if expected > copy.expect_tx and copy.descriptor.is_wide and copy.halo is None:
        return "if the copy has a halo, give that too"
    if expected < copy.expect_tx:
        return "every byte of the box counts, even those filled outside the tensor"
    return "count only the copies that are issued on this barrier"


def check_convolution(copy: Copy, params: ConvolutionParams) -> Iterator[Finding]:
    """Whether an im2col map walks the pixels that a forward convolution reads."""
    descriptor = copy.descriptor
    if descriptor.mode != "im2col":
        raise RuleError(
            "convolution", f"a filter is checked against an im2col map; this is {descriptor.mode}"
        )
    outputs = params.output_shape(descriptor.dims[-2:0:-1])[::-1]
    strides, lower = params.stride[::-1], params.lower_corner[::-1]
    if descriptor.element_strides[1:-1] != strides:
        yield error(
            "convolution-stride",
            f"the element strides are {commas(descriptor.element_strides)}, but the convolution's "
            f"stride is {commas(strides)}",
            f"use element strides {commas((1, *strides, 1))}",
        )
    if descriptor.lower != lower:
        yield error(
            "lower-corner",
            f"the lower corner is {commas(descriptor.lower)}, but the padding starts at "
            f"{commas(lower)}",
            f"use lower corner {commas(lower)}, which is -padding",
        )
    yield from _upper_corner(descriptor, params, outputs)
    yield from check_filter_reach(descriptor, params)
    yield from _tap(copy, params)


def check_filter_reach(descriptor: Descriptor, params: ConvolutionParams) -> Iterator[Finding]:
    axes = zip(SPATIAL_AXES, params.kernel_size[::-1], params.dilation[::-1], strict=False)
    for axis, taps, dilation in axes:
        if (reach := (taps - 1) * dilation) > (limit := offset_limit(descriptor)):
            yield error(
                "offset-range",
                f"the filter's last tap on {axis} is {reach} pixels from its first; at rank "
                f"{descriptor.rank} the offsets reach {limit}",
                f"use a dilation of at most {limit // (taps - 1)}"
                if taps <= limit + 1
                else f"use at most {limit + 1} taps, and a map for each part of the filter",
            )


def _upper_corner(
    descriptor: Descriptor, params: ConvolutionParams, outputs: tuple[int, ...]
) -> Iterator[Finding]:
    # With a stride, several upper corners visit the same pixels. Any of them is right.
    axes = zip(params.lower_corner[::-1], descriptor.pixel_box, params.stride[::-1], strict=True)
    visited = tuple(len(range(lower, box.stop, stride)) for lower, box, stride in axes)
    if visited != outputs:
        yield error(
            "upper-corner",
            f"the upper corner is {commas(descriptor.upper)}, so the walk wraps after "
            f"{commas(visited)} pixels on {','.join(SPATIAL_AXES[: len(visited)])}, but the "
            f"output has {commas(outputs)}",
            f"use upper corner {commas(params.upper_corner[::-1])}, which is "
            "the far end's padding - (filter - 1) * dilation",
        )


def _tap(copy: Copy, params: ConvolutionParams) -> Iterator[Finding]:
    sizes, dilations = params.kernel_size[::-1], params.dilation[::-1]
    taps = zip(SPATIAL_AXES, copy.offsets or (), sizes, dilations, strict=False)
    for axis, offset, size, dilation in taps:
        if offset not in range(0, size * dilation, dilation):
            yield warning(
                "filter-tap",
                f"the offset on {axis} is {offset}, which is no tap of the filter",
                f"use tap * dilation: 0 to {(size - 1) * dilation} in steps of {dilation}",
            )
