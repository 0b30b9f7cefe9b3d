"""Judges a run beyond its own findings: its arrays' values, and its bank conflicts."""

from collections.abc import Iterator
from itertools import accumulate
from operator import mul
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gputool_core.checks import Status
from gputool_core.emulator.report.waste import conflict_fix
from gputool_core.emulator.result import Finding, RunResult
from gputool_core.errors import InputError
from gputool_core.quantities import counted, shape_text

_CHUNK = 1 << 20  # Values that are compared at once, as each is first widened to 8 or 16 bytes.


class Tolerance(NamedTuple):
    """As `np.isclose` takes them."""

    rtol: float = 0
    atol: float = 0


def is_raw(array: NDArray[Any]) -> bool:
    """Whether its elements are plain bytes, as a .npy file holds bf16 and 8-bit floats."""
    return array.dtype.type is np.void and not array.dtype.names


def in_shape_of(values: NDArray[Any], array: NDArray[Any], source: str) -> NDArray[Any]:
    """Return the values in the array's shape.

    Raises InputError unless one shape is the other with some dimensions merged: 6x4 serves for
    2x3x4 or 24, but not for 4x6.
    """
    theirs, ours = ({1, *accumulate(side.shape, mul)} for side in (values, array))
    if values.size != array.size or not (theirs <= ours or ours <= theirs):
        shapes = shape_text(values.shape) or 1, shape_text(array.shape) or 1
        raise InputError("its shape is {}, and the argument's is {}".format(*shapes), source)
    if theirs != ours and not values.flags.c_contiguous:
        problem = "the array is in Fortran order, and the argument has another shape"
        raise InputError(f"{problem}; save np.ascontiguousarray(a)", source)
    return values.reshape(array.shape)


def comparable(
    expected: NDArray[Any], array: NDArray[Any], source: str, tolerance: Tolerance
) -> NDArray[Any]:
    """Return the expected values in the array's shape. Raises InputError if they cannot be."""
    expected = in_shape_of(expected, array, source)
    if is_raw(array) and (any(tolerance) or expected.dtype != array.dtype):
        example = f"{'bf16' if array.itemsize == 2 else 'e4m3'}:{array.size}=FILE.npy"
        problem = "the argument's file does not record its type, so only equal bytes can be matched"
        raise InputError(f"{problem}; name the type, as in {example}", source)
    if is_raw(expected) and expected.itemsize == array.itemsize:
        expected = expected.view(array.dtype)
    are_numbers = all(
        side.dtype.type is not np.void and side.dtype.kind in "biufcV" for side in (expected, array)
    )
    if not are_numbers and (expected.dtype != array.dtype or array.dtype.type is not np.void):
        raise InputError(
            f"its type is {expected.dtype}, and the argument's is {array.dtype}", source
        )
    if not are_numbers and any(tolerance):
        raise InputError("it holds records, to which a tolerance cannot be applied", source)
    return expected


class Difference(NamedTuple):
    values: int
    first: list[int]  # Its index.
    actual: str
    expected: str


def difference(
    array: NDArray[Any], expected: NDArray[Any], tolerance: Tolerance
) -> Difference | None:
    """Compare as `np.isclose` does, with NaN equal to NaN. Integers with no tolerance are exact."""
    kinds = {array.dtype.kind, expected.dtype.kind}
    is_exact = array.dtype.type is np.void or bool(kinds - set("biufcV"))
    is_exact |= kinds <= set("biu") and not any(tolerance)
    wide = np.complex128 if "c" in kinds else np.float64
    ours, theirs = array.reshape(-1), expected.reshape(-1)
    count, first = 0, 0
    for start in range(0, array.size, _CHUNK):
        left, right = ours[start : start + _CHUNK], theirs[start : start + _CHUNK]
        with np.errstate(all="ignore"):
            if is_exact:
                is_wrong = left != right
            else:
                is_wrong = ~np.isclose(left.astype(wide), right.astype(wide), *tolerance, True)
        first = first if count else start + int(np.argmax(is_wrong))
        count += int(np.count_nonzero(is_wrong))
    if not count:
        return None
    index = [int(axis) for axis in np.unravel_index(first, array.shape)]
    texts = (
        f"hex:{s[first].tobytes().hex()}" if is_raw(s) else str(s[first]) for s in (ours, theirs)
    )
    return Difference(count, index, *texts)


def check_values(
    name: str, array: NDArray[Any], expected: NDArray[Any], tolerance: Tolerance, unwritten: int
) -> Finding:
    """Judge the array that is called `name`, of which `unwritten` bytes were never written."""
    if unwritten:
        message = f"the kernel leaves {counted(unwritten, 'byte')} of {name} unwritten"
    elif found := difference(array, expected, tolerance):
        message = (
            f"{found.values:,} of the {array.size:,} values of {name} differ; "
            f"the first, at {found.first}, is {found.actual} and should be {found.expected}"
        )
    else:
        return Finding("expect", Status.PASSED, f"{name} is as expected")
    return Finding("expect", Status.FAILED, message)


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
                fix=conflict_fix(worst),
                places=(line.location,),
            )
