"""A page of headings, tables and sentences, shown as terminal text or as Markdown."""

from collections.abc import Iterable, Sequence

from gputool.terminal.output import printable, show, show_text
from gputool.views.table import Column, Styled, Table, markdown_text


class Heading(str):
    __slots__ = ()


class Bullet(str):
    __slots__ = ()


# A blank line separates sections; an empty section is left out.
Section = Sequence[Table | Styled | str]


def facts(entries: Iterable[tuple[str | Styled, str]]) -> Table:
    """Labels on the left, and text that folds on the right."""
    return Table([Column(""), Column("", folds=True)], list(entries))


def show_page(sections: Iterable[Section], markdown: bool = False) -> None:
    filled = [section for section in sections if section]
    if markdown:
        show_text(
            "\n".join(
                "".join(_markdown(each, len(section)) for each in section) for section in filled
            )
        )
    else:
        lines = [line for section in filled for line in (*map(_for_terminal, section), "")]
        show(*lines[:-1])


def _for_terminal(item: Table | Styled | str) -> Table | Styled | str:
    if isinstance(item, Heading):
        return Styled(item, "bold")
    if isinstance(item, Bullet):  # A table, so that a folded sentence stays indented.
        return facts([("-", item)])
    return printable(item) if isinstance(item, str) else item


def _markdown(item: Table | Styled | str, items_in_section: int) -> str:
    if isinstance(item, Table):
        return item.markdown()
    is_listed = isinstance(item, Bullet) or items_in_section > 1
    marker = "### " if isinstance(item, Heading) else "- " if is_listed else ""
    return f"{marker}{markdown_text(str(item))}\n"
