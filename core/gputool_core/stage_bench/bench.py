"""Runs designs: each is timed, and then verified through the same loop."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gputool_core.checks import CheckResult, Status
from gputool_core.errors import option
from gputool_core.quantities import counted
from gputool_core.stage.dtypes import element_type
from gputool_core.stage_bench.design import Design, product_type
from gputool_core.stage_bench.planning import Candidates
from gputool_core.stage_bench.reference import Advance, reference_product
from gputool_core.stage_bench.runner import pipelines
from gputool_core.stage_bench.timing import Timing, measure
from gputool_core.stage_bench.verify import Mismatch, random_operand, verify

_TIMING_WEIGHT, _REFERENCE_WEIGHT = 0.1, 0.5  # Rough costs, where a verification's is 1.
_PROGRESS_STEPS = 10_000


@dataclass(frozen=True, slots=True)
class Run:
    design: Design
    mismatch: Mismatch | None
    fill_bytes: int
    timing: Timing
    threads: int

    @property
    def verified(self) -> bool:
        return self.mismatch is None

    @property
    def bytes_per_second(self) -> float:
        return self.design.total_bytes / self.timing.seconds

    @property
    def copy_ratio(self) -> float:
        return self.timing.copy_seconds / self.timing.seconds


@dataclass(frozen=True, slots=True)
class WorkloadResult:
    """The runs of one workload."""

    runs: list[Run]
    left_out: dict[str, str]  # Swizzles, and why they could not be tried.

    @property
    def recommended(self) -> Run:
        return best_of(self.runs)

    def checks(self, max_conflicts: int | None) -> Iterator[CheckResult]:
        """A failure for each wrong product, and for a recommended design with more conflicts."""
        for run in self.runs:
            if run.mismatch:
                yield CheckResult(
                    "verify", Status.FAILED, str(run.mismatch), subject=str(run.design)
                )
        design = self.recommended.design
        if max_conflicts is not None and design.worst_tile.cost.conflicts > max_conflicts:
            message = (
                f"{design.worst_tile}: {counted(design.worst_tile.cost.conflicts, 'conflict')}, "
                f"and {option('max_conflicts')} allows {max_conflicts}"
            )
            yield CheckResult("max-conflicts", Status.FAILED, message, subject=str(design))


def best_of(runs: Sequence[Run]) -> Run:
    return min(runs, key=lambda run: (not run.verified, run.design.score))


def run_bench(
    choices: Sequence[Candidates],
    threads: int = 1,
    seed: int = 0,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> list[WorkloadResult]:
    work = sum(_REFERENCE_WEIGHT + len(c.designs) * (1 + _TIMING_WEIGHT) for c in choices)
    done = 0.0

    def weighted(weight: float) -> Advance:
        def advance(share: float) -> None:
            nonlocal done
            done += weight * share
            progress(round(done / work * _PROGRESS_STEPS), _PROGRESS_STEPS)

        return advance

    return [_compare(choice, threads, seed, weighted) for choice in choices]


def operands_for(design: Design, seed: int) -> list[NDArray[Any]]:
    rng, dtype = np.random.default_rng(seed), element_type(design.dtype)
    return [random_operand(operand, dtype, rng) for operand in design.workload.operands]


def _compare(
    choice: Candidates, threads: int, seed: int, weighted: Callable[[float], Advance]
) -> WorkloadResult:
    workload, tensors = choice.designs[0].workload, operands_for(choice.designs[0], seed)
    size = sum(tensor.nbytes for tensor in tensors)
    pairs = zip(tensors, workload.operands, strict=True)
    left, right = (tensor[..., : operand.shape[-1]] for tensor, operand in pairs)
    expected = reference_product(
        workload, left, right, product_type(workload), weighted(_REFERENCE_WEIGHT)
    )
    runs = []
    for design in choice.designs:
        workers = pipelines(design, tensors, threads)
        timing = measure(design, workers, size, weighted(_TIMING_WEIGHT))
        verdict = verify(design, workers, expected, weighted(1))
        runs.append(Run(design, verdict.mismatch, verdict.fill_bytes, timing, len(workers)))
    return WorkloadResult(runs, {name: str(error) for name, error in choice.left_out.items()})
