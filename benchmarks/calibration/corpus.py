"""Builds the kernels that the register estimate is fitted on, and asks ptxas for the truth.

Everything goes to a cache folder outside the repository: the vendor libraries' PTX is NVIDIA's.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import zipfile
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle
from pathlib import Path

HERE = Path(__file__).resolve().parent
CUDA = Path(sysconfig.get_path("purelib"), "nvidia", "cu13", "bin")
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "gputool-calibration")
KERNELS = sorted((HERE / "kernels").iterdir())

ARCHS = ("sm_80", "sm_90a", "sm_100a", "sm_120")
BOUNDS = (
    *(f".maxntid {threads}" for threads in (32, 64, 128, 256, 512)),
    *(f".maxntid {threads} .minnctapersm {n}" for threads, n in ((128, 1), (256, 1), (256, 2))),
    *(".maxntid 128 .minnctapersm 6", ".maxntid 1024", ".maxnreg 96"),
)
FITTED_LIBRARIES = {
    "curand": "nvidia-curand-cu12==10.3.10.19",
    "nvjpeg": "nvidia-nvjpeg-cu12==12.3.1.117",
}


def pip(*arguments):
    subprocess.run([sys.executable, "-m", "pip", "--quiet", *arguments], check=True)


def built(name, build, sources=()):
    """The folder of one set of PTX, which is built on first use and when a source changes."""
    folder = CACHE / name
    stamp = folder / "truth.json"
    if not stamp.exists() or any(each.stat().st_mtime > stamp.stat().st_mtime for each in sources):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        build(folder)
        files = sorted(folder.glob("*.ptx"))
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            truth = dict(
                zip((file.name for file in files), pool.map(ask_ptxas, files), strict=True)
            )
        stamp.write_text(json.dumps(truth))
    return folder


def ask_ptxas(path):
    arch = re.search(r"^\.target\s+(\w+)", path.read_text(), re.MULTILINE)[1]
    command = [CUDA / "ptxas", "-v", "-arch", arch, path, "-o", os.devnull]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    found = re.findall(r"entry function '(.+?)'.*?Used (\d+) registers", log, re.DOTALL)
    return {kernel: int(registers) for kernel, registers in found}


def build_cuda(folder):
    headers = CACHE / "cccl"
    # CUB insists on the runtime headers of the same release as nvcc.
    wheels = ("nvidia-cuda-cccl==13.0.85", "nvidia-cuda-runtime==13.0.96")
    pip("install", "--upgrade", "--target", headers, *wheels)
    include = headers / "nvidia" / "cu13" / "include"

    def compile_one(job):
        source, arch = job
        output = folder / f"{source.stem}.{arch}.ptx"
        flags = ["-std=c++17", "-ptx", "-w", f"-arch={arch}", f"-I{include}", f"-I{include}/cccl"]
        subprocess.run([CUDA / "nvcc", *flags, source, "-o", output], check=True)

    jobs = [(source, arch) for source in KERNELS if source.suffix == ".cu" for arch in ARCHS]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(compile_one, jobs))


def build_bounded(folder):
    """The same kernels under launch bounds, which change how ptxas spends registers."""
    bounds = cycle(BOUNDS)
    for path in sorted(built("cuda", build_cuda, KERNELS).glob("*.ptx")):
        if path.name.endswith(("sm_90a.ptx", "sm_120.ptx")):
            unbounded = re.compile(r"(\.entry [^(]+\([^)]*\)\n)(?=\{)")
            text = unbounded.sub(lambda header: f"{header[1]}{next(bounds)}\n", path.read_text())
            (folder / path.name).write_text(text)


def build_triton(folder):
    with tempfile.TemporaryDirectory() as scratch:
        pip("install", "--target", scratch, "triton==3.9.0")
        env = {**os.environ, "PYTHONPATH": scratch, "TRITON_CACHE_DIR": f"{scratch}/cache"}
        script = [sys.executable, HERE / "triton_kernels.py", folder, CUDA / "ptxas"]
        subprocess.run(script, env=env, check=True)


def library(name, requirement, keep=lambda files: files):
    """The PTX of a vendor library's wheel; `keep` picks from its modules that have kernels."""

    def build(folder):
        with tempfile.TemporaryDirectory() as scratch:
            pip("download", "--no-deps", "--dest", scratch, requirement)
            with zipfile.ZipFile(next(Path(scratch).glob("*.whl"))) as wheel:
                shared = [
                    wheel.extract(each, scratch) for each in wheel.namelist() if ".so" in each
                ]
            for path in shared:
                subprocess.run(
                    [CUDA / "cuobjdump", "-xptx", "all", path], cwd=scratch, capture_output=True
                )
            files = [
                file
                for file in sorted(Path(scratch).glob("*.ptx"))
                if b".entry" in file.read_bytes()
            ]
            for number, file in enumerate(keep(files)):
                (folder / f"{name}_{number}.ptx").write_bytes(file.read_bytes())

    return built(name, build)


def fitted_sets():
    libraries = [library(name, requirement) for name, requirement in FITTED_LIBRARIES.items()]
    own = [built("cuda", build_cuda, KERNELS), built("bounded", build_bounded, KERNELS)]
    return [*own, built("triton", build_triton, [HERE / "triton_kernels.py"]), *libraries]
