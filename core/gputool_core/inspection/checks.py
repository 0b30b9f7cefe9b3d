"""The gates of `inspect-segments`. Each judges the whole of one file."""

from collections.abc import Sequence

from gputool_core.binary.compression import Compression
from gputool_core.binary.gpumod.reader import ModuleFile
from gputool_core.binary.image import Image, Kind
from gputool_core.binary.parallel import ordered_map
from gputool_core.binary.region import BinaryError
from gputool_core.checks import CheckResult, Status
from gputool_core.inputs.contents import Contents
from gputool_core.module.toolchain import ToolchainError, check_toolchain
from gputool_core.progress import Progress


def check_result(
    contents: Contents, gate: str, passed: bool, message: str, details: Sequence[str] = ()
) -> CheckResult:
    status = Status.PASSED if passed else Status.FAILED
    return CheckResult(gate, status, message, subject=contents.path, details=tuple(details))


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


def unread_checks(contents: Contents, gate: str) -> list[CheckResult]:
    """A gate that needs all the device code is undecided while some is unread."""
    messages = (u.reason if u.source == contents.path else str(u) for u in contents.unread)
    return [CheckResult(gate, Status.UNDECIDED, text, subject=contents.path) for text in messages]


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
