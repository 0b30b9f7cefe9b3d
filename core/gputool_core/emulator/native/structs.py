"""C structs and arrays that routines and Python read in the same way.

A value of these classes is only an address. Nothing here owns memory or checks a bound.
"""

import ctypes
import inspect
from functools import cache
from typing import Annotated, Any, ClassVar, NamedTuple, Self, get_args, get_origin, get_type_hints

import numpy as np
from numpy.typing import NDArray

_CACHE_LINE = 64  # A field that could hold a row starts at a multiple, since that is faster.
_INTEGERS: dict[int, Any] = {1: ctypes.c_uint8, 2: ctypes.c_uint16, 4: ctypes.c_uint32}
_INTEGERS[8] = ctypes.c_int64


class Pointer:
    """An address of a known type. It is false when null."""

    def __init__(self, address: int) -> None:
        self.address = address

    def __bool__(self) -> bool:
        return bool(self.address)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Pointer) and self.address == other.address

    def __hash__(self) -> int:
        return self.address


class Array(Pointer):
    """Integers of `item_bytes` each. Narrow ones read as unsigned, and writing cuts them."""

    item_bytes: ClassVar[int]

    def __getitem__(self, index: int) -> int:
        return int(self._item(index).value)

    def __setitem__(self, index: int, value: int) -> None:
        self._item(index).value = value

    def at(self, index: int) -> Self:
        """The rest of the array, from an item on."""
        return self.__class__(self.address + index * self.item_bytes)

    def _item(self, index: int) -> Any:
        return _INTEGERS[self.item_bytes].from_address(self.address + index * self.item_bytes)


class U8(Array):
    item_bytes = 1


class U16(Array):
    item_bytes = 2


class U32(Array):
    item_bytes = 4


class I64(Array):
    item_bytes = 8


class Struct(Pointer):
    """Annotations are the fields, after those of the base. `pointer[n]` is n structs on, as in C.

    `Annotated[U32, 32]` or `Annotated[Clock, 1]` lies inside the struct. `Annotated[int, U32]`
    is a narrow integer. Every other field takes 8 bytes.
    """

    def __getitem__(self, index: int) -> Self:
        return type(self)(self.address + index * size_of(type(self)))

    def __init_subclass__(cls) -> None:
        for name, annotation in inspect.get_annotations(cls).items():
            if "ClassVar" not in str(annotation):
                setattr(cls, name, _Member(cls, name))


class Field(NamedTuple):
    offset: int
    size: int
    annotation: Any
    is_inline: bool


@cache
def _layout(struct: Any) -> dict[str, Field]:
    fields, offset = {}, 0
    for name, annotation in get_type_hints(struct, include_extras=True).items():
        size, is_inline = 8, False
        if get_origin(annotation) is ClassVar:
            continue
        if get_origin(annotation) is Annotated:
            annotation, detail = get_args(annotation)
            is_inline = isinstance(detail, int)
            size = detail * size_of(annotation) if is_inline else detail.item_bytes
        offset += -offset % (_CACHE_LINE if is_inline and size >= 2 * _CACHE_LINE else min(size, 8))
        fields[name] = Field(offset, size, annotation, is_inline)
        offset += size
    return fields


def fields_of(struct: Any) -> dict[str, Field]:
    return _layout(struct)


def size_of(pointer: Any) -> int:
    """The bytes of one struct, or of one item of an array."""
    if issubclass(pointer, Array):
        return int(pointer.item_bytes)
    fields = _layout(pointer).values()
    alignment = _CACHE_LINE if any(field.size >= 2 * _CACHE_LINE for field in fields) else 8
    return max(field.offset + field.size for field in fields) + alignment - 1 & -alignment


def offset_of(struct: Any, name: str) -> int:
    return _layout(struct)[name].offset


class _Member:
    """A field, for Python. One that points to a record reads as its address."""

    def __init__(self, struct: type, name: str) -> None:
        self._struct, self._name = struct, name

    def __get__(self, struct: Struct, owner: type[Struct]) -> Any:
        offset, size, annotation, is_inline = _layout(self._struct)[self._name]
        address = struct.address + offset
        word = address if is_inline else _INTEGERS[size].from_address(address).value
        is_pointer = isinstance(annotation, type) and issubclass(annotation, Pointer)
        return annotation(word) if is_pointer else word

    def __set__(self, struct: Struct, value: Any) -> None:
        offset, size, _, _ = _layout(self._struct)[self._name]
        word = _INTEGERS[size].from_address(struct.address + offset)
        word.value = value.address if isinstance(value, Pointer) else value


def bytes_at(address: int, size: int, owner: object = None) -> NDArray[np.uint8]:
    """A view of memory that `owner`, or else the caller, keeps alive."""
    return np.asarray(_Memory(address, size, owner))


class _Memory:
    def __init__(self, address: int, size: int, owner: object) -> None:
        self.owner = owner
        data = address or id(self), False  # NumPy takes no null pointer, even for no bytes.
        self.__array_interface__ = {"shape": (size,), "typestr": "|u1", "data": data}
