"""Picks, for each device, the variant of each kernel that it would run."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from gputool_core.arch import Arch
from gputool_core.devices import ARCHITECTURES, Device, device_for
from gputool_core.names import listed, matches, short_name, spellings
from gputool_core.ptx.syntax import PtxModule
from gputool_core.resources.errors import NoKernelError, TargetError, UnknownKernelError


class Variant(NamedTuple):
    """One definition of a kernel."""

    name: str
    module: PtxModule

    @property
    def source(self) -> str:
        return self.module.source.name

    @property
    def target(self) -> Arch:
        return self.module.target


class Choice(NamedTuple):
    variant: Variant
    device: Device

    @property
    def arch(self) -> Arch:
        """What the variant is compiled for, to run on the device."""
        return Arch(self.device.arch.number, self.device.arch.suffix or self.variant.target.suffix)


class Selection(NamedTuple):
    choices: list[Choice]
    left_out: list[str]  # Sentences about the kernels that got no choice.


def kernels_in(modules: Sequence[PtxModule]) -> list[Variant]:
    variants = [Variant(name, module) for module in modules for name in module.kernels]
    if not variants:
        sources = ", ".join(dict.fromkeys(module.source.name for module in modules))
        raise NoKernelError(
            "the PTX defines no kernel (.entry); a template kernel must be instantiated", sources
        )
    return variants


def named(variants: Sequence[Variant], patterns: Sequence[str]) -> list[Variant]:
    """The variants that match a pattern; all of them if there is none. Each must match some."""
    names = dict.fromkeys(variant.name for variant in variants)
    wanted = set() if patterns else set(names)
    for pattern in patterns:
        if not (found := [name for name in names if matches(name, [pattern])]):
            raise unknown_kernel(pattern, names)
        wanted.update(found)
    return [variant for variant in variants if variant.name in wanted]


def unknown_kernel(asked_for: str, names: Iterable[str]) -> UnknownKernelError:
    from difflib import SequenceMatcher

    def likeness(name: str) -> float:
        return SequenceMatcher(None, asked_for[:200], spellings(name)[-1][:200]).ratio()

    choices = list(dict.fromkeys(map(short_name, sorted(names, key=likeness, reverse=True))))
    return UnknownKernelError(f"no kernel matches {asked_for!r}; the kernels are {listed(choices)}")


def on_own_targets(variants: Sequence[Variant]) -> Selection:
    """Every variant, each on the device that its target names."""
    devices = {target: device_for(target) for target in {each.target for each in variants}}
    choices = [Choice(each, device) for each in variants if (device := devices[each.target])]
    unknown = _targets(each for each in variants if not devices[each.target])
    if not choices:
        raise TargetError(
            f"{variants[0].source}: the code targets {unknown}, which gputool does not model; "
            "name a GPU that can run it with --arch"
        )
    return Selection(choices, [f"Code for {unknown} is left out: not modelled."] * bool(unknown))


def on_nearest_targets(variants: Sequence[Variant]) -> list[Choice]:
    """Every variant, on its own target or else on the modelled device nearest to it."""

    def nearest(target: Arch) -> Device:
        known = min(ARCHITECTURES.values(), key=lambda each: abs(each.arch.number - target.number))
        return device_for(target) or replace(known, arch=target)

    return [Choice(variant, nearest(variant.target)) for variant in variants]


def on_devices(variants: Sequence[Variant], devices: Sequence[Device]) -> Selection:
    """For each kernel of each file and each device, the newest variant that the device can run."""
    best = [_best_targets(variants, device) for device in devices]
    left_out = []
    for device, targets in zip(devices, best, strict=True):
        stranded = [each for each in variants if (each.source, each.name) not in targets]
        name = device.name + (f" ({device.arch})" if device.gpu else "")
        if not targets:
            raise TargetError(
                f"{name} cannot run any of this code, which targets {_targets(stranded)}; "
                f"compile it for {device.arch}, or change --arch"
            )
        if stranded:
            kernels = listed(list(dict.fromkeys(short_name(each.name) for each in stranded)))
            left_out.append(f"{name} cannot run, so left out: {kernels} ({_targets(stranded)}).")
    choices = [
        Choice(variant, device)
        for variant in variants
        for device, targets in zip(devices, best, strict=True)
        if targets.get((variant.source, variant.name)) == variant.target
    ]
    return Selection(choices, left_out)


def runs_on(variant: Variant, device: Device) -> bool:
    return variant.target.ptx_runs_on(device.arch)


def _best_targets(variants: Sequence[Variant], device: Device) -> dict[tuple[str, str], Arch]:
    runnable = (variant for variant in variants if runs_on(variant, device))
    ranked = sorted(runnable, key=lambda variant: variant.target.preference)
    return {(variant.source, variant.name): variant.target for variant in ranked}


def _targets(variants: Iterable[Variant]) -> str:
    targets = sorted({variant.target for variant in variants}, key=lambda arch: arch.preference)
    return ", ".join(map(str, targets))
