"""Reaches the kernels that Python code registers for CUDA, as in `Library.impl(op, f, "CUDA")`.

The dispatcher sees only CPU tensors. So each such operator gets a kernel for the matching CPU key,
which passes calls that run on the GPU to the CUDA kernel, and others to the kernel that was there.
"""

import sys
import warnings
from collections.abc import Callable, Iterator
from itertools import takewhile
from typing import Any

import torch
from torch._C import DisableTorchFunction
from torch.library import Library

from gputool_core.triton_runs.emulation import running
from gputool_core.triton_runs.patches import Patches
from gputool_core.triton_runs.torch_cuda.devices import CPU, CUDA, on_cpu
from gputool_core.triton_runs.torch_cuda.mode import mode_entered
from gputool_core.triton_runs.torch_cuda.placement import (
    Place,
    call,
    place_of,
    running_on,
    tensors_in,
)

_CPU_KEYS = {"CUDA": "CPU", "AutogradCUDA": "AutogradCPU"}


Kernel = Callable[..., Any]  # It takes the dispatcher's key set, and then the operator's arguments.

# By registration, which `torch.library` spells `aten/add.Tensor/CUDA`.
_cuda_kernels: dict[str, Kernel] = {}


def install(patches: Patches) -> None:
    real_impl, real_redispatch = Library.impl, torch._ops.OpOverload.redispatch

    def impl(library: Any, op_name: Any, fn: Any, dispatch_key: str = "", **options: Any) -> None:
        real_impl(library, op_name, fn, dispatch_key, **options)
        if not isinstance(op_name, str):
            op_name = op_name.name()
        key = dispatch_key or library.dispatch_key
        registration = f"{library.ns}/{op_name.split('::')[-1]}/{key}"
        if key in _CPU_KEYS:
            takes_keys = options.get("with_keyset")
            _cuda_kernels[registration] = fn if takes_keys else lambda _, /, *a, **k: fn(*a, **k)
        _route(library, registration)  # On the same library, the two are removed together.

    def redispatch(operator: Any, keyset: Any, /, *args: Any, **keywords: Any) -> Any:
        """A CUDA kernel falls back on PyTorch's own in this way, which no mode sees."""
        return real_redispatch(operator, keyset, *args, **on_cpu(keywords))

    patches.replace(Library, impl=impl)
    patches.replace(torch._ops.OpOverload, redispatch=redispatch)
    patches.callback(_cuda_kernels.clear)
    for registration in _programs_registrations():
        library = Library(registration.partition("/")[0], "IMPL")
        patches.callback(library._destroy)
        _route(library, registration)


def _programs_registrations() -> list[str]:
    """From 2.13 on, PyTorch registers some kernels of its own from Python. They need a real GPU."""
    own = getattr(sys.modules.get("torch._native.registry"), "_aten_override_libs", {})
    registrations = torch.library._impls.difference(*(lib._op_impls for lib in own.values()))
    return [key for key in registrations if key.endswith("CUDA")]


def _route(library: Any, registration: str) -> None:
    namespace, name, key = registration.split("/")
    cuda_key = key.replace("CPU", "CUDA")
    registration = f"{namespace}/{name}/{cuda_key}"
    if cuda_key not in _CPU_KEYS or registration not in torch.library._impls:
        return
    operator, cpu_key = f"{namespace}::{name}", _CPU_KEYS[cuda_key]
    cuda_kernel = _cuda_kernels.get(registration) or registered_kernel(operator, cuda_key)
    host_kernel = registered_kernel(operator, cpu_key)

    def kernel(keyset: Any, /, *args: Any, **keywords: Any) -> Any:
        tensors = tensors_in([*args, *keywords.values()])
        has_only_numbers = not tensors and _leading_tensors(operator)  # Those are the host's.
        if has_only_numbers or not (running and runs_on_gpu(tensors)):
            return host_kernel(keyset, *args, **keywords)
        if keywords.get("device") == CPU:
            keywords["device"] = CUDA
        with running_on(Place.GPU), mode_entered():
            return cuda_kernel(keyset, *args, **keywords)

    with warnings.catch_warnings(action="ignore"):  # That a kernel is overridden.
        library.m.impl(name, cpu_key, kernel, True)


def registered_kernel(operator: str, key: str) -> Kernel:
    """The kernel that the dispatcher has now, even if another overrides it later."""
    try:
        found = torch.library.get_kernel(operator, key)
    except RuntimeError:  # It has none, or is not defined yet.
        found = None

    def kernel(keyset: Any, /, *args: Any, **keywords: Any) -> Any:
        if not found:
            raise NotImplementedError(f"Could not run '{operator}': it has no kernel for {key}")
        count = _leading_tensors(operator)
        return found.call_boxed(keyset, *_as_tensors(*args[:count]), *args[count:], **keywords)

    return kernel


def _leading_tensors(operator: str) -> int:
    """How many of its first two parameters are tensors, before any that is not."""
    parameters = torch._library.utils.lookup_op(operator)._schema.arguments[:2]
    return len(list(takewhile(lambda p: p.type == torch._C.TensorType.get(), parameters)))


def _as_tensors(*operands: Any) -> Iterator[Any]:
    """In `x / 2`, the dispatcher gives a Python kernel the number, and does not take it back."""
    for operand in operands:
        if isinstance(operand, int | float | complex):
            with DisableTorchFunction():
                operand = torch.scalar_tensor(operand, dtype=_number_type(operands))
        yield operand


def _number_type(operands: tuple[Any, ...]) -> Any:
    """One that keeps the number's digits if it can, and the type of the result."""
    result = torch.result_type(operands[0], operands[-1])
    has_same_array = any(tensor.dim() and tensor.dtype == result for tensor in tensors_in(operands))
    return torch.float64 if has_same_array and result.is_floating_point else result


def runs_on_gpu(tensors: list[Any]) -> bool:
    places = set(map(place_of, tensors))
    if call.place is None:
        return Place.GPU in places
    return call.place is Place.GPU and (not places or not places <= {Place.HOST, Place.PINNED})
