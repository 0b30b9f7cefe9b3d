"""Shortens long template names, keeping the arguments that tell them apart."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

LONGEST_KEPT = 100  # Characters. A name that is no longer is left whole.
_DEEPEST = 32
_PUNCTUATION = re.compile(r"[<>(),]")
_GAP = "..."


class _Name(NamedTuple):
    """`head<arguments>tail`"""

    head: str
    arguments: tuple[str, ...] = ()
    tail: str = ""


def shortened(names: Iterable[str]) -> dict[str, str]:
    """Map each name to a short form. Names that differ have forms that differ."""
    distinct = list(dict.fromkeys(names))
    if all(len(name) <= LONGEST_KEPT for name in distinct):
        return {name: name for name in distinct}
    short = _shorten(distinct, 0)
    return {name: name if len(name) <= LONGEST_KEPT else short[name] for name in distinct}


def _shorten(texts: Sequence[str], depth: int) -> dict[str, str]:
    by_head: dict[str, dict[str, _Name]] = defaultdict(dict)
    for text in texts:
        name = _split(text) if depth < _DEEPEST else _Name(text)
        by_head[name.head][text] = name
    # Inside a template, a namespace is kept only where the rest would not tell the names apart.
    bare = {head: head.rpartition("::")[2] if depth else head for head in by_head}
    is_distinct = len(set(bare.values())) == len(bare)
    return {
        text: (bare[head] if is_distinct else head) + rest
        for head, names in by_head.items()
        for text, rest in _telling_parts(names, depth).items()
    }


def _telling_parts(names: dict[str, _Name], depth: int) -> dict[str, str]:
    """For names of one template, what follows the head: only the parts that split them further."""
    width = max(len(name.arguments) for name in names.values())
    parts = {
        t: (*n.arguments, *[""] * (width - len(n.arguments)), n.tail) for t, n in names.items()
    }
    kept: dict[int, dict[str, str]] = {}
    groups = dict.fromkeys(names, 0)
    for place in range(width + 1):
        numbers: dict[tuple[int, str], int] = {}
        finer = {t: numbers.setdefault((groups[t], parts[t][place]), len(numbers)) for t in names}
        if len(numbers) > len(set(groups.values())):
            groups = finer
            kept[place] = _shorten([*dict.fromkeys(p[place] for p in parts.values())], depth + 1)

    def spelled(text: str) -> str:
        shown = [
            kept[place][part] if place in kept else _GAP for place, part in enumerate(parts[text])
        ]
        arguments = shown[: len(names[text].arguments)]
        merged = [a for before, a in pairwise(["", *arguments]) if not before == a == _GAP]
        return (f"<{', '.join(merged)}>" if merged else "") + (shown[-1] if width in kept else "")

    return {text: spelled(text) for text in names}


def _split(text: str) -> _Name:
    depth, marks = 0, list[int]()
    for found in _PUNCTUATION.finditer(text):
        depth -= found[0] in ">)"
        if (depth == 0 and found[0] in "<>") or (depth == 1 and found[0] == "," and marks):
            marks.append(found.start())
            if found[0] == ">" and len(marks) > 1:
                arguments = (text[a + 1 : b].strip() for a, b in pairwise(marks))
                return _Name(text[: marks[0]], tuple(arguments), text[found.end() :])
        depth += found[0] in "<("
    return _Name(text)
