"""Ordinary CUDA kernels give NumPy's results, and each faulty twin its finding at its line."""

import json

import ml_dtypes
import numpy as np
import pytest

from gputool_core.emulator import run_kernel
from support import DATA
from support.cuda_kernels import ptx_of

pytestmark = pytest.mark.usefixtures("tier")

FOLDER = DATA / "emulator" / "checked"
CASES = json.loads((FOLDER / "cases.json").read_text())
BUILDS = {
    "values": ("values.cu", "--jump-table-density=50"),
    "threads": ("threads.cu",),
    "pairs": ("pairs.cu",),
    "pairs_faulty": ("pairs.cu", "-DFAULTY"),
    "debug": ("debug.cu", "-G"),
}


def cases(are_faulty):
    chosen = [case for case in CASES if bool(case["error"]) == are_faulty]
    return pytest.mark.parametrize("case", chosen, ids=[case["name"] for case in chosen])


def launch(case, **options):
    arrays = dict(np.load(FOLDER / case["data"]))

    def argument(given):
        if "scalar" in given:
            return np.dtype(given["dtype"]).type(given["scalar"])
        return bytes.fromhex(given["bytes"]) if "bytes" in given else arrays.get(given.get("array"))

    source, *flags = BUILDS[case["build"]]
    shape = {name: case[name] for name in ("grid", "block", "dynamic_smem")}
    args = list(map(argument, case["args"]))
    ptx = ptx_of(FOLDER / source, *flags)
    return run_kernel(ptx, case["kernel"], **shape, args=args, **options), arrays


@cases(are_faulty=False)
def test_a_correct_kernel_gives_its_results_under_any_schedule(case):
    for seed in range(5):
        result, arrays = launch(case, seed=seed, races=seed != 4, cpu_threads=1 + seed % 2)
        assert result.passed, result.findings
        for want in case["want"]:
            got, expected = arrays[want["array"]], arrays[want["equals"]]
            if "as" in want:
                got, expected = (
                    side.view(getattr(ml_dtypes, want["as"])).astype("f8")
                    for side in (got, expected)
                )
            if "rtol" in want:
                np.testing.assert_allclose(got, expected, want["rtol"], want.get("atol", 0))
            else:
                np.testing.assert_array_equal(got, expected)


@cases(are_faulty=True)
def test_a_fault_is_found_at_its_line_under_any_schedule(case):
    for seed in range(5):
        result, _ = launch(case, seed=seed)
        found = [f for f in result.findings if f.failed and f.kind in case["error"]["kinds"]]
        assert found, result.findings
        lines = {place.line for finding in found for place in finding.locations}
        assert lines & set(case["error"].get("lines", lines))


@cases(are_faulty=True)
def test_a_seed_always_gives_the_same_run_on_any_number_of_cores(case):
    (first, arrays), (second, others) = (launch(case, seed=3, cpu_threads=n) for n in (1, 2))
    assert first == second
    assert all(arrays[name].tobytes() == others[name].tobytes() for name in arrays)
