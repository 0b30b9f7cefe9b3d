"""Each check keeps its state, its listeners and its messages in one place, and is listed here.

`races` and `race_filter` are not, as `device.execution` chooses between them.
"""

from gputool_core.emulator.checks import (
    accumulators,
    barriers,
    bounds,
    bulk_stores,
    hangs,
    tensor_memory,
    uninitialized,
)

CHECKS = (
    accumulators.CHECK,
    barriers.CHECK,
    bounds.CHECK,
    bulk_stores.CHECK,
    hangs.CHECK,
    tensor_memory.CHECK,
    uninitialized.CHECK,
)
