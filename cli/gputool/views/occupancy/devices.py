"""The list of architectures and named GPUs."""

from dataclasses import asdict

from gputool.views.page import Heading, Section
from gputool.views.report import Report, csv_rows
from gputool.views.table import Column, Table, numeric
from gputool_core.devices import ARCHITECTURES, GPUS, KIB, Device


def devices_report() -> Report:
    architectures = [_record(device) for device in ARCHITECTURES.values()]
    gpus = [_record(device) for device in GPUS.values()]
    page: list[Section] = [
        [Heading("Architectures")],
        [_architecture_table()],
        ["Limits are per SM; Block is the most shared memory one block can opt in to."],
        [Heading("GPUs")],
        [_gpu_table()],
        ["Boards that share a name can differ in SMs: --sms overrides the count."],
    ]
    return Report(
        page=lambda medium: page,
        json=lambda: {"architectures": architectures, "gpus": gpus},
        csv=lambda: csv_rows(architectures + gpus),
    )


def _record(device: Device) -> dict[str, object]:
    derived = {"arch": str(device.arch), "smem_per_sm": device.smem_per_sm}
    return {"name": device.name, **asdict(device), **derived}


def _architecture_table() -> Table:
    numbers = numeric("Warps", "Blocks", "Registers", "Shared", "Block")
    rows = [
        [
            device.name,
            device.family or "-",
            str(device.max_warps_per_sm),
            str(device.max_blocks_per_sm),
            f"{device.regs_per_sm:,}",
            f"{device.smem_per_sm // KIB} KiB",
            f"{device.smem_per_block_optin // KIB} KiB",
            "provisional" if device.provisional else "",
        ]
        for device in ARCHITECTURES.values()
    ]
    return Table([Column("Arch"), Column("Family"), *numbers, Column("Note")], rows)


def _gpu_table() -> Table:
    columns = [Column("GPU"), Column("Arch"), *numeric("SMs"), Column("SM count from", folds=True)]
    gpus = GPUS.values()
    rows = [[gpu.name, str(gpu.arch), str(gpu.sm_count), gpu.sm_count_source or ""] for gpu in gpus]
    return Table(columns, rows)
