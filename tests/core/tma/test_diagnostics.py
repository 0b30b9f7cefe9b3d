"""No argument reaches memory outside the arrays, and a refused copy writes nothing."""

import ctypes
import mmap
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

from gputool_core.errors import GputoolError, RuleError
from gputool_core.tensormap import TensorMap
from gputool_core.tensormap.copy import Copy
from gputool_core.tensormap.copy_rules import check_copy
from gputool_core.tma import DeviceFault, load, load_many, load_multicast, store
from support.tma_reference import SWIZZLES, loaded, random_case, stored

TILED = TensorMap(dtype="u16", dims=(64, 16), box=(64, 8), swizzle="128B")
IM2COL = TensorMap(dtype="u16", dims=(8, 4, 4, 8), lower=(-1, -1), channels=8, pixels=16)
EXTREMES = [-(2**63), -(2**31) - 16, -(2**31), -16, -1, 1, 256, 2**31 - 16, 2**31, 2**63 - 128]


def fenced(array, at_end):
    """A copy of the array that touches a page which cannot be read or written."""
    page = mmap.PAGESIZE
    size = -(-array.size // page) * page
    whole = np.frombuffer(mmap.mmap(-1, size + 2 * page), np.uint8)
    for fence in (0, size + page):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(whole.ctypes.data + fence), page, 0) == 0
    copy = whole[page + (size - array.size) * at_end :][: array.size]
    copy[:] = array
    return copy


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    ("mode", "rank"), [("rows", 2), ("tiled", 1), ("tiled", 3), ("im2col", 3), ("im2col", 5)]
)
@pytest.mark.parametrize("storing", [False, True])
def test_an_extreme_operand_gives_the_right_bytes_or_a_typed_error(mode, rank, storing):
    outcomes = set()
    for seed in range(150):
        rng = np.random.default_rng(seed)
        case = random_case(seed, mode, rank, list(SWIZZLES)[seed % 7], store=storing)
        address = [case.address]
        lists = [address, case.coords, [0], *case.operands.values()]
        changed = lists[rng.integers(len(lists))]
        changed[rng.integers(len(changed))] = EXTREMES[rng.integers(len(EXTREMES))]
        tensor, shared = fenced(case.tensor, seed % 2), fenced(case.shared, seed % 2)
        case = replace(case, address=address[0], tensor=tensor, shared=shared)
        copy = Copy(case.tensor_map, case.address, case.coords, **case.operands, store=storing)
        legal = not check_copy(copy) and 0 <= case.address <= shared.size - copy.shared_bytes
        written, issue = (tensor, store) if storing else (shared, load)
        wanted = written.tobytes()
        if legal:
            wanted = stored(case) if storing else loaded(case)[0]
            issue(*case.arguments, **case.operands)
        else:
            with pytest.raises(GputoolError):
                issue(*case.arguments, **case.operands)
        assert written.tobytes() == wanted
        outcomes.add(legal)
    assert outcomes == {False, True}


@pytest.mark.parametrize("issue", [load, store])
@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"tensor": np.ones(2047, np.uint8)}, "describes 2048 bytes, but the tensor has only 2047"),
        ({"tensor": np.ones(0, np.uint8)}, "only 0"),
        ({"tensor": np.ones((16, 128), np.uint16)[:, :64]}, "not contiguous"),
        ({"tensor": np.ones(4096, np.uint8)[::-1]}, "not contiguous"),
        ({"tensor": np.broadcast_to(np.uint8(1), 4096)}, "not contiguous|read-only"),
        ({"tensor": np.ones(4096, object)}, "Python objects"),
        ({"tensor": bytes(4096)}, "give a NumPy array"),
        ({"shared": np.zeros(1023, np.uint8)}, "bytes 0 to 1023, but shared has 1023"),
        ({"shared": np.zeros(4096, np.uint8)[::2]}, "not contiguous"),
        ({"shared": np.zeros(4096, np.uint16)}, "give a uint8 array"),
        ({"shared": None}, "give a NumPy array"),
        ({"smem_address": -128}, "-128 to 895"),
        ({"smem_address": 2**70}, "shared has 1024"),
        ({"smem_address": 0.0}, "whole number"),
        ({"coords": (0,)}, "give 2 for rank 2"),
        ({"coords": (0, 0, 0)}, "give 2 for rank 2"),
        ({"coords": (0, 1.5)}, "whole numbers"),
        ({"coords": None}, "whole numbers"),
        ({"coords": np.zeros((2, 2), int)}, "whole numbers"),
        ({"coords": (10**400 + 1, 0)}, "signed 32-bit"),
        ({"coords": (0,), "rows": (1, 2, 3)}, "give 4 for gather4"),
        ({"coords": (0, 1), "rows": (1, 2, 3)}, "give 4 for gather4"),
        ({"tensor_map": TILED.to_dict()}, "give a TensorMap"),
        ({"tensor_map": replace(TILED, dims=(64, 2**32), strides=(2**39,))}, "only 2048"),
    ],
)
def test_a_wrong_argument_is_named(issue, change, words):
    tensor, shared = np.ones(1024, np.uint16), np.zeros(1024, np.uint8)
    usual = {"tensor_map": TILED, "tensor": tensor, "shared": shared}
    with pytest.raises(RuleError, match=words):
        issue(**usual | {"smem_address": 0, "coords": (0, 0)} | change)
    assert tensor.all()
    assert not shared.any()


def test_only_the_array_that_is_written_must_be_writable():
    tensor, shared = np.ones(1024, np.uint16), np.zeros(1024, np.uint8)
    with pytest.raises(RuleError, match="shared is read-only"):
        load(TILED, tensor, read_only(shared.copy()), 0, (0, 0))
    with pytest.raises(RuleError, match="the tensor is read-only"):
        store(TILED, read_only(tensor.copy()), shared, 0, (0, 0))
    assert load(TILED, read_only(tensor), shared, 0, (0, 0)) == 1024
    assert shared.view(np.uint16).all()


def test_a_column_major_array_is_written_in_place():
    tensor = np.zeros((64, 16), np.uint16, order="F")
    store(TensorMap.for_array(tensor.T, (8, 64)), tensor, np.ones(1024, np.uint8), 0, (0, 8))
    assert tensor[:, 8:].all()
    assert not tensor[:, :8].any()


def test_an_overrun_past_the_array_is_refused_before_any_row_is_written():
    tensor_map = TensorMap(dtype="u8", dims=(20, 4), strides=(32,), box=(32, 3))
    tensor, shared = np.zeros(tensor_map.tensor_bytes, np.uint8), np.ones(96, np.uint8)
    with pytest.raises(RuleError, match=r"columns 20\.\.31.*allocate 128"):
        store(tensor_map, tensor, shared, 0, (0, 1))
    assert not tensor.any()
    store(tensor_map, tensor, shared, 0, (0, 0))  # These rows overrun only into padding.
    assert tensor.sum() == 96


@pytest.mark.parametrize("issue", [load, load_many, store])
def test_a_transfer_that_no_source_establishes_is_refused_by_name(issue):
    tensor_map = TensorMap(dtype="f16", dims=(128, 8, 2), box=(8, 8, 1), interleave=16)
    memory = np.zeros(1 << 16, np.uint8)
    with pytest.raises(RuleError, match=r"interleaved.* is not emulated"):
        issue(tensor_map, memory, memory, 0, (0, 0, 0))


@pytest.mark.parametrize(
    ("tensor_map", "coords", "operands", "rule"),
    [
        (IM2COL, (0, -2, 0, 0), {}, "start-pixel"),
        (IM2COL, (0, 0, 4, 0), {}, "start-pixel"),
        (IM2COL, (0, 0, 0, 0), {"offsets": (256, 0)}, "offset-range"),
        (IM2COL, (0, 0, 0, 0), {"offsets": (0, -1)}, "offset-range"),
        (IM2COL, (0, 0, 0, 0), {"offsets": (0,)}, "operands"),
        (IM2COL, (0, 0, 0), {"offsets": (0, 0, 0)}, "operands"),
        (IM2COL, (0,), {"rows": (0, 1, 2, 3)}, "gather-map"),
        (TILED, (0,), {"offsets": (0,)}, "operands"),
        (TILED, (0, 0), {"offsets": (0,)}, "operands"),
    ],
)
def test_what_is_forbidden_with_no_known_outcome_is_no_device_fault(
    tensor_map, coords, operands, rule
):
    with pytest.raises(RuleError) as raised:
        load(tensor_map, np.ones(2048, np.uint8), np.zeros(1024, np.uint8), 0, coords, **operands)
    assert raised.value.rule == rule


def test_an_im2col_store_may_not_reach_into_the_padding():
    with pytest.raises(DeviceFault, match="lower 0,0") as raised:
        store(IM2COL, np.ones(2048, np.uint8), np.zeros(1024, np.uint8), 0, (0, 0, 0, 0))
    assert raised.value.kind == "illegal_instruction"


@pytest.mark.parametrize(
    ("dtype", "operands", "words"),
    [
        ("f32", {"coords": (0, 0), "reduce": "min"}, "no min reduction of f32"),
        ("s32", {"coords": (0, 0), "reduce": "inc"}, "no inc reduction of s32"),
        ("u32", {"coords": (0, 0), "reduce": "mul"}, "no reduction 'mul'"),
        ("u32", {"coords": (0,), "reduce": "add", "rows": (0, 0, 0, 0)}, "no scatter4 form"),
    ],
)
def test_a_reduction_that_tma_lacks_is_refused(dtype, operands, words):
    tensor_map, memory = TensorMap(dtype=dtype, dims=(4, 4), box=(4, 1)), np.zeros(64, np.uint8)
    with pytest.raises(RuleError, match=words):
        store(tensor_map, memory, memory, 0, **operands)


@pytest.mark.parametrize(
    ("addresses", "coords", "words"),
    [
        ([0, 64], [[0, 0], [0, 8]], "copy 1: .*misaligned"),
        ([0, 2048], [[0, 0], [0, 8]], "copy 1: .*shared has 2048"),
        ([0, 1024], [[0, 0], [0, 2**40]], "copy 1: .*signed 32-bit"),
        ([0], [[0, 0], [0, 8]], r"smem_address has shape \(1,\)"),
        ([0, 1024], [0, 0], r"coords has shape \(2,\)"),
        ([0, 1024], [[0, 0], [0]], "differ in length"),
        ([0, 1024], np.zeros((2, 2)), "whole numbers"),
        ([0, 1024], np.full((2, 2), 2**64 - 16, np.uint64), "whole numbers"),
    ],
)
def test_load_many_does_no_copy_if_one_is_wrong(addresses, coords, words):
    shared = np.zeros(2048, np.uint8)
    with pytest.raises(GputoolError, match=words):
        load_many(TILED, np.ones(1024, np.uint16), shared, addresses, coords)
    assert not shared.any()


def test_load_many_of_nothing_credits_nothing():
    assert load_many(TILED, np.ones(1024, np.uint16), np.zeros(0, np.uint8), [], []) == 0


def test_operands_that_a_copy_overwrites_are_read_first():
    shared = np.zeros(2048, np.uint8)
    addresses = shared[:16].view(np.int64)
    addresses[:] = 0, 1024
    load_many(TILED, np.full(2048, 0x70, np.uint8), shared, addresses, [[0, 0], [0, 8]])
    assert (shared == 0x70).all()


def test_multicast_writes_no_cta_if_one_cannot_take_the_tile():
    tensor = np.ones(1024, np.uint16)
    cluster = [np.zeros(size, np.uint8) for size in (1024, 512)]
    with pytest.raises(RuleError, match="shared has 512"):
        load_multicast(TILED, tensor, cluster, 0, (0, 0), mask=0b11)
    with pytest.raises(DeviceFault, match="names CTA 2") as raised:
        load_multicast(TILED, tensor, cluster, 0, (0, 0), mask=0b101)
    assert raised.value.kind == "launch_failure"
    with pytest.raises(RuleError, match="the mask is 0"):
        load_multicast(TILED, tensor, cluster, 0, (0, 0), mask=0)
    assert not cluster[0].any()


def test_copies_allocate_nothing_like_the_tensor():
    matrix, shared = np.zeros((2048, 2048), np.uint16), np.zeros(16384, np.uint8)
    tensor_map = TensorMap.for_array(matrix, (128, 64), "128B")

    def copy_all_ways():
        load(tensor_map, matrix, shared, 0, (0, 0))
        load_many(tensor_map, matrix, shared, 0, [(0, 0), (64, 128)])
        store(tensor_map, matrix, shared, 0, (0, 0))

    copy_all_ways()  # Compiles.
    tracemalloc.start()
    copy_all_ways()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < shared.size
