"""Which findings count: the suppression file, and `strict`. docs/findings.md describes it."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from difflib import get_close_matches
from fnmatch import fnmatchcase
from pathlib import PureWindowsPath
from typing import NamedTuple

import msgspec

from gputool_core.checks import Location, Status, overall_status
from gputool_core.emulator.report.kinds import KINDS, NEVER_SUPPRESSED
from gputool_core.emulator.result import Finding
from gputool_core.errors import InputError, option
from gputool_core.inputs.files import Input
from gputool_core.quantities import either
from gputool_core.schemas import convert
from gputool_core.text import check_version, decode_toml

SUPPRESSIONS_VERSION = 1

_PLACE = re.compile(r"(.+):([1-9][0-9]{0,8})")


class Suppression(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """One `[[suppress]]`. A finding must match each field that is given."""

    reason: str
    kind: str | None = None
    kernel: str | None = None
    at: str | None = None

    def matches(self, finding: Finding) -> bool:
        name = finding.subject or ""
        places = [*finding.places, *finding.locations, *(p for c in finding.chains for p in c)]
        return (
            self.kind in (None, finding.kind)
            and (self.kernel is None or self.kernel == name or fnmatchcase(name, self.kernel))
            and (self.at is None or any(_is_at(place, self.at) for place in places))
        )

    def __str__(self) -> str:
        fields = {"kind": self.kind, "kernel": self.kernel, "at": self.at}
        return ", ".join(f"{name} {value}" for name, value in fields.items() if value)


class _SuppressionFile(msgspec.Struct, forbid_unknown_fields=True):
    suppress: tuple[Suppression, ...] = ()


class Waiver(NamedTuple):
    finding: Finding
    entries: tuple[int, ...]  # Those of the policy's suppressions that match it, from 0.


class Verdict(NamedTuple):
    findings: tuple[Finding, ...]  # Those that count.
    waivers: tuple[Waiver, ...]


@dataclass(frozen=True, slots=True)
class Policy:
    """Turns what was found into what counts. msgspec can encode it for a child process."""

    strict: bool = False
    suppressions: tuple[Suppression, ...] = ()

    def apply(self, findings: Iterable[Finding], *, finished: bool = True) -> Verdict:
        """Waive the findings that an entry matches, and under `strict` make warnings errors.

        A launch that has not `finished` is undecided even if what stopped it is waived.
        """
        kept, waivers = [], []
        for finding in findings:
            if entries := self._entries_for(finding):
                waivers.append(Waiver(finding, entries))
            else:
                kept.append(_as_error(finding) if self.strict and finding.is_warning else finding)
        errors = [waiver.finding for waiver in waivers if waiver.finding.failed]
        if errors and not finished and overall_status(kept) is Status.PASSED:
            kept.append(_stopped_by(errors[-1]))
        return Verdict(tuple(kept), tuple(waivers))

    def _entries_for(self, finding: Finding) -> tuple[int, ...]:
        if finding.status is Status.UNDECIDED or finding.kind in NEVER_SUPPRESSED:
            return ()
        return tuple(n for n, entry in enumerate(self.suppressions) if entry.matches(finding))


def read_suppressions(file: Input) -> tuple[Suppression, ...]:
    """Return the file's entries in order. Raises InputError, naming the entry at fault."""
    document = decode_toml(file.read(), file.name)
    check_version(document.pop("version", SUPPRESSIONS_VERSION), SUPPRESSIONS_VERSION, file.name)
    entries = convert(document, _SuppressionFile, file.name).suppress
    for number, entry in enumerate(entries, 1):
        if mistake := _mistake_in(entry):
            raise InputError(mistake, f"{file.name}, suppress {number}")
    return entries


def _mistake_in(entry: Suppression) -> str | None:
    if not entry.reason.strip():
        return "`reason` is empty; say why the finding is acceptable"
    if "" in (entry.kind, entry.kernel, entry.at) or not str(entry):
        return "give a `kind`, a `kernel` or an `at`, and leave none of them empty"
    if entry.at and not _PLACE.fullmatch(entry.at):
        return f"`at` is {entry.at!r:.60}; write a file and a line, as in k.cu:12"
    if entry.kind in NEVER_SUPPRESSED:
        return f"a finding of kind {entry.kind} cannot be suppressed"
    if entry.kind and entry.kind not in KINDS:
        kinds = [kind for kind in KINDS if kind not in NEVER_SUPPRESSED]
        nearest = get_close_matches(entry.kind, kinds, n=1)
        way_out = f"did you mean {nearest[0]}?" if nearest else f"use {either(kinds)}"
        return f"`kind` is {entry.kind!r:.40}; {way_out}"
    return None


def _is_at(place: Location, at: str) -> bool:
    """`src/k.cu:12` is line 12 of any file whose path ends in those two parts."""
    file, _, line = at.rpartition(":")
    wanted = PureWindowsPath(file).parts  # It takes either kind of slash.
    return (
        place.line == int(line)
        and PureWindowsPath(place.file or "").parts[-len(wanted) :] == wanted
    )


def _as_error(warning: Finding) -> Finding:
    note = f"This is a warning, and {option('strict')} makes it an error."
    return replace(
        warning, status=Status.FAILED, is_warning=False, details=(*warning.details, note)
    )


def _stopped_by(error: Finding) -> Finding:
    return replace(
        error,
        rule="unfinished",
        status=Status.UNDECIDED,
        message="a suppressed error stopped the launch, so the rest of it is unchecked",
        details=(f"{error.kind}: {error.message}",),
    )
