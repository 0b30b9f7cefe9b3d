"""C structs and enums, declared as NVIDIA's headers declare them. Tests compare each with those."""

import ctypes
import re
from collections.abc import Callable
from enum import IntEnum, IntFlag
from typing import Any, ClassVar, TypeVar

_DECLARATOR = re.compile(r"([\w.]+)(?:\[(\d+)\])?")
_TYPES: dict[str, Any] = {
    "char": ctypes.c_char,
    "int": ctypes.c_int32,
    "unsigned": ctypes.c_uint32,
    "size_t": ctypes.c_uint64,
    "pointer": ctypes.c_uint64,
}

Dim3 = tuple[int, int, int]


class Struct(ctypes.Structure):
    """`struct` makes the subclasses."""

    c_name: ClassVar[str]
    releases: ClassVar[tuple[int, ...]]  # Of CUDA, in which it has this layout.


STRUCTS: list[type[Struct]] = []


def struct(c_name: str, members: str, releases: tuple[int, ...] = (12, 13)) -> type[Struct]:
    """Declare a struct, or its first members.

    `members` reads as `size_t x y; int sizes[3]`. A type is an earlier struct, `pointer` for any
    pointer or handle, or a C integer; an enum is `int`.
    """
    fields = []
    for type_name, *declarators in map(str.split, members.split(";")):
        member = _TYPES[type_name]
        for name, length in (_DECLARATOR.findall(text)[0] for text in declarators):
            fields.append((name, member * int(length) if length else member))
    namespace = {"_fields_": fields, "c_name": c_name, "releases": releases}
    declared: type[Struct] = type(c_name, (Struct,), namespace)
    _TYPES[c_name] = declared
    STRUCTS.append(declared)
    return declared


Enum = TypeVar("Enum", bound=type[IntEnum | IntFlag])
ENUMS: dict[type[IntEnum | IntFlag], str] = {}


def c_enum(prefix: str) -> Callable[[Enum], Enum]:
    """Declare that each member is a constant of the headers, without its `prefix`."""

    def declare(enum: Enum) -> Enum:
        ENUMS[enum] = prefix
        return enum

    return declare


DIM3 = struct("dim3", "unsigned x y z")


def dim3(value: Any) -> Dim3:
    """Of a member that is a `dim3`."""
    return value.x, value.y, value.z
