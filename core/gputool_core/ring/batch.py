"""A batch of work, and the frame in which it travels to a worker and back."""

import json
import struct
import uuid
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any

from gputool_core.errors import RuleError
from gputool_core.ring.errors import RingCorrupt
from gputool_core.ring.payload import as_bytes

_PREFIX = struct.Struct("<4sI")  # The magic, which ends in the version; the JSON's length.
_MAGIC = b"GTB1"
_EPOCH = datetime.fromtimestamp(0, UTC)
_MICROSECOND = timedelta(microseconds=1)
_TIMES = ("submitted_at", "started_at", "completed_at")
LONGEST_TEXT = 1000  # Of an id or an error: both always fit the smallest completion ring.


@dataclass(frozen=True, slots=True)
class DataBatch:
    """A request, or its result: that has the same id and metadata, and the worker's data."""

    data: bytes
    _: KW_ONLY
    id: str = field(default_factory=lambda: str(uuid.uuid4()))
    metadata: Mapping[str, Any] | None = None
    submitted_at: datetime | None = None
    started_at: datetime | None = None
    completed_at: datetime | None = None
    error: str | None = None


def encode(batch: DataBatch, reply_to: str = "") -> bytes:
    if (length := len(str(batch.id))) > LONGEST_TEXT:
        raise RuleError(
            "batch-id", f"a batch's id has {length:,} characters; the limit is {LONGEST_TEXT:,}"
        )
    fields: dict[str, Any] = {"id": batch.id, "error": batch.error, "reply_to": reply_to}
    fields["metadata"] = None if batch.metadata is None else dict(batch.metadata)
    for name in _TIMES:
        moment = getattr(batch, name)
        fields[name] = moment and (moment - _EPOCH) // _MICROSECOND
    try:
        text = json.dumps(fields, separators=(",", ":"), allow_nan=False).encode()
    except (RecursionError, TypeError, ValueError) as error:
        reason = f"a batch's id and metadata must be JSON: {error}"
        raise RuleError("batch-metadata", reason) from error
    text += b" " * (-len(text) % 8)
    return b"".join([_PREFIX.pack(_MAGIC, len(text)), text, as_bytes(batch.data)])


def decode(frame: bytes | memoryview) -> tuple[DataBatch, str]:
    """Return the batch, and the name of the ring that awaits its result."""
    try:
        magic, length = _PREFIX.unpack_from(frame)
        data_start = _PREFIX.size + length
        if magic != _MAGIC or data_start > len(frame):
            raise ValueError("no batch header")
        fields = json.loads(bytes(frame[_PREFIX.size : data_start]))
        times = {
            name: _EPOCH + fields[name] * _MICROSECOND
            for name in _TIMES
            if fields.get(name) is not None
        }
        batch = DataBatch(
            bytes(frame[data_start:]),
            id=fields["id"],
            metadata=None if fields.get("metadata") is None else dict(fields["metadata"]),
            error=fields.get("error"),
            **times,
        )
        return batch, str(fields.get("reply_to", ""))
    except (
        struct.error,
        ArithmeticError,
        AttributeError,
        KeyError,
        RecursionError,
        TypeError,
        ValueError,
    ) as error:
        raise RingCorrupt(f"a message of {len(frame):,} bytes is not a batch") from error
