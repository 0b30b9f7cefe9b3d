"""The oldest driver that can load a file's code. docs/inspect-segments.md gives the sources."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from gputool_core.binary.compression import Compression
from gputool_core.binary.image import Image, Kind
from gputool_core.checks import CheckResult, Status
from gputool_core.errors import InputError, RuleError, option
from gputool_core.inspection.coverage import Coverage, LibraryCoverage
from gputool_core.inspection.libraries import Library

GATE = "driver"

# The first driver branch for each CUDA release. From 11 on, a whole major release shares one.
_BY_RELEASE = {
    "8.0": 375,
    "9.0": 384,
    "9.1": 390,
    "9.2": 396,
    "10.0": 410,
    "10.1": 418,
    "10.2": 440,
}
_BY_MAJOR_RELEASE = {"11": 450, "12": 525, "13": 580}
# From the release history in the PTX ISA.
_BY_PTX_VERSION = {
    **{(6, 0): 384, (6, 1): 387, (6, 2): 396, (6, 3): 400, (6, 4): 418, (6, 5): 440},
    **{(7, 0): 445, (7, 1): 455, (7, 2): 460, (7, 3): 465, (7, 4): 470, (7, 5): 495},
    **{(7, 6): 510, (7, 7): 515, (7, 8): 520, (8, 0): 525, (8, 1): 530, (8, 2): 535},
    **{(8, 3): 545, (8, 4): 550, (8, 5): 555, (8, 6): 565, (8, 7): 570, (8, 8): 575},
    **{(9, 0): 580, (9, 1): 590, (9, 2): 595, (9, 3): 610, (9, 4): 615},
}
_BY_GPU = {80: 445, 86: 455, 87: 470, 89: 520, 90: 520, 100: 565, 110: 565, 120: 570}
_BY_GPU |= {103: 575, 121: 575, 88: 580, 107: 615}
_FOR_ZSTD = 550


class DriverNeed(NamedTuple):
    branch: int  # Such as 580.
    reason: str
    is_lower_bound: bool = False  # The code is newer than these tables, or names no release.

    def __str__(self) -> str:
        if not self.branch:
            return f"an unknown version ({self.reason})"
        if self.is_lower_bound:
            return f"at least {self.branch}, perhaps newer ({self.reason})"
        return f"{self.branch} or newer ({self.reason})"


class DriverNeeds(NamedTuple):
    always: DriverNeed
    for_ptx: DriverNeed | None  # What a GPU that has no cubin needs, if that is more.


def parse_driver(version: str) -> int:
    """Return the branch of a version such as `580.95.05`. Raises RuleError."""
    if not (found := re.fullmatch(r"[rR]?([1-9][0-9]{2,3})(\.[0-9]{1,4}){0,2}", version.strip())):
        example = "write it as nvidia-smi does, such as 580 or 580.95.05"
        raise RuleError("driver", f"{version!r} is not a driver's version; {example}")
    return int(found[1])


def driver_needs(
    libraries: Sequence[Library], reads_every_unit: bool = False
) -> DriverNeeds | None:
    """Return the needs of a file's code, or None if it has no CUDA code that a driver loads.

    The toolkit is read from the smallest cubin of each library, or with `reads_every_unit` from
    that of each fatbin, since a static link can mix toolkits.
    """
    always: list[DriverNeed] = []
    for_ptx: list[DriverNeed] = []
    ptx_images: list[Image] = []
    for library in libraries:
        smallest = []
        for unit in library.units:
            cubins = [image for image in unit.images if image.kind is Kind.CUBIN]
            smallest += [min(cubins, key=lambda image: image.size)] if cubins else []
            ptx = [_ptx_need(i.ptx_version) for i in unit.images if i.ptx_version]
            (for_ptx if cubins else always).extend(ptx)
            always += _codec_needs(cubins or unit.images)
            ptx_images += (image for image in unit.images if image.kind is Kind.PTX)
        smallest.sort(key=lambda image: image.size)
        always += map(_toolkit_need, smallest if reads_every_unit else smallest[:1])
    if not always:
        return None
    most = _greatest(always)
    ptx_most = _greatest([most, *for_ptx, *_codec_needs(ptx_images)])
    return DriverNeeds(most, None if ptx_most == most else ptx_most)


def check_driver(
    path: str, branch: int, libraries: Sequence[Library], coverages: Sequence[Coverage]
) -> list[CheckResult]:
    """Judge the driver for each library, on the GPUs of `coverages` or else on any GPU."""
    results = []
    for place, library in enumerate(libraries):
        needs = driver_needs([library], reads_every_unit=True)
        for gpu, status, message in _judge(branch, needs, [c.libraries[place] for c in coverages]):
            where = ", ".join(filter(None, (gpu, library.name)))
            text = f"{where}: {message}" if where else message
            results.append(CheckResult(GATE, status, text, subject=path))
    return results or [CheckResult(GATE, Status.UNDECIDED, "there is no CUDA code", subject=path)]


def _judge(
    branch: int, needs: DriverNeeds | None, coverages: Sequence[LibraryCoverage]
) -> Iterator[tuple[str | None, Status, str]]:
    def against(need: DriverNeed) -> tuple[Status, str]:
        enough = Status.UNDECIDED if need.is_lower_bound else Status.PASSED
        status = Status.FAILED if branch < need.branch else enough
        return status, f"it needs driver {need}, and this is {branch}"

    if not needs:
        yield None, Status.UNDECIDED, "there is no cubin or PTX by which to judge the driver"
        return
    for covered in coverages:
        arch, chosen = covered.device.arch, covered.chosen
        of_gpu = DriverNeed(_BY_GPU.get(arch.number, 0), f"the first to know {arch}")
        of_ptx = [_ptx_need(image.ptx_version) for image in chosen if image.ptx_version]
        need = _greatest([needs.always, *of_ptx, *_codec_needs(chosen), of_gpu])
        yield covered.device.full_name, *against(need)
    if not coverages:
        status, message = against(needs.always)
        if status is Status.PASSED and needs.for_ptx and against(needs.for_ptx)[0] is not status:
            way_out = f"name the GPU with {option('require_arch')}"
            status = Status.UNDECIDED
            message = f"a GPU with no cubin needs {needs.for_ptx}; {way_out}"
        yield None, status, message


def _greatest(needs: Sequence[DriverNeed]) -> DriverNeed:
    greatest = max(needs, key=lambda need: need.branch)
    doubt = next((need for need in needs if need.is_lower_bound), None)
    if doubt and not greatest.is_lower_bound:
        return doubt._replace(branch=greatest.branch)
    return greatest


def _codec_needs(images: Iterable[Image]) -> list[DriverNeed]:
    has_zstd = any(image.entry and image.compression is Compression.ZSTD for image in images)
    return [DriverNeed(_FOR_ZSTD, "reported for zstd entries")] if has_zstd else []


def _ptx_need(version: tuple[int, int]) -> DriverNeed:
    known = min(max(version, min(_BY_PTX_VERSION)), max(_BY_PTX_VERSION))
    branch = next(branch for newest, branch in _BY_PTX_VERSION.items() if newest >= known)
    return DriverNeed(branch, "for PTX {}.{}".format(*version), version > known)


def _toolkit_need(image: Image) -> DriverNeed:
    toolkit = None
    with suppress(InputError):  # Damage is the integrity check's to report.
        toolkit = image.cubin().toolkit
    if not toolkit:
        return DriverNeed(0, f"{image.name} does not say what built it", is_lower_bound=True)
    major, release = toolkit.split(".")[0], ".".join(toolkit.split(".")[:2])
    branch = _BY_MAJOR_RELEASE.get(major) or _BY_RELEASE.get(release)
    fallback = max(_BY_MAJOR_RELEASE.values()) if len(major) > 1 else 0
    return DriverNeed(branch or fallback, f"built by CUDA {release}", branch is None)
