"""An op's operands. A register is a row of 32 words, one for each lane; a wider one is several.

An operand names a row by its offset: below zero in the warp's frame, and above zero among the
launch's constants.
"""

from enum import Enum, auto
from typing import Annotated, NamedTuple

from gputool_core.ptx.syntax import Variable
from gputool_core.ptx.types import Type

ROW_BYTES = 128
# Rows that every frame has.
STACK_POINTER, FRAME_POINTER, CARRY, SINK, FIRST_FREE_ROW = range(-128, -768, -128)


class Role(Enum):
    RESULT = auto()
    DATA = auto()  # It may be unwritten, and the op passes that on.
    CONTROL = auto()  # Such as an address or a count, which may not.


Rows = tuple[int, ...]
Result = Annotated[int, Role.RESULT]
Results = Annotated[Rows, Role.RESULT]
Datum = Annotated[int, Role.DATA]
Data = Annotated[Rows, Role.DATA]
Control = Annotated[int, Role.CONTROL]
Controls = Annotated[Rows, Role.CONTROL]


class Value(NamedTuple):
    """An operand as an instruction takes it: its rows, lowest first, and how to read them."""

    rows: Rows
    type: Type

    @property
    def raw(self) -> "Value":
        """The same rows, as plain bits."""
        is_predicate, bits = self.type.kind == "p", self.type.bits
        return self if is_predicate else Value(self.rows, Type(f"b{bits}", "b", bits))


class ParameterWord(NamedTuple):
    """A constant that is up to 4 bytes of a kernel's parameter."""

    variable: Variable
    offset: int
    size: int


class SymbolWord(NamedTuple):
    """A constant that is half of the address of a module's variable."""

    variable: Variable
    is_upper: bool


# A number, one for each lane, the name of a special register, or one of the above.
ConstantKey = int | tuple[int, ...] | str | ParameterWord | SymbolWord


def row_number(row: int) -> int:
    """A register's place in tables that have an entry for each row."""
    return -row >> 7
