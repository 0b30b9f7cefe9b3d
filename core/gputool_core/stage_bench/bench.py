"""Runs designs: each is timed, and then verified through the same loop."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from gputool_core.checks import CheckResult, Status
from gputool_core.errors import option
from gputool_core.progress import Progress, no_progress
from gputool_core.quantities import counted
from gputool_core.stage_bench.design import Design, product_type
from gputool_core.stage_bench.elements import Array
from gputool_core.stage_bench.planning import Candidates
from gputool_core.stage_bench.reference import Advance, reference_product
from gputool_core.stage_bench.runner import pipelines
from gputool_core.stage_bench.timing import Timing, measure
from gputool_core.stage_bench.verify import Mismatch, verify
from gputool_core.stage_bench.workloads import Convolution, Workload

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
    left_out: dict[str, str]  # Variants, and why they could not be tried.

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
    choices: Sequence[Candidates], threads: int = 1, seed: int = 0, progress: Progress = no_progress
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


def operands_for(design: Design, seed: int) -> list[Array]:
    rng = np.random.default_rng(seed)
    return [design.elements.random(operand, rng) for operand in design.workload.operands]


def _compare(
    candidates: Candidates, threads: int, seed: int, weighted: Callable[[float], Advance]
) -> WorkloadResult:
    first = candidates.designs[0]
    workload, tensors = first.workload, operands_for(first, seed)
    left, right = (
        first.elements.values(tensor)[..., : operand.shape[-1]]
        for tensor, operand in zip(tensors, workload.operands, strict=True)
    )
    expected = reference_product(
        workload, left, right, product_type(workload), weighted(_REFERENCE_WEIGHT)
    )
    parts = list(_launch_operands(workload, tensors, expected))
    size = sum(tensor.nbytes for tensor in tensors)
    runs = [_run(design, parts, size, threads, weighted) for design in candidates.designs]
    return WorkloadResult(runs, {name: str(error) for name, error in candidates.left_out.items()})


def _launch_operands(
    workload: Workload, tensors: list[Array], expected: Array
) -> Iterator[tuple[list[Array], Array]]:
    """Each launch's tensors, and its rows of the whole problem's product."""
    if not (isinstance(workload, Convolution) and workload.phases):
        yield tensors, expected
        return
    gradient, filters = tensors
    by_pixel = expected.reshape(workload.images)
    for phase, _ in workload.phases:
        taps = np.ascontiguousarray(filters[:, *phase.taps])
        yield [gradient, taps], by_pixel[:, *phase.pixels].reshape(-1, expected.shape[1])


def _run(
    design: Design,
    parts: list[tuple[list[Array], Array]],
    operand_bytes: int,
    threads: int,
    weighted: Callable[[float], Advance],
) -> Run:
    tensors, products = zip(*parts, strict=True)
    workers = list(map(partial(pipelines, threads=threads), design.launches, tensors))
    timing = measure(design, workers, operand_bytes, weighted(_TIMING_WEIGHT))
    check = partial(verify, advance=weighted(1 / design.steps))
    results = list(map(check, design.launches, workers, products))
    mismatch = next((result.mismatch for result in results if result.mismatch), None)
    fill_bytes = sum(result.fill_bytes for result in results)
    return Run(design, mismatch, fill_bytes, timing, max(map(len, workers)))
