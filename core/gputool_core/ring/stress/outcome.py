"""What a stress run found."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate

from gputool_core.ring.stress import ledger as at
from gputool_core.ring.stress.ledger import Ledger
from gputool_core.ring.stress.messages import bucket_floor
from gputool_core.ring.stress.plan import Plan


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
    def recorded_in(cls, ledger: Ledger) -> "Latency | None":
        buckets = tuple(
            Bucket(bucket_floor(index), bucket_floor(index + 1) - 1, count)
            for index, count in enumerate(ledger.words(at.HISTOGRAM, at.BUCKETS))
            if count
        )
        return cls(buckets, max(ledger[at.SLOWEST_NS], buckets[-1].least_ns)) if buckets else None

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
class Outcome:
    """A count is None when only the user's program could know it."""

    plan: Plan
    ring_size: int
    pin_reason: str | None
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
    mishaps: tuple[str, ...]  # An actor's error, a hang.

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

    def failures(
        self, min_rate: float | None = None, max_p99_us: float | None = None
    ) -> Iterator[str]:
        found = [f"{name.replace('_', ' ')}: {n:,}" for name, n in self.defects.items() if n]
        if found:
            is_all_corrupt = self.plan.role and self.corrupt and self.corrupt == self.received
            hint = (
                "; no message was right, so check the format and --seed" if is_all_corrupt else ""
            )
            yield ", ".join(found) + hint
        yield from self.mishaps
        if min_rate is not None and self.messages_per_second < min_rate:
            yield (
                f"the rate is {self.messages_per_second:,.0f} messages a second, "
                f"and --min-rate asks for {min_rate:,.0f}"
            )
        if max_p99_us is not None and self.latency is None:
            yield "no latency was measured, so --max-p99 is not met"
        elif max_p99_us is not None and self.latency:
            p99 = self.latency.percentile(99) / 1e3
            if p99 > max_p99_us:
                yield f"p99 is {p99:,.1f} microseconds, and --max-p99 allows {max_p99_us:,g}"
