"""Shortens a chain of calls to what its reader can act on."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import PureWindowsPath

from gputool_core.checks import Location

_LIBRARY_FOLDERS = frozenset({"include", "site-packages", "dist-packages"})
_LONGEST_RUN = 2


def is_library_file(file: str) -> bool:
    return not _LIBRARY_FOLDERS.isdisjoint(PureWindowsPath(file).parent.parts)


def is_library(link: Location, chain: Sequence[Location]) -> bool:
    """Whether it lies where libraries do, and not in the file of the kernel itself."""
    return link.file != chain[-1].file and is_library_file(link.file or "")


def shortened(links: Sequence[Location], chain: Sequence[Location]) -> Iterator[Location | int]:
    """These links of the chain. Of a long run in libraries: its ends, and how many lie between."""
    for in_library, group in groupby(links, lambda link: is_library(link, chain)):
        run = list(group)
        is_long = in_library and len(run) > _LONGEST_RUN + 1
        yield from (run[0], len(run) - _LONGEST_RUN, run[-1]) if is_long else run
