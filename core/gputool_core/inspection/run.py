"""Reads the files, applies the gates, and lists, compares or extracts their images."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from gputool_core.binary.gpumod.reader import DamagedModuleError
from gputool_core.binary.image import Image
from gputool_core.checks import CheckResult
from gputool_core.devices import find_device
from gputool_core.errors import InputError, RuleError, option
from gputool_core.inputs.contents import Contents, read_contents, read_inputs
from gputool_core.inputs.files import Input
from gputool_core.inputs.formats import Format
from gputool_core.inspection import checks, coverage, driver
from gputool_core.inspection.coverage import Coverage, LibraryCoverage
from gputool_core.inspection.libraries import Library, libraries_of
from gputool_core.inspection.listing import ImageFilter, ListedImage, list_images
from gputool_core.module.toolchain import given_toolchain
from gputool_core.progress import Progress, no_progress

if TYPE_CHECKING:
    from gputool_core.inspection.diff import BuildDiff
    from gputool_core.inspection.ranking import Ranking

# Given the name of a task, it provides the function to which that task reports.
ProgressBars = Callable[[str], AbstractContextManager[Progress]]


class InspectionRequest(NamedTuple):
    image_filter: ImageFilter = ImageFilter()
    segments: bool = False
    loadable_only: bool = False
    kernels: bool = False
    top: int | None = None  # How many of the largest kernels, templates and libraries to give.
    extract_to: Path | None = None
    earlier_build: Input | None = None  # To compare the one input with.
    verify: bool = False
    check_package_hash: bool = True
    toolchain: str | None = None
    required_archs: Sequence[str] = ()
    allow_partial: bool = False
    driver: int | None = None  # A branch, such as 580.
    max_size: int | None = None


@dataclass
class InspectedFile:
    contents: Contents
    listed: list[ListedImage] = field(default_factory=list)
    checks: list[CheckResult] = field(default_factory=list)
    coverage: list[Coverage] = field(default_factory=list)

    @property
    def is_readable(self) -> bool:
        return self.contents.format is not Format.MODULE or self.contents.module is not None

    @cached_property
    def libraries(self) -> list[Library]:
        return libraries_of(self.contents)

    @cached_property
    def driver_needs(self) -> driver.DriverNeeds | None:
        return driver.driver_needs(self.libraries)

    def fails(self, *gates: str) -> bool:
        return any(check.failed and check.rule in gates for check in self.checks)

    def add_damage(self, error: DamagedModuleError) -> None:
        message = error.message if error.source == self.contents.path else str(error)
        self.checks.append(checks.check_result(self.contents, "verify", False, message))


@dataclass
class InspectionResult:
    request: InspectionRequest
    files: list[InspectedFile]
    diff: "BuildDiff | None" = None
    ranking: "Ranking | None" = None
    extracted: int | None = None  # How many images; None if none was to be, or a check failed.


def run(
    request: InspectionRequest,
    inputs: Sequence[Input],
    bars: ProgressBars = lambda task: nullcontext(no_progress),
) -> InspectionResult:
    """Inspect the inputs. A damaged module fails a check; any other bad input raises InputError."""
    files = [file for named in inputs for file in _open(named, request, bars)]
    if request.earlier_build and len(files) > 1:
        raise RuleError("diff", f"{option('diff')} compares two builds, so name one file beside it")
    readable = [file for file in files if file.is_readable]
    contents, is_extracting = [file.contents for file in readable], bool(request.extract_to)
    chosen = request.image_filter.apply(contents, is_extracting)
    for file, images in zip(readable, chosen, strict=True):
        _apply_gates(file, request, bars)
        _list(file, images, request, bars)
    result = InspectionResult(request, files)
    try:
        if not any(file.fails("verify", "toolchain") for file in files):
            _compare_rank_and_extract(result, bars)
    except DamagedModuleError as error:
        next((f for f in files if f.contents.path == error.source), files[0]).add_damage(error)
    return result


def _open(named: Input, request: InspectionRequest, bars: ProgressBars) -> list[InspectedFile]:
    try:
        with bars("Reading") as progress:
            found = [c for c in read_inputs([named], progress) if c.format is not Format.LOG]
    except DamagedModuleError as error:
        if error.source != named.name:
            raise
        damaged = InspectedFile(Contents(named.name, Format.MODULE, error.file_size))
        damaged.add_damage(error)
        return [damaged]
    # In a folder, files with no device code are of no interest.
    found = [c for c in found if not c.is_in_folder or c.unread or c.has_device_code]
    if not found:
        raise InputError("it holds no module, binary or PTX with device code", named.name)
    files = [*map(InspectedFile, found)]
    if named.is_folder and (request.required_archs or request.driver):
        # These gates are about CUDA code, so other files count only if there is none.
        return [file for file in files if file.libraries or file.contents.unread] or files
    return files


def _apply_gates(file: InspectedFile, request: InspectionRequest, bars: ProgressBars) -> None:
    contents = file.contents
    if request.check_package_hash and (expected := given_toolchain(request.toolchain)):
        if request.toolchain and not contents.modules:
            message = f"only a module records a toolchain, and this is a file of {contents.format}"
            raise InputError(message, contents.path)
        file.checks += (checks.check_package_hash(contents, m, expected) for m in contents.modules)
    for device in map(find_device, request.required_archs):
        found = Coverage(device, [LibraryCoverage(library, device) for library in file.libraries])
        file.coverage.append(found)
        file.checks += found.checks(contents, request.allow_partial)
    if request.driver and file.is_readable:
        file.checks += driver.check_driver(
            contents.path, request.driver, file.libraries, file.coverage
        )
    if request.required_archs or request.driver:
        gate = coverage.GATE if file.coverage else driver.GATE
        file.checks += checks.unread_checks(contents, gate)
    if request.max_size is not None:
        file.checks.append(checks.check_size(contents, request.max_size))
    if request.verify:
        with bars("Verifying") as progress:
            file.checks.append(checks.check_integrity(contents, progress))
        file.checks += checks.unread_checks(contents, "verify")


def _list(
    file: InspectedFile, images: list[Image], request: InspectionRequest, bars: ProgressBars
) -> None:
    """A damaged file is listed from its headers alone."""
    is_sound = not file.fails("verify")
    try:
        with bars("Reading cubins") as progress:
            listed = list_images(
                file.contents,
                images,
                segments=is_sound and (request.segments or request.loadable_only),
                loadable_only=request.loadable_only,
                kernels=is_sound and (request.kernels or request.top is not None),
                progress=progress,
            )
            file.listed = list(listed)
    except DamagedModuleError as error:
        file.add_damage(error)
        _list(file, images, request, bars)


def _compare_rank_and_extract(result: InspectionResult, bars: ProgressBars) -> None:
    request = result.request
    if earlier := request.earlier_build:
        from gputool_core.inspection.diff import compare_builds

        with bars("Comparing") as progress:
            before = read_contents(earlier.open(), earlier.name, progress)
            after = result.files[0].contents
            result.diff = compare_builds(before, after, request.image_filter, progress)
    if request.top:
        from gputool_core.inspection.ranking import rank

        result.ranking = rank([(file.contents, file.listed) for file in result.files])
    if request.extract_to:
        from gputool_core.inspection.extract import extract_images

        images = [listed.image for file in result.files for listed in file.listed]
        with bars("Extracting") as progress:
            extract_images(images, request.extract_to, progress)
        result.extracted = len(images)
