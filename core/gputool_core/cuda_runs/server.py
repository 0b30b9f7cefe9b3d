"""Accepts the connections of a program's processes and threads, and gives each a thread here."""

import gc
import os
import secrets
import select
import socket
import struct
import threading
from collections import OrderedDict
from contextlib import suppress
from itertools import count
from typing import Self

from gputool_core.checks import Status
from gputool_core.cuda_runs.dispatch import answer
from gputool_core.cuda_runs.host_memory import HostMemory
from gputool_core.cuda_runs.process import Process, Registrations, Thread
from gputool_core.cuda_runs.protocol import HELLO, WORD, Channel, Command, Hello, ProtocolError
from gputool_core.cuda_runs.session import Session
from gputool_core.emulator import Finding

_CREDENTIALS = struct.Struct("3i")
_MOST_PARENTS = 64  # Whose registrations are kept after they have ended, for a forked child.
_REFUSED_STATUS = 2
_ALL_BITS = (1 << 64) - 1


class Server:
    """Serves while its `with` block lasts, and then ends any process that is still connected.

    The socket has an abstract name, so no file is left if gputool is killed. Both ends check that
    the other is the same user's. A cookie is a process's number, and a bit for `is_initialized`.
    """

    def __init__(self, session: Session) -> None:
        self.session, self.name = session, f"gputool-{secrets.token_hex(16)}"
        self._listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._processes: dict[int, tuple[Process, socket.socket, threading.Thread]] = {}
        self._registrations: OrderedDict[int, Registrations] = OrderedDict()
        self._numbers, self._lock = count(1), threading.Lock()
        self._accepting = threading.Thread(target=self._accept, daemon=True)

    def __enter__(self) -> Self:
        self._listener.bind(f"\0{self.name}")
        self._listener.listen(socket.SOMAXCONN)
        self._accepting.start()
        return self

    def __exit__(self, interruption: object, *_: object) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        self._accepting.join()
        self._listener.close()
        with self._lock:
            remaining = list(self._processes.values())
            for process, lifeline, _thread in remaining:
                is_at_work = (
                    process.is_initialized and not process.is_refused and _is_open(lifeline)
                )
                if is_at_work and not interruption:
                    message = "a process still used CUDA when the command ended, and was stopped"
                    fix = "make the command wait for the processes that it starts"
                    self.session.add_findings(
                        [Finding("limit", Status.UNDECIDED, message, fix=fix)]
                    )
                process.kill()
        for _process, _lifeline, thread in remaining:
            thread.join()
        self.session.symbols.close()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                connection, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=[connection], daemon=True).start()

    def _serve(self, connection: socket.socket) -> None:
        with connection, suppress(OSError, ProtocolError):
            credentials = connection.getsockopt(
                socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size
            )
            pid, user, _ = _CREDENTIALS.unpack(credentials)
            if user != os.geteuid():
                return
            message, files, _, _ = socket.recv_fds(connection, HELLO.size + 1, 2)
            hello, cookie = HELLO.unpack(message) if len(message) == HELLO.size else (None, 0)
            if hello == Hello.NEW_PROCESS and len(files) == 2:
                self._watch_process(HostMemory(pid, *files), connection, cookie)
                gc.collect()  # A few objects that refer to each other hold all of its memory.
                return
            for file in files:
                os.close(file)
            known = self._processes.get(cookie >> 1)
            if hello == Hello.NEW_THREAD and known and known[0].host.pid == pid:
                _serve_thread(known[0], Channel(connection), cookie >> 1)

    def _watch_process(self, host: HostMemory, lifeline: socket.socket, parent_cookie: int) -> None:
        process = Process(self.session, host, lifeline)
        process.is_forked_too_late = bool(parent_cookie & 1)
        with self._lock:
            number = next(self._numbers)
            if parent := self._registrations.get(parent_cookie >> 1):
                process.registrations = parent.copy()
            self._processes[number] = process, lifeline, threading.current_thread()
            self._registrations[number] = process.registrations
            ended = [known for known in self._registrations if known not in self._processes]
            for known in ended[:-_MOST_PARENTS]:
                del self._registrations[known]
        try:
            lifeline.send(WORD.pack(number << 1))
            lifeline.recv(1)  # Nothing comes, until the process has gone.
        finally:
            process.end()
            with self._lock:
                del self._processes[number]


def _serve_thread(process: Process, channel: Channel, number: int) -> None:
    thread = Thread(channel)
    process.threads.add(thread)
    try:
        while True:
            request = channel.next_request()
            result = 0 if process.is_refused else answer(process, thread, request)
            if process.is_refused:
                channel.tell(Command.EXIT, _REFUSED_STATUS)
            else:
                has_used_cuda = process.is_initialized or process.is_forked_too_late
                channel.tell(Command.RETURN, result & _ALL_BITS, number << 1 | has_used_cuda)
    except ProtocolError as error:
        process.refuse(error)
    finally:
        process.end_thread(thread)


def _is_open(lifeline: socket.socket) -> bool:
    poll = select.poll()
    poll.register(lifeline, select.POLLIN)
    return not poll.poll(0)
