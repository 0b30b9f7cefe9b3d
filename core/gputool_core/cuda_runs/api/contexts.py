"""The driver's contexts, and waiting for or resetting the whole device."""

from contextlib import suppress

from gputool_core.cuda_runs.api.devices import check_device
from gputool_core.cuda_runs.api.memory import release_block
from gputool_core.cuda_runs.calls import Call, Pointer, Unsigned, serves
from gputool_core.cuda_runs.errors import Code, CudaError
from gputool_core.cuda_runs.process import Context
from gputool_core.cuda_runs.streams import CudaEvent, CudaStream
from gputool_core.emulator.device.address_space import DEFAULT_HEAP_BYTES
from gputool_core.emulator.device.device import DEFAULT_STACK_SIZE

_API_VERSION = 3020  # That of the `_v2` calls.


@serves("cudaDeviceSynchronize cudaThreadSynchronize cuCtxSynchronize cuCtxSynchronize_v2")
def synchronize(call: Call) -> None:
    for capture in call.process.streams.captures:
        message = "the host waits for the device while a stream is being captured"
        raise capture.fail(Code.StreamCaptureUnsupported, message)
    call.synchronize_device()


@serves("cudaDeviceReset cudaThreadExit", uses_gpu=False)
def reset(call: Call) -> None:
    process = call.process
    _free_memory(call, process.primary)
    for module in process.modules.values():
        module.reset(process.device)
    if len(list(process.handles.all(Context))) == 1:
        for item in (*process.handles.all(CudaStream), *process.handles.all(CudaEvent)):
            process.handles.remove(item)
    process.limits.clear()
    process.device.stack_size = DEFAULT_STACK_SIZE
    process.device.memory.native.heap_limit = DEFAULT_HEAP_BYTES
    process.fault = process.sticky_error = call.thread.last_error = Code.Success


def _free_memory(call: Call, context: Context) -> None:
    with suppress(CudaError):
        call.synchronize_device()
    for block in call.process.blocks.live():
        if block.owner is context:
            release_block(call, block)


@serves("cuDevicePrimaryCtxRetain")
def retain_primary(call: Call, context: Pointer, device: int) -> None:
    check_device(device)
    call.process.primary.references += 1
    call.give(context, call.process.primary)


@serves("cuDevicePrimaryCtxRelease cuDevicePrimaryCtxRelease_v2", uses_gpu=False)
def release_primary(call: Call, device: int) -> None:
    check_device(device)
    process = call.process
    if not process.primary.references:
        raise CudaError(Code.DeviceUninitialized, "the primary context has not been retained")
    process.primary.references -= 1
    if not process.primary.references and not process.uses_runtime:
        _free_memory(call, process.primary)


@serves("cuDevicePrimaryCtxReset cuDevicePrimaryCtxReset_v2", uses_gpu=False)
def reset_primary(call: Call, device: int) -> None:
    check_device(device)
    reset(call)


@serves("cuDevicePrimaryCtxSetFlags cuDevicePrimaryCtxSetFlags_v2")
def set_primary_flags(call: Call, device: int, flags: Unsigned) -> None:
    check_device(device)
    call.process.primary.flags = flags


@serves("cuDevicePrimaryCtxGetState")
def primary_state(call: Call, device: int, flags: Pointer, is_active: Pointer) -> None:
    check_device(device)
    call.set_int(flags, call.process.primary.flags)
    call.set_int(is_active, bool(call.process.primary.references or call.process.uses_runtime))


@serves("cuCtxCreate_v2")
def create(call: Call, context: Pointer, flags: Unsigned, device: int) -> None:
    check_device(device)
    call.give(context, made := Context(flags))
    call.thread.contexts.append(made)


@serves("cuCtxCreate_v4")
def create_with_parameters(
    call: Call, context: Pointer, parameters: Pointer, flags: Unsigned, device: int
) -> None:
    if parameters and call.host.read_words(parameters, 3)[::2] != [0, 0]:  # Its two pointers.
        raise call.refusal("with an affinity, or for graphics,")
    create(call, context, flags, device)


@serves("cuCtxDestroy cuCtxDestroy_v2", uses_gpu=False)
def destroy(call: Call, context: Context) -> None:
    process = call.process
    if context is process.primary:
        raise CudaError(Code.DeviceUninitialized, "the primary context can only be released")
    _free_memory(call, context)
    process.handles.remove(context)
    if call.thread.contexts[-1:] == [context]:
        call.thread.contexts.pop()
    if len(list(process.handles.all(Context))) == 1 and not process.uses_runtime:
        process.fault = process.sticky_error = Code.Success


@serves("cuCtxSetCurrent", uses_gpu=False)
def set_current(call: Call, handle: Pointer) -> None:
    call.thread.contexts[-1:] = [call.process.handles.get(handle, Context)] if handle else []


@serves("cuCtxGetCurrent", uses_gpu=False)
def get_current(call: Call, context: Pointer) -> None:
    call.set_word(context, call.context.handle if call.thread.contexts else 0)


@serves("cuCtxPushCurrent cuCtxPushCurrent_v2", uses_gpu=False)
def push(call: Call, context: Context) -> None:
    call.thread.contexts.append(context)


@serves("cuCtxPopCurrent cuCtxPopCurrent_v2", uses_gpu=False)
def pop(call: Call, context: Pointer) -> None:
    popped = call.context
    call.thread.contexts.pop()
    if context:
        call.give(context, popped)


@serves("cuCtxGetDevice cuCtxGetDevice_v2")
def device_of_context(call: Call, device: Pointer, context: Pointer) -> None:
    """Libraries ask this to learn whether there is a context, so its failure is no finding."""
    if not call.thread.contexts and not (context and call.export.name.endswith("_v2")):
        raise CudaError(Code.DeviceUninitialized)
    call.set_int(device, 0)


@serves("cuCtxGetFlags cudaGetDeviceFlags")
def get_flags(call: Call, flags: Pointer) -> None:
    call.set_int(flags, call.context.flags)


@serves("cuCtxGetApiVersion")
def api_version(call: Call, _context: Pointer, version: Pointer) -> None:
    call.set_int(version, _API_VERSION)


@serves("cuCtxGetId")
def context_id(call: Call, context: Pointer, number: Pointer) -> None:
    call.set_word(number, context or call.context.handle)
