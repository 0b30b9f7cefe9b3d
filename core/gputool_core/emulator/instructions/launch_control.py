"""`clusterlaunchcontrol`: a cluster takes over one that has not started (PTX ISA, 9.7.13.17).

The response is opaque. Ours is the first block's x, y and z, and then whether there was one.
"""

from gputool_core.emulator.instructions.bulk_copies import (
    AFTER_MBARRIER,
    MULTICASTS,
    emit_async_store,
)
from gputool_core.emulator.instructions.mbarriers import mbarrier_address
from gputool_core.emulator.native.lanes import each_lane
from gputool_core.emulator.native.routines import routine
from gputool_core.emulator.program.decoder import B32, PRED, Decoder, instruction, type_named
from gputool_core.emulator.program.handlers import Value
from gputool_core.emulator.runtime.rows import operand
from gputool_core.emulator.runtime.state import ASYNC_PROXY, Op, Warp

_RESPONSE = type_named("b128")


@routine
def _cancel(warp: Warp, op: Op, lanes: int) -> None:
    """Its results are the response, and a mask of the cluster's blocks."""
    machine = warp.machine
    for lane in each_lane(lanes):
        rest = machine.next_cluster
        is_cancelled = rest < machine.end_cluster
        for axis in range(3):
            first_block = rest % machine.grid[axis] * machine.cluster_shape[axis]
            operand(warp, op, axis)[lane], rest = first_block, rest // machine.grid[axis]
        operand(warp, op, 3)[lane] = int(is_cancelled)
        operand(warp, op, 4)[lane] = (1 << machine.cluster_blocks) - 1
        machine.next_cluster += is_cancelled
        machine.finished += is_cancelled


@instruction("clusterlaunchcontrol.try_cancel")
def _try_cancel(decoder: Decoder) -> None:
    decoder.ignore("async", "mbarrier::complete_tx::bytes", "b128")
    decoder.scope.features |= {"strong", "async proxy", "mbarriers"}
    decoder.wait_advice = AFTER_MBARRIER
    space, multicasts = decoder.space(), decoder.has("multicast::cluster::all")
    response, mask = decoder.temporary(_RESPONSE).rows, decoder.temporary(B32).rows
    controls = *mbarrier_address(decoder, 1, space), *mask
    decoder.emit(_cancel, (*response, *mask))
    flags = {"target": MULTICASTS * multicasts, "access": ASYNC_PROXY}
    emit_async_store(decoder, response, controls, space, _RESPONSE.size, **flags)


@instruction("clusterlaunchcontrol.query_cancel")
def _query_cancel(decoder: Decoder) -> None:
    words = [Value((row,), B32) for row in decoder.source(decoder.operand(1), _RESPONSE).rows]
    axes = [f"get_first_ctaid::{axis}" for axis in "xyz"]
    query = decoder.require("is_canceled", "get_first_ctaid", *axes)
    decoder.ignore("pred", "v4", "b32", "b128")
    if query == "is_canceled":
        decoder.apply(lambda a: a.differs(0), [decoder.result(decoder.operand(0), PRED)], words[3:])
    else:
        chosen = [words[axes.index(query)]] if query in axes else words
        items = decoder.items(decoder.operand(0), len(chosen))
        decoder.copy([decoder.result(item, B32) for item in items], chosen)
