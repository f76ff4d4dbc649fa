"""For sanitize.py: the epilogues of a training step, in tiles that are ragged on both sides."""

import pytest
import torch
import torch.nn.functional as F

import torch_gemm

from . import progress
from .training import assert_near, both_passes, skip_without_fp8

LAYERS = {
    "linear": (
        lambda x, w, _, down: torch_gemm.linear(x, w, down[0], activation="gelu"),
        lambda x, w, _, down: F.gelu(F.linear(x, w, down[0])),
    ),
    "gated_mlp": (
        torch_gemm.gated_mlp,
        lambda x, gate, up, down: (F.silu(x @ gate.T) * (x @ up.T)) @ down.T,
    ),
    # Logits so large that some rows are rescaled, and an odd vocabulary.
    "loss": (
        lambda x, w, *_: torch_gemm.linear_cross_entropy(16 * x, w[:-3], targets(x, w)),
        lambda x, w, *_: F.cross_entropy(16 * x @ w[:-3].T, targets(x, w)),
    ),
}


def targets(x, weight):
    return (torch.arange(len(x)) * 7 % (len(weight) - 3)).to(x.device)


def outcomes(layer, tensors):
    tensors = [tensor.requires_grad_() for tensor in tensors]
    result = layer(*tensors)
    gradients = torch.autograd.grad(result, tensors[:2], torch.ones_like(result))
    return [tensor.detach().cpu().double() for tensor in (result, *gradients)]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", id="wgmma", marks=pytest.mark.gpu)])
def test_each_training_layer_runs(device):
    hidden = 72
    for tokens, width in ((1, 8), (135, 200), (2100, 2120))[: 3 if device == "cuda" else 2]:
        sizes = ((tokens, hidden), (width, hidden), (width, hidden), (hidden, width))
        tensors = [(torch.randn(size) / hidden**0.25).bfloat16() for size in sizes]
        for name, (ours, composed) in LAYERS.items():
            progress.announce(case := f"{name} on {tokens}x{width}x{hidden}")
            results = outcomes(ours, [tensor.to(device, copy=True) for tensor in tensors])
            exact = outcomes(composed, [tensor.double() for tensor in tensors])
            for result, expected in zip(results, exact, strict=True):
                assert (result - expected).norm() <= 2**-6 * expected.norm() + 1e-5, case


def fp8_experts(x, gate, up, down):
    index = (torch.arange(2 * len(x)).view(-1, 2) % 3).to(x.device)  # The third is on another rank.
    stacks = (torch.stack([weight, -weight]) for weight in (torch.cat([gate, up]), down))
    return torch.ops.mygemm._fp8_experts(x, *stacks, index, x.new_ones(index.shape))


@pytest.mark.gpu
@pytest.mark.parametrize("device", [pytest.param("cuda", id="wgmma")])
def test_each_fp8_training_layer_runs(device):
    skip_without_fp8(device)
    hidden = 200
    for tokens, width in ((1, 128), (135, 384)):
        sizes = ((tokens, hidden), (width, hidden), (width, hidden), (hidden, width))
        tensors = [(torch.randn(size) / hidden**0.25).bfloat16() for size in sizes]
        for layer, count in (
            (torch.ops.mygemm._fp8_linear, 2),
            (torch.ops.mygemm._fp8_gated_mlp, 4),
            (fp8_experts, 4),
        ):
            progress.announce(case := f"{layer} on {tokens}x{width}x{hidden}")
            results, emulated = (both_passes(layer, tensors[:count], d) for d in (device, "cpu"))
            assert_near(results, emulated, 0.06, case)
