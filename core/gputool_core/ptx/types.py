"""PTX's fundamental and packed types."""

import re
from functools import cache
from typing import NamedTuple

_PLAIN = re.compile(r"([bsuf]|bf|tf)([0-9]{1,3})(?:x([0-9]))?")
_MINIFLOAT = re.compile(r"(u?)e([0-9])m([0-9])(?:x([0-9]))?")
_OPAQUE = ("texref", "samplerref", "surfref")


class Type(NamedTuple):
    """A type such as `s32`, or `f16x2`, which packs two elements of `f16`."""

    element: str
    kind: str  # b (bits), s (signed), u (unsigned), f (floating point) or p (predicate).
    element_bits: int
    packed: int = 1

    @property
    def bits(self) -> int:
        return self.element_bits * self.packed

    @property
    def size(self) -> int:
        """Its bytes in memory; 0 for a predicate, which has no address."""
        return 0 if self.kind == "p" else -(-self.bits // 8)


@cache
def find_type(name: str) -> Type | None:
    """Return the type that a modifier names, without its dot, or None if it names none."""
    if name == "pred":
        return Type(name, "p", 1)
    if name in _OPAQUE:
        return Type(name, "b", 64)
    if found := _PLAIN.fullmatch(name):
        return Type(found[1] + found[2], found[1][-1], int(found[2]), int(found[3] or 1))
    if found := _MINIFLOAT.fullmatch(name):
        bits = (not found[1]) + int(found[2]) + int(found[3])
        return Type(name.partition("x")[0], "f", bits, int(found[4] or 1))
    return None
