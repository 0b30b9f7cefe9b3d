"""Finds the source lines of kernels, and of the checks that they did not pass."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from gputool_core.checks import CheckResult, Location
from gputool_core.errors import InputError
from gputool_core.names import stable_symbol
from gputool_core.progress import no_progress
from gputool_core.ptx.syntax import PtxModule
from gputool_core.resources.from_ptx import RegisterOptions
from gputool_core.resources.kernel_occupancy import KernelOccupancy
from gputool_core.resources.ptxas.assembly import Job, Unbuildable, assemble_all
from gputool_core.resources.selection import Choice
from gputool_core.resources.source_lines import KernelLines, source_lines

HOW_TO_GET_LINES = (
    "build with `nvcc -lineinfo` (clang: `-gline-tables-only`), and give the binary or PTX"
)


def lines_of(
    chosen: Mapping[KernelOccupancy, Choice], options: RegisterOptions
) -> dict[KernelOccupancy, KernelLines]:
    """Return the lines of those rows that have line information. Raises InputError."""
    by_code: dict[tuple[object, str], list[KernelOccupancy]] = defaultdict(list)
    for row, (variant, _) in chosen.items():
        code = variant.image.content if variant.image else variant.code
        by_code[code, str(row.kernel.arch)].append(row)
    found: dict[KernelOccupancy, KernelLines] = {}
    for rows in by_code.values():
        names = tuple(dict.fromkeys(row.kernel.name for row in rows))
        choice = chosen[rows[0]]
        if cubin := _cubin(choice, names, options):
            lines = source_lines(cubin, choice.variant.source, names, options.time_limit)
            found |= {r: _checked(lines[r.kernel.name], r) for r in rows if r.kernel.name in lines}
    return found


def with_places(
    checks: Sequence[CheckResult],
    chosen: Mapping[KernelOccupancy, Choice],
    options: RegisterOptions,
) -> Iterator[CheckResult]:
    """Put each check at its kernel's hottest line and its declaration, or else in the input."""
    rows = {
        (stable_symbol(row.kernel.name), device): row
        for row in chosen
        for device in (row.device.name, f"sm_{row.device.arch.number}")
    }
    subjects = [rows.get((stable_symbol(c.subject or ""), c.device or "")) for c in checks]
    lines: dict[KernelOccupancy, KernelLines] = {}
    with suppress(InputError):  # A check stands without its line.
        lines = lines_of({row: chosen[row] for row in subjects if row}, options)
    for check, row in zip(checks, subjects, strict=True):
        if row and row in lines:
            places = dict.fromkeys([lines[row].lines[0][:2], lines[row].declaration])
            yield replace(check, locations=tuple(Location(*place) for place in places))
        else:
            yield replace(check, locations=(_place_in_input(chosen[row]),)) if row else check


def _cubin(choice: Choice, kernels: tuple[str, ...], options: RegisterOptions) -> bytes:
    variant = choice.variant
    if not isinstance(variant.code, PtxModule) or not variant.code.files:
        return variant.image.read() if variant.image else b""
    options = options.with_arguments("-lineinfo")
    options.require_ptxas()
    job = Job(variant.code, choice.arch, kernels)
    (build,) = assemble_all(options.finder, [job], options.time_limit, no_progress)
    if isinstance(build, Unbuildable):
        raise InputError(f"its lines need ptxas, and {build.reason}", variant.source)
    return build.cubin


def _checked(found: KernelLines, row: KernelOccupancy) -> KernelLines:
    """No marks are not the same as no spills: old releases of ptxas write none."""
    lines = found.lines
    if row.kernel.spills is False or any(line.spill_stores or line.spill_loads for line in lines):
        return found
    unknown = [line._replace(spill_stores=None, spill_loads=None) for line in lines]
    return found._replace(lines=unknown)


def _place_in_input(choice: Choice) -> Location:
    variant, code = choice.variant, choice.variant.code
    if isinstance(code, PtxModule) and code.source.name == variant.source:
        line = code.source.line_at(code.functions[variant.name].first_declared)
        return Location(variant.source, line)
    return Location(variant.source)
