"""The functions that the driver provides: `printf`, `assert`, `malloc` and `free`."""

from collections.abc import Callable, Sequence

from gputool_core.emulator.native.lanes import each_lane, fill_bytes, first
from gputool_core.emulator.native.routines import routine
from gputool_core.emulator.native.structs import I64, U8, size_of
from gputool_core.emulator.program.decoder import Decoder
from gputool_core.emulator.program.handlers import Value
from gputool_core.emulator.runtime.findings import NO_OP, cause, halt, report_pair, unsupported
from gputool_core.emulator.runtime.heap import allocate
from gputool_core.emulator.runtime.memory import lane_word, locate, region_at
from gputool_core.emulator.runtime.rows import operand, row
from gputool_core.emulator.runtime.state import (
    GLOBAL,
    LOCAL,
    LOCAL_BASE,
    STACK_POINTER,
    STOPPED,
    WINDOW_BITS,
    Line,
    Op,
    Warp,
)
from gputool_core.jit.intrinsics import copy

ARGUMENT_BYTES = 256  # printf takes at most 32 arguments.
# A record has the op, the format's address, the arguments and their shadow.
PRINT_WORDS = 2 + ARGUMENT_BYTES // 4
MOST_PRINTS = 1 << 16
MOST_MALLOCS = 1 << 16
_HEAP_BYTES = 8 << 20  # The default of cudaLimitMallocHeapSize.
_LINE_BYTES = size_of(Line)

_ASSERT = cause("trap", "the assertion {0:string} failed, at line {2} of {1:string}")
_BAD_FREE = cause("out-of-bounds", "free is given {0:#x}, which malloc did not return, or is freed")
_MALLOC_LIMIT = unsupported("the kernel calls malloc more than {0:,} times")


@routine
def _print(warp: Warp, op: Op, lanes: int) -> None:
    machine = warp.machine
    for lane in each_lane(lanes):
        text, values = lane_word(warp, op, 0, lane), lane_word(warp, op, 2, lane)
        region, fields = locate(warp, op, lane, text, 1, 1, GLOBAL), 0
        for address in range(text, region.end if region else 0):
            if not U8(region.data)[address]:
                break
            fields += U8(region.data)[address] == 37  # %
        operand(warp, op, 0)[lane] = fields
        machine.prints += bool(region)
        if region and machine.prints <= MOST_PRINTS:
            record = I64(machine.output.address + 8 * PRINT_WORDS * (machine.prints - 1))
            record[0], record[1] = op.index, text
            fill_bytes(record.address + 16 + ARGUMENT_BYTES, 0xFF, ARGUMENT_BYTES)
            region = region_at(warp, values)
            end = (
                LOCAL_BASE + row(warp, STACK_POINTER)[lane] if region.space == LOCAL else region.end
            )
            size = min(end - values, ARGUMENT_BYTES) if region.start <= values < end else 0
            values += lane * machine.stack_bytes if region.space == LOCAL else 0
            copy(record.address + 16, region.data + values, size)
            fill_bytes(record.address + 16 + ARGUMENT_BYTES, 0, size)
            if region.unwritten:
                copy(record.address + 16 + ARGUMENT_BYTES, region.shadow + values, size)


@routine
def _fail_assertion(warp: Warp, op: Op, lanes: int) -> None:
    lane = first(lanes)
    text, file = lane_word(warp, op, 0, lane), lane_word(warp, op, 2, lane)
    report_pair(
        warp, op, lanes, _ASSERT, NO_OP, text, file, lane_word(warp, op, 4, lane) & 0xFFFFFFFF, 0
    )
    warp.machine.status = STOPPED


@routine
def _malloc(warp: Warp, op: Op, lanes: int) -> None:
    machine = warp.machine
    for lane in each_lane(lanes):
        size, start = lane_word(warp, op, 0, lane), 0
        if machine.window_count == machine.first_heap_window + MOST_MALLOCS:
            halt(warp, op, 1 << lane, _MALLOC_LIMIT, MOST_MALLOCS, 0)
        elif 0 <= size <= _HEAP_BYTES - machine.allocated:
            region = machine.buffers[machine.window_count]
            start = (2 * machine.window_count + 1) << WINDOW_BITS - 1
            region.start, region.end, region.space = start, start + size, GLOBAL
            region.data = allocate(machine, size + 8) - start
            region.shadow, region.unwritten = allocate(machine, size + 8) - start, 8 * size
            fill_bytes(region.shadow + start, 0xFF, size)
            if machine.checks_races:
                region.lines = Line(allocate(machine, _LINE_BYTES * (size + 127 >> 7)))[
                    -(start >> 7)
                ]
            machine.window_count += 1
            machine.allocated += size
        operand(warp, op, 0)[lane], operand(warp, op, 1)[lane] = start, start >> 32


@routine
def _free(warp: Warp, op: Op, lanes: int) -> None:
    machine = warp.machine
    for lane in each_lane(lanes):
        start = lane_word(warp, op, 0, lane)
        region = region_at(warp, start)
        if (
            start >> WINDOW_BITS >= machine.first_heap_window
            and region.start == start <= region.end
        ):
            machine.allocated -= region.end - start
            region.end = start - 1
        elif start:
            halt(warp, op, 1 << lane, _BAD_FREE, start, 0)


def _system_call(
    handler: Callable[..., None], results: int, arguments: int
) -> Callable[[Decoder, Sequence[Value], Sequence[Value]], None]:
    def emit(decoder: Decoder, outputs: Sequence[Value], inputs: Sequence[Value]) -> None:
        if (len(outputs), len(inputs)) != (results, arguments):
            decoder.refuse("its arguments are not those of the driver's function")
        if handler is not _fail_assertion:
            decoder.scope.features.add("system calls")
        written, read = (
            [row for value in side for row in value.rows] for side in (outputs, inputs)
        )
        decoder.emit(handler, written, (), read)

    return emit


SYSTEM_CALLS = {
    "vprintf": _system_call(_print, 1, 2),
    "__assertfail": _system_call(_fail_assertion, 0, 5),
    "malloc": _system_call(_malloc, 1, 1),
    "free": _system_call(_free, 0, 1),
}
