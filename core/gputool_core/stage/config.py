"""A stage's shape, and the checks that the stage's other arguments share."""

import operator
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from gputool_core.errors import RuleError
from gputool_core.quantities import checked_integer, shape_text
from gputool_core.swizzle import Swizzle

Pair = tuple[int, int]


@dataclass(frozen=True, slots=True, init=False)
class StageMemoryConfig:
    """A matrix of `stage_shape` rows and columns, cut into tiles of `tile_shape`.

    A line is a row of a row-major matrix and a column of a column-major one.
    """

    stage_shape: Pair
    tile_shape: Pair
    swizzle: Swizzle
    matrix_layout: str  # "row" or "col"
    num_stages: int  # Buffers.
    vector_size: int | None  # Elements. None: the widest that fits, up to 16 bytes.
    num_planes: int  # Warps. Only the ordered layout reads it.
    padding: int  # Unused elements after each line, where TMA does not fill it.

    def __init__(
        self,
        stage_shape: Sequence[int],
        tile_shape: Sequence[int] = (16, 16),
        *,
        swizzle: Swizzle | str = "none",
        matrix_layout: str = "row",
        num_stages: int = 1,
        vector_size: int | None = None,
        num_planes: int = 1,
        padding: int = 0,
    ) -> None:
        values = {
            "stage_shape": checked_pair("stage_shape", stage_shape, lowest=1),
            "tile_shape": checked_pair("tile_shape", tile_shape, lowest=1),
            "swizzle": swizzle if isinstance(swizzle, Swizzle) else Swizzle.named(swizzle),
            "matrix_layout": one_of("matrix_layout", matrix_layout, ("row", "col")),
            "num_stages": checked_integer("num_stages", num_stages),
            "vector_size": None
            if vector_size is None
            else checked_integer("vector_size", vector_size),
            "num_planes": checked_integer("num_planes", num_planes),
            "padding": checked_integer("padding", padding, lowest=0),
        }
        for name, value in values.items():
            object.__setattr__(self, name, value)
        if any(map(operator.mod, self.stage_shape, self.tile_shape)):
            raise RuleError(
                "whole-tiles",
                f"a stage of {shape_text(self.stage_shape)} is not a whole number of "
                f"{shape_text(self.tile_shape)} tiles",
            )

    @property
    def tile_grid(self) -> Pair:
        """How many tiles there are down and across."""
        return self.stage_shape[0] // self.tile_shape[0], self.stage_shape[1] // self.tile_shape[1]

    @property
    def is_row_major(self) -> bool:
        return self.matrix_layout == "row"


def checked_pair(name: str, pair: Any, lowest: int) -> Pair:
    try:
        row, column = pair
    except (TypeError, ValueError):
        raise RuleError(name, f"{name} is {pair!r:.40}; give two numbers, rows first") from None
    return checked_integer(name, row, lowest), checked_integer(name, column, lowest)


def index_within(name: str, index: Any, shape: Pair) -> Pair:
    row, column = checked_pair(name, index, lowest=0)
    if row >= shape[0] or column >= shape[1]:
        last = (shape[0] - 1, shape[1] - 1)
        raise RuleError(name, f"there is no {name} {(row, column)}; the last is {last}")
    return row, column


def one_of(name: str, value: Any, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise RuleError(name, f"{name} is {value!r:.40}; use one of {', '.join(choices)}")
    return value
