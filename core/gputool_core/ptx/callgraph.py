"""Which functions a kernel can reach, by ptxas's rules."""

from functools import cached_property
from typing import NamedTuple

from gputool_core.ptx.body import BodyParser
from gputool_core.ptx.scope import Scope
from gputool_core.ptx.syntax import Body, Function, Instruction, PtxModule, Variable


class _Edges(NamedTuple):
    called: frozenset[str]
    address_taken: frozenset[str]
    calls_through_pointer: bool


class Reach(NamedTuple):
    functions: tuple[Function, ...]  # With bodies; the kernel comes first.
    undefined: tuple[str, ...]  # Called, but defined in another module.
    follows_pointers: bool


def callee(instruction: Instruction) -> Variable | str:
    """The function that a `call` names, or the register that holds its address."""
    return next((tokens[0] for tokens in instruction.operands if tokens and tokens[0] != "("), "")


class CallGraph:
    def __init__(self, module: PtxModule) -> None:
        self.module = module
        self._scope = Scope(variables=module.variables)
        self._bodies: dict[str, Body] = {}
        self._last_kernel = ""
        self._edges: dict[str, _Edges] = {}

    def body(self, function: Function) -> Body:
        if function.name not in self._bodies:
            if function.is_kernel:  # Nothing calls a kernel, so keep only one in memory.
                self._bodies.pop(self._last_kernel, None)
                self._last_kernel = function.name
            parser = BodyParser(self.module.source, function, self._scope)
            self._bodies[function.name] = parser.parse()
        return self._bodies[function.name]

    def definition(self, name: str) -> Function | None:
        function = self.module.functions.get(self.module.aliases.get(name, name))
        return function if function and function.body_span and not function.is_kernel else None

    def reach(self, kernel: Function) -> Reach:
        functions, undefined = [kernel], set()
        seen, follows_pointers = {kernel.name}, False
        for function in functions:  # The list grows as callees turn up.
            edges = self._edges_of(function)
            names = edges.called
            # Code that so much as touches a function pointer may reach any pointed-to function.
            if not follows_pointers and (edges.address_taken or edges.calls_through_pointer):
                names, follows_pointers = names | self.pointed_to, True
            for name in sorted(names):
                if not (found := self.definition(name)):
                    undefined.add(name)
                elif found.name not in seen:
                    seen.add(found.name)
                    functions.append(found)
        return Reach(tuple(functions), tuple(sorted(undefined)), follows_pointers)

    @cached_property
    def pointed_to(self) -> frozenset[str]:
        """The functions whose address is taken anywhere in the module."""
        names = {name for variable in self.module.variables for name in variable.mentions}
        for function in self.module.functions.values():
            if function.body_span:
                names |= self._edges_of(function).address_taken
        return frozenset(filter(self._is_device_function, names))

    def _is_device_function(self, name: str) -> bool:
        return name in self.module.functions and not self.module.functions[name].is_kernel

    def _edges_of(self, function: Function) -> _Edges:
        if function.name not in self._edges:
            body = self.body(function)
            targets = {callee(step) for step in body.instructions if step.opcode == "call"}
            called = frozenset(target for target in targets if isinstance(target, str))
            named = {name for variable in body.mentioned for name in variable.mentions}
            if any(map(self._is_device_function, body.outer_names)):
                others = (step for step in body.instructions if step.opcode != "call")
                items = (item for step in others for operand in step.operands for item in operand)
                named.update(item for item in items if isinstance(item, str))
            taken = frozenset(filter(self._is_device_function, named))
            self._edges[function.name] = _Edges(called, taken, len(called) < len(targets))
        return self._edges[function.name]
