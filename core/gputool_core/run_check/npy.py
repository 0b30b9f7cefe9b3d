"""Reads and writes .npy files, which do not record the types that NumPy lacks, such as bf16."""

import warnings
from collections.abc import Iterable
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gputool_core.errors import InputError
from gputool_core.files import NPY, atomic_write

# NumPy reads the header as a Python literal, and lets the parser's own errors through.
_DAMAGE = (ValueError, EOFError, SyntaxError, TokenError, TypeError, OverflowError, RecursionError)


def load_array(path: str) -> NDArray[Any]:
    """Return the array in this machine's byte order, and in the file's order of dimensions."""
    try:
        with Path(path).open("rb") as stream, warnings.catch_warnings(action="ignore"):
            array = np.lib.format.read_array(stream)
    except OSError as error:
        raise InputError(error.strerror or str(error), path) from error
    except MemoryError as error:
        raise InputError(f"its array does not fit in memory ({error})", path) from error
    except _DAMAGE as error:
        raise InputError(f"it is not a .npy file of numbers ({error!s:.120})", path) from error
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def save_array(path: Path, array: NDArray[Any], inputs: Iterable[str]) -> None:
    """Types that NumPy lacks are written as plain bytes; e5m2's own name could not be read back."""
    is_foreign = array.dtype.type.__module__ != "numpy"
    with atomic_write(path, inputs, NPY) as stream:
        np.save(stream, array.view(f"V{array.itemsize}") if is_foreign else array)
