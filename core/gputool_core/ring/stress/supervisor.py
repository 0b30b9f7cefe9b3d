"""Runs a plan: starts the actors, injects the faults, and watches for a hang."""

import os
import random
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from gputool_core.ring.buffer import RingBuffer
from gputool_core.ring.errors import RingError, RingExists, RingNotFound
from gputool_core.ring.folder import path_of
from gputool_core.ring.layout import Geometry, Role
from gputool_core.ring.peers import Status, status_of
from gputool_core.ring.segment import make_room
from gputool_core.ring.stats import RingBufferStats, read_stats
from gputool_core.ring.stress import ledger as at
from gputool_core.ring.stress.actors import Actor, Receiver, Sender, compile_kernels
from gputool_core.ring.stress.crews import Processes, Threads
from gputool_core.ring.stress.ledger import Ledger
from gputool_core.ring.stress.outcome import Latency, Outcome
from gputool_core.ring.stress.plan import Plan

PATIENCE_SECONDS = 20.0  # For the user's program to turn up, and for any message to move.
_GRACE_SECONDS = 1.0  # For the user's producer to close, after the last message that was due.
_PAUSE_SECONDS = (0.01, 0.3)  # Some are longer than it takes to notice a death.
_BETWEEN_FAULTS_SECONDS = (0.002, 0.05)
_TICK_SECONDS = 0.005

# Takes the fraction done.
Progress = Callable[[float], None]


class _Stalled(Exception):
    pass


def run_stress(
    plan: Plan, progress: Progress = lambda *_: None, on_ready: Callable[[], None] = lambda: None
) -> Outcome:
    is_there = plan.name is not None and path_of(plan.name).exists()
    if not (plan.role and is_there):  # A refusal should not wait seconds for a cold compile.
        geometry = Geometry.at_least(plan.size, plan.producers)
        plan.check_fits(geometry)
        make_room(geometry.total_bytes, plan.name is not None)
    compile_kernels(plan)
    with _open_ring(plan) as ring:
        plan.check_fits(ring._segment.geometry)
        if plan.role == "consumer":
            plan = replace(plan, producers=ring.producers)
        return _Supervisor(plan, ring, progress).run(on_ready)


def _open_ring(plan: Plan) -> RingBuffer:
    """With a role, whichever program comes first makes the ring."""
    name, is_shared = plan.name or "stress", plan.name is not None
    while True:
        try:
            return RingBuffer(name, plan.size, shared=is_shared, producers=plan.producers)
        except RingExists:
            if not plan.role:
                raise
        with suppress(RingNotFound):
            return RingBuffer.attach(name)


class _Supervisor:
    def __init__(self, plan: Plan, ring: RingBuffer, progress: Progress) -> None:
        self._plan, self._ring, self._progress = plan, ring, progress
        self._ledger, self._random = Ledger(plan), random.Random(plan.seed)
        self._actors: dict[int, Actor] = {
            index: Sender(plan, self._ledger, ring, index) for index in plan.own_producers
        }
        if plan.role != "producer":
            self._actors[at.CONSUMER] = Receiver(plan, self._ledger, ring, at.CONSUMER)
        self._crew = (
            Processes(self._actors, self._ledger)
            if plan.mode == "processes"
            else Threads(self._actors, self._ledger, plan.mode == "asyncio")
        )
        self._at_start = self._sent_before = ring.stats()
        self._company_before = self._company()
        self._mishaps: list[str] = []
        self._notices: list[int] = []
        self._faults = self._moved = 0
        self._began = self._moved_at = time.monotonic()

    def run(self, on_ready: Callable[[], None]) -> Outcome:
        cpu_before = _cpu_seconds()
        try:
            self._crew.start()
            self._line_up(on_ready)
            self._ledger[at.HOLD] = self._plan.kills or self._plan.fault == "pause"
            self._began = self._moved_at = time.monotonic()
            self._ledger[at.GO] = 1
            try:
                self._direct()
            except _Stalled as stall:
                self._mishaps += stall.args
        finally:
            self._crew.dismiss()
        return self._outcome(_cpu_seconds() - cpu_before)

    def _line_up(self, on_ready: Callable[[], None]) -> None:
        """Nothing has been tested yet, so what goes wrong here is an error and not a result."""
        try:
            self._until(lambda: all(map(self._is_ready, self._actors)))
            self._sent_before = self._own_lanes()
            on_ready()
            self._until(self._has_company)
        except _Stalled:
            other = {"producer": "consumer", "consumer": "producer"}.get(self._plan.role or "")
            raise RingError(
                next(iter(self._actor_failures()), None)
                or f"no {other or 'actor'} came to the ring {self._ring.kernel_id!r} within "
                f"{PATIENCE_SECONDS:g} s; a handle takes its role at its first read or write"
            ) from None

    def _direct(self) -> None:
        plan, ledger = self._plan, self._ledger
        while ledger[at.HOLD] or (self._faults and not self._is_over()):
            self._rest(self._random.uniform(*_BETWEEN_FAULTS_SECONDS))
            self._inject()
        self._until(self._is_over)
        ledger[at.STOP] = at.STOP_SENDING
        if plan.role == "consumer":
            self._rest(_GRACE_SECONDS, unless=lambda: not self._crew.is_running(at.CONSUMER))
            ledger[at.STOP] = at.STOP_EVERYTHING
        self._until(lambda: not any(map(self._crew.is_running, self._actors)))
        if plan.role == "producer":
            self._until(lambda: not self._own_lanes().used_bytes or self._consumer_has_left())

    def _inject(self) -> None:
        crew, ledger, fault = self._crew, self._ledger, self._plan.fault
        side = {"kill-producer": self._plan.own_producers, "kill-consumer": [at.CONSUMER]}
        victims = [index for index in side.get(fault or "", self._actors) if crew.is_running(index)]
        if victims:
            victim = self._random.choice(victims)
            self._faults += 1
            if isinstance(crew, Processes) and self._plan.kills:
                self._kill_and_replace(crew, victim)
            else:
                crew.set_paused(victim, True)
                self._rest(self._random.uniform(*_PAUSE_SECONDS))
                crew.set_paused(victim, False)
        ledger[at.HOLD] = 0

    def _kill_and_replace(self, crew: Processes, victim: int) -> None:
        """Half the time, the replacement waits until the survivor has noticed."""
        ledger, killed_at = self._ledger, time.monotonic_ns()
        crew.kill(victim)
        survivor = 0 if victim == at.CONSUMER else at.CONSUMER
        # Only an end that has to wait looks for its peer, and others' messages keep it busy.
        must_notice = not self._plan.role and not ledger[at.HOLD] and self._plan.producers == 1
        if self._random.random() < 0.5 and must_notice:
            seen = at.actor(survivor) + at.DEATH_SEEN_NS
            self._until(lambda: ledger[seen] > killed_at or not crew.is_running(survivor))
            if ledger[seen] > killed_at:
                self._notices.append(ledger[seen] - killed_at)
        ledger[at.actor(victim) + at.IS_READY] = 0
        crew.spawn(victim)
        self._until(lambda: self._is_ready(victim))

    def _is_ready(self, index: int) -> bool:
        return bool(self._ledger[at.actor(index) + at.IS_READY])

    def _company(self) -> list[tuple[Status, int]]:
        theirs = Role.CONSUMER if self._plan.role == "producer" else Role.PRODUCER
        return [status_of(self._ring._segment, theirs, n) for n in range(self._ring.producers)]

    def _has_company(self) -> bool:
        """An end that had left before this run is none, unless it left messages to check."""
        if not self._plan.role or (self._plan.role == "consumer" and self._ring.stats().used_bytes):
            return True
        company = self._company()
        return company != self._company_before or any(s is Status.ALIVE for s, _ in company)

    def _own_lanes(self) -> RingBufferStats:
        """The user's ring may have producers of its own, whose messages are not this run's."""
        lanes = [self._ledger[at.actor(index) + at.LANE] for index in self._plan.own_producers]
        return read_stats(self._ring._segment, lanes)

    def _consumer_has_left(self) -> bool:
        return status_of(self._ring._segment, Role.CONSUMER, 0)[0] is not Status.ALIVE

    def _fraction_done(self) -> float:
        plan, ledger = self._plan, self._ledger
        if plan.messages is None:
            return (time.monotonic() - self._began) / plan.duration if ledger[at.GO] else 0
        return (ledger.numbered if plan.role == "consumer" else ledger.sent) / plan.messages

    def _is_over(self) -> bool:
        sources = self._plan.own_producers or [at.CONSUMER]
        return self._fraction_done() >= 1 or not any(map(self._crew.is_running, sources))

    def _rest(self, seconds: float, unless: Callable[[], bool] = lambda: False) -> None:
        end = time.monotonic() + seconds
        self._until(lambda: time.monotonic() >= end or unless())

    def _until(self, is_done: Callable[[], bool]) -> None:
        while not is_done():
            for index in self._actors:
                self._crew.is_running(index)  # Notes a process that has crashed.
            if self._actor_failures():
                raise _Stalled
            received = self._received()
            moved, now = self._ledger.sent + received, time.monotonic()
            if moved != self._moved:
                self._moved, self._moved_at = moved, now
            elif now - self._moved_at > PATIENCE_SECONDS:
                raise _Stalled(f"the run hung: no message moved for {PATIENCE_SECONDS:g} s")
            self._progress(min(self._fraction_done(), 1))
            time.sleep(_TICK_SECONDS)

    def _received(self) -> int:
        if self._plan.role == "producer":
            return max(self._own_lanes().total_reads - self._sent_before.total_writes, 0)
        return self._ledger.received

    def _actor_failures(self) -> list[str]:
        return [
            f"{'the consumer' if index == at.CONSUMER else f'producer {index}'} stopped: {reason}"
            for index in self._actors
            if (reason := self._ledger.failure(index))
        ]

    def _outcome(self, cpu_seconds: float) -> Outcome:
        plan, ledger, stats = self._plan, self._ledger, self._ring.stats()
        finished = [ledger[at.actor(index) + at.DONE_NS] / 1e9 for index in self._actors]
        has_consumer = plan.role != "producer"
        ended = max(finished) if all(finished) and has_consumer else time.monotonic()
        received, sent = self._received(), ledger.sent
        if has_consumer:
            if plan.role:
                sent = max(plan.messages or 0, ledger.numbered)
            unaccounted = sent - ledger.numbered + ledger[at.SKIPPED] - ledger[at.REORDERED]
            lost = max(unaccounted - ledger[at.NAMELESS], 0)
            payload_bytes = ledger[at.BYTES]
            if ledger.numbered > sent:
                self._mishaps.append(f"messages arrived numbered past the {sent:,} that were sent")
        else:
            # Counts include what was sent again after a kill, so only an empty lane proves it read.
            own = self._own_lanes()
            lost = min(max(own.total_writes - own.total_reads, 1), sent) if own.used_bytes else 0
            received = sent - lost
            payload_bytes = max(own.total_bytes_read - self._sent_before.total_bytes_written, 0)
        mishaps = self._actor_failures() + self._mishaps
        if not mishaps and sent < (plan.messages or 1):
            mishaps.append(f"the run ended after {sent:,} messages, before all that were due")
        return Outcome(
            plan=plan,
            ring_size=self._ring.size,
            pin_reason=self._ring.pin_reason,
            seconds=max(ended - self._began, 1e-9),
            cpu_seconds=cpu_seconds,
            load_average=os.getloadavg()[0],
            sent=sent,
            received=received,
            payload_bytes=payload_bytes,
            lost=lost,
            duplicated=ledger[at.DUPLICATED] if has_consumer else None,
            reordered=ledger[at.REORDERED] if has_consumer else None,
            corrupt=ledger[at.CORRUPT] if has_consumer else None,
            missed_wakeups=stats.missed_wakeups - self._at_start.missed_wakeups,
            latency=Latency.recorded_in(ledger),
            faults_injected=self._faults,
            slowest_notice_ns=max(self._notices, default=None),
            mishaps=tuple(mishaps),
        )


def _cpu_seconds() -> float:
    used = os.times()
    return used.user + used.system + used.children_user + used.children_system
