"""`mma.sync`, `wmma` and `wgmma` against NumPy. test_fragments.py judges the layouts used here."""

from functools import cache

import numpy as np
import pytest

from gputool_core.emulator import run_kernel
from gputool_core.emulator.isa import fragments
from support import DATA
from support.tensor_cores import (
    Probe,
    bits_of,
    describe,
    encode,
    new_images,
    per_register,
    place_operand,
    random_values,
    registers,
    vector,
)
from support.toolkit import CUTLASS_INCLUDES, portable_ptx


def mma(form, target, matrices, types, layouts, **options):
    """Return D's registers. `types` and `layouts` are of A, B and C; D's are C's."""
    parts = list(map(registers, matrices, types, layouts))
    starts = np.cumsum([0, *map(len, parts)])
    operands = ", ".join(
        vector("x", at, len(part)) for at, part in zip(starts, parts, strict=False)
    )
    body = f"mma.sync.aligned.{form} {vector('y', 0, len(parts[2]))}, {operands};"
    bits = 64 if types[2] == "f64" else 32
    probe = Probe(body, target, [np.concatenate(parts)], len(parts[2]), bits=bits, **options)
    return probe.clean_outputs()[0]


def mma_layouts(m, k, a, b, c):
    return (
        fragments.a_layout(m, k, per_register(a)),
        fragments.b_layout(k, 8, per_register(b)),
        fragments.accumulator_layout(m, 8, per_register(c)),
    )


@pytest.mark.parametrize(
    "case",
    [
        "16 8 f16 f16 f16 sm_75",
        "16 16 f16 f16 f32 sm_80",
        "16 16 f16 f16 f16 sm_90",
        "16 8 bf16 bf16 f32 sm_80",
        "16 16 bf16 bf16 f32 sm_100",
        "16 4 tf32 tf32 f32 sm_80",
        "16 8 tf32 tf32 f32 sm_90",
        "8 4 f64 f64 f64 sm_80",
        "16 16 f64 f64 f64 sm_90",
        "16 32 e4m3 e5m2 f32 sm_89",
        "16 16 e5m2 e4m3 f16 sm_89",
        "16 32 e2m1 e3m2 f32 sm_120a .kind::f8f6f4",
        "16 32 e2m3 e2m1 f32 sm_120a .kind::f8f6f4",
        "8 16 s8 u8 s32 sm_75",
        "16 32 u8 s8 s32 sm_80",
        "8 32 u4 s4 s32 sm_75",
        "16 64 s4 s4 s32 sm_80",
        "8 128 b1 b1 s32 sm_75 .xor.popc",
        "16 128 b1 b1 s32 sm_80 .and.popc",
        "16 256 b1 b1 s32 sm_80 .xor.popc",
    ],
)
def test_mma_gives_numpys_product(case):
    m, k, *types, target, extra = [*case.split(), ""][:7]
    m, k, chance = int(m), int(k), np.random.default_rng(0)
    a, b, c = map(random_values, [chance] * 3, types, [(m, k), (k, 8), (m, 8)])
    before, after = ("", extra) if "popc" in extra else (extra, "")
    form = f"m{m}n8k{k}.row.col{before}.{types[2]}.{'.'.join(types)}{after}"
    layouts = mma_layouts(m, k, *types)
    product = (a[:, :, None] ^ b).sum(axis=1) if "xor" in extra else a @ b
    got = mma(form, target, (a, b, c), types, layouts)
    assert np.array_equal(got, registers(product + c, types[2], layouts[2]))


@pytest.mark.parametrize("saturates", [False, True])
def test_an_integer_sum_wraps_unless_it_saturates(saturates):
    types, signs = ("s8", "s8", "s32"), np.resize([1, -1], (16, 1))
    a, b, c = signs * np.full((16, 16), 100), np.full((16, 8), 100), signs * (2**31 - 5)
    c, layouts = np.repeat(c, 8, axis=1), mma_layouts(16, 16, *types)
    form = f"m16n8k16.row.col{'.satfinite' * saturates}.s32.s8.s8.s32"
    expected = np.clip(a @ b + c, -(2**31), 2**31 - 1) if saturates else a @ b + c
    got = mma(form, "sm_80", (a, b, c), types, layouts)
    assert np.array_equal(got, registers(expected, "s32", layouts[2]))


@pytest.mark.parametrize("case", ["row.col f16", "col.row f32", "row.row f32", "col.col f16"])
def test_voltas_mma_gives_four_products(case):
    (majors, result), chance = case.split(), np.random.default_rng(0)
    a, b, c = (random_values(chance, "f16", shape) for shape in [(32, 4), (4, 32), (32, 32)])
    is_row = [major == "row" for major in majors.split(".")]
    layouts = fragments.volta_layouts(*is_row, per_register(result))
    form = f"m8n8k4.{majors}.{result}.f16.f16.{result}"
    got = mma(form, "sm_75", (a, b, c), ("f16", "f16", result), layouts)
    assert np.array_equal(got, registers(a @ b + c, result, layouts[2]))


def dot(gpu, products, c, element="f16"):
    """One sum of `mma.sync`. `products` has the two factors for some places along K."""
    k, types = 256 // bits_of(element), (element, element, "f32")
    a, b = np.zeros((16, k)), np.zeros((k, 8))
    for index, (left, right) in products.items():
        a[:, index], b[index] = left, right
    form, layouts = f"m16n8k{k}.row.col.f32.{element}.{element}.f32", mma_layouts(16, k, *types)
    got = mma(form, "sm_80", (a, b, np.full((16, 8), c)), types, layouts, arch=gpu)
    return float(got[0, 0].astype(np.uint32).view(np.float32))


# The figures are those that the authors of north-numerical-computing/MATLAB-tensor-core measured:
# an A100 adds 8 products at once and keeps 24 fraction bits, and an H100 or B200 16 and 25.
@pytest.mark.parametrize(
    ("gpu", "bits", "group"), [("A100", 24, 8), ("H100", 25, 16), ("B200", 25, 16)]
)
def test_tensor_cores_round_as_gpus_were_measured_to(gpu, bits, group):
    def tiny(exponent, places):
        return dict.fromkeys(places, (2.0**-12, 2.0 ** (12 - exponent)))

    assert dot(gpu, tiny(bits, range(8)), 1) == 1 + 2.0 ** (3 - bits)
    assert dot(gpu, tiny(bits + 1, range(8)), 1) == 1  # An exact sum would keep these.
    # Three quarters of a unit in the last place are cut off, towards zero.
    assert dot(gpu, {0: (1.5 * 2.0**-12, 2.0**-12)}, 1) == 1
    assert dot(gpu, {0: (-1.5 * 2.0**-12, 2.0**-12)}, -1) == -1
    # Two halves of a unit add up only within a group.
    assert dot(gpu, tiny(24, [0, 15]), 1) == (1 + 2.0**-23 if group == 16 else 1)
    assert dot(gpu, {0: (2.0**-24, 1)}, 0) == 2.0**-24  # A subnormal input is kept.


def test_tf32_ignores_the_low_13_bits_and_special_values_pass_through():
    assert dot("H100", {0: (1 + 2.0**-10 + 2.0**-11 + 2.0**-23, 1)}, 0, "tf32") == 1 + 2.0**-10
    assert dot("H100", {0: (np.inf, -1), 1: (2, 3)}, 1) == -np.inf
    assert np.isnan(dot("H100", {0: (np.inf, 1)}, -np.inf))
    assert np.isnan(dot("A100", {0: (np.inf, 0)}, 1))


@cache
def wmma_ptx():
    return portable_ptx(DATA / "emulator" / "wmma.cu", "sm_80", "-I", CUTLASS_INCLUDES[1])


@pytest.mark.parametrize(
    "case",
    [
        "16 16 16 f16 f32 row col row",
        "32 8 16 f16 f16 col row col",
        "8 32 16 bf16 f32 row row col",
        "16 16 8 tf32 f32 col col row",
        "8 8 4 f64 f64 row col row",
        "32 8 16 s8 s32 col row row",
        "16 16 16 u8 s32 row col col",
    ],
)
def test_nvccs_wmma_gives_numpys_product(case):
    m, n, k, element, result, *majors = case.split()
    m, n, k, chance = int(m), int(n), int(k), np.random.default_rng(0)
    types = [element, element, result]
    matrices = list(map(random_values, [chance] * 3, types, [(m, k), (k, n), (m, n)]))

    def stored(matrix, name, major):
        """With a pitch of 64 elements."""
        memory, codes = np.zeros((32, 64), f"u{bits_of(name) // 8}"), encode(matrix, name)
        codes = codes if major == "row" else codes.T
        memory[: len(codes), : codes.shape[1]] = codes
        return memory

    args = list(map(stored, matrices, types, majors))
    run = run_kernel(wmma_ptx(), f"{element}_{result}", grid=1, block=32, args=args)
    a, b, c = matrices
    assert run.findings == ()
    assert np.array_equal(args[2], stored(a @ b + c, result, majors[2]))


@pytest.mark.parametrize(
    "case",
    [
        # N, the types of A, B and D, and then the major and swizzle of A and of B.
        *(f"64 f16 f16 f32 K:{swizzle} MN:{swizzle}" for swizzle in ("none", "32B", "128B")),
        *(f"64 bf16 bf16 f32 MN:{swizzle} K:{swizzle}" for swizzle in ("none", "64B", "128B")),
        "256 f16 f16 f16 MN:32B MN:64B -a",
        "8 f16 f16 f32 registers K:128B -b",
        "24 bf16 bf16 f32 registers MN:none -a",
        "40 f16 f16 f16 K:64B K:32B fresh",
        "32 tf32 tf32 f32 K:128B K:none -a -b",
        "16 tf32 tf32 f32 registers K:64B",
        "48 e4m3 e5m2 f32 K:128B K:32B -b",
        "16 e5m2 e4m3 f16 registers K:none",
        "24 s8 u8 s32 K:64B K:128B",
        "32 u8 s8 s32 registers K:32B fresh",
        "16 b1 b1 s32 K:32B K:128B",
    ],
)
def test_wgmma_gives_numpys_product(case):
    n, a_type, b_type, result, a_place, b_place, *flags = case.split()
    n, k, chance, images = int(n), 256 // bits_of(a_type), np.random.default_rng(0), new_images()
    types = [a_type, b_type, result]
    a, b, c = map(random_values, [chance] * 3, types, [(64, k), (n, k), (64, n)])

    def in_registers(matrix, name, layout):
        return np.hstack([registers(rows, name, layout) for rows in np.split(matrix, 4)])

    sums = fragments.accumulator_layout(16, n, per_register(result))
    inputs = in_registers(c, result, sums)
    count, setup, operands, transposes = len(inputs), "", [], []
    for index, (matrix, name, place) in enumerate([(a, a_type, a_place), (b, b_type, b_place)]):
        if place == "registers":
            layout = fragments.a_layout(16, k, per_register(name))
            inputs = np.vstack([inputs, in_registers(a, name, layout)])
            operands.append(vector("x", count, 4))
            continue
        major, swizzle = place.split(":")
        layout = {"swizzle": swizzle, "is_mn_major": major == "MN"}
        descriptor = place_operand(images[0], 16384 * index, matrix, name, **layout)
        setup += describe(f"%d{index}", descriptor)
        operands.append(f"%d{index}")
        transposes.append(int(major == "MN"))
    signs, adds = [-1 if flag in flags else 1 for flag in ("-a", "-b")], "fresh" not in flags
    operands += [int(adds), *signs * (result != "s32"), *transposes * (k == 16)]
    form = f"m64n{n}k{k}.{result}.{a_type}.{b_type}{'.and.popc' * (a_type == 'b1')}"
    body = f"""{setup} {" ".join(f"mov.b32 %y{index}, %x{index};" for index in range(count))}
        wgmma.fence.sync.aligned;
        wgmma.mma_async.sync.aligned.{form} {vector("y", 0, count)},
            {", ".join(map(str, operands))};
        wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"""
    got = Probe(body, "sm_90a", [inputs], count, images).clean_outputs()
    expected = np.prod(signs) * a @ b.T + c * adds + 0
    assert np.array_equal(got[0], in_registers(expected, result, sums))
