"""The launch that Triton records beside each kernel in its cache."""

import json
from math import prod
from typing import Annotated

import msgspec

from gputool_core.binary.storage import Bytes
from gputool_core.devices import WARP_SIZE
from gputool_core.errors import InputError
from gputool_core.resources.variant import LaunchMetadata
from gputool_core.schemas import convert
from gputool_core.text import decode_text

_LARGEST_FILE = 1 << 20
_Count = Annotated[int, msgspec.Meta(ge=0, lt=1 << 32)]
_Positive = Annotated[int, msgspec.Meta(ge=1, lt=1 << 32)]


class _Metadata(msgspec.Struct):
    num_warps: _Positive
    shared: _Count
    num_ctas: _Positive = 1
    cluster_dims: tuple[_Positive, _Positive, _Positive] | None = None
    tmem_size: _Count | None = None
    num_stages: _Count | None = None


def triton_launch(file: Bytes, code_source: str) -> LaunchMetadata | None:
    """Read the `kernel.json` beside `kernel.cubin` or `kernel.ptx`; None if it is not Triton's.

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
        stages=found.num_stages,
        stem=stem,
    )
