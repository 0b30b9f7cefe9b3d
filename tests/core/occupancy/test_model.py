import csv
import json
import pickle
import random
import subprocess
from dataclasses import replace

import numpy as np
import pytest

from gputool_core.devices import ARCHITECTURES, find_device
from gputool_core.errors import RuleError
from gputool_core.occupancy import compute_occupancy
from gputool_core.occupancy.model import Launch
from gputool_core.occupancy.search import best_block
from support import DATA
from support.toolkit import CUDA

FOLDER = DATA / "occupancy"
DEVICES = json.loads((FOLDER / "devices.json").read_text())["devices"]
READINGS = list(csv.DictReader((FOLDER / "hardware_readings.csv").read_text().splitlines()))
DEVICE_FIELDS = (
    *("major", "minor", "max_threads_per_sm", "regs_per_block", "regs_per_sm", "smem_per_block"),
    *("smem_per_sm", "smem_per_block_optin", "smem_reserved_per_block"),
)


@pytest.fixture(scope="module")
def calculator(tmp_path_factory):
    program = tmp_path_factory.mktemp("calculator") / "calculator"
    build = ["g++", "-O1", "-I", CUDA / "include", FOLDER / "calculator.cpp", "-o", program]
    subprocess.run(build, check=True)

    def ask(arch, cases):
        device = [DEVICES[arch][field] for field in DEVICE_FIELDS]
        lines = "".join(" ".join(map(str, [*device, *case])) + "\n" for case in cases)
        done = subprocess.run([program], input=lines, capture_output=True, text=True, check=True)
        return [list(map(int, line.split())) for line in done.stdout.splitlines()]

    return ask


def case_near_an_edge(rng, device):
    nudge = rng.choice([-1, 0, 0, 1])
    block = max(1, 32 * rng.choice([1, 2, 4, 8, rng.randint(1, 33)]) + rng.choice([0, 0, nudge]))
    registers = min(255, max(0, 8 * rng.choice([0, 2, 4, rng.randint(1, 32)]) + nudge))
    share = rng.choice(device["smem_configs"]) // rng.choice([1, 2, 3, rng.randint(1, 33)])
    edges = [0, device["smem_per_block"], share // 128 * 128 - device["smem_reserved_per_block"]]
    smem = max(0, rng.choice([*edges, edges[-1]]) + nudge)
    static = rng.randint(0, min(smem, device["smem_per_block"]))
    barriers = rng.choice([0, 1, rng.randint(0, 16)])
    carveout = rng.choice([-1, rng.randint(0, 100)])
    return block, registers, static, smem - static, barriers, carveout, int(rng.random() < 0.8)


@pytest.mark.parametrize("arch", DEVICES)
def test_every_limit_and_the_best_block_equal_nvidias_calculator(calculator, arch):
    rng = random.Random(arch)
    cases = [case_near_an_edge(rng, DEVICES[arch]) for _ in range(600)]
    for case, answer in zip(cases, calculator(arch, cases), strict=True):
        *numbers, carveout, opt_in = case
        status, blocks, _, *limits, _, _, best = answer
        arguments = (*numbers, None if carveout < 0 else carveout, bool(opt_in))
        ours = compute_occupancy(arch, *arguments)
        assert (status, ours.active_blocks) == (0, blocks), case
        assert [-1 if each is None else each for each in ours.limits.values()] == limits, case
        assert best_block(Launch(find_device(arch), *arguments)) == best, case


@pytest.mark.parametrize("row", READINGS, ids=lambda row: f"{row['gpu']}-{row['registers']}")
def test_blocks_equal_readings_from_real_gpus(row):
    result = compute_occupancy(
        row["compute_capability"],
        block_size=int(row["block_size"]),
        registers=int(row["registers"]),
        static_smem=int(row["static_shared_bytes"] or 0),
        dynamic_smem=int(row["dynamic_shared_bytes"] or 0),
    )
    assert result.active_blocks == int(row["blocks_per_sm"])
    assert result.active_warps == int(row["warps_per_sm"])
    assert result.limits["registers"] == int(row["limit_registers"])


def test_the_architectures_are_those_of_the_sourced_table():
    assert list(ARCHITECTURES) == list(DEVICES)
    for name, device in ARCHITECTURES.items():
        fields = [field for field in DEVICES[name] if hasattr(device, field)]
        assert len(fields) == 14
        ours = json.loads(json.dumps({field: getattr(device, field) for field in fields}))
        assert ours == {field: DEVICES[name][field] for field in fields}


def test_every_limit_that_binds_is_named():
    result = compute_occupancy("sm_80", block_size=64, registers=32)
    assert result.limiters == ("warps", "registers", "blocks")
    assert result.occupancy == 1


def test_256_registers_cannot_launch_although_the_calculator_allows_them():
    assert compute_occupancy("sm_90", block_size=32, registers=256).active_blocks == 0


def test_a_custom_device_is_modelled_by_its_own_figures():
    half = replace(find_device("A100"), regs_per_sm=32768)
    assert compute_occupancy(half, block_size=256, registers=64).active_blocks == 2


def test_a_result_can_be_pickled_and_hashed():
    result = compute_occupancy("sm_90", 256, 64, carveout=-1)
    assert {pickle.loads(pickle.dumps(result))} == {compute_occupancy("sm_90", 256, 64)}


def test_narrow_numpy_integers_do_not_overflow():
    result = compute_occupancy("sm_90", np.int16(1024), np.uint8(64))
    assert result == compute_occupancy("sm_90", 1024, 64)


@pytest.mark.parametrize(
    "wrong",
    [
        {"block_size": 0},
        {"block_size": 1.5},
        {"registers": -1},
        {"static_smem": -1},
        {"dynamic_smem": "48K"},
        {"barriers": 17},
        {"carveout": 101},
    ],
)
def test_numbers_that_describe_no_launch_are_refused_by_name(wrong):
    with pytest.raises(RuleError, match=next(iter(wrong))):
        compute_occupancy("sm_90", **{"block_size": 32, "registers": 32, **wrong})
