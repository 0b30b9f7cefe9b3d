"""The checks that a build can be made to pass."""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from gputool_core.binary.compression import Compression
from gputool_core.binary.gpumod.reader import ModuleFile
from gputool_core.binary.image import Image, Kind
from gputool_core.binary.parallel import ordered_map
from gputool_core.binary.region import BinaryError
from gputool_core.inputs.contents import Contents
from gputool_core.inputs.image_choice import best_image, fatbins_of
from gputool_core.module.toolchain import ToolchainError, check_toolchain
from gputool_core.names import listed
from gputool_core.progress import Progress

if TYPE_CHECKING:
    from gputool_core.devices import Device


class Verdict(NamedTuple):
    gate: str
    passed: bool
    message: str
    details: Sequence[str] = ()


class Coverage(NamedTuple):
    """How many of a file's fatbins a GPU would take each kind of image from."""

    arch: str
    cubin: int
    ptx: int
    lto_ir: int
    missing: int


def check_integrity(contents: Contents, progress: Progress) -> Verdict:
    if contents.module:
        damage = contents.module.find_damage(progress)
        passed = f"all {contents.size:,} bytes match their hashes"
    else:
        damage = [
            f"{each.source}: {found}"
            for each in contents.modules
            for found in each.find_damage(progress)
        ] or _unreadable_images(contents.images, progress)
        passed = "every image can be read; only a module has hashes, so a changed byte may not show"
    if not damage:
        return Verdict("verify", True, passed)
    return Verdict("verify", False, damage[0], damage[1:])


def check_package_hash(module: ModuleFile, expected: str) -> Verdict:
    try:
        check_toolchain(module.index.toolchain, expected, module.source)
    except ToolchainError as error:
        return Verdict("toolchain", False, error.message)
    return Verdict("toolchain", True, f"built with {module.index.toolchain!r}")


def check_size(contents: Contents, limit: int) -> Verdict:
    excess = contents.size - limit
    side = f"{excess:,} over" if excess > 0 else "within"
    return Verdict(
        "max-size", excess <= 0, f"{contents.size:,} bytes, {side} the limit of {limit:,}"
    )


def check_coverage(contents: Contents, device: "Device") -> tuple[Verdict, Coverage]:
    fatbins = fatbins_of(contents.images)
    chosen = [best_image(variants, device.arch) for variants in fatbins]
    counts = Counter(each and each.kind for each in chosen)
    coverage = Coverage(
        str(device.arch), counts[Kind.CUBIN], counts[Kind.PTX], counts[Kind.LTO_IR], counts[None]
    )
    gpu = f"{device.gpu} ({device.arch})" if device.gpu else str(device.arch)
    if not fatbins:
        return Verdict("require-arch", False, f"{gpu}: there is no CUDA code"), coverage
    lacking = [variants for variants, best in zip(fatbins, chosen, strict=True) if best is None]
    if len(fatbins) == 1:
        message = _how_covered(chosen[0]) if chosen[0] else f"no code; {_offer(fatbins[0])}"
        return Verdict("require-arch", not lacking, f"{gpu}: {message}"), coverage

    versions = [each.ptx_version for each in chosen if each and each.ptx_version]
    shares = {
        "no code": coverage.missing,
        "a cubin": coverage.cubin,
        f"only PTX{_driver_need(max(versions, default=None))}": coverage.ptx,
        "only LTO-IR (for a linker)": coverage.lto_ir,
    }
    message = ", ".join(f"{what} in {count:,}" for what, count in shares.items() if count)
    details = [f"{_where(variants)}: {_offer(variants)}" for variants in lacking]
    summary = f"{gpu}: of {len(fatbins):,} fatbins, {message}"
    return Verdict("require-arch", not lacking, summary, details), coverage


def _how_covered(image: Image) -> str:
    if image.kind is Kind.CUBIN:
        return f"covered by a cubin for {image.arch}"
    if image.kind is Kind.PTX:
        return f"covered only by PTX for {image.arch}{_driver_need(image.ptx_version)}"
    return f"covered only by LTO-IR for {image.arch}, which a linker must compile"


def _driver_need(version: tuple[int, int] | None) -> str:
    return f" (the driver must know PTX {version[0]}.{version[1]})" if version else ""


def _offer(variants: Sequence[Image]) -> str:
    offers = dict.fromkeys(f"{each.kind} {each.arch or ''}".strip() for each in variants)
    return f"it has {listed(list(offers), most=12)}"


def _where(variants: Sequence[Image]) -> str:
    first = variants[0]
    if first.fatbin is None:
        return "the images in no fatbin"
    known_as = filter(None, (first.location, first.entry and first.entry.identifier))
    return f"the fatbin of {first.name}" + "".join(f", {each}" for each in known_as)


def _unreadable_images(images: Sequence[Image], progress: Progress) -> list[str]:
    faults = []
    for count, fault in enumerate(ordered_map(_fault_in, images), 1):
        faults += [fault] if fault else []
        progress(count, len(images))
    return faults


def _fault_in(image: Image) -> str | None:
    try:
        if image.kind is Kind.CUBIN:
            cubin = image.cubin()
            cubin.elf.extents()
            cubin.sections()
            cubin.kernels()
        elif image.compression is not Compression.NONE:
            image.content()
    except BinaryError as error:
        return f"{image.name}: {error.message}"
    return None
