"""Rewrites a function as the operations on 32-bit words that machine code would keep.

Much of PTX leaves no value in a thread's registers: constants and parameters stay in the constant
bank, integers that a whole block shares go to uniform registers, and copies, widenings and
address offsets fold into the instructions that use them.
"""

from collections import Counter
from enum import Enum, IntEnum, auto
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

from gputool_core.ptx.callgraph import callee
from gputool_core.ptx.syntax import Body, Instruction, Variable

Words = tuple[int, ...]


class Kind(IntEnum):
    ARITHMETIC = auto()
    GLOBAL_LOAD = auto()
    READ_ONLY_LOAD = auto()
    SHARED_LOAD = auto()
    GLOBAL_STORE = auto()  # Also atomics and volatile loads, which keep their order too.
    SHARED_STORE = auto()
    FENCE = auto()
    CALL = auto()
    NARROW_ROUTINE = auto()  # Division and square root, which ptxas expands into subroutines.
    WIDE_ROUTINE = auto()


class Fold(Enum):
    """When an instruction needs no register for its result."""

    NEVER = auto()
    ALWAYS = auto()
    IF_UNIFORM = auto()  # If none of its inputs needs one.
    IF_ONE_INPUT = auto()
    IF_ADDRESS = auto()  # If it has one input and is used as an address.


class Operation(NamedTuple):
    kind: Kind
    reads: Words
    writes: Words
    tests: Words  # The predicates that it reads and sets: they order it, but fill no register.
    sets: Words
    callee: str = ""


class Lowered(NamedTuple):
    operations: list[Operation | None]  # One for each instruction; None if it folds away.
    rewritten: set[int]  # The words and predicates that are written more than once.


_INTEGERS = frozenset({"s16", "u16", "b16", "s32", "u32", "b32", "s64", "u64", "b64", "pred"})
_UNIFORM_OPCODES = frozenset(
    {"add", "sub", "mul", "mad", "shl", "shr", "and", "or", "xor", "bfe", "setp", "selp"}
)
_UNIFORM_SPECIALS = frozenset({"%ntid", "%nctaid", "%ctaid"})
_LOADS = frozenset({"ld", "ldu", "ldmatrix", "tex", "tld4"})
_ROUTINES = frozenset({"div", "rem", "sqrt", "rcp", "rsqrt"})
_MAX_WORDS = 8  # Of one register: .v4 .b64.


@lru_cache(maxsize=4096)
def _classify(opcode: str, modifiers: tuple[str, ...], in_kernel: bool) -> tuple[Kind, Fold]:
    is_shared = opcode == "ldmatrix" or any(each.startswith("shared") for each in modifiers)
    is_integer = bool(modifiers) and modifiers[-1] in _INTEGERS
    if opcode == "ld" and ("const" in modifiers or "param" in modifiers):
        fold = Fold.IF_UNIFORM if in_kernel or "const" in modifiers else Fold.NEVER
        return Kind.ARITHMETIC, fold
    if "volatile" in modifiers or opcode in ("st", "atom", "red"):
        return Kind.SHARED_STORE if is_shared else Kind.GLOBAL_STORE, Fold.NEVER
    if opcode in _LOADS or "load" in modifiers:
        read_only = "nc" in modifiers or opcode in ("tex", "tld4")
        other = Kind.READ_ONLY_LOAD if read_only else Kind.GLOBAL_LOAD
        return Kind.SHARED_LOAD if is_shared else other, Fold.NEVER
    if opcode in ("bar", "barrier", "membar", "fence", "call"):
        return Kind.CALL if opcode == "call" else Kind.FENCE, Fold.NEVER
    if opcode in _ROUTINES and modifiers:
        if modifiers[-1].endswith("64") and "ftz" not in modifiers:
            return Kind.WIDE_ROUTINE, Fold.NEVER
        if is_integer or "rn" in modifiers:
            return Kind.NARROW_ROUTINE, Fold.NEVER
    return Kind.ARITHMETIC, _arithmetic_fold(opcode, modifiers, is_integer)


def _arithmetic_fold(opcode: str, modifiers: tuple[str, ...], is_integer: bool) -> Fold:
    if opcode in ("mov", "cvta", "neg", "abs", "not"):
        return Fold.ALWAYS
    if not is_integer:
        return Fold.NEVER
    if opcode == "cvt":
        if len(modifiers) < 2 or modifiers[-2] not in _INTEGERS:
            return Fold.NEVER
        return Fold.ALWAYS if modifiers[-2][1:] >= modifiers[-1][1:] else Fold.IF_UNIFORM
    if (opcode == "mul" and "wide" in modifiers) or (opcode, modifiers) == ("shl", ("b64",)):
        return Fold.IF_ONE_INPUT
    if opcode == "add":
        return Fold.IF_ADDRESS
    return Fold.IF_UNIFORM if opcode in _UNIFORM_OPCODES else Fold.NEVER


def lower(body: Body, in_kernel: bool, predicated: set[int]) -> Lowered:
    """`predicated` holds the instructions that a guard will replace a branch around."""
    results = [_registers(instruction.results) for instruction in body.instructions]
    writes_of = Counter(chain.from_iterable(results))
    rewritten = {register for register, count in writes_of.items() if count > 1}
    addresses = {
        operand[1]
        for instruction in body.instructions
        for operand in instruction.operands
        if len(operand) > 2 and operand[0] == "["
    }
    words: dict[Variable | str, Words] = {}
    flags: dict[Variable | str, Words] = {}
    operations: list[Operation | None] = []
    next_word = 0

    for index, (instruction, written) in enumerate(zip(body.instructions, results, strict=True)):
        opcode, modifiers, operands, guard = instruction
        reads: Words = ()
        tests = flags.get(guard, ()) if guard else ()
        # A guarded write keeps the old value alive, and wgmma accumulates into its result.
        reads_result = guard or opcode == "wgmma" or index in predicated or not written
        for operand in operands if reads_result else operands[1:]:
            for item in operand:
                if item in words:
                    reads += words[item]
                elif item in flags:
                    tests += flags[item]
        kind, fold = _classify(opcode, modifiers, in_kernel)
        if (
            fold is not Fold.NEVER
            and written
            and rewritten.isdisjoint(written)
            and _folds(fold, instruction, reads or tests, written[0] in addresses)
        ):
            for place, register in enumerate(written):
                share = reads[place : place + 1] if len(written) == len(reads) > 1 else reads
                words[register] = share[:_MAX_WORDS]
            operations.append(None)
            continue

        writes: Words = ()
        sets: Words = ()
        for register in written:
            table = words if register.size else flags
            if register not in table:
                count = min(register.words, _MAX_WORDS) or 1
                table[register] = tuple(range(next_word, next_word + count))
                next_word += count
            if register.size:
                writes += words[register]
            else:
                sets += flags[register]
        name = str(callee(instruction)) if kind is Kind.CALL else ""
        operations.append(Operation(kind, reads, writes, tests, sets, name))

    tables = words | flags
    return Lowered(operations, {word for register in rewritten for word in tables[register]})


def _registers(operand: tuple[Variable | str, ...]) -> list[Variable]:
    return [item for item in operand if isinstance(item, Variable)]


def _folds(fold: Fold, instruction: Instruction, inputs: Words, is_address: bool) -> bool:
    last = instruction.operands[-1]
    source = last[0] if last else ""
    if not inputs:
        return not isinstance(source, str) or source[:1] != "%" or source in _UNIFORM_SPECIALS
    if fold is Fold.ALWAYS:
        return "pred" not in instruction.modifiers
    has_one_input = isinstance(source, str)
    return has_one_input and (fold is Fold.IF_ONE_INPUT or (fold is Fold.IF_ADDRESS and is_address))
