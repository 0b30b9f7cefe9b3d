"""Parses the declarations and debug directives that both modules and function bodies hold."""

import posixpath
import re
from dataclasses import replace

from gputool_core.ptx.lexer import NAME, Lexer, is_name
from gputool_core.ptx.syntax import Variable
from gputool_core.ptx.types import Type, find_type

STATE_SPACES = frozenset(
    {".reg", ".sreg", ".shared", ".global", ".const", ".local", ".param", ".tex"}
)
LINKAGES = frozenset({".visible", ".extern", ".weak", ".common"})

DECLARATION_WORDS = STATE_SPACES | LINKAGES | {".entry", ".func", ".version"}
_PARAMETER_LIST = re.compile(r"\([^()]*\.(?:param|reg)\b")
_VECTOR = re.compile(r"\.v([0-9]{1,2})")
_MAX_BYTES = 2**64
_MAX_DIMENSIONS = 64
_WHOLE_NAME = re.compile(rf"(?<![\w$.]){NAME}", re.ASCII)


def parse_variables(lexer: Lexer, linkage: str | None = None) -> list[Variable]:
    """Read a whole statement such as `.shared .align 4 .u32 a[4], b;`."""
    pattern = _parse_type(lexer, linkage)
    variables = [_parse_name(lexer, pattern)]
    while lexer.accept(","):
        variables.append(_parse_name(lexer, pattern))
    lexer.expect(";")
    return variables


def parse_parameters(lexer: Lexer) -> tuple[Variable, ...]:
    """Read a list in parentheses, if one stands here."""
    parameters: list[Variable] = []
    if lexer.accept("("):
        while not lexer.accept(")"):
            if parameters:
                lexer.expect(",")
            skip_unknown_qualifiers(lexer)
            if lexer.token not in STATE_SPACES:
                raise lexer.unexpected("a parameter")
            parameters.append(_parse_name(lexer, _parse_type(lexer, None)))
    return tuple(parameters)


def skip_unknown_qualifiers(lexer: Lexer) -> None:
    """Move past words such as `.hidden` or `.attribute(...)` that stand before a declaration."""
    while lexer.token[:1] == "." and lexer.token not in DECLARATION_WORDS:
        word = lexer.take()
        if lexer.token[:1].isdigit():
            lexer.take()
        elif word == ".attribute" or (
            lexer.token == "(" and not _PARAMETER_LIST.match(lexer.source.text, lexer.start)
        ):
            skip_parentheses(lexer)


def skip_debug_directive(lexer: Lexer, files: dict[int, str] | None = None) -> bool:
    """Move past a `.file` or `.loc`, which no semicolon ends. Return whether one was here."""
    if lexer.accept(".file"):
        number, parts = lexer.integer(), []
        while lexer.token.startswith('"'):  # clang gives the folder and the name apart.
            parts.append(lexer.take()[1:-1].replace("\\\\", "\\"))
        if files is not None and parts:
            files[number] = posixpath.join(*parts)
        while lexer.accept(","):
            lexer.integer()
    elif lexer.accept(".loc"):
        _skip_location(lexer)
        while lexer.accept(","):
            if lexer.name() == "inlined_at":
                _skip_location(lexer)
            else:  # function_name, then a label with an optional offset.
                lexer.take()
                if lexer.accept("+"):
                    lexer.integer()
    else:
        return False
    return True


def _skip_location(lexer: Lexer) -> None:
    lexer.integer()
    while lexer.token[:1].isdigit():
        lexer.take()


def _parse_type(lexer: Lexer, linkage: str | None) -> Variable:
    """Read up to the first name, and return a nameless variable of one element."""
    position, space = lexer.start, lexer.take()
    element, lanes, alignment, others = None, 1, 1, []
    while lexer.token.startswith("."):
        word = lexer.take()
        if word == ".align":
            alignment = lexer.integer()
            if alignment.bit_count() != 1:
                raise lexer.source.error(f".align {alignment} is not a power of two", position)
        elif lexer.token == "(":  # As after `.attribute`.
            skip_parentheses(lexer)
        elif vector := _VECTOR.fullmatch(word):
            lanes = int(vector[1])
        elif named := find_type(word[1:]):
            element = named
        else:  # `.ptr .shared` says where a parameter points; it declares no storage.
            others.append(word)
    if element is None:
        if space == ".shared" or not is_name(lexer.token):
            raise lexer.unexpected("a type such as .b32")
        element = Type("unknown", "b", 32)  # Newer than this parser. Only shared sizes matter.
    size = element.size * lanes
    layout = size, max(alignment, size), position, element, lanes
    variable = Variable("", space, *layout, linkage=linkage)
    variable.is_pointer, variable.points_to_shared = ".ptr" in others, ".shared" in others
    return variable


def _parse_name(lexer: Lexer, pattern: Variable) -> Variable:
    variable = replace(pattern, position=lexer.start, name=lexer.name())
    if lexer.accept("<"):
        variable.count = lexer.integer()
        lexer.expect(">")
    while lexer.accept("["):
        length = 0 if lexer.token == "]" else lexer.integer()
        variable.shape += (length,)
        variable.size = variable.size * length if variable.size and length else None
        if (variable.size or 0) >= _MAX_BYTES or len(variable.shape) > _MAX_DIMENSIONS:
            raise lexer.error(f"{variable.name} is larger than the address space")
        lexer.expect("]")
    if lexer.accept("="):
        variable.initializer = _skip_initializer(lexer)
        variable.mentions = frozenset(_WHOLE_NAME.findall(lexer.source.text, *variable.initializer))
    return variable


def _skip_initializer(lexer: Lexer) -> tuple[int, int]:
    start = lexer.start
    if lexer.token == "{":  # Tables run to megabytes: do not walk them token by token.
        lexer.skip_braces("this initialiser")
    while lexer.token not in (",", ";", ""):
        lexer.take()
    return start, lexer.start


def skip_parentheses(lexer: Lexer) -> None:
    lexer.expect("(")
    depth = 1
    while depth:
        if not lexer.token:
            raise lexer.unexpected("')'")
        token = lexer.take()
        depth += (token == "(") - (token == ")")
