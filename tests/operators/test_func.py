"""torch.func's transforms give what they give for PyTorch's own operators."""

import itertools
from functools import partial

import pytest
import torch
from torch import func

import torch_gemm

from .operator_cases import arguments, assert_equal, each_operator, factors, ours, small_integers


def both(name):
    return [partial(function, **factors(name)) for function in (ours(name), getattr(torch, name))]


def mapped(tensor, dim, count=4):
    if dim is None:
        return tensor
    return small_integers((count, *tensor.shape), tensor.dtype, tensor.device).movedim(0, dim)


@each_operator
def test_vmap_over_any_of_the_inputs(device, name):
    *bias, a, b = arguments(name, device)
    full = small_integers((a @ b).shape, a.dtype, device)
    for c in [bias, [full], [full[..., :1]], [bias[0][0]]] if bias else [[]]:
        for dims in itertools.product([None, 0, -1], repeat=len(c) + 2):
            if any(dim is not None for dim in dims):
                tensors = list(map(mapped, (*c, a, b), dims))
                assert_equal(*(func.vmap(f, dims)(*tensors) for f in both(name)))


@each_operator
def test_nested_vmap(device, name):
    *c, a, b = arguments(name, device)
    shared = (None,) * len(c)
    tensors = (*c, mapped(a, 0), mapped(b, 0, count=3))
    nested = [func.vmap(func.vmap(f, (*shared, 0, None)), (*shared, None, 0)) for f in both(name)]
    assert_equal(*(f(*tensors) for f in nested))


def test_vmap_checks_ranks(device):
    x = torch.ones(4, 3, device=device)
    with pytest.raises(RuntimeError, match=r"must be 2-D, but got \[3\], \[3, 4\]"):
        func.vmap(torch_gemm.mm, (0, None))(x, x.T)


@each_operator
@pytest.mark.parametrize("transform", [func.grad, func.jacrev, func.jacfwd, func.hessian])
def test_derivatives(device, name, transform):
    tensors = arguments(name, device, torch.float64, m=2, n=3, k=2)

    def derivative(function):
        every_input = tuple(range(len(tensors)))
        return transform(lambda *xs: function(*xs).square().sum(), every_input)(*tensors)

    assert_equal(*map(derivative, both(name)))


def test_per_sample_gradients(device):
    c, x, weight = arguments("addmm", device)
    samples = mapped(x, 0)

    def per_sample(function):
        gradient = func.grad(lambda weight, x: function(c, x, weight).square().sum())
        return func.vmap(gradient, (None, 0))(weight, samples)

    assert_equal(*map(per_sample, both("addmm")))
