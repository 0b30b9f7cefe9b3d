"""A lock-free, pinned ring buffer between threads, processes and persistent kernels."""

from pathlib import Path

from gputool_core.ring.batch import DataBatch
from gputool_core.ring.buffer import RingBuffer
from gputool_core.ring.errors import (
    MessageTooLarge,
    PeerClosed,
    PeerDead,
    RingBusy,
    RingClosed,
    RingCorrupt,
    RingError,
    RingExists,
    RingNotFound,
    RingTimeout,
)
from gputool_core.ring.stats import RingBufferStats

__all__ = [
    "DataBatch",
    "MessageTooLarge",
    "PeerClosed",
    "PeerDead",
    "RingBuffer",
    "RingBufferStats",
    "RingBusy",
    "RingClosed",
    "RingCorrupt",
    "RingError",
    "RingExists",
    "RingNotFound",
    "RingTimeout",
    "include_dir",
]


def include_dir() -> Path:
    """The folder that holds `gputool_ring.h`, for a compiler's `-I`."""
    return Path(__file__).parent / "include"
