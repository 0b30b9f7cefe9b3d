"""Builds the programs of tests/data/cuda_runs, and runs them with the server in this process."""

import re
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from gputool_core.cuda_runs.run import run_command
from gputool_core.cuda_runs.session import new_session
from gputool_core.cuda_runs.stand_ins.build import stand_in_folder
from support import ROOT
from support.toolkit import CUDA, run_tool

SOURCES = ROOT / "tests" / "data" / "cuda_runs"
_FOLDER = TemporaryDirectory()


@cache
def built(name, *flags):
    """As by a build that is a step of its own, with the manual's flags."""
    program = Path(_FOLDER.name, f"{Path(name).stem}{len(flags)}-{abs(hash(flags))}")
    usual = ["-w", "-std=c++17", "-cudart", "shared", "-lineinfo", "-Xcompiler", "-g1"]
    libraries = ["-L", stand_in_folder(13), "-L", CUDA / "lib", "-lcuda", "-lcublas"]
    run_tool("nvcc", *usual, *(flags or ["-arch=sm_90"]), SOURCES / name, *libraries, "-o", program)
    return program


def cases_in(name):
    """Each case's name, and the number of the line in it that ends in `// here`, if one does."""
    cases = {}
    for number, line in enumerate((SOURCES / name).read_text().splitlines(), 1):
        if found := re.match(r"CASE\((\w+)\)", line):
            cases[case := found[1]] = None
        elif line.endswith("// here") and cases:
            cases[case] = number
    return cases


def run(*command, **settings):
    """The command's status, and the session."""
    session = new_session(**{"timeout": 60} | settings)
    return run_command(list(map(str, command)), session), session


def findings_of(session):
    return [tally.finding for tally in session.summary.findings.values()]
