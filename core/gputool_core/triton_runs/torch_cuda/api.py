"""`torch.cuda` and `torch.accelerator`, for one GPU. What is not replaced here is refused."""

import os
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from types import SimpleNamespace
from typing import Any, NoReturn

import torch

from gputool_core.devices import MAX_THREADS_PER_BLOCK, WARP_SIZE
from gputool_core.triton_runs.emulation import current, running
from gputool_core.triton_runs.patches import Patches
from gputool_core.triton_runs.torch_cuda import generators, streams
from gputool_core.triton_runs.torch_cuda.devices import as_device, check_gpu
from gputool_core.triton_runs.torch_cuda.memory import device_address
from gputool_core.triton_runs.torch_cuda.placement import (
    is_gpu_storage,
    usage,
)

_TOOLKIT = "12.9"  # That of the ptxas which gputool depends on.
# gputool knows no GPU's cache. Libraries size their tiles by it, so it is an H100's and not 0.
_L2_BYTES = 50 << 20


def get_device_properties(device: Any = None) -> SimpleNamespace:
    check_gpu(device)
    gpu = current().device
    major, minor = divmod(gpu.arch.number, 10)
    return SimpleNamespace(
        name=f"NVIDIA {gpu.name}",
        major=major,
        minor=minor,
        multi_processor_count=gpu.sm_count,
        warp_size=WARP_SIZE,
        max_threads_per_block=MAX_THREADS_PER_BLOCK,
        max_threads_per_multi_processor=gpu.max_warps_per_sm * WARP_SIZE,
        regs_per_multiprocessor=gpu.regs_per_sm,
        shared_memory_per_block=gpu.smem_per_block,
        shared_memory_per_block_optin=gpu.smem_per_block_optin,
        shared_memory_per_multiprocessor=gpu.smem_per_sm,
        total_memory=_total_memory(),
        L2_cache_size=_L2_BYTES,
        gcnArchName=f"NVIDIA {gpu.name}",
        uuid="00000000-0000-0000-0000-000000000000",
        **dict.fromkeys(("is_integrated", "is_multi_gpu_board"), 0),
        **dict.fromkeys(("clock_rate", "memory_clock_rate", "memory_bus_width"), 0),  # Not known.
    )


def _total_memory() -> int:
    """The emulated GPU's memory is this machine's."""
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def _memory_allocated(device: Any = None) -> int:
    check_gpu(device)
    return usage.allocated


def _peak_memory(device: Any = None) -> int:
    check_gpu(device)
    return usage.peak


def _memory_stats(device: Any = None) -> dict[str, int]:
    figures = {"current": _memory_allocated(device), "peak": _peak_memory(device)}
    kinds = ("allocated", "active", "reserved")
    return {f"{kind}_bytes.all.{when}": size for kind in kinds for when, size in figures.items()}


def _storage_address(storage: Any) -> int:
    """It agrees with a tensor's `data_ptr()`, which is the device's only where the mode is on."""
    address: int = torch._C.StorageBase.data_ptr(storage)
    is_seen = torch._C._is_torch_function_mode_enabled() and is_gpu_storage(storage)
    return device_address(storage, address) if is_seen else address


def _select(device: Any) -> int:
    """Make it the current GPU, and return the one that was."""
    check_gpu(device)
    return 0


def _on_stream(stream: streams.Stream | None) -> AbstractContextManager[object]:
    return stream or nullcontext()


def _nothing(*_: object, **__: object) -> None:
    pass


def _refuse_caller() -> NoReturn:
    """Stands where `_lazy_init` does, which torch calls before it needs a real GPU."""
    frame, name = sys._getframe(1), "this use of `cuda`"
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("torch.cuda"):
        frame, name = frame.f_back, f"{frame.f_globals['__name__']}.{frame.f_code.co_qualname}"
    current().refuse(name)


def _refusal(what: str) -> Callable[..., NoReturn]:
    return lambda *_, **__: current().refuse(what)


def install(patches: Patches) -> None:
    # A program may keep these two after the emulation has ended.
    presence = {"is_available": lambda: bool(running), "device_count": lambda: int(bool(running))}
    stream_functions = {
        "current_stream": streams.current_stream,
        "set_stream": streams.set_stream,
        "synchronize": streams.synchronize,
    }
    memory = {
        "empty_cache": _nothing,
        "memory_stats": _memory_stats,
        "memory_allocated": _memory_allocated,
        "memory_reserved": _memory_allocated,
        "max_memory_allocated": _peak_memory,
        "max_memory_reserved": _peak_memory,
        "reset_peak_memory_stats": lambda device=None: usage.reset_peak(),
    }
    seeding = {
        "_lazy_call": lambda seed_generators, **_: seed_generators(),
        "current_device": lambda: 0,
        "device_count": presence["device_count"],
    }
    patches.replace(torch.accelerator, **memory)
    patches.replace(
        torch._C,
        _accelerator_getAccelerator=lambda: as_device("cuda"),
        _accelerator_getDeviceIndex=lambda: 0,
        _accelerator_setDeviceIndex=check_gpu,
        _accelerator_exchangeDevice=_select,
        _accelerator_maybeExchangeDevice=_select,
        _accelerator_getStream=streams.current_stream,
        _accelerator_setStream=streams.set_stream,
        _accelerator_synchronizeDevice=streams.synchronize,
    )
    patches.replace(torch.cuda, **presence | seeding, **stream_functions, **memory)
    patches.replace(torch.cuda.memory, **memory)
    patches.replace(torch.cuda.random, **seeding, _lazy_init=_nothing)
    patches.replace(
        torch.cuda,
        _lazy_init=_refuse_caller,
        init=_nothing,
        ipc_collect=_nothing,
        _sleep=_nothing,
        is_initialized=lambda: bool(running) and current().uses_cuda,
        set_device=check_gpu,
        _exchange_device=_select,
        _maybe_exchange_device=partial(_select),  # Dynamo needs the two to be different objects.
        get_device_properties=get_device_properties,
        get_arch_list=lambda: [str(current().device.arch)],
        is_bf16_supported=lambda including_emulation=True: (
            including_emulation or current().device.arch.major >= 8
        ),
        mem_get_info=lambda device=None: (
            _total_memory() - _memory_allocated(device),
            _total_memory(),
        ),
        default_generators=(generators.default_generator,),
        Stream=streams.Stream,
        ExternalStream=lambda handle, device=None: streams.Stream(device, stream_id=handle),
        Event=streams.Event,
        stream=_on_stream,
        default_stream=streams.default_stream,
        is_current_stream_capturing=lambda: False,
    )
    patches.replace(torch.cuda.CUDAGraph, __new__=_refusal("a CUDA graph"))
    patches.replace(torch.cuda.streams, Stream=streams.Stream, Event=streams.Event)
    patches.replace(torch.cuda.profiler, start=_nothing, stop=_nothing)
    patches.replace(torch.backends.cudnn.m, is_acceptable=lambda _tensor: False)
    patches.replace(torch.cuda.nvtx, range_push=_nothing, range_pop=_nothing, mark=_nothing)
    patches.replace(
        torch._C, _cuda_getCurrentRawStream=lambda _: streams.current_stream().stream_id
    )
    patches.replace(torch.version, cuda=torch.version.cuda or _TOOLKIT)
    patches.replace(torch, Generator=generators.Generator)
    patches.replace(torch, Stream=streams.AnyStream, Event=streams.AnyEvent)
    patches.replace(torch._subclasses.fake_tensor, init_gpu_context=_nothing)
    patches.replace(torch.UntypedStorage, data_ptr=_storage_address)
