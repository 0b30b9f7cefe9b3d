"""Shows an inspection in the format asked for."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from gputool.terminal.options import Format as OutputFormat
from gputool.terminal.output import report_error, show_text
from gputool.views.modules import images, memory, wording
from gputool.views.page import Bullet, Heading, Section, show_page
from gputool.views.table import Styled
from gputool_core.binary.compression import Compression
from gputool_core.binary.image import Image, Kind
from gputool_core.binary.parallel import batched
from gputool_core.inputs.formats import Format
from gputool_core.inspection.checks import Verdict
from gputool_core.inspection.run import Inspection, Request
from gputool_core.module.toolchain import package_hash
from gputool_core.quantities import size_text

if TYPE_CHECKING:
    from gputool.views.modules.changes import Comparison

_MOST_DETAILS = 10
_WRITE_BYTES = 1 << 16


def show_inspections(
    inspections: Sequence[Inspection],
    request: Request,
    comparison: Comparison | None,
    output_format: OutputFormat,
    closing: Section = (),
) -> None:
    if output_format in (OutputFormat.JSON, OutputFormat.CSV):
        _show_records(inspections, request, comparison, output_format)
    else:
        is_markdown = output_format is OutputFormat.MARKDOWN
        is_capped = is_markdown or sys.stdout.isatty()
        sections: list[Section] = []
        for inspection in inspections:
            if comparison:
                from gputool.views.modules.changes import comparison_sections

                sections += comparison_sections(comparison, is_capped)
            else:
                sections += _file_sections(inspection, request, is_capped)
            sections += map(_verdict_section, inspection.verdicts)
        show_page([*sections, closing], markdown=is_markdown)
    # A terminal has just shown the verdicts; a log may have only stderr.
    if output_format is not OutputFormat.TABLE or not sys.stdout.isatty():
        for inspection in inspections:
            for verdict in inspection.failures:
                report_error(f"{inspection.contents.path}: {verdict.gate}: {verdict.message}")


def _show_records(
    inspections: Sequence[Inspection],
    request: Request,
    comparison: Comparison | None,
    output_format: OutputFormat,
) -> None:
    from gputool.views.modules.records import inspection_csv, json_lines

    extra = {}
    if comparison:
        from gputool.views.modules.changes import comparison_csv, comparison_object

        if output_format is OutputFormat.CSV:
            show_text(comparison_csv(comparison))
            return
        extra["diff"] = comparison_object(comparison)
    if output_format is OutputFormat.CSV:
        show_text(inspection_csv(inspections, request))
    else:
        for lines in batched(json_lines(inspections, extra), len, _WRITE_BYTES):
            show_text("".join(lines))


def _file_sections(inspection: Inspection, request: Request, is_capped: bool) -> Iterator[Section]:
    contents = inspection.contents
    yield [Heading(f"{contents.path}: {_description(inspection)}")]
    if not inspection.is_readable:
        return
    if module := contents.module:
        facts = {
            "Target": module.index.target,
            "Toolchain": module.index.toolchain or "not recorded",
            "Package hash": package_hash(module.index.toolchain),
            "Module id": module.module_id,
        }
        yield [f"{f'{name}:':<14}{value}" for name, value in facts.items() if value]

    wants_segments = request.segments or request.loadable_only
    placed = [each for each in inspection.listed if memory.has_addresses(each.image)]
    cuda = [each for each in inspection.listed if not memory.has_addresses(each.image)]
    if placed and (wants_segments or not request.kernels):
        target = module.index.target if module else None
        yield from memory.memory_sections(placed, target, is_capped and not request.segments)
    if cuda and contents.format is not Format.CUBIN:
        yield from _cuda_sections(inspection, [each.image for each in cuda], is_capped)
    with_segments = [each for each in cuda if each.image.kind is Kind.CUBIN]
    is_short = len(cuda) <= wording.MOST_ROWS and any(each.segments for each in with_segments)
    if with_segments and (wants_segments or (is_short and not request.kernels)):
        yield from images.segment_sections(with_segments)
    if cuda and contents.format is Format.CUBIN and not request.kernels:
        yield [images.section_table(cuda[0].image.cubin(), show_all=request.segments)]
    if request.kernels:
        from gputool.views.modules.kernels import kernel_sections

        yield from kernel_sections(inspection.listed, is_capped)


def _description(inspection: Inspection) -> str:
    contents = inspection.contents
    size = size_text(contents.size)
    if not inspection.is_readable:
        return f"damaged module, {size}"
    if contents.format is Format.CUBIN:
        cubin = contents.images[0].cubin()
        built = f", built by CUDA {cubin.toolkit}" if cubin.toolkit else ""
        kind = "relocatable cubin" if cubin.relocatable else "cubin"
        return f"{kind} for {cubin.arch}, {size}{built}"
    if contents.format is Format.ELF and contents.images[0].kind is Kind.ELF:
        return f"ELF file, {size}, with no CUDA code"
    name = {Format.ELF: "ELF file", Format.PTX: "PTX"}.get(contents.format, contents.format)
    return f"{name}, {size}, with {wording.holdings(contents.images)}"


def _cuda_sections(
    inspection: Inspection, found: list[Image], is_capped: bool
) -> Iterator[Section]:
    is_short = len(found) <= wording.MOST_ROWS
    if is_short:
        yield [images.image_table(found)]
    is_too_large = any(each.gate == "max-size" for each in inspection.failures)
    if not is_short or (is_too_large and len(found) > 1):
        yield from images.totals(found, is_capped)
    notes = [] if is_short else ["--format csv lists every image."]
    if any(each.entry and each.compression is Compression.ZSTD for each in found):
        notes.append("Note: zstd entries are reported to need driver 550 (CUDA 12.4) or newer.")
    yield notes


def _verdict_section(verdict: Verdict) -> Section:
    status, style = ("PASS", "green") if verdict.passed else ("FAIL", "bold red")
    details = list(verdict.details[:_MOST_DETAILS])
    if more := len(verdict.details) - len(details):
        details.append(f"and {more:,} more; --json lists all")
    return [Styled(f"{status} {verdict.gate}: {verdict.message}", style), *map(Bullet, details)]
