"""Check results as SARIF 2.1.0, which code review tools show beside the source."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from urllib.parse import quote

from gputool.terminal.output import printable
from gputool.views.call_chains import shortened
from gputool_core import __version__
from gputool_core.checks import CheckResult, Location, Rule, Status

_SCHEMA = (
    "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
)


def sarif_text(
    checks: Sequence[tuple[CheckResult, str]],
    warnings: Sequence[str],
    rules: Mapping[str, Rule],
    source: str | None,
) -> str:
    """Return a log with a result for each check, with its text, that did not simply pass."""
    shown = [(check, text) for check, text in checks if check.severity != "note"]
    names = list(dict.fromkeys(check.rule for check, _ in shown))
    described = [_rule(name, rules.get(name, Rule(name, name, name))) for name in names]
    driver = {"name": "gputool", "version": __version__, "rules": described}
    invocation = {
        # A reader must not take the lack of errors for a pass when a check was undecided.
        "executionSuccessful": all(check.status is not Status.UNDECIDED for check, _ in checks),
        "toolExecutionNotifications": [
            {"level": "warning", "message": _message(text)} for text in warnings
        ],
    }
    results = [_result(check, text, names.index(check.rule), source) for check, text in shown]
    run = {"tool": {"driver": driver}, "invocations": [invocation], "results": results}
    return json.dumps({"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}, indent=2) + "\n"


def _rule(name: str, rule: Rule) -> dict[str, object]:
    return {
        "id": name,
        "shortDescription": {"text": rule.title},
        "fullDescription": {"text": rule.description},
        "help": {"text": rule.help},
    }


def _result(
    check: CheckResult, text: str, rule_index: int, source: str | None
) -> dict[str, object]:
    places = [_location(location) for location in check.locations if _is_a_file(location)]
    # GitHub rejects the whole log if one result has no location.
    places = places or [_place_in(source, check)]
    stacks = [_stack(chain) for chain in getattr(check, "chains", ()) if len(chain) > 1]
    return {
        "ruleId": check.rule,
        "ruleIndex": rule_index,
        "level": check.severity,
        "message": _message(text),
        "locations": places[:1],
        "relatedLocations": [{"id": number, **place} for number, place in enumerate(places[1:], 1)],
        "stacks": stacks[:1] + [stack for stack in stacks[1:] if stack != stacks[0]],
        "properties": {"status": check.status, "subject": check.subject, "device": check.device},
    }


def _stack(chain: Sequence[Location]) -> dict[str, object]:
    links = (
        link for link in shortened(chain, chain) if isinstance(link, Location) and _is_a_file(link)
    )
    return {"frames": [{"location": _location(link)} for link in links]}


def _message(text: str) -> dict[str, str]:
    """In SARIF, `[text](target)` is a link, so brackets that are meant are escaped."""
    escaped = printable(text).replace("\\", "\\\\")
    return {"text": escaped.replace("[", "\\[").replace("]", "\\]")}


def _is_a_file(location: Location) -> bool:
    return bool(location.file) and not str(location.file).startswith("<")  # As `<stdin>` does.


def _place_in(source: str | None, check: CheckResult) -> dict[str, object]:
    line = next((location.ptx_line or location.line for location in check.locations), None)
    return _location(Location("stdin" if source in (None, "-") else source, line))


def _location(location: Location) -> dict[str, object]:
    file, region = {"uri": _uri(str(location.file))}, {"startLine": location.line or 1}
    return {"physicalLocation": {"artifactLocation": file, "region": region}}


def _uri(file: str) -> str:
    """Review tools match a path from the repository's root, which is taken to be this folder."""
    path = Path(os.path.normpath(Path(file).absolute()))
    if not path.is_relative_to(Path.cwd()):
        return path.as_uri()
    return quote(os.fsencode(path.relative_to(Path.cwd()).as_posix()))
