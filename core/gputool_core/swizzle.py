"""The XOR patterns that spread a tile's rows over shared memory's banks."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeVar

from gputool_core.errors import RuleError

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

__all__ = ["Swizzle"]

Index = TypeVar("Index", int, "NDArray[np.int64]")

BANKS = 32
BANK_BYTES = 4
LINE_BYTES = BANKS * BANK_BYTES  # TMA's patterns move data only within a line.
_ADDRESS_BITS = 32
_CUTE = re.compile(r"(?:cute::)?swizzle<([0-9]{1,2}),([0-9]{1,2}),(-?[0-9]{1,2})>(?:\{\})?", re.I)


@dataclass(frozen=True, slots=True)
class Swizzle:
    """CuTe's `Swizzle<bits, base, shift>`, acting on byte addresses. `from_cute` takes elements.

    The `bits` bits from `base + shift` up are XORed into those from `base` up. For the 128B mode,
    (3, 4, 3), address 0b101_010_0000 becomes 0b101_111_0000. A negative shift swaps the roles.
    """

    bits: int
    base: int
    shift: int
    flip8: bool = field(default=False, kw_only=True)  # Odd lines also swap 8-byte halves.

    def __post_init__(self) -> None:
        numbers = (self.bits, self.base, self.shift)
        if not (
            all(isinstance(number, int) for number in numbers)
            and 0 <= self.bits <= abs(self.shift)
            and 0 <= self.base <= _ADDRESS_BITS - self.bits - abs(self.shift)
        ):
            raise RuleError(
                "swizzle",
                f"{numbers} is not a swizzle; bits and base must not be negative, |shift| must be "
                f"at least bits, and the three may cover at most {_ADDRESS_BITS} bits",
            )

    @staticmethod
    def named(name: str) -> Swizzle:
        """One of TMA's modes: none, 32B, 64B, 128B, 128B_atom32, 128B_atom32_flip8, 128B_atom64."""
        known = mode_name(name)
        if known is None:
            raise RuleError("swizzle", f"there is no swizzle {name!r}; use {', '.join(MODES)}")
        return MODES[known]

    @staticmethod
    def from_cute(text: str, element_bits: int) -> Swizzle:
        """Read `Swizzle<3,3,3>` as CuTe applies it to a layout, where it counts elements."""
        found = _CUTE.fullmatch(re.sub(r"\s", "", text))
        if not found:
            raise RuleError("cute-swizzle", f"{text!r} is not a swizzle such as Swizzle<3,3,3>")
        bits, base, shift = map(int, found.groups())
        base += element_bits.bit_length() - 4
        if bits and base < 0:
            raise RuleError("cute-swizzle", f"{text} splits bytes; use an M of 1 or more")
        return Swizzle(bits, base, shift) if bits else MODES["none"]

    def cute_name(self, element_bits: int) -> str:
        return f"Swizzle<{self.bits},{self.base + 4 - element_bits.bit_length()},{self.shift}>"

    @property
    def name(self) -> str | None:
        """TMA's name for this pattern, if it has one."""
        if not self.bits and not self.flip8:
            return "none"
        return next((name for name, mode in MODES.items() if mode == self), None)

    @property
    def span(self) -> int:
        """The bytes within which data moves; 0 when nothing does."""
        return 1 << self.base + self.bits + max(-self.shift, 0) if self.bits else 0

    @property
    def repeats_after(self) -> int:
        """The pattern's period in bytes. A buffer aligned to it starts on the first line."""
        return 1 << self.base + (self.bits + max(self.shift, 0) if self.bits else 0)

    def apply(self, index: Index, item_bytes: int = 1) -> Index:
        """Swizzle a byte address, or the index of an item of `item_bytes`. Its own inverse."""
        address = index * item_bytes
        source = address & ((1 << self.bits) - 1 << self.base + max(self.shift, 0))
        mask = source >> self.shift if self.shift >= 0 else source << -self.shift
        if self.flip8:
            mask = mask | (address & LINE_BYTES) >> 4
        return (address ^ mask) // item_bytes


# In the order of CUtensorMapSwizzle. The patterns are those of the PTX ISA, section 5.5.7.
MODES = {
    "none": Swizzle(0, 0, 0),
    "32B": Swizzle(1, 4, 3),
    "64B": Swizzle(2, 4, 3),
    "128B": Swizzle(3, 4, 3),
    "128B_atom32": Swizzle(2, 5, 2),
    "128B_atom32_flip8": Swizzle(2, 5, 2, flip8=True),
    "128B_atom64": Swizzle(1, 6, 1),
}


def mode_name(spelling: object) -> str | None:
    """The key of MODES for `128b`, `128`, `B128` or `CU_TENSOR_MAP_SWIZZLE_128B`."""
    return _SPELLINGS.get(_bare(str(spelling)))


def _bare(name: str) -> str:
    return re.sub(r"^(cu_tensor_map_)?swizzle|[b_ -]", "", name.lower())


_SPELLINGS = {_bare(name): name for name in MODES} | {"0": "none"}
