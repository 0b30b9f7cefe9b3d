"""The file through which a program's processes get their settings, and report their launches."""

import pickle
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from gputool_core.devices import Device
from gputool_core.emulator import Finding, RunResult
from gputool_core.emulator.report.summary import Build, Summary
from gputool_core.emulator.report.suppressions import Policy
from gputool_core.emulator.run import DEFAULT_TIMEOUT
from gputool_core.errors import RuleError
from gputool_core.quantities import checked_integer
from gputool_core.triton_runs.emulation import Autotune, Note, TritonEmulation, TritonLaunch
from gputool_core.triton_runs.hooks import gpu_for


class Settings(NamedTuple):
    device: Device
    races: bool
    seed: int
    timeout: float | None
    autotune: Autotune
    policy: Policy


def settings_for(
    arch: str, races: bool, seed: int | None, timeout: float | None, autotune: str, policy: Policy
) -> Settings:
    """None stands for the default. Raises RuleError for an unknown GPU or a wrong number."""
    seconds = DEFAULT_TIMEOUT if timeout is None else timeout
    seed = checked_integer("seed", seed or 0, lowest=0, below=2**63)
    if not seconds > 0:
        raise RuleError("timeout", f"the timeout is {timeout}; give a positive number of seconds")
    return Settings(gpu_for(arch), races, seed, seconds, Autotune(autotune), policy)


class LaunchRecord(NamedTuple):
    """A `TritonLaunch`, without the compiled kernel."""

    result: RunResult
    build: Build
    occupancy: float
    is_autotuning: bool


class Journal:
    """Pickles, the settings first. Keep it in a folder that only this user can write.

    Each event is appended as it happens and in one write, so processes need no lock, and what a
    process found is kept even if it crashes.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        with path.open("rb") as file:
            self.settings: Settings = pickle.load(file)
            self._position = file.tell()

    @classmethod
    def create(cls, path: Path, settings: Settings) -> "Journal":
        path.write_bytes(pickle.dumps(settings))
        return cls(path)

    def append(self, event: LaunchRecord | Finding | Note) -> None:
        with self.path.open("ab", buffering=0) as file:
            file.write(pickle.dumps(event))

    def read_into(self, summary: Summary) -> Iterator[LaunchRecord]:
        """Add the events since the last call. Yield each launch, with the findings that count."""
        with self.path.open("rb") as file:
            file.seek(self._position)
            while file.peek(1):
                event = pickle.load(file)
                self._position = file.tell()
                if isinstance(event, LaunchRecord):
                    result = summary.add_launch(
                        event.result, event.build, occupancy=event.occupancy
                    )
                    yield event._replace(result=result)
                elif isinstance(event, Finding):
                    summary.add_findings([event])
                else:
                    summary.notes.add(str(event))

    def new_summary(self) -> Summary:
        """Of the events since the last call."""
        summary = Summary(self.settings.policy)
        deque(self.read_into(summary), maxlen=0)
        return summary


@dataclass(eq=False, kw_only=True)
class JournalledEmulation(TritonEmulation):
    """Keeps no list of launches, as a whole program may make millions."""

    journal: Journal

    def record(self, event: TritonLaunch | Finding | Note) -> None:
        if not isinstance(event, TritonLaunch):
            self.journal.append(event)
            return
        kernel, constants = event.occupancy.kernel, tuple(event.constants.items())
        build = Build(event.configuration, constants, kernel.registers, bool(kernel.spills))
        occupancy = event.occupancy.result.occupancy
        self.journal.append(LaunchRecord(event.result, build, occupancy, event.is_autotuning))
        if self.on_launch:
            self.on_launch(event)
