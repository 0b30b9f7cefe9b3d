"""The rules that all commands share."""

import csv
import io
import os
import re
import subprocess
import sys

import pytest
import typer

from gputool import app
from gputool.terminal.options import as_flag, parse_size
from gputool_core import __version__
from support import ROOT, SAMPLES
from support.command import COMMAND, environment, gputool, gputool_on_terminal


def test_version():
    assert gputool("--version").out == f"gputool {__version__}\n"


@pytest.mark.parametrize("name", app.COMMANDS)
def test_help_is_plain_and_has_examples(name):
    text = gputool(name, "--help", env={"GITHUB_ACTIONS": "true"}).out
    assert f"gputool {name} " in text.partition("Examples:")[2]
    assert "\x1b" not in text


@pytest.mark.parametrize(
    ("words", "offered"),
    [("gputool occ", "occupancy"), ("gputool occupancy --arch RTX409", "RTX4090")],
)
def test_the_shell_completes_commands_and_devices(words, offered):
    request = {"COMP_WORDS": words, "COMP_CWORD": str(len(words.split()) - 1)}
    assert gputool(env={"_GPUTOOL_COMPLETE": "complete_bash", **request}).out.split() == [offered]


@pytest.mark.parametrize("args", [["--help"], ["occupancy", SAMPLES / "kernels.ptx"]])
@pytest.mark.parametrize("method", ["ptxas", "estimate"])
def test_light_commands_import_neither_numpy_nor_numba(args, method):
    args = [*args, "--registers-from", method] if len(args) > 1 else args
    outcome = gputool(*args, env={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in outcome.err.splitlines()}
    assert "typer" in imported
    assert not imported & {"numpy", "numba"}


def test_wrong_usage_is_exit_2_in_two_plain_lines():
    outcome = gputool("occupancy", "--blok", "1", env={"GITHUB_ACTIONS": "true"})
    assert (outcome.status, outcome.out) == (2, "")
    assert outcome.err.count("\n") == 2
    assert "--block" in outcome.err


def test_on_a_terminal_it_gives_an_example_instead_of_waiting():
    outcome = gputool_on_terminal("occupancy")
    assert outcome.status == 2
    assert "| gputool occupancy" in outcome.out


def test_a_closed_pipe_ends_it_silently():
    reader, writer = os.pipe()
    os.close(reader)
    command = [*COMMAND, "occupancy", "--list-devices"]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, env=environment())
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


def test_a_bug_is_exit_70_without_a_traceback(monkeypatch, capsys):
    monkeypatch.setattr(app, "build_app", lambda names: 1 // 0)
    monkeypatch.setattr(sys, "stdin", None)
    assert app.run(["occupancy"]) == 70
    assert "a bug in gputool" in capsys.readouterr().err


@pytest.mark.parametrize("text", ["49152", "0xc000", "48K", "48KB", "48KiB", "48 kib", "0.046875M"])
def test_sizes_are_1024_based(text):
    assert parse_size(text) == 49152


@pytest.mark.parametrize("text", ["", "-1", "48X", "1.5", "4,096", "0x1.8K", "٤٨"])
def test_other_sizes_are_refused(text):
    with pytest.raises(typer.BadParameter):
        parse_size(text)


@pytest.mark.parametrize(
    ("words", "column", "value"),
    [
        ("tma-check --dtype f16 --dims 100,8 --box 64,8", "rule", "stride-alignment"),
        ("stage-bench --gemm 64x64x64 --swizzle none --max-conflicts 0", "stage_shape", "64x64"),
        ("ringbuf-stress --messages 100 --min-rate 1e15", "received", "100"),
    ],
)
def test_a_failure_shows_in_every_format(words, column, value):
    table, as_json, markdown, as_csv = outcomes = [
        gputool(*words.split(), "--format", name) for name in ("table", "json", "markdown", "csv")
    ]
    assert {(outcome.status, outcome.err[:7]) for outcome in outcomes} == {(1, "error: ")}
    assert as_json.json["schema"] == 1
    assert next(csv.DictReader(io.StringIO(as_csv.out)))[column] == value
    assert "| --- |" in markdown.out
    assert not re.search(r"`\w+=", table.out + table.err + as_json.out)


def test_every_option_that_the_library_names_is_a_flag():
    commands = typer.main.get_command(app.build_app()).commands.values()
    flags = {flag for command in commands for param in command.params for flag in param.opts}
    source = "".join(path.read_text() for path in (ROOT / "core").rglob("*.py"))
    named = {as_flag(name, "") for name in re.findall(r"\boption\(['\"](\w+)", source)}
    assert "--min-rate" in named
    assert named <= flags
