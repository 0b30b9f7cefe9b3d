"""Copies through maps of NumPy views, and of values narrower than a byte."""

import numpy as np
import pytest

from gputool_core.convolution import ConvolutionParams
from gputool_core.errors import RuleError
from gputool_core.tensormap import TensorMap, TensorMapError
from gputool_core.tensormap.copy import Copy
from gputool_core.tma import load, load_many, store
from support.tma_reference import SWIZZLES

VIEWS = {
    "columns": lambda whole: whole[1, :, 64:128],
    "rows": lambda whole: whole[1, 8:],
    "matrix": lambda whole: whole[2],
    "permuted": lambda whole: whole.swapaxes(0, 1)[3:, :, 128:],
}


def numbered():
    return np.arange(8 * 16 * 192, dtype=np.uint16).reshape(8, 16, 192)


@pytest.mark.parametrize("view_of", VIEWS.values(), ids=VIEWS)
@pytest.mark.parametrize("given", ["view", "whole", "copy of the whole"])
def test_a_map_of_a_view_moves_that_view(view_of, given):
    whole, shared = numbered(), np.zeros(1024, np.uint8)
    view, wanted = view_of(whole), numbered()
    tensor_map = TensorMap.for_array(view, (1, 8, 64)[-view.ndim :])
    whole = whole.copy() if given == "copy of the whole" else whole
    tensor, origin = view if given == "view" else whole, (0,) * view.ndim
    tile = view_of(wanted)[origin[2:]][:8, :64]
    load_many(tensor_map, tensor, shared, 0, [origin])
    assert np.array_equal(shared.view(np.uint16).reshape(8, 64), tile)
    tile[:] = shared[:] = 0
    store(tensor_map, tensor, shared, 0, origin)
    assert np.array_equal(whole, wanted)


def test_a_view_is_found_in_any_array_between_it_and_its_base():
    whole, shared = numbered(), np.zeros(1024, np.uint8)
    tensor_map = TensorMap.for_array(whole[1, :, 64:128], (8, 64))
    load(tensor_map, whole[1], shared, 0, (0, 0))
    assert shared.view(np.uint16)[0] == whole[1, 0, 64]
    with pytest.raises(RuleError, match="give the view itself"):
        load(tensor_map, whole[1].copy(), shared, 0, (0, 0))


def test_an_im2col_map_of_some_channels_loads_those():
    images, shared = numbered(), np.zeros(256, np.uint8)
    view = images[..., 16:32]
    tensor_map = TensorMap.for_convolution(view, ConvolutionParams(1), channels=16, pixels=8)
    load(tensor_map, images, shared, 0, (0, 0, 0))
    assert np.array_equal(shared.view(np.uint16).reshape(8, 16), view[0, :8])


@pytest.mark.parametrize("options", [{}, {"address": 4096}])
def test_a_misaligned_view_breaks_the_address_rule(options):
    with pytest.raises(TensorMapError) as raised:
        TensorMap.for_array(numbered()[0, :, 3:67], (8, 64), **options)
    assert [finding.rule for finding in raised.value.findings] == ["address-alignment"]


def packed(values, bits):
    """Values along the last axis, from the low bit up."""
    spread = np.unpackbits(values[..., None], axis=-1, count=bits, bitorder="little")
    return np.packbits(spread.reshape(*values.shape[:-1], -1), axis=-1, bitorder="little")


def swizzled(lines, swizzle):
    addresses = np.arange(lines.size)
    return lines.ravel()[addresses ^ SWIZZLES[swizzle][1](addresses // 128)]


@pytest.mark.parametrize("swizzle", ["none", "128B", "128B_atom32"])
@pytest.mark.parametrize(
    ("dtype", "bits", "width"), [("e2m1", 4, 256), ("u4_align16", 4, 128), ("e3m2", 6, 128)]
)
def test_a_packed_load_lays_values_out_as_the_ptx_isa_says(dtype, bits, width, swizzle):
    values = np.random.default_rng(0).integers(0, 1 << bits, (6, 512), np.uint8)
    tensor, shared = packed(values, bits), np.full(1024, 0xEE, np.uint8)
    tensor_map = TensorMap.for_array(tensor, (8, width), swizzle, dtype=dtype)
    assert load(tensor_map, tensor, shared, 0, (384, 0)) == width * bits

    tile = np.pad(values, [(0, 2), (0, 128)])[:, 384 : 384 + width]
    chunks = packed(tile.reshape(8, 8, -1), bits)
    wanted = np.pad(chunks, [(0, 0), (0, 0), (0, 16 - chunks.shape[2])], constant_values=0xEE)
    assert np.array_equal(shared, swizzled(wanted, swizzle))
    for row, column in [(0, 384), (5, 401), (3, 511)]:
        place = Copy(tensor_map, 0, (384, 0)).locate((column, row))
        word = int.from_bytes(shared[place.smem_address :][:2], "little")
        assert word >> place.bit & (1 << bits) - 1 == values[row, column]


@pytest.mark.parametrize(("dtype", "bits", "width"), [("e2m1", 4, 256), ("e2m3", 6, 128)])
def test_a_packed_store_drops_the_padding(dtype, bits, width):
    values = np.random.default_rng(0).integers(0, 256, (8, width), np.uint8)
    shared = swizzled(values if bits == 6 else packed(values, bits), "128B")
    tensor = np.zeros((6, 512 * bits // 8), np.uint8)
    store(TensorMap.for_array(tensor, (8, width), "128B", dtype=dtype), tensor, shared, 0, (128, 0))
    assert np.array_equal(tensor, packed(np.pad(values[:6], [(0, 0), (128, 384 - width)]), bits))


@pytest.mark.parametrize(
    ("issue", "dtype", "swizzle", "column", "rule"),
    [
        (store, "u4_align16", "none", 0, "packed-direction"),
        (load, "u6_align16", "128B_atom64", 0, "packed-direction"),
        (load, "u6_align16", "none", 64, "packed-coordinate"),
    ],
)
def test_what_a_packed_type_forbids_is_refused(issue, dtype, swizzle, column, rule):
    tensor_map = TensorMap(dtype=dtype, dims=(256, 8), box=(128, 8), swizzle=swizzle)
    with pytest.raises(RuleError) as raised:
        issue(tensor_map, np.zeros(2048, np.uint8), np.zeros(1024, np.uint8), 0, (column, 0))
    assert raised.value.rule == rule
