"""Shortens a chain of calls to what its reader can act on."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import PureWindowsPath

from gputool_core.checks import Location

_LIBRARY_FOLDERS = frozenset({"include", "site-packages", "dist-packages"})
_LONGEST_RUN = 2


def is_library(link: Location, chain: Sequence[Location]) -> bool:
    """Whether it lies where libraries do, and not in the file of the kernel itself."""
    folders = PureWindowsPath(link.file or "").parent.parts
    return link.file != chain[-1].file and not _LIBRARY_FOLDERS.isdisjoint(folders)


def shortened(chain: Sequence[Location]) -> Iterator[Location | int]:
    """The links, innermost first. Of a long run in libraries: its ends, and a count."""
    for in_library, links in groupby(chain, lambda link: is_library(link, chain)):
        run = list(links)
        is_long = in_library and len(run) > _LONGEST_RUN + 1
        yield from (run[0], len(run) - _LONGEST_RUN, run[-1]) if is_long else run
