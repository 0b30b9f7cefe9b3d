"""Breaks a name or a path that is wider than its place between its parts, not inside one."""

import re

# Where a line may end, the best first: after a separator; between the words of an identifier.
_BREAKS = (re.compile(r"::|[<(,/\\=]"), re.compile(r"[_.-]|[a-z0-9](?=[A-Z])"))


def with_breaks(text: str, width: int) -> str:
    """Put line breaks into each word that is longer than `width`, and leave the others alone."""
    width = max(width, 1)
    return re.sub(rf"\S{{{width + 1},}}", lambda word: "\n".join(_pieces(word[0], width)), text)


def _pieces(word: str, width: int) -> list[str]:
    pieces, start = [], 0
    while len(word) - start > width:
        # A break in the first third would leave most of the line empty, so it is the last resort.
        ends = (
            found.end()
            for earliest in (width // 3, 1)
            for pattern in _BREAKS
            for found in reversed([*pattern.finditer(word, start + earliest, start + width + 1)])
            if found.end() <= start + width
        )
        end = next(ends, start + width)
        pieces.append(word[start:end])
        start = end
    return [*pieces, word[start:]]
