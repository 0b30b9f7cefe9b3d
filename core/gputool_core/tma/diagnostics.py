"""Explains a refused copy. Kernels only answer yes or no, so that the usual path is short."""

from typing import Any

from gputool_core.errors import GputoolError, RuleError
from gputool_core.quantities import checked_integer, checked_integers
from gputool_core.tensormap.copy import Copy
from gputool_core.tensormap.copy_rules import FAULT_KINDS, check_copy, check_direction
from gputool_core.tensormap.tensor_map import TensorMap
from gputool_core.tma.faults import DeviceFault
from gputool_core.tma.plan import require_modelled


def described_copy(
    tensor_map: TensorMap, smem_address: Any, coords: Any, offsets: Any, rows: Any, halo: Any = None
) -> Copy:
    """Raises RuleError unless the operands are whole numbers, and as many as the map needs."""
    return Copy(
        tensor_map,
        checked_integer("smem_address", smem_address, lowest=None, rule="operands"),
        checked_integers("coords", coords, "operands"),
        None if offsets is None else checked_integers("offsets", offsets, "operands"),
        None if rows is None else checked_integers("rows", rows, "operands"),
        halo=None if halo is None else checked_integer("halo", halo, lowest=None, rule="operands"),
    )


def explain_refusal(
    copy: Copy, tensor_bytes: int, shared_bytes: int, label: str = ""
) -> GputoolError:
    """The error for a copy that a kernel would not do. One that is not emulated raises."""
    if findings := [*check_copy(copy), *check_direction(copy.descriptor, copy.store)]:
        rule, message = findings[0].rule, f"{label}{findings[0]}"
        if rule in FAULT_KINDS:
            return DeviceFault(FAULT_KINDS[rule], message)
        return RuleError(rule, message)
    require_modelled(copy.descriptor, copy.halo)
    end = copy.smem_address + copy.shared_bytes
    if copy.smem_address < 0 or end > shared_bytes:
        return RuleError(
            "shared-size",
            f"{label}the tile takes shared bytes {copy.smem_address} to {end - 1}, but shared "
            f"has {shared_bytes} bytes",
        )
    if tensor_bytes < copy.descriptor.tensor_bytes:
        return RuleError(
            "tensor-size",
            f"the map describes {copy.descriptor.tensor_bytes} bytes, but the tensor has only "
            f"{tensor_bytes}",
        )
    columns = copy.overrun_columns()
    return RuleError(
        "tensor-size",
        f"the store overruns into columns {columns.start}..{columns.stop - 1}, past the end of "
        f"the tensor's {tensor_bytes} bytes; a GPU would write there too, so allocate "
        f"{copy.descriptor.tensor_bytes + len(columns) * copy.descriptor.element_bits // 8}",
    )
