"""`run_kernel`'s arguments: puts their arrays on a device, and leaves pointers in their place."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from gputool_core.emulator.device.address_space import MOST_BYTES
from gputool_core.emulator.device.allocations import Allocation
from gputool_core.emulator.device.device import EmulatedDevice
from gputool_core.emulator.device.memory import number_size
from gputool_core.emulator.device.parameters import Aligned, Pointer, packed, wrong
from gputool_core.tensormap import TensorMap
from gputool_core.tensormap.encoding import encode

_MAP_ALIGNMENT = 64


@dataclass(frozen=True, slots=True, eq=False)
class ArrayArgument:
    """A pointer into a contiguous array, for when the array alone does not say enough.

    Attributes:
        offset: The bytes from the array's start to the pointer. The kernel may reach all of it.
        unwritten: Its contents are garbage, as after `cudaMalloc`, and must not reach a result.
        shared_with_host: Another thread or process uses it during the run, so a kernel that
            polls it is not hung.
        name: What findings call it, instead of its number.
    """

    array: NDArray[Any]
    offset: int = 0
    unwritten: bool = False
    shared_with_host: bool = False
    name: str | None = None


@dataclass(frozen=True, slots=True, eq=False)
class TensorMapArgument:
    """A `CUtensorMap` by value, whose address is that of the array's first element."""

    tensor_map: TensorMap
    array: NDArray[Any] | ArrayArgument


class _Array(NamedTuple):
    low: int  # On the host.
    high: int
    key: int | str  # The argument's number, or the symbol's name.
    name: str
    given: ArrayArgument


class Arrays:
    """Attaches every array in some values. Those that overlap become one allocation."""

    def __init__(
        self, device: EmulatedDevice, args: Sequence[Any], symbols: Mapping[str, Any]
    ) -> None:
        self._device = device
        # By an array's id: its allocation, and where that starts on the host.
        self._homes: dict[int, tuple[Allocation, int]] = {}
        values: list[tuple[int | str, Any]] = [*enumerate(args), *symbols.items()]
        self._arrays = [a for key, value in values for a in _arrays_in(value, key, label(key))]
        groups: list[list[_Array]] = []
        end = 0
        for array in sorted(self._arrays, key=lambda a: (a.low == a.high, a.low, a.high)):
            if not groups or array.low >= end or array.low == array.high:
                groups.append([])
            groups[-1].append(array)
            end = max(end, array.high)
        for group in groups:
            self._attach(group)

    def on_device(self, value: Any, name: str) -> Any:
        """The value as `EmulatedDevice.launch` takes it. A list becomes a pointer to its items."""
        if isinstance(value, np.ndarray | ArrayArgument):
            array, offset = (
                (value.array, value.offset) if isinstance(value, ArrayArgument) else (value, 0)
            )
            allocation, host_start = self._homes[id(array)]
            return Pointer(allocation.address + array.ctypes.data - host_start + offset)
        if isinstance(value, TensorMapArgument):
            address = self.on_device(value.array, name).address
            placed = replace(value.tensor_map, address=address)
            return Aligned(encode(placed, for_emulator=True), _MAP_ALIGNMENT)
        if isinstance(value, list):
            data = packed(self.on_device(tuple(value), name), name).data
            return self._device.attach(
                np.frombuffer(bytearray(data), np.uint8), name=name, element_bytes=0
            )
        return (
            tuple(self.on_device(item, name) for item in value)
            if isinstance(value, tuple)
            else value
        )

    def unwritten_bytes(self) -> dict[int, int]:
        """For each argument that began unwritten or has become so."""
        counts = Counter[int]()
        for array in {(a.key, a.low, a.high): a for a in self._arrays}.values():
            allocation, host_start = self._homes[id(array.given.array)]
            if isinstance(array.key, int) and (array.given.unwritten or allocation.has_unwritten):
                is_unwritten = allocation.has_unwritten and allocation.unwritten(
                    array.low - host_start, array.high - array.low
                )
                counts[array.key] += int(np.count_nonzero(is_unwritten))
        return dict(counts)

    def _attach(self, group: list[_Array]) -> None:
        first, start = min(group, key=lambda a: (isinstance(a.key, str), a.key)), group[0].low
        size, arrays = (
            max(array.high for array in group) - start,
            [array.given.array for array in group],
        )
        allocation = Allocation(
            self._device.memory.new_address(size),
            arrays,
            start,
            size,
            f"`{first.given.name}`" if first.given.name else first.name,
            is_read_only=not any(array.flags.writeable for array in arrays),
            is_shared_with_host=any(array.given.shared_with_host for array in group),
            element_bytes=min(map(number_size, arrays)),
        )
        self._device.memory.add(allocation)
        for array in group:
            self._homes[id(array.given.array)] = allocation, start
            if array.given.unwritten:
                allocation.mark_unwritten(array.low - start, array.high - array.low)


def label(key: int | str) -> str:
    return f"argument {key}" if isinstance(key, int) else f"the value of `{key}`"


def _arrays_in(
    value: Any, key: int | str, name: str, *, may_be_strided: bool = False
) -> Iterator[_Array]:
    if isinstance(value, np.ndarray | ArrayArgument):
        given = value if isinstance(value, ArrayArgument) else ArrayArgument(value)
        array = given.array
        if not isinstance(array, np.ndarray) or array.dtype.hasobject or not array.dtype.isnative:
            raise wrong(name, "must be a NumPy array of numbers, in this machine's byte order")
        if not (array.flags.forc or may_be_strided):
            raise wrong(
                name, "is not contiguous; pass ArrayArgument(whole_array, offset), or a copy"
            )
        if array.nbytes > MOST_BYTES or abs(given.offset) > MOST_BYTES:
            raise wrong(name, f"is over the limit of {MOST_BYTES:,} bytes")
        start = array.ctypes.data
        low, high = (start, start + array.nbytes) if array.flags.forc else byte_bounds(array)
        yield _Array(low, high, key, name, given)
    elif isinstance(value, tuple | list):
        for index, item in enumerate(value):
            yield from _arrays_in(
                item, key, f"item {index} of {name}" if isinstance(value, list) else name
            )
    elif isinstance(value, TensorMapArgument):
        is_array = isinstance(value.array, np.ndarray | ArrayArgument)
        if not is_array or not isinstance(value.tensor_map, TensorMap):
            raise wrong(name, "must hold a TensorMap and a NumPy array")
        yield from _arrays_in(value.array, key, name, may_be_strided=True)
