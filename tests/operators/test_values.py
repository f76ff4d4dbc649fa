"""What the operators compute, whichever kernel runs."""

import math

import pytest
import torch

import torch_gemm

from .operator_cases import (
    arguments,
    assert_equal,
    each_operator,
    exact,
    factors,
    ours,
    small_integers,
)

FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
COMPLEX = [torch.complex64, torch.complex128]
INTEGERS = [torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64]


@each_operator
@pytest.mark.parametrize("dtype", FLOATS + COMPLEX + INTEGERS, ids=str)
def test_every_dtype(device, name, dtype):
    tensors = arguments(name, device, dtype, m=19, n=23, k=40)
    options = factors(name, 2 - 1j, 3j) if dtype.is_complex else factors(name)
    assert_equal(ours(name)(*tensors, **options), exact(name, *tensors, **options))


@each_operator
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.int8, torch.uint8], ids=str)
@pytest.mark.parametrize("wide_c", [False, True])
def test_out_dtype_keeps_what_the_narrow_dtype_would_lose(device, name, dtype, wide_c):
    wide = torch.float32 if dtype.is_floating_point else torch.int32
    *c, a, b = arguments(name, device, dtype, k=2049)
    tensors = [*(t.to(wide) + 4097 if wide_c else t for t in c), a.fill_(1), b.fill_(1)]
    assert_equal(ours(name)(*tensors, out_dtype=wide), exact(name, *tensors, out_dtype=wide))


@each_operator
def test_strided_operands_give_a_contiguous_result(device, name):
    *c, a, b = arguments(name, device, m=12, n=14, k=9)
    tensors = [*(t[1::2] for t in c), a.mT.contiguous().mT[..., 1::2, :], b[..., 1::2]]
    result = ours(name)(*tensors)
    assert result.is_contiguous()
    assert_equal(result, exact(name, *tensors))


@pytest.mark.parametrize("shape", [(), (1,), (7,), (5, 1), (5, 7), (2, 1, 1), (2, 1, 7), (2, 5, 7)])
def test_c_broadcasts(device, shape):
    a, b = arguments("bmm", device)
    c = small_integers(shape[::-1], torch.float32, device).permute(tuple(range(len(shape)))[::-1])
    assert_equal(torch_gemm.baddbmm(c, a, b), exact("baddbmm", c, a, b))
    if len(shape) < 3:
        assert_equal(torch_gemm.addmm(c, a[0], b[0]), exact("addmm", c, a[0], b[0]))


@pytest.mark.parametrize("shape", [(16,), (16, 1), (16, 16)])
def test_bias_is_added_before_rounding(device, shape):
    a = torch.ones(16, 257, dtype=torch.bfloat16, device=device)
    assert_equal(torch_gemm.addmm(a.new_full(shape, -256), a, a.T), a.new_ones(16, 16))


@each_operator
@pytest.mark.parametrize("size", ["m", "n", "k", "batch"])
def test_empty_sizes(device, name, size):
    tensors = arguments(name, device, **{size: 0})
    assert_equal(ours(name)(*tensors, **factors(name)), exact(name, *tensors, **factors(name)))


@pytest.mark.parametrize("name", ["addmm", "baddbmm"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
def test_a_term_whose_factor_is_zero_is_not_read(device, name, dtype):
    c, a, b = arguments(name, device, dtype)
    product = exact(name, c, a, b, beta=0, alpha=2)
    assert_equal(ours(name)(c * math.nan, a, b, beta=0, alpha=2), product)
    assert_equal(ours(name)(c, a * math.nan, b, beta=2, alpha=0), (2 * c).expand_as(product))
    assert_equal(ours(name)(c * math.nan, a * math.nan, b, beta=0, alpha=0), 0 * product)


def test_an_empty_sum_ignores_alpha(device):
    c, a, b = arguments("addmm", device, k=0)
    assert_equal(torch_gemm.addmm(c, a, b, alpha=math.inf), c.expand(5, 7))


@pytest.mark.parametrize(
    ("dtype", "beta", "alpha"),
    [
        (torch.int32, 0.5, 2.5),
        (torch.int32, False, True),
        (torch.int64, 1, 2**55 + 1),
        (torch.uint8, -1, 200),
        (torch.float32, True, 2 + 0j),
    ],
)
def test_factors_convert_as_in_pytorch(device, dtype, beta, alpha):
    tensors = arguments("addmm", device, dtype)
    expected = torch.addmm(*(tensor.cpu() for tensor in tensors), beta=beta, alpha=alpha)
    assert_equal(torch_gemm.addmm(*tensors, beta=beta, alpha=alpha).cpu(), expected)


@each_operator
def test_conjugate_and_negative_views(device, name):
    conjugates = [tensor.conj() for tensor in arguments(name, device, torch.complex64)]
    negatives = [tensor.imag for tensor in conjugates]
    assert all(tensor.is_neg() for tensor in negatives)
    assert_equal(ours(name)(*conjugates), exact(name, *conjugates))
    assert_equal(ours(name)(*negatives), exact(name, *negatives))


@pytest.mark.parametrize("precision", [None, "fp32", "ieee"])
def test_full_precision_keeps_every_bit(device, precision):
    values = torch.arange(8192.0, device=device).view(64, 128)
    assert_equal(torch_gemm.mm(torch.eye(64, device=device), values, precision=precision), values)


@pytest.mark.parametrize("precision", ["fp32", "ieee", "fp16x3", "tf32"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_every_precision_is_accepted(device, precision, dtype):
    a, b = arguments("mm", device, dtype)
    assert_equal(torch_gemm.mm(a, b, precision=precision), exact("mm", a, b))


def test_the_newer_tf32_setting_is_understood(device):
    a, b = arguments("mm", device)
    previous = torch.backends.cuda.matmul.fp32_precision
    torch.backends.cuda.matmul.fp32_precision = "tf32"
    try:
        assert_equal(torch_gemm.mm(a, b), exact("mm", a, b))
    finally:
        torch.backends.cuda.matmul.fp32_precision = previous
