"""Builds the program for one kernel: every function that it can reach, as one list of ops."""

from contextlib import suppress
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gputool_core.emulator.instructions import control
from gputool_core.emulator.native.structs import fields_of
from gputool_core.emulator.program.block_order import ordered
from gputool_core.emulator.program.decoder import Decoder, Scope, Step, find_definition
from gputool_core.emulator.program.initializers import initial_bytes
from gputool_core.emulator.program.storage import Storage
from gputool_core.emulator.runtime.state import BRANCHES, FUNCTION_BASE, ROW_BYTES, Op
from gputool_core.errors import RuleError
from gputool_core.ptx.blocks import basic_blocks
from gputool_core.ptx.callgraph import CallGraph
from gputool_core.ptx.locations import SourceLocation, source_locations
from gputool_core.ptx.syntax import Body, Function, Instruction, PtxModule, Variable
from gputool_core.quantities import round_up

MOST_FRAME_BYTES = 512 * 1024  # A GPU's limit on a thread's local memory.
DYNAMIC_STACK_BYTES = 32 * 1024  # For each thread, where recursion or alloca leaves the depth open.
OP_COLUMNS = {name: column for column, name in enumerate(fields_of(Op))}


class Origin(NamedTuple):
    """The instruction that an op came from."""

    instruction: Instruction
    location: SourceLocation | None
    is_first: bool  # Of the instruction's ops. This one's threads count as the instruction's.
    unconfirmed: tuple[str, ...] = ()
    wait_advice: str | None = None
    refusal: str | None = None

    @property
    def mnemonic(self) -> str:
        return ".".join((self.instruction.opcode, *self.instruction.modifiers))


@dataclass(frozen=True, eq=False)
class Program:
    """All that is the same for every launch of a kernel on one architecture."""

    module: PtxModule
    kernel: Function
    storage: Storage
    ops: NDArray[np.int64]  # A row for each. Its `operands` is an index into the next array.
    operands: NDArray[np.int64]
    origins: list[Origin]
    functions: NDArray[np.int64]  # As `control` reads them; the kernel's is the last.
    variables: dict[Variable, bytes]  # Those of the module, with their first bytes.
    stack_bytes: int
    call_bytes: int
    features: frozenset[str]
    tables: list[object]  # What the ops point to.


def build_program(module: PtxModule, kernel: Function, arch: int) -> Program:
    """Decode `kernel` for sm_`arch`. What cannot be decoded becomes an op that says so."""
    return _Builder(module, kernel, arch).build()


class _Builder:
    def __init__(self, module: PtxModule, kernel: Function, arch: int) -> None:
        self._module, self._kernel, self._arch = module, kernel, arch
        graph = CallGraph(module)
        # Callees come first, so lanes finish a call before others go on without them.
        self._functions = graph.reach(kernel).functions[::-1]
        self._bodies = [graph.body(function) for function in self._functions]
        self._numbers = {function.name: n for n, function in enumerate(self._functions[:-1])}
        self._numbers |= {
            alias: self._numbers[name]
            for alias, name in module.aliases.items()
            if name in self._numbers
        }
        self._storage = Storage()
        self._steps: list[Step] = []
        self._origins: list[Origin] = []
        self._features: set[str] = set()

    def build(self) -> Program:
        storage = self._storage
        mentioned = {variable for body in self._bodies for variable in body.mentioned}
        storage.place_shared(variable for variable in mentioned if variable.space == ".shared")
        for parameter in self._kernel.parameters:
            storage.buffer(parameter)
        declared = (variable for body in self._bodies for variable in body.declared)
        alignment = max([16, *(item.alignment for item in declared if item.space == ".local")])

        table, callees = [], {}
        for function, body in zip(self._functions, self._bodies, strict=True):
            entry, first_row = len(self._steps), storage.next_row
            scope = self._add_function(function, body)
            rows = (first_row - storage.next_row) // ROW_BYTES
            table.append((entry, scope.frame_size, first_row, rows, alignment))
            callees[function.name] = scope.callees
        stack = sum(round_up(frame, alignment) for _, frame, *_ in table)
        if stack > MOST_FRAME_BYTES:
            message = f"{self._kernel.name} needs over {MOST_FRAME_BYTES:,} bytes of local memory"
            raise self._module.source.error(message, self._kernel.first_declared)
        calls = control.CALL_RECORD_BYTES * (len(table) - 1)
        if "open stack" in self._features or _has_cycle(callees):
            stack, calls = stack + DYNAMIC_STACK_BYTES, calls + 4 * DYNAMIC_STACK_BYTES

        ops, operands = self._arrays()
        return Program(
            self._module,
            self._kernel,
            storage,
            ops,
            operands,
            self._origins,
            np.array(table, np.int64),
            self._module_variables(),
            round_up(stack, alignment),
            calls,
            frozenset(self._features),
            [step.table for step in self._steps],
        )

    def _add_function(self, function: Function, body: Body) -> Scope:
        frame, size = control.frame_layout(function, body)
        around = self._storage, self._module, function, self._numbers, self._arch
        scope = Scope(*around, frame, size, size, self._features)
        locations = source_locations(self._module, body)
        end, first = len(body.instructions), len(self._steps)

        def add_own(opcode: str, near: int, *targets: int) -> None:
            position = body.instructions[near].position if end else function.first_declared
            made_up = Instruction(opcode, (), (), None, False, position)
            self._add(scope, made_up, targets, locations[near] if end else None, counts=False)

        add_own(control.PROLOGUE, 0)
        starts, blocks = {}, ordered(basic_blocks(body))
        for (span, _), following in zip(blocks, [*blocks[1:], None], strict=False):
            starts[span.start] = len(self._steps)
            for index in span:
                targets = body.branch_targets.get(index, ())
                self._add(scope, body.instructions[index], targets, locations[index], counts=True)
            last = body.instructions[span[-1]]
            goes_on = last.guard or last.opcode not in ("bra", "brx", "ret", "exit", "trap")
            if goes_on and span.stop != (following.span.start if following else end):
                add_own("bra", span[-1], span.stop)
        starts[end] = len(self._steps)
        add_own("ret", -1)
        for step in self._steps[first:]:
            if step.fields.get("flags", 0) & BRANCHES:
                step.fields["target"] = starts[step.fields["target"]]
            elif step.jump_table:
                step.table = np.array([starts[target] for target in step.jump_table], np.int64)
        return scope

    def _add(
        self,
        scope: Scope,
        instruction: Instruction,
        targets: tuple[int, ...],
        location: SourceLocation | None,
        *,
        counts: bool,
    ) -> None:
        self._storage.release_temporaries()
        refusal = None
        try:
            decoder = Decoder(scope, instruction, targets)
            definition, length = find_definition(instruction.opcode, instruction.modifiers)
            if not definition:
                decoder.refuse("it is not emulated")
            decoder.name = ".".join((decoder.opcode, *decoder.modifiers[:length]))
            del decoder.modifiers[:length]
            definition(decoder)
            if decoder.modifiers:
                decoder.refuse(f"its .{decoder.modifiers[0]} is not emulated")
        except RuleError as error:
            refusal, bare = str(error), instruction._replace(operands=())
            decoder = Decoder(scope, bare._replace(guard=None), ())
            with suppress(RuleError):  # Only a thread that passes the guard reaches it.
                decoder = Decoder(scope, bare, ())
            decoder.emit(control.refuse)
        notes = tuple(decoder.unconfirmed), decoder.wait_advice, refusal
        for index, step in enumerate(decoder.steps):
            self._steps.append(step)
            self._origins.append(Origin(instruction, location, counts and not index, *notes))

    def _arrays(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        rows, operands = [], list[int]()
        for index, step in enumerate(self._steps):
            fields = step.fields | {"index": index, "operands": len(operands)}
            if step.table is not None:
                fields["table"] = step.table.ctypes.data
            rows.append([fields.get(name, 0) for name in OP_COLUMNS])
            operands += step.operands
        return np.array(rows, np.int64), np.array(operands, np.int64)

    def _module_variables(self) -> dict[Variable, bytes]:
        named = {variable.name: variable for variable in self._module.variables}

        def address_of(name: str) -> int:
            if name in named and named[name].space in (".global", ".const"):
                return self._storage.buffer(named[name])
            if name in self._module.functions:  # One that is out of reach cannot be called.
                return FUNCTION_BASE + self._numbers.get(name, len(self._functions))
            raise RuleError("initializer", f"{name} is no global variable or function")

        variables: dict[Variable, bytes] = {}
        known = set(self._kernel.parameters)
        while pending := [variable for variable in self._storage.windows if variable not in known]:
            for variable in pending:  # An initializer may name more.
                variables[variable] = initial_bytes(self._module.source, variable, address_of)
            known.update(pending)
        return variables


def _has_cycle(callees: dict[str, set[str]]) -> bool:
    try:
        TopologicalSorter(callees).prepare()
    except CycleError:
        return True
    return False
