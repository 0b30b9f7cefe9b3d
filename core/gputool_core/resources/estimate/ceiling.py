"""The most registers that ptxas may give a kernel, by its directives and the build's options."""

import re
from collections.abc import Sequence

from gputool_core.arch import Arch
from gputool_core.devices import ARCHITECTURES, MAX_REGISTERS_PER_THREAD, device_for
from gputool_core.occupancy.model import Launch
from gputool_core.occupancy.search import most_registers
from gputool_core.ptx.syntax import LaunchBounds

_LOWEST_CAP = 24  # ptxas raises any lower one to this.
_MAXRREGCOUNT = re.compile(r"-maxrregcount[= ](\d{1,9})")


def register_ceiling(bounds: LaunchBounds, arch: Arch, options: Sequence[str]) -> int:
    caps = [bounds.maxnreg] if bounds.maxnreg else []
    if bounds.max_threads:
        launch = Launch(device_for(arch) or ARCHITECTURES["sm_90"], bounds.max_threads, 0)
        # ptxas ignores a .minnctapersm that no register count can meet.
        cap = most_registers(launch, bounds.minnctapersm or 1) or most_registers(launch, 1)
        caps += [cap] if cap else []
    if not caps:  # A kernel's own directives override the option.
        caps = [int(count) for count in _MAXRREGCOUNT.findall(" ".join(options))[-1:]]
    return max(min([MAX_REGISTERS_PER_THREAD, *caps]), _LOWEST_CAP)
