"""Wide im2col, in the library, in `tma-check`'s model and in a kernel."""

from dataclasses import replace

import numpy as np
import pytest

from gputool_core.emulator import TensorMapArgument, UnsupportedError, run_kernel
from gputool_core.errors import RuleError
from gputool_core.tensormap import TensorMap, TensorMapError
from gputool_core.tensormap.copy import Copy
from gputool_core.tensormap.encoding import decode, encode
from gputool_core.tma import load, load_many, store

# Recorded on an sm_120 GPU by the authors of roundandr/Allegro: case 9 of `nvidia_tma_sm120a.json`
# at commit 2ec35776. Element i of the tensor holds i + 1. Each row has 8 consecutive values, whose
# first is given here with its shared address.
RECORDED = {"dims": (16, 5, 8, 8), "element_strides": (1, 2, 1, 1), "lower": [-1], "upper": [-1]}
RECORDED_ROWS = {
    **{144: 33, 288: 65, 432: 641, 576: 673, 720: 705, 864: 1281, 1008: 1313, 1024: 1345},
    **{1168: 1921, 1312: 1953, 1456: 1985, 1600: 2561, 1744: 2593, 1888: 2625, 2032: 3201},
}
SHARED_BYTES = 1 << 15


def wide_map(mode="im2col_wide", pixels=13, **fields):
    return TensorMap(mode=mode, dtype="u32", channels=8, pixels=pixels, swizzle="128B", **fields)


def counting(tensor_map):
    return np.arange(1, np.prod(tensor_map.dims) + 1, dtype="u4").reshape(tensor_map.dims[::-1])


def by_library(tensor_map, coords, offset, halo):
    shared = np.zeros(SHARED_BYTES, np.uint8)
    credited = load(tensor_map, counting(tensor_map), shared, 128, coords, [offset], halo=halo)
    assert credited == (tensor_map.rows + halo) * 32
    return shared.view("u4")


def run_copy(tensor_map, coords, offset, halo, *, mode=None, expected_rows=None):
    mode = mode or ("im2col::w::128" if tensor_map.mode.endswith("128") else "im2col::w")
    ptx = f""".version 8.8
.target sm_100a
.address_size 64
.extern .shared .align 1024 .b8 tile[];
.visible .entry copy(.param .align 64 .b8 map[128], .param .u64 out) {{
.shared .align 8 .b64 full;
.reg .b32 %at, %word, %end; .reg .b64 %map, %out; .reg .pred %p;
mov.u32 %at, tile; add.u32 %end, %at, {SHARED_BYTES};
CLEAR: st.shared.b32 [%at], 0; add.u32 %at, %at, 4; setp.lt.u32 %p, %at, %end; @%p bra CLEAR;
mbarrier.init.shared.b64 [full], 1; fence.proxy.async;
mbarrier.arrive.expect_tx.shared.b64 _, [full], {32 * (expected_rows or tensor_map.rows + halo)};
mov.u64 %map, map; cvta.param.u64 %map, %map;
cp.async.bulk.tensor.{len(coords)}d.shared::cluster.global.{mode}.mbarrier::complete_tx::bytes
    [tile+128], [%map, {{{", ".join(map(str, coords))}}}], [full], {{{halo}, {offset}}};
WAIT: mbarrier.try_wait.parity.shared.b64 %p, [full], 0; @!%p bra WAIT;
mov.u32 %at, tile; ld.param.u64 %out, [out];
SAVE: ld.shared.b32 %word, [%at]; st.global.b32 [%out], %word;
add.u32 %at, %at, 4; add.u64 %out, %out, 4; setp.lt.u32 %p, %at, %end; @%p bra SAVE;
ret;
}}"""
    out = np.zeros(SHARED_BYTES // 4, "u4")
    args = [TensorMapArgument(tensor_map, counting(tensor_map)), out]
    return run_kernel(ptx, grid=1, block=1, dynamic_smem=SHARED_BYTES, args=args), out


def by_kernel(*operands):
    result, out = run_copy(*operands)
    assert result.findings == ()
    return out


def by_model(tensor_map, coords, offset, halo):
    copy, tensor = Copy(tensor_map, 128, coords, (offset,), halo=halo), counting(tensor_map)
    words = np.zeros(SHARED_BYTES // 4, "u4")
    for address in range(128, 128 + copy.shared_bytes, 16):
        if (chunk := copy.chunk_at(address)) and chunk.inside:
            pixel = tensor[copy.row_position(chunk.row)[::-1]]
            words[address // 4 :][:4] = pixel[coords[0] + chunk.column :][:4]
    return words


WAYS = pytest.mark.parametrize("way", [by_library, by_kernel, by_model])


@WAYS
def test_a_load_gives_what_a_gpu_recorded(way):
    expected = np.zeros(SHARED_BYTES // 4, "u4")
    for address, first in RECORDED_ROWS.items():
        expected[address // 4 :][:4] = first + np.arange(4)
        expected[(address ^ 16) // 4 :][:4] = first + np.arange(4, 8)
    assert np.array_equal(way(wide_map(**RECORDED), (0, 1, 0, 0), 1, 2), expected)


@WAYS
@pytest.mark.parametrize("seed", range(12))
def test_a_load_gives_numpys_slices(way, seed):
    chance, rank, is_128 = np.random.default_rng(seed), 3 + seed % 3, seed % 4 == 0
    dims = (16, *chance.integers(4, 10, rank - 1).tolist())
    lower, upper, step, offset, halo = chance.integers([-2, -1, 1, 0, 0], [2, 3, 4, 4, 6]).tolist()
    start = int(chance.integers(lower - 2, dims[1] + upper))
    coords, halo = (4, start, *chance.integers(0, 4, rank - 2).tolist()), halo * (not is_128)
    fields = {"lower": [lower], "upper": [upper], "element_strides": (1, step, *[1] * (rank - 2))}
    tensor_map = wide_map("im2col_wide" + "128" * is_128, 21, dims=dims, **fields)
    # Each image's one line of pixels, with zeros around it and in the images past the last.
    lines = counting(tensor_map)[(slice(None), *coords[-2:1:-1])][coords[-1] :, :, 4:12]
    lines = np.pad(lines, [(0, 200), (8, 8), (0, 0)])
    firsts, end = [start, *[lower] * len(lines)], 8 + offset + dims[1] + upper
    runs = [
        line[8 + offset + first : end : step] for line, first in zip(lines, firsts, strict=False)
    ]
    rows = np.concatenate(runs)[: tensor_map.rows + halo]
    addresses = 128 + 128 * np.arange(len(rows))[:, None] + 4 * np.arange(8)
    expected = np.zeros(SHARED_BYTES // 4, "u4")
    expected[(addresses ^ (addresses >> 7 & 7) << 4) // 4] = rows
    assert np.array_equal(way(tensor_map, coords, offset, halo), expected)


def test_many_loads_take_one_offset_each():
    tensor_map, shared = wide_map(**RECORDED), np.zeros(SHARED_BYTES, np.uint8)
    load_many(tensor_map, counting(tensor_map), shared, 128, [(0, 1, 0, 0)], [[1]])
    assert np.array_equal(shared.view("u4"), by_library(tensor_map, (0, 1, 0, 0), 1, 0))


@pytest.mark.parametrize(
    ("start", "offset", "halo", "rule"),
    [(4, 0, 0, "start-pixel"), (0, 32, 0, "offset-range"), (0, 0, 512, "halo-range")],
)
def test_operands_out_of_range_break_a_rule(start, offset, halo, rule):
    operands = wide_map(**RECORDED), (0, start, 0, 0), offset, halo
    with pytest.raises(RuleError) as refusal:
        by_library(*operands)
    assert refusal.value.rule == rule
    (finding,) = run_copy(*operands)[0].findings
    assert (finding.kind, rule in finding.message) == ("tma-fault", True)


def test_a_kernel_must_leave_room_for_the_halo_and_expect_it():
    operands = wide_map(**RECORDED), (0, 1, 0, 0), 0
    assert run_copy(*operands, 300)[0].findings[0].kind == "out-of-bounds"
    assert not run_copy(*operands, 2, expected_rows=13)[0].passed


def test_what_no_source_establishes_is_refused():
    operands = wide_map("im2col_wide128", **RECORDED), (0, 1, 0, 0), 0
    with pytest.raises(RuleError, match="with a halo is not emulated"):
        by_library(*operands, 1)
    with pytest.raises(UnsupportedError, match="with a halo is not emulated"):
        run_copy(*operands, 1)
    with pytest.raises(UnsupportedError, match="with an im2col_wide128 map"):
        run_copy(*operands, 0, mode="im2col::w")


def test_a_wide_map_only_loads_and_only_it_has_a_halo():
    tensor_map, shared = wide_map(dims=(16, 5, 8)), np.zeros(SHARED_BYTES, np.uint8)
    with pytest.raises(RuleError, match="no store"):
        store(tensor_map, counting(tensor_map), shared, 0, (0, 0, 0))
    with pytest.raises(RuleError, match="only a wide im2col load takes a halo"):
        by_library(replace(tensor_map, mode="im2col"), (0, 0, 0), 0, 0)


def test_the_emulators_bytes_are_not_taken_for_a_drivers():
    tensor_map = wide_map(**RECORDED | {"lower": [-300]})
    raw = encode(tensor_map, for_emulator=True)
    assert TensorMap.from_dict(decode(raw, for_emulator=True)) == tensor_map
    with pytest.raises(TensorMapError, match="no known"):
        TensorMap.decode(raw)
