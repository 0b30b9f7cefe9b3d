"""Gives allocations their addresses, and finds the one that an address is in or near."""

import ctypes
import threading
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from gputool_core.emulator.device.allocations import Allocation
from gputool_core.emulator.machine import mappings
from gputool_core.emulator.machine.addresses import (
    ALLOCATION_BASE,
    CONSTANT_BASE,
    HEAP_BASE,
    HOST_SHARED_BASE,
    PARAMETER_WINDOW,
    SLOT_BITS,
    WINDOW_BITS,
)
from gputool_core.emulator.machine.device_memory import DeviceMemory, Mapping
from gputool_core.emulator.machine.heap import BLOCK_BITS
from gputool_core.emulator.machine.wording import Owner, OwnerKind
from gputool_core.emulator.native.structs import bytes_at, size_of
from gputool_core.errors import RuleError
from gputool_core.quantities import round_up, size_text

MOST_BYTES = 1 << 36  # Of one allocation.
DEFAULT_HEAP_BYTES = 8 << 20  # cudaLimitMallocHeapSize
_GAP = 1 << 37  # Between allocations: twice as far as a 32-bit index of 16 bytes reaches.
_HOST_SLOT_BITS, _HOST_SLOTS_BITS = 26, 20
_MOST_FREED = 1 << 14  # That are remembered by name.
_LONGEST_STRING = 4096
_Words = ctypes.c_int64 * (size_of(DeviceMemory) // 8)


class _Freed(NamedTuple):
    size: int
    name: str
    by: str


class AddressSpace:
    """An address serves again only after 500,000 others, so a stale pointer reaches nothing."""

    def __init__(self) -> None:
        self._words = _Words()
        self.native = DeviceMemory(ctypes.addressof(self._words))
        self.native.heap_limit = DEFAULT_HEAP_BYTES
        self.allocations: dict[int, Allocation] = {}  # By address.
        self.shared_with_host = 0  # How many are.
        self._next_address, self._host_slots = ALLOCATION_BASE + _GAP, 0
        self._has_wrapped = False
        self._freed: OrderedDict[int, _Freed] = OrderedDict()
        self._held: list[Allocation] | None = None  # Freed while a launch runs.
        self._lock = threading.RLock()

    def __del__(self) -> None:
        mappings.free_device(self.native)

    def new_address(self, size: int) -> int:
        if not 0 <= size <= MOST_BYTES:
            raise RuleError("memory", f"the size is {size:,}; give 0 to {size_text(MOST_BYTES)}")
        with self._lock:
            for _ in range((HEAP_BASE - ALLOCATION_BASE) // _GAP):
                address, self._next_address = self._next_address, self._next_address + _GAP
                if self._next_address >= HEAP_BASE:
                    self._next_address, self._has_wrapped = ALLOCATION_BASE + _GAP, True
                if address not in self.allocations:
                    return address
        raise RuleError("memory", f"there are too many allocations: {len(self.allocations):,}")

    def new_host_address(self, size: int) -> int:
        """One that a host process can map too. The first ones lie farthest apart."""
        with self._lock:
            for _ in range(1 << _HOST_SLOTS_BITS):
                self._host_slots += 1
                slot = int(
                    f"{self._host_slots % (1 << _HOST_SLOTS_BITS):0{_HOST_SLOTS_BITS}b}"[::-1], 2
                )
                address = HOST_SHARED_BASE + (slot << _HOST_SLOT_BITS)
                if not self._overlaps(address, round_up(size + 1, 1 << _HOST_SLOT_BITS)):
                    return address
        raise RuleError("memory", f"there is no room for {size_text(size)} that the host shares")

    def check_free(self, address: int, size: int) -> None:
        """For an address of the caller's choice."""
        is_reserved = address >> WINDOW_BITS <= PARAMETER_WINDOW and address + size > 1 << 37
        if address <= 0 or is_reserved or address + size > CONSTANT_BASE:
            raise RuleError("address", f"{address:#x} is no address that a host process can have")
        if self._overlaps(address, max(size, 1)):
            raise RuleError("address", f"the {size:,} bytes at {address:#x} overlap an allocation")

    def add(self, allocation: Allocation) -> Allocation:
        if not mappings.add_to_device(self.native, allocation.mapping):
            raise MemoryError
        with self._lock:
            self.allocations[allocation.address] = allocation
            self.shared_with_host += allocation.is_shared_with_host
            self._freed.pop(allocation.address, None)
        return allocation

    def remove(self, allocation: Allocation, by: str = "") -> None:
        with self._lock:
            if self.allocations.get(allocation.address) is not allocation:
                raise RuleError(
                    "free", f"{allocation.name} is freed already, or is another device's"
                )
            del self.allocations[allocation.address]
            mappings.remove_from_device(self.native, allocation.mapping)
            self.shared_with_host -= allocation.is_shared_with_host
            allocation.is_freed, allocation.changes = True, None
            self._freed[allocation.address] = _Freed(allocation.size, allocation.name, by)
            if len(self._freed) > _MOST_FREED:
                self._freed.popitem(last=False)
            if self._held is None:
                mappings.free_shadow(allocation.mapping)
            else:
                self._held.append(allocation)

    @contextmanager
    def held(self) -> Iterator[None]:
        """Keep whatever another thread frees meanwhile, as a launch may still reach it."""
        freed = self._held = []
        try:
            yield
        finally:
            with self._lock:
                self._held = None
            for allocation in freed:
                mappings.free_shadow(allocation.mapping)

    def find(self, address: int) -> Allocation | None:
        mapping = Mapping(mappings.find_on_device(self.native, address))  # type: ignore[arg-type]
        return self.allocations.get(mapping.start) if mapping else None

    def owner(self, address: int) -> Owner | None:
        """The allocation, live or freed, that an address is in or near."""
        if address >= HEAP_BASE:
            return self._heap_owner(address)
        with self._lock:
            known: dict[int, _Freed | Allocation] = {**self._freed, **self.allocations}

        def distance(start: int) -> int:
            return max(start - address, address + 1 - start - known[start].size, 0)

        start = min(
            known, key=lambda start: (distance(start), start not in self.allocations), default=0
        )
        if start and distance(start) < _reach(start):
            item = known[start]
            if isinstance(item, _Freed):
                return Owner(
                    item.name, address - start, item.size, OwnerKind.FREED, freed_by=item.by
                )
            return Owner(item.name, address - start, item.size, symbol=item.symbol)
        if (
            ALLOCATION_BASE + _GAP
            <= address
            < (HEAP_BASE if self._has_wrapped else self._next_address - _GAP)
        ):
            return Owner("an old allocation", address % _GAP, 0, OwnerKind.FREED)
        return None

    def string(self, address: int) -> str:
        """The C string there, if that is in an allocation."""
        if not (mapping := Mapping(mappings.find_on_device(self.native, address))):  # type: ignore[arg-type]
            return ""
        data = bytes_at(mapping.data + address, min(mapping.end - address, _LONGEST_STRING))
        return data.tobytes().partition(b"\0")[0].decode(errors="replace")

    def _heap_owner(self, address: int) -> Owner | None:
        number = address - HEAP_BASE >> BLOCK_BITS
        if number >= self.native.heap_blocks:
            return None
        start = HEAP_BASE + (2 * number + 1 << BLOCK_BITS - 1)
        block = Mapping(mappings.find_on_device(self.native, start))  # type: ignore[arg-type]
        size, kind = (block.end - start, OwnerKind.GLOBAL) if block else (0, OwnerKind.FREED)
        return Owner("memory from malloc", address - start, size, kind)

    def _overlaps(self, address: int, size: int) -> bool:
        return bool(mappings.overlaps_on_device(self.native, address, size))


def _reach(start: int) -> int:
    """How far from an allocation an address still counts as having strayed from it."""
    if start >= ALLOCATION_BASE:
        return _GAP // 2
    if start >= CONSTANT_BASE:
        return 1 << SLOT_BITS - 1
    return 1 << 32 if HOST_SHARED_BASE <= start < 5 * HOST_SHARED_BASE else 4096
