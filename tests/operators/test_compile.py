"""torch.compile. Inductor is slow to start, so it runs only where it adds something."""

from functools import partial

import pytest
import torch

import torch_gemm

from .operator_cases import arguments, assert_equal, each_operator, factors, ours, small_integers


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def result_and_gradients(function, tensors):
    result = function(*tensors)
    return result, torch.autograd.grad(result.sum(), tensors)


@each_operator
def test_opcheck(device, name):
    tensors = arguments(name, device, torch.bfloat16, requires_grad=True)
    options = {"out_dtype": torch.float32, **factors(name)}
    report = torch.library.opcheck(getattr(torch.ops.mygemm, name).default, tensors, options)
    assert set(report.values()) == {"SUCCESS"}


@pytest.mark.parametrize("name", ["mm", "baddbmm"])
def test_one_graph_serves_every_size(device, name):
    def function(*tensors):
        return ours(name)(*tensors, precision="ieee", **factors(name, 0.5, 2))

    compiled = torch.compile(function, backend="aot_eager", fullgraph=True, dynamic=True)
    with torch._dynamo.config.patch(error_on_recompile=True):
        for m, n, k, batch in [(5, 7, 3, 4), (16, 9, 33, 6), (8, 8, 8, 8)]:
            tensors = arguments(name, device, m=m, n=n, k=k, batch=batch, requires_grad=True)
            assert_equal(*(result_and_gradients(f, tensors) for f in (compiled, function)))


def test_a_size_that_depends_on_data(device):
    def function(c, a, b):
        return torch_gemm.addmm(c, a[a[:, 0] > 0], b)

    tensors = arguments("addmm", device, m=20, requires_grad=True)
    compiled = torch.compile(function, backend="aot_eager", fullgraph=True)
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        assert_equal(*(result_and_gradients(f, tensors) for f in (compiled, function)))


def test_strides_under_inductor(device):
    def function(x, w):
        return torch.ops.mygemm.mm((x + 1).t(), w)

    x, w = (small_integers((40, n), torch.float32, device) for n in (33, 17))
    result, expected = torch.compile(function, fullgraph=True, dynamic=True)(x, w), function(x, w)
    assert_equal(result, expected)
    assert result.stride() == expected.stride()


def test_compiled_autograd(device):
    tensors = arguments("addmm", device, requires_grad=True)
    compiler = partial(torch.compile, backend="aot_eager", fullgraph=True)
    for alpha in (1, 2):  # The second pass must not reuse the first one's graph.
        function = partial(torch_gemm.addmm, alpha=alpha, precision="ieee")
        expected = result_and_gradients(function, tensors)
        with torch._dynamo.compiled_autograd._enable(compiler):
            actual = result_and_gradients(function, tensors)
        assert_equal(actual, expected)


def test_a_setting_changes_on_every_run_of_a_compiled_function():
    @torch.compile(backend="eager")
    def function():
        with torch_gemm.batch_invariant():
            return torch_gemm.is_batch_invariant()

    for _ in range(2):
        assert function()
        assert not torch_gemm.is_batch_invariant()


def train(addmm, device, **compile_options):
    """The losses of 50 steps of a two-layer network."""
    torch.manual_seed(0)
    hidden, head = torch.nn.Linear(32, 64, device=device), torch.nn.Linear(64, 8, device=device)
    x = torch.randn(128, 32, device=device)
    target = x[:, :8].sin()

    def loss_of(x):
        activation = addmm(hidden.bias, x, hidden.weight.T).tanh()
        return (addmm(head.bias, activation, head.weight.T) - target).square().mean()

    if compile_options:
        loss_of = torch.compile(loss_of, fullgraph=True, **compile_options)
    optimizer = torch.optim.SGD([*hidden.parameters(), *head.parameters()], lr=0.5)
    losses = []
    for _ in range(50):
        optimizer.zero_grad()
        loss = loss_of(x)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return torch.tensor(losses)


def assert_follows_pytorch(device, **compile_options):
    losses = train(torch.ops.mygemm.addmm, device, **compile_options)
    torch.testing.assert_close(losses, train(torch.addmm, device), rtol=1e-3, atol=0)
    assert losses[-1] < losses[0] / 4


def test_training_eagerly(device):
    assert_follows_pytorch(device)


def test_training_compiled(device):
    assert_follows_pytorch(device, backend="aot_eager")


@pytest.mark.gpu
def test_training_under_inductor_with_cuda_graphs():
    counters = torch._dynamo.utils.counters["inductor"]
    skips = counters["cudagraph_skips"]
    assert_follows_pytorch("cuda", mode="reduce-overhead")
    assert counters["cudagraph_skips"] == skips
