"""The memory that one process has allocated or registered, and the calls that did so."""

import os
from collections import Counter
from dataclasses import dataclass
from enum import Enum
from itertools import count
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gputool_core.cuda_runs.errors import Code, CudaError, RefusalError, invalid, memory_error
from gputool_core.cuda_runs.handles import Handle
from gputool_core.cuda_runs.host_memory import PAGE, HostMemory, Mapping, map_file
from gputool_core.cuda_runs.protocol import MOST_SHARED, Channel, Command
from gputool_core.emulator import Allocation, EmulatedDevice
from gputool_core.emulator.machine.wording import OwnerKind
from gputool_core.errors import RuleError
from gputool_core.quantities import round_up, size_text

MACHINE_BYTES = os.sysconf("SC_PHYS_PAGES") * PAGE
_MORE_THAN_ANY_GPU = 1 << 39
_MOST_ADDRESSES_TRIED = 64

Pages = tuple[int, int]  # An address and a size.


class MemoryKind(Enum):
    """By the call that gives it back."""

    DEVICE = "device", "cudaFree"
    MANAGED = "managed", "cudaFree"
    PINNED = "pinned", "cudaFreeHost"
    REGISTERED = "registered", "cudaHostUnregister"

    def __init__(self, adjective: str, release: str) -> None:
        self.adjective, self.release = adjective, release


@dataclass(eq=False)
class Block:
    """An allocation as the program's calls see it, which may be ahead of the GPU's work.

    Attributes:
        origin: Such as `cudaMalloc at k.cu:12`.
        owner: The context, the pool or the graph that it belongs to.
        pages: Those of the program's own that were shared for it.
    """

    allocation: Allocation
    kind: MemoryKind
    origin: str
    owner: Handle | None = None
    flags: int = 0
    freed_by: str | None = None
    pages: tuple[Pages, ...] = ()


class Blocks:
    def __init__(self, device: EmulatedDevice, host: HostMemory) -> None:
        self._device, self._host = device, host
        self._blocks: dict[int, Block] = {}  # By address, until the GPU's work reaches the free.
        self._users = Counter[Pages]()
        self._slots: dict[Pages, int] = {}
        self._numbers = count(1)
        self.used = 0  # Bytes.
        self.used_by = Counter[Handle | None]()  # Likewise, for each pool.

    def live(self) -> list[Block]:
        return [block for block in list(self._blocks.values()) if not block.freed_by]

    def of(self, allocation: Allocation) -> Block | None:
        """None for a variable's."""
        return self._blocks.get(allocation.address)

    def allocation_at(self, address: int) -> Allocation | None:
        return self._device.memory.find(address) if address < 1 << 63 else None

    def around(self, address: int) -> Block | None:
        allocation = self.allocation_at(address)
        block = allocation and self.of(allocation)
        return block if block and not block.freed_by else None

    def allocate(self, size: int, origin: str, pool: Handle | None = None) -> Block:
        self._check_room(size)
        try:
            allocation = self._device.allocate(size, name=self._name(origin))
        except RuleError as error:
            raise RefusalError(f"{origin}: {error}", "run a smaller case", kind="limit") from None
        if pool:
            self.used_by[pool] += size
        return self._add(Block(allocation, MemoryKind.DEVICE, origin, pool))

    def allocate_shared(self, size: int, kind: MemoryKind, origin: str, channel: Channel) -> Block:
        """The process maps it at its device address. Nothing shows what the host has written."""
        address = self.map_pages(size, channel)
        data = map_file(self._host.shared, address, size)
        return self._add(Block(self._attach(data, address, origin), kind, origin))

    def map_pages(self, size: int, channel: Channel) -> int:
        """Return the address of new pages in the process, which the server can map too."""
        self._check_room(size)
        for _ in range(_MOST_ADDRESSES_TRIED):
            address = self._device.memory.new_host_address(size)
            if channel.ask(Command.MAP, address, round_up(size, PAGE)):
                return address
        raise RefusalError(f"the process cannot map {size_text(size)} more", kind="limit")

    def register(self, address: int, size: int, origin: str, channel: Channel) -> Block:
        """Make memory that the process has already the device's too."""
        self._host.probe(address, size)
        try:
            self._device.memory.check_free(address, size)
        except RuleError as error:
            raise CudaError(Code.HostMemoryAlreadyRegistered, str(error)) from None
        mappings = [
            m for m in self._host.mappings() if m.start < address + size and address < m.end
        ]
        if files := [m for m in mappings if m.is_shared and not self._is_ours(m)]:
            data = self._map_shared_file(files[0], address, size)
            return self._add(Block(self._attach(data, address, origin), _REGISTERED, origin))
        for pages in (parts := _parts(address, size)):
            self._share(pages, channel)
        allocation = self._attach(map_file(self._host.shared, address, size), address, origin)
        return self._add(Block(allocation, _REGISTERED, origin, pages=parts))

    def take(self, address: int, release: str, freed_by: str) -> Block:
        """Mark as freed the block that starts there, which the call `release` must suit."""
        block = self._blocks.get(address)
        if block and not block.freed_by and block.kind.release == release:
            block.freed_by = freed_by
            self.used -= block.allocation.size
            if block.owner in self.used_by:
                self.used_by[block.owner] -= block.allocation.size
            return block
        raise self._why_not_free(address, release, block)

    def remove(self, block: Block) -> None:
        """Once the GPU's work has reached the call that freed it."""
        self._device.free(block.allocation, by=block.freed_by or "")
        del self._blocks[block.allocation.address]

    def unmap(self, block: Block, channel: Channel) -> None:
        """The process's half of `remove`."""
        allocation = block.allocation
        if block.kind in (MemoryKind.MANAGED, MemoryKind.PINNED):
            channel.ask(Command.UNMAP, allocation.address, round_up(allocation.size, PAGE))
        ours = [m for m in self._host.mappings() if self._is_ours(m)] if block.pages else []
        for start, size in block.pages:
            self._users[start, size] -= 1
            if not self._users[start, size]:
                del self._users[start, size]
                # The program may have unmapped them first.
                is_there = any(m.start <= start and start + size <= m.end for m in ours)
                channel.ask(Command.UNSHARE, start, size * is_there, self._slots.pop((start, size)))

    def _name(self, origin: str) -> str:
        """The number tells apart those from one line."""
        return f"allocation {next(self._numbers):,} from {origin}"

    def _add(self, block: Block) -> Block:
        self._blocks[block.allocation.address] = block
        self.used += block.allocation.size
        return block

    def _attach(self, data: NDArray[np.uint8], address: int, origin: str) -> Allocation:
        return self._device.attach(
            data, name=self._name(origin), address=address, shared_with_host=True, element_bytes=0
        )

    def _check_room(self, size: int) -> None:
        if size >= _MORE_THAN_ANY_GPU:
            raise CudaError(Code.MemoryAllocation, f"no GPU has {size:,} bytes")
        if self.used + size > MACHINE_BYTES:
            wanted, have = size_text(self.used + size), size_text(MACHINE_BYTES)
            message = f"the program allocates {wanted}, and this machine has {have}"
            raise RefusalError(message, "run a smaller case", kind="limit")

    def _share(self, pages: Pages, channel: Channel) -> None:
        if pages not in self._slots:
            slot = min(set(range(len(self._slots) + 1)) - set(self._slots.values()))
            if slot >= MOST_SHARED or not channel.ask(Command.SHARE, *pages, slot):
                raise RefusalError("no more of the program's memory can be shared", kind="limit")
            self._slots[pages] = slot
        self._users[pages] += 1

    def _is_ours(self, mapping: Mapping) -> bool:
        return mapping.is_shared and mapping.inode == os.fstat(self._host.shared).st_ino

    def _map_shared_file(self, mapping: Mapping, address: int, size: int) -> NDArray[np.uint8]:
        """Other processes may map it too, so it must stay the same memory."""
        if mapping.start <= address and address + size <= mapping.end:
            for path in (Path(mapping.path), *Path(f"/proc/{self._host.pid}/fd").iterdir()):
                if path.is_file() and path.stat().st_ino == mapping.inode:
                    with path.open("r+b", buffering=0) as file:
                        offset = mapping.offset + address - mapping.start
                        return map_file(file.fileno(), offset, size)
        message = "registering shared memory that is not all in one named or open file"
        raise RefusalError(
            f"{message} is not emulated", "keep its file open until it is registered"
        )

    def _why_not_free(self, address: int, release: str, block: Block | None) -> CudaError:
        owner = self._device.memory.owner(address)
        fix = None
        if block and block.freed_by:
            name = block.allocation.name
            message = f"the pointer is to {name}, which was freed by {block.freed_by}"
        elif block:
            message = f"{block.allocation.name} is {block.kind.adjective} memory"
            fix = f"use {block.kind.release}"
        elif owner and owner.kind is OwnerKind.FREED and not owner.offset:
            message = f"the pointer is to {owner.name}, {owner.freed_text}"
        elif owner and 0 <= owner.offset < owner.size:
            message = f"the pointer is to byte {owner.offset:,} of {owner.name}"
            fix = "give the pointer that the allocation returned"
        elif release == _REGISTERED.release:
            return CudaError(Code.HostMemoryNotRegistered, f"{address:#x} is not registered")
        elif address < 1 << 16:
            return invalid(f"the pointer is {address:#x}")
        else:
            message = f"no CUDA call allocated {address:#x}"
        return memory_error("bad-free", message, fix)


_REGISTERED = MemoryKind.REGISTERED


def _parts(address: int, size: int) -> tuple[Pages, ...]:
    """The first and the last page stand alone, since other blocks may have bytes in them."""
    first, last = address // PAGE * PAGE, (address + size - 1) // PAGE * PAGE
    parts = (first, PAGE), (first + PAGE, last - first - PAGE), (last, PAGE)
    return tuple(dict.fromkeys(part for part in parts if part[1] > 0))
