"""How the host launches a kernel, and the file that says so for many kernels by name."""

from collections.abc import Mapping
from math import prod
from typing import NamedTuple

from gputool_core.errors import InputError, RuleError
from gputool_core.quantities import read_shape, read_size
from gputool_core.text import check_version, decode_toml

LAUNCHES_VERSION = 1
_KEYS = ("kernel", "block", "dynamic_smem", "carveout", "grid")


class LaunchRequest(NamedTuple):
    """What the host would ask for. None leaves a figure to be worked out, or unknown."""

    block: tuple[int, ...] | None = None
    dynamic_smem: int | None = None
    carveout: int | None = None
    opt_in: bool = True
    grid: int | None = None
    stages: int | None = None

    def overridden_by(self, other: "LaunchRequest") -> "LaunchRequest":
        """Figures that `other` gives replace these. Not opting in holds if either says so."""
        merged = LaunchRequest._make(
            b if b is not None else a for a, b in zip(self, other, strict=True)
        )
        return merged._replace(opt_in=self.opt_in and other.opt_in)


class NamedLaunch(NamedTuple):
    pattern: str
    request: LaunchRequest


def parse_launches(data: bytes, source: str) -> tuple[NamedLaunch, ...]:
    document = decode_toml(data, source)
    check_version(document.pop("version", LAUNCHES_VERSION), LAUNCHES_VERSION, source)
    tables = document.pop("launch", None)
    if document or not isinstance(tables, list) or not all(isinstance(t, dict) for t in tables):
        raise InputError(
            'it must hold only [[launch]] tables, each with kernel = "pattern" and a block or '
            "dynamic_smem",
            source,
        )
    launches = []
    for number, table in enumerate(tables, 1):
        try:
            launches.append(_named_launch(table))
        except RuleError as error:
            raise InputError(f"[[launch]] number {number}: {error}", source) from error
    return tuple(launches)


def _named_launch(table: Mapping[str, object]) -> NamedLaunch:
    if unknown := [key for key in table if key not in _KEYS]:
        raise RuleError("launch", f"{unknown[0]!r} is no key; use {', '.join(_KEYS)}")
    pattern, block, smem, carveout, grid = map(table.get, _KEYS)
    if not isinstance(pattern, str):
        raise RuleError("launch", 'it needs kernel = "pattern"')
    if carveout is not None and (type(carveout) is not int or not 0 <= carveout <= 100):
        raise RuleError("launch", f"carveout is {carveout!r}; use a whole percentage from 0 to 100")
    request = LaunchRequest(
        block=None if block is None else _shape(block),
        dynamic_smem=None if smem is None else read_size(smem),
        carveout=carveout,
        grid=None if grid is None else prod(_shape(grid)),
    )
    return NamedLaunch(pattern, request)


def _shape(value: object) -> tuple[int, ...]:
    return read_shape("x".join(map(str, value)) if isinstance(value, list) else value, 3)
