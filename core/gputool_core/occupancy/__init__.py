"""How many blocks of a kernel an SM holds, from numbers alone."""

from gputool_core.occupancy.model import Limiter, Occupancy, compute_occupancy

__all__ = ["Limiter", "Occupancy", "compute_occupancy"]
