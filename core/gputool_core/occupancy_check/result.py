"""What `occupancy` found."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from gputool_core.checks import CheckResult, Status
from gputool_core.occupancy.sweep import Axis, Sweep
from gputool_core.occupancy_check.request import OccupancyRequest
from gputool_core.resources.kernel_occupancy import KernelOccupancy
from gputool_core.resources.ptxas.program import Ptxas

if TYPE_CHECKING:
    from gputool_core.occupancy_check.comparison import BaselineComparison
    from gputool_core.resources.source_lines import SourceLine


@dataclass(frozen=True)
class OccupancyResult:
    request: OccupancyRequest
    rows: Sequence[KernelOccupancy]  # One for each kernel and device.
    checks: Sequence[CheckResult]  # Only those that did not pass.
    ptxas: Ptxas | None = None  # Given only if it produced some of the figures.
    left_out: Sequence[str] = ()  # Sentences about code that has no row.
    comparison: BaselineComparison | None = None
    lines: Mapping[KernelOccupancy, Sequence[SourceLine]] = field(default_factory=dict)
    cap_sweeps: Mapping[KernelOccupancy, Sweep] = field(default_factory=dict)

    def sweep(self, row: KernelOccupancy, axis: Axis) -> Sweep:
        return self.cap_sweeps[row] if axis is Axis.MAX_REGISTERS else row.sweep(axis)

    def checks_with(self, status: Status) -> list[CheckResult]:
        return [check for check in self.checks if check.status is status]
