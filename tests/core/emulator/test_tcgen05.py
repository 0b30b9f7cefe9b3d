"""`tcgen05.mma` against NumPy, and the misuses of tensor memory. CuTe judges the cells here."""

from dataclasses import dataclass

import numpy as np
import pytest

from gputool_core.emulator import UnsupportedError
from support.tensor_cores import (
    bits_of,
    describe,
    encode,
    matrix_cells,
    metadata_cells,
    new_images,
    pack,
    place_operand,
    random_values,
    scale_cells,
    sparse_matrix,
    tensor_memory_probe,
    vector,
)

# The instruction descriptor's codes, as in CUTLASS's `mma_sm100_desc.hpp`.
TYPE_CODES = {"f16": 0, "bf16": 1, "tf32": 2, "u8": 0, "s8": 1}
TYPE_CODES |= {"e4m3": 0, "e5m2": 1, "e2m3": 3, "e3m2": 4, "e2m1": 5}
RESULT_CODES = {"f16": 0, "f32": 1, "s32": 2}
SPARSE = 1 << 2
SATURATES, NEGATES_A, NEGATES_B, TRANSPOSES_A, TRANSPOSES_B = (1 << n for n in (3, 13, 14, 15, 16))
DEPTHS = {"f16": 16, "tf32": 8, "mxf4": 64, "mxf4nvf4": 64}
A_COLUMN, A_SCALES, B_SCALES, METADATA, COLUMNS = 128, 136, 140, 144, 152  # D starts at column 0.


@dataclass
class Mma:
    """One MMA with random operands. `a` and `b` are a type, then a major and swizzle or `tmem`."""

    kind: str = "f16"
    a: str = "f16 K 128B"
    b: str = "f16 K 128B"
    result: str = "f32"
    blocks: int = 1
    m: int = 128
    n: int = 32
    flags: int = 0
    adds: bool = True
    scales: str | None = None  # The type, the number for each row, and the first byte of A and B.
    first_lane: int = 0
    is_sparse: bool = False
    selector: int = 0
    is_stationary: bool = False
    factors: tuple = (0.5, 1, 2, 4)

    def __post_init__(self):
        self.chance, self.rows = np.random.default_rng(0), self.m // self.blocks
        self.k, self.images = DEPTHS.get(self.kind, 32), new_images(self.blocks)
        self.cells = np.zeros((self.blocks, COLUMNS, 128), np.uint64)
        variant = ".ws" * self.is_stationary + ".sp" * self.is_sparse
        self.setup, self.form = "", f"tcgen05.mma{variant}.cta_group::{self.blocks}"
        self.form += f".kind::{self.kind}"
        is_divided = self.is_stationary or (self.blocks == 2 and not self.is_sparse)
        self.groups = 128 // self.rows if is_divided else 1
        self.word = self.flags | self.n // 8 << 17 | self.m // 16 << 24
        self.left, a = self._operand(0, self.a, self.m)
        self.right, b = self._operand(1, self.b, self.n)
        self.operands = f"[%columns+{self.first_lane << 16}], {a}, {b}, {self._sparsify()}%r1"
        self.earlier = random_values(self.chance, self.result, (self.m, self.n))
        if self.scales:
            self._scale()
        else:
            self.word |= RESULT_CODES[self.result] << 4

    def _operand(self, index, text, count):
        name, major, *swizzle = text.split()
        times = 2 if index and self.is_sparse else 1
        values = random_values(self.chance, name, (count, times * self.k))
        self.word |= (1 if self.k == 64 else TYPE_CODES[name]) << 7 + 3 * index
        self.word |= (major == "MN") * TRANSPOSES_A << index
        for block, part in enumerate(np.split(values, self.blocks)):
            if major == "tmem":
                self._store_a(block, part, name)
            else:
                layout = {"swizzle": swizzle[0], "is_mn_major": major == "MN", "tcgen05": True}
                layout["k_bytes"] = 32 * times
                descriptor = place_operand(self.images[block], 16384 * index, part, name, **layout)
        if major == "tmem":
            return values, f"[%columns+{self.first_lane << 16 | A_COLUMN}]"
        self.setup += describe(f"%d{index}", descriptor)
        return values, f"%d{index}"

    def _store_a(self, block, values, name):
        bits = 256 // self.k
        codes = encode(values, name) << np.uint64(2 * (bits_of(name) == 4 < bits))
        words = pack(codes.reshape(self.rows, 8, -1), bits)
        self._store(block, A_COLUMN, words)

    def _store(self, block, first_column, words):
        """A word for each row and column, repeated for each group of lanes."""
        words = np.tile(words, (self.groups, 1))
        lane, column = matrix_cells(1, *words.shape)
        self.cells[block, first_column + column, self.first_lane + lane] = words

    def _sparsify(self):
        """Returns the metadata's operand, if there is one."""
        if not self.is_sparse:
            return ""
        bits = 256 // self.k
        self.left, codes = sparse_matrix(self.chance, self.left, bits, (4, 6, 8, 9, 12, 13, 14))
        lane, nibble = (part[: self.rows] for part in metadata_cells(bits))
        for block, part in enumerate(np.split(codes, self.blocks)):
            nibbles = np.zeros_like(part)
            nibbles[lane, nibble] = part
            self._store(block, METADATA + self.selector, pack(nibbles.reshape(self.rows, -1, 8), 4))
        self.word |= SPARSE | self.selector
        return f"[%columns+{self.first_lane << 16 | METADATA}], "

    def _scale(self):
        name, count, *starts = self.scales.split()
        count, (a_start, b_start) = int(count), map(int, starts)
        a, b = (self.chance.choice(self.factors, (size, 4)) for size in (self.m, self.n))
        for block, factors in enumerate(np.split(a, self.blocks)):
            lane, column = scale_cells(self.rows)
            self.cells[block, A_SCALES + column, lane] = pack(encode(factors, name), 8)
            lane, column = scale_cells(self.n, self.rows == 64)
            self.cells[block, B_SCALES + column, lane] = pack(encode(b, name), 8)
        length = self.right.shape[1] // count
        self.left = self.left * a[:, a_start:][:, :count].repeat(length, axis=1)
        self.right = self.right * b[:, b_start:][:, :count].repeat(length, axis=1)
        self.word |= b_start << 4 | (name == "ue8m0") << 23 | a_start << 29
        self.form += f".block_scale.block{self.k // count}"
        self.operands += f", [%columns+{A_SCALES}], [%columns+{B_SCALES}]"

    @property
    def product(self):
        sign = (-1) ** (self.flags & (NEGATES_A | NEGATES_B)).bit_count()
        return sign * self.left @ self.right.T

    def holding(self, sums):
        """All of tensor memory, with these values in D."""
        cells, (lane, column) = self.cells.copy(), matrix_cells(self.groups, self.rows, self.n)
        codes = encode(sums + 0, self.result).reshape(self.blocks, self.rows, self.n)
        cells[:, column, self.first_lane + lane] = codes
        return cells

    def run(self, mask="", shift="", **options):
        body = f"""{self.setup} mov.b32 %r1, {self.word}; setp.ne.u32 %p, {int(self.adds)}, 0;
            {self.form} {self.operands}{mask}, %p{shift};"""
        return tensor_memory_probe(body, self.holding(self.earlier), self.images, **options)


FP4 = {"a": "e2m1 K 128B", "b": "e2m1 K 32B"}
MXFP8 = {"kind": "mxf8f6f4", "a": "e4m3 K 128B", "b": "e5m2 K 64B", "scales": "ue8m0 1 3 1"}
INT8 = {"kind": "i8", "a": "s8 K 64B", "b": "u8 K none", "result": "s32"}
SPARSE_FP8 = {"kind": "f8f6f4", "a": "e4m3 K 32B", "b": "e5m2 K 64B", "is_sparse": True}
SPARSE_FP4 = {"a": "e2m1 K 32B", "b": "e2m1 K 128B", "is_sparse": True}
STATIONARY = {"is_stationary": True, "n": 64}


def names(options):
    return "-".join(map(str, options.values())).replace(" ", ".")


@pytest.mark.parametrize(
    "options",
    [
        {"a": "f16 K none", "b": "f16 MN 64B", "n": 128},
        {"a": "bf16 MN 128B", "b": "bf16 K 32B", "n": 8, "flags": NEGATES_A},
        {"a": "f16 MN none", "b": "f16 MN none", "result": "f16", "flags": NEGATES_B},
        {"m": 64, "n": 24, "adds": False},
        {"m": 64, "first_lane": 16, "a": "f16 tmem"},
        {"a": "bf16 tmem", "b": "bf16 MN 32B", "flags": NEGATES_A},
        {"blocks": 2, "m": 256, "n": 48},
        {"blocks": 2, "m": 128, "n": 64, "a": "f16 MN 128B", "b": "f16 MN 64B"},
        {"blocks": 2, "m": 256, "a": "f16 tmem"},
        {"blocks": 2, "m": 128, "a": "f16 tmem", "n": 128},
        {"kind": "tf32", "a": "tf32 K 64B", "b": "tf32 MN 128B_atom32"},
        {"kind": "tf32", "a": "tf32 tmem", "b": "tf32 K none"},
        INT8,
        INT8 | {"a": "u8 MN 128B", "b": "s8 MN 32B", "blocks": 2, "m": 256, "n": 64},
        {"kind": "f8f6f4", "a": "e4m3 MN 64B", "b": "e5m2 K 128B", "result": "f16"},
        {"kind": "f8f6f4", "a": "e2m1 K 128B", "b": "e3m2 K 128B"},
        {"kind": "f8f6f4", "a": "e2m1 tmem", "b": "e2m3 K none"},
        {"kind": "f8f6f4", "a": "e3m2 tmem", "b": "e4m3 K 32B", "m": 64},
        MXFP8 | {"n": 128},
        MXFP8 | {"a": "e2m1 tmem", "n": 40},
        MXFP8 | {"blocks": 2, "m": 256, "n": 64},
        MXFP8 | {"blocks": 2, "m": 128, "n": 128},
        FP4 | {"kind": "mxf4", "scales": "ue8m0 2 2 0", "n": 64, "flags": NEGATES_B},
        FP4 | {"kind": "mxf4nvf4", "scales": "ue4m3 4 0 0", "blocks": 2, "m": 256},
        FP4 | {"kind": "mxf4nvf4", "scales": "ue8m0 2 0 2", "a": "e2m1 tmem"},
        FP4 | {"kind": "mxf4", "scales": "ue8m0 2 0 0", "factors": (2.0**-30,), "adds": False},
        {"is_sparse": True, "n": 40},
        {"is_sparse": True, "selector": 1, "a": "bf16 tmem", "b": "bf16 MN 64B"},
        {"is_sparse": True, "m": 64, "first_lane": 16, "a": "f16 MN 128B", "b": "f16 K none"},
        {"is_sparse": True, "blocks": 2, "m": 128, "flags": NEGATES_A},
        {"is_sparse": True, "blocks": 2, "m": 256, "selector": 1},
        {"is_sparse": True, "kind": "tf32", "a": "tf32 K 32B", "b": "tf32 K 64B"},
        SPARSE_FP8 | {"m": 64},
        SPARSE_FP8 | {"a": "e2m1 K 128B", "b": "e3m2 K 128B"},
        INT8 | {"is_sparse": True, "b": "u8 MN 32B"},
        MXFP8 | {"is_sparse": True, "blocks": 2, "m": 256, "n": 64},
        SPARSE_FP4 | {"kind": "mxf4", "scales": "ue8m0 2 2 0"},
        SPARSE_FP4 | {"kind": "mxf4nvf4", "scales": "ue4m3 4 0 0", "n": 64},
        STATIONARY,
        STATIONARY | {"m": 64, "n": 128, "b": "f16 MN 128B"},
        STATIONARY | {"m": 64, "n": 256, "a": "bf16 tmem", "b": "bf16 K 32B"},
        STATIONARY | {"m": 32, "a": "f16 tmem", "flags": NEGATES_B},
        STATIONARY | INT8 | {"m": 32, "b": "s8 MN 64B"},
        STATIONARY | {"m": 32, "is_sparse": True},
        STATIONARY | SPARSE_FP8 | {"m": 64},
    ],
    ids=names,
)
def test_an_mma_gives_numpys_product_and_changes_no_other_cell(options):
    mma = Mma(**options)
    expected = mma.holding(mma.product + mma.earlier * mma.adds)
    assert np.array_equal(mma.run(seed=mma.n).clean_outputs(), expected)


def test_disabled_lanes_keep_their_sums_and_the_rest_are_scaled():
    mma = Mma(blocks=2, m=256)
    masks = [1, 0, 0xFFFF0000, 0, 0, 6, 0, 1 << 31]
    is_disabled = np.unpackbits(np.array(masks, "<u4").view(np.uint8), bitorder="little")
    mma.setup += ".reg .b32 %m<8>;" + "".join(f"mov.b32 %m{n}, {masks[n]};" for n in range(8))
    got = mma.run(f", {vector('m', 0, 8)}", ", 2").clean_outputs()
    expected = np.where(is_disabled[:, None], mma.earlier, mma.product + mma.earlier / 4)
    assert np.array_equal(got, mma.holding(expected))


@pytest.mark.parametrize("options", [STATIONARY | {"m": 64}, {"blocks": 2, "n": 64}], ids=names)
def test_each_half_of_the_lanes_multiplies_its_own_a(options):
    """FlashMLA relies on this, and calls it a dual GEMM."""
    mma = Mma(a="f16 tmem", **options)
    mma.cells[:, A_COLUMN : A_COLUMN + 8, 64:] ^= 0x80008000
    expected = mma.product * np.repeat([1, -1], 32) + mma.earlier
    assert np.array_equal(mma.run().clean_outputs(), mma.holding(expected))


@pytest.mark.parametrize(
    ("m", "fields", "shift", "masks"),
    [  # The ISA's examples, with each mask from its lowest bit.
        (128, 0, 0, ["0"]),
        (128, 1 << 39, 0, ["0000111"]),
        (64, 1 << 39 | 0b01 << 32, 0, ["1110000", "0000111"]),
        (32, 1 << 39 | 0b11 << 32 | 0x01020100, 2, ["1110000", "1100001", "0011100", "0001110"]),
    ],
)
def test_a_zero_column_mask_gives_the_isas_examples(m, fields, shift, masks):
    mma = Mma(**STATIONARY, m=m)
    is_zeroed = np.concatenate([np.resize(list(map(int, mask)), m // 2) for mask in masks])
    mma.right = np.vstack([mma.right[shift:], np.zeros((shift, 16))]) * (1 - is_zeroed[:, None])
    mma.setup += f"mov.b64 %d2, {fields | 2 << 40 | 3 << 48 | shift << 56};"
    got = mma.run(shift=", %d2").clean_outputs()
    assert np.array_equal(got, mma.holding(mma.product + mma.earlier))


def test_an_integer_mma_saturates_when_told_to():
    mma = Mma(**INT8, flags=SATURATES)
    mma.earlier = np.sign(mma.earlier) * (2**31 - 9)
    expected = np.clip(mma.product + mma.earlier, -(2**31), 2**31 - 1)
    assert np.array_equal(mma.run().clean_outputs(), mma.holding(expected))


def assert_found(probe, kind, words, line):
    finding = probe.result.findings[0]
    assert (finding.kind, finding.failed) == (kind, True)
    assert words in finding.message
    assert finding.places[0].ptx_line == probe.line_of(line)


def test_the_address_of_scales_may_keep_their_id_in_its_top_bits_as_in_cutlass():
    mma = Mma(**MXFP8)
    got = mma.run(edits={f"+{B_SCALES}], %p": f"+{1 << 30 | B_SCALES}], %p"}).clean_outputs()
    assert np.array_equal(got, mma.holding(mma.product + mma.earlier))


def test_each_32_lanes_use_their_own_copy_of_the_scales_of_a():
    mma = Mma(**MXFP8)
    for quarter in range(4):  # Only the column of its own rows is left in each.
        for column in set(range(4)) - {quarter}:
            mma.cells[0, A_SCALES + column, 32 * quarter : 32 * quarter + 32] = 0
    assert np.array_equal(mma.run().clean_outputs(), mma.holding(mma.product + mma.earlier))


@pytest.mark.parametrize(
    ("options", "column", "lane"),
    [
        (MXFP8, B_SCALES, 100),
        (MXFP8 | {"blocks": 2, "n": 64}, B_SCALES, 100),
        (MXFP8 | {"blocks": 2, "n": 64}, A_SCALES + 1, 100),
    ],
)
def test_scales_that_are_not_duplicated_are_an_error(options, column, lane):
    mma = Mma(**options)
    mma.cells[-1, column, lane] ^= 0x01010101
    assert_found(mma.run(), "tensor-memory", f"column {column}", "tcgen05.mma")


@pytest.mark.parametrize(
    ("options", "flipped", "words"),
    [
        ({}, 4 << 24, "M or N"),  # M = 192.
        ({"blocks": 2, "m": 256}, 1 << 17, "M or N"),  # N = 40.
        (INT8 | {"n": 40}, 0, "M or N"),
        (INT8 | {"blocks": 2, "n": 48}, 0, "M or N"),
        ({"kind": "f8f6f4", "a": "e4m3 K 32B", "b": "e4m3 K 32B", "n": 24}, TRANSPOSES_B, "M or N"),
        (STATIONARY | {"n": 32}, 0, "M or N"),
        (STATIONARY | {"m": 64, "is_sparse": True}, 40 << 17, "M or N"),  # N = 256.
        ({"m": 64}, 6 << 24, "M or N"),  # M = 32.
        (SPARSE_FP8, 1, "sparsity selector"),
        ({}, 2 << 7, "types"),  # tf32.
        ({"a": "bf16 K 32B", "b": "bf16 K 32B", "result": "f16"}, 0, "types"),
        (MXFP8, 1 << 23, "types"),  # Scales of ue4m3.
        (FP4 | {"kind": "mxf4nvf4", "scales": "ue4m3 2 0 0"}, 0, "types"),
        (FP4 | {"kind": "mxf4", "scales": "ue8m0 2 1 0"}, 0, "scale factor ID"),
        (INT8, NEGATES_A, "negate"),
        (FP4 | {"kind": "mxf4", "scales": "ue8m0 2 0 0"}, TRANSPOSES_A, "transpose"),
        ({"kind": "tf32", "a": "tf32 K 64B", "b": "tf32 MN 128B"}, 0, "transpose"),
        ({"b": "f16 MN 128B_atom32"}, 0, "transpose"),
        ({"a": "f16 tmem"}, TRANSPOSES_A, "transpose"),
    ],
)
def test_an_instruction_descriptor_that_the_isa_rules_out_is_an_error(options, flipped, words):
    mma = Mma(**options)
    mma.word ^= flipped
    assert_found(mma.run(), "tensor-memory", words, "tcgen05.mma")


@pytest.mark.parametrize(
    ("options", "flipped", "words"),
    [
        ({}, SPARSE, "whether A is sparse"),
        ({"is_sparse": True}, SPARSE, "whether A is sparse"),
        ({"is_sparse": True}, 2, "selector above 1"),
        ({"is_sparse": True, "b": "f16 K 32B"}, 0, "32-byte swizzle"),
        (FP4 | {"kind": "mxf4", "scales": "ue8m0 2 0 0"}, 1 << 31, "K = 96"),
    ],
)
def test_what_no_source_lays_out_is_no_pass(options, flipped, words):
    mma = Mma(**options)
    mma.word ^= flipped
    with pytest.raises(UnsupportedError, match=words):
        mma.run()


def test_faults_in_sparsity_metadata_are_found():
    mma, address = Mma(is_sparse=True, m=64), f"[%columns+{METADATA}]"
    for other, words in [(256, "256 to 256"), (16 << 16 | METADATA, "at another")]:
        probe = mma.run(edits={address: f"[%columns+{other}]"})
        assert_found(probe, "tensor-memory", words, "tcgen05.mma")
    unwritten = mma.run(edits={address: "[%columns+200]"})
    assert [finding.kind for finding in unwritten.result.findings] == ["uninitialized"]
    late_store = f"tcgen05.st.sync.aligned.32x32b.x1.b32 [%own+{METADATA}], {{%x{METADATA}}};"
    raced = mma.run(
        edits={"WAIT: ": f"WAIT: {late_store} AGAIN: ", "@!%p bra WAIT": "@!%p bra AGAIN"}
    )
    assert "race" in [finding.kind for finding in raced.result.findings]
    mma.cells[0, METADATA] = 0x55555555
    assert_found(mma.run(), "bad-operand", "0b0101", "tcgen05.mma")


@pytest.mark.parametrize(
    ("edits", "kind", "words", "line"),
    [
        ({"@%first tcgen05.dealloc": "// "}, "tensor-memory", "without freeing", "tcgen05.alloc"),
        ({"%columns, 256": "%columns, 128"}, "tensor-memory", "no allocation", "tcgen05.dealloc"),
        ({"[slot], 256": "[slot], 128"}, "tensor-memory", "128 to 135", "tcgen05.st"),
        ({"%thread, 96": "8, 8"}, "tensor-memory", "leaves the 32", "tcgen05.st"),
        ({"[%columns+0]": "[%columns+240]"}, "tensor-memory", "240 to 271", "tcgen05.mma"),
        ({"[%columns+0]": "[%columns+0x100000]"}, "tensor-memory", "lane 16", "tcgen05.mma"),
        (
            {"@%leads": "tcgen05.relinquish_alloc_permit.cta_group::1.sync.aligned; @%leads"},
            "tensor-memory",
            "relinquish",
            "tcgen05.alloc",
        ),
        ({"@!%p bra WAIT;": "bar.sync 0;", "[done], 0": "[done], 1"}, "race", "mma", "tcgen05.ld"),
        ({"mov.b16": "st.shared.b32 [%base], 0; mov.b16"}, "race", "mma", "mov.b16"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_misused_tensor_memory_is_found_at_its_line(edits, kind, words, line):
    for seed in range(2):
        assert_found(Mma().run(edits=edits, seed=seed), kind, words, line)


def test_an_accumulator_that_was_never_written_is_found():
    skipped = {"tcgen05.st.": "@!%first tcgen05.st."}
    assert [finding.kind for finding in Mma().run(edits=skipped).result.findings] == [
        "uninitialized"
    ]
    assert Mma(adds=False).run(edits=skipped).result.findings == ()
