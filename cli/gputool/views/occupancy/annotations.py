"""One annotation for all of a template's instances, which share their lines in the source."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from gputool.views.occupancy.gates import check_lines
from gputool_core.checks import CheckResult
from gputool_core.names import short_name, template_name
from gputool_core.occupancy_check.result import OccupancyResult

_MOST_SENTENCES = 5
_MOST_PLACES = 10


def annotations(result: OccupancyResult) -> list[tuple[CheckResult, str]]:
    """Each check with its text. Those of one template, rule, status and device are merged."""
    groups: dict[object, list[CheckResult]] = defaultdict(list)
    for number, check in enumerate(result.checks):
        is_instance = check.subject and "<" in short_name(check.subject)
        template = template_name(check.subject or "") if is_instance else number
        declared_in = [place.file for place in check.locations[-1:]]
        groups[template, *declared_in, check.rule, check.status, check.device].append(check)
    return [_merged(checks, result) for checks in groups.values()]


def _merged(checks: Sequence[CheckResult], result: OccupancyResult) -> tuple[CheckResult, str]:
    first, sentences = checks[0], check_lines(checks, result)
    if len(checks) == 1:
        return first, sentences[0]
    template = template_name(first.subject or "")
    instances = len({check.subject for check in checks})
    words = [f"{instances:,} instances of {template}."] * (instances > 1)
    words += sentences[:_MOST_SENTENCES]
    words += [f"And {len(sentences) - _MOST_SENTENCES:,} more."] * (
        len(sentences) > _MOST_SENTENCES
    )
    places = [*dict.fromkeys(place for check in checks for place in check.locations)]
    return replace(first, subject=template, locations=tuple(places[:_MOST_PLACES])), " ".join(words)
