import pickle
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gputool_core.swizzle import MODES
from gputool_core.tensormap import TensorMap, TensorMapError
from gputool_core.tensormap.dtypes import DATA_TYPES, type_name
from support.tma_vectors import vectors
from support.toolkit import CUDA

TILED = {"dtype": "f16", "dims": [128, 64, 4], "box": [64, 8, 1]}
IM2COL = {"dtype": "f16", "dims": [64, 8, 8, 2], "channels": 32, "pixels": 16}
WIDE = IM2COL | {"mode": "im2col_wide", "swizzle": "64B"}
PADDED = TILED | {"dtype": "u6_align16", "box": [128, 8, 1]}


def findings(fields):
    try:
        return TensorMap.from_dict(fields).warnings
    except TensorMapError as error:
        return error.findings


@pytest.mark.parametrize("case", vectors("encode"))
def test_the_verdict_is_the_drivers(case):
    refused = any(found.severity == "error" for found in findings(case["descriptor"]))
    assert refused != case["expect"]["accepted"]


def test_enums_are_in_the_order_of_cuda_h():
    header = (CUDA / "include" / "cuda.h").read_text()

    def members(prefix):
        return list(dict.fromkeys(re.findall(rf"^ +CU_TENSOR_MAP_{prefix}_(\w+)", header, re.M)))

    assert list(map(type_name, members("DATA_TYPE"))) == list(DATA_TYPES)
    swizzles = [
        TensorMap(**TILED | {"box": [8, 1, 1]}, swizzle=name) for name in members("SWIZZLE")[:7]
    ]
    assert [tensor_map.swizzle for tensor_map in swizzles] == list(MODES)


@pytest.mark.parametrize(
    ("fields", "rule", "fix"),
    [
        (TILED | {"dtype": "bf17"}, "enum", "nearest is bf16"),
        (TILED | {"swizzle": "96B"}, "enum", "none, 32B, 64B"),
        (TILED | {"interleave": 8}, "enum", "0, 16 or 32"),
        (TILED | {"oob_fill": "one"}, "enum", "zero or nan"),
        (TILED | {"l2": 4}, "enum", "0, 1, 2 or 3"),
        (TILED | {"mode": "tile"}, "enum", "the nearest is tiled"),
        (TILED | {"dims": [], "box": []}, "rank", "add 1 dimension"),
        (TILED | {"dims": [8] * 6, "box": [8] * 6}, "rank", "until 5"),
        (TILED | {"dims": [8, 8], "box": [8, 8], "interleave": 16}, "rank", "add 1 dimension"),
        (IM2COL | {"dims": [64, 8]}, "rank", "add 1 dimension"),
        (TILED | {"address": 0x1008}, "address-alignment", "0x1000 or 0x1010"),
        (PADDED | {"address": 0x1010}, "address-alignment", "0x1000 or 0x1020"),
        (TILED | {"address": 2**57}, "address-range", "below 0x200000000000000"),
        (TILED | {"dims": [128, 64, 0]}, "dim-range", "at least 1"),
        (TILED | {"dims": [128, 64, 2**32 + 1]}, "dim-range", "at most 4294967296"),
        (PADDED | {"dims": [192, 1, 1], "strides": [0, 0]}, "packed-dim", "to 256 elements"),
        ({"dtype": "u4_align8", "dims": [63], "box": [32]}, "packed-dim", "to 64 elements"),
        (TILED | {"dims": [100, 64, 4]}, "stride-alignment", "the row stride to 208 bytes"),
        (TILED | {"strides": [256, 16392]}, "stride-alignment", "strides[1] to 16400 bytes"),
        (PADDED | {"strides": [112, 8192]}, "stride-alignment", "to 128 bytes"),
        (TILED | {"strides": [256, 2**40]}, "stride-range", "0 to 1099511627760 bytes"),
        (TILED | {"strides": [256, -16]}, "stride-range", "0 to"),
        (TILED | {"box": [64, 600, 1]}, "box-extent", "at most 256, in 3 copies"),
        (IM2COL | {"channels": 0}, "box-extent", "at least 1"),
        (TILED | {"box": [20, 8, 1]}, "inner-box-bytes", "use 16 or 24 elements"),
        (IM2COL | {"channels": 3}, "inner-box-bytes", "use 8 elements"),
        (PADDED | {"box": [64, 8, 1]}, "packed-box", "128 elements"),
        (TILED | {"element_strides": [1, 9, 1]}, "element-stride", "at most 8"),
        (TILED | {"element_strides": [0, 1, 1]}, "element-stride", "use 1"),
        (TILED | {"swizzle": "64B"}, "swizzle-span", "2 copies with box[0] = 32 elements"),
        (IM2COL | {"swizzle": "32B"}, "swizzle-span", "channels = 16 elements, or use the 64B"),
        (TILED | {"dtype": "u16", "oob_fill": "nan"}, "nan-fill", "zero fill"),
        (PADDED | {"interleave": 16}, "packed-interleave", "interleave 0"),
        (PADDED | {"swizzle": "64B"}, "packed-swizzle", "or 128B_atom64"),
        (PADDED | {"dtype": "u4_align16", "swizzle": "128B_atom64"}, "packed-swizzle", "atom32"),
        (IM2COL | {"lower": [-129, 0]}, "corner-range", "-128"),
        (IM2COL | {"dims": [64, 8, 2], "upper": [32768]}, "corner-range", "32767"),
        (IM2COL | {"dims": [64, 8, 8, 8, 2], "upper": [0, 0, 16]}, "corner-range", "15"),
        (IM2COL | {"lower": [0, 2], "upper": [0, -6]}, "pixel-box", "on H to at least -5"),
        (IM2COL | {"pixels": 1025}, "pixel-count", "at most 1024"),
        (WIDE | {"swizzle": "none"}, "wide-swizzle", "64B, 128B or 128B_atom32"),
        (WIDE | {"interleave": 16}, "wide-interleave", "interleave 0"),
        (WIDE | {"lower": [-32769]}, "corner-range", "-32768"),
    ],
)
def test_a_broken_rule_is_named_with_its_fix(fields, rule, fix):
    with pytest.raises(TensorMapError) as raised:
        TensorMap.from_dict(fields)
    [finding] = raised.value.findings
    assert (finding.rule, finding.severity) == (rule, "error")
    assert fix in finding.fix


@pytest.mark.parametrize(
    "fields",
    [
        IM2COL | {"lower": [-128, 127], "upper": [127, 127], "pixels": 1024, "channels": 256},
        IM2COL | {"lower": [0, 2], "upper": [0, -5]},
        WIDE | {"lower": [-32768], "upper": [32767]},
        WIDE | {"mode": "im2col_wide128", "pixels": 0},
        TILED | {"dims": [128, 64, 1], "strides": [256, 0], "box": [256, 256, 256]},
        TILED | {"box": [3, 8, 1], "interleave": 16, "element_strides": [8, 8, 8]},
        PADDED | {"swizzle": "128B_atom64"},
    ],
)
def test_the_limits_themselves_are_fine(fields):
    assert findings(fields) == ()


@pytest.mark.parametrize(
    ("change", "rule", "fix"),
    [
        ({"strides": [16, 16384]}, "stride-overlap", "at least 256 bytes"),
        ({"strides": [128, 16384]}, "stride-overlap", "bytes, not elements"),
        ({"strides": [256, 0]}, "stride-overlap", "at least 16384 bytes"),
        ({"interleave": 32}, "interleave-swizzle", "32B"),
        ({"element_strides": [2, 1, 1]}, "inner-element-stride", "use 1"),
        ({"dims": [128, 64, 2**32]}, "dim-reach", "2147483648"),
    ],
)
def test_what_the_driver_does_not_enforce_is_a_warning(change, rule, fix):
    [finding] = TensorMap.from_dict(TILED | change).warnings
    assert (finding.rule, finding.severity) == (rule, "warning")
    assert fix in finding.fix


def test_every_broken_rule_is_reported_at_once():
    fields = TILED | {"dims": [101, 3, 2], "box": [300, 8, 1], "address": 4, "swizzle": "128B"}
    with pytest.raises(TensorMapError) as raised:
        TensorMap.from_dict(fields)
    assert [finding.rule for finding in pickle.loads(pickle.dumps(raised.value)).findings] == [
        *("address-alignment", "stride-alignment", "stride-alignment"),
        *("box-extent", "inner-box-bytes", "swizzle-span"),
    ]
    assert "strides[1] to 624 bytes" in str(raised.value)  # Three of the padded rows.


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        (TILED | {"swizle": "128B"}, "no field 'swizle'; use swizzle"),
        (TILED | {"strides": [2, 256, 16384]}, "dimension 0 is dense"),
        (TILED | {"box": 64}, "give a list"),
        (TILED | {"dims": [128, 1.5, 4]}, r"dims\[1\] is 1.5"),
        (TILED | {"pixels": 4}, "has no box"),
        (IM2COL | {"lower": [0]}, "give lower length 2"),
        (TILED | {"schema": 2}, "upgrade"),
        ({"dims": [4]}, "no dtype"),
        ([], "is an object"),
    ],
)
def test_a_malformed_descriptor_says_what_to_give(fields, words):
    with pytest.raises(TensorMapError, match=words):
        TensorMap.from_dict(fields)


NUMBERS = st.sampled_from([-(2**70), -1, 0, 1, 16, 32, 128, 2**32, 2**127, 10**400])
ANYTHING = st.one_of(
    st.lists(NUMBERS, max_size=6),
    NUMBERS,
    st.sampled_from([*DATA_TYPES, *MODES, "im2col", "im2col_wide", "", None, True, {}, [[]]]),
    st.floats(),
)


@given(
    st.sampled_from([TILED, IM2COL, WIDE, PADDED]),
    st.dictionaries(st.sampled_from(list(TensorMap.__dataclass_fields__)), ANYTHING, max_size=2),
)
def test_any_fields_give_a_map_or_our_own_error(fields, changes):
    try:
        tensor_map = TensorMap.from_dict(fields | changes)
    except TensorMapError:
        return
    assert TensorMap.from_dict(tensor_map.to_dict()) == tensor_map
