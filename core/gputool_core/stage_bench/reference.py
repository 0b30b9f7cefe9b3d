"""The products that staging must reproduce, from their definitions, in plain NumPy.

Nothing here knows of corners, boxes or layouts. The work goes in pieces, which bounds both the
memory and the wait for Ctrl-C.
"""

import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gputool_core.stage_bench.elements import Array
from gputool_core.stage_bench.workloads import Convolution, Gemm, Workload

Advance = Callable[[float], None]  # Told each share of a job, as it is done.

_PIECE = 1024  # Along each side of one matrix product.


def reference_product(
    workload: Workload, left: Array, right: Array, dtype: type, advance: Advance
) -> Array:
    """The M x N product of the operands, which are given as stored."""
    product: Array = np.zeros(workload.sizes[:2], dtype)
    if isinstance(workload, Gemm):
        _add_product(product, left, right.T, advance)
    else:
        _convolve(workload, left, right, product, advance)
    return product


def _convolve(
    workload: Convolution, left: Array, right: Array, product: Array, advance: Advance
) -> None:
    """Output pixel `o` meets input pixel `o * stride - padding + tap * dilation`."""
    params, (batch, *sides, channels) = workload.params, workload.images
    axes = list(zip(sides, params.stride, params.padding, params.dilation, strict=True))
    ends = zip(axes, params.kernel_size, params.padding_after or params.padding, strict=True)
    outputs = [
        (side + before + after - dilation * (taps - 1) - 1) // stride + 1
        for (side, stride, before, dilation), taps, after in ends
    ]
    pixels, taps = batch * math.prod(outputs), math.prod(params.kernel_size)
    piece = max(_PIECE**2 // max(channels, workload.filters, 64), 1)
    for first in range(0, pixels, piece):
        numbers = np.arange(first, min(first + piece, pixels))
        image, *position = np.unravel_index(numbers, (batch, *outputs))
        for tap_number, tap in enumerate(np.ndindex(params.kernel_size)):
            met = [
                at * stride - padding + index * dilation
                for at, index, (_, stride, padding, dilation) in zip(
                    position, tap, axes, strict=True
                )
            ]
            inside = np.all([(at >= 0) & (at < n) for at, n in zip(met, sides, strict=True)], 0)
            output, source = numbers[inside], tuple(at[inside] for at in (image, *met))
            if workload.operation == "weight-grad":
                weights = product[:, tap_number * channels :][:, :channels]
                weights += _product(left[output].T, right[source], product.dtype)
            elif workload.operation == "data-grad":
                gradient = left[np.unravel_index(output, left.shape[:-1])]
                inputs = np.ravel_multi_index(source, (batch, *sides))
                product[inputs] += _product(gradient, right[:, *tap].T, product.dtype)
            else:
                product[output] += _product(left[source], right[:, *tap].T, product.dtype)
            advance(len(numbers) / pixels / taps)


def _product(left: Array, right: Array, dtype: np.dtype[Any]) -> Array:
    total = np.zeros((len(left), right.shape[1]), dtype)
    _add_product(total, left, right, lambda share: None)
    return total


def _add_product(total: Array, left: Array, right: Array, advance: Advance) -> None:
    starts = [range(0, size, _PIECE) for size in (*left.shape, right.shape[1])]
    for m, k, n in itertools.product(*starts):
        rows, inner, columns = (slice(start, start + _PIECE) for start in (m, k, n))
        factors = (part.astype(total.dtype) for part in (left[rows, inner], right[inner, columns]))
        total[rows, columns] += np.matmul(*factors)
        advance(1 / math.prod(map(len, starts)))
