"""The registers that ptxas allows a kernel, by its directives, the options and occupancy."""

import re
from collections.abc import Sequence
from functools import lru_cache

from gputool_core.arch import Arch
from gputool_core.devices import ARCHITECTURES, MAX_REGISTERS_PER_THREAD, device_for
from gputool_core.occupancy.model import Launch
from gputool_core.occupancy.search import most_registers
from gputool_core.ptx.syntax import LaunchBounds

ASSUMED_BLOCK = 128  # Without bounds, counts cluster at this block size's steps.
_LOWEST_CAP = 24  # ptxas raises any lower one to this.
_MAXRREGCOUNT = re.compile(r"-maxrregcount[= ](\d{1,9})")


def register_ceiling(bounds: LaunchBounds, arch: Arch, options: Sequence[str]) -> int:
    caps = [bounds.maxnreg] if bounds.maxnreg else []
    if bounds.max_threads:
        launch = _launch(arch, bounds.max_threads)
        # ptxas ignores a .minnctapersm that no register count can meet.
        cap = most_registers(launch, bounds.minnctapersm or 1) or most_registers(launch, 1)
        caps += [cap] if cap else []
    if not caps:  # A kernel's own directives override the option.
        caps = [int(count) for count in _MAXRREGCOUNT.findall(" ".join(options))[-1:]]
    return max(min([MAX_REGISTERS_PER_THREAD, *caps]), _LOWEST_CAP)


@lru_cache(maxsize=4096)
def occupancy_step(registers: int, arch: Arch, block_size: int) -> int:
    """The most registers that leave as many blocks resident as `registers` do."""
    launch = _launch(arch, block_size)._replace(registers=registers)
    return most_registers(launch, launch.blocks() or 1) or MAX_REGISTERS_PER_THREAD


def _launch(arch: Arch, block_size: int) -> Launch:
    return Launch(device_for(arch) or ARCHITECTURES["sm_90"], block_size, registers=0, barriers=0)
