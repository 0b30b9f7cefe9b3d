import itertools

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from gputool_core.triton_runs.footprints import view_edges

AXES = st.lists(st.tuples(st.integers(0, 4), st.integers(-20, 40)), max_size=4)


@given(AXES, st.sampled_from([1, 2, 4]))
def test_a_views_edges_enclose_just_the_bytes_of_its_elements(axes, width):
    shape, strides = [length for length, _ in axes], [width * step for _, step in axes]
    indices = itertools.product(*map(range, shape))
    expected = {int(np.dot(index, strides)) + byte for index in indices for byte in range(width)}
    edges = view_edges(shape, strides, width)
    assert all(np.diff(edges) > 0)
    assert {byte for run in edges.reshape(-1, 2) for byte in range(*run)} == expected
