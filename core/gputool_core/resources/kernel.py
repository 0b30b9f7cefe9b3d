"""One kernel's figures for one architecture, and where they came from."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from gputool_core.arch import Arch
from gputool_core.names import demangle
from gputool_core.ptx.syntax import LaunchBounds


class RegisterSource(StrEnum):
    PTXAS = "ptxas"
    ESTIMATE = "estimate"
    DECLARED = "declared"
    GIVEN = "given"


class RegisterUsage(NamedTuple):
    """32-bit registers per thread. `low` and `high` differ only for an estimate."""

    registers: int
    low: int
    high: int
    source: RegisterSource

    @classmethod
    def exactly(cls, registers: int, source: RegisterSource) -> "RegisterUsage":
        return cls(registers, registers, registers, source)


class Note(NamedTuple):
    text: str
    warning: bool = False  # Acting on the figures without knowing this could mislead.


@dataclass(frozen=True, slots=True, kw_only=True)
class KernelResources:
    """Sizes are bytes, without the driver's reserved 1 KiB. None means unknown."""

    name: str
    source: str | None
    arch: Arch
    register_usage: RegisterUsage
    static_smem: int
    barriers: int
    uses_dynamic_smem: bool = False
    stack: int | None = None
    spill_stores: int | None = None  # Callees' included.
    spill_loads: int | None = None
    bounds: LaunchBounds = field(default_factory=LaunchBounds)
    shared_arrays: tuple[tuple[str, int], ...] = ()
    awaits_linking: bool = False  # Code from another module will add to the figures.
    notes: tuple[Note, ...] = ()

    @property
    def registers(self) -> int:
        return self.register_usage.registers

    @property
    def demangled(self) -> str:
        return demangle(self.name)
