"""One or more PTX modules as one body of code, with their names resolved as nvlink would."""

import threading
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from gputool_core.ptx.callgraph import CallGraph
from gputool_core.ptx.syntax import Body, Function, PtxModule, Variable

_SHARED_LINKAGES = (".extern", ".weak", ".common")


class Defined(NamedTuple):
    module: PtxModule
    function: Function


class LinkedCode:
    def __init__(self, modules: Sequence[PtxModule]) -> None:
        self.modules = tuple(modules)
        self.lock = threading.RLock()  # Bodies are parsed on demand.
        self._inner_homes: dict[Variable, PtxModule] = {}
        self._graphs = {module: CallGraph(module) for module in modules}

    def body(self, defined: Defined) -> Body:
        body = self._graphs[defined.module].body(defined.function)
        static = (item for item in body.declared if item.space in (".global", ".const"))
        self._inner_homes |= dict.fromkeys(static, defined.module)
        return body

    def function(self, module: PtxModule, name: str) -> Defined | None:
        """What `name` means in `module`, if some module defines it."""
        own = module.functions.get(module.aliases.get(name, name))
        if own and own.body_span:
            return Defined(module, own)
        return self._visible_functions.get(name) if own else None

    def variable(self, variable: Variable) -> Variable | None:
        """Its definition, if some module has one."""
        if variable.linkage not in _SHARED_LINKAGES or variable.space == ".shared":
            return variable
        return self._visible_variables.get(variable.name)

    def number(self, defined: Defined) -> int:
        """It starts from 1, and is the lower half of the function's address."""
        return self._numbers[defined.module, defined.function.name]

    @cached_property
    def homes(self) -> dict[Variable, PtxModule]:
        """The module of each variable that is declared outside any function."""
        return {variable: module for module in self.modules for variable in module.variables}

    def home(self, variable: Variable) -> PtxModule:
        """The module of any variable whose function's body has been parsed."""
        return self.homes.get(variable) or self._inner_homes[variable]

    def declared(self, module: PtxModule, name: str) -> Variable | None:
        return next((item for item in module.variables if item.name == name), None)

    def reach(self, kernel: Defined) -> list[Defined]:
        """The kernel, and then every function that it may call."""
        found, roots, follows_pointers = {kernel: None}, [kernel], False
        for module, root in roots:  # The list grows as other modules' functions turn up.
            reach = self._graphs[module].reach(root)
            found |= {Defined(module, function): None for function in reach.functions}
            named = [(module, name) for name in reach.undefined]
            if reach.follows_pointers and not follows_pointers:
                follows_pointers, graphs = True, self._graphs.items()
                named += [
                    (home, name) for home, graph in graphs for name in sorted(graph.pointed_to)
                ]
            for defined in filter(None, (self.function(*pair) for pair in named)):
                if defined not in found:
                    found[defined] = None
                    roots.append(defined)
        return list(found)

    @cached_property
    def _numbers(self) -> dict[tuple[PtxModule, str], int]:
        names = ((module, name) for module in self.modules for name in module.functions)
        return {key: number for number, key in enumerate(names, 1)}

    @cached_property
    def _visible_functions(self) -> dict[str, Defined]:
        pairs = (Defined(home, f) for home in self.modules[::-1] for f in home.functions.values())
        visible = [pair for pair in pairs if pair.function.body_span and pair.function.linkage]
        visible.sort(key=lambda pair: pair.function.linkage != ".weak")
        return {pair.function.name: pair for pair in visible}

    @cached_property
    def _visible_variables(self) -> dict[str, Variable]:
        visible = [item for item in reversed(self.homes) if item.linkage not in (None, ".extern")]
        visible.sort(key=lambda variable: variable.linkage == ".visible")
        return {variable.name: variable for variable in visible}
