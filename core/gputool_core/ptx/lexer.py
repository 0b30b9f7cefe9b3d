"""Cuts PTX into tokens. White space, line ends included, only ever separates them."""

import re
from dataclasses import dataclass

from gputool_core.errors import InputError

NAME = r"[A-Za-z_$%][\w$]*+"
DOTTED = r"\.[\w$]++(?:::\w++)*+"  # A directive, type or modifier, such as .shared::cta.
_NUMBER = r"[0-9]++(?:\.[0-9]*+)?+(?:[eE][+-][0-9]++)?+\w*+"
_FRACTION = r"\.[0-9]++[eE][+-][0-9]++"  # With no sign, it is cut as a modifier would be.
_STRING = r'"[^"\n]*+"'
_TOKEN_PATTERN = rf"{NAME}|{_FRACTION}|{DOTTED}|{_NUMBER}|{_STRING}|<<|>>|[<>=!]=|&&|\|\||\S"

TOKEN = re.compile(_TOKEN_PATTERN, re.ASCII)
_NEXT_TOKEN = re.compile(rf"\s*+({_TOKEN_PATTERN})?", re.ASCII)
_COMMENT_OR_STRING = re.compile(rf"//[^\n]*+|/\*.*?(?:\*/|\Z)|{_STRING}", re.DOTALL)
_LINE_MARKER = re.compile(r"#[ \t]*+(?:line[ \t]++)?[0-9][^\n]*+")
_BRACE_OR_STRING = re.compile(rf"[{{}}]|{_STRING}|\.version\b")
_END_OR_STRING = re.compile(rf";|{_STRING}|\.version\b")
_INTEGER = re.compile(r"(0[xX][0-9a-fA-F]{1,32}|0[bB][01]{1,64}|(0[0-7]{0,32})|[1-9][0-9]{0,24})U?")
_NAME_START = frozenset("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_$%")
_ODD_SPACE = re.compile(r"[^\S\n\t ]|\u200b")
_ASSEMBLY_WITH_LOCS = re.compile(
    r"// begin inline asm\s++\.loc(?:[^/]|/(?!/ (?:end|begin) inline))*+"
)
_SHOWN_CHARACTERS = 40


class PtxError(InputError):
    """The text is not valid PTX."""


@dataclass(frozen=True, slots=True, repr=False)
class Source:
    """A PTX file without its comments. Every line keeps its number."""

    name: str
    text: str
    # The lines of each `.loc` inside inline assembly. LLVM counts the assembly's own lines there.
    false_locs: frozenset[int] = frozenset()

    @classmethod
    def from_text(cls, name: str, text: str) -> "Source":
        def blank(found: re.Match[str]) -> str:
            piece = found[0]
            if piece[0] == '"':
                return piece
            if piece[1] == "*" and not piece[2:].endswith("*/"):
                raise cls(name, text).error("this comment is never closed", found.start())
            return " " + "\n" * piece.count("\n")

        code = _COMMENT_OR_STRING.sub(blank, text)
        if "#" in code:
            code = re.sub(rf"{_STRING}|{_LINE_MARKER.pattern}", _keep_strings, code)
        # Text copied from a web page has no-break spaces.
        return cls(name, code if code.isascii() else _ODD_SPACE.sub(" ", code), _false_locs(text))

    def line_at(self, position: int) -> int:
        return self.text.count("\n", 0, position) + 1

    def error(self, message: str, position: int) -> PtxError:
        return PtxError(message, self.name, self.line_at(position))


def _false_locs(text: str) -> frozenset[int]:
    lines, line, counted_to = set[int](), 1, 0
    for found in _ASSEMBLY_WITH_LOCS.finditer(text):
        line += text.count("\n", counted_to, counted_to := found.start())
        lines.update(range(line, line + found[0].count("\n")))
    return frozenset(lines)


def _keep_strings(found: re.Match[str]) -> str:
    return found[0] if found[0][0] == '"' else ""


def is_name(token: str) -> bool:
    return token[:1] in _NAME_START


def integer_value(token: str) -> int | None:
    """The value of a decimal, hexadecimal, octal or binary literal; None for any other token."""
    found = _INTEGER.fullmatch(token)
    return int(found[1], 8 if found[2] else 0) if found else None


class Lexer:
    """A cursor over part of a source. `token` is the next one, and is empty at the end."""

    def __init__(self, source: Source, start: int = 0, end: int | None = None) -> None:
        self.source = source
        self._limit = len(source.text) if end is None else end
        self.seek(start)

    def seek(self, position: int) -> None:
        found = _NEXT_TOKEN.match(self.source.text, position, self._limit)
        assert found  # The pattern matches the empty string.
        self.previous_end = position
        self.token: str = found[1] or ""
        self.end = found.end()
        self.start = self.end - len(self.token)

    def take(self) -> str:
        token = self.token
        self.seek(self.end)
        return token

    def accept(self, token: str) -> bool:
        return self.token == token and bool(self.take())

    def expect(self, token: str) -> None:
        if not self.accept(token):
            raise self.unexpected(repr(token))

    def name(self) -> str:
        if not is_name(self.token):
            raise self.unexpected("a name")
        return self.take()

    def integer(self) -> int:
        value = integer_value(self.token)
        if value is None:
            raise self.unexpected("a whole number")
        self.take()
        return value

    def skip_braces(self, what: str) -> None:
        """Move past the block that opens here, without reading what is in it."""
        depth = 0
        for found in _BRACE_OR_STRING.finditer(self.source.text, self.start, self._limit):
            if found[0] == ".version":
                break
            depth += (found[0] == "{") - (found[0] == "}")
            if not depth:
                return self.seek(found.end())
        raise self.error(f"{what} opens here and never closes; was the PTX cut short?")

    def skip_statement(self) -> str:
        """Move past the next semicolon, and return the text before it."""
        for found in _END_OR_STRING.finditer(self.source.text, self.start, self._limit):
            if found[0] == ".version":
                break
            if found[0] == ";":
                skipped = self.source.text[self.start : found.start()]
                self.seek(found.end())
                return skipped
        raise self.error("this statement has no closing semicolon; was the PTX cut short?")

    def error(self, message: str) -> PtxError:
        return self.source.error(message, self.start if self.token else self.previous_end)

    def unexpected(self, expected: str) -> PtxError:
        if not self.token:
            return self.error(f"expected {expected}, but the text ends; was the PTX cut short?")
        if self.token == "#":
            return self.error("PTX with preprocessor lines must go through `cpp -P` first")
        return self.error(f"expected {expected}, but found {self.token[:_SHOWN_CHARACTERS]!r}")
