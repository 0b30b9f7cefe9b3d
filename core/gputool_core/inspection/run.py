"""Answers one `inspect-segments` question: reads the files, lists them and runs the gates."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple

from gputool_core.binary.gpumod.reader import DamagedModuleError
from gputool_core.binary.image import Image
from gputool_core.binary.storage import Bytes
from gputool_core.errors import InputError
from gputool_core.inputs.contents import Contents, read_contents
from gputool_core.inputs.formats import Format
from gputool_core.inspection import checks
from gputool_core.inspection.checks import Coverage, Verdict
from gputool_core.inspection.listing import Listed, Selection, list_images
from gputool_core.module.toolchain import given_toolchain
from gputool_core.progress import Progress

# Given the name of a task, it lends the function to which that task reports.
Reporter = Callable[[str], AbstractContextManager[Progress]]


class Request(NamedTuple):
    selection: Selection
    segments: bool = False
    loadable_only: bool = False
    kernels: bool = False
    extracts: bool = False  # Then all the files' images go into one folder.
    verify: bool = False
    check_package_hash: bool = True
    toolchain: str | None = None
    required_archs: Sequence[str] = ()
    max_size: int | None = None


class Inspection(NamedTuple):
    contents: Contents
    listed: Sequence[Listed]
    verdicts: Sequence[Verdict]
    coverage: Sequence[Coverage] = ()

    @property
    def images(self) -> list[Image]:
        return [each.image for each in self.listed]

    @property
    def is_readable(self) -> bool:
        return self.contents.format is not Format.MODULE or self.contents.module is not None

    @property
    def failures(self) -> list[Verdict]:
        return [each for each in self.verdicts if not each.passed]

    @property
    def loads(self) -> bool:
        """Whether nothing was found that should keep the images from being used."""
        return not any(each.gate in ("verify", "toolchain") for each in self.failures)

    def with_damage(self, error: DamagedModuleError) -> "Inspection":
        message = error.message if error.source == self.contents.path else str(error)
        return self._replace(verdicts=[*self.verdicts, Verdict("verify", False, message)])


def inspect_files(
    inputs: Iterable[tuple[str, Bytes]], request: Request, report: Reporter
) -> list[Inspection]:
    opened = [_open(path, data, report) for path, data in inputs]
    readable = [each for each in opened if isinstance(each, Contents)]
    chosen = iter(request.selection.apply(readable, rename=request.extracts))
    return [
        _inspect(each, next(chosen), request, report) if isinstance(each, Contents) else each
        for each in opened
    ]


def _open(path: str, data: Bytes, report: Reporter) -> Contents | Inspection:
    """A module that is too damaged to list is an answer, not an error."""
    try:
        with report("Reading") as progress:
            return read_contents(data, path, progress)
    except DamagedModuleError as error:
        if error.source != path:
            raise
        return Inspection(Contents(path, Format.MODULE, len(data), ()), (), ()).with_damage(error)


def _inspect(
    contents: Contents, images: list[Image], request: Request, report: Reporter
) -> Inspection:
    """The gates judge the whole file, whatever part of it is listed."""
    verdicts = _toolchain_verdicts(contents, request)
    coverage = []
    for name in request.required_archs:
        from gputool_core.devices import find_device

        verdict, counts = checks.check_coverage(contents, find_device(name))
        verdicts.append(verdict)
        coverage.append(counts)
    if request.max_size is not None:
        verdicts.append(checks.check_size(contents, request.max_size))
    if request.verify:
        with report("Verifying") as progress:
            verdicts.append(checks.check_integrity(contents, progress))

    def listing(unpacks: bool) -> Inspection:
        with report("Reading cubins") as progress:
            listed = list_images(
                contents,
                images,
                segments=unpacks and (request.segments or request.loadable_only),
                loadable_only=request.loadable_only,
                kernels=unpacks and request.kernels,
                progress=progress,
            )
            return Inspection(contents, list(listed), verdicts, coverage)

    try:
        return listing(unpacks=not request.verify or verdicts[-1].passed)
    except DamagedModuleError as error:
        return listing(unpacks=False).with_damage(error)


def _toolchain_verdicts(contents: Contents, request: Request) -> list[Verdict]:
    expected = given_toolchain(request.toolchain)
    if not expected or not request.check_package_hash:
        return []
    modules = contents.modules
    if request.toolchain and not modules:
        message = f"--toolchain checks a module's package hash, and this {contents.format} has none"
        raise InputError(message, contents.path)
    return [checks.check_package_hash(each, expected) for each in modules]
