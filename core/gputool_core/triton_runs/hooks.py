"""`emulate_triton`: puts the emulator in the place of Triton's driver and its timers."""

import inspect
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

from gputool_core.devices import Device, find_device
from gputool_core.emulator.launch import with_sms
from gputool_core.emulator.run import DEFAULT_TIMEOUT
from gputool_core.errors import RuleError
from gputool_core.triton_runs.emulation import TritonEmulation, TritonLaunch

DEFAULT_GPU = "H100"
TESTED_VERSION = "3.9"
_INSTALL = "`pip install 'gputool[triton]'` installs Triton " + TESTED_VERSION
_LAUNCHER_PARAMETERS = [
    *("self", "gridX", "gridY", "gridZ", "stream", "function", "kernel_metadata"),
    *("launch_metadata", "launch_enter_hook", "launch_exit_hook", "args"),
]


@contextmanager
def emulate_triton(
    arch: str | Device = DEFAULT_GPU,
    *,
    races: bool = True,
    seed: int = 0,
    timeout: float | None = DEFAULT_TIMEOUT,
    on_launch: Callable[[TritonLaunch], None] | None = None,
) -> Iterator[TritonEmulation]:
    """Within the block, Triton compiles for `arch`, and every launch runs in the emulator.

    A launch with an error raises KernelError, and one that cannot be finished UnsupportedError.
    `races`, `seed` and `timeout` are `run_kernel`'s. `on_launch` is called after each launch.

    Raises:
        RuleError: Triton is missing, has other hooks, or is set to interpret.
    """
    device = with_sms(find_device(arch) if isinstance(arch, str) else arch)
    emulation = TritonEmulation(device, races, seed, timeout, on_launch)
    driver = _driver(emulation)
    import triton.testing

    with (
        patch.object(triton.runtime.driver, "_active", driver),
        patch.object(triton.runtime.Autotuner, "run", _autotune(emulation)),
        patch.multiple(triton.testing, do_bench=_untimed, do_bench_cudagraph=_untimed),
    ):
        yield emulation


def _driver(emulation: TritonEmulation) -> object:
    try:
        import triton
    except ImportError as error:
        raise RuleError("triton", f"Triton cannot be imported ({error}); {_INSTALL}") from error
    try:
        from triton.backends.nvidia.driver import CudaLauncher

        from gputool_core.triton_runs.driver import EmulatedDriver

        is_known = list(inspect.signature(CudaLauncher.__call__).parameters) == _LAUNCHER_PARAMETERS
    except ImportError:
        is_known = False
    if not is_known:
        problem = f"Triton {triton.__version__} launches kernels through hooks that gputool lacks"
        raise RuleError("triton", f"{problem}; {_INSTALL}")
    if triton.knobs.runtime.interpret:
        raise RuleError("triton", "TRITON_INTERPRET is set, so nothing would be compiled; unset it")
    return EmulatedDriver(emulation)


def _autotune(emulation: TritonEmulation) -> Callable[..., Any]:
    """Run each configuration once, and choose the first that fits.

    The choice stays out of the tuner's own caches, in memory and on disk, which a GPU would use.
    """
    from triton.runtime import Autotuner

    original, choices = Autotuner.run, defaultdict[Any, dict[Any, Any]](dict)

    def run_once(call: Callable[[], object], quantiles: Sequence[float]) -> list[float]:
        with patch.object(emulation, "is_autotuning", True):
            call()
        return [1.0] * len(quantiles)

    def run(tuner: Any, *args: Any, **keywords: Any) -> Any:
        with patch.multiple(tuner, cache=choices[tuner], cache_results=False, do_bench=run_once):
            return original(tuner, *args, **keywords)

    return run


def _untimed(
    call: Callable[[], object], *_: object, quantiles: Sequence[float] | None = None, **__: object
) -> float | list[float]:
    """The emulator's time says nothing of a GPU's, so a benchmark runs once and gives NaN."""
    call()
    return [math.nan] * len(quantiles) if quantiles and len(quantiles) > 1 else math.nan
