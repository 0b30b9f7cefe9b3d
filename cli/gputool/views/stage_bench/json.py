"""Staging runs as JSON."""

import math
from collections.abc import Sequence

from gputool_core.stage_bench.bench import Run, WorkloadResult, best_of
from gputool_core.stage_bench.descriptors import OperandDescriptor
from gputool_core.stage_bench.verify import Mismatch


def as_json(results: Sequence[WorkloadResult], passed: bool) -> dict[str, object]:
    runs = [run for result in results for run in result.runs]
    return {
        "passed": passed,
        "runs": run_objects(results),
        "recommended": runs.index(best_of(runs)),
        "left_out": [
            {"workload": str(result.runs[0].design.workload), "swizzle": swizzle, "reason": reason}
            for result in results
            for swizzle, reason in result.left_out.items()
        ],
    }


def run_objects(results: Sequence[WorkloadResult]) -> list[dict[str, object]]:
    return [_run(run, run is result.recommended) for result in results for run in result.runs]


def _run(run: Run, is_best: bool) -> dict[str, object]:
    design = run.design
    return {
        "workload": str(design.workload),
        "dtype": design.elements.name,
        "layout": design.layout,
        "swizzle": design.swizzle,
        "pad": design.variant.pad,
        "stage_shape": design.stage_shape,
        "stage_n": design.block_shape[1],
        "tile": design.tile_shape,
        "stages": design.stages,
        "read": design.read,
        "arch": str(design.device.arch),
        "block_size": design.block,
        "registers": design.registers,
        "verified": run.verified,
        "mismatch": run.mismatch and _mismatch(run.mismatch),
        "best_for_workload": is_best,
        "wavefronts": design.banks.wavefronts,
        "ideal_wavefronts": design.banks.ideal_wavefronts,
        "worst_conflicts": design.worst_tile.cost.conflicts,
        "shared_bytes": design.shared_bytes,
        "active_blocks": design.occupancy.active_blocks,
        "active_blocks_is_upper_bound": design.registers is None,
        "max_stages": design.max_stages,
        "copies_per_stage": design.copies_per_stage,
        "vector_bytes": None if design.layout == "tma" else design.vector_bytes,
        "launches": len(design.launches),
        "matrix_descriptors": list(map(_descriptor, design.matrix_descriptors)),
        "unconfirmed": design.unconfirmed,
        "bytes": design.total_bytes,
        "fill_bytes": run.fill_bytes,
        "cpu_threads": run.threads,
        "seconds": run.timing.seconds,
        "bytes_per_second": run.bytes_per_second,
        "copy_ratio": run.copy_ratio,
    }


def _descriptor(found: OperandDescriptor) -> dict[str, object]:
    fields = None if found.problem else found.fields
    return {
        "operand": found.operand,
        "instruction": found.instruction,
        "major": found.major,
        "descriptor": fields and f"{found.encode():#018x}",  # JSON's numbers stop at 53 bits.
        "swizzle": fields and fields.swizzle,
        "leading_offset": fields and fields.leading_offset,
        "stride_offset": fields and fields.stride_offset,
        "k_starts": fields and found.k_starts,
        "reason": found.problem,
    }


def _mismatch(mismatch: Mismatch) -> dict[str, object]:
    staged = mismatch.staged if math.isfinite(mismatch.staged) else None
    place = {"row": mismatch.row, "column": mismatch.column}
    return {**place, "staged": staged, "expected": mismatch.expected}
