"""Compiles Triton kernels to PTX, with no GPU.  Usage: triton_kernels.py FOLDER PTXAS"""

import os
import sys
from pathlib import Path

os.environ["TRITON_DISABLE_LINE_INFO"] = "1"
os.environ["TRITON_DEFAULT_FP_FUSION"] = "1"
# Triton writes the PTX version of the ptxas that it finds.
os.environ["TRITON_PTXAS_PATH"] = os.environ["TRITON_PTXAS_BLACKWELL_PATH"] = sys.argv[2]

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource


@triton.jit
def scaled_add(x, y, out, n, B: tl.constexpr):
    i = tl.program_id(0) * B + tl.arange(0, B)
    tl.store(out + i, 2 * tl.load(x + i, i < n) + tl.load(y + i, i < n), i < n)


@triton.jit
def noisy_gate(x, y, out, n, B: tl.constexpr):
    i = tl.program_id(0) * B + tl.arange(0, B)
    v = tl.load(x + i, i < n).to(tl.float32)
    v = v * tl.sigmoid(v) * tl.load(y + i, i < n)
    tl.store(out + i, tl.where(tl.rand(n, i) > 0.1, v, 0.0), i < n)


@triton.jit
def row_softmax(x, y, out, n, B: tl.constexpr):
    i = tl.arange(0, B)
    row = tl.program_id(0) * n
    v = tl.load(x + row + i, i < n, other=-1e30).to(tl.float32)
    e = tl.exp(v - tl.max(v))
    tl.store(out + row + i, e / tl.sum(e), i < n)


@triton.jit
def rms_norm(x, y, out, n, B: tl.constexpr):
    row = tl.program_id(0) * n
    acc = tl.zeros([B], tl.float32)
    for k in range(0, n, B):
        i = k + tl.arange(0, B)
        v = tl.load(x + row + i, i < n, other=0.0).to(tl.float32)
        acc += v * v
    scale = tl.rsqrt(tl.sum(acc) / n + 1e-6)
    for k in range(0, n, B):
        i = k + tl.arange(0, B)
        tl.store(out + row + i, tl.load(x + row + i, i < n) * scale * tl.load(y + i, i < n), i < n)


@triton.jit
def prefix_sum(x, y, out, n, B: tl.constexpr):
    i = tl.program_id(0) * B + tl.arange(0, B)
    tl.store(out + i, tl.cumsum(tl.load(x + i, i < n, other=0.0), 0), i < n)


@triton.jit
def flip_tile(x, y, out, n, B: tl.constexpr):
    r = tl.program_id(0) * B + tl.arange(0, B)[:, None]
    c = tl.program_id(1) * B + tl.arange(0, B)[None, :]
    tl.store(out + c * n + r, tl.load(x + r * n + c))


@triton.jit
def tile_matmul(x, y, out, n, B: tl.constexpr):
    r = tl.program_id(0) * B + tl.arange(0, B)[:, None]
    c = tl.program_id(1) * B + tl.arange(0, B)[None, :]
    acc = tl.zeros([B, B], tl.float32)
    for k0 in range(0, n, 32):
        k = k0 + tl.arange(0, 32)
        acc += tl.dot(tl.load(x + r * n + k[None, :]), tl.load(y + k[:, None] * n + c))
    tl.store(out + r * n + c, acc)


@triton.jit
def attend(x, y, out, n, B: tl.constexpr):
    d = tl.arange(0, 64)[None, :]
    r = tl.program_id(0) * B + tl.arange(0, B)[:, None]
    q = tl.load(x + r * 64 + d)
    top = tl.full([B], -1e30, tl.float32)
    total = tl.zeros([B], tl.float32)
    acc = tl.zeros([B, 64], tl.float32)
    for k0 in range(0, n, 64):
        kv = y + (k0 + tl.arange(0, 64)[:, None]) * 128 + d
        s = tl.dot(q, tl.trans(tl.load(kv)))
        new = tl.maximum(top, tl.max(s, 1))
        p = tl.exp2(s - new[:, None])
        fade = tl.exp2(top - new)
        total = total * fade + tl.sum(p, 1)
        acc = acc * fade[:, None] + tl.dot(p.to(q.dtype), tl.load(kv + 64))
        top = new
    tl.store(out + r * 64 + d, acc / total[:, None])


@triton.jit
def norm_gradient(x, y, out, n, B: tl.constexpr):
    i = tl.program_id(0) * n + tl.arange(0, B)
    inside = tl.arange(0, B) < n
    v, g = tl.load(x + i, inside).to(tl.float32), tl.load(y + i, inside).to(tl.float32)
    v -= tl.sum(v) / n
    scale = tl.rsqrt(tl.sum(v * v) / n)
    tl.store(out + i, (g - tl.sum(g) / n - v * scale * tl.sum(g * v) / n) * scale, inside)


@triton.jit
def cross_entropy(x, y, out, n, B: tl.constexpr):
    top, total = tl.full([B], -1e30, tl.float32), tl.zeros([B], tl.float32)
    for k in range(0, n, B):
        i = k + tl.arange(0, B)
        v = tl.load(x + tl.program_id(0) * n + i, i < n, other=-1e4).to(tl.float32)
        new = tl.maximum(top, v)
        total, top = total * tl.exp(top - new) + tl.exp(v - new), new
    tl.store(out + tl.program_id(0), tl.log(tl.sum(total * tl.exp(top - tl.max(top)))))


@triton.jit
def rotate_pairs(x, y, out, n, B: tl.constexpr):
    i = (tl.program_id(0) * B + tl.arange(0, B)[:, None]) * n + tl.arange(0, 32)[None, :]
    angle = tl.load(y + i % n).to(tl.float32)
    a, b = tl.load(x + i), tl.load(x + i + 32)
    tl.store(out + i, a * tl.cos(angle) - b * tl.sin(angle))
    tl.store(out + i + 32, a * tl.sin(angle) + b * tl.cos(angle))


@triton.jit
def gather_rows(x, y, out, n, B: tl.constexpr):
    r = tl.program_id(0) * B + tl.arange(0, B)[:, None]
    c = tl.arange(0, 64)[None, :]
    rows = tl.load(y + r, r < n).to(tl.int32)
    tl.atomic_add(out + r * 64 + c, tl.load(x + rows * 64 + c, r < n), r < n)


@triton.jit
def gated_matmul(x, y, out, n, B: tl.constexpr):
    r = tl.program_id(0) * B + tl.arange(0, B)[:, None]
    c = tl.program_id(1) * 64 + tl.arange(0, 64)[None, :]
    up, gate = tl.zeros([B, 64], tl.float32), tl.zeros([B, 64], tl.float32)
    for k0 in range(0, n, 32):
        k = k0 + tl.arange(0, 32)
        a = tl.load(x + r * n + k[None, :], r < n, other=0.0)
        up += tl.dot(a, tl.load(y + k[:, None] * n + c, c < n, other=0.0))
        gate += tl.dot(a, tl.load(y + (n + k[:, None]) * n + c, c < n, other=0.0))
    tl.store(out + r * n + c, up * gate * tl.sigmoid(gate), (r < n) & (c < n))


@triton.jit
def sort_row(x, y, out, n, B: tl.constexpr):
    i = tl.program_id(0) * B + tl.arange(0, B)
    tl.store(out + i, tl.sort(tl.load(x + i)))


# For each kernel: its element type, B and warps.
CONFIGS = {
    scaled_add: [("fp32", 1024, 4), ("fp16", 8192, 4)],
    noisy_gate: [("bf16", 1024, 4), ("fp32", 2048, 4)],
    row_softmax: [("fp32", 1024, 4), ("fp16", 8192, 8), ("fp32", 8192, 4)],
    rms_norm: [("fp16", 1024, 4), ("fp32", 4096, 4)],
    prefix_sum: [("fp32", 2048, 8)],
    flip_tile: [("fp32", 64, 4)],
    tile_matmul: [
        *(("fp16", 32, 2), ("fp16", 64, 4), ("fp16", 128, 4)),
        *(("bf16", 128, 8), ("fp32", 64, 4)),
    ],
    attend: [("fp16", 64, 4), ("fp16", 128, 8), ("bf16", 128, 4)],
    norm_gradient: [("fp16", 1024, 4), ("fp32", 4096, 4), ("bf16", 8192, 8)],
    cross_entropy: [("fp32", 1024, 8), ("fp16", 4096, 4)],
    rotate_pairs: [("fp32", 8, 4), ("fp16", 32, 4)],
    gather_rows: [("fp32", 16, 4), ("fp32", 64, 4)],
    gated_matmul: [("fp16", 32, 4), ("fp16", 64, 4), ("bf16", 128, 8)],
    sort_row: [("fp32", 512, 4), ("fp32", 2048, 4)],
}


def main(folder):
    aligned = {(place,): [["tt.divisibility", 16]] for place in range(4)}
    for kernel, configs in CONFIGS.items():
        for dtype, size, warps in configs:
            types = dict.fromkeys(("x", "y", "out"), f"*{dtype}") | {"n": "i32", "B": "constexpr"}
            for number in (80, 90, 100):
                made = triton.compile(
                    ASTSource(kernel, types, {"B": size}, aligned),
                    target=GPUTarget("cuda", number, 32),
                    options={"num_warps": warps},
                )
                name = f"triton_{kernel.__name__}.{dtype}_{size}_{warps}.sm_{number}.ptx"
                (folder / name).write_text(made.asm["ptx"])


if __name__ == "__main__":
    main(Path(sys.argv[1]))
