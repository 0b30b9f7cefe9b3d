"""The memory that lasts from launch to launch, as routines see it."""

from enum import IntFlag
from typing import Annotated

from gputool_core.emulator.native.structs import I64, Struct


class Permit(IntFlag):
    """Beside a bit for each `Space` that may name a region."""

    WRITE = 1 << 8


class Mapping(Struct):
    """Memory at a range of addresses. Add `data` or `shadow` to one to get the host's."""

    start: int
    end: int
    data: int
    shadow: int  # Null until some bit is unwritten.
    flip: int  # A shadow's bits, xor this, are set where memory is unwritten.
    unwritten: int  # How many bits are. While none is, the shadow is not read.
    permits: int
    is_shared_with_host: bool
    is_constant: bool  # A parameter, or in constant memory.
    is_unset: bool  # A constant that neither its module nor the host has given a value.
    element_bytes: int  # Of the numbers that it holds, if it is known to hold only numbers.


class MappingTable(Struct):
    """Mappings in the order of their addresses."""

    count: int
    capacity: int
    items: I64


class DeviceMemory(Struct):
    """What all launches on a device share. Whoever uses it holds the lock."""

    lock: Annotated[I64, 1]
    mappings: Annotated[MappingTable, 1]
    heap_blocks: int  # How many `malloc` has ever given.
    heap_bytes: int
    heap_limit: int
