"""A stress run as a page: the verdict, the counts, the speed and a histogram of latencies."""

import os

from gputool.views.page import Heading, Section, show_page
from gputool.views.ring.records import PERCENTILES
from gputool.views.table import Column, Styled, Table, bar
from gputool_core.ring.stress.outcome import Latency, Outcome

_BAR_WIDTH = 30
_WAITS = {None: "spin briefly, then sleep", "spin": "only spin", "sleep": "sleep at once"}


def show_outcome(outcome: Outcome, passed: bool) -> None:
    verdict = Styled("Passed", "bold green") if passed else Styled("Failed", "bold red")
    show_page(
        [
            [_facts(_setup(outcome))],
            [_counts(outcome)],
            [_facts(_speed(outcome))],
            _histogram(outcome.latency) if outcome.latency else [],
            [verdict],
        ]
    )


def _facts(rows: dict[str, str]) -> Table:
    return Table([Column(""), Column("", folds=True)], [list(row) for row in rows.items()])


def _setup(outcome: Outcome) -> dict[str, str]:
    plan, (shortest, longest) = outcome.plan, outcome.plan.message_sizes
    lanes = f" for each of {plan.producers} producers" if plan.producers > 1 else ""
    pinning = f"not pinned: {outcome.pin_reason}" if outcome.pin_reason else "pinned with mlock"
    sizes = f"{shortest:,} bytes" if shortest == longest else f"{shortest:,} to {longest:,} bytes"
    if plan.role == "consumer":
        sizes = "from your program"
    ends = f"the {plan.role} alone; " if plan.role else ""
    rows = {
        "ring": f"{_binary(outcome.ring_size)}{lanes}; {pinning}",
        "messages": f"{sizes}; seed {plan.seed}",
        "ends": f"{ends}{plan.mode}, {plan.api} API; waits {_WAITS[plan.wait]}",
    }
    if plan.fault:
        rows["fault"] = plan.fault
    if count := outcome.faults_injected:
        rows["fault"] += ", once" if count == 1 else f", {count:,} times"
    if outcome.slowest_notice_ns:
        rows["fault"] += f"; PeerDead came within {_time(outcome.slowest_notice_ns)}"
    return rows


def _counts(outcome: Outcome) -> Table:
    headings = ["Sent", "Received", "Lost", "Duplicated", "Reordered", "Corrupt", "Missed wake-ups"]
    defects = [
        "?" if count is None else Styled(f"{count:,}", "bold red") if count else "0"
        for count in outcome.defects.values()
    ]
    row: list[str | Styled] = [f"{outcome.sent:,}", f"{outcome.received:,}", *defects]
    return Table([Column(heading, numeric=True) for heading in headings], [row])


def _speed(outcome: Outcome) -> dict[str, str]:
    rows = {
        "rate": f"{outcome.messages_per_second:,.0f} messages/s, "
        f"{_binary(outcome.bytes_per_second)}/s, over {outcome.seconds:.2f} s"
    }
    if latency := outcome.latency:
        rows["latency"] = ", ".join(
            f"{name.replace('999', '99.9')} {_time(latency.percentile(percent))}"
            for name, percent in PERCENTILES.items()
        )
    rows["machine"] = (
        f"{outcome.cpu_seconds:.2f} s of CPU; load average {outcome.load_average:.1f} "
        f"on {len(os.sched_getaffinity(0))} cores"
    )
    return rows


def _histogram(latency: Latency) -> Section:
    buckets = latency.by_doubling()
    most = max(bucket.count for bucket in buckets)
    rows: list[list[str | Styled]] = [
        [
            _time(bucket.most_ns + 1),
            f"{bucket.count:,}",
            Styled(bar(bucket.count / most, _BAR_WIDTH).rstrip("░."), "cyan"),
        ]
        for bucket in buckets
    ]
    columns = [Column("Under", numeric=True), Column("Messages", numeric=True), Column("")]
    return [Heading("From write to read, with the time spent queued"), Table(columns, rows)]


def _time(ns: int) -> str:
    for unit, scale in (("ns", 1), ("us", 1e3), ("ms", 1e6)):
        if ns < 999.5 * scale:
            return f"{ns / scale:.3g} {unit}"
    return f"{ns / 1e9:,.2f} s"


def _binary(count: float) -> str:
    power = min(max(int(count).bit_length() - 1, 0) // 10, 3)
    return f"{count / 1024**power:.4g} {('bytes', 'KiB', 'MiB', 'GiB')[power]}"
