"""The ring's file and pages: privacy, clean-up, pinning and statistics."""

import ctypes
import gc
import logging
import os
import platform
import re
import resource
import shutil
import signal
import time
from pathlib import Path

import pytest

from gputool_core.ring import PeerDead, RingBuffer, RingError, RingExists, RingNotFound
from support.ring import LONG, Child, eventually, file_of, unique_name

NOBODY = 65534


def locked_bytes():
    return 1024 * int(re.search(r"VmLck:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def is_held(file):
    mapping = f" {os.major(file.st_dev):02x}:{os.minor(file.st_dev):02x} {file.st_ino} "
    links = [path for path in Path("/proc/self/fd").iterdir() if path.exists()]
    is_open = any(os.path.samestat(path.stat(), file) for path in links)
    return is_open or mapping in Path("/proc/self/maps").read_text()


@pytest.mark.parametrize("is_closed", [True, False], ids=["closed", "dropped"])
def test_the_file_is_private_and_nothing_of_it_stays(is_closed):
    name, umask = unique_name(), os.umask(0)
    try:
        ring = RingBuffer(name, 4096, shared=True)
    finally:
        os.umask(umask)
    status = file_of(name).stat()
    assert status.st_mode & 0o777 == 0o600
    assert status.st_blocks * 512 >= status.st_size
    ring.write(b"x")
    with ring.peek():
        assert is_held(status)
    if is_closed:
        ring.close()
    else:
        del ring
    assert not file_of(name).exists()
    assert not is_held(status)


def test_a_private_ring_has_no_name():
    name = unique_name()
    with RingBuffer(name, 64), RingBuffer(name, 64), pytest.raises(RingNotFound, match=name):
        RingBuffer.attach(name)


def test_a_name_stays_inside_the_folder():
    name = unique_name()
    with RingBuffer(f"../{name} é", 64, shared=True) as ring, RingBuffer.attach(ring.kernel_id):
        assert file_of(f"..%2F{name}%20%C3%A9").exists()


def test_a_living_owners_name_is_refused():
    with RingBuffer(unique_name(), 64, shared=True) as ring:
        ring.write(b"kept")
        with pytest.raises(RingExists):
            RingBuffer(ring.kernel_id, 64, shared=True)
        with RingBuffer.attach(ring.kernel_id) as other:
            assert other.read() == b"kept"


def owner_of(name):
    child = Child(lambda: (RingBuffer(name, 64, shared=True), signal.pause()))
    eventually(file_of(name).exists)
    return child


def test_a_dead_owners_ring_is_reclaimed_by_its_last_handle():
    name = unique_name()
    with owner_of(name):
        survivor = RingBuffer.attach(name)
    with pytest.raises(PeerDead, match=r"owner .* has died"):
        survivor.read(LONG)
    with RingBuffer(unique_name(), 64, shared=True):
        assert file_of(name).exists()
    survivor.close()
    eventually(lambda: not file_of(name).exists())  # Another test may be reclaiming it.


def test_a_dead_owners_ring_is_reclaimed_by_the_next_shared_ring():
    name = unique_name()
    owner_of(name).kill()
    with RingBuffer(unique_name(), 64, shared=True):
        eventually(lambda: not file_of(name).exists())


def test_a_dead_owners_name_can_be_taken_over():
    name = unique_name()
    with owner_of(name):
        survivor = RingBuffer.attach(name)
    with RingBuffer(name, 128, shared=True):
        survivor.close()
        with RingBuffer.attach(name) as newcomer:
            assert newcomer.size == 128


def test_a_link_is_not_followed(tmp_path):
    name, target = unique_name(), tmp_path / "target"
    target.write_text("mine")
    file_of(name).symlink_to(target)
    try:
        for call in (RingBuffer.attach, lambda name: RingBuffer(name, 64, shared=True)):
            with pytest.raises(RingError, match="cannot open"):
                call(name)
    finally:
        file_of(name).unlink()
    assert target.read_text() == "mine"


def test_another_users_ring_is_refused(monkeypatch):
    with RingBuffer(unique_name(), 64, shared=True) as ring, monkeypatch.context() as patch:
        patch.setattr(os, "geteuid", lambda: os.getuid() + 1)
        with pytest.raises(RingError, match="not a file of this user's"):
            RingBuffer.attach(ring.kernel_id)


def test_a_ring_too_big_for_shared_memory_is_refused_with_the_limit(monkeypatch):
    usage = shutil.disk_usage("/dev/shm")._replace(free=500_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(RingError, match=r"needs 1,052,672 bytes .* 500,000 free in /dev/shm"):
        RingBuffer(unique_name(), 1 << 20, shared=True)


def test_the_pinned_range_is_locked_by_the_kernel_and_holds_the_positions():
    gc.collect()
    before = locked_bytes()
    with RingBuffer("test", 1 << 12) as ring:
        assert (ring.is_pinned, ring.pin_reason) == (True, None)
        assert locked_bytes() - before >= ring.buffer_length
        assert ring.buffer_pointer % resource.getpagesize() == 0
        ring.write(b"device")
        seen = ctypes.string_at(ring.buffer_pointer, ring.buffer_length)
        assert (seen[1024], seen[4096 + 8 : 4096 + 14]) == (16, b"device")
    assert locked_bytes() <= before


def test_without_privileges_pinning_falls_back_and_says_why(caplog):
    def unprivileged():
        resource.setrlimit(resource.RLIMIT_MEMLOCK, (1 << 16, 1 << 16))
        if os.geteuid() == 0:
            os.setgroups([])
            os.setgid(NOBODY)
            os.setuid(NOBODY)
        with RingBuffer("small", 1 << 12) as small:
            assert small.is_pinned
        logger = logging.getLogger("mine")
        with RingBuffer(unique_name(), 1 << 20, logger, shared=True) as ring:
            assert (ring.is_pinned, locked_bytes()) == (False, 0)
            assert re.search(r"1,052,672 bytes.*RLIMIT_MEMLOCK.*65,536", ring.pin_reason)
            assert (caplog.records[-1].name, caplog.records[-1].levelname) == ("mine", "WARNING")
            ring.write(b"works")
            assert ring.read() == b"works"

    RingBuffer("compile while the cache is readable", 64).close()
    with Child(unprivileged) as child:
        assert child.wait() == 0


def test_pinning_can_be_declined():
    with RingBuffer("test", 64, pin=False) as ring:
        assert (ring.is_pinned, ring.pin_reason) == (False, "pinning was not asked for")


def test_throughput_comes_from_a_real_clock():
    earliest = time.monotonic()
    with RingBuffer("k", 1024) as ring, ring.duplicate() as observer:
        latest = time.monotonic()
        ring.write_many([bytes(100), bytes(50), b""])
        ring.read()
        time.sleep(0.02)
        least, stats = time.monotonic() - latest, observer.stats()
        assert least <= stats.seconds <= time.monotonic() - earliest
    assert (stats.total_writes, stats.total_bytes_written) == (3, 150)
    assert (stats.total_reads, stats.total_bytes_read) == (1, 100)
    assert (stats.kernel_id, stats.used_bytes, stats.available_bytes) == ("k", 72, 952)
    assert stats.write_bytes_per_second == 150 / stats.seconds
    assert stats.read_bytes_per_second == 100 / stats.seconds


def test_another_platform_gets_a_clear_message(monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "ppc64le")
    with pytest.raises(RingError, match=r"x86-64 or AArch64, and this is linux on ppc64le"):
        RingBuffer("test", 64)
