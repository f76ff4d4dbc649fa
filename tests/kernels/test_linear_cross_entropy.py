"""linear_cross_entropy at the sizes that the fused kernels take."""

import subprocess
import sys
from functools import partial

import pytest
import torch
import torch.nn.functional as F

from ..operators.test_linear_cross_entropy import (
    assert_as_accurate_as_composed,
    composed,
    each_reduction,
    fused,
    head,
    with_gradients,
)
from .operands import lay_out
from .test_gated_linear import each_dtype
from .test_limits import require_memory
from .training import assert_replays, peak_bytes

pytestmark = pytest.mark.gpu
DEVICE = "cuda"

#: (tokens, H, V). The first has several waves of tiles with ragged edges, the next three chunks.
LARGE = (1160, 264, 5003)
SHAPES = (LARGE, (8300, 72, 1001), (256, 128, 1024), (135, 77, 263), (40, 136, 50257))


def layer(shape, dtype=torch.bfloat16):
    """(x, weight, bias, target), with logits that spread by about 2."""
    tokens, hidden, classes = shape
    x, weight, bias, target = head(DEVICE, dtype, rows=(tokens,), h=hidden, v=classes)
    weight.detach().mul_(2 / hidden**0.5)
    return x, weight, bias, target


def assert_close_to_exact(tensors):
    """Element by element, within a share of the sum of each one's terms' magnitudes."""
    x, weight, bias = (None if t is None else t.detach().double() for t in tensors[:3])
    target = tensors[3]
    logits = F.linear(x, weight, bias).requires_grad_()
    exact, grad = with_gradients(F.cross_entropy, (logits, target), reduction="none")
    loss, *gradients = with_gradients(fused, tensors, reduction="none")
    with torch.no_grad():
        unrecorded = fused(*tensors, reduction="none")

    # A logit is a float32 sum, whose error grows with its terms.
    largest = F.linear(x.abs(), weight.abs(), bias if bias is None else bias.abs())
    tolerance = 1e-5 + 2e-6 * largest.nan_to_num(posinf=0).max().item()
    for actual in (loss, unrecorded):
        torch.testing.assert_close(actual.double(), exact, rtol=1e-5, atol=tolerance)

    # 1 - p[target] is known only to within float32's rounding of 1.
    size = grad.abs().scatter_add(1, target.clamp(min=0)[:, None], torch.full_like(grad, 2**-10))
    expected = grad @ weight, grad.T @ x, grad.sum(0)
    bounds = size @ weight.abs(), size.T @ x.abs(), size.sum(0)
    for actual, wanted, bound in zip(gradients, expected, bounds, strict=False):
        assert ((actual - wanted).abs() <= 2**-5 * bound + 1e-6).all(), actual.shape


@each_dtype
@each_reduction
def test_errors_are_no_larger_than_unfused(reduction, dtype):
    for shape in SHAPES:
        x, weight, bias, target = layer(shape, dtype)
        assert_as_accurate_as_composed((x, weight, None, target), reduction=reduction)
        options = {"reduction": reduction, "label_smoothing": 0.1}
        assert_as_accurate_as_composed((x, weight, bias, target), **options)


@each_dtype
def test_every_token_and_class(dtype):
    for shape in SHAPES:
        assert_close_to_exact(layer(shape, dtype))


@pytest.mark.parametrize(
    "layout", [("t", "aligned", 0), ("n", "odd", 0), ("n", "aligned", 1)], ids=str
)
def test_either_operand_may_lie_anywhere(layout):
    x, weight, bias, target = layer(LARGE)
    moved_x, moved_weight = (lay_out(t.detach(), *layout).requires_grad_() for t in (x, weight))
    assert_close_to_exact((moved_x, weight, bias, target))
    assert_close_to_exact((x, moved_weight, bias, target))


@each_dtype
@pytest.mark.parametrize("shift", [-1e4, -100, 30, 1e4])
def test_a_target_whose_logit_lies_far_from_the_others(shift, dtype):
    """In a few rows only, so that a tile holds both kinds."""
    x, weight, bias, target = layer(LARGE, dtype)
    with torch.no_grad():
        x[:, 0], weight[:, 0] = 0, 0
        x[::50, 0], weight[7, 0], target[::50] = shift / 100, 100, 7
    assert_close_to_exact((x, weight, bias, target))


@each_dtype
def test_huge_logits(dtype):
    x, weight, bias, target = layer(LARGE, dtype)
    with torch.no_grad():
        x.mul_(64).round_()  # Whole numbers, so that the logits are exact.
        weight.mul_(128).round_()
    assert_close_to_exact((x, weight, None, target))
    for shift in (-1e4, 1e4):
        assert_close_to_exact((*layer(LARGE, dtype)[:2], torch.full_like(bias, shift), target))


@each_dtype
def test_whole_tiles_of_classes_that_are_ruled_out(dtype):
    x, weight, bias, target = layer(LARGE, dtype)
    bias.detach()[:700] = -torch.inf
    assert_close_to_exact((x, weight, bias, target.where(target >= 700, -100)))


@each_reduction
def test_every_target_ignored(reduction):
    *trained, target = layer(LARGE)
    tensors = *trained, torch.full_like(target, -100)
    outcomes = (with_gradients(f, tensors, reduction=reduction) for f in (fused, composed))
    torch.testing.assert_close(*outcomes, rtol=0, atol=0, equal_nan=True)


@each_reduction
def test_the_same_bits_twice_and_from_a_cuda_graph(reduction):
    *trained, target = layer(SHAPES[1])

    def step():
        # New leaves, since autograd ties a leaf to the stream on which it was first used.
        tensors = *(tensor.detach().requires_grad_() for tensor in trained), target
        outcome = with_gradients(fused, tensors, reduction=reduction, label_smoothing=0.1)
        return tuple(tensor.detach() for tensor in outcome)

    assert_replays(step, change=partial(target.remainder_, 10))


@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_a_step_takes_less_memory_than_the_logits_alone(reduction):
    require_memory(3)
    tokens, classes = 16384, 65536
    tensors = layer((tokens, 64, classes))
    peak = peak_bytes(partial(with_gradients, fused, tensors, reduction=reduction))
    assert peak < 0.6 * tokens * classes * tensors[0].element_size()


def test_a_target_out_of_range_is_a_device_side_assertion():
    """In a process of its own, whose GPU is unusable afterwards."""
    script = """
import torch, torch_gemm
x = torch.ones(8, 8, device="cuda", dtype=torch.bfloat16)
torch_gemm.linear_cross_entropy(x, x, torch.arange(1, 9, device="cuda")).item()
"""
    run = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=False
    )
    assert run.returncode != 0 and "a target is out of bounds" in run.stdout + run.stderr
