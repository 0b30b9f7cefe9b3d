"""Joins a kernel's figures, a device and a launch into the whole answer."""

from collections.abc import Iterator
from dataclasses import replace
from enum import StrEnum
from math import prod
from typing import NamedTuple

from gputool_core.devices import MAX_REGISTERS_PER_THREAD, WARP_SIZE, Device
from gputool_core.names import demangle, listed
from gputool_core.occupancy.advice import stage_advice, tuning_advice
from gputool_core.occupancy.model import Launch, Limiter, Occupancy, checked
from gputool_core.occupancy.search import best_block, largest_block
from gputool_core.occupancy.sweep import Axis, Sweep, sweep
from gputool_core.occupancy.verdict import (
    KernelRules,
    Obstacle,
    Shape,
    Verdict,
    needs_opt_in,
    obstacles,
    opt_in_advice,
)
from gputool_core.occupancy.waves import Waves
from gputool_core.resources.kernel import KernelResources, Note, RegisterSource


class BlockSource(StrEnum):
    GIVEN = "given"
    REQNTID = "reqntid"
    MAXNTID = "maxntid"
    BEST = "best"


class LaunchRequest(NamedTuple):
    """What the host would ask for. None leaves a figure to be worked out, or unknown."""

    block: Shape | None = None
    dynamic_smem: int | None = None
    carveout: int | None = None
    opt_in: bool = True
    grid: int | None = None
    stages: int | None = None


class KernelReport(NamedTuple):
    kernel: KernelResources
    launch: Launch
    rules: KernelRules
    block_size_from: BlockSource
    dynamic_smem: int | None  # None if the kernel uses some and no size was given.
    result: Occupancy
    occupancy_range: tuple[float, float]  # Over the range of the register count.
    verdict: Verdict
    failure: str | None  # Why the verdict is `fails` or `uncertain`.
    max_block_size: int
    best_block_size: int
    advice: tuple[str, ...]
    notes: tuple[Note, ...]
    grid: int | None

    @property
    def device(self) -> Device:
        return self.launch.device

    @property
    def is_upper_bound(self) -> bool:
        return self.dynamic_smem is None or self.kernel.awaits_linking

    @property
    def max_cooperative_grid(self) -> int | None:
        return self.device.sm_count and self.device.sm_count * self.result.active_blocks

    @property
    def waves(self) -> Waves | None:
        capacity = self.max_cooperative_grid
        return Waves(self.grid, capacity) if self.grid and capacity else None

    def sweep(self, axis: Axis) -> Sweep:
        return sweep(self.launch, self.rules, axis)


def assess(kernel: KernelResources, device: Device, request: LaunchRequest) -> KernelReport:
    rules = KernelRules(kernel.arch, kernel.bounds.max_threads, kernel.bounds.reqntid)
    fewest, likely, most = _register_counts(kernel)
    launch = Launch(
        device,
        WARP_SIZE,
        likely,
        kernel.static_smem,
        request.dynamic_smem or 0,
        kernel.barriers,
        request.carveout,
        request.opt_in,
    )
    best = _best_block(checked(launch), rules, most)
    shape, block_size_from = _block_shape(request, rules, best)
    launch = checked(launch._replace(block_size=prod(shape)))

    # What stops the launch at the fewest registers stops it for certain.
    certain, possible = (
        obstacles(launch._replace(registers=n), rules, shape) for n in (fewest, most)
    )
    found = obstacles(launch, rules, shape) or possible
    result = launch.occupancy()
    low, high = (launch._replace(registers=n).occupancy().occupancy for n in (most, fewest))
    if kernel.register_usage.source is RegisterSource.DECLARED:
        high = low
    if certain:
        verdict, low, high = Verdict.FAILS, 0.0, 0.0
        limiters = () if result.active_blocks else result.limiters
        result = replace(result, active_blocks=0, active_warps=0, occupancy=0.0, limiters=limiters)
    elif possible:
        verdict = Verdict.UNCERTAIN
    else:
        verdict = Verdict.NEEDS_OPT_IN if needs_opt_in(launch) else Verdict.OK

    largest = _largest_block(launch, rules)
    failure = "; ".join(obstacle.cause for obstacle in found) or None
    unknown_smem = kernel.uses_dynamic_smem and request.dynamic_smem is None
    report = KernelReport(
        kernel=kernel,
        launch=launch,
        rules=rules,
        block_size_from=block_size_from,
        dynamic_smem=None if unknown_smem else launch.dynamic_smem,
        result=result,
        occupancy_range=(low, high),
        verdict=verdict,
        failure=failure,
        max_block_size=largest,
        best_block_size=largest and best,
        advice=(),
        notes=(),
        grid=request.grid,
    )
    return report._replace(
        advice=tuple(_advice(report, found, request.stages)),
        notes=(*kernel.notes, *_notes(report)),
    )


def _register_counts(kernel: KernelResources) -> tuple[int, int, int]:
    """The fewest, likeliest and most registers that a thread may really have."""
    usage = kernel.register_usage
    if usage.source is RegisterSource.DECLARED:  # ptxas spills rather than pass the limit.
        capped = min(usage.registers, MAX_REGISTERS_PER_THREAD)
        return 0, capped, capped
    return usage.low, usage.registers, usage.high


def _best_block(launch: Launch, rules: KernelRules, most_registers: int) -> int:
    if rules.required_shape:
        return prod(rules.required_shape)
    # Suggest no size that the top of an estimate's range would refuse.
    safe = largest_block(launch._replace(registers=most_registers), rules.most_threads)
    return best_block(launch, safe)


def _largest_block(launch: Launch, rules: KernelRules) -> int:
    largest = largest_block(launch, rules.most_threads)
    shape = rules.required_shape or (largest or 1,)
    return 0 if obstacles(launch._replace(block_size=prod(shape)), rules, shape) else largest


def _block_shape(
    request: LaunchRequest, rules: KernelRules, best: int
) -> tuple[Shape, BlockSource]:
    if request.block:
        return request.block, BlockSource.GIVEN
    if rules.required_shape:
        return rules.required_shape, BlockSource.REQNTID
    if rules.max_threads:
        return (rules.most_threads,), BlockSource.MAXNTID
    return (best or WARP_SIZE,), BlockSource.BEST


def _advice(report: KernelReport, found: tuple[Obstacle, ...], stages: int | None) -> Iterator[str]:
    launch, kernel = report.launch, report.kernel
    for obstacle in found:
        yield from obstacle.fixes
    if found and launch.static_smem > launch.device.smem_per_block and kernel.shared_arrays:
        arrays = sorted(kernel.shared_arrays, key=lambda array: -array[1])
        sizes = [f"{demangle(name).rpartition('::')[2]} ({size:,} bytes)" for name, size in arrays]
        yield f"Static shared memory is made up of {listed(sizes)}."
    if report.verdict is not Verdict.FAILS and needs_opt_in(launch):
        yield opt_in_advice(launch)
    if stages and launch.dynamic_smem:
        yield stage_advice(launch, stages)
    if not found:
        estimated = kernel.register_usage.low < kernel.register_usage.high
        for sentence in tuning_advice(launch, report.best_block_size):
            yield f"If the estimate holds: {sentence}" if estimated else sentence


def _notes(report: KernelReport) -> Iterator[Note]:
    device = report.device
    if report.dynamic_smem is None:
        yield Note(
            "Dynamic shared memory is used, but its size is not in the code, so occupancy is an "
            "upper bound. Give it with --dynamic-smem.",
            warning=True,
        )
    if report.verdict is Verdict.UNCERTAIN:
        text = f"The register count is not exact, and the launch may fail: {report.failure}."
        yield Note(text, warning=True)
    if device.provisional:
        yield Note(f"The limits of sm_{device.arch.number} are provisional.", warning=True)
    if device.arch.number == 103 and Limiter.BARRIERS in report.result.limiters:
        yield Note("NVIDIA's sources disagree on sm_103's barriers per SM: 32 (used here) or 64.")
