"""Sparse and block-scaled `mma` and `wgmma` against NumPy. test_fragments.py judges the layouts."""

from dataclasses import dataclass

import numpy as np
import pytest

from gputool_core.emulator.isa import fragments
from support.tensor_cores import (
    Probe,
    bits_of,
    describe,
    encode,
    new_images,
    pack,
    per_register,
    place_operand,
    random_values,
    registers,
    scale_lanes,
    slot_bits,
    sparse_matrix,
    vector,
)

ORDERED = "sp::ordered_metadata"


def metadata_register(codes, element_bits, selector):
    """For 16 rows. The lanes that the selector leaves out hold codes that are undefined."""
    layout = fragments.metadata_layout(codes.shape[1], element_bits, selector)
    return pack(np.vstack([codes, np.full_like(codes[:1], 0b1111)])[layout], 4)


@dataclass
class Mma:
    """One `mma.sync` with random operands. `types` are those of A, B and the sums."""

    k: int
    types: str
    sparse: str = ""
    selector: int = 0
    kind: str = ""
    scales: str = ""  # Their type and number, and then the byte and thread of A and of B.
    factors: tuple = (0.5, 1, 2, 4)

    def __post_init__(self):
        self.chance, self.names = np.random.default_rng(0), self.types.split()
        self.is_packed, self.stored_k = "mxf4" in self.kind, self.k // (2 if self.sparse else 1)
        shapes = [(16, self.stored_k), (self.k, 8), (16, 8)]
        self.a, self.b, self.c = map(random_values, [self.chance] * 3, self.names, shapes)
        self.bits, self.whole_a = slot_bits(self.names[0], self.is_packed), self.a
        if self.sparse:
            unordered = (1, 2, 3, 6, 7, 11) * (self.sparse == "sp")
            codes = (4, 8, 9, 12, 13, 14, *unordered)
            self.whole_a, self.codes = sparse_matrix(self.chance, self.a, self.bits, codes)
        self.a_factors, self.b_factors = np.ones((16, 1)), np.ones((8, 1))

    def in_registers(self, index, matrix):
        name = self.names[index]
        find = [fragments.a_layout, fragments.b_layout, fragments.accumulator_layout][index]
        layout = find(*matrix.shape, per_register(name, self.is_packed))
        return registers(matrix, name, layout, self.is_packed)

    def expected(self):
        a, b = (
            part.repeat(self.k // part.shape[1], 1) for part in (self.a_factors, self.b_factors)
        )
        return self.in_registers(2, (self.whole_a * a) @ (self.b * b.T) + self.c)

    def run(self, before=""):
        """A's registers come first, from %x0, and then B's, C's, the metadata and the scales."""
        parts, operands = list(map(self.in_registers, range(3), (self.a, self.b, self.c))), []
        for index, part in enumerate(parts):
            operands.append(vector("x", sum(map(len, parts[:index])), len(part)))
        inputs, (a, b, sums) = [*np.concatenate(parts)], self.names
        form = ["mma", self.sparse, f"sync.aligned.m16n8k{self.k}.row.col"]
        form += [self.kind and f"kind::{self.kind}", f"{sums}.{a}.{b}.{sums}"]
        if self.sparse:
            operands += [f"%x{len(inputs)}", str(self.selector)]
            inputs.append(metadata_register(self.codes, self.bits, self.selector)[0])
        if self.scales:
            name, count, *selectors = self.scales.split()
            form[-1:] = [f"block_scale.scale_vec::{count}X", form[-1], name]
            chosen, count = [], int(count)
            for rows, (byte, thread) in zip(
                (16, 8), np.int64(selectors).reshape(2, 2), strict=True
            ):
                held = self.chance.choice(self.factors, (32, 4))
                chosen.append(held[scale_lanes(rows, thread), byte : byte + count])
                # In braces, as CUTLASS writes it. Triton, in test_dot_scaled.py, has none.
                operands += [vector("x", len(inputs), 1), f"{{%byte{rows}, {thread}}}"]
                before = f".reg .b16 %byte{rows}; mov.b16 %byte{rows}, {byte}; {before}"
                inputs.append(pack(encode(held, name), 8))
            self.a_factors, self.b_factors = chosen
        results = vector("y", 0, len(parts[2]))
        body = f"{before} {'.'.join(filter(None, form))} {results}, {', '.join(operands)};"
        target = "sm_120a" if self.kind else "sm_89"
        return Probe(body, target, [inputs], len(parts[2]))


FP4 = "e2m1 e2m1 f32"
MXFP8 = {"k": 32, "types": "e4m3 e5m2 f32", "kind": "mxf8f6f4", "scales": "ue8m0 1 3 1 2 3"}
SPARSE_F16 = {"k": 32, "types": "f16 f16 f32", "sparse": ORDERED}


@pytest.mark.parametrize(
    "options",
    [
        MXFP8,
        MXFP8 | {"types": "e2m1 e3m2 f32", "scales": "ue8m0 1 0 0 1 2"},
        {"k": 64, "types": FP4, "kind": "mxf4", "scales": "ue8m0 2 2 1 0 1"},
        {"k": 64, "types": FP4, "kind": "mxf4nvf4", "scales": "ue8m0 2 0 0 2 0"},
        {"k": 64, "types": FP4, "kind": "mxf4nvf4", "scales": "ue4m3 4 0 1 0 3"}
        | {"factors": (0.75, 1, 2.5)},
        *({"k": 16, "types": "f16 f16 f16", "sparse": "sp", "selector": n} for n in range(4)),
        SPARSE_F16,
        SPARSE_F16 | {"types": "bf16 bf16 f32", "selector": 1},
        {"k": 8, "types": "tf32 tf32 f32", "sparse": "sp", "selector": 2},
        {"k": 16, "types": "tf32 tf32 f32", "sparse": ORDERED, "selector": 1},
        {"k": 32, "types": "s8 u8 s32", "sparse": "sp", "selector": 1},
        {"k": 64, "types": "u8 s8 s32", "sparse": ORDERED},
        {"k": 64, "types": "s4 u4 s32", "sparse": ORDERED, "selector": 1},
        {"k": 128, "types": "s4 s4 s32", "sparse": "sp"},
        {"k": 64, "types": "e4m3 e5m2 f32", "sparse": "sp"},
        {"k": 64, "types": "e2m1 e2m3 f16", "sparse": ORDERED, "kind": "f8f6f4"},
        MXFP8 | {"k": 64, "sparse": ORDERED},
        {"k": 128, "types": FP4, "sparse": ORDERED, "kind": "mxf4", "scales": "ue8m0 2 0 1 2 2"},
        {"k": 128, "types": FP4, "sparse": ORDERED, "kind": "mxf4nvf4"}
        | {"scales": "ue4m3 4 0 0 0 1"},
    ],
    ids=lambda options: "-".join(map(str, options.values())).replace(" ", "."),
)
def test_mma_gives_numpys_product(options):
    mma = Mma(**options)
    assert np.array_equal(mma.run().clean_outputs()[0], mma.expected())


def test_tiny_scale_factors_lose_no_bits():
    mma = Mma(**MXFP8, factors=(2.0**-40, 2.0**-41))
    mma.c = np.zeros((16, 8))
    assert np.array_equal(mma.run().clean_outputs()[0], mma.expected())


def test_rows_of_b_that_the_metadata_does_not_name_reach_no_result():
    mma = Mma(**SPARSE_F16)
    mma.whole_a, mma.codes = sparse_matrix(mma.chance, mma.a, 16, [0b1000])
    expected = mma.expected()
    mma.b[1::2] = np.nan
    assert np.array_equal(mma.run().clean_outputs()[0], expected)


def kinds_found(probe):
    return [finding.kind for finding in probe.result.findings]


@pytest.mark.parametrize(
    ("options", "code"),
    [
        (SPARSE_F16, 0b0001),
        (SPARSE_F16 | {"sparse": "sp"}, 0b1010),
        ({"k": 16, "types": "tf32 tf32 f32", "sparse": "sp"}, 0b1000),
    ],
)
def test_undefined_metadata_is_an_error_unless_it_places_only_zeros(options, code):
    mma = Mma(**options)
    mma.codes[9, 5], mma.a[9] = code, 1
    (finding,) = mma.run().result.findings
    assert (finding.kind, finding.failed) == ("bad-operand", True)
    assert f"{code:#06b} for row 9 of A, from column {5 * mma.k // 8}" in finding.message
    mma.a[9] = mma.whole_a[9] = 0
    assert np.array_equal(mma.run().clean_outputs()[0], mma.expected())


def test_an_undefined_scale_selector_is_an_error():
    mma = Mma(64, FP4, kind="mxf4", scales="ue8m0 2 0 0 0 0")
    (finding,) = mma.run("mov.b16 %byte8, 1;").result.findings
    assert finding.kind == "bad-operand"
    assert "{1, 0}" in finding.message


@pytest.mark.parametrize(
    ("options", "register", "read_in", "ignored_in"),
    [(SPARSE_F16, 12, 1, 2), (MXFP8, 10, 2, 1), (MXFP8, 11, 3, 0)],
    ids=["metadata", "scales of A", "scales of B"],
)
def test_unwritten_bits_count_only_in_the_lanes_that_are_read(
    options, register, read_in, ignored_in
):
    def with_unwritten(lane):
        load = f"setp.eq.u32 %p, %thread, {lane}; @%p ld.shared.b32 %x{register}, [never];"
        return Mma(**options).run(f".shared .b32 never; {load}")

    assert kinds_found(with_unwritten(read_in)) == ["uninitialized"]
    assert kinds_found(with_unwritten(ignored_in)) == []


def sparse_wgmma(case, between=""):
    """Returns the probe, and the registers that it should give."""
    n, a_type, b_type, result, a_place, b_place, selector = case.split()
    n, bits, chance, images = int(n), bits_of(a_type), np.random.default_rng(0), new_images()
    k, types = 512 // bits, [a_type, b_type, result]
    a, b, c = map(random_values, [chance] * 3, types, [(64, k // 2), (n, k), (64, n)])
    whole_a, codes = sparse_matrix(chance, a, bits)

    def by_warp(matrix, function, *arguments):
        return np.hstack([function(rows, *arguments) for rows in np.split(matrix, 4)])

    sums = fragments.accumulator_layout(16, n, per_register(result))
    inputs = [*by_warp(c, registers, result, sums)]
    count, setup, operands, transposes = len(inputs), "", [], []
    for index, (matrix, name, place) in enumerate([(a, a_type, a_place), (b, b_type, b_place)]):
        if place == "registers":
            operands.append(vector("x", count, 4))
            inputs += [*by_warp(a, registers, name, fragments.a_layout(16, k // 2, 32 // bits))]
            continue
        major, swizzle = place.split(":")
        layout = {"swizzle": swizzle, "is_mn_major": major == "MN", "k_bytes": 32 << index}
        descriptor = place_operand(images[0], 16384 * index, matrix, name, **layout)
        setup += describe(f"%d{index}", descriptor)
        operands.append(f"%d{index}")
        transposes.append(int(major == "MN"))
    operands += [f"%x{len(inputs)}", selector, 1, *[1, 1] * (result != "s32")]
    inputs += [*by_warp(codes, metadata_register, bits, int(selector))]
    body = f"""{setup} {" ".join(f"mov.b32 %y{index}, %x{index};" for index in range(count))}
        wgmma.fence.sync.aligned;
        wgmma.mma_async.sp.sync.aligned.m64n{n}k{k}.{result}.{a_type}.{b_type}
            {vector("y", 0, count)}, {", ".join(map(str, operands + transposes * (bits == 16)))};
        wgmma.commit_group.sync.aligned; {between} wgmma.wait_group.sync.aligned 0;"""
    expected = by_warp(whole_a @ b.T + c, registers, result, sums)
    return Probe(body, "sm_90a", [inputs], count, images), expected


@pytest.mark.parametrize(
    "case",
    [  # N, the types of A, B and D, the major and swizzle of A and of B, and the selector.
        "64 f16 f16 f32 K:32B K:64B 0",
        "32 bf16 bf16 f32 MN:128B MN:64B 1",
        "24 f16 f16 f16 registers K:none 1",
        "16 tf32 tf32 f32 K:64B K:128B 1",
        "40 e4m3 e5m2 f32 registers K:128B 0",
        "32 s8 u8 s32 K:none K:64B 0",
    ],
)
def test_a_sparse_wgmma_gives_numpys_product(case):
    probe, expected = sparse_wgmma(case)
    assert np.array_equal(probe.clean_outputs()[0], expected)


def test_a_store_to_the_second_half_of_a_sparse_wgmmas_b_is_a_race():
    store = "@%leads st.shared.b32 [%base+16384+48], 0;"
    assert "race" in kinds_found(sparse_wgmma("8 f16 f16 f32 K:32B K:64B 0", store)[0])
