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


def test_an_error_that_the_program_catches_still_fails(tmp_path):
    script = f"import runpy\ntry: runpy.run_path({str(SAMPLE)!r})\nexcept Exception: pass"
    (tmp_path / "catch.py").write_text(script)
    assert gputool("run-triton", tmp_path / "catch.py").status == 1


def test_a_program_that_launches_nothing_is_warned_of():
    outcome = gputool("run-triton", "-m", "this")
    assert (outcome.status, "none was checked" in outcome.err) == (0, True)


@pytest.mark.parametrize(
    ("words", "settings", "message"),
    [
        (["absent.py"], {}, "there is no script absent.py"),
        (["--arhc", "H100", SAMPLE], {}, "no such option: --arhc"),
        (["--report", SAMPLE, SAMPLE], {}, "is not a report of run-triton"),
        ([SAMPLE], {"TRITON_INTERPRET": "1"}, "TRITON_INTERPRET is set"),
    ],
)
def test_wrong_usage_is_refused_before_the_program_runs(words, settings, message):
    outcome = gputool("run-triton", *words, env=settings)
    assert (outcome.status, outcome.out) == (2, "")
    assert message in outcome.err
