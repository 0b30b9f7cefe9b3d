"""TMA from its definition, byte by byte, and random copies to compare it on.

It reads only a map's fields, and shares no arithmetic with the emulator.
"""

import itertools
from dataclasses import dataclass

import ml_dtypes
import numpy as np

from gputool_core.tensormap import TensorMap

NUMPY_TYPES = {
    **{"u8": np.uint8, "u16": np.uint16, "u32": np.uint32, "u64": np.uint64},
    **{"s32": np.int32, "s64": np.int64, "f16": np.float16, "bf16": ml_dtypes.bfloat16},
    **dict.fromkeys(["f32", "f32_ftz", "tf32", "tf32_ftz"], np.float32),
    "f64": np.float64,
}
SWIZZLES = {  # name: (span, the XOR mask of a 128-byte line)
    "none": (0, lambda line: 0),
    "32B": (32, lambda line: line % 2 * 16),
    "64B": (64, lambda line: line % 4 * 16),
    "128B": (128, lambda line: line % 8 * 16),
    "128B_atom32": (128, lambda line: line % 4 * 32),
    "128B_atom32_flip8": (128, lambda line: line % 4 * 32 + line % 2 * 8),
    "128B_atom64": (128, lambda line: line % 2 * 64),
}


def size_of(dtype):
    return np.dtype(NUMPY_TYPES[dtype]).itemsize


@dataclass
class Case:
    tensor_map: TensorMap
    tensor: np.ndarray
    shared: np.ndarray
    address: int
    coords: list
    operands: dict  # offsets or rows

    @property
    def arguments(self):
        return self.tensor_map, self.tensor, self.shared, self.address, self.coords


def positions(case):
    """The coordinates, from dimension 1 on, of each row of the tile."""
    fields, start = case.tensor_map, case.coords[1:]
    steps = fields.element_strides[1:]
    if "rows" in case.operands:
        return [(row,) for row in case.operands["rows"]]
    if fields.mode == "tiled":
        axes = [range(x, x + n, s) for x, n, s in zip(start, fields.box[1:], steps, strict=True)]
        return [position[::-1] for position in itertools.product(*axes[::-1])]

    def walk(axis, first):
        """Positions on axes 0..axis. Only the first pass over each starts at the coordinates."""
        if axis < 0:
            yield ()
            return
        begin = start[axis] if first else fields.lower[axis]
        for x in range(begin, fields.dims[axis + 1] + fields.upper[axis], steps[axis]):
            for inner in walk(axis - 1, first and x == begin):
                yield (*inner, x + offsets[axis])

    offsets = case.operands.get("offsets", [0] * 3)
    images = itertools.count(start[-1])
    pixels = ((*pixel, n) for n in images for pixel in walk(len(start) - 2, n == start[-1]))
    return list(itertools.islice(pixels, fields.pixels))


def elements(case, columns):
    """Each element's coordinates, shared address, and global offset or None, in tile order."""
    fields, size = case.tensor_map, size_of(case.tensor_map.dtype)
    span, mask = SWIZZLES[fields.swizzle]
    width = fields.channels or fields.box[0]
    for row, position in enumerate(positions(case)):
        for column in range(width):
            x = (case.coords[0] + column, *position)
            address = case.address + row * max(width * size, span) + column * size
            inside = all(0 <= i < n for i, n in zip(x, (columns, *fields.dims[1:]), strict=True))
            offset = sum(i * s for i, s in zip(x, (size, *fields.strides), strict=True))
            yield x, address ^ mask(address // 128), offset if inside else None


def loaded(case):
    """Shared memory after the load, and the bytes credited."""
    fields, size = case.tensor_map, size_of(case.tensor_map.dtype)
    shared, tensor, credited = bytearray(case.shared), case.tensor.tobytes(), 0
    fill = (b"\xf7\x7f" * 4 if fields.oob_fill == "nan" else bytes(8))[:size]
    for _, address, offset in elements(case, fields.dims[0]):
        value = fill if offset is None else converted(tensor[offset : offset + size], fields.dtype)
        shared[address : address + size] = value
        credited += size
    return bytes(shared), credited


def converted(raw, dtype):
    if dtype not in ("tf32", "tf32_ftz", "f32_ftz"):
        return raw
    value = np.frombuffer(raw, np.float32)[0]
    if not np.isfinite(value):
        return raw
    if dtype.endswith("ftz") and abs(value) < np.finfo(np.float32).smallest_normal:
        value = np.copysign(0, value)
    if dtype.startswith("tf32"):
        quantum = 2.0 ** (max(np.frexp(float(value))[1], -125) - 11)
        value = np.rint(float(value) / quantum) * quantum
    with np.errstate(over="ignore"):
        return np.float32(value).tobytes()


def stored(case, reduce=None):
    """The tensor after the store."""
    fields, size = case.tensor_map, size_of(case.tensor_map.dtype)
    tensor, shared = bytearray(case.tensor), case.shared.tobytes()
    columns = -(-fields.dims[0] * size // 16) * 16 // size
    for _, address, offset in elements(case, columns):
        if offset is not None:
            new, old = shared[address : address + size], tensor[offset : offset + size]
            if reduce:
                pair = (np.frombuffer(raw, NUMPY_TYPES[fields.dtype]) for raw in (old, new))
                new = reduced(reduce, *pair).tobytes()
            tensor[offset : offset + size] = new
    return bytes(tensor)


def reduced(operation, old, new):
    unsigned = f"u{old.itemsize}"
    if operation in ("and", "or", "xor"):
        return getattr(np, f"bitwise_{operation}")(old.view(unsigned), new.view(unsigned))
    if operation == "inc":
        return np.where(old >= new, 0, old + 1)
    if operation == "dec":
        return np.where((old == 0) | (old > new), new, old - 1)
    with np.errstate(all="ignore"):
        if old.dtype.kind in "iu":
            return {"add": np.add, "min": np.minimum, "max": np.maximum}[operation](old, new)
        if operation == "add":
            result = old + new
        else:
            less = (old < new) | ((old == new) & np.signbit(old))
            keeps_old = np.isnan(new) | (~np.isnan(old) & (less == (operation == "min")))
            result = np.where(keeps_old, old, new)
        return np.where(np.isnan(result), np.iinfo(unsigned).max >> 1, result.view(unsigned))


def random_case(seed, mode, rank, swizzle, store=False, dtype=None):
    """A legal copy that is likely to cross an edge. `mode` is tiled, im2col or rows."""
    rng = np.random.default_rng([seed, rank, store, *f"{mode}{swizzle}{dtype}".encode()])

    def between(low, high):
        return int(rng.integers(low, high + 1))

    dtype = dtype or str(rng.choice(list(NUMPY_TYPES)))
    size, span = size_of(dtype), SWIZZLES[swizzle][0]
    per_chunk = 16 // size
    width = per_chunk * between(1, span // 16 or 12)
    if between(0, 1):
        width = (span or 128) // size
    dims = [between(1, 3 * width), *(between(1, 12 // (rank - 1) + 2) for _ in range(rank - 1))]
    strides, covered = [], -(-dims[0] * size // 16) * 16
    for extent in dims[1:]:
        strides.append(covered + 16 * between(0, 1))
        covered += (extent - 1) * strides[-1]
    fields = {
        **{"dtype": dtype, "dims": dims, "strides": strides, "swizzle": swizzle},
        "element_strides": [int(rng.choice([1, 1, 1, 2, 3])) for _ in dims],
        "oob_fill": "nan" if "f" in dtype and between(0, 1) else "zero",
    }

    def start_within(extent):  # Mostly inside; otherwise just before it or just past it.
        return between(0, extent - 1) if between(0, 4) else between(0 if store else -2, extent)

    column = per_chunk * start_within(-(-dims[0] // per_chunk)) * between(0, 1)
    coords, operands = [column, *map(start_within, dims[1:])], {}
    if mode == "tiled":
        fields["box"] = [width, *(between(1, 12 // (rank - 1)) for _ in dims[1:])]
    elif mode == "rows":
        fields["box"], coords = [width, 1], [column]
        operands["rows"] = [start_within(dims[1]) for _ in range(4)]
    else:
        lower = [between(0 if store else -2, min(n - 1, 1)) for n in dims[1:-1]]
        spare = [n - 1 - low for n, low in zip(dims[1:-1], lower, strict=True)]
        upper = [between(-min(n, 2), 0 if store else 2) for n in spare]
        fields |= {"lower": lower, "upper": upper, "channels": width, "pixels": between(1, 40)}
        for axis in range(rank - 2):
            coords[axis + 1] = between(lower[axis], dims[axis + 1] - 1 + upper[axis])
        if not store:
            operands["offsets"] = [between(0, 2) * between(0, 1) for _ in lower]
    tensor_map, address = TensorMap.from_dict(fields), 128 * between(0, 9)
    rows = 4 if mode == "rows" else tensor_map.rows
    tensor = rng.integers(0, 256, covered if store else tensor_map.tensor_bytes, np.uint8)
    shared = rng.integers(0, 256, address + rows * tensor_map.pitch + between(0, 1) * 256, np.uint8)
    return Case(tensor_map, tensor, shared, address, coords, operands)
