"""Compilers' output and awkward forms, against the figures that ptxas printed for them."""

import csv
import json
import statistics
import zlib
from dataclasses import asdict

import pytest

from gputool_core.errors import GputoolError
from gputool_core.resources import OccupancyFromPtx
from support import DATA
from support.toolkit import tool

FORMS = json.loads((DATA / "ptx_forms" / "expected.json").read_text())
TRUTH = {}
for row in csv.DictReader((DATA / "corpus" / "truth.csv").read_text().splitlines()):
    TRUTH.setdefault(row["file"], {})[row["kernel"]] = row
OPTIMISED = [name for name in TRUTH if ".debug." not in name]
DROPPED_TARGETS = ("46_legacy_1_4.ptx", "47_old_target.ptx")
SOUND_FORMS = [name for name in FORMS if FORMS[name]["kernels"] and "preprocessor" not in name]


def parse(path, method):
    return OccupancyFromPtx.parse(path.read_bytes(), method, ptxas=tool("ptxas")).kernels


@pytest.mark.parametrize("name", SOUND_FORMS)
def test_every_form_is_read_exactly_without_ptxas(name):
    kernels = parse(DATA / "ptx_forms" / name, "estimate")
    for kernel, want in zip(kernels, FORMS[name]["kernels"], strict=True):
        bounds = {key: value for key, value in asdict(kernel.bounds).items() if value}
        assert json.loads(json.dumps(bounds)) == want["launch_bounds"]
        assert kernel.name == want["name"]
        assert kernel.static_smem == want["static_shared_bytes"]
        assert kernel.barriers == want["barriers"]
        assert kernel.uses_dynamic_smem == want["uses_dynamic_shared"]
        assert kernel.spill_stores is None


@pytest.mark.parametrize("name", [name for name in SOUND_FORMS if name not in DROPPED_TARGETS])
def test_every_form_reaches_ptxas(name):
    kernels = parse(DATA / "ptx_forms" / name, "ptxas")
    for kernel, want in zip(kernels, FORMS[name]["kernels"], strict=True):
        assert (kernel.name, str(kernel.arch)) == (want["name"], want["arch"])
        assert kernel.registers == want["registers"]
        assert kernel.static_smem == want["static_shared_bytes"]
        assert kernel.spill_stores == want["spill_store_bytes"] + want["callee_spill_store_bytes"]


@pytest.mark.parametrize(
    "name", ["45_no_entry", "50_preprocessor", "61_truncated", "62_headerless"]
)
def test_forms_with_no_answer_are_refused(name):
    with pytest.raises(GputoolError):
        parse(DATA / "ptx_forms" / f"{name}.ptx", "estimate")


@pytest.mark.parametrize("name", TRUTH)
def test_ptxas_figures_equal_the_recorded_ones(name):
    kernels = parse(DATA / "corpus" / name, "ptxas")
    assert {k.name: [k.registers, k.static_smem, k.barriers] for k in kernels} == {
        kernel: [int(row[key]) for key in ("regs", "static_smem", "barriers")]
        for kernel, row in TRUTH[name].items()
    }


def test_the_text_gives_memory_and_barriers_exactly_and_registers_nearly():
    errors = []
    for name in OPTIMISED:
        for kernel in parse(DATA / "corpus" / name, "estimate"):
            row = TRUTH[name][kernel.name]
            assert (kernel.static_smem, kernel.barriers) == (
                int(row["static_smem"]),
                int(row["barriers"]),
            )
            errors.append(abs(kernel.registers / int(row["regs"]) - 1))
    assert len(errors) > 100
    assert statistics.median(errors) <= 0.15


def test_the_estimates_counts_do_not_change_unnoticed():
    kernels = (each for name in OPTIMISED for each in parse(DATA / "corpus" / name, "estimate"))
    checksum = zlib.crc32(bytes(kernel.registers for kernel in kernels))
    assert checksum == 2764552130


def test_a_separately_compiled_functions_spills_go_to_its_callers_only():
    kernels = {k.name: k for k in parse(DATA / "corpus" / "shared.debug.sm_90a.ptx", "ptxas")}
    assert kernels["callee_smem_twice"].spill_stores == 12
    assert kernels["callee_smem"].spill_stores == kernels["module_a"].spill_stores == 0
