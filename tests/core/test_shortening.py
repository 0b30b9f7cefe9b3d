from hypothesis import given
from hypothesis import strategies as st

from gputool_core.names.shortening import shortened

LONG = "ns::" + "x" * 100
HEADS = st.sampled_from(["a", "b", "n::a", "m::a", "1", "(E)2", LONG])
TYPES = st.recursive(
    HEADS,
    lambda inner: st.builds(
        lambda head, arguments, tail: f"{head}<{', '.join(arguments)}>{tail}",
        HEADS,
        st.lists(inner, min_size=1, max_size=3),
        st.sampled_from(["", "::Params"]),
    ),
    max_leaves=8,
)


@given(st.lists(TYPES, max_size=8, unique=True))
def test_names_that_differ_stay_different(arguments):
    names = [f"k<{LONG}, {argument}>" for argument in arguments]
    assert len(set(shortened(names).values())) == len(names)


def test_only_what_tells_the_names_apart_is_kept():
    def name(tile, stages):
        return f"cutlass::Kernel<cutlass::Gemm<{LONG}, cute::Shape<{tile}, 64>, {stages}, {LONG}>>"

    names = [name(128, 3), name(128, 4), name(256, 3), f"other<{LONG}>", "short<1, 2>"]
    assert list(shortened(names).values()) == [
        "cutlass::Kernel<Gemm<..., Shape<128, ...>, 3, ...>>",
        "cutlass::Kernel<Gemm<..., Shape<128, ...>, 4, ...>>",
        "cutlass::Kernel<Gemm<..., Shape<256, ...>, 3, ...>>",
        "other<...>",
        "short<1, 2>",
    ]


def test_deep_nesting_is_no_error():
    names = [f"{'a<' * 5000}{n}{'>' * 5000}" for n in (1, 2)]
    assert len(set(shortened(names).values())) == 2
