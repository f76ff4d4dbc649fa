"""Whether a layer's call is one for our operator, or one that only ``F.linear`` can make."""

import torch
from torch import Tensor
from torch.nn import Parameter

# PyTorch's own subclasses that pass any operator on. Some are slow to import, hence the names.
_TRANSPARENT = ("FakeTensor", "FunctionalTensor", "AsyncCollectiveTensor")
_FLOAT8 = (torch.float8_e4m3fn, torch.float8_e4m3fnuz, torch.float8_e5m2, torch.float8_e5m2fnuz)


def suits_operator(x: Tensor, weight: Tensor, bias: Tensor | None) -> bool:
    if (torch.jit.is_tracing() or torch.compiler.is_exporting()) and _is_exporting_onnx():
        return False
    return _suits(x) and _suits(weight) and (bias is None or _suits(bias))


def is_dense(tensor: Tensor) -> bool:
    """An ordinary array on a device that we serve. TorchScript compiles this too."""
    served = tensor.is_cuda or tensor.is_cpu or tensor.is_meta
    return served and tensor.layout == torch.strided and not tensor.is_nested


def is_plain(tensor: Tensor) -> bool:
    """Of no subclass, except those that stand for an ordinary tensor."""
    kind = type(tensor)
    return kind is Parameter or kind is Tensor or kind.__name__ in _TRANSPARENT


def _suits(tensor: Tensor) -> bool:
    kind = type(tensor)
    if kind is not Tensor and kind is not Parameter:
        if not isinstance(tensor, Tensor):
            return isinstance(tensor, torch.fx.Proxy)
        if kind.__name__ == "DTensor":  # It has our sharding rules, but its shards may be anything.
            return _suits(tensor._local_tensor)  # type: ignore[attr-defined]
        if kind.__name__ not in _TRANSPARENT and _intercepts_calls(kind):
            return False
    # PyTorch multiplies unscaled float8 on the CPU alone.
    return is_dense(tensor) and (tensor.is_cuda or tensor.dtype not in _FLOAT8)


def _intercepts_calls(kind: type) -> bool:
    """Such a class, a quantised or a jagged tensor for one, knows PyTorch's operators only."""
    return any(
        "__torch_function__" in base.__dict__ or "__torch_dispatch__" in base.__dict__
        for base in kind.__mro__
        if base not in Parameter.__mro__
    )


def _is_exporting_onnx() -> bool:
    return torch.onnx.is_in_onnx_export()


# Dynamo, which traces the branches of torch.cond for the exporter, takes PyTorch's function to be
# always false. This is torch.compiler.assume_constant_result, less its slow import of Dynamo.
_is_exporting_onnx._dynamo_marked_constant = True  # type: ignore[attr-defined]
