"""The kernel cache, in real processes, on a copy of the package that a test may edit."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import gputool_core
from gputool_core.jit import kernel
from support.ring import Child

CALLER = """
from gputool_core.callee import increment
from gputool_core.jit import kernel

@kernel
def answer(number):
    return increment(number)
"""
CALLEE = """
from gputool_core.jit import subroutine

@subroutine
def increment(number):
    return number + 1
"""
SCRIPT = "from gputool_core.caller import answer; print(answer({}), len(answer.stats.cache_hits))"


@pytest.fixture
def package(tmp_path):
    package = tmp_path / "gputool_core"
    package.mkdir()
    for name in ("__init__.py", "disk_cache.py", "errors.py", "files.py"):
        shutil.copy(Path(gputool_core.__file__).with_name(name), package)
    shutil.copytree(Path(gputool_core.__file__).with_name("jit"), package / "jit")
    (package / "caller.py").write_text(CALLER)
    (package / "callee.py").write_text(CALLEE)
    return package


def start(package, number=1, home="home"):
    kept = {name: value for name, value in os.environ.items() if "CACHE" not in name}
    return subprocess.Popen(
        [sys.executable, "-B", "-c", SCRIPT.format(number)],
        cwd=package.parent,
        env={**kept, "HOME": str(package.parent / home)},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def result_and_hits(process):
    return process.communicate()[0].split()


def test_cold_processes_share_a_cache_that_never_goes_stale(package):
    home = package.parent / "home"
    home.mkdir()
    cold = [start(package, number) for number in (1, 1.5)]
    assert list(map(result_and_hits, cold)) == [["2", "0"], ["2.5", "0"]]
    assert result_and_hits(start(package, 1.5)) == ["2.5", "1"]

    cached = [path for path in home.rglob("*") if path.is_file()]
    assert len(cached) == 2
    for path in cached:
        path.write_bytes(path.read_bytes()[:-100])
    assert result_and_hits(start(package)) == ["2", "0"]

    (package / "callee.py").write_text(CALLEE.replace("+ 1", "+ 2"))
    assert result_and_hits(start(package)) == ["3", "0"]


def test_with_no_home_it_caches_in_the_install_or_else_not_at_all(package):
    blocked = package / "__pycache__"
    blocked.touch()  # A file in the folder's place stops even root.
    assert result_and_hits(start(package)) == ["2", "0"]
    blocked.unlink()
    assert [result_and_hits(start(package)) for _ in range(2)] == [["2", "0"], ["2", "1"]]
    assert not (package.parent / "home").exists()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_inside_llvms_callback_is_neither_lost_nor_spoils_the_kernel(number, tmp_path):
    def signal_in_the_callback(frame, *_):
        if frame.f_code.co_name == "_raw_object_cache_notify":
            sys.settrace(None)
            signal.raise_signal(number)

    def compile_under_fire():
        signal.signal(number, signal.default_int_handler)
        os.environ["NUMBA_CACHE_DIR"] = str(tmp_path)
        function = kernel(lambda word: word + 1)
        sys.settrace(signal_in_the_callback)
        with pytest.raises(KeyboardInterrupt):
            function(1)
        assert (len(function.signatures), function(1)) == (1, 2)
        assert signal.getsignal(number) is signal.default_int_handler

    with Child(compile_under_fire) as child:
        assert child.wait() == 0
