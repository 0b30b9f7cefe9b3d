"""Reads the descriptors that CUTLASS and TensorRT-LLM print when the driver refuses one.

No pattern is anchored at the start of a line: launchers put a rank or a time there.
"""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from gputool_core.errors import InputError
from gputool_core.swizzle import MODES
from gputool_core.tensormap.descriptor import FILLS, INTERLEAVES, Descriptor
from gputool_core.tensormap.driver_errors import CODES_BY_TEXT
from gputool_core.tensormap.dtypes import DATA_TYPES

Fields = dict[str, list[int]]  # By CUTLASS's names.

_NUMBER = r"0[xX][0-9a-fA-F]{1,16}\b|-?[0-9]{1,20}\b"
_STATUS = "initialize the TMA descriptor"
_DUMP_SCALARS = ("format", "dim", "gmem_address", "interleave", "swizzle", "l2Promotion", "oobFill")
_DUMP_LISTS = ("globalDim", "globalStrides", "boxDim", "elementStrides")
_DUMP_FIELD = re.compile(
    rf"\b(TMA Desc Addr|{_STATUS}|{'|'.join(_DUMP_SCALARS + _DUMP_LISTS)})"
    rf"(?::[^\S\n]*|[^\S\n]+)({_NUMBER}|[(\[{{][-_0-9, ]{{1,200}}[)\]}}])"
)
_TENSORRT_NAMES = {
    "tmaFormat": "format",
    "dim": "dim",
    "gmem": "gmem_address",
    "Shape": "globalDim",
    "Stride": "globalStrides",
    "tileShapes": "boxDim",
    "tileStrides": "elementStrides",
    "swizzleType": "swizzle",
}
_TENSORRT_FIELD = re.compile(
    rf"\b({_STATUS})([^\n]{{0,80}})|\b({'|'.join(_TENSORRT_NAMES)}):((?:[^\S\n]+(?:{_NUMBER}))+)"
)
# What it always passes, and so does not print.
_TENSORRT_CONSTANTS = {"interleave": [0], "l2Promotion": [2], "oobFill": [0]}


class Dump(NamedTuple):
    descriptor: Descriptor
    address: int | None  # Of the 128 bytes themselves.
    driver_status: int | None


def read_cutlass(text: str, source: str | None) -> list[Dump]:
    dumps: list[Fields] = [{}]
    for name, value in _DUMP_FIELD.findall(_unescaped(text)):
        if name == "TMA Desc Addr" or (name == "format" and name in dumps[-1]):
            dumps.append({})
        dumps[-1].setdefault(name, _numbers(value))
    return _complete(dumps, source, {})


def read_tensorrt_llm(text: str, source: str | None) -> list[Dump]:
    """FlashInfer prints the same. The error comes first, and the lists may end in junk."""
    dumps: list[Fields] = [{}]
    for is_status, error, name, value in _TENSORRT_FIELD.findall(_unescaped(text)):
        if is_status or (name == "tmaFormat" and "format" in dumps[-1]):
            dumps.append({})
        if is_status:
            codes = [code for words, code in CODES_BY_TEXT.items() if words in error]
            dumps[-1][_STATUS] = codes or _numbers(error)
        elif name == "tmaFormat" or "format" in dumps[-1]:
            unprinted = [0] * (name == "Stride")  # CUTLASS's list starts with the element's size.
            dumps[-1].setdefault(_TENSORRT_NAMES[name], unprinted + _numbers(value))
    own_names = {cutlass: own for own, cutlass in _TENSORRT_NAMES.items()}
    return _complete([dump | _TENSORRT_CONSTANTS for dump in dumps], source, own_names)


def _unescaped(text: str) -> str:
    """A dump quoted in a Python exception has its newlines escaped."""
    return text.replace("\\n", "\n").replace("(nil)", "0")


def _numbers(text: str) -> list[int]:
    return [int(word, 16 if "x" in word.lower() else 10) for word in re.findall(_NUMBER, text)]


def _complete(dumps: list[Fields], source: str | None, names: Mapping[str, str]) -> list[Dump]:
    if complete := [_from_dump(dump) for dump in dumps if not _lacking(dump)]:
        return complete
    lacking = ", ".join(names.get(name, name) for name in _lacking(max(dumps, key=len)))
    message = f"the dump has no readable {lacking}; paste one whole block, from a single process"
    raise InputError(message, source)


def _lacking(dump: Fields) -> list[str]:
    lacking = [name for name in _DUMP_SCALARS if len(dump.get(name, ())) != 1]
    slots = 1 if "dim" in lacking else min(dump["dim"][0], 5)
    return lacking + [name for name in _DUMP_LISTS if name not in dump or len(dump[name]) < slots]


def _from_dump(dump: Fields) -> Dump:
    def enum(name: str, choices: Iterable[object]) -> object:
        return dict(enumerate(choices)).get(dump[name][0], f"code {dump[name][0]}")

    rank = max(dump["dim"][0], 0)
    beyond = [1] * (min(rank, 16) - len(dump["globalDim"]))  # A rank past the five printed slots.
    descriptor = {
        "mode": "tiled",
        "dtype": enum("format", DATA_TYPES),
        "address": dump["gmem_address"][0],
        "dims": dump["globalDim"][:rank] + beyond,
        # The first is the element's size, which the driver is not given.
        "strides": dump["globalStrides"][1:rank] + [0] * len(beyond),
        "box": dump["boxDim"][:rank] + beyond,
        "element_strides": dump["elementStrides"][:rank] + beyond,
        "interleave": enum("interleave", INTERLEAVES),
        "swizzle": enum("swizzle", MODES),
        "oob_fill": enum("oobFill", FILLS),
        "l2": dump["l2Promotion"][0],
    }
    return Dump(
        Descriptor.from_dict(descriptor),
        address=next(iter(dump.get("TMA Desc Addr", ())), None),
        driver_status=next(iter(dump.get(_STATUS, ())), None),
    )
