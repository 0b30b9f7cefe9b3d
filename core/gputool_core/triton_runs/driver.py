"""Stands where Triton's CUDA driver does. The methods and their arguments are Triton's."""

import sys
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import triton
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia.driver import CudaDriver
from triton.compiler import compiler
from triton.runtime.cache import get_cache_manager

from gputool_core.devices import WARP_SIZE, Device
from gputool_core.swizzle import MODES
from gputool_core.tensormap import TensorMap
from gputool_core.tensormap.dtypes import DATA_TYPES
from gputool_core.triton_runs.autotuning import untimed
from gputool_core.triton_runs.emulation import current
from gputool_core.triton_runs.kernels import CompiledKernel, read_kernel
from gputool_core.triton_runs.launcher import Launcher
from gputool_core.triton_runs.patches import Patches

# Both tables are in the order of cuda.h's enums, which is what Triton passes.
_TMA_TYPES, _SWIZZLES = tuple(DATA_TYPES), tuple(MODES)
_L2_128_BYTES = 2

_kernels: dict[tuple[str, Device], CompiledKernel] = {}  # By Triton's hash.


def replace_driver(patches: Patches) -> None:
    driver = EmulatedDriver()
    patches.replace(triton.runtime.driver, _active=driver, _default=driver)
    # Triton keeps both of these by device number, which is 0 for every GPU that is emulated.
    patches.replace(compiler, max_shared_mem=compiler.max_shared_mem.__wrapped__)
    patches.replace(triton.JITFunction, device_caches=property(_device_caches, _set_device_caches))


def _device_caches(function: Any) -> Any:
    caches = vars(function).setdefault("_caches_by_emulated_gpu", {})
    return caches.setdefault(current().device, defaultdict(function.create_binder))


def _set_device_caches(function: Any, caches: Any) -> None:
    vars(function).update(device_caches=caches, _caches_by_emulated_gpu={})


class EmulatedDriver(CudaDriver):  # type: ignore[misc]
    def __init__(self) -> None:
        self.utils = self
        self._loading = threading.local()

    def get_current_device(self) -> int:
        return 0

    def set_current_device(self, device: int) -> None:
        if device != 0:
            raise RuntimeError(f"invalid device ordinal {device}: one GPU is emulated")

    def get_current_stream(self, _device: object = None) -> int:
        torch = sys.modules.get("torch")
        return torch.cuda.current_stream().cuda_stream if torch else 0

    def get_current_target(self) -> Any:
        return GPUTarget("cuda", current().device.arch.number, WARP_SIZE)

    def get_device_capability(self, _device: object = None) -> tuple[int, int]:
        return divmod(current().device.arch.number, 10)

    def get_benchmarker(self) -> Callable[..., Any]:
        return untimed

    def get_device_properties(self, _device: object = None) -> dict[str, int]:
        device = current().device
        return {
            "max_shared_mem": device.smem_per_block_optin,
            "max_num_regs": device.regs_per_block,
            "multiprocessor_count": device.sm_count or 1,
            "warpSize": WARP_SIZE,
            **dict.fromkeys(("sm_clock_rate", "mem_clock_rate", "mem_bus_width"), 0),  # Not known.
        }

    def set_printf_fifo_size(self, _size: int) -> None:
        """The emulator's limit counts calls, not bytes."""

    def launcher_cls(self, source: Any, metadata: Any) -> Launcher:
        key = metadata.hash, current().device
        if key not in _kernels:
            _kernels[key] = _read_kernel(source, metadata)
        self._loading.kernel = _kernels[key]
        return Launcher(_kernels[key], source.signature, metadata)

    def load_binary(self, *_: object) -> tuple[None, int, int, int, int]:
        """Follows `launcher_cls`. With no module, Triton loads again for each launch."""
        occupancy = self._loading.kernel.occupancy
        local_words = (occupancy.kernel.stack or 0) // 4
        return None, 0, occupancy.kernel.registers, local_words, occupancy.max_block_size

    def fill_tma_descriptor_tiled(self, *fields: Any) -> TensorMap:
        return TensorMap(**_map_fields(*fields), box=tuple(fields[4][::-1]))

    fill_tma_descriptor = fill_tma_descriptor_tiled  # Its name in Triton 3.6.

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


def _read_kernel(source: Any, metadata: Any) -> CompiledKernel:
    group = get_cache_manager(metadata.hash).get_group(f"{source.name[:150]}.json") or {}
    files = {Path(path).suffix: Path(path) for path in group.values()}
    if ".ptx" not in files or metadata.instrumentation_mode:
        settings = "TRITON_STORE_BINARY_ONLY and TRITON_INSTRUMENTATION_MODE"
        current().refuse("a kernel of which Triton kept no plain PTX", f"unset {settings}")
    known = getattr(source, "constants", {}).items()  # A kernel loaded from IR has none.
    constants = {source.fn.arg_names[path[0]]: f"{value}"[:40] for path, value in known}
    return read_kernel(files[".cubin"], current().device, constants)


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
