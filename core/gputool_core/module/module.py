"""A program's device code, as one value that can be saved and loaded."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import IO

from gputool_core.binary.compression import Compression
from gputool_core.binary.gpumod.reader import DamagedModuleError, ModuleFile
from gputool_core.binary.image import Image
from gputool_core.binary.storage import stream_bytes
from gputool_core.errors import RuleError
from gputool_core.module.parts import Part
from gputool_core.module.targets import find_target
from gputool_core.module.toolchain import (
    check_toolchain,
    given_toolchain,
    package_hash,
    recorded_toolchain,
)
from gputool_core.progress import Progress, no_progress

_CODECS = (Compression.NONE, Compression.LZ4, Compression.ZSTD)


@dataclass(frozen=True, slots=True)
class Segment:
    """`data` goes to `address`, and zeros fill the rest of `memory_size`. A cubin has no tile."""

    tile: int | None
    address: int
    file_size: int
    memory_size: int
    flags: int  # As in ELF: 4 readable, 2 writable, 1 executable.
    _image: Image = field(repr=False, compare=False)
    _offset: int = field(repr=False, compare=False)

    @property
    def data(self) -> bytes:
        """Read, and checked against its hashes, on each use."""
        return self._image.content()[self._offset : self._offset + self.file_size]


class Module:
    """Device code for one target. Files are read when their bytes are needed, not before."""

    def __init__(
        self,
        parts: Iterable[Part] = (),
        target: str | None = None,
        toolchain: str | None = None,
        tile_pattern: str | None = None,
    ) -> None:
        """Gather the parts for a target such as `cuda` or `ipu-mk2`, by default an inferred one.

        `toolchain` names what built them, and `tile_pattern` finds the tile in a file's name.
        Raises RuleError for a host target, or for parts that do not fit together on it.
        """
        from gputool_core.module import rules
        from gputool_core.module.gather import PartImages

        wanted = None if target is None else find_target(target)
        found = PartImages(parts, tile_pattern)
        chosen = wanted or rules.infer_target(found.images)
        rules.check_images(found.images, chosen)
        self.images: Sequence[Image] = rules.in_canonical_form(found.images)
        self.target = chosen.name
        self.toolchain = given_toolchain(toolchain) or recorded_toolchain(self.images)
        self.warnings: Sequence[str] = found.warnings(knows_target=wanted is not None)
        self._file: ModuleFile | None = None

    @classmethod
    def deserialize(
        cls, stream: IO[bytes], check_package_hash: bool = True, toolchain: str | None = None
    ) -> "Module":
        """Load the module that runs from the stream's position to its end.

        The stream may then be closed. The package hash is compared with `toolchain`, else with
        GPUTOOL_TOOLCHAIN, if either is given. Raises ToolchainError if it differs,
        NewerFormatError or DamagedModuleError.
        """
        name = getattr(stream, "name", None)
        source = name if isinstance(name, str) else "<stream>"
        file = ModuleFile(stream_bytes(stream, source), source)
        if check_package_hash and (expected := given_toolchain(toolchain)):
            check_toolchain(file.index.toolchain, expected, source)
        module = cls.__new__(cls)
        module.images, module.warnings = file.images, ()
        module.target, module.toolchain = file.index.target, file.index.toolchain
        module._file, module.module_id = file, file.module_id
        return module

    def serialize(
        self, stream: IO[bytes], compression: str | None = None, progress: Progress = no_progress
    ) -> int:
        """Write the module and return its size. The stream need not be seekable.

        `compression` is `none`, `lz4` or `zstd`; by default that of the file loaded, else zstd.
        """
        compression = compression or (self._file.index.compression if self._file else "zstd")
        if compression not in _CODECS:
            raise RuleError("compression", f"{compression!r} is not none, lz4 or zstd")
        self.module_id, size = self._write(_writer(stream), Compression(compression), progress)
        return size

    @cached_property
    def module_id(self) -> str:
        """A SHA-256 of what the module holds, whatever its compression."""
        return self._write(len, Compression.NONE, no_progress)[0]

    @property
    def package_hash(self) -> str | None:
        return package_hash(self.toolchain)

    def verify(self, progress: Progress = no_progress) -> None:
        """Check every byte that was loaded; DamagedModuleError names the tile and the segment."""
        if self._file and (damage := self._file.find_damage(progress)):
            more = f" (and {len(damage) - 1:,} more pieces)" if damage[1:] else ""
            raise DamagedModuleError(damage[0] + more, self._file.source)

    def segments(self) -> Iterator[Segment]:
        """Image by image: cubins first, then the tiles in rising order."""
        for image in self.images:
            for address, file_size, memory_size, flags, offset in image.extents():
                yield Segment(image.tile, address, file_size, memory_size, flags, image, offset)

    def loadable_segments(self) -> Iterator[Segment]:
        """The segments that have bytes in the file."""
        return (segment for segment in self.segments() if segment.file_size)

    def for_each_segment(self, f: Callable[[int | None, int, int, int, bytes], object]) -> None:
        """Call `f(tile, address, file_size, memory_size, data)`."""
        for segment in self.segments():
            f(segment.tile, segment.address, segment.file_size, segment.memory_size, segment.data)

    def for_each_loadable_segment(self, f: Callable[[int | None, int, int, bytes], object]) -> None:
        """Call `f(tile, address, size, data)`."""
        for segment in self.loadable_segments():
            f(segment.tile, segment.address, segment.file_size, segment.data)

    def __repr__(self) -> str:
        return f"<Module for {self.target}, {len(self.images)} images>"

    def _write(
        self, write: Callable[[bytes], object], compression: Compression, progress: Progress
    ) -> tuple[str, int]:
        from gputool_core.binary.gpumod.writer import write_module

        return write_module(write, self.images, self.target, self.toolchain, compression, progress)


def _writer(stream: IO[bytes]) -> Callable[[bytes], None]:
    def write(data: bytes) -> None:
        # An unbuffered stream may take only a part.
        while (taken := stream.write(data)) is not None and taken < len(data):
            data = data[taken:]

    return write
