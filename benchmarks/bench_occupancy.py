"""`gputool occupancy`: start-up against an empty typer command."""

import os
import sys
import sysconfig
from pathlib import Path

from harness import GPUTOOL, ROOT, Report, command, median_seconds

EMPTY_TYPER_COMMAND = """
import typer
app = typer.Typer(rich_markup_mode=None)
@app.command()
def empty(count: int = 1) -> None: ...
app()
"""
PTXAS = Path(sysconfig.get_path("purelib"), "nvidia", "cu13", "bin", "ptxas")
SMALL_FILE = ROOT / "tests" / "data" / "ptx_forms" / "01_baseline.ptx"
SAMPLE = ROOT / "samples" / "kernels.ptx"


def main():
    report = Report("occupancy: whole command, against an empty typer command")
    occupancy = [*GPUTOOL, "occupancy", "--ptxas", PTXAS]
    estimate = ["--registers-from", "estimate"]
    # An installed package has its bytecode compiled.
    env = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    runs = {
        "empty": [sys.executable, "-c", EMPTY_TYPER_COMMAND],
        "one small kernel, with ptxas": [*occupancy, SMALL_FILE],
        "one small kernel, with ptxas, --json": [*occupancy, SMALL_FILE, "--json"],
        "one small kernel, estimated": [*occupancy, SMALL_FILE, *estimate],
        "four kernels (21 kB), estimated": [*occupancy, SAMPLE, *estimate],
        "calculator": [*GPUTOOL, "occupancy", "--arch", "H100", "--registers", 64],
    }
    seconds = median_seconds({name: command(*run, env=env) for name, run in runs.items()}, 21)
    empty = seconds.pop("empty")
    for name, time in seconds.items():
        detail = f"{time * 1e3:.0f} ms against {empty * 1e3:.0f} ms"
        report.figure(name, time / empty, at_most=1.6, detail=detail)
    report.finish()


if __name__ == "__main__":
    main()
