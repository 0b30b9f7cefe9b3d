"""A descriptor's diagnosis, as text and as JSON."""

from collections.abc import Iterator
from dataclasses import asdict

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from gputool.terminal.output import printable
from gputool.views.tma import tile_map
from gputool_core.quantities import counted
from gputool_core.tensormap.copy import Copy, Location
from gputool_core.tensormap.descriptor import Descriptor
from gputool_core.tensormap.diagnosis import Diagnosis
from gputool_core.tensormap.findings import commas, errors_in

_STYLES = {"error": "bold red", "warning": "bold yellow", "fix": "green", "unconfirmed": "yellow"}
_LABEL_WIDTH = len("unconfirmed")

Entry = tuple[str, str]


def as_json(diagnosis: Diagnosis) -> dict[str, object]:
    copy, encoded = diagnosis.copy, diagnosis.encoded
    return {
        "valid": diagnosis.valid,
        "findings": [asdict(finding) for finding in diagnosis.findings],
        "expect_tx": copy.expect_tx if copy else None,
        "shared_bytes": copy.shared_bytes if copy else None,
        "shared_alignment": copy.descriptor.shared_alignment if copy else None,
        "where": asdict(diagnosis.location) if diagnosis.location else None,
        "unconfirmed": list(diagnosis.unconfirmed),
        "descriptor": diagnosis.descriptor.to_dict(),
        "hex": encoded.hex() if encoded else None,
    }


def as_text(diagnosis: Diagnosis) -> Iterator[RenderableType]:
    yield _verdict(diagnosis)
    for finding in diagnosis.findings:
        yield ""
        yield _entries(
            (finding.severity, f"{finding.message} [{finding.rule}]"), ("fix", finding.fix)
        )
    yield ""
    copy = diagnosis.copy
    yield _entries(
        *_descriptor(diagnosis.descriptor),
        *(_copy(copy) if copy else ()),
        *([_location(diagnosis.location)] if diagnosis.location else ()),
        *(("unconfirmed", sentence) for sentence in diagnosis.unconfirmed),
    )
    if copy and diagnosis.has_layout:
        yield ""
        yield from tile_map.lines(copy, diagnosis.location)


def _verdict(diagnosis: Diagnosis) -> Text:
    errors = len(errors_in(diagnosis.findings))
    tally = {"error": errors, "warning": len(diagnosis.findings) - errors}
    counts = ", ".join(counted(number, noun) for noun, number in tally.items() if number)
    if diagnosis.valid:
        return Text.assemble(("Valid", "bold green"), f": {counts or 'no rule is broken'}.")
    blame = "The descriptor's fields " + ("break no rule." if diagnosis.copy else "are at fault.")
    return Text.assemble(("Not valid", "bold red"), f": {counts}. {blame}")


def _entries(*entries: Entry) -> Table:
    table = Table.grid(padding=(0, 2))
    table.add_column(min_width=_LABEL_WIDTH, no_wrap=True)
    table.add_column(overflow="fold")
    for label, text in entries:
        table.add_row(Text(label, _STYLES.get(label, "bold")), Text(printable(text)))
    return table


def _descriptor(descriptor: Descriptor) -> Iterator[Entry]:
    tensor = [descriptor.dtype, f"dims {commas(descriptor.dims)}"]
    if descriptor.strides:
        tensor.append(f"strides {commas(descriptor.strides)} bytes")
    if descriptor.interleave:
        tensor.append(f"interleave {descriptor.interleave}")
    if descriptor.address:
        tensor.append(f"address {descriptor.address:#x}")
    yield "tensor", "; ".join(tensor)

    tile = [f"box {commas(descriptor.box)}"]
    if descriptor.is_im2col:
        tile = [
            descriptor.mode,
            f"{counted(descriptor.pixels, 'pixel')} of {counted(descriptor.channels, 'channel')}",
            f"lower {commas(descriptor.lower)}",
            f"upper {commas(descriptor.upper)}",
        ]
    if set(descriptor.element_strides) - {1}:
        tile.append(f"element strides {commas(descriptor.element_strides)}")
    yield "tile", "; ".join([*tile, f"swizzle {descriptor.swizzle}", f"{descriptor.oob_fill} fill"])


def _copy(copy: Copy) -> Iterator[Entry]:
    descriptor = copy.descriptor
    verb = (("load", "gather4"), ("store", "scatter4"))[copy.store][bool(copy.rows)]
    verb = f"{copy.reduce} reduction" if copy.reduce else verb
    operands = f"{verb} at coords {commas(copy.coords)}"
    for name, values in (("offsets", copy.offsets), ("rows", copy.rows)):
        operands += f"; {name} {commas(values)}" if values else ""
    yield "copy", f"{operands}; shared address {copy.smem_address}"
    size = f"{copy.expect_tx} bytes ({counted(copy.row_count, 'row')} of {descriptor.row_bytes})"
    yield "expect_tx", f"none for a store; a load brings {size}" if copy.store else size
    padded = f"; each row takes {descriptor.pitch}" if copy.shared_bytes > copy.expect_tx else ""
    yield "shared", f"{copy.shared_bytes} bytes, aligned to {descriptor.shared_alignment}{padded}"


def _location(location: Location) -> Entry:
    text = f"element {commas(location.element)} is at shared address {location.smem_address}"
    if location.unswizzled_address != location.smem_address:
        text += f" ({location.unswizzled_address} before the swizzle)"
    text += f", bank {location.bank}: tile row {location.row}, column {location.column}; "
    if location.global_offset is None:
        return "where", f"{text}outside the tensor"
    return "where", f"{text}byte {location.global_offset} of the tensor"
