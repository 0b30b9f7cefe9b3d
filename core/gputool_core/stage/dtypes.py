"""The element types of a stage, by the names that kernel authors use."""

import re
from contextlib import suppress
from typing import Any

import numpy as np

from gputool_core.dtypes import ELEMENT_TYPES, element_type_name
from gputool_core.errors import RuleError
from gputool_core.quantities import either

_FOREIGN_NAME = re.compile(r"bfloat|float[468]_|u?int[124]$")


def dtype_name(spelling: str) -> str:
    """The key of ELEMENT_TYPES for `F16`, `fp16` or `float16`."""
    if name := element_type_name(spelling):
        return name
    raise RuleError("dtype", f"there is no dtype {spelling!r:.40}; use {either(ELEMENT_TYPES)}")


def element_type(dtype: Any) -> np.dtype[Any]:
    # Never NumPy's short codes, which count bytes: its "f16" has 128 bits, and its "u8" 64.
    if isinstance(dtype, str) and not _is_numpy_name(dtype):
        named = ELEMENT_TYPES[dtype_name(dtype)]
        if named.bits < 8:
            raise RuleError("dtype", f"{dtype} is packed; stage its bytes, as u8")
        dtype = named.numpy if hasattr(np, named.numpy) else _foreign_type(named.numpy)
    with suppress(TypeError, ValueError):
        found: np.dtype[Any] = np.dtype(dtype)
        is_number = found.kind in "biufV" and found.type is not np.void
        if dtype is not None and is_number and found.itemsize <= 8:
            return found
    raise RuleError("dtype", f"dtype is {dtype!r:.40}; use a number of 1, 2, 4 or 8 bytes")


def _foreign_type(name: str) -> Any:
    import ml_dtypes  # Late, as it takes most of a second.

    return getattr(ml_dtypes, name)


def _is_numpy_name(name: str) -> bool:
    if _FOREIGN_NAME.match(name):
        _foreign_type("bfloat16")  # Importing ml_dtypes teaches NumPy its names.
    return name in np.sctypeDict and np.dtype(name).name == name
