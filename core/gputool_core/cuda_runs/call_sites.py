"""Says where in the program a call was made, as far as the program's symbols allow."""

import os
import re
import shutil
import subprocess
import threading
from collections import OrderedDict
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from gputool_core.binary.elf import Elf
from gputool_core.binary.region import Region
from gputool_core.binary.storage import PathBytes
from gputool_core.checks import Location
from gputool_core.cuda_runs.host_memory import HostMemory, Mapping
from gputool_core.emulator.result import Finding, place_text
from gputool_core.errors import InputError
from gputool_core.names import template_name

_MOST_OPEN_FILES = 8
_MOST_LINKS = 4
# No frame of these is the program's own, and some have large debug files.
_SYSTEM_FILE = re.compile(
    r"(lib(c|dl|ffi|gomp|pthread|stdc\+\+|python\d)|ld-|python\d|\w+\.cpython)\b"
)
_LIBRARY_FUNCTION = re.compile(r"(_|cuda[A-Z]|(std|cuda|thrust|cub|cutlass)::)")
_LIBRARY_HEADER = re.compile(
    r"^/usr/(lib|include)/|/include/(cccl|thrust|cub|cuda|crt|cutlass|cute|c\+\+)/"
    r"|/cuda_runtime\.h$|\.stub\.c$"
)
_SOURCE_SUFFIXES = (".cu", ".c", ".cc", ".cpp", ".cxx")
_PLACE = re.compile(r"([^?].*):([1-9][0-9]*)(?: \(discriminator \d+\))?")


class Frame(NamedTuple):
    function: str  # Without parameters or template arguments. It is empty if unknown.
    place: Location | None

    @property
    def is_in_library(self) -> bool:
        if self.place:
            return bool(_LIBRARY_HEADER.search(self.place.file or ""))
        return not self.function or bool(_LIBRARY_FUNCTION.match(self.function))


@dataclass(frozen=True)
class CallSite:
    """The program's own part of a call's stack."""

    chain: tuple[Location, ...] = ()  # The innermost first. Empty without line tables.
    function: str = ""  # And the one that called it, as in `upload under main`.

    @cached_property
    def place(self) -> Location | None:
        """A helper in a header serves many callers, so a line of a source file says more."""
        sources = (place for place in self.chain if (place.file or "").endswith(_SOURCE_SUFFIXES))
        return next(sources, self.chain[0] if self.chain else None)

    @cached_property
    def suffix(self) -> str:
        """` at k.cu:12`, ` in main` or nothing, to follow the name of a call."""
        if self.place:
            return f" at {place_text(self.place)}"
        return f" in {self.function}" if self.function else ""

    @property
    def fields(self) -> dict[str, Any]:
        """Those of a finding that say where it is."""
        if not self.place:
            return {}
        chain = self.chain[: self.chain.index(self.place) + _MOST_LINKS]
        locations = tuple(dict.fromkeys([self.place, *chain]))
        return Finding.located([chain]) | {"places": (self.place,), "locations": locations}


class Symbols:
    """Keeps binutils' addr2line running for the latest files. All processes share it."""

    def __init__(self) -> None:
        self._program = shutil.which("addr2line")
        self._readers: OrderedDict[tuple[str, int], subprocess.Popen[bytes]] = OrderedDict()
        self._lock = threading.Lock()
        self.frames_at = lru_cache(maxsize=1 << 14)(self._frames_at)

    def close(self) -> None:
        with self._lock:
            while self._readers:
                _stop(self._readers.popitem()[1])
            self._program = None

    def _frames_at(self, path: str, version: int, offset: int) -> tuple[Frame, ...]:
        """The function at that offset of the file, after those that are inlined into it there."""
        with self._lock, suppress(OSError, InputError):
            elf = Elf(Region(PathBytes(path), path))
            # In a stripped file, addr2line would name whichever exported function is nearest.
            for extent in elf.extents() if self._program and elf.find(".symtab") else ():
                if extent.offset <= offset < extent.offset + extent.file_size:
                    address = offset - extent.offset + extent.address
                    return _ask(self._reader(path, version), address)
        return ()

    def _reader(self, path: str, version: int) -> subprocess.Popen[bytes]:
        if (path, version) not in self._readers:
            if len(self._readers) == _MOST_OPEN_FILES:
                _stop(self._readers.popitem(last=False)[1])
            self._readers[path, version] = subprocess.Popen(
                [str(self._program), "--addresses", "--functions", "--inlines", "--exe", path],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env=os.environ | {"DEBUGINFOD_URLS": ""},
                start_new_session=True,  # Out of Ctrl-C's reach.
            )
        self._readers.move_to_end((path, version))
        return self._readers[path, version]


def _ask(reader: subprocess.Popen[bytes], address: int) -> tuple[Frame, ...]:
    """Only the echo of a second address shows where the inlined frames of the first end."""
    assert reader.stdin
    assert reader.stdout
    os.write(reader.stdin.fileno(), b"%x\n0\n" % address)
    lines = (os.fsdecode(line).rstrip("\n") for line in reader.stdout)
    next(lines, None)
    frames = []
    for symbol, place in zip(lines, lines, strict=False):
        if symbol.startswith("0x"):
            next(lines, None)
            break
        found = _PLACE.fullmatch(place)
        location = Location(os.path.normpath(found[1]), int(found[2])) if found else None
        frames.append(
            Frame("" if symbol == "??" else template_name(symbol).split(" ")[-1], location)
        )
    return tuple(frames)


def _stop(reader: subprocess.Popen[bytes]) -> None:
    with reader:
        reader.kill()


class CallSites:
    """For one process."""

    def __init__(self, host: HostMemory, symbols: Symbols) -> None:
        self._host, self._symbols = host, symbols
        self._code: list[Mapping] = []
        self.find = lru_cache(maxsize=4096)(self._find)

    def forget_files(self) -> None:
        """A library was unloaded, so its addresses may come to mean something else."""
        self._code = []
        self.find.cache_clear()

    def file_of(self, stack: bytes) -> str:
        """The name of the program or library that made the call."""
        mapping = self._mapping(memoryview(stack).cast("Q")[0])
        return PurePath(mapping.path).name if mapping else "the program"

    def _find(self, stack: bytes, kernel: str = "") -> CallSite:
        """nvcc launches the symbol `kernel` from a host function of its name, which is dropped."""
        frames = [f for address in memoryview(stack).cast("Q") for f in self._frames(address)]
        own = [frame for frame in frames if not frame.is_in_library]
        while kernel and own and _last_name(own[0].function) == _last_name(template_name(kernel)):
            del own[0]
        chain = tuple(dict.fromkeys(frame.place for frame in own if frame.place))
        # The innermost is often a helper that every call goes through.
        functions = list(dict.fromkeys(frame.function for frame in own))[:2]
        return CallSite(chain, " under ".join(functions))

    def _frames(self, return_address: int) -> tuple[Frame, ...]:
        mapping = self._mapping(return_address) if return_address else None
        if not mapping or _SYSTEM_FILE.match(PurePath(mapping.path).name):
            return ()
        with suppress(OSError):
            version = Path(mapping.path).stat().st_mtime_ns
            offset = return_address - 1 - mapping.start + mapping.offset
            return self._symbols.frames_at(mapping.path, version, offset)
        return ()

    def _mapping(self, address: int) -> Mapping | None:
        if not any(mapping.start <= address < mapping.end for mapping in self._code):
            self._code = [item for item in self._host.mappings() if "x" in item.permissions]
        return next((item for item in self._code if item.start <= address < item.end), None)


def _last_name(function: str) -> str:
    return function.rpartition("::")[2]
