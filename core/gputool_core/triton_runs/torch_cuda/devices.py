"""The ways in which a program can name the GPU."""

from typing import Any

import torch
from torch._C import DisableTorchFunction

CPU, CUDA = torch.device("cpu"), torch.device("cuda", 0)


def as_device(name: Any) -> Any:
    """A bare number is a GPU's. Raises, as CUDA does, for any GPU but the first."""
    with DisableTorchFunction():
        device = torch.device("cuda", name) if isinstance(name, int) else torch.device(name)
    if device.type == "cuda" and device.index:
        raise RuntimeError(f"CUDA error: invalid device ordinal {device.index}; there is one GPU")
    return device


def on_cpu(keywords: dict[str, Any]) -> dict[str, Any]:
    """The keyword arguments, with `cpu` for a `device` that is the GPU."""
    device = keywords.get("device")
    is_cuda = isinstance(device, str | int | torch.device) and as_device(device).type == "cuda"
    return {**keywords, "device": CPU} if is_cuda else keywords


def check_gpu(name: Any) -> None:
    """For the functions of `torch.cuda`, to which None or a negative number is the current GPU."""
    if isinstance(name, torch.cuda.device):
        name = name.idx
    if name is None or (isinstance(name, int) and name < 0):
        return
    if as_device(name).type != "cuda":
        raise ValueError(f"Expected a cuda device, but got: {name}")
