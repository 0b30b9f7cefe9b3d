"""Gives a module's variables the values that `run_kernel`'s caller has named."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gputool_core.emulator.arguments import ArrayArgument, Arrays, label
from gputool_core.emulator.device.device import EmulatedDevice
from gputool_core.emulator.device.modules import LoadedModule
from gputool_core.emulator.device.parameters import packed, parameter_bytes, wrong


def set_symbols(
    device: EmulatedDevice, module: LoadedModule, symbols: Mapping[str, Any], arrays: Arrays
) -> None:
    for symbol, value in symbols.items():
        variable, name = module.declaration(symbol), label(symbol)
        array = value.array if isinstance(value, ArrayArgument) else value
        is_pointer = variable.size == 8 and not variable.shape and variable.type.kind != "f"
        if isinstance(array, np.ndarray) and not (is_pointer and array.nbytes != 8):
            data = array.tobytes()
        elif isinstance(value, int | float | np.number):
            if variable.shape:
                raise wrong(name, "is a number, and the variable is an array or a struct")
            data = parameter_bytes(variable, value, name)
        else:
            items = tuple(value) if isinstance(value, list) and not is_pointer else value
            data = packed(arrays.on_device(items, name), name).data
        allocation = module.allocation_of(variable)
        if len(data) > allocation.size:
            raise wrong(name, f"has {len(data):,} bytes, and the variable has {allocation.size:,}")
        device.write(allocation, data)
