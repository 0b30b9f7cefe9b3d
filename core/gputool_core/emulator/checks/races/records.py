"""The race check's state.

An agent is whatever has its own time in a clock. In order, they are a cluster's threads, each
warp's tensor core, each warp's waits for tensor memory, and the mbarriers.
"""

from __future__ import annotations

from enum import IntEnum, auto
from typing import Annotated

from gputool_core.emulator.checks.races.op_facts import FACTS
from gputool_core.emulator.checks.unmarked import MUST_MARK
from gputool_core.emulator.ir.ops import Mode, Op, Scope
from gputool_core.emulator.machine.observers import Observer, State
from gputool_core.emulator.machine.state import Cluster, Machine, SyncPoint, Warp
from gputool_core.emulator.native.structs import I64, U8, U16, U32, Struct

RACES = Observer(tables=[FACTS, MUST_MARK])


class Clock(Struct):
    """Shared until someone would change it. Each agent's time follows it, as U32."""

    next_spare: Clock
    holders: int
    version: int  # No two contents have the same.


class View(Struct):
    """Lanes of a warp that know the same things."""

    next: View
    lanes: int
    clock: Clock
    learned: int  # The version of the last clock that it took in.


class Identity(Struct):
    """A cluster of the grid. It lasts when the cluster has ended."""

    index: int
    has_released: bool
    is_closed: bool  # It has ended, and nothing can come after its accesses.
    search: int
    found: Release  # Its releases that that search has met.
    map_release: int  # The order of its last tensormap release.


class Release(Struct):
    """A node of the graph. One with no clock only joins two others."""

    left: Release
    right: Release
    cluster: Identity
    clock: Clock
    first_thread: int  # Of the warp that made it.
    lanes: int
    time: int
    only_shared: bool
    search: int
    next_in_search: Release
    next_found: Release


class Knows(IntEnum):
    """The releases that a thread has. The last two are each followed by those of wider scopes."""

    ACQUIRED = 0
    PROXIED = auto()  # Acquired before its last proxy fence for global memory.
    OBSERVED = auto()  # A fence of that scope would acquire them.
    FENCED = 5  # Its own fences, which its next strong write releases.


KNOWS_WORDS = 8


class Role(IntEnum):
    """A line lists its entries by this. A strong access of a narrow scope lies with the weak."""

    READ = 0
    WRITE = auto()
    STRONG_READ = auto()
    STRONG_WRITE = auto()
    VOLATILE_WRITE = auto()
    BLIND_UPDATE = auto()


ROLES = 6


class Entry(Struct):
    """What one op's lanes did to one line of 128 bytes. A range has one lane."""

    next: Entry
    cluster: Identity
    op: Op
    low: int  # The bytes that it still stands for.
    high: int
    order: int  # Counts the machine's accesses.
    ticket: int  # Of its task, while that is in flight.
    time: Annotated[int, U32]
    lanes: Annotated[int, U32]
    unchanged: Annotated[int, U32]  # The lanes that stored what was there.
    facts: Annotated[int, U32]
    waits: Annotated[int, U32]  # Of a `tcgen05.ld` or `st`: the wait that ends it.
    agent: Annotated[int, U16]  # That of lane 0.
    mode: Annotated[Mode, U16]
    scope: Annotated[Scope, U8]
    role: Annotated[Role, U8]
    size: Annotated[int, U8]  # 0 for a range.
    issuer: Annotated[int, U8]  # The lane that asked for a range.
    swizzle: Annotated[int, U8]
    is_distinct: Annotated[int, U8]  # No two lanes overlap.
    is_merged: Annotated[int, U8]  # It stands for several closed clusters.
    offsets: Annotated[U8, 32]


class Flag(Struct):
    """What has been released through some bytes, to the threads of one scope."""

    next: Flag
    low: int
    high: int
    scope: Scope
    owner: int  # The index of the block or cluster that the scope means.
    released: Release
    writer: int


class Line(Struct):
    lists: Annotated[I64, ROLES]
    flags: Flag
    touched: Annotated[I64, 2]  # The bytes that its entries may have.
    dropped_reads: Annotated[I64, 2]  # The bytes for which an entry may stand for other reads too.
    observed: int  # The order of the latest read that can be an acquire.
    added: Annotated[int, U16]  # Entries, since it was last compacted.
    kept: Annotated[int, U16]
    widest_read: Annotated[int, U8]  # Of strong accesses' elements.
    narrowest_write: Annotated[int, U8]


class Detector(State, on=Machine):
    threads: int  # Also the first tensor core.
    first_wait: int
    first_mbarrier: int
    # A clock goes on with the threads' times that proxy fences have covered, if these are not 0.
    shared_proxy: int
    global_proxy: int
    clock_words: int
    versions: int
    empty_clock: Clock
    spare_clocks: Clock
    spare_entries: Entry
    spare_flags: Flag
    covered: I64  # Scratch, with two words for each agent.
    search: int
    search_root: Release
    search_next: Release
    search_last: Release


class ClusterState(State, on=Cluster):
    identity: Identity
    map_acquires: Annotated[I64, 64]  # The order of the last, by a hash of the map's address.


class WarpState(State, on=Warp):
    time: int  # It stamps accesses, and goes up whenever lanes tell others what they have done.
    views: View
    converged: int  # The time of its last vote or shuffle with all lanes.
    tensor_waits: Annotated[I64, 2]  # For loads and for stores.
    has_releases: bool
    releases: Annotated[I64, 32 * KNOWS_WORDS]


class PointState(State, on=SyncPoint):
    clock: Clock
    merged: int  # The version of the last clock that it took in.
    has_releases: bool
    releases: Annotated[I64, KNOWS_WORDS]


def identity_of(warp: Warp) -> Identity:
    return ClusterState.of(warp.cluster).identity


def times_of(clock: Clock) -> U32:
    return U32(clock[1].address)


def releases_of(warp: Warp, lane: int) -> I64:
    return WarpState.of(warp).releases.at(KNOWS_WORDS * lane)
