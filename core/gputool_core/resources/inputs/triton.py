"""The launch that Triton records beside each kernel in its cache."""

import json
from pathlib import Path

from gputool_core.devices import WARP_SIZE
from gputool_core.errors import InputError
from gputool_core.resources.inputs.variant import LaunchMetadata
from gputool_core.text import decode_text

_LARGEST_FILE = 1 << 20


def triton_launch(code: Path) -> LaunchMetadata | None:
    """Read `kernel.json` for `kernel.cubin` or `kernel.ptx`; None if it is not Triton's."""
    try:
        with code.with_suffix(".json").open("rb") as stream:
            metadata = json.loads(decode_text(stream.read(_LARGEST_FILE)))
        warps, shared = metadata["num_warps"], metadata["shared"]
    except (OSError, ValueError, RecursionError, LookupError, TypeError, InputError):
        return None
    if type(warps) is not int or type(shared) is not int or warps < 1 or shared < 0:
        return None
    return LaunchMetadata(warps * WARP_SIZE, shared)
