"""Graphs: capturing them, building them node by node, and launching them."""

from enum import IntEnum

from gputool_core.cuda_runs.api.copies import Copy, Fill, read_driver_copy, read_runtime_copy
from gputool_core.cuda_runs.api.streams import host_work
from gputool_core.cuda_runs.calls import Call, Pointer, Size, serves
from gputool_core.cuda_runs.errors import Code, CudaError, invalid
from gputool_core.cuda_runs.graphs import Graph, GraphExec, Node, NodeType, Work, no_work
from gputool_core.cuda_runs.kernels import LaunchShape
from gputool_core.cuda_runs.launching import kernel_work
from gputool_core.cuda_runs.loading import find_kernel
from gputool_core.cuda_runs.streams import CudaStream
from gputool_core.cuda_runs.structs import c_enum, dim3, struct
from gputool_core.cuda_runs.transfers import Extent, Rows

# The driver's structs start with the same members.
_KERNEL = struct(
    "cudaKernelNodeParams",
    "pointer func; dim3 gridDim blockDim; unsigned sharedMemBytes; pointer kernelParams extra",
)
_FILL = struct(
    "cudaMemsetParams", "pointer dst; size_t pitch; unsigned value elementSize; size_t width height"
)
_HOST = struct("cudaHostNodeParams", "pointer fn userData")
_UPDATE = struct("cudaGraphExecUpdateResultInfo", "int result; pointer errorNode errorFromNode")
_TOPOLOGY_CHANGED = 2  # cudaGraphExecUpdateErrorTopologyChanged


@c_enum("cudaStreamCaptureStatus")
class CaptureStatus(IntEnum):
    Active = 1
    Invalidated = 2


@serves("cudaStreamBeginCapture cuStreamBeginCapture cuStreamBeginCapture_v2")
def begin_capture(call: Call, stream: CudaStream) -> None:
    call.process.streams.begin_capture(stream)


@serves("cudaStreamEndCapture cuStreamEndCapture")
def end_capture(call: Call, stream: CudaStream, graph: Pointer) -> None:
    call.set_word(graph, 0)
    call.give(graph, call.process.streams.end_capture(stream))


@serves("cudaStreamIsCapturing cuStreamIsCapturing")
def capture_status(call: Call, stream: CudaStream, status: Pointer) -> None:
    capture = stream.capture
    state = capture and (CaptureStatus.Invalidated if capture.is_broken else CaptureStatus.Active)
    call.set_int(status, state or 0)


@serves(
    "cudaStreamGetCaptureInfo cudaStreamGetCaptureInfo_v2 cudaStreamGetCaptureInfo_v3 "
    "cuStreamGetCaptureInfo_v2 cuStreamGetCaptureInfo_v3"
)
def capture_info(
    call: Call, stream: CudaStream, status: Pointer, number: Pointer, graph: Pointer, nodes: Pointer
) -> None:
    capture_status(call, stream, status)
    if capture := stream.capture:
        if nodes:
            raise call.refusal("with the capture's last nodes")
        for target in filter(None, (number, graph)):
            call.give(target, capture.graph)


@serves("cudaThreadExchangeStreamCaptureMode cuThreadExchangeStreamCaptureMode")
def exchange_capture_mode(call: Call, mode: Pointer) -> None:
    (given,) = call.host.read_words(mode, 1, "i")
    call.set_int(mode, call.thread.capture_mode)
    call.thread.capture_mode = given


@serves("cudaGraphCreate cuGraphCreate")
def create(call: Call, graph: Pointer) -> None:
    call.give(graph, Graph())


@serves("cudaGraphClone cuGraphClone")
def clone(call: Call, copy: Pointer, graph: Graph) -> None:
    call.give(copy, graph.copy())


@serves("cudaGraphDestroy cuGraphDestroy")
def destroy(call: Call, graph: Graph) -> None:
    for item in (graph, *graph.nodes):
        call.process.handles.remove(item)


@serves("cudaGraphGetNodes cuGraphGetNodes cudaGraphGetRootNodes cuGraphGetRootNodes")
def get_nodes(call: Call, graph: Graph, nodes: Pointer, count: Pointer) -> None:
    wanted = [node for node in graph.nodes if not ("Root" in call.name and node.dependencies)]
    if nodes:
        wanted = wanted[: call.host.read_words(count, 1)[0]]
        for number, node in enumerate(wanted):
            call.give(nodes + 8 * number, node)
    call.set_word(count, len(wanted))


@serves("cudaGraphNodeGetType cuGraphNodeGetType")
def node_type(call: Call, node: Node, target: Pointer) -> None:
    call.set_int(target, node.type)


def _described_work(call: Call, parameters: int) -> tuple[NodeType, Work]:
    """The call's name says of which kind of node `parameters` is the struct, or the handle."""
    host = call.host
    if "Kernel" in call.name:
        given = host.read_struct(_KERNEL, parameters)
        shape = LaunchShape(dim3(given.gridDim), dim3(given.blockDim), given.sharedMemBytes)
        # The driver's struct has a `CUkernel` next, for when it has no `CUfunction`.
        is_next = call.is_driver and not given.func
        kernel = find_kernel(
            call, host.read_words(parameters + 56, 1)[0] if is_next else given.func
        )
        return NodeType.Kernel, kernel_work(call, kernel, shape, given.kernelParams, given.extra)
    if "Memcpy" in call.name:
        read = read_driver_copy if call.is_driver else read_runtime_copy
        return NodeType.Memcpy, read(call, parameters).as_node(call)
    if "Memset" in call.name:
        given = host.read_struct(_FILL, parameters)
        rows = Rows(given.dst, given.pitch if given.height > 1 else 0)
        extent = Extent(given.width * given.elementSize, given.height)
        return NodeType.Memset, Fill(rows, extent, given.value, given.elementSize).as_node(call)
    if "Host" in call.name:
        given = host.read_struct(_HOST, parameters)
        return NodeType.Host, host_work(call, given.fn, given.userData)
    if "Child" in call.name:
        child = call.process.handles.get(parameters, Graph)
        return NodeType.Graph, GraphExec(child, call.process.device.new_stream).as_work()
    return NodeType.Empty, no_work


def _nodes_at(call: Call, graph: Graph, address: int, count: int) -> list[Node]:
    nodes = [call.process.handles.get(item, Node) for item in call.host.read_words(address, count)]
    if any(node.graph is not graph for node in nodes):
        raise invalid("a node belongs to another graph")
    return nodes


@serves(
    "cudaGraphAddKernelNode cuGraphAddKernelNode cuGraphAddKernelNode_v2 "
    "cudaGraphAddMemcpyNode cuGraphAddMemcpyNode cudaGraphAddMemsetNode cuGraphAddMemsetNode "
    "cudaGraphAddHostNode cuGraphAddHostNode cudaGraphAddEmptyNode cuGraphAddEmptyNode "
    "cudaGraphAddChildGraphNode cuGraphAddChildGraphNode"
)
def add_node(
    call: Call, node: Pointer, graph: Graph, after: Pointer, count: Size, parameters: Pointer
) -> None:
    dependencies = _nodes_at(call, graph, after, count)
    call.give(node, graph.add(*_described_work(call, parameters), dependencies))


@serves("cudaGraphAddMemcpyNode1D")
def add_plain_copy(
    call: Call,
    node: Pointer,
    graph: Graph,
    after: Pointer,
    count: Size,
    target: Pointer,
    source: Pointer,
    size: Size,
    direction: int,
) -> None:
    work = Copy(Rows(target), Rows(source), Extent(size), direction).as_node(call)
    call.give(node, graph.add(NodeType.Memcpy, work, _nodes_at(call, graph, after, count)))


@serves("cudaGraphAddDependencies", release=12)
@serves("cuGraphAddDependencies")
def add_edges(call: Call, graph: Graph, sources: Pointer, targets: Pointer, count: Size) -> None:
    ends = (_nodes_at(call, graph, address, count) for address in (sources, targets))
    for source, target in zip(*ends, strict=True):
        if source in target.dependencies:
            raise invalid("the graph has that edge already")
        target.dependencies.append(source)


@serves("cudaGraphAddDependencies cudaGraphAddDependencies_v2 cuGraphAddDependencies_v2")
def add_typed_edges(
    call: Call, graph: Graph, sources: Pointer, targets: Pointer, types: Pointer, count: Size
) -> None:
    if types and any(call.host.read_words(types, count)):
        raise call.refusal("with programmatic edges")
    add_edges(call, graph, sources, targets, count)


@serves(
    "cudaGraphKernelNodeSetParams cuGraphKernelNodeSetParams cuGraphKernelNodeSetParams_v2 "
    "cudaGraphMemcpyNodeSetParams cuGraphMemcpyNodeSetParams cudaGraphMemsetNodeSetParams "
    "cuGraphMemsetNodeSetParams cudaGraphHostNodeSetParams cuGraphHostNodeSetParams"
)
def change_node(call: Call, node: Node, parameters: Pointer) -> None:
    node.work = _new_work(call, node, parameters)


@serves(
    "cudaGraphExecKernelNodeSetParams cuGraphExecKernelNodeSetParams "
    "cuGraphExecKernelNodeSetParams_v2 cudaGraphExecMemcpyNodeSetParams "
    "cuGraphExecMemcpyNodeSetParams cudaGraphExecMemsetNodeSetParams "
    "cuGraphExecMemsetNodeSetParams cudaGraphExecHostNodeSetParams cuGraphExecHostNodeSetParams"
)
def change_instantiated_node(call: Call, ready: GraphExec, node: Node, parameters: Pointer) -> None:
    if node not in ready.places:
        raise invalid("the node was not in the graph when that was instantiated")
    ready.works[ready.places[node]] = _new_work(call, node, parameters)


def _new_work(call: Call, node: Node, parameters: int) -> Work:
    kind, work = _described_work(call, parameters)
    if kind is not node.type:
        raise invalid(f"the node's type is {node.type.name}")
    return work


@serves(
    "cudaGraphInstantiate cudaGraphInstantiateWithFlags cuGraphInstantiate cuGraphInstantiate_v2 "
    "cuGraphInstantiateWithFlags"
)
def instantiate(call: Call, ready: Pointer, graph: Graph) -> None:
    call.give(ready, GraphExec(graph, call.process.device.new_stream))


@serves("cudaGraphExecUpdate cuGraphExecUpdate_v2")
def update(call: Call, ready: GraphExec, graph: Graph, result: Pointer) -> None:
    """Programs try this first and instantiate if it fails, so that is no finding."""
    is_alike = graph.shape == ready.shape
    call.host.write(result, bytes(_UPDATE(0 if is_alike else _TOPOLOGY_CHANGED)))
    if not is_alike:
        raise CudaError(Code.GraphExecUpdateFailure)
    ready.works = [node.work for node in graph.nodes]


@serves("cudaGraphLaunch cuGraphLaunch")
def launch(call: Call, ready: GraphExec, stream: CudaStream) -> None:
    call.process.streams.submit(stream, NodeType.Graph, ready.as_work())


@serves("cudaGraphUpload cuGraphUpload")
def upload(call: Call, _ready: GraphExec, _stream: CudaStream) -> None:
    """It changes only a GPU's speed."""


@serves("cudaGraphExecDestroy cuGraphExecDestroy")
def destroy_instantiated(call: Call, ready: GraphExec) -> None:
    call.process.handles.remove(ready)
