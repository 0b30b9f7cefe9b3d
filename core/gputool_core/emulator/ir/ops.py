"""The kinds of op. All that do more than compute or branch derive from `machine.state.Effect`."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from enum import IntEnum, IntFlag, auto
from functools import cached_property
from typing import Annotated, Any, ClassVar, NamedTuple, Self, TypeVar, get_args, get_origin

from gputool_core.emulator.ir.operands import Data, Results, Role, Rows
from gputool_core.emulator.native.linker import Code
from gputool_core.emulator.native.records import Record, by_class, declared_fields
from gputool_core.emulator.native.vectors import Vector
from gputool_core.ptx.types import Type

Operands = TypeVar("Operands", bound=Record)
Function = Callable[..., Vector | Sequence[Vector]]


class OpKind(IntEnum):
    COMPUTE = auto()
    BRANCH = auto()
    EFFECT = auto()


class Trait(IntFlag):
    NONE = 0
    MOVES_BITS = auto()  # Each bit of a result depends on few bits of the sources.
    ALTERS = auto()  # It moves bits, but no copy of a struct would do it.
    COPIES = auto()  # ptxas would make no instruction of it.
    IGNORES_NAN_BITS = auto()  # All NaNs among its f32 sources give the same result.
    NEEDS_WARP = auto()  # It waits until every living lane of the warp has come to it.
    SETS_SHADOWS = auto()  # It says itself which bits of its results are unwritten.
    LEAVES = auto()  # The lanes that run it do not go on to the next op.
    NO_WORK = auto()  # It is a hint, or an earlier op has done its work.


class Space(IntEnum):
    GENERIC = 0
    GLOBAL = auto()  # Constant memory and a kernel's parameters too.
    SHARED = auto()
    CLUSTER = auto()
    LOCAL = auto()
    TENSOR = auto()


class Scope(IntEnum):
    BLOCK = 0
    CLUSTER = auto()
    GRID = auto()  # PTX's gpu and sys.


class Mode(IntFlag):
    """How memory is accessed, in the terms of the PTX ISA's chapter 8."""

    READ = 0
    WRITE = auto()
    STRONG = auto()  # Relaxed or stronger, or volatile.
    UPDATE = auto()  # It reads, changes and writes as one.
    OBSERVES = auto()  # A strong read that can be an acquire, as `red` cannot.
    VOLATILE = auto()
    ACQUIRES = auto()
    RELEASES = auto()
    NONCOHERENT = auto()
    ASYNC_PROXY = auto()
    COLLECTIVE = auto()  # By a whole warp at once.
    FREES = auto()  # It changes nothing, but nothing may come after it.


class Op(Record):
    """One step of a program. A subclass's fields are its named operands and parameters."""

    derived: ClassVar = {"results": Rows, "data": Rows, "controls": Rows}

    kind: OpKind = OpKind.EFFECT
    index: int = 0
    traits: Trait = Trait.NONE
    guard: int = 0  # A predicate's row, if it has one.
    guard_negation: int = 0  # A mask of all lanes for `@!p`.

    @cached_property
    def results(self) -> Rows:
        return tuple(_rows(self, Role.RESULT))

    @cached_property
    def data(self) -> Rows:
        return tuple(_rows(self, Role.DATA))

    @cached_property
    def controls(self) -> Rows:
        return tuple(_rows(self, Role.CONTROL))

    def reading(self, rows: Mapping[int, int]) -> Self:
        """The same op, but reading other rows in place of these."""
        return _reading(self, rows).replace(guard=rows.get(self.guard, self.guard))

    def jump_targets(self) -> Rows:
        """The ops of the same function that it may go to, besides the next."""
        return ()

    def retargeted(self, _index_of: Callable[[int], int]) -> "Op":
        return self


class Formula(NamedTuple):
    """A function of vectors, and the types and rows of what it gives and takes."""

    key: Hashable  # Tells it from every other function, by its repr too.
    function: Function
    results: tuple[tuple[Type, int], ...]
    sources: tuple[tuple[Type, int], ...]
    rounding: str | None  # PTX's `rz`, `rp` or `rm`, for all of its floating point.


class Compute(Op):
    kind: OpKind = OpKind.COMPUTE
    formula: Formula
    outputs: Results
    inputs: Data
    code: Code | None = None  # Code generation fills this in.


class Branch(Op):
    kind: OpKind = OpKind.BRANCH
    traits: Trait = Trait.LEAVES
    target: int

    def jump_targets(self) -> Rows:
        return (self.target,)

    def retargeted(self, index_of: Callable[[int], int]) -> Op:
        return self.replace(target=index_of(self.target))


@by_class
def field_roles(record: type) -> dict[str, Role | type[Record]]:
    """The fields that are operands, and those that are records and so may hold some."""
    roles: dict[str, Role | type[Record]] = {}
    for name, hint in declared_fields(record).items():
        if get_origin(hint) is Annotated:
            roles[name] = get_args(hint)[1]
        elif isinstance(hint, type) and issubclass(hint, Record):
            roles[name] = hint
    return roles


def _reading(record: Operands, rows: Mapping[int, int]) -> Operands:
    changes: dict[str, Any] = {}
    for name, role in field_roles(type(record)).items():
        value = getattr(record, name)
        if not isinstance(role, Role):
            changes[name] = _reading(value, rows)
        elif role is not Role.RESULT:
            changes[name] = (
                tuple(map(rows.get, value, value))
                if isinstance(value, tuple)
                else rows.get(value, value)
            )
    return record.replace(**changes)


def _rows(record: Record, role: Role) -> Iterator[int]:
    for name, found in field_roles(type(record)).items():
        if found is role:
            value = getattr(record, name)
            yield from value if isinstance(value, tuple) else [value]
        elif not isinstance(found, Role):
            yield from _rows(getattr(record, name), role)
