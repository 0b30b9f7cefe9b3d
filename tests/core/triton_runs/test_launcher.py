"""Triton's own launcher, built against a driver that records, judges how arguments are packed."""

import ctypes
import os
import subprocess
import sys
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import pytest
import triton
from hypothesis import example, given
from hypothesis import strategies as st
from triton.backends.nvidia import driver as nvidia

from gputool_core.triton_runs.launcher import pack

SIZES = {"i1": 1, "i8": 1, "u8": 1, "i16": 2, "i32": 4, "u32": 4, "i64": 8, "u64": 8}
SIZES |= {"fp16": 2, "bf16": 2, "fp32": 4, "fp64": 8}
METADATA = SimpleNamespace(
    **dict.fromkeys(["global_scratch_size", "profile_scratch_size", "launch_pdl"], 0),
    **dict.fromkeys(["global_scratch_align", "profile_scratch_align", "num_ctas"], 1),
    launch_cooperative_grid=False,
    instrumentation_mode="",
)


def signature_of(kind):
    return {"x": kind, "BLOCK": "constexpr"}


@pytest.fixture(scope="module")
def tritons_packing(tmp_path_factory):
    folder = tmp_path_factory.mktemp("driver")
    library, source = (
        folder / "libcuda.so.1",
        Path(__file__).parents[2] / "data/recording_libcuda.c",
    )
    build = ["cc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", f"-I{nvidia.include_dirs[0]}"]
    subprocess.run([*build, source, "-o", library], check=True)
    # In a process of its own, since a library cannot be unloaded.
    settings = {"TRITON_LIBCUDA_PATH": str(folder), "LD_LIBRARY_PATH": str(folder)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, __file__], env=os.environ | settings, **pipes) as judge:

        def ask(kind, arguments):
            print(repr((kind, arguments)), file=judge.stdin, flush=True)
            return judge.stdout.readline().strip()

        yield ask


def outcome(action):
    try:
        return action().hex()
    except (TypeError, OverflowError) as error:
        return type(error).__name__


def serve():
    sys.setdlopenflags(os.RTLD_LAZY)  # The driver lacks most of what Triton links against.
    cuda = ctypes.CDLL("libcuda.so.1")
    with patch.object(nvidia.GPUDriver, "__init__", lambda _: None):
        triton.runtime.driver.set_active(nvidia.CudaDriver())
    launchers = {}

    def launch(kind, arguments):
        if kind not in launchers:
            source = SimpleNamespace(signature=signature_of(kind))
            launchers[kind] = nvidia.CudaLauncher(source, METADATA)
        ctypes.c_int.in_dll(cuda, "first_parameter_size").value = SIZES[kind]
        launchers[kind](1, 1, 1, 0, 0, (4, 1, 0), None, None, None, *arguments)
        return bytes((ctypes.c_ubyte * SIZES[kind]).in_dll(cuda, "first_parameter"))

    for line in sys.stdin:
        request = eval(line, {"inf": float("inf")})
        print(outcome(partial(launch, *request)), flush=True)  # noqa: T201


EDGES = [
    sign * 2**bits + step
    for bits in (7, 8, 15, 31, 32, 63, 64)
    for sign in (1, -1)
    for step in (-1, 0)
]
VALUES = (
    st.sampled_from([*EDGES, True, None, "1"]) | st.integers(-300, 300) | st.floats(allow_nan=False)
)


@pytest.mark.parametrize("kind", SIZES)
@given(value=VALUES)
@example(value=0.999)
@example(value=65520.0)
def test_a_scalar_has_tritons_bytes_or_its_error(tritons_packing, kind, value):
    expected = tritons_packing(kind, (value, 8))
    assert outcome(lambda: pack(signature_of(kind), (value, 8), ())[0]) == expected


@pytest.mark.parametrize("arguments", [(5,), (5, 8, 9)])
def test_constants_are_counted_as_triton_counts_them(tritons_packing, arguments):
    packed = outcome(lambda: pack(signature_of("i32"), arguments, ())[0])
    assert packed == tritons_packing("i32", arguments)


if __name__ == "__main__":
    serve()
