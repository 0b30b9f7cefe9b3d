"""NVIDIA's tools, from the pinned wheels. One that is missing fails the test; it never skips."""

import re
import subprocess
import sysconfig
import tempfile
from pathlib import Path

CUDA = Path(sysconfig.get_path("purelib")) / "nvidia" / "cu13"
CUTLASS_INCLUDES = (
    CUDA.parents[1] / "cutlass_library" / "source" / "include",
    CUDA / "include" / "cccl",
)
CUDA_12_PTXAS = CUDA.parent / "cuda_nvcc" / "bin" / "ptxas"


def tool(name):
    path = CUDA / "bin" / name
    assert path.is_file(), f"{path} is missing; `make test` installs it"
    return path


def run_tool(name, *args, stdin=None):
    done = subprocess.run([tool(name), *map(str, args)], input=stdin, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return done


def portable_ptx(source, arch, *flags):
    """nvcc's PTX with line information, and only the name of each source file, not its path."""
    flags = ["-std=c++17", f"-arch={arch}", "-lineinfo", "-ptx", *flags]
    with tempfile.TemporaryDirectory() as folder:
        run_tool("nvcc", *flags, source, "-o", output := Path(folder, "kernel.ptx"))
        ptx = output.read_text()
    ptx = re.sub(r'(\.file\s+\d+\s+")[^"]*/', r"\1", ptx)
    return ptx.rstrip() + "\n"
