"""Adds up the words that a chain of calls keeps live, from each function's own."""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from gputool_core.ptx.callgraph import CallGraph
from gputool_core.ptx.syntax import Function
from gputool_core.resources.estimate.operations import THROUGH_POINTER

_UNSEEN_CALLEE_WORDS = 16


class Frame(NamedTuple):
    """What one function keeps live, its callees aside."""

    words: int
    across: Mapping[str, int]  # The most that outlive a call, by callee.
    margin_above: int = 0  # The registers that ptxas may add to them.
    margin_below: int = 0  # Those that it may save.


class Callees:
    """One kernel's. Recursion makes a sum depend on where it starts, so kernels share no sums."""

    def __init__(self, graph: CallGraph, frame_of: Callable[[Function], Frame]) -> None:
        self._graph, self._frame_of = graph, frame_of
        self._words: dict[str, int] = {}
        self._unfinished: set[str] = set()
        self.recurse = False

    def words_inside(self, callee: str) -> int:
        path = [] if callee in self._words else [self._enter(callee)]
        while path:  # Depth first, without Python's limit on recursion.
            name, frame, unvisited = path[-1]
            following = next((callee for callee in unvisited if callee not in self._words), None)
            if following is None:
                sums = (across + self._words[callee] for callee, across in frame.across.items())
                self._words[name] = max([frame.words, *sums])
                self.recurse |= not self._unfinished.isdisjoint(frame.across)
                self._unfinished.remove(name)
                path.pop()
            else:
                path.append(self._enter(following))
        return self._words[callee]

    def _enter(self, name: str) -> tuple[str, Frame, Iterator[str]]:
        self._words[name] = 0  # A recursive call saves its caller's words on the stack.
        self._unfinished.add(name)
        if name == THROUGH_POINTER:
            frame = Frame(_UNSEEN_CALLEE_WORDS, dict.fromkeys(sorted(self._graph.pointed_to), 0))
        elif function := self._graph.definition(name):
            frame = self._frame_of(function)
        else:
            frame = Frame(_UNSEEN_CALLEE_WORDS, {})
        return name, frame, iter(frame.across)
