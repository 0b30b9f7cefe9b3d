"""The fixed parts of a module file: header, pieces, index, trailer, with no gaps between them."""

from hashlib import sha256
from struct import Struct

from gputool_core.binary.storage import Bytes

MODULE_MAGIC = b"\x89GPUMOD\n"
VERSION = 1
HEADER = Struct("<8sI")  # Magic and version.
INDEX_PLACE = Struct("<QQQ")  # The index's offset, stored size and size.
TRAILER = Struct(f"<{INDEX_PLACE.size}s32s8s")  # The index's place, the seal, and the end mark.
END_MARK = b"GPUMODZ\n"
LARGEST_PIECE = 1 << 20


def seal(header: bytes, stored_index: bytes, index_place: bytes) -> bytes:
    """Covers all but the pieces, whose hashes are in the index."""
    return sha256(header + stored_index + index_place).digest()


def is_module(data: Bytes) -> bool:
    """Either end is enough, so that damage to the other is reported as damage."""
    return data[: len(MODULE_MAGIC)] == MODULE_MAGIC or data[-len(END_MARK) :] == END_MARK
