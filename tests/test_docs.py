"""The manual's examples run, and show what the commands print."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support import ROOT, SAMPLES
from support.command import environment

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def pages_with(language):
    return [pytest.param(page, id=page.name) for page in PAGES if blocks(page, language)]


@pytest.fixture
def run(tmp_path):
    shutil.copytree(SAMPLES, tmp_path / "samples")
    env = environment()
    env["PATH"] = f"{Path(sys.executable).parent}:{env['PATH']}"
    options = {"cwd": tmp_path, "env": env, "text": True, "timeout": 300}
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return lambda *command: subprocess.run(command, **options, **streams)


@pytest.mark.parametrize("page", pages_with("console"))
def test_transcripts_are_true(page, run):
    """`...` stands for any text, and line breaks may differ."""
    transcripts = "".join(blocks(page, "console"))
    for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", transcripts, re.MULTILINE):
        printed = " ".join(run("sh", "-c", command).stdout.split())
        pieces = (re.escape(" ".join(piece.split())) for piece in shown.split("..."))
        assert re.fullmatch(".*".join(pieces), printed), f"{command}\n{printed}"


@pytest.mark.parametrize("page", pages_with("python"))
def test_python_examples_run(page, run):
    """A page's examples may build on each other."""
    done = run(sys.executable, "-c", "\n".join(blocks(page, "python")))
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)(?:#([^)]*))?\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings}
