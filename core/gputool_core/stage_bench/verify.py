"""Multiplies the staged tiles and checks that the result equals the reference exactly."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from gputool_core.stage_bench.design import Design
from gputool_core.stage_bench.elements import LARGEST_VALUE, Array
from gputool_core.stage_bench.runner import Pipeline, batches

_BATCH_ELEMENTS = 2**24 // LARGEST_VALUE**2  # So few that a batch's sums are exact in f32.


@dataclass(frozen=True, slots=True)
class Mismatch:
    """The first wrong element of the product, whose columns count any padded channels."""

    row: int
    column: int
    staged: float
    expected: float

    def __str__(self) -> str:
        return (
            f"element ({self.row}, {self.column}) of the staged product is {self.staged:.10g}, "
            f"and NumPy's is {self.expected:.10g}"
        )


@dataclass(frozen=True, slots=True)
class Verification:
    mismatch: Mismatch | None
    fill_bytes: int


def verify(
    design: Design, pipelines: Sequence[Pipeline], expected: Array, advance: Callable[[int], None]
) -> Verification:
    """Check one launch. `advance` is told how many steps each batch did."""
    elements, (m, n, _), k_steps = design.elements, design.block_shape, design.grid[2]
    dtype, k = elements.stored_type, design.stage_shape[1]
    size = max(_BATCH_ELEMENTS // max(m * n, m * k, n * k), 1)
    total, mismatch, zeros = np.zeros((m, n)), None, 0
    for pipeline in pipelines:
        for steps in batches(pipeline.steps, size):
            staged = pipeline.run_and_read(steps, dtype)
            zeros += sum(stages.size - _nonzero(stages) for stages in staged)
            with np.errstate(all="ignore"):  # Bytes that no copy wrote are NaNs.
                left, right = elements.values(staged[0]), elements.values(staged[1].mT).mT
                products = np.matmul(left.astype(np.float32), right.astype(np.float32))
                for block in range(steps.start // k_steps, steps[-1] // k_steps + 1):
                    start, stop = block * k_steps - steps.start, (block + 1) * k_steps - steps.start
                    total += products[max(start, 0) : stop].sum(axis=0)
                    if stop <= len(steps):
                        mismatch = mismatch or _compare(design, block, total, expected)
                        total.fill(0)
            advance(len(steps))
    return Verification(mismatch, zeros * dtype.itemsize)


def _nonzero(stages: Array) -> int:
    return int(np.count_nonzero(stages.view(f"u{stages.itemsize}")))


def _compare(design: Design, block: int, total: Array, expected: Array) -> Mismatch | None:
    """Rows and columns outside the problem must come out zero."""
    (m, n), (down, across) = total.shape, divmod(block, design.grid[1])
    columns = np.arange(across * n, (across + 1) * n)
    if design.right.window:
        columns = design.right.unpadded(columns)
    is_real = (columns >= 0) & (columns < expected.shape[1])
    rows = expected[down * m : (down + 1) * m]
    wanted = np.zeros_like(total)
    wanted[: len(rows), is_real] = rows[:, columns[is_real]]
    if np.array_equal(total, wanted):
        return None
    row, column = np.argwhere(total != wanted)[0].tolist()
    found = float(total[row, column]), float(wanted[row, column])
    return Mismatch(down * m + row, across * n + column, *found)
