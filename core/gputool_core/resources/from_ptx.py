"""Gives each chosen PTX kernel its figures, from ptxas, the estimate or the declarations."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from gputool_core.arch import Arch
from gputool_core.errors import RuleError
from gputool_core.names import listed, short_name
from gputool_core.ptx.callgraph import CallGraph
from gputool_core.ptx.needs import Needs, read_needs
from gputool_core.ptx.syntax import PtxModule
from gputool_core.resources.assembly import (
    DEFAULT_TIME_LIMIT,
    Assembled,
    Job,
    Progress,
    Unbuildable,
    assemble_all,
    recorded_options,
)
from gputool_core.resources.errors import PtxasError
from gputool_core.resources.kernel import KernelResources, Note, RegisterSource, RegisterUsage
from gputool_core.resources.ptxas import HOW_TO_GET_PTXAS, Ptxas, find_ptxas
from gputool_core.resources.selection import Choice

METHODS = ("auto", "ptxas", "estimate", "declared")

# ptxas resolves these itself; anything else undefined waits for the linker.
_BUILT_IN_FUNCTIONS = frozenset({"vprintf", "malloc", "free", "__assertfail", "__profile"})


class Method(NamedTuple):
    """How to count registers."""

    name: str
    ptxas: Ptxas | None = None
    arguments: tuple[str, ...] = ()
    time_limit: float = DEFAULT_TIME_LIMIT


def choose_method(
    name: str,
    ptxas: str | os.PathLike[str] | None = None,
    arguments: Sequence[str] = (),
    time_limit: float | None = None,
) -> Method:
    if name not in METHODS:
        raise RuleError("registers-from", f"{name!r} is no method; use {', '.join(METHODS)}")
    found = find_ptxas(ptxas, arguments) if name in ("auto", "ptxas") else None
    if name == "ptxas" and not found:
        raise PtxasError(f"ptxas was not found; {HOW_TO_GET_PTXAS}, or name it with --ptxas")
    return Method(name, found, tuple(arguments), time_limit or DEFAULT_TIME_LIMIT)


def measure(
    choices: Sequence[Choice], method: Method, progress: Progress = lambda done, total: None
) -> list[KernelResources]:
    """Return the figures of each choice, in the same order."""
    wanted: dict[PtxModule, dict[Arch, dict[str, None]]] = {}
    for choice in choices:
        by_arch = wanted.setdefault(choice.variant.module, {})
        by_arch.setdefault(choice.arch, {})[choice.variant.name] = None
    jobs = [
        Job(each, arch, tuple(names)) for each in wanted for arch, names in wanted[each].items()
    ]
    builds: Sequence[Assembled | Unbuildable | None] = [None] * len(jobs)
    if method.ptxas:
        builds = assemble_all(method.ptxas, jobs, method.time_limit, progress)

    figures, graph = {}, None
    total = sum(len(job.kernels) for job in jobs)
    for job, build in zip(jobs, builds, strict=True):
        if isinstance(build, Unbuildable) and method.name == "ptxas":
            way_out = "use another ptxas, or --registers-from estimate"
            raise PtxasError(f"{build.reason}; {way_out}", job.module.source.name)
        graph = graph if graph and graph.module is job.module else CallGraph(job.module)
        for name in job.kernels:
            figures[job.module, job.arch, name] = _kernel(graph, name, job.arch, method, build)
            if not isinstance(build, Assembled):
                progress(len(figures), total)
    return [figures[each.variant.module, each.arch, each.variant.name] for each in choices]


def _kernel(
    graph: CallGraph, name: str, arch: Arch, method: Method, build: Assembled | Unbuildable | None
) -> KernelResources:
    module = graph.module
    function = module.functions[name]
    needs = read_needs(graph, function)
    unlinked = [each for each in needs.undefined_callees if each not in _BUILT_IN_FUNCTIONS]
    notes = list(_beyond_the_model(needs))
    if unlinked:
        notes.append(
            _lower_bounds(f"{listed([*map(short_name, unlinked)])} will come from the linker")
        )
    from_text = KernelResources(
        name=name,
        source=module.source.name,
        arch=arch,
        register_usage=RegisterUsage.exactly(needs.declared_registers, RegisterSource.DECLARED),
        static_smem=needs.static_smem,
        barriers=needs.barriers,
        uses_dynamic_smem=needs.uses_dynamic_smem,
        bounds=function.bounds,
        shared_arrays=needs.shared_arrays,
        awaits_linking=bool(unlinked),
        notes=tuple(notes),
    )
    if isinstance(build, Assembled):
        return _with_ptxas_figures(from_text, needs, build)
    from_text = replace(from_text, notes=(*notes, *_without_ptxas(module, method, build)))
    if method.name == "declared":
        return from_text

    from gputool_core.resources.estimate.model import estimate_registers  # Only some runs need it.

    options = [*recorded_options(module), *method.arguments]
    return replace(
        from_text, register_usage=estimate_registers(graph, function, needs, arch, options)
    )


def _with_ptxas_figures(kernel: KernelResources, needs: Needs, build: Assembled) -> KernelResources:
    entry = build.output.entries[kernel.name]
    frame = build.output.frame(kernel.name, needs.callees)
    static_smem = entry.static_smem
    barriers = needs.barriers if entry.barriers is None else entry.barriers
    notes, awaits_linking = [*kernel.notes, *build.notes], kernel.awaits_linking
    if build.relocatable:  # ptxas then reports the kernel alone; the text shows the rest.
        static_smem, barriers = max(static_smem, needs.static_smem), max(barriers, needs.barriers)
        notes.append(Note("ptxas was given -c, as for relocatable device code."))
        if needs.callees and not awaits_linking:
            notes.append(_lower_bounds("The linker will add the registers of the functions called"))
            awaits_linking = True
    return replace(
        kernel,
        register_usage=RegisterUsage.exactly(entry.registers or 0, RegisterSource.PTXAS),
        static_smem=static_smem,
        barriers=barriers,
        stack=frame.stack,
        spill_stores=frame.spill_stores,
        spill_loads=frame.spill_loads,
        awaits_linking=awaits_linking,
        notes=tuple(notes),
    )


def _lower_bounds(cause: str) -> Note:
    return Note(f"{cause}, so the figures may rise and occupancy is an upper bound.", warning=True)


def _without_ptxas(module: PtxModule, method: Method, build: Unbuildable | None) -> Iterator[Note]:
    if build:
        yield Note(f"Registers are estimated, because {build.reason}.", warning=True)
    elif method.name == "auto":
        text = f"Registers are estimated, because ptxas was not found: {HOW_TO_GET_PTXAS}."
        yield Note(text, warning=True)
    elif method.name == "declared":
        yield Note(
            "Declared registers are virtual, and typically nine times the real count; "
            "do not size a launch by them.",
            warning=True,
        )
    if method.arguments:
        yield Note("Without ptxas, no --ptxas-arg but -maxrregcount has any effect.", warning=True)
    if module.debug:
        yield Note(
            "This is a debug build, whose shared memory and barriers only ptxas gives exactly.",
            warning=True,
        )


def _beyond_the_model(needs: Needs) -> Iterator[Note]:
    if needs.uses_clusters:
        yield Note(
            "Clusters are not modelled. A cluster's blocks must be placed together, so fewer may "
            "be resident; cudaOccupancyMaxActiveClusters gives the number on a GPU."
        )
    if needs.uses_tensor_memory:
        yield Note(
            "Tensor memory is not modelled. An SM's blocks share its 512 columns, so fewer "
            "blocks may run at once."
        )
    if needs.moves_registers:
        yield Note("Registers are those at launch, before setmaxnreg moves them between warps.")
