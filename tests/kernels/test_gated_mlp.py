"""Training through an activation or a gate, at the sizes that the fused kernels take."""

from functools import partial

import pytest
import torch

import torch_gemm
from torch_gemm import gated_linear, gated_mlp

from ..operators.operator_cases import assert_equal
from ..operators.test_gated_linear import composed as composed_gate
from ..operators.test_gated_mlp import composed
from ..operators.test_linear import both
from .operands import lay_out
from .test_activations import each_activation
from .test_gated_linear import each_dtype
from .training import assert_replays, peak_bytes

pytestmark = pytest.mark.gpu
DEVICE = "cuda"

#: (tokens, H, I). The first has several waves of tiles, with ragged edges.
LARGE = (3208, 264, 1672)
SHAPES = (LARGE, (2945, 136, 1501), (256, 128, 256), (135, 77, 263), (3, 1032, 264))


def mlp(shape, dtype=torch.bfloat16):
    """(x, gate, up, down), whose sums lie where the activations bend."""
    tokens, hidden, width = shape
    x = torch.randn(tokens, hidden, device=DEVICE)
    weights = [
        torch.randn(rows, columns, device=DEVICE) / columns**0.5
        for rows, columns in ((width, hidden), (width, hidden), (hidden, width))
    ]
    return [tensor.to(dtype) for tensor in (x, *weights)]


def train(function, tensors, dtype=None):
    """The result and every gradient. The result's own is the same in every dtype."""
    tensors = [tensor.detach().to(dtype).requires_grad_() for tensor in tensors]
    result = function(*tensors)
    grad = torch.arange(result.numel(), device=DEVICE).square() % 17 - 8
    return result.detach(), *torch.autograd.grad(
        result, tensors, grad.view_as(result).to(result) / 8
    )


def assert_as_accurate(ours, unfused, tensors):
    """As a whole, and in the worst element, which shows one bad tile."""
    outcomes = train(ours, tensors), train(unfused, tensors), train(unfused, tensors, torch.float64)
    for index, (mine, theirs, exact) in enumerate(zip(*outcomes, strict=True)):
        where = index, [tuple(tensor.shape) for tensor in tensors]
        assert mine.dtype == theirs.dtype, where
        error, allowed = mine - exact, theirs - exact
        assert error.norm() <= 1.1 * allowed.norm(), where
        assert error.abs().max() <= 3 * allowed.abs().max(), where


@each_dtype
@each_activation
def test_errors_are_no_larger_than_unfused(activation, dtype):
    def pair(*functions):
        return [partial(function, activation=activation) for function in functions]

    for shape in SHAPES:
        x, gate, up, down = mlp(shape, dtype)
        if activation == "relu":  # Its derivative jumps at 0, so the gate's sums must be exact.
            x, gate = (x * 16).round() / 16, (gate * 256).round() / 256
        assert_as_accurate(*pair(gated_mlp, composed), (x, gate, up, down))
        assert_as_accurate(*pair(gated_linear, composed_gate), (x, gate, up))
        assert_as_accurate(*both(activation), (x, gate, down[0]))
        assert_as_accurate(*both(activation), (x, gate))


@pytest.mark.parametrize(
    "layout", [("t", "aligned", 0), ("n", "odd", 0), ("n", "aligned", 1)], ids=str
)
def test_any_input_may_lie_anywhere(layout):
    tensors = mlp((1160, 264, 1032))
    for moved in ([0], [1], [1, 2], [3]):
        laid = [lay_out(t, *layout) if i in moved else t for i, t in enumerate(tensors)]
        assert_as_accurate(gated_mlp, composed, laid)


def test_the_gradient_of_a_sum_has_strides_of_zero():
    tensors = mlp(LARGE)
    assert_as_accurate(*(lambda *t, f=f: f(*t).sum(1) for f in (gated_mlp, composed)), tensors)


def test_the_same_bits_twice_and_from_a_cuda_graph():
    tensors = mlp(LARGE)
    assert_replays(lambda: train(gated_mlp, tensors), change=tensors[0].neg_)


def test_in_batch_invariant_mode_a_row_keeps_its_bits():
    x, gate, up, down = mlp(LARGE)

    def forward_and_backward(function, rows):
        rows = rows.detach().requires_grad_()
        result = function(rows)
        return result, *torch.autograd.grad(result, rows, result)

    with torch_gemm.batch_invariant():
        for function in (
            lambda rows: gated_mlp(rows, gate, up, down),
            lambda rows: gated_linear(rows, gate, up),
            lambda rows: torch_gemm.linear(rows, gate, down[0], activation="gelu"),
        ):
            whole = forward_and_backward(function, x)
            for count in (1, 20, 129):
                part = forward_and_backward(function, x[-count:])
                assert_equal(part, tuple(tensor[-count:] for tensor in whole))


def test_the_forward_pass_leaves_only_the_factors_in_memory():
    tokens, _, width = LARGE
    tensors = [tensor.requires_grad_() for tensor in mlp(LARGE)]
    gated_mlp(*tensors)  # Scratch memory that stays is allocated by now.
    before = torch.cuda.memory_allocated()
    result = gated_mlp(*tensors)
    kept = torch.cuda.memory_allocated() - before - result.nbytes
    assert 1.9 < kept / (tokens * width * result.element_size()) < 2.5


@pytest.mark.usefixtures("needs_wgmma")
def test_a_step_takes_less_memory_than_unfused():
    tensors = mlp((8192, 256, 4096))
    ours, theirs = (peak_bytes(partial(train, f, tensors)) for f in (gated_mlp, composed))
    assert ours < theirs


@pytest.mark.usefixtures("needs_wgmma")
def test_the_result_and_the_factors_are_one_launch():
    x, gate, up, down = (tensor.requires_grad_() for tensor in mlp((4096, 512, 4224)))
    bias = down[0]
    torch.cuda.synchronize()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        torch_gemm.linear(x, gate, bias, activation="gelu")
        gated_linear(x, gate, up)
        torch.cuda.synchronize()
    names = [e.name for e in profile.events() if e.device_type == torch.autograd.DeviceType.CUDA]
    assert ["mygemm" in name for name in names] == [True, True], names
