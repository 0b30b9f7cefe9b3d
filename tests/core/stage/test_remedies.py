"""Advice on bank conflicts, judged by a plain count of the words in each bank."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gputool_core.stage.remedies import remedies
from gputool_core.swizzle import Swizzle


def is_conflict_free(addresses, width):
    lanes = 128 // max(width, 4)
    for first in range(0, len(addresses), lanes):
        words = {(a + b) // 4 for a in addresses[first : first + lanes] for b in range(width)}
        if len({word % 32 for word in words}) < len(words):
            return False
    return True


@pytest.mark.parametrize(
    ("row_bytes", "width", "padding", "swizzle"),
    [
        (128, 4, 4, Swizzle(5, 2, 5)),  # The transpose's tile[32][33].
        (256, 8, 8, Swizzle(4, 3, 5)),
        (32, 16, 16, Swizzle.named("32B")),  # ldmatrix, over rows that TMA wrote.
        (64, 16, 16, Swizzle.named("64B")),
        (128, 16, 16, Swizzle.named("128B")),
    ],
)
def test_a_walk_down_a_column_gets_the_usual_cures(row_bytes, width, padding, swizzle):
    found = remedies([1024 + lane * row_bytes for lane in range(32)], width, is_matrix=width == 16)
    assert found == ((row_bytes, padding), swizzle)


@given(st.sampled_from([2, 4, 8, 16]), st.integers(1, 70), st.sampled_from([1, 2, 4, 8, 32]))
def test_whatever_is_named_removes_every_conflict(width, stride, across):
    offsets = [(lane // across * across * stride + lane % across) * width for lane in range(32)]
    for cure in filter(None, remedies(offsets, width, is_matrix=False)):
        moved = [cure.apply(offset) for offset in offsets]
        assert is_conflict_free(moved, width)
        assert (len(set(moved)), {address % width for address in moved}) == (32, {0})
