"""All that is the same for every launch of a kernel on one architecture."""

from collections.abc import Mapping
from enum import IntFlag, auto
from typing import NamedTuple

from gputool_core.emulator.ir.operands import ConstantKey
from gputool_core.emulator.ir.ops import Op
from gputool_core.emulator.native.records import Record
from gputool_core.ptx.locations import SourceLocation
from gputool_core.ptx.syntax import Function, Instruction, PtxModule


class Feature(IntFlag):
    """What a program's instructions may do, so that a launch pays only for that."""

    NONE = 0
    BARRIERS = auto()
    CLUSTER_BARRIERS = auto()
    MBARRIERS = auto()
    TENSOR_CORE_TASKS = auto()  # Tensor cores read memory while threads go on.
    TENSOR_MEMORY = auto()
    ASYNC_PROXY = auto()
    ASYNC_GLOBAL_READS = auto()
    SIGNALS = auto()  # What one block does may depend on what another has done.
    REDUCTIONS = auto()  # Atomics whose results go unused.
    RELEASES = auto()
    NARROW_SCOPES = auto()  # A release or an acquire within a block or a cluster.
    PRINTS = auto()
    HEAP = auto()
    OPEN_STACK = auto()  # Recursion or `alloca` leaves the stack's depth open.
    RESERVED_SHARED = auto()
    LOOPS = auto()


class Origin(NamedTuple):
    """The instruction that an op came from."""

    module: PtxModule
    instruction: Instruction
    location: SourceLocation | None
    is_first: bool  # Of the instruction's ops. This one's threads count as the instruction's.
    unconfirmed: tuple[str, ...] = ()
    wait_advice: str | None = None  # For whatever races with its asynchronous work.

    @property
    def mnemonic(self) -> str:
        return ".".join((self.instruction.opcode, *self.instruction.modifiers))


class Callee(Record):
    """A function of the program. Each has rows of its own, so only recursion saves registers."""

    name: str
    number: int  # Among all of the module's functions: the lower half of its address.
    entry: int
    end: int
    frame_bytes: int  # Of local memory.
    parameter_words: int
    stack_bytes: int  # What it takes of a GPU's stack.
    first_row: int
    rows: int


class SharedArray(Record):
    name: str  # Empty for dynamic shared memory.
    start: int
    size: int
    starts_zeroed: bool = False


class Program(Record):
    module: PtxModule
    kernel: Function
    ops: tuple[Op, ...]
    origins: list[Origin]
    callees: tuple[Callee, ...]  # The kernel is the last.
    features: Feature
    register_bytes: int  # Of a warp's frame.
    row_names: Mapping[int, str]
    constants: Mapping[ConstantKey, int]  # Their rows.
    special_rows: Mapping[str, int]  # Of special registers that differ by thread or block.
    shared_arrays: tuple[SharedArray, ...]  # The static ones.
    static_smem: int
    dynamic_start: int
    has_dynamic_smem: bool
    frame_alignment: int
    stack_bytes: int  # For each thread.
    call_bytes: int  # Likewise: return addresses and saved registers.
