"""`torch.compile`, for graphs whose tensors are on the emulated GPU.

Autograd cannot trace a backward pass of CUDA tensors without a real GPU. So Dynamo and Inductor see
CPU tensors, Inductor's planner for the CPU writes Triton kernels, and those are built for the GPU.
"""

from collections.abc import Callable, Iterable
from typing import Any
from unittest.mock import patch

import torch

from gputool_core.triton_runs.autotuning import try_configuration
from gputool_core.triton_runs.emulation import current
from gputool_core.triton_runs.launches import launch
from gputool_core.triton_runs.patches import Patches
from gputool_core.triton_runs.torch_cuda.devices import CUDA, on_cpu
from gputool_core.triton_runs.torch_cuda.mode import CudaMode
from gputool_core.triton_runs.torch_cuda.placement import (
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
    "max_autotune_gemm_backends": "ATEN",  # Its templates for the CPU are in C++.
    "cpp.vec_isa_ok": False,  # Finding that out takes a C++ compiler, and seconds.
}


def install(patches: Patches) -> None:
    from torch._dynamo.device_interface import CpuInterface
    from torch._dynamo.eval_frame import set_code_exec_strategy
    from torch._dynamo.output_graph import OutputGraph, SubgraphTracer
    from torch._dynamo.types import FrameAction, FrameExecStrategy
    from torch._dynamo.variables import TensorVariable, VariableTracker

    # After a graph break, Dynamo would try to compile every function that these two call.
    never = FrameExecStrategy(FrameAction.SKIP, FrameAction.SKIP)
    for function in (CudaMode.__torch_function__, launch):
        set_code_exec_strategy(function.__code__, never)

    def answering(name: str, on_gpu: object) -> Callable[..., Any]:
        real = getattr(TensorVariable, name)

        def answer(variable: Any, tracer: Any) -> Any:
            if variable.device and variable.device.type == "cpu" and _is_gpu(variable, tracer):
                return VariableTracker.build(tracer, on_gpu)
            return real(variable, tracer)

        return answer

    real_create = SubgraphTracer.create_proxy

    def create(
        tracer: Any, kind: str, target: Any, args: Any, kwargs: Any, *a: Any, **k: Any
    ) -> Any:
        return real_create(tracer, kind, target, args, on_cpu(kwargs), *a, **k)

    patches.replace(SubgraphTracer, create_proxy=create)
    answers = {"method_attr_device": CUDA, "method_attr_is_cuda": True}
    patches.replace(TensorVariable, **{name: answering(name, answers[name]) for name in answers})
    patches.replace(OutputGraph, call_user_compiler=_for_gpu(OutputGraph.call_user_compiler))
    patches.replace(
        CpuInterface, raise_if_triton_unavailable=staticmethod(lambda device=None: None)
    )
    patches.after_import("torch._inductor.runtime.triton_heuristics", _build_for_gpu)
    patches.after_import("torch._inductor.fx_passes.joint_graph", _trace_patterns_on_cpu)
    patches.callback(_forget_graphs)


def _is_gpu(variable: Any, tracer: Any) -> bool:
    """An input is where its tensor is. Any other tensor is where the graph runs."""
    node = variable.proxy.node
    nodes = [node] if "grapharg" in node.meta else tracer.output.root_tracer.graph.nodes
    return _runs_on_gpu(node.meta["grapharg"].example for node in nodes if "grapharg" in node.meta)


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


def _emulated_target(*_: object) -> Any:
    import triton

    current().note(_NOTE)
    return triton.runtime.driver.active.get_current_target()


def _trace_patterns_on_cpu(patches: Patches) -> None:
    """Inductor traces its patterns with fake CUDA tensors if there seems to be a GPU."""
    from torch._inductor.fx_passes import joint_graph

    no_gpu = patch.object(torch.cuda, "is_available", lambda: False)
    patches.replace(joint_graph, lazy_init=no_gpu(joint_graph.lazy_init))


def _build_for_gpu(patches: Patches) -> None:
    from torch._inductor.runtime import triton_compat, triton_helpers, triton_heuristics

    class Benchmarker:
        def benchmark(self, fn: Callable[[], object], **_: object) -> float:
            try_configuration(fn)
            return 1.0

    patches.replace(triton_heuristics, GPUTarget=_emulated_target, benchmarker=Benchmarker())
    patches.replace(triton_compat, GPUTarget=_emulated_target)
    patches.replace(triton_helpers, set_driver_to_cpu=lambda: None)


def _forget_graphs() -> None:
    """They hold kernels that were built for the emulated GPU."""
    from torch._inductor.utils import clear_caches

    torch._dynamo.reset()
    clear_caches()
