"""Rewrites a function as the operations on 32-bit words that machine code would keep.

Much of PTX leaves no value in a thread's registers: constants and parameters stay in the constant
bank, and copies, scales and address offsets fold into the instructions that use them.
"""

from collections.abc import Iterable, Iterator
from itertools import count, cycle, islice
from typing import NamedTuple

from gputool_core.ptx.callgraph import callee
from gputool_core.ptx.syntax import Body, Instruction, Tokens, Variable
from gputool_core.resources.estimate.flow import Block
from gputool_core.resources.estimate.operations import (
    THROUGH_POINTER,
    Fold,
    Kind,
    Operation,
    Words,
    classify,
    fragment_words,
    has_short_address,
    spaces_of,
)
from gputool_core.resources.estimate.uses import Uses

_MAX_WORDS = 8  # Of one register: .v4 .b64.
_IN_CONSTANT_BANK = frozenset({"%ntid", "%nctaid"})
_DIVISIONS = frozenset({"div", "rem"})
_ELEMENTS_PER_WORD = {f"{letter}{bits}": 32 // bits for letter in "sub" for bits in (8, 16)}
_LOW_WORD_FROM_LOW_WORDS = frozenset(
    {"add", "sub", "mul", "mad", "shl", "and", "or", "xor", "mov", "selp", "cvt"}
)
_WIDE_PRODUCT_TEMPORARIES = 3  # A partial product, and a factor fetched from the constant bank.


class Origins(NamedTuple):
    """Where a function's words come from."""

    makers: dict[int, Operation]  # For those that are written once.
    rewritten: set[int]
    uniform: set[int]  # Those that uniform registers could take, once they have been found.
    new_words: Iterator[int]  # Numbers that no word has yet.


def lower(body: Body, blocks: list[Block], in_kernel: bool) -> Origins:
    """Fill in each block's operations."""
    lowering = _Lowering(Uses(body, blocks), in_kernel)
    places = count()
    for block in blocks:
        block.operations = lowering.operations(
            (body.instructions[i], next(places)) for i in block.span
        )
        if guard := body.instructions[block.span[-1]].guard:
            block.branch_test = lowering.flags.get(guard, ())
    return lowering.origins


class _Lowering:
    def __init__(self, uses: Uses, in_kernel: bool) -> None:
        self._uses, self._in_kernel = uses, in_kernel
        self._unused_words = count()
        self.words: dict[Variable | str, Words] = {}
        self.flags: dict[Variable | str, Words] = {}
        self._lowered: list[Operation] = []  # The block's, so far.
        self._conversions: dict[Instruction, Words] = {}  # The block's, without their results.
        self._copies: dict[tuple[int, int], int] = {}  # By word, and the place that overwrites it.
        self._rewritten = set(uses.rewritten)
        self._owners = {
            word: register for register in uses.rewritten for word in self._allot(register)
        }
        self.origins = Origins({}, set(self._owners), set(), self._unused_words)

    def _allot(self, register: Variable) -> Words:
        table = self.words if register.size else self.flags
        if register not in table:
            size = min(register.words, _MAX_WORDS) or 1
            table[register] = tuple(islice(self._unused_words, size))
        return table[register]

    def operations(self, block: Iterable[tuple[Instruction, int]]) -> list[Operation]:
        self._conversions.clear()
        self._lowered = []
        for instruction, place in block:
            if operation := self._operation(instruction, place):
                self._lowered.append(operation)
        return self._lowered

    def _operation(self, instruction: Instruction, place: int) -> Operation | None:
        """None if the instruction folds away."""
        results = self._uses.results[place]
        opcode, modifiers, operands, guard, _, _ = instruction
        words, flags = self.words, self.flags
        is_rewrite = not self._rewritten.isdisjoint(results)
        reads: Words = ()
        tests = flags.get(guard, ()) if guard else ()
        # A guarded write keeps the old value alive, and wgmma accumulates into its result.
        reads_result = (guard and is_rewrite) or opcode == "wgmma" or not results
        for operand in operands if reads_result else operands[1:]:
            for item in operand:
                if item in words:
                    is_short = operand[0] == "[" and has_short_address(modifiers)
                    reads += words[item][:1] if is_short else words[item]
                elif item in flags:
                    tests += flags[item]

        kind, fold = classify(opcode, modifiers, self._in_kernel)
        data_type = modifiers[-1] if modifiers else ""
        last = operands[-1][0] if operands and operands[-1] else ""
        if isinstance(last, str):
            if kind is Kind.COPY and last[:1] == "%" and last not in _IN_CONSTANT_BANK:
                kind, fold = Kind.INDEXING if last == "%ctaid" else Kind.THREAD_INDEX, Fold.NEVER
            elif opcode in _DIVISIONS and data_type[:1] != "f":
                kind = Kind.MULTIPLYING  # By the constant's reciprocal.
        if results and not is_rewrite:
            if kind is Kind.CONSTANT_LOAD and not reads:
                return None
            if fold is Fold.SIGN_EXTENDED and reads:
                low, sign = self._lasting(reads[:1], place), next(self._unused_words)
                words[results[0]] = (*low, sign)
                return self._recorded(Operation(kind, low, (sign,)))
            if fold is Fold.SAME and "{" in operands[-1] and results[0].words < len(reads):
                kind = Kind.INDEXING  # Halves take an instruction to join.
            elif fold is not Fold.NEVER and self._folds(fold, results[0], last):
                source = reads[:1] if fold is Fold.LOW_WORD else reads
                self._alias(results, self._lasting(source, place))
                return None
            if opcode == "cvt" and self._repeats_conversion(instruction, reads, results[0]):
                return None
            if opcode == "wmma" and (size := fragment_words(modifiers)):
                results, repeats = results[:size], results[size:]
                words.update(zip(repeats, cycle(map(self._allot, results))))
        operation = self._new_operation(instruction, kind, reads, tests, results)
        operation.adds_constant = opcode in ("add", "sub") and isinstance(last, str)
        if is_rewrite:
            return operation
        if len(results) > 1 and opcode == "ld" and data_type in _ELEMENTS_PER_WORD:
            operation.elements_per_word = _ELEMENTS_PER_WORD[data_type]
            operation.writes = tuple(self._elements(operands[0]))
        return self._recorded(operation)

    def _folds(self, fold: Fold, result: Variable, last: Variable | str) -> bool:
        if fold is Fold.SCALE:
            return not self.words.get(last) and result not in self._uses.not_only_added
        if fold is Fold.OFFSET:
            return isinstance(last, str) and result not in self._uses.as_value
        return True

    def _lasting(self, source: Words, place: int) -> Words:
        """Words that keep this value while it is needed. It adds a copy if that takes one."""
        if self._owners.keys().isdisjoint(source):
            return source
        lasting, copy = list(source), Operation(Kind.COPY, (), ())
        for index, word in enumerate(source):
            if word in self._owners and (end := self._uses.overwriting(place, self._owners[word])):
                if (word, end) not in self._copies:
                    self._copies[word, end] = next(self._unused_words)
                    copy.reads += (word,)
                    copy.writes += (self._copies[word, end],)
                lasting[index] = self._copies[word, end]
        if copy.writes:
            self._lowered.append(self._recorded(copy))
        return tuple(lasting)

    def _alias(self, results: list[Variable], source: Words) -> None:
        for place, register in enumerate(results):
            unpacks = len(results) > 1 and (len(source) == len(results) or register.size == 4)
            self.words[register] = source[place : place + 1] if unpacks else source[:_MAX_WORDS]

    def _repeats_conversion(self, instruction: Instruction, reads: Words, result: Variable) -> bool:
        """nvcc cannot merge those of half and bfloat16, which are inline assembly. ptxas does."""
        if instruction.guard or not result.size or not self.origins.rewritten.isdisjoint(reads):
            return False
        conversion = instruction._replace(operands=instruction.operands[1:], position=0)
        if conversion in self._conversions:
            self.words[result] = self._conversions[conversion]
            return True
        self._conversions[conversion] = self._allot(result)
        return False

    def _elements(self, vector: Tokens) -> Iterator[int]:
        for item in vector:
            if item == "_":  # The sink keeps its place in the word.
                yield next(self._unused_words)
            else:
                yield from self.words.get(item, ())[:1]

    def _new_operation(
        self,
        instruction: Instruction,
        kind: Kind,
        reads: Words,
        tests: Words,
        results: list[Variable],
    ) -> Operation:
        operation = Operation(kind, reads, (), tests, sets_carry="cc" in instruction.modifiers)
        operation.spaces = spaces_of(kind, instruction.opcode, instruction.modifiers)
        for register in results:
            if register.size:
                operation.writes += self._allot(register)
            else:
                operation.sets += self._allot(register)
        if len(operation.writes) == 2 and len(results) == 1:
            operation.low_reads = self._low_reads(instruction, kind)
            operation.temporaries = _WIDE_PRODUCT_TEMPORARIES if kind is Kind.MULTIPLYING else 0
        if kind is Kind.CALL:
            target = callee(instruction)
            operation.callee = target if isinstance(target, str) else THROUGH_POINTER
        return operation

    def _low_reads(self, instruction: Instruction, kind: Kind) -> Words | None:
        opcode, modifiers, operands, guard, _, _ = instruction
        needs_all = guard or kind is Kind.ARITHMETIC or "hi" in modifiers
        if needs_all or opcode not in _LOW_WORD_FROM_LOW_WORDS:
            return None
        sources = (self.words.get(item) for operand in operands[1:] for item in operand)
        return tuple(source[0] for source in sources if source)

    def _recorded(self, operation: Operation) -> Operation:
        for word in operation.writes:
            self.origins.makers[word] = operation
        return operation
