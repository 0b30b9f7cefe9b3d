"""Decodes the tensor maps that a kernel uses, and explains a copy by `tma-check`'s rules."""

from gputool_core.devices import Device
from gputool_core.emulator.arguments import bytes_at
from gputool_core.emulator.runtime.state import GLOBAL, MapSlot
from gputool_core.errors import GputoolError
from gputool_core.stage.matrix_descriptor import SWIZZLE_NAMES
from gputool_core.tensormap import TensorMap, TensorMapError
from gputool_core.tensormap.architecture import check_architecture
from gputool_core.tensormap.copy import Copy
from gputool_core.tensormap.copy_rules import check_copy
from gputool_core.tensormap.findings import Finding, error
from gputool_core.tensormap.unconfirmed import unconfirmed
from gputool_core.tma import plan as at
from gputool_core.tma.reductions import KINDS, OPERATIONS, UNSIGNED

_SWIZZLE_CODES = {name: code + 1 for code, name in SWIZZLE_NAMES.items()}
_REDUCTIONS = {code: name for name, code in OPERATIONS.items()}


class MapDecoder:
    def __init__(self, device: Device) -> None:
        self.unconfirmed: dict[str, None] = {}
        self.unsupported: str | None = None
        self._device = device
        self._maps: dict[bytes, TensorMap] = {}  # A plan lives as long as its map.

    def fill(self, slot: MapSlot) -> None:
        """Give the slot a plan, unless its first copy breaks a rule."""
        slot.plan = 0
        if not self.broken_rules(slot):
            copy = self._copy(slot)
            tensor_map = self._map(slot)
            try:
                slot.plan = at.plan_for(tensor_map).words.ctypes.data
            except GputoolError as refusal:
                self.unsupported = str(refusal)
            slot.kind = KINDS.get(tensor_map.dtype, UNSIGNED)
            slot.swizzle = _SWIZZLE_CODES.get(tensor_map.swizzle, 0)
            self.unconfirmed |= dict.fromkeys(unconfirmed(copy, overruns=False))

    def broken_rules(self, slot: MapSlot) -> list[Finding]:
        """Why the slot's latest copy may not be issued."""
        op = slot.op
        try:
            tensor_map = self._map(slot)
            if tensor_map.rank != op.size or tensor_map.is_im2col != bool(op.offset):
                message = f"its map is {tensor_map.mode}, and has rank {tensor_map.rank}"
                return [error("operands", message, "give the instruction the map's rank and mode")]
            copy = self._copy(slot)
        except TensorMapError as refusal:
            return list(refusal.findings)
        except GputoolError as refusal:
            return [error("operands", str(refusal), "give the operands that the map takes")]
        lacking = check_architecture(tensor_map, self._device, copy.rows is not None, copy.store)
        return [finding for finding in (*lacking, *check_copy(copy)) if finding.failed]

    def _map(self, slot: MapSlot) -> TensorMap:
        raw = bytes_at(slot.words.address, 64).tobytes()
        if raw not in self._maps:
            self._maps[raw] = TensorMap.decode(raw)
        return self._maps[raw]

    def _copy(self, slot: MapSlot) -> Copy:
        op, tensor_map = slot.op, self._map(slot)
        words = tuple(slot.operands[index] for index in range(at.OPERAND_WORDS))
        rows, is_store = (
            words[at.GATHER_ROWS : at.GATHERS] if words[at.GATHERS] else None,
            op.space == GLOBAL,
        )
        offsets = words[at.OFFSETS :][: op.size - 2] if op.offset and not is_store else None
        coords = words[at.COORDS :][: 1 if rows else op.size]
        return Copy(
            tensor_map,
            words[at.SMEM_ADDRESS],
            coords,
            offsets,
            rows,
            is_store,
            _REDUCTIONS.get(op.mode),
        )
