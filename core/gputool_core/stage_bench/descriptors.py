"""The matrix descriptors through which `wgmma` or `tcgen05` would read a design's stages."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gputool_core.devices import Device
from gputool_core.stage.matrix_descriptor import (
    CHUNK_BYTES,
    SWIZZLE_NAMES,
    MatrixDescriptor,
    byte_address,
)
from gputool_core.stage.placement import Offsets, Placement
from gputool_core.stage.tile import TileRegion
from gputool_core.stage_bench.elements import Elements

_MMA_K_BYTES = 32  # What one dense MMA reads along K, whatever the type.
_MMA_SIDES = {"left": ("M", 64), "right": ("N", 8)}  # What an MMA's extent is a multiple of.
_INSTRUCTIONS = {9: "wgmma", 10: "tcgen05", 11: "tcgen05"}  # By major version.
_INTEGER_ARCHS = (90, 100, 110)
_WORDS = ("f32", "tf32", "f32_ftz", "tf32_ftz")  # All are read as tf32.
_TYPES = ("f16", "bf16", "e4m3", "e5m2", *_WORDS)


@dataclass(frozen=True)
class OperandDescriptor:
    """Addresses count from the start of the stage's buffer."""

    operand: str  # "left" or "right"
    placement: Placement
    elements: Elements
    device: Device

    @property
    def instruction(self) -> str:
        return _INSTRUCTIONS[self.device.arch.major]

    @property
    def is_mn_major(self) -> bool:
        return self.placement.config.is_row_major == (self.operand == "right")

    @property
    def major(self) -> str:
        return "MN" if self.is_mn_major else "K"

    @cached_property
    def fields(self) -> MatrixDescriptor:
        """For the first MMA along K. An offset that nothing in the stage needs is 0."""
        placement, swizzle = self.placement, self.placement.config.swizzle
        by_line, by_place = placement.offsets
        atom_lines = 4 if swizzle.name == "128B_atom32" else 8
        atom_length = (swizzle.span or CHUNK_BYTES) // placement.element_bytes
        down = int(by_line[atom_lines : atom_lines + 1].sum())
        across = int(by_place[atom_length : atom_length + 1].sum())
        if swizzle.span and not self.is_mn_major:
            across = CHUNK_BYTES  # Unused; the PTX ISA assumes 1.
        offsets = (down, across) if self.is_mn_major and not swizzle.span else (across, down)
        return MatrixDescriptor(0, *offsets, str(swizzle.name))

    @property
    def k_starts(self) -> list[int]:
        """The start address of each MMA along K."""
        offsets = self.placement.offsets[0 if self.is_mn_major else 1]
        starts: list[int] = offsets[:: _MMA_K_BYTES // self.placement.element_bytes].tolist()
        return starts

    def encode(self, start: int = 0) -> int:
        return self.fields._replace(start=start).encode(tcgen05=self.instruction == "tcgen05")

    @cached_property
    def chunk_addresses(self) -> Offsets:
        """Where the MMAs find each 16 bytes of each line, by the emulator's reading."""
        placement, is_mn_major = self.placement, self.is_mn_major
        lines, line_bytes = placement.lines, placement.line_length * placement.element_bytes
        if is_mn_major:
            lines = _MMA_K_BYTES // placement.element_bytes
        else:
            line_bytes = _MMA_K_BYTES
        grid = np.meshgrid(range(lines), range(0, line_bytes, CHUNK_BYTES), indexing="ij")
        read = np.vectorize(byte_address, excluded={0, 1})
        parts = [read(self.encode(start), is_mn_major, *grid) for start in self.k_starts]
        return np.concatenate(parts, axis=0 if is_mn_major else 1)

    @cached_property
    def problem(self) -> str | None:
        """Why no descriptor can read the stage, or None if this one does."""
        placement, instruction = self.placement, self.instruction
        config, (side, multiple) = placement.config, _MMA_SIDES[self.operand]
        extent, depth = config.stage_shape[:: 1 if self.operand == "left" else -1]
        if problem := self._type_problem():
            return problem
        if extent % multiple or depth * placement.element_bytes % _MMA_K_BYTES:
            k = _MMA_K_BYTES * 8 // self.elements.bits
            return f"{instruction} needs {side} in multiples of {multiple}, and K of {k}"
        if config.swizzle.name not in SWIZZLE_NAMES.values():
            return f"{instruction} has no mode for this swizzle"
        by_line = TileRegion(placement, (0, 0), config.stage_shape).addresses_by_line()
        chunks = by_line[:, :: CHUNK_BYTES // placement.element_bytes]
        if not np.array_equal(self.chunk_addresses, chunks):
            width = config.swizzle.span or CHUNK_BYTES
            return f"{instruction} needs blocks of 8 lines, {width} bytes apart, with this swizzle"
        return None

    def _type_problem(self) -> str | None:
        name, instruction = self.elements.name, self.instruction
        is_known = name in _TYPES or (name == "e2m1" and instruction == "tcgen05")
        if not (is_known or (name in ("s8", "u8") and self.device.arch.number in _INTEGER_ARCHS)):
            return f"{instruction} has no {name} on {self.device.name}"
        if self.is_mn_major and instruction == "wgmma" and self.elements.bits != 16:
            return "wgmma reads only 16-bit types MN-major"
        has_atom = self.placement.config.swizzle.name == "128B_atom32"
        if self.is_mn_major and name in _WORDS:
            return None if has_atom else "MN-major tf32 needs the 128B_atom32 swizzle"
        return "the 128B_atom32 swizzle is only for MN-major tf32" if has_atom else None


def descriptors_for(
    placements: tuple[Placement, Placement], elements: Elements, device: Device
) -> list[OperandDescriptor]:
    """One for each operand, or none on a GPU whose MMAs read only registers."""
    if device.arch.major not in _INSTRUCTIONS:
        return []
    operands = zip(_MMA_SIDES, placements, strict=True)
    return [OperandDescriptor(name, placement, elements, device) for name, placement in operands]
