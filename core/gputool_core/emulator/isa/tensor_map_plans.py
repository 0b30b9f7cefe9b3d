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
from gputool_core.tensormap.encoding import decode
from gputool_core.tensormap.findings import Finding, error
from gputool_core.tensormap.unconfirmed import unconfirmed
from gputool_core.tma import plan as at
from gputool_core.tma.reductions import KINDS, UNSIGNED

_SWIZZLE_CODES = {name: code + 1 for code, name in SWIZZLE_NAMES.items()}


@lru_cache(maxsize=1024)
def _decoded(raw: bytes) -> TensorMap:
    return TensorMap.from_dict(decode(raw, for_emulator=True))


class MapSlot(Struct):
    """A tensor map, as Python has decoded it for one op."""

    words: Annotated[I64, 8]  # Its first 64 bytes.
    op: int  # The index, plus one.
    plan: int  # As `tma.plan` has it; 0 if the op cannot use the map.
    number_kind: int  # For a reduction.
    swizzle: int  # As in `Access`.
    operands: Annotated[I64, at.OPERAND_WORDS]  # Those of the latest copy.


class CopyForm(NamedTuple):
    """What an instruction says of its copies."""

    rank: int
    mode: str  # That of the maps that it takes.
    is_store: bool
    reduction: str | None


def plan_copies(
    slot: MapSlot, form: CopyForm, device: Device
) -> tuple[TensorMap | None, list[str]]:
    """Give the slot a plan, unless its first copy breaks a rule or is not emulated.

    Return the map, which the plan lives as long as, and what is unconfirmed about the copy.
    """
    slot.plan = 0
    if broken_rules(slot, form, device) or why_unsupported(slot, form):
        return None, []
    tensor_map = _map(slot)
    slot.plan = at.plan_for(tensor_map).words.ctypes.data
    slot.number_kind = KINDS.get(tensor_map.dtype, UNSIGNED)
    slot.swizzle = _SWIZZLE_CODES.get(tensor_map.swizzle, 0)
    return tensor_map, list(unconfirmed(_copy(slot, form), overruns=False))


def why_unsupported(slot: MapSlot, form: CopyForm) -> str | None:
    """For a copy that breaks no rule."""
    copy = _copy(slot, form)
    if copy.descriptor.mode != form.mode:
        return f"no source says what it does with an {copy.descriptor.mode} map"
    try:
        at.require_modelled(copy.descriptor, copy.halo)
    except GputoolError as refusal:
        return str(refusal)
    return None


def broken_rules(slot: MapSlot, form: CopyForm, device: Device) -> list[Finding]:
    """Why the slot's latest copy may not be issued."""
    try:
        tensor_map = _map(slot)
        family, wanted = (mode.removesuffix("128") for mode in (tensor_map.mode, form.mode))
        if tensor_map.rank != form.rank or family != wanted:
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
    tensor_map = _map(slot)
    has_offsets = tensor_map.is_im2col and not form.is_store
    offsets = words[at.OFFSETS :][: len(tensor_map.lower)] if has_offsets else None
    halo = words[at.HALO] if has_offsets and tensor_map.is_wide else None
    coords = words[at.COORDS :][: 1 if rows else form.rank]
    address = words[at.SMEM_ADDRESS]
    return Copy(tensor_map, address, coords, offsets, rows, form.is_store, form.reduction, halo)
