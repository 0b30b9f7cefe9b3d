"""`torch.compile`, for graphs whose tensors are on the emulated GPU.

Autograd cannot trace a backward pass of CUDA tensors without a real GPU. So Dynamo and Inductor see
CPU tensors, Inductor's planner for the CPU writes Triton kernels, and those are built for the GPU.
"""

from collections.abc import Callable, Iterable
from typing import Any
from unittest.mock import patch

import torch

from gputool_core.triton_runs.autotuning import try_configuration
from gputool_core.triton_runs.emulation import TritonEmulation, current
from gputool_core.triton_runs.patches import Patches
from gputool_core.triton_runs.torch_cuda.mode import CudaMode
from gputool_core.triton_runs.torch_cuda.placement import (
    CUDA,
    Place,
    call,
    is_on_gpu,
    mark,
    running_on,
    tensors_in,
)

_NOTE = (
    "torch.compile used Inductor's planner for the CPU, with its Triton backend. On a GPU, it may "
    "fuse, split and tile its kernels differently."
)
_INDUCTOR_SETTINGS = {
    "cpu_backend": "triton",
    "compile_threads": 1,  # Its workers would build for a real GPU.
    "autotune_local_cache": False,  # With a stored choice, no other configuration is checked.
    "cpp.vec_isa_ok": False,  # Finding that out takes a C++ compiler, and seconds.
}


def install(patches: Patches) -> None:
    from torch._dynamo.eval_frame import set_code_exec_strategy
    from torch._dynamo.output_graph import OutputGraph
    from torch._dynamo.types import FrameAction, FrameExecStrategy
    from torch._dynamo.variables import TensorVariable, VariableTracker

    # After a graph break, Dynamo would try to compile every function that these two call.
    never = FrameExecStrategy(FrameAction.SKIP, FrameAction.SKIP)
    for function in (CudaMode.__torch_function__, TritonEmulation.launch):
        set_code_exec_strategy(function.__code__, never)

    def answering(name: str, on_gpu: object) -> Callable[..., Any]:
        real = getattr(TensorVariable, name)

        def answer(variable: Any, tracer: Any) -> Any:
            if variable.device and variable.device.type == "cpu" and _is_gpu(variable, tracer):
                return VariableTracker.build(tracer, on_gpu)
            return real(variable, tracer)

        return answer

    answers = {"method_attr_device": CUDA, "method_attr_is_cuda": True}
    patches.replace(TensorVariable, **{name: answering(name, answers[name]) for name in answers})
    patches.replace(OutputGraph, call_user_compiler=_for_gpu(OutputGraph.call_user_compiler))
    patches.after_import("torch._inductor.runtime.triton_heuristics", _build_for_gpu)
    patches.callback(_forget_graphs)


def _is_gpu(variable: Any, tracer: Any) -> bool:
    """An input is where its tensor is. Any other tensor is where the graph runs."""
    given = variable.proxy.node.meta.get("grapharg")
    return _runs_on_gpu(arg.example for arg in ([given] if given else tracer.output.graphargs))


def _runs_on_gpu(inputs: Iterable[Any]) -> bool:
    tensors = tensors_in(inputs)
    return any(map(is_on_gpu, tensors)) if tensors else current().uses_cuda


def _for_gpu(real_compile: Callable[..., Any]) -> Callable[..., Any]:
    def compile_graph(graph: Any, *args: Any) -> Any:
        if not _runs_on_gpu(arg.example for arg in graph.graphargs):
            return real_compile(graph, *args)
        with (
            torch._inductor.config.patch(_INDUCTOR_SETTINGS),
            torch._functorch.config.patch(force_non_lazy_backward_lowering=True),
            running_on(Place.GPU),
        ):
            compiled = real_compile(graph, *args)

        def run(*inputs: Any) -> Any:
            place = Place.GPU if _runs_on_gpu(inputs) else Place.HOST
            with running_on(place), patch.object(call, "is_compiled", True):
                outputs = compiled(*inputs)
            mark(tensors_in([outputs]), place)
            return outputs

        return run

    return compile_graph


def _build_for_gpu(patches: Patches) -> None:
    import triton
    from torch._inductor.runtime import triton_helpers, triton_heuristics

    def target(*_: object) -> Any:
        current().note(_NOTE)
        return triton.runtime.driver.active.get_current_target()

    class Benchmarker:
        def benchmark(self, fn: Callable[[], object], **_: object) -> float:
            try_configuration(fn)
            return 1.0

    patches.replace(triton_heuristics, GPUTarget=target, benchmarker=Benchmarker())
    patches.replace(triton_helpers, set_driver_to_cpu=lambda: None)


def _forget_graphs() -> None:
    """They hold kernels that were built for the emulated GPU."""
    from torch._inductor.utils import clear_caches

    torch._dynamo.reset()
    clear_caches()
