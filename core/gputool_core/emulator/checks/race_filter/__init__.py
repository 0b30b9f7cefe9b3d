"""A quick race check. On any suspicion it abandons the run, for `races` to judge and word.

Algorithm: each element of memory has one word, its mark, which sums up who has accessed it and
when. Only a thread's own order, whole barriers and `__syncwarp` of a whole warp count as ordering,
so it suspects some clean launches, but it never passes one that `races` would report.
"""

from gputool_core.emulator.checks.race_filter.listeners import FILTER

__all__ = ["FILTER"]
