"""Reductions into global memory and into a peer's shared memory, against NumPy."""

import numpy as np
import pytest

from support.tensor_cores import FLOATS, Probe, new_images

SIZE = 256
OPERATIONS = {
    "add": np.add,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "inc": lambda old, new: np.where(old >= new, 0, old + 1),
    "dec": lambda old, new: np.where((old == 0) | (old > new), new, old - 1),
}


def operands(name):
    dtype = np.dtype(FLOATS.get(name) or f"{'i' if name[0] == 's' else 'u'}{int(name[1:]) // 8}")
    values = np.random.default_rng(0).integers(-9, 9, (2, SIZE // dtype.itemsize))
    return (values / 7 if name in FLOATS else values).astype(dtype)


@pytest.mark.parametrize(
    "form",
    [
        *("add.noftz.f16", "add.noftz.bf16", "add.f32", "add.f64", "add.u64", "min.s32"),
        *("max.u32", "max.bf16", "min.s64", "inc.u32", "dec.u32", "and.b64", "xor.b32"),
    ],
)
def test_a_bulk_reduction_into_global_memory(form):
    old, new = operands(form.split(".")[-1])
    images = new_images()
    images[0, : 2 * SIZE] = np.concatenate([old, new]).view(np.uint8)
    # The probe's image in global memory is the target, and is then loaded over the shared one.
    body = f"""@%leads cp.reduce.async.bulk.global.shared::cta.bulk_group.{form}
            [%image], [%base+{SIZE}], {SIZE};
        cp.async.bulk.commit_group; cp.async.bulk.wait_group 0; bar.sync 0;
        mad.wide.u32 %d0, %thread, 8, %image; ld.global.b64 %y0, [%d0];"""
    got = Probe(body, "sm_90", np.zeros((1, 0, 32)), 1, images, bits=64).clean_outputs()
    assert np.array_equal(got.ravel().view(old.dtype), OPERATIONS[form.split(".")[0]](old, new))


@pytest.mark.parametrize("form", ["add.s32", "min.u32", "or.b32"])
@pytest.mark.parametrize("is_bulk", [False, True])
def test_a_reduction_into_a_peer_completes_on_its_mbarrier(form, is_bulk):
    old, new = operands(form.split(".")[-1])
    images = new_images(2)
    images[:, :SIZE], images[:, SIZE : 2 * SIZE] = old.view(np.uint8), new.view(np.uint8)
    done = f"mbarrier::complete_tx::bytes.{form}"
    reduction = (
        f"@%leads cp.reduce.async.bulk.shared::cluster.shared::cta.{done} "
        f"[%r1], [%base+{SIZE}], {SIZE}, [%r2];"
        if is_bulk
        else "mad.lo.u32 %r1, %thread, 4, %r1; "
        f"red.async.relaxed.cluster.shared::cluster.{done} [%r1], %x0, [%r2];"
    )
    body = f""".shared .align 8 .b64 full;
        @%leads mbarrier.init.shared.b64 [full], 1;
        @%leads mbarrier.arrive.expect_tx.shared.b64 _, [full], {SIZE};
        fence.proxy.async; barrier.cluster.arrive; barrier.cluster.wait;
        xor.b32 %t, %block, 1; mapa.shared::cluster.u32 %r1, %base, %t;
        mov.u32 %r2, full; mapa.shared::cluster.u32 %r2, %r2, %t;
        {reduction}
        WAIT: mbarrier.try_wait.parity.shared.b64 %p, [full], 0; @!%p bra WAIT;"""
    Probe(body, "sm_90", [[new.view(np.uint32)]] * 2, 0, images).clean_outputs()
    expected = OPERATIONS[form.split(".")[0]](old, new)
    assert np.array_equal(images[:, :SIZE].view(old.dtype), [expected] * 2)
