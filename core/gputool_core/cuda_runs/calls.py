"""The table of the calls that are served, and what a function that serves one is given.

To serve a call, write a function in `api/` with its C parameters, and name it in `@serves`. Each
parameter's annotation says how to read it. The function returns None for success, or else the
call's result; it raises CudaError where a GPU would fail, and RefusalError where gputool cannot
tell.
"""

import platform
import re
from collections.abc import Callable, Sequence
from ctypes import sizeof
from functools import cache
from inspect import signature
from struct import Struct as Packing
from typing import Annotated, Any, NamedTuple, TypeVar, get_args

from gputool_core.checks import Status
from gputool_core.cuda_runs.call_sites import CallSite
from gputool_core.cuda_runs.errors import Code, CudaError, RefusalError
from gputool_core.cuda_runs.handles import Handle
from gputool_core.cuda_runs.kernels import Kernel
from gputool_core.cuda_runs.process import Context, Process, Thread
from gputool_core.cuda_runs.protocol import Command
from gputool_core.cuda_runs.stand_ins.exports import Api, Export
from gputool_core.cuda_runs.streams import CudaStream, Mark
from gputool_core.cuda_runs.structs import Dim3, Struct
from gputool_core.emulator import Finding

# A plain `int` is C's, and so is an enum. The rest of a 64-bit register is garbage.
Unsigned = Annotated[int, "unsigned"]
Size = Annotated[int, "size_t"]
Long = Annotated[int, "long long"]
Pointer = Annotated[int, "pointer"]

_LEGACY_STREAM, _THREAD_STREAM = 1, 2  # cudaStreamLegacy, cudaStreamPerThread
_PER_THREAD = ("_ptsz", "_ptds")  # With `--default-stream per-thread`.
_DECORATION = re.compile(r"^__|(_v\d)?(_pt(sz|ds))?$")
_IS_X86 = platform.machine() == "x86_64"
_X86_REGISTERS = 6
_INT, _WORD = Packing("I"), Packing("Q")
_LOW, _ALL = (1 << 32) - 1, (1 << 64) - 1


@cache
def _source_name(export: str) -> str:
    return _DECORATION.sub("", export)


class Call:
    """One call by one thread of the program. Its `name` is as the program's source spells it."""

    def __init__(self, process: Process, thread: Thread, export: Export, stack: bytes) -> None:
        self.process, self.thread, self.export, self.stack = process, thread, export, stack
        self.host, self.name = process.host, _source_name(export.name)
        self.is_driver = export.library.api is Api.DRIVER
        self._kernel = ""

    @property
    def site(self) -> CallSite:
        return self.process.sites.find(self.stack, self._kernel)

    @property
    def origin(self) -> str:
        """Such as `cudaMalloc at k.cu:12`."""
        return self.name + self.site.suffix

    @property
    def context(self) -> Context:
        if not self.thread.contexts:
            fix = "call cuCtxSetCurrent on this thread first"
            raise CudaError(Code.DeviceUninitialized, "the thread has no current context", fix)
        return self.thread.contexts[-1]

    def leave_out_launcher(self, symbol: str) -> CallSite:
        """Make `site` the caller of the host function that nvcc has made for this kernel."""
        self._kernel = symbol
        return self.site

    def set_int(self, address: int, value: int) -> None:
        self.host.write(address, _INT.pack(value & _LOW))

    def set_word(self, address: int, value: int) -> None:
        """A pointer, a handle or a `size_t`."""
        self.host.write(address, _WORD.pack(value & _ALL))

    def give(self, address: int, item: Handle) -> None:
        """Hand the program its handle."""
        if not item.handle:
            self.process.handles.add(item)
        self.set_word(address, item.handle)

    def lasting_text(self, text: str) -> int:
        """The address of a copy in the process."""
        texts = self.process.texts
        if text not in texts:
            texts[text] = self.thread.channel.ask(Command.KEEP, text=text.encode())
        return texts[text]

    def stream(self, handle: int = 0) -> CudaStream:
        if handle == _THREAD_STREAM or (not handle and self.export.name.endswith(_PER_THREAD)):
            if not self.thread.default_stream:
                order = self.process.device.new_stream()
                order.name = f"a thread's default {order.name}"
                self.thread.default_stream = CudaStream(order)
            return self.thread.default_stream
        if handle <= _LEGACY_STREAM:
            return self.process.streams.legacy
        return self.process.handles.get(handle, CudaStream)

    def warn(self, kind: str, message: str, fix: str | None = None) -> None:
        where = self.site.fields
        found = Finding(kind, Status.PASSED, message, fix=fix, is_warning=True, **where)
        self.process.session.add_findings([found])

    def refusal(self, case: str = "", fix: str | None = None) -> RefusalError:
        """`case` follows the call's name, as in `with a CUDA array`."""
        return RefusalError(" ".join(filter(None, [self.name, case, "is not emulated"])), fix)

    def synchronize(self, stream: CudaStream, seconds: float | None = None) -> None:
        if stream.capture:
            message = "the host waits for a stream that is being captured"
            raise stream.capture.fail(Code.StreamCaptureUnsupported, message)
        mark = self.process.streams.record(stream)
        assert isinstance(mark, Mark)
        self.wait_for(mark, seconds)

    def synchronize_device(self) -> None:
        queue = self.process.queue
        self.wait(queue.add(self.process.device.synchronize, may_run_here=True))

    def wait_for(self, mark: Mark, seconds: float | None = None) -> None:
        """Raises CudaError with `NotReady` if the time runs out."""
        self.wait(mark.ticket, seconds)
        self.process.streams.host_has_waited(mark)

    def wait(self, ticket: int, seconds: float | None = None) -> None:
        """Then, as on a GPU, kernels' output appears, and a kernel's fault is raised."""
        process = self.process
        if process.queue.done < ticket:
            with process.unlocked():
                if not process.queue.wait(ticket, seconds):
                    raise CudaError(Code.NotReady)
        self.flush_output()
        if process.fault:
            process.sticky_error = process.fault
            raise CudaError(process.fault)

    def flush_output(self) -> None:
        while self.process.output:
            self.thread.channel.print(self.process.output.popleft())


Reader = Callable[[Call, Sequence[int]], Any]
Server = TypeVar("Server", bound=Callable[..., int | None])


class Handler(NamedTuple):
    function: Callable[..., int | None]
    readers: tuple[Reader, ...]
    uses_gpu: bool


HANDLERS: dict[tuple[str, int | None], Handler] = {}
# For a type of handle that takes more than a look-up.
FINDERS: dict[type, Callable[[Call, int], Any]] = {CudaStream: Call.stream}


def serves(
    names: str, *, release: int | None = None, uses_gpu: bool = True
) -> Callable[[Server], Server]:
    """Enter a function in the table.

    Args:
        names: The exports that it serves, without the suffix for per-thread default streams.
        release: Of CUDA, where 12 and 13 give one name different parameters.
        uses_gpu: If not, the call works before CUDA is initialized, and after a kernel's fault.
    """

    def enter(function: Server) -> Server:
        _, *parameters = signature(function, eval_str=True).parameters.values()
        readers = _readers([parameter.annotation for parameter in parameters])
        for name in names.split():
            assert (name, release) not in HANDLERS, f"{name} is served twice"
            HANDLERS[name, release] = Handler(function, readers, uses_gpu)
        return function

    return enter


def handler_for(export: Export) -> Handler | None:
    name = export.name[:-5] if export.name.endswith(_PER_THREAD) else export.name
    return HANDLERS.get((name, export.library.release)) or HANDLERS.get((name, None))


def _readers(annotations: Sequence[Any]) -> tuple[Reader, ...]:
    """A struct of over 16 bytes is passed on the stack on x86-64, and by its address on Arm."""
    readers, register, stack = [], 0, _X86_REGISTERS
    for annotation in annotations:
        layout = next((item for item in get_args(annotation) if _is_struct(item)), None)
        words = 2 if annotation == Dim3 else sizeof(layout) // 8 if layout and _IS_X86 else 1
        if _IS_X86 and (layout or register + words > _X86_REGISTERS):
            place, stack = stack, stack + words
        else:
            place, register = register, register + words
        readers.append(_struct_reader(layout, place) if layout else _reader(annotation, place))
    return tuple(readers)


def _is_struct(item: object) -> bool:
    return isinstance(item, type) and issubclass(item, Struct) and item is not Struct


def _struct_reader(layout: type[Struct], place: int) -> Reader:
    if not _IS_X86:
        return lambda call, words: call.host.read_struct(layout, words[place])
    return lambda call, words: layout.from_buffer_copy(b"".join(map(_WORD.pack, words[place:])))


def _reader(annotation: Any, place: int) -> Reader:
    if annotation in (Size, Pointer):
        return lambda call, words: words[place]
    if annotation == Unsigned:
        return lambda call, words: words[place] & _LOW
    if annotation is int:
        return lambda call, words: (words[place] + (1 << 31) & _LOW) - (1 << 31)
    if annotation == Long:
        return lambda call, words: (words[place] + (1 << 63) & _ALL) - (1 << 63)
    if annotation == Dim3:
        return lambda call, words: (
            words[place] & _LOW,
            words[place] >> 32,
            words[place + 1] & _LOW,
        )
    assert issubclass(annotation, Handle), f"no C parameter is read as {annotation}"
    if annotation in (CudaStream, Kernel):
        return lambda call, words: FINDERS[annotation](call, words[place])
    return lambda call, words: call.process.handles.get(words[place], annotation)
