"""CUDA's streams and events: the default streams' implicit order, and capture into graphs.

All work is done in the order of its calls, which every correct program allows. The emulator's
streams record how much of that order the program asked for, and its race check goes by that.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from gputool_core.cuda_runs.errors import Code, CudaError
from gputool_core.cuda_runs.graphs import Graph, Node, NodeType, Work
from gputool_core.cuda_runs.handles import Handle
from gputool_core.cuda_runs.work_queue import WorkQueue
from gputool_core.emulator import Event, Stream

NON_BLOCKING = 1  # cudaStreamNonBlocking


@dataclass(eq=False)
class Capture:
    origin: "CudaStream"
    graph: Graph = field(default_factory=Graph)
    streams: list["CudaStream"] = field(default_factory=list)
    is_broken: bool = False

    def fail(self, code: Code, message: str) -> CudaError:
        self.is_broken = True
        return CudaError(code, message)


@dataclass(eq=False)
class CudaStream(Handle):
    """`ticket` is that of the last task that its next work must wait for."""

    noun = "stream"

    order: Stream
    flags: int = 0
    priority: int = 0
    context: int = 0  # Its handle.
    ticket: int = 0
    capture: Capture | None = None
    last_nodes: list[Node] = field(default_factory=list)  # During a capture.
    attributes: dict[int, bytes] = field(default_factory=dict)


@dataclass(eq=False)
class Mark:
    """A point in a stream. The work before it is done once the task `ticket` is.

    The task `own_ticket`, which may come after other streams' work, fills in the rest.
    """

    ticket: int
    own_ticket: int = 0
    event: Event | None = None
    time: float = 0.0


class CapturedMark(NamedTuple):
    capture: Capture
    nodes: list[Node]


@dataclass(eq=False)
class CudaEvent(Handle):
    noun = "event"

    flags: int
    mark: Mark | CapturedMark | None = None


class Streams:
    """Of one process."""

    def __init__(self, queue: WorkQueue, legacy: Stream, may_work: Callable[[], bool]) -> None:
        """`may_work` says whether no fault has stopped the GPU."""
        self._queue, self._may_work = queue, may_work
        self.legacy = CudaStream(legacy)
        self.captures: list[Capture] = []
        self._ahead_of_legacy: dict[CudaStream, None] = {}  # Blocking streams with newer work.

    def submit(
        self,
        stream: CudaStream,
        node_type: NodeType,
        work: Work,
        *,
        is_brief: bool = False,
        survives_faults: bool = False,
    ) -> None:
        """Work that `is_brief` waits for nothing, so the calling thread may do it."""
        if capture := stream.capture:
            if capture.is_broken:
                raise CudaError(Code.StreamCaptureInvalidated)
            stream.last_nodes = [capture.graph.add(node_type, work, stream.last_nodes)]
            return

        def run() -> None:
            if survives_faults or self._may_work():
                work(stream.order)

        stream.ticket = self._add(stream, run, is_brief)

    def record(self, stream: CudaStream) -> Mark | CapturedMark:
        if stream.capture:
            return CapturedMark(stream.capture, list(stream.last_nodes))
        mark = Mark(0)

        def run() -> None:
            mark.event, mark.time = stream.order.record(), time.monotonic()

        mark.own_ticket = self._add(stream, run, True)
        mark.ticket = stream.ticket
        return mark

    def wait(self, stream: CudaStream, mark: Mark | CapturedMark) -> None:
        """The stream's later work comes after the mark."""
        if isinstance(mark, CapturedMark):
            self._join_capture(stream, mark)
        elif stream.capture:
            message = "a capturing stream waits for an event from outside the capture"
            raise stream.capture.fail(Code.StreamCaptureIsolation, message)
        else:
            self._add(stream, lambda: stream.order.wait(_event_of(mark)), True)
            stream.ticket = max(stream.ticket, mark.ticket)

    def host_has_waited(self, mark: Mark) -> None:
        self._queue.add(lambda: _event_of(mark).synchronize(), may_run_here=True)

    def begin_capture(self, stream: CudaStream) -> None:
        if stream is self.legacy:
            fix = "capture a stream from cudaStreamCreate"
            message = "the legacy default stream cannot be captured"
            raise CudaError(Code.StreamCaptureUnsupported, message, fix)
        if stream.capture:
            raise CudaError(Code.IllegalState, "the stream is being captured already")
        stream.capture, stream.last_nodes = Capture(stream, streams=[stream]), []
        self.captures.append(stream.capture)

    def end_capture(self, stream: CudaStream) -> Graph:
        if not (capture := stream.capture):
            raise CudaError(Code.IllegalState, "the stream is not being captured")
        if stream is not capture.origin:
            raise capture.fail(Code.StreamCaptureUnmatched, "another stream began the capture")
        self.captures.remove(capture)
        for member in capture.streams:
            member.capture = None
        if capture.is_broken:
            raise CudaError(Code.StreamCaptureInvalidated)
        joined = set(stream.last_nodes)
        for node in reversed(capture.graph.nodes):
            if node in joined:
                joined.update(node.dependencies)
        if any(node not in joined for member in capture.streams for node in member.last_nodes):
            fix = "make the first stream wait for an event of each other one"
            raise CudaError(Code.StreamCaptureUnjoined, "a forked stream was not joined", fix)
        return capture.graph

    def _join_capture(self, stream: CudaStream, mark: CapturedMark) -> None:
        if mark.capture not in self.captures:
            raise CudaError(Code.InvalidValue, "the event belongs to a capture that has ended")
        if stream is self.legacy:
            raise mark.capture.fail(Code.StreamCaptureImplicit, "the default stream cannot join")
        if not stream.capture:
            stream.capture, stream.last_nodes = mark.capture, []
            mark.capture.streams.append(stream)
        if stream.capture is not mark.capture:
            raise stream.capture.fail(Code.StreamCaptureMerge, "the event is another capture's")
        stream.last_nodes = list(dict.fromkeys([*stream.last_nodes, *mark.nodes]))

    def _add(self, stream: CudaStream, task: Callable[[], None], is_brief: bool) -> int:
        """The legacy stream and the blocking streams each wait for the other's earlier work."""
        earlier: list[CudaStream] = []
        if stream is self.legacy:
            for capture in self.captures:
                if any(not member.flags & NON_BLOCKING for member in capture.streams):
                    message = "the default stream is used while a blocking stream is captured"
                    raise capture.fail(Code.StreamCaptureImplicit, message)
            earlier, self._ahead_of_legacy = list(self._ahead_of_legacy), {}
        elif not stream.flags & NON_BLOCKING:
            earlier, self._ahead_of_legacy[stream] = [self.legacy], None
        if not earlier:
            return self._queue.add(task, may_run_here=is_brief)

        def run() -> None:
            for other in earlier:
                stream.order.wait(other.order.record())
            task()

        stream.ticket = max(stream.ticket, *(other.ticket for other in earlier))
        return self._queue.add(run, may_run_here=is_brief)


def _event_of(mark: Mark) -> Event:
    assert mark.event, "the task that records it came earlier"
    return mark.event
