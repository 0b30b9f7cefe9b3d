"""Builds the program for one kernel: every function that it can reach, as one list of ops."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter

from gputool_core.emulator.ir.flow import Flow
from gputool_core.emulator.ir.operands import FRAME_POINTER, ROW_BYTES, STACK_POINTER
from gputool_core.emulator.ir.ops import Op
from gputool_core.emulator.ir.program import Callee, Feature, Origin, Program
from gputool_core.emulator.isa import passes
from gputool_core.emulator.isa.block_order import ordered
from gputool_core.emulator.isa.control import Refused
from gputool_core.emulator.isa.decoder import Context, Decoder
from gputool_core.emulator.isa.families import find_definition
from gputool_core.emulator.isa.frames import frame_layout, words_of
from gputool_core.emulator.isa.functions import PROLOGUE
from gputool_core.emulator.isa.linking import Defined, LinkedCode
from gputool_core.emulator.isa.load_groups import group_loads
from gputool_core.emulator.isa.storage import RESERVED_SHARED, Storage
from gputool_core.emulator.machine.calls import CallRecord
from gputool_core.emulator.native.structs import size_of
from gputool_core.errors import RuleError
from gputool_core.ptx.blocks import basic_blocks
from gputool_core.ptx.locations import SourceLocation, source_locations
from gputool_core.ptx.syntax import Body, Instruction
from gputool_core.quantities import round_up

MOST_FRAME_BYTES = 512 * 1024  # A GPU's limit on a thread's local memory.
_OPEN_STACK_BYTES = 32 * 1024  # For each thread, beyond twice its stack on a GPU.
_RETURN_ADDRESS_BYTES = 8
_UNMEASURED = (
    "recursive functions take more of the stack than their variables, by an unknown amount"
)


def build_program(
    code: LinkedCode,
    kernel: Defined,
    arch: int,
    stack_size: int,
    measure_frames: Callable[[], Mapping[str, int]] = dict,
) -> Program:
    """Decode `kernel` for sm_`arch`. What cannot be decoded becomes an op that says so.

    `measure_frames` gives the bytes of each function's frame on a GPU. Only recursion needs them.
    """
    with code.lock:
        return _Builder(code, kernel, arch).build(stack_size, measure_frames)


class _Builder:
    def __init__(self, code: LinkedCode, kernel: Defined, arch: int) -> None:
        self._code, self._kernel, self._arch = code, kernel, arch
        # Callees come first, so lanes finish a call before others go on without them.
        self._bodies = {defined: code.body(defined) for defined in code.reach(kernel)[::-1]}
        self._storage = Storage()
        self._ops: list[Op] = []
        self._origins: list[Origin] = []

    def build(self, stack_size: int, measure_frames: Callable[[], Mapping[str, int]]) -> Program:
        storage, bodies = self._storage, self._bodies.values()
        mentioned = {variable for body in bodies for variable in body.mentioned}
        storage.place_shared(variable for variable in mentioned if variable.space == ".shared")
        declared = (variable for body in bodies for variable in body.declared)
        alignment = max([16, *(item.alignment for item in declared if item.space != ".reg")])
        # A recursive call restores its function's rows, so those that all share must lie apart.
        storage.transfer(max(map(_passed_words, self._bodies)))
        callees, calls, features = [], {}, Feature.NONE
        for defined, body in self._bodies.items():
            callee, context = self._add_function(defined, body)
            callees.append(callee)
            calls[defined], features = context.callees, features | context.features
        if _has_cycle(calls):
            features |= Feature.OPEN_STACK
            callees = self._with_measured_frames(callees, measure_frames())

        stack = sum(round_up(callee.frame_bytes, alignment) for callee in callees)
        module, kernel = self._kernel
        if stack > MOST_FRAME_BYTES:
            message = f"{kernel.name} needs over {MOST_FRAME_BYTES:,} bytes of local memory"
            raise module.source.error(message, kernel.first_declared)
        open_stack = (_OPEN_STACK_BYTES + 2 * stack_size) * bool(features & Feature.OPEN_STACK)
        ops = self._optimized(callees[0].first_row)
        reserved = [RESERVED_SHARED] * bool(features & Feature.RESERVED_SHARED)
        return Program(
            module=module,
            kernel=kernel,
            ops=ops,
            origins=self._origins,
            callees=tuple(callees),
            features=features | passes.features_of(ops),
            register_bytes=-storage.next_row,
            row_names=storage.row_names,
            constants=storage.constants,
            special_rows=storage.special_rows,
            shared_arrays=(*reserved, *storage.shared_arrays),
            static_smem=storage.static_smem,
            dynamic_start=storage.dynamic_start,
            has_dynamic_smem=any(variable.size is None for variable in storage.shared),
            frame_alignment=alignment,
            stack_bytes=round_up(stack + open_stack, alignment),
            call_bytes=size_of(CallRecord) * (len(callees) - 1) + 4 * open_stack,
        )

    def _with_measured_frames(
        self, callees: list[Callee], frames: Mapping[str, int]
    ) -> list[Callee]:
        if not frames:
            entry = callees[-1].entry
            self._origins[entry] = self._origins[entry]._replace(unconfirmed=(_UNMEASURED,))
        sizes = (frames.get(callee.name, callee.stack_bytes) for callee in callees)
        return [c.replace(stack_bytes=size) for c, size in zip(callees, sizes, strict=True)]

    def _optimized(self, first_row: int) -> tuple[Op, ...]:
        ops, special = self._ops, list(self._storage.special_rows.values())

        def apply(*changes: Op) -> None:
            for op in changes:
                ops[op.index] = op

        flow, assigned = (
            Flow(ops),
            [STACK_POINTER, FRAME_POINTER, *special, *self._storage.transfer_rows],
        )
        apply(*passes.find_unassigned(flow, assigned), *passes.drop_unused_results(flow))
        apply(*passes.forward_fixed_values(ops, special, first_row))
        apply(*group_loads(flow))
        return tuple(ops)

    def _add_function(self, defined: Defined, body: Body) -> tuple[Callee, Context]:
        frame, frame_bytes = frame_layout(defined.function, body)
        context = Context(self._storage, self._code, defined, self._arch, frame, frame_bytes)
        locations = source_locations(defined.module, body)
        end, entry, first_row = len(body.instructions), len(self._ops), self._storage.next_row

        def add_own(opcode: str, near: int, *targets: int) -> None:
            position = body.instructions[near].position if end else defined.function.first_declared
            made_up = Instruction(opcode, (), (), None, False, position)
            self._add(context, made_up, targets, locations[near] if end else None, counts=False)

        add_own(PROLOGUE, 0)
        starts, blocks = {}, ordered(basic_blocks(body))
        for (span, _), following in zip(blocks, [*blocks[1:], None], strict=False):
            starts[span.start] = len(self._ops)
            for index in span:
                targets = body.branch_targets.get(index, ())
                self._add(context, body.instructions[index], targets, locations[index], counts=True)
            last = body.instructions[span[-1]]
            goes_on = last.guard or last.opcode not in ("bra", "brx", "ret", "exit", "trap")
            if goes_on and span.stop != (following.span.start if following else end):
                add_own("bra", span[-1], span.stop)
        starts[end] = len(self._ops)
        add_own("ret", -1)
        for index, op in enumerate(self._ops[entry:], entry):
            self._ops[index] = op.retargeted(starts.__getitem__).replace(index=index)
        variables = sum(variable.size or 0 for variable in frame if variable.space == ".local")
        callee = Callee(
            name=defined.function.name,
            number=self._code.number(defined),
            entry=entry,
            end=len(self._ops),
            frame_bytes=frame_bytes,
            parameter_words=sum(map(words_of, defined.function.parameters)),
            stack_bytes=variables + _RETURN_ADDRESS_BYTES,
            first_row=first_row,
            rows=(first_row - self._storage.next_row) // ROW_BYTES,
        )
        return callee, context

    def _add(
        self,
        context: Context,
        instruction: Instruction,
        targets: tuple[int, ...],
        location: SourceLocation | None,
        *,
        counts: bool,
    ) -> None:
        self._storage.release_temporaries()
        try:
            decoder = _decoded(context, instruction, targets)
        except RuleError as error:
            bare = instruction._replace(operands=())
            decoder = Decoder(context, bare._replace(guard=None), ())
            with suppress(RuleError):  # Only a thread that passes the guard reaches it.
                decoder = Decoder(context, bare, ())
            decoder.emit(Refused(reason=str(error)))
        source = context.defined.module, instruction, location
        notes = tuple(decoder.unconfirmed), decoder.wait_advice
        self._ops += decoder.ops
        self._origins += [
            Origin(*source, counts and not n, *notes) for n in range(len(decoder.ops))
        ]


def _decoded(context: Context, instruction: Instruction, targets: tuple[int, ...]) -> Decoder:
    decoder = Decoder(context, instruction, targets)
    definition, length = find_definition(instruction.opcode, instruction.modifiers)
    if not definition:
        decoder.refuse("it is not emulated")
    decoder.name = ".".join((decoder.opcode, *decoder.modifiers[:length]))
    del decoder.modifiers[:length]
    definition(decoder)
    if decoder.modifiers:
        decoder.refuse(f"its .{decoder.modifiers[0]} is not emulated")
    return decoder


def _passed_words(defined: Defined) -> int:
    function = defined.function
    sides = () if function.is_kernel else (function.parameters, function.results)
    return max([0, *(sum(map(words_of, side)) for side in sides)])


def _has_cycle(calls: Mapping[Defined, set[Defined]]) -> bool:
    try:
        TopologicalSorter(calls).prepare()
    except CycleError:
        return True
    return False
