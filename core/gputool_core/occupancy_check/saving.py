"""Saves a result as a baseline."""

from collections.abc import Sequence
from pathlib import Path

from gputool_core.files import FileKind, atomic_write, check_output
from gputool_core.inputs.files import Input
from gputool_core.occupancy_check.baseline import (
    BASELINE_FORMAT,
    baseline_text,
    read_baseline,
    record_of,
)
from gputool_core.occupancy_check.result import OccupancyResult

# Zeros between the letters allow for UTF-16.
_BASELINE_FILE = FileKind(
    "a baseline", b"(?s).*" + b"\\0*".join(bytes([c]) for c in BASELINE_FORMAT.encode())
)


def save_baseline(path: Path, result: OccupancyResult, inputs: Sequence[str]) -> None:
    """Write the result's figures. Stored kernels that the request did not ask about are kept.

    Raises OutputError if the path is one of `inputs`, or holds something other than a baseline.
    """
    check_output(path, inputs, _BASELINE_FILE)
    request, records = result.request, [*map(record_of, result.rows)]
    devices = request.asked_devices
    has_content = path.is_file() and not str(path).startswith("/dev/") and path.stat().st_size
    if request.is_partial and has_content:
        stored = read_baseline(Input(str(path)))
        kept = [old for old in stored.kernels if not request.asks_about(old.name, old.device)]
        if kept and (devices or stored.devices):
            devices = [*(devices or {new.device for new in records})]
            devices = [*{*devices, *(stored.devices or (old.device for old in kept))}]
        records += kept
    with atomic_write(path, inputs, _BASELINE_FILE) as stream:
        stream.write(baseline_text(records, devices).encode())
