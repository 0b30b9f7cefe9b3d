"""What a stress run found."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate

from gputool_core.checks import CheckResult, Status
from gputool_core.errors import option
from gputool_core.ringbuf_stress import counters as at
from gputool_core.ringbuf_stress.counters import Counters
from gputool_core.ringbuf_stress.messages import bucket_floor
from gputool_core.ringbuf_stress.plan import StressPlan


@dataclass(frozen=True, slots=True)
class Bucket:
    least_ns: int
    most_ns: int
    count: int


@dataclass(frozen=True, slots=True)
class Latency:
    buckets: tuple[Bucket, ...]  # Those that are not empty.
    slowest_ns: int

    @classmethod
    def recorded_in(cls, counters: Counters) -> "Latency | None":
        buckets = tuple(
            Bucket(bucket_floor(index), bucket_floor(index + 1) - 1, count)
            for index, count in enumerate(counters.words(at.HISTOGRAM, at.BUCKETS))
            if count
        )
        return cls(buckets, max(counters[at.SLOWEST_NS], buckets[-1].least_ns)) if buckets else None

    def percentile(self, percent: float) -> int:
        """The top of its bucket: never too low, and at most 1/32 too high."""
        totals = list(accumulate(bucket.count for bucket in self.buckets))
        rank = math.ceil(totals[-1] * percent / 100)
        bucket = next(b for b, total in zip(self.buckets, totals, strict=True) if total >= rank)
        return min(bucket.most_ns, self.slowest_ns)

    def by_doubling(self) -> list[Bucket]:
        counts = dict.fromkeys(
            range(self.buckets[0].least_ns.bit_length(), self.slowest_ns.bit_length() + 1), 0
        )
        for bucket in self.buckets:
            counts[bucket.least_ns.bit_length()] += bucket.count
        return [Bucket(1 << bits >> 1, (1 << bits) - 1, count) for bits, count in counts.items()]


@dataclass(frozen=True, slots=True)
class StressResult:
    """A count is None when only the user's program could know it."""

    plan: StressPlan
    ring_size: int
    pin_reason: str | None
    why_not_shared: str | None  # Why no shared ring of this size could be made on this machine.
    seconds: float
    cpu_seconds: float
    load_average: float
    sent: int
    received: int
    payload_bytes: int
    lost: int
    duplicated: int | None
    reordered: int | None
    corrupt: int | None
    missed_wakeups: int
    latency: Latency | None
    faults_injected: int
    slowest_notice_ns: int | None  # From a kill to the survivor's PeerDead.
    errors: tuple[str, ...]  # An actor's error, a hang.
    kernel_instructions: int | None = None  # Of the emulated kernel's threads.
    kernel_problems: tuple[CheckResult, ...] = ()

    @property
    def messages_per_second(self) -> float:
        return self.received / self.seconds

    @property
    def bytes_per_second(self) -> float:
        return self.payload_bytes / self.seconds

    @property
    def defects(self) -> dict[str, int | None]:
        names = ("lost", "duplicated", "reordered", "corrupt", "missed_wakeups")
        return {name: getattr(self, name) for name in names}

    def checks(
        self, min_rate: float | None = None, max_p99_us: float | None = None
    ) -> Iterator[CheckResult]:
        """Each reason why the run does not pass."""
        yield from self.kernel_problems
        if found := [f"{name.replace('_', ' ')}: {n:,}" for name, n in self.defects.items() if n]:
            is_all_corrupt = self.plan.role and self.corrupt == self.received > 0
            hint = f"no message was right, so check the format and {option('seed')}"
            fix = hint if is_all_corrupt else None
            yield CheckResult("defects", Status.FAILED, ", ".join(found), fix=fix)
        yield from (CheckResult("run", Status.FAILED, error) for error in self.errors)
        if min_rate is not None and self.messages_per_second < min_rate:
            rate = f"the rate is {self.messages_per_second:,.0f} messages a second"
            message = f"{rate}, and {option('min_rate')} asks for {min_rate:,.0f}"
            yield CheckResult("min-rate", Status.FAILED, message)
        if max_p99_us is None:
            return
        if self.latency is None:
            message = f"no latency was measured for {option('max_p99')} to judge"
            yield CheckResult("max-p99", Status.UNDECIDED, message)
        elif (p99 := self.latency.percentile(99) / 1e3) > max_p99_us:
            message = (
                f"p99 is {p99:,.1f} microseconds, and {option('max_p99')} allows {max_p99_us:,g}"
            )
            yield CheckResult("max-p99", Status.FAILED, message)
