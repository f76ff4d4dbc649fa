"""A fused activation is as accurate as float32 allows, and has the same bits from every plan."""

import math
from functools import partial

import pytest
import torch
import torch.nn.functional as F

from .checker import Checker
from .operands import ACTIVATIONS, arrange, lay_out, pair, small_integers
from .plans import each_gpu_family, each_kind, each_variant_and_kind, multiply

each_activation = pytest.mark.parametrize("activation", ACTIVATIONS)


def activate(values, activation):
    one = torch.ones(1, 1, device=values.device)
    return multiply(values[:, None], one, "naive", activation=activation)[:, 0]


@pytest.mark.gpu
@each_activation
def test_accuracy(activation):
    sizes = torch.cat([torch.linspace(0, 12, 100001), torch.logspace(-30, 38, 1001)]).cuda()
    values = torch.cat([sizes, -sizes])
    error = (activate(values, activation) - ACTIVATIONS[activation](values.double())).abs()
    # On the negative side the result vanishes, and the bound is on the error itself.
    scale = torch.where(values < 0, values.abs().clamp(max=1), values)
    assert (error <= 4e-7 * scale).all()


@pytest.mark.gpu
@each_activation
def test_infinities_and_nan_are_as_in_pytorch(activation):
    theirs = {"gelu": F.gelu, "gelu_tanh": partial(F.gelu, approximate="tanh")}
    values = torch.tensor([math.inf, -math.inf, math.nan, 0], device="cuda")
    expected = {**ACTIVATIONS, **theirs}[activation](values)
    torch.testing.assert_close(activate(values, activation), expected, equal_nan=True)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32], ids=str)
@each_gpu_family
def test_every_plan_agrees_with_naive(device, family, dtype):
    select = each_kind if dtype == torch.bfloat16 else each_variant_and_kind
    shapes = ((392, 584, 136), (264, 263, 72), (8, 200, 1032), (3, 136, 520))
    with Checker(family) as checker:
        for turn, (m, n, k) in enumerate(shapes):
            a, b = pair((m, n, k), dtype, device)
            a, b = arrange(a / 16, b, "nt")  # The sums stay exact, and lie where activations bend.
            whole = small_integers((m, n), dtype, device)
            addends = (None, whole[0], whole, lay_out(whole, "t"))
            for index, activation in enumerate(ACTIVATIONS):
                options = {"c": addends[(turn + index) % 4], "activation": activation}
                checker.check(a, b, multiply(a, b, "naive", **options), select=select, **options)
