"""An inspection as a page of tables."""

from collections.abc import Iterator

from gputool.views.inspect_segments import images, labels, memory
from gputool.views.page import Bullet, Heading, Section
from gputool.views.report import Medium
from gputool.views.table import Styled
from gputool_core.binary.image import Image, Kind
from gputool_core.checks import CheckResult, Status
from gputool_core.inputs.formats import Format
from gputool_core.inspection.run import InspectedFile, InspectionRequest, InspectionResult
from gputool_core.module.toolchain import package_hash
from gputool_core.quantities import counted, size_text

_MOST_DETAILS = 10
_FORMAT_NAMES = {Format.ELF: "ELF file", Format.PE: "Windows file", Format.PTX: "PTX"}
_STATUSES = {
    Status.PASSED: ("PASS", "green"),
    Status.FAILED: ("FAIL", "bold red"),
    Status.UNDECIDED: ("UNDECIDED", "yellow"),
}


def page(result: InspectionResult, medium: Medium) -> Iterator[Section]:
    request, is_capped = result.request, medium is not Medium.PIPE
    for file in result.files:
        if result.diff:
            from gputool.views.inspect_segments.diff import diff_sections

            yield from diff_sections(result.diff, is_capped)
        elif not result.ranking or request.kernels or request.segments or request.loadable_only:
            yield from _file_sections(file, request, is_capped)
        elif len(result.files) == 1 or file.checks:
            yield [Heading(f"{file.contents.path}: {_description(file)}")]
        yield from map(_check_section, file.checks)
    if result.ranking and request.top:
        from gputool.views.inspect_segments.ranking import ranking_sections

        yield from ranking_sections(result.ranking, request.top)
    if result.extracted is not None:
        yield [f"Extracted {counted(result.extracted, 'image')} to {request.extract_to}"]


def _file_sections(
    file: InspectedFile, request: InspectionRequest, is_capped: bool
) -> Iterator[Section]:
    contents = file.contents
    yield [Heading(f"{contents.path}: {_description(file)}")]
    if not file.is_readable:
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
    placed = [item for item in file.listed if memory.has_addresses(item.image)]
    cuda = [item for item in file.listed if not memory.has_addresses(item.image)]
    if placed and (wants_segments or not request.kernels):
        target = module.index.target if module else None
        yield from memory.memory_sections(placed, target, is_capped and not request.segments)
    if cuda and contents.format is not Format.CUBIN:
        yield from _cuda_sections(file, [item.image for item in cuda], is_capped)
    with_segments = [item for item in cuda if item.image.kind is Kind.CUBIN]
    is_short = len(cuda) <= labels.MOST_ROWS and any(item.segments for item in with_segments)
    if with_segments and (wants_segments or (is_short and not request.kernels)):
        yield from images.segment_sections(with_segments)
    if cuda and contents.format is Format.CUBIN and not request.kernels:
        yield [images.section_table(cuda[0].image.cubin(), show_all=request.segments)]
    if request.kernels:
        from gputool.views.inspect_segments.kernels import kernel_sections

        yield from kernel_sections(file.listed, is_capped)


def _description(file: InspectedFile) -> str:
    contents = file.contents
    size = size_text(contents.size)
    if not file.is_readable:
        return f"damaged module, {size}"
    if contents.format is Format.CUBIN:
        cubin = contents.images[0].cubin()
        built = f", built by CUDA {cubin.toolkit}" if cubin.toolkit else ""
        kind = "relocatable cubin" if cubin.relocatable else "cubin"
        return f"{kind} for {cubin.arch}, {size}{built}"
    is_plain_elf = contents.format is Format.ELF and contents.images[0].kind is Kind.ELF
    if is_plain_elf and not contents.unread:
        return f"ELF file, {size}, with no CUDA code"
    name = _FORMAT_NAMES.get(contents.format, contents.format)
    return f"{name}, {size}, with {labels.holdings(contents.images)}"


def _cuda_sections(file: InspectedFile, found: list[Image], is_capped: bool) -> Iterator[Section]:
    is_short = len(found) <= labels.MOST_ROWS
    if is_short:
        yield [images.image_table(found)]
    is_too_large = file.fails("max-size")
    if not is_short or (is_too_large and len(found) > 1):
        yield from images.totals(found, is_capped)
    notes = [] if is_short else ["--format csv lists every image."]
    if needs := file.driver_needs:
        for_ptx = f"; on a GPU with no cubin, {needs.for_ptx}" if needs.for_ptx else ""
        notes.append(f"Driver: {needs.always}{for_ptx}.")
    yield notes


def _check_section(check: CheckResult) -> Section:
    status, style = _STATUSES[check.status]
    details = list(check.details[:_MOST_DETAILS])
    if more := len(check.details) - len(details):
        details.append(f"and {more:,} more; --json lists all")
    return [Styled(f"{status} {check.rule}: {check}", style), *map(Bullet, details)]
