"""Compiles the stand-ins on first use, and keeps them in gputool's cache."""

import hashlib
import os
import platform
import shlex
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from gputool_core.cuda_runs.stand_ins.exports import DRIVER, EXPORTS, LIBRARIES, Library
from gputool_core.disk_cache import cache_folders
from gputool_core.errors import GputoolError

_SOURCES = Path(__file__).parent
_STUB = "libgputool_stub.so"


def stand_in_folder(release: int) -> Path:
    """Return a folder with every stand-in. For linking, `libcudart.so` is that of CUDA `release`.

    Raises GputoolError if they must be built and cannot be.
    """
    links = {
        f"lib{library.api}.so": library.soname
        for library in LIBRARIES
        if library.release in (DRIVER.release, release)
    }
    names = [_STUB, *(library.soname for library in LIBRARIES), *links]
    for cache in cache_folders():
        folder = cache.absolute() / f"cuda-{release}-{_digest()}"
        with suppress(OSError):
            if not all((folder / name).exists() for name in names):
                folder.mkdir(parents=True, exist_ok=True)
                with TemporaryDirectory(dir=folder) as draft:
                    _build(Path(draft), links)
                    for name in names:  # Another run may be doing the same.
                        Path(draft, name).replace(folder / name)
            with suppress(OSError):
                for name in names:
                    (folder / name).touch()  # Pruning goes by this date.
            return folder
    raise GputoolError("cannot write gputool's cache; set XDG_CACHE_HOME to a folder of yours")


def _digest() -> str:
    files = sorted(path for path in _SOURCES.iterdir() if path.is_file())
    system = repr((platform.machine(), platform.libc_ver())).encode()
    return hashlib.sha256(b"".join(map(Path.read_bytes, files)) + system).hexdigest()[:16]


def _build(folder: Path, links: dict[str, str]) -> None:
    _compile(folder / _STUB, (_SOURCES / "stub.c").read_text(), "-O2", "-pthread", "-ldl")

    def build_library(library: Library) -> None:
        own = ((n, export.name) for n, export in enumerate(EXPORTS) if export.library == library)
        lines = [_definition(number, name) for number, name in own if name.isidentifier()]
        flags = [f"-L{folder}", f"-l:{_STUB}", "-Wl,-rpath,$ORIGIN"]
        if library != DRIVER:  # NVIDIA's other libraries version each symbol by their own name.
            flags.append("-Wl,--default-symver")
        _compile(folder / library.soname, "\n".join(['#include "stub.h"', *lines]), *flags)

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(build_library, LIBRARIES))
    for name, target in links.items():
        (folder / name).symlink_to(target)


def _definition(number: int, name: str) -> str:
    return "EXPORT_CHANNEL_DESC" if name == "cudaCreateChannelDesc" else f"EXPORT({number}, {name})"


def _compile(output: Path, source: str, *flags: str) -> None:
    if not (compiler := next(filter(None, map(shutil.which, ("cc", "gcc", "clang"))), None)):
        raise GputoolError("run-cuda builds its stand-ins for CUDA once, with cc; install gcc")
    command = [compiler, "-shared", "-fPIC", f"-I{_SOURCES}", f"-Wl,-soname,{output.name}"]
    command += ["-o", str(output), "-x", "c", "-", "-x", "none", *flags]
    done = subprocess.run(command, input=source, capture_output=True, text=True, errors="replace")
    if done.returncode:
        problem = done.stderr.strip()[-500:]
        raise GputoolError(f"cannot build {output.name}: `{shlex.join(command)}` said: {problem}")
