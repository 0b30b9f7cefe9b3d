"""For a request that breaks a rule, the nearest one that works. Every suggestion has been tried."""

import math
import operator
from bisect import bisect_left
from collections.abc import Callable, Iterator
from dataclasses import fields, replace
from itertools import chain, islice
from typing import Any

from gputool_core.devices import MAX_REGISTERS_PER_THREAD, MAX_THREADS_PER_BLOCK, WARP_SIZE
from gputool_core.errors import RuleError, option
from gputool_core.quantities import round_up, shape_text
from gputool_core.stage_bench.planning import (
    SWIZZLES,
    BenchRequest,
    Candidates,
    choose,
    stage_n_for,
    stage_shape_for,
    tile_for,
)
from gputool_core.stage_bench.workloads import Convolution
from gputool_core.tensormap.descriptor import CHUNK_BYTES

# Changes to one thing, the smallest first.
Repair = Callable[[BenchRequest], Iterator[BenchRequest]]

_MOST_ATTEMPTS = 300
_LEAST_SIDE = 16
_SIDES = (1, 2, 4, 8, 16, 32, 64, 128, 256)


def choose_or_explain(request: BenchRequest) -> Candidates:
    """As `choose`, but the error also names the options that would work."""
    try:
        return choose(request)
    except RuleError as error:
        message = f"{error} [{error.rule}]"
        if error.rule not in ("dtype", "cute-swizzle") and (working := nearest(request)):
            message += f"\nThe nearest that works: {_changed_options(request, working)}"
        raise RuleError(error.rule, message) from error


def nearest(request: BenchRequest) -> BenchRequest | None:
    """Failing a repair of the design as given, the default design for the same problem."""
    plain = BenchRequest(workload=request.workload, dtype=request.dtype, device=request.device)
    attempts = (islice(_attempts(start, ()), _MOST_ATTEMPTS) for start in (request, plain))
    return next(filter(None, chain(*attempts)), None)


def _attempts(request: BenchRequest, repaired: tuple[str, ...]) -> Iterator[BenchRequest | None]:
    """Depth first: each request that works, and None for each that does not."""
    rule = _broken_rule(request)
    yield None if rule else request
    if rule and repaired[-1:] != (rule,) and repaired.count(rule) < 2:  # One may undo another.
        for repair in _REPAIRS.get(rule, ()):
            for candidate in repair(request):
                yield from _attempts(candidate, (*repaired, rule))


def _broken_rule(request: BenchRequest) -> str | None:
    try:
        choose(request)
    except RuleError as error:
        return error.rule
    return None


def _whole_tiles(request: BenchRequest) -> Iterator[BenchRequest]:
    """The stage rounded to tiles, and then to ever larger powers of two."""
    (rows, columns), tile = stage_shape_for(request), tile_for(request)
    for multiple in _SIDES:
        down, across = (round_up(side, multiple) for side in tile)
        shapes = [(rows, columns), (rows, _round(columns, across)), (_round(rows, down), columns)]
        for shape in dict.fromkeys([*shapes, (_round(rows, down), _round(columns, across))]):
            shaped = request if shape == (rows, columns) else replace(request, stage_shape=shape)
            yield shaped
            yield replace(shaped, stage_n=_round(stage_n_for(request), down))


def _round(value: int, multiple: int) -> int:
    return max((value + multiple // 2) // multiple, 1) * multiple


def _other_tile(request: BenchRequest) -> Iterator[BenchRequest]:
    rows, columns = tile_for(request)
    tiles = [(down, across) for down in {rows, 8, 16} for across in {columns, 8, 16, 32}]
    for tile in sorted(tiles, key=lambda tile: abs(tile[0] - rows) + abs(tile[1] - columns)):
        if tile != (rows, columns):
            yield replace(request, tile=tile)


def _narrower_swizzle(request: BenchRequest) -> Iterator[BenchRequest]:
    if request.swizzle in SWIZZLES:
        narrower = SWIZZLES[: SWIZZLES.index(request.swizzle)]
        yield from (replace(request, swizzle=swizzle) for swizzle in reversed(narrower))


def _fewer_stages(request: BenchRequest) -> Iterator[BenchRequest]:
    def is_too_deep(stages: int) -> bool:
        return _broken_rule(replace(request, stages=stages)) == "shared-size"

    if max_stages := bisect_left(range(1, request.stages or 1), True, key=is_too_deep):
        yield replace(request, stages=max_stages)


def _smaller_stage(request: BenchRequest) -> Iterator[BenchRequest]:
    (rows, columns), tile, n = stage_shape_for(request), tile_for(request), stage_n_for(request)
    while max(rows, n, 2 * columns) > 2 * _LEAST_SIDE:
        if n > max(rows, 2 * columns):
            n = _half(n, tile[0])
        elif rows >= 2 * columns:
            rows = _half(rows, tile[0])
        else:
            columns = _half(columns, tile[1])
        tile = (math.gcd(tile[0], rows, n), math.gcd(tile[1], columns))
        smaller = replace(request, stage_shape=(rows, columns), tile=request.tile and tile)
        smaller = smaller if stage_n_for(smaller) <= n else replace(smaller, stage_n=n)
        yield smaller
        yield from _fewer_stages(smaller)


def _half(side: int, tile: int) -> int:
    half = side // 2
    return half - half % tile or 1 << half.bit_length() - 1


def _fewer_warps(request: BenchRequest) -> Iterator[BenchRequest]:
    most = min((request.block or 0) - 1, MAX_THREADS_PER_BLOCK) // WARP_SIZE
    yield from (replace(request, block=warps * WARP_SIZE) for warps in range(most, 0, -1))


def _fewer_registers(request: BenchRequest) -> Iterator[BenchRequest]:
    most = min(request.registers or 0, MAX_REGISTERS_PER_THREAD)
    for registers in (most, *range(most - most % 8, 0, -8)):
        yield replace(request, registers=registers)


def _smaller_problem(request: BenchRequest) -> Iterator[BenchRequest]:
    while (smaller := request.workload.halved()) != request.workload:
        yield (request := replace(request, workload=smaller))


def _whole_vectors_of_padding(request: BenchRequest) -> Iterator[BenchRequest]:
    vector = 8 * CHUNK_BYTES // request.elements.bits
    yield replace(request, pad=round_up(request.pad or 0, vector) or request.pad)


def _more_padding(request: BenchRequest) -> Iterator[BenchRequest]:
    """Just enough for the filter to fit once."""
    if isinstance(workload := request.workload, Convolution):
        old = workload.params
        axes = zip(workload.images[1:-1], old.lower_corner, old.upper_corner, strict=True)
        extra = [max((2 - size - upper + lower) // 2, 0) for size, lower, upper in axes]
        before, after = (
            tuple(map(operator.add, ends, extra))
            for ends in (old.padding, old.padding_after or old.padding)
        )
        params = replace(old, padding=before, padding_after=after)
        if max(*before, *after) < 2**20:
            yield replace(request, workload=replace(workload, params=params))


def _setting(**changes: Any) -> Repair:
    return lambda request: iter([replace(request, **changes)])


_vector_copies, _plain_loads = _setting(layout="strided"), _setting(read="rows")

_REPAIRS: dict[str, tuple[Repair, ...]] = {
    "whole-tiles": (_whole_tiles,),
    "tile-line": (_other_tile,),
    "ldmatrix-shape": (_other_tile, _plain_loads),
    "swizzle-span": (_narrower_swizzle, _whole_tiles),
    "smem-alignment": (_whole_tiles,),
    "ordered-planes": (_fewer_warps,),
    "shared-size": (_fewer_stages, _smaller_stage),
    "launch-warps": (_fewer_warps,),
    "launch-registers": (_fewer_registers,),
    "ldmatrix-architecture": (_plain_loads,),
    "memory-limit": (_smaller_problem,),
    "ldmatrix-padding": (_whole_vectors_of_padding,),
    "ldmatrix-swizzle": (_plain_loads,),
    "packed-bytes": (_whole_vectors_of_padding, _other_tile, _whole_tiles),
    "packed-workload": (_setting(dtype="e4m3"),),
    "architecture": (_vector_copies,),
    "tma-padding": (_vector_copies,),
    "swizzle": (_vector_copies,),
    "convolution": (_more_padding,),
    "box-extent": (_other_tile,),
} | dict.fromkeys(
    ("tma-architecture", "corner-range", "offset-range", "element-stride"), (_vector_copies,)
)


def _changed_options(old: BenchRequest, new: BenchRequest) -> str:
    before, after = _options(old), _options(new)
    changed = [name for name in after if after[name] != before[name]]
    given = [option(name, after[name]) for name in changed if after[name] is not None]
    dropped = [option(name) for name in changed if after[name] is None]
    return " ".join([*given, *["without"] * bool(dropped), *dropped])


def _options(request: BenchRequest) -> dict[str, object]:
    options = request.workload.options
    for name in (field.name for field in fields(request) if field.name != "workload"):
        value = getattr(request, name)
        options[name] = shape_text(value) if isinstance(value, tuple) else value
    return options
