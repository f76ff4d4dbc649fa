"""What the tests of a training step on the GPU share."""

import pytest
import torch
import torch.nn.functional as F

from ..operators.operator_cases import assert_equal


def peak_bytes(step):
    """Above what was allocated before, in a second run."""
    step()
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    step()
    return torch.cuda.max_memory_allocated() - before


def assert_replays(step, change):
    """`step` returns the same bits twice, and a graph of it follows a change of its inputs.

    A capture fails if anything in it synchronises.
    """
    assert_equal(step(), step())
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = step()
    change()
    graph.replay()
    assert_equal(captured, step())


def has_fp8():
    try:
        torch.ops.mygemm._check_has_fp8(torch.device("cuda", 0))
    except NotImplementedError:
        return False
    return True


def skip_without_fp8(device):
    if device == "cuda" and not has_fp8():
        pytest.skip("fp8 training needs a Hopper GPU")
    return device


def in_blocks(matrix, height):
    """The values and scales of blocks of `height` x 128, by other means than ours."""
    matrix = matrix.detach().cpu().float()
    rows, columns = matrix.shape
    if matrix.numel() == 0:
        return matrix.to(torch.float8_e4m3fn), torch.empty(-(-rows // height), -(-columns // 128))
    peaks = F.max_pool2d(matrix.abs()[None], (height, 128), ceil_mode=True)[0]
    scales = (peaks * (1 / 448)).clamp(min=2.0**-126)
    return (matrix * spread(1 / scales, height, matrix)).to(torch.float8_e4m3fn), scales


def spread(scales, height, matrix):
    rows, columns = matrix.shape
    return scales.repeat_interleave(height, 0).repeat_interleave(128, 1)[:rows, :columns]


def dequantized(values, scales, height):
    return values.cpu().double() * spread(scales.cpu(), height, values)


def fp8_product(a, b):
    """a @ b.T as the recipe has it, in float64."""
    return dequantized(*in_blocks(a, 1), 1) @ dequantized(*in_blocks(b, 128), 128).T


class RecipeLinear(torch.autograd.Function):
    @staticmethod
    def forward(context, x, weight):
        context.save_for_backward(x, weight)
        return fp8_product(x, weight).to(x.dtype)

    @staticmethod
    def backward(context, grad):
        x, weight = context.saved_tensors
        return fp8_product(grad, weight.T), fp8_product(grad.T, x.T)


def both_passes(layer, tensors, device, trains=None):
    """The result, and the gradients of the tensors whose places are in `trains`, or of all."""
    leaves = [tensor.detach().to(device) for tensor in tensors]
    trained = [leaves[i].requires_grad_() for i in trains or range(len(leaves))]
    result = layer(*leaves)
    gradient = torch.randn(result.shape, generator=torch.Generator().manual_seed(1)).bfloat16()
    return [result.detach(), *torch.autograd.grad(result, trained, gradient.to(result))]


def assert_near(results, expected, tolerance, case=""):
    """Each by its norm, since a value on the edge of two in fp8 may go to either."""
    for place, (result, exact) in enumerate(zip(results, expected, strict=True)):
        assert result.shape == exact.shape, (case, place)
        result, exact = (tensor.cpu().double() for tensor in (result, exact))
        assert (result - exact).norm() <= tolerance * exact.norm(), (case, place)
