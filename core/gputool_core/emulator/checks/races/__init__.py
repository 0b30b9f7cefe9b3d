"""Finds races, and data that is handed on without its fence (PTX ISA, chapter 8).

Algorithm: happens-before. Within a cluster that is a vector clock (`clocks`), and through memory a
graph of releases (`releases`). Each 128 bytes list the accesses that a later one could race with
(`history`), and `judging` says what an unordered pair amounts to. So a race is found whether or not
this run's timing did harm.

It cannot see a race on a path that this run's schedule did not take, or with the host. It takes an
mbarrier's scope, and the acquiring side of `.sync_restrict`, to be wide enough.
"""

from gputool_core.emulator.checks.races import accesses, mbarriers, ordering, peers, proxies
from gputool_core.emulator.checks.races.records import RACES

__all__ = ["RACES", "accesses", "mbarriers", "ordering", "peers", "proxies"]
