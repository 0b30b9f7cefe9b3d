"""The baseline file: one build's figures, to hold later builds to. docs/ci.md has its format."""

import json
from collections.abc import Iterable, Sequence
from typing import Annotated

import msgspec

from gputool_core.errors import InputError, option
from gputool_core.inputs.files import Input
from gputool_core.names import stable_symbol
from gputool_core.occupancy.obstacles import LaunchStatus
from gputool_core.resources.kernel import RegisterSource
from gputool_core.resources.kernel_occupancy import BlockSource, KernelOccupancy
from gputool_core.resources.launch_request import LaunchRequest
from gputool_core.schemas import convert
from gputool_core.text import check_version, decode_text, with_plain_spaces

BASELINE_FORMAT = "gputool-baseline"
BASELINE_VERSION = 1

_Figure = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]


class Record(msgspec.Struct, frozen=True, omit_defaults=True):
    """One kernel on one architecture. The fields are the file's, in its order."""

    name: str
    device: str
    block_size: Annotated[int, msgspec.Meta(ge=1, le=2**63 - 1)]
    block_size_from: BlockSource
    dynamic_smem: _Figure | None
    dynamic_smem_is_given: bool
    carveout: Annotated[int, msgspec.Meta(ge=0, le=100)] | None
    opt_in: bool
    registers: _Figure
    static_smem: _Figure
    barriers: _Figure | None
    stack: _Figure | None
    spill_stores: _Figure | None
    spill_loads: _Figure | None
    launch: LaunchStatus
    fewest_warps: _Figure
    most_warps: _Figure
    registers_from: RegisterSource
    ptxas: str | None
    ptxas_arguments: str
    spill_instructions: _Figure | None = None
    tensor_memory_columns: _Figure | None = 0
    cluster: tuple[Annotated[int, msgspec.Meta(ge=1, le=2**63 - 1)], ...] | None = None  # If given.

    @property
    def key(self) -> tuple[str, str]:
        return self.name, self.device

    @property
    def identity(self) -> tuple[object, ...]:
        """What tells it from its namesakes, whatever dynamic size it is worked out at."""
        return *self.key, self.block_size, self.registers, self.static_smem, self.stack

    @property
    def spills(self) -> bool | None:
        """None if that is unknown."""
        figures = self.spill_stores, self.spill_loads, self.spill_instructions
        return None if figures == (None, None, None) else any(figures)

    @property
    def request(self) -> LaunchRequest:
        return LaunchRequest(
            (self.block_size,), self.dynamic_smem, self.carveout, self.opt_in, cluster=self.cluster
        )


class Baseline(msgspec.Struct, frozen=True):
    devices: tuple[str, ...]  # As the user named them; none if the code's own targets were used.
    kernels: tuple[Record, ...]

    @property
    def ptxas_versions(self) -> set[str]:
        return {record.ptxas for record in self.kernels if record.ptxas}


def key_of(name: str, architecture: int) -> tuple[str, str]:
    return stable_symbol(name), f"sm_{architecture}"


def record_of(row: KernelOccupancy) -> Record:
    kernel, launch = row.kernel, row.launch
    fewest_warps, most_warps = row.warps_range
    name, device = key_of(kernel.name, row.device.arch.number)
    return Record(
        name=name,
        device=device,
        block_size=launch.block_size,
        block_size_from=row.block_first_from,
        dynamic_smem=row.dynamic_smem,
        dynamic_smem_is_given=row.request.dynamic_smem is not None,
        carveout=launch.carveout,
        opt_in=launch.opt_in,
        registers=kernel.registers,
        static_smem=kernel.static_smem,
        barriers=kernel.barriers,
        stack=kernel.stack,
        spill_stores=kernel.spill_stores,
        spill_loads=kernel.spill_loads,
        launch=row.status,
        fewest_warps=fewest_warps,
        most_warps=most_warps,
        registers_from=kernel.register_usage.source,
        ptxas=kernel.toolchain.version,
        ptxas_arguments=" ".join(kernel.toolchain.arguments),
        spill_instructions=kernel.spill_instructions or None,
        tensor_memory_columns=kernel.tensor_memory.columns,
        cluster=None if row.request.framework else row.request.cluster,
    )


def baseline_text(records: Iterable[Record], devices: Sequence[str]) -> str:
    """JSON with one sorted line for each kernel, so that a diff shows just those that changed."""
    lines = sorted({json.dumps(msgspec.to_builtins(record)) for record in records})
    head = {"format": BASELINE_FORMAT, "version": BASELINE_VERSION, "devices": sorted(devices)}
    fields = "".join(f'  "{key}": {json.dumps(value)},\n' for key, value in head.items())
    kernels = ",\n".join(f"    {line}" for line in lines)
    return f'{{\n{fields}  "kernels": [\n{kernels}\n  ]\n}}\n'


def read_baseline(file: Input) -> Baseline:
    """Read a baseline file of any version so far. Raises InputError."""
    source = file.name
    try:
        document = json.loads(with_plain_spaces(decode_text(file.read(), source)))
    except json.JSONDecodeError as error:
        raise InputError(f"this is not a baseline: {error.msg}", source, error.lineno) from error
    except (ValueError, RecursionError) as error:
        raise InputError(
            "this is not a baseline: it nests too deeply or has too long a number", source
        ) from error
    if not isinstance(document, dict) or document.get("format") != BASELINE_FORMAT:
        raise InputError(f"this is not a baseline; make one with {option('save_baseline')}", source)
    check_version(document.get("version"), BASELINE_VERSION, source)
    return convert(document, Baseline, source)
