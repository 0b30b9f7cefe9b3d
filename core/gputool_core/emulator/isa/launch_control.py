"""`clusterlaunchcontrol`: a cluster takes over one that has not started (PTX ISA, 9.7.13.17).

The response is opaque. Ours is the first block's x, y and z, and then whether there was one.
"""

from gputool_core.emulator.ir.operands import Result, Results
from gputool_core.emulator.ir.ops import Mode, Space
from gputool_core.emulator.ir.program import Feature
from gputool_core.emulator.isa.bulk_copies import AFTER_MBARRIER, emit_async_store
from gputool_core.emulator.isa.decoder import B32, PRED, Decoder, type_named, words
from gputool_core.emulator.isa.families import instruction
from gputool_core.emulator.isa.mbarriers import mbarrier_address
from gputool_core.emulator.machine.registers import row
from gputool_core.emulator.machine.state import Effect, Warp
from gputool_core.emulator.native.lanes import each_lane
from gputool_core.emulator.native.routines import routine

_RESPONSE = type_named("b128")


class CancelCluster(Effect):
    response: Results
    all_blocks: Result  # As a mask.

    @routine
    def run(self, warp: Warp, lanes: int) -> None:
        schedule, setup = warp.machine.schedule, warp.machine.setup
        for lane in each_lane(lanes):
            rest = schedule.next_cluster
            is_cancelled = rest < schedule.end_cluster
            for axis in range(3):
                row(warp, self.response[axis])[lane] = rest % setup.grid[axis] * setup.cluster[axis]
                rest //= setup.grid[axis]
            row(warp, self.response[3])[lane] = int(is_cancelled)
            row(warp, self.all_blocks)[lane] = (1 << warp.machine.cluster_blocks) - 1
            schedule.next_cluster += is_cancelled
            schedule.finished += is_cancelled


@instruction("clusterlaunchcontrol.try_cancel")
def _try_cancel(decoder: Decoder) -> None:
    decoder.ignore("async", "mbarrier::complete_tx::bytes", "b128")
    decoder.needs(Feature.SIGNALS | Feature.ASYNC_PROXY)
    decoder.wait_advice = AFTER_MBARRIER
    space, response, (mask,) = (
        decoder.space(),
        decoder.temporary(_RESPONSE),
        decoder.temporary().rows,
    )
    decoder.emit(CancelCluster(response=response.rows, all_blocks=mask))
    emit_async_store(
        decoder,
        response.rows,
        space,
        target_space=Space.CLUSTER,
        mbarrier=mbarrier_address(decoder, 1, space),
        block_mask=mask,
        multicasts=decoder.has("multicast::cluster::all"),
        mode=Mode.ASYNC_PROXY,
    )


@instruction("clusterlaunchcontrol.query_cancel")
def _query_cancel(decoder: Decoder) -> None:
    parts = words(decoder.source(decoder.operand(1), _RESPONSE))
    axes = [f"get_first_ctaid::{axis}" for axis in "xyz"]
    query = decoder.require("is_canceled", "get_first_ctaid", *axes)
    decoder.ignore("pred", "v4", "b32", "b128")
    if query == "is_canceled":
        decoder.apply(lambda a: a.differs(0), [decoder.result(decoder.operand(0), PRED)], parts[3:])
    else:
        chosen = [parts[axes.index(query)]] if query in axes else parts
        items = decoder.items(decoder.operand(0), len(chosen))
        decoder.copy([decoder.result(item, B32) for item in items], chosen)
