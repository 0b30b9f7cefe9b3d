"""A launch's arguments and symbols, and the names of their arrays."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gputool_core.emulator.report.gates import Tolerance, comparable
from gputool_core.emulator.result import RunResult
from gputool_core.errors import OutputError, RuleError, option
from gputool_core.files import NPY, check_output
from gputool_core.quantities import either
from gputool_core.run_check.argument_text import GARBAGE, read_argument, read_symbol
from gputool_core.run_check.npy import load_array, save_array

_EXPECTATION = re.compile(r"([0-9]{1,6})(?:\.([0-9]{1,6}))?=(.+)")


class Arguments:
    """Fresh values for one launch.

    Attributes:
        arrays: By name: `2` is the first array of argument 2, and `2.1` its second.
        files: Those that were read.
    """

    def __init__(self, args: Sequence[str], symbols: Sequence[str]) -> None:
        self.given = [read_argument(text, index) for index, text in enumerate(args)]
        named = list(map(read_symbol, symbols))
        self.values = [argument.value for argument in self.given]
        self.symbols = {name: symbol.value for name, symbol in named}
        if len(self.symbols) < len(named):
            raise RuleError("symbols", "one symbol is given two values")
        self.files = [f for read in (*self.given, *(s for _, s in named)) for f in read.files]
        self.arrays = {
            _name(index, number): array.data
            for index, argument in enumerate(self.given)
            for number, array in enumerate(argument.arrays)
        }

    def expectation(self, text: str, tolerance: Tolerance) -> tuple[str, NDArray[Any]]:
        """Read `2=FILE.npy` or `2.1=FILE.npy` as an array's name and its expected values."""
        if not (found := _EXPECTATION.fullmatch(text)):
            raise RuleError("expect", f"{option('expect')} is {text!r}; write it as 2=result.npy")
        name, path = _name(int(found[1]), int(found[2] or 0)), found[3]
        if name not in self.arrays:
            way_out = f"name {either(self.arrays)}" if self.arrays else "the launch has none"
            problem = f"{option('expect')} names argument {name}, which is no array"
            raise RuleError("expect", f"{problem}; {way_out}")
        self.files.append(path)
        return name, comparable(load_array(path), self.arrays[name], path, tolerance)

    def unwritten_bytes(self, result: RunResult) -> dict[str, int]:
        """For each array that began unwritten and partly still is, how many bytes."""
        counts = {}
        for index, total in result.unwritten_bytes.items():
            arrays = {n: a.data for n, a in enumerate(self.given[index].arrays) if a.is_unwritten}
            for number, array in arrays.items():
                # The emulator counts by argument. Several arrays are told apart by their filling.
                own = total if len(arrays) == 1 else min(total, _garbage_bytes(array))
                counts[_name(index, number)] = own
        return {name: count for name, count in sorted(counts.items()) if count}

    def prepare_folder(self, folder: str, inputs: Sequence[str]) -> None:
        """Raise OutputError now if `save` would."""
        try:
            Path(folder).mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise OutputError(f"cannot make the folder {folder}: {error.strerror}") from error
        for name in self.arrays:
            check_output(saved_path(folder, name), [*inputs, *self.files], NPY)

    def save(self, folder: str) -> None:
        for name, array in self.arrays.items():
            save_array(saved_path(folder, name), array, self.files)


def saved_path(folder: str, name: str) -> Path:
    return Path(folder, f"arg{name}.npy")


def _name(index: int, number: int) -> str:
    return f"{index}.{number}" if number else f"{index}"


def _garbage_bytes(array: NDArray[Any]) -> int:
    elements = array.reshape(-1).view(f"u{array.itemsize}")
    filling = int.from_bytes(bytes([GARBAGE]) * array.itemsize)
    return int(np.count_nonzero(elements == filling)) * array.itemsize
