"""Turns LLVM modules into machine code in this process, and keeps the object files on disk."""

import ctypes
import hashlib
import json
import os
import sys
import threading
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm

from gputool_core.disk_cache import read_cached, write_cached

_PACKAGE = Path(__file__).parents[2]
_LINKING = threading.RLock()
_NAMED: dict[str, "Code"] = {}
_ADDED: dict[str, list[str]] = {}  # The symbols in the engine, and those that each calls.

if sys.platform != "win32":  # A child must not inherit the lock from a thread that it lacks.
    os.register_at_fork(
        before=_LINKING.acquire, after_in_parent=_LINKING.release, after_in_child=_LINKING.release
    )


class Code:
    """A function of machine code that takes and returns words.

    With gputool's own source, its symbol must fix the code, as the cache goes by that.
    """

    optimizes_fully = True  # Else it is straight-line code, for which a few passes do as well.

    def __init__(self, symbol: str) -> None:
        self.symbol, self.address = symbol, 0  # Until it is linked.

    def build(self) -> tuple[Any, Sequence["Code"]]:
        """Return a module that defines the symbol, and the exported code that it calls."""
        raise NotImplementedError

    def export(self) -> None:
        """Let cached code call it by name."""
        _NAMED[self.symbol] = self

    def is_cached(self) -> bool:
        return self.symbol in _ADDED or read_cached(_path(self.symbol)) is not None


class Constant:
    """A number that is known only in this process, which cached code reads by its name."""

    def __init__(self, symbol: str, value: int) -> None:
        self.symbol, self.value = symbol, value
        self._word = ctypes.c_int64(value)
        llvm.add_symbol(symbol, ctypes.addressof(self._word))


def link(wanted: Iterable[Code]) -> None:
    """Give each its address, compiling whatever the cache lacks."""
    if not (wanted := [code for code in wanted if not code.address]):
        return
    with _LINKING:
        pending, seen = list(wanted), set()
        while pending:
            if (code := pending.pop()).symbol not in seen and not code.address:
                seen.add(code.symbol)
                pending += map(_NAMED.__getitem__, _add(code))
        _engine().finalize_object()
        for code in wanted:
            code.address = _engine().get_function_address(code.symbol)


@cache
def processor_features() -> frozenset[str]:
    return frozenset(name for name, has in llvm.get_host_cpu_features().items() if has)


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:20]


def _add(code: Code) -> list[str]:
    if code.symbol not in _ADDED:
        if (stored := read_cached(path := _path(code.symbol))) is None:
            module, callees = code.build()
            names = json.dumps([callee.symbol for callee in callees]).encode()
            write_cached(path, stored := names + b"\n" + _compile(module, code.optimizes_fully))
        names, _, data = stored.partition(b"\n")
        _engine().add_object_file(llvm.ObjectFileRef.from_data(data))
        _ADDED[code.symbol] = json.loads(names)
    return _ADDED[code.symbol]


def _compile(module: Any, optimizes_fully: bool) -> bytes:
    target = _compiling_target(2 if optimizes_fully else 1)
    module.triple, module.data_layout = target.triple, str(target.target_data)
    parsed = llvm.parse_assembly(str(module))
    parsed.verify()
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.slp_vectorization = options.loop_vectorization = False  # Routines use `Vector`.
    builder = llvm.create_pass_builder(target, options)
    if optimizes_fully:
        passes = builder.getModulePassManager()
    else:
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_instruction_combine_pass()
        passes.add_simplify_cfg_pass()
    passes.run(parsed, builder)
    return bytes(target.emit_object(parsed))


def _new_target(level: int) -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    features = llvm.get_host_cpu_features().flatten()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(llvm.get_host_cpu_name(), features, opt=level, jit=True)


_compiling_target = cache(_new_target)


@cache
def _engine() -> Any:
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), _new_target(0))


def _path(symbol: str) -> str:
    return f"{_build_name()}/{digest(symbol)}"


@cache
def _build_name() -> str:
    """A hash of all that machine code depends on: any of our files may hold a constant of it."""
    sources = hashlib.sha256()
    for folder, subfolders, names in os.walk(_PACKAGE):
        subfolders[:] = sorted(set(subfolders) - {"__pycache__"})
        for name in sorted(name for name in names if name.endswith(".py")):
            sources.update(Path(folder, name).read_bytes())
    processor = llvm.get_process_triple(), llvm.get_host_cpu_name(), sorted(processor_features())
    return digest(sources.digest(), processor, llvm.llvm_version_info)
