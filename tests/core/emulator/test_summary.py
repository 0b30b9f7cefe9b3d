"""The findings that count, and the summary of many launches."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gputool_core.checks import Location, Status
from gputool_core.emulator.report.summary import Build, Summary
from gputool_core.emulator.report.suppressions import Policy, Suppression, read_suppressions
from gputool_core.emulator.report.waste import most_waste
from gputool_core.emulator.result import Finding, LineProfile, RunResult, SharedAccess
from gputool_core.errors import InputError
from gputool_core.inputs.files import Input
from support import DATA

STORED = DATA / "formats" / "suppressions_v1.toml"


def finding(kind="race", line=12, status=Status.FAILED, file="/w/src/k.cu", **fields):
    place = Location(file, line, 99)
    fields = {"subject": "histogram<8>", "places": (place,), "locations": (place,), **fields}
    return Finding(kind, status, "text", is_warning=status is Status.PASSED, **fields)


def launch(*findings, kernel="histogram<8>", **fields):
    return RunResult(kernel, "H100", (1, 1, 1), (32, 1, 1), True, findings, 10, **fields)


def read(text):
    return read_suppressions(Input("s.toml", text.encode))


@pytest.mark.parametrize(
    ("found", "entries"),
    [
        (finding(), (0,)),
        (finding(file=r"C:\w\src\k.cu"), (0,)),
        (finding(line=13), ()),
        (finding(file="/w/mysrc/k.cu"), ()),
        (finding(subject="scan"), ()),
        (finding("out-of-bounds"), ()),
        (finding("missing-fence", status=Status.PASSED), (1,)),
        (finding(chains=((Location("a/vendor.cuh", 40), Location("k.cu", 12)),)), (0, 2)),
        (finding("unsupported", 40, Status.UNDECIDED, "vendor.cuh"), ()),
        (finding("expect", 40, file="vendor.cuh"), ()),
    ],
)
def test_the_stored_file_waives_only_what_it_names(found, entries):
    verdict = Policy(suppressions=read_suppressions(Input(str(STORED)))).apply([found])
    assert verdict == (((), ((found, entries),)) if entries else ((found,), ()))


def test_a_file_saved_on_windows_reads_the_same():
    saved = STORED.read_text().replace("\n", "\r\n").encode("utf-16")
    assert read_suppressions(Input("s.toml", lambda: saved)) == read(STORED.read_text())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[[suppress]]\nkind = "race"', "suppress 1: it needs the key `reason`"),
        ('[[suppress]]\nkind = "race"\nreason = " "', "`reason` is empty"),
        ('[[suppress]]\nreason = "r"', "give a `kind`, a `kernel` or an `at`"),
        ('[[suppress]]\nreason = "r"\nkind = "race"\nat = ""', "leave none of them empty"),
        ('[[suppress]]\nreason = "r"\nkernal = "k"', "did you mean kernel?"),
        ('[[suppress]]\nreason = "r"\nkind = "races"', "did you mean race?"),
        ('[[suppress]]\nreason = "r"\nkind = "unsupported"', "cannot be suppressed"),
        ('[[suppress]]\nreason = "r"\nat = "k.cu"', "write a file and a line"),
        ('[[supress]]\nreason = "r"', "did you mean suppress?"),
        ('[suppress]\nreason = "r"', "expected `array`"),
        ("version = 2", "upgrade"),
        ("[[suppress]", "not valid TOML"),
    ],
)
def test_a_mistake_in_the_file_is_named(text, message):
    with pytest.raises(InputError) as raised:
        read(text)
    assert str(raised.value).startswith("s.toml")
    assert message in str(raised.value)


def test_strict_fails_a_warning_unless_it_is_waived():
    summary = Summary(Policy(True, (Suppression("r", at="k.cu:1"), Suppression("r", "trap"))))
    assert summary.add_launch(launch(finding(line=1, status=Status.PASSED))).passed
    assert not summary.add_launch(launch(finding(line=2, status=Status.PASSED))).passed
    assert (len(summary.suppressed), list(summary.unused_suppressions)) == (1, [2])


def test_waiving_what_stopped_a_launch_gives_no_pass():
    summary = Summary(Policy(suppressions=(Suppression("r", "deadlock"),)))
    (left,) = summary.add_launch(launch(finding("deadlock"), finished=False)).findings
    assert (left.kind, summary.exit_status()) == ("unfinished", 2)


@pytest.mark.parametrize(
    ("statuses", "launches", "program", "expected"),
    [
        ([Status.UNDECIDED, Status.FAILED], 1, 7, 1),
        ([Status.FAILED], 0, 0, 1),
        ([Status.UNDECIDED], 1, 7, 2),
        ([Status.PASSED], 1, 7, 7),
        ([], 0, 7, 7),
        ([], 0, 0, 2),
        ([Status.PASSED], 1, 0, 0),
    ],
)
def test_the_exit_status_of_a_program(statuses, launches, program, expected):
    summary = Summary()
    summary.add_findings(finding(status=status) for status in statuses)
    for _ in range(launches):
        summary.add_launch(launch())
    assert summary.exit_status(program) == expected


def numbered_launch(number):
    access = SharedAccess((0, None), 4, False, 1 + number % 5, 1)
    line = LineProfile(Location("k.cu", number % 2 + 1), number, 3, 1, 4, 2, access, 1, 2)
    kernel = f"k{number % 3}"
    return launch(
        *[finding(line=number % 4, count=number, subject=kernel)] * (number % 2),
        kernel=kernel,
        lines=(line,),
        coverage={("k.cu", 1): number, ("k.cu", 2): 0},
    )


def summary_of(numbers):
    summary = Summary()
    for n in numbers:
        build = Build("4 warps", (("N", "8"),), 32)
        summary.add_launch(numbered_launch(n), build, occupancy=1 / n, is_reused=n > 50)
    return summary


@given(st.lists(st.integers(1, 99), max_size=12), st.lists(st.integers(1, 99), max_size=12))
def test_a_childs_summary_merges_as_if_its_launches_were_the_parents(ours, theirs):
    merged, numbers = summary_of(ours), ours + theirs
    merged.merge(Summary.from_json(summary_of(theirs).to_json()))
    assert merged == summary_of(numbers)
    assert merged.launches == len(numbers)
    assert merged.coverage == ({"k.cu": {1: sum(numbers), 2: 0}} if numbers else {})
    assert sum(t.finding.count for t in merged.findings.values()) == sum(n % 2 * n for n in numbers)
    for kernel in merged.kernels.values():
        own = [n for n in numbers if kernel.name == f"k{n % 3}"]
        assert sum(line.instructions for line in kernel.lines.values()) == sum(own)
        assert (kernel.occupancy, kernel.reused_launches) == (
            1 / max(own),
            sum(n > 50 for n in own),
        )
        worst = kernel.most_conflicted
        assert (worst.worst_access.conflicts if worst else 0) == max(n % 5 for n in own)


def test_its_size_does_not_grow_with_the_launches():
    def size(count):
        summary = summary_of(range(1, count))
        copy = finding("out-of-bounds", places=(), locations=())
        summary.add_findings(replace(copy, message=f"at {n:#x}") for n in range(count))
        return len(summary.to_json())

    assert size(3000) < 1.05 * size(300)


def test_the_lines_that_waste_most_come_first_and_small_waste_is_left_out():
    def line(number, threads=3200, wavefronts=0, sectors=0, local=0):
        place = Location("k.cu", number)
        costs = wavefronts, min(wavefronts, 100), sectors, min(sectors, 400)
        return LineProfile(place, threads, *costs, None, 100, local)

    lines = [line(1, wavefronts=800), line(2, sectors=3200), line(3, 100), line(4, local=3200)]
    lines += [line(5, sectors=440), line(6, 2400), line(7, local=8)]
    summary = Summary()
    for kernel in ("a", "b"):
        summary.add_launch(launch(kernel=kernel, lines=tuple(lines[: 7 if kernel == "a" else 1])))
    assert [
        (w.line.location.line, w.cause, w.actual, w.ideal)
        for w in most_waste(summary.kernels.values())
    ] == [
        (2, "uncoalesced", 3200, 400),
        (1, "bank conflicts", 800, 100),
        (4, "local memory", 3200, 0),
        (3, "idle lanes", 3200, 100),
    ]
