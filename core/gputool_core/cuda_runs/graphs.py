"""Graphs of work. The race check orders their nodes by the edges alone."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from enum import IntEnum
from graphlib import CycleError, TopologicalSorter

from gputool_core.cuda_runs.errors import Code, invalid
from gputool_core.cuda_runs.handles import Handle
from gputool_core.cuda_runs.structs import c_enum
from gputool_core.emulator import Event, Stream

Work = Callable[[Stream], None]  # A launch, a copy or the like. It is given the stream it is on.


@c_enum("cudaGraphNodeType")
class NodeType(IntEnum):
    Kernel = 0
    Memcpy = 1
    Memset = 2
    Host = 3
    Graph = 4
    Empty = 5
    MemAlloc = 10
    MemFree = 11


def no_work(stream: Stream) -> None:
    """That of an empty node."""


@dataclass(eq=False)
class Node(Handle):
    noun, error_code = "graph node", Code.InvalidValue

    graph: "Graph"
    type: NodeType
    work: Work
    dependencies: list["Node"]


@dataclass(eq=False)
class Graph(Handle):
    noun, error_code = "graph", Code.InvalidValue

    nodes: list[Node] = field(default_factory=list)

    def add(self, node_type: NodeType, work: Work, dependencies: Iterable[Node]) -> Node:
        self.nodes.append(Node(self, node_type, work, list(dict.fromkeys(dependencies))))
        return self.nodes[-1]

    @property
    def shape(self) -> list[tuple[NodeType, list[int]]]:
        """Each node's type, and the places of its dependencies."""
        places = {node: place for place, node in enumerate(self.nodes)}
        return [(node.type, [places[other] for other in node.dependencies]) for node in self.nodes]

    def copy(self) -> "Graph":
        graph = Graph()
        copies = {node: graph.add(node.type, node.work, []) for node in self.nodes}
        for node, copy in copies.items():
            copy.dependencies = [copies[other] for other in node.dependencies]
        return graph


class GraphExec(Handle):
    """A graph as it was when instantiated. Each chain of its nodes runs on a stream of its own."""

    noun, error_code = "executable graph", Code.InvalidValue

    def __init__(self, graph: Graph, new_stream: Callable[[str], Stream]) -> None:
        self.shape = graph.shape
        self.places = {node: place for place, node in enumerate(graph.nodes)}
        self.works = [node.work for node in graph.nodes]
        edges = {place: dependencies for place, (_, dependencies) in enumerate(self.shape)}
        if all(other < place for place in edges for other in edges[place]):
            order = list(edges)
        else:
            try:
                order = list(TopologicalSorter(edges).static_order())
            except CycleError:
                raise invalid("the graph's edges form a cycle") from None
        self._branches: list[Stream] = []
        self._steps: list[tuple[int, Stream, list[int]]] = []
        ends: dict[int, Stream] = {}  # The last node of each branch so far.
        for place in order:
            continued = next((other for other in edges[place] if other in ends), None)
            if continued is None:
                self._branches.append(new_stream(f"branch {len(self._branches) + 1} of a graph"))
            ends[place] = self._branches[-1] if continued is None else ends.pop(continued)
            others = [other for other in edges[place] if other != continued]
            self._steps.append((place, ends[place], others))

    def as_work(self) -> Work:
        """One launch of it, which later changes to its nodes do not reach."""
        works = list(self.works)

        def run(stream: Stream) -> None:
            start, ended = stream.record(), dict[int, Event]()
            for branch in self._branches:
                branch.wait(start)
            for place, branch, others in self._steps:
                for other in others:
                    branch.wait(ended[other])
                works[place](branch)
                ended[place] = branch.record()
            for branch in self._branches:
                stream.wait(branch.record())

        return run
