"""Finding ptxas, driving it, and doing without it."""

import os
import signal
import subprocess
import time
from pathlib import Path

import pytest

from support import DATA, SAMPLES
from support.command import COMMAND, environment, gputool, gputool_on_terminal
from support.ptx import function, hold, kernel, module, ptxas_figures, shared, use
from support.toolkit import CUDA_12_PTXAS, tool

FORMS = DATA / "ptx_forms"
SAMPLE = SAMPLES / "kernels.ptx"


def stand_in(folder, script="", version="13.0.88"):
    """A ptxas that runs `script` first, and then the real one."""
    path = folder / "bin" / "ptxas"
    path.parent.mkdir(parents=True)
    answer = f'[ "$1" = --version ] && echo "release, V{version}" && exit'
    path.write_text(f'#!/bin/sh\n{answer}\n{script}\nexec {tool("ptxas")} "$@"\n')
    path.chmod(0o755)
    return path


def hide(package, folder):
    """An empty package that comes first on the path hides the installed one, and its ptxas."""
    (folder / package).mkdir()
    (folder / package / "__init__.py").touch()
    return {"PYTHONPATH": str(folder)}


@pytest.fixture
def no_triton(tmp_path):
    return hide("triton", tmp_path)


@pytest.fixture
def no_ptxas(tmp_path, no_triton):
    return {"PATH": "", **hide("nvidia", tmp_path)}


def test_the_search_goes_option_path_cuda_home_wheel(tmp_path):
    given, on_path, in_home = (stand_in(tmp_path / n, version=f"{n}.0") for n in "123")
    home = {"CUDA_HOME": str(in_home.parents[1])}
    for args, env, version in [
        (["--ptxas", given], {"PATH": str(on_path.parent), **home}, "1.0"),
        ([], {"PATH": str(on_path.parent), **home}, "2.0"),
        ([], {"PATH": "", **home}, "3.0"),
        ([], {"PATH": ""}, "13.0.88"),
    ]:
        assert (
            gputool("occupancy", SAMPLE, "--json", *args, env=env).json["ptxas"]["version"]
            == version
        )


def test_each_module_gets_a_ptxas_that_knows_its_version_and_target(tmp_path):
    old = {"PATH": str(CUDA_12_PTXAS.parent)}
    modules = [("sm_70", "8.8"), ("sm_90", "8.8"), ("sm_90", "9.0"), ("sm_90", "9.3")]
    text = "".join(
        module(kernel(name=f"k{n}"), target=t, version=v) for n, (t, v) in enumerate(modules)
    )
    for env, majors in (({}, "12 13 13 13"), (old, "12 12 13 13")):
        rows = gputool("occupancy", "--json", stdin=text, env=env).json["kernels"]
        assert [row["ptxas"][:2] for row in rows] == majors.split()


def test_tritons_ptxas_is_the_last_resort(tmp_path, no_ptxas):
    stand_in(tmp_path / "triton" / "backends" / "nvidia", version="7.0")
    (tmp_path / "triton" / "__init__.py").write_text("raise SystemExit('it must not be imported')")
    assert gputool("occupancy", SAMPLE, "--json", env=no_ptxas).json["ptxas"]["version"] == "7.0"


def test_tritons_newer_ptxas_builds_what_the_others_do_not_know():
    text = module(kernel(), target="sm_107", version="9.4")
    assert (
        gputool("occupancy", "--json", stdin=text).json["kernels"][0]["registers_from"] == "ptxas"
    )


def test_a_baseline_is_compared_with_the_ptxas_that_made_it(tmp_path):
    path, gone = tmp_path / "b.json", stand_in(tmp_path, version="12.1.1")
    for ptxas, version, warns in ((CUDA_12_PTXAS, "12.9", False), (gone, "13.0", True)):
        gputool("occupancy", SAMPLE, "--ptxas", ptxas, "--save-baseline", path)
        outcome = gputool("occupancy", SAMPLE, "--baseline", path, "--json")
        assert outcome.json["ptxas"]["version"].startswith(version)
        assert ("which made the baseline, was not found" in outcome.err) == warns


def test_without_ptxas_auto_estimates_and_says_how_to_get_it(no_ptxas):
    outcome = gputool("occupancy", SAMPLE, "--json", env=no_ptxas)
    assert outcome.json["ptxas"] is None
    assert {row["registers_from"] for row in outcome.json["kernels"]} == {"estimate"}
    assert outcome.err.count("ptxas was not found") == 1
    assert gputool("occupancy", SAMPLE, "--registers-from", "ptxas", env=no_ptxas).status == 2


def test_flags_are_passed_and_named():
    text, flag = module(kernel(hold(100))), "-maxrregcount=32"
    answer = gputool("occupancy", "--ptxas-arg", flag, "--json", stdin=text).json
    assert answer["kernels"][0]["registers"] == ptxas_figures(text, flag)["k"][0] == 32
    assert answer["ptxas"]["arguments"] == [flag]
    assert f"ptxas 13.0.88 with {flag}" in gputool("occupancy", "--ptxas-arg", flag, stdin=text).out


def test_a_banner_cannot_pass_ptxas_options_that_touch_files(tmp_path):
    banner = f"Fatbin ptx code:\n====\nptxasOptions = -o {tmp_path}/written -maxrregcount=32\n\n"
    (row,) = gputool("occupancy", "--json", stdin=banner + module(kernel(hold(100)))).json[
        "kernels"
    ]
    assert row["registers"] == 32
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (module(kernel(), target="sm_107", version="9.4"), "cannot build for sm_107"),
        (module(kernel("frobnicate.b32 %r1;"), version="9.4"), "PTX 9.4 is newer"),
        (module(kernel("call (%r1), _optix_get_launch_index_x, ();")), "calls OptiX"),
        (module(".extern .func _optix_ignore();", kernel("call _optix_ignore;")), "calls OptiX"),
        ((FORMS / "63_address_size_32.ptx").read_text(), "32-bit"),
    ],
    ids=range(5),
)
def test_sound_ptx_that_ptxas_cannot_build_is_estimated_with_the_reason(text, reason, no_triton):
    outcome = gputool("occupancy", "--json", stdin=text, env=no_triton)
    assert (outcome.status, outcome.json["kernels"][0]["registers_from"]) == (0, "estimate")
    assert reason in outcome.err
    insisted = gputool("occupancy", "--registers-from", "ptxas", stdin=text, env=no_triton)
    assert insisted.status == 2
    assert reason in insisted.err


def test_invalid_ptx_is_an_error_with_ptxass_reason_and_the_files_own_line():
    text = "/* two\nlines */\n" + module(kernel()) + module(kernel("frobnicate.b32 %r1;"))
    outcome = gputool("occupancy", stdin=text)
    line = text.splitlines().index("frobnicate.b32 %r1;") + 1
    assert outcome.status == 2
    assert f"line {line}: ptxas 13.0.88 refuses it: Not a name of any known" in outcome.err


@pytest.mark.parametrize(
    ("args", "said"),
    [
        (["--ptxas", "/absent/ptxas"], "no program here"),
        (["--ptxas", "/bin/true"], "does not answer --version"),
        (["--ptxas-arg=--nonsense"], "nonsense"),
        (["--ptxas-arg=-arch=sm_90"], "choose the target with --arch"),
    ],
)
def test_a_wrong_ptxas_or_flag_is_an_error_and_not_a_silent_estimate(args, said):
    outcome = gputool("occupancy", SAMPLE, *args)
    assert outcome.status == 2
    assert said in outcome.err


def test_relocatable_code_keeps_the_memory_and_barriers_that_ptxas_leaves_to_the_linker():
    callee = function(shared("a", 64) + use("a", "outer") + "bar.sync 2;")
    rest = shared("outer", 100), callee, kernel("call f; call elsewhere;")
    linked = ptxas_figures(module(function(name="elsewhere"), *rest))["k"]
    outcome = gputool("occupancy", "--json", stdin=module(".extern .func elsewhere();", *rest))
    (row,) = outcome.json["kernels"]
    assert (row["static_smem"], row["barriers"]) == linked[1:]
    assert row["occupancy_is_upper_bound"]
    assert "elsewhere will come from the linker" in outcome.err


def test_a_slow_ptxas_is_stopped_at_the_time_limit(tmp_path):
    slow = stand_in(tmp_path, "sleep 600")
    outcome = gputool("occupancy", SAMPLE, "--ptxas", slow, "--ptxas-timeout", 1, "--json")
    assert outcome.json["kernels"][0]["registers_from"] == "estimate"
    assert "did not finish in 1 s" in outcome.err


@pytest.mark.parametrize(
    ("stop", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGHUP, 129)]
)
def test_an_interruption_leaves_no_process_or_file(tmp_path, stop, status):
    record, scratch = tmp_path / "pids", tmp_path / "scratch"
    scratch.mkdir()
    slow = stand_in(tmp_path, f"echo $$ >> {record}; exec sleep 600")
    process = subprocess.Popen(
        [*COMMAND, "occupancy", FORMS / "57_cuobjdump_modules.ptx", "--ptxas", slow],
        env=environment(TMPDIR=str(scratch)),
        preexec_fn=lambda: signal.signal(stop, signal.SIG_DFL),
    )
    while process.poll() is None and not (record.exists() and record.read_text()):
        time.sleep(0.02)
    process.send_signal(stop)
    assert process.wait(timeout=60) == status
    assert not [pid for pid in record.read_text().split() if Path("/proc", pid).exists()]
    assert not list(scratch.iterdir())


def test_modules_are_assembled_side_by_side(tmp_path):
    """Each run waits until as many have started as there are cores, up to two."""
    started, cores = tmp_path / "started", min(len(os.sched_getaffinity(0)), 2)
    wait = f"echo >> {started}; while [ $(wc -l < {started}) -lt {cores} ]; do sleep 0.02; done"
    args = ["--ptxas", stand_in(tmp_path, wait), "--ptxas-timeout", 60, "--registers-from", "ptxas"]
    assert gputool("occupancy", FORMS / "57_cuobjdump_modules.ptx", *args).status == 0


def test_slow_work_shows_progress_on_a_terminal_only(tmp_path):
    args = ["occupancy", SAMPLE, "--ptxas", stand_in(tmp_path, "sleep 1")]
    assert "Counting registers" in gputool_on_terminal(*args).out
    assert gputool(*args).err == ""
