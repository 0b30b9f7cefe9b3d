"""Loads device code, and finds the kernels and variables that a program names."""

import re

from gputool_core.cuda_runs.blocks import MemoryKind
from gputool_core.cuda_runs.calls import FINDERS, Call
from gputool_core.cuda_runs.device_code import device_code, read_image
from gputool_core.cuda_runs.errors import Code, CudaError
from gputool_core.cuda_runs.kernels import Kernel, Module
from gputool_core.emulator import Allocation
from gputool_core.emulator.machine.wording import variable_name
from gputool_core.errors import option
from gputool_core.names import short_name
from gputool_core.ptx.syntax import PtxModule

_SWAP = re.compile(r"\batom(\.[\w:]+)*\.(cas|exch)\.")


def load_module(call: Call, files: tuple[bytes, ...]) -> Module:
    process = call.process
    code = device_code(files, process.session.gpu)
    if process.session.wants_coverage:
        process.session.add_compiled_lines(code.source_lines())
    return process.handles.add(Module(code, process.device.load(code.modules)))


def registered_module(call: Call, fatbin: int) -> Module:
    """As NVIDIA's runtime does, this loads a file's code only when it is first needed."""
    process = call.process
    if fatbin not in process.modules:
        module = process.modules[fatbin] = load_module(call, read_image(call.host, fatbin))
        for symbol, (size, pointer) in process.registrations.managed.get(fatbin, {}).items():
            call.set_word(pointer, place_managed(call, module, symbol, size).address)
    return process.modules[fatbin]


def place_managed(call: Call, module: Module, symbol: str, size: int) -> Allocation:
    if not module.code.modules:
        raise module.code.without_ptx(symbol)
    name = f"`{variable_name(symbol)}`"
    block = call.process.blocks.allocate_shared(size, MemoryKind.MANAGED, name, call.thread.channel)
    block.owner, block.allocation.name = module, name
    module.loaded.place_variable(symbol, block.allocation)
    return block.allocation


def kernel_of(call: Call, module: Module, symbol: str) -> Kernel:
    if symbol not in module.kernels:
        code, process = module.code, call.process
        if not (home := code.home(symbol)):
            if code.modules and not code.has_machine_code(symbol):
                raise CudaError(
                    Code.SymbolNotFound, f"the module has no kernel {short_name(symbol)}"
                )
            raise code.without_ptx(symbol)
        if note := code.check_target(symbol, home):
            process.session.add_note(note)
        if not process.session.seed and _takes_locks(home, symbol):
            advice = f"with another {option('seed')}, other threads may win"
            process.session.add_note(f"A kernel uses atomicCAS or atomicExch; {advice}.")
        kernel = Kernel(module, home, symbol, process.session.gpu)
        module.kernels[symbol] = process.handles.add(kernel)
    return module.kernels[symbol]


def _takes_locks(home: PtxModule, symbol: str) -> bool:
    return bool(_SWAP.search(home.source.text, *(home.kernels[symbol].body_span or (0, 0))))


def find_kernel(call: Call, pointer: int) -> Kernel:
    """By a handle, or by the address of the host function that launches it."""
    process = call.process
    if kernel := process.kernels.get(pointer):
        return kernel
    if pointer not in process.registrations.kernels:
        return process.handles.get(pointer, Kernel)
    fatbin, symbol = process.registrations.kernels[pointer]
    call.leave_out_launcher(symbol)
    module = registered_module(call, fatbin)
    if not module.code.home(symbol):
        raise module.code.without_ptx(symbol)
    kernel = process.kernels[pointer] = kernel_of(call, module, symbol)
    return kernel


def find_variable(call: Call, pointer: int) -> Allocation:
    """By the address of the host's variable of the same name."""
    process = call.process
    if pointer in process.registrations.variables:
        fatbin, symbol = process.registrations.variables[pointer]
        module = registered_module(call, fatbin)
        return module.loaded.allocation_of(module.declaration(symbol, Code.InvalidSymbol))
    block = process.blocks.around(pointer)
    if block and isinstance(block.owner, Module) and block.allocation.address == pointer:
        return block.allocation
    fix = "pass the variable itself, and not its address or its name in quotes"
    raise CudaError(Code.InvalidSymbol, "the symbol is no __device__ or __constant__ variable", fix)


FINDERS[Kernel] = find_kernel
