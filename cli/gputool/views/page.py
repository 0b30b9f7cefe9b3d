"""A page of headings, tables and sentences, shown as terminal text or as Markdown."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from gputool.terminal.output import printable, show, show_text
from gputool.views.table import Column, Styled, Table, markdown_text

if TYPE_CHECKING:
    from rich.text import Text


class Heading(str):
    __slots__ = ()


class Bullet(str):
    __slots__ = ()


@dataclass(frozen=True, slots=True)
class Drawing:
    """Lines that never fold, each made of styled pieces. It holds none of the user's text."""

    lines: Sequence[Sequence[Styled]]

    def __rich__(self) -> "Text":
        from rich.text import Text

        lines = (
            Text.assemble(*((piece.text, piece.style) for piece in line)) for line in self.lines
        )
        return Text("\n", no_wrap=True).join(lines)

    @property
    def plain_text(self) -> str:
        return "\n".join("".join(map(str, line)).rstrip() for line in self.lines)


Item = Table | Drawing | Styled | str
# A blank line separates sections; an empty section is left out.
Section = Sequence[Item]


def facts(entries: Iterable[tuple[str | Styled, str | Styled]]) -> Table:
    """Labels on the left, and text that folds on the right."""
    return Table([Column(""), Column("", folds=True)], list(entries))


def show_page(sections: Iterable[Section], markdown: bool = False) -> None:
    filled = [section for section in sections if section]
    if markdown:
        texts = ("".join(_markdown(item, len(section)) for item in section) for section in filled)
        show_text("\n".join(texts))
    else:
        lines = [line for section in filled for line in (*map(_for_terminal, section), "")]
        show(*lines[:-1])


def _for_terminal(item: Item) -> Item:
    if isinstance(item, Heading):
        return Styled(item, "bold")
    if isinstance(item, Bullet):  # A table, so that a folded sentence stays indented.
        return facts([("-", item)])
    return printable(item) if isinstance(item, str) else item


def _markdown(item: Item, items_in_section: int) -> str:
    if isinstance(item, Table):
        return item.markdown()
    if isinstance(item, Drawing):
        return f"```text\n{item.plain_text}\n```\n"
    is_listed = isinstance(item, Bullet) or items_in_section > 1
    marker = "### " if isinstance(item, Heading) else "- " if is_listed else ""
    return f"{marker}{markdown_text(str(item))}\n"
