"""linear_cross_entropy among PyTorch's features. tests/kernels has the large sizes."""

import itertools
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch._dynamo.testing import AotEagerAndRecordGraphs
from torch.autograd import forward_ad
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

from torch_gemm import linear_cross_entropy

from .operator_cases import assert_equal, freed, saved_shapes

each_reduction = pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
each_smoothing = pytest.mark.parametrize("label_smoothing", [0.0, 0.1])


def head(device, dtype=torch.float64, *, rows=(2, 5), h=3, v=7, trained=range(3)):
    """(x, weight, bias, target), with every fourth token ignored."""
    tensors = [
        torch.randn(shape, dtype=dtype, device=device, requires_grad=index in trained)
        for index, shape in enumerate([(*rows, h), (v, h), (v,)])
    ]
    target = torch.randint(v, rows, device=device)
    target.view(-1)[1::4] = -100
    return (*tensors, target)


def fused(x, weight, bias, target, **options):
    return linear_cross_entropy(x, weight, target, linear_bias=bias, **options)


def composed(x, weight, bias, target, **options):
    """In the inputs' dtype up to the logits, and from there in float32 at least."""
    logits = F.linear(x, weight, bias).reshape(target.numel(), len(weight))
    wide = torch.promote_types(x.dtype, torch.float32)
    loss = F.cross_entropy(logits.to(wide), target.flatten(), **options)
    return loss.view(target.shape) if loss.dim() else loss


def with_gradients(function, tensors, scale=3, **options):
    """The loss and then the gradients. An unreduced loss has weights of both signs."""
    loss = function(*tensors, **options)
    weights = torch.arange(loss.numel(), device=loss.device).cos().view_as(loss).to(loss) * scale
    trained = [tensor for tensor in tensors if tensor is not None and tensor.requires_grad]
    return loss, *torch.autograd.grad(loss, trained, weights)


def assert_like_composed(tensors, function=fused, **options):
    outcomes = (with_gradients(f, tensors, **options) for f in (function, composed))
    torch.testing.assert_close(*outcomes, equal_nan=True)


@each_reduction
@each_smoothing
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_values_and_gradients(device, dtype, reduction, label_smoothing):
    x, weight, bias, target = head(device, dtype)
    options = {"reduction": reduction, "label_smoothing": label_smoothing}
    assert_like_composed((x, weight, bias, target), **options)
    assert_like_composed((x, weight, None, target.abs() % 7), ignore_index=2, **options)
    with torch.inference_mode():
        loss = fused(x, weight, bias, target, **options)
    assert_equal(loss, fused(x, weight, bias, target, **options))


@each_reduction
@each_smoothing
def test_any_rank_and_size(device, reduction, label_smoothing):
    for rows, h, v in [
        ((), 3, 7),
        ((0,), 3, 7),
        ((2, 0), 3, 7),
        ((2, 3, 4), 0, 7),
        ((5,), 1, 1),
        ((5,), 4, 50257),
        ((3, 3001), 3, 7),  # Three chunks.
    ]:
        tensors = head(device, rows=rows, h=h, v=v)
        assert_like_composed(tensors, reduction=reduction, label_smoothing=label_smoothing)


@each_reduction
def test_any_strides(device, reduction):
    x, weight, bias, target = head(device, h=7, v=14)
    tensors = x.transpose(0, 1), weight[:7].T, bias[::2], (target % 7).T
    assert_like_composed(tensors, reduction=reduction)


@each_reduction
@each_smoothing
def test_the_edges(device, reduction, label_smoothing):
    x, weight, bias, target = head(device)
    ruled_out = bias.index_fill(0, torch.tensor([1, 5], device=device), -torch.inf)
    for tensors in (
        (x, weight, bias, torch.full_like(target, -100)),
        (x * 1e4, weight, bias, target),
        (x, weight, ruled_out, target.where(target < 0, 2)),
        (x, weight, ruled_out, target.where(target < 0, 5)),
    ):
        assert_like_composed(tensors, reduction=reduction, label_smoothing=label_smoothing)


def assert_as_accurate_as_composed(tensors, **options):
    wide = [t.double() if t is not None and t.is_floating_point() else t for t in tensors]
    exact = with_gradients(composed, wide, **options)
    ours, theirs = (with_gradients(f, tensors, **options) for f in (fused, composed))
    for name, want, mine, unfused in zip(
        ("loss", "x", "weight", "bias"), exact, ours, theirs, strict=False
    ):
        assert mine.dtype == unfused.dtype, name
        # One number can be lucky, and so can rounding where both are as good as the dtype allows.
        slack = 1e-5 * want.norm() if name == "loss" else 0
        assert (mine - want).norm() <= 1.05 * (unfused - want).norm() + slack, name


@each_reduction
@each_smoothing
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_16_bits_are_as_accurate_as_unfused(device, dtype, reduction, label_smoothing):
    tensors = head(device, dtype, rows=(200,), h=16, v=300)
    assert_as_accurate_as_composed(tensors, reduction=reduction, label_smoothing=label_smoothing)


@pytest.mark.parametrize("reduction", ["mean", "none"])
@pytest.mark.parametrize(("size", "scale"), [(2**-10, 2**17), (2**10, 2**-12)])
def test_float16_keeps_small_probabilities_at_any_scale_of_the_loss(device, reduction, size, scale):
    x, weight, bias, target = head(device, torch.float16, rows=(8,), h=16, v=64, trained=[1])
    bias[32:] -= 6
    tensors = x * size, (weight / 4 / max(size, 1)), bias, target.clamp(max=31)
    options = {"reduction": reduction, "scale": scale}
    _, actual = with_gradients(fused, tensors, **options)
    _, exact = with_gradients(composed, [*(t.double() for t in tensors[:3]), tensors[3]], **options)
    for rows in (slice(32), slice(32, None)):
        assert (actual[rows] - exact[rows]).norm() < 2e-3 * exact[rows].norm()


@each_reduction
def test_frozen_inputs_cost_no_product(reduction):
    for count in range(4):
        for trained in itertools.combinations(range(3), count):
            tensors = head("cpu", trained=trained)
            with FlopCounterMode(display=False) as counter:
                loss = fused(*tensors, reduction=reduction)
                if trained:
                    loss.sum().backward()
            again = bool(trained) and reduction == "none"
            products = 1 + again + (0 in trained) + (1 in trained)
            assert counter.get_total_flops() == products * 2 * 10 * 3 * 7
            if trained:
                assert_like_composed(tensors, reduction=reduction)


def test_no_logits_are_saved():
    tensors = head("cpu")
    assert saved_shapes(fused, *tensors) == [(), (2, 5, 3), (7, 3), (7,)]
    assert saved_shapes(fused, *tensors, reduction="none") == [(2, 5, 3), (7, 3), (2, 5), (7,)]


@each_reduction
def test_a_second_backward_pass_gives_the_same(device, reduction):
    *trained, target = head(device, torch.float32)
    loss = fused(*trained, target, reduction=reduction).mul_(2).sum()
    assert_equal(*(torch.autograd.grad(loss, trained, retain_graph=keep) for keep in (True, False)))


@each_reduction
def test_other_derivatives_raise(reduction):
    x, weight, bias, target = head("cpu")
    loss = fused(x, weight, bias, target, reduction=reduction).sum()
    (gradient,) = torch.autograd.grad(loss, x, create_graph=True)
    with pytest.raises(RuntimeError, match="linear_cross_entropy has no second derivative"):
        torch.autograd.grad(gradient.square().sum(), weight)
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="no forward-mode"):
        fused(forward_ad.make_dual(x, x), weight, bias, target, reduction=reduction)


@each_reduction
@pytest.mark.filterwarnings("ignore:There is a performance drop")
def test_torch_func(reduction):
    tensors = head("cpu", trained=())

    def transformed(function):
        jacobian = torch.func.jacrev(partial(function, reduction=reduction), (0, 1))
        return jacobian(*tensors), torch.vmap(jacobian, (0, None, None, 0))(*tensors)

    torch.testing.assert_close(transformed(fused), transformed(composed))


@each_reduction
@pytest.mark.parametrize("use_reentrant", [False, True])
def test_checkpointing(reduction, use_reentrant):
    *trained, target = head("cpu")
    function = partial(fused, reduction=reduction)
    checkpoint(function, *trained, target, use_reentrant=use_reentrant).sum().backward()
    expected = torch.autograd.grad(function(*trained, target).sum(), trained)
    assert_equal(tuple(tensor.grad for tensor in trained), expected)


def test_autocast(device):
    *trained, target = head(device, torch.float32)
    with torch.autocast(device, torch.bfloat16):
        loss = fused(*trained, target)
    expected = fused(*(tensor.bfloat16() for tensor in trained), target)
    assert loss.dtype == torch.float32
    assert_equal(*((y, torch.autograd.grad(y, trained)) for y in (loss, expected)))


@each_reduction
def test_opcheck(reduction):
    x, weight, bias, target = head("cpu", torch.bfloat16)
    options = {"linear_bias": bias, "reduction": reduction, "label_smoothing": 0.1}
    operator = torch.ops.mygemm.linear_cross_entropy.default
    report = torch.library.opcheck(operator, (x, weight, target), options)
    assert set(report.values()) == {"SUCCESS"}


@each_reduction
def test_one_graph_serves_every_size(reduction):
    torch.compiler.reset()
    backend = AotEagerAndRecordGraphs()
    compiled = torch.compile(fused, backend=backend, fullgraph=True, dynamic=True)
    for rows, h, v in [((2, 5), 3, 7), ((6, 4), 9, 16)]:
        assert_like_composed(head("cpu", rows=rows, h=h, v=v), compiled, reduction=reduction)
    (backward,) = backend.bw_graphs
    targets = {node.target for node in backward.graph.nodes}
    assert (torch.ops.mygemm._cross_entropy_sums.default in targets) == (reduction == "none")


def test_compiled_autograd(device):
    tensors = head(device)
    torch.compiler.reset()
    compiler = partial(torch.compile, backend="aot_eager", fullgraph=True)
    for reduction, smoothing in (("mean", 0.0), ("none", 0.0), ("none", 0.1)):
        options = {"reduction": reduction, "label_smoothing": smoothing}
        with torch._dynamo.compiled_autograd._enable(compiler):
            actual = with_gradients(fused, tensors, **options)
        torch.testing.assert_close(actual, with_gradients(composed, tensors, **options))


class Head(torch.nn.Module):
    def forward(self, *tensors):
        return fused(*tensors)


def test_a_program_exported_without_gradients_still_trains():
    program = torch.export.export(Head(), head("cpu", trained=()))
    for module in (program.module(), program.run_decompositions().module()):
        assert_like_composed(head("cpu"), module)


@pytest.mark.parametrize("bad", [7, -1])
def test_a_target_out_of_range(bad):
    tensors = head("cpu")
    tensors[3][1, 2] = bad
    for function in (fused, composed):
        with pytest.raises(IndexError, match=f"Target {bad} is out of bounds"):
            function(*tensors)


SHAPES = r"x must be \(..., H\), weight \(V, H\) and target \(...\), but their shapes are"
ERRORS = {
    rf"{SHAPES} \[2, 5, 2\]": lambda x, w, b, t: (x[..., :2], w, b, t),
    rf"{SHAPES} .* and \[10\]": lambda x, w, b, t: (x, w, b, t.flatten()),
    rf"{SHAPES} .* and \[5, 2\]": lambda x, w, b, t: (x, w, b, t.T),
    rf"{SHAPES} \[\]": lambda x, w, b, t: (x[0, 0, 0], w, b, t[0, 0]),
    "there must be at least one class": lambda x, w, b, t: (x, w[:0], None, t),
    r"linear_bias must have shape \[7\], not \[1\]": lambda x, w, b, t: (x, w, b[:1], t),
    "linear_bias must have the dtype of x": lambda x, w, b, t: (x, w, b.float(), t),
    "weight must have the dtype of x": lambda x, w, b, t: (x, w.half(), b, t),
    "x must be float16, .* not torch.int32": lambda x, w, b, t: (x.int(), w.int(), None, t),
    "target must hold classes as torch.int64, not": lambda x, w, b, t: (x, w, b, t.float()),
    "weight must be dense": lambda x, w, b, t: (x, w.to_sparse(), b, t),
    "weight .* storage has been freed": lambda x, w, b, t: (x, freed(w.detach()), b, t),
    "tensors must be on one device, .* target is on meta": lambda *t: (*t[:3], t[3].to("meta")),
}


def test_errors():
    tensors = head("cpu")
    for message, spoil in ERRORS.items():
        with pytest.raises(RuntimeError, match=f"mygemm::linear_cross_entropy: {message}"):
            fused(*spoil(*tensors))
    with pytest.raises(ValueError, match="unknown reduction 'max'; the choices"):
        fused(*tensors, reduction="max")
    for smoothing in (-0.1, 1.5, torch.nan):
        with pytest.raises(ValueError, match="label_smoothing must be between 0 and 1"):
            fused(*tensors, label_smoothing=smoothing)
