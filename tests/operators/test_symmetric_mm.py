"""symmetric_mm among PyTorch's features. tests/kernels/test_symmetric_mm.py has its plans."""

import itertools
import math
from functools import partial

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck

import torch_gemm
from torch_gemm import symmetric_mm

from .operator_cases import assert_equal, freed, small_integers

DTYPES = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
DTYPES += [torch.complex64, torch.complex128]
each_rank = pytest.mark.parametrize("batch", [(), (2,)], ids=["2-D", "3-D"])


def operands(device, dtype=torch.float32, *, batch=(), n=5, k=3, requires_grad=False):
    """(a, b, c), where b is not a's transpose, yet a @ b and c are symmetric."""
    a, weights, c = (small_integers(s, dtype, device) for s in [(*batch, n, k), (k, 1), (n, n)])
    return tuple(t.requires_grad_(requires_grad) for t in (a, weights * a.mT, c + c.T))


def dense(a, b, c=None, *, beta=1, alpha=1):
    return alpha * (a @ b) if c is None else beta * c + alpha * (a @ b)


def mirrored(square):
    return square.tril() + square.tril(-1).mT


def with_gradients(function, tensors):
    result = function(*tensors)
    ramp = torch.arange(result.shape[-1], device=result.device)  # Not symmetric.
    return result, torch.autograd.grad((result * ramp).sum(), tensors)


@each_rank
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_values(device, dtype, batch):
    a, b, c = operands(device, dtype, batch=batch)
    factors = {"beta": 2 - 1j, "alpha": 3j} if dtype.is_complex else {"beta": 0.5, "alpha": -2}
    for tensors in ((a, a.mT), (a, b), (a, a.mT, c), (a, b, c), (a, b, c[0, 0])):
        for options in ({}, factors):
            result = symmetric_mm(*tensors, **options)
            assert result.is_contiguous()
            assert_equal(result, dense(*tensors, **options))


@each_rank
@pytest.mark.parametrize(("k", "alpha"), [(3, 2), (3, 0), (0, 2)])
def test_the_lower_triangle_serves_both_halves(device, batch, k, alpha):
    shapes = [(*batch, 5, k), (*batch, k, 5), (5, 5)]
    a, b, c = (small_integers(shape, torch.float32, device) for shape in shapes)
    for tensors in ((a, b), (a, b, c), (a, a.mT, c)):
        assert_equal(symmetric_mm(*tensors, alpha=alpha), mirrored(dense(*tensors, alpha=alpha)))


def test_a_conjugate_transpose_is_mirrored_as_it_is(device):
    a = small_integers((5, 3), torch.complex64, device)
    assert_equal(symmetric_mm(a, a.mH), mirrored(a @ a.mH))


def test_a_term_whose_factor_is_zero_is_not_read(device):
    a, b, c = operands(device)
    assert_equal(symmetric_mm(a, b, c * math.nan, beta=0), a @ b)
    assert_equal(symmetric_mm(a * math.nan, b, c, alpha=0), c)
    assert_equal(symmetric_mm(a * math.nan, b, alpha=0), torch.zeros_like(c))


@pytest.mark.parametrize("shape", [(0, 3), (0, 0), (2, 0, 3), (0, 5, 3), (0, 2**20, 3)], ids=str)
def test_an_empty_result(device, shape):
    a = torch.empty(shape, device=device)
    assert symmetric_mm(a, a.mT).shape == (*shape[:-1], shape[-2])


@each_rank
@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128], ids=str)
def test_against_finite_differences(batch, dtype):
    """The steps stay among symmetric products."""
    factors = {"beta": 0.5 - 1j, "alpha": 2 + 3j} if dtype.is_complex else {"beta": 3, "alpha": -2}

    def function(a, weights, c):
        with_c = symmetric_mm(a, weights * a.mT, c + c.T, **factors)
        return with_c, symmetric_mm(a, a.mT, **factors)

    shapes = [(*batch, 3, 2), (2, 1), (3, 3)]
    tensors = [torch.randn(shape, dtype=dtype, requires_grad=True) for shape in shapes]
    assert gradcheck(function, tensors, check_forward_ad=True, check_batched_grad=True)
    assert gradgradcheck(function, tensors, check_fwd_over_rev=True, fast_mode=True)


@each_rank
@pytest.mark.parametrize("count", [2, 3])
def test_the_derivatives_are_the_dense_products(device, batch, count):
    tensors = operands(device, batch=batch, requires_grad=True)[:count]
    tangents = tuple(small_integers(t.shape, t.dtype, device) for t in tensors)
    both = [partial(function, beta=3, alpha=-2) for function in (symmetric_mm, dense)]
    assert_equal(*(with_gradients(f, tensors) for f in both))
    assert_equal(*(torch.func.jvp(f, tensors, tangents) for f in both))


@each_rank
@pytest.mark.parametrize("count", [2, 3])
def test_vmap_over_any_of_the_inputs(batch, count):
    def reference(*tensors):
        return mirrored(dense(*tensors, alpha=2))

    for dims in itertools.product([None, 0, -1], repeat=count):
        if any(dim is not None for dim in dims):
            tensors = [
                t if dim is None else torch.stack([t, t.flip(-1), t + 1], dim)
                for t, dim in zip(operands("cpu", batch=batch), dims, strict=False)
            ]
            both = (partial(symmetric_mm, alpha=2), reference)
            assert_equal(*(torch.vmap(f, dims)(*tensors) for f in both))


def test_nested_transforms():
    x = torch.randn(2, 3, 4, 2, dtype=torch.float64)

    def hessians(product):
        return torch.vmap(torch.vmap(torch.func.hessian(lambda a: product(a, a.T).sin().sum())))(x)

    torch.testing.assert_close(hessians(symmetric_mm), hessians(torch.mm))


def test_autocast(device):
    tensors = operands(device, requires_grad=True)
    with torch.autocast(device, torch.bfloat16):
        both = (symmetric_mm, lambda a, b, c: torch.addmm(c, a, b))
        assert_equal(*(with_gradients(f, tensors) for f in both))


def test_meta():
    a = torch.empty(2, 5, 3, dtype=torch.float16, device="meta")
    result = symmetric_mm(a, a.mT)
    assert (result.shape, result.dtype, result.device) == ((2, 5, 5), a.dtype, a.device)


@pytest.mark.parametrize("count", [2, 3])
def test_opcheck(count):
    tensors = operands("cpu", batch=(2,), requires_grad=True)[:count]
    report = torch.library.opcheck(torch.ops.mygemm.symmetric_mm.default, tensors, {"alpha": 2})
    assert set(report.values()) == {"SUCCESS"}


def test_one_graph_serves_every_size():
    def function(a, b, c):
        return symmetric_mm(a, b, c, beta=0.5) + symmetric_mm(a, a.mT, alpha=2, precision="ieee")

    torch.compiler.reset()
    compiled = torch.compile(function, backend="aot_eager", fullgraph=True, dynamic=True)
    with torch._dynamo.config.patch(error_on_recompile=True):
        for batch, n, k in [(4, 5, 3), (6, 16, 33), (8, 8, 8)]:
            tensors = operands("cpu", batch=(batch,), n=n, k=k, requires_grad=True)
            assert_equal(*(with_gradients(f, tensors) for f in (compiled, function)))


def test_export():
    class Gram(torch.nn.Module):
        def forward(self, x):
            return symmetric_mm(x, x.T, alpha=0.5)

    sizes = [{0: torch.export.Dim("n"), 1: torch.export.Dim("k")}]
    program = torch.export.export(Gram(), (torch.ones(5, 3),), dynamic_shapes=sizes)
    assert torch.ops.mygemm.symmetric_mm.default in {node.target for node in program.graph.nodes}
    x = small_integers((9, 4), torch.float32, "cpu")
    assert_equal(program.module()(x), 0.5 * x @ x.T)


ERRORS = {
    r"the result must be square, but a has shape \[5, 3\] and b has shape \[3, 4\]": (
        lambda a, b, c: (a, b[:, :4])
    ),
    "a must have as many columns as b has rows": lambda a, b, c: (a, b[:2]),
    r"a and b must be both 2-D or both 3-D, but a has shape \[5,": lambda a, b, c: (a, b[None]),
    r"a and b must be both 2-D or both 3-D, but a has shape \[3\]": lambda a, b, c: (a[0], b),
    "a and b must have the same batch size": lambda a, b, c: (a[None], b.expand(2, 3, 5)),
    "a and b must share one of .* but a is torch.int32": lambda a, b, c: (a.int(), b.int()),
    "a and b must share one of .* b is torch.bfloat16$": lambda a, b, c: (a, b.bfloat16()),
    r"c has shape \[4, 4\]": lambda a, b, c: (a, b, c[:4, :4]),
    "c must have the dtype of the operands": lambda a, b, c: (a, b, c.double()),
    "c has shape .* storage has been freed": lambda a, b, c: (a, b, freed(c)),
}


@pytest.mark.parametrize("message", ERRORS)
def test_tensors_that_do_not_fit(message):
    with pytest.raises(RuntimeError, match=f"mygemm::symmetric_mm: {message}"):
        symmetric_mm(*ERRORS[message](*operands("cpu")))


def test_options_that_do_not_fit():
    a, b, _ = operands("cpu")
    with pytest.raises(RuntimeError, match="alpha must be real"):
        symmetric_mm(a, b, alpha=1j)
    with pytest.raises(ValueError, match="unknown precision 'low'"):
        symmetric_mm(a, b, precision="low")
    with pytest.raises(ValueError, match="unknown kernel"):
        symmetric_mm(a, b, kernel="fastest")


def test_explain(device):
    a, b, c = operands(device)
    explanation = torch_gemm.explain(a, b, symmetric=True, c=c)
    kernel = explanation.kernel if explanation.candidates else None
    assert_equal(symmetric_mm(a, b, c, kernel=kernel), dense(a, b, c))
    with pytest.raises(RuntimeError, match="must be square"):
        torch_gemm.explain(a, b[:, :4], symmetric=True)
    for options in ({"c": c}, {"symmetric": True, "out_dtype": torch.float32}):
        with pytest.raises(ValueError, match="symmetric=True takes no"):
            torch_gemm.explain(a, b, **options)
