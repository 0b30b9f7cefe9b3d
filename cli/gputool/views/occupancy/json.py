"""Occupancy as JSON and CSV, for scripts. A field's name and meaning never change."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from gputool.views.report import CsvRows, csv_rows
from gputool_core.checks import CheckResult, Status
from gputool_core.occupancy.sweep import Axis, Sweep
from gputool_core.occupancy_check.result import OccupancyResult
from gputool_core.resources.kernel_occupancy import KernelOccupancy
from gputool_core.resources.register_caps import cap_in_force

if TYPE_CHECKING:
    from gputool_core.occupancy_check.comparison import BaselineComparison

_CSV_FIELDS = (
    *("name", "demangled", "source", "location", "arch", "device", "block_size", "block_size_from"),
    *("registers", "registers_low", "registers_high", "registers_from"),
    *("static_smem", "dynamic_smem", "barriers", "stack", "spill_stores", "spill_loads"),
    *("active_blocks", "active_warps", "occupancy", "occupancy_low", "occupancy_high"),
    *("occupancy_is_upper_bound", "limiters", "launch", "max_block_size", "best_block_size"),
    *("max_cooperative_grid", "waves", "last_wave_fill", "ptxas", "advice", "notes"),
    *("spill_instructions", "tensor_memory_columns", "max_active_clusters"),
)
_SWEEP_FIELDS = ("first", "last", "active_blocks", "active_warps", "occupancy")
_CAP_FIELDS = ("registers", "spill_stores", "spill_loads")


def result_object(result: OccupancyResult, sweeps: Sequence[Sweep]) -> dict[str, object]:
    kernels = [_kernel_object(row) for row in result.rows]
    for kernel, sweep in zip(kernels, sweeps, strict=False):
        kernel["sweep"] = {"axis": sweep.axis, "steps": _steps(sweep)}
    if result.request.wants_lines:
        for kernel, row in zip(kernels, result.rows, strict=True):
            lines = result.lines.get(row)
            kernel["lines"] = None if lines is None else [line._asdict() for line in lines]
    return {
        "kernels": kernels,
        "failures": [*map(_check_object, result.checks_with(Status.FAILED))],
        "undecided": [*map(_check_object, result.checks_with(Status.UNDECIDED))],
        "comparison": result.comparison and _comparison_object(result.comparison),
        "ptxas": result.ptxas and result.ptxas._asdict(),
        "left_out": list(result.left_out),
    }


def _check_object(check: CheckResult) -> dict[str, object]:
    message = str(check)
    return {"kernel": check.subject, "device": check.device, "gate": check.rule, "message": message}


def _comparison_object(comparison: "BaselineComparison") -> dict[str, object]:
    from msgspec import to_builtins

    changes = [
        to_builtins(change._asdict()) | {"reasons": list(change.reasons)}
        for change in comparison.changes
    ]
    return {"changes": changes, "notes": comparison.notes}


def _kernel_object(row: KernelOccupancy) -> dict[str, object]:
    kernel, result, waves = row.kernel, row.result, row.waves
    usage, cap = kernel.register_usage, cap_in_force(kernel)
    return {
        "name": kernel.name,
        "demangled": kernel.demangled,
        "source": kernel.source,
        "location": kernel.location,
        "arch": str(kernel.arch),
        "device": row.device.name,
        "block_size": row.launch.block_size,
        "block_size_from": row.block_size_from,
        "registers": usage.registers,
        "registers_range": [usage.low, usage.high],
        "registers_from": usage.source,
        "register_cap": cap and cap.registers,
        "register_cap_from": cap and str(cap),
        "configuration": row.request.configuration,
        "static_smem": kernel.static_smem if kernel.static_smem_is_known else None,
        "dynamic_smem": row.dynamic_smem,
        "barriers": kernel.barriers,
        "stack": kernel.stack,
        "spill_stores": kernel.spill_stores,
        "spill_loads": kernel.spill_loads,
        "spill_instructions": kernel.spill_instructions,
        "tensor_memory_columns": kernel.tensor_memory.columns,
        "cluster_shape": row.cluster and (*row.cluster, 1, 1)[:3],
        "ptxas": kernel.toolchain.version,
        "active_blocks": result.active_blocks,
        "active_warps": result.active_warps,
        "occupancy": result.occupancy,
        "occupancy_range": row.occupancy_range,
        "occupancy_is_upper_bound": row.is_upper_bound,
        "limiters": result.limiters,
        "limits": dict(result.limits),
        "launch": row.status,
        "max_block_size": row.max_block_size,
        "best_block_size": row.best_block_size,
        "sms": row.device.sm_count,
        "max_cooperative_grid": row.max_cooperative_grid,
        "max_active_clusters": row.max_active_clusters,
        "whole_gpu_is_upper_bound": row.whole_gpu_is_upper_bound,
        "grid": row.grid,
        "cooperative": row.is_cooperative,
        "waves": waves and waves.waves,
        "last_wave_blocks": waves and waves.last_wave_blocks,
        "last_wave_fill": waves and waves.last_wave_fill,
        "slots_used": waves and waves.slots_used,
        "advice": list(row.advice),
        "notes": [note.text for note in row.notes],
    }


def result_rows(result: OccupancyResult, sweeps: Sequence[Sweep]) -> CsvRows:
    if sweeps:
        steps = [
            _owner(row) | {"axis": sweep.axis, **step}
            for row, sweep in zip(result.rows, sweeps, strict=True)
            for step in _steps(sweep)
        ]
        return csv_rows(steps)
    if result.lines:
        return csv_rows(
            [_owner(r) | line._asdict() for r in result.rows for line in result.lines.get(r, ())]
        )
    return csv_rows([*map(_flat_record, result.rows)], _CSV_FIELDS)


def _flat_record(row: KernelOccupancy) -> dict[str, object]:
    usage, (version, arguments) = row.kernel.register_usage, row.kernel.toolchain
    return _kernel_object(row) | {
        "registers_low": usage.low,
        "registers_high": usage.high,
        "occupancy_low": row.occupancy_range[0],
        "occupancy_high": row.occupancy_range[1],
        "occupancy_is_upper_bound": str(row.is_upper_bound).lower(),
        "limiters": "+".join(row.result.limiters),
        "ptxas": version and " ".join([version, *arguments]),
        "advice": " ".join(row.advice),
        "notes": " ".join(note.text for note in row.notes),
    }


def _owner(row: KernelOccupancy) -> dict[str, object]:
    return {
        "name": row.kernel.name,
        "arch": str(row.kernel.arch),
        "device": row.device.name,
        "registers_from": row.kernel.register_usage.source,
    }


def _steps(sweep: Sweep) -> list[dict[str, object]]:
    fields = (*_SWEEP_FIELDS, *(_CAP_FIELDS if sweep.axis is Axis.MAX_REGISTERS else ()))
    figures = (
        (first, last, result.active_blocks, result.active_warps, result.occupancy, *built)
        for first, last, result, *built in sweep.steps
    )
    return [dict(zip(fields, values, strict=False)) for values in figures]
