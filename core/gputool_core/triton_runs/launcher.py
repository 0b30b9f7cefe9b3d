"""Packs a launch's arguments as Triton's own launcher does (`backends/nvidia/driver.c`)."""

import ctypes
import inspect
import operator
import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence
from math import prod
from typing import Any

import numpy as np
from triton.backends.nvidia import driver as nvidia
from triton.runtime import _allocation

from gputool_core.triton_runs import autotuning
from gputool_core.triton_runs.emulation import current
from gputool_core.triton_runs.kernels import CompiledKernel
from gputool_core.triton_runs.launches import Request, launch
from gputool_core.triton_runs.pointers import TensorPointer
from gputool_core.triton_runs.tensors import NumpyTensor, pointer_to

# Triton 3.6 generates a launcher for each kernel, which reads arguments with `PyArg_ParseTuple`.
_IS_GENERATED = hasattr(nvidia, "make_launcher")
# Triton 3.8 added a third, which NVIDIA's backend does not read.
_DESCRIPTOR_PADDING = [None] * (len(inspect.signature(nvidia.make_tensordesc_arg).parameters) - 2)

Kind = str | tuple["Kind", ...]  # Such as `*fp32`, `i64` or `constexpr`.


class Launcher:
    """Stands where Triton's `CudaLauncher` does."""

    def __init__(self, kernel: CompiledKernel, signature: Mapping[str, Kind], metadata: Any):
        self._kernel, self._signature, self._metadata = kernel, signature, metadata

    def __call__(self, *arguments: Any) -> None:
        programs, metadata = list(map(operator.index, arguments[:3])), self._metadata
        stream, _function, _packed_metadata, details, on_enter, on_exit = arguments[3:9]
        scratch = self._allocate_scratch(prod(programs), stream)
        if on_enter is not None:
            on_enter(details)
        parameters = pack(self._signature, arguments[9:], metadata.tensordesc_meta or ())
        if prod(programs) > 0 and (trial := autotuning.trial.get()) is not autotuning.Trial.DRY:
            request = Request(
                self._kernel,
                programs,
                [*parameters, pointer_to(scratch, "scratch"), None],  # The profiler has no scratch.
                stream or 0,
                is_cooperative=metadata.launch_cooperative_grid,
                is_dependent=metadata.launch_pdl,
                is_autotuning=trial is not None,
            )
            launch(current(), request)
        if on_exit is not None:
            on_exit(details)

    def _allocate_scratch(self, programs: int, stream: int) -> Any:
        size = programs * self._metadata.num_ctas * self._metadata.global_scratch_size
        if size <= 0:
            return None
        allocator = _allocation._allocator.get()
        if current().uses_cuda or isinstance(allocator, _allocation.NullAllocator):
            return allocator(size, self._metadata.global_scratch_align, stream)
        return NumpyTensor(np.zeros(size, np.uint8))  # Such a program has no GPU memory to give.


def pack(signature: Mapping[str, Kind], given: Sequence[Any], maps: Iterable[Any]) -> list[Any]:
    """The emulator's arguments, from Triton's. `maps` describes each tensor map, from sm_90 on."""
    kinds = list(signature.values())
    is_short = any(kind != "constexpr" for kind in kinds[len(given) :])
    if is_short or (_IS_GENERATED and len(given) != len(kinds)):
        raise TypeError(f"the kernel takes {len(kinds)} arguments, not {len(given)}")
    maps = iter(maps)
    named = zip(signature.items(), given, strict=False)
    return [part for (name, kind), value in named for part in _parameters(name, kind, value, maps)]


def _parameters(name: str, kind: Kind, value: Any, maps: Iterator[Any]) -> Iterator[Any]:
    if isinstance(kind, tuple):
        for inner, item in zip(kind, value, strict=True):
            yield from _parameters(name, inner, item, maps)
    elif kind.startswith("tensordesc"):
        yield from _descriptor(name, value, next(maps, None))
    elif kind.startswith("*"):
        yield pointer_to(value, name)
    elif kind != "constexpr":
        yield pack_scalar(kind, value)


def _descriptor(name: str, descriptor: Any, tensor_map: Any) -> Iterator[Any]:
    """Before sm_90, a pointer with its shape, strides and flags takes the tensor map's place."""
    first, *numbers = nvidia.make_tensordesc_arg(descriptor, tensor_map, *_DESCRIPTOR_PADDING)
    base, rank = pointer_to(descriptor.base, name), len(descriptor.shape)
    kinds = ["i32"] * rank + ["i64"] * rank
    if not isinstance(base, TensorPointer):
        raise ValueError(f"the tensor of the descriptor `{name}` is empty")
    yield base._replace(edges=None, tensor_map=first if tensor_map else None)
    if not tensor_map:
        kinds = ["i64"] * 2 * rank + ["i1"] * (len(numbers) - 4 * rank) + kinds
    yield from map(pack_scalar, kinds, numbers)


def pack_scalar(kind: str, value: Any) -> bytes:
    """Raises TypeError or OverflowError where Triton's launcher does."""
    if kind[0] in "iu":
        return _pack_integer(operator.index(value), int(kind[1:]), is_signed=kind[0] == "i")
    double = ctypes.c_double(value).value
    if kind == "fp16":
        return struct.pack("<e", double)
    single = bytes(ctypes.c_float(double))  # A C cast, which overflows to infinity.
    return {"bf16": single[2:], "fp64": struct.pack("<d", double)}.get(kind, single)


def _pack_integer(value: int, bits: int, *, is_signed: bool) -> bytes:
    """What fits the C type that it is read as is then cut to the parameter's width."""
    size = max(bits // 8, 1)
    if not _IS_GENERATED:
        fits = value in (range(-(2**63), 2**63) if is_signed else range(2**64))
    elif size == 1:
        fits = not is_signed or value in range(256)  # The format `b` is an unsigned char.
    else:
        fits = not is_signed or value in range(-(2 ** (bits - 1)), 2 ** (bits - 1))
    if not fits:
        raise OverflowError(f"{value} does not fit an argument of type {'ui'[is_signed]}{bits}")
    return (value % (1 << 8 * size)).to_bytes(size, "little")
