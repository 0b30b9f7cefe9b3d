"""What an architecture has, judged by ptxas; and what a driver does, and prints."""

import itertools
import re
import subprocess

import pytest

from gputool_core.devices import find_device
from gputool_core.dtypes import ELEMENT_TYPES
from gputool_core.errors import InputError
from gputool_core.tensormap import TensorMap, driver_errors
from gputool_core.tensormap.descriptor import Descriptor
from gputool_core.tensormap.diagnosis import Usage, diagnose
from gputool_core.tensormap.reading import ParsedDescriptor, read_descriptors
from support.toolkit import CUDA, run_tool, tool

MATRIX = {"dtype": "u8", "dims": (4096, 4096), "box": (128, 1)}
IMAGE = {"dtype": "u8", "dims": (128, 64, 64), "channels": 128, "pixels": 128, "swizzle": "128B"}
ROWS = {"rows": (0, 1, 2, 3)}
LOAD = "cp.async.bulk.tensor.{}d.shared::cta.global.{}.mbarrier::complete_tx::bytes [%r], "
STORE = "cp.async.bulk.tensor.{}d.global.shared::cta.{}.bulk_group "
THREE, FIVE = "[%d, {%r,%r,%r}], [%r]", "[%d, {%r,%r,%r,%r,%r}], [%r]"
REPLACE = "tensormap.replace.tile.{}.global.b1024.b32 [%d], {}"
WIDE, WIDE128 = (IMAGE | {"mode": mode} for mode in ("im2col_wide", "im2col_wide128"))
FEATURES = [
    (MATRIX, {}, LOAD.format(3, "tile") + THREE),
    (MATRIX, ROWS, LOAD.format(2, "tile::gather4") + FIVE),
    (MATRIX, ROWS | {"store": True}, STORE.format(2, "tile::scatter4") + FIVE),
    (WIDE, {}, LOAD.format(3, "im2col::w") + THREE + ", {%h,%h}"),
    (WIDE128, {}, LOAD.format(3, "im2col::w::128") + THREE + ", {%h,%h}"),
    (WIDE, {"store": True}, STORE.format(3, "im2col::w") + THREE),
    (MATRIX | {"dtype": "u4_align8"}, {}, REPLACE.format("elemtype", 13)),
    (MATRIX | {"dtype": "u6_align16"}, {}, REPLACE.format("elemtype", 15)),
    (MATRIX | {"swizzle": "128B_atom32"}, {}, REPLACE.format("swizzle_atomicity", 1)),
]
TENSORRT = """[3] Error: Failed to initialize the TMA descriptor{}
[3] tmaFormat: 9 dim: 3 gmem: 0x7f0000000000
[3] Shape: 64 16 1 7721128 999
[3] Stride: 128 {} 4096 999
[3] tileShapes: 64 16 1 1 999
[3] tileStrides: 1 1 1 1 999
[3] swizzleType: 3
"""


def findings(fields, **use):
    return diagnose(ParsedDescriptor(Descriptor.from_dict(fields)), Usage(**use)).findings


def findings_in(data, **use):
    [parsed] = read_descriptors(data)
    return diagnose(parsed, Usage(**use)).findings


@pytest.mark.parametrize(("fields", "use", "instruction"), FEATURES)
def test_an_architecture_has_what_ptxas_assembles_for_it(fields, use, instruction):
    targets = set(re.findall(r"'(sm_\d+a)'", run_tool("ptxas", "--help").stdout.decode()))
    assert {"sm_90a", "sm_100a", "sm_121a"} <= targets
    for target in [*targets, "sm_89"]:
        registers = ".reg .b16 %h; .reg .b32 %r; .reg .b64 %d;"
        ptx = f".version 9.0\n.target {target}\n.entry k() {{ {registers} {instruction}; }}"
        command = [tool("ptxas"), "-arch", target, "-o", "/dev/null", "-"]
        is_refused = subprocess.run(command, input=ptx.encode(), capture_output=True).returncode > 0
        found = findings(fields, device=find_device(target), **use)
        assert any(finding.failed for finding in found) == is_refused, target


@pytest.mark.parametrize(
    ("has_bit", "gpu", "severities"),
    [(True, "B200", ["error"]), (True, None, ["warning"]), (True, "H100", []), (False, "B200", [])],
)
def test_blackwell_faults_on_a_small_tensor_with_bit_85(has_bit, gpu, severities):
    small = TensorMap(dtype="f16", dims=(128, 16), strides=(512,), box=(64, 16))
    raw = (int.from_bytes(small.encode(), "little") | has_bit << 85).to_bytes(128, "little")
    found = findings_in(raw, device=gpu and find_device(gpu))
    assert [finding.severity for finding in found if "128 KiB" in finding.message] == severities


@pytest.mark.parametrize(
    ("rows", "stride", "is_warned"), [(16, 512, True), (16, 256, False), (512, 512, False)]
)
def test_without_its_bytes_a_small_strided_tensor_draws_a_warning(rows, stride, is_warned):
    fields = {"dtype": "f16", "dims": (128, rows), "strides": (stride,), "box": (64, 16)}
    found = findings(fields, device=find_device("B200"))
    assert [finding.rule for finding in found] == ["small-tensor"] * is_warned


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_dimensions_in_any_order_do_not_overlap_until_a_stride_shrinks(order):
    def rules(strides):
        dims, strides = ([values[axis] for axis in order] for values in ((32, 512, 2), strides))
        fields = {"dtype": "bf16", "dims": (128, *dims), "strides": strides, "box": (64, 1, 1, 1)}
        return [finding.rule for finding in findings(fields)]

    assert rules((256, 8192, 4 << 20)) == []
    assert rules((256, 8192 - 16, 4 << 20)) == ["stride-overlap"]


def test_tensorrt_llms_dump_is_read_and_an_unused_stride_gets_the_right_fix():
    [finding] = findings_in(TENSORRT.format(" due to invalid argument", 2).encode())
    assert (finding.rule, "dims[2] is 1" in finding.fix) == ("stride-alignment", True)
    [parsed] = read_descriptors(TENSORRT.format("", 16).encode())
    assert parsed.descriptor == Descriptor(
        dtype="bf16",
        address=0x7F00_0000_0000,
        dims=(64, 16, 1),
        strides=(128, 16),
        box=(64, 16, 1),
        swizzle="128B",
        l2=2,
    )
    with pytest.raises(InputError, match="no readable swizzleType"):
        read_descriptors(TENSORRT.rpartition("[3]")[0].encode())


@pytest.mark.parametrize("error", [" 700", ". an illegal memory access was encountered"])
def test_an_earlier_kernels_fault_is_named(error):
    [finding] = findings_in(TENSORRT.format(error, 16).encode())
    assert "700 (CUDA_ERROR_ILLEGAL_ADDRESS), which an earlier kernel" in finding.message


def test_the_error_codes_are_those_of_cuda_h():
    header = (CUDA / "include" / "cuda.h").read_text()
    codes = dict(re.findall(r"CUDA_ERROR_(\w+) += (\d+)", header))
    others = {code: name for code, (name, _) in driver_errors.OTHER_ERRORS.items()}
    for code, name in (driver_errors.KERNEL_FAULTS | others).items():
        assert int(codes[name]) == code


@pytest.mark.parametrize(
    ("spelling", "moved_as"),
    [
        *((name, known.tma) for name, known in ELEMENT_TYPES.items()),
        *[("FP8", "u8"), ("int8", "u8"), ("float8_e4m3fn", "u8"), ("fp8e5m2", "u8")],
        *[("fp4", "u4_align8"), ("float4_e2m1fn", "u4_align8"), ("i16", "u16"), ("half", "f16")],
    ],
)
def test_every_element_type_has_a_tma_type_of_its_size(spelling, moved_as):
    tensor_map = TensorMap(dtype=spelling, dims=(128,), box=(128,))
    assert (tensor_map.dtype, tensor_map.element_bits) == (moved_as, ELEMENT_TYPES[moved_as].bits)
