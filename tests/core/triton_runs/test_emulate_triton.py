import inspect
import math
import subprocess
import sys
import traceback
from types import SimpleNamespace

import numpy as np
import pytest
import triton
import triton.language as tl
from triton.runtime.errors import OutOfResources
from triton.tools.tensor_descriptor import TensorDescriptor

from gputool_core.emulator import KernelError
from gputool_core.errors import RuleError
from gputool_core.triton_runs import NumpyTensor, emulate_triton
from support.triton_kernels import descriptor_matmul, matmul, scale

GPUS = ["sm_80", "sm_90", "sm_100"]
BUILDS_CLUSTERS = pytest.mark.skipif(triton.__version__ < "3.8", reason="Triton's compiler fails")


def small_integers(*shape, dtype=np.float16):
    """Their products sum exactly, in any order."""
    return np.random.default_rng(sum(shape)).integers(-3, 4, shape).astype(dtype)


def tiles(array, *block):
    return TensorDescriptor.from_tensor(NumpyTensor(array), list(block))


@pytest.mark.parametrize(
    ("arch", "instruction"), list(zip(GPUS, ["mma.sync", "wgmma", "tcgen05.mma"], strict=True))
)
def test_a_matmul_gives_numpys_product_on_each_generation_of_tensor_core(arch, instruction):
    a, b, c = small_integers(128, 96), small_integers(96, 64), np.zeros((128, 64), "f4")
    with emulate_triton(arch) as emulation:
        compiled = matmul[(2, 1)](*map(NumpyTensor, (a, b, c)), 128, 64, 96, 64, 64, 32)
    assert instruction in compiled.asm["ptx"]
    np.testing.assert_array_equal(c, a.astype("f4") @ b.astype("f4"))
    (launch,) = emulation.launches
    assert launch.result.passed
    assert launch.occupancy.kernel.registers == compiled.n_regs > 16


@pytest.mark.parametrize(
    ("arch", "options", "evidence"),
    [
        ("sm_80", {}, "mma.sync"),
        ("sm_90", {}, "cp.async.bulk.tensor"),
        pytest.param("sm_90", {"num_ctas": 2}, "cluster", marks=BUILDS_CLUSTERS),
        pytest.param("sm_100", {"num_ctas": 2}, "cluster", marks=BUILDS_CLUSTERS),
        ("sm_100", {"SPECIALIZE": True}, "setmaxnreg"),
    ],
)
def test_host_descriptors_clusters_and_warp_specialisation(arch, options, evidence):
    a, b, c = small_integers(256, 192), small_integers(120, 192), np.zeros((256, 120), "f4")
    with emulate_triton(arch):
        described = tiles(a, 256, 64), tiles(b, 64, 64), tiles(c, 256, 64)
        compiled = descriptor_matmul[(1, 2)](*described, 192, **options)
    assert evidence in compiled.asm["ptx"]
    np.testing.assert_array_equal(c, a.astype("f4") @ b.astype("f4").T)


@triton.jit
def gather_and_scatter(source, target, rows, COLUMNS: tl.constexpr):
    chosen = tl.load(rows + tl.arange(0, 32))
    read = tl.make_tensor_descriptor(source, [64, COLUMNS], [COLUMNS, 1], [1, COLUMNS])
    written = tl.make_tensor_descriptor(target, [64, COLUMNS], [COLUMNS, 1], [1, COLUMNS])
    written.scatter(read.gather(chosen, 0), 63 - chosen, 0)


def test_descriptors_built_on_the_device_gather_and_scatter_rows(monkeypatch):
    source, target = small_integers(64, 32, dtype="f4"), np.zeros((64, 32), "f4")
    rows = np.random.default_rng(0).permutation(64)[:32].astype("i4")
    tensors = [NumpyTensor(array) for array in (source, target, rows)]
    with emulate_triton("B200"):
        allocators = triton.runtime._allocation
        monkeypatch.setattr(allocators, "_allocator", SimpleNamespace(get=allocators.NullAllocator))
        with pytest.raises(RuntimeError, match="no allocator was set"):  # As with a GPU.
            gather_and_scatter[(1,)](*tensors, 32)
        monkeypatch.setattr(allocators, "_allocator", SimpleNamespace(get=lambda: print))
        compiled = gather_and_scatter[(1,)](*tensors, 32)
    assert "tile::gather4" in compiled.asm["ptx"]
    assert "tile::scatter4" in compiled.asm["ptx"]
    expected = np.zeros_like(target)
    expected[63 - rows] = source[rows]
    np.testing.assert_array_equal(target, expected)


@pytest.mark.parametrize("arch", GPUS)
def test_a_missing_mask_raises_at_its_line(arch):
    lines, first = inspect.getsourcelines(scale.fn)
    line = first + next(n for n, text in enumerate(lines) if "missing mask" in text)
    source, target = NumpyTensor(np.ones(100, "f4")), NumpyTensor(np.zeros(100, "f4"))
    with emulate_triton(arch) as emulation, pytest.raises(KernelError) as caught:
        scale[(1,)](source, target, 100, 2.0, MASKED=False)
    assert str(caught.value).startswith(f"triton_kernels.py:{line}: out-of-bounds")
    assert "`target` (400 bytes)" in str(caught.value)
    last = traceback.extract_tb(caught.tb)[-1]
    assert (last.filename, last.lineno, last.name) == (inspect.getfile(scale.fn), line, "scale")
    assert not emulation.launches[0].result.passed


@triton.jit
def read_past(source, target):
    offsets = tl.arange(0, 128)
    values = tl.load(source + offsets, mask=offsets <= 100, other=0.0)
    doubled = values * 2
    tl.store(target + offsets, doubled + 1)


def test_a_load_is_named_by_its_own_line_though_triton_numbers_its_inline_assembly_on():
    source, target = NumpyTensor(np.ones(100, "f4")), NumpyTensor(np.zeros(128, "f4"))
    with emulate_triton(), pytest.raises(KernelError) as caught:
        read_past[(1,)](source, target)
    assert traceback.extract_tb(caught.tb)[-1].line.endswith("mask=offsets <= 100, other=0.0)")


@triton.jit
def count_without_atomics(total):
    tl.store(total, tl.load(total) + 1)


def test_programs_that_race_are_found_unless_the_check_is_off():
    with emulate_triton(), pytest.raises(KernelError, match="race"):
        count_without_atomics[(2,)](NumpyTensor(np.zeros(1, "i4")))
    with emulate_triton(races=False) as emulation:
        count_without_atomics[(2,)](NumpyTensor(np.zeros(1, "i4")))
    assert not emulation.launches[0].result.checked_races


@triton.jit
def in_place(x, copy, N: tl.constexpr, KIND: tl.constexpr):
    values = tl.load(x + tl.arange(0, N))
    tl.store(x + tl.arange(0, N), values + (tl.sum(values) if KIND == "sum" else 1))
    if KIND == "spread":
        tl.store(copy + tl.arange(0, 128), tl.sum(values) + tl.zeros((128,), values.dtype))


@pytest.mark.parametrize("dtype", ["f4", "f2"])
@pytest.mark.parametrize(("size", "kind"), [(1, "add"), (16, "add"), (64, "add"), (16, "sum")])
def test_a_small_update_in_place_is_no_race_though_every_warp_loads_it(size, kind, dtype):
    for seed in range(3):
        x = np.ones(size, dtype)
        with emulate_triton(seed=seed) as emulation:
            in_place[(1,)](NumpyTensor(x), None, size, kind)
        assert emulation.launches[0].result.findings == ()
        assert set(x) == {1 + (size if kind == "sum" else 1)}


def test_it_is_a_race_if_the_other_warps_use_what_they_loaded():
    x, copy = NumpyTensor(np.ones(16, "f4")), NumpyTensor(np.ones(128, "f4"))
    with emulate_triton(), pytest.raises(KernelError, match=r"race.*tl\.debug_barrier\(\)"):
        in_place[(1,)](x, copy, 16, "spread")


def test_a_view_is_bounded_by_its_storage():
    source, whole = NumpyTensor(np.arange(128, dtype="f4")), np.zeros(200, "f4")
    with emulate_triton():
        scale[(1,)](source, NumpyTensor(whole[71:81]), 128, 2.0)
        np.testing.assert_array_equal(whole[71:199], 2 * source.array)
        with pytest.raises(KernelError, match="4 bytes past the end of `target`"):
            scale[(1,)](source, NumpyTensor(whole[73:81]), 128, 2.0)


def test_a_tensor_of_unknown_size_is_refused():
    data = np.zeros(128, "f4")
    bare = type("Pointer", (), {"dtype": data.dtype, "data_ptr": lambda _: data.ctypes.data})()
    with emulate_triton(), pytest.raises(RuleError, match="a Pointer, whose size is not known"):
        scale[(1,)](bare, NumpyTensor(data), 128, 2.0)


@triton.jit
def store_scalars(out, pair, flag, big, half: tl.float16, brain: tl.bfloat16, wide: tl.float64):
    values = (pair[0], pair[1], flag, big, half, brain, wide)
    for index in tl.static_range(7):
        tl.store(out + index, values[index])


def test_scalars_and_tuples_arrive_in_their_own_types():
    out = np.zeros(7)
    with emulate_triton():
        store_scalars[(1,)](NumpyTensor(out), (-5, 0.1), True, 2**40, 0.1, 0.1, 0.1)
    single, half = float(np.float32(0.1)), float(np.float16(0.1))
    assert list(out) == [-5, single, 1, 2**40, half, 0.099609375, 0.1]  # A bf16 is cut.


@pytest.mark.parametrize(("autotune", "trials"), [("all", [True, True]), ("first", [])])
def test_autotuning_chooses_the_first_that_fits_and_leaves_no_choice_behind(autotune, trials):
    sizes = [(256, 128, 8), (64, 32, 2), (32, 32, 2)]  # The first needs too much shared memory.
    configs = [triton.Config({"BM": m, "BN": m, "BK": k}, num_stages=s) for m, k, s in sizes]
    configs[0].kwargs["BN"] = 16
    tuned = triton.autotune(configs, key=["M"], cache_results=True)(matmul)
    a, b, c = small_integers(64, 128), small_integers(128, 64), np.zeros((64, 64), "f4")
    arguments = (*map(NumpyTensor, (a, b, c)), 64, 64, 128)
    for _ in range(2):
        with emulate_triton("sm_86", autotune=autotune) as emulation:
            with pytest.raises(OutOfResources, match="shared memory"):
                matmul[(1, 1)](*arguments, **configs[0].all_kwargs())
            for _ in range(2):
                tuned[lambda meta: (64 // meta["BM"], 64 // meta["BN"])](*arguments)
        assert [launch.is_autotuning for launch in emulation.launches] == [*trials, False, False]
        assert ("only the first" in emulation.notes.pop()) == (autotune == "first")
        assert tuned.best_config is configs[1]
        assert tuned.cache == {}
    np.testing.assert_array_equal(c, a.astype("f4") @ b.astype("f4"))


def test_a_benchmark_runs_once_and_gives_no_time():
    calls = []
    with emulate_triton():
        assert math.isnan(triton.testing.do_bench(lambda: calls.append(1)))
        assert len(triton.testing.do_bench(print, quantiles=[0.5, 0.2, 0.8])) == 3
    assert calls == [1]


def test_an_empty_grid_runs_nothing_and_triton_is_left_as_it_was():
    before = triton.runtime.driver._active, triton.runtime.Autotuner.run, triton.testing.do_bench
    with emulate_triton() as emulation:
        scale[(0,)](*[NumpyTensor(np.zeros(0, "f4"))] * 2, 0, 2.0)
    after = triton.runtime.driver._active, triton.runtime.Autotuner.run, triton.testing.do_bench
    assert (emulation.launches, after) == ([], before)


def test_another_release_of_triton_is_refused(monkeypatch):
    monkeypatch.setattr(triton, "__version__", "3.10.0")
    with pytest.raises(RuleError, match=r"Triton 3\.6 to 3\.9, not 3\.10"), emulate_triton():
        pytest.fail("the block must not run")


def test_a_block_inside_another_has_its_own_gpu_and_its_own_errors():
    source, target = NumpyTensor(np.ones(100, "f4")), NumpyTensor(np.zeros(100, "f4"))
    with emulate_triton("A100") as outer:
        with emulate_triton("B200") as inner:
            assert scale[(1,)](source, target, 100, 2.0).metadata.target.arch == 100
            with pytest.raises(KernelError):
                scale[(1,)](source, target, 100, 2.0, MASKED=False)
        assert scale[(1,)](source, target, 100, 2.0).metadata.target.arch == 80
    assert [launch.result.passed for launch in inner.launches] == [True, False]
    assert [launch.result.passed for launch in outer.launches] == [True, True]


def test_importing_the_library_does_not_import_triton():
    code = "import sys, gputool_core.triton_runs; sys.exit('triton' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
