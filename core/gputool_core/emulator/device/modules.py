"""PTX that is loaded on a device. Its variables are made when first used, and then last."""

import threading
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from gputool_core.emulator.device.address_space import AddressSpace
from gputool_core.emulator.device.allocations import Allocation
from gputool_core.emulator.isa.initializers import initial_bytes
from gputool_core.emulator.isa.linking import LinkedCode
from gputool_core.emulator.machine.addresses import (
    CONSTANT_BASE,
    FUNCTION_BASE,
    SLOT_BITS,
    slot_address,
)
from gputool_core.emulator.machine.wording import variable_name
from gputool_core.errors import RuleError
from gputool_core.names import listed
from gputool_core.ptx.parser import parse_ptx
from gputool_core.ptx.syntax import PtxModule, Variable
from gputool_core.quantities import size_text

Ptx = str | bytes | Sequence[PtxModule]

MOST_MODULES = (FUNCTION_BASE - CONSTANT_BASE) >> 32
_MOST_VARIABLE_BYTES = 1 << 32
_MOST_CONSTANT_BYTES, _MOST_CONSTANTS = 1 << SLOT_BITS - 1, 1 << 32 - SLOT_BITS

_parse = lru_cache(maxsize=16)(parse_ptx)
link = lru_cache(maxsize=64)(LinkedCode)


def modules_in(ptx: Ptx) -> Sequence[PtxModule]:
    modules = _parse(ptx) if isinstance(ptx, str | bytes) else ptx
    if not isinstance(modules, Sequence) or not all(type(item) is PtxModule for item in modules):
        raise RuleError("ptx", f"give the PTX as text or bytes, not as {type(ptx).__name__}")
    return modules


class LoadedModule:
    def __init__(
        self, code: LinkedCode, memory: AddressSpace, number: int, *, lacks_host: bool
    ) -> None:
        self.code, self._memory, self.lacks_host = code, memory, lacks_host
        self.constant_base = CONSTANT_BASE + (number << 32)
        self.function_base = FUNCTION_BASE + (number << 32)
        self.allocations: dict[Variable, Allocation] = {}
        self._constants, self._lock = 0, threading.RLock()

    @property
    def kernels(self) -> list[str]:
        """Their symbols."""
        return [symbol for module in self.code.modules for symbol in module.kernels]

    def variable(self, name: str) -> Allocation:
        """A `__device__` or `__constant__` variable, by its symbol or its C++ name."""
        return self.allocation_of(self.declaration(name))

    def place_variable(self, name: str, allocation: Allocation) -> None:
        """Before its first use, give a variable this memory, as `__managed__` needs."""
        self._initialize(self.declaration(name), allocation)

    def allocation_of(self, variable: Variable) -> Allocation:
        with self._lock:  # The host may ask while a launch does.
            if variable not in self.allocations:
                self._initialize(variable, self._allocate(variable))
            return self.allocations[variable]

    def declaration(self, name: str) -> Variable:
        declared = (item for item in self.code.homes if item.space in (".global", ".const"))
        defined = list(dict.fromkeys(filter(None, map(self.code.variable, declared))))
        matches = [item for item in defined if item.name == name]
        matches = matches or [item for item in defined if variable_name(item.name) == name]
        if not matches:
            names = sorted({variable_name(item.name) for item in defined if item.name[0] != "$"})
            others = f"; it has {listed(names)}" if names else ""
            raise RuleError("symbols", f"the PTX has no variable named {name}{others}")
        if len(matches) > 1:
            symbols = listed([item.name for item in matches])
            raise RuleError("symbols", f"several variables are named {name}; name one of {symbols}")
        return matches[0]

    def _allocate(self, variable: Variable) -> Allocation:
        size = variable.size or len(_initial(self.code, variable)[0])
        is_constant = variable.space == ".const"
        if size > (most := _MOST_CONSTANT_BYTES if is_constant else _MOST_VARIABLE_BYTES):
            raise RuleError("memory", f"{variable.name} is over the limit of {size_text(most)}")
        if not is_constant:
            address = self._memory.new_address(size)
        elif self._constants < _MOST_CONSTANTS:
            address, self._constants = (
                slot_address(self.constant_base, self._constants),
                self._constants + 1,
            )
        else:
            raise RuleError("memory", f"the module uses over {_MOST_CONSTANTS:,} constants")
        data, name = np.zeros(size, np.uint8), variable_name(variable.name)
        allocation = Allocation(
            address,
            data,
            data.ctypes.data,
            size,
            f"`{name}`",
            is_read_only=is_constant,
            is_constant=is_constant,
        )
        allocation.symbol, allocation.changes = name, 0
        allocation.mapping.is_unset = self.lacks_host and is_constant and not variable.initializer
        return self._memory.add(allocation)

    def _initialize(self, variable: Variable, allocation: Allocation) -> None:
        self.allocations[variable] = allocation  # First, as its value may lead back to it.
        data, has_addresses = _initial(self.code, variable)
        if has_addresses:
            home = self.code.home(variable)
            data = initial_bytes(home.source, variable, lambda name: self._address_of(home, name))
        data = data[: allocation.size]
        allocation.view(0, len(data))[:] = np.frombuffer(data, np.uint8)

    def _address_of(self, home: PtxModule, name: str) -> int:
        if function := self.code.function(home, name):
            return self.function_base + self.code.number(function)
        declared = self.code.declared(home, name)
        variable = declared and self.code.variable(declared)
        return self.allocation_of(variable).address if variable else 0


@lru_cache(maxsize=256)
def _initial(code: LinkedCode, variable: Variable) -> tuple[bytes, bool]:
    """A variable's bytes, with 0 for any address, and whether it has one."""
    names: list[str] = []
    data = initial_bytes(code.home(variable).source, variable, lambda name: names.append(name) or 0)  # type: ignore[func-returns-value]
    return data, bool(names)
