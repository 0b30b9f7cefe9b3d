"""Runs a plan: starts the actors, injects the faults, and watches for a hang."""

import os
import random
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from gputool_core.ring.buffer import RingBuffer
from gputool_core.ring.errors import RingError, RingExists, RingNotFound
from gputool_core.ring.layout import Geometry, Role
from gputool_core.ring.peers import PeerStatus, status_of
from gputool_core.ring.segment import check_room, why_not_shared
from gputool_core.ring.shm_files import path_of
from gputool_core.ring.stats import RingBufferStats, read_stats
from gputool_core.ringbuf_stress import counters as at
from gputool_core.ringbuf_stress.actors import Actor, Receiver, Sender, compile_kernels
from gputool_core.ringbuf_stress.counters import Counters
from gputool_core.ringbuf_stress.plan import StressPlan
from gputool_core.ringbuf_stress.result import Latency, StressResult
from gputool_core.ringbuf_stress.runners import Processes, Threads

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
    plan: StressPlan,
    progress: Progress = lambda *_: None,
    on_ready: Callable[[], None] = lambda: None,
) -> StressResult:
    is_there = plan.name is not None and path_of(plan.name).exists()
    if not (plan.role and is_there):  # A refusal should not wait seconds for a cold compile.
        geometry = Geometry.at_least(plan.size, plan.producers)
        plan.check_fits(geometry)
        check_room(geometry.total_bytes, plan.name is not None)
    # A private ring can pass where a shared one fails: a container's /dev/shm has 64 MiB.
    problem = None if plan.name else why_not_shared(Geometry.at_least(plan.size, plan.producers))
    compile_kernels(plan)
    with _open_ring(plan) as ring:
        plan.check_fits(ring._segment.geometry)
        if plan.role == "consumer":
            plan = replace(plan, producers=ring.producers)
        return _Supervisor(plan, ring, progress).run(on_ready, problem)


def _open_ring(plan: StressPlan) -> RingBuffer:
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
    def __init__(self, plan: StressPlan, ring: RingBuffer, progress: Progress) -> None:
        self._plan, self._ring, self._progress = plan, ring, progress
        self._counters, self._random = Counters(plan), random.Random(plan.seed)
        self._kernel = None
        if plan.has_kernel:  # Imported late: the other modes need not load the emulator.
            from gputool_core.ringbuf_stress.echo_kernel import EchoKernel

            self._kernel = EchoKernel(ring, plan.seed)
        inlet = self._kernel.requests if self._kernel else ring
        self._actors: dict[int, Actor] = {
            index: Sender(plan, self._counters, inlet, index) for index in plan.own_producers
        }
        if plan.role != "producer":
            self._actors[at.CONSUMER] = Receiver(plan, self._counters, ring, at.CONSUMER)
        self._runner = (
            Processes(self._actors, self._counters)
            if plan.mode == "processes"
            else Threads(self._actors, self._counters, plan.mode == "asyncio")
        )
        self._at_start = self._sent_before = ring.stats()
        self._peers_before = self._peers()
        self._errors: list[str] = []
        self._notices: list[int] = []
        self._faults = self._moved = 0
        self._began = self._moved_at = time.monotonic()

    def run(self, on_ready: Callable[[], None], why_not_shared: str | None) -> StressResult:
        cpu_before = _cpu_seconds()
        try:
            self._runner.start()
            if self._kernel:
                self._kernel.start()
            self._wait_until_ready(on_ready)
            self._counters[at.HOLD] = self._plan.kills or self._plan.fault == "pause"
            self._began = self._moved_at = time.monotonic()
            self._counters[at.GO] = 1
            try:
                self._drive()
            except _Stalled as stall:
                self._errors += stall.args
        finally:
            self._runner.stop()
            if self._kernel:
                self._kernel.stop()
        return self._outcome(_cpu_seconds() - cpu_before, why_not_shared)

    def _wait_until_ready(self, on_ready: Callable[[], None]) -> None:
        """Nothing has been tested yet, so what goes wrong here is an error and not a result."""
        try:
            self._until(lambda: all(map(self._is_ready, self._actors)))
            self._sent_before = self._own_lanes()
            on_ready()
            self._until(self._has_peer)
        except _Stalled:
            other = {"producer": "consumer", "consumer": "producer"}.get(self._plan.role or "")
            raise RingError(
                next(iter(self._actor_failures()), None)
                or f"no {other or 'actor'} came to the ring {self._ring.kernel_id!r} within "
                f"{PATIENCE_SECONDS:g} s; a handle takes its role at its first read or write"
            ) from None

    def _drive(self) -> None:
        plan, counters = self._plan, self._counters
        while counters[at.HOLD] or (self._faults and not self._is_over()):
            self._rest(self._random.uniform(*_BETWEEN_FAULTS_SECONDS))
            self._inject()
        self._until(self._is_over)
        counters[at.STOP] = at.STOP_SENDING
        if self._kernel:
            self._until(lambda: not any(map(self._runner.is_running, plan.own_producers)))
            self._kernel.finish()
        if plan.role == "consumer":
            self._rest(_GRACE_SECONDS, unless=lambda: not self._runner.is_running(at.CONSUMER))
            counters[at.STOP] = at.STOP_EVERYTHING
        self._until(lambda: not any(map(self._runner.is_running, self._actors)))
        if plan.role == "producer":
            self._until(lambda: not self._own_lanes().used_bytes or self._consumer_has_left())

    def _inject(self) -> None:
        runner, counters, fault = self._runner, self._counters, self._plan.fault
        side = {"kill-producer": self._plan.own_producers, "kill-consumer": [at.CONSUMER]}
        victims = [
            index for index in side.get(fault or "", self._actors) if runner.is_running(index)
        ]
        if victims:
            victim = self._random.choice(victims)
            self._faults += 1
            if isinstance(runner, Processes) and self._plan.kills:
                self._kill_and_replace(runner, victim)
            else:
                runner.set_paused(victim, True)
                self._rest(self._random.uniform(*_PAUSE_SECONDS))
                runner.set_paused(victim, False)
        counters[at.HOLD] = 0

    def _kill_and_replace(self, runner: Processes, victim: int) -> None:
        """Half the time, the replacement waits until the survivor has noticed."""
        counters, killed_at = self._counters, time.monotonic_ns()
        runner.kill(victim)
        survivor = 0 if victim == at.CONSUMER else at.CONSUMER
        # Only an end that has to wait looks for its peer, and others' messages keep it busy.
        must_notice = not self._plan.role and not counters[at.HOLD] and self._plan.producers == 1
        if self._random.random() < 0.5 and must_notice:
            seen = at.actor(survivor) + at.DEATH_SEEN_NS
            self._until(lambda: counters[seen] > killed_at or not runner.is_running(survivor))
            if counters[seen] > killed_at:
                self._notices.append(counters[seen] - killed_at)
        counters[at.actor(victim) + at.IS_READY] = 0
        runner.spawn(victim)
        self._until(lambda: self._is_ready(victim))

    def _is_ready(self, index: int) -> bool:
        return bool(self._counters[at.actor(index) + at.IS_READY])

    def _peers(self) -> list[tuple[PeerStatus, int]]:
        theirs = Role.CONSUMER if self._plan.role == "producer" else Role.PRODUCER
        return [status_of(self._ring._segment, theirs, n) for n in range(self._ring.producers)]

    def _has_peer(self) -> bool:
        """An end that had left before this run is none, unless it left messages to check."""
        if not self._plan.role or (self._plan.role == "consumer" and self._ring.stats().used_bytes):
            return True
        peers = self._peers()
        return peers != self._peers_before or any(s is PeerStatus.ALIVE for s, _ in peers)

    def _own_lanes(self) -> RingBufferStats:
        """The user's ring may have producers of its own, whose messages are not this run's."""
        lanes = [self._counters[at.actor(index) + at.LANE] for index in self._plan.own_producers]
        return read_stats(self._ring._segment, lanes)

    def _consumer_has_left(self) -> bool:
        return status_of(self._ring._segment, Role.CONSUMER, 0)[0] is not PeerStatus.ALIVE

    def _fraction_done(self) -> float:
        plan, counters = self._plan, self._counters
        if plan.messages is None:
            return (time.monotonic() - self._began) / plan.duration if counters[at.GO] else 0
        return (counters.numbered if plan.role == "consumer" else counters.sent) / plan.messages

    def _is_over(self) -> bool:
        sources = self._plan.own_producers or [at.CONSUMER]
        return self._fraction_done() >= 1 or not any(map(self._runner.is_running, sources))

    def _rest(self, seconds: float, unless: Callable[[], bool] = lambda: False) -> None:
        end = time.monotonic() + seconds
        self._until(lambda: time.monotonic() >= end or unless())

    def _until(self, is_done: Callable[[], bool]) -> None:
        while not is_done():
            for index in self._actors:
                self._runner.is_running(index)  # Notes a process that has crashed.
            if self._actor_failures():
                raise _Stalled
            received = self._received()
            moved, now = self._counters.sent + received, time.monotonic()
            if moved != self._moved:
                self._moved, self._moved_at = moved, now
            elif now - self._moved_at > PATIENCE_SECONDS:
                raise _Stalled(f"the run hung: no message moved for {PATIENCE_SECONDS:g} s")
            self._progress(min(self._fraction_done(), 1))
            time.sleep(_TICK_SECONDS)

    def _received(self) -> int:
        if self._plan.role == "producer":
            return max(self._own_lanes().total_reads - self._sent_before.total_writes, 0)
        return self._counters.received

    def _actor_failures(self) -> list[str]:
        return [
            f"{'the consumer' if index == at.CONSUMER else f'producer {index}'} stopped: {reason}"
            for index in self._actors
            if (reason := self._counters.failure(index))
        ]

    def _outcome(self, cpu_seconds: float, why_not_shared: str | None) -> StressResult:
        plan, counters, stats = self._plan, self._counters, self._ring.stats()
        finished = [counters[at.actor(index) + at.DONE_NS] / 1e9 for index in self._actors]
        has_consumer = plan.role != "producer"
        ended = max(finished) if all(finished) and has_consumer else time.monotonic()
        received, sent = self._received(), counters.sent
        if has_consumer:
            if plan.role:
                sent = max(plan.messages or 0, counters.numbered)
            unaccounted = sent - counters.numbered + counters[at.SKIPPED] - counters[at.REORDERED]
            lost = max(unaccounted - counters[at.UNIDENTIFIED], 0)
            payload_bytes = counters[at.BYTES]
            if counters.numbered > sent:
                self._errors.append(f"messages arrived numbered past the {sent:,} that were sent")
        else:
            # Counts include what was sent again after a kill, so only an empty lane proves it read.
            own = self._own_lanes()
            lost = min(max(own.total_writes - own.total_reads, 1), sent) if own.used_bytes else 0
            received = sent - lost
            payload_bytes = max(own.total_bytes_read - self._sent_before.total_bytes_written, 0)
        errors = self._actor_failures() + self._errors
        if not errors and sent < (plan.messages or 1):
            errors.append(f"the run ended after {sent:,} messages, before all that were due")
        return StressResult(
            plan=plan,
            ring_size=self._ring.size,
            pin_reason=self._ring.pin_reason,
            why_not_shared=why_not_shared,
            seconds=max(ended - self._began, 1e-9),
            cpu_seconds=cpu_seconds,
            load_average=os.getloadavg()[0],
            sent=sent,
            received=received,
            payload_bytes=payload_bytes,
            lost=lost,
            duplicated=counters[at.DUPLICATED] if has_consumer else None,
            reordered=counters[at.REORDERED] if has_consumer else None,
            corrupt=counters[at.CORRUPT] if has_consumer else None,
            missed_wakeups=stats.missed_wakeups - self._at_start.missed_wakeups,
            latency=Latency.recorded_in(counters),
            faults_injected=self._faults,
            slowest_notice_ns=max(self._notices, default=None),
            errors=tuple(errors),
            kernel_instructions=self._kernel.instructions if self._kernel else None,
            kernel_problems=tuple(self._kernel.problems if self._kernel else ()),
        )


def _cpu_seconds() -> float:
    used = os.times()
    return used.user + used.system + used.children_user + used.children_system
