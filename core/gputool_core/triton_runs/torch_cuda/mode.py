"""The `TorchFunctionMode` through which every call of torch passes, in every thread."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import wraps
from typing import Any

import torch
from torch._C import _disabled_torch_function_impl
from torch.overrides import TorchFunctionMode, _get_current_function_mode_stack

from gputool_core.triton_runs.emulation import running
from gputool_core.triton_runs.patches import Patches
from gputool_core.triton_runs.torch_cuda import autocast, functions
from gputool_core.triton_runs.torch_cuda.devices import CPU


class CudaMode(TorchFunctionMode):  # type: ignore[misc]
    def __torch_function__(
        self, function: Any, types: Any, args: tuple[Any, ...] = (), keywords: Any = None
    ) -> Any:
        if torch.compiler.is_dynamo_compiling():
            return _traced(function, args, keywords or {})
        if not running:  # A thread has outlived the emulation.
            return function(*args, **keywords or {})
        if subclasses := list(filter(_has_own_handler, types)):
            # They go first and with the mode on, as they may ask for a device or launch a kernel.
            with self:
                for kind in subclasses:
                    result = kind.__torch_function__(function, types, args, keywords or {})
                    if result is not NotImplemented:
                        return result
        return functions.handler_of(function)(functions.Call(self, function, args, keywords or {}))


def _has_own_handler(kind: Any) -> bool:
    is_plain = kind is torch.Tensor or kind.__torch_function__ is _disabled_torch_function_impl
    return not is_plain and torch._C._is_torch_function_enabled()


def _traced(function: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """What Dynamo traces in the mode's place. A copy to or from the GPU ends the graph."""
    name = getattr(function, "__name__", "")
    if name in ("cpu", "cuda"):
        target = name
    elif name == "to":
        target = args[1] if len(args) > 1 else keywords.get("device")
    else:
        return function(*args, **keywords)
    if isinstance(target, str | torch.device):
        if args[0].is_cuda != str(target).startswith("cuda"):
            torch._dynamo.graph_break()
        if name != "to":
            return args[0]
        if len(args) > 1:
            return function(args[0], CPU, *args[2:], **keywords)
    return function(*args, **keywords)


@contextmanager
def mode_entered() -> Iterator[None]:
    """torch takes a mode off while it handles a call, which may lead back to the program's code."""
    with ExitStack() as stack:
        is_on = any(isinstance(mode, CudaMode) for mode in _get_current_function_mode_stack())
        if not (is_on or torch._guards.TracingContext.try_get()):
            stack.enter_context(CudaMode())
        if torch._C._is_torch_function_all_disabled():
            stack.enter_context(torch._C._EnableTorchFunction())
        yield


@contextmanager
def _in_this_thread() -> Iterator[None]:
    with CudaMode(), torch._C._IncludeDispatchKeyGuard(autocast.KEY):
        yield


def _through_mode(method: Callable[..., Any]) -> Callable[..., Any]:
    unseen = _unseen(method)

    def call(*args: Any, **keywords: Any) -> Any:
        return functions.handler_of(unseen)(functions.Call(None, unseen, args, keywords))

    return call


def _unseen(function: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(function)
    def call(*args: Any, **keywords: Any) -> Any:
        with torch._C.DisableTorchFunction():
            return function(*args, **keywords)

    return call


def install(patches: Patches) -> None:
    start = threading.Thread._bootstrap_inner  # type: ignore[attr-defined]
    patches.replace(threading.Thread, _bootstrap_inner=_in_this_thread()(start))
    backward = torch.autograd._engine_run_backward
    patches.replace(torch.autograd, _engine_run_backward=mode_entered()(backward))
    push = torch._C._autograd._push_saved_tensors_default_hooks

    def push_hooks(*hooks: Any) -> None:
        push(
            *(hook if isinstance(hook, torch.nn.Module) else mode_entered()(hook) for hook in hooks)
        )

    patches.replace(torch._C._autograd, _push_saved_tensors_default_hooks=push_hooks)
    for script in (torch._C.ScriptFunction, torch._C.ScriptMethod):
        patches.replace(script, __call__=_through_mode(script.__call__))
    # A fake tensor that claimed to be on a GPU would make autograd ask for the real one.
    describer = torch._subclasses.meta_utils.MetaTensorDescriber
    patches.replace(describer, describe_tensor=_unseen(describer.describe_tensor))
    compare = torch._prims_common.compare_tensor_meta  # `opcheck` compares fake tensors with real.
    patches.replace(torch._prims_common, compare_tensor_meta=_unseen(compare))
    patches.enter_context(_in_this_thread())
