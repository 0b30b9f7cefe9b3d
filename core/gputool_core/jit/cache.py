"""The disk cache of compiled kernels.

numba's own cache goes stale when a callee in another file changes, raises when it has nowhere to
write, and shares one index between processes that compile at once. This one keeps a file per
kernel and signature, named by a hash of all that the machine code depends on, and written whole.
"""

import hashlib
import os
import pickle
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.serialize import dumps

from gputool_core.errors import OutputError
from gputool_core.files import atomic_write

_PACKAGE = Path(__file__).parents[1]
_IMPORT = re.compile(rb"^(?:from|import) gputool_core([\w.]*)(?: import (\([^)]*|.*))?", re.M)
_CHECKSUM_BYTES = hashlib.sha256().digest_size


class DiskCache(NullCache):  # type: ignore[misc]
    def __init__(self, function: Callable[..., Any], context: Any, has_arrays: bool = True) -> None:
        self._has_arrays = has_arrays
        self._name = f"{function.__module__}.{function.__qualname__}"
        self._sources = _hash_sources(Path(function.__code__.co_filename))
        self._context = context

    def load_overload(self, signature: Any, context: Any) -> Any:
        for path in self._paths(signature):
            with suppress(OSError):
                stored = path.read_bytes()
                checksum, payload = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
                if hashlib.sha256(payload).digest() == checksum:
                    if self._has_arrays:  # Loads numba's memory manager, and takes half a second.
                        context.refresh()
                    return CompileResult._rebuild(context, *pickle.loads(payload))
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if compiled.library.has_dynamic_globals:  # The code holds this process's addresses.
            return
        payload = dumps(compiled._reduce())
        for path in self._paths(signature):
            with suppress(OSError, OutputError):
                path.parent.mkdir(parents=True, exist_ok=True)
                with atomic_write(path) as stream:
                    stream.write(hashlib.sha256(payload).digest() + payload)
                return

    def _paths(self, signature: Any) -> list[Path]:
        processor = self._context.codegen().magic_tuple()
        settings = sorted(item for item in os.environ.items() if item[0].startswith("NUMBA_"))
        build = repr((signature, processor, settings, numba.__version__, sys.version))
        name = f"{self._name}-{hashlib.sha256(build.encode()).hexdigest()[:16]}"
        return [folder / "gputool" / self._sources / name for folder in _cache_folders()]


def _cache_folders() -> Iterator[Path]:
    """Where to try, in order. Never the shared temporary folder: the cache holds code."""
    for variable in ("NUMBA_CACHE_DIR", "XDG_CACHE_HOME"):
        if os.environ.get(variable):
            yield Path(os.environ[variable])
            return
    with suppress(RuntimeError, OSError):  # A user with no home.
        if Path.home().is_dir():
            yield Path.home() / ".cache"
    yield _PACKAGE / "__pycache__"


@cache
def _hash_sources(module: Path) -> str:
    """Hash a module and all of ours that it imports: callees and constants are compiled in."""
    sources: dict[Path, bytes] = {}
    pending = [module]
    while pending:
        path = pending.pop()
        if path in sources or not path.is_file():
            continue
        sources[path] = path.read_bytes()
        for dotted, names in _IMPORT.findall(sources[path]):
            imported = _PACKAGE.joinpath(*dotted.decode().split("."))
            pending += [imported.with_suffix(".py"), imported / "__init__.py"]
            pending += [imported / f"{name}.py" for name in re.findall(r"\w+", names.decode())]
    # With no source to read, as in a frozen program, nothing is ever found again.
    return hashlib.sha256(b"".join(sources.values()) or os.urandom(16)).hexdigest()[:16]
