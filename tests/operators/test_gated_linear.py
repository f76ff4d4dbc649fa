"""gated_linear among PyTorch's features. tests/kernels/test_gated_linear.py has its plans."""

import itertools
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch._dynamo.testing import AotEagerAndRecordGraphs
from torch.autograd import forward_ad, gradcheck, gradgradcheck

import torch_gemm
from torch_gemm import gated_linear

from .operator_cases import assert_equal, saved_shapes, small_integers
from .test_linear import ACTIVATIONS, operators_run, with_gradients

each_activation = pytest.mark.parametrize("activation", [name for name in ACTIVATIONS if name])
FUSED = torch.ops.mygemm._gated_mm.default


def layer(device, dtype=torch.bfloat16, *, rows=(2, 5), n=7, k=3, requires_grad=False):
    """(x, gate, up), whose sums are exact in float32 and lie where the activations bend."""
    x, gate, up = (small_integers(s, dtype, device) for s in [(*rows, k), (n, k), (n, k)])
    return tuple(t.requires_grad_(requires_grad) for t in (x / 8, gate, up))


def composed(x, gate, up, activation="silu"):
    return ACTIVATIONS[activation](F.linear(x, gate)) * F.linear(x, up)


def assert_rounded_once(result, x, gate, up, activation="silu"):
    expected = composed(x.double(), gate.double(), up.double(), activation)
    assert result.dtype == x.dtype and result.is_contiguous()
    slack = 1e-13 if x.dtype == torch.float64 else 1e-5
    rtol = torch.finfo(x.dtype).eps / 2 + slack
    torch.testing.assert_close(result.double(), expected, rtol=rtol, atol=slack)


@each_activation
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_the_result_is_rounded_once(device, activation, dtype):
    tensors = layer(device, dtype, rows=(33,), n=77, k=136)
    assert_rounded_once(gated_linear(*tensors, activation=activation), *tensors, activation)


@pytest.mark.parametrize("rows", [(), (1,), (2, 3, 4), (0,), (2, 0)], ids=str)
def test_any_rank_and_empty_sizes(device, rows):
    for n, k in ((7, 3), (0, 3), (7, 0), (1, 1)):
        tensors = layer(device, rows=rows, n=n, k=k)
        assert_rounded_once(gated_linear(*tensors), *tensors)


def test_the_weights_may_lie_anywhere(device):
    x, gate, up = layer(device, n=8, k=8)
    both = torch.cat([gate, up])
    for weights in (
        both.chunk(2),
        both.chunk(2)[::-1],
        (both[::2], both[1::2]),
        (gate, gate),
        (gate.T, up.T),
        (gate, up.T),
        (both[::2], up),
        (gate[:1].expand(8, 8), up),
    ):
        assert_rounded_once(gated_linear(x.transpose(0, 1), *weights), x.transpose(0, 1), *weights)


def test_weights_are_copied_only_if_their_strides_differ():
    x, gate, up = layer("cpu", rows=(5,), n=8, k=8)
    assert "aten::clone" not in operators_run(lambda: gated_linear(x, gate.T, up.T))
    assert "aten::clone" in operators_run(lambda: gated_linear(x, gate, up.T))


@each_activation
def test_against_finite_differences(activation):
    shapes = [(2, 2, 3), (4, 3), (4, 3)]
    tensors = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]
    function = partial(gated_linear, activation=activation)
    assert gradcheck(function, tensors, check_forward_ad=True, check_batched_grad=True)
    assert gradgradcheck(function, tensors, check_fwd_over_rev=True, fast_mode=True)


@pytest.mark.parametrize("activation", ["relu", "silu"])
@pytest.mark.parametrize("index", range(3), ids=["x", "gate", "up"])
def test_each_input_alone_has_its_derivatives_in_16_bits(device, activation, index):
    tensors = layer(device)

    def derivatives(function):
        def of_one(tensor):
            return function(*tensors[:index], tensor, *tensors[index + 1 :], activation=activation)

        with torch.no_grad(), forward_ad.dual_level():
            dual = forward_ad.make_dual(tensors[index], torch.ones_like(tensors[index]))
            tangent = forward_ad.unpack_dual(of_one(dual)).tangent
        return tangent, with_gradients(of_one, [tensors[index].clone().requires_grad_()])

    # Our gradients are rounded less often.
    torch.testing.assert_close(*map(derivatives, (gated_linear, composed)), rtol=2**-6, atol=2**-9)


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_it_is_one_operator_which_keeps_the_factors_for_a_gradient(mode):
    tensors = layer("cpu", requires_grad=True)
    with mode():
        names = operators_run(lambda: gated_linear(*tensors))
        saved = saved_shapes(gated_linear, *tensors)
    assert "mygemm::mm" not in names
    assert saved == ([(10, 3), (3, 7), (3, 7), (10, 2, 7)] if mode is torch.enable_grad else [])


def test_vmap_over_any_of_the_inputs():
    for dims in itertools.product([None, 0, -1], repeat=3):
        if any(dim is not None for dim in dims):
            pairs = zip(layer("cpu"), layer("cpu"), dims, strict=True)
            tensors = [t if dim is None else torch.stack([t, u], dim) for t, u, dim in pairs]
            assert_equal(*(torch.vmap(f, dims)(*tensors) for f in (gated_linear, composed)))


def test_autocast(device):
    tensors = layer(device, torch.float32, requires_grad=True)
    with torch.autocast(device, torch.bfloat16):
        torch.testing.assert_close(
            *(with_gradients(f, tensors) for f in (gated_linear, composed)), rtol=0.02, atol=0.02
        )
        with torch.no_grad():
            result = gated_linear(*tensors)
    assert_rounded_once(result, *(tensor.detach().bfloat16() for tensor in tensors))


def test_meta():
    result = gated_linear(*layer("meta"))
    assert (result.shape, result.dtype, result.is_meta) == ((2, 5, 7), torch.bfloat16, True)


@pytest.mark.parametrize("requires_grad", [False, True])
def test_opcheck(requires_grad):
    tensors = layer("cpu", requires_grad=requires_grad)
    report = torch.library.opcheck(torch.ops.mygemm.gated_linear.default, tensors)
    assert set(report.values()) == {"SUCCESS"}


@pytest.mark.parametrize("training", [False, True])
def test_one_graph_serves_every_size_and_is_fused_in_inference(training):
    torch.compiler.reset()
    backend = AotEagerAndRecordGraphs()
    compiled = torch.compile(gated_linear, backend=backend, fullgraph=True, dynamic=True)
    for rows, n, k in [((2, 5), 7, 3), ((6, 4), 9, 16)]:
        tensors = layer("cpu", rows=rows, n=n, k=k, requires_grad=True)
        if training:
            assert_equal(*(with_gradients(f, tensors) for f in (compiled, gated_linear)))
        else:
            with torch.no_grad():
                assert_rounded_once(compiled(*tensors), *tensors)
    (graph,) = backend.fw_graphs
    assert (FUSED in {node.target for node in graph.graph.nodes}) != training


class Layer(torch.nn.Module):
    def forward(self, x, gate, up):
        return gated_linear(x, gate, up, activation="gelu")


def test_an_exported_program_is_fused_and_still_trains():
    sizes = [{1: torch.export.Dim("tokens")}, None, None]
    program = torch.export.export(Layer(), layer("cpu"), dynamic_shapes=sizes)
    decomposed = program.run_decompositions()
    assert torch.ops.mygemm.gated_linear.default in {node.target for node in program.graph.nodes}
    assert FUSED in {node.target for node in decomposed.graph.nodes}
    tensors = layer("cpu", rows=(2, 9), requires_grad=True)
    for module in (program.module(), decomposed.module()):
        assert_equal(*(with_gradients(f, tensors) for f in (module, Layer())))


SHAPES = r"x must be \(..., K\), and gate and up both \(N, K\), but their shapes are"
DTYPES = "x, gate and up must share one of float16, bfloat16, float32 and float64, but are"
ERRORS = {
    rf"{SHAPES} \[2, 5, 2\], \[7, 3\] and \[7, 3\]": lambda x, gate, up: (x[..., :2], gate, up),
    rf"{SHAPES} .* and \[1, 3\]": lambda x, gate, up: (x, gate, up[:1]),
    rf"{SHAPES} .* \[3\] and \[3\]": lambda x, gate, up: (x, gate[0], up[0]),
    rf"{SHAPES} \[\]": lambda x, gate, up: (x[0, 0, 0], gate, up),
    f"{DTYPES} .* and torch.float32": lambda x, gate, up: (x, gate, up.float()),
    f"{DTYPES} torch.int32": lambda *tensors: (t.int() for t in tensors),
    f"{DTYPES} torch.complex64": lambda *tensors: (t.cfloat() for t in tensors),
    f"{DTYPES} torch.float8_e5m2": lambda *tensors: (t.to(torch.float8_e5m2) for t in tensors),
    "gate must be dense": lambda x, gate, up: (x, gate.to_sparse(), up),
    "tensors must be on one device, .* up is on meta": lambda x, g, up: (x, g, up.to("meta")),
}


@pytest.mark.parametrize("message", ERRORS)
def test_tensors_that_do_not_fit(message):
    with pytest.raises(RuntimeError, match=f"mygemm::gated_linear: {message}"):
        gated_linear(*ERRORS[message](*layer("cpu")))


def test_options_that_do_not_fit():
    tensors = layer("cpu")
    with pytest.raises(ValueError, match=r"gated_linear: unknown activation 'none'.* are 'relu'"):
        gated_linear(*tensors, activation="none")
    with pytest.raises(ValueError, match="unknown precision 'low'"):
        gated_linear(*tensors, precision="low")
    with pytest.raises(ValueError, match="unknown kernel"):
        gated_linear(*tensors, kernel="fastest")


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
def test_explain(device, dtype):
    x, gate, up = layer(device, dtype, rows=(5,))
    explanation = torch_gemm.explain(x, gate.T, up=up.T)
    kernel = explanation.kernel if explanation.candidates else None
    assert_rounded_once(gated_linear(x, gate, up, kernel=kernel), x, gate, up)
    with pytest.raises(RuntimeError, match="up must have the shape and dtype of b"):
        torch_gemm.explain(x, gate.T, up=up)
    with pytest.raises(ValueError, match="up goes with no"):
        torch_gemm.explain(x, gate.T, up=up.T, symmetric=True)
