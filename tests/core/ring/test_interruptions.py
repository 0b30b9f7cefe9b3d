"""What may happen in the middle of a call: a signal handler's close, or a fork."""

import itertools
import sys
from contextlib import suppress
from pathlib import Path

import pytest

import gputool_core.ring
from gputool_core.ring import RingBuffer, RingClosed, RingError
from support.ring import Child

PACKAGE = str(Path(gputool_core.ring.__file__).parent)


def reserve(ring):
    with ring.reserve(8):
        pass


def peek(ring):
    with ring.peek(0):
        pass


CALLS = {
    "write": lambda ring: ring.write(bytes(8), 0),
    "read": lambda ring: ring.read(0),
    "write_many": lambda ring: ring.write_many([bytes(8)], 0),
    "read_many": lambda ring: ring.read_many(1, 0),
    "reserve": reserve,
    "peek": peek,
    "duplicate": lambda ring: ring.duplicate().close(),
    "close": lambda ring: (ring.try_write(bytes(8)), ring.try_read(), ring.close()),
}


def interrupted(call, ring, line, handler):
    """Run the handler before that line of the ring's code. Return whether there was one."""
    lines = itertools.count()

    def trace(frame, event, _):
        if event == "line" and next(lines) == line:
            handler()
        return trace if frame.f_code.co_filename.startswith(PACKAGE) else None

    sys.settrace(trace)
    try:
        with suppress(RingError):
            call(ring)
    finally:
        sys.settrace(None)
    return next(lines) > line


@pytest.mark.parametrize("name", CALLS)
def test_a_close_at_any_line_frees_the_roles_and_touches_no_unmapped_page(name):
    def close_at_every_line():
        for line in itertools.count():
            with RingBuffer("test", 64, pin=False) as owner, owner.duplicate() as ring:
                with owner.duplicate() as producer:
                    producer.write(bytes(8))
                if not interrupted(CALLS[name], ring, line, ring.close):
                    assert line > 20
                    return
                for call in (ring.try_read, lambda: ring.try_write(b"")):
                    with pytest.raises(RingClosed):
                        call()
                owner.write(b"last")
                assert owner.read_many(9)[-1] == b"last"

    RingBuffer("compile before tracing", 64).close()
    with Child(close_at_every_line) as child:
        assert child.wait() == 0


def test_a_loan_from_before_a_fork_cannot_touch_the_childs_lane():
    def child():
        ring.write(b"child")
        with pytest.raises(RingClosed):
            loan.commit()
        ring.write(b"again")

    with RingBuffer("test", 64, producers=2) as ring:
        loan = ring.reserve(8)
        with Child(child) as process:
            assert process.wait() == 0
        assert ring.read_many(9) == [b"child", b"again"]
