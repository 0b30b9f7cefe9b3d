"""The occupancy of the kernels in PTX text. It follows OxiCUDA's type of the same name."""

import os
from collections.abc import Sequence

from gputool_core.arch import Arch
from gputool_core.devices import Device, find_device
from gputool_core.errors import RuleError
from gputool_core.names import spellings
from gputool_core.occupancy.model import Occupancy
from gputool_core.ptx.parser import parse_ptx
from gputool_core.resources import selection
from gputool_core.resources.errors import NoKernelError, TargetError
from gputool_core.resources.from_ptx import RegisterOptions, collect_resources
from gputool_core.resources.kernel import KernelResources, RegisterUsage
from gputool_core.resources.kernel_occupancy import KernelOccupancy
from gputool_core.resources.launch_request import LaunchRequest
from gputool_core.resources.selection import Choice
from gputool_core.resources.variant import Variant, ptx_variants


class OccupancyFromPtx:
    """The kernels of some PTX, and their occupancy on any device that can run them.

    Build one with `parse`. With no arguments, the constructor gives one that has no kernels.
    """

    def __init__(self) -> None:
        self._options = RegisterOptions("estimate")
        self._variants: Sequence[Variant] = ()
        self._kernels: tuple[KernelResources, ...] = ()
        self._measured: dict[tuple[Variant, Arch], KernelResources] = {}

    @classmethod
    def parse(
        cls,
        text: str | bytes,
        registers_from: str = "auto",
        *,
        ptxas: str | os.PathLike[str] | None = None,
        ptxas_args: Sequence[str] = (),
    ) -> "OccupancyFromPtx":
        """Read PTX and count its kernels' registers.

        Args:
            text: One PTX module or several, or what `cuobjdump -ptx` prints.
            registers_from: `auto`, `ptxas`, `estimate` or `declared`.
            ptxas: The assembler to use. By default, one that knows the PTX is looked for.
            ptxas_args: The build's flags, such as `-maxrregcount=64`.

        Raises:
            NoKernelError: It has no `.entry`.
            PtxError: It is not valid PTX.
        """
        parsed = cls()
        if not isinstance(text, str | bytes):
            raise RuleError(
                "ptx", f"parse takes the PTX as text or bytes, not {type(text).__name__}"
            )
        parsed._variants = list(ptx_variants(parse_ptx(text)))
        if not parsed._variants:
            raise NoKernelError("the PTX defines no kernel (.entry)")
        parsed._options = RegisterOptions(registers_from, ptxas, ptxas_args)
        parsed._kernels = tuple(parsed._measure(selection.on_nearest_targets(parsed._variants)))
        return parsed

    @property
    def kernels(self) -> tuple[KernelResources, ...]:
        """Every kernel in source order, with the figures for its own target."""
        return self._kernels

    def kernel(self, name: str) -> KernelResources | None:
        """The first kernel with this entry name, or with a C++ name that no other has; or None."""
        symbol = self._symbol(name)
        return next((kernel for kernel in self._kernels if kernel.name == symbol), None)

    def register_usage(self, name: str) -> RegisterUsage | None:
        kernel = self.kernel(name)
        return kernel.register_usage if kernel else None

    def estimate_for(
        self, name: str, sm_major: int, sm_minor: int, block_size: int, shared_memory: int = 0
    ) -> Occupancy:
        """Occupancy at a compute capability. `shared_memory` is dynamic, in bytes per block.

        `block_size` counts threads. Raises as `estimate_with_info` does.
        """
        return self.estimate_with_info(name, f"{sm_major}.{sm_minor}", block_size, shared_memory)

    def estimate_with_info(
        self, name: str, device: Device | str, block_size: int, shared_memory: int = 0
    ) -> Occupancy:
        """Occupancy on a named or custom device, with registers counted for its architecture.

        Raises UnknownKernelError, or TargetError if the device cannot run the kernel's PTX.
        """
        symbol = self._symbol(name)
        variants = [variant for variant in self._variants if variant.name == symbol]
        if not variants:
            raise selection.unknown_kernel(name, (variant.name for variant in self._variants))
        device = device if isinstance(device, Device) else find_device(str(device))
        if not (choices := selection.on_devices(variants, [device]).choices):
            raise TargetError(selection.cannot_run(device, variants))
        (kernel,) = self._measure(choices[:1])
        return KernelOccupancy(kernel, device, LaunchRequest((block_size,), shared_memory)).result

    def __repr__(self) -> str:
        return f"OccupancyFromPtx({[kernel.name for kernel in self._kernels]})"

    def __deepcopy__(self, memo: object) -> "OccupancyFromPtx":
        return self  # Nothing that a caller can see ever changes.

    def _symbol(self, name: str) -> str | None:
        symbols = {variant.name for variant in self._variants}
        if name in symbols:
            return name
        alike = [symbol for symbol in symbols if name in spellings(symbol)]
        return alike[0] if len(alike) == 1 else None

    def _measure(self, choices: Sequence[Choice]) -> list[KernelResources]:
        new = [c for c in choices if (c.variant, c.arch) not in self._measured]
        for choice, kernel in zip(new, collect_resources(new, self._options), strict=True):
            self._measured[choice.variant, choice.arch] = kernel
        return [self._measured[choice.variant, choice.arch] for choice in choices]
