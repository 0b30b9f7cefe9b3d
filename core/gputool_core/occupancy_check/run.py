"""The whole job: from inputs and devices to a report on every kernel, and the gates' word."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

from gputool_core.devices import ARCHITECTURES, Device, find_device
from gputool_core.errors import RuleError
from gputool_core.inputs.files import Input
from gputool_core.inputs.image_choice import runs_on
from gputool_core.names import Patterns
from gputool_core.occupancy.obstacles import Verdict
from gputool_core.occupancy_check.gates import Gate, Objection
from gputool_core.occupancy_check.limits import Limits
from gputool_core.resources import selection
from gputool_core.resources.collector import collector_paused
from gputool_core.resources.find_kernels import find_kernels
from gputool_core.resources.from_ptx import Method, measure
from gputool_core.resources.kernel import KernelResources, RegisterSource, RegisterUsage
from gputool_core.resources.kernel_occupancy import BlockSource, KernelOccupancy
from gputool_core.resources.launches import LaunchRequest, NamedLaunch
from gputool_core.resources.ptxas.program import Ptxas
from gputool_core.resources.variant import LaunchMetadata

if TYPE_CHECKING:
    from gputool_core.occupancy_check.baseline import Baseline
    from gputool_core.occupancy_check.comparison import Comparison

EVERY_ARCHITECTURE = "all"


@dataclass(frozen=True)
class Question:
    device_names: Sequence[str] = ()  # None at all means each kernel's own target.
    sms: int | None = None
    patterns: Sequence[str] = ()  # Of the kernels wanted.
    launch: LaunchRequest = LaunchRequest()
    launches: Sequence[NamedLaunch] = ()
    limits: Limits = Limits()
    baseline: Baseline | None = None

    def __post_init__(self) -> None:
        counted = self.devices and all(device.sm_count for device in self.devices)
        if self.launch.grid and not (self.sms or counted):
            raise RuleError(
                "sm-count",
                "--grid needs the number of SMs: name a GPU, as in --arch H100, or give --sms",
            )

    @property
    def asked_devices(self) -> Sequence[str]:
        return self.device_names or (self.baseline.devices if self.baseline else ())

    @cached_property
    def named_devices(self) -> list[Device]:
        return [
            find_device(name) for name in self.asked_devices if name.lower() != EVERY_ARCHITECTURE
        ]

    @cached_property
    def devices(self) -> list[Device]:
        wants_all = EVERY_ARCHITECTURE in map(str.lower, self.asked_devices)
        return list(
            dict.fromkeys([*self.named_devices, *(ARCHITECTURES.values() if wants_all else ())])
        )

    @cached_property
    def launch_patterns(self) -> Patterns:
        return Patterns(each.pattern for each in self.launches)

    @cached_property
    def _first_launch_of(self) -> dict[str, int]:
        return {each.pattern: place for place, each in reversed(list(enumerate(self.launches)))}

    def report(
        self, kernel: KernelResources, device: Device, metadata: LaunchMetadata | None
    ) -> KernelOccupancy:
        """A launch file overrides the options, and those override a framework's metadata."""
        request = self.launch
        if matching := self.launch_patterns.matching(kernel.name):
            first = min(self._first_launch_of[pattern] for pattern in matching)
            request = request.overridden_by(self.launches[first].request)
        block_from = BlockSource.GIVEN if request.block else BlockSource.METADATA
        if metadata:
            # With warp specialisation the kernel demands more threads than the metadata counts.
            agrees = (
                kernel.bounds.reqntid is None or kernel.bounds.max_threads == metadata.block_size
            )
            block = (metadata.block_size,) if agrees else None
            request = LaunchRequest(block, metadata.dynamic_smem).overridden_by(request)
        if self.sms:
            device = replace(device, sm_count=self.sms, sm_count_source="given")
        return KernelOccupancy(kernel, device, request, block_from)


@dataclass(frozen=True)
class Answer:
    question: Question
    reports: list[KernelOccupancy]
    ptxas: Ptxas | None = None  # Given only if it produced some of the figures.
    left_out: Sequence[str] = ()  # Sentences about kernels that have no report.
    unread: Sequence[str] = ()  # Those of them that leave a gate undecided.
    comparison: Comparison | None = None

    @property
    def is_gated(self) -> bool:
        return self.question.limits != Limits() or self.comparison is not None

    @cached_property
    def objections(self) -> list[Objection]:
        return list(dict.fromkeys(self._objections()))

    @property
    def failures(self) -> list[Objection]:
        return [each for each in self.objections if each.decided]

    @property
    def undecided(self) -> list[Objection]:
        return [each for each in self.objections if not each.decided]

    def _objections(self) -> Iterator[Objection]:
        for report in self.reports:
            if report.verdict is Verdict.FAILS:
                yield Objection.to(report, Gate.LAUNCH, str(report.failure))
            elif report.verdict is Verdict.UNCERTAIN and self.is_gated:
                message = "the estimate leaves the launch uncertain: count the registers with ptxas"
                yield Objection.to(report, Gate.LAUNCH, message, decided=False)
            yield from self.question.limits.objections(report)
        if self.comparison:
            yield from self.comparison.objections()
        for sentence in self.unread if self.is_gated else ():
            yield Objection(Gate.LAUNCH, None, None, sentence.removesuffix("."), decided=False)


def answer_for_figures(
    question: Question, registers: int, static_smem: int, barriers: int | None
) -> Answer:
    if not question.devices:
        raise RuleError("device", "the calculator needs a device, as in --arch H100 or --arch all")
    kernel = KernelResources(
        name="kernel",
        source=None,
        arch=question.devices[0].arch,
        register_usage=RegisterUsage.exactly(registers, RegisterSource.GIVEN),
        static_smem=static_smem,
        barriers=1 if barriers is None else barriers,
    )
    reports = [question.report(replace(kernel, arch=d.arch), d, None) for d in question.devices]
    return Answer(question, reports)


@collector_paused()
def answer_for_inputs(
    question: Question,
    inputs: Sequence[Input],
    method: Method,
    progress: Callable[[int, int], None],
) -> Answer:
    gpus = [device.arch for device in question.devices]
    found = find_kernels(inputs, gpus, only_ptx=method.name != "auto")
    variants = selection.named(found.variants, question.patterns)
    devices = [
        device
        for device in question.devices
        if device in question.named_devices or any(runs_on(each, device.arch) for each in variants)
    ]
    chosen = (
        selection.on_devices(variants, devices) if devices else selection.on_own_targets(variants)
    )
    kernels = measure(chosen.choices, method, progress)
    # A library repeats a template kernel in every module that uses it; show equal copies once.
    distinct = dict.fromkeys(
        (kernel, choice.device, choice.variant.metadata)
        for kernel, choice in zip(kernels, chosen.choices, strict=True)
    )
    reports = [question.report(*each) for each in distinct]

    comparison = None
    if question.baseline:
        from gputool_core.occupancy_check.comparison import against_baseline

        reports, comparison = against_baseline(
            question.baseline, reports, chosen.stranded, question.patterns
        )
    unread = [f"{each}." for each in found.unread]
    if chosen.unmodelled:
        unread.append(
            f"Code for {selection.targets_of(chosen.unmodelled)} is not modelled; give --arch."
        )
    names = {variant.name for variant in found.variants}
    used = {pattern for name in names for pattern in question.launch_patterns.matching(name)}
    unused = [
        f"No kernel matches the launch for {each.pattern!r}."
        for each in question.launches
        if each.pattern not in used
    ]
    used_ptxas = any(kernel.register_usage.source is RegisterSource.PTXAS for kernel in kernels)
    left_out = [*unread, *selection.stranded_sentences(chosen.stranded), *unused]
    if any(report.block_size_from is BlockSource.BEST for report in reports):
        unread += unused  # A mistyped pattern would leave its kernel judged at the best size.
    return Answer(
        question, reports, method.ptxas if used_ptxas else None, left_out, unread, comparison
    )
