"""How long-running work reports its progress to a caller."""

from collections.abc import Callable

Progress = Callable[[int, int], None]  # Called with the work done, and the work in all.


def no_progress(done: int, total: int) -> None:
    """For callers that show none."""
