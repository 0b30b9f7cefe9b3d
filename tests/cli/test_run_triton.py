import json
from pathlib import Path

import pytest

from support.command import gputool

SAMPLE = Path(__file__).parents[2] / "samples" / "triton_add.py"
MENDED = SAMPLE.read_text().replace("total)  #", "total, mask=mask)  #")


def test_the_sample_fails_at_its_line_and_the_report_has_the_launch(tmp_path):
    words = ("run-triton", "--arch", "A100", "--report", tmp_path / "r.json", SAMPLE)
    outcome = gputool(*words, has_traceback=True)
    assert outcome.status == 1
    assert "KernelError: triton_add.py:18: out-of-bounds" in outcome.err
    assert "triton_add.py:18  tl.store(out + offsets, total)" in outcome.out
    (launch,) = json.loads((tmp_path / "r.json").read_text())["launches"]
    assert (launch["kernel"], launch["passed"], launch["grid"]) == ("add", False, [4, 1, 1])
    assert launch["findings"][0]["line"] == 18


def test_a_module_gets_its_own_arguments_and_decides_the_status(tmp_path):
    ending = "import sys; print(sys.argv[1:], __name__); sys.exit(7)"
    (tmp_path / "mended.py").write_text(MENDED + ending)
    outcome = gputool("run-triton", "--seed", 1, "-m", "mended", "--seed", "-x", cwd=tmp_path)
    assert outcome.status == 7
    assert outcome.out.startswith("['--seed', '-x'] __main__\n")
    assert outcome.out.split("\nadd (")[1].split("\n")[0].split()[-3:] == ["100%", "0", "none"]


PARENT = """
import multiprocessing, os, runpy, subprocess, sys

def attempt(script):
    try:
        runpy.run_path(script)
    except Exception:
        pass

if __name__ == "__main__":
    print(sys.modules["sitecustomize"].__file__, "triton" in sys.modules, flush=True)
    subprocess.run([sys.executable, "mended.py"], check=True)
    attempt("mended.py")
    child = multiprocessing.get_context("fork").Process(target=attempt, args=[sys.argv[1]])
    child.start()
    child.join()
    os.abort()
"""


def test_an_error_that_a_child_catches_counts_even_if_the_program_crashes(tmp_path):
    for name, text in {"mended": MENDED, "parent": PARENT, "sitecustomize": ""}.items():
        (tmp_path / f"{name}.py").write_text(text)
    words = ("run-triton", "--sarif", "k.sarif", "parent.py", SAMPLE)
    outcome = gputool(*words, cwd=tmp_path, env={"PYTHONPATH": str(tmp_path)})
    assert outcome.out.startswith(f"{tmp_path}/sitecustomize.py False\n")
    assert (outcome.status, "1 error in 3 launches" in outcome.out) == (1, True)
    (result,) = json.loads((tmp_path / "k.sarif").read_text())["runs"][0]["results"]
    assert result["locations"][0]["physicalLocation"]["region"]["startLine"] == 18


def test_a_suppressed_error_does_not_raise_in_the_program(tmp_path):
    racy = MENDED.replace("out + offsets, total", "out + offsets % 256, total").rpartition("np.")[0]
    (tmp_path / "racy.py").write_text(racy)
    (tmp_path / "s.toml").write_text('[[suppress]]\nkind = "race"\nreason = "Any one will do"')
    outcome = gputool("run-triton", "--suppress", "s.toml", "racy.py", cwd=tmp_path)
    assert (outcome.status, "1 finding suppressed" in outcome.out) == (0, True)


def test_a_program_that_launches_nothing_does_not_pass():
    outcome = gputool("run-triton", "-m", "this")
    assert (outcome.status, "none was checked" in outcome.err) == (2, True)


@pytest.mark.parametrize(
    ("words", "settings", "message"),
    [
        (["absent.py"], {}, "there is no script absent.py"),
        (["--arhc", "H100", SAMPLE], {}, "no such option: --arhc"),
        (["--report", SAMPLE.with_name("kernels.ptx"), SAMPLE], {}, "is not a report"),
        ([SAMPLE], {"TRITON_INTERPRET": "1"}, "TRITON_INTERPRET is set"),
    ],
)
def test_wrong_usage_is_refused_before_the_program_runs(words, settings, message):
    outcome = gputool("run-triton", *words, env=settings)
    assert (outcome.status, outcome.out) == (2, "")
    assert message in outcome.err
