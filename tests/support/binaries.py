"""Builds small ELF files, archives and fatbins, and asks pyelftools and cuobjdump about any."""

import io
import random
import re
import struct
from typing import NamedTuple

from elftools.elf.elffile import ELFFile

from support import DATA
from support.toolkit import run_tool

BINARIES = DATA / "binaries"
CUBINS = sorted(BINARIES.glob("*.cubin"))
FATBINS = sorted(BINARIES.glob("*.fatbin"))
IPU = 248
TILE_BASE = 0x4C000


class Load(NamedTuple):
    address: int
    data: bytes
    memory_size: int | None = None
    flags: int = 6


def elf_file(loads, bits=32, order="<", machine=IPU, gap=b""):
    """An executable with a PT_NOTE first, then these segments, each after a gap."""
    word = "I" if bits == 32 else "Q"
    header_size, entry_size = (52, 32) if bits == 32 else (64, 56)
    offset = header_size + entry_size * (len(loads) + 1)
    table, body = struct.pack(f"{order}I", 4).ljust(entry_size, b"\0"), b""
    for address, data, memory_size, flags in loads:
        body += gap
        sizes = len(data), len(data) if memory_size is None else memory_size
        place = offset + len(body), address, address, *sizes
        if bits == 32:
            table += struct.pack(f"{order}8I", 1, *place, flags, 4)
        else:
            table += struct.pack(f"{order}2I6Q", 1, flags, *place, 4)
        body += data
    ident = b"\x7fELF" + bytes([bits // 32, 1 if order == "<" else 2, 1]).ljust(12, b"\0")
    fields = 2, machine, 1, 0, header_size, 0, 0, header_size, entry_size, len(loads) + 1, 0, 0, 0
    return ident + struct.pack(f"{order}HHI3{word}I6H", *fields) + table + body + gap


def noise(size, seed):
    return random.Random(seed).randbytes(size)


def tile_program(tile, **options):
    """Code that all tiles share, data of its own, and a segment that is only zeroed."""
    loads = [
        Load(TILE_BASE, b"shared code " * 400, flags=5),
        Load(TILE_BASE + 0x10000, noise(300, tile), 1024),
        Load(TILE_BASE + 0x20000, b"", 4096),
    ]
    return elf_file(loads, **options)


def write_tiles(folder, count):
    folder.mkdir()
    for tile in range(count):
        (folder / f"t_{tile}.elf").write_bytes(tile_program(tile))
    return folder


def bsd_archive(members):
    """GNU's form comes from `ar` itself; this one lets a test choose any name."""
    archive = b"!<arch>\n"
    for name, data in members:
        body = name.encode() + data
        header = f"#1/{len(name.encode()):<45}{len(body):<10}`\n"
        archive += header.encode() + body + b"\n" * (len(body) % 2)
    return archive


def fatbin_entry(payload, kind=2, number=90, flags=0, size=0):
    stored = payload + bytes(-len(payload) % 8)
    packed = len(payload) if size else 0
    fields = kind, 0x101, 64, len(stored), packed, 0, 8, 1, number, 0, 0, 0x11 | flags, 0, size
    return struct.pack("<HHIQIIHHIIIQQQ", *fields) + stored


def fatbin_file(*entries):
    body = b"".join(entries)
    return struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(body)) + body


def pyelftools_segments(data):
    return [
        (each["p_vaddr"], each["p_filesz"], each["p_memsz"], each["p_flags"], each.data())
        for each in ELFFile(io.BytesIO(data)).iter_segments("PT_LOAD")
    ]


def cuobjdump_kernels(path):
    """Name, registers, stack and shared memory. Only kernels have a parameter bank."""
    text = run_tool("cuobjdump", "-res-usage", path).stdout.decode()
    pattern = r"Function (\S+):\s+REG:(\d+) STACK:(\w+) SHARED:(\d+) LOCAL:\d+ .*CONSTANT\[0\]"
    return sorted(
        (name, int(registers), int(stack) if stack.isdigit() else -1, int(shared))
        for name, registers, stack, shared in re.findall(pattern, text)
    )
