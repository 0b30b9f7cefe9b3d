"""Live registers and spills for each source line, from nvdisasm."""

import re
import tempfile
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from gputool_core.binary.cuda.cubin import Cubin
from gputool_core.errors import InputError
from gputool_core.resources.ptxas.program import find_tools, run

_SECTION = re.compile(r"\s*\.section\s+\.text\.([^,\s]+)")
_PLACE = re.compile(r'\s*//## File "(.*?)", line (\d{1,10})')
_INSTRUCTION = re.compile(r"\s*/\*([0-9a-f]{4,16})\*/\s+(?:@!?\w+\s+)?([A-Z0-9_]+)")
_LIVE_REGISTERS = re.compile(r"// \|\s*(\d{1,4})\s*\|")  # The first column is the general ones'.
_LIBRARY_FILE = re.compile(
    r"(?:^/usr/|[/\\](?:site-packages|dist-packages)[/\\]|[/\\]targets[/\\][^/\\]+[/\\]include[/\\]"
    r"|(?i:cuda|nvidia)[^/\\]*[/\\](?:[^/\\]+[/\\]){0,3}include[/\\]"
    r"|[/\\]include[/\\](?:cccl|cub|thrust|cuda|cutlass|cute|crt|ATen|c10)[/\\])"
)


class SourceLine(NamedTuple):
    file: str
    line: int
    live_registers: int  # The most at any of its instructions.
    spill_stores: int | None  # Instructions; None if the cubin does not mark its spills.
    spill_loads: int | None


class KernelLines(NamedTuple):
    lines: list[SourceLine]  # Hottest first: those that spill most, then the fullest.
    declaration: tuple[str, int]  # The file and line of its first instruction.


def source_lines(
    cubin: bytes, source: str, kernels: Collection[str], seconds: float
) -> dict[str, KernelLines]:
    """Return each kernel's lines.

    A kernel has none if the cubin has no line information. Raises InputError if nvdisasm is
    missing, fails or takes over `seconds`.
    """
    parsed = Cubin(cubin, source)
    if not parsed.elf.find(".debug_line"):
        return {}
    symbols = [
        str(symbol) for symbol, name, _ in parsed.functions(kernels_only=True) if name in kernels
    ]
    # nvdisasm gives lines or live registers, but not both at once.
    with_lines, with_registers = _disassemble(cubin, source, ",".join(symbols), seconds)
    return read_disassembly(with_lines, with_registers)


def read_disassembly(with_lines: str, with_registers: str) -> dict[str, KernelLines]:
    """Join the outputs of `nvdisasm -gi` and of `nvdisasm -plr -lrm count` on their addresses."""
    live = {
        (kernel, address): int(found[1])
        for kernel, address, _, text, _ in _instructions(with_registers)
        if (found := _LIVE_REGISTERS.search(text))
    }
    figures: dict[str, dict[tuple[str, int], list[int]]] = {}
    declarations: dict[str, tuple[str, int]] = {}
    for kernel, address, opcode, text, frames in _instructions(with_lines):
        if frames:
            declarations.setdefault(kernel, frames[-1])
            counts = figures.setdefault(kernel, {}).setdefault(_users_own(frames), [0, 0, 0])
            counts[0] = max(counts[0], live.get((kernel, address), 0))
            if "SpillRefill" in text:
                counts[1] += opcode == "STL"
                counts[2] += opcode == "LDL"
    return {
        kernel: KernelLines(_hottest_first(lines), declarations[kernel])
        for kernel, lines in figures.items()
    }


def _hottest_first(figures: dict[tuple[str, int], list[int]]) -> list[SourceLine]:
    ranked = sorted(figures.items(), key=lambda i: (-i[1][1] - i[1][2], -i[1][0], i[0]))
    return [SourceLine(*place, *counts) for place, counts in ranked]


def _instructions(text: str) -> Iterator[tuple[str, str, str, str, Sequence[tuple[str, int]]]]:
    """Yield the kernel, address, opcode, text and inlining frames (innermost first) of each."""
    kernel, frames, is_new_place = "", list[tuple[str, int]](), True
    for line in text.splitlines():
        if found := _INSTRUCTION.match(line):
            yield kernel, found[1], found[2], line, frames
            is_new_place = True
        elif found := _PLACE.match(line):
            frames = [] if is_new_place else frames
            frames.append((found[1], int(found[2])))
            is_new_place = False
        elif found := _SECTION.match(line):
            kernel, frames = found[1], []


def _users_own(frames: Sequence[tuple[str, int]]) -> tuple[str, int]:
    """The innermost frame in the kernel's own file; for a library's kernel, in the user's."""
    outermost = next((f for f in reversed(frames) if not _LIBRARY_FILE.search(f[0])), frames[-1])
    return next(frame for frame in frames if frame[0] == outermost[0])


def _disassemble(cubin: bytes, source: str, symbols: str, seconds: float) -> list[str]:
    """An older toolkit's nvdisasm may refuse a newer cubin, so each is tried in turn."""
    failure = "nvdisasm was not found; put a CUDA toolkit's on PATH"
    try:
        with tempfile.TemporaryDirectory(prefix="gputool-") as folder:
            (path := Path(folder, "module.cubin")).write_bytes(cubin)
            for tool in find_tools("nvdisasm"):
                command = [tool, str(path), "-c", "-fun", symbols]
                runs = [
                    run([*command, *flags], seconds)
                    for flags in (["-gi"], ["-plr", "-lrm", "count"])
                ]
                if not (bad := next((done for done in runs if done.status != 0), None)):
                    return [done.output for done in runs]
                last_words = bad.output.strip().rpartition("\n")[2]
                cause = last_words or f"it did not finish in {seconds:g} s"
                failure = f"nvdisasm cannot read it: {cause}"
    except OSError as error:
        failure = f"cannot write a file for nvdisasm: {error}; set TMPDIR"
    raise InputError(failure, source)
