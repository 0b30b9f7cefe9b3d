"""Fences (PTX ISA, section 9.7.13.4). Memory here is sequentially consistent, so they only tell."""

from gputool_core.emulator.ir.operands import Controls
from gputool_core.emulator.ir.ops import Mode, Scope, Space, Trait
from gputool_core.emulator.ir.program import Feature
from gputool_core.emulator.isa.decoder import Decoder
from gputool_core.emulator.isa.families import instruction
from gputool_core.emulator.isa.loads_and_stores import ORDERINGS, SCOPES
from gputool_core.emulator.machine import events
from gputool_core.emulator.machine.events import Proxy
from gputool_core.emulator.machine.registers import lane_word
from gputool_core.emulator.machine.state import Effect, Warp
from gputool_core.emulator.native.lanes import each_lane
from gputool_core.emulator.native.routines import routine
from gputool_core.emulator.native.system import memory_fence


class Fence(Effect):
    mode: Mode
    scope: Scope
    only_shared: bool

    @routine
    def run(self, warp: Warp, lanes: int) -> None:
        memory_fence()  # For a host that shares memory.
        events.fenced(warp, lanes, self.mode, self.scope, self.only_shared)


@instruction("fence", "membar")
def _fence(decoder: Decoder) -> None:
    scope = SCOPES.get(decoder.require(*SCOPES, "gl"), Scope.GRID)
    mode = ORDERINGS.get(decoder.take("sc", *ORDERINGS) or "", ORDERINGS["acq_rel"])
    if decoder.has("mbarrier_init"):  # The cluster barrier after it shows the new barriers.
        decoder.emit(Effect(traits=Trait.NO_WORK))
        return
    only_shared = decoder.take("sync_restrict::shared::cta", "sync_restrict::shared::cluster")
    decoder.needs(Feature.RELEASES)
    decoder.needs(Feature.NARROW_SCOPES if scope < Scope.GRID else Feature.NONE)
    decoder.emit(Fence(mode=mode, scope=scope, only_shared=bool(only_shared)))


class ProxyFence(Effect):
    proxy: Proxy
    tensor_map: Controls = ()

    @routine
    def run(self, warp: Warp, lanes: int) -> None:
        if not len(self.tensor_map):
            events.proxy_fenced(warp, lanes, self.proxy, 0)
            return
        for lane in each_lane(lanes):
            events.proxy_fenced(warp, 1 << lane, self.proxy, lane_word(warp, self.tensor_map, lane))


@instruction("fence.proxy", "membar.proxy")
def _proxy_fence(decoder: Decoder) -> None:
    proxy, space = (
        decoder.require("async", "async::generic", "alias", "tensormap::generic"),
        decoder.space(),
    )
    acquires = decoder.take("acquire", "release") == "acquire"
    decoder.ignore(*SCOPES, "sync_restrict::")
    if proxy == "alias":  # No two addresses here reach the same memory.
        decoder.emit(Effect(traits=Trait.NO_WORK))
    elif proxy == "tensormap::generic" and acquires:
        address = decoder.generic_address(decoder.operand(0), Space.GENERIC)
        decoder.emit(ProxyFence(proxy=Proxy.TENSOR_MAP_ACQUIRE, tensor_map=address.rows))
    elif proxy == "tensormap::generic":
        decoder.emit(ProxyFence(proxy=Proxy.TENSOR_MAP_RELEASE))
    else:
        decoder.needs(Feature.ASYNC_PROXY)
        if space != Space.GLOBAL:
            decoder.emit(ProxyFence(proxy=Proxy.ASYNC_SHARED))
        if space <= Space.GLOBAL and proxy == "async":
            decoder.emit(ProxyFence(proxy=Proxy.ASYNC_GLOBAL))
