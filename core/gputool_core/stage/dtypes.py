"""The element types of a stage, by the names that kernel authors use."""

from contextlib import suppress
from typing import Any

import ml_dtypes
import numpy as np

from gputool_core.errors import RuleError

DTYPES: dict[str, Any] = {
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "f32": np.float32,
    "tf32": np.float32,
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
    "s8": np.int8,
    "u8": np.uint8,
}
_ALIASES = {"fp16": "f16", "half": "f16", "fp32": "f32", "i8": "s8", "fp8": "e4m3", "f8": "e4m3"}
_SPELLINGS = (
    {np.dtype(kind).name: name for name, kind in DTYPES.items() if name != "tf32"}
    | {name: name for name in DTYPES}
    | _ALIASES
)


def dtype_name(spelling: str) -> str:
    """The key of DTYPES for `F16`, `fp16` or `float16`."""
    if spelling.lower() not in _SPELLINGS:
        raise RuleError("dtype", f"there is no dtype {spelling!r:.40}; use {', '.join(DTYPES)}")
    return _SPELLINGS[spelling.lower()]


def element_type(dtype: Any) -> np.dtype[Any]:
    # Never NumPy's short codes, which count bytes: its "f16" has 128 bits, and its "u8" 64.
    if isinstance(dtype, str) and (dtype.lower() in _SPELLINGS or not _is_numpy_name(dtype)):
        dtype = DTYPES[dtype_name(dtype)]
    with suppress(TypeError, ValueError):
        found: np.dtype[Any] = np.dtype(dtype)
        is_number = found.kind in "biufV" and found.type is not np.void
        if dtype is not None and is_number and found.itemsize <= 8:
            return found
    raise RuleError("dtype", f"dtype is {dtype!r:.40}; use a number of 1, 2, 4 or 8 bytes")


def _is_numpy_name(name: str) -> bool:
    return name in np.sctypeDict and np.dtype(name).name == name
