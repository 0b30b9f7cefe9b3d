"""The settings that Triton's launches run with, and the record of those that have run."""

import linecache
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

from gputool_core.devices import Device
from gputool_core.emulator import KernelError, RunResult, UnsupportedError, run_kernel
from gputool_core.inputs.files import Input
from gputool_core.ptx.parser import parse_ptx
from gputool_core.ptx.syntax import PtxModule
from gputool_core.resources import KernelResources
from gputool_core.resources.find_kernels import find_kernels
from gputool_core.resources.kernel_occupancy import KernelOccupancy


class TritonLaunch(NamedTuple):
    """One launch that has run. Launches of one compiled kernel share their `occupancy`."""

    result: RunResult
    occupancy: KernelOccupancy  # From the cubin that Triton built.
    configuration: str  # Such as `4 warps, 3 stages, 128x64 f16`.
    constants: Mapping[str, str]  # The arguments that were compiled in, as text.
    is_autotuning: bool


@dataclass(frozen=True)
class CompiledKernel:
    """A kernel in Triton's cache, where its PTX and metadata lie beside its cubin."""

    cubin: Path
    device: Device
    constants: tuple[tuple[str, str], ...]

    @cached_property
    def modules(self) -> Sequence[PtxModule]:
        return parse_ptx(Input(str(self.cubin.with_suffix(".ptx"))).read())

    @cached_property
    def occupancy(self) -> KernelOccupancy:
        (variant,) = find_kernels([Input(str(self.cubin))], [], only_ptx=False).variants
        assert variant.metadata
        assert isinstance(variant.code, KernelResources)
        kernel, request = variant.metadata.applied_to(variant.code)
        return KernelOccupancy(kernel, self.device, request)


@dataclass
class TritonEmulation:
    """What `emulate_triton` yields.

    Attributes:
        launches: In order, those that raised included.
    """

    device: Device
    races: bool
    seed: int
    timeout: float | None
    on_launch: Callable[[TritonLaunch], None] | None
    launches: list[TritonLaunch] = field(default_factory=list)
    is_autotuning: bool = False

    def launch(self, kernel: CompiledKernel, programs: Sequence[int], args: Sequence[Any]) -> None:
        """Run a grid of programs, each of which is a cluster. Raise if a finding is an error."""
        occupancy = kernel.occupancy
        try:
            result = run_kernel(
                kernel.modules,
                occupancy.kernel.name,
                grid=(programs[0] * prod(occupancy.cluster or ()), *programs[1:]),
                block=occupancy.shape,
                cluster=occupancy.cluster,
                args=args,
                dynamic_smem=occupancy.dynamic_smem or 0,
                arch=self.device,
                races=self.races,
                seed=self.seed,
                profile=True,
                timeout=self.timeout,
            )
            result.raise_for_errors()
        except (KernelError, UnsupportedError) as error:
            self._record(kernel, error.result)
            _quote_lines(error)
            raise error.with_traceback(None) from None  # The emulator's frames tell users nothing.
        self._record(kernel, result)

    def _record(self, kernel: CompiledKernel, result: RunResult) -> None:
        configuration = kernel.occupancy.request.configuration or ""
        launch = TritonLaunch(
            result, kernel.occupancy, configuration, dict(kernel.constants), self.is_autotuning
        )
        self.launches.append(launch)
        if self.on_launch:
            self.on_launch(launch)


def _quote_lines(error: KernelError | UnsupportedError) -> None:
    """Add the kernel's lines as a traceback would show them, so that editors link to them."""
    faults = (finding for finding in error.result.findings if not finding.is_warning)
    for file, line in dict.fromkeys((p.file, p.line) for fault in faults for p in fault.places):
        if file and line:
            source = linecache.getline(file, line).strip()
            error.add_note(f'  File "{file}", line {line}, in {error.result.kernel}\n    {source}')
