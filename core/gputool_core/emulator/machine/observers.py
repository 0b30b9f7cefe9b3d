"""How a check attaches to a launch: it listens to events, and keeps state of its own."""

import inspect
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar, Self, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from gputool_core.emulator.ir.ops import Op
from gputool_core.emulator.ir.program import Program
from gputool_core.emulator.machine.arena import allocate, allocate_table
from gputool_core.emulator.machine.state import MOST_STATES, Machine
from gputool_core.emulator.native.linker import Code, Constant, digest
from gputool_core.emulator.native.routines import Routine, invoke
from gputool_core.emulator.native.structs import Struct, size_of

Function = TypeVar("Function", bound=Callable[..., Any])

_EVENTS: list["Event"] = []
_SLOTS_TAKEN = Counter[type]()


def _notify(machine: Machine, number: int, *arguments: Any) -> None:
    for listener in machine.listeners[number]:
        invoke(listener, *arguments)


def _machine_of(subject: Any) -> Any:
    return subject.machine


class Event:
    """In a routine, calling it calls each listener. Its first argument leads to the machine."""

    def __init__(self, function: Callable[..., None]) -> None:
        self.number, self.signature = len(_EVENTS), inspect.signature(function)
        _EVENTS.append(self)

    def expand(self, compiler: Any, /, *arguments: Any, **keywords: Any) -> None:
        values = self.signature.bind(*arguments, **keywords).args
        compiler.call(_notify, [compiler.call(_machine_of, values[:1]), self.number, *values])


def event(function: Function) -> Function:
    return cast(Function, Event(function))


def listener_count(machine: Machine, happening: Any) -> int:
    return len(machine.listeners[happening.number])


class OpTable:
    """A number for each op, which a check works out once for each program."""

    count: ClassVar[int] = 0

    def __init__(self, make: Callable[[Program], Iterable[int]]) -> None:
        self.make = make
        self.slot = Constant(f"{make.__module__}.{make.__qualname__}.slot", OpTable.count)
        OpTable.count += 1

    def of(self, machine: Machine) -> NDArray[np.int64]:
        return machine.setup.op_tables[self.slot]  # type: ignore[call-overload,no-any-return]


class Observer:
    """A check, or anything else that listens to a launch.

    Args:
        applies: Whether a program can give it anything to do.
        tables: Those that its listeners read.
    """

    def __init__(
        self, applies: Callable[[Program], object] = bool, tables: Sequence[OpTable] = ()
    ) -> None:
        self.applies, self.tables = applies, tables
        self.listeners: list[tuple[Event, Code]] = []

    def on(self, *events: Callable[..., None]) -> Callable[[Function], Function]:
        """Make a function a routine that these events call, with their arguments."""

        def listen(function: Function) -> Function:
            listener = Routine(function)
            self.listeners += [(cast(Event, happening), listener) for happening in events]
            return cast(Function, listener)

        return listen


def listeners_by_event(observers: Iterable[Observer]) -> tuple[tuple[Code, ...], ...]:
    pairs = [pair for observer in observers for pair in observer.listeners]
    return tuple(tuple(code for heard, code in pairs if heard is wanted) for wanted in _EVENTS)


class State(Struct):
    """A struct that goes with each machine, cluster, block, warp, region, task or sync point.

    Declare it as `class Mine(State, on=Warp)`. It starts zeroed. Clusters, blocks, warps and tasks
    are reused within a launch, so a listener resets what must not carry over.
    """

    slot: ClassVar[Any]

    def __init_subclass__(cls, *, on: type) -> None:
        super().__init_subclass__()
        assert _SLOTS_TAKEN[on] < MOST_STATES, f"raise MOST_STATES for {cls}"
        name = f"{cls.__module__}.{cls.__qualname__}"
        cls.slot = Constant(f"slot.{digest(name)}", _SLOTS_TAKEN[on])
        _SLOTS_TAKEN[on] += 1

    @classmethod
    def of(cls, owner: Any) -> Self:
        """In a routine."""
        if not owner.states[cls.slot]:
            owner.states[cls.slot] = allocate(owner.machine, size_of(cls))
        return cls(owner.states[cls.slot])

    @classmethod
    def held_by(cls, owner: Any) -> Self:
        """In a routine. It is null if none has asked for it."""
        return cls(owner.states[cls.slot])

    @classmethod
    def found_on(cls, owner: Any) -> Self:
        """The same in Python."""
        return cls(owner.states[cls.slot.value])


class OpState(State, on=Op):
    """The same, for each op in one machine."""

    def __init_subclass__(cls, *, on: type = Machine) -> None:
        super().__init_subclass__(on=on)

    @classmethod
    def at(cls, machine: Machine, op: Op) -> Self:
        if not machine.states[cls.slot]:
            size = size_of(cls) * len(machine.ops)
            machine.states[cls.slot] = allocate_table(machine, size) or machine.arena.reserve
        return cls(machine.states[cls.slot])[op.index]
