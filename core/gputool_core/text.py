"""Turns a text file's bytes into a string, however an editor or a shell saved it."""

import codecs
import re
from typing import Any

from gputool_core.errors import InputError

LARGEST_TEXT = 1 << 30
LARGEST_TOML = 1 << 25
DEEPEST_TOML = 32

# UTF-32 comes first because its little-endian mark starts with UTF-16's.
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_SNIFFED_BYTES = 256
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
        nested = (e.values() if type(e) is dict else e for e in level if type(e) in (dict, list))
        level = [value for values in nested for value in values]
        if any(type(value) is int and value.bit_length() > 64 for value in level):
            raise InputError("it has a number of more than 64 bits", source)
    if level:
        raise too_deep
    return table


def _decode(data: bytes) -> str:
    encoding = _wide_encoding(data)
    if encoding:
        return data.decode(encoding, errors="replace")
    try:
        return data.decode("utf-8")
    except UnicodeDecodeError:
        return data.removeprefix(codecs.BOM_UTF8).decode("cp1252", errors="replace")


def _wide_encoding(data: bytes) -> str | None:
    for mark, encoding in _BYTE_ORDER_MARKS:
        if data.startswith(mark):
            return encoding
    # With no mark, UTF-16 shows by a zero in every other byte of mostly ASCII text.
    even, odd = data[0:_SNIFFED_BYTES:2], data[1:_SNIFFED_BYTES:2]
    for low, high, encoding in ((even, odd, "utf-16-le"), (odd, even, "utf-16-be")):
        if 0 not in low.rstrip(b"\0") and high.count(0) > len(high) * 3 // 4:
            return encoding
    return None
