"""`pytest --gputool`, on a suite that was written for a GPU."""

import subprocess
import sys
from xml.etree import ElementTree

import pytest

from support.command import environment

CONFTEST = "import torch\nHAS_GPU = torch.cuda.is_available()\n"
SUITE = """
import os, subprocess, sys, time
import pytest, torch, triton, triton.language as tl
from conftest import HAS_GPU

pytestmark = pytest.mark.skipif(not HAS_GPU, reason="needs a GPU")

@triton.jit
def fill(x):
    tl.store(x + tl.arange(0, 128), 1.0)

@triton.jit
def count(x):
    for _ in range(1 << 30):
        tl.atomic_add(x, 1.0)

def launch(size, kernel=fill):
    kernel[(1,)](torch.zeros(size, device="cuda"))

def test_right():
    launch(128)

def test_idle():
    assert torch.ones(1, device="cuda").is_cuda

def test_wrong():
    launch(100)

@pytest.mark.xfail
def test_expected_to_fail():
    launch(100)

def test_caught():
    with pytest.raises(Exception):
        launch(100)

def test_child():
    subprocess.run([sys.executable, "-c", "import test_gpu; test_gpu.launch(100)"])

def test_graph():
    try:
        torch.cuda.CUDAGraph()
    except RuntimeError:
        pytest.skip("no graphs")

def test_endless():
    launch(1, count)

def test_after_it():
    launch(256)
"""


@pytest.fixture
def run(tmp_path):
    (tmp_path / "conftest.py").write_text(CONFTEST)
    (tmp_path / "test_gpu.py").write_text(SUITE)

    def run_pytest(*words):
        command = [sys.executable, "-m", "pytest", "--junitxml=tests.xml", *words]
        done = subprocess.run(
            command, cwd=tmp_path, env=environment(), capture_output=True, text=True
        )
        return done.returncode, done.stdout + done.stderr

    return run_pytest


def failures(folder):
    tests = ElementTree.parse(folder / "tests.xml").iter("testcase")
    return {test.get("name"): "".join(test.itertext()) for test in tests if len(test)}


def test_each_finding_fails_its_own_test_in_a_worker(run, tmp_path):
    words = ("--gputool", "A100", "--gputool-sarif", "k.sarif", "-v", "-n1", "-k", "not endless")
    status, output = run(*words)
    found = failures(tmp_path)
    assert "a CUDA graph is not emulated" in found.pop("test_graph")
    assert set(found) == {"test_wrong", "test_expected_to_fail", "test_caught", "test_child"}
    assert all("test_gpu.py:10: out-of-bounds" in text for text in found.values())
    assert found["test_wrong"].endswith("test_gpu.py:10: KernelError")
    assert "6 launches on an emulated A100" in output
    assert "2 tests passed with every launch checked." in output
    assert "1 test passed and launched no kernel:\n  test_gpu.py::test_idle" in output
    assert "1 test stopped, not emulated:\n  test_gpu.py::test_graph" in output
    assert (status, "out-of-bounds" in (tmp_path / "k.sarif").read_text()) == (1, True)


def test_a_test_that_runs_out_of_time_is_undecided_and_the_rest_go_on(run):
    status, output = run("--gputool=H100", "--gputool-timeout=4", "-k", "endless or after_it")
    assert "raise --gputool-timeout" in output
    assert "1 test stopped, out of time or memory:\n  test_gpu.py::test_endless" in output
    assert (status, "1 failed, 1 passed" in output) == (2, True)


def test_a_session_with_no_launch_does_not_pass(run):
    status, output = run("--gputool=H100", "-k", "idle")
    assert (status, "no kernel was launched" in output) == (2, True)


def test_an_unknown_gpu_is_a_usage_error(run):
    status, output = run("--gputool=H1000")
    assert (status, "Traceback" in output) == (pytest.ExitCode.USAGE_ERROR, False)
    assert "H1000" in output


def test_the_plugin_is_idle_unless_asked_for(run, tmp_path):
    check = "import sys\ndef test_light(): assert not {'numba', 'triton'} & set(sys.modules)"
    (tmp_path / "test_light.py").write_text(check)
    status, output = run("--noconftest", "test_light.py")
    assert (status, "gputool-" in output, "emulated" in output) == (0, True, False)


SHARING = """
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
import torch
from test_gpu import fill

def filled(x, on_host):
    fill[(1,)](x)
    return x + 1, on_host

def test_shared():
    x = torch.zeros(128, device="cuda")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        y, on_host = pool.submit(filled, x, torch.ones(1)).result()
    assert ((x + y).sum(), y.is_cuda, on_host.is_cuda) == (384, True, False)
"""


def test_a_tensor_that_goes_to_another_process_stays_on_the_gpu(run, tmp_path):
    (tmp_path / "test_sharing.py").write_text(SHARING)
    status, output = run("--gputool=H100", "test_sharing.py")
    assert (status, "1 test passed with every launch checked" in output) == (0, True), output
