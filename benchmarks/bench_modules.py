"""`inspect-segments` against cuobjdump, and `pack-module` against tar, zstd and openssl.

The library is NVIDIA's cuSPARSE. pip fetches its wheel (118 MB) once, into the user's cache.
"""

import json
import os
import random
import re
import resource
import shlex
import shutil
import subprocess
import sys
import tempfile
import zipfile
from collections import Counter
from pathlib import Path

from harness import GPUTOOL, ROOT, Report, command, median_seconds

sys.path.insert(0, str(ROOT / "tests"))
from support.binaries import TILE_BASE, Load, elf_file
from support.toolkit import tool

CUSPARSE = "nvidia-cusparse==12.9.8.2"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "gputool-benchmarks")
TILES = 1472
KIB = 1024
ROUNDS = 7
# A child's peak memory starts from its parent's, so a small process must be the one to start it.
PEAK_MEMORY = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
# An installed package has its bytecode compiled.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


def fetch_library():
    library = CACHE / "libcusparse.so.12"
    if not library.exists():
        download = ["download", "--quiet", "--no-deps", "--dest", CACHE, CUSPARSE]
        subprocess.run([sys.executable, "-m", "pip", *download], check=True)
        draft = library.with_suffix(".tmp")
        with zipfile.ZipFile(next(CACHE.glob("nvidia_cusparse-12.9.8.2-*.whl"))) as wheel:
            draft.write_bytes(wheel.read("nvidia/cu13/lib/libcusparse.so.12"))
        draft.replace(library)
    return library


def write_tiles(folder, count, blocks):
    """48 KiB of common code, 8 KiB of its own, and 96 KiB of fp16 noise out of so many blocks."""
    words = [random.Random(seed).randbytes(4) for seed in range(256)]
    to_exponents = bytes((value & 0x80) | (0x30 + value % 16) for value in range(256))

    def code(size, seed):
        return b"".join(random.Random(seed).choices(words, k=size // 4))

    def weights(seed):
        data = bytearray(random.Random(seed).randbytes(96 * KIB))
        data[1::2] = data[1::2].translate(to_exponents)
        return bytes(data)

    folder.mkdir()
    common = code(48 * KIB, "common")
    for tile in range(count):
        loads = [
            Load(TILE_BASE, common, flags=5),
            Load(TILE_BASE + 48 * KIB, code(8 * KIB, tile), flags=5),
            Load(TILE_BASE + 64 * KIB, weights(tile % blocks), 128 * KIB),
        ]
        (folder / f"t_{tile}.elf").write_bytes(elf_file(loads))
    return folder


def peak_megabytes(*words):
    output = subprocess.check_output([sys.executable, "-S", "-c", PEAK_MEMORY, *map(str, words)])
    return int(output) / KIB


def childrens_cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def race(report, label, ours, theirs, required=None, aim=None, rounds=ROUNDS):
    contenders = {"ours": command(*ours), "theirs": command(*theirs)}
    seconds = median_seconds(contenders, rounds)
    cpu = median_seconds(contenders, rounds, childrens_cpu_seconds)
    detail = f"{seconds['ours']:.3f} s against {seconds['theirs']:.3f} s"
    detail += f"; {cpu['theirs'] / cpu['ours']:.2f}x in CPU time"
    detail += f"; aim {aim}" if aim else ""
    report.figure(label, seconds["theirs"] / seconds["ours"], at_least=required, detail=detail)


def count_disagreements(ours, theirs):
    (file,) = json.loads(subprocess.check_output(ours))["files"]
    found = [
        (k["name"], k["registers"], k["stack"], k["static_smem"] + k["reserved_smem"])
        for image in file["images"]
        if image["location"] == ".nv_fatbin"  # cuobjdump does not look in data sections.
        for k in image["kernels"]
    ]
    pattern = r"Function (\S+):\s+REG:(\d+) STACK:(\w+) SHARED:(\d+)"
    expected = [
        (name, int(registers), int(stack) if stack.isdigit() else None, int(shared))
        for name, registers, stack, shared in re.findall(
            pattern, subprocess.check_output(theirs, text=True)
        )
    ]
    balance = Counter(found)
    balance.subtract(expected)
    return len(expected), sum(map(abs, balance.values()))


def bench_library(report):
    library, cuobjdump = fetch_library(), tool("cuobjdump")
    inspect = [*GPUTOOL, "inspect-segments", library]
    listing = [cuobjdump, "-lelf", "-lptx", library]
    race(report, "list libcusparse, against cuobjdump -lelf -lptx", inspect, listing, 4, 20, 5)
    ours, theirs = [*inspect, "--kernels", "--json"], [cuobjdump, "-res-usage", library]
    race(report, "--kernels --json, against cuobjdump -res-usage", ours, theirs, 1, 3, 5)
    small, large = peak_megabytes(*ours), peak_megabytes(*theirs)
    detail = f"{small:.0f} MB against {large:.0f} MB"
    report.figure("  its share of the memory", small / large, at_most=1 / 3, detail=detail)
    count, wrong = count_disagreements(ours, theirs)
    report.figure("  kernels whose figures differ", wrong, at_most=0, detail=f"of {count:,}")


def bench_tiles(report, work, name, blocks, targets):
    tiles = write_tiles(work / name, TILES, blocks)
    module, archive = work / f"{name}.gpumod", work / f"{name}.tar.zst"
    pack = [*GPUTOOL, "pack-module", "--target", "ipu-mk2", "-o", module]
    verify = [*GPUTOOL, "inspect-segments", "--verify", module]
    folder, file = shlex.quote(str(tiles)), shlex.quote(str(archive))
    tar = f"tar -C {folder} -cf - . | zstd -3 -qf -o {file} && openssl dgst -sha256 {file}"
    label = f"pack {TILES:,} {name} tiles, against tar, zstd, openssl"
    race(report, label, [*pack, tiles], ["sh", "-c", tar], *targets[:2])
    unpack = f"zstd -dc {file} | openssl dgst -sha256"
    race(report, "  verify, against zstd -d | openssl", verify, ["sh", "-c", unpack], *targets[2:])
    sizes = module.stat().st_size, archive.stat().st_size
    detail = "{:.1f} MB against {:.1f} MB".format(*(size / 1e6 for size in sizes))
    report.figure("  size, against tar and zstd", sizes[0] / sizes[1], detail=detail)


def bench_memory(report, work):
    peaks = []
    for megabytes in (64, 512):
        data, module = work / "weights.bin", work / "weights.gpumod"
        with data.open("wb") as stream:
            stream.writelines(os.urandom(KIB * KIB) for _ in range(megabytes))
        pack = peak_megabytes(*GPUTOOL, "pack-module", f"0={data}@0", "-o", module)
        peaks.append((pack, peak_megabytes(*GPUTOOL, "inspect-segments", "--verify", module)))
    for name, small, large in zip(("pack", "verify"), *peaks, strict=True):
        label = f"{name}: peak memory for 512 MiB, against 64 MiB"
        detail = f"{large:.0f} MB against {small:.0f} MB"
        report.figure(label, large / small, at_most=1.25, detail=detail)


def main():
    if missing := [name for name in ("tar", "zstd", "openssl") if not shutil.which(name)]:
        sys.exit(f"install {' and '.join(missing)}: they are the peers")
    report = Report("modules: whole commands, wall-clock speed-up over the peer")
    bench_library(report)
    with tempfile.TemporaryDirectory() as work:
        bench_tiles(report, Path(work), "replicated", 92, (2.5, 3, 1.5, 2.5))
        bench_tiles(report, Path(work), "unique", TILES, ())
        bench_memory(report, Path(work))
    report.finish()


if __name__ == "__main__":
    main()
