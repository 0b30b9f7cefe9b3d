"""Stands where Triton's CUDA driver does. The methods and their arguments are Triton's."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, partial
from math import prod
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from triton.backends.compiler import GPUTarget
from triton.backends.driver import expand_signature
from triton.backends.nvidia.driver import make_tensordesc_arg
from triton.runtime import _allocation
from triton.runtime.cache import get_cache_manager

from gputool_core.devices import WARP_SIZE, Device
from gputool_core.emulator import ArrayArgument, TensorMapArgument
from gputool_core.errors import RuleError
from gputool_core.swizzle import MODES
from gputool_core.tensormap import TensorMap
from gputool_core.tensormap.dtypes import DATA_TYPES
from gputool_core.triton_runs.emulation import CompiledKernel, TritonEmulation
from gputool_core.triton_runs.tensors import pointer_to

# Both tables are in the order of cuda.h's enums, which is what Triton passes.
_TMA_TYPES, _SWIZZLES = tuple(DATA_TYPES), tuple(MODES)
_L2_128_BYTES = 2
_FLOATS = {"fp16": np.float16, "bf16": ml_dtypes.bfloat16, "fp32": np.float32, "fp64": np.float64}
# Triton keeps compiled kernels by device number, so ours must differ from those of real GPUs.
_FIRST_DEVICE_NUMBER = 1000
_DEVICE_NUMBERS: dict[Device, int] = {}

_compiled = cache(CompiledKernel)


class EmulatedDriver:
    def __init__(self, emulation: TritonEmulation) -> None:
        self._emulation, self._device = emulation, emulation.device
        self._loading: CompiledKernel | None = None
        self.utils = self

    def get_current_device(self) -> int:
        return _DEVICE_NUMBERS.setdefault(self._device, _FIRST_DEVICE_NUMBER + len(_DEVICE_NUMBERS))

    def get_current_stream(self, _device: object = None) -> int:
        return 0

    def get_current_target(self) -> Any:
        return GPUTarget("cuda", self._device.arch.number, WARP_SIZE)

    def get_device_capability(self, _device: object = None) -> tuple[int, int]:
        return divmod(self._device.arch.number, 10)

    def get_active_torch_device(self) -> Any:
        import torch

        return torch.device("cpu")

    def get_benchmarker(self) -> Callable[..., Any]:
        import triton.testing

        return triton.testing.do_bench  # type: ignore[no-any-return]

    def get_device_properties(self, _device: object = None) -> dict[str, int]:
        return {
            "max_shared_mem": self._device.smem_per_block_optin,
            "max_num_regs": self._device.regs_per_block,
            "multiprocessor_count": self._device.sm_count or 1,
            "warpSize": WARP_SIZE,
        }

    def set_printf_fifo_size(self, _size: int) -> None:
        """The emulator's limit counts calls, not bytes."""

    def launcher_cls(self, source: Any, metadata: Any) -> Callable[..., None]:
        group = get_cache_manager(metadata.hash).get_group(f"{source.name[:150]}.json") or {}
        files = {Path(path).suffix: Path(path) for path in group.values()}
        if ".ptx" not in files or metadata.instrumentation_mode:
            settings = "TRITON_STORE_BINARY_ONLY and TRITON_INSTRUMENTATION_MODE"
            raise RuleError("triton", f"Triton kept no plain PTX of the kernel; unset {settings}")
        known = getattr(source, "constants", {}).items()  # A kernel loaded from IR has none.
        constants = tuple((source.fn.arg_names[path[0]], f"{value}"[:40]) for path, value in known)
        self._loading = _compiled(files[".cubin"], self._device, constants)
        return partial(self._launch, self._loading, source.signature, metadata)

    def load_binary(self, *_: object) -> tuple[None, int, int, int, int]:
        """Follows `launcher_cls`. With no module, Triton loads again for each launch."""
        assert self._loading
        occupancy = self._loading.occupancy
        local_words = (occupancy.kernel.stack or 0) // 4
        return None, 0, occupancy.kernel.registers, local_words, occupancy.max_block_size

    def fill_tma_descriptor_tiled(self, *fields: Any) -> TensorMap:
        return TensorMap(**_map_fields(*fields), box=tuple(fields[4][::-1]))

    def fill_tma_descriptor_im2col(self, *fields: Any) -> TensorMap:
        (pixels, channels), (lower, upper, steps) = fields[4], fields[8:]
        return TensorMap(
            **_map_fields(*fields[:8]),
            pixels=pixels,
            channels=channels,
            lower=tuple(lower[::-1]),
            upper=tuple(upper[::-1]),
            element_strides=tuple(steps[::-1]),
        )

    def _launch(
        self, kernel: CompiledKernel, signature: Mapping[str, Any], metadata: Any, *arguments: Any
    ) -> None:
        programs, (stream, _, _, details, on_enter, on_exit) = arguments[:3], arguments[3:9]
        maps = iter(metadata.tensordesc_meta or ())
        values = [
            part
            for (name, kind), given in zip(signature.items(), arguments[9:], strict=True)
            for part in _parameters(name, [kind], [given], maps)
        ]
        size = prod(programs) * metadata.num_ctas * metadata.global_scratch_size
        allocator = _allocation._allocator.get()
        if size and isinstance(allocator, _allocation.NullAllocator):
            allocator(size, metadata.global_scratch_align, stream)  # Raises, as with a GPU.
        memory = np.zeros(size, np.uint8)
        scratch = ArrayArgument(memory, unwritten=True, name="scratch") if size else None
        if on_enter:
            on_enter(details)
        if all(programs):  # The last two parameters are the kernel's scratch and the profiler's.
            self._emulation.launch(kernel, programs, [*values, scratch, None])
        if on_exit:
            on_exit(details)


def _map_fields(
    address: int,
    swizzle: int,
    element_bytes: int,
    element_type: int,
    _box: Sequence[int],
    shape: Sequence[int],
    strides: Sequence[int],
    fills_nan: int,
) -> dict[str, Any]:
    return {
        "address": address,
        "dtype": _TMA_TYPES[element_type],
        "dims": tuple(shape[::-1]),
        "strides": tuple(element_bytes * stride for stride in strides[-2::-1]),
        "swizzle": _SWIZZLES[swizzle],
        "oob_fill": "nan" if fills_nan else "zero",
        "l2": _L2_128_BYTES,
    }


def _parameters(
    name: str, kinds: Iterable[Any], values: Iterable[Any], maps: Iterator[Any]
) -> Iterator[Any]:
    """The emulator's arguments, from Triton's and their types."""
    for kind, value in zip(kinds, values, strict=True):
        if isinstance(kind, tuple):
            yield from _parameters(name, kind, value, maps)
        elif kind.startswith("tensordesc"):
            tma = next(maps, None)  # Before sm_90, a descriptor is a pointer and some numbers.
            first, *rest = make_tensordesc_arg(value, tma, None)
            base = pointer_to(value.base, name)
            yield TensorMapArgument(first, base) if tma else base
            yield from _parameters(name, expand_signature([kind], tma, "map")[1:], rest, maps)
        elif kind.startswith("*"):
            yield None if value is None else pointer_to(value, name)
        elif kind in _FLOATS:
            with np.errstate(over="ignore"):
                yield _FLOATS[kind](value)
        elif kind != "constexpr":
            yield int(value)
