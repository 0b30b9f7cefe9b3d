"""The gates of `inspect-segments`. Each judges the whole of one file."""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from gputool_core.binary.compression import Compression
from gputool_core.binary.gpumod.reader import ModuleFile
from gputool_core.binary.image import Image, Kind
from gputool_core.binary.parallel import ordered_map
from gputool_core.binary.region import BinaryError
from gputool_core.checks import CheckResult, Status
from gputool_core.inputs.contents import Contents
from gputool_core.inputs.image_choice import best_image, fatbins_of
from gputool_core.module.toolchain import ToolchainError, check_toolchain
from gputool_core.names import listed
from gputool_core.progress import Progress

if TYPE_CHECKING:
    from gputool_core.devices import Device


def check_result(
    contents: Contents, gate: str, passed: bool, message: str, details: Sequence[str] = ()
) -> CheckResult:
    status = Status.PASSED if passed else Status.FAILED
    return CheckResult(gate, status, message, subject=contents.path, details=tuple(details))


class Coverage(NamedTuple):
    """How many of a file's fatbins a GPU would take each kind of image from."""

    arch: str
    cubin: int
    ptx: int
    lto_ir: int
    missing: int


def check_integrity(contents: Contents, progress: Progress) -> CheckResult:
    if contents.module:
        damage = contents.module.find_damage(progress)
        passed = f"all {contents.size:,} bytes match their hashes"
    else:
        damage = [
            f"{module.source}: {found}"
            for module in contents.modules
            for found in module.find_damage(progress)
        ] or _unreadable_images(contents.images, progress)
        passed = "every image can be read; only a module has hashes, so a changed byte may not show"
    if not damage:
        return check_result(contents, "verify", True, passed)
    return check_result(contents, "verify", False, damage[0], damage[1:])


def check_package_hash(contents: Contents, module: ModuleFile, expected: str) -> CheckResult:
    try:
        check_toolchain(module.index.toolchain, expected, module.source)
    except ToolchainError as error:
        return check_result(contents, "toolchain", False, error.message)
    return check_result(contents, "toolchain", True, f"built with {module.index.toolchain!r}")


def check_size(contents: Contents, limit: int) -> CheckResult:
    excess = contents.size - limit
    side = f"{excess:,} over" if excess > 0 else "within"
    return check_result(
        contents, "max-size", excess <= 0, f"{contents.size:,} bytes, {side} the limit of {limit:,}"
    )


def check_coverage(contents: Contents, device: "Device") -> tuple[CheckResult, Coverage]:
    fatbins = fatbins_of(contents.images)
    chosen = [best_image(variants, device.arch) for variants in fatbins]
    counts = Counter(image and image.kind for image in chosen)
    coverage = Coverage(
        str(device.arch), counts[Kind.CUBIN], counts[Kind.PTX], counts[Kind.LTO_IR], counts[None]
    )
    gpu = device.full_name
    if not fatbins:
        return check_result(
            contents, "require-arch", False, f"{gpu}: there is no CUDA code"
        ), coverage
    lacking = [variants for variants, best in zip(fatbins, chosen, strict=True) if best is None]
    if len(fatbins) == 1:
        message = _how_covered(chosen[0]) if chosen[0] else f"no code; {_offer(fatbins[0])}"
        return check_result(contents, "require-arch", not lacking, f"{gpu}: {message}"), coverage

    versions = [image.ptx_version for image in chosen if image and image.ptx_version]
    shares = {
        "no code": coverage.missing,
        "a cubin": coverage.cubin,
        f"only PTX{_driver_need(max(versions, default=None))}": coverage.ptx,
        "only LTO-IR (for a linker)": coverage.lto_ir,
    }
    message = ", ".join(f"{what} in {count:,}" for what, count in shares.items() if count)
    details = [f"{_where(variants)}: {_offer(variants)}" for variants in lacking]
    summary = f"{gpu}: of {len(fatbins):,} fatbins, {message}"
    return check_result(contents, "require-arch", not lacking, summary, details), coverage


def _how_covered(image: Image) -> str:
    if image.kind is Kind.CUBIN:
        return f"covered by a cubin for {image.arch}"
    if image.kind is Kind.PTX:
        return f"covered only by PTX for {image.arch}{_driver_need(image.ptx_version)}"
    return f"covered only by LTO-IR for {image.arch}, which a linker must compile"


def _driver_need(version: tuple[int, int] | None) -> str:
    return f" (the driver must know PTX {version[0]}.{version[1]})" if version else ""


def _offer(variants: Sequence[Image]) -> str:
    offers = dict.fromkeys(f"{variant.kind} {variant.arch or ''}".strip() for variant in variants)
    return f"it has {listed(list(offers), most=12)}"


def _where(variants: Sequence[Image]) -> str:
    first = variants[0]
    if first.fatbin is None:
        return "the images in no fatbin"
    known_as = filter(None, (first.location, first.entry and first.entry.identifier))
    return f"the fatbin of {first.name}" + "".join(f", {label}" for label in known_as)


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
