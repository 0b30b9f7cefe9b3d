"""A thread's last error, and the names of errors."""

from dataclasses import replace

from gputool_core.checks import Status
from gputool_core.cuda_runs.calls import Call, Pointer, serves
from gputool_core.cuda_runs.errors import Code, CudaError

_UNKNOWN = "unrecognized error code"
_CODES = {code.value: code for code in Code}


@serves("cudaPeekAtLastError", uses_gpu=False)
def peek_at_last_error(call: Call) -> int:
    """A failed launch that the program is told of is its own to handle, so it is a warning."""
    thread, process = call.thread, call.process
    if thread.unread:
        told = {"status": Status.PASSED, "is_warning": True, "details": ()}
        process.session.add_findings(replace(item, **told) for item in thread.unread.values())  # type: ignore[arg-type]
        thread.unread.clear()
    return process.sticky_error or thread.last_error


@serves("cudaGetLastError", uses_gpu=False)
def get_last_error(call: Call) -> int:
    error, call.thread.last_error = peek_at_last_error(call), Code.Success
    return error


@serves("cudaGetErrorName cudaGetErrorString", uses_gpu=False)
def runtime_text(call: Call, number: int) -> int:
    if (code := _CODES.get(number)) is None:
        return call.lasting_text(_UNKNOWN)
    return call.lasting_text(code.runtime_name if call.name.endswith("Name") else code.text)


@serves("cuGetErrorName cuGetErrorString", uses_gpu=False)
def driver_text(call: Call, number: int, text: Pointer) -> None:
    if (code := _CODES.get(number)) is None or code.in_driver is not code:
        call.set_word(text, 0)
        raise CudaError(Code.InvalidValue)
    wanted = code.full_driver_name if call.name.endswith("Name") else code.text
    call.set_word(text, call.lasting_text(wanted))
