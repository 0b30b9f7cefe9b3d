import json
import random
import re

import pytest

from gputool_core.arch import Arch
from gputool_core.errors import InputError
from gputool_core.inputs.formats import Format, detect_format
from gputool_core.resources.build_log import read_build_logs
from gputool_core.text import decode_text
from support import DATA

FOLDER = DATA / "ptxas_logs"
EXPECTED = json.loads((FOLDER / "expected.json").read_text())
LOGS = {name: decode_text((FOLDER / name).read_bytes()) for name in EXPECTED}
PREFIXES = {
    "github": lambda n, line: f"build\tCompile\t2026-03-01T12:00:{n % 60:02}.{n:07}Z {line}",
    "buildkit": lambda n, line: f"#12 {n * 0.37:.3f} {line}",
    "jenkins": lambda n, line: f"[{n // 60:02}:{n % 60:02}:00] {line}",
    "pip": lambda n, line: f"  {line}",
    "make": lambda n, line: f"[{n:3}%] {line}",
    "numbered": lambda n, line: f"{n}: {line}",
    "colour": lambda n, line: "\x1b[1m" + line.replace("info", "\x1b[0m\x1b[32minfo\x1b[0m"),
    "chatter": lambda n, line: f"a.cu({n}): warning #177-D: unused\n{line}",
}


def figures(text, assumed=None):
    assert detect_format(text.encode()) is Format.LOG
    return [
        (k.name, str(k.arch), k.registers, k.static_smem, k.barriers, k.stack, k.spill_stores)
        for k in (variant.code for variant in read_build_logs({"log": text}, assumed).variants)
    ]


@pytest.mark.parametrize("name", LOGS)
def test_logs_give_the_recorded_figures(name):
    assert figures(LOGS[name]) == [
        (
            *(k[key] for key in ("name", "arch", "registers", "static_shared_bytes")),
            *(
                k["barriers"],
                k["stack_bytes"],
                k["spill_store_bytes"] + k["callee_spill_store_bytes"],
            ),
        )
        for k in EXPECTED[name]["kernels"]
    ]


@pytest.mark.parametrize("name", LOGS)
@pytest.mark.parametrize("tool", PREFIXES)
def test_what_a_build_tool_adds_to_each_line_changes_nothing(name, tool):
    lines = LOGS[name].splitlines()
    assert figures("\n".join(map(PREFIXES[tool], range(len(lines)), lines))) == figures(LOGS[name])


def test_runs_that_are_mixed_with_nothing_to_tell_them_apart_are_refused():
    with pytest.raises(InputError, match="line 10: the lines of ptxas are out of order"):
        figures(re.sub(r"(?m)^\d>", "", LOGS["msbuild_parallel.log"]))


def test_a_log_cut_before_a_kernels_figures_is_refused():
    with pytest.raises(InputError, match="ends before the figures of roomy"):
        figures(LOGS["spills.log"].partition("Used 96")[0])


def test_what_a_filtered_log_lacks_is_unknown():
    kept = [line for line in LOGS["spills.log"].splitlines() if re.search("Compiling|Used", line)]
    assert {row[-2:] for row in figures("\n".join(kept))} == {(None, None)}


def test_spills_of_a_separately_compiled_callee_make_a_callers_unknown():
    text = LOGS["separate_compilation.log"].replace("0 stack,", "16 stack,")
    head, _, tail = text.rpartition("0 bytes spill stores")
    assert figures(f"{head}8 bytes spill stores{tail}")[0][-2:] == (16, None)


def test_nvlink_alone_needs_to_be_told_the_architecture():
    text = "\n".join(re.findall("nvlink.*", LOGS["separate_compilation.log"]))
    with pytest.raises(InputError, match="give one"):
        figures(text)
    assert figures(text, Arch(90))[0][1:4] == ("sm_90", 246, 1024)


@pytest.mark.parametrize("name", LOGS)
def test_a_damaged_log_is_read_or_refused_and_both_happen(name):
    rng, outcomes = random.Random(name), set()
    for _ in range(300):
        words = re.findall(r"\w+|\W", LOGS[name])
        for _ in range(rng.randint(1, 6)):
            place = rng.randrange(len(words))
            words[place : place + rng.randint(0, 30)] = rng.choices(words, k=rng.randint(0, 2))
        try:
            outcomes.add(
                "read" if read_build_logs({"log": "".join(words)}, None).variants else "empty"
            )
        except InputError:
            outcomes.add("refused")
    assert outcomes >= {"read", "refused"}
