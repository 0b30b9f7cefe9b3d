"""Where `pack-module` writes, and what it says afterwards."""

import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from gputool.terminal.status import ExitStatus
from gputool.views.inspect_segments import labels
from gputool.views.report import Report, csv_rows
from gputool_core.binary.image import Image
from gputool_core.errors import GputoolError, OutputError
from gputool_core.files import atomic_write
from gputool_core.module.module import Module
from gputool_core.quantities import size_text

_IDENTITY = ("module_id", "package_hash", "toolchain", "target")
_NOT_TO_A_TERMINAL = "a packed file is binary and will not go to a terminal; use -o FILE or a pipe"


class Destination:
    """A file that is replaced whole, or standard output."""

    def __init__(self, argument: str) -> None:
        self._path = Path(argument)
        self._is_dash = argument == "-"
        self.is_stdout = self._is_dash
        with suppress(OSError):  # /dev/stdout, by whatever name.
            self.is_stdout |= os.path.samestat(self._path.stat(), os.fstat(sys.stdout.fileno()))
        self.is_stdout &= argument != os.devnull
        if self.is_stdout and sys.stdout.isatty():
            raise GputoolError(_NOT_TO_A_TERMINAL)

    def refuse_to_replace(self, inputs: Iterable[str | Path]) -> None:
        for path in () if self._is_dash else inputs:
            with suppress(OSError):
                if self._path.samefile(path):
                    raise GputoolError(f"{path} is both an input and the output; name another")

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        try:
            with self._standard_output() if self.is_stdout else atomic_write(self._path) as stream:
                if stream.isatty():
                    raise GputoolError(_NOT_TO_A_TERMINAL)
                yield stream
        except BrokenPipeError:
            sys.exit(ExitStatus.PIPE_CLOSED)

    @staticmethod
    @contextmanager
    def _standard_output() -> Iterator[BinaryIO]:
        # A stream of its own: what sys.stdout fails to write, it tries again at exit.
        try:
            with open(sys.stdout.fileno(), "wb", closefd=False) as stream:
                yield stream
        except BrokenPipeError:
            raise
        except OSError as error:
            raise OutputError(f"cannot write to standard output: {error.strerror}") from error


def packed_report(
    path: str, size: int, images: Sequence[Image], module: Module | None, warnings: Sequence[str]
) -> Report:
    input_size = sum(image.size for image in images)
    fields: dict[str, object] = {
        "path": path,
        "format": "module" if module else "fatbin",
        "size": size,
    }
    fields |= {"images": len(images), "input_size": input_size}
    fields |= {name: getattr(module, name, None) for name in _IDENTITY}
    what = f"module for {module.target}" if module else "fatbin"
    sizes = f"{size_text(size)} from {size_text(input_size)}"
    lines = [f"{path}: {what}, {sizes}, with {labels.holdings(images)}"]
    if module:
        lines.append(f"Toolchain:    {module.toolchain or 'not recorded'}")
        lines.append(f"Module id:    {module.module_id}")
    return Report(
        lambda medium: [lines], lambda: fields, lambda: csv_rows([fields]), warnings=warnings
    )
