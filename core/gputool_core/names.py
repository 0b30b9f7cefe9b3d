"""Kernel names as people write them."""

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache

import pycxxfilt

_ANONYMOUS = "(anonymous namespace)::"
_MAX_MANGLED_LENGTH = 16384  # The demangler recurses once per level of nesting.


@lru_cache(maxsize=65536)
def demangle(symbol: str) -> str:
    """The C++ signature, or the symbol itself if it is not a mangled name."""
    if not symbol.startswith("_Z") or len(symbol) > _MAX_MANGLED_LENGTH:  # `f` would be `float`.
        return symbol
    try:
        return pycxxfilt.demangle(symbol) or symbol
    except ValueError:
        return symbol


def short_name(symbol: str) -> str:
    """`ns::scale<float>` for `void ns::scale<float>(float*, int)`."""
    signature = demangle(symbol)
    if signature == symbol or not signature.endswith(")"):
        return signature
    depth = 0
    for index in range(len(signature) - 1, -1, -1):
        depth += (signature[index] == ")") - (signature[index] == "(")
        if not depth:
            return signature[:index].removeprefix("void ").replace(_ANONYMOUS, "")
    return signature


def spellings(symbol: str) -> tuple[str, ...]:
    """The symbol, its signature, its short name, and that without templates and namespaces."""
    short = short_name(symbol)
    qualified = short.partition("<")[0]
    bare = qualified.rpartition("::")[2]
    return symbol, demangle(symbol), short, qualified, bare + short[len(qualified) :], bare


def matches(symbol: str, patterns: Iterable[str]) -> bool:
    """Whether any spelling equals a pattern, or fits it as a shell glob."""
    names = spellings(symbol)
    return any(name == glob or fnmatchcase(name, glob) for glob in patterns for name in names)


def listed(names: Sequence[str], most: int = 6) -> str:
    """`a, b and 7 more`: short enough for a message, however many names there are."""
    more = len(names) - most
    return (", ".join(names[:most]) or "none") + f" and {more:,} more" * (more > 0)
