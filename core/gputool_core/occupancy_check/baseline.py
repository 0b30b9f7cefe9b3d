"""The baseline file: one build's figures, to hold later builds to. docs/ci.md has its format."""

import json
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, get_type_hints

from gputool_core.devices import find_device
from gputool_core.errors import InputError, RuleError
from gputool_core.names import stable_symbol
from gputool_core.occupancy.obstacles import Verdict
from gputool_core.resources.estimate import ESTIMATOR_VERSION
from gputool_core.resources.kernel import RegisterSource
from gputool_core.resources.kernel_occupancy import BlockSource, KernelOccupancy
from gputool_core.resources.launches import LaunchRequest
from gputool_core.text import check_version, decode_text, with_plain_spaces

BASELINE_FORMAT = "gputool-baseline"
BASELINE_VERSION = 1

_LARGEST_FIGURE = 2**63


class Record(NamedTuple):
    """One kernel on one architecture. The fields are the file's, in its order."""

    name: str
    device: str
    block_size: int
    block_size_from: str
    dynamic_smem: int | None
    dynamic_smem_is_given: bool
    carveout: int | None
    opt_in: bool
    registers: int
    static_smem: int
    barriers: int | None
    stack: int | None
    spill_stores: int | None
    spill_loads: int | None
    launch: str
    fewest_warps: int
    most_warps: int
    registers_from: str
    ptxas: str | None
    ptxas_arguments: str

    @property
    def key(self) -> tuple[str, str]:
        return self.name, self.device

    @property
    def identity(self) -> tuple[object, ...]:
        """What tells it from its namesakes, whatever dynamic size it is worked out at."""
        return *self.key, self.block_size, self.registers, self.static_smem, self.stack

    @property
    def request(self) -> LaunchRequest:
        return LaunchRequest((self.block_size,), self.dynamic_smem, self.carveout, self.opt_in)


class Baseline(NamedTuple):
    source: str
    devices: tuple[str, ...]  # As --arch gave them; none if the code's own targets were used.
    records: tuple[Record, ...]
    estimator: int = 1  # The version that made its estimates.


def key_of(name: str, architecture: int) -> tuple[str, str]:
    return stable_symbol(name), f"sm_{architecture}"


def record_of(report: KernelOccupancy) -> Record:
    kernel, launch = report.kernel, report.launch
    fewest_warps, most_warps = report.warps_range
    name, device = key_of(kernel.name, report.device.arch.number)
    return Record(
        name=name,
        device=device,
        block_size=launch.block_size,
        block_size_from=str(report.block_first_from),
        dynamic_smem=report.dynamic_smem,
        dynamic_smem_is_given=report.request.dynamic_smem is not None,
        carveout=launch.carveout,
        opt_in=launch.opt_in,
        registers=kernel.registers,
        static_smem=kernel.static_smem,
        barriers=kernel.barriers,
        stack=kernel.stack,
        spill_stores=kernel.spill_stores,
        spill_loads=kernel.spill_loads,
        launch=str(report.verdict),
        fewest_warps=fewest_warps,
        most_warps=most_warps,
        registers_from=str(kernel.register_usage.source),
        ptxas=kernel.toolchain.version,
        ptxas_arguments=" ".join(kernel.toolchain.arguments),
    )


def baseline_text(reports: Iterable[KernelOccupancy], devices: Sequence[str]) -> str:
    """JSON with one sorted line for each kernel, so that a diff shows just those that changed."""
    records = set(map(record_of, reports))
    lines = sorted(json.dumps(record._asdict()) for record in records)
    head = {"format": BASELINE_FORMAT, "version": BASELINE_VERSION, "devices": sorted(devices)}
    if any(record.registers_from == RegisterSource.ESTIMATE for record in records):
        head["estimator"] = ESTIMATOR_VERSION
    fields = "".join(f'  "{key}": {json.dumps(value)},\n' for key, value in head.items())
    kernels = ",\n".join(f"    {line}" for line in lines)
    return f'{{\n{fields}  "kernels": [\n{kernels}\n  ]\n}}\n'


def parse_baseline(data: bytes, source: str) -> Baseline:
    try:
        document = json.loads(with_plain_spaces(decode_text(data, source)))
    except json.JSONDecodeError as error:
        raise InputError(f"this is not a baseline: {error.msg}", source, error.lineno) from error
    except (ValueError, RecursionError) as error:
        raise InputError(
            "this is not a baseline: it nests too deeply or has too long a number", source
        ) from error
    if not isinstance(document, dict) or document.get("format") != BASELINE_FORMAT:
        raise InputError("this is not a baseline; make one with --save-baseline", source)
    check_version(document.get("version"), BASELINE_VERSION, source)
    devices, kernels = document.get("devices"), document.get("kernels")
    if not isinstance(devices, list) or not isinstance(kernels, list):
        raise InputError("it needs the lists `devices` and `kernels`", source)
    if type(estimator := document.get("estimator", 1)) is not int:
        raise InputError(f"its `estimator` is {estimator!r:.40}, not a whole number", source)
    try:
        for name in devices:
            if str(name).lower() != "all":
                find_device(str(name))
        types = get_type_hints(Record)
        records = tuple(_record(each, number, types) for number, each in enumerate(kernels, 1))
    except RuleError as error:
        raise InputError(str(error), source) from error
    return Baseline(source, tuple(map(str, devices)), records, estimator)


def _record(fields: object, number: int, types: dict[str, Any]) -> Record:
    if not isinstance(fields, dict):
        raise RuleError("baseline", f"kernel number {number} is not an object")
    allowed = {
        "block_size": range(1, _LARGEST_FIGURE),
        "carveout": range(101),
        "block_size_from": list(BlockSource),
        "launch": list(Verdict),
        "registers_from": list(RegisterSource),
    }
    for name, kind in types.items():
        value = fields.get(name)
        is_sound = isinstance(value, kind) and name in fields
        if is_sound and (type(value) is int or (value is not None and name in allowed)):
            is_sound = value in allowed.get(name, range(_LARGEST_FIGURE))
        if not is_sound:
            found = f"it is {value!r:.40}" if name in fields else "it is missing"
            raise RuleError("baseline", f"kernel number {number} has no valid `{name}`: {found}")
    return Record(*(fields[name] for name in types))
