"""The code that the interpreter calls for an op. Those with one formula, or one kind of access,
share it.
"""

from collections.abc import Sequence
from functools import cache, cached_property
from typing import Any

from llvmlite import ir

from gputool_core.emulator.codegen.formulas import Row, evaluate
from gputool_core.emulator.ir.ops import Compute, Formula, Mode, Op, Space
from gputool_core.emulator.ir.program import Program
from gputool_core.emulator.isa.memory_ops import Load, MemoryOp, Store, Update
from gputool_core.emulator.machine.accesses import Reference
from gputool_core.emulator.native.linker import Code, digest
from gputool_core.emulator.native.records import with_fixed
from gputool_core.emulator.native.system import ROUNDINGS, emit_set_rounding
from gputool_core.emulator.native.vectors import WORD, Vector, emit_load


class Handler(Code):
    """It takes the frame, the constants, the tuples of results and of sources, and the lanes."""

    optimizes_fully = False

    def __init__(self, formula: Formula) -> None:
        super().__init__(f"formula.{digest(formula.key, formula.results, formula.sources)}")
        self._formula = formula

    @cached_property
    def size(self) -> int:
        """In LLVM instructions."""
        blocks = (block for function in self.build()[0].functions for block in function.blocks)
        return sum(len(block.instructions) for block in blocks)

    def build(self) -> tuple[Any, Sequence[Code]]:
        module, prototype = ir.Module(), ir.FunctionType(WORD, [WORD] * 5)
        outer = inner = ir.Function(module, prototype, self.symbol)
        if rounding := self._formula.rounding:
            # LLVM would move arithmetic past a change of the mode, but not out of a call.
            inner = ir.Function(module, prototype, f"{self.symbol}.rounded")
            inner.attributes.add("noinline")
            builder = ir.IRBuilder(outer.append_basic_block())
            emit_set_rounding(builder, WORD(ROUNDINGS[rounding]))
            builder.call(inner, outer.args)
            emit_set_rounding(builder, WORD(ROUNDINGS["rn"]))
            builder.ret(WORD(0))
        self._emit(ir.IRBuilder(inner.append_basic_block()), *inner.args)
        return module, ()

    def _emit(
        self, builder: Any, frame: Any, constants: Any, results: Any, sources: Any, lanes: Any
    ) -> None:
        def address(rows: Any, index: int) -> Any:
            row = emit_load(builder, builder.add(rows, WORD(8 * index)), WORD)
            is_register = builder.icmp_signed("<", row, WORD(0))
            return builder.add(row, builder.select(is_register, frame, constants))

        count = sum(rows for _, rows in self._formula.sources)
        given = [Row(Vector.load(builder, address(sources, index))) for index in range(count)]
        chosen = Vector.of_mask(builder, lanes)
        for index, row in enumerate(evaluate(self._formula, given, ignores_nan_bits=False)):
            target = address(results, index)
            chosen.where(row.words, Vector.load(builder, target)).store(target)
        builder.ret(WORD(0))


handler_of = cache(Handler)


@cache
def _access_code(kind: Any, space: Space, size: int, mode: Mode) -> Any:
    memory = with_fixed(Reference, space=space, size=size, mode=mode)
    return kind.run.specialized(with_fixed(kind, memory=memory), f"{space:d}.{size}.{mode:d}")


def _with_handler(op: Op) -> Op:
    if isinstance(op, Compute):
        return op.replace(code=handler_of(op.formula))
    if isinstance(op, MemoryOp) and (type(op) in (Load, Store) or isinstance(op, Update)):
        kind: Any = type(op)
        return op.replace(run=_access_code(kind, op.memory.space, op.memory.size, op.memory.mode))
    return op


def with_handlers(program: Program) -> Program:
    return program.replace(ops=tuple(map(_with_handler, program.ops)))
