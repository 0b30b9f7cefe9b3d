"""Where the actors run: in forked processes, on threads, or as tasks of one event loop."""

import asyncio
import ctypes
import os
import signal
import threading
import warnings
from collections.abc import Mapping

from gputool_core.ring.errors import RingError
from gputool_core.ringbuf_stress import counters as at
from gputool_core.ringbuf_stress.actors import Actor
from gputool_core.ringbuf_stress.counters import Counters

_PR_SET_PDEATHSIG = 1
_STOPPING = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}


class Processes:
    """Forked, so that a replacement starts in milliseconds, with its kernels loaded."""

    def __init__(self, actors: Mapping[int, Actor], counters: Counters) -> None:
        self._actors, self._counters = actors, counters
        self._pids: dict[int, int] = {}

    def start(self) -> None:
        for index in self._actors:
            self.spawn(index)

    def spawn(self, index: int) -> None:
        parent = os.getpid()
        # Ctrl-C must not fall between the fork and noting the child, nor unwind in the child.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, _STOPPING)
        try:
            with warnings.catch_warnings():  # The child needs no lock of the progress thread's.
                warnings.simplefilter("ignore", DeprecationWarning)
                self._pids[index] = os.fork() or self._be_child(index, parent)
        except OSError as error:
            raise RingError(f"cannot start a process: {error.strerror}") from error
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def _be_child(self, index: int, parent: int) -> int:
        try:
            ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
            if os.getppid() == parent:
                self._actors[index].run()
        finally:
            os._exit(0)

    def is_running(self, index: int) -> bool:
        if index in self._pids:
            pid, status = os.waitpid(self._pids[index], os.WNOHANG)
            if pid:
                del self._pids[index]
                if os.WIFSIGNALED(status):
                    self._counters.fail(index, f"it ended on signal {os.WTERMSIG(status)}")
        return index in self._pids

    def kill(self, index: int) -> None:
        if pid := self._pids.pop(index, None):
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)

    def set_paused(self, index: int, is_paused: bool) -> None:
        if index in self._pids:
            os.kill(self._pids[index], signal.SIGSTOP if is_paused else signal.SIGCONT)

    def stop(self) -> None:
        for index in list(self._pids):
            self.kill(index)


class Threads:
    def __init__(self, actors: Mapping[int, Actor], counters: Counters, use_asyncio: bool) -> None:
        self._counters = counters

        async def run_all() -> None:
            await asyncio.gather(*(actor.run_async() for actor in actors.values()))

        jobs = [lambda: asyncio.run(run_all())] if use_asyncio else [a.run for a in actors.values()]
        self._threads = [threading.Thread(target=job, daemon=True) for job in jobs]

    def start(self) -> None:
        for thread in self._threads:
            thread.start()

    def is_running(self, index: int) -> bool:
        return not self._counters[at.actor(index) + at.DONE_NS]

    def set_paused(self, index: int, is_paused: bool) -> None:
        self._counters[at.actor(index) + at.IS_PAUSED] = is_paused

    def stop(self) -> None:
        self._counters[at.STOP] = at.STOP_EVERYTHING
        for thread in self._threads:
            if thread.is_alive():
                thread.join(timeout=2)
