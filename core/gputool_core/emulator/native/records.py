"""Frozen values that Python builds, and that routines read once an `Image` has laid them out.

A record is declared as a dataclass is. In memory each field is a word: a number, or the address of
a record, a tuple, an array or generated code. A method that is a routine has a word too, so that a
subclass can replace it.
"""

from collections.abc import Callable, Iterable
from functools import cache
from types import NoneType, UnionType
from typing import (
    Annotated,
    Any,
    ClassVar,
    Self,
    TypeVar,
    dataclass_transform,
    get_args,
    get_origin,
    get_type_hints,
)

import numpy as np

from gputool_core.emulator.native.linker import Code, link

Result = TypeVar("Result")
Fixed = TypeVar("Fixed", bound="Record")


def by_class(function: Callable[[type], Result]) -> Callable[[type], Result]:
    """`cache`, whose type does not let it take a record's class."""
    return cache(function)


@dataclass_transform(frozen_default=True, kw_only_default=True)
class _Declared:
    def __init__(self, **fields: Any) -> None:
        self.__dict__.update(fields)


class Record(_Declared):
    """Fields are given by keyword. Properties that `derived` names are laid out like fields."""

    derived: ClassVar[dict[str, Any]] = {}  # Their names and types.
    fixed: ClassVar[dict[str, Any]] = {}  # See `with_fixed`.

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"a {type(self).__name__} is frozen")

    def replace(self, **changes: Any) -> Self:
        given = {name: value for name, value in vars(self).items() if name not in self.derived}
        return type(self)(**given | changes)


@by_class
def declared_fields(record: type) -> dict[str, Any]:
    """Each field's annotation, in order."""
    hints = get_type_hints(record, include_extras=True)
    return {name: hint for name, hint in hints.items() if get_origin(hint) is not ClassVar}


@by_class
def record_words(record: type) -> dict[str, tuple[int, Any]]:
    """The index and type of each word. Those of a base class come first."""
    types: dict[str, Any] = {}
    for base in reversed(record.__mro__):
        if issubclass(base, Record):
            types |= declared_fields(base) | base.derived
            types |= {name: Code for name, value in vars(base).items() if isinstance(value, Code)}
    return {name: (index, plain_type(hint)) for index, (name, hint) in enumerate(types.items())}


def with_fixed(record: type[Fixed], **fields: Any) -> type[Fixed]:
    """A type for routines to see records by whose fields have these values, which then fold.

    In place of a value, a field may be given another such type.
    """
    return type(record.__name__, (record,), {"fixed": fields})


def plain_type(hint: Any) -> Any:
    """`X` for `X | None` and for `Annotated[X, ...]`."""
    if get_origin(hint) in (Annotated, UnionType):
        return plain_type(next(part for part in get_args(hint) if part is not NoneType))
    return hint


class Image:
    """Records as words, with the machine code that they name. A tuple's length lies before it."""

    def __init__(self, records: Iterable[Record | None]) -> None:
        self._words: list[int] = []
        self._places: dict[object, int] = {}  # In bytes.
        self._relative: list[int] = []  # The words that hold such a place.
        self._code: dict[int, Code] = {}
        self._kept = [records := tuple(records)]
        self._place(records)
        link(self._code.values())
        for index, code in self._code.items():
            self._words[index] = code.address
        self.memory = np.array(self._words, np.int64)
        self._start: int = self.memory.ctypes.data
        self.memory[self._relative] += self._start

    def address_of(self, record: Record) -> int:
        return self._start + self._places[id(record)]

    def _place(self, value: tuple[Any, ...] | Record) -> int:
        if (key := id(value)) in self._places:
            return self._places[key]
        if isinstance(value, tuple):
            self._words.append(len(value))
            items = value
        else:
            items = tuple(getattr(value, name) for name in record_words(type(value)))
        self._kept.append(items)  # An id stands for its object only while that lives.
        start = len(self._words)
        self._places[key] = 8 * start
        self._words += [0] * len(items)
        for index, item in enumerate(items, start):
            if isinstance(item, int):
                self._words[index] = item
            elif isinstance(item, Code):
                self._code[index] = item
            elif isinstance(item, np.ndarray):
                self._words[index] = item.ctypes.data
            elif type(item) is tuple or isinstance(item, Record):
                self._words[index] = self._place(item)
                self._relative.append(index)
        return 8 * start
