"""Ten times the input should cost about ten times the time. Also gives the memory that it takes.

Time is the command's least CPU time, less that of the same command on one unit of input. With
`--largest` it runs 200 MB of PTX and a 2 GB wheel instead, once each; that takes some minutes.
"""

import random
import re
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from harness import GPUTOOL, ROOT, Report, command

sys.path.insert(0, str(ROOT / "tests"))
from support import DATA
from support.binaries import BINARIES, Load, elf_file, fatbin_entry, fatbin_file
from support.hostile import compiled
from support.ptx import kernel, module

MB = 1_000_000
MOST_GROWTH = 13
ROUNDS = 3
# A child's peak memory starts from its parent's, so a small process must be the one to start it.
USAGE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024))
"""
ESTIMATE = ("occupancy", "--registers-from", "estimate")


def many_kernels(path, count):
    """One module of nvcc's output, with its kernels repeated under new names."""
    text = (DATA / "corpus" / "stencil.sm_80.ptx").read_text()
    start = text.index(".visible .entry")
    names = re.compile("|".join(re.findall(r"\.entry (\w+)", text)))
    with path.open("w") as file:
        file.write(text[:start])
        for copy in range(count):
            file.write(names.sub(rf"copy{copy}\g<0>", text[start:]))
    return *ESTIMATE, path


def one_long_kernel(path, count):
    step = (
        "ld.global.u32 %v{0}, [%rd1+{0}]; mad.lo.u32 %r2, %v{0}, %r1, %r2;\n"
        "setp.eq.u32 %p1, %r2, {0}; L{0}: st.global.u32 [%rd1], %r2; @%p1 bra L{0};\n"
    )
    steps = "".join(map(step.format, range(count)))
    path.write_text(module(kernel(f".reg .b32 %v<{count}>;\n{steps}")))
    return *ESTIMATE, path


def build_log(path, count):
    chatter = "[ 42%] Building CUDA object src/CMakeFiles/kernels.dir/kernel.cu.o\n" * 10
    path.write_text("".join(chatter + compiled(f"k{n}", 24 + n % 200) for n in range(count)))
    return "occupancy", path


def baseline(path, count):
    log = path.with_suffix(".log")
    path.unlink(missing_ok=True)  # A baseline does not replace an earlier case's input.
    command(*GPUTOOL, *build_log(log, count), "--save-baseline", path, stderr=subprocess.DEVNULL)()
    return "occupancy", log, "--baseline", path


def fatbins(count):
    return fatbin_file(fatbin_entry((BINARIES / "c130.90a.cubin").read_bytes())) * count


def library(path, count):
    path.write_bytes(elf_file([Load(0, fatbins(count))], bits=64, machine=62))
    return "inspect-segments", "--kernels", "--json", path


def library_occupancy(path, count):
    library(path, count)
    return "occupancy", path


def wheel(path, count, padding=MB // 4):
    """Libraries of device code and of host data that does not compress."""
    member = elf_file([Load(0, fatbins(20) + random.Random(0).randbytes(padding))], machine=62)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for number in range(count):
            archive.writestr(f"package/lib{number}.so", member)
    return "inspect-segments", "--kernels", "--verify", path


CASES = {
    "PTX of many kernels, by the estimate": (many_kernels, 30),
    "PTX of one long kernel, by the estimate": (one_long_kernel, 10_000),
    "a build log": (build_log, 3_000),
    "a build log against its baseline": (baseline, 3_000),
    "a library's kernels, listed": (library, 1_500),
    "a library's occupancy": (library_occupancy, 500),
    "a wheel, verified": (wheel, 40),
}


def measure(words, path):
    """CPU seconds, peak memory, and the input's size."""
    line = [sys.executable, "-c", USAGE, *GPUTOOL, *map(str, words)]
    seconds, memory = subprocess.run(line, check=True, capture_output=True).stdout.split()
    return float(seconds), float(memory), path.stat().st_size


def described(seconds, memory, size):
    return f"{size / MB:,.1f} MB in {seconds:.2f} s and {memory / MB:,.0f} MB"


def scaling(path):
    report = Report("Time for ten times the input")
    for label, (write, count) in CASES.items():
        paths = {n: path.with_name(f"input{n}") for n in (1, count, 10 * count)}
        jobs = [(write(each, n), each) for n, each in paths.items()]
        rounds = [[measure(*job) for job in jobs] for _ in range(ROUNDS)]  # Drift hits all alike.
        least, small, large = map(min, zip(*rounds, strict=True))
        growth = (large[0] - least[0]) / (small[0] - least[0])
        detail = f"{described(*small)}; {described(*large)}"
        report.figure(label, growth, at_most=MOST_GROWTH, detail=detail)
    report.finish()


def largest(path):
    report = Report("Peak memory over the input's size")
    many_kernels(path, 100)
    copies = 100 * 200 * MB // path.stat().st_size
    for label, write, count, options in (
        ("2 GB wheel, verified", wheel, 20, {"padding": 100 * MB}),
        ("200 MB of PTX, by the estimate", many_kernels, copies, {}),
    ):
        seconds, memory, size = measure(write(path, count, **options), path)
        report.figure(label, memory / size, detail=described(seconds, memory, size))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="gputool-") as folder:
        (largest if "--largest" in sys.argv else scaling)(Path(folder, "input"))
