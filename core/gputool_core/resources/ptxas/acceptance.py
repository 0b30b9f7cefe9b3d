"""Asks ptxas whether it accepts a kernel, while the caller does other work."""

import threading
from typing import Self

from gputool_core.arch import Arch
from gputool_core.errors import GputoolError
from gputool_core.ptx.lexer import PtxError
from gputool_core.ptx.syntax import PtxModule
from gputool_core.resources.errors import PtxasError
from gputool_core.resources.ptxas.assembly import Assembled, Job, Unbuildable, assemble
from gputool_core.resources.ptxas.program import HOW_TO_GET_PTXAS, POLL_SECONDS, PtxasFinder

_SECONDS = 120.0
_OLDEST_ARCH = Arch(75)  # That CUDA 13's ptxas builds for.


class PtxasCheck:
    """Assembles one kernel in a thread. Leaving the `with` block ends ptxas if it still runs."""

    def __init__(self, module: PtxModule, kernel: str) -> None:
        arch = _OLDEST_ARCH if module.target.number < _OLDEST_ARCH.number else module.target
        self._job = Job(module, arch, (kernel,))
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._judge)
        self._refusal: GputoolError | None = None
        self._doubt: str | None = "ptxas gave no answer"

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._thread.join()

    def poll(self) -> None:
        """Raise PtxError if ptxas has refused the kernel by now."""
        if self._refusal:
            raise self._refusal

    def wait(self) -> str | None:
        """Return why no ptxas could judge, or None if one accepts it. Raises PtxError."""
        while self._thread.is_alive():
            self._thread.join(POLL_SECONDS)
        self.poll()
        return self._doubt

    def _judge(self) -> None:
        try:
            build = self._assemble()
            self._doubt = build.reason if isinstance(build, Unbuildable) else None
        except PtxasError as error:
            self._doubt = str(error)
        except PtxError as error:
            self._refusal = error

    def _assemble(self) -> Assembled | Unbuildable:
        quick = PtxasFinder(None, ["-O0"], ())
        if not quick.first():
            return Unbuildable(f"there is no ptxas; {HOW_TO_GET_PTXAS}")
        try:
            return assemble(quick, self._job, _SECONDS, self._stop)
        except PtxError:  # Unoptimised code may not fit a cap on registers that the real code fits.
            return assemble(PtxasFinder(None, (), ()), self._job, _SECONDS, self._stop)
