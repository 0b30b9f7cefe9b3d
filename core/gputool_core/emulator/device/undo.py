"""Saves each 4 KiB of global memory before a launch first writes it, so that it can be undone.

The machines of one launch share a log. Of memory that the host shares, only the bytes that the
launch wrote are put back, as the host may have written the others since.
"""

from typing import Annotated

from gputool_core.emulator.ir.ops import Space
from gputool_core.emulator.machine import events
from gputool_core.emulator.machine.arena import allocate, allocate_table, take
from gputool_core.emulator.machine.device_memory import Mapping
from gputool_core.emulator.machine.observers import Observer, State
from gputool_core.emulator.machine.state import Access, Machine, Region
from gputool_core.emulator.native.lanes import each_lane
from gputool_core.emulator.native.routines import routine
from gputool_core.emulator.native.structs import I64, U8, Struct, size_of
from gputool_core.emulator.native.system import (
    bytes_differ,
    fill_bytes,
    lock,
    memory_fence,
    move_bytes,
    unlock,
)

UNDO = Observer()

_CHUNK_BITS = 12
_CHUNK_BYTES = 1 << _CHUNK_BITS
_BUCKETS = 256


class _Chunk(Struct):
    next: "_Chunk"
    start: int
    size: int
    data: int
    shadow: int  # Null if all was written.
    written: U8  # For each byte, if the host shares it.


class _Backup(Struct):
    """Of one allocation."""

    next: "_Backup"  # In its bucket.
    mapping: Mapping
    table: I64
    chunks: _Chunk
    unsaved: int  # Chunks.


class _Log(Struct):
    lock: Annotated[I64, 1]
    buckets: Annotated[I64, _BUCKETS]


class _MachineLog(State, on=Machine):
    log: _Log


class _RegionBackup(State, on=Region):
    backup: _Backup


def _log_of(machine: Machine) -> _Log:
    state = _MachineLog.of(machine)
    if not state.log:
        state.log = _Log(allocate(machine, size_of(_Log)))
    return state.log


@routine
def share_log(machine: Machine, first: Machine) -> None:
    _MachineLog.of(machine).log = _log_of(first)


def _bucket(log: _Log, start: int) -> I64:
    return log.buckets.at((start >> 37 ^ start >> 26 ^ start >> 12) & _BUCKETS - 1)


def _find(log: _Log, start: int) -> _Backup:
    backup = _Backup(_bucket(log, start)[0])
    while backup and backup.mapping.start != start:
        backup = backup.next
    return backup


@routine
def _backup_of(region: Region) -> _Backup:
    machine, log = region.machine, _log_of(region.machine)
    lock(log.lock)
    if not (backup := _find(log, region.start)):
        backup, bucket = _Backup(allocate(machine, size_of(_Backup))), _bucket(log, region.start)
        backup.mapping, backup.unsaved = (
            region.mapping,
            (region.end - 1 - region.start >> _CHUNK_BITS) + 1,
        )
        backup.table = I64(allocate_table(machine, 8 * backup.unsaved))
        backup.next, bucket[0] = _Backup(bucket[0]), backup.address
    unlock(log.lock)
    _RegionBackup.of(region).backup = backup
    return backup


@routine
def _save(machine: Machine, backup: _Backup, index: int) -> None:
    log, mapping = _log_of(machine), backup.mapping
    start = mapping.start + (index << _CHUNK_BITS)
    size = min(mapping.end - start, _CHUNK_BYTES)
    copies = 1 + bool(mapping.unwritten) + mapping.is_shared_with_host
    lock(log.lock)
    if not backup.table[index] and (data := take(machine, copies * size)):
        chunk = _Chunk(allocate(machine, size_of(_Chunk)))
        chunk.start, chunk.size, chunk.data = start, size, data
        move_bytes(data, mapping.data + start, size)
        if mapping.unwritten:
            chunk.shadow = data + size
            move_bytes(chunk.shadow, mapping.shadow + start, size)
        if mapping.is_shared_with_host:
            chunk.written = U8(data + (copies - 1) * size)
            fill_bytes(chunk.written, 0, size)
        chunk.next, backup.chunks = backup.chunks, chunk
        memory_fence()  # Another core that sees the entry goes on to write.
        backup.table[index], backup.unsaved = chunk.address, backup.unsaved - 1
    unlock(log.lock)


def _save_range(machine: Machine, backup: _Backup, offset: int, size: int) -> None:
    for index in range(offset >> _CHUNK_BITS, (offset + size - 1 >> _CHUNK_BITS) + 1):
        if not backup.table[index]:
            _save(machine, backup, index)


@routine
def _note_written(machine: Machine, backup: _Backup, offset: int, size: int) -> None:
    _save_range(machine, backup, offset, size)
    while size > 0 and (chunk := _Chunk(backup.table[offset >> _CHUNK_BITS])):
        within = offset & _CHUNK_BYTES - 1
        part = min(size, _CHUNK_BYTES - within)
        fill_bytes(chunk.written.at(within), 1, part)
        offset, size = offset + part, size - part


@UNDO.on(events.writing)
def _write(access: Access) -> None:
    machine, region = access.machine, access.region
    if region.space != Space.GLOBAL or not region.mapping:
        return
    backup, offset = _RegionBackup.of(region).backup, access.base - region.start
    if not (backup := backup if backup else _backup_of(region)).table:
        return
    if region.is_shared_with_host:
        for lane in each_lane(access.lanes):
            own = access.offsets[lane] if access.size else 0
            _note_written(machine, backup, offset + own, access.size or access.span)
    elif backup.unsaved and (access.span <= _CHUNK_BYTES or not access.size):
        _save_range(machine, backup, offset, access.span)
    elif backup.unsaved:
        for lane in each_lane(access.lanes):
            _save_range(machine, backup, offset + access.offsets[lane], access.size)


def _restore(mapping: Mapping, chunk: _Chunk) -> None:
    data = U8(mapping.data + chunk.start)
    for offset in range(chunk.size if chunk.written else 0):
        if chunk.written[offset]:
            data[offset] = U8(chunk.data)[offset]
    if not chunk.written:
        move_bytes(data, chunk.data, chunk.size)
    if chunk.shadow:
        move_bytes(mapping.shadow + chunk.start, chunk.shadow, chunk.size)
    elif mapping.shadow:
        fill_bytes(mapping.shadow + chunk.start, mapping.flip, chunk.size)


@routine
def undo(machine: Machine) -> None:
    for bucket in range(_BUCKETS):
        backup = _Backup(_log_of(machine).buckets[bucket])
        while backup:
            chunk = backup.chunks
            while chunk:
                _restore(backup.mapping, chunk)
                chunk = chunk.next
            backup = backup.next


@routine
def has_changed(machine: Machine, start: int) -> bool:
    """Whether the launch has left the allocation at `start` other than it found it."""
    backup = _find(_log_of(machine), start)
    chunk = backup.chunks if backup else _Chunk(0)
    while chunk:
        mapping = backup.mapping
        if bytes_differ(chunk.data, mapping.data + chunk.start, chunk.size):
            return True
        if chunk.shadow and bytes_differ(chunk.shadow, mapping.shadow + chunk.start, chunk.size):
            return True
        chunk = chunk.next
    return False
