"""Collects each chosen kernel's figures. Those of PTX come from ptxas or from its text."""

import os
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from gputool_core.arch import Arch
from gputool_core.errors import InputError, RuleError, option
from gputool_core.names import listed, short_name
from gputool_core.progress import Progress, no_progress
from gputool_core.ptx.callgraph import CallGraph
from gputool_core.ptx.register_pool import read_register_requests
from gputool_core.ptx.static_usage import StaticUsage, read_static_usage
from gputool_core.ptx.syntax import PtxModule
from gputool_core.resources.collector import collector_paused
from gputool_core.resources.errors import PtxasError
from gputool_core.resources.estimate.budget import register_ceiling
from gputool_core.resources.kernel import (
    KernelResources,
    Note,
    RegisterSource,
    RegisterUsage,
    Toolchain,
    lower_bounds_note,
)
from gputool_core.resources.ptxas import assembly
from gputool_core.resources.ptxas.assembly import Assembled, Job, Unbuildable
from gputool_core.resources.ptxas.options import is_relocatable, sort_recorded
from gputool_core.resources.ptxas.program import HOW_TO_GET_PTXAS, PtxasFinder
from gputool_core.resources.selection import Choice

METHODS = ("auto", "ptxas", "estimate", "declared")

# ptxas resolves these itself; anything else undefined waits for the linker.
_BUILT_IN_FUNCTIONS = frozenset({"vprintf", "malloc", "free", "__assertfail", "__profile"})


class RegisterOptions:
    """How to count the registers of PTX. ptxas is looked for only once there is some."""

    def __init__(
        self,
        method: str = "auto",
        ptxas: str | os.PathLike[str] | None = None,
        arguments: Sequence[str] = (),
        time_limit: float | None = None,
        preferred_versions: Collection[str] = (),
    ) -> None:
        if method not in METHODS:
            raise RuleError("registers-from", f"{method!r} is no method; use {', '.join(METHODS)}")
        self.method = method
        self.arguments = tuple(arguments.split() if isinstance(arguments, str) else arguments)
        self.time_limit = time_limit or assembly.DEFAULT_TIME_LIMIT
        self._ptxas, self._preferred = ptxas, preferred_versions
        self.finder = PtxasFinder(ptxas, self.arguments, preferred_versions)

    def with_arguments(self, *extra: str) -> "RegisterOptions":
        """The same ptxas, with further flags. Of two values for a flag it takes the last."""
        arguments = (*self.arguments, *extra)
        return RegisterOptions("ptxas", self._ptxas, arguments, self.time_limit, self._preferred)

    @cached_property
    def has_ptxas(self) -> bool:
        if self.method == "ptxas":
            self.require_ptxas()
        return self.method in ("auto", "ptxas") and self.finder.first() is not None

    def require_ptxas(self) -> None:
        if not self.finder.first():
            way_out = f"{HOW_TO_GET_PTXAS}, or name it with {option('ptxas')}"
            raise PtxasError(f"ptxas was not found; {way_out}")


@collector_paused()
def collect_resources(
    choices: Sequence[Choice], options: RegisterOptions, progress: Progress = no_progress
) -> list[KernelResources]:
    """Return the figures of each choice, in the same order. Raises PtxError or PtxasError."""
    wanted: dict[PtxModule, dict[Arch, dict[str, None]]] = {}
    for choice in choices:
        if isinstance(module := choice.variant.code, PtxModule):
            wanted.setdefault(module, {}).setdefault(choice.arch, {})[choice.variant.name] = None
    jobs = [
        Job(module, arch, tuple(names))
        for module in wanted
        for arch, names in wanted[module].items()
    ]
    figures = dict(_run_jobs(jobs, options, progress)) if jobs else {}

    def figures_of(choice: Choice) -> KernelResources:
        variant, code = choice.variant, choice.variant.code
        kernel = figures[code, choice.arch, variant.name] if isinstance(code, PtxModule) else code
        return replace(kernel, source=variant.source, location=variant.location)

    return list(map(figures_of, choices))


def _run_jobs(
    jobs: Sequence[Job], options: RegisterOptions, progress: Progress
) -> Iterator[tuple[tuple[PtxModule, Arch, str], KernelResources]]:
    builds: Sequence[Assembled | Unbuildable | None] = [None] * len(jobs)
    if options.has_ptxas:
        for module in dict.fromkeys(job.module for job in jobs):
            _check_jump_tables(module)
        builds = assembly.assemble_all(options.finder, jobs, options.time_limit, progress)
    done, total, graph = 0, sum(len(job.kernels) for job in jobs), None
    for job, build in zip(jobs, builds, strict=True):
        if isinstance(build, Unbuildable) and options.method == "ptxas":
            way_out = f"use another ptxas, or {option('registers_from', 'estimate')}"
            raise PtxasError(f"{build.reason}; {way_out}", job.module.source.name)
        graph = graph if graph and graph.module is job.module else CallGraph(job.module)
        for name in job.kernels:
            yield (job.module, job.arch, name), _kernel(graph, name, job.arch, options, build)
            done += 1
            if not isinstance(build, Assembled):
                progress(done, total)


def _check_jump_tables(module: PtxModule) -> None:
    """ptxas would spend gigabytes on tables that are past the parser's limit."""
    graph = CallGraph(module)
    for function in module.functions.values():
        span = function.body_span
        if span and module.source.text.find(".branchtargets", *span) > 0:
            graph.body(function)


def _kernel(
    graph: CallGraph,
    name: str,
    arch: Arch,
    options: RegisterOptions,
    build: Assembled | Unbuildable | None,
) -> KernelResources:
    module = graph.module
    function = module.functions[name]
    usage = read_static_usage(graph, function)
    unlinked = [short_name(f) for f in usage.undefined_callees if f not in _BUILT_IN_FUNCTIONS]
    notes = [lower_bounds_note(f"{listed(unlinked)} will come from the linker")] if unlinked else []
    requests = read_register_requests(graph.body(function)) if usage.moves_registers else None
    from_text = KernelResources(
        name=name,
        source=module.source.name,
        arch=arch,
        register_usage=RegisterUsage.exactly(usage.declared_registers, RegisterSource.DECLARED),
        static_smem=usage.static_smem,
        barriers=usage.barriers,
        uses_dynamic_smem=usage.uses_dynamic_smem,
        uses_clusters=usage.uses_clusters,
        syncs_grid=usage.syncs_grid,
        tensor_memory=usage.tensor_memory,
        moves_registers=usage.moves_registers,
        register_requests=requests,
        doubt=_other_code_runs(module, arch),
        bounds=function.bounds,
        shared_arrays=usage.shared_arrays,
        awaits_linking=bool(unlinked),
        notes=tuple(notes),
    )
    if isinstance(build, Assembled):
        return _with_ptxas_figures(from_text, usage, build)
    from_text = replace(from_text, notes=(*notes, *_without_ptxas(module, options, build)))
    if options.method == "declared":
        return from_text

    from gputool_core.resources.estimate.model import estimate_registers  # Only some runs need it.

    flags = [*sort_recorded(module.recorded_options).passed, *options.arguments]
    try:
        estimate = estimate_registers(graph, function, usage, arch, flags)
    except RuleError as error:
        raise InputError(f"{short_name(name)}: {error}", module.source.name) from error
    return replace(from_text, register_usage=estimate)


def _with_ptxas_figures(
    kernel: KernelResources, usage: StaticUsage, build: Assembled
) -> KernelResources:
    entry, output = build.entries[kernel.name], build.output
    registers, static_smem = entry.registers or 0, entry.static_smem or 0
    barriers = usage.barriers if entry.barriers is None else entry.barriers
    stack = None if kernel.name in output.unknown_stacks else entry.stack
    if is_relocatable(build.arguments):  # ptxas then reports the kernel alone; do as nvlink will.
        callees = (build.function_registers.get(callee, 0) for callee in usage.callees)
        registers = max([registers, *callees])
        static_smem, barriers = max(static_smem, usage.static_smem), max(barriers, usage.barriers)
        stack = None if usage.callees else stack
    stores, loads = output.spills(entry, usage.callees)
    notes = [Note(f"ptxas warns: {text}") for text in output.warnings_by_word.get(kernel.name, ())]
    if static_smem > usage.static_smem and build.may_spill_to_shared:
        spilled = static_smem - usage.static_smem
        notes.append(Note(f"{spilled:,} bytes of the static shared memory hold spills."))
    ignored = output.setmaxnreg_ignored
    if kernel.moves_registers and ignored and not build.keeps_setmaxnreg(kernel.name):
        kernel = replace(kernel, moves_registers=False, register_requests=None)
        text = f"{ignored} No warpgroup gets more than {registers} registers."
        notes.append(Note(text, warning=True))
    if build.ignored_options and not kernel.doubt:
        flags = " ".join(build.ignored_options)
        way_out = f"give the binary itself, or pass it with {option('ptxas_arg')}"
        doubt = f"the binary records {flags}, which ptxas was not given: {way_out}"
        kernel = replace(kernel, doubt=doubt)
    return replace(
        kernel,
        register_usage=RegisterUsage.exactly(registers, RegisterSource.PTXAS),
        static_smem=static_smem,
        barriers=barriers,
        stack=stack,
        spill_stores=stores,
        spill_loads=loads,
        register_cap=register_ceiling(kernel.bounds, kernel.arch, build.arguments).registers,
        toolchain=Toolchain(build.ptxas.version, build.arguments),
        notes=(*kernel.notes, *build.notes, *notes),
    )


def _other_code_runs(module: PtxModule, arch: Arch) -> str | None:
    older = [cubin for cubin in module.machine_code if cubin.cubin_runs_on(arch)]
    if not older or arch.number in {cubin.number for cubin in older}:
        return None
    return (
        f"the binary has machine code for {max(older)}, which an {arch} GPU would run in place of "
        "this PTX: give gputool the binary itself"
    )


def _without_ptxas(
    module: PtxModule, options: RegisterOptions, build: Unbuildable | None
) -> Iterator[Note]:
    if build:
        yield Note(f"Registers are estimated, because {build.reason}.", warning=True)
    elif options.method == "auto":
        text = f"Registers are estimated, because ptxas was not found: {HOW_TO_GET_PTXAS}."
        yield Note(text, warning=True)
    elif options.method == "declared":
        yield Note(
            "Declared registers are virtual, and typically nine times the real count; "
            "do not size a launch by them.",
            warning=True,
        )
    if options.arguments:
        yield Note("Without ptxas, no flag but -maxrregcount has any effect.", warning=True)
    if module.debug:
        yield Note(
            "This is a debug build, whose shared memory and barriers only ptxas gives exactly.",
            warning=True,
        )
