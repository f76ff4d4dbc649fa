"""Bad input raises an error that names the values, on every backend."""

import re

import pytest
import torch

import torch_gemm

from .operator_cases import arguments, freed


@pytest.fixture(params=["cpu", "meta", pytest.param("cuda", marks=pytest.mark.gpu)])
def ones(request):
    return lambda *shape, **options: torch.ones(shape, device=request.param, **options)


def raises(error, text):
    return pytest.raises(error, match=re.escape(text))


@pytest.mark.parametrize("requires_grad", [False, True])
@pytest.mark.parametrize(
    ("name", "shapes", "text"),
    [
        ("mm", [(3,), (3, 4)], "must be 2-D, but a has shape [3] and b has shape [3, 4]"),
        ("mm", [(2, 3), ()], "must be 2-D"),
        ("bmm", [(2, 3), (3, 4)], "mygemm::bmm: a and b must be 3-D"),
        ("mm", [(2, 3), (4, 5)], "columns as b has rows, but a has shape [2, 3]"),
        ("bmm", [(1, 2, 3), (6, 3, 4)], "same batch size, but a has shape [1, 2, 3]"),
        ("addmm", [(3,), (2, 3), (3, 4)], "[3], which does not broadcast to the result's [2, 4]"),
        ("addmm", [(1, 2, 4), (2, 3), (3, 4)], "c has shape [1, 2, 4]"),
        ("baddbmm", [(3, 1, 1), (2, 2, 3), (2, 3, 4)], "c has shape [3, 1, 1]"),
    ],
)
def test_shapes(ones, name, shapes, text, requires_grad):
    with raises(RuntimeError, text):
        getattr(torch_gemm, name)(*(ones(*s, requires_grad=requires_grad) for s in shapes))


def test_sizes_past_the_limit(ones):
    huge = ones(1, 1).expand(1, 2**31)
    for a, b in [(huge, huge.T), (huge.T, ones(1, 1)), (ones(1, 1), huge)]:
        with raises(RuntimeError, "no size may exceed 2147483647"):
            torch_gemm.mm(a, b)


def test_dtypes(ones):
    x = ones(2, 2)
    with raises(RuntimeError, "a is torch.float32 and b is torch.float16"):
        torch_gemm.mm(x, x.half())
    with raises(RuntimeError, "b is torch.bfloat16; pass out_dtype=torch.float32"):
        torch_gemm.mm(x, x.bfloat16())
    with raises(RuntimeError, "same dtype"):
        torch_gemm.mm(x, x.half(), out_dtype=torch.float32)
    with raises(RuntimeError, "c must be torch.float32 when the operands' dtypes differ"):
        torch_gemm.addmm(x.bfloat16(), x.bfloat16(), x, out_dtype=torch.float32)
    with raises(RuntimeError, "torch.bool is not supported"):
        torch_gemm.mm(x.bool(), x.bool())
    with raises(RuntimeError, "or of the result (torch.float16), not torch.float32"):
        torch_gemm.addmm(x, x.half(), x.half())
    with raises(RuntimeError, "alpha must be real"):
        torch_gemm.addmm(x, x, x, alpha=1j)


def test_options(ones):
    x = ones(2, 2)
    with raises(ValueError, "out_dtype must be torch.float16 or torch.float32"):
        torch_gemm.mm(x.half(), x.half(), out_dtype=torch.bfloat16)
    with raises(ValueError, "out_dtype must be torch.float32 for"):
        torch_gemm.mm(x, x, out_dtype=torch.float16)
    with raises(ValueError, "unknown precision 'high'"):
        torch_gemm.mm(x.half(), x.half(), precision="high")
    with pytest.raises(ValueError, match=r"fastest.*tiled"):
        torch_gemm.mm(x, x, kernel="fastest")


def test_a_factor_out_of_range(device):
    with raises(RuntimeError, "overflow"):
        torch_gemm.addmm(*arguments("addmm", device, torch.int8), alpha=300)


def test_freed_storage(device):
    x = torch.ones(2, 2, device=device)
    q, scale = x.to(torch.int8), x[0]
    calls = {
        "a": lambda: torch_gemm.mm(freed(x), x),
        "b": lambda: torch_gemm.matmul(x, freed(x), out=x.clone()),
        "c": lambda: torch_gemm.addmm(freed(x), x, x),
        "bias": lambda: torch_gemm.linear(x, x, freed(x), activation="relu"),
        "scale_a": lambda: torch_gemm.scaled_mm(q, q, freed(scale), scale),
        "scale_b": lambda: torch_gemm.scaled_mm(q, q, scale, freed(scale)),
        "out": lambda: torch_gemm.matmul(x, x, out=freed(x)),
    }
    for name, call in calls.items():
        with pytest.raises(RuntimeError, match=f": {name} has shape .* storage has been freed"):
            call()


@pytest.mark.filterwarnings("ignore:Sparse CSR tensor support")
@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr], ids=str)
def test_sparse_tensors(device, layout):
    x = torch.eye(2, device=device)
    with raises(RuntimeError, "b must be dense"):
        torch_gemm.mm(x.clone().requires_grad_(), x.to_sparse(layout=layout))


@pytest.mark.parametrize("other", ["meta", pytest.param("cuda:0", marks=pytest.mark.gpu)])
def test_mixed_devices(other):
    x = torch.ones(2, 2)
    with raises(RuntimeError, f"a is on cpu and b is on {other}"):
        torch_gemm.mm(x, x.to(other))
    with raises(RuntimeError, f"a is on {other} and c is on cpu"):
        torch_gemm.addmm(x, x.to(other), x.to(other))


@pytest.mark.gpu
def test_a_kernel_that_cannot_run_leaves_the_process_usable():
    x = torch.ones(64, 64, dtype=torch.float64, device="cuda")
    with raises(ValueError, "wgmma"):
        torch_gemm.mm(x, x, kernel="wgmma")
    assert torch_gemm.mm(x, x).eq(64).all()
