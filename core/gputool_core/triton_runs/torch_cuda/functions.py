"""What each of torch's functions does when a tensor may be on the emulated GPU."""

import re
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import lru_cache
from typing import Any, NamedTuple
from unittest.mock import patch

import torch
from torch._C import DisableTorchFunction
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils import _device as default_device

from gputool_core.triton_runs.emulation import NotEmulatedError, current
from gputool_core.triton_runs.torch_cuda import generators, streams
from gputool_core.triton_runs.torch_cuda.devices import CPU, CUDA, as_device, check_gpu
from gputool_core.triton_runs.torch_cuda.memory import device_address
from gputool_core.triton_runs.torch_cuda.placement import (
    Place,
    call,
    in_compiled_graph,
    is_on_gpu,
    mark,
    memory_of,
    moved,
    place_of,
    running_on,
    tensors_in,
)
from gputool_core.triton_runs.torch_cuda.waits import (
    assigned_part,
    is_non_blocking,
    makes_host_wait,
)
from gputool_core.triton_runs.torch_cuda.work import Operation

# They neither touch a tensor's memory nor return a tensor.
_METADATA = {
    *("shape", "size", "stride", "dim", "ndim", "numel", "dtype", "layout", "element_size"),
    *("is_contiguous", "is_floating_point", "is_complex", "storage_offset", "requires_grad"),
    *("untyped_storage", "grad_fn", "is_leaf", "__len__", "_set_grad_enabled"),
}
# They take tensors from the host and the GPU together.
_MIXES_DEVICES = re.compile(
    r"^(copy_|data|set_|backward|grad|tensor|new_tensor|tensor_split|broadcast_tensors|result_type"
    r"|lstm|gru|rnn_tanh|rnn_relu|index|index_put_?|ctc_loss|__[gs]etitem__|__call__)$"
    r"|^(_[a-z]|is_|atleast_)|_(as_?|like)$"
)
# They may return memory that they were given.
_SHARES_INPUT = {"as_tensor", "asarray"}
# A GPU is likely to have what the CPU lacks for narrow floats, and to lack the other types too.
_NO_CPU_KERNEL = re.compile(
    r"from the '\w*CPU' backend|(not implemented for '|Unsupported dtype )\w*(Half|Float\d)"
)


class Call(NamedTuple):
    mode: Any  # torch takes it off while the call is handled.
    function: Any
    args: tuple[Any, ...]
    keywords: dict[str, Any]

    @property
    def tensors(self) -> list[Any]:
        return tensors_in([*self.args, *self.keywords.values()])

    def run(self) -> Any:
        return self.function(*self.args, **self.keywords)

    def with_keywords(self, **keywords: Any) -> "Call":
        return self._replace(keywords=self.keywords | keywords)


Handler = Callable[[Call], Any]


@lru_cache(maxsize=4096)
def name_of(function: Any) -> str:
    name: str = getattr(function, "__name__", "")
    if name in ("__get__", "__set__"):  # Of a property.
        name = getattr(function.__self__, "__name__", name)
    return name.partition(".")[0]  # An overload is `add.Tensor`.


@lru_cache(maxsize=4096)
def handler_of(function: Any) -> Handler:
    name = name_of(function)
    if function is torch.device:
        return _device
    if function is torch.autograd.grad:
        return _backward
    if isinstance(function, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
        return _operator if str(function).startswith("aten.") else _custom_operator
    is_opaque = getattr(function, "__name__", "") in ("__get__", "__set__", "__call__")
    if name in _METADATA:
        return Call.run
    return _HANDLERS.get(name, _placed if is_opaque else _operator)


def _operator(request: Call) -> Any:
    """Run on the CPU, and put the results where the arguments or the `device` say."""
    name = name_of(request.function)
    place = _common_place(request.tensors, name)
    if (device := _requested_device(request, name)) is not None:
        if device.type not in ("cpu", "cuda"):
            return request.run()
        request = request.with_keywords(device=CPU)
        is_gpu = device.type == "cuda" or (call.place is Place.GPU and in_compiled_graph())
        place = Place.GPU if is_gpu else Place.HOST
    if request.keywords.get("pin_memory"):
        if place is Place.GPU and not in_compiled_graph():
            raise RuntimeError("Only dense CPU tensors can be pinned")
        request, place = request.with_keywords(pin_memory=False), Place.PINNED
    operation = Operation(name, request.tensors)
    result = _run_on(place, request, name)
    if name in _SHARES_INPUT and (place is Place.GPU) != (place_of(result) is Place.GPU):
        return _copied_to(place, result, request)
    mark(results := tensors_in([result]), place)
    if place is Place.GPU or operation.has_gpu_operands:
        part = assigned_part(*request.args[:2]) if name == "__setitem__" else None
        waits = makes_host_wait(name, request.args, request.keywords, place)
        operation.finish(results, part=part, waits=waits)
    return result


def _copied_to(place: Place, tensor: Any, request: Call) -> Any:
    operation, copy = Operation("to", [tensor]), moved(tensor, place)
    operation.finish([copy], copies=True, waits=not is_non_blocking(request.args, request.keywords))
    return copy


def _requested_device(request: Call, name: str) -> Any:
    """None if the result follows the arguments. A factory's do not, as in `zeros(x.max())`."""
    if (device := request.keywords.get("device")) is not None:
        return as_device(device)
    if request.function not in default_device._device_constructors():
        return None
    converts = name in ("tensor", *_SHARES_INPUT) and torch.is_tensor(next(iter(request.args), 0))
    follows = converts or "sparse" in name or request.keywords.get("out") is not None
    return default_device.CURRENT_DEVICE or (None if follows else CPU)


def _common_place(tensors: list[Any], name: str) -> Place:
    """Raises, as torch does, for operands on two devices. Marks those that have no place yet."""
    if call.place is not Place.GPU:
        mark(tensors, Place.HOST)
    placed = [(tensor, place_of(tensor)) for tensor in tensors]
    on_gpu = [tensor for tensor, place in placed if place is Place.GPU]
    with DisableTorchFunction():
        has_host = any(p not in (Place.GPU, None) and tensor.dim() for tensor, p in placed)
    if has_host and on_gpu:
        return _mixed_place(on_gpu, placed[0][1] is Place.GPU, name)
    unmarked = [tensor for tensor, place in placed if place is None]
    is_gpu = on_gpu or (unmarked and call.place is Place.GPU and not has_host)
    mark(unmarked, Place.GPU if is_gpu else Place.HOST)
    return Place.GPU if is_gpu else Place.HOST


def _mixed_place(on_gpu: list[Any], is_first_on_gpu: bool, name: str) -> Place:
    with DisableTorchFunction():
        may_be_sizes = not any(tensor.dim() or tensor.is_floating_point() for tensor in on_gpu)
    if in_compiled_graph():
        return Place.GPU
    if name == "__getitem__" and not (is_first_on_gpu or may_be_sizes):
        raise RuntimeError("indices should be on the same device as the indexed tensor (cpu)")
    if _MIXES_DEVICES.search(name) or (may_be_sizes and not is_first_on_gpu):
        return Place.GPU if is_first_on_gpu else Place.HOST
    raise RuntimeError(
        "Expected all tensors to be on the same device, but found at least two devices, cuda:0 "
        f"and cpu! (in `{name}`)"
    )


def _run_on(place: Place, request: Call, name: str) -> Any:
    try:
        with running_on(place), _drawing(place, request, name):
            return request.run()
    except RuntimeError as error:
        is_missing = _NO_CPU_KERNEL.search(str(error)) and not isinstance(error, NotEmulatedError)
        if place is not Place.GPU or not is_missing:
            raise
        cause = str(error).partition(". ")[0]
        current().refuse(f"`{name}`, which PyTorch cannot run on the CPU ({cause}),")


def _drawing(place: Place, request: Call, name: str) -> AbstractContextManager[None]:
    if not generators.DRAWS.search(name):
        return nullcontext()
    given = request.keywords.get("generator")
    is_gpu = place is Place.GPU
    if given is not None and isinstance(given, generators.CudaGenerator) != is_gpu:
        wanted, found = ("cuda", "cpu") if is_gpu else ("cpu", "cuda")
        raise RuntimeError(f"Expected a '{wanted}' device type for generator but found '{found}'")
    if not is_gpu:
        return nullcontext()
    return (given or generators.default_generator).lent_to(given or torch.default_generator)


def _custom_operator(request: Call) -> Any:
    """Its kernel may be the program's own code, so the mode stays on. It may mix devices."""
    place = Place.GPU if any(map(is_on_gpu, request.tensors)) else Place.HOST
    if (device := request.keywords.get("device")) is not None and as_device(device).type == "cuda":
        request, place = request.with_keywords(device=CPU), Place.GPU
    operator = request.function
    if isinstance(operator, torch._ops.OpOverloadPacket):
        qualified = operator._qualified_op_name
        overload = torch._C._jit_resolve_packet(qualified, *request.args, **request.keywords)
        operator = getattr(operator, overload)

    def dispatch(*args: Any, **keywords: Any) -> Any:
        with request.mode, patch.object(call, "is_compiled", False):
            return torch._C._dispatch_call_boxed(operator._handle, *args, **keywords)

    if operator._defined_in_python:
        request = request._replace(function=dispatch)
    result = _run_on(place, request, str(operator))
    mark(tensors_in([result]), place)
    return result


def _attention(request: Call) -> Any:
    """A program may have allowed only backends that the CPU lacks."""
    if not any(map(is_on_gpu, request.tensors)):
        return _operator(request)
    with sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.MATH]):
        return _operator(request)


def _placed(request: Call) -> Any:
    """For a call that is no work of its own, though the code that it runs may issue some."""
    place = _common_place(request.tensors, name_of(request.function))
    result = _run_on(place, request, name_of(request.function))
    mark(tensors_in([result]), place)
    return result


def _backward(request: Call) -> Any:
    """Autograd runs each node on the stream of its forward operator, and orders them itself."""
    streams.wait_for_all_streams()
    return _placed(request)


def _data_pointer(request: Call) -> int:
    address: int = request.run()
    tensor = request.args[0]
    is_reachable = is_on_gpu(tensor) or place_of(tensor) is Place.PINNED
    return device_address(memory_of(tensor), address) if is_reachable else address


def _device(request: Call) -> Any:
    is_number = len(request.args) == 1 and isinstance(request.args[0], int)
    return torch.device("cuda", request.args[0]) if is_number else request.run()


def _parse_to(request: Call) -> Any:
    """`Module.to` reads its arguments with this, where a tensor or a number may name the GPU."""
    first, *rest = request.args or [None]
    if isinstance(first, torch.Tensor) and is_on_gpu(first):
        return CUDA, *request.run()[1:]
    if type(first) is int:
        request = request._replace(args=(as_device(first), *rest))
    if type(request.keywords.get("device")) is int:
        request = request.with_keywords(device=as_device(request.keywords["device"]))
    return request.run()


def _to(request: Call) -> Any:
    tensor, *rest = request.args
    keywords = dict(request.keywords)
    target = rest[0] if rest else keywords.get("device", keywords.get("other"))
    if isinstance(target, torch.Tensor):
        is_cuda = is_on_gpu(target)
    elif isinstance(target, str | int | torch.device):
        if as_device(target).type not in ("cpu", "cuda"):
            return request.run()
        is_cuda = as_device(target).type == "cuda"
        rest, keywords = (
            ([CPU, *rest[1:]], keywords) if rest else (rest, keywords | {"device": CPU})
        )
    else:
        return _operator(request)
    return _converted(request._replace(args=(tensor, *rest), keywords=keywords), is_cuda)


def _converted(request: Call, to_gpu: bool) -> Any:
    """Run a call that may change a tensor's type or layout, and move the result if need be."""
    place = _common_place([request.args[0]], "to")
    operation = Operation("to", [request.args[0]])
    result = _run_on(place, request, "to")
    mark([result], place)
    if place is Place.GPU:
        operation.finish([result])
    if to_gpu == (place is Place.GPU):
        return result
    return _copied_to(Place.GPU if to_gpu else Place.HOST, result, request)


def _cuda(request: Call) -> Any:
    tensor, *rest = request.args
    check_gpu(rest[0] if rest else request.keywords.get("device"))
    keywords = request.keywords | {"device": CPU}
    return _converted(
        request._replace(function=torch.Tensor.to, args=(tensor,), keywords=keywords), to_gpu=True
    )


def _type(request: Call) -> Any:
    tensor, *rest = request.args
    kind = rest[0] if rest else request.keywords.get("dtype")
    if kind is None:
        return request.run().replace("torch.", "torch.cuda." if is_on_gpu(tensor) else "torch.")
    if isinstance(kind, torch.dtype):
        return _operator(request)
    name = kind if isinstance(kind, str) else f"{kind.__module__}.{kind.__name__}"
    on_host = request._replace(args=(tensor, name.replace(".cuda", "")), keywords={})
    return _converted(on_host, ".cuda" in name)


def _pin_memory(request: Call) -> Any:
    tensor = request.args[0]
    if is_on_gpu(tensor):
        raise RuntimeError("cannot pin a cuda tensor; only dense CPU tensors can be pinned")
    return tensor if place_of(tensor) is Place.PINNED else moved(tensor, Place.PINNED)


def _host_only(request: Call) -> Any:
    if not is_on_gpu(request.args[0]):
        return request.run()
    if request.keywords.get("force"):
        return request._replace(args=(moved(request.args[0], Place.HOST),)).run()
    raise TypeError(
        "can't convert cuda:0 device type tensor to numpy. Use Tensor.cpu() to copy the tensor to "
        "host memory first."
    )


def _repr(request: Call) -> Any:
    if not is_on_gpu(request.args[0]):
        return request.run()
    with request.mode:
        return torch._tensor_str._str(*request.args, **request.keywords)


def _if_on_gpu(answer: object) -> Handler:
    return lambda request: answer if is_on_gpu(request.args[0]) else request.run()


_HANDLERS: dict[str, Handler] = {
    "device": _if_on_gpu(CUDA),
    "is_cuda": _if_on_gpu(True),
    "is_cpu": _if_on_gpu(False),
    "get_device": _if_on_gpu(0),
    "record_stream": _if_on_gpu(None),
    "share_memory_": lambda request: _if_on_gpu(request.args[0])(request),
    "is_pinned": lambda request: place_of(request.args[0]) is Place.PINNED,
    "data_ptr": _data_pointer,
    "const_data_ptr": _data_pointer,
    "backward": _backward,
    "pin_memory": _pin_memory,
    "to": _to,
    "_parse_to": _parse_to,
    "cuda": _cuda,
    "cpu": lambda request: _converted(request, to_gpu=False),
    "type": _type,
    "type_as": lambda request: _converted(request, is_on_gpu(tensors_in(request.args)[-1])),
    "scaled_dot_product_attention": _attention,
    "numpy": _host_only,
    "__array__": _host_only,
    "__repr__": _repr,
}
