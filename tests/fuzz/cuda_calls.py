"""Makes seeded CUDA calls with arguments that are often wrong: `python -m fuzz.cuda_calls SEED N`.

The process is a file that stands for its memory. It prints how many functions ever succeeded, and
how many are served. An exception that the server did not expect ends it.
"""

import fcntl
import os
import random
import socket
import struct
import sys
from inspect import signature

from gputool_core.cuda_runs import calls
from gputool_core.cuda_runs.dispatch import answer
from gputool_core.cuda_runs.handles import Handle
from gputool_core.cuda_runs.host_memory import HostMemory
from gputool_core.cuda_runs.process import Process, Thread
from gputool_core.cuda_runs.protocol import ARGUMENTS, FRAMES, Request
from gputool_core.cuda_runs.session import new_session
from gputool_core.cuda_runs.stand_ins.exports import EXPORTS, SERVE_CALLBACKS

SIZE, TEXTS, SCRATCH = 1 << 20, 1 << 16, 1 << 17
PTX = b""".version 8.0\n.target sm_80\n.address_size 64\n.global .u32 k0;
.visible .entry k(.param .u64 p) { .reg .b64 a; ld.param.u64 a, [p]; st.u32 [a], 1; ret; }"""
SMALL = [0, 0, 0, 1, 1, 1, 1, 2, 3, 4, 8, 32, 128]
EXTREME = [4096, 2**31 - 1, 2**31, 2**32 - 1, 2**32 + 1, 2**40, 2**48, 2**63, 2**64 - 1]
SERVED = [
    number
    for number, export in enumerate(EXPORTS)
    if calls.handler_for(export) and export.name != SERVE_CALLBACKS
]
SETUP = [
    ("cuInit",),
    ("cudaMalloc", SCRATCH, 4096),
    ("cudaMallocManaged", SCRATCH, 4096),
    ("cuModuleLoadData", SCRATCH, TEXTS),
    ("cudaStreamCreate", SCRATCH),
    ("cudaEventCreate", SCRATCH),
    ("cudaGraphCreate", SCRATCH),
    ("cublasCreate_v2", SCRATCH),
]


class Obedient:
    """A channel to a stub that does whatever it is asked."""

    def ask(self, *_, **__):
        return 1

    call = print = ask


class Program:
    def __init__(self, session, rng):
        memory, shared = os.memfd_create("memory", os.MFD_ALLOW_SEALING), os.memfd_create("shared")
        os.ftruncate(memory, SIZE)
        fcntl.fcntl(memory, fcntl.F_ADD_SEALS, fcntl.F_SEAL_GROW)
        os.ftruncate(shared, 1 << 48)
        self.rng, self.lifeline = rng, socket.socket(socket.AF_UNIX)
        self.process = Process(session, HostMemory(os.getpid(), memory, shared), self.lifeline)
        self.process.has_callbacks.set()
        self.process.stop = lambda: setattr(self.process, "is_refused", True)
        self.thread = Thread(Obedient())
        for number, text in enumerate([PTX, b"k", b"k0", b"cuInit"]):
            self.process.host.write(TEXTS + 1024 * number, text)
        for name, *arguments in SETUP:
            number = next(n for n in SERVED if EXPORTS[n].name == name)
            assert self.call(number, arguments) == 0, name

    def call(self, number, arguments):
        words = (*arguments, *[0] * ARGUMENTS)[:ARGUMENTS]
        return answer(self.process, self.thread, Request(number, words, bytes(8 * FRAMES)))

    def word(self, annotation=None):
        choose, process = self.rng.choice, self.process
        if self.rng.random() < 0.06:
            return choose(EXTREME)
        if isinstance(annotation, type) and issubclass(annotation, Handle):
            return choose([item.handle for item in process.handles.all(annotation)] or [0])
        if annotation not in (None, calls.Pointer):
            return choose(SMALL)
        blocks = [block.allocation.address + choose([0, 0, 4]) for block in process.blocks.live()]
        handles = [item.handle for item in process.handles.all(Handle)]
        host = [SCRATCH + 64 * n for n in range(16)]
        texts = [TEXTS + 1024 * n for n in range(4)]
        return choose(choose([host, host, host, host, blocks or [0], handles, texts, SMALL]))

    def random_call(self):
        number = self.rng.choice(SERVED)
        handler = calls.handler_for(EXPORTS[number])
        _, *parameters = signature(handler.function).parameters.values()
        arguments = [self.word(parameter.annotation) for parameter in parameters]
        arguments += [self.word(int) for _ in range(ARGUMENTS)]
        if self.rng.random() < 0.2:  # What pointers to structs lead to.
            words = [self.word(self.rng.choice([int, int, None])) for _ in range(160)]
            self.process.host.write(SCRATCH, struct.pack("160Q", *words))
        result = self.call(number, arguments)
        self.process.queue.wait(self.process.queue.issued)
        if bug := self.process.session.bug:
            raise AssertionError(f"{EXPORTS[number].name}{arguments[: len(parameters)]}") from bug
        return handler.function, not result or not handler.uses_gpu


def fuzz(seed, count):
    session, rng, succeeded = new_session(timeout=2), random.Random(seed), set()
    while count > 0:
        program = Program(session, rng)
        for _ in range(300):
            function, has_succeeded = program.random_call()
            # It goes on where a real process would end.
            was_refused, program.process.is_refused = program.process.is_refused, False
            program.process.fault = program.process.sticky_error = 0
            if has_succeeded and not was_refused:
                succeeded.add(function)
            count -= 1
        program.process.end()
        program.lifeline.close()
    return len(succeeded), len({handler.function for handler in calls.HANDLERS.values()})


if __name__ == "__main__":
    sys.stdout.write("{} {}\n".format(*fuzz(*map(int, sys.argv[1:]))))
