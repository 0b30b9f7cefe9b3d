"""What a file holds: its images, its build logs, and what could not be read."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from gputool_core.binary.gpumod.reader import ModuleFile
from gputool_core.binary.image import Image, Kind
from gputool_core.binary.naming import base_name
from gputool_core.binary.region import Region
from gputool_core.binary.storage import Bytes, PathBytes
from gputool_core.errors import InputError
from gputool_core.inputs.files import Input, files_under
from gputool_core.inputs.find_images import ImageFinder
from gputool_core.inputs.formats import Format, detect_format, is_data
from gputool_core.inputs.ptx_images import ptx_modules
from gputool_core.inputs.unread import Unread
from gputool_core.progress import Progress, no_progress
from gputool_core.ptx.syntax import PtxModule
from gputool_core.text import check_size

EMPTY_INPUT = "it is empty; if it was piped, did the command before fail?"


class Contents(NamedTuple):
    path: str
    format: Format
    size: int
    images: Sequence[Image] = ()
    modules: Sequence[ModuleFile] = ()  # The file itself, or those among its members.
    logs: Sequence[Region] = ()
    unread: Sequence[Unread] = ()
    members: Mapping[str, Region] = {}  # Of an archive or a wheel, by their source.
    host_files: Collection[str] = ()  # The sources of the ELF images that are host code.
    is_in_folder: bool = False  # It was found there, and not named.

    @property
    def module(self) -> ModuleFile | None:
        """The module that the file is, unless it is none or is too damaged to open."""
        return self.modules[0] if self.format is Format.MODULE and self.modules else None

    @property
    def has_device_code(self) -> bool:
        return any(i.kind is not Kind.ELF or i.source not in self.host_files for i in self.images)

    def file_beside(self, image: Image, suffix: str) -> Bytes | None:
        """Return the file or member that is named as the image's own, but for its suffix.

        An image in a fatbin or a module has no file of its own.
        """
        if image.fatbin or image.section or self.format is Format.MODULE:
            return None
        if image.source != self.path:
            return self.members.get(f"{image.source.rpartition('.')[0]}{suffix})")
        path = Path(self.path).with_suffix(suffix)
        return PathBytes(str(path)) if path.is_file() else None


def read_inputs(inputs: Iterable[Input], progress: Progress = no_progress) -> Iterator[Contents]:
    """Yield the contents of each named file, and of each file in a folder that has any.

    A file gives the same images alone, in a folder and in a wheel. Raises InputError if a named
    file is in no known format, or if any binary is damaged.
    """
    for named in inputs:
        if not named.is_folder:
            yield read_contents(named.open(), named.name, progress)
            continue
        for path in files_under(named.name):
            try:
                data = PathBytes(path)
            except InputError as error:
                yield Contents(path, Format.UNKNOWN, 0, unread=[Unread(path, error.message)])
                continue
            if found := detect_format(data):
                yield _contents(data, path, found, progress, file_name(path), is_member=True)


def read_contents(
    data: Bytes, path: str, progress: Progress = no_progress, name: str | None = None
) -> Contents:
    """Read one file's headers, and leave its images compressed.

    Args:
        data: The file's bytes.
        path: Names it in messages.
        progress: Told of a wheel's members as they are inflated.
        name: What the images are named after. Default: the file's name.

    Raises:
        InputError: The file is damaged, or in no known format.
    """
    if not (found := detect_format(data)):
        check_size(len(data), path)
        raise InputError(_why_unreadable(data), path)
    return _contents(data, path, found, progress, name or file_name(path), is_member=False)


def read_ptx(inputs: Iterable[Input]) -> tuple[list[PtxModule], list[Unread]]:
    """Return every PTX module in the inputs, embedded ones included, and what was not read."""
    modules: list[PtxModule] = []
    unread: list[Unread] = []
    for contents in read_inputs(inputs):
        modules += (m for i in contents.images if i.kind is Kind.PTX for m in ptx_modules(i))
        unread += contents.unread
    return modules, unread


def file_name(path: str) -> str:
    """`k.ptx` for `build/k.ptx`, and `stdin` for `<stdin>`."""
    return base_name(path).strip("<>")


def _contents(
    data: Bytes, path: str, found: Format, progress: Progress, name: str, is_member: bool
) -> Contents:
    finder = ImageFinder(Region(data, path), progress)
    images = finder.images(found, name, is_member)
    met = finder.modules, finder.logs, finder.unread, finder.members, finder.host_files
    return Contents(path, found, len(data), images, *met, is_member)


def _why_unreadable(data: Bytes) -> str:
    head = data[:256]
    if not head.strip():
        return EMPTY_INPUT
    if b"\0\0" in head or is_data(head):
        return (
            f"at offset 0x0: the binary data {head[:8].hex(' ')} starts no module, cubin, fatbin, "
            "ELF or PE file, archive or wheel"
        )
    return (
        "this is not PTX, which starts with .version and .target, nor a binary or a build log. "
        "Source code must be compiled first, as with `nvcc -ptx`"
    )
