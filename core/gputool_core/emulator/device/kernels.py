"""A kernel, ready to launch. Devices of one architecture share it, and what its runs have shown."""

import struct
import threading
from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache
from math import prod

import numpy as np
from numpy.typing import NDArray

from gputool_core.arch import Arch
from gputool_core.emulator.codegen.handlers import with_handlers
from gputool_core.emulator.codegen.tiers import Tiers
from gputool_core.emulator.device.modules import LoadedModule
from gputool_core.emulator.ir.operands import ParameterWord, SymbolWord
from gputool_core.emulator.isa.builder import build_program
from gputool_core.emulator.isa.linking import Defined, LinkedCode
from gputool_core.emulator.isa.special_registers import LAUNCH_REGISTERS
from gputool_core.emulator.launch import Launch
from gputool_core.emulator.machine.observers import OpTable
from gputool_core.emulator.machine.setup import LaunchRow, ParameterBytes
from gputool_core.emulator.native.records import Image
from gputool_core.errors import GputoolError
from gputool_core.names import short_name
from gputool_core.ptx.syntax import PtxModule
from gputool_core.quantities import round_up

_GRID_BARRIER_BYTES = 64
_PTXAS_SECONDS = 120.0
_OLDEST_ARCH = 75  # That CUDA 13's ptxas builds for.


class Kernel:
    """A launch's bytes hold its own special registers, variables' addresses, and the parameters."""

    def __init__(
        self, code: LinkedCode, module: PtxModule, symbol: str, arch: int, stack_size: int
    ) -> None:
        defined = Defined(module, module.kernels[symbol])
        program = build_program(
            code, defined, arch, stack_size, lambda: _frames(module, symbol, arch)
        )
        self.program, self.name = with_handlers(program), short_name(symbol)
        self.image = Image([self.program])
        self.address = self.image.address_of(self.program)
        self.tiers = Tiers(self.program)
        # How many launches should go without a shortcut, since it has failed.
        self.filter_pause = self.sharing_pause = 0
        self._tables: dict[OpTable, NDArray[np.int64]] = {}
        keys = program.constants
        self._variables = list(
            dict.fromkeys(key.variable for key in keys if isinstance(key, SymbolWord))
        )
        self._head = struct.Struct(f"<4I{len(self._variables)}q")
        self.parameters, offset = [], self._head.size
        for parameter in defined.function.parameters:
            self.parameters.append(ParameterBytes(offset=offset, size=parameter.size or 0))
            offset += parameter.size or 0
        self._padding = bytes(round_up(offset, 8) - offset + _GRID_BARRIER_BYTES)
        barrier = ParameterBytes(
            offset=round_up(offset, 8), size=_GRID_BARRIER_BYTES, is_writable=True
        )
        self.parameters.append(barrier)

    def launch_bytes(self, module: LoadedModule, number: int, values: Sequence[bytes]) -> bytes:
        """`number` counts the device's launches."""
        spaces = module.constant_base >> 32, module.function_base >> 32
        addresses = [module.allocation_of(variable).address for variable in self._variables]
        return b"".join(
            [self._head.pack(number % 2**32, *spaces, 0, *addresses), *values, self._padding]
        )

    @cached_property
    def launch_rows(self) -> tuple[LaunchRow, ...]:
        rows, first_address = [], self._head.size - 8 * len(self._variables)
        for key, row in self.program.constants.items():
            if isinstance(key, ParameterWord):
                start = self.parameters[self.program.kernel.parameters.index(key.variable)].offset
                rows.append(LaunchRow(row=row, offset=start + key.offset, size=key.size))
            elif isinstance(key, SymbolWord):
                start = first_address + 8 * self._variables.index(key.variable)
                rows.append(LaunchRow(row=row, offset=start + 4 * key.is_upper, size=4))
            elif key in LAUNCH_REGISTERS:
                rows.append(LaunchRow(row=row, offset=4 * LAUNCH_REGISTERS.index(key), size=4))
        return tuple(rows)

    def table(self, table: OpTable) -> NDArray[np.int64]:
        if table not in self._tables:
            self._tables[table] = np.fromiter(table.make(self.program), np.int64)
        return self._tables[table]


kernel_for = lru_cache(maxsize=128)(Kernel)


@lru_cache(maxsize=256)
def residency(launch: Launch, static_smem: int, registers: int | None) -> tuple[int, bool]:
    """The clusters that the GPU holds at once, and whether its registers are known exactly."""
    from gputool_core.occupancy import compute_occupancy  # Few launches need these.
    from gputool_core.resources import OccupancyFromPtx, RegisterSource

    name, threads, is_exact = launch.kernel.name, prod(launch.block), True
    if registers is None:
        ptx = OccupancyFromPtx.parse(launch.module.text)
        occupancy = ptx.estimate_with_info(name, launch.device, threads, launch.dynamic_smem)
        usage = ptx.register_usage(name)
        is_exact = bool(usage and usage.source is RegisterSource.PTXAS)
    else:
        occupancy = compute_occupancy(
            launch.device, threads, registers, static_smem, launch.dynamic_smem
        )
    return occupancy.active_blocks * (launch.device.sm_count or 1) // prod(launch.cluster), is_exact


def _frames(module: PtxModule, symbol: str, arch: int) -> Mapping[str, int]:
    """Each function's bytes of stack, if there is a ptxas to tell."""
    from gputool_core.resources.ptxas.assembly import Assembled, Job, assemble
    from gputool_core.resources.ptxas.program import PtxasFinder

    target = module.target if module.target.suffix else Arch(max(arch, _OLDEST_ARCH))
    finder = PtxasFinder(None, ["-g"] * module.debug, ())
    try:
        build = finder.first() and assemble(
            finder, Job(module, target, (symbol,)), _PTXAS_SECONDS, threading.Event()
        )
    except GputoolError:
        return {}
    if not isinstance(build, Assembled):
        return {}
    frames = build.output.separate_frames | build.entries[symbol].frames
    return {name: frame.stack for name, frame in frames.items()}
