"""Decodes the tensor maps that a kernel uses, and explains a copy by `tma-check`'s rules."""

from functools import lru_cache
from typing import Annotated, NamedTuple

from gputool_core.devices import Device
from gputool_core.emulator.native.structs import I64, Struct, bytes_at
from gputool_core.errors import GputoolError
from gputool_core.stage.matrix_descriptor import SWIZZLE_NAMES
from gputool_core.tensormap import TensorMap, TensorMapError
from gputool_core.tensormap.architecture import check_architecture
from gputool_core.tensormap.copy import Copy
from gputool_core.tensormap.copy_rules import check_copy
from gputool_core.tensormap.findings import Finding, error
from gputool_core.tensormap.unconfirmed import unconfirmed
from gputool_core.tma import plan as at
from gputool_core.tma.reductions import KINDS, UNSIGNED

_SWIZZLE_CODES = {name: code + 1 for code, name in SWIZZLE_NAMES.items()}

_decoded = lru_cache(maxsize=1024)(TensorMap.decode)


class MapSlot(Struct):
    """A tensor map, as Python has decoded it for one op."""

    words: Annotated[I64, 8]  # Its first 64 bytes.
    op: int  # The index, plus one.
    plan: int  # As `tma.plan` has it; 0 if the op cannot use the map.
    number_kind: int  # For a reduction.
    swizzle: int  # As in `Access`.
    is_unsupported: bool  # It breaks no rule, but is not emulated.
    operands: Annotated[I64, at.OPERAND_WORDS]  # Those of the latest copy.


class CopyForm(NamedTuple):
    """What an instruction says of its copies."""

    rank: int
    is_im2col: bool
    is_store: bool
    reduction: str | None


def plan_copies(
    slot: MapSlot, form: CopyForm, device: Device
) -> tuple[TensorMap | None, list[str]]:
    """Give the slot a plan, unless its first copy breaks a rule.

    Return the map, which the plan lives as long as, and what is unconfirmed about the copy.
    """
    slot.plan, slot.is_unsupported = 0, False
    if broken_rules(slot, form, device):
        return None, []
    tensor_map = _map(slot)
    try:
        slot.plan = at.plan_for(tensor_map).words.ctypes.data
    except GputoolError:
        slot.is_unsupported = True
    slot.number_kind = KINDS.get(tensor_map.dtype, UNSIGNED)
    slot.swizzle = _SWIZZLE_CODES.get(tensor_map.swizzle, 0)
    return tensor_map, list(unconfirmed(_copy(slot, form), overruns=False))


def why_unsupported(slot: MapSlot) -> str:
    try:
        at.plan_for(_map(slot))
    except GputoolError as refusal:
        return str(refusal)
    return "its copy is not emulated"


def broken_rules(slot: MapSlot, form: CopyForm, device: Device) -> list[Finding]:
    """Why the slot's latest copy may not be issued."""
    try:
        tensor_map = _map(slot)
        if tensor_map.rank != form.rank or tensor_map.is_im2col != form.is_im2col:
            message = f"its map is {tensor_map.mode}, and has rank {tensor_map.rank}"
            return [error("operands", message, "give the instruction the map's rank and mode")]
        copy = _copy(slot, form)
    except TensorMapError as refusal:
        return list(refusal.findings)
    except GputoolError as refusal:
        return [error("operands", str(refusal), "give the operands that the map takes")]
    lacking = check_architecture(tensor_map, device, copy.rows is not None, copy.store)
    return [finding for finding in (*lacking, *check_copy(copy)) if finding.failed]


def _map(slot: MapSlot) -> TensorMap:
    return _decoded(bytes_at(slot.words.address, 64).tobytes())


def _copy(slot: MapSlot, form: CopyForm) -> Copy:
    words = tuple(slot.operands[index] for index in range(at.OPERAND_WORDS))
    rows = words[at.GATHER_ROWS : at.GATHERS] if words[at.GATHERS] else None
    has_offsets = form.is_im2col and not form.is_store
    offsets = words[at.OFFSETS :][: form.rank - 2] if has_offsets else None
    coords = words[at.COORDS :][: 1 if rows else form.rank]
    address = words[at.SMEM_ADDRESS]
    return Copy(_map(slot), address, coords, offsets, rows, form.is_store, form.reduction)
