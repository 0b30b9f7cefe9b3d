"""One kernel's figures for one architecture, and where they came from."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from gputool_core.arch import Arch
from gputool_core.names import demangle
from gputool_core.ptx.register_pool import RegisterRequests
from gputool_core.ptx.syntax import LaunchBounds
from gputool_core.ptx.tensor_memory import TensorMemory


class RegisterSource(StrEnum):
    PTXAS = "ptxas"
    BINARY = "binary"
    LOG = "log"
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

    @property
    def is_exact(self) -> bool:
        """Whether a compiler or the user gave the count. No other may decide a check."""
        return self.source not in (RegisterSource.ESTIMATE, RegisterSource.DECLARED)


class Note(NamedTuple):
    text: str
    warning: bool = False  # Acting on the figures without knowing this could mislead.


def lower_bounds_note(cause: str) -> Note:
    return Note(f"{cause}, so the figures may rise and occupancy is an upper bound.", warning=True)


class Toolchain(NamedTuple):
    """The ptxas that gave the figures, as far as is known."""

    version: str | None = None
    arguments: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class KernelResources:
    """Sizes are bytes, without the driver's reserved 1 KiB. None means unknown."""

    name: str
    source: str | None
    location: str | None = field(default=None, compare=False)  # Where in the source.
    arch: Arch
    register_usage: RegisterUsage
    static_smem: int
    barriers: int | None
    static_smem_is_known: bool = True  # If not, `static_smem` is 0.
    tensor_memory: TensorMemory = TensorMemory()
    moves_registers: bool = False  # With setmaxnreg.
    register_requests: RegisterRequests | None = None  # What setmaxnreg asks for, if known.
    uses_dynamic_smem: bool | None = False
    uses_clusters: bool = False
    syncs_grid: bool = False  # Its PTX has grid.sync(). Other inputs do not show that.
    stack: int | None = None
    spill_stores: int | None = None  # Callees' included.
    spill_loads: int | None = None
    spill_instructions: int | None = None  # A cubin counts these, and not bytes.
    register_cap: int | None = None  # The most that ptxas was allowed, where that is known.
    bounds: LaunchBounds = field(default_factory=LaunchBounds)
    shared_arrays: tuple[tuple[str, int], ...] = ()
    awaits_linking: bool = False  # Code from another module will add to the figures.
    failed_to_build: bool = False  # Its log has an error about it.
    doubt: str | None = None  # Why other code than this may run, and the way to that code.
    toolchain: Toolchain = field(default_factory=Toolchain)
    notes: tuple[Note, ...] = ()

    @property
    def registers(self) -> int:
        return self.register_usage.registers

    @property
    def spills(self) -> bool | None:
        """Whether it or a callee spills to local memory; None if that is unknown."""
        figures = self.spill_stores, self.spill_loads, self.spill_instructions
        return None if figures == (None, None, None) else any(figures)

    @property
    def demangled(self) -> str:
        return demangle(self.name)
