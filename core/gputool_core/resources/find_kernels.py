"""Gathers the kernels of the inputs, from their images and their build logs."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from gputool_core.arch import Arch
from gputool_core.binary.image import Image, Kind
from gputool_core.errors import InputError, option
from gputool_core.inputs.contents import Contents, read_inputs
from gputool_core.inputs.files import Input
from gputool_core.inputs.find_images import Unread
from gputool_core.inputs.image_choice import best_image, fatbins_of
from gputool_core.names import listed
from gputool_core.resources.errors import NoKernelError
from gputool_core.resources.from_images import image_variants
from gputool_core.resources.kernel import KernelResources
from gputool_core.resources.variant import Variant
from gputool_core.text import check_size, decode_text

_USE_AUTO = f"use {option('registers_from', 'auto')}"


@dataclass(slots=True)
class FoundKernels:
    variants: list[Variant] = field(default_factory=list)
    unread: list[Unread] = field(default_factory=list)


def find_kernels(inputs: Sequence[Input], gpus: Sequence[Arch], only_ptx: bool) -> FoundKernels:
    """Return the kernels' variants, and the device code that gave none.

    Args:
        inputs: Files, folders and streams.
        gpus: Only the images that one of these would run are decompressed; with none, all are.
        only_ptx: The user chose how to count registers, so finished figures will not do.

    Raises:
        InputError: An input cannot be read, or there is no kernel (NoKernelError).
    """
    found = FoundKernels()
    for contents in read_inputs(inputs):
        found.unread += contents.unread
        _add_images(found, contents, gpus, only_ptx)
        _add_logs(found, contents, gpus, only_ptx)
    if not found.variants:
        if found.unread:
            raise InputError(found.unread[0].reason, found.unread[0].source)
        raise NoKernelError(
            "there is no kernel here. A template kernel must be instantiated, and a log needs "
            "`-Xptxas -v` and a build that compiled something",
            ", ".join(named.name for named in inputs[:3]),
        )
    found.variants = _without_linker_inputs(_without_spare_ptx(found.variants))
    return found


def _add_images(
    found: FoundKernels, contents: Contents, gpus: Sequence[Arch], only_ptx: bool
) -> None:
    kinds = (Kind.PTX,) if only_ptx else (Kind.CUBIN, Kind.PTX)
    unusable = []
    for fatbin in fatbins_of(contents.images):
        if usable := [image for image in fatbin if image.kind in kinds and image.arch]:
            for image in _wanted(usable, gpus):
                found.variants += _variants(contents, image)
        elif any(_has_kernels(i) and not _is_built_from_ptx_beside(contents, i) for i in fatbin):
            unusable.append(fatbin[0].name)
    if unusable:
        why = f"has no PTX; {_USE_AUTO}" if only_ptx else "is LTO-IR; link it first"
        found.unread.append(Unread(contents.path, f"the code in {listed(unusable, most=3)} {why}"))


def _add_logs(
    found: FoundKernels, contents: Contents, gpus: Sequence[Arch], only_ptx: bool
) -> None:
    for log in contents.logs:
        from gputool_core.resources.build_log import read_build_log

        check_size(len(log), log.source)
        text = decode_text(log[:], log.source)
        variants = read_build_log(text, log.source, gpus[0] if len(gpus) == 1 else None)
        if only_ptx and variants:
            found.unread.append(Unread(log.source, f"a build log has no PTX; {_USE_AUTO}"))
        else:
            found.variants += variants


def _has_kernels(image: Image) -> bool:
    return image.kind is Kind.LTO_IR or (image.kind is Kind.CUBIN and bool(image.cubin().kernels()))


def _is_built_from_ptx_beside(contents: Contents, image: Image) -> bool:
    """Whether it is a cubin of Triton's, whose PTX is read in its place."""
    is_member = contents.is_in_folder or image.member is not None
    return is_member and all(contents.file_beside(image, suffix) for suffix in (".ptx", ".json"))


def _wanted(images: list[Image], gpus: Sequence[Arch]) -> list[Image]:
    """From one fatbin, the images that GPUs would run."""
    if not images[0].fatbin:  # Loose images need not be variants of each other.
        return images
    if gpus:  # If none fits, any one still tells which kernels the GPU goes without.
        wanted = [best_image(images, gpu) or images[0] for gpu in gpus]
    else:  # Every cubin, and PTX for the targets that no cubin serves.
        wanted = [image for image in images if image.kind is Kind.CUBIN]
        ptx = [(image, image.arch) for image in images if image.arch and image.kind is Kind.PTX]
        best = {arch: best_image(images, arch.renumbered) for arch in {arch for _, arch in ptx}}
        wanted += [best[arch] or image for image, arch in ptx]
    names = {image.name for image in wanted}
    return [image for image in images if image.name in names]


def _variants(contents: Contents, image: Image) -> list[Variant]:
    """An image's variants, with the launch that Triton records beside a lone kernel."""
    variants = list(image_variants(image, contents))
    if len(variants) == 1 and (file := contents.file_beside(image, ".json")):
        from gputool_core.resources.triton import triton_launch

        return [replace(variants[0], metadata=triton_launch(file, image.source))]
    return variants


def _without_spare_ptx(variants: list[Variant]) -> list[Variant]:
    """Triton keeps each kernel's PTX beside its cubin, and launches only the cubin."""
    built = {v.metadata for v in variants if v.metadata and v.kind is Kind.CUBIN}
    return [v for v in variants if v.kind is Kind.CUBIN or v.metadata not in built]


def _without_linker_inputs(variants: list[Variant]) -> list[Variant]:
    """A library or folder built with -rdc keeps the objects that went into its device link."""

    def is_linked(variant: Variant) -> bool:
        return isinstance(variant.code, KernelResources) and not variant.code.awaits_linking

    def is_unlinked(variant: Variant) -> bool:
        if isinstance(variant.code, KernelResources):
            return variant.code.awaits_linking
        return "--compile-only" in variant.code.recorded_options

    linked = {variant.name for variant in variants if is_linked(variant)}
    return [v for v in variants if not (is_unlinked(v) and v.name in linked)]
