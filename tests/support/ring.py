"""For ring tests: unique names, forked peers, and the format written out again from its page."""

import fcntl
import mmap
import os
import signal
import struct
import time
import traceback
import uuid
import warnings
from contextlib import contextmanager, suppress
from pathlib import Path

LONG = 60  # Seconds; only a hang reaches it.
WORD = 2**64


def unique_name():
    return f"test-{uuid.uuid4().hex}"


def file_of(name):
    return Path("/dev/shm") / f"gputool-ring-{name}"


def eventually(is_true):
    deadline = time.monotonic() + LONG
    while not is_true():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.002)


class Child:
    """Runs a function in a forked process, which does not outlive the `with` block."""

    def __init__(self, job):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)
            self.pid = os.fork()
        if not self.pid:
            try:
                job()
                os._exit(0)
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(1)

    def wait(self):
        pid, self.pid = self.pid, None
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])

    def kill(self):
        os.kill(self.pid, signal.SIGKILL)
        self.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.pid:
            self.kill()


def lock_byte(descriptor, byte, kind=fcntl.F_WRLCK):
    fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, struct.pack("hhqqi4x", kind, 0, byte, 1, 0))


@contextmanager
def planted(image):
    """Put an image in /dev/shm, locked so that no other test reclaims it, and yield its name."""
    name, folder = unique_name(), os.open("/dev/shm", os.O_RDONLY)
    descriptor = os.open("/dev/shm", os.O_TMPFILE | os.O_RDWR, 0o600)
    try:
        os.write(descriptor, image)
        lock_byte(descriptor, 1, fcntl.F_RDLCK)
        os.link(f"/proc/self/fd/{descriptor}", file_of(name).name, dst_dir_fd=folder)
        yield name
    finally:
        file_of(name).unlink(missing_ok=True)
        os.close(descriptor)
        os.close(folder)


class RawRing:
    """A shared ring's memory, by docs/ring-format.md alone. It wakes nobody."""

    def __init__(self, name):
        self.file = file_of(name).open("r+b")
        self.memory = mmap.mmap(self.file.fileno(), 0)
        self.words = memoryview(self.memory).cast("Q")
        self.size, self.lanes = self[16], self[24]

    def __getitem__(self, offset):
        return self.words[offset // 8]

    def __setitem__(self, offset, value):
        self.words[offset // 8] = value % WORD

    @staticmethod
    def producer(lane=0):
        return 1024 + 1024 * lane

    @staticmethod
    def consumer(lane=0):
        return 1536 + 1024 * lane

    def place(self, position, lane=0):
        return len(self.memory) - (self.lanes - lane) * self.size + position % self.size

    @staticmethod
    def header(position, length):
        return (~(position // 8) % 2**32) << 32 | length

    def start_at(self, position):
        for lane in range(self.lanes):
            for side in (self.producer(lane), self.consumer(lane)):
                self[side] = self[side + 128] = self[side + 272] = position

    def become_producer(self, state):
        lock_byte(self.file.fileno(), 3)
        self[self.producer() + 136] = 4 | state

    def append(self, message):
        """On lane 0, away from the wrap."""
        position = self[self.producer()]
        start = self.place(position)
        self[start] = self.header(position, len(message))
        self.memory[start + 8 : start + 8 + len(message)] = message
        self[self.producer()] = position + 8 + -(-len(message) // 8) * 8

    def unread(self, lane=0):
        position, messages = self[self.consumer(lane)], []
        while position != self[self.producer(lane)]:
            start = self.place(position, lane)
            length = self[start] % 2**32
            assert self[start] == self.header(position, length)
            if length == 2**32 - 1:
                position += self.size - position % self.size
            else:
                messages.append(self.memory[start + 8 : start + 8 + length])
                position += 8 + -(-length // 8) * 8
            position %= WORD
        return messages

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.words.release()
        with suppress(BufferError):
            self.memory.close()
        self.file.close()


def stress_message(sequence, length=64, lane=0, seed=0):
    """As docs/ringbuf-stress.md gives it."""
    step = 0x9E3779B97F4A7C15

    def mix(word):
        word = word * step % WORD
        return word ^ word >> 32

    name = lane << 48 | sequence
    key = mix((mix(name ^ mix(seed)) + length) % WORD)
    words = [name] + [(key + i * step) % WORD for i in range(1, length // 8 + 1)]
    if length >= 16:
        t = time.monotonic_ns() % 2**48
        words[1] = (t ^ t >> 16 ^ t >> 32 ^ key) % 2**16 << 48 | t
    return struct.pack(f"<{len(words)}Q", *words)[:length]
