"""The header's device code, run in the emulator against rings that Python feeds."""

import random
import re

import pytest

from gputool_core.checks import Status
from gputool_core.errors import RuleError
from gputool_core.ring import PeerClosed, RingBuffer, include_dir
from gputool_core.ringbuf_stress import echo_kernel
from gputool_core.ringbuf_stress.echo_kernel import EchoKernel
from gputool_core.ringbuf_stress.plan import StressPlan
from gputool_core.ringbuf_stress.supervisor import run_stress
from support import SAMPLES
from support.ring import LONG, eventually
from support.toolkit import portable_ptx

SOURCE = SAMPLES / "ring" / "echo.cu"
SMALL = {"mode": "emulated-kernel", "size": 4096, "message_sizes": (8, 500)}


def line_of(text):
    (line,) = (n for n, line in enumerate(SOURCE.read_text().splitlines(), 1) if text in line)
    return line


@pytest.fixture
def plant(monkeypatch, tmp_path):
    """Replaces the last match of a pattern in the kernel's PTX."""

    def plant(pattern, replacement):
        ptx = echo_kernel.PTX_FILE.read_text()
        *_, found = re.finditer(pattern, ptx)
        broken = tmp_path / "echo.ptx"
        broken.write_text(ptx[: found.start()] + found.expand(replacement) + ptx[found.end() :])
        monkeypatch.setattr(echo_kernel, "PTX_FILE", broken)

    return plant


def test_the_packaged_ptx_is_what_nvcc_makes_of_the_sample(tmp_path):
    fresh = tmp_path / "echo.ptx"
    fresh.write_text(portable_ptx(SOURCE, "sm_80", "-I", include_dir()))
    assert echo_kernel.PTX_FILE.read_text() == fresh.read_text(), f"replace it with {fresh}"
    assert f"echo<<<1, {echo_kernel.THREADS}>>>" in SOURCE.read_text()


def test_ten_thousand_messages_pass_through_the_kernel_across_wraps():
    result = run_stress(StressPlan(messages=10_000, **SMALL))
    assert list(result.checks()) == []
    assert (result.sent, result.received, set(result.defects.values())) == (10_000, 10_000, {0})
    assert result.payload_bytes > 500 * result.ring_size
    assert result.kernel_instructions > 2 * result.payload_bytes  # A load and a store a byte.


@pytest.mark.parametrize(
    "options",
    [
        {"api": "python", "seed": 1},
        {"api": "batches", "seed": 2**64 - 1},
        {"fault": "pause", "wait": "sleep", "seed": 3},
        {"fault": "slow-consumer", "size": 1024, "seed": 4},
    ],
    ids=lambda options: "-".join(map(str, options.values())),
)
def test_each_api_and_fault_passes_through_the_kernel(options):
    result = run_stress(StressPlan(messages=300, **SMALL | options))
    assert (list(result.checks()), result.received) == ([], 300)


def test_every_length_comes_back_unchanged():
    chance = random.Random(0)
    with RingBuffer("replies", 1024) as replies:
        kernel = EchoKernel(replies, seed=5)
        kernel.start()
        try:
            for length in range(replies.max_message_size + 1):
                kernel.requests.write(message := chance.randbytes(length), LONG)
                assert replies.read(LONG) == message
            kernel.finish()
            with pytest.raises(PeerClosed):
                replies.read(LONG)
        finally:
            kernel.stop()
    assert kernel.problems == []


def test_requests_outlive_their_owner_while_the_reply_ring_is_full():
    messages = [bytes([number]) * 24 for number in range(4)]  # Two fill a ring.
    with RingBuffer("replies", 64) as replies:
        kernel = EchoKernel(replies, seed=0)
        kernel.start()
        try:
            kernel.requests.write_many(messages, LONG)
            kernel.finish()
            eventually(lambda: kernel.instructions)  # A launch has given up waiting for room.
            assert [replies.read(LONG) for _ in messages] == messages
        finally:
            kernel.stop()


def test_a_race_fails_the_run_at_its_line(plant):
    plant(r"bar\.sync\s+0;", "")
    checks = list(run_stress(StressPlan(messages=20, **SMALL)).checks())
    races = [check for check in checks if check.rule == "race"]
    assert {check.status for check in races} == {Status.FAILED}
    assert any(f"echo.cu:{line_of('room.data[i] =')}" in str(check) for check in races)


def test_an_access_outside_a_ring_fails_the_run(plant):
    plant(r"(st\.\S*u8\s+\[%rd\d+)\]", r"\1+4096]")
    first, *_ = run_stress(StressPlan(messages=20, **SMALL)).checks()
    assert (first.rule, first.failed) == ("out-of-bounds", True)
    assert f"echo.cu:{line_of('room.data[i] =')}" in first.message
    assert "`replies`" in first.message


def test_a_kernel_that_changes_bytes_is_caught_by_the_consumer(plant):
    plant(r"(st\.\S*u8\s+\[%rd\d+\]), %\w+", r"\1, 7")
    assert run_stress(StressPlan(messages=20, **SMALL)).corrupt == 20


def test_what_the_emulator_cannot_run_is_no_pass(plant):
    plant(r"bar\.sync\s+0;", "discombobulate;")
    first, *_ = run_stress(StressPlan(messages=20, **SMALL)).checks()
    assert (first.status, "discombobulate" in first.message) == (Status.UNDECIDED, True)


def test_a_kernel_that_is_stopped_early_is_no_pass(plant):
    plant(r"bar\.sync\s+0;", "$L__spin: add.u64 %rd1, %rd1, 1; bra $L__spin;")
    with RingBuffer("replies", 64) as replies:
        kernel = EchoKernel(replies, seed=0)
        kernel.start()
        kernel.requests.write(b"x")
        kernel.stop()
    (check,) = kernel.problems
    assert (check.failed, "findings are unknown" in check.message) == (True, True)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"producers": 2}, "one lane"),
        ({"name": "feed", "role": "producer"}, "both ends"),
        ({"fault": "kill-producer"}, "only a process"),
    ],
)
def test_options_that_the_kernel_cannot_take_are_refused(options, reason):
    with pytest.raises(RuleError, match=reason):
        StressPlan(mode="emulated-kernel", **options)
