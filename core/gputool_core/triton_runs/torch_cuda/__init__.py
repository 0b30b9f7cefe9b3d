"""torch's `cuda` device, with no GPU.

A `cuda` tensor is a plain CPU tensor whose storage is marked as being on the GPU (`placement`). A
`TorchFunctionMode` keeps those marks and answers from them (`mode`), and PyTorch's own operators
run on the CPU. Autograd, subclasses and `torch.compile` therefore see nothing unusual.
"""

from gputool_core.triton_runs.patches import Patches


def replace_cuda(patches: Patches) -> None:
    from gputool_core.triton_runs.torch_cuda import (
        api,
        autocast,
        compiler,
        mode,
        operators,
        pickling,
        precision,
    )

    api.install(patches)
    autocast.install(patches)
    precision.install(patches)  # First, so that a kernel which the program registers overrides it.
    operators.install(patches)
    pickling.install(patches)
    mode.install(patches)
    patches.after_import("torch._dynamo", compiler.install)
