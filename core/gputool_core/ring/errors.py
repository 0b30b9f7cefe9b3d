"""What a ring can raise."""

from gputool_core.errors import GputoolError


class RingError(GputoolError):
    """A ring cannot do what was asked."""

    written: int = 0
    """How many messages a `write_many` had published when it raised this."""


class RingTimeout(RingError, TimeoutError):
    """The time ran out."""


class MessageTooLarge(RingError, ValueError):
    """The message could never fit, however long one waited."""


class RingClosed(RingError):
    """This handle is closed."""


class RingBusy(RingError):
    """Another handle has the role, or a reserved or peeked message is still open in it."""


class RingExists(RingError):
    """A living process owns a shared ring of that name."""


class RingNotFound(RingError):
    """No shared ring has that name."""


class RingCorrupt(RingError):
    """The shared memory holds something that no working peer would write."""


class PeerDead(RingError):
    """The other end is gone, and all that it published has been read."""


class PeerClosed(PeerDead):
    """The other end is gone because it closed its handle."""
