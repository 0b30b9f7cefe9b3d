"""One copy through a descriptor, and where it puts each element. The emulator moves the bytes."""

import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from gputool_core.errors import RuleError
from gputool_core.quantities import commas, counted, round_up
from gputool_core.swizzle import BANK_BYTES, BANKS, LINE_BYTES
from gputool_core.tensormap.descriptor import CHUNK_BYTES, Descriptor

GATHERED_ROWS = 4
_HALO_RUNS = 4  # im2col_wide128 has a halo for every 32 pixels.


@dataclass(frozen=True, slots=True)
class Chunk:
    """Sixteen bytes of a tile."""

    row: int
    column: int  # Of its first element, within the tile.
    inside: int  # How many of its elements lie in the tensor.
    flipped: bool  # Its two halves are swapped.


@dataclass(frozen=True, slots=True)
class ElementPlace:
    """Where one element of the tensor lies in the tile and in both memories."""

    element: tuple[int, ...]
    row: int
    column: int
    smem_address: int
    unswizzled_address: int
    bank: int
    global_offset: int | None  # None outside the tensor.
    bit: int  # Where a packed value starts in its byte of shared memory.


@dataclass(frozen=True)
class Copy:
    """The operands of one `cp.async.bulk.tensor`, legal or not."""

    descriptor: Descriptor
    smem_address: int
    coords: tuple[int, ...]
    offsets: tuple[int, ...] | None = None
    rows: tuple[int, ...] | None = None  # Of a gather4 or scatter4; `coords` is then the column.
    store: bool = False
    reduce: str | None = None
    halo: int | None = None  # The pixels that a wide im2col load adds: its wHalo, if that is given.

    def __post_init__(self) -> None:
        descriptor = self.descriptor
        if self.rows is not None:
            _check_length("rows", self.rows, GATHERED_ROWS, "gather4 and scatter4")
            _check_length("coords", self.coords, 1, "gather4 and scatter4 (the column)")
        else:
            _check_length("coords", self.coords, descriptor.rank, f"rank {descriptor.rank}")
        if self.halo is not None and (not descriptor.is_wide or self.store or self.rows):
            raise RuleError("operands", "only a wide im2col load takes a halo; leave it out")
        if self.offsets is None:
            return
        if not descriptor.is_im2col or self.store or self.rows is not None:
            raise RuleError("operands", "only an im2col load takes offsets; leave them out")
        _check_length("offsets", self.offsets, len(descriptor.lower), "this pixel box")

    @property
    def row_count(self) -> int:
        runs = _HALO_RUNS if self.descriptor.mode == "im2col_wide128" else 1
        return GATHERED_ROWS if self.rows else self.descriptor.rows + runs * (self.halo or 0)

    @property
    def expect_tx(self) -> int:
        return self.row_count * self.descriptor.row_bytes

    @property
    def shared_bytes(self) -> int:
        return self.row_count * self.descriptor.pitch

    def row_position(self, row: int) -> tuple[int, ...]:
        """The tensor coordinates, from dimension 1 on, of a row of the tile."""
        if self.rows:
            return (self.rows[row],)
        if self.descriptor.is_im2col:
            return self._pixels[row]
        position = []
        for start, step, positions in self._tiled_axes():
            row, index = divmod(row, positions)
            position.append(start + index * step)
        return tuple(position)

    def reaches_tensor(self) -> bool:
        """Whether any row of the tile lies in the tensor."""
        if self.rows or self.descriptor.is_im2col:
            return any(self._is_inside(self.row_position(row)) for row in range(self.row_count))
        axes = zip(self._tiled_axes(), self.descriptor.dims[1:], strict=True)
        return all(
            any(0 <= start + index * step < size for index in range(positions))
            for (start, step, positions), size in axes
        )

    def overrun_columns(self) -> range:
        """The columns past the tensor's last that this store overwrites."""
        if not self.reaches_tensor():
            return range(0)
        spilled, start = spilled_columns(self.descriptor), self.coords[0]
        is_reached = start <= spilled.start < start + self.descriptor.row_elements
        return spilled if is_reached else range(0)

    def chunk_at(self, smem_address: int) -> Chunk | None:
        """What the tile has in the 16 bytes at this address; None where it leaves them alone."""
        descriptor = self.descriptor
        unswizzled = descriptor.pattern.apply(smem_address)
        row, byte = divmod(unswizzled - self.smem_address, descriptor.pitch)
        if not 0 <= row < self.row_count or byte >= descriptor.shared_row_bytes:
            return None
        column = byte // CHUNK_BYTES * self.chunk_elements
        first = self.coords[0] + column
        columns = range(max(first, 0), min(first + self.chunk_elements, descriptor.dims[0]))
        inside = len(columns) if self._is_inside(self.row_position(row)) else 0
        return Chunk(row, column, inside, flipped=bool(unswizzled % CHUNK_BYTES))

    @property
    def chunk_elements(self) -> int:
        return 8 * CHUNK_BYTES // self.descriptor.data_type.shared_bits

    @property
    def line_addresses(self) -> range:
        """The 128-byte lines of shared memory that the tile touches."""
        return range(self.smem_address, self.smem_address + self.shared_bytes, LINE_BYTES)

    def locate(self, element: Sequence[int]) -> ElementPlace | None:
        """Where the element with these tensor coordinates lands, if this copy moves it."""
        descriptor = self.descriptor
        _check_length("the element", element, descriptor.rank, f"rank {descriptor.rank}")
        column, position = element[0] - self.coords[0], tuple(element[1:])
        row = self._row_at(position)
        if row is None or not 0 <= column < descriptor.row_elements:
            return None
        # A store takes each 6-bit value from a byte of its own; a load leaves them packed.
        bits = 8 if self.store and descriptor.data_type.is_padded else descriptor.element_bits
        chunk, within = divmod(column, self.chunk_elements)
        byte, bit = divmod(within * bits, 8)
        unswizzled = self.smem_address + row * descriptor.pitch + chunk * CHUNK_BYTES + byte
        address = descriptor.pattern.apply(unswizzled)
        offset = None
        if 0 <= element[0] < descriptor.dims[0] and self._is_inside(position):
            offset = element[0] * descriptor.element_bits // 8
            offset += sum(map(operator.mul, position, descriptor.strides))
        bank = address // BANK_BYTES % BANKS
        return ElementPlace(tuple(element), row, column, address, unswizzled, bank, offset, bit)

    def _row_at(self, position: tuple[int, ...]) -> int | None:
        if self.rows or self.descriptor.is_im2col:
            rows = range(self.row_count)
            return next((row for row in rows if self.row_position(row) == position), None)
        row, rows_per_step = 0, 1
        for (start, step, positions), target in zip(self._tiled_axes(), position, strict=True):
            index, remainder = divmod(target - start, step)
            if remainder or not 0 <= index < positions:
                return None
            row += index * rows_per_step
            rows_per_step *= positions
        return row

    def _tiled_axes(self) -> Iterator[tuple[int, int, int]]:
        descriptor = self.descriptor
        steps = descriptor.element_strides[1:]
        return zip(self.coords[1:], steps, descriptor.row_counts, strict=True)

    @cached_property
    def _pixels(self) -> list[tuple[int, ...]]:
        """The im2col walk. An axis that leaves the pixel box restarts at its lower corner.

        A wide box has only W, so its walk goes from image to image at one H and D.
        """
        *cursor, image = self.coords[1:]
        offsets = (*(self.offsets or ()), *(0,) * len(cursor))[: len(cursor)]
        pixels = []
        for _ in range(self.row_count):
            pixels.append((*map(sum, zip(cursor, offsets, strict=True)), image))
            for axis, box in enumerate(self.descriptor.pixel_box):
                cursor[axis] += self.descriptor.element_strides[axis + 1]
                if cursor[axis] < box.stop:
                    break
                cursor[axis] = box.start
            else:
                image += 1
        return pixels

    def _is_inside(self, position: Sequence[int]) -> bool:
        axes = zip(position, self.descriptor.dims[1:], strict=True)
        return all(0 <= index < size for index, size in axes)


def first_coords(descriptor: Descriptor, store: bool) -> tuple[int, ...]:
    """The coordinates of a tensor's first tile."""
    corner = tuple(max(lower, 0) if store else lower for lower in descriptor.lower)
    return (0, *corner, *(0,) * (descriptor.rank - 1 - len(corner)))


def spilled_columns(descriptor: Descriptor) -> range:
    """The columns between a row's end and the next 16-byte boundary, where a store is clipped."""
    limit = round_up(descriptor.tensor_row_bytes, CHUNK_BYTES)
    return range(descriptor.dims[0], 8 * limit // descriptor.element_bits)


def unmodelled(descriptor: Descriptor, halo: int | None = None) -> str | None:
    """The name of the transfer, if no source establishes its bytes."""
    if halo and descriptor.mode == "im2col_wide128":
        return "an im2col_wide128 load with a halo"
    if descriptor.interleave:
        return "an interleaved transfer"
    return None


def _check_length(name: str, values: Sequence[int], length: int, needed_by: str) -> None:
    if len(values) != length:
        raise RuleError(
            "operands",
            f"{name} ({commas(values)}) has {counted(len(values), 'number')}; "
            f"give {length} for {needed_by}",
        )
