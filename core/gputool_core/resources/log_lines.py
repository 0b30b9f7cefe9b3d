"""Picks the lines of ptxas, nvlink and the JIT linker out of a build log."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from gputool_core.resources.ptxas.output import FRAME, is_cut_short

_CANDIDATE = re.compile(
    r"(?:ptxas|nvlink|stack[^\S\n]++frame|Function[^\S\n]++properties|registers,|^error  ).*+",
    re.MULTILINE,
)
_TOOL = re.compile(
    r"\b(ptxas|nvlink)(?:\.exe)?(?:[\s:]{1,20}|\s[^;]{1,300}, line \d{1,12}; )"
    r"(info|warning|error|fatal)\b"
)
# The JIT linker writes what nvlink does, without its name.
_JIT_LINKER = re.compile(r"\binfo : (?:Function properties for '|used \d+ registers)|^error : ")
_JIT_FRAME_PREFIX = re.compile(r"ptxas \. $")
_QUOTED_OR_COMMENTED = re.compile(r"[\"`]|^(?:#|//|\*|>) |'$")  # As in a script or a manual.
_MORE_FIGURES = re.compile(r"\d|used \d|bytes|cum|stack|size|smem|cmem|barriers")
_COLOUR = re.compile(r"\x1b\[[0-9;?]{0,40}[a-zA-Z]|\x1b\(B")
# What changes from line to line in a prefix: dates, times and progress counts. What is left, such
# as MSBuild's `2>` or BuildKit's `#7`, tells parallel jobs apart.
_CHANGING = re.compile(r"\d++(?:[-:./,T]\d++)++|\d{6,}+|\d++ ?(?:%|m?s\b)|\s++")

# Windows PowerShell puts the program's name before the first line of stderr, and a record after it.
_POWERSHELL_RECORD = re.compile(
    r"^At .{0,500}char:\d+\n(?:.*\n){1,30}?.*FullyQualifiedErrorId.*", re.MULTILINE
)
_POWERSHELL_PROGRAM = re.compile(r"^\S{1,300} : (?=ptxas|nvlink)", re.MULTILINE)
_NARROWEST_CONSOLE = 78


class LogLine(NamedTuple):
    source: str
    number: int
    job: str
    is_linker: bool
    is_error: bool
    text: str


def tool_lines(text: str, source: str) -> Iterator[LogLine]:
    """Yield the tools' lines without their prefixes and colours, and with wrapped ones joined."""
    if "FullyQualifiedErrorId" in text:
        text = _unwrap_powershell(text)
    number, counted_to = 1, 0
    for rest in _CANDIDATE.finditer(text):
        start = text.rfind("\n", 0, rest.start()) + 1
        number, counted_to = number + text.count("\n", counted_to, start), start
        plain = _plain(text[start : rest.end()])
        tool = _TOOL.search(plain)
        if not (found := tool or FRAME.search(plain) or _JIT_LINKER.search(plain)):
            continue
        prefix, line = plain[: found.start()], plain[found.start() :]
        is_error = tool[2] in ("error", "fatal") if tool else line.startswith("error")
        if is_error and _QUOTED_OR_COMMENTED.search(prefix):
            continue
        if " registers" in line and is_cut_short(line):
            following = _plain(text[rest.end() + 1 : rest.end() + 200].partition("\n")[0])
            if _MORE_FIGURES.match(following) and not FRAME.match(following):
                line = f"{line} {following}"
        job = _CHANGING.sub("", _JIT_FRAME_PREFIX.sub("", prefix))
        is_linker = tool[1] == "nvlink" if tool else not FRAME.match(line)
        yield LogLine(source, number, job, is_linker, is_error, line)


def _plain(line: str) -> str:
    return " ".join(_COLOUR.sub("", line).split())


def _unwrap_powershell(text: str) -> str:
    """It wraps at the console's width, after a space if there is one. Lines keep their numbers."""
    text = _POWERSHELL_RECORD.sub(lambda record: "\n" * record[0].count("\n"), text)
    lines = text.split("\n")
    width = max(_NARROWEST_CONSOLE, *map(len, lines))
    for place in range(len(lines) - 1, 0, -1):
        before, line = lines[place - 1], lines[place]
        is_wrapped = before.strip() and (before.endswith(" ") or len(before) >= width)
        if is_wrapped and not (_TOOL.match(_plain(line)) or FRAME.search(line)):
            lines[place - 1], lines[place] = before + line, ""
    return _POWERSHELL_PROGRAM.sub("", "\n".join(lines))
