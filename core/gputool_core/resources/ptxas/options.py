"""The ptxas options that a binary records beside its PTX, and which of them to pass on."""

import re
from collections.abc import Sequence
from typing import NamedTuple

# These bear on the figures. A file's own options must never make ptxas read or write another
# file, so nothing else is passed on.
_WITH_VALUE = (
    *("maxrregcount", "device-function-maxrregcount", "func-maxrregcount", "maxntid"),
    *("minnctapersm", "register-usage-level", "regUsageLevel", "opt-level", "Ofast-compile"),
    *("Ofc", "def-load-cache", "dlcm", "def-store-cache", "dscm", "fmad"),
    "allow-expensive-optimizations",
)
_WITHOUT_VALUE = (
    *("c", "compile-only", "g", "device-debug", "dont-merge-basicblocks", "return-at-end"),
    *("ewp", "extensible-whole-program", "override-directive-values"),
)
_HONOURED = re.compile(
    rf"(?<!\S)(?:--?(?:{'|'.join(_WITH_VALUE)})[= ][\w,]+|--?(?:{'|'.join(_WITHOUT_VALUE)})"
    r"|-O[= ]?\d)(?!\S)"
)
_HARMLESS = re.compile(
    r"--?(?:v|verbose|w|disable-warnings|Werror|m64|lineinfo|generate-line-info|(?:warn|suppress).*)"
)


class Recorded(NamedTuple):
    passed: tuple[str, ...]
    ignored: tuple[str, ...]


def sort_recorded(options: Sequence[str], given: Sequence[str] = ()) -> Recorded:
    """An option that the user has `given` replaces the recorded one."""
    text, replaced = " ".join(options), set(map(_name, given))
    honoured = (option.replace(" ", "=") for option in _HONOURED.findall(text))
    others = [word for word in _HONOURED.sub("", text).split() if _name(word) not in replaced]
    return Recorded(
        tuple(option for option in honoured if _name(option) not in replaced),
        tuple(word for word in others if not _HARMLESS.fullmatch(word)),
    )


def is_relocatable(arguments: Sequence[str]) -> bool:
    return any(_name(argument) in ("c", "compile-only") for argument in arguments)


def is_debug(arguments: Sequence[str]) -> bool:
    return any(_name(argument) in ("g", "device-debug") for argument in arguments)


def _name(option: str) -> str:
    return option.lstrip("-").partition("=")[0].rstrip("0123456789")
