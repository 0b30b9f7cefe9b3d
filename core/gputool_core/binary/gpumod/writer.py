"""Writes a module front to back, so that it can go to a pipe, holding a few MiB at a time."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import lru_cache, partial
from hashlib import sha256
from itertools import chain, pairwise

from gputool_core.binary.compression import Compression, compress, is_plausible
from gputool_core.binary.elf import Extent
from gputool_core.binary.gpumod import layout
from gputool_core.binary.gpumod.index import Index, Piece, encode_index, module_id
from gputool_core.binary.image import Image
from gputool_core.binary.parallel import TASK_BYTES, batched, ordered_map
from gputool_core.progress import Progress

_REPEATS_BYTES = 16 << 20
_SAMPLE_BYTES = 32

Span = tuple[int, int]


class _Deduplicator:
    """Numbers the distinct pieces in the order in which they first come."""

    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}
        # Comparing bytes is ten times as fast as hashing them, so some pieces that have come
        # twice are kept, each under its size and a sample of its bytes.
        self._repeats: dict[tuple[int, bytes], tuple[int, bytes]] = {}
        self._room = _REPEATS_BYTES

    def add(self, window: bytes, start: int, end: int) -> tuple[int, str | None]:
        """The number of the piece `window[start:end]` and, if it is new, its digest."""
        sample = end - start, window[start : end : (end - start) // _SAMPLE_BYTES + 1]
        repeat = self._repeats.get(sample)
        if repeat and window.startswith(repeat[1], start):  # With no copy of the piece.
            return repeat[0], None
        piece = memoryview(window)[start:end]
        digest = sha256(piece).hexdigest()
        if digest not in self._numbers:
            return self._numbers.setdefault(digest, len(self._numbers)), digest
        if not repeat and len(piece) <= self._room:
            self._repeats[sample] = self._numbers[digest], bytes(piece)
            self._room -= len(piece)
        return self._numbers[digest], None


def write_module(
    write: Callable[[bytes], object],
    images: Sequence[Image],
    target: str,
    toolchain: str | None,
    compression: Compression,
    progress: Progress,
) -> tuple[str, int]:
    """Return the module's id and its size in bytes."""
    # One file on many tiles is read once.
    distinct: dict[Hashable, tuple[Image, list[int]]] = {}
    entries = [
        (image, distinct.setdefault((image.content, image.known_extents), (image, []))[1])
        for image in images
    ]

    header = layout.HEADER.pack(layout.MODULE_MAGIC, layout.VERSION)
    write(header)
    unseen = _new_pieces([*distinct.values()], progress)
    tasks = batched(unseen, lambda task: len(task[1]), TASK_BYTES // 2)
    pieces = []
    for piece, stored in chain.from_iterable(ordered_map(partial(_store, compression), tasks)):
        write(stored)
        pieces.append(piece)

    index = encode_index(Index(target, toolchain, compression, pieces, entries))
    stored = compress(index, Compression.ZSTD)
    if len(stored) >= len(index) or not is_plausible(len(stored), len(index)):
        stored = index
    offset = len(header) + sum(piece.stored_size for piece in pieces)
    place = layout.INDEX_PLACE.pack(offset, len(stored), len(index))
    write(stored + layout.TRAILER.pack(place, layout.seal(header, stored, place), layout.END_MARK))
    return module_id(index), offset + len(stored) + layout.TRAILER.size


@lru_cache(maxsize=256)  # Most tiles are laid out alike.
def _cut(size: int, extents: tuple[Extent, ...]) -> list[list[Span]]:
    """Cut at the segments' ends, so that equal segments of different images give equal pieces."""
    ends = {end for extent in extents for end in (extent.offset, extent.offset + extent.file_size)}
    spans = (
        (start, min(start + layout.LARGEST_PIECE, last))
        for first, last in pairwise(sorted({0, size, *ends}))
        for start in range(first, last, layout.LARGEST_PIECE)
    )
    return list(batched(spans, lambda span: span[1] - span[0], TASK_BYTES))


def _new_pieces(
    images: list[tuple[Image, list[int]]], progress: Progress
) -> Iterator[tuple[str, bytes]]:
    """Yield each piece not seen before, and fill in each image's list of piece numbers."""
    deduplicator = _Deduplicator()
    done, total = 0, sum(image.size for image, _ in images)
    for image, numbers in images:
        data = image.content()
        for spans in _cut(image.size, image.known_extents or ()):
            first, last = spans[0][0], spans[-1][1]
            window = data[first:last]  # Neighbouring pieces are read together.
            for start, end in spans:
                number, digest = deduplicator.add(window, start - first, end - first)
                numbers.append(number)
                if digest:
                    yield digest, window[start - first : end - first]
            progress(done + last, total)
        done += image.size


def _store(compression: Compression, batch: list[tuple[str, bytes]]) -> list[tuple[Piece, bytes]]:
    results = []
    for digest, data in batch:
        packed = compress(data, compression)
        if len(packed) < len(data):
            piece = Piece(digest, len(data), compression, sha256(packed).hexdigest(), len(packed))
            results.append((piece, packed))
        else:
            results.append((Piece(digest, len(data), Compression.NONE, digest, len(data)), data))
    return results
