"""Whether the other end is alive, dead or closed, and so whether to stop waiting for it."""

from collections.abc import Sequence
from enum import IntEnum

from gputool_core.ring import layout
from gputool_core.ring.errors import PeerClosed, PeerDead
from gputool_core.ring.layout import Role
from gputool_core.ring.segment import SharedSegment

_OWNER = -1  # In place of a lane.


class PeerStatus(IntEnum):
    """In the order in which a new producer prefers lanes: a replacement resumes the dead one's."""

    DEAD = 0
    VACANT = 1
    CLOSED = 2
    ALIVE = 3


def status_of(segment: SharedSegment, role: Role, lane: int) -> tuple[PeerStatus, int]:
    """Return the status, and the presence word, which tells one occupant from the next."""
    place = role.side(lane) + layout.PRESENCE
    presence = segment.word(place)
    state = presence & layout.STATE_MASK
    # An end locks before it announces itself, and announces that it is leaving before it unlocks.
    if segment.is_locked(role.lock(lane)) or segment.word(place) != presence:
        return PeerStatus.ALIVE, presence
    known = {layout.VACANT: PeerStatus.VACANT, layout.CLOSED: PeerStatus.CLOSED}
    return known.get(state, PeerStatus.DEAD), presence


class Peers:
    def __init__(self, segment: SharedSegment, role: Role, lanes: Sequence[int]) -> None:
        self._segment, self._role, self._lanes = segment, role, lanes
        self._reported: dict[int, int] = {}
        self._latest_death: dict[int, int] = {}

    def loss(self, awaits_replacement: bool) -> PeerDead | None:
        """Return the error that ends a wait, if there is one.

        Each death is reported once. After that the wait goes on while any peer lives, or if the
        caller `awaits_replacement`, as one with a timeout does.
        """
        segment, peer = self._segment, self._role.name.lower()
        seen = {lane: status_of(segment, self._role, lane) for lane in self._lanes}
        statuses = {status for status, _ in seen.values()}
        ring = f"the ring {segment.name!r}"
        for lane, (status, presence) in seen.items():
            is_new = self._reported.get(lane) != presence
            if status is PeerStatus.DEAD and (
                is_new or not (awaits_replacement or PeerStatus.ALIVE in statuses)
            ):
                self._latest_death = {lane: presence}
                which = f" on lane {lane}" if len(seen) > 1 else ""
                return PeerDead(
                    f"the {peer}{which} of {ring} has died or failed; another may take its place"
                )
        if statuses == {PeerStatus.CLOSED}:
            return PeerClosed(f"{'every' if len(seen) > 1 else 'the'} {peer} of {ring} has closed")
        if statuses & {PeerStatus.ALIVE, PeerStatus.DEAD} or segment.is_locked(layout.OWNER_LOCK):
            return None
        if segment.word(layout.OWNER_CLOSED) == layout.OWNER_FINISHED:
            return PeerClosed(f"the owner of {ring} has closed it, and it has no {peer}")
        self._latest_death = {_OWNER: 0}
        return PeerDead(f"the owner of {ring} has died or failed, and it has no {peer}")

    def raise_new_death(self) -> None:
        """Raise PeerDead for a death that has not been reported yet."""
        loss = self.loss(awaits_replacement=True)
        if type(loss) is PeerDead and not self._latest_death.items() <= self._reported.items():
            self.mark_reported()
            raise loss

    def mark_reported(self) -> None:
        """Note that the last loss has been raised."""
        self._reported.update(self._latest_death)
