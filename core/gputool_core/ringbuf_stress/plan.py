"""What a stress run is to do."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from gputool_core.errors import RuleError, option
from gputool_core.ring.layout import Geometry

Mode = Literal["processes", "threads", "asyncio", "emulated-kernel"]
Api = Literal["compiled", "python", "batches"]
Fault = Literal["kill-producer", "kill-consumer", "pause", "slow-consumer"]

SHORTEST_MESSAGE = 8
MOST_MESSAGES = 1 << 48  # The width of a sequence number.
_YEAR_SECONDS = 366 * 86400
_STEP_MESSAGES = 256
_STEP_BYTES = 1 << 22


@dataclass(frozen=True, slots=True)
class StressPlan:
    size: int = 1 << 20
    message_sizes: tuple[int, int] = (64, 64)
    messages: int | None = None  # In all. Without it, the run lasts `duration` seconds.
    duration: float = 3.0
    producers: int = 1
    mode: Mode = "processes"
    api: Api = "compiled"
    wait: Literal["spin", "sleep"] | None = None  # None: spin briefly, then sleep.
    seed: int = 0
    fault: Fault | None = None
    name: str | None = None
    role: Literal["producer", "consumer"] | None = None

    def __post_init__(self) -> None:
        geometry = Geometry.at_least(self.size, self.producers)
        if not self.role:  # Otherwise the ring may be the user's, of another size.
            self.check_fits(geometry)
        if problem := next(self._problems(), None):
            raise RuleError("stress-plan", problem)

    def check_fits(self, geometry: Geometry) -> None:
        if self.own_producers:
            geometry.check_fits(self.message_sizes[1])

    def _problems(self) -> Iterator[str]:
        shortest, longest = self.message_sizes
        if shortest < SHORTEST_MESSAGE:
            yield (
                f"a message of {shortest} bytes has no room for its sequence number; "
                f"use {SHORTEST_MESSAGE} or more"
            )
        if shortest > longest:
            yield f"the message sizes {shortest}-{longest} run backwards; put the smaller first"
        if (self.messages or 0) > MOST_MESSAGES:
            yield f"the limit is {MOST_MESSAGES:,} messages"
        if not 0 < self.duration <= _YEAR_SECONDS:
            yield f"the duration is {self.duration:g} s; use more than 0, and up to a year"
        fault, role = option("fault", self.fault), option("role", self.role)
        if self.mode == "asyncio" and self.api != "python":
            yield f"asyncio awaits each message, so use {option('api', 'python')}, not {self.api}"
        if self.kills and self.mode != "processes":
            yield f"only a process can be killed, so {fault} needs {option('mode', 'processes')}"
        if self.has_kernel and self.producers > 1:
            yield f"the echo kernel reads one lane, so use {option('producers', 1)}"
        if self.has_kernel and (self.role or self.name):
            yield (
                f"{option('mode', self.mode)} makes both of its rings and plays both ends; "
                f"leave out {option('name')} and {option('role')}"
            )
        if self.role and not self.name:
            yield f"{option('role')} needs {option('name')}, by which your program finds the ring"
        if self.role and self.fault and not self.fault.endswith((self.role, "pause")):
            yield f"{fault} acts on the end that {role} leaves to you"

    @property
    def kills(self) -> bool:
        return self.fault in ("kill-producer", "kill-consumer")

    @property
    def has_kernel(self) -> bool:
        """Whether messages go through the echo kernel, and a second ring, to the consumer."""
        return self.mode == "emulated-kernel"

    @property
    def step(self) -> int:
        """The messages in a batch, or between two looks at the supervisor's flags."""
        return max(min(_STEP_MESSAGES, _STEP_BYTES // self.message_sizes[1]), 1)

    @property
    def own_producers(self) -> range:
        return range(0 if self.role == "consumer" else self.producers)

    def quota(self, producer: int) -> int:
        if self.messages is None:
            return MOST_MESSAGES
        return (self.messages + self.producers - 1 - producer) // self.producers
