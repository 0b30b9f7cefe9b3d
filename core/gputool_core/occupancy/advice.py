"""What would raise a launch's occupancy, and how near it is to falling."""

from collections.abc import Iterator

from gputool_core.devices import MAX_REGISTERS_PER_THREAD
from gputool_core.occupancy.model import Launch, Limiter
from gputool_core.occupancy.search import most_barriers, most_columns, most_registers, most_smem
from gputool_core.quantities import ceil_div, counted


def tuning_advice(
    launch: Launch, best_block_size: int, on_registers: str | None = ""
) -> Iterator[str]:
    """Yield sentences for a launch that fits.

    `on_registers` follows any advice to use fewer registers; with None, none is given.
    """
    yield from _gain_a_block(launch, on_registers)
    yield from _raise_carveout(launch)
    yield from _change_block(launch, best_block_size)
    yield from _headroom(launch)


def stage_advice(launch: Launch, stages: int) -> str:
    """How deep a pipeline fits, taking the dynamic shared memory as `stages` equal parts."""
    stage_bytes = ceil_div(launch.dynamic_smem, stages)
    fitting = max(launch.smem_ceiling - launch.static_smem, 0) // stage_bytes
    return f"At {stage_bytes:,} bytes a stage, the most stages that fit is {fitting}."


def percent(fraction: float) -> str:
    """`62.5%`, `25%`: a decimal only where there is one."""
    return f"{fraction * 100:.1f}".removesuffix(".0") + "%"


def _outcome(launch: Launch) -> str:
    result = launch.occupancy()
    return f"{counted(result.active_blocks, 'block')} per SM ({percent(result.occupancy)})"


def _gain_a_block(launch: Launch, on_registers: str | None) -> Iterator[str]:
    now = launch.occupancy()
    wanted, changed, changes = now.active_blocks + 1, launch, []
    if Limiter.TENSOR_MEMORY in now.limiters and (columns := most_columns(launch, wanted)):
        yield f"There is no room for another block above {columns} columns of tensor memory."
    for limiter in now.limiters:  # All that bind must give way together.
        if (
            limiter is Limiter.REGISTERS
            and on_registers is not None
            and (count := most_registers(launch, wanted))
        ):
            changed = changed._replace(registers=count)
            changes.append(f"{count} registers ({launch.registers - count} fewer)")
        elif limiter is Limiter.SHARED_MEMORY and (size := most_smem(launch, wanted)) is not None:
            changed = changed.with_smem(size)
            changes.append(f"{size:,} bytes of shared memory ({launch.smem - size:,} fewer)")
        elif limiter is Limiter.BARRIERS and (count := most_barriers(launch, wanted)):
            changed = changed._replace(barriers=count)
            changes.append(f"{count} barriers ({launch.barriers - count} fewer)")
        else:
            return
    caveat = on_registers if Limiter.REGISTERS in now.limiters else ""
    yield f"Going down to {' and '.join(changes)} gives {_outcome(changed)}{caveat}."


def _raise_carveout(launch: Launch) -> Iterator[str]:
    if launch.carveout is None:
        return
    most = launch._replace(carveout=None).blocks()
    if most > launch.blocks():
        raised = (launch._replace(carveout=percent) for percent in range(launch.carveout, 101))
        enough = next(option for option in raised if option.blocks() == most)
        yield f"A carve-out of {enough.carveout}% gives {_outcome(enough)}."


def _change_block(launch: Launch, best_block_size: int) -> Iterator[str]:
    best = launch._replace(block_size=best_block_size)
    if best.occupancy().active_warps > launch.occupancy().active_warps:
        yield f"A block of {best_block_size} threads gives {_outcome(best)}."


def _headroom(launch: Launch) -> Iterator[str]:
    blocks = launch.blocks()
    registers = most_registers(launch, blocks) or launch.registers
    smem = most_smem(launch, blocks) or launch.smem
    room = [f"{smem:,} bytes of shared memory ({smem - launch.smem:,} more)"]
    if registers < MAX_REGISTERS_PER_THREAD:
        room.insert(0, f"{registers} registers ({registers - launch.registers} more)")
    loss = "A block is lost" if blocks > 1 else "It stops launching"
    yield f"{loss} above {' or '.join(room)}."
