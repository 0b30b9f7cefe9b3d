"""Kernel names as people write them."""

import re
from collections.abc import Iterable, Sequence
from fnmatch import translate
from functools import lru_cache

from gputool_core.names.demangler import signature_of

_ANONYMOUS = "(anonymous namespace)::"
# These hold a hash of the source file's path. The number before each is its length.
_HASHED = re.compile(r"([0-9]{1,4})(?=_GLOBAL__N_|_INTERNAL_)|__nv_static_([0-9]{1,4})_")
_MAX_MANGLED_LENGTH = 16384  # The demangler recurses once per level of nesting.
_LONGEST_BRIEF_NAME = 60
_BRACKET = re.compile(r"[()]")
_remembered = lru_cache(maxsize=1 << 17)


@_remembered
def demangle(symbol: str) -> str:
    """The C++ signature, or the symbol itself if it is not a mangled name."""
    if symbol.startswith("__nv_static_") and (plain := stable_symbol(symbol)) != symbol:
        symbol = plain  # nvcc prefixes a static kernel's name under -rdc.
    if not symbol.startswith("_Z") or len(symbol) > _MAX_MANGLED_LENGTH:  # `f` would be `float`.
        return symbol
    return signature_of(symbol) or symbol


@_remembered
def short_name(symbol: str) -> str:
    """`ns::scale<float>` for `void ns::scale<float>(float*, int)`."""
    signature = demangle(symbol)
    if signature == symbol or not signature.endswith(")"):
        return signature
    depth = 0
    for bracket in _BRACKET.finditer(signature[::-1]):
        depth += 1 if bracket[0] == ")" else -1
        if not depth:
            return signature[: -bracket.end()].removeprefix("void ").replace(_ANONYMOUS, "")
    return signature


def template_name(symbol: str) -> str:
    """`ns::scale` for `void ns::scale<float>(float*, int)`."""
    return short_name(symbol).partition("<")[0]


def brief(name: str) -> str:
    """A short name for a sentence: `ns::scale<...>` if its template arguments are long."""
    stem, bracket, _ = name.partition("<")
    return f"{stem}<...>" if bracket and len(name) > _LONGEST_BRIEF_NAME else name


def spellings(symbol: str) -> tuple[str, ...]:
    """The symbol, its signature, its short name, and that without templates and namespaces."""
    short, qualified = short_name(symbol), template_name(symbol)
    bare = qualified.rpartition("::")[2]
    return symbol, demangle(symbol), short, qualified, bare + short[len(qualified) :], bare


class Patterns:
    """Names and shell globs. Any number of plain names cost one look-up between them."""

    def __init__(self, patterns: Iterable[str]) -> None:
        self._patterns = {text: place for place, text in enumerate(dict.fromkeys(patterns))}
        globs = (text for text in self._patterns if re.search(r"[*?\[]", text))
        self._globs = [(text, re.compile(translate(text)).match) for text in globs]

    def matching(self, symbol: str) -> list[str]:
        """Those that a spelling of the symbol equals, or fits as a glob, in the order given."""
        if not self._patterns:
            return []
        names = set(spellings(symbol))
        equal = {name for name in names if name in self._patterns}
        fitting = {glob for glob, fits in self._globs if any(map(fits, names))}
        return sorted(equal | fitting, key=self._patterns.__getitem__)


def stable_symbol(symbol: str) -> str:
    """The symbol without the hashes that change when its source is built in another folder."""
    if len(symbol) > _MAX_MANGLED_LENGTH:
        return symbol
    stable, position = "", 0
    while found := _HASHED.search(symbol, position):
        digits = found[2] or _length_digits(found[1], symbol, found.end())
        start = found.start() if found[2] else found.end() - len(digits)
        # What takes their place keeps the symbol fit to demangle.
        stable += symbol[position:start] + ("" if found[2] else "12_GLOBAL__N_1")
        position = found.end() + int(digits) + (1 if found[2] else 0)
    return stable + symbol[position:]


def _length_digits(digits: str, symbol: str, start: int) -> str:
    """Of the digits before a hashed name, its length; the rest end the name before it."""
    file_name = re.compile(r"\w{0,1000}?_[0-9a-f]{8}_([0-9]{1,3})_").match(symbol, start)
    least = file_name.end() - start + int(file_name[1]) if file_name else 0
    lengths = (digits[-count:] for count in range(1, len(digits) + 1))
    return next((length for length in lengths if int(length) >= max(least, 10)), digits)


def listed(names: Sequence[str], most: int = 6) -> str:
    """`a, b and 7 more`: short enough for a message, however many names there are."""
    more = len(names) - most
    return (", ".join(names[:most]) or "none") + (f" and {more:,} more" if more > 0 else "")
