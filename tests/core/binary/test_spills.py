"""A cubin's spill records, against what `ptxas -v` printed as it wrote the cubin."""

import re
import subprocess

import pytest

from gputool_core.binary.cuda.cubin import Cubin
from gputool_core.binary.cuda.spills import spill_instructions
from gputool_core.resources import OccupancyFromPtx
from support import DATA
from support.binaries import BINARIES
from support.ptx import hold, kernel, module
from support.toolkit import CUDA_12_PTXAS, tool

FILES = [
    "corpus/shared.debug.sm_90a.ptx",
    "ptx_forms/42_recursion.ptx",
    "ptx_forms/43_local_stack.ptx",
]
TEXTS = [(DATA / name).read_text() for name in FILES] + [module(kernel(hold(60)))]


def found_and_true(text, ptxas, folder):
    """For each kernel, whether the cubin and ptxas say that it spills."""
    text, flag = re.sub(r"\.version 9.\d", ".version 8.8", text), "-maxrregcount=32"
    kernels = OccupancyFromPtx.parse(text, "ptxas", ptxas=ptxas, ptxas_args=[flag]).kernels
    command = [ptxas, f"-arch={kernels[0].arch}", flag, "-", "-o", folder / "k.cubin"]
    subprocess.run(command, input=text.encode(), check=True, capture_output=True)
    cubin = Cubin((folder / "k.cubin").read_bytes(), "k.cubin")
    counts = spill_instructions(cubin, cubin.kernels())
    return {(None if counts[k.name] is None else counts[k.name] > 0, k.spills) for k in kernels}


@pytest.mark.parametrize("ptxas", [tool("ptxas"), CUDA_12_PTXAS], ids=["13", "12"])
def test_a_cubin_agrees_with_ptxas_or_says_that_it_does_not_know(ptxas, tmp_path):
    pairs = [found_and_true(text, ptxas, tmp_path) for text in TEXTS]
    assert all(found in (true, None) for pair in pairs for found, true in pair)
    assert pairs[1:] == [{(None, True)}, {(False, False)}, {(True, True)}]


def test_an_old_cubin_shows_only_that_a_kernel_with_no_stack_does_not_spill():
    cubin = Cubin((BINARIES / "c118.90.cubin").read_bytes(), "old")
    counts = spill_instructions(cubin, cubin.kernels())
    assert (counts["smem4096"], counts["stacky"]) == (0, None)
