"""Tells a clean close from one that an exception caused, which the peer must see as a death.

A `with` block is told its exception. A `finally` block and a dropped handle are not, and
`sys.exception()` is the same in `finally: ring.close()` as in `except queue.Empty: ring.close()`.
Only the caller's bytecode shows whether the exception goes on.

Nor does Python show `atexit` a program's exit status. The program's outermost frame shows whether
it returned, and `sys.exit` is wrapped to learn whether it was called with 0.
"""

import dis
import functools
import sys
import threading
from types import FrameType
from typing import Any, NoReturn

from gputool_core.ring.errors import PeerClosed

_HANDLER_ENDS = ("POP_EXCEPT", "RERAISE", "RAISE_VARARGS")
_TO_CLEAR_AN_EXCEPTION = 3  # POP_EXCEPT, and for `as error` two more to overwrite the name.


def is_failure(error: BaseException | None) -> bool:
    """False for the exceptions that end a job that went well."""
    if isinstance(error, SystemExit):
        return error.code not in (None, 0)
    return error is not None and not isinstance(error, PeerClosed | GeneratorExit)


def is_failure_propagating() -> bool:
    """Whether this thread is in a `finally` block, or an `except` block that raises."""
    error = sys.exception()
    if not (error and error.__traceback__ and is_failure(error)):
        return False
    _, ahead = _instructions(error.__traceback__.tb_frame)
    return next((name for name in ahead if name in _HANDLER_ENDS), None) != "POP_EXCEPT"


def is_clearing_exception(frame: FrameType | None) -> bool:
    """Whether the frame is dropping a caught exception, and with it the frames that it ended."""
    return frame is not None and "POP_EXCEPT" in _instructions(frame)[0][-_TO_CLEAR_AN_EXCEPTION:]


def has_program_failed() -> bool:
    """Once the program has ended, whether it is not known to have ended well."""
    if hasattr(sys, "ps1"):  # A prompt outlives its errors.
        return False
    if error := getattr(sys, "last_value", None):
        return is_failure(error)
    if _outermost is None or _outermost.f_lasti == _last_clean_exit:
        return False
    return not _instructions(_outermost)[0][-1].startswith("RETURN_")


def _outermost_frame() -> FrameType | None:
    frame = sys._current_frames().get(threading.main_thread().ident or 0)
    while frame and frame.f_back:
        frame = frame.f_back
    return frame


_outermost = _outermost_frame()
_last_clean_exit: int | None = None  # Where that frame stood, if the last `sys.exit` meant success.
_real_exit = sys.exit


@functools.wraps(_real_exit)
def _exit(status: Any = None, /) -> NoReturn:
    global _last_clean_exit
    if _outermost and threading.current_thread() is threading.main_thread():
        _last_clean_exit = _outermost.f_lasti if status in (None, 0) else None
    _real_exit(status)


sys.exit = _exit


def _instructions(frame: FrameType) -> tuple[list[str], list[str]]:
    """The names of the frame's instructions up to the current one, and of those after it."""
    code = list(dis.get_instructions(frame.f_code))
    done = sum(instruction.offset <= frame.f_lasti for instruction in code)
    names = [instruction.opname for instruction in code]
    return names[:done], names[done:]
