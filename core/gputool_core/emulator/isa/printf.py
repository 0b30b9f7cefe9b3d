"""`printf`. A call copies its format, arguments and strings. The C library formats them later."""

import ctypes
import re
import struct
from collections.abc import Iterator

from gputool_core.emulator.ir.operands import STACK_POINTER, Controls, Result
from gputool_core.emulator.ir.ops import Mode, Op, Space
from gputool_core.emulator.machine import events
from gputool_core.emulator.machine.accesses import announce_range, begin_ranges
from gputool_core.emulator.machine.addresses import LOCAL_BASE
from gputool_core.emulator.machine.arena import take
from gputool_core.emulator.machine.calls import local_address
from gputool_core.emulator.machine.events import Refusal
from gputool_core.emulator.machine.faults import Cause, report
from gputool_core.emulator.machine.observers import State
from gputool_core.emulator.machine.regions import region_at
from gputool_core.emulator.machine.registers import lane_word, row
from gputool_core.emulator.machine.shadows import count_unwritten
from gputool_core.emulator.machine.state import Effect, Machine, Task, Warp
from gputool_core.emulator.native.lanes import each_lane
from gputool_core.emulator.native.routines import routine
from gputool_core.emulator.native.structs import I64, U8, Struct, bytes_at, size_of
from gputool_core.emulator.native.system import move_bytes

MOST_CALLS = 1 << 16
_LONGEST_STRING = 1 << 16
_WIDEST = 9999
_FIELD = re.compile(rb"%([-+ #0]*)(\*|\d*)(\.(?:\*|\d*))?([hlzjt]*)(.?)", re.S)
_PERCENT, _STAR, _STRING, _DOT = b"%*s."
_LONG, _FLOATS, _INTEGERS = tuple(b"lzjt"), tuple(b"eEfFgGaA"), tuple(b"diouxXc")
_WITHIN_FIELD = tuple(b"-+ #.*0123456789hlzjt")
_POINTERS = tuple(b"sp")

_UNWRITTEN = Cause("uninitialized", "printf prints what is unwritten, or what it was not given")


class _Piece(Struct):
    """A format, an argument or a string. Its bytes follow."""

    next: "_Piece"
    size: int  # Negative for a string that could not be read.


class _Output(State, on=Machine):
    first: _Piece
    last: _Piece
    calls: int


@routine
def _capture(warp: Warp, op: Op, lane: int, address: int, size: int, is_string: bool) -> _Piece:
    """Keep `size` bytes, or of a string at most so many."""
    region, own = region_at(warp, op, address), address
    room = region.end - address if region.start <= address else 0
    if region.space == Space.LOCAL:
        room = LOCAL_BASE + row(warp, STACK_POINTER)[lane] - address
        own = local_address(warp, lane, address - LOCAL_BASE)
    length, is_ended = size, False
    if is_string:
        length = 0
        while length < min(room, size) and U8(region.data + own)[length]:
            length += 1
        is_ended = length < size
    if length + is_ended > room:
        if is_string and address:
            events.access_refused(
                warp, op, lane, Refusal.OUTSIDE, address, length + 1, address + room
            )
        elif not is_string:
            report(warp, op, 1 << lane, _UNWRITTEN())
        length = -1
    elif count_unwritten(region, own, length + is_ended):
        report(warp, op, 1 << lane, _UNWRITTEN())
    if length > 0 and region.space != Space.LOCAL:
        announce_range(begin_ranges(warp, op, lane, Mode.READ, Task(0)), region, own, length)
    output = _Output.of(warp.machine)
    piece = _Piece(take(warp.machine, size_of(_Piece) + max(length, 8)))
    if piece:
        piece.next, piece.size, I64(piece[1].address)[0] = _Piece(0), length, 0
        move_bytes(piece[1], region.data + own, max(length, 0))
        if output.last:
            output.last.next = piece
        else:
            output.first = piece
        output.last = piece
    return piece


def _value(piece: _Piece) -> int:
    return I64(piece[1].address)[0] if piece else 0


class Print(Effect):
    count: Result
    template: Controls
    arguments: Controls

    @routine
    def run(self, warp: Warp, lanes: int) -> None:
        output = _Output.of(warp.machine)
        for lane in each_lane(lanes):
            output.calls += 1
            count = self._capture_call(warp, lane) if output.calls <= MOST_CALLS else 0
            row(warp, self.count)[lane] = count

    def _capture_call(self, warp: Warp, lane: int) -> int:
        """Return the number of arguments. It must take the same ones as `_formatted`."""
        piece = _capture(
            warp, self, lane, lane_word(warp, self.template, lane), _LONGEST_STRING, True
        )
        place, count = lane_word(warp, self.arguments, lane), 0
        in_field, is_long, precision = False, False, -1
        for index in range(piece.size if piece else 0):
            letter, size = U8(piece[1].address)[index], 0
            if not in_field:
                in_field, is_long, precision = letter == _PERCENT, False, -1
                continue
            in_field, is_long = letter in _WITHIN_FIELD, is_long or letter in _LONG
            if letter == _DOT:
                precision = 0
            elif precision >= 0 and 0 <= letter - 48 <= 9:
                precision = min(10 * precision + letter - 48, _LONGEST_STRING)
            elif letter in _FLOATS or letter in _POINTERS or (is_long and letter in _INTEGERS):
                size = 8
            elif letter == _STAR or letter in _INTEGERS:
                size = 4
            if size:
                place = place + size - 1 & -size
                value = _value(_capture(warp, self, lane, place, size, False))
                place, count = place + size, count + 1
                if letter == _STAR and precision >= 0:
                    precision = min(value, _LONGEST_STRING)
                if letter == _STRING:
                    _capture(
                        warp,
                        self,
                        lane,
                        value,
                        precision if precision >= 0 else _LONGEST_STRING,
                        True,
                    )
        return count if piece and piece.size >= 0 else -1


def printed(machine: Machine) -> bytes:
    if not (output := _Output.found_on(machine)):
        return b""
    pieces = _pieces(output.first)
    texts = [_formatted(template or b"", pieces) for template in pieces]
    if output.calls > MOST_CALLS:
        texts.append(
            f"[{output.calls - MOST_CALLS:,} more calls of printf are not shown]\n".encode()
        )
    return b"".join(texts)


def _pieces(piece: _Piece) -> Iterator[bytes | None]:
    while piece:
        yield bytes_at(piece[1].address, piece.size).tobytes() if piece.size >= 0 else None
        piece = piece.next


def _formatted(template: bytes, pieces: Iterator[bytes | None]) -> bytes:
    def number(code: str) -> int:
        return int(struct.unpack_from(code, (next(pieces, None) or b"").ljust(8, b"\0"))[0])

    def field(found: re.Match[bytes]) -> bytes:
        flags, width, precision, length, kind = found.groups(b"")
        width = b"%d" % number("<i") if width == b"*" else width
        precision = b".%d" % number("<i") if precision == b".*" else precision
        if kind and kind in bytes(_FLOATS):
            length, value = b"", ctypes.c_double.from_buffer_copy(struct.pack("<q", number("<q")))
        elif kind and kind in bytes(_INTEGERS + _POINTERS):
            is_long = kind in bytes(_POINTERS) or bool(set(length) & set(_LONG))
            length = b"" if kind in b"csp" else b"ll" if is_long else length[:2]
            value = ctypes.c_int64(number("<q" if is_long else "<i"))  # type: ignore[assignment]
        else:
            return b"%" if kind == b"%" else found[0]
        if kind == b"s":
            text = next(pieces, None)
            value = ctypes.c_char_p(b"(null)" if text is None else text)  # type: ignore[assignment]
        precision = b"" if b"-" in precision else _bounded(precision)
        return _c_format(b"%" + flags + _bounded(width) + precision + length + kind, value)

    return _FIELD.sub(field, template)


def _bounded(count: bytes) -> bytes:
    return re.sub(rb"\d{5,}", b"%d" % _WIDEST, count)


def _c_format(template: bytes, value: object) -> bytes:
    function, text = (
        ctypes.pythonapi["PyOS_snprintf"],
        ctypes.create_string_buffer(2 * _LONGEST_STRING),
    )
    function.argtypes = ctypes.c_char_p, ctypes.c_size_t, ctypes.c_char_p
    return text[: max(function(text, len(text), template, value), 0)]  # type: ignore[return-value]
