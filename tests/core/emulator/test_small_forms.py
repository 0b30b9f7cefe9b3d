"""Special registers and rare forms of loads, stores and collectives, by PTX ISA 9.1."""

import numpy as np
import pytest

from gputool_core.emulator import EmulatedDevice

START = list(range(100, 164))


def run(body, *, block=1, target="sm_100a", dynamic_smem=0):
    """The kernel's `x` points to 64 words. Return the findings' kinds, and those words."""
    ptx = f""".version 8.8\n.target {target}\n.address_size 64
    .entry other() {{ ret; }}
    .entry k(.param .u64 p) {{ .reg .b64 x, y; .reg .b32 a, b, c, d; .reg .b16 h; .reg .pred q;
    .shared .align 16 .b32 s[8]; ld.param.u64 x, [p]; {body} }}"""
    device = EmulatedDevice("B200")
    device.write(words := device.allocate(256), np.uint32(START))
    shape = {"grid": 1, "block": block, "dynamic_smem": dynamic_smem}
    result = device.launch(device.load(ptx), "k", **shape, args=[words])
    return [f.kind for f in result.findings], device.read(words).view(np.uint32).tolist()


def stored(*values):
    return [], [*values, *START[len(values) :]]


def test_a_special_register_can_be_read_as_a_vector():
    body = "mov.v4.u32 {a, b, c, d}, %ntid; st.v4.u32 [x], {a, b, c, d};"
    assert run(body, block=(3, 2, 5)) == stored(3, 2, 5, 0)


def test_the_aggregate_of_shared_memory_has_the_reserved_kibibyte():
    body = "mov.u32 a, %total_smem_size; mov.u32 b, %aggr_smem_size; st.v2.u32 [x], {a, b};"
    assert run(body, dynamic_smem=1000) == stored(1024, 2048)


def test_a_clock_has_two_halves():
    body = "mov.u32 a, %clock_hi; mov.u32 b, %clock; min.u32 b, b, 1; st.v2.u32 [x], {a, b};"
    assert run(body) == stored(0, 1)


def test_kernels_have_addresses_of_their_own():
    kinds, words = run("mov.u64 y, k; st.u64 [x], y; mov.u64 y, other; st.u64 [x+8], y;")
    assert (kinds, len({0, *np.uint32(words[:4]).view(np.uint64).tolist()})) == ([], 3)


def test_a_sink_in_a_vector_store_leaves_its_element():
    body = "mov.u32 a, 7; st.global.v8.b32 [x], {a, _, a, a, _, _, _, a};"
    assert run(body) == stored(7, 101, 7, 7, 104, 105, 106, 7)


@pytest.mark.parametrize(
    ("kind", "one", "two"), [("f16", 0x3C00, 0x4000), ("bf16", 0x3F80, 0x4000)]
)
def test_fma_gives_0_for_the_nan_that_fills_a_box(kind, one, two):
    body = f"""mov.b32 a, {0x7FF7 << 16 | one}; mov.b32 b, {one * 0x10001};
    fma.rn.oob.{kind}x2 c, a, b, b; fma.rn.oob.{kind}x2 a, b, a, b; st.v2.u32 [x], {{a, c}};
    mov.b16 h, 0x7FFF; fma.rn.oob.{kind} h, h, h, h; cvt.u32.u16 a, h; st.u32 [x+8], a;"""
    assert run(body) == stored(two, two, 0x7FFF)


def test_a_bulk_store_zeroes_its_range_and_no_more():
    body = (
        "st.bulk.shared::cta [s], 16, 0; ld.shared.u32 a, [s+{}]; add.u32 a, a, 5; st.u32 [x], a;"
    )
    assert run(body.format(12)) == stored(5)
    assert run(body.format(16))[0] == ["uninitialized"]
    assert run("st.bulk.shared::cta [s], 40, 0;")[0] == ["out-of-bounds"]
    assert run(body.format(12), block=64)[0] == ["race"]


def test_discarded_bytes_are_unwritten():
    body = (
        "discard.global.L2 [x+128], 128; ld.u32 a, [x+{}].unified; add.u32 a, a, 1; st.u32 [x], a;"
    )
    assert run(body.format(124)) == stored(132)
    assert run(body.format(128))[0] == ["uninitialized"]


def test_a_masked_copy_writes_only_its_bytes():
    body = """st.shared.v4.u32 [s], {1, 2, 3, 4}; st.shared.v4.u32 [s+16], {5, 6, 7, 8};
    fence.proxy.async; mov.b16 h, 0xF00F;
    cp.async.bulk.global.shared::cta.bulk_group.cp_mask [x], [s], 32, h; st.u32 [x+4], 9;
    cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"""
    assert run(body) == stored(1, 9, 102, 4, 5, 105, 106, 8)


def test_asynchronous_stores_reach_global_memory():
    body = "st.async.release.gpu.global.u32 [x], 5; red.async.release.gpu.global.add.u32 [x+4], 5;"
    assert run(body) == stored(5, 106)


def test_old_collectives_are_for_the_lanes_that_run_them():
    body = """mov.u32 a, %laneid; setp.gt.u32 q, a, 3; @q bra END; setp.ne.u32 q, a, 1;
    vote.ballot.b32 b, q; shfl.bfly.b32 c, a, 1, 31; mad.wide.u32 y, a, 8, x; st.v2.u32 [y], {b, c};
    END: ret;"""
    assert run(body, block=32, target="sm_60") == stored(13, 1, 13, 0, 13, 3, 13, 2)
