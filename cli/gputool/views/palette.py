"""Colours for the cells of a map of shared memory."""

# Light enough for dark text, and still distinct among a terminal's 256 colours.
_COLOURS = ("#87afff", "#ffaf5f", "#87d787", "#ff8787", "#d7afff", "#ffff87", "#87ffff", "#ffafd7")


def cell_colour(number: int) -> str:
    return _COLOURS[number % len(_COLOURS)]
