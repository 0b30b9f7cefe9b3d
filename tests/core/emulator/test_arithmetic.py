"""One CUDA source, compiled for the device and for the host, gives the same bits on both."""

import ctypes
import itertools
import subprocess

import ml_dtypes
import numpy as np

from gputool_core.emulator import run_kernel
from gputool_core.stage.dtypes import element_type
from support import DATA
from support.cuda_kernels import ptx_of
from support.toolkit import CUDA

SOURCE = DATA / "emulator" / "arithmetic.cu"
COUNT = 1 << 14


def edge_values(dtype):
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        values = [0, 1, -1, 2, 31, 32, 63, 2049, 65520, 2**24 + 1, limits.min, limits.max]
        return np.array([value % 2**64 for value in values], "u8").astype(dtype)
    limits = ml_dtypes.finfo(dtype)
    ties = [0.5, 1 + 2.0**-8, 1 + 2.0**-11, 2.5, 464, 65520, 2.0**31]
    values = [0, 1, np.inf, limits.max, limits.tiny, limits.smallest_subnormal, *ties]
    return np.array([np.nan, *values, *(-float(value) for value in values)], "f8").astype(dtype)


def triples(dtype):
    """Every pair of edge values, then random bits, then random values of like size."""
    random, edges = np.random.default_rng(0), edge_values(dtype)
    values = random.integers(256, size=(COUNT, 3 * dtype.itemsize), dtype="u1").view(dtype)
    pairs = np.array(list(itertools.product(edges, edges)), dtype)
    values[: len(pairs), :2], values[: len(pairs), 2] = pairs, random.choice(edges, len(pairs))
    values[COUNT // 2 :] = random.normal(0, 50, (COUNT // 2, 3)).astype(dtype)
    return values


def test_every_operation_agrees_with_the_host(tmp_path):
    build = ["g++", "-x", "c++", "-shared", "-fPIC", "-frounding-math", "-ffp-contract=off", "-w"]
    subprocess.run([*build, "-I", CUDA / "include", SOURCE, "-o", tmp_path / "host.so"], check=True)
    host, ptx = ctypes.CDLL(tmp_path / "host.so"), ptx_of(SOURCE, "-w", arch="sm_90")
    host.operations.restype = ctypes.c_char_p
    operations, wrong = host.operations().decode().splitlines(), {}
    for which, (name, result, operand) in enumerate(map(str.split, operations)):
        with np.errstate(all="ignore"):
            inputs = triples(element_type(operand))
            got, expected = np.zeros((2, COUNT), element_type(result))
            host.apply(which, inputs.ctypes, expected.ctypes, COUNT)
            run_kernel(ptx, grid=COUNT // 256, block=256, args=[which, inputs, got], races=False)
            bits = f"u{got.itemsize}"
            # A CPU and a GPU give different NaNs.
            differs = (got.view(bits) != expected.view(bits)) & ~(
                np.isnan(got) & np.isnan(expected)
            )
        if differs.any():
            wrong[name] = [array[differs][0] for array in (inputs, got, expected)]
    assert len(operations) > 150
    assert wrong == {}
