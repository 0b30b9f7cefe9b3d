"""The whole job: from inputs and devices to a report on every kernel."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from gputool_core.devices import ARCHITECTURES, Device, find_device
from gputool_core.errors import RuleError
from gputool_core.occupancy.verdict import Verdict
from gputool_core.ptx.parser import parse_ptx
from gputool_core.resources import selection
from gputool_core.resources.assembly import Progress
from gputool_core.resources.from_ptx import Method, measure
from gputool_core.resources.kernel import KernelResources, RegisterSource, RegisterUsage
from gputool_core.resources.ptxas import Ptxas
from gputool_core.resources.report import KernelReport, LaunchRequest, assess


class Question(NamedTuple):
    devices: tuple[Device, ...]  # None at all means each kernel's own target.
    every_architecture: bool  # Also every one that can run the code.
    launch: LaunchRequest
    sms: int | None

    @classmethod
    def on(cls, names: Sequence[str], launch: LaunchRequest, sms: int | None) -> "Question":
        named = [name for name in names if name.lower() != "all"]
        question = cls(tuple(map(find_device, named)), len(named) < len(names), launch, sms)
        counted = named == list(names) != [] and all(each.sm_count for each in question.devices)
        if launch.grid and not sms and not counted:
            raise RuleError(
                "sm-count",
                "--grid needs the number of SMs: name a GPU, as in --arch H100, or give --sms",
            )
        return question

    def devices_among(self, candidates: Iterable[Device]) -> list[Device]:
        return list(
            dict.fromkeys([*self.devices, *(candidates if self.every_architecture else ())])
        )

    def report(self, kernel: KernelResources, device: Device) -> KernelReport:
        if self.sms:
            device = replace(device, sm_count=self.sms, sm_count_source="given")
        return assess(kernel, device, self.launch)


class Answer(NamedTuple):
    reports: list[KernelReport]
    ptxas: Ptxas | None = None  # Given only if it produced some of the figures.
    left_out: tuple[str, ...] = ()

    @property
    def all_launch(self) -> bool:
        return all(report.verdict is not Verdict.FAILS for report in self.reports)


def answer_for_figures(
    question: Question, registers: int, static_smem: int, barriers: int | None
) -> Answer:
    devices = question.devices_among(ARCHITECTURES.values())
    if not devices:
        raise RuleError("device", "the calculator needs a device, as in --arch H100 or --arch all")
    kernel = KernelResources(
        name="kernel",
        source=None,
        arch=devices[0].arch,
        register_usage=RegisterUsage.exactly(registers, RegisterSource.GIVEN),
        static_smem=static_smem,
        barriers=1 if barriers is None else barriers,
    )
    return Answer([question.report(replace(kernel, arch=each.arch), each) for each in devices])


def answer_for_inputs(
    question: Question,
    inputs: Sequence[tuple[str, bytes]],
    patterns: Sequence[str],
    method: Method,
    progress: Progress,
) -> Answer:
    """`inputs` pairs each file's name with its content; `patterns` pick kernels by name."""
    modules = [module for name, content in inputs for module in parse_ptx(content, name)]
    variants = selection.named(selection.kernels_in(modules), patterns)
    able = (d for d in ARCHITECTURES.values() if any(selection.runs_on(v, d) for v in variants))
    if devices := question.devices_among(able):
        choices, left_out = selection.on_devices(variants, devices)
    else:
        choices, left_out = selection.on_own_targets(variants)
    kernels = measure(choices, method, progress)
    # A library repeats a template kernel in every module that uses it; show equal copies once.
    distinct = dict.fromkeys(zip(kernels, (choice.device for choice in choices), strict=True))
    used_ptxas = any(kernel.register_usage.source is RegisterSource.PTXAS for kernel in kernels)
    return Answer(
        [question.report(kernel, device) for kernel, device in distinct],
        method.ptxas if used_ptxas else None,
        tuple(left_out),
    )
