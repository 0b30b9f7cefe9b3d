"""Turns a text file's bytes into a string, however an editor or a shell saved it."""

import codecs

from gputool_core.errors import InputError

# UTF-32 comes first because its little-endian mark starts with UTF-16's.
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_SNIFFED_BYTES = 256
_END_OF_TEXT = "\0\x1a"  # A C string's terminator, and the Ctrl-Z that DOS tools append.


def decode_text(data: bytes | str, source: str | None = None) -> str:
    """Return the text with plain newlines, no byte order mark and no trailing NUL.

    A NUL at the end of a line is dropped too: C strings written one after another leave them.
    """
    text = data if isinstance(data, str) else _decode(data)
    text = text.replace("\ufeff", "").rstrip(_END_OF_TEXT)
    if "\r" in text:
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    if "\0" in text:
        text = "\n".join(line.strip("\0") for line in text.split("\n"))
    if "\0" in text:
        raise InputError("this is binary data, not text", source)
    return text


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
