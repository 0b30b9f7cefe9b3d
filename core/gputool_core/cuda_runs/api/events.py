"""Events."""

import struct

from gputool_core.cuda_runs.api.streams import QUERY_SECONDS
from gputool_core.cuda_runs.calls import Call, Pointer, Unsigned, serves
from gputool_core.cuda_runs.errors import Code, CudaError
from gputool_core.cuda_runs.streams import CapturedMark, CudaEvent, CudaStream, Mark

_DISABLE_TIMING = 2  # cudaEventDisableTiming


@serves("cudaEventCreate")
def create(call: Call, event: Pointer) -> None:
    call.give(event, CudaEvent(0))


@serves("cudaEventCreateWithFlags cuEventCreate")
def create_with_flags(call: Call, event: Pointer, flags: Unsigned) -> None:
    call.give(event, CudaEvent(flags))


@serves("cudaEventDestroy cuEventDestroy cuEventDestroy_v2")
def destroy(call: Call, event: CudaEvent) -> None:
    call.process.handles.remove(event)


@serves("cudaEventRecord cuEventRecord")
def record(call: Call, event: CudaEvent, stream: CudaStream) -> None:
    event.mark = call.process.streams.record(stream)


@serves("cudaEventRecordWithFlags cuEventRecordWithFlags")
def record_with_flags(call: Call, event: CudaEvent, stream: CudaStream, flags: Unsigned) -> None:
    _refuse_external(call, flags)
    record(call, event, stream)


@serves("cudaStreamWaitEvent cuStreamWaitEvent")
def stream_waits(call: Call, stream: CudaStream, event: CudaEvent, flags: Unsigned) -> None:
    """An event that was never recorded orders nothing."""
    _refuse_external(call, flags)
    if event.mark:
        call.process.streams.wait(stream, event.mark)


def _refuse_external(call: Call, flags: int) -> None:
    if flags:
        raise call.refusal("as a graph's external event")


@serves("cudaEventSynchronize cuEventSynchronize")
def synchronize(call: Call, event: CudaEvent) -> None:
    if mark := _mark_of(event):
        call.wait_for(mark)


@serves("cudaEventQuery cuEventQuery")
def query(call: Call, event: CudaEvent) -> None:
    if mark := _mark_of(event):
        call.wait_for(mark, QUERY_SECONDS)


@serves("cudaEventElapsedTime cudaEventElapsedTime_v2 cuEventElapsedTime cuEventElapsedTime_v2")
def elapsed_time(call: Call, milliseconds: Pointer, start: CudaEvent, end: CudaEvent) -> None:
    """The emulator's own time, which says nothing of a GPU's."""
    first, last = _mark_of(start), _mark_of(end)
    if not first or not last:
        raise CudaError(Code.InvalidResourceHandle, "an event was never recorded")
    if (start.flags | end.flags) & _DISABLE_TIMING:
        raise CudaError(Code.InvalidResourceHandle, "an event has cudaEventDisableTiming")
    # A GPU may well have got this far, though the host has not waited.
    call.wait(max(first.own_ticket, last.own_ticket))
    call.host.write(milliseconds, struct.pack("f", 1000 * (last.time - first.time)))


def _mark_of(event: CudaEvent) -> Mark | None:
    if isinstance(event.mark, CapturedMark):
        raise CudaError(Code.CapturedEvent, "the event was last recorded during a capture")
    return event.mark
