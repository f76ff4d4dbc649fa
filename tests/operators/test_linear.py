"""linear, with each activation."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F

import torch_gemm

from .operator_cases import assert_equal, saved_shapes, small_integers

ACTIVATIONS = {
    None: lambda x: x,
    "relu": F.relu,
    "gelu": F.gelu,
    "gelu_tanh": partial(F.gelu, approximate="tanh"),
    "silu": F.silu,
}
each_activation = pytest.mark.parametrize("activation", ACTIVATIONS)


def layer(device, dtype=torch.float32, *, rows=(2, 5), n=7, k=3, requires_grad=False):
    """(x, weight, bias), whose sums are exact in float32 and lie where the activations bend."""
    x, weight, bias = (small_integers(s, dtype, device) for s in [(*rows, k), (n, k), (n,)])
    return tuple(t.requires_grad_(requires_grad) for t in (x / 8, weight, bias / 4 + 1 / 16))


def both(activation):
    """Our function and PyTorch's."""
    return (
        partial(torch_gemm.linear, activation=activation),
        lambda *tensors: ACTIVATIONS[activation](F.linear(*tensors)),
    )


def with_gradients(function, tensors):
    result = function(*tensors)
    return result, torch.autograd.grad(result.square().sum(), tensors)


@each_activation
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize(("m", "n", "k"), [(1, 7, 3), (4, 256, 512), (520, 777, 136)])
def test_the_result_is_rounded_once(device, activation, dtype, m, n, k):
    ours, theirs = both(activation)
    tensors = layer(device, dtype, rows=(m,), n=n, k=k)
    for given in tensors, tensors[:2]:
        result, expected = ours(*given), theirs(*(tensor.double() for tensor in given))
        assert result.dtype == dtype and result.is_contiguous()
        slack = 1e-13 if dtype == torch.float64 else 2e-6
        rtol = torch.finfo(dtype).eps / 2 + slack
        torch.testing.assert_close(result.double(), expected, rtol=rtol, atol=slack)


@pytest.mark.parametrize(
    "shapes",
    [
        [(3,), (7, 3), (7,)],
        [(2, 0, 3), (7, 3), (7,)],
        [(2, 5, 0), (7, 0), (7,)],
        [(2, 5, 3), (7, 3), ()],
        [(2, 5, 3), (7, 3), (5, 1)],
        [(2, 5, 3), (3,), ()],
        [(3,), (3,)],
    ],
    ids=str,
)
def test_shapes(device, shapes):
    x, weight, *bias = (small_integers(shape, torch.float32, device) for shape in shapes)
    expected = (x @ weight.t() + sum(bias)).relu()
    assert_equal(torch_gemm.linear(x, weight, *bias, activation="relu"), expected)


@each_activation
def test_gradients(device, activation):
    tensors = layer(device, requires_grad=True)
    torch.testing.assert_close(*(with_gradients(f, tensors) for f in both(activation)))


@each_activation
def test_every_kind_of_derivative(activation):
    ours, theirs = both(activation)
    tensors = layer("cpu", torch.float64, requires_grad=True)
    checks = {"check_batched_grad": True, "fast_mode": True}
    assert torch.autograd.gradcheck(ours, tensors, check_forward_ad=True, **checks)
    assert torch.autograd.gradgradcheck(ours, tensors, check_fwd_over_rev=True, **checks)
    x, *parameters = (tensor.detach() for tensor in tensors)
    hessians = (
        torch.func.hessian(lambda x, f=f: f(x, *parameters).square().sum())(x)
        for f in (ours, theirs)
    )
    torch.testing.assert_close(*hessians)


@pytest.mark.parametrize("activation", ["relu", "silu"])
@pytest.mark.parametrize("dims", [(0, None, None), (None, 0, 0), (0, 0, None), (None, None, 0)])
def test_vmap(device, activation, dims):
    pairs = zip(layer(device), layer(device), dims, strict=True)
    tensors = [one if dim is None else torch.stack([one, two]) for one, two, dim in pairs]
    torch.testing.assert_close(*(torch.vmap(f, dims)(*tensors) for f in both(activation)))


def operators_run(function):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        function()
    return {event.name for event in profile.events()}


@pytest.mark.parametrize("requires_grad", [False, True])
@pytest.mark.parametrize("activation", ["relu", "gelu_tanh"])
def test_when_it_is_fused(activation, requires_grad):
    tensors = layer("cpu", requires_grad=requires_grad)
    names = operators_run(lambda: torch_gemm.linear(*tensors, activation=activation))
    assert "mygemm::addmm" not in names
    assert ("mygemm::_mm_activation_forward" in names) == (requires_grad and activation != "relu")


def test_only_the_product_and_what_a_gradient_needs_are_saved():
    x, weight, bias = layer("cpu", requires_grad=True)
    ours, _ = both("gelu")
    assert saved_shapes(ours, x, weight, bias) == [(10, 3), (3, 7), (10, 7)]
    assert saved_shapes(ours, x, weight.detach(), bias) == [(3, 7), (10, 7)]


def test_a_float32_result_of_bfloat16_operands_trains(device):
    tensors = layer(device, torch.bfloat16, requires_grad=True)
    wide = partial(torch_gemm.linear, out_dtype=torch.float32)
    functions = partial(wide, activation="silu"), lambda *tensors: F.silu(wide(*tensors))
    torch.testing.assert_close(*(with_gradients(f, tensors) for f in functions))


def test_a_write_to_the_result_of_relu_is_noticed(device):
    result = torch_gemm.linear(*layer(device, requires_grad=True), activation="relu")
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.sub_(1).sum().backward()


@pytest.mark.parametrize("activation", [None, "relu"])
def test_autocast_and_out_dtype(device, activation):
    tensors = layer(device, requires_grad=True)
    with torch.autocast(device, torch.bfloat16):
        assert_equal(*(with_gradients(f, tensors) for f in both(activation)))
        wide = torch_gemm.linear(*tensors, activation=activation, out_dtype=torch.float32)
    assert_equal(wide, both(activation)[1](*tensors))


@pytest.mark.parametrize("activation", [None, "relu", "gelu"])
@pytest.mark.parametrize("requires_grad", [False, True])
def test_opcheck(device, activation, requires_grad):
    tensors = layer(device, requires_grad=requires_grad)
    report = torch.library.opcheck(
        torch.ops.mygemm.linear.default, tensors, {"activation": activation}
    )
    assert set(report.values()) == {"SUCCESS"}


@pytest.mark.parametrize("activation", ["relu", "silu"])
def test_one_graph_serves_every_size(device, activation):
    ours, theirs = both(activation)
    torch.compiler.reset()
    compiled = torch.compile(ours, backend="aot_eager", fullgraph=True, dynamic=True)
    with torch._dynamo.config.patch(error_on_recompile=True):
        for rows, n, k in [((2, 5), 7, 3), ((6, 4), 9, 16)]:
            tensors = layer(device, rows=rows, n=n, k=k, requires_grad=True)
            torch.testing.assert_close(*(with_gradients(f, tensors) for f in (compiled, theirs)))


def test_compiled_autograd(device):
    tensors = layer(device, requires_grad=True)
    torch.compiler.reset()
    compiler = partial(torch.compile, backend="aot_eager", fullgraph=True)
    for activation in ("relu", None, "gelu"):  # No pass may reuse the graph of the one before.
        ours, theirs = both(activation)
        with torch._dynamo.compiled_autograd._enable(compiler):
            actual = with_gradients(ours, tensors)
        torch.testing.assert_close(actual, with_gradients(theirs, tensors))


def test_errors(device):
    x, weight, bias = layer(device)
    with pytest.raises(ValueError, match="unknown activation 'tanh'; the choices"):
        torch_gemm.linear(x, weight, activation="tanh")
    with pytest.raises(RuntimeError, match=r"x has shape \[2, 5, 3\] and weight has shape \[3, 7"):
        torch_gemm.linear(x, weight.T)
    with pytest.raises(RuntimeError, match=r"bias has shape \[6\]"):
        torch_gemm.linear(x, weight, bias[1:], activation="relu")
    with pytest.raises(RuntimeError, match="an activation needs floating-point operands"):
        torch_gemm.linear(x.int(), weight.int(), activation="relu")
