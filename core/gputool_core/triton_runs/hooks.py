"""`emulate_triton`: puts the emulator behind Triton's driver and torch's `cuda` device."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from gputool_core.devices import Device, find_device
from gputool_core.emulator import Finding
from gputool_core.emulator.launch import with_sms
from gputool_core.emulator.run import DEFAULT_TIMEOUT
from gputool_core.errors import RuleError
from gputool_core.triton_runs.autotuning import replace_timers
from gputool_core.triton_runs.emulation import (
    Autotune,
    Note,
    TritonEmulation,
    TritonLaunch,
    running,
)
from gputool_core.triton_runs.patches import Patches

DEFAULT_GPU = "H100"
# Triton's driver hooks are private, and most releases change them.
TRITON_RELEASES = ("3.6", "3.7", "3.8", "3.9")

_INSTALL = "`pip install 'gputool[triton]'` installs one that it knows"


@contextmanager
def emulate_triton(
    arch: str | Device = DEFAULT_GPU,
    *,
    races: bool = True,
    seed: int = 0,
    timeout: float | None = DEFAULT_TIMEOUT,
    autotune: str = Autotune.ALL,
    on_launch: Callable[[TritonLaunch], None] | None = None,
) -> Iterator[TritonEmulation]:
    """Within the block, `cuda` is the GPU `arch`, and every Triton launch runs in the emulator.

    A launch with an error raises KernelError, and one that cannot be finished UnsupportedError.
    `races`, `seed` and `timeout` are `run_kernel`'s. `autotune` is `all` to check every
    configuration of an autotuned kernel, or `first`. `on_launch` is called after each launch.

    Raises:
        RuleError: Triton is missing, is of another release, or is set to interpret.
    """
    if autotune not in tuple(Autotune):
        raise RuleError("autotune", f"autotune is {autotune!r}; use 'all' or 'first'")
    emulation = TritonEmulation(gpu_for(arch), races, seed, timeout, on_launch, Autotune(autotune))
    check_triton()
    with emulating(emulation):
        yield emulation


def gpu_for(arch: str | Device) -> Device:
    return with_sms(find_device(arch) if isinstance(arch, str) else arch)


def check_triton() -> None:
    """Import Triton, and raise RuleError unless its launches can be emulated."""
    try:
        import triton
    except ImportError as error:
        raise RuleError("triton", f"Triton cannot be imported ({error}); {_INSTALL}") from error
    if ".".join(triton.__version__.split(".")[:2]) not in TRITON_RELEASES:
        known = f"Triton {TRITON_RELEASES[0]} to {TRITON_RELEASES[-1]}"
        raise RuleError("triton", f"gputool needs {known}, not {triton.__version__}; {_INSTALL}")
    if triton.knobs.runtime.interpret:
        raise RuleError("triton", "TRITON_INTERPRET is set, so nothing would be compiled; unset it")


@contextmanager
def emulating(emulation: TritonEmulation) -> Iterator[None]:
    """Send launches to `emulation`. Triton and torch are changed as they are imported."""
    with Patches() as patches:
        running.append(emulation)
        patches.callback(running.remove, emulation)
        if len(running) == 1:
            patches.after_import("triton", _patch_triton)
            patches.after_import("torch", _patch_torch)
        else:
            patches.replace(emulation, record=_also_to(running[-2], emulation.record))
        yield


def _also_to(outer: TritonEmulation, record: Callable[..., None]) -> Callable[..., None]:
    """A block within a run is the program's own check: its errors are the program's to expect."""

    def record_in_both(event: TritonLaunch | Finding | Note) -> None:
        record(event)
        if isinstance(event, TritonLaunch) and not event.result.findings:
            outer.record(event)

    return record_in_both


def _patch_triton(patches: Patches) -> None:
    check_triton()
    from gputool_core.triton_runs.driver import replace_driver

    replace_driver(patches)
    replace_timers(patches)


def _patch_torch(patches: Patches) -> None:
    from gputool_core.triton_runs.torch_cuda import replace_cuda

    replace_cuda(patches)
