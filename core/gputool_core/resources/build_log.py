"""The kernels in a build log: what `ptxas -v` and nvlink printed, amid whatever else."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from gputool_core.arch import Arch
from gputool_core.devices import KIB
from gputool_core.errors import InputError, RuleError, option
from gputool_core.resources.kernel import (
    KernelResources,
    RegisterSource,
    RegisterUsage,
    lower_bounds_note,
)
from gputool_core.resources.ptxas.output import (
    BARRIERS,
    FRAME,
    SMEM,
    UNKNOWN_STACK,
    Entry,
    PtxasOutput,
    count_in,
)
from gputool_core.resources.variant import Variant

_TOOL = re.compile(r"\b(ptxas|nvlink)(?:\.exe)?[\s:]{1,20}(?:info|warning)\b")
_REST_OF_LINE = re.compile(r"(?:ptxas|nvlink|stack[^\S\n]++frame).*+")
_COLOUR = re.compile(r"\x1b\[[0-9;?]{0,40}[a-zA-Z]|\x1b\(B")
# What changes from line to line in a prefix: dates, times and progress counts. What is left, such
# as MSBuild's `2>` or BuildKit's `#7`, tells parallel jobs apart.
_CHANGING = re.compile(r"\d++(?:[-:./,T]\d++)++|\d{6,}+|\d++ ?(?:%|m?s\b)|\s++")
_PREFIX_NOISE = (re.compile(r"^$"), re.compile(r"^\W?\d+"), re.compile(r".+"))
_LINKED_NAME = re.compile(r"Function properties for '([^']+)'")
_LINKED_REGISTERS = re.compile(r"used (\d{1,12}) registers")
_LINKED_STACK = re.compile(r"\b(\d{1,12}) stack\b")
_LINKED_TARGET = re.compile(r"\(target: (\w+)\)")
_ANY_TARGET = re.compile(r"\bsm_\d{2,3}[af]?\b")
_FEWEST_WITH_CALLS = 24  # ptxas gives at least this many to a kernel that calls through the ABI.


class _Line(NamedTuple):
    number: int
    job: str
    is_nvlink: bool
    text: str


class _Linked(NamedTuple):
    name: str
    line: _Line
    stack_is_known: bool


def read_build_log(text: str, source: str, assumed: Arch | None) -> list[Variant]:
    """Return the log's kernels. `assumed` is the target of an nvlink run that names none."""
    outputs, linked = _untangle(list(_tool_lines(text)), source)
    callees_spill = any(
        f.spill_stores for output in outputs for f in output.separate_frames.values()
    )
    kernels = [
        _compiled_kernel(entry, output, source, callees_spill)
        for output in outputs
        for entry in output.entries
    ]
    if not linked and any(output.separate_frames for output in outputs):
        kernels = list(map(_perhaps_unlinked, kernels))
    elif linked:
        mentioned = {_arch(name, source) for name in set(_ANY_TARGET.findall(text))}
        kernels = _after_linking(
            kernels, linked, mentioned.pop() if len(mentioned) == 1 else assumed, source
        )
    return [Variant(kernel.name, source, kernel.arch, kernel) for kernel in kernels]


def _tool_lines(text: str) -> Iterator[_Line]:
    number, counted_to = 1, 0
    for rest in _REST_OF_LINE.finditer(text):
        start = text.rfind("\n", 0, rest.start()) + 1
        number, counted_to = number + text.count("\n", counted_to, start), start
        plain = " ".join(_COLOUR.sub("", text[start : rest.end()]).split())
        if found := _TOOL.search(plain) or FRAME.search(plain):
            job = _CHANGING.sub("", plain[: found.start()])
            yield _Line(number, job, found[1] == "nvlink", plain[found.start() :])


def _untangle(lines: list[_Line], source: str) -> tuple[list[PtxasOutput], list[_Linked]]:
    """Prefixes name jobs, unless the lines then make no sense: they may be numbered, say."""
    errors = []
    for noise in _PREFIX_NOISE:
        renamed = [line._replace(job=noise.sub("", line.job)) for line in lines]
        try:
            outputs = _by_job([line for line in renamed if not line.is_nvlink], source)
            return outputs, list(
                _linked_kernels([line for line in renamed if line.is_nvlink], source)
            )
        except InputError as error:
            errors.append(error)
    raise errors[0]


def _by_job(lines: list[_Line], source: str) -> list[PtxasOutput]:
    outputs: dict[str, PtxasOutput] = {}
    for line in lines:
        is_stray_frame = line.job not in outputs and FRAME.match(line.text)
        if not outputs.setdefault(line.job, PtxasOutput()).read(line.text) or is_stray_frame:
            raise InputError(
                "the lines of ptxas are out of order here, so its figures cannot be matched with "
                "kernels; keep parallel jobs' output apart (make -O, or Ninja)",
                source,
                line.number,
            )
    return list(outputs.values())


def _arch(name: str, source: str) -> Arch:
    try:
        return Arch.parse(name)
    except RuleError as error:
        raise InputError(str(error), source) from error


def _compiled_kernel(
    entry: Entry, output: PtxasOutput, source: str, callees_spill: bool
) -> KernelResources:
    if entry.registers is None:
        raise InputError(
            f"the log ends before the figures of {entry.name}; was it cut short?", source
        )
    # A log does not say who calls a separately compiled function, so its spills have no owner.
    may_call_one = callees_spill and entry.registers >= _FEWEST_WITH_CALLS
    spills_are_known = entry.name in entry.frames and not may_call_one
    stores, loads = output.spills(entry) if spills_are_known else (None, None)
    return KernelResources(
        name=entry.name,
        source=source,
        arch=_arch(entry.arch, source),
        register_usage=RegisterUsage.exactly(entry.registers, RegisterSource.LOG),
        static_smem=entry.static_smem,
        barriers=entry.barriers,
        uses_dynamic_smem=None,
        stack=None if entry.name in output.unknown_stacks else entry.stack,
        spill_stores=stores,
        spill_loads=loads,
    )


def _perhaps_unlinked(kernel: KernelResources) -> KernelResources:
    """Functions were compiled on their own, as for -rdc, and no device link is in the log."""
    if kernel.registers < _FEWEST_WITH_CALLS:
        return kernel
    note = lower_bounds_note(
        "The log may be of -rdc code, and lacks nvlink's lines (--resource-usage)"
    )
    return replace(kernel, awaits_linking=True, notes=(note,))


def _linked_kernels(lines: list[_Line], source: str) -> Iterator[_Linked]:
    unknown_stacks = {found[1] for line in lines if (found := UNKNOWN_STACK.search(line.text))}
    waiting: dict[tuple[str, str], str] = {}
    for line in lines:
        target = _LINKED_TARGET.search(line.text)
        link = line.job, target[1] if target else ""
        named, has_figures = _LINKED_NAME.search(line.text), _LINKED_REGISTERS.search(line.text)
        if (named and link in waiting) or (has_figures and link not in waiting):
            raise InputError("the lines of nvlink are out of order here", source, line.number)
        if named:
            waiting[link] = named[1]
        elif has_figures:
            name = waiting.pop(link)
            yield _Linked(name, line, name not in unknown_stacks)
    for name in waiting.values():
        raise InputError(f"the log ends before the linked figures of {name}", source)


def _after_linking(
    kernels: list[KernelResources], linked: list[_Linked], assumed: Arch | None, source: str
) -> list[KernelResources]:
    """What ptxas printed for a kernel that was then linked is provisional."""
    provisional: dict[str, dict[Arch, KernelResources]] = {}
    for kernel in kernels:
        provisional.setdefault(kernel.name, {})[kernel.arch] = kernel
    final: dict[tuple[str, Arch], list[KernelResources]] = {}
    for link in linked:
        compiled = provisional.get(link.name, {})
        arch = next(iter(compiled)) if len(compiled) == 1 else assumed
        if target := _LINKED_TARGET.search(link.line.text):
            arch = _arch(target[1], source)
        if arch is None:
            message = (
                f"nvlink does not say which architecture it linked for; give one {option('arch')}"
            )
            raise InputError(message, source, link.line.number)
        final.setdefault((link.name, arch), []).append(
            _linked(link, arch, compiled.get(arch), source)
        )
    merged = []
    for kernel in kernels:
        key = kernel.name, kernel.arch
        merged += final.get(key, [kernel])
        if key in final:
            final[key] = []  # However many objects defined it, the link's figures count once.
    return merged + [kernel for only_linked in final.values() for kernel in only_linked]


def _linked(
    linked: _Linked, arch: Arch, compiled: KernelResources | None, source: str
) -> KernelResources:
    text = linked.line.text
    smem = count_in(text, SMEM) or 0
    stack = count_in(text, _LINKED_STACK) if linked.stack_is_known else None
    stores, loads = (compiled.spill_stores, compiled.spill_loads) if compiled else (None, None)
    return KernelResources(
        name=linked.name,
        source=source,
        arch=arch,
        register_usage=RegisterUsage.exactly(
            count_in(text, _LINKED_REGISTERS) or 0, RegisterSource.LOG
        ),
        # From sm_90 on nvlink, unlike ptxas, counts the driver's reserve.
        static_smem=smem - KIB if arch.number >= 90 and smem >= KIB else smem,
        barriers=count_in(text, BARRIERS),
        uses_dynamic_smem=None,
        stack=stack,
        # With no stack, nothing that the kernel calls can have spilled.
        spill_stores=0 if stack == 0 else stores,
        spill_loads=0 if stack == 0 else loads,
    )
