"""Finds descriptors in what people have at hand: JSON, a library's error dump, or their bytes."""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from gputool_core.convolution import ConvolutionParams
from gputool_core.errors import InputError
from gputool_core.tensormap import dumps, encoding
from gputool_core.tensormap.descriptor import Descriptor
from gputool_core.tensormap.findings import TensorMapError
from gputool_core.tensormap.rules import check_descriptor
from gputool_core.tensormap.tensor_map import convolution_fields
from gputool_core.text import decode_text, with_plain_spaces

_XXD_LINE = re.compile(r"[0-9a-f]{7,8}: ((?:[0-9a-f]{2,8} )+) .{1,32}")
_HEXDUMP_LINE = re.compile(r"[0-9a-f]{8}  ((?:[0-9a-f]{2} +)+)\|.*\|")
_FORMATS = "give descriptor JSON, CUTLASS's or TensorRT-LLM's error dump, or the 128 bytes as hex"


@dataclass(frozen=True, slots=True)
class ParsedDescriptor:
    descriptor: Descriptor
    address: int | None = None  # Of the 128 bytes themselves, which a dump gives.
    driver_status: int | None = None  # The CUresult, which a dump gives.
    large_bit: bool | None = None  # Bit 85, which only the bytes give.

    @property
    def breaks_a_rule(self) -> bool:
        return any(finding.failed for finding in check_descriptor(self.descriptor))


def descriptor_from_options(
    fields: Mapping[str, Any], convolution: ConvolutionParams | None
) -> ParsedDescriptor:
    """Fields as a user typed them. With no corners among them, the convolution gives those."""
    if convolution and not fields.keys() & {"lower", "upper"}:
        fields = {**convolution_fields(convolution, fields["dims"]), **fields}
    descriptor = Descriptor.from_dict(fields)
    # A mistyped name is wrong usage, not a verdict on the map.
    if mistyped := [found for found in check_descriptor(descriptor) if found.rule == "enum"]:
        raise TensorMapError(mistyped[:1])
    return ParsedDescriptor(descriptor)


def read_descriptors(data: bytes, source: str | None = None) -> list[ParsedDescriptor]:
    """The different descriptors in the input; at least one. Only a log can hold several."""
    try:
        if _is_raw(data):
            return [_from_bytes(data)]
        text = decode_text(data, source).strip()
        text = re.sub(r"\A```\w*\s|```\Z", "", text).strip()  # Pasted from a bug report.
        if not text:
            raise InputError(f"it is empty; {_FORMATS}", source)
        if "globalDim" in text and not re.search(r'"globalDim"\s*:', text):
            return _distinct(dumps.read_cutlass(text, source))
        if "tmaFormat:" in text:
            return _distinct(dumps.read_tensorrt_llm(text, source))
        text = re.sub(r"(?m)^[ \t]*(//|#).*", "", text)  # Lines of comment.
        if (raw := _hex_bytes(text)) is not None:
            return [_from_bytes(raw)]
        if text.lstrip().startswith(("{", "[")):
            return [ParsedDescriptor(_read_json(text, source))]
        raise InputError(f"found no descriptor; {_FORMATS}", source)
    except TensorMapError as error:
        raise InputError(str(error), source) from error


def _from_bytes(raw: bytes) -> ParsedDescriptor:
    descriptor = Descriptor.from_dict(encoding.decode(raw))
    return ParsedDescriptor(descriptor, large_bit=encoding.has_large_bit(raw))


def _distinct(found: Iterable[dumps.Dump]) -> list[ParsedDescriptor]:
    by_descriptor: dict[Descriptor, ParsedDescriptor] = {}
    for dump in found:
        by_descriptor.setdefault(dump.descriptor, ParsedDescriptor(*dump))
    return list(by_descriptor.values())


def _is_raw(data: bytes) -> bool:
    # Bytes 7 and 11 are the tops of the address and the flags; 54 is never used. Text in UTF-16
    # has its zeros all on even places or all on odd ones.
    return len(data) == encoding.ENCODED_BYTES and data[7] < 2 and data[11] == data[54] == 0


def _read_json(text: str, source: str | None) -> Descriptor:
    try:
        content = json.loads(with_plain_spaces(text))
    except json.JSONDecodeError as error:
        raise InputError(f"this is not valid JSON: {error.msg}", source, error.lineno) from error
    except (ValueError, RecursionError) as error:
        raise InputError("this JSON nests too deeply or has too long a number", source) from error
    if isinstance(content, dict) and isinstance(content.get("descriptor"), dict):
        content = {"schema": content.get("schema"), **content["descriptor"]}  # Our own output.
    return Descriptor.from_dict(content)


def _hex_bytes(text: str) -> bytes | None:
    """Read plain hex, a C array, or the output of xxd, `hexdump -C` or a debugger's `x` command."""
    raw = bytearray()
    for line in text.lower().splitlines():
        if listing := _XXD_LINE.fullmatch(line) or _HEXDUMP_LINE.fullmatch(line):
            line = listing[1]
        elif raw and line == f"{len(raw):08x}" and "|" in text:  # hexdump ends with the length.
            continue
        elif line == "*" and len(raw) >= encoding.DEFINED_BYTES:  # And folds the closing zeros.
            return bytes(raw[: encoding.DEFINED_BYTES])
        line = re.sub(r"^\s*(0x)?[0-9a-f]{4,16}( <.*>)?:\s", "", line)
        for token in re.findall(r"[^\s,;:{}\[\]\"']+", line):
            digits = token.removeprefix("0x")
            if digits != token and len(digits) == 1:
                digits = f"0{digits}"
            if not re.fullmatch(r"(?:[0-9a-f]{2})+", digits):
                return None
            is_number = digits != token and len(digits) <= 16  # A word, stored little-endian.
            raw += bytes.fromhex(digits)[:: -1 if is_number else 1]
    return bytes(raw) or None
