"""Textures give what the Programming Guide's formulas do in NumPy, and every check applies."""

from itertools import product

import numpy as np
import pytest

from support.cuda_programs import built, findings_of, run

POINTS = 64
# By kind: the array's sizes and flags, and the axes that are sampled.
KINDS = {
    "line": ((5, 0, 0), 0, 1),
    "plane": ((5, 3, 0), 0, 2),
    "volume": ((5, 3, 4), 0, 3),
    "lines": ((5, 0, 2), 1, 1),
    "planes": ((5, 3, 2), 1, 2),
    "cube": ((4, 4, 6), 4, 2),
    "cubes": ((4, 4, 12), 5, 2),
    "pitched": ((5, 3, 0), 0, 2),
    "gathered": ((5, 3, 0), 8, 2),
}
MODES = ("wrap", "edge", "symmetric", "constant")  # np.pad's, in cudaTextureAddressMode's order.
MARGIN = 24


def on_faces(x, y, z):
    """The table of the Guide's "Cubemap Textures"."""
    choices = [(x, -z, -y), (-x, z, -y), (y, x, z), (-y, x, -z), (z, x, -y), (-z, -x, -y)]
    face = np.argmax([major for major, _, _ in choices], axis=0)
    major, s, t = np.array(choices)[face, :, np.arange(len(x))].T
    return (s / major + 1) / 2, (t / major + 1) / 2, face


def sampled(kind, values, points, mode, filters, is_normalized):
    axes, (*coordinates, layer) = KINDS[kind][2], points.T.astype(float)
    if "cube" in kind:
        *coordinates, face = on_faces(*coordinates)
        layer = 6 * layer * (kind == "cubes") + face
    padding = [(MARGIN, MARGIN) if axis < axes else (0, 0) for axis in (2, 1, 0, 3)]
    padded = np.pad(values, padding, MODES[mode if is_normalized or mode == 3 else 1])
    sizes = values.shape[2::-1] if is_normalized else (1, 1, 1)
    scaled = np.array([c * size for c, size in zip(coordinates[:axes], sizes, strict=False)])
    fixed = np.floor((scaled - 0.5) * 256 + 0.5) / 256 if filters else np.floor(scaled)

    def texel(steps):
        index = [*np.floor(fixed).astype(int) + MARGIN + np.array(steps)[:, None], 0]
        last = index[2] if axes == 3 else layer.astype(int) * (values.shape[0] > 1)
        return padded[last, index[1], index[0]]

    if kind == "gathered":
        return np.stack([texel(steps)[:, 2] for steps in [(0, 1), (1, 1), (1, 0), (0, 0)]], axis=1)
    return sum(
        texel(steps) * np.where(np.array(steps)[:, None], fixed % 1, 1 - fixed % 1).prod(0)[:, None]
        for steps in product((0, 1), repeat=axes)
    )


@pytest.mark.parametrize("kind", KINDS)
def test_sampling_follows_the_programming_guide(kind, tmp_path):
    draw, requests, wanted = np.random.default_rng(len(kind)), [], []
    sizes, flags, _ = KINDS[kind]
    shape = (sizes[2] or 1, sizes[1] or 1, sizes[0], 4)
    filtering, scaling = (1,) if kind == "gathered" else (0, 1), (1,) if "cube" in kind else (0, 1)
    for name, *how in product(["f4", "f2", "u1", "i1", "i2"], range(4), filtering, scaling):
        dtype = np.dtype(name)
        if dtype.kind == "f":
            values = texels = draw.normal(size=shape).astype(dtype)
        else:
            limits = np.iinfo(dtype)
            texels = draw.integers(limits.min, limits.max + 1, shape, dtype)
            values = np.maximum(texels / limits.max, -1)
        # An odd multiple of a power of two is exact in f32, and lies on no texel's edge.
        points = np.float32(2 * draw.integers(-2048, 2048, (POINTS, 4)) + 1) / (
            2048 if how[2] else 512
        )
        points[:, 1:3] += np.float32([2**-13, 2**-14]) * ("cube" in kind)  # No edge of the cube.
        points[:, 3] = draw.integers(0, 2, POINTS)
        head = [list(KINDS).index(kind), *sizes, flags, "iuf".index(dtype.kind), 8 * dtype.itemsize]
        requests += [np.int32([*head, *how, POINTS]), texels, points]
        wanted.append(sampled(kind, values.astype(float), points, *how))
    (tmp_path / "in").write_bytes(b"".join(part.tobytes() for part in requests))

    status, session = run(built("sampler.cu"), tmp_path / "in", tmp_path / "out")
    assert (status, findings_of(session)) == (0, [])
    got = np.fromfile(tmp_path / "out", np.float32).reshape(-1, POINTS, 4)
    # A face's coordinates are quotients, so a weight can be rounded the other way.
    assert np.isclose(got, wanted, rtol=0, atol=1e-6).mean() >= (0.999 if "cube" in kind else 1)


FAULTS = {
    "outside": ("out-of-bounds", "row 3 of slice 0, outside"),
    "long_copy": ("out-of-bounds", "(16 x 3 x 1 bytes)"),
    "unwritten": ("uninitialized", "tex.2d"),
    "stale": ("race", "read-only cache"),
    "destroyed": ("out-of-bounds", "has been destroyed"),
    "freed": ("out-of-bounds", "freed by cudaFreeArray"),
}


@pytest.mark.parametrize("case", ["values", *FAULTS])
def test_correct_uses_give_their_values_and_no_finding(case):
    status, session = run(built("surfaces.cu"), case, "mended")
    assert (status, findings_of(session)) == (0, [])


@pytest.mark.parametrize("case", FAULTS)
def test_a_fault_is_found(case):
    (finding,) = findings_of(run(built("surfaces.cu"), case)[1])
    assert (finding.failed, finding.kind) == (True, FAULTS[case][0])
    assert FAULTS[case][1] in finding.message
