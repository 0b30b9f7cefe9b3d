"""Coverage as an lcov tracefile, as geninfo(1) describes it."""

from collections.abc import Mapping

from gputool.terminal.output import printable


def lcov_text(coverage: Mapping[str, Mapping[int, int]]) -> str:
    """A record for each file, in which a line's count is the threads that ran it."""
    records = ["TN:"]
    for file, lines in sorted(coverage.items()):
        records.append(f"SF:{printable(file)}")
        records += [f"DA:{line},{threads}" for line, threads in sorted(lines.items())]
        records += [f"LF:{len(lines)}", f"LH:{sum(map(bool, lines.values()))}", "end_of_record"]
    return "\n".join(records) + "\n"
