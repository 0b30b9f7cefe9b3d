"""Branches, exits and traps (PTX ISA, section 9.7.12)."""

from collections.abc import Callable

from gputool_core.emulator.ir.operands import Control, Rows
from gputool_core.emulator.ir.ops import Branch, Op, Trait
from gputool_core.emulator.isa.decoder import U32, Decoder
from gputool_core.emulator.isa.families import instruction
from gputool_core.emulator.machine.barriers import end_threads
from gputool_core.emulator.machine.divergence import end_of_loop, jump
from gputool_core.emulator.machine.faults import Cause, halt, unsupported
from gputool_core.emulator.machine.registers import row
from gputool_core.emulator.machine.state import Effect, Warp
from gputool_core.emulator.machine.wording import Case
from gputool_core.emulator.native.lanes import equal_to, first
from gputool_core.emulator.native.routines import routine

_SWITCH_COST = 8  # In ops, toward the end of a warp's turn.


def _refusal(case: Case) -> str:
    op = case.wording.program.ops[case.op]
    assert isinstance(op, Refused)
    return f"{case.wording.mnemonic(case.op)} cannot be run: {op.reason}"


_REFUSED = unsupported(_refusal)
_TRAP = Cause("trap", "the kernel runs {op}")
_BAD_INDEX = Cause("out-of-bounds", "{op} has the index {index}, and its table has {labels} labels")


class Refused(Effect):
    """Stands for an instruction that is not emulated."""

    reason: str

    @routine
    def run(self, warp: Warp, lanes: int) -> None:
        halt(warp, self, lanes, _REFUSED())


@instruction("bra")
def _branch(decoder: Decoder) -> None:
    decoder.ignore("uni")
    if len(decoder.targets) != 1:
        decoder.refuse()
    decoder.emit(Branch(target=decoder.targets[0]))


class Switch(Effect):
    traits: Trait = Trait.LEAVES
    choice: Control
    targets: tuple[int, ...]

    def jump_targets(self) -> Rows:
        return self.targets

    def retargeted(self, index_of: Callable[[int], int]) -> Op:
        return self.replace(targets=tuple(map(index_of, self.targets)))

    @routine
    def run(self, warp: Warp, lanes: int) -> None:
        choices, rest = row(warp, self.choice), lanes
        while rest:
            choice = choices[first(rest)]
            group = rest & equal_to(choices, choice)
            if choice >= len(self.targets):
                halt(warp, self, group, _BAD_INDEX(index=choice, labels=len(self.targets)))
                return
            jump(warp, group, self.targets[choice])
            rest &= ~group
        end_of_loop(warp, _SWITCH_COST, lanes)


@instruction("brx.idx")
def _switch(decoder: Decoder) -> None:
    decoder.ignore("uni")
    decoder.emit(Switch(choice=decoder.row(decoder.operand(0), U32), targets=decoder.targets))


class Exit(Effect):
    traits: Trait = Trait.LEAVES

    @routine
    def run(self, warp: Warp, lanes: int) -> None:
        end_threads(warp, self, lanes)


@instruction("exit")
def _exit(decoder: Decoder) -> None:
    decoder.emit(Exit())


class Trap(Effect):
    traits: Trait = Trait.LEAVES

    @routine
    def run(self, warp: Warp, lanes: int) -> None:
        halt(warp, self, lanes, _TRAP())


@instruction("trap", "brkpt")
def _trap(decoder: Decoder) -> None:
    decoder.emit(Trap())
