"""Formats what the kernel gave to `printf`."""

import re
import struct

from gputool_core.checks import Status
from gputool_core.emulator.arguments import bytes_at
from gputool_core.emulator.instructions.system_calls import ARGUMENT_BYTES, MOST_PRINTS, PRINT_WORDS
from gputool_core.emulator.result import Finding
from gputool_core.emulator.wording import Wording

_FIELD = re.compile(
    r"%([-+ #0]*)(\*|\d{0,3})(\.(?:\*|\d{0,3}))?(hh|h|ll|l|z|j|t|)([diouxXcpeEfFgGaAs%])"
)
_WIDEST = 999


def printed(wording: Wording) -> tuple[str, list[Finding]]:
    """Return the text, and a finding for each call that prints what was never written."""
    machine, pieces, findings = wording.machine, [], {}
    for call in range(min(machine.prints, MOST_PRINTS)):
        record = bytes_at(
            machine.output.address + 8 * PRINT_WORDS * call, 8 * PRINT_WORDS
        ).tobytes()
        index, template = struct.unpack_from("<qq", record)
        text, is_sound = _format(wording, wording.string(template) or "", record[16:])
        pieces.append(text)
        if not is_sound and index not in findings:
            places = tuple(wording.locations(index))
            message = "printf prints an argument that is unwritten, or that it was not given"
            findings[index] = Finding(
                "uninitialized", Status.FAILED, message, locations=places, places=places[:1]
            )
    if machine.prints > MOST_PRINTS:
        pieces.append(f"[{machine.prints - MOST_PRINTS:,} more calls of printf are not shown]\n")
    return "".join(pieces), list(findings.values())


def _format(wording: Wording, template: str, arguments: bytes) -> tuple[str, bool]:
    """The arguments are followed by their shadow."""
    offset, is_sound = 0, True

    def take(code: str) -> int | float:
        nonlocal offset, is_sound
        size = struct.calcsize(code)
        start = min(offset + -offset % size, ARGUMENT_BYTES - size)
        offset = start + size
        is_sound &= not any(arguments[ARGUMENT_BYTES + start :][:size])
        value: int | float = struct.unpack_from(code, arguments, start)[0]
        return value

    def field(found: re.Match[str]) -> str:
        flags, width, precision, length, kind = found.groups("")
        if kind == "%":
            return "%"
        width = str(max(min(take("<i"), _WIDEST), -_WIDEST)) if width == "*" else width
        precision = f".{max(min(take('<i'), _WIDEST), 0)}" if precision == ".*" else precision
        start = f"%{flags}{width}{precision}"
        if kind in "aA":
            return f"%{flags}{width}s" % float(take("<d")).hex()
        if kind in "eEfFgG":
            return (start + kind) % take("<d")
        if kind == "s":
            return (start + "s") % (wording.string(int(take("<q"))) or "")
        if kind in "pc":
            return (start + "s") % (
                hex(int(take("<Q"))) if kind == "p" else chr(int(take("<I")) & 0xFF)
            )
        bits = {"hh": 8, "h": 16, "": 32}.get(length, 64)
        value = int(take("<Q" if bits == 64 else "<I")) % (1 << bits)
        return (start + kind) % (value - (value >> bits - 1 << bits) * (kind in "di"))

    return _FIELD.sub(field, template), is_sound
