"""Launches of `kernels/classic.cu`, each beside a plain numba loop that does the same work."""

import numba
import numpy as np

N, SIDE = 1 << 20, 256


@numba.njit
def triple_loop(a, b, c):
    for i in range(SIDE):
        for j in range(SIDE):
            total = np.float32(0)
            for k in range(SIDE):
                total += a[i, k] * b[k, j]
            c[i, j] = total


@numba.njit
def saxpy(n, a, x, y):
    for i in range(n):
        y[i] = np.float32(a) * x[i] + y[i]


@numba.njit
def sgemm(n, a, b, c):
    c[:] = 0
    for i in range(n):
        for k in range(n):
            for j in range(n):
                c[i, j] += a[i, k] * b[k, j]


@numba.njit(fastmath=True)
def reduce(n, x, sums):
    for block in range(n // 256):
        sums[block] = x[256 * block : 256 * block + 256].sum()


@numba.njit
def transpose(n, given, out):
    for row in range(n):
        for column in range(n):
            out[column, row] = given[row, column]


@numba.njit
def histogram(n, x, bins):
    for i in range(n):
        bins[x[i]] += 1


@numba.njit
def scatter(n, places, out):
    for i in range(n):
        out[places[i]] = i


@numba.njit
def one_thread(x):
    x[0] += 1


def launches(n=N):
    """By the plain loop, whose name is the kernel's. Whole numbers keep sums exact."""
    random = np.random.default_rng(0)

    def small(*shape):
        return random.integers(-3, 4, shape).astype(np.float32)

    def over_elements(*args):
        return {"grid": n // 256, "block": 256, "args": [n, *args]}

    return {
        saxpy: over_elements(2.0, *small(2, n)),
        sgemm: {"grid": (16, 16), "block": (16, 16), "args": [SIDE, *small(3, SIDE, SIDE)]},
        reduce: over_elements(small(n), small(n // 256)),
        transpose: {"grid": (32, 128), "block": (32, 8), "args": [1024, *small(2, 1024, 1024)]},
        histogram: over_elements(random.integers(0, 256, n, np.uint8), np.zeros(256, np.int32)),
        scatter: over_elements(random.permutation(n).astype(np.int32), np.zeros(n, np.uint8)),
        one_thread: {"grid": 1, "block": 1, "args": [np.zeros(1, np.int32)]},
    }
