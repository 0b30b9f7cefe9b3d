"""One process of the program and its threads, with a GPU of its own."""

import socket
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace

from gputool_core.checks import Status
from gputool_core.cuda_runs.blocks import Blocks, MemoryKind
from gputool_core.cuda_runs.call_sites import CallSite, CallSites
from gputool_core.cuda_runs.errors import Code, RefusalError, out_of_memory
from gputool_core.cuda_runs.graphs import Graph
from gputool_core.cuda_runs.handles import Handle, Handles
from gputool_core.cuda_runs.host_memory import HostMemory
from gputool_core.cuda_runs.kernels import Kernel, LaunchShape, Module
from gputool_core.cuda_runs.protocol import Channel
from gputool_core.cuda_runs.session import Session
from gputool_core.cuda_runs.streams import CudaStream, Streams
from gputool_core.cuda_runs.work_queue import Task, WorkQueue
from gputool_core.emulator import Allocation, Finding
from gputool_core.emulator.report.summary import finding_key
from gputool_core.errors import GputoolError

# For a refused process to make one more call, at which it flushes its output and ends.
_SECONDS_TO_END = 2.0
_SECONDS_FOR_WORK_LEFT = 3.0  # By a process that has crashed.


@dataclass(eq=False)
class Context(Handle):
    """All of a process's share one GPU, and one legacy stream."""

    noun, error_code = "context", Code.DeviceUninitialized

    flags: int = 0
    references: int = 0  # Of the primary one.


@dataclass
class Registrations:
    """What nvcc's start-up code has told the runtime. A fatbin is known by its wrapper's address.

    Attributes:
        kernels: The fatbin and the symbol, by the address of the host's function.
        variables: Likewise, by the address of the host's variable.
        managed: By fatbin, each managed variable's symbol and size, and where the host keeps its
            address.
    """

    kernels: dict[int, tuple[int, str]] = field(default_factory=dict)
    variables: dict[int, tuple[int, str]] = field(default_factory=dict)
    managed: dict[int, dict[str, tuple[int, int]]] = field(default_factory=dict)

    def copy(self) -> "Registrations":
        return Registrations(dict(self.kernels), dict(self.variables), dict(self.managed))


@dataclass(eq=False)
class Thread:
    """What CUDA keeps for each thread.

    Attributes:
        configurations: Of the `<<<...>>>` launches that have begun, each with its stream's handle.
        drops_result: The coming launch is one of those, so the program will not see its result.
        unread: Those launches that failed since the thread last asked for its error.
    """

    channel: Channel
    last_error: Code = Code.Success
    contexts: list[Context] = field(default_factory=list)
    configurations: list[tuple[LaunchShape, int]] = field(default_factory=list)
    drops_result: bool = False
    unread: dict[str, Finding] = field(default_factory=dict)
    default_stream: CudaStream | None = None
    capture_mode: int = 0

    def add_unread(self, finding: Finding) -> None:
        before = self.unread.get(key := finding_key(finding))
        self.unread[key] = replace(before, count=before.count + 1) if before else finding


class Process:
    """A call holds `lock`, except while it waits for the GPU.

    Attributes:
        modules: Those that the runtime has loaded, by fatbin.
        fault: What a kernel has stopped the GPU with.
        sticky_error: The same, once the host has waited for that kernel.
        output: What kernels have printed since the host last waited.
        is_initialized: It has used CUDA, so that a child that it forks cannot.
        is_refused: It ends at its next call.
    """

    def __init__(self, session: Session, host: HostMemory, lifeline: socket.socket) -> None:
        self.session, self.host, self._lifeline = session, host, lifeline
        self.lock = threading.Lock()
        self.device = session.new_device()
        self.queue = WorkQueue(self._perform)
        self.handles = Handles()
        self.blocks = Blocks(self.device, host)
        legacy = self.device.new_stream("the default stream")
        self.streams = Streams(self.queue, legacy, lambda: self.may_work)
        self.sites = CallSites(host, session.symbols)
        self.primary = self.handles.add(Context())
        self.registrations = Registrations()
        self.modules: dict[int, Module] = {}
        self.kernels: dict[int, Kernel] = {}  # By the address of the host's function.
        self.texture_objects: dict[int, Allocation] = {}  # Surfaces too, by their handles.
        self.limits: dict[int, int] = {}
        self.texts: dict[str, int] = {}  # The addresses of those that the process was given.
        self.threads: set[Thread] = set()
        self.output: deque[bytes] = deque()
        self.fault = self.sticky_error = Code.Success
        self.is_initialized = self.uses_runtime = self.is_forked_too_late = False
        self.is_refused = self.is_abandoned = False
        self.callbacks: Channel | None = None
        self.has_callback_thread = False
        self.has_callbacks, self.has_ended = threading.Event(), threading.Event()

    @property
    def may_work(self) -> bool:
        return not (self.fault or self.is_refused or self.is_abandoned)

    @contextmanager
    def unlocked(self) -> Iterator[None]:
        self.lock.release()
        try:
            yield
        finally:
            self.lock.acquire()

    def refuse(self, error: Exception, site: CallSite = CallSite()) -> None:  # noqa: B008
        """Record why the process cannot go on, and end it."""
        if isinstance(error, GputoolError):
            why = error if isinstance(error, RefusalError) else RefusalError(str(error))
            found = Finding(why.kind, Status.UNDECIDED, why.message, fix=why.fix, **site.fields)
            self.session.add_findings([found])
        else:
            self.session.bug = self.session.bug or error
        self.stop()

    def stop(self) -> None:
        """It may be waiting, outside any call, for a kernel that will not run."""
        if not self.is_refused:
            self.is_refused = True
            timer = threading.Timer(_SECONDS_TO_END, self.kill)
            timer.daemon = True
            timer.start()

    def kill(self) -> None:
        with suppress(OSError):
            self._lifeline.shutdown(socket.SHUT_RDWR)

    def end_thread(self, thread: Thread) -> None:
        with self.lock:
            self.threads.discard(thread)
            self.session.add_findings(thread.unread.values())
            thread.unread.clear()

    def end(self) -> None:
        """Once the process has gone."""
        self.has_ended.set()
        self.has_callbacks.set()
        is_done = self.queue.wait(self.queue.issued, _SECONDS_FOR_WORK_LEFT) or not self.may_work
        self.is_abandoned = True
        self.queue.wait(self.queue.issued)
        if not is_done and not self.is_refused:  # A launch that was stopped has said so itself.
            message = "a process ended before its work on the GPU had, so the rest is unchecked"
            self.session.add_findings([Finding("limit", Status.UNDECIDED, message)])
        self.queue.close()
        for thread in list(self.threads):
            self.end_thread(thread)
        for block in self.blocks.live() if not (self.fault or self.is_refused) else ():
            if block.kind is not MemoryKind.REGISTERED and not isinstance(
                block.owner, Graph | Module
            ):
                self.session.add_leak(block.origin, block.allocation.size)

    def _perform(self, task: Task) -> None:
        try:
            task()
        except ConnectionError:
            pass  # The process ended during a callback.
        except MemoryError:
            self.refuse(out_of_memory())
        except Exception as error:
            self.refuse(error)
