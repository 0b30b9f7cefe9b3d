"""How the summary of many launches is shown and written."""

import json

import pytest

from gputool.terminal.options import Format
from gputool.views.report import show_report
from gputool.views.run.files import ReportFiles
from gputool.views.run.summary import summary_report
from gputool_core.checks import Location, Status
from gputool_core.emulator.report.summary import Build, Summary
from gputool_core.emulator.result import Finding, RunResult
from gputool_core.errors import OutputError
from support.pages import Page
from support.sarif import place_of, sarif_results


@pytest.fixture
def summary():
    summary, place = Summary(), (Location("k.cu", 7),)
    race = Finding("race", Status.FAILED, "text", subject="add", places=place, locations=place)
    for n in range(5):
        coverage = {("k.cu", 7): 32, ("k.cu", 5): 0}
        result = RunResult(
            "add", "H100", (1,), (32,), True, (race,) * (n < 3), 9, coverage=coverage
        )
        build = Build("4 warps", (("M", "1"), ("N", str(n // 4))), 24)
        summary.add_launch(result, build, occupancy=0.5, is_reused=n == 1)
    summary.add_findings([Finding("out-of-bounds", Status.FAILED, "a copy is too long")])
    return summary


def test_each_finding_shows_once_and_each_build_has_a_row(summary, capsys):
    assert show_report(summary_report(summary), Format.TABLE) == 1
    shown = " ".join(capsys.readouterr().out.split())
    assert shown.count("race: text In 3 launches of add.") == 1
    assert "add (4 warps, N=0) 4 1 24 50% 1 error add (4 warps, N=1) 1 24 50% none" in shown
    assert "Failed: 2 errors in 5 launches." in shown


def test_the_files(summary, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for _ in range(2):  # Each may replace its like.
        files = ReportFiles(report="r.json", sarif="s.sarif", coverage="c.info")
        files.write(summary, summary_report(summary, "app.py"))
    lcov = "TN: SF:k.cu DA:5,0 DA:7,160 LF:2 LH:1 end_of_record"
    assert (tmp_path / "c.info").read_text().splitlines() == lcov.split()
    results = sarif_results((tmp_path / "s.sarif").read_text())
    assert list(map(place_of, results)) == [("k.cu", 7), ("app.py", 1)]
    report = json.loads((tmp_path / "r.json").read_text())
    assert [(f["count"], f["launches"]) for f in report["findings"]] == [(3, 3), (1, 0)]
    for wrong in ({"coverage": "r.json"}, {"sarif": "no/s"}, {"sarif": "x", "report": "./x"}):
        with pytest.raises(OutputError):
            ReportFiles(**wrong)


def test_a_chain_of_calls_is_shown_without_its_long_run_of_library_headers(capsys):
    headers = [Location(f"/cuda/include/h{n}.h", n) for n in range(1, 7)]
    chain = (*headers, place := Location("k.cu", 2), Location("k.cu", 30))
    fields = {"places": (place,), "locations": (place,), "chains": (chain,)}
    summary = Summary()
    summary.add_findings([Finding("trap", Status.FAILED, "text", **fields)])
    report = summary_report(summary)
    show_report(report, Format.TABLE)
    shown = " ".join(capsys.readouterr().out.split())
    assert (
        "at k.cu:2 from k.cu:30 into h6.h:6 into ... 4 more calls in libraries into h1.h:1" in shown
    )
    (stack,) = sarif_results(report.sarif())[0]["stacks"]
    frames = [frame["location"]["physicalLocation"] for frame in stack["frames"]]
    assert [frame["region"]["startLine"] for frame in frames] == [1, 6, 2, 30]
    assert len(report.json()["findings"][0]["chains"][0]) == 8


def test_the_page_of_many_launches_marks_what_never_ran(summary, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "k.cu").write_text("".join(f"statement {n};\n" for n in range(1, 100)))
    summary.add_launch(RunResult("<img src=x>", "H100", (1,), (1,), True, (), 1))
    ReportFiles(html="p.html").write(summary, summary_report(summary))
    page = Page((tmp_path / "p.html").read_text())
    assert ("img" in page.tags, "<img src=x>" in page.text) == (False, True)
    assert {row: mark for row, mark in page.ids.items() if mark} == {
        "f0-5": "unrun",
        "f0-7": "found",
    }
    assert ("statement 10;" in page.text, "statement 11;" in page.text) == (True, False)
    ReportFiles(html="p.html").write(Summary(), summary_report(Summary()))
    assert "Passed" not in (tmp_path / "p.html").read_text()
