"""Runs every check on a descriptor and on one copy through it."""

from collections.abc import Iterator
from dataclasses import dataclass

from gputool_core.convolution import ConvolutionParams
from gputool_core.devices import ARCHITECTURES, Device
from gputool_core.quantities import commas
from gputool_core.swizzle import LINE_BYTES
from gputool_core.tensormap import encoding, usage_rules
from gputool_core.tensormap.architecture import check_architecture, check_small_tensor
from gputool_core.tensormap.copy import (
    Copy,
    ElementPlace,
    first_coords,
    spilled_columns,
    unmodelled,
)
from gputool_core.tensormap.copy_rules import check_copy, check_direction
from gputool_core.tensormap.descriptor import Descriptor
from gputool_core.tensormap.driver_errors import INVALID_VALUE, explain_driver_error
from gputool_core.tensormap.findings import Finding, error, errors_in, warning
from gputool_core.tensormap.reading import ParsedDescriptor
from gputool_core.tensormap.rules import check_descriptor, check_placement, is_measurable
from gputool_core.tensormap.unconfirmed import unconfirmed


@dataclass(frozen=True, slots=True, kw_only=True)
class Usage:
    """How a kernel uses the descriptor. What is left out is that of a load of the first tile."""

    device: Device | None = None
    smem_address: int = 0
    coords: tuple[int, ...] | None = None
    offsets: tuple[int, ...] | None = None
    halo: int | None = None
    rows: tuple[int, ...] | None = None
    store: bool = False
    reduce: str | None = None
    expect_tx: int | None = None
    other_tx: int = 0
    convolution: ConvolutionParams | None = None
    element: tuple[int, ...] | None = None  # One to locate, in tensor coordinates.


@dataclass(frozen=True, slots=True)
class Diagnosis:
    descriptor: Descriptor
    findings: tuple[Finding, ...]
    copy: Copy | None = None  # None when the driver would refuse the descriptor.
    has_layout: bool = False  # Whether it is known where the copy puts each element.
    location: ElementPlace | None = None
    unconfirmed: tuple[str, ...] = ()

    @property
    def valid(self) -> bool:
        return not errors_in(self.findings)

    @property
    def encoded(self) -> bytes | None:
        known = self.copy and not self.descriptor.is_wide
        return encoding.encode(self.descriptor) if known else None


def diagnose(found: ParsedDescriptor, use: Usage) -> Diagnosis:
    descriptor = found.descriptor
    findings = check_descriptor(descriptor)
    accepted = not errors_in(findings)
    findings += check_placement(found.address or 0)
    if found.driver_status and not (found.driver_status == INVALID_VALUE and errors_in(findings)):
        findings.insert(0, explain_driver_error(found.driver_status, descriptor))
    if use.device:
        findings += check_architecture(descriptor, use.device, bool(use.rows), use.store)
    if not is_measurable(descriptor):
        return Diagnosis(descriptor, _errors_first(findings))

    coords = use.coords or ((0,) if use.rows else first_coords(descriptor, use.store))
    copy = Copy(
        descriptor, use.smem_address, coords, use.offsets, use.rows, use.store, use.reduce, use.halo
    )
    faults = check_copy(copy)
    overrun = _overrun(copy, use) if not faults else range(0)
    findings += [*faults, *_check_use(copy, use), *usage_rules.check_overrun(copy, overrun)]
    if not accepted:
        return Diagnosis(descriptor, _errors_first(findings))

    findings += check_small_tensor(descriptor, use.device, found.large_bit)
    is_legal = not faults and not any(check_direction(descriptor, use.store))
    has_layout = is_legal and not unmodelled(descriptor, use.halo)
    location = copy.locate(use.element) if use.element and has_layout else None
    if use.element and not location:
        findings.append(_not_located(copy, use.element, has_layout))
    notes = tuple(unconfirmed(copy, bool(overrun)))
    return Diagnosis(descriptor, _errors_first(findings), copy, has_layout, location, notes)


def _errors_first(findings: list[Finding]) -> tuple[Finding, ...]:
    return tuple(sorted(findings, key=lambda finding: not finding.failed))


def _overrun(copy: Copy, use: Usage) -> range:
    if not copy.store or unmodelled(copy.descriptor):
        return range(0)
    # With no particular tile named, some tile will reach the last column.
    return copy.overrun_columns() if use.coords else spilled_columns(copy.descriptor)


def _check_use(copy: Copy, use: Usage) -> Iterator[Finding]:
    is_particular = use.store or use.coords or use.expect_tx is not None
    for finding in check_direction(copy.descriptor, use.store):
        yield finding if is_particular else warning(finding.rule, finding.message, str(finding.fix))
    yield from _check_fit(copy, use.device)
    yield from usage_rules.check_swizzle_phase(copy)
    if use.expect_tx is not None:
        yield from usage_rules.check_expect_tx(copy, use.expect_tx, use.other_tx)
    if use.convolution:
        yield from usage_rules.check_convolution(copy, use.convolution)


def _check_fit(copy: Copy, device: Device | None) -> Iterator[Finding]:
    """With no device named, only a tile that fits none draws a warning."""
    largest = device or max(ARCHITECTURES.values(), key=lambda known: known.smem_per_block_optin)
    most, whose = largest.smem_per_block_optin, device.name if device else "any known GPU"
    # Addresses count the bytes that the driver reserves at the start.
    window, end = most + largest.smem_reserved_per_block, copy.smem_address + copy.shared_bytes
    report = error if device else warning
    if copy.shared_bytes > most:
        yield report(
            "shared-size",
            f"the tile takes {copy.shared_bytes} bytes, and a block on {whose} has at most {most}",
            f"use at most {most // copy.descriptor.pitch} rows, in place of {copy.row_count}",
        )
    elif end > window:
        yield report(
            "shared-size",
            f"the tile ends at shared address {end}, and a block's addresses on {whose} end at "
            f"{window}",
            f"start it at {(window - copy.shared_bytes) // LINE_BYTES * LINE_BYTES} or below",
        )


def _not_located(copy: Copy, element: tuple[int, ...], has_layout: bool) -> Finding:
    if not has_layout:
        transfer = unmodelled(copy.descriptor, copy.halo)
        reason = f"no source gives the layout of {transfer}" if transfer else "the copy is illegal"
        return warning("where", f"element {commas(element)} has no known place", reason)
    first = (copy.coords[0], *copy.row_position(0))
    last_column = copy.coords[0] + copy.descriptor.row_elements - 1
    last = (last_column, *copy.row_position(copy.row_count - 1))
    return warning(
        "where",
        f"this copy does not move element {commas(element)}",
        f"give the tensor coordinates of one that it does, from {commas(first)} to {commas(last)}",
    )
