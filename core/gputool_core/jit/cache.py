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
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.serialize import dumps

from gputool_core.disk_cache import read_cached, write_cached

_PACKAGE = Path(__file__).parents[1]
_IMPORT = re.compile(rb"^(?:from|import) gputool_core([\w.]*)(?: import (\([^)]*|.*))?", re.M)


class DiskCache(NullCache):  # type: ignore[misc]
    def __init__(self, function: Callable[..., Any], context: Any) -> None:
        self._name = f"{function.__module__}.{function.__qualname__}"
        self._sources = _hash_sources(Path(function.__code__.co_filename))
        self._context = context

    def load_overload(self, signature: Any, context: Any) -> Any:
        if (payload := read_cached(self._path(signature))) is None:
            return None
        context.refresh()
        return CompileResult._rebuild(context, *pickle.loads(payload))

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if not compiled.library.has_dynamic_globals:  # Those are this process's addresses.
            write_cached(self._path(signature), dumps(compiled._reduce()))

    def _path(self, signature: Any) -> str:
        processor = self._context.codegen().magic_tuple()
        settings = sorted(item for item in os.environ.items() if item[0].startswith("NUMBA_"))
        build = repr((signature, processor, settings, numba.__version__, sys.version))
        return f"{self._sources}/{self._name}-{hashlib.sha256(build.encode()).hexdigest()[:16]}"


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
