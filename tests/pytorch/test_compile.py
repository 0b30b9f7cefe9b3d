import pytest
import torch
import torch.nn.functional as F

from gputool_core.emulator import KernelError
from gputool_core.triton_runs import emulate_triton
from support.torch_programs import ones
from support.triton_kernels import scale


def kernels(emulation):
    return {launch.result.kernel for launch in emulation.launches}


def test_inductors_kernels_run_forward_and_backward():
    def loss(x, weight):
        ramp = torch.arange(x.shape[1], device=x.device) if x.is_cuda else 0
        return F.gelu(x @ weight + ramp).square().sum(1).mean()

    with emulate_triton("A100", autotune="first") as emulation:
        x, weight = (torch.randn(8, 8, device="cuda", requires_grad=True) for _ in range(2))
        result = torch.compile(loss, fullgraph=True)(x, weight)
        forward = kernels(emulation)
        gradients = torch.autograd.grad(result, (x, weight))
        assert result.is_cuda
        torch.testing.assert_close(result, loss(x, weight))
        torch.testing.assert_close(gradients, torch.autograd.grad(loss(x, weight), (x, weight)))
    assert forward
    assert forward < kernels(emulation)
    assert all(name.startswith("triton_") for name in kernels(emulation))
    assert {launch.result.device for launch in emulation.launches} == {"A100 (sm_80)"}
    assert any("Inductor's planner for the CPU" in note for note in emulation.notes)


def test_a_fault_in_a_kernel_that_compiled_code_calls_is_found(gpu):
    @torch.compile(fullgraph=True)
    def doubled(x):
        y = torch.empty_like(x)
        scale[(1,)](x, y, x.numel(), 2.0, MASKED=False, BLOCK=128)
        return y

    assert doubled(ones(128)).sum() == 256
    with pytest.raises(KernelError, match="out-of-bounds"):
        doubled(ones(100))


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_moves_and_autocast_hold_inside_compiled_code(gpu, backend):
    @torch.compile(backend=backend)
    def there_and_back(host, weight):
        with torch.autocast("cuda", torch.bfloat16):
            product = host.cuda() @ weight + torch.ones(2, device="cuda", dtype=torch.bfloat16)
        return product, product.to("cpu") + 1

    weight = ones(2, 2, requires_grad=True)
    there, back = there_and_back(torch.ones(2, 2), weight)
    assert (there.is_cuda, there.dtype, back.is_cuda) == (True, torch.bfloat16, False)
    back[0].sum().backward()
    assert weight.grad.tolist() == [[1, 1], [1, 1]]
