"""A kernel's pointer argument, whatever kind of tensor it came from."""

from typing import NamedTuple

from gputool_core.emulator import ArrayArgument
from gputool_core.emulator.device.parameters import Pointer
from gputool_core.errors import RuleError
from gputool_core.tensormap import TensorMap
from gputool_core.triton_runs.footprints import Edges

_ALIGNMENT = 16


class TensorPointer(NamedTuple):
    """A kernel's argument that points into a tensor's storage.

    Attributes:
        edges: The bytes of the view, from the pointer. None if the kernel may use any.
        tensor_map: What is passed in the pointer's place, once it has the pointer's address.
    """

    name: str
    target: ArrayArgument | Pointer
    edges: Edges | None = None
    tensor_map: TensorMap | None = None


def check_alignment(storage: int, view: int, name: str) -> None:
    """Triton relies on the view's alignment, and the emulator aligns the storage, as a GPU does."""
    if storage % _ALIGNMENT and not view % _ALIGNMENT:
        raise RuleError("arguments", f"the storage of `{name}` is not aligned; pass a copy")
