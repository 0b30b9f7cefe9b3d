"""Picks, for each device, the variant of each kernel that it would run."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from gputool_core.arch import Arch
from gputool_core.binary.image import Kind
from gputool_core.devices import ARCHITECTURES, Device, device_for
from gputool_core.errors import option
from gputool_core.inputs.image_choice import best_for
from gputool_core.names import Patterns, listed, short_name, spellings
from gputool_core.resources.errors import TargetError, UnknownKernelError
from gputool_core.resources.variant import Variant


class Choice(NamedTuple):
    variant: Variant
    device: Device

    @property
    def arch(self) -> Arch:
        """What the variant is compiled for, to run on the device."""
        target, gpu = self.variant.arch, self.device.arch
        is_ptx = self.variant.kind is Kind.PTX
        return Arch(gpu.number, gpu.suffix or target.suffix) if is_ptx else target


class DeviceChoices(NamedTuple):
    choices: list[Choice]
    unrunnable: list[Choice]  # Kernels with no variant that the device can run.
    unmodelled: list[Variant]


def require_matches(variants: Sequence[Variant], patterns: Sequence[str]) -> None:
    """Raise UnknownKernelError if a pattern matches no kernel."""
    names, wanted = dict.fromkeys(variant.name for variant in variants), Patterns(patterns)
    used = {pattern for name in names for pattern in wanted.matching(name)}
    for pattern in patterns:
        if pattern not in used:
            raise unknown_kernel(pattern, names)


def unknown_kernel(asked_for: str, names: Iterable[str]) -> UnknownKernelError:
    from difflib import SequenceMatcher

    def likeness(name: str) -> float:
        return SequenceMatcher(None, asked_for[:200], spellings(name)[-1][:200]).ratio()

    choices = list(dict.fromkeys(map(short_name, sorted(names, key=likeness, reverse=True))))
    return UnknownKernelError(f"no kernel matches {asked_for!r}; the kernels are {listed(choices)}")


def on_own_targets(variants: Sequence[Variant]) -> DeviceChoices:
    """Every variant, each on the device that its target names."""
    devices = {target: device_for(target) for target in {variant.arch for variant in variants}}
    choices = [Choice(variant, device) for variant in variants if (device := devices[variant.arch])]
    unmodelled = [variant for variant in variants if not devices[variant.arch]]
    if unmodelled and not choices:
        raise TargetError(
            f"{variants[0].source}: the code targets {targets_of(unmodelled)}, which gputool does "
            f"not model; name a GPU that can run it with {option('arch')}"
        )
    return DeviceChoices(choices, [], unmodelled)


def on_nearest_targets(variants: Sequence[Variant]) -> list[Choice]:
    """Every variant, on its own target or else on the modelled device nearest to it."""

    def nearest(target: Arch) -> Device:
        known = min(
            ARCHITECTURES.values(), key=lambda device: abs(device.arch.number - target.number)
        )
        return device_for(target) or replace(known, arch=target)

    return [Choice(variant, nearest(variant.arch)) for variant in variants]


def on_devices(variants: Sequence[Variant], devices: Sequence[Device]) -> DeviceChoices:
    """For each kernel and device: machine code before PTX, and of those the newest."""
    namesakes: dict[object, list[Variant]] = defaultdict(list)
    for variant in variants:
        namesakes[variant.identity].append(variant)
    taken = [
        {variant for group in namesakes.values() for variant in best_for(group, device.arch)}
        for device in devices
    ]
    served = [{variant.identity for variant in best} for best in taken]
    selection = DeviceChoices([], [], [])
    for variant in variants:
        for device, best, identities in zip(devices, taken, served, strict=True):
            if variant in best:
                selection.choices.append(Choice(variant, device))
            elif variant.identity not in identities:
                selection.unrunnable.append(Choice(variant, device))
    return selection


def cannot_run(device: Device, variants: Iterable[Variant]) -> str:
    return (
        f"{device.full_name} cannot run this code, which targets {targets_of(variants)}; "
        f"compile it for {device.arch}"
    )


def unrunnable_sentences(unrunnable: Sequence[Choice]) -> list[str]:
    by_device: dict[str, list[Variant]] = {}
    for variant, device in unrunnable:
        by_device.setdefault(device.full_name, []).append(variant)
    return [
        f"{device} cannot run, so left out: "
        f"{listed(list(dict.fromkeys(short_name(variant.name) for variant in variants)))} "
        f"({targets_of(variants)})."
        for device, variants in by_device.items()
    ]


def targets_of(variants: Iterable[Variant]) -> str:
    return ", ".join(map(str, sorted({variant.arch for variant in variants})))
