"""The TOML file that gives kernels their launches by name. docs/occupancy.md describes it."""

import json
from collections.abc import Mapping
from typing import Annotated

import msgspec

from gputool_core.errors import InputError, RuleError
from gputool_core.inputs.files import Input
from gputool_core.quantities import read_shape, read_size
from gputool_core.resources.launch_request import LaunchRequest
from gputool_core.schemas import convert
from gputool_core.text import check_version, decode_toml

LAUNCHES_VERSION = 1

_Shape = int | str | list[int | str] | None


class _LaunchTable(msgspec.Struct, forbid_unknown_fields=True):
    kernel: str
    block: _Shape = None
    dynamic_smem: int | float | str | None = None
    carveout: Annotated[int, msgspec.Meta(ge=0, le=100)] | None = None
    grid: _Shape = None
    cluster: _Shape = None
    cooperative: bool | None = None


class _LaunchFile(msgspec.Struct, forbid_unknown_fields=True):
    launch: list[_LaunchTable]


def read_launches(file: Input) -> dict[str, LaunchRequest]:
    """Return the launch for each kernel pattern, in the file's order. Raises InputError."""
    source, document = file.name, decode_toml(file.read(), file.name)
    check_version(document.pop("version", LAUNCHES_VERSION), LAUNCHES_VERSION, source)
    launches: dict[str, LaunchRequest] = {}
    for number, table in enumerate(convert(document, _LaunchFile, source).launch, 1):
        try:
            smem = None if table.dynamic_smem is None else read_size(table.dynamic_smem)
            block, grid, cluster = map(_shape, (table.block, table.grid, table.cluster))
        except RuleError as error:
            raise InputError(str(error), f"{source}, launch {number}") from error
        request = LaunchRequest(
            block, smem, table.carveout, grid=grid, cluster=cluster, cooperative=table.cooperative
        )
        launches.setdefault(table.kernel, request)
    return launches


def launches_text(launches: Mapping[str, LaunchRequest]) -> str:
    """The file that `read_launches` reads back. What JSON writes of these values is TOML too."""
    lines = [f"version = {LAUNCHES_VERSION}", *["launch = []"] * (not launches)]
    for kernel, request in launches.items():
        values = {"kernel": kernel} | request._asdict()
        given = (name for name in _LaunchTable.__struct_fields__ if values[name] is not None)
        lines += ["", "[[launch]]", *(f"{name} = {json.dumps(values[name])}" for name in given)]
    return "\n".join(lines) + "\n"


def _shape(value: _Shape) -> tuple[int, ...] | None:
    text = "x".join(map(str, value)) if isinstance(value, list) else value
    return None if text is None else read_shape(text, 3)
