"""The registers that ptxas allows a kernel, by its directives, the options and occupancy."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from gputool_core.arch import Arch
from gputool_core.devices import (
    ARCHITECTURES,
    MAX_REGISTERS_PER_THREAD,
    MAX_THREADS_PER_BLOCK,
    device_for,
)
from gputool_core.occupancy.model import Launch
from gputool_core.occupancy.search import most_registers
from gputool_core.ptx.syntax import LaunchBounds

ASSUMED_BLOCK = 128  # Without bounds, counts cluster at this block size's steps.
LOWEST_CAP = 24  # ptxas raises any lower one to this.
_MAXRREGCOUNT = re.compile(r"-maxrregcount[= ](\d{1,9})")


class Ceiling(NamedTuple):
    registers: int
    is_budget: bool  # ptxas spends up to a cap that the user chose, and not to one that follows.


def register_ceiling(bounds: LaunchBounds, arch: Arch, options: Sequence[str]) -> Ceiling:
    """The kernel's own caps override its block size, and that overrides the option."""
    threads = bounds.max_threads
    stated = [bounds.maxnreg, _cap_for_blocks(arch, threads, bounds.minnctapersm)]
    if cap := min(filter(None, stated), default=None):
        return _ceiling(cap, is_budget=True)
    if cap := _cap_for_blocks(arch, threads, 1):
        return _ceiling(cap, is_budget=False)
    if given := _MAXRREGCOUNT.findall(" ".join(options)):
        return _ceiling(int(given[-1]), is_budget=True)
    return Ceiling(MAX_REGISTERS_PER_THREAD, is_budget=False)


def _ceiling(cap: int, is_budget: bool) -> Ceiling:
    return Ceiling(min(max(cap, LOWEST_CAP), MAX_REGISTERS_PER_THREAD), is_budget)


def _cap_for_blocks(arch: Arch, threads: int | None, blocks: int | None) -> int | None:
    """None if no register count lets them fit: ptxas then ignores the directive."""
    if not threads or not blocks:
        return None
    if threads > MAX_THREADS_PER_BLOCK:  # It cannot launch, yet ptxas makes room for it.
        threads, blocks = threads // 2, blocks * 2
    return most_registers(_launch(arch, threads), blocks)


@lru_cache(maxsize=4096)
def occupancy_step(registers: int, arch: Arch, block_size: int, static_smem: int) -> int:
    """The most registers that leave as many blocks resident as `registers` do."""
    launch = _launch(arch, block_size)._replace(registers=registers, static_smem=static_smem)
    return most_registers(launch, launch.blocks() or 1) or MAX_REGISTERS_PER_THREAD


def _launch(arch: Arch, block_size: int) -> Launch:
    return Launch(device_for(arch) or ARCHITECTURES["sm_90"], block_size, registers=0, barriers=0)
