"""The objects that a program knows only by a pointer: streams, events, modules and the like."""

from collections.abc import Callable, Iterator
from itertools import count
from typing import ClassVar, TypeVar

from gputool_core.cuda_runs.errors import Code, CudaError

# No process can map these, so no handle equals the address of a kernel's host function.
_FIRST_HANDLE, _STEP = 0x00C0_0000_0000_0000, 16


class Handle:
    """A call's parameter that has a subclass for its type is looked up before the call runs."""

    noun: ClassVar[str]
    error_code: ClassVar[Code] = Code.InvalidResourceHandle
    handle = 0  # What the program has for it. No other object ever gets the same.


Kind = TypeVar("Kind", bound=Handle)


class Handles:
    def __init__(self) -> None:
        self._objects: dict[int, Handle] = {}
        self._numbers = count(_FIRST_HANDLE, _STEP)

    def add(self, item: Kind) -> Kind:
        item.handle = next(self._numbers)
        self._objects[item.handle] = item
        return item

    def remove(self, item: Handle) -> None:
        self._objects.pop(item.handle, None)

    def find(self, handle: int) -> Handle | None:
        return self._objects.get(handle)

    def get(self, handle: int, kind: type[Kind]) -> Kind:
        if isinstance(item := self._objects.get(handle), kind):
            return item
        state = "was destroyed, or never made" if handle else "is null"
        raise CudaError(kind.error_code, f"the {kind.noun} {state}")

    def first(self, kind: type[Kind], fits: Callable[[Kind], bool]) -> Kind | None:
        of_kind = (item for item in self._objects.values() if isinstance(item, kind))
        return next(filter(fits, of_kind), None)

    def all(self, kind: type[Kind]) -> Iterator[Kind]:
        return (item for item in list(self._objects.values()) if isinstance(item, kind))
