"""On random data, every element's error stays within a bound in terms of |A| @ |B|."""

import itertools
import math

import pytest
import torch

from .checker import Checker
from .operands import FLOAT_FORMATS, ORDERS, arrange, pair, random_values, widen
from .plans import each_target, each_variant_and_kind

SHAPES = ((136, 264, 4104), (67, 131, 45), (16, 136, 16384), (3, 264, 4104), (301, 16, 16, 16))


def uniform(size, dtype, device):
    """No sign ever changes, so an error that leans one way adds up."""
    return torch.rand(size, dtype=dtype, device=device)


def error_bound(a, b, exact, number_format, values):
    k = a.shape[-1]
    epsilon = torch.finfo(torch.promote_types(a.dtype, torch.float32)).eps
    # Errors of either sign grow as the root of K. But Tensor Cores truncate their sum, once for
    # every 8 or 16 terms, and without cancellation those errors grow as K itself.
    narrow = a.dtype.itemsize == 2 or number_format.precision == "tf32"
    steps = 8 + 2 * math.sqrt(k) + (k / 8 if narrow and values is uniform else 0)
    term_error = 2**-10 if number_format.precision == "tf32" else 0
    sum_error = (epsilon * steps + term_error) * (widen(a).abs() @ widen(b).abs())
    limits = torch.finfo(number_format.result_dtype)
    return sum_error + limits.eps / 2 * (exact.abs() + sum_error + limits.tiny)


@pytest.mark.parametrize("number_format", FLOAT_FORMATS, ids=str)
@each_target
def test_error_is_bounded(device, family, number_format):
    cases = itertools.product((random_values, uniform), SHAPES)
    with Checker(family) as checker:
        for (values, shape), orders in zip(cases, itertools.cycle(ORDERS)):
            a, b = arrange(*pair(shape, number_format.dtype, device, values), orders)
            exact = widen(a) @ widen(b)
            bound = error_bound(a, b, exact, number_format, values)
            options = number_format.options
            checker.check(a, b, exact, bound=bound, select=each_variant_and_kind, **options)
