"""gated_mlp among PyTorch's features. tests/kernels/test_gated_mlp.py has the large sizes."""

import itertools
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch._dynamo.testing import AotEagerAndRecordGraphs
from torch.autograd import gradcheck, gradgradcheck
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts
from torch.utils.flop_counter import FlopCounterMode

import torch_gemm
from torch_gemm import gated_linear, gated_mlp

from .operator_cases import assert_equal, freed, saved_shapes
from .test_gated_linear import each_activation
from .test_linear import ACTIVATIONS, with_gradients

PRIVATE = torch.ops.mygemm


def mlp(device, dtype=torch.float64, *, rows=(2, 5), h=3, i=7, n=4, trained=range(4)):
    shapes = [(*rows, h), (i, h), (i, h), (n, i)]
    return tuple(
        torch.randn(shape, dtype=dtype, device=device, requires_grad=index in trained)
        for index, shape in enumerate(shapes)
    )


def composed(x, gate, up, down, activation="silu"):
    return F.linear(ACTIVATIONS[activation](F.linear(x, gate)) * F.linear(x, up), down)


def assert_like_composed(function, tensors, **options):
    torch.testing.assert_close(
        *(with_gradients(partial(f, **options), tensors) for f in (function, composed))
    )


@each_activation
def test_values_and_gradients(device, activation):
    assert_like_composed(gated_mlp, mlp(device), activation=activation)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_without_gradients_it_is_gated_linear_and_a_product(device, mode):
    *layer, down = mlp(device, torch.bfloat16)
    with mode():
        assert_equal(gated_mlp(*layer, down), torch_gemm.linear(gated_linear(*layer), down))


@pytest.mark.parametrize("rows", [(), (1,), (2, 3, 4), (0,), (2, 0)], ids=str)
def test_any_rank_and_empty_sizes(device, rows):
    for h, i, n in ((3, 7, 4), (0, 7, 4), (3, 0, 4), (3, 7, 0), (1, 1, 1)):
        tensors = mlp(device, torch.float32, rows=rows, h=h, i=i, n=n)
        integers = [tensor.detach().round().requires_grad_() for tensor in tensors]
        assert_like_composed(gated_mlp, integers, activation="relu")  # Exact in any order.


def test_any_strides(device):
    x, gate, up, down = mlp(device, h=7, n=7)
    both = torch.cat([gate, up])
    for weights in (
        (*both.chunk(2), down),
        (both[::2], both[1::2], down.T),
        (gate.T, up.T, down),
        (gate, up.T, down[:1].expand(7, 7)),
    ):
        assert_like_composed(gated_mlp, (x.transpose(0, 1), *weights))


@each_activation
def test_every_kind_of_derivative(activation):
    tensors = mlp("cpu", rows=(2, 2))
    function = partial(gated_mlp, activation=activation)
    checks = {"check_batched_grad": True, "fast_mode": True}
    assert gradcheck(function, tensors, check_forward_ad=True, **checks)
    assert gradgradcheck(function, tensors, check_fwd_over_rev=True, **checks)


def test_torch_func():
    x, *weights = mlp("cpu", trained=())

    def transformed(layer):
        def loss(x, *weights):
            return layer(x, *weights).square().sum()

        by_sample = torch.vmap(torch.func.grad(loss, (1, 2, 3)), (0, None, None, None))
        twice = torch.func.jacrev(torch.func.jacrev(loss, 1), 3)
        return [f(x, *weights) for f in (by_sample, twice, torch.func.hessian(loss))]

    torch.testing.assert_close(transformed(gated_mlp), transformed(composed))
    assert_like_composed(torch.vmap(gated_mlp, (0, None, None, None)), mlp("cpu"))


def test_any_of_the_inputs_may_be_frozen():
    for count in (1, 2, 3):
        for trained in itertools.combinations(range(4), count):
            tensors = mlp("cpu", trained=trained)
            outcomes = []
            for function in (gated_mlp, composed):
                with FlopCounterMode(display=False) as counter:
                    loss = function(*tensors).square().sum()
                    gradients = torch.autograd.grad(loss, [tensors[i] for i in trained])
                outcomes.append((gradients, counter.get_total_flops()))
            torch.testing.assert_close(*outcomes)


@pytest.mark.parametrize(
    ("trained", "shapes"),
    [
        (range(4), [(10, 3), (3, 7), (3, 7), (10, 2, 7), (4, 7)]),
        ([0], [(3, 7), (3, 7), (10, 2, 7), (4, 7)]),
        ([2], [(10, 3), (10, 2, 7), (4, 7)]),
        ([3], [(10, 7)]),
    ],
    ids=str,
)
def test_only_what_a_gradient_needs_is_saved(trained, shapes):
    assert saved_shapes(gated_mlp, *mlp("cpu", trained=trained)) == shapes


def test_the_weights_gradients_are_one_product_and_are_not_copied(device):
    x, gate, up, down = mlp(device)
    gated_mlp(x, gate, up, down).sum().backward()
    assert up.grad.data_ptr() == gate.grad.data_ptr() + gate.nbytes


def test_a_write_to_an_input_is_noticed_and_one_to_the_result_is_harmless():
    tensors = mlp("cpu")
    assert_like_composed(lambda *tensors: gated_mlp(*tensors).mul_(2).div_(2), tensors)
    for tensor in tensors:
        result = gated_mlp(*tensors)
        tensor.detach().add_(1)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            result.sum().backward()


def test_a_weight_that_is_freed_before_the_backward_pass(device):
    x, gate, up, down = mlp(device)
    result = gated_mlp(x, gate, up, down)
    down.data = freed(down.detach())
    with pytest.raises(RuntimeError, match=r"gated_mlp: down .* storage has been freed"):
        result.sum().backward()


def test_autocast(device):
    tensors = mlp(device, torch.float32)
    with torch.autocast(device, torch.bfloat16):
        result = gated_mlp(*tensors)
    expected = gated_mlp(*(tensor.bfloat16() for tensor in tensors))
    assert_equal(*((y, torch.autograd.grad(y.sum(), tensors)) for y in (result, expected)))


@pytest.mark.parametrize(("kept", "products"), [([], 2), (torch_gemm.product_operators(), 0)])
def test_checkpointing_never_repeats_the_last_product(kept, products):
    tensors = mlp("cpu", n=3)
    context = partial(create_selective_checkpoint_contexts, kept)
    options = {"context_fn": context} if kept else {}
    checkpointed = partial(checkpoint, gated_mlp, use_reentrant=False, **options)
    with FlopCounterMode(display=False) as counter:
        actual = with_gradients(checkpointed, tensors)
    assert_equal(actual, with_gradients(gated_mlp, tensors))
    assert counter.get_total_flops() == (9 + products) * 2 * 10 * 3 * 7


@pytest.mark.parametrize("trained", [(), range(4)], ids=str)
def test_opcheck(trained):
    report = torch.library.opcheck(PRIVATE.gated_mlp.default, mlp("cpu", trained=trained))
    assert set(report.values()) == {"SUCCESS"}


def test_one_graph_serves_every_size_and_saves_no_hidden_values():
    torch.compiler.reset()
    backend = AotEagerAndRecordGraphs()
    compiled = torch.compile(gated_mlp, backend=backend, fullgraph=True, dynamic=True)
    for rows, h, i, n in [((2, 5), 3, 7, 4), ((6, 4), 9, 16, 5)]:
        assert_like_composed(compiled, mlp("cpu", rows=rows, h=h, i=i, n=n))
    (backward,) = backend.bw_graphs
    targets = {node.target for node in backward.graph.nodes}
    assert {
        PRIVATE._backward_through_gate.default,
        PRIVATE._gated_weight_gradients.default,
    } < targets
    saved = saved_shapes(compiled, *mlp("cpu"))
    assert (10, 2, 7) in saved and (10, 7) not in saved


def test_inductor(device):
    torch.compiler.reset()
    assert_like_composed(torch.compile(gated_mlp, fullgraph=True), mlp(device))


def test_compiled_autograd(device):
    tensors = mlp(device)
    torch.compiler.reset()
    compiler = partial(torch.compile, backend="aot_eager", fullgraph=True)
    for activation in ("silu", "gelu"):  # The second pass may not reuse the graph of the first.
        with torch._dynamo.compiled_autograd._enable(compiler):
            actual = with_gradients(partial(gated_mlp, activation=activation), tensors)
        assert_equal(actual, with_gradients(partial(gated_mlp, activation=activation), tensors))


class Layer(torch.nn.Module):
    def forward(self, *tensors):
        return gated_mlp(*tensors)


def test_an_exported_program_still_trains():
    program = torch.export.export(Layer(), mlp("cpu", trained=()))
    for module in (program.module(), program.run_decompositions().module()):
        assert_like_composed(module, mlp("cpu"))


SHAPES = r"x must be \(..., H\), gate and up both \(I, H\), and down \(N, I\), but their shapes are"
ERRORS = {
    rf"{SHAPES} \[2, 5, 2\]": lambda x, gate, up, down: (x[..., :2], gate, up, down),
    rf"{SHAPES} .* \[1, 3\] and": lambda x, gate, up, down: (x, gate, up[:1], down),
    rf"{SHAPES} .* and \[7, 4\]": lambda x, gate, up, down: (x, gate, up, down.T),
    rf"{SHAPES} .* and \[7\]": lambda x, gate, up, down: (x, gate, up, down[0]),
    "down must have the dtype of x, torch.float64, not": lambda *t: (*t[:3], t[3].float()),
    "x must be float16, .* not torch.int32": lambda *tensors: (t.int() for t in tensors),
    "gate must be dense": lambda x, gate, up, down: (x, gate.to_sparse(), up, down),
    "tensors must be on one device, .* down is on meta": lambda *t: (*t[:3], t[3].to("meta")),
}


@pytest.mark.parametrize("trained", [(), range(4)], ids=str)
def test_errors(trained):
    tensors = mlp("cpu", trained=trained)
    for message, spoil in ERRORS.items():
        with pytest.raises(RuntimeError, match=f"mygemm::gated_mlp: {message}"):
            gated_mlp(*spoil(*tensors))
    with pytest.raises(
        ValueError, match="gated_mlp: unknown activation 'tanh'; the choices are 'r"
    ):
        gated_mlp(*tensors, activation="tanh")
