"""scaled_mm as an operator. Its kernels are tested with the others."""

import re
from pathlib import Path

import pytest
import torch

import torch_gemm

from .operator_cases import assert_equal, small_integers

E4M3, E5M2 = torch.float8_e4m3fn, torch.float8_e5m2
M, N, K = 5, 7, 19


def powers_of_two(shape, device):
    return 2.0 ** torch.randint(-3, 3, shape, device=device)


def quantised(device, dtypes=(E4M3, E4M3), *, m=M, n=N, k=K):
    """(a, b, scale_a, scale_b, bias), whose result is exact in float32."""
    a, w = (small_integers((rows, k), torch.float32, device) for rows in (m, n))
    scales = powers_of_two((m, 1), device), powers_of_two((1, n), device)
    return a.to(dtypes[0]), w.to(dtypes[1]).T, *scales, small_integers((n,), torch.bfloat16, device)


def exact(a, b, scale_a, scale_b, bias=None, out_dtype=torch.bfloat16):
    product = a.double() @ b.double() * scale_a.reshape(-1, 1) * scale_b.reshape(1, -1)
    return (product if bias is None else product + bias).to(out_dtype)


@pytest.mark.parametrize(
    "dtypes", [(E4M3, E4M3), (E5M2, E5M2), (E4M3, E5M2), (torch.int8, torch.int8)], ids=str
)
@pytest.mark.parametrize("out_dtype", [torch.bfloat16, torch.float16, torch.float32])
def test_dtypes(device, dtypes, out_dtype):
    tensors = quantised(device, dtypes)
    assert_equal(torch_gemm.scaled_mm(*tensors, out_dtype), exact(*tensors, out_dtype))


@pytest.mark.parametrize("shape_a", [(), (1, 1), (M,), (M, 1)], ids=str)
@pytest.mark.parametrize("shape_b", [(), (1,), (N,), (1, N)], ids=str)
def test_shapes_and_strides_of_scales_and_bias(device, shape_a, shape_b):
    a, b, *_ = quantised(device)
    scale_a, scale_b, bias = (
        powers_of_two((*shape, 2), device)[..., 1] for shape in (shape_a, shape_b, shape_b)
    )
    for tensors in (a, b, scale_a, scale_b), (a, b, scale_a, scale_b, bias):
        assert_equal(torch.ops.mygemm.scaled_mm(*tensors), exact(*tensors))


@pytest.mark.parametrize("size", ["m", "n", "k"])
def test_an_empty_size(device, size):
    tensors = quantised(device, **{size: 0})
    assert_equal(torch_gemm.scaled_mm(*tensors), exact(*tensors))


def test_autocast_leaves_it_alone(device):
    tensors = quantised(device)
    with torch.autocast(device, torch.float16):
        result = torch_gemm.scaled_mm(*tensors)
    assert_equal(result, exact(*tensors))


@pytest.mark.parametrize(
    ("position", "change", "message"),
    [
        (0, lambda a: a.float(), r"must both be torch\.int8, or each .* a is torch\.float32"),
        (1, lambda b: b.float().to(torch.int8), r"b is torch\.int8"),
        (0, lambda a: a[:, 1:], "as many columns"),
        (
            2,
            lambda s: s.T,
            r"scale_a must have one element, or shape \[5\] or \[5, 1\], not \[1, 5",
        ),
        (3, lambda s: s[:, 1:], r"scale_b must have one element, or shape \[7\] or \[1, 7\]"),
        (3, lambda s: s.half(), r"scales must be torch\.float32"),
        (2, lambda s: s.to("meta"), "on one device"),
        (4, lambda bias: bias.expand(M, N), "bias must have one element"),
        (4, lambda bias: bias.double(), r"bias must be torch\.bfloat16"),
    ],
)
def test_tensors_that_do_not_fit(device, position, change, message):
    tensors = list(quantised(device))
    tensors[position] = change(tensors[position])
    with pytest.raises(RuntimeError, match=message):
        torch_gemm.scaled_mm(*tensors)


def test_other_errors(device):
    tensors = quantised(device)
    with pytest.raises(ValueError, match=r"out_dtype must be .* not torch\.float64"):
        torch_gemm.scaled_mm(*tensors, torch.float64)
    with pytest.raises(RuntimeError, match="call scaled_mm"):
        torch_gemm.mm(*tensors[:2])


def test_asking_for_a_derivative(device):
    *tensors, bias = quantised(device)
    with pytest.raises(RuntimeError, match="scaled_mm has no derivative"):
        torch.func.jvp(lambda bias: torch_gemm.scaled_mm(*tensors, bias), (bias,), (bias,))
    result = torch_gemm.scaled_mm(*tensors, bias.requires_grad_())
    with pytest.raises(RuntimeError, match="scaled_mm has no derivative"):
        result.sum().backward()


def test_explain(device):
    a, b, scale_a, scale_b, _ = quantised(device)
    explanation = torch_gemm.explain(a, b, scale_a=scale_a, scale_b=scale_b)
    kernel = explanation.kernel if device == "cuda" else None
    result = torch_gemm.scaled_mm(a, b, scale_a, scale_b, kernel=kernel)
    assert_equal(result, exact(a, b, scale_a, scale_b))
    with pytest.raises(RuntimeError, match="scale_b must be a tensor"):
        torch_gemm.explain(a, b, scale_a=scale_a)


def test_one_graph_serves_every_size(device):
    torch.compiler.reset()
    compiled = torch.compile(torch_gemm.scaled_mm, fullgraph=True, dynamic=True)
    with torch._dynamo.config.patch(error_on_recompile=True):
        for m, n, k in [(M, N, K), (32, 16, 64)]:
            tensors = quantised(device, m=m, n=n, k=k)
            assert_equal(compiled(*tensors), exact(*tensors))


def test_the_manuals_quantised_layer(device):
    manual = (Path(__file__).parents[2] / "docs" / "api.md").read_text()
    examples = re.findall(r"```python\n(.*?)```", manual, flags=re.DOTALL)
    (example,) = (example for example in examples if "scaled_mm" in example)
    names = {}
    exec(example.replace('"cuda"', repr(device)), names)
    expected = names["layer"](names["x"])
    assert (names["y"] - expected).norm() < 0.05 * expected.norm()
