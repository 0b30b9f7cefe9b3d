"""Batches travel through a request ring, a worker and a completion ring."""

import asyncio
import math
import os
import signal
import sys
import uuid
from pathlib import Path

import pytest

from gputool_core.errors import RuleError
from gputool_core.ring import DataBatch, PeerDead, RingBuffer, RingBusy, RingCorrupt
from gputool_core.ring.batch import decode, encode
from support.ring import LONG, Child, RawRing, eventually, unique_name


def answers(ring, batches):
    async def submit():
        for batch in batches:
            await ring.submit_batch_async(batch)

    async def collect():
        results = ring.results_async()
        return [await anext(results) for _ in batches]

    async def both():
        return await asyncio.wait_for(asyncio.gather(collect(), submit()), LONG)

    return asyncio.run(both())[0]


def test_batches_pass_through_the_ring_and_the_users_function():
    batches = [DataBatch(b"%03d" % n * 300, metadata={"n": n, "é": [None]}) for n in range(200)]
    with RingBuffer("test", 4096) as ring:
        worker = ring.start_worker(lambda batch: batch.data[::-1])
        results = answers(ring, batches)
        assert ring.stats().total_writes == 200
    worker.join(LONG)
    assert not worker.is_alive()
    for batch, result in zip(batches, results, strict=True):
        assert (result.id, result.metadata, result.error) == (batch.id, batch.metadata, None)
        assert result.data == batch.data[::-1]
        assert result.submitted_at <= result.started_at <= result.completed_at


def test_an_error_comes_back_with_its_batch_and_the_worker_goes_on(caplog):
    outputs = {b"text": "text", b"huge": bytes(1 << 20), b"none": None, b"fine": b"ok"}
    with RingBuffer("test", 4096) as ring:
        ring.write(b"not a batch")
        ring.start_worker(lambda batch: outputs[batch.data])
        results = answers(ring, [DataBatch(data) for data in (b"?", *outputs)])
    kinds = [result.error and result.error.partition(":")[0] for result in results]
    assert kinds == ["KeyError", "TypeError", "MessageTooLarge", None, None]
    assert [result.data for result in results] == [b"", b"", b"", b"", b"ok"]
    assert "not a batch" in caplog.text


def test_a_worker_in_another_process_answers_each_submitter_and_ends_with_them():
    with (
        RingBuffer(unique_name(), 4096, shared=True, producers=2) as ring,
        Child(lambda: ring.serve(lambda batch: b"%d" % os.getpid() + batch.data)) as worker,
    ):
        with ring.duplicate() as first, ring.duplicate() as second:
            for handle, data in [(first, b"a"), (second, b"b"), (first, b"c")]:
                assert answers(handle, [DataBatch(data)])[0].data == b"%d" % worker.pid + data
        assert worker.wait() == 0
    assert not list(Path("/dev/shm").glob(f"*{ring.kernel_id[:16]}*"))


def test_a_killed_workers_batch_goes_to_its_successor():
    async def results():
        return [result.data async for result in ring.results_async()]

    def answer_once():
        ring.start_worker(lambda batch: batch.data.upper())
        while not ring.stats().total_reads:
            os.sched_yield()
        ring.close()

    with RingBuffer(unique_name(), 4096, shared=True) as ring:
        asyncio.run(ring.submit_batch_async(DataBatch(b"again")))
        with Child(lambda: ring.serve(lambda _: os.kill(os.getpid(), signal.SIGKILL))) as doomed:
            assert doomed.wait() == -signal.SIGKILL
        with pytest.raises(PeerDead):
            asyncio.run(results())
        with Child(answer_once) as successor:
            assert successor.wait() == 0
        assert asyncio.run(results()) == [b"AGAIN"]


def test_a_request_is_framed_as_the_format_says():
    with RingBuffer(unique_name(), 4096, shared=True) as ring, RawRing(ring.kernel_id) as raw:
        asyncio.run(ring.submit_batch_async(DataBatch(b"payload", id="seven")))
        (frame,) = raw.unread()
    length = int.from_bytes(frame[4:8], "little")
    assert (frame[:4], length % 8, frame[8 + length :]) == (b"GTB1", 0, b"payload")
    assert b'"id":"seven"' in frame[8 : 8 + length]


def framed(text):
    return b"GTB1" + len(text).to_bytes(4, "little") + text


def test_a_version_1_frame_still_decodes():
    text = b'{"id":"a","metadata":{"k":1},"reply_to":"r","submitted_at":86400000000,"new":0}'
    batch, reply_to = decode(framed(text) + b"data")
    assert (batch.id, batch.metadata, batch.data, reply_to) == ("a", {"k": 1}, b"data", "r")
    assert batch.submitted_at.isoformat() == "1970-01-02T00:00:00+00:00"


@pytest.mark.parametrize(
    "text", [b"", b"[]", b"{}", b"\xff", b'{"id":"","started_at":1e99}', b'{"id":"","metadata":3}']
)
def test_a_damaged_frame_is_our_error(text):
    with pytest.raises(RingCorrupt):
        decode(framed(text))


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"metadata": {"set": set()}}, "must be JSON"),
        ({"metadata": {"loss": math.nan}}, "must be JSON"),
        ({"id": uuid.UUID(int=0)}, "id and metadata must be JSON"),
        ({"id": "x" * 1001}, "limit is 1,000"),
    ],
)
def test_a_batch_that_could_not_come_back_is_refused(fields, reason):
    with pytest.raises(RuleError, match=reason):
        encode(DataBatch(b"", **fields))


def answer(function, batch):
    with RingBuffer("test", 1 << 16) as ring:
        ring.start_worker(function)
        return answers(ring, [batch])[0]


def fail_with(error):
    def function(_):
        raise error

    return function


class Unspeakable(Exception):
    def __str__(self):
        raise RuntimeError


@pytest.mark.parametrize(
    ("function", "error"),
    [
        (lambda _: sys.exit(3), "SystemExit: 3"),
        (fail_with(asyncio.CancelledError("late")), "CancelledError: late"),
        (fail_with(Unspeakable()), "Unspeakable"),
        (lambda batch: batch.metadata["seen"].append(object()), None),
    ],
)
def test_whatever_the_function_does_its_batch_is_answered(function, error):
    result = answer(function, DataBatch(b"", metadata={"seen": []}))
    assert (result.error, result.metadata) == (error, {"seen": []})


def test_an_error_comes_back_though_the_metadata_leaves_it_no_room():
    batch = DataBatch(b"", id="😀" * 1000, metadata={"k": "x" * 20_000})
    result = answer(fail_with(ValueError("😀" * 5000)), batch)
    assert (result.id, result.metadata) == (batch.id, None)
    assert result.error.startswith("ValueError: 😀")
    assert result.error.endswith("(the metadata could not be returned)")


def test_a_failed_result_that_is_submitted_again_loses_its_old_error():
    result = answer(lambda _: b"ok", DataBatch(b"", error="KeyError: 1"))
    assert (result.data, result.error) == (b"ok", None)


def test_a_second_worker_is_refused():
    with RingBuffer("test", 4096) as ring:
        ring.start_worker(lambda _: b"first")
        for start in (ring.start_worker, ring.serve):
            with pytest.raises(RingBusy, match="has a worker already"):
                start(lambda _: b"second")
        assert answers(ring, [DataBatch(b"")])[0].data == b"first"


@pytest.mark.parametrize("closes", [True, False], ids=["closed", "died"])
def test_a_workers_thread_outlasts_its_first_submitter(closes):
    def submit_and_go():
        assert answers(ring, [DataBatch(b"a")])[0].data == b"A"
        if closes:
            ring.close()

    def holds_a_completion_ring():
        maps = Path("/proc/self/maps").read_text()
        return f"{ring.kernel_id[:16]}.results" in maps

    with RingBuffer(unique_name(), 4096, shared=True) as ring:
        with Child(submit_and_go) as first:
            worker = ring.start_worker(lambda batch: batch.data.upper())
            assert first.wait() == 0
        eventually(lambda: not holds_a_completion_ring())  # The worker has seen it go.
        with ring.duplicate() as second:
            assert answers(second, [DataBatch(b"b")])[0].data == b"B"
    worker.join(LONG)
    assert not worker.is_alive()
    assert not list(Path("/dev/shm").glob(f"*{ring.kernel_id[:16]}*"))
