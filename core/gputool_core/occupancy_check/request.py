"""What the user asks of `occupancy`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

from gputool_core.devices import ARCHITECTURES, Device, find_device
from gputool_core.errors import RuleError, option
from gputool_core.names import Patterns
from gputool_core.occupancy.obstacles import grid_obstacles
from gputool_core.occupancy_check.limits import Limits
from gputool_core.resources.kernel import KernelResources
from gputool_core.resources.kernel_occupancy import BlockSource, KernelOccupancy
from gputool_core.resources.launch_request import LaunchRequest
from gputool_core.resources.variant import LaunchMetadata

if TYPE_CHECKING:
    from gputool_core.occupancy_check.baseline import Baseline

EVERY_ARCHITECTURE = "all"


@dataclass(frozen=True)
class OccupancyRequest:
    device_names: Sequence[str] = ()  # None at all means each kernel's own target.
    sms: int | None = None
    patterns: Sequence[str] = ()  # Of the kernels wanted.
    excluded: Sequence[str] = ()  # Patterns of those to leave out.
    launch: LaunchRequest = LaunchRequest()
    launches: Mapping[str, LaunchRequest] = field(default_factory=dict)  # By kernel pattern.
    limits: Limits = Limits()
    baseline: Baseline | None = None
    wants_advice: bool = False  # Every kernel's advice will be shown, as a single one's is.
    wants_lines: bool = False
    sweeps_caps: bool = False
    wants_places: bool = False  # Find the source line of each check that did not pass.

    def __post_init__(self) -> None:
        has_sm_counts = self.devices and all(device.sm_count for device in self.devices)
        grid = self.launch.grid
        if grid and not (self.sms or has_sm_counts or any(grid_obstacles(grid))):
            way_out = f"name a GPU, as in {option('arch', 'H100')}, or give {option('sms')}"
            raise RuleError("sm-count", f"{option('grid')} needs the number of SMs: {way_out}")

    @property
    def is_gated(self) -> bool:
        return self.limits != Limits() or self.baseline is not None

    @property
    def asked_devices(self) -> Sequence[str]:
        return self.device_names or (self.baseline.devices if self.baseline else ())

    @cached_property
    def named_devices(self) -> list[Device]:
        names = (name for name in self.asked_devices if name.lower() != EVERY_ARCHITECTURE)
        return [*map(find_device, names)]

    @cached_property
    def devices(self) -> list[Device]:
        wants_all = EVERY_ARCHITECTURE in map(str.lower, self.asked_devices)
        others = ARCHITECTURES.values() if wants_all else ()
        return list(dict.fromkeys([*self.named_devices, *others]))

    @cached_property
    def launch_patterns(self) -> Patterns:
        return Patterns(self.launches)

    @property
    def is_partial(self) -> bool:
        """Whether it asks about only some of the kernels, or of a baseline's devices."""
        return bool(self.patterns or self.excluded or (self.baseline and self.device_names))

    def asks_about(self, symbol: str, architecture: str) -> bool:
        """Whether a kernel for `sm_90`, say, is among the kernels and devices asked for."""
        on_devices = {f"sm_{device.arch.number}" for device in self.devices} or {architecture}
        return self.selects(symbol) and architecture in on_devices

    def selects(self, symbol: str) -> bool:
        is_wanted = not self.patterns or self._kernel_patterns[0].matching(symbol)
        return bool(is_wanted) and not self.excludes(symbol)

    def excludes(self, symbol: str) -> bool:
        return bool(self._kernel_patterns[1].matching(symbol))

    @cached_property
    def _kernel_patterns(self) -> tuple[Patterns, Patterns]:
        return Patterns(self.patterns), Patterns(self.excluded)

    def occupancy_of(
        self, kernel: KernelResources, device: Device, metadata: LaunchMetadata | None = None
    ) -> KernelOccupancy:
        """A launch file overrides the options, and those override a framework's metadata."""
        request = self.launch
        if matching := self.launch_patterns.matching(kernel.name):
            request = request.overridden_by(self.launches[matching[0]])
        block_from = BlockSource.GIVEN if request.block else BlockSource.METADATA
        if metadata:
            kernel, recorded = metadata.applied_to(kernel)
            request = recorded.overridden_by(request)
        if self.sms:
            gpcs = device.sms_per_gpc if self.sms == device.sm_count else None
            device = replace(device, sm_count=self.sms, sm_count_source="given", sms_per_gpc=gpcs)
        return KernelOccupancy(kernel, device, request, block_from)
