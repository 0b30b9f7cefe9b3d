"""Decides which sections of a program to compile, by how much the interpreter has run them."""

import threading
from collections.abc import Iterable
from functools import cached_property

import numpy as np

from gputool_core.emulator.codegen.sections import Section, section_spans
from gputool_core.emulator.ir.flow import Flow
from gputool_core.emulator.ir.program import Program
from gputool_core.emulator.machine.counting import add_warp_counts
from gputool_core.emulator.machine.state import Machine
from gputool_core.emulator.native.linker import link
from gputool_core.emulator.native.structs import I64

# How often a section's ops must have run on average. By then the interpreter has lost about what
# it takes to compile them, or to find them in the cache.
RUNS_TO_COMPILE = 60_000
RUNS_TO_LOOK_UP = 4_000
_FEWEST_RUNS_TO_REVIEW = 100_000  # Of all ops together.


class Tiers:
    """Its table of entries may change while machines run, as either tier gives the same."""

    def __init__(self, program: Program) -> None:
        self.entries = np.zeros(len(program.ops) + 1, np.int64)  # For `Machine.compiled`.
        self.entries_address: int = self.entries.ctypes.data
        self._program = program
        self._runs = np.zeros(len(program.ops), np.int64)  # By warps, in launches that have ended.
        self._runs_address = I64(self._runs.ctypes.data)
        self._runs_since_review = 0
        self._uncached: dict[range, Section] = {}
        self._lock = threading.Lock()

    def add_runs(self, machine: Machine) -> None:
        """When it has ended."""
        self._runs_since_review += add_warp_counts(machine, self._runs_address)

    def review_if_due(self) -> None:
        """Before a launch."""
        if self._runs_since_review >= _FEWEST_RUNS_TO_REVIEW or not RUNS_TO_COMPILE:
            self.review(())

    def review(self, running: Iterable[Machine]) -> None:
        with self._lock:
            runs, self._runs_since_review = self._runs.copy(), 0
            for machine in running:
                add_warp_counts(machine, I64(runs.ctypes.data))
            for span in list(self._interpreted):
                average = runs[span.start : span.stop].sum() / len(span)
                if average >= min(RUNS_TO_LOOK_UP, RUNS_TO_COMPILE):
                    self._consider(span, is_hot=average >= RUNS_TO_COMPILE)

    def _consider(self, span: range, *, is_hot: bool) -> None:
        if span in self._uncached and not is_hot:
            return
        section = self._uncached.pop(span, None) or Section(self._program, self._flow, span)
        if not (is_hot or section.is_cached()):
            self._uncached[span] = section
            return
        link([section])
        self.entries[[segment.span.start for segment in section.segments]] = section.address
        self._interpreted.remove(span)

    @cached_property
    def _flow(self) -> Flow:
        return Flow(self._program.ops)

    @cached_property
    def _interpreted(self) -> list[range]:
        return section_spans(self._flow)
