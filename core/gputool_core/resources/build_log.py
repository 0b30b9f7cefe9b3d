"""The kernels in a build log: what `ptxas -v` and the linkers printed."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from gputool_core.arch import Arch
from gputool_core.devices import KIB, device_for
from gputool_core.errors import InputError, RuleError, option
from gputool_core.inputs.unread import Unread
from gputool_core.ptx.tensor_memory import TensorMemory
from gputool_core.resources.kernel import (
    KernelResources,
    Note,
    RegisterSource,
    RegisterUsage,
    lower_bounds_note,
)
from gputool_core.resources.log_lines import LogLine, tool_lines
from gputool_core.resources.ptxas.output import (
    BARRIERS,
    FRAME,
    SMEM,
    UNKNOWN_STACK,
    Entry,
    Frame,
    PtxasOutput,
    count_in,
    is_cut_short,
)
from gputool_core.resources.variant import Variant

_PREFIX_NOISE = (re.compile(r"^$"), re.compile(r"^\W?\d+"), re.compile(r".+"))
_LINKED_NAME = re.compile(r"Function properties for '([^']+)'")
_LINKED_REGISTERS = re.compile(r"used (\d{1,12}) registers")
_LINKED_STACK = re.compile(r"\b(\d{1,12}) stack\b")
_LINKED_TARGET = re.compile(r"\(target: (\w+)\)")
_ANY_TARGET = re.compile(r"\bsm_\d{2,3}[af]?\b")
_FUNCTION_IN_ERROR = re.compile(r"function '([^']+)'")
_WHOLE_LINE = re.compile(
    r"Compile time|bytes gmem|spill loads|\b(?:warning|error|fatal)\b|\(C\d+\)|Overriding"
)
_FEWEST_WITH_CALLS = 24  # ptxas gives at least this many to a kernel that calls through the ABI.


class _Linked(NamedTuple):
    name: str
    line: LogLine
    stack_is_known: bool


class BuildError(NamedTuple):
    source: str
    line: int
    message: str
    kernel: str | None


class BuildLog(NamedTuple):
    variants: Sequence[Variant] = ()
    errors: Sequence[BuildError] = ()
    other_spills: Mapping[str, Frame] = {}  # Warned of, in functions that have no figures.
    unread: Sequence[Unread] = ()


def read_build_logs(logs: Mapping[str, str], assumed: Arch | None) -> BuildLog:
    """Read the logs, given by name, as if they were one.

    `assumed` is the target of a link that names none. Raises InputError if the lines of parallel
    jobs cannot be told apart, or if a kernel's registers are missing from a build that succeeded.
    """
    every_line = [line for source, text in logs.items() for line in tool_lines(text, source)]
    errors = _errors(every_line)
    outputs, linked = _untangle([line for line in every_line if not line.is_error])
    callees_spill = any(f.spill_stores for o in outputs for f in o.separate_frames.values())
    kernels = [
        _compiled_kernel(entry, output, callees_spill)
        for output in outputs
        for entry in output.entries
        if entry.registers is not None or not errors
    ]
    linked_names = {link.name for link in linked}
    if any(output.separate_frames for output in outputs):
        kernels = [k if k.name in linked_names else _perhaps_unlinked(k) for k in kernels]
    if linked:
        targets = {name for text in logs.values() for name in _ANY_TARGET.findall(text)}
        mentioned = {_arch(name, linked[0].line.source) for name in targets}
        target = mentioned.pop() if len(mentioned) == 1 else assumed
        kernels = _after_linking(kernels, linked, target)
    failed = {error.kernel for error in errors}
    kernels = [replace(k, failed_to_build=True) if k.name in failed else k for k in kernels]
    known = {name for o in outputs for e in o.entries for name in e.frames}
    spills = {n: f for o in outputs for n, f in o.spill_warnings.items() if n not in known}
    variants = [Variant(k.name, k.source or "", k.arch, k) for k in kernels]
    return BuildLog(variants, errors, spills, [*_cut_ends(logs, every_line)])


def _errors(lines: Sequence[LogLine]) -> list[BuildError]:
    found = [line for line in lines if line.is_error]
    errors = {}
    for line in [line for line in found if "aborted due to" not in line.text] or found:
        kernel = named[1] if (named := _FUNCTION_IN_ERROR.search(line.text)) else None
        message = re.sub(r"\b(error|fatal) : ", r"\1: ", line.text, count=1).removesuffix(".")
        errors[message] = BuildError(line.source, line.number, message, kernel)
    return list(errors.values())


def _cut_ends(logs: Mapping[str, str], lines: Sequence[LogLine]) -> Iterator[Unread]:
    """A log that stops in the middle of a tool's line has lost whatever followed."""
    for source, last in {line.source: line for line in lines}.items():
        is_at_end = last.number == logs[source].count("\n") + 1
        has_figures = "sed " in last.text and " registers" in last.text
        is_whole = not is_cut_short(last.text) if has_figures else _WHOLE_LINE.search(last.text)
        if is_at_end and not is_whole:
            yield Unread(
                source, f"the log stops in the middle of line {last.number}; give all of it"
            )


def _untangle(lines: list[LogLine]) -> tuple[list[PtxasOutput], list[_Linked]]:
    """Prefixes name jobs, unless the lines then make no sense: they may be numbered, say."""
    errors = []
    for noise in _PREFIX_NOISE:
        renamed = [line._replace(job=noise.sub("", line.job)) for line in lines]
        try:
            outputs = _by_job([line for line in renamed if not line.is_linker])
            return outputs, list(_linked_kernels([line for line in renamed if line.is_linker]))
        except InputError as error:
            errors.append(error)
    raise errors[0]


def _by_job(lines: list[LogLine]) -> list[PtxasOutput]:
    outputs: dict[str, PtxasOutput] = {}
    for line in lines:
        is_stray_frame = line.job not in outputs and FRAME.match(line.text)
        output = outputs.setdefault(line.job, PtxasOutput())
        if not output.read(line.text, line.source) or is_stray_frame:
            raise InputError(
                "the lines of ptxas are out of order here, so its figures cannot be matched with "
                "kernels; keep parallel jobs' output apart (make -O, or Ninja)",
                line.source,
                line.number,
            )
    return list(outputs.values())


def _arch(name: str, source: str) -> Arch:
    try:
        return Arch.parse(name)
    except RuleError as error:
        raise InputError(str(error), source) from error


def _compiled_kernel(entry: Entry, output: PtxasOutput, callees_spill: bool) -> KernelResources:
    source = entry.source
    if entry.registers is None:
        raise InputError(
            f"the log ends before the figures of {entry.name}; was it cut short?", source
        )
    # A log does not say who calls a separately compiled function, so its spills have no owner.
    may_call_one = callees_spill and entry.registers >= _FEWEST_WITH_CALLS
    spills_are_known = entry.name in entry.frames and not (may_call_one or entry.awaits_frame)
    stores, loads = output.spills(entry) if spills_are_known else (None, None)
    arch = _arch(entry.arch, source)
    notes = []
    if output.setmaxnreg_ignored and arch.suffix:
        notes.append(Note(f"Of some kernel in this log, {output.setmaxnreg_ignored}", warning=True))
    return KernelResources(
        name=entry.name,
        source=source,
        arch=arch,
        tensor_memory=_tensor_memory(arch),
        register_usage=RegisterUsage.exactly(entry.registers, RegisterSource.LOG),
        static_smem=entry.static_smem or 0,
        static_smem_is_known=entry.static_smem is not None,
        barriers=entry.barriers,
        uses_dynamic_smem=None,
        stack=None if entry.name in output.unknown_stacks else entry.stack,
        notes=tuple(notes),
        spill_stores=stores,
        spill_loads=loads,
    )


def _tensor_memory(arch: Arch) -> TensorMemory:
    """A log does not show tensor memory, which only code for an `a` or `f` target can allocate."""
    device = device_for(arch)
    return TensorMemory(None if arch.suffix and device and device.tensor_memory_columns else 0)


def _perhaps_unlinked(kernel: KernelResources) -> KernelResources:
    """Functions were compiled on their own, as for -rdc, and no device link is in the log."""
    if kernel.registers < _FEWEST_WITH_CALLS:
        return kernel
    note = lower_bounds_note(
        "The log may be of -rdc code, and lacks nvlink's lines (--resource-usage)"
    )
    return replace(kernel, awaits_linking=True, notes=(*kernel.notes, note))


def _linked_kernels(lines: list[LogLine]) -> Iterator[_Linked]:
    unknown_stacks = {found[1] for line in lines if (found := UNKNOWN_STACK.search(line.text))}
    waiting: dict[tuple[str, str], tuple[str, str]] = {}
    for line in lines:
        target = _LINKED_TARGET.search(line.text)
        link = line.job, target[1] if target else ""
        named, has_figures = _LINKED_NAME.search(line.text), _LINKED_REGISTERS.search(line.text)
        if (named and link in waiting) or (has_figures and link not in waiting):
            raise InputError("the lines of nvlink are out of order here", line.source, line.number)
        if named:
            waiting[link] = named[1], line.source
        elif has_figures:
            name, _ = waiting.pop(link)
            yield _Linked(name, line, name not in unknown_stacks)
    for name, source in waiting.values():
        raise InputError(f"the log ends before the linked figures of {name}", source)


def _after_linking(
    kernels: list[KernelResources], linked: list[_Linked], assumed: Arch | None
) -> list[KernelResources]:
    """What ptxas printed for a kernel that was then linked is provisional."""
    provisional: dict[str, dict[Arch, KernelResources]] = {}
    for kernel in kernels:
        provisional.setdefault(kernel.name, {})[kernel.arch] = kernel
    final: dict[tuple[str, Arch], list[KernelResources]] = {}
    for link in linked:
        compiled, source = provisional.get(link.name, {}), link.line.source
        arch = next(iter(compiled)) if len(compiled) == 1 else assumed
        if target := _LINKED_TARGET.search(link.line.text):
            arch = _arch(target[1], source)
        if arch is None:
            message = (
                f"nvlink does not say which architecture it linked for; give one {option('arch')}"
            )
            raise InputError(message, source, link.line.number)
        final.setdefault((link.name, arch), []).append(_linked(link, arch, compiled.get(arch)))
    merged = []
    for kernel in kernels:
        key = kernel.name, kernel.arch
        merged += final.get(key, [kernel])
        if key in final:
            final[key] = []  # However many objects defined it, the link's figures count once.
    return merged + [kernel for only_linked in final.values() for kernel in only_linked]


def _linked(linked: _Linked, arch: Arch, compiled: KernelResources | None) -> KernelResources:
    text, source = linked.line.text, linked.line.source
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
        static_smem_is_known=bool(SMEM.search(text)) or not is_cut_short(text),
        tensor_memory=_tensor_memory(arch),
        barriers=count_in(text, BARRIERS),
        uses_dynamic_smem=None,
        stack=stack,
        # With no stack, nothing that the kernel calls can have spilled.
        spill_stores=0 if stack == 0 else stores,
        spill_loads=0 if stack == 0 else loads,
    )
