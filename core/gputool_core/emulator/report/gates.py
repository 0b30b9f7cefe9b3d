"""Judges a run beyond its own findings: its arrays' values, and its bank conflicts."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gputool_core.checks import Status
from gputool_core.emulator.result import Finding, RunResult
from gputool_core.errors import InputError
from gputool_core.quantities import counted, shape_text


def comparable(expected: NDArray[Any], array: NDArray[Any], source: str) -> NDArray[Any]:
    """Return the expected values in the array's shape. Raises InputError if they cannot be."""
    if expected.size != array.size:
        shapes = shape_text(expected.shape) or 1, shape_text(array.shape)
        raise InputError("it has {} values, and the argument has {}".format(*shapes), source)
    # A .npy file holds bf16 and 8-bit floats as plain bytes.
    if expected.dtype.kind == "V" and expected.itemsize == array.itemsize:
        expected = expected.view(array.dtype)
    are_numbers = all(
        side.dtype.type is not np.void and side.dtype.kind in "biufcV" for side in (expected, array)
    )
    if not are_numbers and (expected.dtype != array.dtype or array.dtype.type is not np.void):
        raise InputError(
            f"its type is {expected.dtype}, and the argument's is {array.dtype}", source
        )
    return expected.reshape(array.shape)


def check_values(
    result: RunResult,
    index: int,
    array: NDArray[Any],
    expected: NDArray[Any],
    rtol: float,
    atol: float,
) -> Finding:
    """Compare as `np.isclose` does, with NaN equal to NaN. Integers with no tolerance are exact."""
    if unwritten := result.unwritten_bytes.get(index):
        message = f"the kernel leaves {counted(unwritten, 'byte')} of argument {index} unwritten"
        return Finding("expect", Status.FAILED, message, subject=result.kernel)
    is_exact = array.dtype.type is np.void or (
        {array.dtype.kind, expected.dtype.kind} <= set("biu") and not rtol + atol
    )
    if is_exact:
        is_wrong = array != expected
    else:
        wide = np.complex128 if "c" in (array.dtype.kind, expected.dtype.kind) else np.float64
        is_wrong = ~np.isclose(
            array.astype(wide), expected.astype(wide), rtol, atol, equal_nan=True
        )
    if not is_wrong.any():
        return Finding(
            "expect", Status.PASSED, f"argument {index} is as expected", subject=result.kernel
        )
    first = tuple(int(axis) for axis in np.unravel_index(np.argmax(is_wrong), array.shape))
    message = (
        f"{np.count_nonzero(is_wrong):,} of the {array.size:,} values of argument {index} differ; "
        f"the first, at {list(first)}, is {array[first]!s} and should be {expected[first]!s}"
    )
    return Finding("expect", Status.FAILED, message, subject=result.kernel)


def check_conflicts(result: RunResult, most: int) -> Iterator[Finding]:
    """Fail each line on which one warp's access has more than `most` conflicts."""
    for line in result.lines or ():
        worst = line.worst_access
        if worst and worst.conflicts > most:
            yield Finding(
                "bank-conflicts",
                Status.FAILED,
                f"an access takes {worst.wavefronts} wavefronts where {worst.ideal_wavefronts} "
                f"would do, and the limit is {counted(most, 'conflict')}",
                subject=result.kernel,
                locations=(line.location,),
                fix="pad the rows, or swizzle them",
                places=(line.location,),
            )
