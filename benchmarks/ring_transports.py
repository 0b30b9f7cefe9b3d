"""The ring and its peers, each as a stream of messages from one forked process to another.

A transport is a context manager that yields two functions, each called in its own process:
`send(message, count)`, and `receive(count)`, which returns the seconds from the first message to
the last. Every one copies the payload in and out, and buffers `capacity` bytes where it can.
"""

import ctypes
import multiprocessing
import os
import subprocess
import tempfile
import time
import uuid
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import faster_fifo
import iceoryx2
import numpy as np
import zmq

from gputool_core.jit import kernel
from gputool_core.jit.intrinsics import copy, load
from gputool_core.ring import RingBuffer, include_dir, lanes
from gputool_core.ring.waiting import wait

_SPIN_NS, _SLICE_NS = 50_000, 50_000_000  # As the header has them.
_BATCH = 256


def _sender(write):
    def send(message, count):
        for _ in range(count):
            write(message)

    return send


def _receiver(read):
    def receive(count):
        read()
        start = time.perf_counter()
        for _ in range(count - 1):
            read()
        return time.perf_counter() - start

    return receive


@contextmanager
def ring(size, capacity):
    with RingBuffer("bench", capacity) as handle:
        yield _sender(handle.write), _receiver(handle.read)


@contextmanager
def ring_batches(size, capacity):
    def send(message, count):
        for done in range(0, count, _BATCH):
            handle.write_many([message] * min(_BATCH, count - done))

    def receive(count):
        handle.read()
        start = time.perf_counter()
        while count > 1:
            count -= len(handle.read_many(_BATCH))
        return time.perf_counter() - start

    with RingBuffer("bench", capacity) as handle:
        yield send, receive


@contextmanager
def pipe(size, capacity):
    reader, writer = multiprocessing.Pipe(duplex=False)
    with reader, writer:
        yield _sender(writer.send_bytes), _receiver(reader.recv_bytes)


@contextmanager
def socket_pair(size, capacity):
    reader, writer = multiprocessing.Pipe()
    with reader, writer:
        yield _sender(writer.send_bytes), _receiver(reader.recv_bytes)


@contextmanager
def queue(size, capacity):
    channel = multiprocessing.Queue(capacity // size)
    yield _sender(channel.put), _receiver(channel.get)
    channel.close()


@contextmanager
def fifo(size, capacity):
    channel = faster_fifo.Queue(capacity, dumps=bytes, loads=bytes)
    yield _sender(channel.put), _receiver(channel.get)
    channel.close()


@contextmanager
def zeromq(size, capacity):
    sockets = []  # Keeps each open until its process ends.

    def opened(kind):
        sockets.append(zmq.Context().socket(kind))
        sockets[-1].hwm = capacity // size
        return sockets[-1]

    def send(message, count):
        opened(zmq.PUSH).connect(address)
        _sender(sockets[-1].send)(message, count)

    def receive(count):
        opened(zmq.PULL).bind(address)
        return _receiver(sockets[-1].recv)(count)

    with tempfile.TemporaryDirectory() as folder:
        address = f"ipc://{folder}/socket"
        yield send, receive


@contextmanager
def iceoryx(size, capacity):
    name, depth = f"bench-{uuid.uuid4().hex}", min(capacity // size, 1024)
    subscribed, finished = multiprocessing.Event(), multiprocessing.Event()

    def connect():
        iceoryx2.set_log_level(iceoryx2.LogLevel.Error)
        node = iceoryx2.NodeBuilder.new().create(iceoryx2.ServiceType.Ipc)
        builder = node.service_builder(iceoryx2.ServiceName.new(name))
        builder = builder.publish_subscribe(iceoryx2.Slice[ctypes.c_uint8]).max_subscribers(1)
        builder = builder.subscriber_max_buffer_size(depth).enable_safe_overflow(False)
        return node, builder.open_or_create()

    def send(message, count):
        subscribed.wait()
        _node, service = connect()
        publisher = service.publisher_builder().initial_max_slice_len(size).create()
        for _ in range(count):
            sample = publisher.loan_slice_uninit(size)
            ctypes.memmove(sample.payload_ptr, message, size)
            sample.assume_init().send()
        finished.wait()

    def receive(count):
        _node, service = connect()
        subscriber = service.subscriber_builder().create()
        subscribed.set()

        def read():
            while (sample := subscriber.receive()) is None:
                pass
            message = ctypes.string_at(sample.payload_ptr, size)
            sample.delete()
            return message

        seconds = _receiver(read)(count)
        finished.set()
        return seconds

    yield send, receive


@kernel
def _write_loop(end, message, count):
    cursor, length = end + lanes.FIRST_CURSOR, len(message)
    for _ in range(count):
        address = lanes.find_room(cursor, length)
        while address == lanes.NOT_NOW:
            wait(end, length, 0, _SPIN_NS, _SLICE_NS)
            address = lanes.find_room(cursor, length)
        copy(address, message.ctypes.data, length)
        lanes.stage(cursor, address, length)
        lanes.publish(cursor)


@kernel
def _read_loop(end, message, count):
    for _ in range(count):
        cursor = lanes.next_lane(end)
        while cursor == lanes.NOT_NOW:
            wait(end, 0, 0, _SPIN_NS, _SLICE_NS)
            cursor = lanes.next_lane(end)
        copy(message.ctypes.data, load(cursor + lanes.FOUND_AT), load(cursor + lanes.FOUND_LENGTH))
        lanes.consume(end, cursor)
        lanes.publish(cursor)


@contextmanager
def compiled(size, capacity):
    def receive(count):
        end = handle._handle.consumer().address
        _read_loop(end, space, 1)
        start = time.perf_counter()
        _read_loop(end, space, count - 1)
        return time.perf_counter() - start

    space = np.ones(size, np.uint8)
    with RingBuffer("bench", capacity) as handle:
        for loop in (_write_loop, _read_loop):
            loop(handle._handle.segment.address, space, 0)  # Compile before the fork.
        yield lambda _, count: _write_loop(handle._handle.producer().address, space, count), receive


@cache
def _built_peer():
    folder = tempfile.TemporaryDirectory()
    program, source = Path(folder.name, "peer"), Path(__file__).with_name("ring_peer.cpp")
    flags = ["-std=c++17", "-O3", "-march=native", f"-I{include_dir()}"]
    subprocess.run(["g++", *flags, source, "-o", program], check=True)
    return folder, program


@contextmanager
def cpp(size, capacity):
    name, (_, program) = f"bench-{os.getpid()}", _built_peer()

    def run(task, count):
        return subprocess.check_output([program, task, name, str(size), str(count)])

    with RingBuffer(name, capacity, shared=True):
        yield lambda _, count: run("write", count), lambda count: float(run("read", count))
