"""Compares arrays with what the kernel's code does with its parameters, and suggests arguments."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gputool_core.dtypes import ELEMENT_TYPES, element_type_name
from gputool_core.errors import RuleError
from gputool_core.ptx.callgraph import CallGraph
from gputool_core.ptx.pointers import PointerUse, Slot, pointer_uses
from gputool_core.ptx.syntax import Function, PtxModule, Variable
from gputool_core.quantities import either
from gputool_core.run_check.argument_text import ReadArgument

_MAP_BYTES = 128
_FLOATS = ("f16", "bf16", "f32", "f64")


def uses_of(module: PtxModule, kernel: Function) -> dict[Slot, PointerUse]:
    return pointer_uses(kernel, CallGraph(module).body(kernel))


def check_types(arguments: Sequence[ReadArgument], uses: Mapping[Slot, PointerUse]) -> None:
    """Raise RuleError for an array of which the kernel can only make other floats than it holds."""
    for index, argument in enumerate(arguments):
        for number, array in enumerate(argument.arrays):
            use = None if array.offset is None else uses.get(Slot(index, array.offset))
            if use and (wanted := _mismatch(array.data.dtype, use)):
                name = f"{index}.{number}" if number else f"{index}"
                raise RuleError(
                    "arguments",
                    f"argument {name} holds {array.data.dtype}, and the kernel uses it as "
                    f"{either(wanted)}; give {wanted[0]} values, as {wanted[0]}:{array.data.size}"
                    "=FILE.npy makes of a file. If these bits are meant, give them as u8",
                )


def _mismatch(dtype: np.dtype[Any], use: PointerUse) -> list[str]:
    """The types that the kernel wants, if none of its accesses can be to this one."""
    element = np.finfo(dtype).dtype if dtype.kind == "c" else dtype
    name = element_type_name(element.name)
    # NumPy makes 64-bit integers unasked. Narrower ones are a usual way to hold a float's bits.
    if name not in (*_FLOATS, "s64") or use.escapes:
        return []
    # Narrow types are moved as wider floats on purpose, but a double is not moved in halves.
    wanted = (use.computed | (use.copied if element.itemsize == 8 else set())) & set(_FLOATS)
    may_fit = name in wanted or any(size % element.itemsize == 0 for size in use.untyped_bytes)
    return [] if may_fit else sorted(wanted)


def example_arguments(parameters: Sequence[Variable], uses: Mapping[Slot, PointerUse]) -> list[str]:
    """A value of the right kind for each parameter."""

    def example(index: int, parameter: Variable) -> str:
        if parameter.shape:
            size = parameter.size or 0
            return "map.json@f16:64x64" if size == _MAP_BYTES else f"{{u8[{size}]=0}}"
        if use := uses.get(Slot(index, 0)):
            known = sorted((use.computed or use.copied) & ELEMENT_TYPES.keys())
            is_integer = not known and use.untyped_bytes and not use.escapes
            return f"{known[0] if known else 's32' if is_integer else 'f32'}:1024=random"
        return "1.0" if parameter.type.kind == "f" else "1"

    return [example(index, parameter) for index, parameter in enumerate(parameters)]
