"""Decides which virtual registers need a physical one, and lists each instruction's traffic."""

from collections import Counter
from typing import NamedTuple

from gputool_core.ptx.syntax import Body, Instruction, Variable

# Special registers that the machine code reads from the constant bank, as it does parameters.
_CONSTANT_SPECIALS = frozenset({"%ntid", "%nctaid"})


class Step(NamedTuple):
    """One instruction as sets of 32-bit words, one bit for each."""

    reads: int
    writes: int
    kills: int  # The writes that always happen, and so end the earlier value.


def steps_of(body: Body, is_kernel: bool) -> list[Step]:
    written = [_registers(instruction.results) for instruction in body.instructions]
    times_written = Counter(register for registers in written for register in registers)
    masks: dict[Variable, int] = {}
    next_bit = 0

    def mask_of(registers: list[Variable]) -> int:
        nonlocal next_bit
        mask = 0
        for register in registers:
            if register not in masks:
                words = min(register.words, 8)
                masks[register] = (1 << words) - 1 << next_bit
                next_bit += words
            mask |= masks[register]
        return mask

    steps = []
    for instruction, results in zip(body.instructions, written, strict=True):
        first_input = 0 if not results or instruction.opcode == "wgmma" else 1
        inputs = [r for operand in instruction.operands[first_input:] for r in _registers(operand)]
        reads = mask_of(inputs)
        fixed = all(times_written[register] <= 1 for register in (*results, *inputs))
        is_new = len(results) == 1 and results[0] not in masks and not instruction.guard
        if fixed and is_new and _costs_nothing(instruction, len(inputs), reads, is_kernel):
            masks[results[0]] = reads
            steps.append(Step(0, 0, 0))
            continue
        writes = mask_of(results)
        steps.append(Step(reads, writes, 0 if instruction.guard else writes))
    return steps


def _registers(operand: tuple[Variable | str, ...]) -> list[Variable]:
    return [item for item in operand if isinstance(item, Variable) and item.space == ".reg"]


def _costs_nothing(instruction: Instruction, inputs: int, reads: int, is_kernel: bool) -> bool:
    """Whether the result is a constant, a copy, or a base plus an offset that its users fold in."""
    opcode, modifiers, operands, _ = instruction
    if opcode == "ld":
        return not reads and (("param" in modifiers and is_kernel) or "const" in modifiers)
    if opcode == "mov":
        source = operands[-1][0] if operands[-1] else ""
        return not isinstance(source, str) or source[:1] != "%" or source in _CONSTANT_SPECIALS
    if opcode == "add":
        return inputs == 1 and modifiers[-1:] in (("s32",), ("s64",), ("u32",), ("u64",))
    return opcode == "cvta"
