"""What may be a message."""

import re
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from gputool_core.errors import RuleError

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

Message: TypeAlias = "ReadableBuffer"

_FIELD_NAME = re.compile(r":[^:]*:")  # In a buffer's format, where O is a Python object.


def as_bytes(message: Message) -> bytes | memoryview:
    """Return the message's bytes in C order. Raises RuleError if it holds Python objects."""
    if isinstance(message, np.ndarray):  # Not every NumPy type has a buffer format.
        if not message.dtype.hasobject:
            return np.asarray(message).ravel().view(np.uint8).data
    elif "O" not in _FIELD_NAME.sub("", (view := memoryview(message)).format):
        return view if view.c_contiguous and view.ndim == view.itemsize == 1 else view.tobytes()
    raise RuleError(
        "ring-message",
        "the message is an array of Python objects, whose bytes are only their addresses; "
        "serialise it, as with pickle.dumps",
    )
