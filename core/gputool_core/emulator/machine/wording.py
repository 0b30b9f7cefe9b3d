"""Puts ops, addresses and threads into a user's words. Their own text is never a template."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import lru_cache
from itertools import groupby
from math import prod
from string import Formatter
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gputool_core.checks import Location
from gputool_core.devices import Device
from gputool_core.emulator.ir.flow import Flow
from gputool_core.emulator.ir.program import Origin, Program, SharedArray
from gputool_core.emulator.machine import addresses
from gputool_core.emulator.machine.addresses import RANK_SHIFT, SLOT_BITS, WINDOW_BITS
from gputool_core.emulator.machine.state import Machine, Occurrences
from gputool_core.emulator.native.records import Image
from gputool_core.emulator.result import own_place, place_text
from gputool_core.names import demangle
from gputool_core.ptx.lexer import Source
from gputool_core.quantities import counted

_MOST_RANGES = 4
_TENSOR_COLUMN_BYTES = 512
# Modifiers that make a mnemonic long, and tell a reader nothing about a fault.
_UNTELLING = ("sync", "aligned", "mbarrier::", "bulk_group", "cta_group::1", "L1::", "L2::")


class OwnerKind(Enum):
    GLOBAL = auto()
    FREED = auto()
    SHARED = auto()
    DYNAMIC_SHARED = auto()
    LOCAL = auto()


class Owner(NamedTuple):
    """The allocation or variable that an address is in, or has strayed from."""

    name: str
    offset: int
    size: int
    kind: OwnerKind = OwnerKind.GLOBAL
    symbol: str = ""  # Of a variable.
    freed_by: str = ""

    @property
    def freed_text(self) -> str:
        return "which was freed" + f" by {self.freed_by}" * bool(self.freed_by)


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


def source_line(place: Location) -> Location:
    return place._replace(ptx_line=None) if place.line else place


@lru_cache(maxsize=8)
def _line_ends(source: Source) -> Any:
    text = np.frombuffer(source.text.encode("ascii", "replace"), np.uint8)
    return np.flatnonzero(text == ord("\n"))


def inline_chain(origin: Origin) -> list[Location]:
    """An instruction's place, and then each place that it is inlined into."""
    ptx_line = int(np.searchsorted(_line_ends(origin.module.source), origin.instruction.position))
    chain, place = [], origin.location
    while place:
        chain.append(Location(place.file, place.line, ptx_line + 1))
        place = place.inlined_at
    return chain or [Location(None, None, ptx_line + 1)]


@lru_cache(maxsize=128)
def own_lines(program: Program) -> tuple[list[Location], NDArray[np.int64]]:
    """The user's own source lines, in order, and the number of each op's."""
    of_op = [source_line(own_place(inline_chain(origin))) for origin in program.origins]
    lines = sorted(set(of_op), key=lambda at: (at.file or "", at.line or 0, at.ptx_line or 0))
    numbers = {line: number for number, line in enumerate(lines)}
    return lines, np.array([numbers[line] for line in of_op], np.int64)


@lru_cache(maxsize=16)
def flow_of(program: Program) -> Flow:
    return Flow(program.ops)


@dataclass
class Wording:
    """For one machine, while its memory lasts."""

    machine: Machine
    program: Program
    image: Image
    device: Device
    grid: tuple[int, ...]  # In blocks.
    cluster: tuple[int, ...]
    shared_arrays: Sequence[SharedArray]
    registers: int  # What `setmaxnreg` starts from.
    find_allocation: Callable[[int], Owner | None]
    read_string: Callable[[int], str]
    lacks_host: bool  # The launch was put together by hand.

    def index_of(self, op: Any) -> int:
        """For a struct's field that points to an op, which Python reads as an address."""
        return next(item.index for item in self.program.ops if self.image.address_of(item) == op)

    def mnemonic(self, index: int) -> str:
        opcode, *modifiers = self.program.origins[index].mnemonic.split(".")
        is_long = len(modifiers) > 3
        kept = (name for name in modifiers if not (is_long and name.startswith(_UNTELLING)))
        return ".".join([opcode, *kept])

    def chain(self, index: int, callers: Iterable[int] = ()) -> list[Location]:
        """The op's place, and the calls that led to it, innermost first."""
        origins = self.program.origins
        return [place for op in (index, *callers) for place in inline_chain(origins[op])]

    def place(self, index: int) -> str:
        return place_text(own_place(self.chain(index)))

    def is_triton(self, index: int) -> bool:
        """numba's kernels are Python too, but need no block of a fixed size."""
        is_python = (self.chain(index)[-1].file or "").endswith(".py")
        return is_python and bool(self.program.kernel.bounds.reqntid)

    def block(self, index: int) -> str:
        x, y, z = self.grid
        place = (index % x, index // x % y, index // (x * y))[: 3 if z > 1 else 2]
        return str(index) if y == z == 1 else f"({', '.join(map(str, place))})"

    def block_in_cluster(self, cluster: int, rank: int) -> str:
        clusters = tuple(size // part for size, part in zip(self.grid, self.cluster, strict=True))
        start = np.multiply(np.unravel_index(cluster, clusters, order="F"), self.cluster)
        place = start + np.unravel_index(rank, self.cluster, order="F")
        return self.block(int(np.ravel_multi_index(tuple(place), self.grid, order="F")))

    def address(self, address: int) -> str:
        if addresses.TENSOR_BASE <= address < addresses.SHARED_BASE:
            column, byte = divmod(addresses.shared_offset(address), _TENSOR_COLUMN_BYTES)
            return f"lane {byte // 4}, column {column} of tensor memory"
        owner = self.owner(address)
        return (
            f"byte {owner.offset:,} of {owner.name}" if owner else f"address {address % 2**64:#x}"
        )

    def owner(self, address: int) -> Owner | None:
        window, offset = address >> WINDOW_BITS, (address % 2**32 ^ 1 << 31) - (1 << 31)
        if window == addresses.LOCAL_WINDOW:
            return Owner("the thread's local memory", offset, 0, OwnerKind.LOCAL)
        if window == addresses.SHARED_WINDOW:
            return self._shared_owner(offset)
        if window != addresses.PARAMETER_WINDOW:
            return self.find_allocation(address)
        number, parameters = offset >> SLOT_BITS, self.program.kernel.parameters
        offset = address - addresses.slot_address(addresses.PARAMETER_BASE, number)
        if not 0 <= number < len(parameters):
            return Owner("the grid's barrier", offset, 0) if number == len(parameters) else None
        return Owner(f"parameter {number}", offset, parameters[number].size or 0)

    def _shared_owner(self, address: int) -> Owner:
        blocks, (rank, offset) = prod(self.cluster), divmod(address, 1 << RANK_SHIFT)
        if not 0 <= rank < blocks:
            if blocks > 1 and rank > 0:
                name = f"the shared memory of rank {rank}, which the cluster lacks"
                return Owner(name, offset, 0, OwnerKind.SHARED)
            rank, offset = 0, address
        *static, dynamic = self.shared_arrays
        arrays = static if static and not self.program.has_dynamic_smem else [*static, dynamic]
        array = min(arrays, key=lambda a: max(a.start - offset, offset - a.start - a.size))
        symbol, where = variable_name(array.name), f" in rank {rank}" * (blocks > 1)
        name = f"shared `{symbol}`" if array.name else "dynamic shared memory"
        kind = OwnerKind.SHARED if array.name else OwnerKind.DYNAMIC_SHARED
        return Owner(name + where, offset - array.start, array.size, kind, symbol)


@dataclass(frozen=True)
class Case(Formatter):
    """One cause at one op, with the values of its first occurrence.

    In a template, `{op}` is the op's mnemonic, `{other_op}` the other op's and `{other}` its place.
    Any other field is a value. Its format is `address`, `bytes`, `block` or one of Python's.
    """

    OWN_FIELDS: ClassVar = frozenset({"op", "other_op", "other"})

    wording: Wording
    found: Occurrences
    values: Mapping[str, int]

    def __getitem__(self, name: str) -> int:
        return self.values[name]

    @property
    def op(self) -> int:
        return self.found.op

    @property
    def other(self) -> int:
        return self.found.other

    @property
    def chains(self) -> list[list[Location]]:
        callers = [self.found.callers[index] for index in range(self.found.caller_count)]
        other = [self.wording.chain(self.other)] if self.other >= 0 else []
        return [self.wording.chain(self.op, callers), *other]

    def source_lines(self) -> object:
        return frozenset(source_line(own_place(chain)) for chain in self.chains)

    def text(self, template: str, **more: str) -> str:
        wording, fields = self.wording, {"op": self.wording.mnemonic(self.op)}
        if self.other >= 0:
            fields |= {"other_op": wording.mnemonic(self.other), "other": wording.place(self.other)}
        return self.vformat(template, (), {**self.values, **fields, **more})

    def format_field(self, value: Any, format_spec: str) -> str:
        match format_spec:
            case "address":
                return self.wording.address(value)
            case "bytes":
                return counted(value, "byte")
            case "block":
                return self.wording.block(value)
        return format(value % 2**64 if format_spec.endswith("x") else value, format_spec)
