"""Finds races between pieces of work that no stream, event or wait orders.

Algorithm: work is done at once, in the order of the calls, and each stream has a vector clock. The
bytes that work touched are kept until the host has waited for it. It cannot see order that kernels
on two streams make for themselves, through flags in memory.
"""

import threading
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gputool_core.checks import Location, Status
from gputool_core.emulator.device.address_space import AddressSpace
from gputool_core.emulator.device.footprints import Touch
from gputool_core.emulator.ir.ops import Mode
from gputool_core.emulator.result import Finding, place_text

Clock = dict[int, int]  # By a stream's number, how much of its work is known to be done.

_SMALL_CLOCK = 8
_MOST_RECORDS = 4096  # For each allocation and stream.


class _Record(NamedTuple):
    touch: Touch
    what: str
    stream: str
    time: int


class _Records(OrderedDict[Hashable, _Record]):
    """Oldest first."""

    forgotten = 0  # The time of the latest that was dropped for lack of room.


@dataclass(frozen=True)
class Event:
    """A point in a stream's work."""

    clock: Clock
    _on_wait: Callable[[Clock], None]

    def synchronize(self) -> None:
        """The host waits for it, so it comes before all work that is issued later."""
        self._on_wait(self.clock)


class Timeline:
    """What all streams of a device share."""

    def __init__(self, memory: AddressSpace) -> None:
        self.memory, self.lock = memory, threading.RLock()
        self.stream_count = 0
        self.host: Clock = {}
        self.issued: Clock = {}  # For the streams that the host has not caught up with.
        self.records: dict[int, dict[int, _Records]] = defaultdict(lambda: defaultdict(_Records))

    def host_waited(self, clock: Clock) -> None:
        with self.lock:
            if all(time <= self.host.get(number, 0) for number, time in clock.items()):
                return
            _join(self.host, clock)
            self.issued = {n: time for n, time in self.issued.items() if time > self.host.get(n, 0)}
            for allocation, by_stream in list(self.records.items()):
                for number in by_stream.keys() - self.issued.keys():
                    del by_stream[number]
                if not by_stream:
                    del self.records[allocation]


class Stream:
    """Work on one stream is in order. `EmulatedDevice.new_stream` makes one."""

    def __init__(self, timeline: Timeline, name: str | None) -> None:
        with timeline.lock:
            timeline.stream_count += 1
            self._timeline, self._number = timeline, timeline.stream_count
        self.name = name or f"stream {self._number}"
        self._clock: Clock = {self._number: 0}

    def record(self) -> Event:
        with self._timeline.lock:
            if len(self._clock) > _SMALL_CLOCK:  # What the host has waited for needs no entry.
                host, own = self._timeline.host, self._number
                entries = self._clock.items()
                self._clock = {n: time for n, time in entries if n == own or time > host.get(n, 0)}
            return Event(dict(self._clock), self._timeline.host_waited)

    def wait(self, event: Event) -> None:
        """Its later work comes after the event."""
        with self._timeline.lock:
            _join(self._clock, event.clock)

    def synchronize(self) -> None:
        self.record().synchronize()

    def access(
        self,
        address: int,
        size: int,
        *,
        is_write: bool,
        what: str,
        place: Location | None = None,
        rows: int = 1,
        pitch: int = 0,
    ) -> list[Finding]:
        """Add work that is no launch, such as a copy or a free, and return its races.

        It touches `rows` runs of `size` bytes, `pitch` apart. `what` names it, as in `cudaMemcpy`.
        """
        if not size * rows or not (allocation := self._timeline.memory.find(address)):
            return []
        if pitch <= size or rows == 1:
            edges = np.array([address, address + size + (rows - 1) * pitch])
        else:
            edges = np.add.outer(address + pitch * np.arange(rows), [0, size]).ravel()
        touch = Touch(allocation.address, edges, Mode.WRITE if is_write else Mode.READ, place)
        return self.add_work([touch], what)

    def add_work(
        self, touches: Iterable[Touch], what: str, *, is_dependent: bool = False
    ) -> list[Finding]:
        """A dependent launch may start before the work just before it has ended."""
        timeline, findings = self._timeline, dict[Hashable, Finding]()
        with timeline.lock:
            time = self._clock[self._number] + 1
            records = [_Record(touch, what, self.name, time) for touch in touches]
            for record in records:
                is_early = is_dependent and record.touch.is_early
                known = self._clock | {self._number: max(time - 1 - is_early, 0)}
                for finding in self._races(record, known):
                    findings.setdefault((finding.kind, finding.places), finding)
            self._clock[self._number] = timeline.issued[self._number] = time
            for record in records:
                self._keep(record)
        return list(findings.values())

    def _races(self, new: _Record, known: Clock) -> Iterator[Finding]:
        for number, records in self._timeline.records.get(new.touch.allocation, {}).items():
            done = max(known.get(number, 0), self._timeline.host.get(number, 0))
            if records.forgotten > done:
                message = f"{new.what} may overlap more work of another stream than is remembered"
                yield Finding("limit", Status.UNDECIDED, message, fix="synchronize now and then")
            for old in reversed(records.values()):
                if old.time <= done:
                    break
                both, either = new.touch.mode & old.touch.mode, new.touch.mode | old.touch.mode
                may_race = either & Mode.WRITE and not both & Mode.STRONG
                if may_race and (address := new.touch.first_shared_with(old.touch)):
                    yield self._race(new, old, address, is_same_stream=number == self._number)

    def _race(self, new: _Record, old: _Record, address: int, *, is_same_stream: bool) -> Finding:
        owner = self._timeline.memory.owner(address)
        where = f"byte {owner.offset:,} of {owner.name}" if owner else f"{address:#x}"
        does, did = ("writes" if record.touch.is_write else "reads" for record in (new, old))
        earlier = old.what + (f" at {place_text(old.touch.place)}" if old.touch.place else "")
        message = (
            f"{new.what} on {new.stream} {does} {where}, which {earlier} on {old.stream} {did}, "
            "and nothing orders the two"
        )
        fix = "make the stream wait for an event of the other, or use one stream"
        if is_same_stream:
            message = (
                f"{new.what} {does} {where} before it has waited for {earlier}, which {did} it"
            )
            fix = "call cudaGridDependencySynchronize() first"
        chains = ([record.touch.place] for record in (new, old) if record.touch.place)
        return Finding("race", Status.FAILED, message, fix=fix, **Finding.located(chains))

    def _keep(self, record: _Record) -> None:
        """Whatever races with an earlier twin races with this too."""
        touch, records = record.touch, self._timeline.records[record.touch.allocation][self._number]
        key = record.what, touch.place, touch.mode, hash(touch.edges.tobytes())
        records.pop(key, None)
        records[key] = record
        if len(records) > _MOST_RECORDS:
            records.forgotten = records.popitem(last=False)[1].time


def _join(clock: Clock, other: Clock) -> None:
    clock.update({number: time for number, time in other.items() if time > clock.get(number, 0)})
