"""Kernels that run a few instructions on given registers and shared memory, and their operands."""

import tempfile
from pathlib import Path

import ml_dtypes
import numpy as np

from gputool_core.emulator import run_kernel
from gputool_core.stage.matrix_descriptor import MatrixDescriptor, byte_address
from support.toolkit import run_tool

FLOATS = {
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "tf32": np.float32,
    "f32": np.float32,
    "f64": np.float64,
    "e4m3": ml_dtypes.float8_e4m3fn,
    "ue4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
    "e3m2": ml_dtypes.float6_e3m2fn,
    "e2m3": ml_dtypes.float6_e2m3fn,
    "e2m1": ml_dtypes.float4_e2m1fn,
    "ue8m0": ml_dtypes.float8_e8m0fnu,
}
SWIZZLE_BYTES = {"32B": 32, "64B": 64, "128B": 128, "128B_atom32": 128}
SHARED_BYTES = 1 << 15


def bits_of(name):
    return ml_dtypes.finfo(FLOATS[name]).bits if name in FLOATS else int(name[1:])


def random_values(chance, name, shape):
    """Floats are few and small enough that every type holds them, and every sum of them."""
    if name in FLOATS:
        return chance.choice([0, 0.5, 1, 1.5, 2, 3], shape) * chance.choice([-1, 1], shape)
    bits = min(bits_of(name), 16)
    return chance.integers(0, 1 << bits, shape) - (name[0] == "s") * (1 << bits - 1)


def encode(values, name):
    """Each value's bits, as a uint64."""
    if name not in FLOATS:
        return (np.asarray(values, np.int64) % (1 << bits_of(name))).astype(np.uint64)
    typed = np.asarray(values, np.float64).astype(FLOATS[name])
    return typed.view(f"u{typed.itemsize}").astype(np.uint64)


def pack(codes, bits):
    """Joins the last axis into words, with the first element lowest."""
    return (codes << np.arange(codes.shape[-1], dtype=np.uint64) * np.uint64(bits)).sum(axis=-1)


def slot_bits(name, is_packed=False):
    """In a register, a narrow float takes a byte unless the MMA's kind packs it."""
    return max(bits_of(name), 8) if name in FLOATS and not is_packed else bits_of(name)


def per_register(name, is_packed=False):
    return max(32 // slot_bits(name, is_packed), 1)


def registers(matrix, name, layout, is_packed=False):
    """Indexed [register, lane]. In a byte of its own, a 4-bit float lies in bits 2 to 5."""
    shift = np.uint64(2 * (name == "e2m1" and not is_packed))
    return pack(encode(matrix, name)[layout] << shift, slot_bits(name, is_packed))


def sparse_matrix(chance, stored, element_bits, codes=(4, 8, 9, 12, 13, 14)):
    """Spreads each row of `stored` at random. Returns that matrix, and the metadata's codes."""
    rows, count = stored.shape
    if element_bits == 32:  # One of every two.
        places = chance.integers(0, 2, (rows, count, 1))
        metadata, units = np.where(places[..., 0], 0b1110, 0b0100), stored.reshape(rows, -1, 1, 1)
    else:  # Two of every four values, or of every four pairs.
        units = stored.reshape(rows, -1, 2, 2 if element_bits == 4 else 1)
        metadata = chance.choice(codes, units.shape[:2])
        places = np.stack([metadata % 4, metadata // 4], axis=-1)
    whole = np.zeros_like(np.concatenate([units, units], axis=2))
    np.put_along_axis(whole, places[..., None], units, axis=2)
    return whole.reshape(rows, -1), metadata.astype(np.uint64)


def scale_lanes(count, thread):
    """The lane with the factors of each of A's 16 rows, or of B's 8 columns, in an `mma`."""
    index = np.arange(count)
    return 4 * (index % 8) + index // 8 + thread * count // 8


def vector(prefix, first, count):
    return "{" + ", ".join(f"%{prefix}{first + index}" for index in range(count)) + "}"


def place_operand(image, start, values, name, *, swizzle, is_mn_major, k_bytes=32, tcgen05=False):
    """Writes a matrix, indexed [M or N, K], into an image of shared memory.

    Returns its descriptor, whose start counts from the image's. CuTe judges `byte_address`.
    """
    k, bits = values.shape[1], bits_of(name)
    groups = max(k // (4 if swizzle == "128B_atom32" else 8), 1)
    if swizzle == "none":
        leading, stride = 128, 128 * groups if is_mn_major else 8 * k_bytes
    else:
        stride = SWIZZLE_BYTES[swizzle] * (4 if swizzle == "128B_atom32" else 8)
        leading = stride * groups if is_mn_major else 16
    descriptor = MatrixDescriptor(start, leading, stride, swizzle).encode(tcgen05=tcgen05)
    codes = encode(values.T if is_mn_major else values, name)
    # Every 16 bytes hold the same number of elements, and then padding if they are narrow.
    per_chunk = 16 * k // k_bytes
    flat = (codes[..., None] >> np.arange(bits, dtype=np.uint64) & np.uint64(1)).astype(np.uint8)
    chunks = np.packbits(flat.reshape(len(codes), -1, per_chunk * bits), -1, bitorder="little")
    for row, chunk in np.ndindex(chunks.shape[:2]):
        address = byte_address(descriptor, is_mn_major, row, 16 * chunk)
        image[address : address + chunks.shape[2]] = chunks[row, chunk]
    return descriptor


def describe(register, descriptor):
    """PTX that makes such a descriptor absolute."""
    return f"shr.u32 %t, %base, 4; cvt.u64.u32 {register}, %t;" + (
        f"add.u64 {register}, {register}, {descriptor:#x};"
    )


def _kernel(body, target, blocks, threads, inputs, outputs, bits):
    loads = [f"ld.global.b{bits} %x{n}, [%in+{8 * threads * n}];" for n in range(inputs)]
    stores = [f"st.global.b{bits} [%out+{8 * threads * n}], %y{n};" for n in range(outputs)]
    sync = "barrier.cluster.arrive; barrier.cluster.wait;" if blocks > 1 else "bar.sync 0;"
    fence = "fence.proxy.async;" if target[3:].rstrip("a") in ("90", "100") else ""
    return f""".version 8.8
.target {target}
.address_size 64
.extern .shared .align 1024 .b8 image[];
.visible .entry probe(.param .u64 inputs, .param .u64 outputs, .param .u64 images)
{f".reqnctapercluster {blocks}" * (blocks > 1)} {{
.reg .b{bits} %x<{inputs + 1}>, %y<{outputs + 1}>;
.reg .b32 %thread, %block, %base, %t, %r<8>;
.reg .b64 %in, %out, %image, %d<4>;
.reg .pred %p, %leads;
mov.u32 %thread, %tid.x; mov.u32 %block, %ctaid.x; mov.u32 %base, image;
ld.param.u64 %in, [inputs]; ld.param.u64 %out, [outputs]; ld.param.u64 %image, [images];
mad.lo.u32 %t, %block, {inputs * threads}, %thread; mad.wide.u32 %in, %t, 8, %in;
mad.lo.u32 %t, %block, {outputs * threads}, %thread; mad.wide.u32 %out, %t, 8, %out;
mad.wide.u32 %image, %block, {SHARED_BYTES}, %image;
setp.eq.u32 %leads, %thread, 0;
shl.b32 %r0, %thread, 3;
FILL: mad.wide.u32 %d0, %r0, 1, %image; ld.global.b64 %d1, [%d0];
add.u32 %t, %base, %r0; st.shared.b64 [%t], %d1;
add.u32 %r0, %r0, {8 * threads}; setp.lt.u32 %p, %r0, {SHARED_BYTES}; @%p bra FILL;
{fence} {sync}
{" ".join(loads)}
{body}
{" ".join(stores)}
{sync}
shl.b32 %r0, %thread, 3;
SAVE: add.u32 %t, %base, %r0; ld.shared.b64 %d1, [%t];
mad.wide.u32 %d0, %r0, 1, %image; st.global.b64 [%d0], %d1;
add.u32 %r0, %r0, {8 * threads}; setp.lt.u32 %p, %r0, {SHARED_BYTES}; @%p bra SAVE;
ret;
}}
"""


def new_images(blocks=1):
    return np.zeros((blocks, SHARED_BYTES), np.uint8)


class Probe:
    """Runs `body`, which ptxas must accept, between loads of %x0... and stores of %y0....

    `inputs` is indexed [block, register, thread], and so is the attribute `outputs`. Each block's
    shared memory, at %base, starts as its row of `images`, and is written back there.
    """

    def __init__(self, body, target, inputs, outputs, images=None, *, bits=32, **options):
        blocks, count, threads = np.shape(inputs)
        self.ptx = _kernel(body, target, blocks, threads, count, outputs, bits)
        with tempfile.TemporaryDirectory() as folder:
            (source := Path(folder, "probe.ptx")).write_text(self.ptx)
            run_tool("ptxas", "-O0", f"-arch={target}", source, "-o", Path(folder, "probe.cubin"))
        self.outputs = np.zeros((blocks, outputs, threads), np.uint64)
        images = new_images(blocks) if images is None else images
        self.result = run_kernel(
            self.ptx,
            grid=blocks,
            block=threads,
            dynamic_smem=SHARED_BYTES,
            args=[np.ascontiguousarray(inputs, np.uint64), self.outputs, images],
            **options,
        )

    def clean_outputs(self):
        assert [str(finding) for finding in self.result.findings] == []
        return self.outputs

    def line_of(self, text):
        return next(n for n, line in enumerate(self.ptx.splitlines(), 1) if text in line)


# What follows is for tcgen05. Cells are (lane, column); CuTe judges both functions.


def matrix_cells(groups, rows, columns):
    """Where each element of one block's rows of an accumulator lies.

    With fewer than 128 rows, two or four `groups` of lanes may share out the columns.
    """
    m, n = np.indices((rows, columns))
    if rows == 128:
        return m, n
    part = columns // groups
    return (m + rows * (n // part), n % part) if groups > 1 else (m % 16 + m // 16 * 32, n)


def metadata_cells(element_bits):
    """The lane and the nibble, counted along the lane, of each code of 128 sparse rows."""
    row, code = np.indices((128, 8 if element_bits >= 16 else 16))
    if element_bits < 16:
        return row, code
    return row // 16 * 16 + row % 8 + 8 * (code // 4), code % 4 + 4 * (row // 8 % 2)


def scale_cells(count, is_split=False):
    """Where each row's word of scale factors lies, indexed [copy, row]."""
    copy, row = np.indices((2 if is_split else 4, count))
    half, row = np.divmod(row, count // 2 if is_split else count)
    return row % 32 + 32 * copy + 64 * half, row // 32


def tensor_memory_probe(body, cells, images=None, *, commits=True, **options):
    """Runs `body` in 128 threads on tensor memory at %columns, and loads that back.

    `cells` is what it holds at first, indexed [block, column, lane]. With `commits`, one thread of
    the cluster runs the body, and all wait for its tcgen05.commit.
    """
    blocks, count, _ = np.shape(cells)
    group, size = f"cta_group::{blocks}", max(32, 1 << (count - 1).bit_length())
    barrier = "barrier.cluster.arrive; barrier.cluster.wait;" if blocks > 1 else "bar.sync 0;"
    sync = f"tcgen05.fence::before_thread_sync; {barrier} tcgen05.fence::after_thread_sync;"
    stores, loads = (
        " ".join(form.format(column, vector(name, column, 8)) for column in range(0, count, 8))
        for name, form in [
            ("x", "tcgen05.st.sync.aligned.32x32b.x8.b32 [%own+{0}], {1};"),
            ("y", "tcgen05.ld.sync.aligned.32x32b.x8.b32 {1}, [%own+{0}];"),
        ]
    )
    if commits:
        body = f"""or.b32 %t, %thread, %block; setp.ne.u32 %p, %t, 0; @%p bra WAIT;
{body}
mov.b16 %mask, {(1 << blocks) - 1};
tcgen05.commit.{group}.mbarrier::arrive::one.shared::cluster.multicast::cluster.b64 [done], %mask;
WAIT: mbarrier.try_wait.parity.shared.b64 %p, [done], 0; @!%p bra WAIT;"""
    whole = f""".shared .align 8 .b64 done; .shared .align 4 .b32 slot;
.reg .b32 %columns, %own; .reg .b16 %mask; .reg .pred %first;
setp.lt.u32 %first, %thread, 32;
@%leads mbarrier.init.shared.b64 [done], 1;
@%first tcgen05.alloc.{group}.sync.aligned.shared::cta.b32 [slot], {size};
{sync}
ld.shared.b32 %columns, [slot]; and.b32 %t, %thread, 96; mad.lo.u32 %own, %t, 65536, %columns;
{stores} tcgen05.wait::st.sync.aligned;
{sync}
{body}
{loads} tcgen05.wait::ld.sync.aligned;
{sync}
@%first tcgen05.dealloc.{group}.sync.aligned.b32 %columns, {size};"""
    for old, new in options.pop("edits", {}).items():
        assert old in whole
        whole = whole.replace(old, new, 1)
    return Probe(whole, "sm_100a", cells, count, images, **options)
