"""CUDA's kernels sum 16-bit floats in float32, so a result is rounded once."""

import pytest
import torch
from torch.nn.functional import log_softmax, nll_loss

OPERATORS = {
    "log_softmax": lambda x, _: log_softmax(x.view(4, -1), -1),
    "nll_loss": lambda x, labels: nll_loss(x.view(-1, 2), labels, reduction="sum"),
    "nll_loss2d": lambda x, labels: nll_loss(x.view(-1, 2, 8, 8), labels.view(-1, 8, 8)),
}


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("name", OPERATORS)
def test_a_sum_of_narrow_floats_is_rounded_once(gpu, name, dtype):
    torch.manual_seed(0)
    x, labels, operator = (
        torch.rand(1 << 14).to(dtype),
        torch.randint(2, (1 << 13,)),
        OPERATORS[name],
    )
    on_gpu = x.cuda().requires_grad_()
    result = operator(on_gpu, labels.cuda())
    result.sum().backward()
    assert (result.is_cuda, on_gpu.grad.is_cuda) == (True, True)
    assert torch.equal(result.cpu(), operator(x.float(), labels).to(dtype))
