"""A small SVG canvas. The picture is self-contained: no script, link or remote font."""

from typing import Literal
from xml.etree import ElementTree

from gputool.terminal.output import printable

ROW_HEIGHT = 20
INK = "#1f2328"
MUTED = "#59636e"
GRID = "#d8dee4"
PAPER = "#ffffff"
# Light enough for dark text, and still distinct among a terminal's 256 colours.
_COLOURS = ("#87afff", "#ffaf5f", "#87d787", "#ff8787", "#d7afff", "#ffff87", "#87ffff", "#ffafd7")


def cell_colour(number: int) -> str:
    return _COLOURS[number % len(_COLOURS)]


class Svg:
    def __init__(self, width: float, height: float, title: str) -> None:
        self._root = ElementTree.Element("svg", xmlns="http://www.w3.org/2000/svg")
        _set(self._root, width=width, height=height, viewBox=f"0 0 {width:g} {height:g}")
        _set(self._root, font_family="sans-serif", font_size=12, role="img")
        self.add("title").text = printable(title)
        self.add("rect", width=width, height=height, fill=PAPER)

    def add(self, tag: str, **attributes: str | float) -> ElementTree.Element:
        """Append an element; `stroke_width` is written as `stroke-width`."""
        element = ElementTree.SubElement(self._root, tag)
        _set(element, **attributes)
        return element

    def text(
        self,
        x: float,
        y: float,
        content: str,
        anchor: Literal["start", "middle", "end"] = "start",
        fill: str = INK,
        **attributes: str | float,
    ) -> None:
        element = self.add("text", x=x, y=y, text_anchor=anchor, fill=fill, **attributes)
        element.text = printable(content)

    def cell(
        self, x: float, y: float, width: float, fill: str, label: str = "", framed: bool = False
    ) -> None:
        """One cell of a map of shared memory, ROW_HEIGHT high."""
        size = {"x": x + 1, "y": y + 1, "width": width - 2, "height": ROW_HEIGHT - 2}
        stroke, stroke_width = (INK, 2) if framed else (GRID, 0.5)
        self.add("rect", fill=fill, stroke=stroke, stroke_width=stroke_width, **size)
        if label:
            self.text(x + width / 2, y + 14, label, "middle", MUTED if fill == PAPER else INK)

    def __str__(self) -> str:
        ElementTree.indent(self._root)
        return ElementTree.tostring(self._root, encoding="unicode") + "\n"


def _set(element: ElementTree.Element, **attributes: str | float) -> None:
    for name, value in attributes.items():
        text = value if isinstance(value, str) else f"{round(value, 2):g}"
        element.set(name.replace("_", "-"), text)
