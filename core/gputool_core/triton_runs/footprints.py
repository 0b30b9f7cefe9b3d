"""Warnings about which bytes a launch touched, where only its tensors tell what was meant.

A set of bytes is an array of edges: the start of each run, and the address after its end, in order.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from gputool_core.checks import Status
from gputool_core.emulator import Allocation, Finding
from gputool_core.emulator.device.footprints import Touch

Edges = NDArray[np.int64]

_MOST_RUNS = 1 << 20


def view_edges(shape: Sequence[int], strides: Sequence[int], element_bytes: int) -> Edges:
    """The bytes of a view, from its first element. Past a million runs, its gaps count too."""
    axes = sorted((abs(step), length) for length, step in zip(shape, strides, strict=True))
    start = sum(
        (length - 1) * step for length, step in zip(shape, strides, strict=True) if step < 0
    )
    starts, size = np.array([start]), element_bytes
    for step, length in axes:
        if step <= size or length * starts.size > _MOST_RUNS:
            size += (length - 1) * step
        else:
            starts = np.add.outer(step * np.arange(length), starts).ravel()
    return merged([np.stack([starts, starts + size], 1).ravel()]) if all(shape) else starts[:0]


def merged(sets: Sequence[Edges]) -> Edges:
    """Their union."""
    edges = np.concatenate(sets)
    if edges.size <= 2:
        return edges
    starts, ends = np.sort(edges[::2]), np.sort(edges[1::2])
    is_gap = starts[1:] > ends[:-1]
    return np.stack([starts[np.append(True, is_gap)], ends[np.append(is_gap, True)]], 1).ravel()


def edges_of(flags: NDArray[np.bool_]) -> Edges:
    return np.flatnonzero(np.diff(flags, prepend=False, append=False))


def outside_views(touches: Iterable[Touch], views: Mapping[Allocation, Edges]) -> Iterator[Finding]:
    """`views` has the bytes of all the arguments that lie in each allocation."""
    by_address = {allocation.address: allocation for allocation in views}
    for touch in touches:
        if not (allocation := by_address.get(touch.allocation)):
            continue
        start, view = allocation.address, views[allocation]
        rest = np.concatenate([[start - 1], view, [start + allocation.size + 1]])
        if (address := touch.first_shared_with(touch._replace(edges=rest))) is not None:
            access = f"{'a store' if touch.is_write else 'a load'} at byte {address - view[0]:,}"
            message = (
                f"{access} of {allocation.name} is outside that view, though within its storage"
            )
            fix = "check the mask, and that the kernel is given the view's strides"
            yield _warning("out-of-bounds", message, fix, touch)


def copies_of_unwritten(
    touches: Iterable[Touch], allocations: Mapping[int, Allocation]
) -> Iterator[Finding]:
    """To compute with such bytes is an error. Programs that work do copy them."""
    for touch in touches:
        allocation = allocations.get(touch.allocation)
        if not (touch.is_write and allocation and allocation.has_unwritten):
            continue
        start, end = int(touch.edges[0]), int(touch.edges[-1])
        edges = start + edges_of(allocation.unwritten(start - allocation.address, end - start))
        if edges.size and (address := touch.first_shared_with(touch._replace(edges=edges))):
            where = f"byte {address - allocation.address:,} of {allocation.name}"
            message = f"a store copies memory that nothing wrote to {where}"
            yield _warning("uninitialized", message, "write the source first, or mask it", touch)


def _warning(kind: str, message: str, fix: str, touch: Touch) -> Finding:
    places = Finding.located([[touch.place]] if touch.place else [])
    return Finding(kind, Status.PASSED, message, fix=fix, is_warning=True, **places)
