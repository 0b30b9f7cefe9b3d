"""Occupancy as JSON and CSV, for scripts. A field's name and meaning never change."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from gputool.views.table import csv_text
from gputool_core.occupancy.sweep import Sweep
from gputool_core.occupancy_check.gates import Objection
from gputool_core.occupancy_check.run import Answer
from gputool_core.resources.kernel_occupancy import KernelOccupancy

if TYPE_CHECKING:
    from gputool_core.occupancy_check.comparison import Comparison

_CSV_FIELDS = (
    *("name", "demangled", "source", "location", "arch", "device", "block_size", "block_size_from"),
    *("registers", "registers_low", "registers_high", "registers_from"),
    *("static_smem", "dynamic_smem", "barriers", "stack", "spill_stores", "spill_loads"),
    *("active_blocks", "active_warps", "occupancy", "occupancy_low", "occupancy_high"),
    *("occupancy_is_upper_bound", "limiters", "launch", "max_block_size", "best_block_size"),
    *("max_cooperative_grid", "waves", "last_wave_fill", "ptxas", "advice", "notes"),
)
_SWEEP_FIELDS = ("first", "last", "active_blocks", "active_warps", "occupancy")


def answer_object(answer: Answer, sweeps: Sequence[Sweep]) -> dict[str, object]:
    kernels = [_kernel_object(report) for report in answer.reports]
    for kernel, sweep in zip(kernels, sweeps, strict=False):
        steps = [dict(zip(_SWEEP_FIELDS, row, strict=True)) for row in _sweep_rows(sweep)]
        kernel["sweep"] = {"axis": sweep.axis, "steps": steps}
    return {
        "kernels": kernels,
        "failures": list(map(_objection_object, answer.failures)),
        "undecided": list(map(_objection_object, answer.undecided)),
        "comparison": answer.comparison and _comparison_object(answer.comparison),
        "ptxas": answer.ptxas and answer.ptxas._asdict(),
        "left_out": answer.left_out,
    }


def _objection_object(objection: Objection) -> dict[str, object]:
    gate, kernel, device, message, _ = objection
    return {"kernel": kernel, "device": device, "gate": gate, "message": message}


def _comparison_object(comparison: "Comparison") -> dict[str, object]:
    changes = [
        change._asdict()
        | {
            "before": change.before and change.before._asdict(),
            "after": change.after and change.after._asdict(),
        }
        for change in comparison.changes
    ]
    return {"changes": changes, "notes": comparison.notes}


def _kernel_object(report: KernelOccupancy) -> dict[str, object]:
    kernel, result, waves = report.kernel, report.result, report.waves
    usage = kernel.register_usage
    return {
        "name": kernel.name,
        "demangled": kernel.demangled,
        "source": kernel.source,
        "location": kernel.location,
        "arch": str(kernel.arch),
        "device": report.device.name,
        "block_size": report.launch.block_size,
        "block_size_from": report.block_size_from,
        "registers": usage.registers,
        "registers_range": [usage.low, usage.high],
        "registers_from": usage.source,
        "static_smem": kernel.static_smem,
        "dynamic_smem": report.dynamic_smem,
        "barriers": kernel.barriers,
        "stack": kernel.stack,
        "spill_stores": kernel.spill_stores,
        "spill_loads": kernel.spill_loads,
        "cluster_shape": kernel.bounds.reqnctapercluster,
        "active_blocks": result.active_blocks,
        "active_warps": result.active_warps,
        "occupancy": result.occupancy,
        "occupancy_range": report.occupancy_range,
        "occupancy_is_upper_bound": report.is_upper_bound,
        "limiters": result.limiters,
        "limits": dict(result.limits),
        "launch": report.verdict,
        "max_block_size": report.max_block_size,
        "best_block_size": report.best_block_size,
        "sms": report.device.sm_count,
        "max_cooperative_grid": report.max_cooperative_grid,
        "grid": report.request.grid,
        "waves": waves and waves.waves,
        "last_wave_blocks": waves and waves.last_wave_blocks,
        "last_wave_fill": waves and waves.last_wave_fill,
        "slots_used": waves and waves.slots_used,
        "advice": report.advice,
        "notes": [note.text for note in report.notes],
    }


def answer_csv(answer: Answer, sweeps: Sequence[Sweep]) -> str:
    if sweeps:
        return csv_text(
            ("name", "arch", "device", "registers_from", "axis", *_SWEEP_FIELDS),
            (
                (kernel.name, str(kernel.arch), report.device.name, source, sweep.axis, *row)
                for report, sweep in zip(answer.reports, sweeps, strict=True)
                for kernel, source in [(report.kernel, report.kernel.register_usage.source)]
                for row in _sweep_rows(sweep)
            ),
        )
    flat = (_flat_record(report) for report in answer.reports)
    return csv_text(_CSV_FIELDS, ([record[field] for field in _CSV_FIELDS] for record in flat))


def _flat_record(report: KernelOccupancy) -> dict[str, object]:
    usage, (version, arguments) = report.kernel.register_usage, report.kernel.toolchain
    return _kernel_object(report) | {
        "registers_low": usage.low,
        "registers_high": usage.high,
        "occupancy_low": report.occupancy_range[0],
        "occupancy_high": report.occupancy_range[1],
        "occupancy_is_upper_bound": str(report.is_upper_bound).lower(),
        "limiters": "+".join(report.result.limiters),
        "ptxas": version and " ".join([version, *arguments]),
        "advice": " ".join(report.advice),
        "notes": " ".join(note.text for note in report.notes),
    }


def _sweep_rows(sweep: Sweep) -> list[tuple[float, ...]]:
    return [
        (first, last, result.active_blocks, result.active_warps, result.occupancy)
        for first, last, result in sweep.steps
    ]
