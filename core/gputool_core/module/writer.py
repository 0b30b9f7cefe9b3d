"""Writes a module front to back, so that it can go to a pipe, holding a few MiB at a time."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import partial
from hashlib import sha256
from itertools import chain, pairwise
from typing import NamedTuple

from gputool_core.binary.compression import Compression, compress, is_plausible
from gputool_core.binary.image import Image
from gputool_core.binary.parallel import batched, ordered_map
from gputool_core.binary.storage import Bytes
from gputool_core.binary.walk import MODULE_MAGIC, Progress
from gputool_core.module import layout
from gputool_core.module.index import Index, Piece, encode_index, module_id

_TASK_BYTES = 2 << 20

Span = tuple[int, int]


class Written(NamedTuple):
    module_id: str
    size: int


class _Window(NamedTuple):
    """Neighbouring pieces of one image, which are read together."""

    data: Bytes
    spans: list[Span]
    numbers: list[int]  # The image's list of pieces, to be filled.

    @property
    def size(self) -> int:
        return self.spans[-1][1] - self.spans[0][0]


class _Hashed(NamedTuple):
    digest: str
    data: memoryview
    numbers: list[int]


def write_module(
    write: Callable[[bytes], object],
    images: Sequence[Image],
    target: str,
    toolchain: str | None,
    compression: Compression,
    progress: Progress,
) -> Written:
    # One file on many tiles is read once.
    distinct: dict[Hashable, tuple[Image, list[int]]] = {}
    entries = [
        (image, distinct.setdefault((image.content, image.known_extents), (image, []))[1])
        for image in images
    ]
    total = sum(image.size for image, _ in distinct.values())

    header = layout.HEADER.pack(MODULE_MAGIC, layout.VERSION)
    write(header)
    windows = batched(_windows(distinct.values()), lambda each: each.size, _TASK_BYTES)
    unseen = _first_occurrences(ordered_map(_read_and_hash, windows), total, progress)
    tasks = batched(unseen, lambda each: len(each[1]), _TASK_BYTES // 2)
    pieces = []
    for piece, stored in chain.from_iterable(ordered_map(partial(_store, compression), tasks)):
        write(stored)
        pieces.append(piece)

    index = encode_index(Index(target, toolchain, compression, pieces, entries))
    stored = compress(index, Compression.ZSTD)
    if len(stored) >= len(index) or not is_plausible(len(stored), len(index)):
        stored = index
    offset = len(header) + sum(each.stored_size for each in pieces)
    place = layout.INDEX_PLACE.pack(offset, len(stored), len(index))
    write(stored + layout.TRAILER.pack(place, layout.seal(header, stored, place), layout.END_MARK))
    return Written(module_id(index), offset + len(stored) + layout.TRAILER.size)


def _spans(image: Image) -> Iterator[Span]:
    """Cut at the segments' ends, so that equal segments of different images give equal pieces."""
    ends = {0, image.size}
    for extent in image.known_extents or ():
        ends |= {extent.offset, extent.offset + extent.file_size}
    for first, last in pairwise(sorted(ends)):
        for start in range(first, last, layout.LARGEST_PIECE):
            yield start, min(start + layout.LARGEST_PIECE, last)


def _windows(images: Iterable[tuple[Image, list[int]]]) -> Iterator[_Window]:
    for image, numbers in images:
        data = image.content()
        for spans in batched(_spans(image), lambda span: span[1] - span[0], _TASK_BYTES):
            yield _Window(data, spans, numbers)


def _read_and_hash(windows: list[_Window]) -> list[_Hashed]:
    hashed = []
    for data, spans, numbers in windows:
        first = spans[0][0]
        view = memoryview(data[first : spans[-1][1]])
        for start, end in spans:
            piece = view[start - first : end - first]
            hashed.append(_Hashed(sha256(piece).hexdigest(), piece, numbers))
    return hashed


def _first_occurrences(
    batches: Iterable[list[_Hashed]], total: int, progress: Progress
) -> Iterator[tuple[str, bytes]]:
    """Number the pieces as they come, and pass on those not seen before."""
    known: dict[str, int] = {}
    done = 0
    for batch in batches:
        for digest, data, numbers in batch:
            if digest not in known:
                known[digest] = len(known)
                yield digest, bytes(data)  # A copy, lest a small piece hold its whole window.
            numbers.append(known[digest])
            done += len(data)
        progress(done, total)


def _store(compression: Compression, batch: list[tuple[str, bytes]]) -> list[tuple[Piece, bytes]]:
    results = []
    for digest, data in batch:
        packed = compress(data, compression)
        if len(packed) < len(data):
            piece = Piece(digest, len(data), compression, len(packed), sha256(packed).hexdigest())
            results.append((piece, packed))
        else:
            results.append((Piece(digest, len(data), Compression.NONE, len(data), digest), data))
    return results
