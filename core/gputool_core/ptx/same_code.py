"""Tells whether two modules hold the same kernel, whatever names the compiler made up in each."""

import re
from collections.abc import Iterator

from gputool_core.ptx.callgraph import CallGraph
from gputool_core.ptx.syntax import PtxModule, Variable

# What differs between two files' copies of one function: nvcc's hash of the file, and counters.
_MADE_UP = re.compile(r"\d*_(?:INTERNAL|GLOBAL__N_)_\w+|(?<=\$str)\$\d+|(?<=prototype_)\d+")


def is_same_kernel(name: str, first: PtxModule, second: PtxModule) -> bool:
    """Whether its bounds, its code, its callees' code and the variables that they use are equal."""
    return first.text == second.text or list(_outline(first, name)) == list(_outline(second, name))


def _outline(module: PtxModule, name: str) -> Iterator[object]:
    graph, kernel = CallGraph(module), module.kernels[name]
    numbers: dict[Variable, int] = {}

    def neutral(token: Variable | str) -> object:
        if isinstance(token, str):
            return _MADE_UP.sub("", token)
        values = module.source.text[slice(*token.initializer)] if token.initializer else ""
        number = numbers.setdefault(token, len(numbers))
        return number, token.space, token.size, _MADE_UP.sub("", values).split()

    yield kernel.bounds
    for function in graph.reach(kernel).functions:
        body = graph.body(function)
        yield list(map(neutral, function.parameters)), body.branch_targets
        for index, step in enumerate(body.instructions):
            operands = step.operands[:-1] if index in body.branch_targets else step.operands
            tokens = [list(map(neutral, operand)) for operand in operands]
            guard = step.guard and neutral(step.guard)
            yield step.opcode, step.modifiers, tokens, guard, step.guard_negated
