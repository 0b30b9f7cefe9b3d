"""Removes what tools print around PTX, keeping every line's number."""

import re

# `cuobjdump -ptx` prints one of these before every image, PTX or not.
_BANNER = re.compile(
    r"^[ \t]*+(?:member [^\n]*:[ \t]*+$|Fatbin [^\n:]++:\s++=++[ \t]*+"
    r"(?:\s*?\n[ \t]*+(?!Fatbin |member )[A-Za-z][^\n]*+)*+)",
    re.MULTILINE,
)
_PTXAS_OPTIONS = re.compile(r"^[ \t]*+ptxasOptions[ \t]*+=([^\n]*+)", re.MULTILINE)


def remove_banners(text: str) -> tuple[str, dict[int, tuple[str, ...]]]:
    """Return the text without banners, and the ptxas options of each by its last line."""
    options: dict[int, tuple[str, ...]] = {}
    if "Fatbin " not in text and "member " not in text:
        return text, options
    line, counted_to = 1, 0

    def blank(banner: re.Match[str]) -> str:
        nonlocal line, counted_to
        if "*/" in banner[0] and "Fatbin" not in banner[0]:  # The end of a comment, not a banner.
            return banner[0]
        line += text.count("\n", counted_to, banner.end())
        counted_to = banner.end()
        if recorded := _PTXAS_OPTIONS.search(banner[0]):
            options[line] = tuple(recorded[1].split())
        return "\n" * banner[0].count("\n")

    return _BANNER.sub(blank, text), options
