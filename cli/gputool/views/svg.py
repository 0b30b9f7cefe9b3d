"""A small SVG canvas. The picture is self-contained: no script, link or remote font."""

from typing import Literal
from xml.etree import ElementTree

from gputool.terminal.output import printable

INK = "#1f2328"
MUTED = "#59636e"
GRID = "#d8dee4"
PAPER = "#ffffff"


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

    def __str__(self) -> str:
        ElementTree.indent(self._root)
        return ElementTree.tostring(self._root, encoding="unicode") + "\n"


def _set(element: ElementTree.Element, **attributes: str | float) -> None:
    for name, value in attributes.items():
        text = value if isinstance(value, str) else f"{round(value, 2):g}"
        element.set(name.replace("_", "-"), text)
