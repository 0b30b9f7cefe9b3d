"""Puts ops, addresses and threads into a user's words."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from string import Formatter
from typing import Any

import numpy as np

from gputool_core.checks import Location
from gputool_core.emulator.arguments import bytes_at
from gputool_core.emulator.instructions.tcgen05_memory import COLUMN_BYTES
from gputool_core.emulator.program.storage import buffer_address
from gputool_core.emulator.result import place_text
from gputool_core.emulator.runtime import state
from gputool_core.emulator.runtime.state import RANK_SHIFT, WINDOW_BITS, MapSlot, Record
from gputool_core.emulator.worker import Worker
from gputool_core.errors import option
from gputool_core.names import demangle
from gputool_core.quantities import counted
from gputool_core.stage.matrix_descriptor import SWIZZLE_NAMES

_MOST_RANGES = 4
_LONGEST_STRING = 4096
_NULL_PAGE = 1 << 32
# Modifiers that make a mnemonic long, and tell a reader nothing about a fault.
_UNTELLING = ("sync", "aligned", "mbarrier::", "bulk_group", "cta_group::1", "L1::", "L2::")


def ranges_text(numbers: Iterable[int]) -> str:
    """`0-31, 40`."""
    runs = [
        [n for _, n in run] for _, run in groupby(enumerate(sorted(numbers)), lambda p: p[1] - p[0])
    ]
    shown = [f"{run[0]}-{run[-1]}" if len(run) > 1 else f"{run[0]}" for run in runs[:_MOST_RANGES]]
    return ", ".join(shown) + " and more" * (len(runs) > _MOST_RANGES)


def numbered(noun: str, numbers: Sequence[int]) -> str:
    return f"{noun}{'s' * (len(numbers) > 1)} {ranges_text(numbers)}"


def lanes_in(mask: int) -> list[int]:
    return [lane for lane in range(32) if mask >> lane & 1]


def variable_name(symbol: str) -> str:
    """`tile` for `kernel(float*)::tile`."""
    return demangle(symbol.partition("_$_")[0]).rpartition("::")[2]


@dataclass
class _Filler(Formatter):
    wording: "Wording"
    values: list[int]

    def format_field(self, value: Any, format_spec: str) -> str:
        method = getattr(self.wording, f"_as_{format_spec}", None)
        return str(method(value, self.values)) if method else format(value, format_spec)


class Wording:
    """Fills in the templates of `runtime.findings.cause` for one record.

    A template's numbered fields are the record's values, with a method below as their format, or
    one of Python's. Its named fields are those of `_fields`.
    """

    def __init__(self, worker: Worker) -> None:
        self.worker, self.workspace, self.machine = worker, worker.workspace, worker.machine
        self._origins = worker.workspace.program.origins

    def fill(self, template: str, index: int, record: Record) -> str:
        values = [record.values[n] for n in range(4)]
        return _Filler(self, values).format(template, *values, **self._fields(index, record.other))

    def mnemonic(self, index: int) -> str:
        opcode, *modifiers = self._origins[index].mnemonic.split(".")
        is_long = len(modifiers) > 3
        return ".".join(
            [opcode, *(m for m in modifiers if not (is_long and m.startswith(_UNTELLING)))]
        )

    def locations(self, index: int) -> list[Location]:
        """The op's place in the user's own file, and then the rest of its chain of inlining."""
        origin, chain = self._origins[index], []
        ptx_line = int(np.searchsorted(self._line_ends, origin.instruction.position)) + 1
        place = origin.location
        while place:
            chain.append(Location(place.file, place.line, ptx_line))
            place = place.inlined_at
        own = next((n for n, link in enumerate(chain) if link.file == chain[-1].file), 0)
        return [*chain[own:], *chain[:own]] or [Location(None, None, ptx_line)]

    def place(self, index: int) -> str:
        return place_text(self.locations(index)[0])

    def block(self, index: int) -> str:
        x, y, z = self.workspace.launch.grid
        place = (index % x, index // x % y, index // (x * y))[: 3 if z > 1 else 2]
        return str(index) if y == z == 1 else f"({', '.join(map(str, place))})"

    def address(self, address: int) -> str:
        name, offset, _ = self._owner(address)
        if state.TENSOR_BASE <= address < 1 << WINDOW_BITS:
            column, byte = divmod(address & (1 << RANK_SHIFT) - 1, COLUMN_BYTES)
            return f"lane {byte // 4}, column {column} of tensor memory"
        return f"byte {offset:,} of {name}" if name else f"address {address % 2**64:#x}"

    def mbarrier(self, address: int) -> str:
        """An mbarrier, as `full` or `full[1]`."""
        name, offset, size = self._owner(address)
        if not name.startswith("shared `"):
            return f"the mbarrier at {self.address(address)}"
        symbol, _, rest = name.removeprefix("shared `").partition("`")
        return f"`{symbol}[{offset // 8}]`{rest}" if size > 8 else f"`{symbol}`{rest}"

    def string(self, address: int) -> str | None:
        """The C string there, if that is in a buffer."""
        window = address >> WINDOW_BITS
        if not state.FIRST_BUFFER_WINDOW <= window < self.machine.window_count:
            return None
        region = self.machine.buffers[window]
        if not region.start <= address < region.end:
            return None
        data = bytes_at(region.data + address, min(region.end - address, _LONGEST_STRING))
        return data.tobytes().partition(b"\0")[0].decode(errors="replace")

    @cached_property
    def _line_ends(self) -> Any:
        text = self.workspace.program.module.source.text
        return np.flatnonzero(np.frombuffer(text.encode("ascii", "replace"), np.uint8) == ord("\n"))

    def _fields(self, index: int, other: int) -> dict[str, str | None]:
        fields = {"op": self.mnemonic(index), "refusal": self._origins[index].refusal}
        if other < 0:
            return fields
        source = f"{self.mnemonic(other)} at {self.place(other)}"
        is_shuffle = self._origins[other].instruction.opcode == "shfl"
        return fields | {
            "other_op": self.mnemonic(other),
            "other": self.place(other),
            "other_wait": self._origins[other].wait_advice,
            "other_kind": "barrier-misuse" if is_shuffle else "uninitialized",
            "other_fix": "name the source lane in the mask, or do not use that value"
            if is_shuffle
            else "write that memory first, a struct's padding too, or do not use the value",
            "other_source": f"a value that {source} read from a lane that takes no part"
            if is_shuffle
            else f"a value that {source} read from unwritten memory",
        }

    def _owner(self, address: int) -> tuple[str, int, int]:
        """The name of the nearest buffer or variable, the offset in it, and its size."""
        window, offset = address >> WINDOW_BITS, address & (1 << WINDOW_BITS) - 1
        if window == state.LOCAL_WINDOW:
            return "the thread's local memory", (offset ^ 1 << 31) - (1 << 31), 0
        if window == state.SHARED_WINDOW:
            rank, offset = divmod((offset ^ 1 << 31) - (1 << 31), 1 << RANK_SHIFT)
            if not 0 <= rank < self.machine.cluster_blocks:
                if self.machine.cluster_blocks > 1 and rank > 0:
                    return f"the shared memory of rank {rank}, which the cluster lacks", offset, 0
                rank, offset = 0, offset + (rank << RANK_SHIFT)
            arrays = self.workspace.shared_arrays()
            if len(arrays) > 1 and all(
                v.size is not None for v in self.workspace.program.storage.shared
            ):
                arrays.pop()
            symbol, start, size = min(
                arrays, key=lambda a: max(a[1] - offset, offset - a[1] - a[2])
            )
            name = f"shared `{variable_name(symbol)}`" if symbol else "dynamic shared memory"
            return (
                name + f" in rank {rank}" * (self.machine.cluster_blocks > 1),
                offset - start,
                size,
            )
        if not state.FIRST_BUFFER_WINDOW <= window < self.machine.window_count:
            return "", address, 0
        size, offset = (
            self.machine.buffers[window].end - buffer_address(window),
            address - buffer_address(window),
        )
        if window >= self.machine.first_heap_window:
            return "freed memory" if size < 0 else "memory from malloc", offset, max(size, 0)
        return self.workspace.buffers[window - state.FIRST_BUFFER_WINDOW].name, offset, size

    def _as_address(self, address: int, _: list[int]) -> str:
        return self.address(address)

    def _as_outside(self, address: int, values: list[int]) -> str:
        name, offset, size = self._owner(address)
        if not name:
            if 0 <= address < _NULL_PAGE:
                return f"goes through a null pointer, at offset {address:,}"
            return f"is at address {address % 2**64:#x}, in no buffer"
        if address >> WINDOW_BITS == state.LOCAL_WINDOW:
            size = values[2] - state.LOCAL_BASE
        if name == "freed memory":
            return f"is at byte {offset:,} of memory that was freed"
        whole = f"{name} ({counted(size, 'byte')})"
        if offset < 0:
            return f"starts {counted(-offset, 'byte')} before {whole}"
        beyond = counted(offset + values[1] - size, "byte")
        return f"at byte {offset:,} reaches {beyond} past the end of {whole}"

    def _as_bounds_fix(self, address: int, _: list[int]) -> str:
        name, _offset, size = self._owner(address)
        is_unsized = name.startswith("dynamic shared") and not size
        return f"give its size with {option('dynamic_smem')}" if is_unsized else ""

    def _as_bytes(self, size: int, _: list[int]) -> str:
        return counted(size, "byte")

    def _as_agent(self, agent: int, values: list[int]) -> str:
        """The next value is the agent's cluster."""
        launch, rank = self.workspace.launch, agent // (32 * self.machine.block_warps)
        if agent >= self.machine.threads:
            return (
                f"cluster {values[2]}"
                if self.machine.cluster_blocks > 1
                else f"block {self.block(values[2])}"
            )
        in_grid = np.unravel_index(values[2], launch.cluster_grid, order="F")
        place = np.multiply(in_grid, launch.cluster) + np.unravel_index(
            rank, launch.cluster, order="F"
        )
        block = int(np.ravel_multi_index(tuple(place), launch.grid, order="F"))
        return f"thread {agent % (32 * self.machine.block_warps)} of block {self.block(block)}"

    def _as_doing(self, flags: int, _: list[int]) -> str:
        return "writing" if flags & state.WRITE else "reading"

    def _as_string(self, address: int, _: list[int]) -> str:
        return f"`{self.string(address) or '?'}`"

    def _as_swizzle(self, code: int, _: list[int]) -> str:
        return SWIZZLE_NAMES[code]

    def _as_refusal(self, slot: int, _: list[int]) -> str:
        rules = self.worker.maps.broken_rules(MapSlot(slot))
        return (
            f"{rules[0].message} [{rules[0].rule}]" if rules else self.worker.maps.unsupported or ""
        )

    def _as_remedy(self, slot: int, _: list[int]) -> str:
        return "".join(rule.fix or "" for rule in self.worker.maps.broken_rules(MapSlot(slot))[:1])
