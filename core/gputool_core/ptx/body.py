"""Parses a function's body into instructions. An opcode it has never seen is no error."""

import re
from functools import lru_cache

from gputool_core.ptx import declarations
from gputool_core.ptx.declarations import LINKAGES, STATE_SPACES
from gputool_core.ptx.lexer import DOTTED, NAME, TOKEN, Lexer, Source, is_name
from gputool_core.ptx.scope import Scope
from gputool_core.ptx.syntax import Body, Function, Instruction, Tokens, Variable

MAX_NESTING = 256
MAX_INSTRUCTION_LENGTH = 1 << 15
MAX_TABLE_TARGETS = 1 << 20  # In one function; a table counts again for each branch through it.

# An instruction is `[@[!]guard] opcode[.modifier...] operands;`. They are most of any file, so
# one match takes a whole one.
_INSTRUCTION = re.compile(
    rf"\s*+(?:@\s*+(!)?\s*+({NAME})\s*+)?([A-Za-z_]\w*+(?:\s*+{DOTTED})*+)(?!\s*+:|\$)([^;]*+);",
    re.ASCII,
)
_OPENERS, _CLOSERS = frozenset("{[("), frozenset("}])")


@lru_cache(maxsize=4096)
def _split_mnemonic(mnemonic: str) -> tuple[str, tuple[str, ...]]:
    opcode, *modifiers = "".join(mnemonic.split()).split(".")
    return opcode, tuple(modifiers)


class BodyParser:
    def __init__(self, source: Source, function: Function, module_scope: Scope) -> None:
        assert function.body_span
        self._start, self._end = function.body_span
        self._source = source
        self._lexer = Lexer(source, self._start, self._end)
        self._scope = Scope(module_scope, (*function.results, *function.parameters))
        self._resolved: dict[str, Variable | str] = {}  # Valid until the names in scope change.
        self._branches: list[tuple[int, Scope, int]] = []
        self._table_targets = 0
        self._body = Body([], {}, [], set(), set(), set(), [])

    def parse(self) -> Body:
        lexer, text, position = self._lexer, self._source.text, self._start
        while True:
            while found := _INSTRUCTION.match(text, position, self._end):
                self._add_instruction(found)
                position = found.end()
            lexer.seek(position)
            if not lexer.token:
                self._resolve_branches()
                return self._body
            self._parse_other_statement()
            position = lexer.previous_end

    def _parse_other_statement(self) -> None:
        lexer = self._lexer
        if lexer.accept("{"):
            if self._scope.depth > MAX_NESTING:
                raise lexer.error(f"braces nest more than {MAX_NESTING} deep")
            self._scope = Scope(self._scope)
        elif lexer.accept("}"):
            if self._scope.depth == 1 or not self._scope.parent:
                raise lexer.error("this brace closes nothing")
            self._scope = self._scope.parent
            self._resolved = {}
        elif lexer.token in STATE_SPACES:
            for variable in declarations.parse_variables(lexer):
                self._scope.declare(variable)
                self._body.declared.append(variable)
            self._resolved = {}
        elif is_name(lexer.token):
            self._parse_label()
        elif lexer.token == ".loc":
            self._body.loc_directives.append((len(self._body.instructions), lexer.start))
            declarations.skip_debug_directive(lexer)
        elif declarations.skip_debug_directive(lexer) or lexer.accept(";"):
            pass
        elif lexer.accept(".pragma"):
            if "nounroll" in lexer.skip_statement():
                self._body.nounroll.add(len(self._body.instructions))
        elif lexer.token.startswith("."):
            # A directive newer than this parser may only qualify a declaration that follows.
            declarations.skip_unknown_qualifiers(lexer)
            if lexer.token in LINKAGES:
                lexer.take()
            elif lexer.token not in STATE_SPACES:
                lexer.skip_statement()
        else:
            raise lexer.unexpected("an instruction")

    def _parse_label(self) -> None:
        lexer = self._lexer
        position, name = lexer.start, lexer.take()
        if not lexer.accept(":"):
            raise self._source.error("this statement has no closing semicolon", position)
        if lexer.accept(".branchtargets"):
            self._scope.labels[name] = self._label_list(lexer.skip_statement(), position)
        else:
            self._scope.labels[name] = len(self._body.instructions)

    def _add_instruction(self, found: re.Match[str]) -> None:
        negation, guard_name, mnemonic, operand_text = found.groups()
        position = found.start(3)
        opcode, modifiers = _split_mnemonic(mnemonic)
        guard = self._resolve(guard_name) if guard_name else None
        if opcode in ("bra", "brx"):
            self._branches.append((len(self._body.instructions), self._scope, position))
        if isinstance(guard, str):
            raise self._source.error(f"the guard {guard[:40]} is not declared", position)
        operands = self._operands(operand_text, position)
        self._body.instructions.append(
            Instruction(opcode, modifiers, operands, guard, bool(negation), position)
        )

    def _operands(self, text: str, position: int) -> tuple[Tokens, ...]:
        if len(text) > MAX_INSTRUCTION_LENGTH:
            message = f"this instruction is over {MAX_INSTRUCTION_LENGTH:,} characters long"
            raise self._source.error(message, position)
        resolved = self._resolved
        operands: list[Tokens] = []
        current: list[Variable | str] = []
        depth, after_word = 0, False
        for token in TOKEN.findall(text):
            if token == "," and not depth:
                operands.append(tuple(current))
                current, after_word = [], False
                continue
            if token in _OPENERS:
                depth += 1
            elif token in _CLOSERS:
                depth -= 1
            is_word = token[-1].isalnum() and token[0] != "."
            if is_word and after_word:
                raise self._source.error(f"expected ',' or ';' before {token[:40]!r}", position)
            after_word = is_word
            current.append(resolved.get(token) or self._resolve(token))
        if depth:
            raise self._source.error("this instruction's brackets do not pair up", position)
        return (*operands, tuple(current)) if current else tuple(operands)

    def _resolve(self, token: str) -> Variable | str:
        variable = None
        if is_name(token):
            if variable := self._scope.variable(token):
                self._body.mentioned.add(variable)
            else:
                self._body.outer_names.add(token)
        meaning = self._resolved[token] = variable or token
        return meaning

    def _resolve_branches(self) -> None:
        for index, scope, position in self._branches:
            operands = self._body.instructions[index].operands
            target = operands[-1][0] if operands and operands[-1] else ""
            name = target if isinstance(target, str) else target.name
            found = scope.label(name)
            if isinstance(found, tuple):
                self._count_table_targets(len(found), position)
            places = list(map(scope.label, found)) if isinstance(found, tuple) else [found]
            targets = tuple(place for place in places if isinstance(place, int))
            if len(targets) < len(places):
                raise self._source.error(f"the branch's label {name!r} is not defined", position)
            self._body.branch_targets[index] = targets

    def _label_list(self, text: str, position: int) -> tuple[str, ...]:
        """The labels of a `.branchtargets`, where `L<3>` stands for L0, L1 and L2."""
        labels: list[str] = []
        for name, count in re.findall(rf"({NAME})\s*+(?:<\s*+([0-9]{{1,10}})\s*+>)?", text):
            # A long name costs as much as several short ones.
            self._count_table_targets(int(count or 1) * (1 + len(name) // 64), position)
            labels += [f"{name}{index}" for index in range(int(count))] if count else [name]
        return tuple(labels)

    def _count_table_targets(self, count: int, position: int) -> None:
        self._table_targets += count
        if self._table_targets > MAX_TABLE_TARGETS:
            message = f"this function's jump tables have over {MAX_TABLE_TARGETS:,} targets"
            raise self._source.error(message, position)
