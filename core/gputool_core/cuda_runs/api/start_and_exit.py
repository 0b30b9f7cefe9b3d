"""The calls that nvcc's code and the stub make for a program. crt/host_runtime.h declares them."""

from gputool_core.cuda_runs.calls import Call, Pointer, Size, serves
from gputool_core.cuda_runs.device_code import device_code, read_image
from gputool_core.cuda_runs.loading import registered_module
from gputool_core.cuda_runs.stand_ins.exports import EXITING, SERVE_CALLBACKS


@serves("__cudaRegisterFatBinary", uses_gpu=False)
def register_fatbin(call: Call, wrapper: Pointer) -> int:
    """Its handle is the wrapper's address, which a forked child has too."""
    process = call.process
    if process.modules.pop(wrapper, None):  # That was a library's, which has been closed.
        process.kernels.clear()
    process.registrations.managed.pop(wrapper, None)
    return wrapper


@serves("__cudaRegisterFatBinaryEnd", uses_gpu=False)
def end_fatbin(call: Call, fatbin: Pointer) -> None:
    """Nothing is loaded until it is needed, but coverage counts what never is."""
    if (session := call.process.session).wants_coverage:
        code = device_code(read_image(call.host, fatbin), session.gpu)
        session.add_compiled_lines(code.source_lines())


@serves("__cudaUnregisterFatBinary", uses_gpu=False)
def unregister_fatbin(call: Call) -> None:
    call.process.sites.forget_files()


@serves("__cudaRegisterFunction", uses_gpu=False)
def register_kernel(
    call: Call, fatbin: Pointer, function: Pointer, _: Pointer, name: Pointer
) -> None:
    process = call.process
    process.registrations.kernels[function] = fatbin, call.host.read_text(name)
    process.kernels.pop(function, None)


@serves("__cudaRegisterVar", uses_gpu=False)
def register_variable(
    call: Call, fatbin: Pointer, variable: Pointer, _: Pointer, name: Pointer
) -> None:
    call.process.registrations.variables[variable] = fatbin, call.host.read_text(name)


@serves("__cudaRegisterManagedVar", uses_gpu=False)
def register_managed(
    call: Call,
    fatbin: Pointer,
    pointer: Pointer,
    _: Pointer,
    name: Pointer,
    _extern: int,
    size: Size,
) -> None:
    managed = call.process.registrations.managed.setdefault(fatbin, {})
    managed[call.host.read_text(name)] = size, pointer


@serves("__cudaInitModule", uses_gpu=False)
def initialize_module(call: Call, fatbin: Pointer) -> int:
    """It comes before the host's first use of a managed variable."""
    registered_module(call, fatbin)
    return True


@serves(SERVE_CALLBACKS, uses_gpu=False)
def serve_callbacks(call: Call) -> None:
    """This thread of the program's does nothing else, until the process ends."""
    process = call.process
    process.callbacks = call.thread.channel
    process.callbacks.limit_time(process.session.timeout)
    process.has_callbacks.set()
    with process.unlocked():
        process.has_ended.wait()


@serves(EXITING, uses_gpu=False)
def exiting(call: Call) -> None:
    """Work that the program never waited for is checked too."""
    process = call.process
    with process.unlocked():
        process.queue.wait(process.queue.issued)
