"""The emulator's own speed on this CPU, beside np.copyto. It predicts nothing about a GPU."""

import itertools
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from gputool_core.stage.allocation import PAGE_BYTES, Allocation
from gputool_core.stage_bench.design import Design
from gputool_core.stage_bench.reference import Advance
from gputool_core.stage_bench.runner import Pipeline, batches

_BATCH_BYTES, _BATCH_STEPS = 256 << 20, 1 << 16  # Between two chances for Ctrl-C.
_LEAST_COPY, _MOST_COPY = 1 << 20, 32 << 20
_ROUNDS, _ENOUGH_SECONDS = 9, 0.25


@dataclass(frozen=True, slots=True)
class Timing:
    seconds: float
    copy_seconds: float


def measure(
    design: Design, launches: Sequence[Sequence[Pipeline]], operand_bytes: int, advance: Advance
) -> Timing:
    """The best of a few interleaved rounds, or of one if that takes long."""
    copy = copier(design.total_bytes, operand_bytes)
    launches[0][0].run(launches[0][0].steps[:1])  # Compiles.
    staged: list[float] = []
    copied: list[float] = []
    with ThreadPoolExecutor(max(map(len, launches))) as pool:
        while len(staged) < _ROUNDS and sum(staged) + sum(copied) < _ENOUGH_SECONDS:
            report = advance if not staged else lambda share: None
            staged.append(sum(_seconds(stage_all, design, one, pool, report) for one in launches))
            copied.append(_seconds(copy))
    return Timing(min(staged), min(copied))


def stage_all(
    design: Design, pipelines: Sequence[Pipeline], pool: Executor, advance: Advance
) -> None:
    """Run every step, the first pipeline's on this thread and the others' on the pool."""
    size = min(_BATCH_BYTES // design.step_bytes, _BATCH_STEPS)
    shares = (batches(pipeline.steps, size) for pipeline in pipelines)
    for turn in itertools.zip_longest(*shares):
        (own, steps), *others = [job for job in zip(pipelines, turn, strict=True) if job[1]]
        running = [pool.submit(pipeline.run, batch) for pipeline, batch in others]
        own.run(steps)
        for job in running:
            job.result()
        advance(sum(map(len, filter(None, turn))) / design.steps)


def copier(total_bytes: int, operand_bytes: int, most: int = _MOST_COPY) -> Callable[[], None]:
    """np.copyto of as many bytes, in pieces of the operands' size: it gets the same cache."""
    size = min(max(operand_bytes, _LEAST_COPY), most, total_bytes)
    source, target = (Allocation(size, PAGE_BYTES).raw for _ in range(2))

    def copy() -> None:
        for done in range(0, total_bytes, size):
            np.copyto(target[: total_bytes - done], source[: total_bytes - done])

    return copy


def _seconds(job: Callable[..., None], *arguments: object) -> float:
    start = time.perf_counter()
    job(*arguments)
    return time.perf_counter() - start
