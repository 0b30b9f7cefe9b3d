"""Binds a design to its operands, and runs the compiled loop over them."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gputool_core.errors import RuleError
from gputool_core.pipeline.feed import Feed
from gputool_core.quantities import round_up
from gputool_core.stage.allocation import Allocation
from gputool_core.stage.tile import TileRegion
from gputool_core.stage_bench import loop
from gputool_core.stage_bench.design import Design
from gputool_core.swizzle import LINE_BYTES
from gputool_core.tensormap.descriptor import CHUNK_BYTES
from gputool_core.tma.barrier import TX
from gputool_core.tma.faults import Hazard
from gputool_core.tma.plan import flatten

Bytes = NDArray[np.uint8]


class OperandSource:
    """One operand's tensor, and every copy that a design makes of it. Threads share it."""

    def __init__(self, design: Design, side: int, tensor: NDArray[Any]) -> None:
        self.feed = feed = design.feeds[side]
        needed = round_up(feed.descriptor.tensor_bytes, CHUNK_BYTES)
        if not tensor.flags.c_contiguous or tensor.nbytes < needed:
            raise RuleError(
                "tensor-size", "the operand is not the tensor that the design describes"
            )
        self._tensor, self._plan = tensor, flatten(feed.descriptor)
        self.buffer_bytes = feed.placement.buffer_bytes(LINE_BYTES)
        self._by_block = feed.part(side, np.arange(design.grid[side]) * design.block_shape[side])
        self._by_step = feed.part(1 - side, np.arange(design.grid[2]) * design.block_shape[2])
        self._region = TileRegion(feed.placement, (0, 0), feed.placement.config.stage_shape)
        self._targets = None if feed.placement.is_filled_by_tma else _targets(feed, self._region)
        readable = [found for found in design.matrix_descriptors[side:][:1] if not found.problem]
        self._descriptor = readable[0] if readable else None

    def read(self, buffers: Bytes, dtype: np.dtype[Any]) -> NDArray[Any]:
        """Each buffer as a matrix: through the matrix descriptor, or else through the layout."""
        if self._descriptor is None:
            return self._region.gather(buffers, dtype)
        chunks = buffers.view(f"V{CHUNK_BYTES}")
        lines = chunks.take(self._descriptor.chunk_addresses // CHUNK_BYTES, axis=1).view(dtype)
        return lines if self.feed.placement.config.is_row_major else lines.mT

    def port(self, shared: Bytes) -> loop.OperandAddresses:
        return loop.OperandAddresses(
            plan=self._plan.ctypes.data,
            tensor=self._tensor.ctypes.data,
            tensor_bytes=self._tensor.nbytes,
            shared=shared.ctypes.data,
            buffer_bytes=self.buffer_bytes,
            by_block=self._by_block.ctypes.data,
            by_step=self._by_step.ctypes.data,
            copies=self.feed.copies_per_stage,
            vector_targets=0 if self._targets is None else self._targets.ctypes.data,
            vector_bytes=self.feed.placement.vector_bytes,
            snapshots=0,
        )


def _targets(feed: Feed, region: TileRegion) -> NDArray[np.int64]:
    """The swizzled byte of each vector, by copy, then line, then place in the copy's row."""
    placement = feed.placement
    vectors = region.addresses_by_line()[:, :: placement.vector_size]
    return vectors.reshape(placement.lines, feed.copies_per_stage, -1).swapaxes(0, 1).copy()


class Pipeline:
    """One SM's stages and barriers, and the steps of the grid that it runs."""

    def __init__(self, design: Design, sources: Sequence[OperandSource], steps: range) -> None:
        self.sources, self.steps = sources, steps
        self.design = design
        self._geometry = design.stages, design.step_bytes, design.grid
        self._shared = [
            Allocation(design.stages * source.buffer_bytes, LINE_BYTES).raw for source in sources
        ]
        self._ports = tuple(map(OperandSource.port, sources, self._shared))
        self._scratch = loop.scratch_for(design.stages)

    def run(self, steps: range) -> None:
        self._run(self._ports, steps)

    def run_and_read(self, steps: range, dtype: np.dtype[Any]) -> list[NDArray[Any]]:
        """Each operand's stages, as the consumer found them: a matrix for each step."""
        kept = [np.empty((len(steps), source.buffer_bytes), np.uint8) for source in self.sources]
        pairs = zip(self._ports, kept, strict=True)
        self._run(tuple(port._replace(snapshots=to.ctypes.data) for port, to in pairs), steps)
        return [side.read(to, dtype) for side, to in zip(self.sources, kept, strict=True)]

    def _run(self, ports: Any, steps: range) -> None:
        if not self.steps.start <= steps.start <= steps.stop <= self.steps.stop:
            raise RuleError("steps", f"{steps} is not within this pipeline's {self.steps}")
        done = loop.run_steps(ports, self._scratch, *self._geometry, steps.start, len(steps))
        if done != loop.FINISHED:
            slot, expected = done % self.design.stages, self.design.step_bytes
            arrived = expected - loop.full_barrier(self._scratch, slot)[TX]
            raise Hazard(
                "deadlock",
                f"the wait for stage {slot} at step {steps.start + done} can never pass: its "
                f"barrier expects {expected} bytes and the copies bring {arrived}",
            )


def pipelines(design: Design, tensors: Sequence[NDArray[Any]], threads: int) -> list[Pipeline]:
    """One for each thread, with as many whole blocks each as can be."""
    sources = [OperandSource(design, side, tensor) for side, tensor in enumerate(tensors)]
    blocks, k_steps = design.grid[0] * design.grid[1], design.grid[2]
    threads = min(threads, blocks)
    bounds = [blocks * thread // threads * k_steps for thread in range(threads + 1)]
    return [Pipeline(design, sources, range(*bounds[n : n + 2])) for n in range(threads)]


def batches(steps: range, size: int) -> Iterator[range]:
    return (steps[first : first + size] for first in range(0, len(steps), size))
