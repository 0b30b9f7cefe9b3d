"""Random convolutions, and their three passes by direct summation."""

import numpy as np
from hypothesis import assume
from hypothesis import strategies as st

from gputool_core.convolution import ConvolutionParams


@st.composite
def convolutions(draw):
    """The images' shape, the number of filters, the parameters and the pass."""
    axes = draw(st.integers(1, 3))
    operation = draw(st.sampled_from(["forward", "weight-grad", "data-grad"]))

    def per_axis(low, high):
        return draw(st.lists(st.integers(low, high), min_size=axes, max_size=axes))

    sides = per_axis(1, {1: 40, 2: 9, 3: 5}[axes])
    kernel_size, stride, padding = per_axis(1, 3), per_axis(1, 3), per_axis(-1, 3)
    after = per_axis(-1, 3) if draw(st.booleans()) else None
    params = ConvolutionParams(kernel_size, stride, padding, per_axis(1, 2), padding_after=after)
    assume(min(np.add(sides, params.upper_corner) - params.lower_corner) > 0)
    assume(operation != "data-grad" or params.data_gradient_phases(sides))
    channels, filters = (draw(st.sampled_from([1, 3, 8, 20, 40])) for _ in range(2))
    return (draw(st.integers(1, 3)), *sides, channels), filters, params, operation


def forward(images, filters, params):
    windows = _windows(images, params)
    return sum(_images_at(images, at) @ filters[:, *tap].T for tap, at in windows)


def weight_gradient(images, gradient, params):
    pixels = list(range(images.ndim - 1))
    by_tap = [
        np.tensordot(gradient, _images_at(images, at), (pixels, pixels))
        for _, at in _windows(images, params)
    ]
    return np.stack(by_tap, axis=1).reshape(len(by_tap[0]), *params.kernel_size, -1)


def data_gradient(shape, gradient, filters, params):
    padded = np.pad(np.zeros(shape), _margins(len(shape)))
    for tap, at in _windows(np.zeros(shape), params):
        padded[:, *at] += gradient @ filters[:, *tap]
    return padded[:, *(slice(_MARGIN, -_MARGIN) for _ in shape[2:])]


_MARGIN = 4  # More than any padding drawn.


def _images_at(images, at):
    return np.pad(images, _margins(images.ndim))[:, *at]


def _margins(rank):
    return [(0, 0), *[(_MARGIN, _MARGIN)] * (rank - 2), (0, 0)]


def _windows(images, params):
    """For each tap, the slices of the images, with their margin, that it meets."""
    fields = params.kernel_size, params.stride, params.padding, params.dilation
    after = params.padding_after or params.padding
    axes = list(zip(images.shape[1:-1], *fields, after, strict=True))
    for tap in np.ndindex(params.kernel_size):
        slices = [
            slice(_MARGIN - pad + index * gap, _MARGIN + side + end - (k - 1 - index) * gap, step)
            for index, (side, k, step, pad, gap, end) in zip(tap, axes, strict=True)
        ]
        yield tap, slices
