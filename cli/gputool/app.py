"""Registers the commands, and is the one place where errors become exit statuses."""

import atexit
import gc
import os
import signal
import sys
from collections.abc import Iterable
from importlib import import_module
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from gputool import commands
from gputool.terminal.options import as_flag
from gputool.terminal.output import prepare_streams, report_error
from gputool.terminal.status import ExitStatus
from gputool_core import __version__
from gputool_core.errors import GputoolError, RuleError, options_spelled_by

# `commands/foo_bar.py` is the command `foo-bar`: a function `foo_bar` and a tuple EXAMPLES.
COMMANDS = tuple(
    sorted(path.stem.replace("_", "-") for path in Path(commands.__file__).parent.glob("[a-z]*.py"))
)

EXIT_STATUSES = (
    "Exit status: 0 fine; 1 the answer is no; 2 wrong usage or unreadable input; "
    "70 a bug in gputool."
)

_OBJECTS_BETWEEN_COLLECTIONS = 100_000

# Ways out that only the command line has, by the rule that was broken.
_HINTS = {"unknown-device": "`gputool occupancy --list-devices` lists them all"}


def _show_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"gputool {__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Answer a GPU kernel engineer's questions without a GPU."""


def _examples(lines: Iterable[str]) -> str:
    # \b keeps the help formatter from rewrapping the paragraph.
    return "\b\nExamples:\n" + "\n".join(f"  {line}" for line in lines)


def build_app(names: Iterable[str] = COMMANDS) -> typer.Typer:
    app = typer.Typer(
        rich_markup_mode=None,  # Otherwise help loses [bracketed] text.
        pretty_exceptions_enable=False,
        no_args_is_help=True,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    first_examples = []
    for name in names:
        python_name = name.replace("-", "_")
        module = import_module(f"gputool.commands.{python_name}")
        settings = getattr(module, "CONTEXT_SETTINGS", None)
        register = app.command(name, epilog=_examples(module.EXAMPLES), context_settings=settings)
        register(getattr(module, python_name))
        first_examples.append(module.EXAMPLES[0])
    app.callback(epilog=f"{_examples(first_examples)}\n\n{EXIT_STATUSES}")(_root)
    return app


@options_spelled_by(as_flag)
def run(arguments: list[str]) -> int:
    """Run one command line and return its exit status."""
    # Building a command costs start-up time, so build only the one asked for.
    asked_for = [name for name in COMMANDS if [name] == arguments[:1]]
    try:
        app = build_app(asked_for or COMMANDS)
        status = app(arguments or ["--help"], prog_name="gputool", standalone_mode=False)
        sys.stdout.flush()
        return int(status or ExitStatus.FINE)
    except typer.TyperException as error:
        help_line = " ".join(["gputool", *asked_for, "--help"])
        report_error(f"{error.format_message()}\nSee `{help_line}`.")
        return ExitStatus.BAD_INPUT
    except GputoolError as error:
        hint = _HINTS.get(error.rule) if isinstance(error, RuleError) else None
        report_error(f"{error}; {hint}" if hint else str(error))
        return ExitStatus.BAD_INPUT
    except (KeyboardInterrupt, typer.Abort):
        return ExitStatus.INTERRUPTED
    except MemoryError:
        report_error("out of memory; try a smaller input")
        return ExitStatus.BAD_INPUT
    except Exception as error:
        if os.environ.get("GPUTOOL_TRACEBACK"):
            raise
        report_error(
            f"this is a bug in gputool {__version__}: {type(error).__name__}: {error}\n"
            "Please report it, with the traceback that GPUTOOL_TRACEBACK=1 prints."
        )
        return ExitStatus.BUG


def _unwind(number: int, _: object) -> NoReturn:
    """Leave as for Ctrl-C, so that child processes and draft files are cleaned up."""
    signal.signal(number, signal.SIG_IGN)  # A closing terminal and its shell each send a SIGHUP.
    sys.exit(128 + number)  # What a shell reports for a program that the signal ended.


def main() -> NoReturn:
    if sys.argv[1:2] != ["run-triton"]:  # That one shares the process with the user's program.
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)  # Imports make many, and no garbage.
        atexit.register(gc.freeze)  # Spares the last collection.
    prepare_streams()
    for number in signal.Signals:  # Windows has no SIGHUP, and nohup has it ignored.
        if number.name in ("SIGTERM", "SIGHUP") and signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _unwind)
    sys.exit(run(sys.argv[1:]))
