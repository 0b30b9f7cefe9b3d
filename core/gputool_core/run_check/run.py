"""Runs one launch under one or several schedules, and applies the gates and the policy."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from gputool_core.checks import Status, overall_status
from gputool_core.emulator import UnsupportedError, run_kernel
from gputool_core.emulator.report import gates
from gputool_core.emulator.report.summary import Summary, finding_key
from gputool_core.emulator.report.suppressions import Policy
from gputool_core.emulator.result import Finding, RunResult
from gputool_core.errors import RuleError
from gputool_core.progress import Progress
from gputool_core.ptx.syntax import Function, PtxModule
from gputool_core.quantities import counted
from gputool_core.resources.ptxas.acceptance import PtxasCheck
from gputool_core.run_check.arguments import Arguments
from gputool_core.run_check.parameters import check_types, uses_of

_ARGUMENT = re.compile(r"argument [0-9.]+")


@dataclass(frozen=True, kw_only=True)
class RunRequest:
    """What to run and how to judge it.

    Attributes:
        settings: `run_kernel`'s keywords, apart from the arguments, the symbols and the seed.
        args, symbols, expect: As the command takes them.
        seeds: One for each schedule.
    """

    settings: Mapping[str, Any]
    args: Sequence[str] = ()
    symbols: Sequence[str] = ()
    expect: Sequence[str] = ()
    tolerance: gates.Tolerance = gates.Tolerance()
    max_conflicts: int | None = None
    seeds: range = range(1)
    policy: Policy = Policy()


class RunOutcome(NamedTuple):
    """The first schedule's arrays, figures and output, with the findings of all that count."""

    result: RunResult
    summary: Summary
    arguments: Arguments
    schedules: int  # That were run.
    unwritten_bytes: Mapping[str, int]  # By the array's name.
    warnings: Sequence[str]
    was_cut_short: bool  # By a limit, or by what is not emulated.


class PreparedRun:
    """Creating one reads and checks every input, so that outputs can be checked before it runs."""

    def __init__(self, module: PtxModule, kernel: Function, request: RunRequest) -> None:
        self._module, self._kernel, self._request = module, kernel, request
        self.arguments = Arguments(request.args, request.symbols)
        self._expected = [self.arguments.expectation(t, request.tolerance) for t in request.expect]
        if self.arguments.arrays and len(request.args) == len(kernel.parameters):
            check_types(self.arguments.given, uses_of(module, kernel))

    def run(self, ptxas: PtxasCheck, progress: Progress) -> RunOutcome:
        """Raises PtxError if ptxas refuses the kernel, even if the launch is wrong too."""
        try:
            results = self._run_schedules(ptxas, progress)
        except RuleError:
            ptxas.wait()
            raise
        doubt = ptxas.wait()
        first, summary = next(iter(results.values())), Summary(self._request.policy)
        result = summary.add_launch(_merged(results))
        return RunOutcome(
            result,
            summary,
            self.arguments,
            len(results),
            self.arguments.unwritten_bytes(first) if first.finished else {},
            [f"it is not known whether ptxas accepts this PTX: {doubt}"] if doubt else [],
            _is_cut_short(first),
        )

    def _run_schedules(self, ptxas: PtxasCheck, progress: Progress) -> dict[int, RunResult]:
        request, results = self._request, dict[int, RunResult]()

        def report(done: int, total: int) -> None:
            ptxas.poll()
            progress(len(results) * total + done, len(request.seeds) * total)

        for seed in request.seeds:
            arguments = Arguments(request.args, request.symbols) if results else self.arguments
            result = self._launch(arguments, seed, report)
            checks = self._gates(result, arguments)
            if results and result.finished and results[request.seeds[0]].finished:
                checks += self._differences(arguments, seed)
            checks = [replace(check, subject=result.kernel) for check in checks]
            results[seed] = replace(result, findings=(*result.findings, *checks))
            if _is_cut_short(result):
                break
        return results

    def _launch(self, arguments: Arguments, seed: int, progress: Progress) -> RunResult:
        try:
            return run_kernel(
                [self._module],
                self._kernel.name,
                args=arguments.values,
                symbols=arguments.symbols,
                seed=seed,
                progress=progress,
                **self._request.settings,
            )
        except UnsupportedError as error:
            return error.result

    def _gates(self, result: RunResult, arguments: Arguments) -> list[Finding]:
        request, unwritten = self._request, arguments.unwritten_bytes(result)
        checks = [
            gates.check_values(
                f"argument {name}",
                arguments.arrays[name],
                expected,
                request.tolerance,
                unwritten.get(name, 0),
            )
            for name, expected in ([] if _is_cut_short(result) else self._expected)
        ]
        if request.max_conflicts is not None:
            checks += gates.check_conflicts(result, request.max_conflicts)
        return checks

    def _differences(self, arguments: Arguments, seed: int) -> list[Finding]:
        findings, first_seed = [], self._request.seeds[0]
        for name, array in arguments.arrays.items():
            found = gates.difference(array, self.arguments.arrays[name], self._request.tolerance)
            if found:
                example = (
                    f"Seeds {first_seed} and {seed} differ in {counted(found.values, 'value')}; "
                    f"the first, at {found.first}, is {found.expected} or {found.actual}."
                )
                message = f"the values of argument {name} depend on the schedule"
                kind = "schedule-dependent"
                findings.append(
                    Finding(kind, Status.PASSED, message, details=(example,), is_warning=True)
                )
        return findings


def _is_cut_short(result: RunResult) -> bool:
    return any(finding.status is Status.UNDECIDED for finding in result.findings)


def _merged(results: Mapping[int, RunResult]) -> RunResult:
    """Each finding once. One that the first schedule lacks says which seed shows it."""
    first, *others = results.values()
    findings, known = list(first.findings), set(map(_identity, first.findings))
    coverage = dict(first.coverage)
    for seed, result in list(results.items())[1:]:
        for finding in result.findings:
            if _identity(finding) not in known:
                known.add(_identity(finding))
                is_named = finding.kind == "schedule-dependent"
                details = (*finding.details, *[f"Found with seed {seed}."] * (not is_named))
                findings.append(replace(finding, details=details))
        for line, threads in result.coverage.items():
            coverage[line] = coverage.get(line, 0) + threads
    if overall_status(f for f in findings if f.kind == "expect") is Status.FAILED and others:
        findings = [finding for finding in findings if finding.severity != "note"]
    return replace(
        first,
        findings=tuple(findings),
        coverage=coverage,
        finished=all(result.finished for result in results.values()),
        unconfirmed=tuple(sorted({note for r in results.values() for note in r.unconfirmed})),
    )


def _identity(finding: Finding) -> tuple[str, str | None]:
    """A gate's finding has no place, and is told from others by the argument that it names."""
    named = _ARGUMENT.search(finding.message) if not finding.places else None
    return finding_key(finding), named and named[0]
