"""Computes each kernel's occupancy on each device, and applies the gates."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from gputool_core.checks import CheckResult, Location, Status
from gputool_core.devices import Device
from gputool_core.errors import GputoolError, RuleError, option
from gputool_core.inputs.files import Input
from gputool_core.inputs.image_choice import runs_on
from gputool_core.names import listed, short_name
from gputool_core.occupancy.obstacles import LaunchStatus
from gputool_core.occupancy_check import gates, tuning
from gputool_core.occupancy_check.gates import Gate, failed, undecided
from gputool_core.occupancy_check.request import OccupancyRequest
from gputool_core.occupancy_check.result import OccupancyResult
from gputool_core.progress import Progress, no_progress
from gputool_core.resources import selection
from gputool_core.resources.collector import collector_paused
from gputool_core.resources.errors import NoKernelError, TargetError
from gputool_core.resources.find_kernels import find_kernels
from gputool_core.resources.from_ptx import RegisterOptions, collect_resources
from gputool_core.resources.kernel import KernelResources, RegisterSource, RegisterUsage
from gputool_core.resources.kernel_occupancy import KernelOccupancy
from gputool_core.resources.variant import Variant

if TYPE_CHECKING:
    from gputool_core.resources.build_log import BuildLog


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

    Raises InputError for an input that cannot be read, and UnknownKernelError for a pattern that
    matches nothing.
    """
    found = find_kernels(inputs, [d.arch for d in request.devices], options.method != "auto")
    log_checks = [*_check_log(request, found.log)] if found.log else []
    if not any(check.failed for check in log_checks):  # A failed build may lack any kernel.
        selection.require_matches(found.variants, [*request.patterns, *request.launches])
    variants = [variant for variant in found.variants if request.selects(variant.name)]
    if not variants and not log_checks:
        raise NoKernelError(f"no kernel is left to judge; check the inputs and {option('exclude')}")
    devices = [
        device
        for device in request.devices
        if device in request.named_devices or any(runs_on(v, device.arch) for v in variants)
    ]
    if request.devices:
        chosen = selection.on_devices(variants, devices)
    else:
        chosen = selection.on_own_targets(variants)
    kernels = collect_resources(chosen.choices, options, progress)
    # A library repeats a template kernel in every module that uses it; show equal copies once.
    distinct = {
        (kernel, choice.device, choice.variant.metadata): choice
        for kernel, choice in zip(kernels, chosen.choices, strict=True)
    }
    rows = [request.occupancy_of(*row) for row in distinct]

    comparison = None
    if request.baseline and (rows or chosen.unrunnable):
        from gputool_core.occupancy_check.comparison import against_baseline

        rows, comparison = against_baseline(
            request.baseline, rows, chosen.unrunnable, request.asks_about
        )
    unread = [*map(str, found.unread)]
    if chosen.unmodelled:
        targets = selection.targets_of(chosen.unmodelled)
        unread.append(f"code for {targets} is not modelled; give {option('arch')}")
    # Where a build has a file or a fatbin for each architecture, another may have the kernel.
    runnable = {(choice.variant.name, choice.device) for choice in chosen.choices}
    unrunnable = [c for c in chosen.unrunnable if (c.variant.name, c.device) not in runnable]
    checks = [*log_checks, *_check_rows(request, rows)]
    checks += comparison.checks() if comparison else ()
    checks += _check_unrunnable([c for c in unrunnable if c.device in request.named_devices])
    if not rows and not checks:
        raise TargetError(f"no device that gputool models runs {selection.targets_of(variants)}")
    if request.is_gated:
        checks += [CheckResult(Gate.LAUNCH, Status.UNDECIDED, text) for text in unread]
    left_out = [*(f"{text}." for text in unread), *selection.unrunnable_sentences(unrunnable)]
    used = {k.toolchain.version for k in kernels if k.register_usage.source is RegisterSource.PTXAS}
    ptxas = next((p for p in options.finder.identified.values() if p.version in used), None)
    if request.wants_places:  # A review tool shows no result that lacks a place.
        checks = [
            c if c.locations else replace(c, locations=(Location(inputs[0].name),)) for c in checks
        ]
    result = OccupancyResult(request, rows, [*dict.fromkeys(checks)], ptxas, left_out, comparison)
    return _explained(result, dict(zip(rows, distinct.values(), strict=True)), options)


def _explained(
    result: OccupancyResult,
    chosen: dict[KernelOccupancy, selection.Choice],
    options: RegisterOptions,
) -> OccupancyResult:
    """Add what takes further runs of ptxas or nvdisasm: tried advice, sweeps of caps, and lines."""
    request = result.request
    if request.wants_advice or not request.baseline:  # A comparison's page shows no advice.
        tuning.try_caps(chosen, options, also_tighter=request.wants_advice or len(chosen) == 1)
    if request.sweeps_caps:
        if len(chosen) > tuning.MOST_KERNELS_TRIED:
            most = f"up to {tuning.MOST_KERNELS_TRIED} kernels, and here are {len(chosen):,}"
            raise RuleError(
                "sweep", f"caps are swept for {most}; choose some with {option('kernel')}"
            )
        sweeps = {row: tuning.sweep_caps(row, choice, options) for row, choice in chosen.items()}
        result = replace(result, cap_sweeps=sweeps)
    if request.wants_lines or request.wants_places:
        from gputool_core.occupancy_check.lines import HOW_TO_GET_LINES, lines_of, with_places

        if request.wants_places:
            result = replace(result, checks=[*with_places(result.checks, chosen, options)])
        if request.wants_lines and chosen:
            if not (lines := lines_of(chosen, options)):
                raise GputoolError(f"the code has no line information; {HOW_TO_GET_LINES}")
            result = replace(result, lines={row: found.lines for row, found in lines.items()})
            if names := dict.fromkeys(short_name(r.kernel.name) for r in chosen if r not in lines):
                said = f"No line information for {listed([*names])}: {HOW_TO_GET_LINES}."
                result = replace(result, left_out=[*result.left_out, said])
    return result


def _check_rows(
    request: OccupancyRequest, rows: Sequence[KernelOccupancy]
) -> Iterator[CheckResult]:
    for row in rows:
        if row.status is LaunchStatus.FAILS:
            yield failed(row, Gate.LAUNCH, str(row.failure))
        elif row.status is LaunchStatus.UNCERTAIN and row.kernel.register_usage.is_exact:
            yield undecided(row, Gate.LAUNCH, str(row.failure))
        elif row.status is LaunchStatus.UNCERTAIN:
            doubt = gates.registers_doubt(row.kernel)
            yield undecided(row, Gate.LAUNCH, f"it may not launch, and {doubt}")
        yield from request.limits.check(row)


def _check_unrunnable(unrunnable: Sequence[selection.Choice]) -> Iterator[CheckResult]:
    variants: dict[tuple[str, Device], list[Variant]] = defaultdict(list)
    for variant, device in unrunnable:
        variants[variant.name, device].append(variant)
    fix = f"or leave it out with {option('exclude')}"
    for (name, device), found in variants.items():
        message = f"{selection.cannot_run(device, found)}, {fix}"
        yield CheckResult(Gate.LAUNCH, Status.FAILED, message, subject=name, device=device.name)


def _check_log(request: OccupancyRequest, log: "BuildLog") -> Iterator[CheckResult]:
    for source, line, message, kernel in log.errors:
        place = (Location(source, line),)
        text = f"the build failed: {message}"
        yield CheckResult(Gate.BUILD, Status.FAILED, text, subject=kernel, locations=place)
    for name, frame in log.other_spills.items():
        # It may be a kernel or a callee, so only an exclusion by name sets it aside.
        if request.limits.no_spills and request.selects(name):
            message = gates.spills_message(frame.spill_stores, frame.spill_loads)
            yield CheckResult(Gate.NO_SPILLS, Status.FAILED, message, subject=name)
        elif (request.is_gated or not log.variants) and not request.excludes(name):
            message = "the log says only that it spills: build with `-Xptxas -v` for its figures"
            yield CheckResult(Gate.LAUNCH, Status.UNDECIDED, message, subject=name)
