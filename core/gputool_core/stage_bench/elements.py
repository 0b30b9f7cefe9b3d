"""How the bench stores each element type, and the random operands that it fills with it."""

import math
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from gputool_core.dtypes import ELEMENT_TYPES
from gputool_core.errors import RuleError
from gputool_core.quantities import ceil_div
from gputool_core.stage.allocation import PAGE_BYTES, aligned_bytes
from gputool_core.stage_bench.workloads import Operand

Array = NDArray[Any]

LARGEST_VALUE = 8  # Operands hold small whole numbers, so that every product is exact.
_RANDOM_PIECE = 1 << 20


@dataclass(frozen=True, slots=True)
class Elements:
    """4-bit values are stored and staged as bytes, two to each, the first in the low bits."""

    name: str

    def __post_init__(self) -> None:
        if ELEMENT_TYPES[self.name].tma.endswith("align16"):
            raise RuleError(
                "dtype",
                f"{self.name} is padded to a byte for each value in shared memory, which the bench "
                "does not stage; e4m3 has the same layout there",
            )

    @property
    def bits(self) -> int:
        return ELEMENT_TYPES[self.name].bits

    @property
    def packing(self) -> int:
        """The values in one stored element."""
        return max(8 // self.bits, 1)

    @property
    def stored_type(self) -> np.dtype[Any]:
        return np.dtype(np.uint8) if self.packing > 1 else self._value_type

    @property
    def tma_type(self) -> str:
        return "u8" if self.packing > 1 else ELEMENT_TYPES[self.name].tma

    @property
    def _value_type(self) -> np.dtype[Any]:
        name = ELEMENT_TYPES[self.name].numpy
        return np.dtype(getattr(ml_dtypes, name, name))

    def stored(self, operand: Operand) -> Operand:
        *outer, length = operand.shape
        return operand._replace(shape=(*outer, ceil_div(length, self.packing)))

    def values(self, stored: Array) -> Array:
        """Unpack along the last axis."""
        if self.packing == 1:
            return stored
        nibbles = np.stack([stored & 15, stored >> 4], axis=-1)
        return nibbles.reshape(*stored.shape[:-1], -1).view(self._value_type)

    def random(self, operand: Operand, rng: np.random.Generator) -> Array:
        """Whole numbers and never zero, even in a row's padding, so any zero in a stage is fill."""
        dtype, half = self.stored_type, LARGEST_VALUE // 2
        shape = self.stored(operand).padded_shape(dtype.itemsize)
        tensor = aligned_bytes(math.prod(shape) * dtype.itemsize, PAGE_BYTES).view(dtype)
        signed = [*range(-half, 0), *range(1, half + 1)]
        numbers = range(1, LARGEST_VALUE + 1) if self.name.startswith("u") else signed
        choices = np.array(numbers).astype(self._value_type).view(dtype)
        if self.packing > 1:
            choices = np.bitwise_or.outer(choices << 4, choices & 15).ravel()
        for first in range(0, tensor.size, _RANDOM_PIECE):
            piece = tensor[first : first + _RANDOM_PIECE]
            piece[:] = choices[rng.integers(0, len(choices), piece.size, np.uint8)]
        tensor = tensor.reshape(shape)
        if operand.shape[-1] % self.packing:  # A kernel must zero the half byte past the end too.
            tensor[..., operand.shape[-1] // 2] &= 15
        return tensor
