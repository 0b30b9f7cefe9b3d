"""Finds the program's own line, and makes an error's traceback end at the kernel's."""

import ast
import sys
import traceback
from typing import NoReturn

from gputool_core.checks import Location
from gputool_core.emulator import KernelError, UnsupportedError

_LIBRARIES = {"gputool_core", "torch", "triton", *sys.stdlib_module_names}


def calling_line() -> tuple[Location, ...]:
    """The innermost line of this thread that is not in torch, Triton or gputool, if any is."""
    for frame, line in traceback.walk_stack(sys._getframe()):
        if str(frame.f_globals.get("__name__")).partition(".")[0] not in _LIBRARIES:
            return (Location(frame.f_code.co_filename, line),)
    return ()


def raise_at_kernel_line(error: KernelError | UnsupportedError) -> NoReturn:
    """Raise as if from the line of the first fault, so that pytest and editors point to it."""
    faults = (finding for finding in error.result.findings if not finding.is_warning)
    place = next((place for fault in faults for place in fault.places if place.line), None)
    if not (place and place.file and place.line):
        raise error
    statement = ast.parse("raise error")
    for node in ast.walk(statement):  # A column of -1 is unknown, so nothing is underlined.
        vars(node).update(col_offset=-1, end_col_offset=-1)
    code = compile(statement, place.file, "exec")
    exec(code.replace(co_name=error.result.kernel, co_firstlineno=place.line), {"error": error})
    raise AssertionError
