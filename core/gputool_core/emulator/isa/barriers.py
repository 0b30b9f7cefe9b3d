"""The barriers of a block and of a cluster, and `setmaxnreg` (PTX ISA, 9.7.13.1 and 9.7.13.3)."""

from gputool_core.emulator.ir.ops import Scope, Trait
from gputool_core.emulator.ir.program import Feature
from gputool_core.emulator.isa.decoder import PRED, U32, Decoder
from gputool_core.emulator.isa.families import instruction
from gputool_core.emulator.machine import events
from gputool_core.emulator.machine.barriers import (
    BarrierAction,
    BlockBarrier,
    at_cluster_barrier,
    complete_cluster_if_full,
)
from gputool_core.emulator.machine.divergence import retry_later, wake_cluster
from gputool_core.emulator.machine.faults import Cause, Level, halt, report
from gputool_core.emulator.machine.state import Effect, Warp
from gputool_core.emulator.native.lanes import count, equal_to, fill
from gputool_core.emulator.native.routines import routine

_OUT_OF_TURN = Cause(
    "barrier-misuse",
    "{op} is out of turn",
    "let each thread arrive at the cluster's barrier, and then wait, once each",
)
_PART_OF_WARP = Cause(
    "barrier-misuse",
    "{op} is aligned, but only some lanes of the warp run it together",
    "make every thread of the warp reach the same barrier, or leave out .aligned",
    level=Level.WARNING,
)
_WRONG_DIRECTION = Cause(
    "barrier-misuse",
    "{op} asks for {wanted} registers when the warp has {held}",
    "use .inc to gain registers, and .dec to give them up",
)


@instruction("bar", "barrier")
def _barrier(decoder: Decoder) -> None:
    decoder.ignore("cta")
    decoder.needs(Feature.BARRIERS)
    is_aligned = decoder.has("aligned") or decoder.opcode == "bar"
    action, operands = decoder.require("sync", "arrive", "red"), decoder.operands
    outcome, vote = tuple[int, ...](), decoder.row(0)
    if action == "red":
        action = decoder.require("popc", "and", "or")
        outcome = decoder.result(decoder.operand(0), decoder.type("up", (1, 32))).rows[:1]
        operands, vote = operands[1:-1], decoder.row(operands[-1], PRED)
    if not 1 + (action == "arrive") <= len(operands) <= 2:
        decoder.refuse()
    number, threads = decoder.rows((*operands, 0)[:2], U32)
    decoder.emit(
        BlockBarrier(
            action=BarrierAction[action.upper()],
            is_aligned=is_aligned,
            number=number,
            threads=threads,
            vote=vote,
            outcome=outcome,
            is_plain=action == "sync" and list(operands) == [0],
        )
    )


class ClusterArrive(Effect):
    is_relaxed: bool
    is_aligned: bool

    @routine
    def run(self, warp: Warp, lanes: int) -> None:
        cluster = warp.cluster
        if at_cluster_barrier(warp) & lanes:
            halt(warp, self, lanes, _OUT_OF_TURN())
        elif (
            self.is_aligned
            and at_cluster_barrier(warp) & warp.alive
            and warp.cluster_arrival != self
        ):
            report(warp, self, lanes, _PART_OF_WARP())
        warp.cluster_arrival = self
        fill(warp.cluster_generations, lanes, cluster.generation + 1)
        if self.is_relaxed:
            events.arrived_relaxed(warp, lanes, cluster.arriving, Scope.CLUSTER)
        else:
            events.released(warp, lanes, cluster.arriving)
        cluster.arrived += count(lanes)
        complete_cluster_if_full(cluster)


class ClusterWait(Effect):
    @routine
    def run(self, warp: Warp, lanes: int) -> None:
        if equal_to(warp.cluster_generations, 0) & lanes:
            halt(warp, self, lanes, _OUT_OF_TURN())
        elif at_cluster_barrier(warp) & lanes:
            retry_later(warp, self, lanes)
        else:
            warp.block.generation = warp.cluster.generation
            events.acquired(warp, lanes, warp.cluster.completed)


@instruction("barrier.cluster")
def _cluster_barrier(decoder: Decoder) -> None:
    decoder.ignore("release", "acquire")
    decoder.needs(Feature.CLUSTER_BARRIERS)
    is_aligned = decoder.has("aligned")
    if decoder.require("arrive", "wait") == "wait":
        decoder.emit(ClusterWait())
    else:
        decoder.emit(ClusterArrive(is_relaxed=decoder.has("relaxed"), is_aligned=is_aligned))


class SetRegisters(Effect):
    traits: Trait = Trait.NEEDS_WARP
    count: int
    is_increase: bool

    @routine
    def run(self, warp: Warp, lanes: int) -> None:
        block, more = warp.block, self.count - warp.registers
        if not warp.registers:  # Without launch bounds, ptxas ignores the instruction.
            return
        if more and (more > 0) != self.is_increase:
            report(warp, self, lanes, _WRONG_DIRECTION(wanted=self.count, held=warp.registers))
        if more > block.spare_registers:
            retry_later(warp, self, lanes)
        elif more:
            block.spare_registers -= more
            warp.registers = self.count
            wake_cluster(warp.cluster)


@instruction("setmaxnreg")
def _set_registers(decoder: Decoder) -> None:
    is_increase = decoder.require("inc", "dec") == "inc"
    decoder.ignore("sync", "aligned", "u32")
    if decoder.number(0) not in range(24, 257, 8):
        decoder.refuse("its count must be a multiple of 8 from 24 to 256")
    decoder.emit(SetRegisters(count=decoder.number(0), is_increase=is_increase))
