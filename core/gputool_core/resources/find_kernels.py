"""Gathers the kernels of the inputs, from their images and their build logs."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING

from gputool_core.arch import Arch
from gputool_core.binary.image import Image, Kind
from gputool_core.errors import InputError, option
from gputool_core.inputs.contents import Contents, read_inputs
from gputool_core.inputs.files import Input
from gputool_core.inputs.image_choice import best_for, best_image, fatbins_of
from gputool_core.inputs.ptx_images import ptx_modules
from gputool_core.inputs.unread import Unread
from gputool_core.names import listed
from gputool_core.ptx.syntax import PtxModule
from gputool_core.resources.errors import NoKernelError
from gputool_core.resources.from_images import image_variants
from gputool_core.resources.kernel import KernelResources
from gputool_core.resources.variant import Variant
from gputool_core.text import check_size, decode_text

if TYPE_CHECKING:
    from gputool_core.resources.build_log import BuildLog

_UNJUDGED = {
    Kind.LTO_IR: "is LTO-IR; link it first",
    Kind.TILE_IR: "is Tile IR, which only the driver or tileiras can compile",
    Kind.UNKNOWN: "is of a kind that gputool does not know",
    Kind.AMDGPU: "is AMD GPU code, which gputool does not model",
}


@dataclass(slots=True)
class FoundKernels:
    variants: list[Variant] = field(default_factory=list)
    unread: list[Unread] = field(default_factory=list)
    log: "BuildLog | None" = None  # What the logs say besides their kernels.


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
    logs: dict[str, str] = {}
    for contents in read_inputs(inputs):
        found.unread += contents.unread
        _add_images(found, contents, gpus, only_ptx)
        for log in contents.logs:
            check_size(len(log), log.source)
            logs[log.source] = decode_text(log[:], log.source)
    if logs:
        _add_logs(found, logs, gpus, only_ptx)
    if not found.variants and not (found.log and (found.log.errors or found.log.other_spills)):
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
    unusable: dict[str, list[str]] = defaultdict(list)  # The images' names, by the reason.
    for image in contents.images:
        if image.kind is Kind.AMDGPU:
            unusable[_UNJUDGED[image.kind]].append(image.name)
    for fatbin in fatbins_of(contents.images):
        usable = [image for image in fatbin if image.kind in kinds and image.arch]
        unjudged = next((image for image in fatbin if image.kind in _UNJUDGED), None)
        # A GPU that has no cubin or PTX here may yet run the rest.
        served = [gpu for gpu in gpus if not unjudged or best_image(usable, gpu)]
        if unjudged and (not usable or len(served) < len(gpus)):
            unusable[_UNJUDGED[unjudged.kind]].append(unjudged.name)
        if usable and (served or not gpus):
            for image in _wanted(usable, served):
                found.variants += _variants(contents, image, usable)
        if only_ptx and (not usable or not fatbin[0].fatbin):
            cubins = (image for image in fatbin if image.kind is Kind.CUBIN)
            for image in cubins:
                if not _is_built_from_ptx_beside(contents, image) and image.cubin().kernels():
                    unusable[f"has no PTX; {_use_auto()}"].append(image.name)
    for reason, names in unusable.items():
        found.unread.append(Unread(contents.path, f"the code in {listed(names, most=3)} {reason}"))


def _use_auto() -> str:
    return f"use {option('registers_from', 'auto')}"


def _add_logs(
    found: FoundKernels, logs: dict[str, str], gpus: Sequence[Arch], only_ptx: bool
) -> None:
    from gputool_core.resources.build_log import read_build_logs

    found.log = read_build_logs(logs, gpus[0] if len(gpus) == 1 else None)
    found.unread += found.log.unread
    if only_ptx and found.log.variants:
        reason = f"a build log has no PTX; {_use_auto()}"
        found.unread.append(Unread(found.log.variants[0].source, reason))
    else:
        found.variants += found.log.variants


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


def _variants(contents: Contents, image: Image, fatbin: Sequence[Image]) -> list[Variant]:
    """An image's variants, with the launch that Triton records beside a lone kernel."""
    variants = list(image_variants(image, contents))
    ptx = (other for other in fatbin if other.kind is Kind.PTX)
    if image.fatbin and image.kind is Kind.CUBIN and image.arch:
        for best in best_for(ptx, image.arch.renumbered)[:1]:
            variants = [replace(variant, ptx=partial(ptx_modules, best)) for variant in variants]
    if len(variants) == 1 and (file := contents.file_beside(image, ".json")):
        from gputool_core.resources.triton import triton_launch

        metadata = triton_launch(file, image.source, contents.file_beside(image, ".ttir"))
        return [replace(variants[0], metadata=metadata)]
    return variants


def _without_spare_ptx(variants: list[Variant]) -> list[Variant]:
    """Triton keeps each kernel's PTX beside its cubin, and launches only the cubin."""
    built = {v.metadata for v in variants if v.metadata and v.kind is Kind.CUBIN}
    spare = {
        v.metadata: v.code
        for v in variants
        if v.metadata in built and isinstance(v.code, PtxModule)
    }
    return [
        replace(v, ptx=partial(list, [spare[v.metadata]])) if v.metadata in spare else v
        for v in variants
        if v.kind is Kind.CUBIN or v.metadata not in built
    ]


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
