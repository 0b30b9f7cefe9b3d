"""PyTorch's operators as work on the current stream: what each reads, writes and waits for.

Where that is not known, as for the rows that `index_select` reads, nothing is claimed.
"""

import re
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch._C import DisableTorchFunction

from gputool_core.checks import Location
from gputool_core.emulator import Finding
from gputool_core.emulator.device.footprints import Touch
from gputool_core.emulator.ir.ops import Mode
from gputool_core.triton_runs.emulation import TritonEmulation, current
from gputool_core.triton_runs.footprints import view_edges
from gputool_core.triton_runs.torch_cuda.memory import shows_pattern, storages
from gputool_core.triton_runs.torch_cuda.placement import is_gpu_storage
from gputool_core.triton_runs.torch_cuda.waits import GIVES_A_VALUE
from gputool_core.triton_runs.tracebacks import calling_line

_ALLOCATES = re.compile(r"^(new_)?empty(_like|_strided|_permuted)?$")
_CHANGES_ONLY_THE_VIEW = re.compile(
    r"^((un)?squeeze|t|transpose|swap\w+|as_strided|resize(_as)?|set|detach|requires_grad)_$"
)
_READS_NO_OPERAND = re.compile(r"_like$|^new(_|$)")
_TOUCHES_A_PART = re.compile(r"index|scatter|gather|embedding|masked|take|^put|[gs]etitem|sample")
_MOST_DEFERRED = 4096


class _Access(NamedTuple):
    storage: weakref.ref[Any]
    layout: tuple[int, tuple[int, ...], tuple[int, ...], int]  # Offset, shape, strides and width.
    is_write: bool
    operator: str
    place: Location | None


class Accesses:
    """Most programs use one stream, where nothing can race, so there they are only noted."""

    def __init__(self, emulation: TritonEmulation) -> None:
        self._deferred: dict[tuple[int, bool], _Access] = {}  # The last for each storage.
        emulation.before_launch.insert(0, self.flush)

    def add(self, accesses: Sequence[_Access], handle: int) -> None:
        emulation = current()
        with emulation.lock:
            if handle or emulation.streams.keys() - {0}:
                self.flush()
                races = _issue(accesses, handle)
            else:
                races = []
                self._deferred |= {(id(a.storage()), a.is_write): a for a in accesses}
                if len(self._deferred) > _MOST_DEFERRED:
                    self.flush()
        if races:
            emulation.report(races, accesses[0].operator)

    def flush(self) -> None:
        with current().lock:
            deferred, self._deferred = self._deferred, {}
            for access in deferred.values():
                _issue([access], 0)

    def forget(self) -> None:
        """The host has waited for the default stream."""
        self._deferred = {}


def _issue(accesses: Sequence[_Access], handle: int) -> list[Finding]:
    touches = []
    for reference, (offset, shape, strides, width), is_write, _, place in accesses:
        if (storage := reference()) is not None:
            start = storages().allocation_of(storage).address
            edges = start + offset * width + view_edges(shape, [s * width for s in strides], width)
            touches.append(Touch(start, edges, Mode.WRITE if is_write else Mode.READ, place))
    return (
        current().stream(handle).add_work(touches, f"`{accesses[0].operator}`") if touches else []
    )


_accesses = weakref.WeakKeyDictionary[TritonEmulation, Accesses]()


def accesses() -> Accesses:
    emulation = current()
    with emulation.lock:
        if emulation not in _accesses:
            _accesses[emulation] = Accesses(emulation)
        return _accesses[emulation]


def wait_for(handle: int) -> None:
    """The host waits for a stream."""
    if not handle:
        accesses().forget()
    current().stream(handle).synchronize()


class Operation:
    """One call of an operator. Make it before the call, and `finish` it afterwards."""

    def __init__(self, name: str, operands: list[Any]) -> None:
        with DisableTorchFunction():
            self._name, self._first = name, operands[0] if operands else None
            self._operands = list(filter(_has_gpu_memory, operands))
            self._versions = list(map(_version, self._operands))

    @property
    def has_gpu_operands(self) -> bool:
        return bool(self._operands)

    def finish(
        self, results: list[Any], *, part: Any = None, copies: bool = False, waits: bool = False
    ) -> None:
        """Note what the call did.

        Args:
            part: The view of the first operand that it touched, if that was not all of it.
            copies: It copied its operand to or from the host.
            waits: It made the host wait for the stream.
        """
        with DisableTorchFunction():
            known = {id(tensor.untyped_storage()) for tensor in self._operands}
            new = [
                t for t in filter(_has_gpu_memory, results) if id(t.untyped_storage()) not in known
            ]
            if _ALLOCATES.match(self._name):
                for tensor in new:
                    storages().fill_with_pattern(tensor)
                new = []
            pairs = zip(self._operands, self._versions, strict=True)
            uses = [(t, self._has_written(t, version, results)) for t, version in pairs]
            has_result = bool(new) or copies or self._name in GIVES_A_VALUE
            if has_result or any(is_written for _, is_written in uses):  # It is more than a view.
                if part is not None:
                    uses = [(part if t is self._first else t, written) for t, written in uses]
                self._follow_unwritten(uses, new)
                self._add_to_stream(uses, new, is_exact=part is not None)
        if waits:
            wait_for(torch.cuda.current_stream().cuda_stream)

    def _has_written(self, tensor: Any, version: int | None, results: list[Any]) -> bool:
        if _CHANGES_ONLY_THE_VIEW.match(self._name):
            return False
        if version is not None:
            return tensor._version != version  # type: ignore[no-any-return]
        is_in_place = self._name.endswith("_") and not self._name.endswith("__")
        if is_in_place or self._name == "__setitem__":
            return tensor is self._first or self._name.startswith("_foreach")
        return tensor is not self._first and any(tensor is result for result in results)  # `out=`

    def _follow_unwritten(self, uses: list[tuple[Any, bool]], new: list[Any]) -> None:
        memory = storages()
        suspects = [use for use in uses if memory.may_have_unwritten(use[0].untyped_storage())]
        for tensor, is_written in suspects:
            memory.note_use(tensor, is_written=is_written)
        if suspects and not _READS_NO_OPERAND.search(self._name):
            # A copy has the pattern too, and arithmetic keeps a NaN's bits.
            reads_suspect = not all(is_written for _, is_written in suspects)
            changed = [tensor for tensor, is_written in uses if is_written and reads_suspect]
            for tensor in filter(shows_pattern, (*new, *changed)):
                memory.expect_pattern(tensor)

    def _add_to_stream(self, uses: list[tuple[Any, bool]], new: list[Any], is_exact: bool) -> None:
        if not current().races or torch._C._is_tracing():  # A trace would record these sizes.
            return
        is_partial = _TOUCHES_A_PART.search(self._name) and not is_exact
        if is_partial or _READS_NO_OPERAND.search(self._name):
            uses = []
        place = next(iter(calling_line()), None)
        made = [
            _Access(weakref.ref(t.untyped_storage()), _layout(t), is_write, self._name, place)
            for t, is_write in (*uses, *((tensor, True) for tensor in new))
            if t.numel()
        ]
        accesses().add(made, torch.cuda.current_stream().cuda_stream)


def _has_gpu_memory(tensor: Any) -> bool:
    """Fake, sparse and wrapper tensors have none of their own."""
    is_plain = type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
    is_plain = is_plain and not torch._C._functorch.is_functorch_wrapped_tensor(tensor)
    is_dense = is_plain and tensor.layout == torch.strided and not tensor.is_nested
    return is_dense and is_gpu_storage(tensor.untyped_storage())


def _version(tensor: Any) -> int | None:
    return None if tensor.is_inference() else tensor._version


def _layout(tensor: Any) -> tuple[int, tuple[int, ...], tuple[int, ...], int]:
    return tensor.storage_offset(), tensor.shape, tensor.stride(), tensor.element_size()
