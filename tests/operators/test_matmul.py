"""matmul: ranks, broadcasting and out=."""

import random

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import torch_gemm

from .operator_cases import assert_equal, exact, small_integers

SHAPES = [
    ((3,), (3,)),
    ((5, 3), (3,)),
    ((3,), (3, 7)),
    ((5, 3), (3, 7)),
    ((2, 5, 3), (3,)),
    ((3,), (2, 4, 3, 7)),
    ((2, 4, 5, 3), (3, 7)),
    ((5, 3), (2, 3, 7)),
    ((2, 4, 5, 3), (2, 4, 3, 7)),
    ((2, 4, 5, 3), (2, 1, 3, 7)),
    ((2, 4, 5, 3), (4, 3, 7)),
    ((2, 1, 5, 3), (4, 3, 7)),
    ((2, 1, 6, 5, 3), (1, 4, 6, 3, 7)),
    ((0, 1, 5, 3), (4, 3, 7)),
    ((2, 5, 0), (0, 7)),
]
each_shape = pytest.mark.parametrize("shapes", SHAPES, ids=str)


def operands(shapes, device, dtype=torch.float32):
    return [small_integers(shape, dtype, device) for shape in shapes]


def shuffled(tensor, rng):
    """The same values, with the dimensions lying in another order."""
    order = rng.sample(range(tensor.dim()), tensor.dim())
    return tensor.permute(order).contiguous().permute([order.index(d) for d in range(len(order))])


@each_shape
def test_values_and_gradients(device, shapes):
    a, b = operands(shapes, device)
    result = torch_gemm.matmul(a, b)
    assert_equal(result, exact("matmul", a, b))
    assert result.is_contiguous()

    grad = small_integers(result.shape, result.dtype, device)
    tensors = a.requires_grad_(), b.requires_grad_()
    ours, theirs = (f(a, b) for f in (torch_gemm.matmul, torch.matmul))
    assert_equal(*((r, torch.autograd.grad(r, tensors, grad)) for r in (ours, theirs)))


def test_random_batches_and_strides(device):
    rng = random.Random(0)
    for _ in range(150):
        batch = [rng.randint(1, 3) for _ in range(rng.randint(1, 4))]
        m, n, k = (rng.choice([1, 2, 9]) for _ in range(3))
        tensors = []
        for matrix in (m, k), (k, n):
            own = [rng.choice([1, size]) for size in batch][rng.randint(0, len(batch)) :]
            tensor = shuffled(small_integers((*own, *matrix), torch.bfloat16, device), rng)
            tensors.append(tensor.expand(*batch, *matrix) if rng.random() < 0.3 else tensor)
        expected = exact("matmul", *tensors)
        assert_equal(torch_gemm.matmul(*tensors), expected)
        out = shuffled(torch.full_like(expected, torch.nan), rng)
        assert_equal(torch_gemm.matmul(*tensors, out=out), expected)


class LargestStorage(TorchDispatchMode):
    size = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        self.size = max(self.size, *(t.untyped_storage().nbytes() for t in tree_leaves(result)))
        return result


@pytest.mark.parametrize(
    "shapes",
    [
        [(4096, 256, 1, 100), (256, 100, 100)],
        [(512, 512), (4096, 512, 2)],
        [(64, 1, 2, 512), (64, 512, 2)],
    ],
    ids=str,
)
def test_no_tensor_is_larger_than_the_operands_or_the_result(shapes):
    a, b = (torch.empty(shape, device="meta", requires_grad=True) for shape in shapes)
    with LargestStorage() as largest:
        result = torch_gemm.matmul(a, b)
        result.backward(torch.empty_like(result))
    assert largest.size == max(a.nbytes, b.nbytes, result.nbytes)


@pytest.mark.gpu
@pytest.mark.parametrize("expanded", [False, True])
def test_a_broadcast_that_pytorch_copies_to_40_gigabytes(expanded):
    a, b = (torch.ones(shape, device="cuda") for shape in [(4096, 256, 1, 100), (256, 100, 100)])
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    result = torch_gemm.matmul(a, b.expand(4096, -1, -1, -1) if expanded else b)
    assert torch.cuda.max_memory_allocated() - before < 2 * result.nbytes + 2**30
    assert result.shape == a.shape and bool((result == 100).all())


def test_each_repeat_of_an_expanded_operand_has_its_own_gradient(device):
    a, b = operands([(2, 4, 5, 3), (4, 3, 7)], device)
    b = b.expand(2, -1, -1, -1).requires_grad_()
    assert_equal(
        *(torch.autograd.grad(f(a, b).sum(), b) for f in (torch_gemm.matmul, torch.matmul))
    )


def test_every_kind_of_derivative():
    a, b = (torch.randn(s, dtype=torch.cdouble).requires_grad_() for s in [(2, 1, 2, 3), (2, 3, 1)])
    checks = {"check_batched_grad": True, "fast_mode": True}
    assert torch.autograd.gradcheck(torch_gemm.matmul, (a, b), check_forward_ad=True, **checks)
    assert torch.autograd.gradgradcheck(torch_gemm.matmul, (a, b), **checks)


def test_vmap(device):
    a, b = operands([(2, 4, 3), (5, 3, 4, 7)], device)
    assert_equal(*(torch.vmap(f, (1, 2))(a, b) for f in (torch_gemm.matmul, torch.matmul)))


def test_options_and_autocast(device):
    a, b = operands([(2, 1, 5, 3), (4, 3, 7)], device, torch.int8)
    expected = exact("matmul", a, b, out_dtype=torch.int32)
    assert_equal(torch_gemm.matmul(a, b, out_dtype=torch.int32, kernel="naive"), expected)
    with torch.autocast(device, torch.bfloat16):
        assert_equal(torch_gemm.matmul(a.float(), b.half()), expected.bfloat16())
    with pytest.raises(ValueError, match="unknown precision"):
        torch_gemm.matmul(a, b, precision="low")


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ([(), (3,)], "at least 1-D"),
        ([(2, 5, 3), (4,)], r"as many columns .* \[2, 5, 3\] .* \[4\]"),
        ([(2, 5, 3), (4, 3, 7)], "must broadcast"),
    ],
)
def test_shapes_that_do_not_fit(device, shapes, message):
    with pytest.raises(RuntimeError, match=message):
        torch_gemm.matmul(*operands(shapes, device))


@each_shape
def test_out_is_resized_and_counts_as_a_write(device, shapes):
    a, b = operands(shapes, device)
    out = a.new_empty(0)
    assert torch_gemm.matmul(a, b, out=out) is out
    assert_equal(out, exact("matmul", a, b))
    version = out._version
    torch_gemm.matmul(a, b, out=out)
    assert out._version > version


@pytest.mark.parametrize("offset", [0, 1])
def test_out_leaves_its_surroundings_alone(device, offset):
    a, b = operands([(2, 200, 64), (64, 136)], device, torch.float16)
    parent = a.new_full((2, 202, 152), torch.nan)
    out = parent[:, 1:-1, 8 + offset : 144 + offset]
    assert_equal(torch_gemm.matmul(a, b, out=out), exact("matmul", a, b))
    assert parent.isnan().sum() == parent.numel() - out.numel()


def test_conjugate_views_with_out(device):
    a, b = operands([(5, 3), (2, 3, 7)], device, torch.complex64)
    out = a.new_empty(2, 5, 7).conj()
    assert_equal(torch_gemm.matmul(a.conj(), b, out=out), exact("matmul", a.conj(), b))


def test_an_out_that_does_not_fit(device):
    a = small_integers((4, 4), torch.float32, device)
    with pytest.raises(RuntimeError, match="out must not share memory with a or b"):
        torch_gemm.matmul(a, a, out=a)
    with pytest.raises(RuntimeError, match=r"out must be torch\.float32 .* not torch\.float64"):
        torch_gemm.matmul(a, a, out=a.double())
    with pytest.raises(RuntimeError, match="more than one element"):
        torch_gemm.matmul(a, a, out=a.new_empty(4).expand(4, 4))
    with pytest.raises(RuntimeError, match="cannot be differentiated"):
        torch_gemm.matmul(a.requires_grad_(), a, out=torch.empty_like(a))


def test_one_graph_serves_every_size(device):
    def function(a, b, out):
        torch_gemm.matmul(a.detach(), b.detach(), out=out)
        return torch_gemm.matmul(a, b)

    torch.compiler.reset()
    compiled = torch.compile(function, backend="aot_eager", fullgraph=True, dynamic=True)
    with torch._dynamo.config.patch(error_on_recompile=True):
        for shapes in [(2, 4, 5, 3), (4, 3, 7)], [(6, 9, 2, 8), (9, 8, 3)]:
            a, b = (tensor.requires_grad_() for tensor in operands(shapes, device))
            expected = exact("matmul", a, b).detach()
            out = torch.empty_like(expected)
            assert_equal((compiled(a, b, out), out), (expected, expected))
    with pytest.raises(RuntimeError, match="compiled code cannot resize out"):
        compiled(a, b, out.new_empty(0))
