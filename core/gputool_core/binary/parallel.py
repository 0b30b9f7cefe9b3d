"""Runs work that releases the interpreter's lock, such as zstd and SHA-256, on several cores."""

import gc
import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

TASK_BYTES = 2 << 20  # Enough work to be worth handing to a thread.
_MOST_THREADS = 4  # More would only wait for the lock, each holding a buffer.


def tune_for_throughput() -> None:
    """Settings for the whole process, so only a command should ask for them."""
    # A busy thread keeps the lock for 5 ms by default, in which a worker could do its whole task.
    sys.setswitchinterval(1e-4)
    # A library's listing is a million small tuples and no cycles; collecting took a quarter of it.
    gc.freeze()
    gc.set_threshold(1_000_000)
    # glibc unmaps a large buffer on each free, and faults the next in page by page, until it has
    # freed a larger one (see M_MMAP_THRESHOLD in mallopt). This one is never touched.
    bytes(31 << 20)


def ordered_map(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Like `map`. Unlike an executor's, it runs only a few items ahead, so memory stays flat."""
    from concurrent.futures import Future, ThreadPoolExecutor

    threads = min(os.cpu_count() or 1, _MOST_THREADS)
    pool = ThreadPoolExecutor(threads)
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def batched(
    items: Iterable[Item], size_of: Callable[[Item], int], size: int
) -> Iterator[list[Item]]:
    """Gather items until they reach `size`."""
    batch: list[Item] = []
    total = 0
    for item in items:
        batch.append(item)
        total += size_of(item)
        if total >= size:
            yield batch
            batch, total = [], 0
    if batch:
        yield batch
