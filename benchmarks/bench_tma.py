"""The TMA emulator against np.copyto and NumPy: fp16, 128 x 64 boxes, 128B swizzle, one core.

Each time is the best of interleaved rounds, in thread CPU time. The targets are set for whole
outputs in arrays that start on a page; the other set-ups are held to them as well.
"""

import os
import subprocess
import sys
import tempfile
import time
import tracemalloc

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from gputool_core.convolution import ConvolutionParams
from gputool_core.swizzle import Swizzle
from gputool_core.tensormap import TensorMap
from gputool_core.tma import load, load_many
from harness import Report

ROWS, COLUMNS = 128, 64
TILE_BYTES = ROWS * COLUMNS * 2
CHUNK = np.dtype((np.void, 16))
ROUNDS = 61
IM2COL_TARGETS = {"np.copyto": (0.9, 2.0), "swizzled np.take": (2, 4.0)}  # Required, and the aim.
FIRST_LOAD = """
import numpy as np
from gputool_core.tensormap import TensorMap
from gputool_core.tma import load
matrix = np.zeros((128, 64), np.float16)
load(TensorMap.for_array(matrix, (128, 64), "128B"), matrix, np.zeros(16384, np.uint8), 0, (0, 0))
"""


def best_seconds(contenders, rounds):
    best = dict.fromkeys(contenders, float("inf"))
    for _ in range(rounds):
        for name, call in contenders.items():
            start = time.thread_time()
            call()
            best[name] = min(best[name], time.thread_time() - start)
    return best


def buffer(size, misalignment):
    """Random bytes that start this far past a page boundary."""
    raw = np.random.default_rng(size).integers(0, 256, size + 8192, np.uint8)
    return raw[-raw.ctypes.data % 4096 + misalignment :][:size]


def copy_of(size, misalignment):
    source, target = buffer(size, misalignment), buffer(size, misalignment)
    return lambda: np.copyto(target, source)


def tiled(misalignment):
    matrix = buffer(8 << 20, misalignment).view(np.float16).reshape(2048, 2048)
    tensor_map = TensorMap.for_array(matrix, (ROWS, COLUMNS), "128B")
    coords = np.array([(x, y) for y in range(0, 2048, ROWS) for x in range(0, 2048, COLUMNS)])
    addresses = np.arange(len(coords)) * TILE_BYTES
    shared = buffer(matrix.nbytes, misalignment)
    return {
        "emulator": lambda: load_many(tensor_map, matrix, shared, addresses, coords),
        "copyto": copy_of(shared.size, misalignment),
    }


def im2col(misalignment, buffers=None):
    """Every tile of a 3 x 3 convolution: into a buffer of its own, or in turn into a few."""
    batch, side = 8, 56
    images = buffer(batch * side * side * COLUMNS * 2, misalignment).view(np.float16)
    images = images.reshape(batch, side, side, COLUMNS)
    params = ConvolutionParams((3, 3), padding=1)
    tensor_map = TensorMap.for_convolution(
        images, params, channels=COLUMNS, pixels=ROWS, swizzle="128B"
    )
    n, h, w = np.unravel_index(np.arange(batch * side * side), (batch, side, side))
    taps = np.array([(s, r) for r in range(3) for s in range(3)])
    coords = np.stack([0 * n, w - 1, h - 1, n], axis=1)[::ROWS].repeat(len(taps), axis=0)
    offsets = np.tile(taps, (len(coords) // len(taps), 1))
    buffers = buffers or len(coords)
    addresses = np.arange(len(coords)) % buffers * TILE_BYTES
    shared, taken, prebuilt = (buffer(buffers * TILE_BYTES, misalignment) for _ in range(3))

    # NumPy's best is `take` of 16-byte items from a padded image. "clip" spares it a buffer.
    padded = np.zeros((batch, side + 2, side + 2, COLUMNS), np.float16)
    chunks = padded.reshape(-1).view(CHUNK)
    corners = ((n * (side + 2) + h) * (side + 2) + w).reshape(-1, ROWS, 1) * 8
    swizzled = Swizzle.named("128B").apply(np.arange(ROWS * 8), 16).reshape(ROWS, 8) % 8
    within_window = (taps[:, 1] * (side + 2) + taps[:, 0]).reshape(-1, 1, 1) * 8 + swizzled
    windows = taken.view(CHUNK).reshape(-1, *within_window.shape)
    whole_index = (corners[:, None] + within_window).reshape(-1, windows.size)

    sliding = sliding_window_view(padded, (3, 3), (1, 2)).transpose(0, 1, 2, 4, 5, 3)
    unfolded = buffer(sliding.nbytes, misalignment).view(np.float16).reshape(sliding.shape)

    def with_numpy():
        padded[:, 1:-1, 1:-1] = images
        for tile, corner in enumerate(corners):
            chunks.take(corner + within_window, out=windows[tile % len(windows)], mode="clip")

    def with_prebuilt_index(mode="clip"):
        padded[:, 1:-1, 1:-1] = images
        for index in whole_index:
            chunks.take(index, out=prebuilt.view(CHUNK), mode=mode)

    def with_sliding_window():
        padded[:, 1:-1, 1:-1] = images
        np.copyto(unfolded, sliding)

    def with_emulator():
        load_many(tensor_map, images, shared, addresses, coords, offsets)

    for contender in (with_emulator, with_numpy, with_prebuilt_index):
        contender()
    assert np.array_equal(shared, taken)
    assert np.array_equal(shared, prebuilt)
    contenders = {
        "emulator": with_emulator,
        "np.copyto": copy_of(len(coords) * TILE_BYTES, misalignment),
        "swizzled np.take": with_numpy,
        # None of the rest does the whole job: they are handed every address, or do not swizzle.
        "the same, its index not timed": with_prebuilt_index,
    }
    if buffers == len(coords):
        contenders["that, with take's default mode"] = lambda: with_prebuilt_index("raise")
        contenders["sliding window, no swizzle"] = with_sliding_window
        contenders["memset"] = lambda: unfolded.view(np.uint8).fill(0)
    return contenders


def single_calls(calls=1000):
    matrix = np.ones((1024, 1024), np.float16)
    tensor_map = TensorMap.for_array(matrix, (ROWS, COLUMNS), "128B")
    shared, tile = np.zeros(TILE_BYTES, np.uint8), np.ones(TILE_BYTES, np.uint8)

    def loads():
        for _ in range(calls):
            load(tensor_map, matrix, shared, 0, (64, 128))

    def copies():
        for _ in range(calls):
            np.copyto(shared, tile)

    seconds = best_seconds({"emulator": loads, "copyto": copies}, ROUNDS)
    return {name: total / calls for name, total in seconds.items()}


def peak_allocation(call):
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def first_and_later_run():
    with tempfile.TemporaryDirectory() as cache:
        for _ in range(2):
            start = time.perf_counter()
            environment = {**os.environ, "NUMBA_CACHE_DIR": cache}
            subprocess.run([sys.executable, "-c", FIRST_LOAD], check=True, env=environment)
            yield time.perf_counter() - start


def report_im2col(report, misalignment, buffers):
    seconds = best_seconds(im2col(misalignment, buffers), ROUNDS)
    ours, copy = seconds.pop("emulator"), seconds["np.copyto"]
    label = f"im2col into {f'{buffers} tiles' if buffers else '28 MiB'}"
    for peer, theirs in seconds.items():
        required, aim = IM2COL_TARGETS.get(peer, (None, None))
        detail = f"aim {aim}; " * bool(aim) + f"the peer runs at {copy / theirs:.2f} of np.copyto"
        if peer == "np.copyto":
            detail = f"aim {aim}; {ours * 1e3:.2f} ms"
        report.figure(f"{label} / {peer}", theirs / ours, at_least=required, detail=detail)


def main():
    report = Report("TMA emulator")
    for misalignment, arrays in ((0, "on a page"), (16, "16 bytes into a page, as np.empty's do")):
        print(f" Arrays that start {arrays}")
        seconds = best_seconds(tiled(misalignment), ROUNDS)
        report.figure(
            "tiled, 8 MiB / np.copyto",
            seconds["copyto"] / seconds["emulator"],
            at_least=0.5,
            detail=f"aim 1.0; {(8 << 20) / seconds['emulator'] / 1e9:.1f} GB/s",
        )
        report_im2col(report, misalignment, buffers=None)
        report_im2col(report, misalignment, buffers=9)  # 144 KiB, which an SM could hold.
    print(" Overheads")
    seconds = single_calls()
    report.figure(
        "one load call, in np.copyto calls of its 16 KiB",
        seconds["emulator"] / seconds["copyto"],
        at_most=10,
        detail=f"{seconds['emulator'] * 1e6:.2f} us",
    )
    report.figure("KiB allocated by the 8 MiB load", peak_allocation(tiled(0)["emulator"]) / 1024)
    first, later = first_and_later_run()
    report.figure("seconds to a first load, with an empty cache", first, at_most=5)
    report.figure("seconds to a first load, cached", later)
    report.finish()


if __name__ == "__main__":
    main()
