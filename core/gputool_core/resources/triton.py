"""The launch that Triton records beside each kernel in its cache."""

import json
import re
from math import prod
from typing import Annotated

import msgspec

from gputool_core.binary.storage import Bytes
from gputool_core.devices import WARP_SIZE
from gputool_core.errors import InputError
from gputool_core.quantities import counted, size_text
from gputool_core.resources.variant import LaunchMetadata
from gputool_core.schemas import convert
from gputool_core.text import decode_text

_LARGEST_FILE = 1 << 20
_LOADED_TILE = re.compile(
    rb"tt\.(?:descriptor_)?load [^\n]*tensor<([0-9x]{1,40})x(?:!tt\.ptr<)?(\w{1,20})"
)
_Count = Annotated[int, msgspec.Meta(ge=0, lt=1 << 32)]
_Positive = Annotated[int, msgspec.Meta(ge=1, lt=1 << 32)]


class _Metadata(msgspec.Struct):
    num_warps: _Positive
    shared: _Count
    num_ctas: _Positive = 1
    cluster_dims: tuple[_Positive, _Positive, _Positive] | None = None
    tmem_size: _Count | None = None
    num_stages: _Count | None = None
    launch_cooperative_grid: bool = False


def triton_launch(file: Bytes, code_source: str, ir: Bytes | None) -> LaunchMetadata | None:
    """Read the `kernel.json` beside `kernel.cubin` or `kernel.ptx`; None if it is not Triton's.

    `ir` is the `kernel.ttir` there, which has the sizes of the tiles.

    Raises InputError if it is Triton's and damaged, as the kernel's launch is then unknown.
    """
    head, stem = file[:_LARGEST_FILE], code_source.rpartition(".")[0]
    if b'"num_warps"' not in head.replace(b"\0", b""):
        return None
    try:
        found = convert(json.loads(decode_text(head)), _Metadata, f"{stem}.json")
    except (ValueError, RecursionError) as error:
        raise InputError(f"Triton's metadata is damaged: {error}", f"{stem}.json") from error
    cluster = found.cluster_dims if prod(found.cluster_dims or ()) > 1 else (found.num_ctas,)
    return LaunchMetadata(
        block_size=found.num_warps * WARP_SIZE,
        dynamic_smem=found.shared,
        cluster=cluster if found.num_ctas > 1 else None,
        tensor_memory_columns=found.tmem_size,
        configuration=_configuration(found, ir[:_LARGEST_FILE] if ir else b""),
        stem=stem,
        cooperative=found.launch_cooperative_grid,
    )


def _configuration(metadata: _Metadata, ir: bytes) -> str:
    """`4 warps, 3 stages, 128x64 f16 + 64x128 f16`"""
    tiles = dict.fromkeys(b" ".join(tile).decode() for tile in _LOADED_TILE.findall(ir))
    parts = [
        counted(metadata.num_warps, "warp"),
        metadata.num_stages and counted(metadata.num_stages, "stage"),
        metadata.num_ctas > 1 and counted(metadata.num_ctas, "CTA"),
        " + ".join(list(tiles)[:2]) or f"{size_text(metadata.shared)} shared",
    ]
    return ", ".join(part for part in parts if isinstance(part, str))
