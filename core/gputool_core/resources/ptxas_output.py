"""Reads the figures and the errors that `ptxas -v` prints."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

_ENTRY = re.compile(r"Compiling entry function '([^']+)' for '(\w+)'")
_PROPERTIES = re.compile(r"Function properties for (\S+)")
_FRAME = re.compile(r"(\d+) bytes stack frame, (\d+) bytes spill stores, (\d+) bytes spill loads")
_USED = re.compile(r"Used (\d+) registers")
_BARRIERS = re.compile(r"used (\d+) barriers")
_SMEM = re.compile(r"(\d+) bytes smem")
_CUMULATIVE_STACK = re.compile(r"(\d+) bytes cumulative stack size")
_COMPLAINT = re.compile(r"(?:, line (\d+); | )(?:error|fatal) *: (.*)")


class Frame(NamedTuple):
    stack: int
    spill_stores: int
    spill_loads: int


class Complaint(NamedTuple):
    line: int | None
    message: str


@dataclass(slots=True)
class EntryFigures:
    arch: str
    registers: int | None = None
    barriers: int | None = None  # Older versions do not print it.
    static_smem: int = 0
    cumulative_stack: int = 0
    frames: dict[str, Frame] = field(default_factory=dict)  # Its own, and its callees' copies.


class PtxasOutput(NamedTuple):
    entries: dict[str, EntryFigures]
    separate_frames: dict[str, Frame]  # Functions compiled once for all their callers.
    complaints: list[Complaint]

    def frame(self, kernel: str, callees: Iterable[str]) -> Frame:
        """The kernel's stack, and its spills with its callees'."""
        entry = self.entries[kernel]
        shared = {
            name: self.separate_frames[name] for name in callees if name in self.separate_frames
        }
        frames = (shared | entry.frames).values()
        return Frame(
            max([entry.cumulative_stack, *(frame.stack for frame in frames)]),
            sum(frame.spill_stores for frame in frames),
            sum(frame.spill_loads for frame in frames),
        )


def parse_ptxas_output(text: str) -> PtxasOutput:
    output = PtxasOutput({}, {}, [])
    entry, function = None, ""
    for line in text.splitlines():
        if found := _ENTRY.search(line):
            entry = output.entries[found[1]] = EntryFigures(found[2])
        elif found := _PROPERTIES.search(line):
            function = found[1]
        elif found := _FRAME.search(line):
            frames = entry.frames if entry else output.separate_frames
            frames[function] = Frame(*map(int, found.groups()))
        elif entry and (found := _USED.search(line)):
            entry.registers = int(found[1])
            entry.barriers = _number(_BARRIERS, line)
            entry.static_smem = _number(_SMEM, line) or 0
            entry.cumulative_stack = _number(_CUMULATIVE_STACK, line) or 0
        elif "Compile time" in line:
            # A function with a time of its own was not compiled as part of the entry before it.
            if entry and function in entry.frames and function not in output.entries:
                output.separate_frames[function] = entry.frames.pop(function)
        elif (found := _COMPLAINT.search(line)) and "aborted due to errors" not in line:
            place = int(found[1]) if found[1] else None
            output.complaints.append(Complaint(place, found[2].strip()))
    return output


def _number(pattern: re.Pattern[str], line: str) -> int | None:
    found = pattern.search(line)
    return int(found[1]) if found else None
