"""The variables that make programs load the stand-ins, and builds link to a shared runtime."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from gputool_core.cuda_runs.stand_ins.build import stand_in_folder
from gputool_core.cuda_runs.stand_ins.exports import LIBRARIES, RELEASES

# Once a linker has the shared runtime, it takes nothing from the static one that CMake names later.
# Makefiles give LDFLAGS to nvcc too, which knows -Xlinker and not -Wl.
_LINKER_WORDS = ("--push-state", "--no-as-needed", "-lcudart", "--pop-state")
_LDFLAGS = " ".join(f"-Xlinker {word}" for word in _LINKER_WORDS)


@contextmanager
def program_environment(server_name: str, given: Mapping[str, str]) -> Iterator[dict[str, str]]:
    """`given`, with what a program needs to run under the server. It holds until the block ends."""
    nvcc = shutil.which(given.get("CUDACXX", "nvcc"), path=given.get("PATH"))
    release = _toolkit_release(nvcc) if nvcc else RELEASES[0]
    folder = stand_in_folder(release)
    opened = os.open(folder, os.O_RDONLY)
    # LD_PRELOAD cannot quote a path.
    path = f"/proc/{os.getpid()}/fd/{opened}" if re.search(r"[\s:;]", str(folder)) else str(folder)
    # Preloaded, they come before the libraries that a program's DT_RPATH leads to.
    libraries = sorted(LIBRARIES, key=lambda library: library.release != release)
    preloaded = ":".join(f"{path}/{library.soname}" for library in libraries)

    def before(name: str, value: str, separator: str = ":") -> tuple[str, str]:
        return name, separator.join(filter(None, [value, given.get(name)]))

    def after(name: str, value: str, separator: str = ":") -> tuple[str, str]:
        return name, separator.join(filter(None, [given.get(name), value]))

    changes = [
        ("GPUTOOL_CUDA_SERVER", server_name),
        after("LD_PRELOAD", preloaded),
        before("LD_LIBRARY_PATH", path),
        before("ASAN_OPTIONS", "verify_asan_link_order=0"),
        # For toolkits that lack a library. Linkers and CMake look here last.
        after("LIBRARY_PATH", ":".join([str(folder), *_wheel_libraries(nvcc)])),
        after("LIB", str(folder)),
        before("NVCC_PREPEND_FLAGS", "-lineinfo -Xcompiler -g1", " "),
        after("NVCC_APPEND_FLAGS", "-cudart shared", " "),
        before("LDFLAGS", _LDFLAGS, " "),
    ]
    try:
        yield {**given, **dict(changes)}
    finally:
        os.close(opened)


def _wheel_libraries(nvcc: str | None) -> list[str]:
    """The nvcc that pip installs looks in `lib64`, and its wheels have `lib`."""
    archives = Path(nvcc).parent.parent.glob("lib/libcudadevrt.a") if nvcc else ()
    return [str(archive.parent) for archive in archives]


def _toolkit_release(nvcc: str) -> int:
    """Its own, or else the newest."""
    with suppress(OSError, subprocess.SubprocessError):
        command = [nvcc, "--version"]
        said = subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL, timeout=20)
        if (found := re.search(rb"release (\d+)", said.stdout)) and int(found[1]) in RELEASES:
            return int(found[1])
    return RELEASES[0]
