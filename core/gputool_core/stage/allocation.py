"""The bytes behind a stage, and arrays over them that raise on a use after free or a hazard."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gputool_core.errors import RuleError

UNDEFINED = 0xFF  # A NaN in every floating-point type, so that a stray read shows.
PAGE_BYTES = 4096
_CACHE_LINE = 64  # The host's: a store that straddles two is slow.


def aligned_bytes(size: int, alignment: int) -> NDArray[np.uint8]:
    raw = np.empty(size + alignment, np.uint8)
    return raw[-raw.ctypes.data % alignment :][:size]


class Allocation:
    """Shared by every view of one stage memory."""

    def __init__(self, size: int, alignment: int) -> None:
        self.raw = aligned_bytes(size, max(alignment, _CACHE_LINE))
        self.raw.fill(UNDEFINED)
        self.is_freed = False
        self.guard: Callable[[], None] | None = None  # Raises while the bytes may not be used.

    def check_alive(self) -> None:
        if self.is_freed:
            raise RuleError("freed", "this stage memory was freed; no view of it may be used")

    def check_usable(self) -> None:
        self.check_alive()
        if self.guard:
            self.guard()

    def free(self) -> None:
        self.check_alive()
        self.is_freed = True
        self.raw.fill(UNDEFINED)

    def vectors(self, where: slice, dtype: np.dtype[Any], size: int, writes: bool) -> NDArray[Any]:
        self.check_usable()
        plain = self.raw[where].view(dtype).reshape(-1, size)
        plain.flags.writeable = writes
        guarded = plain.view(GuardedArray)
        guarded._allocation = self
        return guarded


class GuardedArray(np.ndarray[Any, Any]):
    """A window on an allocation that asks it before each use. A copy is an ordinary array."""

    _allocation: Allocation | None = None

    def __array_finalize__(self, parent: Any) -> None:
        allocation = getattr(parent, "_allocation", None)
        if allocation and np.may_share_memory(np.asarray(self), allocation.raw):
            self._allocation = allocation

    def __getattribute__(self, name: str) -> Any:
        if not name.startswith("_"):
            self._plain()
        return super().__getattribute__(name)

    def __getitem__(self, index: Any) -> Any:
        self._plain()
        return super().__getitem__(index)

    def __setitem__(self, index: Any, values: Any) -> None:
        self._plain()[index] = _unguarded(values)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        result = getattr(ufunc, method)(*_unguarded(inputs), **_unguarded(options))
        outputs = options.get("out", ())
        return outputs[0] if len(outputs) == 1 else result  # So that `+=` keeps the guard.

    def __array_function__(self, function: Any, types: Any, inputs: Any, options: Any) -> Any:
        self._plain()
        return super().__array_function__(function, types, inputs, options)

    def __repr__(self) -> str:
        return repr(self._plain())

    def _plain(self) -> NDArray[Any]:
        if self._allocation:
            self._allocation.check_usable()
        return np.asarray(self)


def _unguarded(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_unguarded, value))
    if isinstance(value, dict):
        return {name: _unguarded(item) for name, item in value.items()}
    return value._plain() if isinstance(value, GuardedArray) else value
