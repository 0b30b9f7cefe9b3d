"""An inspection as JSON and CSV."""

import json
from collections.abc import Iterator, Mapping, Sequence

from gputool.terminal.output import JSON_SCHEMA
from gputool.views.table import csv_text
from gputool_core.binary.cuda.cubin import Kernel
from gputool_core.binary.elf import Extent
from gputool_core.binary.image import Image
from gputool_core.inputs.formats import Format
from gputool_core.inspection.listing import Listed
from gputool_core.inspection.run import Inspection, Request
from gputool_core.module.toolchain import package_hash

_IMAGE_FIELDS = ("name", "kind", "arch", "tile", "location", "compression", "stored_size", "size")
_SEGMENT_FIELDS = ("address", "file_size", "memory_size", "flags")
_KERNEL_FIELDS = ("name", "registers", "static_smem", "barriers", "stack", "code_size")


def json_lines(inspections: Sequence[Inspection], extra: Mapping[str, object]) -> Iterator[str]:
    """One object, an image to a line: indenting all of a large library would double the run."""
    failures = [
        {"path": each.contents.path, "gate": gate, "message": message, "details": details}
        for each in inspections
        for gate, _, message, details in each.failures
    ]
    yield f'{{\n  "schema": {JSON_SCHEMA},\n  "files": ['
    for count, inspection in enumerate(inspections):
        fields = "".join(_field(*each, depth=3) + "," for each in _file(inspection).items())
        yield f'{"," if count else ""}\n    {{{fields}\n      "images": ['
        is_cubin = inspection.contents.format is Format.CUBIN
        for place, listed in enumerate(inspection.listed):
            yield f"{',' if place else ''}\n        {json.dumps(_image(listed, is_cubin))}"
        yield "\n      ]\n    }"
    rest = {"failures": failures, **extra}
    yield "\n  ]" + "".join("," + _field(*each, depth=1) for each in rest.items()) + "\n}\n"


def inspection_csv(inspections: Sequence[Inspection], request: Request) -> str:
    """A row for each kernel if they were asked for, else each segment if so, else each image."""
    listed = [(each.contents.path, item) for each in inspections for item in each.listed]
    owner = ("path", "image", "arch", "tile")
    if request.kernels:
        return csv_text(
            (*owner, *_KERNEL_FIELDS),
            (
                (*_owner(path, image), *(getattr(each, field) for field in _KERNEL_FIELDS))
                for path, (image, _, kernels) in listed
                for each in kernels or ()
            ),
        )
    if request.segments or request.loadable_only:
        return csv_text(
            (*owner, *_SEGMENT_FIELDS),
            (
                (*_owner(path, image), *_segment(each).values())
                for path, (image, segments, _) in listed
                for each in segments or ()
            ),
        )
    rows = ((path, *_basics(item.image).values()) for path, item in listed)
    return csv_text(("path", *_IMAGE_FIELDS), rows)


def _field(name: str, value: object, depth: int) -> str:
    return f'\n"{name}": {json.dumps(value, indent=2)}'.replace("\n", "\n" + "  " * depth)


def _file(inspection: Inspection) -> dict[str, object]:
    contents, module = inspection.contents, inspection.contents.module
    return {
        "path": contents.path,
        "format": contents.format,
        "size": contents.size,
        "module_id": module and module.module_id,
        "package_hash": module and package_hash(module.index.toolchain),
        "toolchain": module and module.index.toolchain,
        "target": module and module.index.target,
        "coverage": [each._asdict() for each in inspection.coverage],
    }


def _owner(path: str, image: Image) -> tuple[object, ...]:
    return path, image.name, image.arch and str(image.arch), image.tile


def _basics(image: Image) -> dict[str, object]:
    fields = {name: getattr(image, name) for name in _IMAGE_FIELDS}
    return fields | {"arch": image.arch and str(image.arch)}


def _image(listed: Listed, with_sections: bool) -> dict[str, object]:
    image, segments, kernels = listed
    record = _basics(image) | {
        "fatbin": image.fatbin,
        "entry_kind": image.entry and image.entry.kind,
        "entry_flags": image.entry and image.entry.flags,
        "ptx_version": image.ptx_version and "{}.{}".format(*image.ptx_version),
    }
    if segments is not None:
        record["segments"] = [*map(_segment, segments)]
    if with_sections:
        record["sections"] = [each._asdict() for each in image.cubin().sections()]
    if kernels is not None:
        record["kernels"] = [*map(_kernel, kernels)]
    return record


def _segment(extent: Extent) -> dict[str, int]:
    return dict(zip(_SEGMENT_FIELDS, extent, strict=False))


def _kernel(kernel: Kernel) -> dict[str, object]:
    return {
        "name": kernel.name,
        "registers": kernel.registers,
        "static_smem": kernel.static_smem,
        "reserved_smem": kernel.reserved_smem,
        "barriers": kernel.barriers,
        "stack": kernel.stack,
        "code_size": kernel.code_size,
    }
