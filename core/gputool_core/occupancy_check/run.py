"""Computes each kernel's occupancy on each device, and applies the gates."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from gputool_core.checks import CheckResult, Status
from gputool_core.errors import RuleError, option
from gputool_core.inputs.files import Input
from gputool_core.inputs.image_choice import runs_on
from gputool_core.occupancy.obstacles import LaunchStatus
from gputool_core.occupancy_check.gates import Gate, failed, registers_doubt, undecided
from gputool_core.occupancy_check.request import OccupancyRequest
from gputool_core.occupancy_check.result import OccupancyResult
from gputool_core.progress import Progress, no_progress
from gputool_core.resources import selection
from gputool_core.resources.collector import collector_paused
from gputool_core.resources.find_kernels import find_kernels
from gputool_core.resources.from_ptx import RegisterOptions, collect_resources
from gputool_core.resources.kernel import KernelResources, RegisterSource, RegisterUsage
from gputool_core.resources.kernel_occupancy import KernelOccupancy


def run_calculator(
    request: OccupancyRequest, registers: int, static_smem: int, barriers: int
) -> OccupancyResult:
    """Return the occupancy of a kernel with these figures. Raises RuleError with no device."""
    if not request.devices:
        raise RuleError("device", f"the calculator needs a device, as in {option('arch', 'H100')}")
    kernel = KernelResources(
        name="kernel",
        source=None,
        arch=request.devices[0].arch,
        register_usage=RegisterUsage.exactly(registers, RegisterSource.GIVEN),
        static_smem=static_smem,
        barriers=barriers,
    )
    rows = [request.occupancy_of(replace(kernel, arch=d.arch), d) for d in request.devices]
    return OccupancyResult(request, rows, list(_check_rows(request, rows)))


@collector_paused()
def run(
    request: OccupancyRequest,
    inputs: Sequence[Input],
    options: RegisterOptions,
    progress: Progress = no_progress,
) -> OccupancyResult:
    """Return the occupancy of the inputs' kernels, and the checks that they did not pass.

    Raises InputError for an input that cannot be read, UnknownKernelError for a pattern that
    matches nothing, and TargetError for a device that can run none of the code.
    """
    found = find_kernels(inputs, [d.arch for d in request.devices], options.method != "auto")
    selection.named(found.variants, [*request.launches])
    variants = selection.named(found.variants, request.patterns)
    devices = [
        device
        for device in request.devices
        if device in request.named_devices or any(runs_on(v, device.arch) for v in variants)
    ]
    chosen = (
        selection.on_devices(variants, devices) if devices else selection.on_own_targets(variants)
    )
    kernels = collect_resources(chosen.choices, options, progress)
    # A library repeats a template kernel in every module that uses it; show equal copies once.
    distinct = dict.fromkeys(
        (kernel, choice.device, choice.variant.metadata)
        for kernel, choice in zip(kernels, chosen.choices, strict=True)
    )
    rows = [request.occupancy_of(*row) for row in distinct]

    comparison = None
    if request.baseline:
        from gputool_core.occupancy_check.comparison import against_baseline

        rows, comparison = against_baseline(
            request.baseline, rows, chosen.unrunnable, request.asks_about
        )
    unread = [*map(str, found.unread)]
    if chosen.unmodelled:
        targets = selection.targets_of(chosen.unmodelled)
        unread.append(f"code for {targets} is not modelled; give {option('arch')}")
    checks = [*_check_rows(request, rows), *(comparison.checks() if comparison else ())]
    if request.is_gated:
        checks += [CheckResult(Gate.LAUNCH, Status.UNDECIDED, text) for text in unread]
    left_out = [
        *(f"{text}." for text in unread),
        *selection.unrunnable_sentences(chosen.unrunnable),
    ]
    used_ptxas = any(kernel.register_usage.source is RegisterSource.PTXAS for kernel in kernels)
    ptxas = options.ptxas if used_ptxas else None
    return OccupancyResult(request, rows, [*dict.fromkeys(checks)], ptxas, left_out, comparison)


def _check_rows(
    request: OccupancyRequest, rows: Sequence[KernelOccupancy]
) -> Iterator[CheckResult]:
    for row in rows:
        if row.status is LaunchStatus.FAILS:
            yield failed(row, Gate.LAUNCH, str(row.failure))
        elif row.status is LaunchStatus.UNCERTAIN:
            yield undecided(
                row, Gate.LAUNCH, f"it may not launch, and {registers_doubt(row.kernel)}"
            )
        yield from request.limits.check(row)
