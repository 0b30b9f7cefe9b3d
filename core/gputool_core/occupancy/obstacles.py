"""Whether a kernel launches; if not, what stops it and the figure that would cure it."""

from collections.abc import Iterator
from enum import StrEnum
from math import prod
from typing import NamedTuple

from gputool_core.arch import Arch
from gputool_core.devices import (
    ARCHITECTURES,
    MAX_BLOCK_SHAPE,
    MAX_GRID_SHAPE,
    MAX_REGISTERS_PER_THREAD,
    MAX_THREADS_PER_BLOCK,
    WARP_SIZE,
)
from gputool_core.occupancy.model import Launch
from gputool_core.occupancy.search import largest_block, most_registers
from gputool_core.quantities import shape_text

Shape = tuple[int, ...]


class LaunchStatus(StrEnum):
    OK = "ok"
    NEEDS_OPT_IN = "needs-opt-in"
    FAILS = "fails"
    UNCERTAIN = "uncertain"


class KernelRules(NamedTuple):
    """What a kernel's own code demands of a launch; NVIDIA's calculator ignores all of it."""

    arch: Arch  # What the kernel is compiled for.
    max_threads: int | None = None
    required_shape: Shape | None = None

    @property
    def most_threads(self) -> int:
        required = self.required_shape and prod(self.required_shape)
        return min(required or self.max_threads or MAX_THREADS_PER_BLOCK, MAX_THREADS_PER_BLOCK)


class Obstacle(NamedTuple):
    cause: str
    fixes: tuple[str, ...]


def obstacles(launch: Launch, rules: KernelRules, shape: Shape) -> tuple[Obstacle, ...]:
    """Every reason that the launch fails. A `shape` of one number is a count of threads."""
    found = (
        *_thread_obstacles(launch, rules, shape),
        *_register_obstacles(launch, rules),
        *_smem_obstacles(launch, rules),
        *_tensor_memory_obstacles(launch),
    )
    if found or launch.blocks():
        return found
    exhausted = " and ".join(launch.occupancy().limiters).replace("_", " ")
    return (Obstacle(f"an SM has too little room for one block: {exhausted}", ()),)


def grid_obstacles(grid: Shape) -> Iterator[Obstacle]:
    for axis, blocks, most in zip("xyz", grid, MAX_GRID_SHAPE, strict=False):
        if blocks > most:
            cause = f"the grid has {blocks:,} blocks along {axis}, but CUDA allows {most:,}"
            fix = "Give each block more work" + ", or put that dimension along x" * (axis != "x")
            yield Obstacle(cause, (f"{fix}.",))


def cooperative_obstacles(blocks: int, most: int | None, syncs_grid: bool) -> Iterator[Obstacle]:
    """All blocks of a cooperative launch must be resident. `most` is None if that is not known."""
    if most is not None and blocks > most:
        why = "it calls grid.sync(), so its launch is" if syncs_grid else "the launch is"
        yield Obstacle(
            f"{why} cooperative, and only {most:,} of the {blocks:,} blocks can be resident",
            (
                f"Launch at most {most:,} blocks, and loop over the work. Size the grid with "
                "cudaOccupancyMaxActiveBlocksPerMultiprocessor and the GPU's count of SMs.",
            ),
        )


def needs_opt_in(launch: Launch) -> bool:
    return launch.smem > launch.device.smem_per_block


def opt_in_advice(launch: Launch) -> str:
    default = launch.device.smem_per_block
    if launch.static_smem > default and not launch.dynamic_smem:
        return (
            f"NVIDIA's calculator needs cudaFuncSetAttribute's opt-in above {default:,} bytes; "
            "whether the driver does for static memory alone is not confirmed on hardware."
        )
    if launch.smem > launch.device.smem_per_block_optin:
        return (
            "Before launching, call cudaFuncSetAttribute(kernel, "
            "cudaFuncAttributeSharedMemoryMode, "
            "cudaSharedMemoryModeAllowOversizedSharedMemory), which leaves the L1 cache 8 KiB."
        )
    call = (
        "Before launching, call cudaFuncSetAttribute(kernel, "
        f"cudaFuncAttributeMaxDynamicSharedMemorySize, {launch.dynamic_smem})"
    )
    room = default - launch.static_smem
    return f"{call}, or keep dynamic shared memory to {room:,} bytes." if room > 0 else f"{call}."


def block_text(shape: Shape) -> str:
    """`16x16` for (16, 16, 1)."""
    return shape_text(shape).removesuffix("x1").removesuffix("x1")


def differs(shape: Shape, required: Shape) -> bool:
    """A shape must equal the required one, and a count need only equal its product."""
    return prod(shape) != prod(required) or (
        len(shape) > 1 and block_text(shape) != block_text(required)
    )


def _tensor_memory_obstacles(launch: Launch) -> Iterator[Obstacle]:
    needed, limit = launch.tensor_memory_columns, launch.device.tensor_memory_columns
    if needed > limit:
        cause = f"a block needs {needed:,} columns of tensor memory, but an SM has {limit}"
        fix = f"Cut tensor memory by {needed - limit:,} columns"
        yield Obstacle(cause, (f"{fix}, with smaller tiles or fewer stages.",))


def _largest_block_fix(launch: Launch, rules: KernelRules) -> tuple[str, ...]:
    largest = largest_block(launch.with_smem(0), rules.most_threads)
    if not largest or rules.required_shape:
        return ()
    return (f"The largest block that launches is {largest} threads.",)


def _thread_obstacles(launch: Launch, rules: KernelRules, shape: Shape) -> Iterator[Obstacle]:
    threads, required = launch.block_size, rules.required_shape
    if required and differs(shape, required):
        yield Obstacle(
            f"the block is {block_text(shape)}, but .reqntid demands {block_text(required)}",
            (f"Launch it with a block of {block_text(required)} threads.",),
        )
    elif threads > rules.most_threads:
        most = rules.most_threads
        limit = "a block holds" if most == MAX_THREADS_PER_BLOCK else ".maxntid allows"
        cause = f"the block is {threads:,} threads, but {limit} at most {most:,}"
        yield Obstacle(cause, _largest_block_fix(launch, rules))
    elif len(shape) == len(MAX_BLOCK_SHAPE) and shape[-1] > MAX_BLOCK_SHAPE[-1]:
        yield Obstacle(
            f"the block is {shape[-1]} threads deep, but z may be at most {MAX_BLOCK_SHAPE[-1]}",
            (f"Put the {shape[-1]} threads along x or y.",),
        )


def _register_obstacles(launch: Launch, rules: KernelRules) -> Iterator[Obstacle]:
    registers, limit = launch.registers, launch.device.regs_per_block
    if registers > MAX_REGISTERS_PER_THREAD:
        cause = f"a thread uses {registers:,} registers, but may have {MAX_REGISTERS_PER_THREAD}"
    elif launch.block_size <= MAX_THREADS_PER_BLOCK and launch.block_registers > limit:
        per_thread = launch.warp_registers // WARP_SIZE
        warps = launch.block_registers // launch.warp_registers
        cause = (
            f"{launch.block_size} threads of {registers} registers take "
            f"{launch.block_registers:,} (allocated as {warps} warps of {per_thread} per thread), "
            f"but a block may have {limit:,}"
        )
    else:
        return
    most = most_registers(launch, 1)
    fewer = (
        f"A block of {launch.block_size} threads launches with {most} registers or fewer, "
        "which may spill.",
    )
    yield Obstacle(cause, _largest_block_fix(launch, rules) + (fewer if most else ()))


def _smem_obstacles(launch: Launch, rules: KernelRules) -> Iterator[Obstacle]:
    device, total = launch.device, launch.smem
    default, largest = device.smem_per_block, launch._replace(opt_in=True).smem_ceiling
    # ptxas lifts the limit on static shared memory only for arch-specific targets.
    if launch.static_smem > default and rules.arch.suffix != "a":
        excess = launch.static_smem - default
        fixes = [f"Cut static shared memory by {excess:,} bytes."]
        if total <= largest:
            has_specific = device.arch.number >= 90
            specific = f", or compile for sm_{device.arch.number}a" if has_specific else ""
            fixes.append(f"Or make {excess:,} bytes of it dynamic and opt in{specific}.")
        yield Obstacle(
            f"static shared memory is {launch.static_smem:,} bytes, {excess:,} over "
            f"the limit of {default:,} for {rules.arch}",
            tuple(fixes),
        )
    elif default < total <= largest and not launch.opt_in:
        yield Obstacle(
            f"static plus dynamic shared memory is {total:,} bytes, {total - default:,} over "
            f"the limit of {default:,} without opting in",
            (opt_in_advice(launch),),
        )
    if total > largest and (launch.dynamic_smem or rules.arch.suffix == "a"):
        roomy = [
            name
            for name, other in ARCHITECTURES.items()
            if (other.smem_per_block_oversized or other.smem_per_block_optin) >= total
        ]
        fixes = [f"Cut shared memory by {total - largest:,} bytes."]
        if roomy:
            fixes.append(f"That much shared memory fits on {', '.join(roomy)}.")
        size = f"{total:,} bytes ({total / 1024:,.4g} KiB)"
        cause = f"shared memory is {size} per block, but the limit is {largest:,}"
        yield Obstacle(cause, tuple(fixes))
