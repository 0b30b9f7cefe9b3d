"""The launch that Triton records beside each kernel in its cache."""

import json

from gputool_core.binary.storage import Bytes
from gputool_core.devices import WARP_SIZE
from gputool_core.errors import InputError
from gputool_core.resources.variant import LaunchMetadata
from gputool_core.text import decode_text

_LARGEST_FILE = 1 << 20


def triton_launch(file: Bytes, code_source: str) -> LaunchMetadata | None:
    """Read the `kernel.json` beside `kernel.cubin` or `kernel.ptx`; None if it is not Triton's."""
    try:
        metadata = json.loads(decode_text(file[:_LARGEST_FILE]))
        warps, shared = metadata["num_warps"], metadata["shared"]
    except (ValueError, RecursionError, LookupError, TypeError, InputError):
        return None
    if type(warps) is not int or type(shared) is not int or warps < 1 or shared < 0:
        return None
    return LaunchMetadata(warps * WARP_SIZE, shared, code_source.rpartition(".")[0])
