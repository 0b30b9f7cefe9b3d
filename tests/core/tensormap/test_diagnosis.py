import pytest

from gputool_core.convolution import ConvolutionParams
from gputool_core.devices import find_device
from gputool_core.tensormap.descriptor import Descriptor
from gputool_core.tensormap.diagnosis import Usage, diagnose
from gputool_core.tensormap.reading import ParsedDescriptor

TILED = {"dtype": "f16", "dims": [128, 64], "box": [64, 8], "swizzle": "128B"}
IMAGE = {"dtype": "f16", "dims": [64, 16, 16, 4], "channels": 64, "pixels": 64}
STRIDED = IMAGE | {"lower": [-1, -1], "upper": [-1, -1], "element_strides": [1, 2, 2, 1]}
WIDE = IMAGE | {"mode": "im2col_wide", "swizzle": "128B"}
U6 = {"dtype": "u6_align16", "dims": [256, 8], "box": [128, 8], "swizzle": "128B"}
RAGGED = {"dtype": "u8", "dims": [466, 32], "strides": [512], "box": [128, 32]}
HUGE = TILED | {"dims": [256, 256, 2], "box": [256, 256, 2], "swizzle": "none"}
HOPPER, BLACKWELL = find_device("H100"), find_device("B200")
DOWNSAMPLE = ConvolutionParams((3, 3), stride=2, padding=1)


def diagnosis(fields, **use):
    return diagnose(ParsedDescriptor(Descriptor.from_dict(fields)), Usage(**use))


@pytest.mark.parametrize(
    ("fields", "use", "wanted", "words"),
    [
        (TILED, {"coords": (4, 0)}, "error coordinate-alignment", "such as 0 or 8"),
        (TILED, {"coords": (0, -1), "store": True}, "error negative-store", "such as 0,0"),
        (TILED, {"rows": (0, 1, 2, 3)}, "error gather-box", "box[1] = 1"),
        (TILED, {"smem_address": 512}, "warning swizzle-phase", "to 1024 bytes"),
        (TILED, {"expect_tx": 1000}, "error expect-tx", "never reaches zero"),
        (TILED, {"expect_tx": 512}, "error expect-tx", "either completes early"),
        (TILED, {"expect_tx": 1024, "other_tx": 64}, "error expect-tx", "expect 1088 bytes"),
        (TILED, {"expect_tx": 1024, "store": True}, "error expect-tx", "bulk group"),
        (TILED | {"box": [8, 8]}, {"expect_tx": 1024}, "error expect-tx", "padding"),
        (WIDE, {"expect_tx": 8448}, "warning expect-tx", "expect 8192 bytes"),
        (TILED, {"expect_tx": 2**20 + 1024, "other_tx": 2**20}, "error barrier-range", "1048575"),
        (TILED, {"element": (64, 0)}, "warning where", "from 0,0 to 63,7"),
        (TILED, {"device": find_device("A100")}, "error architecture", "no TMA"),
        (WIDE, {"device": HOPPER}, "error architecture", "sm_100"),
        (U6, {"device": HOPPER}, "error architecture", "no packed types"),
        (HUGE, {"device": HOPPER}, "error shared-size", "at most 454 rows"),
        (HUGE, {}, "warning shared-size", "any known GPU"),
        (TILED, {"device": HOPPER, "smem_address": 233472}, "error shared-size", "232448"),
        (U6, {"coords": (64, 0)}, "error packed-coordinate", "multiple of 128"),
        (U6 | {"dtype": "u4_align16"}, {"store": True}, "error packed-direction", "loads only"),
        (U6 | {"swizzle": "128B_atom64"}, {"coords": (0, 0)}, "error packed-direction", "stores"),
        (U6 | {"swizzle": "128B_atom64"}, {}, "warning packed-direction", "stores"),
        (RAGGED, {"store": True}, "warning store-overrun", "466..479"),
        (STRIDED | {"upper": [-3, -1]}, {"convolution": DOWNSAMPLE}, "error upper-corner", "-1,-1"),
        (STRIDED | {"upper": [0, -1]}, {"convolution": DOWNSAMPLE}, "error upper-corner", "9,8"),
        (STRIDED | {"lower": [0, 0]}, {"convolution": DOWNSAMPLE}, "error lower-corner", "-1,-1"),
        (
            STRIDED | {"element_strides": [1, 1, 1, 1]},
            {"convolution": DOWNSAMPLE},
            "error convolution-stride",
            "1,2,2,1",
        ),
        (STRIDED, {"convolution": DOWNSAMPLE, "offsets": (3, 0)}, "warning filter-tap", "0 to 2"),
    ],
)
def test_a_mistake_in_use(fields, use, wanted, words):
    [finding] = diagnosis(fields, **use).findings
    assert f"{finding.severity} {finding.rule}" == wanted
    assert words in str(finding)


@pytest.mark.parametrize(
    ("fields", "use"),
    [
        (TILED, {"smem_address": 2048, "expect_tx": 1088, "other_tx": 64, "device": HOPPER}),
        (TILED | {"swizzle": "none"}, {"smem_address": 128}),
        (TILED | {"box": [64, 1]}, {"rows": (9, 2, 2, -1), "expect_tx": 512, "device": BLACKWELL}),
        (RAGGED, {"store": True, "coords": (256, 0)}),
        (RAGGED, {"store": True, "coords": (384, 32)}),
        (RAGGED, {"coords": (384, 0)}),
        (STRIDED, {"convolution": DOWNSAMPLE, "offsets": (2, 2)}),
        (STRIDED | {"upper": [-2, -2]}, {"convolution": DOWNSAMPLE}),  # Triton's tighter corner.
    ],
)
def test_a_right_use_draws_no_finding(fields, use):
    result = diagnosis(fields, **use)
    assert (result.findings, result.unconfirmed) == ((), ())


def test_a_copy_is_checked_even_when_the_descriptor_is_refused():
    result = diagnosis(TILED | {"address": 8}, smem_address=64)
    assert [finding.rule for finding in result.findings] == ["address-alignment", "smem-alignment"]


@pytest.mark.parametrize(
    ("fields", "use", "words"),
    [
        (TILED | {"box": [24, 8]}, {}, "48-byte row"),
        (TILED | {"box": [16, 8], "swizzle": "128B_atom32"}, {}, "32-byte row"),
        (TILED | {"swizzle": "128B_atom32_flip8"}, {}, "odd lines"),
        (TILED | {"swizzle": "128B_atom64"}, {}, "CuTe"),
        (TILED | {"dtype": "bf16", "oob_fill": "nan"}, {}, "0x7FF7"),
        (IMAGE | {"dtype": "f32_ftz"}, {}, "flush"),
        (IMAGE | {"dtype": "tf32"}, {"store": True}, "as they are"),
        (IMAGE | {"dtype": "u32"}, {"store": True, "reduce": "inc"}, "atom.inc"),
        (STRIDED, {"coords": (0, 0, -1, 0)}, "whole number of strides"),
        (IMAGE | {"element_strides": [1, 1, 1, 2]}, {}, "stride on N"),
        (IMAGE, {"coords": (0, 0, 0, 4)}, "first image"),
        (WIDE | {"mode": "im2col_wide128"}, {}, "for 128 pixels"),
        (WIDE | {"mode": "im2col_wide128"}, {"halo": 1}, "No source"),
        (WIDE, {"coords": (0, -3, 0, 0)}, "to the left"),
        (IMAGE | {"interleave": 16}, {}, "interleaved"),
        (U6, {}, "packed"),
    ],
)
def test_unconfirmed_behaviour_is_listed(fields, use, words):
    assert words in diagnosis(fields, **use).unconfirmed[0]


def test_a_packed_tile_credits_its_global_bytes_and_takes_its_padded_size():
    copy = diagnosis(U6).copy
    assert (copy.expect_tx, copy.shared_bytes) == (8 * 96, 8 * 128)
