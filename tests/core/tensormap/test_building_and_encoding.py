import subprocess
import sys
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest

from gputool_core.convolution import ConvolutionParams
from gputool_core.errors import RuleError
from gputool_core.swizzle import Swizzle
from gputool_core.tensormap import TensorMap, TensorMapError
from gputool_core.tensormap.dtypes import DATA_TYPES
from support.tma_reference import SWIZZLES, random_case
from support.tma_vectors import vectors

MATRIX = TensorMap(dtype="bf16", dims=(128, 512), box=(64, 128), swizzle="128B")


@pytest.mark.parametrize("case", [c for c in vectors("encode") if "bytes" in c.values[0]["expect"]])
def test_the_bytes_are_the_drivers(case):
    tensor_map, wanted = TensorMap.from_dict(case["descriptor"]), case["expect"]["bytes"]
    assert TensorMap.decode(bytes.fromhex(wanted)) == tensor_map
    assert tensor_map.to_dict() == case["descriptor"]
    raw = bytearray(tensor_map.encode())
    if "580" in str(case.get("driver")):  # It has another rule for the `large` flag.
        raw[10] = raw[10] & ~0x20 | bytes.fromhex(wanted)[10] & 0x20
    assert raw.hex() == wanted


@pytest.mark.parametrize("swizzle", SWIZZLES)
def test_decoding_undoes_encoding(swizzle):
    for seed in range(40):
        mode, rank = ("tiled", 1 + seed % 5) if seed % 2 else ("im2col", 3 + seed % 3)
        tensor_map = random_case(seed, mode, rank, swizzle).tensor_map
        strides = tuple(stride + (seed % 16 << 36) for stride in tensor_map.strides)
        tensor_map = replace(tensor_map, strides=strides, l2=seed % 4, address=seed << 50)
        assert TensorMap.decode(tensor_map.encode()) == tensor_map


@pytest.mark.parametrize("dtype", DATA_TYPES)
def test_every_type_has_its_own_code(dtype):
    raw = TensorMap(dtype=dtype, dims=(128,), box=(128,)).encode()
    assert TensorMap.decode(raw).dtype == dtype


def test_a_library_built_map_may_have_junk_where_nothing_is_defined():
    raw = bytearray(MATRIX.encode())
    raw[8] |= 2
    raw[16:28], raw[64:] = b"\xaa" * 12, b"\xaa" * 64
    assert TensorMap.decode(raw) == TensorMap.decode(raw[:64]) == MATRIX


@pytest.mark.parametrize(
    ("raw", "words"),
    [(bytes(128), "zero"), (b"\xff" * 128, "flags"), (b"\1" * 100, "100 bytes"), ("00", "got str")],
)
def test_other_bytes_are_no_descriptor(raw, words):
    with pytest.raises(TensorMapError, match=words):
        TensorMap.decode(raw)


def test_a_wide_maps_encoding_is_not_guessed():
    wide = TensorMap(mode="im2col_wide128", dtype="u8", dims=(64, 8, 2), channels=64, swizzle="64B")
    with pytest.raises(RuleError, match="wide im2col"):
        wide.encode()


def test_for_array_takes_numpys_axis_order():
    array = np.zeros((512, 128), ml_dtypes.bfloat16)
    assert TensorMap.for_array(array, (128, 64), Swizzle(3, 4, 3)) == MATRIX


def test_for_array_keeps_the_padding_of_a_view():
    view = np.zeros((3, 32, 512), np.int8)[:, ::2, :466]
    tensor_map = TensorMap.for_array(view, (1, 8, 128))
    assert (tensor_map.dtype, tensor_map.dims) == ("u8", (466, 16, 3))
    assert tensor_map.strides == (1024, 16384)
    assert TensorMap.for_array(np.zeros((1, 100), np.float16), (1, 8)).strides == (208,)


@pytest.mark.parametrize(
    ("array", "options", "words"),
    [
        (np.zeros((8, 100), np.float16), {}, "pad the row stride to 208 bytes"),
        (np.zeros((8, 8), np.float32).T, {}, "last axis has a stride of 32"),
        (np.zeros((8, 8), np.float32)[::-1], {}, "-32 bytes"),
        (np.zeros((8, 8), ">f4"), {}, "native byte order"),
        (np.zeros((8, 8), np.float16), {"dtype": "tf32"}, "same size"),
        (np.zeros((0, 8), np.float16), {}, r"dims\[1\] is 0"),
        ([[0]], {}, "NumPy array"),
    ],
)
def test_an_array_that_tma_cannot_describe(array, options, words):
    with pytest.raises(TensorMapError, match=words):
        TensorMap.for_array(array, (8, 8), **options)


def test_for_convolution_puts_w_first():
    params = ConvolutionParams((3, 5), stride=(1, 2), padding=(1, 0), dilation=(2, 1))
    images = np.zeros((2, 9, 11, 8), np.float16)
    tensor_map = TensorMap.for_convolution(images, params, channels=8, pixels=32)
    assert (tensor_map.lower, tensor_map.upper) == ((0, -1), (-4, -3))
    assert tensor_map.element_strides == (1, 2, 1, 1)


@pytest.mark.parametrize(
    ("arguments", "image", "words"),
    [
        (((3, 3, 3, 3),), (), "4 axes"),
        (((3, 3), (1, 1, 1)), (), "stride has 3 entries"),
        ((3, 0), (), "stride is 0"),
        ((2.5,), (), "whole numbers"),
        (((3, 3),), (8,), "1 spatial axes"),
        ((5, 1, 1, 2), (6,), "spans 9 pixels, but the padded image has only 8"),
    ],
)
def test_an_impossible_convolution(arguments, image, words):
    with pytest.raises(RuleError, match=words):
        ConvolutionParams(*arguments).output_shape(image)


def test_descriptors_need_neither_numpy_nor_numba():
    script = (
        "import sys, gputool_core.tensormap.diagnosis, gputool.views.tma_check.report;"
        "print({'numpy', 'numba'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
