"""What Python works out before a launch, and its machines only read."""

import numpy as np
from numpy.typing import NDArray

from gputool_core.emulator.ir.program import SharedArray
from gputool_core.emulator.native.linker import Code
from gputool_core.emulator.native.records import Record


class LaunchRow(Record):
    """A constant that lies among a launch's bytes."""

    row: int
    offset: int
    size: int


class ParameterBytes(Record):
    offset: int
    size: int
    is_writable: bool = False  # As the barrier of a cooperative grid is.


class SpecialRow(Record):
    row: int
    block_id: int = 0
    by_thread: NDArray[np.uint32] | None = None


class Setup(Record):
    """All that launches of one program with one shape and one set of checks have in common."""

    grid: tuple[int, ...]  # In clusters.
    cluster: tuple[int, ...]
    block_threads: int
    sm_count: int
    registers: int  # What `setmaxnreg` starts from.
    constants: NDArray[np.uint32]
    constant_bytes: int
    launch_rows: tuple[LaunchRow, ...]
    parameters: tuple[ParameterBytes, ...]
    special_rows: tuple[SpecialRow, ...]
    shared_arrays: tuple[SharedArray, ...]  # The last is the dynamic one.
    array_at_line: NDArray[np.uint16]  # The shared array at or before each 128 bytes.
    listeners: tuple[tuple[Code, ...], ...]  # By event.
    op_tables: tuple[NDArray[np.int64] | None, ...]
