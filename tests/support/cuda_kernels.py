"""CUDA source for the emulator's tests, compiled by the pinned nvcc."""

import tempfile
from functools import cache
from pathlib import Path

from support import DATA
from support.toolkit import CUDA, run_tool

_HEADERS = ("-I", CUDA / "include" / "cccl", "-include", DATA / "emulator" / "builtins.cuh")


@cache
def ptx_of(source, *flags, arch="sm_80"):
    """`source` is a path, or text, which findings then call k.cu."""
    with tempfile.TemporaryDirectory() as folder:
        if isinstance(source, str):
            (path := Path(folder, "k.cu")).write_text(source)
        else:
            path = source
        options = [f"-arch={arch}", *_HEADERS, *flags]
        lines = [] if "-G" in flags else ["-lineinfo"]
        return run_tool("nvcc", "-ptx", *options, *lines, path, "-o", "-").stdout.decode()


def line_of(source, text):
    (number,) = (n for n, line in enumerate(source.splitlines(), 1) if text in line)
    return number


def summary(result):
    """Each finding's severity, kind and source lines."""
    return [
        (f.severity, f.kind, *sorted(place.line for place in f.places)) for f in result.findings
    ]
