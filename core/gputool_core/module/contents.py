"""What is inside a file: a module, any binary that the readers know, or PTX."""

from collections.abc import Sequence
from typing import NamedTuple

from gputool_core.binary.image import Image
from gputool_core.binary.naming import UniqueNames, base_name
from gputool_core.binary.region import Region
from gputool_core.binary.storage import Bytes
from gputool_core.binary.walk import Format, Progress, Walker, binary_format, no_progress
from gputool_core.errors import InputError
from gputool_core.module.ptx_images import may_hold_ptx, ptx_images
from gputool_core.module.reader import ModuleFile, is_module

EMPTY_INPUT = "it is empty; if it was piped, did the command before fail?"


class Contents(NamedTuple):
    path: str
    format: Format
    size: int
    images: Sequence[Image]
    module: ModuleFile | None = None
    inner_modules: Sequence[ModuleFile] = ()  # Those among the members of an archive or a wheel.


def is_binary(data: Bytes) -> bool:
    """Whether it is a module, cubin, fatbin, ELF file, archive or wheel. PTX is not."""
    return binary_format(data) is not None or is_module(data)


def read_contents(
    data: Bytes, path: str, progress: Progress = no_progress, name: str | None = None
) -> Contents:
    """Read the headers and leave the images packed. A wheel's members have to be inflated.

    The images are named after `name`, which is the file's unless given.
    """
    found = binary_format(data)
    if found in (Format.MODULE, None) and is_module(data):
        module = ModuleFile(data, path)
        return Contents(path, Format.MODULE, len(data), module.images, module)
    name = name or file_name(path)
    if found:
        modules: list[ModuleFile] = []

        def read_module(member: Region) -> Sequence[Image]:
            modules.append(ModuleFile(member, member.source))
            return modules[-1].images

        images = Walker(read_module, progress).images(Region(data, path), name)
        return Contents(path, found, len(data), images, inner_modules=modules)
    if may_hold_ptx(data):
        names = UniqueNames()
        images = [e.named(names.claim(e.name)) for e in ptx_images(data, name, path)]
        return Contents(path, Format.PTX, len(data), images)
    raise InputError(why_unreadable(data), path)


def file_name(path: str) -> str:
    """`k.ptx` for `build/k.ptx`, and `stdin` for `<stdin>`."""
    return base_name(path).strip("<>")


def why_unreadable(data: Bytes) -> str:
    if not len(data):
        return EMPTY_INPUT
    if data[:2] == b"MZ":
        return "Windows programs and DLLs are not read; give the .fatbin or .cubin files"
    return (
        f"at offset 0x0: the bytes {data[:8].hex(' ')} start no module, PTX, cubin, fatbin, "
        "ELF file, archive or wheel"
    )
