"""The kernels of a cubin, fatbin, object, archive, library, wheel or module."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from gputool_core.arch import Arch
from gputool_core.binary.coverage import best_image, fatbins_of
from gputool_core.binary.image import Image, Kind
from gputool_core.binary.storage import Bytes
from gputool_core.errors import InputError
from gputool_core.module.contents import read_contents
from gputool_core.names import listed
from gputool_core.ptx.parser import parse_ptx
from gputool_core.ptx.syntax import LaunchBounds
from gputool_core.resources.inputs.variant import Found, Variant, ptx_variants
from gputool_core.resources.kernel import (
    KernelResources,
    RegisterSource,
    RegisterUsage,
    Toolchain,
    lower_bounds_note,
)

_UNLINKED = lower_bounds_note("This code is not yet device-linked")


def read_binary(
    data: Bytes, source: str, gpus: Sequence[Arch], only_ptx: bool, found: Found
) -> None:
    """Only the images that one of `gpus` would run are decompressed; with no GPU, all."""
    fatbins = fatbins_of(read_contents(data, source).images)
    variants, unread = [], []
    for images in fatbins:
        kinds = (Kind.PTX,) if only_ptx else (Kind.CUBIN, Kind.PTX)
        if usable := [image for image in images if image.kind in kinds and image.arch]:
            variants += [
                each for image in _wanted(usable, gpus) for each in _variants(image, source)
            ]
        elif any(image.kind is Kind.LTO_IR or _has_kernels(image) for image in images):
            unread.append(images[0].name)
    if unread:
        reason = "has no PTX; use --registers-from auto" if only_ptx else "is LTO-IR; link it first"
        sentence = f"the code in {listed(unread, most=3)} {reason}"
        if not variants:
            raise InputError(sentence, source)
        found.unread.append(f"{source}: {sentence}.")
    found.variants += variants


def _has_kernels(image: Image) -> bool:
    return image.kind is Kind.CUBIN and bool(image.cubin().kernels())


def _wanted(images: list[Image], gpus: Sequence[Arch]) -> list[Image]:
    """From one fatbin, the images that GPUs would run."""
    if not images[0].fatbin:  # Loose images need not be variants of each other.
        return images
    if gpus:  # If none fits, any one still tells which kernels the GPU goes without.
        wanted = [best_image(images, gpu) or images[0] for gpu in gpus]
    else:  # Every cubin, and PTX for the targets that no cubin serves.
        wanted = [each for each in images if each.kind is Kind.CUBIN]
        ptx = [(each, each.arch) for each in images if each.arch and each.kind is Kind.PTX]
        best = {arch: best_image(images, arch.renumbered) for arch in {arch for _, arch in ptx}}
        wanted += [best[arch] or each for each, arch in ptx]
    names = {image.name for image in wanted}
    return [image for image in images if image.name in names]


def _variants(image: Image, source: str) -> Iterator[Variant]:
    assert image.arch
    is_whole_file = not image.fatbin and not image.member and source.endswith(image.name)
    location = None if is_whole_file else image.member or image.name
    unit = image.fatbin
    if image.kind is Kind.PTX:
        modules = parse_ptx(image.read(), f"{source}({image.name})")
        for module in modules:
            module.recorded_options = module.recorded_options or image.options
        for variant in ptx_variants(modules):
            yield replace(variant, source=source, location=location, unit=unit)
        return
    cubin, target = image.cubin(), image.arch.renumbered
    for kernel in cubin.kernels():
        if kernel.registers is None:
            raise InputError(f"{image.name} records no register count for {kernel.name}", source)
        figures = KernelResources(
            name=kernel.name,
            source=source,
            arch=target,
            register_usage=RegisterUsage.exactly(kernel.registers, RegisterSource.BINARY),
            static_smem=kernel.static_smem,
            barriers=kernel.barriers,
            uses_dynamic_smem=kernel.uses_dynamic_smem,
            stack=kernel.stack,
            bounds=LaunchBounds(
                maxntid=kernel.max_threads,
                reqntid=kernel.required_threads,
                reqnctapercluster=kernel.cluster_shape,
                maxclusterrank=kernel.max_cluster_blocks,
                explicitcluster=kernel.explicit_cluster,
            ),
            awaits_linking=cubin.relocatable,
            toolchain=Toolchain(cubin.toolkit),
            notes=(_UNLINKED,) if cubin.relocatable else (),
        )
        yield Variant(kernel.name, source, target, figures, location, unit)
