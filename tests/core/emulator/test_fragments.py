"""Which thread holds which element, judged by CuTe's own layout types, compiled for the host."""

import re
import subprocess

import numpy as np
import pytest

from gputool_core.emulator.isa import fragments
from support import DATA
from support import tensor_cores as cores
from support.tensor_cores import Probe, new_images, pack, tensor_memory_probe, vector
from support.toolkit import CUDA, CUTLASS_INCLUDES

MMA = re.compile(r"SM[89]\d_(\d+)x(\d+)x(\d+)_[FS](\d+)(?:E(4)M3|[A-Z]+(\d+))\w+\.a")
LOADS = {
    "32dp32b": "32x32b",
    "16dp32b": "16x32bx2",
    "16dp64b": "16x64b",
    "16dp128b": "16x128b",
    "16dp256b": "16x256b",
}
COPIES = {
    "128dp256bit": "128x256b",
    "128dp128bit": "128x128b",
    "2x64dp128bitlw0213": "64x128b.warpx2::02_13",
    "2x64dp128bitlw0123": "64x128b.warpx2::01_23",
    "4x32dp128bit": "32x128b.warpx4",
}


def cute_layouts(program):
    includes = [f"-I{folder}" for folder in (*CUTLASS_INCLUDES, CUDA / "include")]
    source = DATA / "cute" / "fragments.cpp"
    subprocess.run(["g++", "-std=c++17", "-w", *includes, source, "-o", program], check=True)
    layouts = {}
    for line in subprocess.check_output([program], text=True).splitlines():
        name, rows, columns, _, *values = line.split()
        layouts[name] = np.array(values, np.int64).reshape(int(rows), int(columns))
    return layouts


def by_lane(indices):
    """From our [register, lane, element] to CuTe's [thread, value]."""
    return indices.transpose(1, 0, 2).reshape(32, -1)


def check_mma(cute):
    names = list(filter(None, map(MMA.fullmatch, cute)))
    assert len(names) == 18
    for name in names:
        m, n, k, result_bits = map(int, name.group(1, 2, 3, 4))
        count, prefix = max(32 // (8 if name[5] else int(name[6])), 1), name[0][:-1]
        row, depth = fragments.a_layout(m, k, count)
        assert np.array_equal(by_lane(row + m * depth), cute[f"{prefix}a"]), prefix
        depth, column = fragments.b_layout(k, n, count)
        expected = cute[f"{prefix}b"]
        if prefix == "SM80_16x8x32_S32S4S4S32_TN.":
            # CUTLASS 4.2 gives two threads the same elements here. The ISA gives this shape the
            # B of m8n8k32.
            assert len(np.unique(expected)) < expected.size
            expected = cute["SM80_8x8x32_S32S4S4S32_TN.b"]
        assert np.array_equal(by_lane(column + n * depth), expected), prefix
        row, column = fragments.accumulator_layout(m, n, max(32 // result_bits, 1))
        assert np.array_equal(by_lane(row + m * column), cute[f"{prefix}c"]), prefix


def check_volta(cute):
    """CuTe describes the first of a warp's four products; the others' lanes follow by fours."""
    for name, is_a_row, count in [("F16F16F16F16_TN", True, 2), ("F32F16F16F32_NT", False, 1)]:
        prefix = f"SM70_8x8x4_{name}."
        a, b, c = fragments.volta_layouts(is_a_row, not is_a_row, count)
        for product in range(4):
            lanes, first = cute[f"{prefix}threads"][0] + 4 * product, 8 * product
            ours = {
                "a": a[0] - first + 8 * a[1],
                "b": b[1] - first + 8 * b[0],
                "c": c[0] - first + 8 * (c[1] - first),
            }
            for part, indices in ours.items():
                assert np.array_equal(by_lane(indices)[lanes], cute[prefix + part]), prefix + part


def check_wgmma(cute):
    layouts = {
        **{f"c{n}": fragments.accumulator_layout(16, n, 1) for n in (8, 96)},
        "c256": fragments.accumulator_layout(16, 256, 2),
        **{f"a{k}": fragments.a_layout(16, k, k // 8) for k in (8, 16, 32)},
    }
    for name, (row, column) in layouts.items():
        warps = [by_lane(16 * warp + row + 64 * column) for warp in range(4)]
        assert np.array_equal(np.concatenate(warps), cute[f"wgmma.{name}"]), name


def check_matrix_moves(cute):
    names = [name.removesuffix(".source") for name in cute if name.endswith(".source")]
    names = [name for name in names if not name.startswith("SM100")]
    assert len(names) == 12
    for name in names:
        is_store = "STSM" in name
        source, target = (cute[f"{name}.{side}"][:, ::16] // 16 for side in ("source", "target"))
        in_rows, in_registers = (target, source) if is_store else (source, target)
        count = in_registers.shape[1] // 2
        form = f"sync.aligned.m8n8.x{count}{'.trans' * name.endswith('T')}.shared.b16"
        # Each element holds CuTe's number for it. Lanes give their rows in reverse order.
        rows = np.zeros((32, 8), np.uint16)
        rows[: 8 * count] = in_rows[: 8 * count]
        image = rows[::-1].copy().view(np.uint8).ravel()
        registers = pack(in_registers.reshape(32, count, 2).astype(np.uint64), 16).T[None]
        address, images = "mad.lo.u32 %t, %thread, -16, %base;", new_images()
        if is_store:
            body = f"{address} stmatrix.{form} [%t+496], {vector('x', 0, count)};"
            Probe(body, "sm_90", registers, 0, images).clean_outputs()
            assert np.array_equal(images[0, :512], image), name
        else:
            images[0, :512] = image
            body = f"{address} ldmatrix.{form} {vector('y', 0, count)}, [%t+496];"
            loaded = Probe(body, "sm_90", 0 * registers, count, images).clean_outputs()
            assert np.array_equal(loaded, registers), name


def check_byte_matrix_moves(cute):
    for name in ("U8x8_LDSM", "U8x16_LDSM", "U8x4_STSM", "U8x8_STSM", "U8x16_STSM"):
        source, target = (
            cute[f"SM100_{name}_T.{side}"][:, ::8] // 8 for side in ("source", "target")
        )
        in_rows, held = (target, source) if "STSM" in name else (source, target)
        count, values = held.shape[1] // 4, np.random.default_rng(0).integers(0, 256, 512)
        image, images = values[in_rows[: 8 * count]].ravel(), new_images()
        address = "mad.lo.u32 %t, %thread, 16, %base;"
        if "STSM" in name:
            given = pack(values[held].reshape(32, count, 4).astype(np.uint64), 8).T[None]
            form = f"stmatrix.sync.aligned.m16n8.x{count}.trans.shared.b8"
            body = f"{address} {form} [%t], {vector('x', 0, count)};"
            Probe(body, "sm_120a", given, 0, images).clean_outputs()
            assert np.array_equal(images[0, : image.size], image), name
            continue
        # CuTe swaps the middle halves of each two registers after the instruction.
        held = held.reshape(32, -1, 2, 2, 2).swapaxes(2, 3).reshape(32, count, 4)
        images[0, : image.size] = image
        form = f"ldmatrix.sync.aligned.m16n16.x{count // 2}.trans.shared.b8"
        body = f"{address} {form} {vector('y', 0, count)}, [%t];"
        loaded = Probe(body, "sm_120a", np.zeros((1, 1, 32)), count, images).clean_outputs()
        assert np.array_equal(loaded[0], pack(values[held].astype(np.uint64), 8).T), name


def check_scaled_and_sparse_mma(cute):
    row, depth = fragments.a_layout(16, 64, 8)
    assert np.array_equal(by_lane(row + 16 * depth), cute["scaled.a"])
    depth, column = fragments.b_layout(64, 8, 8)
    assert np.array_equal(by_lane(column + 8 * depth), cute["scaled.b"])
    for side, count in [("a", 16), ("b", 8)]:
        held = cute[f"scaled.{side}_factors"][:, 0]
        for thread in range(32 // count):
            assert np.array_equal(held[cores.scale_lanes(count, thread)], np.arange(count))
    for bits in (4, 8):
        k, count = 512 // bits, 32 // bits
        row, depth = fragments.a_layout(16, k // 2, count)
        assert np.array_equal(by_lane(row + 32 * depth), cute[f"sparse{bits}.a"][:, ::2])
        depth, column = fragments.b_layout(k, 8, count)
        assert np.array_equal(by_lane(column + 8 * depth), cute[f"sparse{bits}.b"])


def check_metadata(cute):
    """CuTe has a place for each element of A, of which 2, 4 or 8 share a code."""
    for name, m in [
        ("mma.4", 16),
        ("mma.8", 16),
        ("wgmma.8", 64),
        ("wgmma.16", 64),
        ("wgmma.32", 64),
    ]:
        bits = int(name.partition(".")[2])
        codes, span = (8 if bits >= 16 else 16), {32: 2, 4: 8}.get(bits, 4)
        for selector in range(16 // codes):
            row, code = (by_lane(part) for part in fragments.metadata_layout(codes, bits, selector))
            is_held, expected = row < 16, cute[f"metadata.{name}"][:32, ::span]
            assert is_held.sum() == 16 * codes
            assert np.array_equal((row + m * span * code)[is_held], expected[is_held]), name
    for bits, span in [(32, 2), (16, 4), (8, 4), (4, 8)]:
        lane, nibble = cores.metadata_cells(bits)
        expected = cute[f"metadata.tcgen05.{bits}"][:, ::span] // span
        assert np.array_equal(lane << 19 | nibble, expected), bits


def check_tensor_memory_moves(cute):
    """Loads with each shape and stores with the plain one, and then the other way round."""
    cells = np.random.default_rng(0).integers(0, 1 << 32, (1, 64, 128), np.uint64)
    for cute_shape, shape in LOADS.items():
        for is_packed in (False, True):
            lane, bit = np.divmod(cute[f"load_{cute_shape}4x{'_packed' * is_packed}"], 1 << 21)
            count, lanes = lane.shape[1] // 2, np.concatenate([lane + 32 * n for n in range(4)])
            column, shift = np.divmod(np.tile(bit, (4, 1)).astype(np.uint64), np.uint64(32))
            offset = f", {4 << is_packed}" * (shape == "16x32bx2")
            form, held = f"sync.aligned.{shape}.x4", vector("y", 0, count)
            plain = f"sync.aligned.32x32b.x{count}.b32"
            body = f"""tcgen05.ld.{form}{".pack::16b" * is_packed}.b32 {held}, [%own]{offset};
                tcgen05.wait::ld.sync.aligned; tcgen05.st.{plain} [%own], {held};
                tcgen05.wait::st.sync.aligned;"""
            got = tensor_memory_probe(body, cells, commits=False).clean_outputs()
            halves = cells[0, column, lanes] >> shift & np.uint64(0xFFFF)
            expected = pack(halves.reshape(128, count, 2), 16).T
            assert np.array_equal(got[0, :count], expected), (shape, is_packed)

            body = f"""tcgen05.st.{form}{".unpack::16b" * is_packed}.b32 [%own]{offset},
                {vector("x", 0, count)}; tcgen05.wait::st.sync.aligned;"""
            got = tensor_memory_probe(body, cells, commits=False).clean_outputs()
            halves = got[0, column, lanes] >> shift & np.uint64(0xFFFF)
            stored = pack(halves.reshape(128, count, 2), 16).T
            assert np.array_equal(stored, cells[0, :count]), (shape, is_packed)


def check_tensor_memory_copies(cute):
    chance = np.random.default_rng(0)
    for index, (cute_shape, shape) in enumerate(COPIES.items()):
        rows, bits = map(int, re.match(r"(\d+)x(\d+)", shape).groups())
        address, source = cute[f"copy_{cute_shape}"].T
        lane, bit = np.divmod(address, 1 << 21)
        # The source's bits count rows first; with 01_23, in two groups of 32 rows.
        group_rows = 32 if "01_23" in shape else rows
        group, source = np.divmod(source, group_rows * bits)
        row, word = group * group_rows + source % group_rows, source // group_rows // 32
        blocks, swizzle = 1 + index % 2, "none" if bits == 128 else "32B"
        values, images = chance.integers(0, 1 << 32, (blocks, rows, bits // 32)), new_images(blocks)
        layout = {"swizzle": swizzle, "is_mn_major": False, "k_bytes": bits // 8, "tcgen05": True}
        for image, part in zip(images, values, strict=True):
            descriptor = cores.place_operand(image, 0, part, "u32", **layout)
        body = cores.describe("%d0", descriptor)
        body += f"tcgen05.cp.cta_group::{blocks}.{shape} [%columns+8], %d0;"
        got = tensor_memory_probe(body, np.zeros((blocks, 24, 128)), images).clean_outputs()
        expected = np.zeros_like(got)
        expected[:, 8 + bit // 32, lane] = values[:, row, word]
        assert np.array_equal(got, expected), shape


def check_cells_that_the_mma_tests_use(cute):
    for blocks in (1, 2):
        for rows in (64, 128):
            lane, column = cores.matrix_cells(blocks, rows, 32)
            assert np.array_equal(lane << 16 | column, cute[f"matrix.{blocks}.{rows}"])
    for rows in (32, 64):
        lane, column = cores.matrix_cells(128 // rows, rows, 64)
        assert np.array_equal(lane << 16 | column, cute[f"stationary.{rows}"])
    lane, column = cores.matrix_cells(1, 128, 32)
    assert np.array_equal(lane << 16 | column, cute["matrix.duplicated"])
    for name, is_split in [("scales", False), ("scales.split", True)]:
        lane, column = cores.scale_cells(128, is_split)
        words = (lane << 18 | 4 * column).reshape(-1, 1)
        assert np.array_equal(words + np.arange(4), cute[name]), name


def test_cute_agrees_on_every_fragment(tmp_path):
    """One test, so that the program is compiled once however the tests are shared out."""
    cute = cute_layouts(tmp_path / "fragments")
    check_mma(cute)
    check_volta(cute)
    check_wgmma(cute)
    check_matrix_moves(cute)
    check_byte_matrix_moves(cute)
    check_scaled_and_sparse_mma(cute)
    check_metadata(cute)
    check_tensor_memory_moves(cute)
    check_tensor_memory_copies(cute)
    check_cells_that_the_mma_tests_use(cute)


def test_movmatrix_transposes():
    matrix = np.arange(64, dtype=np.uint64).reshape(8, 8)
    body = "movmatrix.sync.aligned.m8n8.trans.b16 %y0, %x0;"
    got = Probe(body, "sm_80", [[pack(matrix.reshape(32, 2), 16)]], 1).clean_outputs()
    assert np.array_equal(got[0, 0], pack(matrix.T.reshape(32, 2), 16))


@pytest.mark.parametrize("packing", ["b4x16_p64", "b6x16_p32"])
@pytest.mark.parametrize("shape", ["m8n16.x1", "m8n16.x4", "m16n16.x1.trans", "m16n16.x2.trans"])
def test_ldmatrix_gives_each_packed_value_a_byte(shape, packing, tier):
    """CUTLASS's `fp4_shift_A` says that a value takes the low bits."""
    bits, side = int(packing[1]), 16 if "trans" in shape else 8
    count = int(shape.partition("x")[2][0]) * side // 8
    values = np.random.default_rng(0).integers(0, 1 << bits, (8 * count, 16), np.uint8)
    in_bits = np.unpackbits(values[..., None], -1, bits, "little").reshape(len(values), -1)
    images = new_images() + 0xFF
    images[0].reshape(-1, 16)[: len(values), : 2 * bits] = np.packbits(in_bits, -1, "little")
    body = f"""mad.lo.u32 %t, %thread, 16, %base;
        ldmatrix.sync.aligned.{shape}.shared.b8x16.{packing} {vector("y", 0, count)}, [%t];"""
    got = Probe(body, "sm_120a", np.zeros((1, 1, 32)), count, images).clean_outputs()
    rows = values.reshape(-1, 16, 16).swapaxes(1, 2) if side == 16 else values
    assert np.array_equal(got[0], pack(rows.reshape(count, 32, 4).astype(np.uint64), 8))


@pytest.mark.parametrize(
    ("written", "start", "kinds"),
    [("b64", 0, []), ("b32", 0, ["uninitialized"]), ("b64", 8, ["misaligned"])],
)
def test_a_packed_ldmatrix_is_checked_but_for_its_padding(written, start, kinds):
    body = f""".shared .align 16 .b8 rows[528]; mov.u32 %t, rows; mad.lo.u32 %t, %thread, 16, %t;
        st.shared.{written} [%t], 1; bar.sync 0;
        ldmatrix.sync.aligned.m16n16.x1.trans.shared.b8x16.b4x16_p64 {{%y0, %y1}}, [%t+{start}];"""
    findings = Probe(body, "sm_120a", np.zeros((1, 1, 32)), 2).result.findings
    assert [finding.kind for finding in findings] == kinds
