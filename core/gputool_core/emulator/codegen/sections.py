"""Compiles a section of a program: some hundreds of consecutive ops, as one function.

A section is cut into segments, each some computing and then at most one effect or branch. Within a
segment values stay in the processor's registers, and only those that are needed later are stored.
Whatever is unusual, such as a marked register, is left to the interpreter.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, cast

from gputool_core.emulator.codegen.formulas import Row, evaluate
from gputool_core.emulator.codegen.handlers import handler_of
from gputool_core.emulator.ir.flow import Flow, read_rows, row_set
from gputool_core.emulator.ir.operands import SINK, row_number
from gputool_core.emulator.ir.ops import Branch, Compute, Op, Trait
from gputool_core.emulator.ir.program import Program
from gputool_core.emulator.machine.divergence import branch_apart, branches_at_once
from gputool_core.emulator.machine.state import Effect, Warp
from gputool_core.emulator.native.lanes import ALL, count
from gputool_core.emulator.native.linker import Code, digest
from gputool_core.emulator.native.routines import invoke
from gputool_core.emulator.native.values import Word, condition
from gputool_core.emulator.native.vectors import INT, WORD, Vector, emit_load

_MOST_OPS = 400  # LLVM's time grows faster than a function does.
_LARGEST_INLINED = 120  # LLVM instructions of a formula. A larger one gains little.


class Segment(NamedTuple):
    span: range
    computes: tuple[Compute, ...]
    last: Op | None  # What ends it, unless only a block's end does.
    needed: int  # The `row_set` of registers that must then be in the frame.


def section_spans(flow: Flow) -> list[range]:
    """Cut between blocks where that leaves sections short enough, and otherwise within them."""
    spans = [range(0)]
    for block in flow.blocks:
        for start in range(block.start, block.stop, _MOST_OPS):
            stop = min(start + _MOST_OPS, block.stop)
            fits = stop - spans[-1].start <= _MOST_OPS
            spans[-1:] = [range(spans[-1].start, stop)] if fits else [spans[-1], range(start, stop)]
    return spans


def _is_inlined(op: Op) -> bool:
    if not isinstance(op, Compute) or op.traits & Trait.NEEDS_WARP or op.formula.rounding:
        return False
    return handler_of(op.formula).size <= _LARGEST_INLINED


def _segments(program: Program, flow: Flow, span: range) -> Iterator[Segment]:
    # Flow sees each function alone, and so not who reads the rows that functions share.
    shared = (1 << row_number(program.callees[0].first_row)) - 1
    block_ends, start, computes = {block.stop for block in flow.blocks}, span.start, []
    for op in program.ops[span.start : span.stop]:
        last, stop = None, op.index + 1
        if _is_inlined(op):
            computes.append(cast(Compute, op))
        elif op.traits & (Trait.NO_WORK | Trait.NEEDS_WARP) != Trait.NO_WORK:
            last = op
        if last or stop == span.stop or stop in block_ends:
            needed = flow.live[op.index] if last else flow.live_after(op.index)
            yield Segment(range(start, stop), tuple(computes), last, needed | shared)
            start, computes = stop, []


class Section(Code):
    """It takes the warp, an op's index and the active lanes.

    It returns the index of their next op, or its complement if that op must be interpreted.
    """

    optimizes_fully = False

    def __init__(self, program: Program, flow: Flow, span: range) -> None:
        self.segments = list(_segments(program, flow, span))
        known = {row: key for key, row in program.constants.items() if type(key) in (int, tuple)}
        ops = program.ops[span.start : span.stop]
        self._numbers = {row: known[row] for op in ops for row in read_rows(op) if row in known}
        cuts = [(segment.span, hex(segment.needed)) for segment in self.segments]
        super().__init__(f"section.{digest(cuts, self._numbers, *map(_identity, ops))}")

    def build(self) -> tuple[Any, Sequence[Code]]:
        from gputool_core.emulator.native.compiler import Compiler  # Cached code needs none.

        compiler = Compiler(self.symbol, 3)
        _Writer(compiler, self.segments, self._numbers).write()
        return compiler.finish()


def _identity(op: Op) -> object:
    formula = handler_of(op.formula).symbol if isinstance(op, Compute) else None
    operands = op.results, op.data, op.controls, op.guard, op.guard_negation
    return int(op.kind), int(op.traits), operands, op.jump_targets(), formula


def _warp_words(warp: Warp) -> tuple[Any, ...]:
    return warp.frame, warp.constants, warp.marked, warp.machine.ops


def _limit(warp: Warp) -> int:
    return warp.limit


def _is_whole(warp: Warp, lanes: int) -> bool:
    return lanes == warp.alive


def _run_effect(warp: Warp, ops: tuple[Op, ...], index: int, lanes: int) -> None:
    cast(Effect, ops[index]).run(warp, lanes)


def _run_handler(warp: Warp, ops: tuple[Op, ...], index: int, lanes: int) -> None:
    op = cast(Compute, ops[index])
    invoke(op.code, warp.frame, warp.constants, op.results, op.data, lanes)


def _takes_branch(
    warp: Warp, ops: tuple[Op, ...], index: int, target: int, lanes: int, active: int
) -> bool:
    """If not, the warp's limit ends the run."""
    if lanes == active and branches_at_once(warp, index, target, count(active)):
        return True
    branch_apart(warp, cast(Branch, ops[index]), lanes)
    return False


class _Writer:
    def __init__(
        self, compiler: Any, segments: Sequence[Segment], numbers: Mapping[int, Any]
    ) -> None:
        self._compiler, self._builder, self._numbers = compiler, compiler.builder, numbers
        self._segments = segments
        warp, self._entry, self._active = compiler.arguments
        self._warp = Word(warp, Warp)
        self._frame, self._constants, self._marked, self._ops = compiler.call(
            _warp_words, [self._warp]
        )
        self._starts = {
            segment.span.start: self._builder.append_basic_block() for segment in segments
        }
        self._rows: dict[int, Row] = {}

    def write(self) -> None:
        builder, end = self._builder, self._builder.append_basic_block()
        switch = builder.switch(self._entry, end)
        for segment in self._segments:
            switch.add_case(WORD(segment.span.start), self._starts[segment.span.start])
            builder.position_at_end(self._starts[segment.span.start])
            self._rows = {}
            self._check_entry(segment)
            self._compute(segment)
            if segment.last:
                self._end_with(segment.last)
            self._go_to(segment.span.stop)
        builder.position_at_end(end)

    def _check_entry(self, segment: Segment) -> None:
        builder, limit = self._builder, self._compiler.call(_limit, [self._warp]).value
        ops = [*segment.computes, *filter(None, [segment.last])]
        rows, marks = row_set(row for op in ops for row in (*op.results, *read_rows(op))), WORD(0)
        for word in range(-(-rows.bit_length() // 64)):
            if bits := rows >> 64 * word & 2**64 - 1:
                held = emit_load(builder, builder.add(self._marked.value, WORD(8 * word)), WORD)
                marks = builder.or_(marks, builder.and_(held, WORD(bits)))
        passes_limit = builder.icmp_signed("<", limit, WORD(segment.span.stop))
        is_usual = builder.not_(builder.or_(passes_limit, condition(builder, Word(marks))))
        self._return_unless(is_usual, ~segment.span.start)

    def _return_unless(self, test: Any, result: int) -> None:
        with self._builder.if_then(self._builder.not_(test), likely=False):
            self._builder.ret(WORD(result))

    def _compute(self, segment: Segment) -> None:
        for op in segment.computes:
            given, is_blind = list(map(self._read, op.inputs)), op.traits & Trait.IGNORES_NAN_BITS
            results = evaluate(op.formula, given, ignores_nan_bits=bool(is_blind))
            guard = self._guard(op) if op.guard else None
            for row, result in zip(op.outputs, results, strict=True):
                self._rows[row] = (
                    Row(guard.where(result.words, self._read(row).words)) if guard else result
                )
        written = sorted({row for op in segment.computes for row in op.outputs} - {SINK})
        if needed := [row for row in written if segment.needed >> row_number(row) & 1]:
            self._store(needed)

    def _store(self, rows: Sequence[int]) -> None:
        """A later load need not wait for a whole store, as it must for a masked one."""
        builder = self._builder
        is_whole = builder.icmp_unsigned("==", self._active, WORD(ALL))
        with builder.if_else(is_whole, likely=True) as (whole, partial):
            with whole:
                for row in rows:
                    self._rows[row].words.store(self._address(row))
            with partial:
                active = Vector.of_mask(builder, self._active)
                for row in rows:
                    old = Vector.load(builder, address := self._address(row))
                    active.where(self._rows[row].words, old).store(address)

    def _end_with(self, op: Op) -> None:
        builder, call, lanes = self._builder, self._compiler.call, self._active
        if op.guard:
            lanes = builder.and_(lanes, self._guard(op).mask())
        with builder.if_then(condition(builder, Word(lanes))):
            if op.traits & Trait.NEEDS_WARP:
                is_whole = call(_is_whole, [self._warp, Word(lanes)])
                self._return_unless(condition(builder, is_whole), ~op.index)
            if isinstance(op, Branch):
                both = Word(lanes), Word(self._active)
                is_taken = call(_takes_branch, [self._warp, self._ops, op.index, op.target, *both])
                self._return_unless(condition(builder, is_taken), op.index + 1)
                self._go_to(op.target)
            elif not op.traits & Trait.NO_WORK:
                run = _run_handler if isinstance(op, Compute) else _run_effect
                call(run, [self._warp, self._ops, op.index, Word(lanes)])

    def _go_to(self, index: int) -> None:
        if index in self._starts:
            self._builder.branch(self._starts[index])
        else:
            self._builder.ret(WORD(index))

    def _guard(self, op: Op) -> Vector:
        words = self._read(op.guard).words
        return words.equals(0) if op.guard_negation else words.differs(0)

    def _read(self, row: int) -> Row:
        if row not in self._rows:
            words, known = (
                Vector.load(self._builder, self._address(row), INT),
                self._numbers.get(row),
            )
            if known is not None:
                words = words.like(list(known) if isinstance(known, tuple) else known)
            self._rows[row] = Row(words)
        return self._rows[row]

    def _address(self, row: int) -> Any:
        return self._builder.add((self._frame if row < 0 else self._constants).value, WORD(row))
