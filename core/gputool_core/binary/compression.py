"""LZ4 blocks and zstd frames, with a cap on what a few bytes may grow into."""

from __future__ import annotations

import threading
from enum import StrEnum
from functools import cached_property
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import zstandard

LARGEST_IMAGE = (1 << 31) - 1
_ALWAYS_PLAUSIBLE = 64 << 20
HIGHEST_RATIO = 500  # Machine code and PTX shrink 5 to 60 times.
_ZSTD_LEVEL = 3


class Compression(StrEnum):
    NONE = "none"
    LZ4 = "lz4"
    ZSTD = "zstd"
    OPAQUE = "opaque"  # NVIDIA's own coding of LTO-IR, which is passed on as it is stored.


class CorruptStreamError(Exception):
    """For the caller to report, with the place that only it knows."""


class _Contexts(threading.local):
    """zstd contexts are slow to make, and cannot be shared between threads."""

    @cached_property
    def compressor(self) -> zstandard.ZstdCompressor:
        import zstandard

        return zstandard.ZstdCompressor(level=_ZSTD_LEVEL)

    @cached_property
    def decompressor(self) -> zstandard.ZstdDecompressor:
        import zstandard

        return zstandard.ZstdDecompressor()


_contexts = _Contexts()


def is_plausible(stored_size: int, size: int) -> bool:
    return size <= max(_ALWAYS_PLAUSIBLE, stored_size * HIGHEST_RATIO)


def compress(data: bytes, compression: Compression) -> bytes:
    if compression is Compression.ZSTD:
        return _contexts.compressor.compress(data)
    if compression is Compression.LZ4:
        import lz4.block

        return bytes(lz4.block.compress(data, store_size=False))
    return data


def decompress(stored: bytes, compression: Compression, size: int) -> bytes:
    """Return exactly `size` bytes. No more than that is ever allocated."""
    if compression not in (Compression.ZSTD, Compression.LZ4):
        data = stored
    elif not 0 < size <= LARGEST_IMAGE or not is_plausible(len(stored), size):
        raise CorruptStreamError(
            f"{len(stored):,} bytes of {compression} claim to hold {size:,}, "
            "which is outside the limits on decompression"
        )
    else:
        data = (_from_zstd if compression is Compression.ZSTD else _from_lz4)(stored, size)
    if len(data) != size:
        raise CorruptStreamError(f"the data holds {len(data):,} bytes, not the {size:,} declared")
    return data


def _from_zstd(stored: bytes, size: int) -> bytes:
    import zstandard

    try:
        # The library allocates what the frame declares, whatever limit it is given.
        if (declared := zstandard.frame_content_size(stored)) not in (size, -1):
            raise CorruptStreamError(
                f"the zstd frame holds {declared:,} bytes, not the {size:,} declared"
            )
        return _contexts.decompressor.decompress(stored, max_output_size=size)
    except zstandard.ZstdError as error:
        raise CorruptStreamError("the zstd data is damaged") from error


def _from_lz4(stored: bytes, size: int) -> bytes:
    import lz4.block

    try:
        return bytes(lz4.block.decompress(stored, uncompressed_size=size))
    except lz4.block.LZ4BlockError as error:
        raise CorruptStreamError("the LZ4 data is damaged") from error
