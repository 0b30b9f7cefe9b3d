"""What `cuobjdump -ptx` prints around the PTX, and what that says of the binary."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from gputool_core.arch import Arch
from gputool_core.errors import RuleError

# One stands before every image, PTX or not; an archive's member is named before its first.
_BANNER = re.compile(
    r"^[ \t]*+(?:member (?P<member>[^\n:]++:[^\n]+):[ \t]*+$"
    r"|Fatbin (?P<kind>[^\n:]+) code:\s++=++[ \t]*+"
    r"(?:\s*?\n[ \t]*+(?!Fatbin |member )[A-Za-z][^\n]*+)*+)",
    re.MULTILINE,
)
_FIELD = re.compile(r"^[ \t]*+(arch|ptxasOptions)[ \t]*+=([^\n]*+)", re.MULTILINE)


class Banner(NamedTuple):
    last_line: int
    kind: str  # `ptx` or `elf`
    arch: Arch | None
    member: str | None
    ptxas_options: tuple[str, ...]


def without_banners(text: str) -> str:
    """Every line keeps its number."""
    if "Fatbin " not in text:
        return text
    return _BANNER.sub(lambda banner: "\n" * banner[0].count("\n"), text)


def banners_in(text: str) -> Iterator[Banner]:
    line, counted_to, member = 1, 0, None
    for found in _BANNER.finditer(text) if "Fatbin " in text else ():
        line += text.count("\n", counted_to, found.end())
        counted_to = found.end()
        if found["member"]:
            member = found["member"].rpartition(":")[2]
            continue
        fields, arch = dict(_FIELD.findall(found[0])), None
        with suppress(RuleError):
            arch = Arch.parse(fields.get("arch", ""))
        options = tuple(fields.get("ptxasOptions", "").split())
        yield Banner(line, found["kind"], arch, member, options)
