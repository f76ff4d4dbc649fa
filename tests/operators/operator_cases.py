"""Arguments for each operator, and the answer that PyTorch gives."""

import pytest
import torch

import torch_gemm

NAMES = ["mm", "bmm", "addmm", "baddbmm"]
each_operator = pytest.mark.parametrize("name", NAMES)


def ours(name):
    return getattr(torch_gemm, name)


def small_integers(shape, dtype, device):
    """Values whose products sum exactly, so that results can be compared bit for bit."""
    values = torch.randint(0 if dtype == torch.uint8 else -2, 3, shape)
    if dtype.is_complex:
        values = values + 1j * torch.randint(-2, 3, shape)
    return values.to(device=device, dtype=dtype)


def arguments(name, device, dtype=torch.float32, *, m=5, n=7, k=3, batch=2, requires_grad=False):
    """(a, b), or (c, a, b) with a bias for c."""
    lead = (batch,) if name.endswith("bmm") else ()
    shapes = [(n,)] * ("add" in name) + [(*lead, m, k), (*lead, k, n)]
    return tuple(small_integers(s, dtype, device).requires_grad_(requires_grad) for s in shapes)


def factors(name, beta=3, alpha=-2):
    return {"beta": beta, "alpha": alpha} if "add" in name else {}


def exact(name, *tensors, out_dtype=None, **options):
    """PyTorch's CPU result in the widest dtype, rounded once."""
    last = tensors[-1]
    wide = torch.float64 if last.is_floating_point() else torch.int64
    wide = torch.complex128 if last.is_complex() else wide
    result = getattr(torch, name)(*(tensor.to("cpu", wide) for tensor in tensors), **options)
    return result.to(last.device, out_dtype or last.dtype)


def freed(tensor):
    """A copy without its memory, as FSDP leaves a parameter between uses."""
    tensor = tensor.clone()
    tensor.untyped_storage().resize_(0)
    return tensor


def saved_shapes(function, *arguments, **options):
    """Those of the tensors that the call keeps for its backward pass."""
    shapes = []

    def pack(tensor):
        shapes.append(tuple(tensor.shape))
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor):
        function(*arguments, **options)
    return shapes


def assert_equal(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def routed_calls():
    """How many calls routing has taken since the last look."""
    return sum(record.calls for record in torch_gemm.routing_report(reset=True).routed)
