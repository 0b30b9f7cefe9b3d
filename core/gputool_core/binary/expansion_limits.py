"""Limits on how many members and decompressed bytes one file may expand to."""

from gputool_core.binary.compression import HIGHEST_RATIO
from gputool_core.errors import InputError

MOST_ITEMS = 250_000
_ALWAYS_ALLOWED = 1 << 31


class ExpansionLimits:
    """Counts a file's members and entries, which are each within limits but may add up."""

    def __init__(self, file_size: int, source: str) -> None:
        self._source = source
        self._most_bytes = max(_ALWAYS_ALLOWED, file_size * HIGHEST_RATIO)
        self._items = self._bytes = 0

    def take(self, decompressed_size: int = 0) -> None:
        """Count a member or a fatbin's entry. Not a BinaryError, which a search passes over."""
        self._items += 1
        self._bytes += decompressed_size
        if self._items > MOST_ITEMS:
            message = f"it has over {MOST_ITEMS:,} members and fatbin entries, which is the limit"
            raise InputError(message, self._source)
        if self._bytes > self._most_bytes:
            raise InputError(
                f"its images claim over {self._most_bytes:,} bytes in all, which is outside the "
                "limits on decompression",
                self._source,
            )
