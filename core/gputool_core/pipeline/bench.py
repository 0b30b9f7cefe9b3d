"""Runs designs: each is timed, and then verified through the same loop."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gputool_core.pipeline.design import Design, product_type
from gputool_core.pipeline.planning import Choice
from gputool_core.pipeline.reference import Advance, reference_product
from gputool_core.pipeline.staging import pipelines
from gputool_core.pipeline.timing import Timing, measure
from gputool_core.pipeline.verify import Mismatch, random_operand, verify
from gputool_core.stage.dtypes import element_type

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
class Comparison:
    """The runs of one workload."""

    runs: list[Run]
    left_out: dict[str, str]  # Swizzles, and why they could not be tried.

    @property
    def recommended(self) -> Run:
        return best_of(self.runs)


def best_of(runs: Sequence[Run]) -> Run:
    return min(runs, key=lambda run: (not run.verified, run.design.merit))


def run_bench(
    choices: Sequence[Choice],
    threads: int = 1,
    seed: int = 0,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> list[Comparison]:
    work = sum(_REFERENCE_WEIGHT + len(each.designs) * (1 + _TIMING_WEIGHT) for each in choices)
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
    choice: Choice, threads: int, seed: int, weighted: Callable[[float], Advance]
) -> Comparison:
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
    return Comparison(runs, {name: str(error) for name, error in choice.left_out.items()})
