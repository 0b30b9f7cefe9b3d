"""What `--where`, the map and the overrun warning say, against the slow definition of a copy."""

import pytest

from gputool_core.tensormap.copy import Copy
from support.tma_reference import SWIZZLES, elements, random_case, size_of

FORMS = [("rows", 2), ("tiled", 1), ("tiled", 2), ("tiled", 5), ("im2col", 3), ("im2col", 5)]


def copies(mode, rank, store):
    for seed in range(21):
        case = random_case(seed, mode, rank, list(SWIZZLES)[seed % 7], store)
        yield case, Copy(case.tensor_map, case.address, case.coords, **case.operands, store=store)


@pytest.mark.parametrize(("mode", "rank"), FORMS)
def test_each_element_is_located(mode, rank):
    for case, copy in copies(mode, rank, store=False):
        places = {}
        for element, *place in elements(case, case.tensor_map.dims[0]):
            places.setdefault(element, place)  # A gather may repeat a row.
        for element in list(places)[::7]:
            location = copy.locate(element)
            assert [location.smem_address, location.global_offset] == places[element]
            for axis in range(rank):
                neighbour = tuple(x + (i == axis) for i, x in enumerate(element))
                assert (copy.locate(neighbour) is None) == (neighbour not in places)


@pytest.mark.parametrize(("mode", "rank"), FORMS)
def test_each_chunk_is_accounted_for(mode, rank):
    for case, copy in copies(mode, rank, store=False):
        wanted = {}
        for index, (_, address, offset) in enumerate(elements(case, case.tensor_map.dims[0])):
            row, column = divmod(index, case.tensor_map.inner_extent)
            wanted.setdefault(address // 16 * 16, [row, column, 0])[2] += offset is not None
        chunks = {at: copy.chunk_at(at) for at in range(0, case.shared.size + 128, 16)}
        assert {at: [c.row, c.column, c.inside] for at, c in chunks.items() if c} == wanted


@pytest.mark.parametrize(("mode", "rank"), FORMS)
def test_the_overrun_is_what_a_store_writes_past_the_last_column(mode, rank):
    for case, copy in copies(mode, rank, store=True):
        last, per_chunk = case.tensor_map.dims[0], 16 // size_of(case.tensor_map.dtype)
        written = elements(case, last + -last % per_chunk)
        wanted = {x[0] for x, _, offset in written if offset is not None and x[0] >= last}
        assert set(copy.overrun_columns()) == wanted
