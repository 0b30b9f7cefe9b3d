"""Occupancy as one figure of a launch varies and the others stay."""

from collections.abc import Callable, Iterator
from enum import StrEnum
from typing import NamedTuple

from gputool_core.devices import MAX_REGISTERS_PER_THREAD, WARP_SIZE
from gputool_core.occupancy.model import Launch, Occupancy
from gputool_core.occupancy.obstacles import KernelRules
from gputool_core.occupancy.search import most_registers, most_smem


class Axis(StrEnum):
    BLOCK = "block"
    REGISTERS = "registers"
    SMEM = "smem"
    MAX_REGISTERS = "max-registers"  # The cap. Only ptxas can sweep this.


MODEL_AXES = (Axis.BLOCK, Axis.REGISTERS, Axis.SMEM)


class Step(NamedTuple):
    """A run of values, ends included, that all give the same blocks and warps."""

    first: int
    last: int
    result: Occupancy
    # What ptxas made of the kernel under a cap; spills are bytes.
    registers: int | None = None
    spill_stores: int | None = None
    spill_loads: int | None = None


class Sweep(NamedTuple):
    axis: Axis
    current: int
    steps: tuple[Step, ...]


def sweep(launch: Launch, rules: KernelRules, axis: Axis) -> Sweep:
    if axis is Axis.BLOCK:
        return Sweep(axis, launch.block_size, tuple(_block_steps(launch, rules)))
    if axis is Axis.REGISTERS:
        counts = range(1, MAX_REGISTERS_PER_THREAD + 1)
        steps = _steps(counts, lambda count: launch._replace(registers=count), most_registers)
        return Sweep(axis, launch.registers, tuple(steps))
    steps = _steps(range(max(launch.smem_ceiling, launch.smem) + 1), launch.with_smem, most_smem)
    return Sweep(axis, launch.smem, tuple(steps))


def _block_steps(launch: Launch, rules: KernelRules) -> Iterator[Step]:
    """A step for each count of warps that the kernel's own bounds allow."""
    most = rules.most_threads
    for first in [most] if rules.required_shape else range(1, most + 1, WARP_SIZE):
        last = min(first + WARP_SIZE - 1, most)
        yield Step(first, last, launch._replace(block_size=last).occupancy())


def _steps(
    values: range, launch_at: Callable[[int], Launch], most: Callable[[Launch, int], int | None]
) -> Iterator[Step]:
    first = values[0]
    while first <= values[-1]:
        launch = launch_at(first)
        blocks = launch.blocks()
        last = (most(launch, blocks) or first) if blocks else values[-1]
        yield Step(first, last, launch.occupancy())
        first = last + 1
