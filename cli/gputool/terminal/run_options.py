"""The options that `run`, `run-triton` and `run-cuda` share."""

from typing import TYPE_CHECKING, Annotated

import typer

from gputool.terminal.options import Text, amount_option, count_option, text_option

if TYPE_CHECKING:
    from gputool_core.emulator.report.suppressions import Policy

NoRaces = Annotated[bool, typer.Option("--no-races", help="Do not look for races.")]
Seed = Annotated[int | None, count_option("Picks the schedule. Default: 0.", lowest=0)]
Timeout = Annotated[
    float | None, amount_option("SECONDS", "Exit 2 if a launch takes longer. Default: 600.")
]
Strict = Annotated[bool, typer.Option("--strict", help="Warnings fail too.")]
Suppress = Annotated[Text, text_option("FILE.toml", "Waive the findings that it lists.")]
Coverage = Annotated[Text, text_option("FILE", "Write the lines that ran, in lcov's format.")]
Html = Annotated[Text, text_option("FILE", "Write the findings, counts and source as one page.")]
Sarif = Annotated[Text, text_option("FILE", "Write the findings as SARIF.")]


def read_policy(strict: bool, suppress: Text) -> "Policy":
    from gputool_core.emulator.report.suppressions import Policy, read_suppressions
    from gputool_core.inputs.files import Input

    return Policy(strict, read_suppressions(Input(suppress)) if suppress else ())
