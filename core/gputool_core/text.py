"""Turns a text file's bytes into a string, however an editor or a shell saved it."""

import math
import re
from typing import Any

from gputool_core.errors import InputError

LARGEST_TEXT = 1 << 30
LARGEST_TOML = 1 << 25
DEEPEST_TOML = 32

_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252", "latin_1"]
_END_OF_TEXT = "\0\x1a"  # A C string's terminator, and the Ctrl-Z that DOS tools append.
_NULS_AT_LINE_ENDS = re.compile(r"^\0++|(?<!\0)\0++$", re.MULTILINE)
_QUOTED = r'"(?:[^"\\\n]|\\.)*+"?' r"|'[^'\n]*+'?"
_QUOTED_OR_ODD_SPACE = rf"({_QUOTED})|[^\S\x00-\x7f]|\u200b"
# tomllib takes time and memory in the square of a dotted key's parts.
_DEEP_KEY = rf"(?:\.[ \t]*+(?>[\w-]+|{_QUOTED})[ \t]*+){{{DEEPEST_TOML}}}"


def check_size(size: int, source: str | None, largest: int = LARGEST_TEXT) -> None:
    if size > largest:
        raise InputError(
            f"it is {size:,} bytes; such text is read up to {largest >> 20} MiB", source
        )


def decode_text(data: bytes | str, source: str | None = None) -> str:
    """Return the text with plain newlines, no byte order mark and no trailing NUL.

    A NUL at the end of a line is dropped too: C strings written one after another leave them.
    """
    check_size(len(data), source)
    text = data if isinstance(data, str) else _decode(data)
    text = text.replace("\ufeff", "").rstrip(_END_OF_TEXT)
    if "\r" in text:
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    if "\0" in text:
        text = _NULS_AT_LINE_ENDS.sub("", text)
    if "\0" in text:
        raise InputError("this is binary data, not text", source)
    return text


def with_plain_spaces(text: str) -> str:
    """Text copied from a web page has no-break spaces. Those in quoted strings are meant."""
    if text.isascii():
        return text
    return re.sub(_QUOTED_OR_ODD_SPACE, lambda found: found[1] or " ", text)


def check_version(version: object, newest: int, source: str) -> None:
    if type(version) is not int or version < 1:
        raise InputError(f"its version is {version!r:.40}; write the number {newest}", source)
    if version > newest:
        message = f"its version is {version}, but this gputool reads {newest}; upgrade"
        raise InputError(message, source)


def decode_toml(data: bytes, source: str) -> dict[str, Any]:
    """Return a table whose every value is safe to walk and to quote in a message."""
    import tomllib

    check_size(len(data), source, LARGEST_TOML)
    text = with_plain_spaces(decode_text(data, source))
    too_deep = InputError(f"its keys or lists nest more than {DEEPEST_TOML} deep", source)
    if re.search(_DEEP_KEY, text):
        raise too_deep
    try:
        table = tomllib.loads(text)
    except RecursionError as error:
        raise too_deep from error
    except ValueError as error:
        raise InputError(f"this is not valid TOML: {error}", source) from error
    level: list[Any] = [table]
    for _ in range(DEEPEST_TOML):
        nested = (v.values() if type(v) is dict else v for v in level if type(v) in (dict, list))
        level = [value for values in nested for value in values]
        if any(type(value) is int and value.bit_length() > 64 for value in level):
            raise InputError("it has a number of more than 64 bits", source)
    if level:
        raise too_deep
    return table


def _decode(data: bytes) -> str:
    from charset_normalizer import from_bytes  # Late, as it costs a command's start-up 13 ms.

    # It rates samples as prose, and code or a log rates as noise under every encoding. So no rating
    # rules one out, and the sample is only the start: the rest need only decode.
    matches = from_bytes(data, steps=1, chunk_size=16, threshold=math.inf, cp_isolation=_ENCODINGS)
    return str(matches.best())  # Any bytes are Latin-1, so there always is one.
