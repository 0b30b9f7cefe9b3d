"""What the parser makes of PTX."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from math import prod
from typing import NamedTuple

from gputool_core.arch import Arch
from gputool_core.ptx.lexer import Source
from gputool_core.ptx.types import Type

# Opcodes that only read their first operand, and the modifiers under which they do write it.
_NO_RESULT = frozenset({"bar", "barrier", "bra", "brx", "nanosleep", "stackrestore", "tcgen05"})
_RESULT_MODIFIERS = frozenset({"red", "ld"})


@dataclass(frozen=True, slots=True)
class LaunchBounds:
    """A kernel's tuning directives, under their PTX names. Shapes have three dimensions."""

    maxntid: tuple[int, ...] | None = None
    reqntid: tuple[int, ...] | None = None
    minnctapersm: int | None = None
    maxnreg: int | None = None
    reqnctapercluster: tuple[int, ...] | None = None
    maxclusterrank: int | None = None
    explicitcluster: bool = False
    blocksareclusters: bool = False  # The grid counts clusters.

    @property
    def max_threads(self) -> int | None:
        shape = self.reqntid or self.maxntid
        return prod(shape) if shape else None


@dataclass(eq=False, slots=True)
class Variable:
    """One declared name, or the `count` names of a range such as `%r<8>`."""

    name: str
    space: str  # As written: .reg, .shared, .global and so on.
    size: int | None  # Bytes; None for an array whose size is left open, and 0 for a predicate.
    alignment: int
    position: int
    type: Type
    lanes: int = 1  # The 4 of `.v4`.
    shape: tuple[int, ...] = ()  # An array's lengths; 0 for one that is left open.
    initializer: tuple[int, int] | None = None  # Its span in the source text.
    count: int | None = None
    linkage: str | None = None
    mentions: frozenset[str] = frozenset()  # The names in its initialiser.
    points_to_shared: bool = False
    is_pointer: bool = False  # A parameter that is declared `.ptr`.

    @property
    def words(self) -> int:
        """The 32-bit registers that a value of this size fills."""
        return -(-(self.size or 0) // 4)

    def member(self, name: str) -> "Variable":
        """One name of this range. `dataclasses.replace` would take a fifth of the parser's time."""
        declared = self.space, self.size, self.alignment, self.position, self.type, self.lanes
        return Variable(name, *declared, linkage=self.linkage)


# An operand's tokens, with each declared name replaced by its variable. `operands.decode` types it.
Tokens = tuple[Variable | str, ...]


class Instruction(NamedTuple):
    opcode: str  # `ld`
    modifiers: tuple[str, ...]  # (`global`, `v4`, `f32`)
    operands: tuple[Tokens, ...]
    guard: Variable | None
    guard_negated: bool  # `@!%p`
    position: int  # In the source text; `Source.line_at` gives the line.

    @property
    def results(self) -> Tokens:
        """The operand that it writes: the first, unless that is an address or only read."""
        first = self.operands[0] if self.operands else ()
        if not first or first[0] == "[":
            return ()
        if self.opcode == "call":
            return first if first[0] == "(" else ()
        if self.opcode in _NO_RESULT and not _RESULT_MODIFIERS.intersection(self.modifiers):
            return ()
        return first


class Function(NamedTuple):
    """A kernel or device function. Its body is read only when something needs it."""

    name: str
    is_kernel: bool
    linkage: str | None
    results: tuple[Variable, ...]
    parameters: tuple[Variable, ...]
    bounds: LaunchBounds
    first_declared: int
    body_span: tuple[int, int] | None  # None for a prototype.
    nounroll: bool = False  # A `.pragma "nounroll"` in its header holds for all of its loops.


class Body(NamedTuple):
    instructions: list[Instruction]
    branch_targets: dict[int, tuple[int, ...]]  # From the index of a branch to where it may go.
    declared: list[Variable]
    mentioned: set[Variable]
    outer_names: set[str]  # Names that no variable answers to: functions and special registers.
    nounroll: set[int]  # The instructions that a `.pragma "nounroll"` stands before.
    loc_directives: list[tuple[int, int]]  # The instruction that each precedes, and its position.

    def successors(self, index: int) -> list[int]:
        """The instructions that may run next, within the function."""
        instruction = self.instructions[index]
        leaves = (
            instruction.opcode in ("bra", "brx", "ret", "exit", "trap") and not instruction.guard
        )
        following = [*self.branch_targets.get(index, ()), *(() if leaves else (index + 1,))]
        return [place for place in following if place < len(self.instructions)]


@dataclass(eq=False, repr=False)
class PtxModule:
    """From one `.version` directive to the next: what ptxas takes as a file."""

    source: Source
    start: int
    end: int
    version: tuple[int, int]
    target: Arch
    debug: bool = False
    nounroll: bool = field(default=False, kw_only=True)  # By a `.pragma` outside any function.
    address_size: int = field(default=32, kw_only=True)  # Bits.
    files: dict[int, str] = field(default_factory=dict, kw_only=True)  # By `.file` number.
    # What a binary, or cuobjdump's banners, say of the module:
    recorded_options: tuple[str, ...] = ()
    member: str | None = None
    machine_code: frozenset[Arch] = frozenset()  # The targets of the cubins around it.
    functions: dict[str, Function] = field(default_factory=dict)  # In order of definition.
    variables: list[Variable] = field(default_factory=list)
    aliases: dict[str, str] = field(default_factory=dict)

    @cached_property
    def dynamic_alignment(self) -> int:
        """The strictest of its dynamic shared arrays'; 0 if it has none."""
        shared = (variable for variable in self.variables if variable.space == ".shared")
        return max((array.alignment for array in shared if array.size is None), default=0)

    @cached_property
    def kernels(self) -> Mapping[str, Function]:
        defined = (function for function in self.functions.values() if function.body_span)
        return {function.name: function for function in defined if function.is_kernel}

    @property
    def text(self) -> str:
        return self.source.text[self.start : self.end]
