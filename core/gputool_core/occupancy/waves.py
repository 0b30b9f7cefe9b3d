"""How a grid fills the whole GPU."""

from typing import NamedTuple


class Waves(NamedTuple):
    """A grid run in rounds of `capacity` blocks, as if every block took equally long."""

    grid: int
    capacity: int  # Blocks resident at once, and so the largest cooperative grid.

    @property
    def waves(self) -> float:
        return self.grid / self.capacity

    @property
    def rounds(self) -> int:
        return -(-self.grid // self.capacity)

    @property
    def last_wave_blocks(self) -> int:
        return self.grid - (self.rounds - 1) * self.capacity

    @property
    def last_wave_fill(self) -> float:
        return self.last_wave_blocks / self.capacity

    @property
    def slots_used(self) -> float:
        return self.grid / (self.rounds * self.capacity)
