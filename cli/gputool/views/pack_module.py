"""What `pack-module` says of the file that it wrote."""

from collections.abc import Sequence

from gputool.views.inspect_segments import labels
from gputool.views.report import Report, csv_rows
from gputool_core.binary.image import Image
from gputool_core.module.module import Module
from gputool_core.quantities import size_text

_IDENTITY = ("module_id", "package_hash", "toolchain", "target")


def packed_report(
    path: str, size: int, images: Sequence[Image], module: Module | None, warnings: Sequence[str]
) -> Report:
    input_size = sum(image.size for image in images)
    fields: dict[str, object] = {"path": path, "format": "module" if module else "fatbin"}
    fields |= {"size": size, "images": len(images), "input_size": input_size}
    fields |= {name: getattr(module, name, None) for name in _IDENTITY}
    what = f"module for {module.target}" if module else "fatbin"
    sizes = f"{size_text(size)} from {size_text(input_size)}"
    lines = [f"{path}: {what}, {sizes}, with {labels.holdings(images)}"]
    if module:
        lines.append(f"Toolchain:    {module.toolchain or 'not recorded'}")
        lines.append(f"Module id:    {module.module_id}")
    return Report(
        lambda medium: [lines], lambda: fields, lambda: csv_rows([fields]), warnings=warnings
    )
