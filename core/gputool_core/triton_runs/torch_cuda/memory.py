"""Puts torch's storages on the emulated device, and follows which of their bytes are unwritten.

A storage is attached when its address is first needed, at an address of the device's choice, so a
stray or stale pointer reaches no other tensor. `data_ptr()` gives that address. Pinned memory keeps
its own, as the host and a GPU share one address space.

`torch.empty` fills its result with a pattern. PyTorch's operators write behind the emulator's back,
so before a launch, each element that no longer holds the pattern is marked as written.
"""

import weakref
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch._C import DisableTorchFunction, StorageBase
from torch.utils.weak import WeakIdKeyDictionary

from gputool_core.emulator import Allocation
from gputool_core.emulator.device.parameters import Pointer
from gputool_core.emulator.native.structs import bytes_at
from gputool_core.emulator.result import place_text
from gputool_core.errors import RuleError
from gputool_core.quantities import size_text
from gputool_core.triton_runs.emulation import TritonEmulation, current
from gputool_core.triton_runs.footprints import Edges, edges_of, view_edges
from gputool_core.triton_runs.pointers import TensorPointer, check_alignment
from gputool_core.triton_runs.torch_cuda.devices import CPU
from gputool_core.triton_runs.torch_cuda.placement import Place, in_compiled_graph, place_of_storage
from gputool_core.triton_runs.tracebacks import calling_line

_PATTERN = b"\xf5\x7f"  # A NaN in every float of 16 bits or more.
_MOST_PATTERN_BYTES = 1 << 30  # Programs ask for more only to touch a little of it.
_MOST_RUNS = 1 << 14
_HOST_TENSORS_NOTE = (
    "Kernels were given CPU tensors, which a GPU refuses. That is allowed until a program uses "
    "`cuda`."
)


@dataclass(slots=True)
class _Attached:
    storage: weakref.ref[Any]
    host_address: int
    allocation: Allocation
    width: int  # Of the elements that are compared with the pattern.
    may_be_written: bool = True

    def is_current(self) -> bool:
        storage = self.storage()
        return storage is not None and _extent(storage) == (self.host_address, self.allocation.size)


class Storages:
    """Those of one emulation."""

    def __init__(self, emulation: TritonEmulation) -> None:
        self._device, self._lock = emulation.emulator, emulation.lock
        self._attached: dict[int, _Attached] = {}  # By the storage's id.
        self._patterned = WeakIdKeyDictionary()  # The width of each that is not attached yet.
        emulation.before_launch.append(self._catch_up)

    def allocation_of(self, storage: Any, name: str = "a tensor") -> Allocation:
        with self._lock:
            if known := self._known(storage):
                return known.allocation
            address, width = _extent(storage)[0], self._patterned.pop(storage, None)
            if is_pinned := place_of_storage(storage) is Place.PINNED:
                self._catch_up()  # A freed storage may have had this address.
            allocation = self._device.attach(
                _bytes_of(storage),
                name=name,
                address=address if is_pinned else None,
                unwritten=bool(width),
                element_bytes=0,
            )
            self._attached[id(storage)] = _Attached(
                weakref.ref(storage), address, allocation, width or 8
            )
            return allocation

    def address_of(self, storage: Any) -> int:
        if known := self._known(storage):
            return known.allocation.address
        place = "".join(f" at {place_text(place)}" for place in calling_line())
        return self.allocation_of(storage, f"the tensor whose address was taken{place}").address

    def may_have_unwritten(self, storage: Any) -> bool:
        known = self._attached.get(id(storage))
        is_same = known and known.storage() is storage
        return known.allocation.has_unwritten if known and is_same else storage in self._patterned

    def fill_with_pattern(self, tensor: Any) -> None:
        storage = tensor.untyped_storage()
        if self._known(storage) or storage in self._patterned:
            return  # The program's own kernel for `empty` made it, and may have written it.
        data = _bytes_of(storage)
        if data.size > _MOST_PATTERN_BYTES:
            current().note(f"Tensors of over {size_text(_MOST_PATTERN_BYTES)} counted as written.")
        elif data.size:
            data[: data.size & ~1].view(np.uint16)[:] = np.frombuffer(_PATTERN, np.uint16)
            self.expect_pattern(tensor)

    def expect_pattern(self, tensor: Any) -> None:
        """The elements of this tensor's storage that hold the pattern are unwritten."""
        storage, width = tensor.untyped_storage(), min(max(tensor.element_size(), 2), 8)
        with self._lock:
            if known := self._known(storage):
                known.allocation.mark_unwritten()
                known.width, known.may_be_written = width, True
            else:
                self._patterned[storage] = width

    def note_use(self, tensor: Any, *, is_written: bool) -> None:
        """An operator had this tensor, whose storage may have unwritten bytes."""
        storage = tensor.untyped_storage()
        with self._lock:
            known = self._known(storage)
            if known:
                known.may_be_written = True
            width = known.width if known else self._patterned.get(storage)
            if is_written and not (tensor.element_size() == width and shows_pattern(tensor)):
                offset = tensor.storage_offset() * tensor.element_size()
                _mark_written(self.allocation_of(storage), offset + edges_of_view(tensor))

    def note_argument(self, storage: Any) -> None:
        """Code that no mode sees may have written it."""
        self._attached[id(storage)].may_be_written = True

    def _known(self, storage: Any) -> _Attached | None:
        with self._lock:
            known = self._attached.get(id(storage))
            if known and not known.is_current():  # It was resized, or another has its id.
                self._device.free(self._attached.pop(id(storage)).allocation)
                return None
            return known

    def _catch_up(self) -> None:
        for key, known in list(self._attached.items()):
            allocation = known.allocation
            if not known.is_current():
                self._device.free(self._attached.pop(key).allocation)
            elif known.may_be_written and allocation.has_unwritten:
                _mark_written(allocation, _overwritten(allocation, known.width))
                known.may_be_written = False


def shows_pattern(tensor: Any) -> bool:
    """A small integer can hold the pattern by chance."""
    return bool(tensor.element_size() >= (2 if tensor.is_floating_point() else 4))


def _overwritten(allocation: Allocation, width: int) -> Edges:
    """The bytes that count as unwritten, though their element no longer holds the pattern."""
    size, kind = allocation.size // width * width, f"u{width}"
    differs = allocation.view(0, size).view(kind) != np.frombuffer(_PATTERN * (width // 2), kind)
    edges = width * edges_of(differs & (allocation.unwritten(0, size).view(kind) != 0))
    return np.append(edges, [size, allocation.size])


def _mark_written(allocation: Allocation, edges: Edges) -> None:
    runs = edges[[0, -1]] if edges.size > 2 * _MOST_RUNS else edges
    for start, end in runs.reshape(-1, 2).tolist():
        allocation.mark_written(start, end - start)


def _extent(storage: Any) -> tuple[int, int]:
    return StorageBase.data_ptr(storage), storage.nbytes()


def _bytes_of(storage: Any) -> NDArray[np.uint8]:
    address, size = _extent(storage)
    return bytes_at(address, size) if size else np.empty(0, np.uint8)


def edges_of_view(tensor: Any) -> Edges:
    size = tensor.element_size()
    return view_edges(tensor.shape, [size * step for step in tensor.stride()], size)


_storages = weakref.WeakKeyDictionary[TritonEmulation, Storages]()


def storages() -> Storages:
    emulation = current()
    with emulation.lock:
        if emulation not in _storages:
            _storages[emulation] = Storages(emulation)
        return _storages[emulation]


def device_address(storage: Any, host_address: int) -> int:
    """A null pointer stays null, as that of an empty tensor is on a GPU."""
    return host_address and storages().address_of(storage) + host_address - _extent(storage)[0]


def pointer_into_storage(tensor: Any, name: str) -> TensorPointer | None:
    """`tensor` may also be a library's own class, with `data_ptr` and `untyped_storage`."""
    with DisableTorchFunction():
        storage, address = tensor.untyped_storage(), tensor.data_ptr()
        if storage.device != CPU:
            problem = f"`{name}` is on {storage.device}, and not on the emulated GPU"
            raise RuleError("arguments", f"{problem}; make it once the emulation has begun")
        if not address:
            return None
        _check_reachable(storage, name)
        start, size = _extent(storage)
        allocation = storages().allocation_of(storage)
        storages().note_argument(storage)
        if start <= address <= start + size:
            check_alignment(start, address, name)
            address += allocation.address - start
        # Inductor gives its kernels any view of a buffer, with offsets of its own.
        is_view = isinstance(tensor, torch.Tensor) and not in_compiled_graph()
        return TensorPointer(name, Pointer(address), edges_of_view(tensor) if is_view else None)


def _check_reachable(storage: Any, name: str) -> None:
    if place_of_storage(storage) in (Place.GPU, Place.PINNED) or in_compiled_graph():
        return
    if current().uses_cuda:
        problem = f"Pointer argument `{name}` cannot be accessed from Triton (cpu tensor?)"
        raise RuleError("arguments", f"{problem}; move it to `cuda`")
    current().note(_HOST_TENSORS_NOTE)
