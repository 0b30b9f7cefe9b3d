"""Answers one request, and turns what its function raises into a result and a finding."""

from functools import cache

from gputool_core.checks import Status
from gputool_core.cuda_runs import api  # noqa: F401 (importing it fills the table)
from gputool_core.cuda_runs.api.blas_handles import blas_status
from gputool_core.cuda_runs.calls import Call, Handler, handler_for
from gputool_core.cuda_runs.errors import Code, CudaError, Harm, out_of_memory
from gputool_core.cuda_runs.process import Process, Thread
from gputool_core.cuda_runs.protocol import ProtocolError, Request
from gputool_core.cuda_runs.stand_ins.exports import EXPORTS, Api
from gputool_core.emulator import Finding
from gputool_core.names import brief


@cache
def _handler(number: int) -> Handler | None:
    return handler_for(EXPORTS[number])


def answer(process: Process, thread: Thread, request: Request) -> int:
    """Return the call's result. That means nothing if the process is then refused."""
    call = Call(process, thread, EXPORTS[request.function], request.stack)
    with process.lock:
        try:
            if not (handler := _handler(request.function)):
                raise call.refusal()
            if handler.uses_gpu:
                _prepare(call)
            words = request.arguments
            return handler.function(call, *[read(call, words) for read in handler.readers]) or 0
        except CudaError as error:
            return _failed(call, error)
        except (ConnectionError, ProtocolError):
            raise
        except MemoryError:
            process.refuse(out_of_memory(), call.site)
        except Exception as error:
            process.refuse(error, call.site)
    return 0


def _prepare(call: Call) -> None:
    process, thread = call.process, call.thread
    if process.is_forked_too_late:
        message = "the process was forked after its parent had begun to use CUDA"
        raise CudaError(Code.InitializationError, message, "fork first, or start a new program")
    if not call.is_driver:
        process.is_initialized = process.uses_runtime = True
        if not thread.contexts:
            thread.contexts.append(process.primary)
    elif not process.is_initialized:
        raise CudaError(Code.InitializationError, "cuInit has not been called")
    if process.sticky_error:
        raise CudaError(process.sticky_error)


def _failed(call: Call, error: CudaError) -> int:
    thread, family = call.thread, call.export.library.api
    is_dropped, thread.drops_result = thread.drops_result, False
    if family is Api.BLAS:
        status = blas_status(error.code)
        result, result_name = int(status), f"CUBLAS_STATUS_{status.name}"
    elif family is Api.DRIVER:
        result, result_name = error.code.in_driver, error.code.full_driver_name
    else:
        result, result_name = error.code, error.code.runtime_name
        if error.code is not Code.NotReady:
            thread.last_error = error.code
    if error.message:
        what = f"the launch of `{brief(error.kernel)}`" if error.kernel else call.name
        what = "a launch" if is_dropped and not error.kernel else what
        what += "" if call.site.place else call.site.suffix
        is_error = error.harm is Harm.ERROR or (is_dropped and error.harm is Harm.IF_UNREAD)
        finding = Finding(
            "failed-launch" if error.kernel or is_dropped else error.kind,
            Status.FAILED if is_error else Status.PASSED,
            f"{what} failed with {result_name}: {error.message}",
            subject=error.kernel,
            fix=error.fix,
            is_warning=not is_error,
            details=("The program never read this error, and went on.",) * is_dropped,
            **call.site.fields,
        )
        if is_dropped:
            thread.add_unread(finding)
        else:
            call.process.session.add_findings([finding])
    return result
