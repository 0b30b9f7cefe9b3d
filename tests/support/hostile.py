"""Small files that ask for vast work. Each gives a command's words and its standard input."""

import json
import struct

import zstandard

from support import SAMPLES
from support.binaries import BINARIES, Load, bsd_archive, elf_file, fatbin_entry, fatbin_file
from support.ptx import function, kernel, module

ESTIMATE = ("occupancy", "-", "--registers-from", "estimate")
LOG = ("occupancy", "-", "--arch", "H100")
INSPECT = ("inspect-segments", "-", "--kernels", "--verify")
LAUNCHES = ("occupancy", SAMPLES / "kernels.fatbin", "--launches", "-")
BASELINE = ("occupancy", SAMPLES / "kernels.fatbin", "--baseline", "-")
MANIFEST = ("pack-module", "--manifest", "-", "-o", "-")
DESCRIPTOR = ("tma-check", "-")
ZSTD = 0x8000


def in_kernel(body):
    return module(kernel(body))


def symbol_that_doubles(times):
    """Each parameter is a template of the one before it, twice."""
    digits = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ"
    return "_Z1f1AIiE" + "".join(f"S_IS{digit}_S{digit}_E" for digit in digits[:times])


def live_across_blocks(values, blocks):
    loads = "".join(f"ld.global.u32 %v{i}, [%rd1];\n" for i in range(values))
    jumps = "".join(f"bra L{i}; L{i}:\n" for i in range(blocks))
    stores = "".join(f"st.global.u32 [%rd1], %v{i};\n" for i in range(values))
    return in_kernel(f".reg .b32 %v<{values}>;\n{loads}{jumps}{stores}")


def functions_that_all_use_pointers(count):
    bodies = (function(f"mov.u64 %rd1, f{i};", f"f{i}") for i in range(count))
    return module(*bodies, kernel("call f0;"))


def compiled(name, registers=32):
    return (
        f"ptxas info    : Compiling entry function '{name}' for 'sm_90'\n"
        f"ptxas info    : Function properties for {name}\n"
        "    0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads\n"
        f"ptxas info    : Used {registers} registers, used 1 barriers\n"
    )


def linked(name):
    return (
        f"nvlink info    : Function properties for '{name}':\n"
        "nvlink info    : used 32 registers, 0 stack\n"
    )


def zeros_entry(size):
    return fatbin_entry(zstandard.compress(bytes(size)), flags=ZSTD, size=size)


def near_misses(count):
    """Each entry ends with the header of a fatbin that holds all later entries, and junk."""
    entry_size = len(fatbin_entry(bytes(16)))
    headers = (struct.pack("<IHHQ", 0xBA55ED50, 1, 16, n * entry_size + 8) for n in range(count))
    entries = [fatbin_entry(header, kind=77) for header in headers]
    return elf_file([Load(0, b"".join(reversed(entries)) + b"\xff" * 8)])


def sections_with_one_long_name(count):
    cubin = bytearray((BINARIES / "c130.80.cubin").read_bytes()[:64])
    names = b"n" * 60_000 + b"\0"
    section = struct.pack("<IIQQQQIIQQ", 0, 3, 0, 0, 64, len(names), 0, 0, 1, 0)
    struct.pack_into("<QQ", cubin, 32, 0, 64 + len(names))
    struct.pack_into("<HHHH", cubin, 56, 0, 64, count, 1)
    return bytes(cubin) + names + section * count


def segments_that_share_their_bytes(count):
    image = bytearray(elf_file([Load(n << 24, b"") for n in range(count)], bits=64))
    for n in range(count):
        struct.pack_into("<Q16xQQ", image, 64 + 56 * (n + 1) + 8, 0, len(image), len(image))
    return bytes(image)


def nested_archives(depth):
    data = bsd_archive([])
    for _ in range(depth):
        data = bsd_archive([("inner.a", data)])
    return data


def descriptor_with(**changes):
    return json.dumps(json.loads((SAMPLES / "tensor_map.json").read_text()) | changes)


# name: (words, a function that makes the input, the exit status, a phrase of the output)
CASES = {
    "two billion registers": (
        ESTIMATE,
        lambda: in_kernel(".reg .b32 %x<2000000000>;"),
        0,
        "k on sm_90",
    ),
    "nested braces": (ESTIMATE, lambda: in_kernel("{" * 200_000 + "}" * 200_000), 2, "256 deep"),
    "unclosed comments": (ESTIMATE, lambda: in_kernel("/* " * 500_000), 2, "never closed"),
    "nested brackets": (
        ESTIMATE,
        lambda: in_kernel(f"bar.sync {'(' * 16_000}1{')' * 16_000};"),
        0,
        "k on sm_90",
    ),
    "huge jump tables": (
        ("occupancy", "-", "--registers-from", "ptxas"),
        lambda: in_kernel(f"t: .branchtargets {'L<99999>,' * 10_000}L0;"),
        2,
        "jump tables",
    ),
    "a jump table used often": (
        ESTIMATE,
        lambda: in_kernel(f"L: t: .branchtargets {'L,' * 9_999}L;" + "brx.idx %r1, t;" * 10_000),
        2,
        "jump tables",
    ),
    "values live across blocks": (
        ESTIMATE,
        lambda: live_across_blocks(10_000, 10_000),
        2,
        "too many values",
    ),
    "one long chain": (
        ESTIMATE,
        lambda: in_kernel("add.u32 %r1, %r1, 1;" * 50_000),
        0,
        "k on sm_90",
    ),
    "many short branches": (
        ESTIMATE,
        lambda: in_kernel(
            "setp.eq.u32 %p1, %r1, 0;"
            + "".join(f"@%p1 bra L{i}; ld.global.u32 %r2, [%rd1]; L{i}:" for i in range(20_000))
        ),
        0,
        "k on sm_90",
    ),
    "pointers everywhere": (
        ESTIMATE,
        lambda: functions_that_all_use_pointers(5_000),
        0,
        "k on sm_90",
    ),
    "a name that doubles": (LOG, lambda: compiled(symbol_that_doubles(36)), 0, "_Z1f1A"),
    "a name that nests": (LOG, lambda: compiled(f"_Z1f{'P' * 16_000}i"), 0, "on H100"),
    "a name of hashes": (
        LOG,
        lambda: compiled("__nv_static_1_" + "1_INTERNAL_" * 99_999),
        0,
        "on H100",
    ),
    "one kernel linked often": (LOG, lambda: (compiled("k") + linked("k")) * 5_000, 0, "k on H100"),
    "empty lines": (LOG, lambda: compiled("k") + "\n" * 10_000_000, 0, "k on H100"),
    "a terabyte entry": (
        INSPECT,
        lambda: fatbin_file(fatbin_entry(b"tiny", flags=ZSTD, size=1 << 40)),
        2,
        "limits on decompression",
    ),
    "many small bombs": (
        INSPECT,
        lambda: fatbin_file(zeros_entry(1 << 25) * 2_000),
        2,
        "limits on decompression",
    ),
    "near misses for a fatbin": (INSPECT, lambda: near_misses(20_000), 2, "250,000"),
    "much PTX in a fatbin": (
        ("occupancy", "-"),
        lambda: fatbin_file(fatbin_entry(b"junk", kind=1) * 20_000),
        2,
        "not PTX",
    ),
    "one long section name": (
        INSPECT[:2],
        lambda: sections_with_one_long_name(60_000),
        2,
        "overlap",
    ),
    "shared segment bytes": (INSPECT, lambda: segments_that_share_their_bytes(9_000), 2, "overlap"),
    "nested archives": (INSPECT, lambda: nested_archives(1_000), 2, "nested more than"),
    "a deep TOML key": (LAUNCHES, lambda: "a." * 200_000 + "a = 1", 2, "nest more than"),
    "a deep TOML list": (MANIFEST, lambda: f"target = {'[' * 200_000}", 2, "nest more than"),
    "a long TOML number": (LAUNCHES, lambda: f"version = 0x{'f' * 9_000}", 2, "64 bits"),
    "every tile, often": (
        MANIFEST,
        lambda: '[[input]]\ntiles = "0-262143"\naddress = 0\nmemory_size = 1\n' * 10_000,
        2,
        "images and segments",
    ),
    "a deep baseline": (BASELINE, lambda: "[" * 200_000, 2, "not a baseline"),
    "a deep descriptor": (DESCRIPTOR, lambda: "[" * 200_000, 2, "nests too deeply"),
    "long dimensions": (DESCRIPTOR, lambda: descriptor_with(dims=[10**4000] * 2), 2, "dims"),
    "many dimensions": (DESCRIPTOR, lambda: descriptor_with(dims=[2**31] * 200_000), 2, "dims"),
    "endless hex": (DESCRIPTOR, lambda: "00 " * 300_000, 2, "bytes"),
}
