"""Parses the declarations and debug directives that both modules and function bodies hold."""

import re
from dataclasses import replace

from gputool_core.ptx.lexer import NAME, Lexer, is_name
from gputool_core.ptx.syntax import Variable

STATE_SPACES = frozenset(
    {".reg", ".sreg", ".shared", ".global", ".const", ".local", ".param", ".tex"}
)
LINKAGES = frozenset({".visible", ".extern", ".weak", ".common"})

_VECTOR = re.compile(r"\.v([0-9]{1,2})")
_SCALAR = re.compile(r"\.(?:[bsuf]|bf|tf)([0-9]{1,3})(?:x([0-9]))?")
_OTHER_TYPE_BYTES = {".pred": 0, ".texref": 8, ".samplerref": 8, ".surfref": 8}
_MAX_BYTES = 2**64
_WHOLE_NAME = re.compile(rf"(?<![\w$.]){NAME}", re.ASCII)


def parse_variables(lexer: Lexer, linkage: str | None = None) -> list[Variable]:
    """Read a whole statement such as `.shared .align 4 .u32 a[4], b;`."""
    pattern = _parse_type(lexer, linkage)
    variables = [_parse_name(lexer, pattern)]
    while lexer.accept(","):
        variables.append(_parse_name(lexer, pattern))
    lexer.expect(";")
    return variables


def parse_parameters(lexer: Lexer) -> list[Variable]:
    """Read a list in parentheses, if one stands here."""
    parameters: list[Variable] = []
    if lexer.accept("("):
        while not lexer.accept(")"):
            if parameters:
                lexer.expect(",")
            if lexer.token not in STATE_SPACES:
                raise lexer.unexpected("a parameter")
            parameters.append(_parse_name(lexer, _parse_type(lexer, None)))
    return parameters


def skip_debug_directive(lexer: Lexer) -> bool:
    """Move past a `.file` or `.loc`, which no semicolon ends. Return whether one was here."""
    if lexer.accept(".file"):
        lexer.integer()
        while lexer.token.startswith('"'):
            lexer.take()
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
    element, lanes, alignment, points_to_shared = None, 1, 1, False
    while lexer.token.startswith("."):
        word = lexer.take()
        if word == ".align":
            alignment = lexer.integer()
            if alignment.bit_count() != 1:
                raise lexer.source.error(f".align {alignment} is not a power of two", position)
        elif word == ".attribute":
            skip_parentheses(lexer)
        elif vector := _VECTOR.fullmatch(word):
            lanes = int(vector[1])
        elif scalar := _SCALAR.fullmatch(word):
            element = -(-int(scalar[1]) * int(scalar[2] or 1) // 8)
        elif word in _OTHER_TYPE_BYTES:
            element = _OTHER_TYPE_BYTES[word]
        else:  # `.ptr .shared` says where a parameter points; it declares no storage.
            points_to_shared |= word == ".shared"
    if element is None:
        if space == ".shared" or not is_name(lexer.token):
            raise lexer.unexpected("a type such as .b32")
        element = 4  # A type newer than this parser; only shared memory needs an exact size.
    size = element * lanes
    return Variable(
        name="",
        space=space,
        size=size,
        alignment=max(alignment, size),
        position=position,
        linkage=linkage,
        points_to_shared=points_to_shared,
    )


def _parse_name(lexer: Lexer, pattern: Variable) -> Variable:
    position, name = lexer.start, lexer.name()
    size, count = pattern.size, None
    if lexer.accept("<"):
        count = lexer.integer()
        lexer.expect(">")
    while lexer.accept("["):
        length = 0 if lexer.token == "]" else lexer.integer()
        size = size * length if size and length else None
        if size and size >= _MAX_BYTES:
            raise lexer.error(f"{name} is larger than the address space")
        lexer.expect("]")
    mentions = _parse_initialiser(lexer) if lexer.accept("=") else frozenset()
    return replace(pattern, name=name, size=size, position=position, count=count, mentions=mentions)


def _parse_initialiser(lexer: Lexer) -> frozenset[str]:
    start = lexer.start
    if lexer.token == "{":  # Tables run to megabytes: do not walk them token by token.
        lexer.skip_braces("this initialiser")
    while lexer.token not in (",", ";", ""):
        lexer.take()
    return frozenset(_WHOLE_NAME.findall(lexer.source.text, start, lexer.start))


def skip_parentheses(lexer: Lexer) -> None:
    lexer.expect("(")
    depth = 1
    while depth:
        if not lexer.token:
            raise lexer.unexpected("')'")
        token = lexer.take()
        depth += (token == "(") - (token == ")")
