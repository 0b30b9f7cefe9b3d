"""The emulator against what GPUs were seen to do."""

import numpy as np
import pytest

from gputool_core.tensormap import TensorMap
from gputool_core.tma import DeviceFault, load, load_multicast, store
from support.tma_reference import NUMPY_TYPES
from support.tma_vectors import vectors

SHARED_BYTES = 1 << 16
BACKGROUNDS = (0x33, 0xCC)  # A byte that is the same over both was written.


def by_outcome(kind, faults):
    return [case for case in vectors(kind) if ("fault" in case.values[0]["expect"]) == faults]


def issue(copy, tensor_map, tensor, shared, op):
    operands = {name: op[name] for name in ("offsets", "rows") if name in op}
    return copy(tensor_map, tensor, shared, op["smem"], op["coords"], **operands)


def input_tensor(tensor_map, rule):
    dtype = np.dtype(NUMPY_TYPES[tensor_map.dtype])
    if rule is None:
        return np.random.default_rng(1).integers(1, 256, tensor_map.tensor_bytes, np.uint8)
    if "bits" in rule:
        return np.array([int(bits, 16) for bits in rule["bits"]], f"u{dtype.itemsize}")
    tensor = np.zeros(tensor_map.tensor_bytes, np.uint8)
    view = np.ndarray(tensor_map.dims, dtype, tensor, strides=(dtype.itemsize, *tensor_map.strides))
    weighted = np.tensordot(rule["coef"], np.indices(tensor_map.dims), 1)
    view[...] = (rule["base"] + weighted // rule.get("div", 1)).astype(dtype)
    return tensor


@pytest.mark.parametrize("case", by_outcome("load", faults=False))
@pytest.mark.parametrize("background", BACKGROUNDS)
def test_load(case, background):
    tensor_map, expect = TensorMap.from_dict(case["descriptor"]), case["expect"]
    tensor, dtype = input_tensor(tensor_map, case["input"]), NUMPY_TYPES[tensor_map.dtype]
    shared, size = np.full(SHARED_BYTES, background, np.uint8), np.dtype(dtype).itemsize

    credited = sum(issue(load, tensor_map, tensor, shared, op) for op in case["ops"])

    assert credited == expect.get("tx", tensor_map.expect_tx)
    wanted = [int(bits, 16).to_bytes(size, "little") for bits in expect.get("bits", [])] + [
        bytes([background] * size) if value is None else np.array(value).astype(dtype).tobytes()
        for value in expect.get("values", [])
    ]
    sampled = shared[expect.get("start", 0) :].reshape(-1, size)[:: expect.get("step", 1)]
    assert [element.tobytes() for element in sampled[: len(wanted)]] == wanted
    for address, source in expect.get("sources", []):
        assert shared[address] == (0 if source is None else tensor[source])


@pytest.mark.parametrize("case", by_outcome("store", faults=False))
def test_store(case):
    tensor_map, expect = TensorMap.from_dict(case["descriptor"]), case["expect"]
    dtype = np.dtype(NUMPY_TYPES[tensor_map.dtype])
    shared = np.arange(SHARED_BYTES // dtype.itemsize).astype(dtype).view(np.uint8)
    size = tensor_map.dims[1] * tensor_map.strides[0]
    first, second = (np.full(size, byte, np.uint8).view(dtype) for byte in BACKGROUNDS)

    for tensor in (first, second):
        for op in case["ops"]:
            issue(store, tensor_map, tensor, shared, op)

    written = np.flatnonzero(first == second)
    if "written" in expect:
        assert {index: first[index] for index in written} == dict(expect["written"])
    else:
        columns = written % (tensor_map.strides[0] // dtype.itemsize)
        assert columns.max() == expect["last_column_written"]


@pytest.mark.parametrize("case", by_outcome("load", faults=True) + by_outcome("store", faults=True))
def test_fault(case):
    tensor_map = TensorMap.from_dict(case["descriptor"])
    tensor, shared = input_tensor(tensor_map, None), np.zeros(SHARED_BYTES, np.uint8)
    with pytest.raises(DeviceFault) as raised:
        issue(load if case["kind"] == "load" else store, tensor_map, tensor, shared, *case["ops"])
    assert raised.value.kind == case["expect"]["fault"]
    assert tensor.all()
    assert not shared.any()


@pytest.mark.parametrize("case", [case for case in vectors("load") if "multicast_sl" in case.id])
def test_every_cta_gets_every_multicast_slice(case):
    tensor_map = TensorMap.from_dict(case["descriptor"])
    tensor, cluster = input_tensor(tensor_map, case["input"]), np.zeros((4, 4096), np.uint8)
    credits = [
        load_multicast(tensor_map, tensor, cluster, op["smem"], op["coords"], mask=0xF)
        for op in case["ops"]
    ]
    wanted = [value or 0 for value in case["expect"]["values"]]
    for shared, credited in zip(cluster, np.sum(credits, axis=0), strict=True):
        assert shared.view(np.uint16)[::8][: len(wanted)].tolist() == wanted
        assert credited == case["expect"]["tx"]
