"""Decides what a file is by its content. Nothing else in gputool does."""

import re
from enum import StrEnum

from gputool_core.binary.archive import ARCHIVE_MAGIC, THIN_ARCHIVE_MAGIC
from gputool_core.binary.cuda.fatbin import FATBIN_MAGIC, SIGNATURE
from gputool_core.binary.elf import ELF_MAGIC, EM_CUDA
from gputool_core.binary.gpumod.layout import is_module
from gputool_core.binary.pe import is_pe
from gputool_core.binary.storage import CHUNK_BYTES, Bytes
from gputool_core.text import LARGEST_TEXT


class Format(StrEnum):
    MODULE = "module"
    CUBIN = "cubin"
    FATBIN = "fatbin"
    ELF = "elf"
    PE = "pe"
    AMD_BUNDLE = "amd-bundle"
    DATA = "data"  # Any other file with a fatbin in it, such as a COFF or Mach-O object.
    GZIP = "gzip"
    TAR = "tar"
    ARCHIVE = "archive"
    WHEEL = "wheel"
    PTX = "ptx"
    LOG = "log"
    UNKNOWN = "unknown"  # A file of a folder that could not be opened.


_MAGICS = {
    FATBIN_MAGIC: Format.FATBIN,
    ELF_MAGIC: Format.ELF,
    ARCHIVE_MAGIC: Format.ARCHIVE,
    THIN_ARCHIVE_MAGIC: Format.ARCHIVE,
    b"\x1f\x8b\x08": Format.GZIP,
    b"__CLANG_OFFLOAD_BUNDLE__": Format.AMD_BUNDLE,
    b"CCOB": Format.AMD_BUNDLE,  # The same, compressed.
    b"PK\x03\x04": Format.WHEEL,
    b"PK\x05\x06": Format.WHEEL,
}

# The marks of PTX and of logs are ASCII. Without its zeros and its bytes above 127, text in any
# encoding shows them, so no file need be decoded to be told from the rest of a large folder.
_AS_ASCII = bytes(range(128)) + b" " * 128
_OVERLAP = 1 << 12
MOST_DATA_SEARCHED = 16 << 20  # Of a file that is not text, such as a model's weights.
_GAP = rb"(?>\s+|//[^\n]*|/\*.{0,1000}?\*/){1,200}+"
_PTX = re.compile(
    rb"\.(?:version(?:%s[0-9]+\.[0-9]+%s\.target\b|(?<=\n\.version)\s++[0-9])" % (_GAP, _GAP)
    + rb"|visible\s++\.entry\s++[\w$]++\s*+\(\s*+(?:\.param|\)))",
    re.DOTALL,
)
_DUMP = re.compile(rb"Fatbin \w+ code:\s++====")
_LOG = re.compile(rb"(?:ptxas|nvlink)[^\n]{0,200}?(?:info|warning|error|fatal)[^\n]{0,20}?:")


def detect_format(data: Bytes) -> Format | None:
    """Return the format of a file, or None if it holds nothing that gputool reads."""
    head = data[:512]
    found = next((kind for magic, kind in _MAGICS.items() if head.startswith(magic)), None)
    if found is Format.ELF and head[18:20] == EM_CUDA.to_bytes(2, "little"):
        return Format.CUBIN
    if found or is_module(data):
        return found or Format.MODULE
    if head[257:263] in (b"ustar\0", b"ustar "):
        return Format.TAR
    return Format.PE if is_pe(data) else _searched_format(data)


def _searched_format(data: Bytes) -> Format | None:
    """PTX may follow a compiler's warnings or cuobjdump's banners, so all the text is searched."""
    is_log = False
    for start in range(0, min(len(data), LARGEST_TEXT), CHUNK_BYTES):
        chunk = data[start : start + CHUNK_BYTES + _OVERLAP]
        if SIGNATURE in chunk:
            return Format.DATA
        if start >= MOST_DATA_SEARCHED and is_data(chunk):
            break
        text = chunk.translate(_AS_ASCII, b"\0")
        if _PTX.search(b"\n" + text) or _DUMP.search(text):
            return Format.DATA if is_data(chunk) else Format.PTX
        is_log = is_log or _has_log_line(text)
    return Format.LOG if is_log and not is_data(data[:_OVERLAP]) else None


def is_data(chunk: bytes) -> bool:
    """Whether it is text in no encoding: binary data has many of the lowest control codes."""
    control_codes = len(chunk) - len(chunk.translate(None, bytes(range(1, 7))))
    return control_codes > len(chunk) // 200 and chunk[:2] not in (b"\xff\xfe", b"\xfe\xff")


def _has_log_line(text: bytes) -> bool:
    names_a_tool = b"ptxas" in text or b"nvlink" in text
    return (names_a_tool and bool(_LOG.search(text))) or b": Function properties for '" in text
