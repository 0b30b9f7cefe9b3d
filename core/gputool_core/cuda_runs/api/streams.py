"""Streams, and the host functions that they call."""

from gputool_core.cuda_runs.api.devices import HIGHEST_PRIORITY, LOWEST_PRIORITY
from gputool_core.cuda_runs.calls import Call, Pointer, Unsigned, serves
from gputool_core.cuda_runs.errors import Code, CudaError, RefusalError, invalid
from gputool_core.cuda_runs.graphs import NodeType, Work
from gputool_core.cuda_runs.protocol import Command
from gputool_core.cuda_runs.streams import NON_BLOCKING, CudaStream
from gputool_core.emulator import Stream
from gputool_core.emulator.result import place_text

# A query waits this long, so that a loop of them leaves the processor to the emulator.
QUERY_SECONDS = 0.001
_ATTRIBUTE_BYTES = 64


@serves("cudaStreamCreate")
def create(call: Call, stream: Pointer) -> None:
    create_with_priority(call, stream, 0, 0)


@serves("cudaStreamCreateWithFlags cuStreamCreate")
def create_with_flags(call: Call, stream: Pointer, flags: Unsigned) -> None:
    create_with_priority(call, stream, flags, 0)


@serves("cudaStreamCreateWithPriority cuStreamCreateWithPriority")
def create_with_priority(call: Call, stream: Pointer, flags: Unsigned, priority: int) -> None:
    if flags & ~NON_BLOCKING:
        raise invalid(f"the flags are {flags:#x}")
    context, order = call.context.handle, call.process.device.new_stream()
    if call.site.place:
        order.name += f" ({place_text(call.site.place)})"
    priority = max(HIGHEST_PRIORITY, min(priority, LOWEST_PRIORITY))
    call.give(stream, CudaStream(order, flags, priority, context))


@serves("cudaStreamDestroy cuStreamDestroy cuStreamDestroy_v2")
def destroy(call: Call, stream: CudaStream) -> None:
    if not stream.handle:
        raise CudaError(Code.InvalidResourceHandle, "a default stream cannot be destroyed")
    call.process.handles.remove(stream)


@serves("cudaStreamSynchronize cuStreamSynchronize")
def synchronize(call: Call, stream: CudaStream) -> None:
    call.synchronize(stream)


@serves("cudaStreamQuery cuStreamQuery")
def query(call: Call, stream: CudaStream) -> None:
    call.wait(stream.ticket, QUERY_SECONDS)  # First, so that a loop of queries adds no tasks.
    call.synchronize(stream, QUERY_SECONDS)


@serves("cudaStreamGetFlags cuStreamGetFlags")
def get_flags(call: Call, stream: CudaStream, flags: Pointer) -> None:
    call.set_int(flags, stream.flags)


@serves("cudaStreamGetPriority cuStreamGetPriority")
def get_priority(call: Call, stream: CudaStream, priority: Pointer) -> None:
    call.set_int(priority, stream.priority)


@serves("cudaStreamGetId cuStreamGetId")
def get_id(call: Call, stream: CudaStream, number: Pointer) -> None:
    call.set_word(number, stream.handle or id(stream))


@serves("cudaStreamGetDevice cuStreamGetDevice")
def get_device(call: Call, _stream: CudaStream, device: Pointer) -> None:
    call.set_int(device, 0)


@serves("cuStreamGetCtx cuStreamGetCtx_v2")
def get_context(call: Call, stream: CudaStream, context: Pointer, green_context: Pointer) -> None:
    call.set_word(context, stream.context or call.context.handle)
    if "_v2" in call.export.name and green_context:
        call.set_word(green_context, 0)


@serves("cudaStreamSetAttribute cuStreamSetAttribute")
def set_attribute(call: Call, stream: CudaStream, attribute: int, value: Pointer) -> None:
    """Each changes only a GPU's speed."""
    stream.attributes[attribute] = call.host.read(value, _ATTRIBUTE_BYTES)


@serves("cudaStreamGetAttribute cuStreamGetAttribute")
def get_attribute(call: Call, stream: CudaStream, attribute: int, value: Pointer) -> None:
    call.host.write(value, stream.attributes.get(attribute, bytes(_ATTRIBUTE_BYTES)))


@serves("cudaLaunchHostFunc cuLaunchHostFunc cudaLaunchHostFunc_v2 cuLaunchHostFunc_v2")
def launch_host_function(call: Call, stream: CudaStream, function: Pointer, data: Pointer) -> None:
    call.process.streams.submit(stream, NodeType.Host, host_work(call, function, data))


@serves("cudaStreamAddCallback cuStreamAddCallback")
def add_callback(call: Call, handle: Pointer, function: Pointer, data: Pointer) -> None:
    """It is called even after a fault, which it is told of."""
    stream, process = call.stream(handle), call.process
    if stream.capture:
        message = "a callback cannot be captured; cudaLaunchHostFunc can"
        raise stream.capture.fail(Code.StreamCaptureUnsupported, message)
    as_usual = host_work(call, function, handle, Code.Success, data)

    def work(order: Stream) -> None:
        if process.fault:
            _call_back(call, function, handle, process.fault, data)
        else:
            as_usual(order)

    process.streams.submit(stream, NodeType.Host, work, survives_faults=True)


def host_work(call: Call, function: int, *arguments: int) -> Work:
    """As NVIDIA's driver does, this calls the function on a thread of its own."""
    process = call.process
    call.host.probe(function, 1)
    if not process.has_callback_thread:
        if not call.thread.channel.ask(Command.START_THREAD):
            raise RefusalError("the process cannot start a thread for callbacks", kind="limit")
        process.has_callback_thread = True

    def work(order: Stream) -> None:
        # The function may tell the host that it has run, so calls from now on come after it.
        process.queue.add_from_task(order.record().synchronize)
        _call_back(call, function, *arguments)

    return work


def _call_back(call: Call, function: int, *arguments: int) -> None:
    process = call.process
    process.has_callbacks.wait()
    try:
        if process.callbacks and not process.has_ended.is_set():
            process.callbacks.call(function, *arguments, refusal=Code.NotPermitted)
    except TimeoutError:
        message = (
            f"the function given to {call.name} did not return in {process.session.timeout:g} s"
        )
        raise RefusalError(message, "it cannot wait for later work here", kind="limit") from None
