"""Autotuning and benchmarks, with no timing: the emulator's speed says nothing of a GPU's."""

import math
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from enum import Enum, auto
from typing import Any
from unittest.mock import patch
from weakref import WeakKeyDictionary

from gputool_core.triton_runs.emulation import Autotune, TritonEmulation, current
from gputool_core.triton_runs.patches import Patches

_NOTES = {
    Autotune.ALL: "Autotuning ran each configuration once, and chose the first that fits. "
    "That choice tells nothing about speed.",
    Autotune.FIRST: "Of each autotuned kernel, only the first configuration that fits was checked.",
}


class Trial(Enum):
    """How the configuration that is being tried is launched."""

    CHECKED = auto()
    DRY = auto()  # It is only compiled and loaded, to learn whether it fits.


trial: ContextVar[Trial | None] = ContextVar("trial", default=None)


def try_configuration(launch: Callable[[], object]) -> None:
    """Stands in for timing one configuration. The caller raises if that does not fit."""
    emulation = current()
    emulation.note(_NOTES[emulation.autotune])
    token = trial.set(Trial.CHECKED if emulation.autotune is Autotune.ALL else Trial.DRY)
    try:
        launch()
    finally:
        trial.reset(token)


def untimed(
    call: Callable[[], object], *_: object, quantiles: Sequence[float] | None = None, **__: object
) -> float | list[float]:
    """A benchmark runs once, and gives NaN."""
    call()
    return [math.nan] * len(quantiles) if quantiles and len(quantiles) > 1 else math.nan


def replace_timers(patches: Patches) -> None:
    """Every configuration that fits takes the same time, so the first of them is chosen."""
    import triton.testing
    from triton.runtime import Autotuner

    real_run, real_bench = Autotuner.run, Autotuner._bench
    choices = WeakKeyDictionary[TritonEmulation, dict[Any, dict[Any, Any]]]()
    settled = WeakKeyDictionary[Any, object]()  # The arguments for which a tuner has its choice.

    def run(tuner: Any, *args: Any, **keywords: Any) -> Any:
        # The choice stays out of the tuner's own caches, in memory and on disk, which a GPU uses.
        cache = choices.setdefault(current(), {}).setdefault(tuner, {})
        with patch.multiple(tuner, cache=cache, cache_results=False):
            return real_run(tuner, *args, **keywords)

    # Libraries' own tuners replace `run`, and still call this.
    def bench(tuner: Any, *args: Any, **keywords: Any) -> Any:
        if current().autotune is Autotune.FIRST and settled.get(tuner) is tuner.nargs:
            return [math.inf] * 3

        def same_time(launch: Callable[[], object], quantiles: Sequence[float]) -> list[float]:
            try_configuration(launch)
            settled[tuner] = tuner.nargs
            return [1.0] * len(quantiles)

        with patch.dict(vars(tuner), do_bench=same_time):
            return real_bench(tuner, *args, **keywords)

    patches.replace(Autotuner, run=run, _bench=bench)
    timers = [name for name in vars(triton.testing) if name.startswith("do_bench")]
    patches.replace(triton.testing, **dict.fromkeys(timers, untimed))
