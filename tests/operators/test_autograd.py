"""Reverse mode, forward mode and autocast."""

import weakref
from functools import partial

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck

import torch_gemm

from .operator_cases import arguments, assert_equal, each_operator, factors, ours, small_integers


def gradients(function, tensors):
    result = function(*tensors)
    torch.manual_seed(1)
    grad = small_integers(result.shape, result.dtype, result.device)
    return torch.autograd.grad(result, tensors, grad)


@each_operator
@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128], ids=str)
@pytest.mark.parametrize("column_major", [False, True])
def test_against_finite_differences(device, name, dtype, column_major):
    *c, a, b = arguments(name, device, dtype, m=2, n=4)
    if column_major:
        a, b = a.mT.contiguous().mT, b.mT.contiguous().mT
    tensors = [tensor.requires_grad_() for tensor in (*c, a, b)]
    options = factors(name, 0.5 - 1j, 2 + 3j) if dtype.is_complex else factors(name)
    function = partial(ours(name), **options)
    assert gradcheck(function, tensors, check_forward_ad=True, fast_mode=True)
    assert gradgradcheck(function, tensors, check_fwd_over_rev=True, fast_mode=True)


@pytest.mark.parametrize("index", range(3), ids=["c", "a", "b"])
@pytest.mark.parametrize(("beta", "alpha"), [(1, 1), (0, 2), (2, 0), (2 + 0j, 3 + 0j)])
def test_one_input_at_a_time(device, index, beta, alpha):
    tensors = arguments("addmm", device, torch.float64, m=2, n=2)
    tensors[index].requires_grad_()
    function = partial(torch_gemm.addmm, beta=beta, alpha=alpha)
    assert gradcheck(function, tensors, check_forward_ad=True, check_batched_grad=True)


@each_operator
@pytest.mark.parametrize("dtypes", ["bf16 bf16", "fp16 fp16", "bf16 fp32", "fp32 bf16"])
def test_an_fp32_result_of_16_bit_operands(device, name, dtypes):
    named = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}
    dtype_a, dtype_b = (named[word] for word in dtypes.split())
    *c, a, b = arguments(name, device, torch.promote_types(dtype_a, dtype_b))
    tensors = tuple(tensor.requires_grad_() for tensor in (*c, a.to(dtype_a), b.to(dtype_b)))
    function = partial(ours(name), out_dtype=torch.float32, **factors(name))

    def reference(*tensors):
        return getattr(torch, name)(*(tensor.float() for tensor in tensors), **factors(name))

    assert_equal(gradients(function, tensors), gradients(reference, tensors))
    assert_equal(*(torch.func.jvp(f, tensors, tensors) for f in (function, reference)))


def test_an_fp32_gradient_is_not_rounded_before_it_is_multiplied(device):
    a = torch.ones(2, 2, dtype=torch.bfloat16, device=device, requires_grad=True)
    b = torch.ones_like(a, requires_grad=True)
    # In bfloat16 the 257s would be 256, and every sum 0.
    grad = torch.tensor([[257.0, -256], [-256, 257]], device=device)
    torch_gemm.mm(a, b, out_dtype=torch.float32).backward(grad)
    assert_equal((a.grad, b.grad), (torch.ones_like(a), torch.ones_like(b)))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_a_gradient_with_stride_zero(device, dtype):
    a = torch.ones(128, 256, dtype=dtype, device=device, requires_grad=True)
    b = torch.ones(256, 256, dtype=dtype, device=device, requires_grad=True)
    torch_gemm.mm(a, b).sum().backward()
    assert a.grad.eq(256).all()
    assert b.grad.eq(128).all()


@pytest.mark.parametrize("name", ["mm", "bmm"])
def test_gradients_have_their_inputs_order(device, name):
    a, b = arguments(name, device, requires_grad=True)
    for tensors in [(a, b), (b.mT, a.mT)]:
        strides = [gradient.stride() for gradient in gradients(ours(name), tensors)]
        assert strides == [tensor.stride() for tensor in tensors]


def test_a_frozen_weight_keeps_no_activation(device):
    x, weight = arguments("mm", device)
    activation = x.requires_grad_() + 1
    storage = weakref.ref(activation.untyped_storage())
    result = torch_gemm.mm(activation, weight)
    del activation
    assert result.requires_grad
    assert storage() is None


def test_a_changed_or_freed_operand_is_noticed(device):
    a, b = arguments("mm", device)
    first, second = (torch_gemm.mm(a.requires_grad_(), b).sum() for _ in range(2))
    first.backward()
    with pytest.raises(RuntimeError, match="a second time"):
        first.backward()
    b.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        second.backward()


def test_backward_keeps_the_precision_but_not_the_kernel(device):
    calls = []

    class Recorder(torch.utils._python_dispatch.TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            if operator.namespace == "mygemm":
                calls.append(kwargs)
            return operator(*args, **(kwargs or {}))

    tensors = arguments("mm", device, requires_grad=True)
    loss = torch_gemm.mm(*tensors, precision="ieee", kernel="naive").sum()
    with Recorder():
        loss.backward()
    assert calls == [{"precision": "ieee"}] * 2


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_no_graph_where_none_is_wanted(device, mode):
    tensors = arguments("mm", device, requires_grad=True)
    with mode():
        assert not torch_gemm.mm(*tensors).requires_grad


@pytest.mark.skipif(
    not hasattr(torch.autograd.graph, "node_creation_hook"), reason="this PyTorch has no such hook"
)
def test_a_node_creation_hook_sees_our_nodes(device):
    a, b = arguments("mm", device, requires_grad=True)
    scale, seen = torch.ones(1, device=device, requires_grad=True), []
    with torch.autograd.graph.node_creation_hook(seen.append):
        results = torch_gemm.mm(a, b), torch_gemm.scaled_mm(a.char(), b.char(), scale, scale)
    assert [seen.count(result.grad_fn) for result in results] == [1, 1]


def test_autocast_of_mixed_dtypes(device):
    a = torch.ones(4, 64, device=device, requires_grad=True)
    b = torch.ones(64, 128, dtype=torch.bfloat16, device=device, requires_grad=True)
    with torch.autocast(device, torch.bfloat16):
        result = torch_gemm.mm(a, b, precision="ieee")
    result.sum().backward()
    assert_equal(result, b.new_full((4, 128), 64))
    assert_equal((a.grad, b.grad), (torch.full_like(a, 128), torch.full_like(b, 4)))


@each_operator
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_autocast_follows_pytorch(device, name, dtype):
    tensors = arguments(name, device, dtype)
    with torch.autocast(device, torch.float16):
        assert_equal(ours(name)(*tensors), getattr(torch, name)(*tensors))


def test_autocast_spares_the_c_of_an_fp32_result(device):
    a = torch.full((2, 2), 257.0, device=device)  # 256 in bfloat16
    with torch.autocast(device, torch.bfloat16):
        result = torch_gemm.addmm(a, a, torch.ones_like(a), out_dtype=torch.float32)
    assert_equal(result, torch.full_like(a, 257 + 512))
