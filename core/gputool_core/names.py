"""Kernel names as people write them."""

import re
import sys
import threading
from collections.abc import Iterable, Sequence
from contextlib import suppress
from fnmatch import translate
from functools import lru_cache
from typing import TYPE_CHECKING

import pycxxfilt

if TYPE_CHECKING:
    from subprocess import Popen

_ANONYMOUS = "(anonymous namespace)::"
# These hold a hash of the source file's path. The number before each is its length.
_HASHED = re.compile(r"([0-9]{1,4})(?=_GLOBAL__N_|_INTERNAL_)|__nv_static_([0-9]{1,4})_")
_MAX_MANGLED_LENGTH = 16384  # The demangler recurses once per level of nesting.
_MAX_SIGNATURE_LENGTH = 1 << 20
_SAFE_SIGNATURE_LENGTH = 1 << 24
_BACK_REFERENCE = re.compile(r"S[0-9A-Z]{0,8}_|TL?[0-9]{0,8}_|Dp|sp")
_BRACKET = re.compile(r"[()]")
_remembered = lru_cache(maxsize=1 << 17)

# An empty line answers a symbol that it cannot demangle.
_CAPPED_DEMANGLER = f"""
import contextlib, signal, sys
sys.path[:] = sys.argv[1:]
import pycxxfilt
with contextlib.suppress(ImportError, ValueError, OSError):
    import resource
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_DATA, (1 << 25, 1 << 25))
alarm = getattr(signal, "alarm", int)
for line in sys.stdin:
    alarm(2)
    signature = ""
    with contextlib.suppress(ValueError):
        signature = pycxxfilt.demangle(line.strip()) or ""
    alarm(0)
    print(signature if len(signature) <= {_MAX_SIGNATURE_LENGTH} else "", flush=True)
"""


class _CappedDemangler:
    """Demangles in a child process: 300 characters of back references can spell a terabyte."""

    _MOST_DEATHS = 8  # After so many, the symbols that might blow up stay mangled.

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._child: Popen[str] | None = None
        self._deaths = 0

    def demangle(self, symbol: str) -> str:
        with self._lock:
            if self._deaths >= self._MOST_DEATHS:
                return ""
            answer = ""
            try:
                with suppress(OSError):
                    answer = self._ask(symbol)
            finally:
                if not answer:  # Also after Ctrl-C, when a late answer would go to the next symbol.
                    self._deaths += 1
                    self._stop()
            return answer.rstrip("\n")

    def _ask(self, symbol: str) -> str:
        if self._child is None:
            import atexit
            from subprocess import DEVNULL, PIPE, Popen

            words = [sys.executable, "-I", "-S", "-c", _CAPPED_DEMANGLER, *sys.path]
            self._child = Popen(words, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, text=True)
            atexit.register(self._stop)
        assert self._child.stdout
        print(symbol, file=self._child.stdin, flush=True)
        return self._child.stdout.readline()

    def _stop(self) -> None:
        child, self._child = self._child, None
        if child:
            with suppress(OSError), child:
                child.kill()


_capped = _CappedDemangler()


def _may_blow_up(symbol: str) -> bool:
    """Whether a bound on its signature's length is too high to demangle it in this process."""
    length = len(symbol)
    # A reference stands for no more than all that there was when it first appeared.
    lengths: dict[str, int] = {}
    rebinds_parameters = "Z" in symbol[2:]  # It holds another function's name.
    for reference in _BACK_REFERENCE.findall(symbol):
        if reference.endswith("p"):  # A pack repeats a pattern for each of its members.
            length *= len(symbol)
        elif rebinds_parameters and reference[0] == "T":
            length *= 2
        else:
            length += lengths.setdefault(reference, length)
        if length > _SAFE_SIGNATURE_LENGTH:
            return True
    return False


@_remembered
def demangle(symbol: str) -> str:
    """The C++ signature, or the symbol itself if it is not a mangled name."""
    if symbol.startswith("__nv_static_") and (plain := stable_symbol(symbol)) != symbol:
        symbol = plain  # nvcc prefixes a static kernel's name under -rdc.
    if not symbol.startswith("_Z") or len(symbol) > _MAX_MANGLED_LENGTH:  # `f` would be `float`.
        return symbol
    if _may_blow_up(symbol):
        is_one_line = symbol.isascii() and symbol.isprintable()
        return (is_one_line and _capped.demangle(symbol)) or symbol
    try:
        return pycxxfilt.demangle(symbol) or symbol
    except ValueError:
        return symbol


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


def spellings(symbol: str) -> tuple[str, ...]:
    """The symbol, its signature, its short name, and that without templates and namespaces."""
    short = short_name(symbol)
    qualified = short.partition("<")[0]
    bare = qualified.rpartition("::")[2]
    return symbol, demangle(symbol), short, qualified, bare + short[len(qualified) :], bare


class Patterns:
    """Names and shell globs. Any number of plain names cost one look-up between them."""

    def __init__(self, patterns: Iterable[str]) -> None:
        self._patterns = dict.fromkeys(patterns)
        globs = (each for each in self._patterns if re.search(r"[*?\[]", each))
        self._globs = [(each, re.compile(translate(each)).match) for each in globs]

    def matching(self, symbol: str) -> set[str]:
        """Those that a spelling of the symbol equals, or fits as a glob."""
        if not self._patterns:
            return set()
        names = set(spellings(symbol))
        equal = {name for name in names if name in self._patterns}
        return equal | {glob for glob, fits in self._globs if any(map(fits, names))}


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
    return next((each for each in lengths if int(each) >= max(least, 10)), digits)


def listed(names: Sequence[str], most: int = 6) -> str:
    """`a, b and 7 more`: short enough for a message, however many names there are."""
    more = len(names) - most
    return (", ".join(names[:most]) or "none") + (f" and {more:,} more" if more > 0 else "")
