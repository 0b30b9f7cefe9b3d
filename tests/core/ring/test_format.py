"""Stored rings open in every release, and a damaged one raises only our errors."""

import random
from contextlib import suppress

import pytest

from gputool_core.ring import PeerClosed, RingBuffer, RingCorrupt, RingError
from support import DATA
from support.ring import RawRing, planted, unique_name

# Two lanes of 256 bytes. Lane 0 has wrapped, with padding, and both producers have closed.
VERSION_1 = (DATA / "ring" / "version1.ring").read_bytes()
LANE_0, LANE_1 = [b"before the wrap", bytes(range(100)), b""], [b"second lane"]


def test_a_version_1_ring_still_reads_and_writes():
    with planted(VERSION_1) as name, RingBuffer.attach(name) as ring, RawRing(name) as raw:
        assert [raw.unread(0), raw.unread(1)] == [LANE_0, LANE_1]
        stats = ring.stats()
        assert (ring.size, ring.producers, stats.total_writes, stats.total_reads) == (256, 2, 6, 2)
        assert ring.read_many(9) == [LANE_0[0], LANE_1[0], *LANE_0[1:]]
        with pytest.raises(PeerClosed):
            ring.read()
        ring.write(b"resumed")
        assert raw.unread(0) == [b"resumed"]


def with_word(image, offset, value):
    return image[:offset] + (value % 2**64).to_bytes(8, "little") + image[offset + 8 :]


@pytest.mark.parametrize(
    ("image", "reason"),
    [
        (b"", "not a gputool ring"),
        (b"x" * 5000, "not a gputool ring"),
        (with_word(VERSION_1, 8, 2), "layout version 2"),
        (with_word(VERSION_1, 16, 2**63), "damaged"),
        (with_word(with_word(VERSION_1, 16, 128), 24, 4), "damaged"),
        (with_word(VERSION_1, 24, 0), "damaged"),
        (VERSION_1[:-1], "damaged"),
    ],
    ids=range(7),
)
def test_a_bad_preamble_is_refused(image, reason):
    with planted(image) as name, pytest.raises(RingError, match=reason):
        RingBuffer.attach(name)


@pytest.mark.parametrize("tail", [-8, 3, 8, 1032, 2**63])
def test_an_impossible_tail_is_reported(tail):
    with RingBuffer(unique_name(), 1024, shared=True) as ring, RawRing(ring.kernel_id) as raw:
        raw[raw.producer()] = tail
        for call in (ring.try_read, ring.read, ring.peek, lambda: ring.read_many(2)):
            with pytest.raises(RingCorrupt):
                call()


@pytest.mark.parametrize("head", [8, -3, -1032, 2**63])
def test_an_impossible_head_is_reported(head):
    with RingBuffer(unique_name(), 1024, shared=True) as ring, RawRing(ring.kernel_id) as raw:
        raw[raw.consumer()] = head
        for call in (ring.try_write, ring.write, lambda _: ring.reserve(1)):
            with pytest.raises(RingCorrupt):
                call(b"x")


@pytest.mark.parametrize("length", [9, 1017, 2**31, 2**32 - 2, 2**32 - 1])
def test_a_length_past_what_was_published_is_reported(length):
    with RingBuffer(unique_name(), 1024, shared=True) as ring, RawRing(ring.kernel_id) as raw:
        ring.write(b"12345678")
        raw[raw.place(0)] = raw.header(0, length)
        with pytest.raises(RingCorrupt):
            ring.read()


def exercise(ring):
    calls = [
        ring.stats,
        ring.try_read,
        lambda: ring.peek(0).release(),
        lambda: ring.write(bytes(50), 0),
        lambda: ring.reserve(100, 0).commit(),
        lambda: ring.write_many([bytes(30)] * 9, 0.0002),
        lambda: ring.read_many(99, 0),
        lambda: ring.read(0.0002),
    ]
    for call in calls:
        with suppress(RingError):
            result = call()
            assert not isinstance(result, bytes) or len(result) < ring.size


def test_damage_to_any_word_raises_only_our_errors():
    chance = random.Random(1)
    fields = [0, 128, 136, 256, 264, 272, 280, 288]
    sides = [side + field for side in range(1024, 3072, 512) for field in fields]
    places = [32, 128, *sides, *range(4096, len(VERSION_1), 32)]
    for offset in places:
        near = int.from_bytes(VERSION_1[offset : offset + 8], "little") + 8 * chance.randint(-9, 9)
        for value in (-1, 2**63, 2**63 - 8, chance.getrandbits(64), near):
            with planted(with_word(VERSION_1, offset, value)) as name:
                with RingBuffer.attach(name) as ring, RawRing(name) as raw:
                    exercise(ring)
                    raw[offset] = value  # Again, now that both roles are claimed.
                    exercise(ring)
                assert ring.closed
