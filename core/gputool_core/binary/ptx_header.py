"""Recognises a PTX file by its first two directives."""

import re
from typing import NamedTuple

from gputool_core.arch import Arch

_GAP = rb"(?>\s+|//[^\n]*|/\*.*?\*/)*+"
_HEADER = re.compile(
    rb"(?:\xef\xbb\xbf)?%s\.version%s([0-9]{1,3})\.([0-9]{1,3})%s\.target%s"
    rb"(?:\w+%s,%s)*?(?:sm|compute)_([0-9]{2,3})([af]?)" % ((_GAP,) * 6),
    re.DOTALL,
)


class PtxHeader(NamedTuple):
    version: tuple[int, int]
    arch: Arch


def read_ptx_header(head: bytes) -> PtxHeader | None:
    if not (found := _HEADER.match(head)):
        return None
    return PtxHeader((int(found[1]), int(found[2])), Arch(int(found[3]), found[4].decode()))
