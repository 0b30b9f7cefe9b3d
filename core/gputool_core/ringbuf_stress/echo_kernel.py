"""Runs the persistent kernel of samples/ring/echo.cu in the emulator, between two real rings.

This class does what that sample's host program does. echo.ptx is the sample's PTX, so that no
compiler is needed; a test checks that it is up to date.
"""

import threading
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gputool_core.checks import CheckResult, Status
from gputool_core.emulator import ArrayArgument, RunResult, UnsupportedError, run_kernel
from gputool_core.emulator.result import finding_line
from gputool_core.ring import RingBuffer, layout

PTX_FILE = Path(__file__).with_name("echo.ptx")
THREADS = 256

# The header's `Status`.
_NOT_NOW, _PEER_CLOSED = 1, 6
_BAD_OUTCOMES = {2: "a message is too big for the reply ring", 3: "a ring is damaged"}


class _Cancelled(Exception):
    pass


class EchoKernel:
    """Copies each message that is written to `requests` into `replies`.

    Attributes:
        requests: A new ring, as large as `replies`.
        problems: Each finding of the emulator, warnings included, as a check that did not pass.
        instructions: How many the kernel's threads ran, in the launches that have ended.
    """

    def __init__(self, replies: RingBuffer, seed: int) -> None:
        self.problems: list[CheckResult] = []
        self.instructions = 0
        self._ptx, self._seed = PTX_FILE.read_text(), seed % 2**63
        self._is_cancelled = False
        self._thread = threading.Thread(target=self._serve, name="echo kernel", daemon=True)
        self._compile()
        with ExitStack() as undo:
            self.requests = undo.enter_context(RingBuffer("stress-requests", replies.size))
            self._reader = undo.enter_context(self.requests.duplicate())
            self._writer = undo.enter_context(replies.duplicate())
            self._reader._handle.consumer().announce_polled()
            self._writer._handle.producer().announce_polled()
            undo.pop_all()

    def start(self) -> None:
        self._thread.start()

    def finish(self) -> None:
        """Let the kernel return once it has echoed all that was written."""
        self.requests.close()

    def stop(self) -> None:
        """End the kernel, wherever it is."""
        self.finish()
        self._is_cancelled = True
        if self._thread.is_alive():
            self._thread.join()

    def _compile(self) -> None:
        """Launch on a closed ring, so that the run is not charged for the emulator's start."""
        geometry = layout.Geometry(layout.SMALLEST_SIZE, 1)
        closed = np.zeros(geometry.total_bytes, np.uint8)
        closed[layout.OWNER_CLOSED] = layout.OWNER_FINISHED
        with suppress(UnsupportedError):  # The run will meet it again, and report it.
            self._launch(closed, closed.copy(), geometry.size)

    def _serve(self) -> None:
        rings = (self._reader, self._writer)
        requests, replies = (np.frombuffer(ring._segment.memory(), np.uint8) for ring in rings)
        outcome = _NOT_NOW
        try:
            while outcome == _NOT_NOW and not self.problems:
                result, outcome = self._launch(requests, replies, self._writer.size)
                self._record(result)
            if outcome != _PEER_CLOSED and not self.problems:
                self._fail(_BAD_OUTCOMES.get(outcome, f"it returned the status {outcome}"))
        except UnsupportedError as error:
            self._record(error.result)
        except _Cancelled:
            self._fail("it had not returned when the run ended, so its findings are unknown")
        except Exception as error:
            self._fail(f"{type(error).__name__}: {error}")
        finally:
            for ring in rings:
                ring.close()

    def _launch(
        self, requests: NDArray[np.uint8], replies: NDArray[np.uint8], lane_bytes: int
    ) -> tuple[RunResult, int]:
        def view(memory: NDArray[np.uint8], name: str) -> tuple[Any, ...]:
            base = ArrayArgument(memory, shared_with_host=True, name=name)
            return base, np.uint64(lane_bytes), np.uint64(1)

        outcome = np.full(1, -1, np.int32)
        args = [view(requests, "requests"), view(replies, "replies"), 0, outcome]
        result = run_kernel(
            self._ptx,
            grid=1,
            block=THREADS,
            args=args,
            seed=self._seed,
            timeout=None,
            progress=self._raise_if_cancelled,
        )
        return result, int(outcome[0])

    def _raise_if_cancelled(self, *_: int) -> None:
        if self._is_cancelled:
            raise _Cancelled

    def _record(self, result: RunResult) -> None:
        self.instructions += result.instructions
        self.problems += [
            replace(
                finding,
                status=Status.FAILED if finding.status is Status.PASSED else finding.status,
                message=f"the emulator found {finding_line(finding)}",
                subject=None,
                fix=None,
                is_warning=False,
            )
            for finding in result.findings
        ]

    def _fail(self, reason: str) -> None:
        self.problems.append(CheckResult("run", Status.FAILED, f"the kernel stopped: {reason}"))
