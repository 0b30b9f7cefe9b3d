"""A stress run as a report: the verdict, the counts, the speed and a histogram of latencies."""

import os
from collections.abc import Iterator, Sequence

from gputool.views.page import Bullet, Heading, Section, facts
from gputool.views.report import Medium, Report, check_line, csv_rows
from gputool.views.ringbuf_stress.json import as_json, latencies
from gputool.views.table import Column, Styled, Table, bar
from gputool_core.checks import CheckResult, overall_status
from gputool_core.quantities import size_text
from gputool_core.ringbuf_stress.result import Latency, StressResult

_BAR_WIDTH = 30
_WAITS = {None: "spin briefly, then sleep", "spin": "only spin", "sleep": "sleep at once"}


def stress_report(result: StressResult, checks: Sequence[CheckResult]) -> Report:
    def page(_: Medium) -> Iterator[Section]:
        yield [facts(_setup(result).items())]
        yield [_counts(result)]
        yield [facts(_speed(result).items())]
        yield _histogram(result.latency) if result.latency else []
        verdict = Styled(overall_status(checks).title(), "bold red" if checks else "bold green")
        yield [verdict, *(Bullet(check_line(check)) for check in checks)]

    record = as_json(result, list(map(check_line, checks)))
    flat = record | {f"{name}_ns": ns for name, ns in latencies(result).items()}
    return Report(page, lambda: record, lambda: csv_rows([flat]), checks)


def _setup(result: StressResult) -> dict[str, str]:
    plan, (shortest, longest) = result.plan, result.plan.message_sizes
    lanes = f" for each of {plan.producers} producers" if plan.producers > 1 else ""
    pinning = f"not pinned: {result.pin_reason}" if result.pin_reason else "pinned with mlock"
    sizes = f"{shortest:,} bytes" if shortest == longest else f"{shortest:,} to {longest:,} bytes"
    if plan.role == "consumer":
        sizes = "from your program"
    ends = f"the {plan.role} alone; " if plan.role else ""
    mode = "threads" if plan.has_kernel else plan.mode
    shared = "no, but a shared ring of this size can be made here"
    if result.why_not_shared:
        shared = f"no, and it CANNOT be shared here: {result.why_not_shared}"
    rows = {
        "ring": f"{size_text(result.ring_size)}{lanes}; {pinning}",
        "shared": shared if plan.name is None else f"yes, as {plan.name}",
        "messages": f"{sizes}; seed {plan.seed}",
        "ends": f"{ends}{mode}, {plan.api} API; waits {_WAITS[plan.wait]}",
    }
    if plan.has_kernel:
        rows["kernel"] = (
            f"echo.cu between two rings, emulated on the CPU: {result.kernel_instructions:,} "
            "instructions; the speed says nothing of a GPU's"
        )
    if plan.fault:
        rows["fault"] = plan.fault
    if count := result.faults_injected:
        rows["fault"] += ", once" if count == 1 else f", {count:,} times"
    if result.slowest_notice_ns:
        rows["fault"] += f"; PeerDead came within {_time(result.slowest_notice_ns)}"
    return rows


def _counts(result: StressResult) -> Table:
    headings = ["Sent", "Received", "Lost", "Duplicated", "Reordered", "Corrupt", "Missed wake-ups"]
    defects = [
        "?" if count is None else Styled(f"{count:,}", "bold red") if count else "0"
        for count in result.defects.values()
    ]
    row: list[str | Styled] = [f"{result.sent:,}", f"{result.received:,}", *defects]
    return Table([Column(heading, numeric=True) for heading in headings], [row])


def _speed(result: StressResult) -> dict[str, str]:
    rows = {
        "rate": f"{result.messages_per_second:,.0f} messages/s, "
        f"{size_text(round(result.bytes_per_second))}/s, over {result.seconds:.2f} s"
    }
    if result.latency:
        rows["latency"] = ", ".join(
            f"{name.replace('999', '99.9')} {_time(ns or 0)}"
            for name, ns in latencies(result).items()
        )
    rows["machine"] = (
        f"{result.cpu_seconds:.2f} s of CPU; load average {result.load_average:.1f} "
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
