"""Device code that was found but not read."""

from typing import NamedTuple

from gputool_core.errors import InputError


class Unread(NamedTuple):
    """Something that looks like device code and could not be read. No gate may pass beside it."""

    source: str
    reason: str

    @classmethod
    def because(cls, error: InputError, source: str, what: str) -> "Unread":
        place = f"line {error.line}: " if error.line else ""
        return cls(source, f"{what} cannot be read ({place}{error.message})")

    def __str__(self) -> str:
        return f"{self.source}: {self.reason}"
