"""What a kernel's text shows it to need: shared memory, barriers, tensor memory and registers.

The rules for the first two were found by experiment with ptxas 13.0, which tests compare with.
"""

from collections.abc import Mapping
from typing import NamedTuple
from weakref import WeakKeyDictionary

from gputool_core.ptx.callgraph import CallGraph, Reach
from gputool_core.ptx.constants import Constants
from gputool_core.ptx.syntax import Body, Function, Variable
from gputool_core.ptx.tensor_memory import TensorMemory, read_tensor_memory

_ALL_BARRIERS = 16
_DYNAMIC_ALIGNMENT = 16
_NOT_BLOCK_BARRIERS = frozenset({"warp", "cluster"})
_CLUSTER_REGISTERS = ("%cluster", "%nclusterid")
# The address of the grid's barrier, in NVIDIA's cooperative_groups/details/driver_abi.h.
_GRID_WORKSPACE = frozenset({"%envreg1", "%envreg2"})


class StaticUsage(NamedTuple):
    static_smem: int
    shared_arrays: tuple[tuple[str, int], ...]  # Names and bytes, in address order.
    uses_dynamic_smem: bool
    barriers: int
    declared_registers: int
    callees: tuple[str, ...]
    undefined_callees: tuple[str, ...]
    uses_clusters: bool
    tensor_memory: TensorMemory
    moves_registers: bool  # With setmaxnreg, from one warpgroup to another.
    syncs_grid: bool


class _Summary(NamedTuple):
    """What one function adds to every kernel that reaches it."""

    shared_declared: list[Variable]
    shared_mentioned: set[Variable]
    opcodes: set[str]
    outer_names: set[str]
    barriers: int


_SUMMARIES: WeakKeyDictionary[CallGraph, dict[str, _Summary]] = WeakKeyDictionary()


def read_static_usage(graph: CallGraph, kernel: Function) -> StaticUsage:
    reach = graph.reach(kernel)
    summaries = {function.name: _summary(graph, function) for function in reach.functions}
    mentioned = {
        variable for summary in summaries.values() for variable in summary.shared_mentioned
    }
    opcodes = {opcode for summary in summaries.values() for opcode in summary.opcodes}
    outer_names = {name for summary in summaries.values() for name in summary.outer_names}
    arrays = _in_address_order(reach, summaries, mentioned)
    return StaticUsage(
        static_smem=_laid_out(arrays, graph.module.dynamic_alignment),
        shared_arrays=tuple((array.name, array.size or 0) for array in arrays),
        uses_dynamic_smem=any(variable.size is None for variable in mentioned)
        or any(parameter.points_to_shared for parameter in kernel.parameters)
        or "%dynamic_smem_size" in outer_names,
        barriers=max(summary.barriers for summary in summaries.values()),
        declared_registers=sum(
            variable.words * (1 if variable.count is None else variable.count)
            for variable in graph.body(kernel).declared
            if variable.space == ".reg"
        ),
        callees=tuple(function.name for function in reach.functions[1:]),
        undefined_callees=reach.undefined,
        uses_clusters="mapa" in opcodes
        or any(name.startswith(_CLUSTER_REGISTERS) for name in outer_names),
        tensor_memory=read_tensor_memory([*map(graph.body, reach.functions)])
        if "tcgen05" in opcodes
        else TensorMemory(),
        moves_registers="setmaxnreg" in opcodes,
        syncs_grid=outer_names >= _GRID_WORKSPACE and _has_grid_barrier(graph, reach),
    )


def _has_grid_barrier(graph: CallGraph, reach: Reach) -> bool:
    """grid.sync() adds to a counter and then polls it; `is_valid` only reads its address."""
    steps = [step for function in reach.functions for step in graph.body(function).instructions]
    loads = (step.modifiers for step in steps if step.opcode == "ld")
    polls = any("acquire" in modifiers or "volatile" in modifiers for modifiers in loads)
    return polls and any(step.opcode == "atom" for step in steps)


def _summary(graph: CallGraph, function: Function) -> _Summary:
    known = _SUMMARIES.setdefault(graph, {})
    if function.name in known:
        return known[function.name]
    body = graph.body(function)
    opcodes = {instruction.opcode for instruction in body.instructions}
    summary = _Summary(
        [variable for variable in body.declared if variable.space == ".shared"],
        {variable for variable in body.mentioned if variable.space == ".shared"},
        opcodes,
        body.outer_names,
        _barriers(body) if opcodes & {"bar", "barrier"} else 0,
    )
    if not function.is_kernel:
        known[function.name] = summary
    return summary


def _in_address_order(
    reach: Reach, summaries: Mapping[str, _Summary], mentioned: set[Variable]
) -> list[Variable]:
    """The order decides the padding, and it is not the order of declaration.

    Arrays in use come first: those with external linkage, then the rest; within each, the
    module's own and then each function's. Arrays declared and never used follow: the kernel's,
    then its callees' by function name.
    """
    owners, unused = {}, []
    for function in sorted(
        reach.functions, key=lambda reached: (not reached.is_kernel, reached.name)
    ):
        for variable in summaries[function.name].shared_declared:
            owners[variable.position] = function
            if variable not in mentioned:
                unused.append(variable)

    def place(variable: Variable) -> tuple[bool, int, int, str]:
        owner = owners.get(variable.position)
        linkage = owner.linkage if owner else variable.linkage
        return not linkage, owner.first_declared if owner else -1, variable.position, variable.name

    return [array for array in (*sorted(mentioned, key=place), *unused) if array.size is not None]


def _laid_out(arrays: list[Variable], dynamic_alignment: int) -> int:
    end = 0
    for array in arrays:
        end += -end % array.alignment + (array.size or 0)
    # Dynamic memory starts where static ends, so a dynamic array pads even kernels that ignore it.
    return end + -end % max(dynamic_alignment, _DYNAMIC_ALIGNMENT) if dynamic_alignment else end


def _barriers(body: Body) -> int:
    """The highest barrier id plus one; an id known only at run time takes them all."""
    constants, count = None, 0
    for index, (opcode, modifiers, operands, *_) in enumerate(body.instructions):
        if opcode not in ("bar", "barrier") or _NOT_BLOCK_BARRIERS.intersection(modifiers):
            continue
        place = 1 if "red" in modifiers else 0  # A reduction's result comes before the id.
        operand = operands[place] if len(operands) > place else ()
        if operand == ("0",):
            count = max(count, 1)
            continue
        constants = constants or Constants(body)
        barrier = constants.value(operand, index)
        count = max(count, _ALL_BARRIERS if barrier is None else barrier % _ALL_BARRIERS + 1)
    return count
