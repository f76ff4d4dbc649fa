"""The FLOP counter gives our operators what it gives PyTorch's."""

import functools

import pytest
import torch
import torch.nn.functional as F
from torch.utils.flop_counter import FlopCounterMode

import torch_gemm

CASES = {
    "mm": (torch.mm, (3, 5), (5, 7)),
    "bmm": (torch.bmm, (2, 3, 5), (2, 5, 7)),
    "addmm": (torch.addmm, (7,), (3, 5), (5, 7)),
    "baddbmm": (torch.baddbmm, (3, 1), (2, 3, 5), (2, 5, 7)),
    "matmul": (torch.matmul, (4, 2, 3, 5), (4, 2, 5, 7)),
    "linear": (F.linear, (2, 3, 5), (7, 5), (7,)),
    "symmetric_mm": (torch.bmm, (2, 3, 5), (2, 5, 3)),
    "gated_linear": (lambda x, gate, up: (x @ gate.T) * (x @ up.T), (2, 3, 5), (7, 5), (7, 5)),
}


def count(function, *tensors):
    with FlopCounterMode(display=False) as counter:
        result = function(*tensors)
        if result.requires_grad:
            result.sum().backward()
    return counter.get_total_flops()


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_counts_as_pytorch_does(device, name, training):
    theirs, *shapes = CASES[name]
    tensors = [torch.randn(shape, device=device, requires_grad=training) for shape in shapes]
    assert count(getattr(torch_gemm, name), *tensors) == count(theirs, *tensors) > 0


@pytest.mark.parametrize(("training", "products"), [(False, 1), (True, 3)])
def test_fused_activation(device, training, products):
    x, weight = (torch.randn(rows, 5, device=device, requires_grad=training) for rows in (3, 7))
    fused = functools.partial(torch_gemm.linear, activation="gelu")
    assert count(fused, x, weight) == products * 2 * 3 * 7 * 5


def test_out_and_scaled_products():
    a, b, scale = torch.ones(3, 5), torch.ones(5, 7), torch.ones(())
    assert count(functools.partial(torch_gemm.matmul, out=torch.empty(3, 7)), a, b) == 210
    assert count(torch_gemm.scaled_mm, a.char(), b.char(), scale, scale) == 210
