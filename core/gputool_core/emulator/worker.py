"""Runs one machine, and gives it what compiled code cannot make for itself."""

import time
from collections.abc import Callable

from gputool_core.emulator.profiles import BankCosts
from gputool_core.emulator.runtime import state
from gputool_core.emulator.runtime.scheduler import run_machine
from gputool_core.emulator.tensor_map_slots import MapDecoder
from gputool_core.emulator.workspace import HeapFullError, Workspace

_IDLE_SECONDS = 50e-6


class Worker:
    def __init__(
        self, workspace: Workspace, clusters: range, seed: int, residency: Callable[[], int]
    ) -> None:
        """`residency` gives the clusters that the GPU holds at once. It is slow to ask."""
        self.workspace, self.machine = workspace, workspace.machine
        self.maps, self.bank_costs = MapDecoder(workspace.launch.device), BankCosts(workspace)
        self._residency = residency
        machine = self.machine
        machine.next_cluster, machine.end_cluster, machine.seed = (
            clusters.start,
            clusters.stop,
            seed,
        )
        machine.most_clusters = len(clusters)
        # Blocks that cannot signal each other give the same results one at a time.
        machine.wanted_clusters = 1 + seed % 4 * ("strong" in workspace.program.features)

    def run(self) -> None:
        """Return when the machine has finished, cannot go on, or is told to stop."""
        machine = self.machine
        while not machine.must_stop:
            run_machine(machine)
            if machine.status == state.NEEDS_CLUSTER:
                if not self._add_cluster():
                    machine.status = state.FULL
                    return
            elif machine.status == state.NEEDS_MAP:
                self.maps.fill(machine.wanted_map)
            elif machine.status == state.NEEDS_ROOM:
                self.bank_costs.collect()
            elif machine.status == state.IDLE:
                time.sleep(_IDLE_SECONDS)
            else:
                return
            machine.status = state.RUNNING

    def _add_cluster(self) -> bool:
        machine = self.machine
        if 2 * machine.running_count * machine.cluster_blocks >= machine.sm_count:
            machine.most_clusters = min(machine.most_clusters, max(self._residency(), 1))
        try:
            if machine.running_count < machine.most_clusters:
                self.workspace.add_cluster()
        except HeapFullError:
            return False
        return True
