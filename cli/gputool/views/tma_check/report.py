"""A descriptor's diagnosis, as a report."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict

from gputool.views.page import Section, facts
from gputool.views.report import Report, csv_rows
from gputool.views.table import Styled, Table
from gputool.views.tma_check import tile_map
from gputool_core.quantities import commas, counted
from gputool_core.tensormap.copy import Copy, ElementPlace
from gputool_core.tensormap.descriptor import Descriptor
from gputool_core.tensormap.diagnosis import Diagnosis

_STYLES = {"error": "bold red", "warning": "bold yellow", "fix": "green", "unconfirmed": "yellow"}
_FIELDS = ("rule", "severity", "message", "fix")
_LABEL_WIDTH = len("unconfirmed")

Entry = tuple[str, str]


def diagnosis_report(diagnosis: Diagnosis, warnings: Sequence[str]) -> Report:
    findings = [{name: getattr(found, name) for name in _FIELDS} for found in diagnosis.findings]
    return Report(
        page=lambda medium: _sections(diagnosis),
        json=lambda: _json(diagnosis, findings),
        csv=lambda: csv_rows(findings, _FIELDS),
        checks=diagnosis.findings,
        warnings=warnings,
    )


def _json(diagnosis: Diagnosis, findings: object) -> dict[str, object]:
    copy, encoded = diagnosis.copy, diagnosis.encoded
    return {
        "valid": diagnosis.valid,
        "findings": findings,
        "expect_tx": copy.expect_tx if copy else None,
        "shared_bytes": copy.shared_bytes if copy else None,
        "shared_alignment": copy.descriptor.shared_alignment if copy else None,
        "where": asdict(diagnosis.location) if diagnosis.location else None,
        "unconfirmed": list(diagnosis.unconfirmed),
        "descriptor": diagnosis.descriptor.to_dict(),
        "hex": encoded.hex() if encoded else None,
    }


def _sections(diagnosis: Diagnosis) -> Iterator[Section]:
    copy, location = diagnosis.copy, diagnosis.location
    yield [_verdict(diagnosis)]
    for found in diagnosis.findings:
        what = f"{found.message} [{found.rule}]"
        yield [_labelled([(found.severity, what), ("fix", str(found.fix))])]
    entries = [*_descriptor(diagnosis.descriptor), *(_copy(copy) if copy else ())]
    entries += [_location(location)] if location else []
    yield [_labelled([*entries, *(("unconfirmed", text) for text in diagnosis.unconfirmed)])]
    if copy and diagnosis.has_layout:
        yield tile_map.section(copy, location)


def _verdict(diagnosis: Diagnosis) -> Styled:
    tally = Counter(finding.severity for finding in diagnosis.findings)
    counts = ", ".join(counted(number, noun) for noun, number in tally.items())
    if diagnosis.valid:
        return Styled(f"Valid: {counts or 'no rule is broken'}.", "bold green")
    blame = "break no rule" if diagnosis.copy else "are at fault"
    return Styled(f"Not valid: {counts}. The descriptor's fields {blame}.", "bold red")


def _labelled(entries: Sequence[Entry]) -> Table:
    return facts(
        (Styled(label.ljust(_LABEL_WIDTH), _STYLES.get(label, "bold")), text)
        for label, text in entries
    )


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
    operands += f"; halo {copy.halo}" if copy.halo else ""
    yield "copy", f"{operands}; shared address {copy.smem_address}"
    size = f"{copy.expect_tx} bytes ({counted(copy.row_count, 'row')} of {descriptor.row_bytes})"
    yield "expect_tx", f"none for a store; a load brings {size}" if copy.store else size
    padded = f"; each row takes {descriptor.pitch}" if copy.shared_bytes > copy.expect_tx else ""
    yield "shared", f"{copy.shared_bytes} bytes, aligned to {descriptor.shared_alignment}{padded}"


def _location(location: ElementPlace) -> Entry:
    text = f"element {commas(location.element)} is at shared address {location.smem_address}"
    if location.unswizzled_address != location.smem_address:
        text += f" ({location.unswizzled_address} before the swizzle)"
    text += f", bit {location.bit}" if location.bit else ""
    text += f", bank {location.bank}: tile row {location.row}, column {location.column}; "
    if location.global_offset is None:
        return "where", f"{text}outside the tensor"
    return "where", f"{text}byte {location.global_offset} of the tensor"
