import numpy as np
import pytest
import tensor_layouts

from gputool_core.errors import RuleError
from gputool_core.swizzle import Swizzle
from support.tma_reference import SWIZZLES
from support.tma_vectors import vectors


@pytest.mark.parametrize("case", vectors("swizzle"))
def test_the_tables_of_ptx_and_cute(case):
    chunks = np.arange(len(case["chunks"]))
    assert Swizzle.named(case["swizzle"]).apply(chunks, 16).tolist() == case["chunks"]


@pytest.mark.parametrize("triple", [(3, 4, 3), (2, 5, 2), (1, 0, 5), (2, 3, -3), (0, 4, 3)])
def test_any_triple_agrees_with_tensor_layouts(triple):
    theirs = tensor_layouts.Swizzle(*triple)
    assert list(map(Swizzle(*triple).apply, range(2048))) == list(map(theirs, range(2048)))


@pytest.mark.parametrize(
    ("name", "period"), list(zip(SWIZZLES, [1, 256, 512, 1024, 512, 512, 256], strict=True))
)
def test_each_mode(name, period):
    swizzle, (span, mask) = Swizzle.named(name), SWIZZLES[name]
    assert (swizzle.name, swizzle.span, swizzle.repeats_after) == (name, span, period)
    assert all(swizzle.apply(at) == at ^ mask(at // 128) for at in range(0, 2048, 4))


@pytest.mark.parametrize("spelling", ["128b", "128", "B128", "CU_TENSOR_MAP_SWIZZLE_128B"])
def test_other_spellings(spelling):
    assert Swizzle.named(spelling) == Swizzle(3, 4, 3)


@pytest.mark.parametrize("triple", [(3, 5, 2), (-1, 4, 3), (1, -1, 3), (1, 40, 3), (1.0, 4, 3)])
def test_overlapping_or_impossible_bits_are_refused(triple):
    with pytest.raises(RuleError, match="not a swizzle"):
        Swizzle(*triple)


def test_an_unknown_name_lists_the_modes():
    with pytest.raises(RuleError, match="use none, 32B"):
        Swizzle.named("96B")
