"""The contents of a wheel or other zip file, a tar file, and gzip data."""

import io
import zipfile
import zlib
from collections.abc import Iterator

from gputool_core.binary.compression import is_plausible
from gputool_core.binary.expansion_limits import ExpansionLimits
from gputool_core.binary.region import Region
from gputool_core.binary.storage import CHUNK_BYTES, spool
from gputool_core.progress import Progress

_ZIP_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    NotImplementedError,
    OSError,
    OverflowError,
    RuntimeError,  # An encrypted member.
    ValueError,
)


def wheel_members(
    region: Region, limits: ExpansionLimits, progress: Progress
) -> list[tuple[str, Region]]:
    """Inflate the members into one temporary file, and return each with its path."""
    try:
        wheel = zipfile.ZipFile(_Stream(region))
    except _ZIP_ERRORS as error:
        message = "a zip file should end with its directory; this one is truncated or damaged"
        raise region.error(region.size, message) from error
    members = [member for member in wheel.infolist() if member.file_size]
    total = sum(member.file_size for member in members)
    if not is_plausible(region.size, total):
        message = f"its members claim {total:,} bytes, which is outside the limits on decompression"
        raise region.error(0, message)
    limits.take(total)
    spans: list[tuple[str, int, int]] = []

    def inflate() -> Iterator[bytes]:
        written = 0
        for member in members:
            start = written
            for piece in _pieces(wheel, member, region):
                written += len(piece)
                progress(written, total)
                yield piece
            spans.append((member.filename, start, written - start))

    inflated = Region(spool(inflate(), region.source), region.source)
    return [(name, inflated.member(start, size, name)) for name, start, size in spans]


def _pieces(wheel: zipfile.ZipFile, member: zipfile.ZipInfo, region: Region) -> Iterator[bytes]:
    offset = max(member.header_offset, 0)
    # zipfile puts no limit on what the other methods produce in one step.
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise region.error(offset, f"{member.filename} is not deflated as in a wheel; unzip it")
    try:
        with wheel.open(member) as stream:
            while piece := stream.read(CHUNK_BYTES):
                yield piece
    except _ZIP_ERRORS as error:
        raise region.error(offset, f"cannot inflate {member.filename}: {error}") from error


def tar_members(region: Region) -> Iterator[tuple[str, Region]]:
    """Yield each regular file of a tar archive, with its path."""
    import tarfile

    try:
        with tarfile.TarFile(fileobj=_Stream(region)) as archive:
            for member in archive:
                if member.isfile():
                    yield member.name, region.member(member.offset_data, member.size, member.name)
    except (tarfile.TarError, RecursionError, *_ZIP_ERRORS) as error:
        raise region.error(0, f"the tar file is truncated or damaged: {error}") from error


def gunzip(region: Region) -> Iterator[bytes]:
    """Yield what gzip data holds, in pieces. Raises BinaryError if it is damaged or a bomb."""
    import gzip

    size = 0
    try:
        with gzip.GzipFile(fileobj=_Stream(region)) as stream:
            while piece := stream.read(CHUNK_BYTES):
                if not is_plausible(region.size, size := size + len(piece)):
                    raise region.error(0, "its contents are outside the limits on decompression")
                yield piece
    except _ZIP_ERRORS as error:
        raise region.error(0, f"the gzip data is truncated or damaged: {error}") from error


class _Stream(io.RawIOBase):
    def __init__(self, region: Region) -> None:
        self._region = region
        self._position = 0

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self._region.size)[whence]
        if position < 0:
            raise OSError("an offset lies before the start of the file")
        self._position = position
        return position

    def read(self, size: int = -1) -> bytes:
        data = self._region[self._position : None if size < 0 else self._position + size]
        self._position += len(data)
        return data
