"""Finds an instruction's definition. A family's module is imported when a kernel first needs it."""

from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any

from gputool_core.ptx.types import find_type

Definition = Callable[[Any], None]

# Every kernel gets these.
_COMMON = (
    "bits",
    "comparisons",
    "control",
    "conversions",
    "floats",
    "integers",
    "moves",
    "loads_and_stores",
    "functions",
)
# The others, by how the mnemonics of their instructions start.
_FAMILIES = {
    "async_copies": ("cp.async",),
    "atomics": ("atom", "red."),
    "barriers": ("bar", "setmaxnreg"),
    "bulk_copies": ("cp.async.bulk", "cp.reduce", "st.async", "red.async"),
    "fences": ("fence", "membar"),
    "launch_control": ("clusterlaunchcontrol",),
    "matrix_moves": ("ldmatrix", "stmatrix", "movmatrix", "wmma"),
    "mbarriers": ("mbarrier", "cp.async.mbarrier"),
    "mma": ("mma", "wmma"),
    "tcgen05_memory": ("tcgen05",),
    "tcgen05_mma": ("tcgen05.mma",),
    "tcgen05_tasks": ("tcgen05.c",),
    "tensor_copies": ("cp.async.bulk.tensor", "cp.reduce.async.bulk.tensor"),
    "tensor_maps": ("tensormap",),
    "range_stores": ("st.bulk", "discard"),
    "surfaces": ("suld", "sust"),
    "texture_objects": ("txq", "suq"),
    "textures": ("tex", "tld4"),
    "video": ("v",),
    "warp_collectives": ("shfl", "vote", "match", "redux", "elect", "activemask", "bar.warp"),
    "wgmma": ("wgmma",),
}
_DEFINITIONS: dict[tuple[str, bool], Any] = {}


def instruction(*names: str, floats: bool = False) -> Callable[[Definition], Definition]:
    """Define the instructions whose mnemonics start with these names, such as `cp.async`.

    With `floats`, the definition serves only those that have a floating-point type.
    """

    def register(definition: Definition) -> Definition:
        _DEFINITIONS.update(((name, floats), definition) for name in names)
        return definition

    return register


@cache
def find_definition(opcode: str, modifiers: tuple[str, ...]) -> tuple[Definition | None, int]:
    """The definition with the longest name, and how many modifiers that name has."""
    mnemonic = ".".join((opcode, *modifiers))
    wanted = (family for family, starts in _FAMILIES.items() if mnemonic.startswith(starts))
    for family in (*_COMMON, *wanted):
        import_module(f"{__package__}.{family}")
    has_float = any(found.kind == "f" for found in map(find_type, modifiers) if found)
    for length in range(min(len(modifiers), 4), -1, -1):
        name = ".".join((opcode, *modifiers[:length]))
        if definition := _DEFINITIONS.get((name, has_float)) or _DEFINITIONS.get((name, False)):
            return definition, length
    return None, 0
