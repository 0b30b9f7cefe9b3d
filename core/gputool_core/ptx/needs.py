"""What a kernel's text shows it to need: shared memory, barriers and declared registers.

The rules for the first two were found by experiment with ptxas 13.0, which tests compare with.
"""

from typing import NamedTuple

from gputool_core.ptx.callgraph import CallGraph, Reach
from gputool_core.ptx.constants import Constants
from gputool_core.ptx.syntax import Body, Function, Variable

_ALL_BARRIERS = 16
_DYNAMIC_ALIGNMENT = 16
_NOT_BLOCK_BARRIERS = frozenset({"warp", "cluster"})
_CLUSTER_REGISTERS = ("%cluster", "%nclusterid")


class Needs(NamedTuple):
    static_smem: int
    shared_arrays: tuple[tuple[str, int], ...]  # Names and bytes, in address order.
    uses_dynamic_smem: bool
    barriers: int
    declared_registers: int
    callees: tuple[str, ...]
    undefined_callees: tuple[str, ...]
    uses_clusters: bool
    uses_tensor_memory: bool
    multiplies_matrices: bool
    moves_registers: bool  # With setmaxnreg, from one warpgroup to another.


def read_needs(graph: CallGraph, kernel: Function) -> Needs:
    reach = graph.reach(kernel)
    bodies = [graph.body(function) for function in reach.functions]
    mentioned = {each for body in bodies for each in body.mentioned if each.space == ".shared"}
    arrays = _in_address_order(graph, reach, mentioned)
    opcodes = {instruction.opcode for body in bodies for instruction in body.instructions}
    outer_names = {name for body in bodies for name in body.outer_names}
    bounds = kernel.bounds
    return Needs(
        static_smem=_laid_out(arrays, graph.module.variables),
        shared_arrays=tuple((array.name, array.size or 0) for array in arrays),
        uses_dynamic_smem=any(variable.size is None for variable in mentioned)
        or any(parameter.points_to_shared for parameter in kernel.parameters)
        or "%dynamic_smem_size" in outer_names,
        barriers=max(map(_barriers, bodies)) if opcodes & {"bar", "barrier"} else 0,
        declared_registers=sum(
            variable.words * (1 if variable.count is None else variable.count)
            for variable in bodies[0].declared
            if variable.space == ".reg"
        ),
        callees=tuple(function.name for function in reach.functions[1:]),
        undefined_callees=reach.undefined,
        uses_clusters=bool(bounds.reqnctapercluster or bounds.maxclusterrank)
        or bounds.explicitcluster
        or "mapa" in opcodes
        or any(name.startswith(_CLUSTER_REGISTERS) for name in outer_names),
        uses_tensor_memory="tcgen05" in opcodes,
        multiplies_matrices=not opcodes.isdisjoint({"mma", "wmma", "wgmma"}),
        moves_registers="setmaxnreg" in opcodes,
    )


def _in_address_order(graph: CallGraph, reach: Reach, mentioned: set[Variable]) -> list[Variable]:
    """The order decides the padding, and it is not the order of declaration.

    Arrays in use come first: those with external linkage, then the rest; within each, the
    module's own and then each function's. Arrays declared and never used follow: the kernel's,
    then its callees' by function name.
    """
    owners, unused = {}, []
    for function in sorted(reach.functions, key=lambda each: (not each.is_kernel, each.name)):
        for variable in graph.body(function).declared:
            if variable.space == ".shared":
                owners[variable.position] = function
                if variable not in mentioned:
                    unused.append(variable)

    def place(variable: Variable) -> tuple[bool, int, int, str]:
        owner = owners.get(variable.position)
        linkage = owner.linkage if owner else variable.linkage
        return not linkage, owner.first_declared if owner else -1, variable.position, variable.name

    return [each for each in (*sorted(mentioned, key=place), *unused) if each.size is not None]


def _laid_out(arrays: list[Variable], module_variables: list[Variable]) -> int:
    end = 0
    for array in arrays:
        end += -end % array.alignment + (array.size or 0)
    # Dynamic memory starts where static ends, so a dynamic array pads even kernels that ignore it.
    dynamic = [each for each in module_variables if each.space == ".shared" and each.size is None]
    if dynamic:
        end += -end % max(_DYNAMIC_ALIGNMENT, *(each.alignment for each in dynamic))
    return end


def _barriers(body: Body) -> int:
    """The highest barrier id plus one; an id known only at run time takes them all."""
    constants, count = None, 0
    for index, (opcode, modifiers, operands, _) in enumerate(body.instructions):
        if opcode not in ("bar", "barrier") or _NOT_BLOCK_BARRIERS.intersection(modifiers):
            continue
        place = "red" in modifiers  # A reduction's result comes before the id.
        operand = operands[place] if len(operands) > place else ()
        if operand == ("0",):
            count = max(count, 1)
            continue
        constants = constants or Constants(body)
        barrier = constants.value(operand, index)
        count = max(count, _ALL_BARRIERS if barrier is None else barrier % _ALL_BARRIERS + 1)
    return count
