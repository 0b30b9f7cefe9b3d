"""The copies, as Python calls them. Each checks everything before it writes anything.

`tensor` is the array or view that the map describes, or a contiguous array of any type that holds
it. `shared` is a uint8 array indexed by absolute shared address. Lists run innermost first.
"""

import struct
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gputool_core.errors import RuleError
from gputool_core.tensormap.copy_rules import REDUCTIONS
from gputool_core.tensormap.tensor_map import TensorMap
from gputool_core.tma import plan as at
from gputool_core.tma.diagnostics import described_copy, explain_refusal
from gputool_core.tma.faults import DeviceFault
from gputool_core.tma.load_kernels import REFUSED, Bytes, first_illegal, load_checked, load_each
from gputool_core.tma.operands import shared_bytes_of, tensor_bytes_of
from gputool_core.tma.plan import CopyPlan, plan_for
from gputool_core.tma.reductions import KINDS, OPERATIONS, REPLACE, UNSIGNED
from gputool_core.tma.store_kernels import store_checked

Operands = Sequence[int] | NDArray[np.integer[Any]]

_BATCH_BYTES = 64 << 20  # Between two chances for Ctrl-C.
_MAX_CLUSTER = 16


def load(
    tensor_map: TensorMap,
    tensor: NDArray[Any],
    shared: Bytes,
    smem_address: int,
    coords: Operands,
    offsets: Operands | None = None,
    rows: Operands | None = None,
    halo: int | None = None,
) -> int:
    """Copy one tile to shared memory, and return the bytes credited to the barrier.

    Args:
        smem_address: The tile's first byte in `shared`.
        coords: Its first element in the tensor; with `rows`, only the column.
        offsets: An im2col load's filter tap, in pixels; for wide im2col, only wOffset.
        rows: The four rows of a gather4.
        halo: The pixels that a wide im2col load adds after the others: its wHalo.

    Raises DeviceFault for what ends a kernel on a GPU, and RuleError for any other mistake.
    """
    plan = plan_for(tensor_map)
    source, target = tensor_bytes_of(tensor_map, tensor, False), shared_bytes_of(shared, True)
    operands = _packed(plan, smem_address, coords, offsets, rows)
    if halo is not None:
        copy = described_copy(tensor_map, smem_address, coords, offsets, rows, halo)
        operands = operands and _with_halo(operands, copy.halo or 0)
    credited = load_checked(plan.words, operands, source, target) if operands else REFUSED
    if credited == REFUSED:
        copy = described_copy(tensor_map, smem_address, coords, offsets, rows, halo)
        raise explain_refusal(copy, source.size, target.size)
    return credited


def load_many(
    tensor_map: TensorMap,
    tensor: NDArray[Any],
    shared: Bytes,
    smem_address: ArrayLike,
    coords: ArrayLike,
    offsets: ArrayLike | None = None,
) -> int:
    """Do a `load` for each row of `coords`, in order, and return the bytes credited in all.

    One `smem_address`, or one row of `offsets`, serves every copy. If any copy is refused, none
    is done.
    """
    plan = plan_for(tensor_map)
    source, target = tensor_bytes_of(tensor_map, tensor, False), shared_bytes_of(shared, True)
    table = _operand_table(tensor_map, smem_address, coords, offsets)
    check_loads(tensor_map, table, source.size, target.size)
    batch = max(_BATCH_BYTES // plan.expect_tx, 1)
    for first in range(0, len(table), batch):
        load_each(plan.words, table[first : first + batch], source, target)
    return len(table) * plan.expect_tx


def check_loads(
    tensor_map: TensorMap, table: NDArray[np.int64], tensor_bytes: int, shared_bytes: int
) -> None:
    """Raise the reason why the first illegal row of operands may not be loaded, if there is one."""
    index = first_illegal(plan_for(tensor_map).words, table, tensor_bytes, shared_bytes)
    if index < len(table):
        words = table[index].tolist()
        start = words[at.COORDS :][: tensor_map.rank]
        tap = words[at.OFFSETS :][: len(tensor_map.lower)] or None
        copy = described_copy(tensor_map, words[at.SMEM_ADDRESS], start, tap, None)
        raise explain_refusal(copy, tensor_bytes, shared_bytes, f"copy {index}: ")


def load_multicast(
    tensor_map: TensorMap,
    tensor: NDArray[Any],
    cluster: Sequence[Bytes] | Bytes,
    smem_address: int,
    coords: Operands,
    offsets: Operands | None = None,
    rows: Operands | None = None,
    *,
    mask: int,
    barrier_rank: int | None = None,
    halo: int | None = None,
) -> tuple[int, ...]:
    """Load one tile into each CTA that `mask` names, and return each CTA's barrier credit.

    `cluster` holds each CTA's shared memory. For `cta_group::2`, `barrier_rank` is the CTA that
    holds the named barrier: in every pair, the CTA of its parity gets the credit.
    """
    plan_for(tensor_map)
    receivers = _receivers(cluster, mask, barrier_rank)
    targets = {rank: shared_bytes_of(cluster[rank], True) for rank in receivers}
    credits = [0] * len(cluster)
    # The smallest goes first: whatever it accepts, the others do.
    for rank in sorted(receivers, key=lambda rank: targets[rank].size):
        credited = rank if barrier_rank is None else rank & ~1 | barrier_rank & 1
        credits[credited] += load(
            tensor_map, tensor, targets[rank], smem_address, coords, offsets, rows, halo
        )
    return tuple(credits)


def store(
    tensor_map: TensorMap,
    tensor: NDArray[Any],
    shared: Bytes,
    smem_address: int,
    coords: Operands,
    rows: Operands | None = None,
    reduce: str | None = None,
) -> None:
    """Copy one tile from `smem_address` to the tensor. With four `rows` this is scatter4.

    `reduce` (add, min, max, inc, dec, and, or, xor) combines it with what is there. As on a GPU,
    a row is clipped at the next 16-byte boundary, not at its last element.
    """
    plan = plan_for(tensor_map)
    target, source = tensor_bytes_of(tensor_map, tensor, True), shared_bytes_of(shared, False)
    operands = _packed(plan, smem_address, coords, None, rows)
    operation, kind = REPLACE, KINDS.get(tensor_map.dtype, UNSIGNED)
    if reduce is not None:
        reduce = str(reduce)
        if rows is None and tensor_map.dtype in REDUCTIONS.get(reduce, ()):
            operation = OPERATIONS[reduce]
        else:
            operands = None
    if not operands or not store_checked(plan.words, operands, target, source, operation, kind):
        copy = described_copy(tensor_map, smem_address, coords, None, rows)
        copy = replace(copy, store=True, reduce=reduce)
        raise explain_refusal(copy, target.size, source.size)


def _packed(
    plan: CopyPlan, address: int, coords: Operands, offsets: Operands | None, rows: Operands | None
) -> bytes | None:
    """The operands as a kernel reads them, or None if they are not what the map takes."""
    try:
        if offsets is None and rows is None:
            return plan.plain.pack(address, *coords)
        if offsets is None and rows is not None and len(coords) == 1:
            return plan.with_rows.pack(address, *coords, *rows, 1)
        if offsets is not None and rows is None and len(offsets) and len(coords) == plan.rank:
            return plan.with_offsets.pack(address, *coords, *offsets)
    except (struct.error, TypeError, OverflowError):
        pass
    return None


def _with_halo(operands: bytes, halo: int) -> bytes | None:
    return operands[: 8 * at.HALO] + struct.pack("q", halo) if abs(halo) < 2**63 else None


def _operand_table(
    tensor_map: TensorMap, smem_address: ArrayLike, coords: ArrayLike, offsets: ArrayLike | None
) -> NDArray[np.int64]:
    """A private copy, so that nothing can change an operand between its check and its use."""
    rank = tensor_map.rank
    starts = _integer_array("coords", coords)
    copies = len(starts) if starts.ndim else 0
    if starts.shape != (copies, rank) and starts.shape != (0,):
        raise RuleError(
            "operands", f"coords has shape {starts.shape}; give a row of {rank} for each copy"
        )
    if offsets is not None and not tensor_map.is_im2col:
        raise RuleError("operands", "only an im2col load takes offsets; leave them out")
    shape = (copies, len(tensor_map.lower))
    taps = [] if offsets is None else list(_per_copy("offsets", offsets, shape).T)
    addresses = _per_copy("smem_address", smem_address, (copies,))
    return at.operand_table(addresses, list(starts.reshape(copies, rank).T), taps)


def _per_copy(name: str, values: ArrayLike, shape: tuple[int, ...]) -> NDArray[np.integer[Any]]:
    array = _integer_array(name, values)
    if array.shape not in (shape, shape[1:]):
        raise RuleError("operands", f"{name} has shape {array.shape}; give {shape}, as for coords")
    return np.broadcast_to(array, shape)


def _integer_array(name: str, values: ArrayLike) -> NDArray[np.integer[Any]]:
    try:
        array = np.asarray(values)
    except ValueError:
        raise RuleError("operands", f"the rows of {name} differ in length") from None
    if not array.size:
        return array.astype(np.int64)
    if array.dtype.kind not in "iu" or (array.dtype.kind == "u" and int(array.max()) >= 2**63):
        raise RuleError("operands", f"{name} must hold signed 64-bit or smaller whole numbers")
    return array


def _receivers(cluster: Sequence[Bytes] | Bytes, mask: int, barrier_rank: int | None) -> list[int]:
    size = len(cluster) if isinstance(cluster, Sequence) or np.ndim(cluster) > 1 else 0
    if not 1 <= size <= _MAX_CLUSTER:
        raise RuleError("multicast", f"give the shared memory of 1 to {_MAX_CLUSTER} CTAs")
    if not isinstance(mask, int | np.integer) or not 0 < mask < 1 << _MAX_CLUSTER:
        raise RuleError("multicast", f"the mask is {mask!r}; use 0x1 to 0xffff")
    if int(mask) >> size:
        raise DeviceFault(
            "launch_failure",
            f"the mask {mask:#x} names CTA {int(mask).bit_length() - 1}, but the cluster has only "
            f"{size}",
        )
    if barrier_rank is not None and (
        size % 2 or not isinstance(barrier_rank, int | np.integer) or not 0 <= barrier_rank < size
    ):
        raise RuleError(
            "multicast",
            f"barrier_rank is {barrier_rank!r} in a cluster of {size}; cta_group::2 needs whole "
            "pairs of CTAs, and the rank of one of them",
        )
    return [rank for rank in range(size) if int(mask) >> rank & 1]
