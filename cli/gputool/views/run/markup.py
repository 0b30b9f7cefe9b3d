"""Builds HTML in which any plain string is text, so that nothing of the user's can be markup."""

from collections.abc import Iterable
from html import escape

from gputool.terminal.output import printable


class Markup(str):
    __slots__ = ()


Content = str | None | Iterable["Content"]


def tag(name: str, /, *content: Content, **attributes: str | None) -> Markup:
    """`class_` is written as `class`. An attribute that is None or empty is left out."""
    written = (
        f' {key.rstrip("_")}="{escape(value)}"' for key, value in attributes.items() if value
    )
    return Markup(f"<{name}{''.join(written)}>{_text(content)}</{name}>")


def _text(content: Content) -> str:
    if content is None or isinstance(content, Markup):
        return content or ""
    if isinstance(content, str):
        return "\t".join(escape(printable(part)) for part in content.split("\t"))
    return "".join(map(_text, content))
