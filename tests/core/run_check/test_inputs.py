"""Arguments as text, .npy files, expected values and the choice of a kernel."""

import io

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gputool_core.emulator.report.gates import Tolerance, comparable, difference
from gputool_core.errors import InputError, RuleError
from gputool_core.ptx.lexer import PtxError
from gputool_core.ptx.parser import parse_ptx
from gputool_core.resources.ptxas import program
from gputool_core.resources.ptxas.acceptance import PtxasCheck
from gputool_core.run_check.argument_text import read_argument, read_symbol
from gputool_core.run_check.arguments import Arguments
from gputool_core.run_check.kernel_choice import only_kernel
from gputool_core.run_check.npy import load_array
from support.cuda_kernels import ptx_of

EXACT = Tolerance()


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", ["bool", "s8", "f16", "bf16", "e4m3", "e5m2", "f64"])
def test_every_type_is_saved_so_that_it_reads_back(name):
    arguments = Arguments([f"{{f32:1=0,{name}:2x3=random}}"], [])
    arguments.save(".")
    original = arguments.arrays["0.1"]
    assert np.load("arg0.1.npy").tobytes() == original.tobytes()
    np.testing.assert_array_equal(read_argument(f"{name}:6=arg0.1.npy", 0).value, original.ravel())
    assert not difference(original, arguments.expectation("0.1=arg0.1.npy", EXACT)[1], EXACT)


def test_values_nest_and_a_tables_random_rows_differ():
    value = read_argument("{[f32:4=random, f32:4=random], u8[2]=7, {bool=true,null}}", 0).value
    (first, second), pair, inner = value
    assert isinstance(value[0], list)
    assert (first != second).all()
    assert (pair, inner) == ((7, 7), ((True,), None))
    assert read_symbol("ns::gain=f32:2=0.5")[1].value.tolist() == [0.5, 0.5]


@pytest.mark.parametrize(
    "text",
    [
        "bool:4=2",
        "u8:4=256",
        "u8:4=-1",
        "f16:4=1e9",
        "f32:4=" + "9" * 400,
        "[" * 99 + "]" * 99,
        "[]",
    ],
)
def test_a_value_that_does_not_fit_is_refused(text):
    with pytest.raises(RuleError, match=r"^argument 3 "):
        read_argument(text, 3)


def test_zeros_are_not_touched_and_negative_zeros_are():
    def resident_pages():
        with open("/proc/self/statm") as figures:  # noqa: PTH123
            return int(figures.read().split()[1])

    before, zeros = resident_pages(), read_argument("f32:100000000=0", 0)
    assert resident_pages() - before < zeros.value.nbytes / 4096 / 10
    assert np.signbit(read_argument("f32:2=-0.0", 0).value).all()


def test_a_file_is_converted_only_on_request_and_only_if_it_fits():
    np.save("x.npy", np.array([1.5, 1e9]))
    assert read_argument("f32:2=x.npy", 0).value.tolist() == [1.5, 1e9]
    for wrong in ("f16:2=x.npy", "s32:2=x.npy", "f32:3=x.npy"):
        with pytest.raises(InputError):
            read_argument(wrong, 0)


def test_fortran_order_is_refused_where_it_could_mean_two_things():
    matrix = np.asfortranarray(np.arange(6.0).reshape(2, 3))
    np.save("f.npy", matrix)
    with pytest.raises(InputError, match="Fortran order"):
        read_argument("f.npy", 0)
    with pytest.raises(InputError, match="Fortran order"):
        Arguments(["f64:6"], []).expectation("0=f.npy", EXACT)
    assert (Arguments(["f64:2x3"], []).expectation("0=f.npy", EXACT)[1] == matrix).all()


@pytest.mark.parametrize(
    ("shape", "serves"), [((24,), True), ((6, 4), True), ((1, 2, 12), True), ((4, 6), False)]
)
def test_an_expected_shape_may_merge_dimensions_but_not_swap_them(shape, serves):
    np.save("y.npy", np.zeros(shape))
    arguments = Arguments(["f64:2x3x4=0"], [])
    if serves:
        assert arguments.expectation("0=y.npy", EXACT)[1].shape == (2, 3, 4)
    else:
        with pytest.raises(InputError, match="its shape is 4x6, and the argument's is 2x3x4"):
            arguments.expectation("0=y.npy", EXACT)


def test_a_tolerance_holds_for_bf16_or_the_missing_type_is_named():
    ones, near = (np.full(4, value, ml_dtypes.bfloat16) for value in (1, 1.01))
    loose, raw = Tolerance(atol=0.5), near.view("V2")
    assert not difference(ones, comparable(raw, ones, "y", loose), loose)
    assert difference(ones.view("V2"), raw, EXACT) == (4, [0], "hex:803f", "hex:813f")
    with pytest.raises(InputError, match="does not record its type"):
        comparable(raw, ones.view("V2"), "y", loose)


def test_differences_are_counted_across_chunks_as_numpy_counts_them():
    first = np.random.default_rng(0).random((3, 1 << 19), np.float32)
    second = first.copy()
    second[2, 5:] += np.float32(0.01)
    wrong = ~np.isclose(first.astype("f8"), second.astype("f8"), rtol=0.02, atol=0)
    found = difference(first, second, Tolerance(rtol=0.02))
    assert found[:2] == (wrong.sum(), np.argwhere(wrong)[0].tolist())


@given(
    st.integers(0, 127), st.integers(0, 4), st.sampled_from([*"(){}[]'\",:\\\n\0 9-e", "9" * 30])
)
def test_a_damaged_header_is_an_input_error_or_harmless(tmp_path_factory, start, length, text):
    np.save(stream := io.BytesIO(), np.ones(4))
    path, whole = tmp_path_factory.getbasetemp() / "damaged.npy", stream.getvalue()
    path.write_bytes(whole[:start] + text.encode() + whole[start + length :])
    try:
        assert load_array(str(path)).nbytes <= len(whole)
    except InputError as error:
        assert "damaged.npy" in str(error)  # noqa: PT017


TWIN = """#include <cstdio>
{}
namespace {{ __device__ int table[2] = {{1, {}}}; }}
static __global__ void k(int* y) {{ for (int i = 0; i < *y; i++) printf("%d", table[i] + {}); }}
void use(int* y) {{ k<<<1, 1>>>(y); }}
"""
OTHER = '__global__ void other(int* y) { while (--*y) printf("other"); }'


@pytest.mark.parametrize(
    ("second", "is_same"), [((OTHER, 2, 0), True), (("", 3, 0), False), (("", 2, 9), False)]
)
def test_one_name_for_two_different_kernels_is_refused(second, is_same):
    modules = parse_ptx(ptx_of(TWIN.format("", 2, 0)) + ptx_of(TWIN.format(*second)))
    if is_same:
        assert only_kernel(modules, "k", None)[1].name == "_Z1kPi"
    else:
        with pytest.raises(RuleError, match="two different kernels are named k"):
            only_kernel(modules, "k", None)


def doubt_of(body, version="8.0", target="sm_80"):
    header = f".version {version}\n.target {target}\n.address_size 64\n"
    with PtxasCheck(parse_ptx(f"{header}.entry k() {{\n{body}\nret; }}")[0], "k") as check:
        return check.wait()


def test_ptxas_judges_what_it_can(monkeypatch):
    assert doubt_of("") is None
    assert doubt_of("", target="sm_52") is None
    assert doubt_of("", version="99.0") is None
    assert "is newer than ptxas" in doubt_of("future.op;", version="99.0")
    with pytest.raises(PtxError, match=r"line 5: ptxas .* refuses it: .*sm_90"):
        doubt_of("fence.proxy.async;")
    monkeypatch.setattr(program, "find_tools", lambda name: iter(()))
    assert "there is no ptxas" in doubt_of("")
