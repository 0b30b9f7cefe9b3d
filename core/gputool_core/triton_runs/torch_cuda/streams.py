"""`torch.cuda`'s streams and events.

Work runs when it is issued, so they are always complete, and to query one is to wait for it. What
they order decides which work races.
"""

import itertools
import math
import threading
from typing import Any, Self

import torch

from gputool_core import emulator
from gputool_core.triton_runs.emulation import current
from gputool_core.triton_runs.torch_cuda import work
from gputool_core.triton_runs.torch_cuda.devices import as_device, check_gpu

_CUDA_TYPE = 1  # c10::DeviceType::CUDA
_handles = itertools.count(1)
_TorchStream, _TorchEvent = torch.Stream, torch.Event


class Stream(_TorchStream):  # type: ignore[misc, valid-type]
    priority: int

    def __new__(cls, device: Any = None, priority: int = 0, **identity: int) -> Self:
        check_gpu(device)
        handle = identity["stream_id"] if identity else next(_handles)
        stream: Self = super().__new__(cls, handle, 0, _CUDA_TYPE)
        stream.priority = priority
        return stream

    @property
    def cuda_stream(self) -> int:
        return self.stream_id  # type: ignore[no-any-return]

    native_handle = cuda_stream

    def record_event(self, event: "Event | None" = None) -> "Event":
        event = event or Event()
        event.record(self)
        return event

    def wait_event(self, event: "Event") -> None:
        event.wait(self)

    def wait_stream(self, stream: "Stream") -> None:
        self.wait_event(stream.record_event())

    def synchronize(self) -> None:
        work.wait_for(self.cuda_stream)

    def query(self) -> bool:
        self.synchronize()
        return True

    def is_capturing(self) -> bool:
        return False

    def __enter__(self) -> Self:
        _thread.outer.append(current_stream())
        set_stream(self)
        return self

    def __exit__(self, *_: object) -> None:
        set_stream(_thread.outer.pop())


class Event:
    def __init__(self, enable_timing: bool = False, *_: bool, **__: bool) -> None:
        self._is_timed = enable_timing
        self._recorded: emulator.Event | None = None

    def record(self, stream: Stream | None = None) -> None:
        self._recorded = _emulated(stream).record()

    def wait(self, stream: Stream | None = None) -> None:
        if self._recorded:
            _emulated(stream).wait(self._recorded)

    def synchronize(self) -> None:
        if self._recorded:
            self._recorded.synchronize()

    def query(self) -> bool:
        self.synchronize()
        return True

    def elapsed_time(self, end: "Event") -> float:
        """NaN, as the emulator's time says nothing of a GPU's."""
        if not (self._is_timed and end._is_timed):
            raise ValueError("Both events must be created with argument 'enable_timing=True'.")
        if not (self._recorded and end._recorded):
            raise ValueError("Both events must be recorded before calculating elapsed time.")
        return math.nan


class _ForAnyDevice(type):
    """Makes a class stand where `torch.Stream` or `torch.Event` does, which serve every device."""

    own: type
    emulated: type

    def __call__(cls, *args: Any, **keywords: Any) -> Any:
        if "emulated" not in vars(cls):  # A program's subclass.
            return super().__call__(*args, **keywords)
        others = dict(keywords)
        device = others.pop("device", args[0] if args else None)
        is_gpu = len(args) <= 1 and (device is None or as_device(device).type == "cuda")
        if is_gpu and others.get("device_type", _CUDA_TYPE) == _CUDA_TYPE:
            return cls.emulated(**others)
        return cls.own(*args, **keywords)

    def __instancecheck__(cls, instance: object) -> bool:
        return issubclass(type(instance), cls)

    def __subclasscheck__(cls, kind: type) -> bool:
        if "emulated" not in vars(cls):
            return super().__subclasscheck__(kind)
        return issubclass(kind, cls.own | cls.emulated)


class AnyStream(_TorchStream, metaclass=_ForAnyDevice):  # type: ignore[misc, valid-type]
    own, emulated = _TorchStream, Stream


class AnyEvent(_TorchEvent, metaclass=_ForAnyDevice):  # type: ignore[misc, valid-type]
    own, emulated = _TorchEvent, Event


class _Thread(threading.local):
    def __init__(self) -> None:
        self.stream = default_stream()
        self.outer: list[Stream] = []


def _emulated(stream: Stream | None) -> emulator.Stream:
    work.accesses().flush()
    return current().stream((stream or current_stream()).cuda_stream)


def wait_for_all_streams() -> None:
    """The current stream does."""
    for stream in list(current().streams.values()):
        _emulated(None).wait(stream.record())


def default_stream(device: Any = None) -> Stream:
    return Stream(device, stream_id=0)


def current_stream(device: Any = None) -> Stream:
    check_gpu(device)
    return _thread.stream


def set_stream(stream: Stream | None) -> None:
    _thread.stream = stream or _thread.stream


def synchronize(device: Any = None) -> None:
    check_gpu(device)
    work.accesses().forget()
    current().emulator.synchronize()


_thread = _Thread()
