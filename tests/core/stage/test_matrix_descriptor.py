"""Matrix descriptors, judged by CuTe's own layout types, compiled for the host."""

import subprocess
from collections import defaultdict

import numpy as np
import pytest

from gputool_core.devices import find_device
from gputool_core.stage import StageMemoryConfig
from gputool_core.stage.matrix_descriptor import byte_address
from gputool_core.stage.placement import Placement
from gputool_core.stage_bench.descriptors import OperandDescriptor
from gputool_core.stage_bench.elements import Elements
from support import DATA
from support.toolkit import CUDA, CUTLASS_INCLUDES

ROWS, K_BYTES = 128, 256
DEVICES = {"wgmma": find_device("H100"), "tcgen05": find_device("B200")}
TYPES = {1: "e4m3", 2: "f16", 4: "tf32"}


def cute_layouts(program):
    """For each layout, each MMA's descriptor, its start and its elements' addresses."""
    includes = [f"-I{folder}" for folder in (*CUTLASS_INCLUDES, CUDA / "include")]
    source = DATA / "cute" / "matrix_descriptors.cpp"
    subprocess.run(["g++", "-std=c++17", "-w", *includes, source, "-o", program], check=True)
    layouts = defaultdict(list)
    for line in subprocess.check_output([program], text=True).splitlines():
        if not line.startswith("ERROR"):
            instruction, size, is_mn_major, swizzle, is_k_first, *numbers = line.split()
            descriptor, start, *addresses = map(int, numbers)
            key = instruction, int(size), is_mn_major == "1", swizzle, is_k_first == "1"
            layouts[key].append((descriptor, start, np.reshape(addresses, (ROWS, -1))))
    return layouts


def read_through(descriptor, size, is_mn_major):
    read = np.vectorize(byte_address, excluded={0, 1})
    rows, k = np.indices((ROWS, 32 // size))
    return read(descriptor, is_mn_major, *((k, rows * size) if is_mn_major else (rows, k * size)))


def bench_descriptor(instruction, size, is_mn_major, swizzle):
    tile = (16 // size, 8) if is_mn_major else (8, 16 // size)
    layout = "col" if is_mn_major else "row"
    config = StageMemoryConfig((ROWS, K_BYTES // size), tile, swizzle=swizzle, matrix_layout=layout)
    placement = Placement(config, "tma", size)
    return OperandDescriptor("left", placement, Elements(TYPES[size]), DEVICES[instruction])


def test_cute_agrees_on_every_major_and_swizzle(tmp_path):
    """One test, so that the program is compiled once however the tests are shared out."""
    layouts = cute_layouts(tmp_path / "descriptors")
    assert len({(key[0], *key[2:4]) for key in layouts}) == 2 * 2 * 4 + 1
    for key, steps in layouts.items():
        _, size, is_mn_major, _, is_k_first = key
        for descriptor, start, addresses in steps:
            ours = read_through(descriptor + (start >> 4), size, is_mn_major)
            assert np.array_equal(ours, addresses), key
        if is_k_first == is_mn_major:
            printed = bench_descriptor(*key[:4])
            assert printed.problem is None, key
            assert [(printed.encode(), start) for start in printed.k_starts] == [
                step[:2] for step in steps
            ], key


@pytest.mark.parametrize(
    ("instruction", "size", "swizzle", "words"),
    [
        ("wgmma", 1, "128B", "only 16-bit types MN-major"),
        ("tcgen05", 4, "128B", "needs the 128B_atom32"),
        ("tcgen05", 2, "128B_atom32", "only for MN-major tf32"),
    ],
)
def test_an_mn_major_operand_that_the_instruction_lacks_has_none(instruction, size, swizzle, words):
    assert words in bench_descriptor(instruction, size, True, swizzle).problem
