"""An inspection as JSON and CSV."""

import json
from collections import Counter
from collections.abc import Iterator

from gputool.terminal.output import JSON_SCHEMA
from gputool.views.report import CsvRows
from gputool_core.binary.cuda.cubin import Kernel
from gputool_core.binary.elf import Extent
from gputool_core.binary.image import Image, Kind
from gputool_core.binary.parallel import batched
from gputool_core.checks import Status
from gputool_core.inputs.formats import Format
from gputool_core.inputs.unread import Unread
from gputool_core.inspection.coverage import Coverage
from gputool_core.inspection.listing import ListedImage
from gputool_core.inspection.run import InspectedFile, InspectionResult
from gputool_core.module.toolchain import package_hash

_WRITE_BYTES = 1 << 16
_IMAGE_FIELDS = ("name", "kind", "arch", "tile", "location", "compression", "stored_size", "size")
_SEGMENT_FIELDS = ("address", "file_size", "memory_size", "flags")
_KERNEL_FIELDS = ("name", "registers", "static_smem", "barriers", "stack", "code_size")


def json_pieces(result: InspectionResult) -> Iterator[str]:
    """One object, an image to a line: indenting all of a large library would double the run."""
    return map("".join, batched(_json_lines(result), len, _WRITE_BYTES))


def _json_lines(result: InspectionResult) -> Iterator[str]:
    yield f'{{\n  "schema": {JSON_SCHEMA},\n  "files": ['
    for count, file in enumerate(result.files):
        fields = "".join(_field(*item, depth=3) + "," for item in _file(file).items())
        yield f'{"," if count else ""}\n    {{{fields}\n      "images": ['
        is_cubin = file.contents.format is Format.CUBIN
        for place, listed in enumerate(file.listed):
            shown = listed if result.request.kernels else listed._replace(kernels=None)
            yield f"{',' if place else ''}\n        {json.dumps(_image(shown, is_cubin))}"
        yield "\n      ]\n    }"
    rest: dict[str, object] = {
        "failures": _checks(result, Status.FAILED),
        "undecided": _checks(result, Status.UNDECIDED),
        "unread": [_unread(unread) for file in result.files for unread in file.contents.unread],
    }
    if result.diff:
        from gputool.views.inspect_segments.diff import diff_object

        rest["diff"] = diff_object(result.diff)
    if result.ranking and result.request.top:
        from gputool.views.inspect_segments.ranking import ranking_object

        rest["top"] = ranking_object(result.ranking, result.request.top)
    yield "\n  ]" + "".join("," + _field(*item, depth=1) for item in rest.items()) + "\n}\n"


def inspection_rows(result: InspectionResult) -> CsvRows:
    """A row for each kernel if they were asked for, else each segment if so, else each image."""
    if result.diff:
        from gputool.views.inspect_segments.diff import diff_rows

        return diff_rows(result.diff)
    request = result.request
    if result.ranking and request.top:
        from gputool.views.inspect_segments.ranking import ranking_rows

        return ranking_rows(result.ranking, request.top)
    listed = [(file.contents.path, item) for file in result.files for item in file.listed]
    owner = ("path", "image", "arch", "tile")
    rows: Iterator[tuple[object, ...]]
    if request.kernels:
        rows = (
            (*_owner(path, image), *(getattr(kernel, field) for field in _KERNEL_FIELDS))
            for path, (image, _, kernels, _) in listed
            for kernel in kernels or ()
        )
        return (*owner, *_KERNEL_FIELDS), rows
    if request.segments or request.loadable_only:
        rows = (
            (*_owner(path, image), *_segment(segment).values())
            for path, (image, segments, *_) in listed
            for segment in segments or ()
        )
        return (*owner, *_SEGMENT_FIELDS), rows
    rows = ((path, *_basics(item.image).values()) for path, item in listed)
    return ("path", *_IMAGE_FIELDS), rows


def _checks(result: InspectionResult, status: Status) -> list[dict[str, object]]:
    checks = (check for file in result.files for check in file.checks if check.status is status)
    return [
        {"path": c.subject, "gate": c.rule, "message": str(c), "details": c.details} for c in checks
    ]


def _field(name: str, value: object, depth: int) -> str:
    return f'\n"{name}": {json.dumps(value, indent=2)}'.replace("\n", "\n" + "  " * depth)


def _file(file: InspectedFile) -> dict[str, object]:
    contents, module, needs = file.contents, file.contents.module, file.driver_needs
    return {
        "path": contents.path,
        "format": contents.format,
        "size": contents.size,
        "module_id": module and module.module_id,
        "package_hash": module and package_hash(module.index.toolchain),
        "toolchain": module and module.index.toolchain,
        "target": module and module.index.target,
        "coverage": [*map(_coverage, file.coverage)],
        "minimum_driver": (needs.always.branch or None) if needs else None,
        "minimum_driver_for_ptx": needs and needs.for_ptx and needs.for_ptx.branch,
        "unread": [*map(_unread, contents.unread)],
    }


def _unread(unread: Unread) -> dict[str, str]:
    return {"path": unread.source, "reason": unread.reason}


def _coverage(coverage: Coverage) -> dict[str, object]:
    counts = Counter(image.kind for library in coverage.libraries for image in library.chosen)
    return {
        "arch": str(coverage.device.arch),
        "cubin": counts[Kind.CUBIN],
        "ptx": counts[Kind.PTX],
        "lto_ir": counts[Kind.LTO_IR],
        "missing": sum(len(library.lacking) for library in coverage.libraries),
        "libraries": [
            {"name": c.library.name, "status": c.level, "missing_kernels": c.missing_kernels}
            for c in coverage.libraries
        ],
    }


def _owner(path: str, image: Image) -> tuple[object, ...]:
    return path, image.name, image.arch and str(image.arch), image.tile


def _basics(image: Image) -> dict[str, object]:
    fields = {name: getattr(image, name) for name in _IMAGE_FIELDS}
    return fields | {"arch": image.arch and str(image.arch)}


def _image(listed: ListedImage, with_sections: bool) -> dict[str, object]:
    image, segments, kernels, _ = listed
    record = _basics(image) | {
        "fatbin": image.fatbin,
        "entry_kind": image.entry and image.entry.kind,
        "entry_flags": image.entry and image.entry.flags,
        "ptx_version": image.ptx_version and "{}.{}".format(*image.ptx_version),
    }
    if segments is not None:
        record["segments"] = [*map(_segment, segments)]
    if with_sections:
        record["sections"] = [section._asdict() for section in image.cubin().sections()]
    if kernels is not None:
        record["kernels"] = [*map(_kernel, kernels)]
    return record


def _segment(extent: Extent) -> dict[str, int]:
    return dict(zip(_SEGMENT_FIELDS, extent, strict=False))


def _kernel(kernel: Kernel) -> dict[str, object]:
    return {field: getattr(kernel, field) for field in (*_KERNEL_FIELDS, "reserved_smem")}
