"""Opens a module file. The index is checked at once, and each piece whenever it is read."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from hashlib import sha256
from itertools import accumulate

from gputool_core.binary.compression import Compression, CorruptStreamError, decompress
from gputool_core.binary.gpumod import layout
from gputool_core.binary.image import Image
from gputool_core.binary.parallel import TASK_BYTES, batched, ordered_map
from gputool_core.binary.region import BinaryError
from gputool_core.binary.storage import Bytes
from gputool_core.binary.tiles import name_tiles
from gputool_core.errors import InputError
from gputool_core.names import listed
from gputool_core.progress import Progress, no_progress

_CACHED_PIECES = 8


class DamagedModuleError(BinaryError):
    """A module's bytes are not those that were written."""

    file_size = 0  # Set if the damage keeps the module from opening.


class NewerFormatError(InputError):
    """A later gputool wrote the module."""


class ModuleFile:
    def __init__(self, data: Bytes, source: str) -> None:
        from gputool_core.binary.gpumod.index import decode_index, module_id  # Loads msgspec.

        self._data = data
        self.source = source
        index_offset, encoded = self._read_index()
        try:
            self.index = decode_index(encoded, source)
        except ValueError as error:
            raise self._damaged(index_offset, f"the index is invalid: {error}") from error
        self.module_id = module_id(encoded)
        sizes = (piece.stored_size for piece in self.index.pieces)
        self._offsets = list(accumulate(sizes, initial=layout.HEADER.size))
        if self._offsets[-1] != index_offset:
            message = f"the index starts here, but its pieces end at {self._offsets[-1]:#x}"
            raise self._damaged(index_offset, message)
        self.images = tuple(self._images())

    def find_damage(self, progress: Progress = no_progress) -> list[str]:
        """Check every piece, and say what each bad one belongs to."""
        pieces = self.index.pieces
        batches = batched(range(len(pieces)), lambda number: pieces[number].size, TASK_BYTES)
        damaged = []
        for last, bad in ordered_map(self._check_pieces, batches):
            damaged += bad
            progress(self._offsets[last + 1], self._offsets[-1])
        return self._describe(damaged)

    def _read_index(self) -> tuple[int, bytes]:
        data = self._data
        if not layout.is_module(data):
            raise BinaryError("this is not a gputool module", self.source)
        header, end = data[: layout.HEADER.size], len(data) - layout.TRAILER.size
        if len(header) == layout.HEADER.size:
            self._check_header(header)
        if end < layout.HEADER.size or data[-len(layout.END_MARK) :] != layout.END_MARK:
            message = "the module ends without its trailer; it was cut short, or added to"
            raise self._damaged(len(data), message)
        place, seal, _ = layout.TRAILER.unpack(data[end:])
        offset, stored_size, size = layout.INDEX_PLACE.unpack(place)
        if offset < layout.HEADER.size or offset + stored_size != end:
            message = "the trailer does not fit the file; bytes are missing, added or changed"
            raise self._damaged(end, message)
        stored = data[offset:end]
        if layout.seal(header, stored, place) != seal:
            raise self._damaged(offset, "the index is damaged: it does not match its SHA-256")
        try:
            compression = Compression.NONE if stored_size == size else Compression.ZSTD
            return offset, decompress(stored, compression, size)
        except CorruptStreamError as error:
            raise self._damaged(offset, f"the index is invalid: {error}") from error

    def _check_header(self, header: bytes) -> None:
        magic, version = layout.HEADER.unpack(header)
        if magic != layout.MODULE_MAGIC or version == 0:
            raise self._damaged(0, "the module's header is damaged")
        if version > layout.VERSION:
            raise NewerFormatError(
                f"the module has format version {version}, newer than the {layout.VERSION} that "
                "this gputool reads; upgrade gputool",
                self.source,
            )

    def _images(self) -> Iterator[Image]:
        pieces = self.index.pieces
        sizes = [piece.size for piece in pieces]
        read_piece = lru_cache(_CACHED_PIECES)(self._read_piece)
        contents: dict[tuple[int, ...], Callable[[], Bytes]] = {}
        counted: set[int] = set()
        for image, numbers in self.index.images:
            new = set(numbers) - counted  # A shared piece is counted for its first image.
            counted |= new
            content = partial(_Joined, read_piece, numbers, sizes)
            yield image._replace(
                stored_size=sum(pieces[number].stored_size for number in new),
                compression=self.index.compression,
                content=contents.setdefault(tuple(numbers), content),
            )

    def _read_piece(self, number: int) -> bytes:
        stored = self._data[self._offsets[number] : self._offsets[number + 1]]
        if (data := self._unpack(number, stored)) is None:
            raise DamagedModuleError(self._describe([number])[0], self.source)
        return data

    def _check_pieces(self, numbers: list[int]) -> tuple[int, list[int]]:
        first = self._offsets[numbers[0]]
        window = self._data[first : self._offsets[numbers[-1] + 1]]
        spans = ((n, self._offsets[n] - first, self._offsets[n + 1] - first) for n in numbers)
        bad = [n for n, start, end in spans if self._unpack(n, window[start:end]) is None]
        return numbers[-1], bad

    def _unpack(self, number: int, stored: bytes) -> bytes | None:
        piece = self.index.pieces[number]
        if sha256(stored).hexdigest() != piece.stored_digest:
            return None
        try:
            data = decompress(stored, piece.compression, piece.size)
        except CorruptStreamError:
            return None
        is_raw = piece.compression is Compression.NONE
        return data if is_raw or sha256(data).hexdigest() == piece.digest else None

    def _describe(self, damaged: Sequence[int]) -> list[str]:
        # For each piece, and each place in an image where it stands, the images that have it there.
        users: dict[int, dict[str, list[Image]]] = {number: {} for number in damaged}
        for image, numbers in self.index.images if damaged else ():
            offset = 0
            for number in numbers:
                if number in users:
                    users[number].setdefault(_place(image, offset), []).append(image)
                offset += self.index.pieces[number].size
        return [
            f"at offset {self._offsets[number]:#x}: damaged: "
            + listed([f"{_owners(images)}, {place}" for place, images in places.items()], most=3)
            for number, places in users.items()
        ]

    def _damaged(self, offset: int, message: str) -> DamagedModuleError:
        error = DamagedModuleError(f"at offset {offset:#x}: {message}", self.source)
        error.file_size = len(self._data)
        return error


def _place(image: Image, offset: int) -> str:
    for number, extent in enumerate(image.known_extents or ()):
        if extent.offset <= offset < extent.offset + extent.file_size:
            return f"segment {number} at {extent.address:#x}"
    return "outside its segments" if image.known_extents else f"from byte {offset:,}"


def _owners(images: list[Image]) -> str:
    names = listed(list(dict.fromkeys(image.name for image in images)), most=2)
    tiles = {image.tile for image in images if image.tile is not None}
    return f"{name_tiles(tiles)} ({names})" if tiles else names


class _Joined:
    """An image's bytes. A slice reads only the pieces that it touches."""

    def __init__(
        self, read_piece: Callable[[int], bytes], numbers: Sequence[int], sizes: Sequence[int]
    ) -> None:
        self._read_piece = read_piece
        self._numbers = numbers
        self._starts = list(accumulate((sizes[number] for number in numbers), initial=0))

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, span: slice, /) -> bytes:
        start, stop, _ = span.indices(len(self))
        parts = []
        place = bisect_right(self._starts, start) - 1
        while start < stop:
            piece, base = self._read_piece(self._numbers[place]), self._starts[place]
            parts.append(piece[start - base : stop - base])
            place += 1
            start = self._starts[place]
        return b"".join(parts)
