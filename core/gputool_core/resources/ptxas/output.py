"""Reads the figures, warnings and errors that `ptxas -v` prints."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

_COUNT = r"(\d{1,12})"
# With spills to shared memory a kernel's own figures are negative, to be added to its callees'.
_SPILLS = r"(-?\d{1,12}) bytes spill stores, (-?\d{1,12}) bytes spill loads"
_ENTRY = re.compile(r"Compiling entry function '([^']+)' for '(\w+)'")
_PROPERTIES = re.compile(r"Function properties for (\S+)")
FRAME = re.compile(rf"\b{_COUNT} bytes stack frame, {_SPILLS}")
_USED = re.compile(rf"Used {_COUNT} registers")
BARRIERS = re.compile(rf"used {_COUNT} barriers")
SMEM = re.compile(rf"\b{_COUNT} bytes smem")
_CUMULATIVE_STACK = re.compile(rf"\b{_COUNT} bytes cumulative stack size")
_REMARK = re.compile(rf"(?:, line {_COUNT}; | |^)(warning|error|fatal) *: (.*)")
_SPILL_WARNING = re.compile(rf"spilled to local memory in function '([^']+)'(?:, {_SPILLS})?")
_SETMAXNREG_IGNORED = re.compile(r"'setmaxnreg' ignored[^\n]*")
_PERFORMANCE_LOSS = re.compile(r"Potential Performance Loss: .*")
# What may stand between the commas of a line of figures, with 0 for each number.
_FIGURES = (
    *("Used 0 registers", "used 0 registers", "used 0 barriers", "0 stack", "0 bytes smem"),
    *("0 bytes lmem", "0 bytes cmem[0]", "0 bytes cumulative stack size", "0 textures"),
    *("0 surfaces", "0 samplers", "0+0 bytes smem", "0+0 bytes lmem"),
)
UNKNOWN_STACK = re.compile(r"Stack size for entry function '([^']+)' cannot be statically")


class Frame(NamedTuple):
    stack: int
    spill_stores: int
    spill_loads: int


class Remark(NamedTuple):
    line: int | None
    message: str


@dataclass(slots=True)
class Entry:
    name: str
    arch: str
    registers: int | None = None
    barriers: int | None = None  # Older versions do not print it.
    static_smem: int | None = 0  # None if its line was cut short.
    is_cut: bool = False
    awaits_frame: bool = False  # A function was named, and its figures never came.
    source: str = ""  # The log that it is in.
    cumulative_stack: int = 0
    frames: dict[str, Frame] = field(default_factory=dict)  # Its own, and its callees' copies.

    @property
    def stack(self) -> int | None:
        own = self.frames.get(self.name)
        is_unknown = self.is_cut and not self.cumulative_stack
        return None if own is None or is_unknown else max(self.cumulative_stack, own.stack)


@dataclass(slots=True)
class PtxasOutput:
    """Takes the lines of one run, or of several one after another."""

    entries: list[Entry] = field(default_factory=list)
    # Functions compiled once for all their callers, as in a debug or relocatable build.
    separate_frames: dict[str, Frame] = field(default_factory=dict)
    unknown_stacks: set[str] = field(default_factory=set)
    warnings_by_word: dict[str, list[str]] = field(default_factory=dict)  # To find a kernel's.
    errors: list[Remark] = field(default_factory=list)
    spill_warnings: dict[str, Frame] = field(default_factory=dict)  # From -warn-spills.
    setmaxnreg_ignored: str | None = None
    _entry: Entry | None = None
    _function: str = ""

    @classmethod
    def parse(cls, text: str) -> "PtxasOutput":
        output = cls()
        for line in text.splitlines():
            output.read(line)
        return output

    def read(self, line: str, source: str = "") -> bool:
        """Take one line. Return False if it cannot follow those before it."""
        entry = self._entry
        is_open = entry is not None and entry.registers is None
        if found := _ENTRY.search(line):
            self._entry = Entry(found[1], found[2], source=source)
            self.entries.append(self._entry)
            return not is_open
        if found := _USED.search(line):
            if entry and is_open:
                entry.registers = int(found[1])
                entry.barriers = count_in(line, BARRIERS)
                entry.is_cut = is_cut_short(line)
                entry.static_smem = count_in(line, SMEM) or (None if entry.is_cut else 0)
                entry.cumulative_stack = count_in(line, _CUMULATIVE_STACK) or 0
            return is_open
        if found := _PROPERTIES.search(line):
            self._function = found[1]
            if entry:
                entry.awaits_frame = True
        elif found := FRAME.search(line):
            if entry:
                entry.awaits_frame = False
            frames = entry.frames if entry else self.separate_frames
            frames[self._function] = Frame(*map(int, found.groups()))
        elif "Compile time" in line:
            # A function with a time of its own was not compiled as part of the entry before it.
            if entry and self._function != entry.name and self._function in entry.frames:
                self.separate_frames[self._function] = entry.frames.pop(self._function)
        elif "bytes gmem" in line and not is_open:  # The first line of a run.
            self._entry = None
        elif found := UNKNOWN_STACK.search(line):
            self.unknown_stacks.add(found[1])
        elif found := _SETMAXNREG_IGNORED.search(line):
            self.setmaxnreg_ignored = f"ptxas says: {found[0].strip().removesuffix('.')}."
        elif found := _PERFORMANCE_LOSS.search(line):
            self._add_warning(found[0].strip())
        elif (found := _REMARK.search(line)) and not ("aborted due to" in line and self.errors):
            if spilled := _SPILL_WARNING.search(line):
                stores, loads = int(spilled[2] or 0), int(spilled[3] or 0)
                self.spill_warnings[spilled[1]] = Frame(0, stores, loads)
            remark = Remark(int(found[1]) if found[1] else None, found[3].strip())
            if found[2] != "warning":
                self.errors.append(remark)
            else:
                self._add_warning(remark.message)
        return True

    def _add_warning(self, message: str) -> None:
        for word in set(message.replace("'", " ").split()):
            self.warnings_by_word.setdefault(word, []).append(message)

    def spills(self, entry: Entry, callees: Iterable[str] = ()) -> tuple[int, int]:
        """The bytes that a kernel and its callees store, and load."""
        separate = self.separate_frames
        frames = {name: separate[name] for name in callees if name in separate} | entry.frames
        return (
            max(sum(frame.spill_stores for frame in frames.values()), 0),
            max(sum(frame.spill_loads for frame in frames.values()), 0),
        )


def is_cut_short(line: str) -> bool:
    """Whether a line of figures stops in the middle of one, or after a comma."""
    last = re.sub(r"[0-9]+", "0", re.split(r"[,:]", line)[-1].strip())
    return last not in _FIGURES and any(figure.startswith(last) for figure in _FIGURES)


def count_in(line: str, pattern: re.Pattern[str]) -> int | None:
    found = pattern.search(line)
    return int(found[1]) if found else None
