"""What the host can do with a device's memory. Each call takes effect at once."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gputool_core.emulator.device.address_space import AddressSpace
from gputool_core.emulator.device.allocations import Allocation
from gputool_core.emulator.machine.shadows import copy_shadow, count_unwritten
from gputool_core.emulator.machine.wording import OwnerKind
from gputool_core.errors import RuleError
from gputool_core.quantities import checked_integer, counted, size_text

Place = int | Allocation  # An address, or an allocation's start.


class DeviceMemoryCalls:
    """A range that is not all in one allocation raises RuleError, with the rule `out-of-bounds`."""

    def __init__(self) -> None:
        self.memory = AddressSpace()

    def allocate(self, size: int, *, name: str | None = None) -> Allocation:
        """As `cudaMalloc` does: its bytes are unwritten."""
        address = self.memory.new_address(size := checked_integer("size", size, lowest=0))
        try:
            data = np.zeros(size, np.uint8)
        except MemoryError:
            raise RuleError("memory", f"there is no memory for {size_text(size)}") from None
        name = name or f"the allocation at {address:#x}"
        allocation = Allocation(address, data, data.ctypes.data, size, name)
        allocation.add_shadow(is_unwritten=True)
        allocation.changes = 0
        return self.memory.add(allocation)

    def attach(
        self,
        array: NDArray[Any],
        *,
        name: str | None = None,
        address: int | None = None,
        unwritten: bool = False,
        shared_with_host: bool = False,
        element_bytes: int | None = None,
    ) -> Allocation:
        """Make the memory of a contiguous array the device's too, until it is freed.

        Args:
            address: Where a host process has it, such as `memory.new_host_address` gives.
            unwritten: Its contents are garbage, and must not reach a result.
            shared_with_host: Another thread or process may use it while a kernel runs.
            element_bytes: The size of its numbers, by default its dtype's. To copy unwritten bits
                into numbers is an error at once. With 0, as for structs, only their use is.
        """
        if not isinstance(array, np.ndarray) or array.dtype.hasobject or not array.flags.forc:
            raise RuleError("arguments", "give a contiguous NumPy array of numbers")
        if address is None:
            address = self.memory.new_address(array.nbytes)
        else:
            self.memory.check_free(address, array.nbytes)
        allocation = Allocation(
            address,
            array,
            array.ctypes.data,
            array.nbytes,
            name or f"the allocation at {address:#x}",
            is_read_only=not array.flags.writeable,
            is_shared_with_host=shared_with_host,
            element_bytes=number_size(array) if element_bytes is None else element_bytes,
        )
        if unwritten:
            allocation.add_shadow(is_unwritten=True)
        return self.memory.add(allocation)

    def free(self, allocation: Allocation, *, by: str = "") -> None:
        """`by` is what a later finding says has freed it, such as `cudaFree at k.cu:9`."""
        self.memory.remove(allocation, by)

    def write(self, target: Place, data: NDArray[Any] | bytes | bytearray | memoryview) -> None:
        if isinstance(data, np.ndarray):
            data = np.ascontiguousarray(data).reshape(-1).view(np.uint8)
        given = np.frombuffer(data, np.uint8)
        self._written(target, given.size)[:] = given

    def read(self, source: Place, size: int | None = None) -> NDArray[np.uint8]:
        """A copy of the bytes, by default up to the end of their allocation."""
        allocation, offset = self.locate(source, size or 0)
        return allocation.view(offset, allocation.size - offset if size is None else size).copy()

    def fill(self, target: Place, byte: int, size: int | None = None) -> None:
        allocation, offset = self.locate(target, size or 0)
        self._written(target, allocation.size - offset if size is None else size)[:] = byte & 0xFF

    def copy(self, target: Place, source: Place, size: int) -> None:
        """Unwritten bits stay so in their new place."""
        (to, to_offset), (origin, offset) = self.locate(target, size), self.locate(source, size)
        if count_unwritten(origin.mapping, origin.address + offset, size):
            to.add_shadow(is_unwritten=False)
            copy_shadow(
                to.mapping, to.address + to_offset, origin.mapping, origin.address + offset, size
            )
            to.note_change()
            to.view(to_offset, size)[:] = origin.view(offset, size)
        else:
            self._written(target, size)[:] = origin.view(offset, size)

    def locate(self, place: Place, size: int) -> tuple[Allocation, int]:
        """The allocation that holds these bytes, and their offset in it."""
        address = place.address if isinstance(place, Allocation) else place
        allocation = self.memory.find(address)
        if allocation and 0 <= size <= allocation.address + allocation.size - address:
            return allocation, address - allocation.address
        what, owner = counted(size, "byte"), self.memory.owner(address)
        if not owner:
            raise RuleError("out-of-bounds", f"the {what} at {address:#x} are in no allocation")
        where = f"the {what} at byte {owner.offset:,} of {owner.name}"
        problem = "were freed" if owner.kind is OwnerKind.FREED else f"leave its {owner.size:,}"
        raise RuleError("out-of-bounds", f"{where} {problem}")

    def _written(self, target: Place, size: int) -> NDArray[np.uint8]:
        allocation, offset = self.locate(target, size)
        allocation.mark_written(offset, size)
        allocation.mapping.is_unset = False
        return allocation.view(offset, size)


def number_size(array: NDArray[Any]) -> int:
    """0 for an array of structs."""
    return 0 if array.dtype.type is np.void else array.itemsize
