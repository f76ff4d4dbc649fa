"""What the kinds of module share: how submodules are checked, and how a forward is replaced.

The checks run in every call, and in decoding the host's time is what counts. So they read a
module's dictionaries, which is several times as fast as its attributes.
"""

import functools
import inspect
import sys
from collections.abc import Callable
from types import MethodType
from typing import Any, NoReturn

import torch
from torch import Tensor, nn
from torch.nn.modules import module as every_module

from torch_gemm._eligibility import is_dense, is_plain, suits_operator
from torch_gemm.nn import Linear

WRAPPED = "has its forward wrapped, as by offloading or parallelism"

_DTYPES = (torch.bfloat16, torch.float16, torch.float32, torch.float64)


def linear_obstacle(module: nn.Module, name: str, in_call: bool) -> str | None:
    """Why an operator cannot take the weights of this submodule in place of calling it."""
    layer: Any = module._modules.get(name)
    if not is_plain_linear(layer):
        kind = type(layer)
        origin = kind.__module__.partition(".")[0]
        if origin == "peft":
            return f"has a peft adapter on {name}"
        return f"has a {name} that is no plain Linear, but {origin}'s {kind.__name__}"
    if has_hooks(layer) or _are_all_modules_hooked():
        return f"has hooks on {name}"
    return parameters_obstacle(layer, in_call, f"has a {name} whose weights")


def is_plain_linear(layer: Any) -> bool:
    kind = type(layer)
    if kind is Linear:
        return layer.activation is None and layer.precision is None
    return kind is nn.Linear


def is_experts(module: nn.Module) -> bool:
    return "is_transposed" in vars(module) and "transformers.integrations.moe" in sys.modules


def parameters_obstacle(layer: Any, in_call: bool, subject: str = "has weights that") -> str | None:
    parameters = layer._parameters
    if "weight" not in parameters or "bias" not in parameters:
        return f"{subject} are not parameters"
    weight, bias = parameters["weight"], parameters["bias"]
    if not in_call:
        weight, bias = shard(weight), shard(bias)
    return weight_obstacle(weight) or (None if bias is None else weight_obstacle(bias))


def weight_obstacle(weight: Tensor) -> str | None:
    if not is_plain(weight):
        return f"has weights of class {type(weight).__name__}"
    if weight.dtype not in _DTYPES:
        return f"has weights of {weight.dtype}"
    if not is_dense(weight):
        return "has weights that are sparse, or neither on the CPU nor on CUDA"
    return None


def shard(parameter: Any) -> Any:
    """FSDP's parameters are DTensors between calls, and whole tensors in a call."""
    return getattr(parameter, "_local_tensor", parameter)


def suits_input(x: Tensor, weight: Tensor) -> bool:
    if not is_plain(x) or not suits_operator(x, weight, None):
        return False
    if torch._C._are_functorch_transforms_active():  # The loss and the experts refuse torch.func.
        return False
    return x.dtype == weight.dtype or torch.is_autocast_enabled(x.device.type)


def is_method(method: object, function: object) -> bool:
    # Dynamo would take getattr(method, "__func__", None) to be None.
    return isinstance(method, MethodType) and method.__func__ is function


def has_hooks(module: nn.Module) -> bool:
    """Fused, it is never called, so whatever was attached to it would not run."""
    return bool(
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
        or ("forward" in module.__dict__ and not _has_a_known_forward(module))
    )


def _are_all_modules_hooked() -> bool:
    return bool(
        every_module._global_forward_hooks
        or every_module._global_forward_pre_hooks
        or every_module._global_backward_hooks
        or every_module._global_backward_pre_hooks
    )


def _has_a_known_forward(module: nn.Module) -> bool:
    forward = module.__dict__["forward"]
    # To Dynamo, a _Forward's type is that of any partial.
    if isinstance(forward, functools.partial):
        return getattr(forward.func, "__module__", None) == "torch_gemm._optimize_fp8"
    return _has_its_class_forward(module)


def _has_its_class_forward(module: nn.Module) -> bool:
    """accelerate leaves that in the instance when it removes a hook."""
    return is_method(module.forward, type(module).forward)


class _Forward(functools.partial[Any]):
    """A function bound to a module. Unlike a bound method, it survives pickling."""

    @property
    def __wrapped__(self) -> Callable[..., Any]:
        """generate() and the Trainer choose what to pass by the forward's signature."""
        (module,) = self.args
        return MethodType(type(module).forward, module)


def replace_forward(module: nn.Module, forward: Callable[..., Any]) -> None:
    if not has_our_forward(module):
        vars(module).update(
            forward=_Forward(forward, module),
            _replicate_for_data_parallel=functools.partial(_replicate, module),
            __prepare_scriptable__=_refuse_script,
        )


def _refuse_script() -> NoReturn:
    """TorchScript would fail by itself, on an attribute that only a function has."""
    raise NotImplementedError(
        "torch.jit.script cannot compile a module that torch_gemm.optimize() has changed; use "
        "torch.compile or torch.export, or load the state_dict into a model that is not optimized"
    )


def has_our_forward(module: nn.Module) -> bool:
    """Also inside a later wrapper, such as accelerate's for mixed precision."""
    return type(inspect.unwrap(module.forward, stop=lambda f: type(f) is _Forward)) is _Forward


def forward_obstacle(module: nn.Module) -> str | None:
    return None if _has_its_class_forward(module) or has_our_forward(module) else WRAPPED


def _replicate(module: nn.Module) -> nn.Module:
    """DataParallel copies the attributes, so each replica would run the first GPU's module."""
    replica = type(module)._replicate_for_data_parallel(module)
    del replica._replicate_for_data_parallel
    if type(replica.forward) is _Forward:
        del replica.forward
    return replica
