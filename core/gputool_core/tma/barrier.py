"""The mbarrier: a count of arrivals and of bytes that flips a phase when both reach zero.

The subroutines act on four integers, in a list or an int64 array, and kernels may call them too.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from gputool_core.errors import RuleError
from gputool_core.jit import subroutine
from gputool_core.quantities import checked_integer, counted
from gputool_core.tma.faults import DeviceFault, Hazard

State = Any  # Indexed by the four names below.
PHASE, EXPECTED, PENDING, TX = range(4)
STATE_WORDS = 4
MAX_COUNT = 2**20 - 1  # Of arrivals, and of bytes either way.
_ENDLESS_POLLS = 100_000


@subroutine
def initialise(state: State, count: int) -> None:
    state[PHASE] = state[TX] = 0
    state[EXPECTED] = state[PENDING] = count


@subroutine
def update(state: State, arrivals: int, tx_change: int, drops: int) -> bool:
    """Every operation, as one step. Returns False, changing nothing, if it leaves the ranges."""
    pending, tx = state[PENDING] - arrivals, state[TX] + tx_change
    if pending < 0 or abs(tx) > MAX_COUNT:
        return False
    state[EXPECTED] -= drops
    state[PENDING], state[TX] = pending, tx
    if pending == 0 and tx == 0:
        state[PHASE] += 1
        state[PENDING] = state[EXPECTED]
    return True


@subroutine
def has_completed(state: State, parity: int) -> bool:
    return bool(state[PHASE] & 1 != parity)


_arrivals = partial(checked_integer, "the number of arrivals", rule="barrier")
_bytes = partial(checked_integer, "the number of bytes", lowest=0, rule="barrier")


class Transfer(NamedTuple):
    """An asynchronous copy that was issued on a barrier."""

    target: str
    size: int
    land: Callable[[], None]


class MBarrier:
    """A barrier that waits for `count` arrivals, and for every expected byte, in each phase.

    A reader's copies land as late as they may: in the wait that their bytes let pass. More
    arrivals than are pending raise DeviceFault, and a wait that can never pass raises Hazard.
    """

    def __init__(self, count: int) -> None:
        count = checked_integer("the count", count, lowest=None, rule="barrier")
        if not 1 <= count <= MAX_COUNT:
            raise DeviceFault(
                "launch_failure", f"a barrier's count is {count}; use 1 to {MAX_COUNT}"
            )
        self._state = [0] * STATE_WORDS
        initialise(self._state, count)
        self._in_flight: list[Transfer] = []
        self._last_target: str | None = None
        self._failed_polls = 0
        # These only shape a hazard's advice.
        self._has_bytes = self._was_empty = False  # Of this phase, and of the last.
        self._left_over = 0  # Bytes that nothing had expected when a wait last passed.

    @property
    def phase(self) -> int:
        """How many phases have completed."""
        return self._state[PHASE]

    @property
    def expected(self) -> int:
        """The arrivals that each new phase needs."""
        return self._state[EXPECTED]

    @property
    def pending(self) -> int:
        """The arrivals that this phase still needs."""
        return self._state[PENDING]

    @property
    def tx(self) -> int:
        """The bytes expected and not yet delivered; negative when the bytes came first."""
        return self._state[TX]

    def arrive(self, n: int = 1) -> None:
        self._update(arrivals=_arrivals(n))

    def arrive_drop(self, n: int = 1) -> None:
        """Arrive, and take no part in later phases."""
        n = _arrivals(n)
        self._update(arrivals=n, drops=n)

    def expect_tx(self, n: int) -> None:
        self._update(tx_change=_bytes(n))

    def complete_tx(self, n: int) -> None:
        """Credit the bytes of a finished copy, which `load` returns."""
        self._update(tx_change=-_bytes(n))

    def arrive_expect_tx(self, n: int) -> None:
        """Expect `n` bytes and arrive once, with no chance for the phase to end in between."""
        self._update(arrivals=1, tx_change=_bytes(n))

    def test_wait(self, parity: int) -> bool:
        """Whether the phase of this parity is over. Parity 1 passes on a new barrier."""
        parity = checked_integer("the parity (phase & 1)", parity, 0, below=2, rule="barrier")
        if self._in_flight and not has_completed(self._state, parity) and not self.pending:
            self._land()
        if has_completed(self._state, parity):
            self._left_over = max(self._unexpected, 0) if self.phase else 0
            return True
        self._failed_polls += 1
        if self._last_target and self._failed_polls >= _ENDLESS_POLLS:
            raise self._deadlock(parity)
        return False

    def wait(self, parity: int) -> None:
        """Pass once the phase of this parity is over. Where a GPU would hang, raise Hazard."""
        if not self.test_wait(parity):
            raise self._deadlock(parity)

    def __repr__(self) -> str:
        counts = f"{self.pending} of {self.expected} arrivals and {self.tx} bytes pending"
        return f"<MBarrier in phase {self.phase}, {counts}>"

    @property
    def _unexpected(self) -> int:
        """The bytes that have come or are in flight, less those expected."""
        return sum(transfer.size for transfer in self._in_flight) - self.tx

    def _land(self) -> None:
        if self._unexpected > 0:
            raise Hazard(
                "short_expect",
                f"{self._bytes_due()}: from run to run, the phase ends with data still in flight, "
                f"or never; {advice_for(self)}",
            )
        if not self._unexpected:
            for transfer in self._in_flight:
                transfer.land()
            self._in_flight.clear()
            self._update(tx_change=-self.tx)

    def _deadlock(self, parity: int) -> Hazard:
        arrivals = f"it lacks {self.pending} of {self.expected} arrivals, " * bool(self.pending)
        advice = advice_for(self)
        if self.pending == self.expected and not self._in_flight and not self.tx and self.phase:
            advice = f"phase {self.phase - 1} is over, and a wait for it takes parity {1 - parity}"
        return Hazard(
            "deadlock",
            f"phase {self.phase} can never complete: {arrivals}{self._bytes_due()}; {advice}",
        )

    def _bytes_due(self) -> str:
        sizes = [f"{transfer.size} for {transfer.target}" for transfer in self._in_flight]
        if not sizes:
            served = f" (it last served {self._last_target})" * bool(self._last_target)
            return f"the barrier expects {self.tx} bytes and none are in flight{served}"
        brought = sum(transfer.size for transfer in self._in_flight)
        return (
            f"the barrier expects {self.tx} bytes and {brought} are in flight ({', '.join(sizes)})"
        )

    def _update(self, arrivals: int = 0, tx_change: int = 0, drops: int = 0) -> None:
        phase = self.phase
        self._has_bytes |= tx_change != 0
        if update(self._state, arrivals, tx_change, drops):
            self._failed_polls = 0
            if self.phase != phase:
                self._was_empty, self._has_bytes = not self._has_bytes, False
            return
        if arrivals > self.pending:
            raise DeviceFault(
                "launch_failure",
                f"{arrivals} arrived at a barrier with only {self.pending} pending",
            )
        raise RuleError(
            "barrier",
            f"the barrier's byte count would be {self.tx + tx_change}; keep it within "
            f"{MAX_COUNT} either way",
        )


def advice_for(barrier: MBarrier) -> str:
    """What a program must change for the barrier's copies to land in its next wait."""
    short, left_over = barrier._unexpected, barrier._left_over
    has_bytes = barrier._in_flight or barrier.tx
    if barrier._was_empty and has_bytes and (barrier.pending == barrier.expected or left_over):
        return (
            f"phase {barrier.phase - 1} ended at its last arrival, before any bytes were expected: "
            "expect them before that arrival, or with it, as arrive_expect_tx does"
        )
    steps = []
    if 0 < left_over < short:
        steps.append(
            f"expect {short - left_over} bytes more in each phase (the other {left_over} are left "
            "over from earlier ones)"
        )
    elif 0 < left_over == short:
        steps.append(f"expect these {short} bytes in the earlier phase that brought them")
    elif short > 0:
        steps.append(f"expect {short} bytes more")
    elif short < 0:
        steps.append(f"expect {-short} bytes fewer, or issue the missing copy")
    if barrier.pending:
        steps.append(f"add {counted(barrier.pending, 'arrival')}")
    return ", then ".join([*steps, f"wait with parity {barrier.phase & 1}"])


def issue(barrier: MBarrier, transfer: Transfer) -> None:
    """Start a copy that will credit the barrier. It neither arrives nor expects."""
    barrier._in_flight.append(transfer)
    barrier._last_target = transfer.target
    barrier._failed_polls = 0
