"""Runs LLVM's demangler, which sets no limit of its own on what a symbol may spell."""

import re
import sys
import threading
from contextlib import suppress
from typing import TYPE_CHECKING

import pycxxfilt

if TYPE_CHECKING:
    from subprocess import Popen

_MAX_SIGNATURE_LENGTH = 1 << 20
_SAFE_SIGNATURE_LENGTH = 1 << 24
_BACK_REFERENCE = re.compile(r"S[0-9A-Z]{0,8}_|TL?[0-9]{0,8}_|Dp|sp")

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


def signature_of(symbol: str) -> str | None:
    """Nothing if the symbol is no mangled name, or if its signature is beyond the limits."""
    if _may_blow_up(symbol):
        is_one_line = symbol.isascii() and symbol.isprintable()
        return _capped.demangle(symbol) if is_one_line else None
    try:
        return pycxxfilt.demangle(symbol)
    except ValueError:
        return None
