"""A range of device addresses, with its bytes and which of their bits are unwritten."""

import ctypes
import struct

import numpy as np
from numpy.typing import NDArray

from gputool_core.emulator.machine import shadows
from gputool_core.emulator.machine.device_memory import Mapping, Permit
from gputool_core.emulator.machine.regions import GLOBAL_PERMITS
from gputool_core.emulator.native.structs import bytes_at, size_of
from gputool_core.errors import RuleError
from gputool_core.quantities import size_text

_WORDS = size_of(Mapping) // 8
_Buffer, _pack = ctypes.c_int64 * _WORDS, struct.Struct(f"{_WORDS}q").pack_into


class Allocation:
    """Device memory. As a kernel's argument, it is a pointer to its start.

    Attributes:
        name: What findings call it.
        symbol: Its name in the source, if it is a variable.
        changes: Goes up whenever its bytes may have changed. None once `data` has been handed out.
    """

    def __init__(
        self,
        address: int,
        storage: object,
        host_address: int,
        size: int,
        name: str,
        *,
        is_read_only: bool = False,
        is_shared_with_host: bool = False,
        is_constant: bool = False,
        element_bytes: int = 0,
    ) -> None:
        self.address, self.size, self.name, self.symbol = address, size, name, ""
        self.is_shared_with_host, self.is_freed = is_shared_with_host, False
        self.changes: int | None = None
        self._storage, self._host_address, self._words = storage, host_address, _Buffer()
        permits = GLOBAL_PERMITS | (0 if is_read_only else Permit.WRITE.value)
        flags = permits, is_shared_with_host, is_constant, False, element_bytes
        _pack(self._words, 0, address, address + size, host_address - address, 0, 0, 0, *flags)
        self.mapping = Mapping(ctypes.addressof(self._words))

    def __repr__(self) -> str:
        return f"<Allocation {self.name}: {self.size:,} bytes at {self.address:#x}>"

    @property
    def data(self) -> NDArray[np.uint8]:
        """Its bytes. Writing them here does not make them count as written: see `mark_written`."""
        self.changes = None
        return self.view(0, self.size)

    def view(self, offset: int, size: int) -> NDArray[np.uint8]:
        return bytes_at(self._host_address + offset, size, self._storage)

    def mark_written(self, offset: int = 0, size: int | None = None) -> None:
        shadows.mark_written(self.mapping, *self._range(offset, size))
        self.note_change()

    def mark_unwritten(self, offset: int = 0, size: int | None = None) -> None:
        """Say that these bytes are garbage, which must not reach a result."""
        start, size = self._range(offset, size)
        is_whole = size == self.size and not self.mapping.shadow
        self.add_shadow(is_unwritten=is_whole)
        if not is_whole:
            shadows.mark_unwritten(self.mapping, start, size)
        self.note_change()

    def unwritten(self, offset: int = 0, size: int | None = None) -> NDArray[np.bool_]:
        """For each of these bytes, whether it has an unwritten bit."""
        (start, size), mapping = self._range(offset, size), self.mapping
        if not mapping.unwritten:
            return np.zeros(size, bool)
        return np.not_equal(bytes_at(mapping.shadow + start, size), mapping.flip & 0xFF)

    @property
    def has_unwritten(self) -> bool:
        return bool(self.mapping.unwritten)

    def add_shadow(self, *, is_unwritten: bool) -> None:
        if not self.mapping.shadow and not shadows.add_shadow(self.mapping, is_unwritten):
            raise RuleError("memory", f"there is no memory to follow {size_text(self.size)}")

    def note_change(self) -> None:
        if self.changes is not None:
            self.changes += 1

    def _range(self, offset: int, size: int | None) -> tuple[int, int]:
        size = self.size - offset if size is None else size
        if not 0 <= offset <= offset + size <= self.size:
            whole = f"{self.name} ({self.size:,} bytes)"
            raise RuleError("out-of-bounds", f"bytes {offset:,} to {offset + size:,} leave {whole}")
        return self.address + offset, size
