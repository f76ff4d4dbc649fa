"""Runs the experts of transformers models on our operator, through that library's registry.

Importing this file imports transformers and registers the implementation. Unpickling a changed
module imports it too.
"""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from transformers.integrations.moe import ALL_EXPERTS_FUNCTIONS, _default_apply_gate
from transformers.models.gpt_oss import modeling_gpt_oss

from torch_gemm import _optimize_common as common
from torch_gemm import _optimize_fp8 as fp8
from torch_gemm._optimize_activations import UNKNOWN_ACTIVATION, activation_of
from torch_gemm._quantized_layers import QuantizedExperts

OPERATOR = "torch_gemm.experts"

_NAME = "torch_gemm"
# These all compute the same layer. One that a program has registered may compute anything.
_REPLACEABLE = (None, "eager", "auto", "grouped_mm", "batched_mm", "deepgemm", "sonicmoe", _NAME)
_WEIGHTS = ("gate_up_proj", "down_proj")
_WEIGHTS_AND_BIASES = (*_WEIGHTS, "gate_up_proj_bias", "down_proj_bias")

_CLAMPED_GATE = modeling_gpt_oss.GptOssExperts._apply_gate
if getattr(_CLAMPED_GATE, "__globals__", None) is not vars(modeling_gpt_oss):
    _CLAMPED_GATE = object()  # The program has patched the class, so no module has the real one.


class _ConfigView:
    """A module's config, except that it names our implementation.

    The config itself is shared with the layers that are left, and maybe with other models. So it
    stays as it is, and goes on naming the implementation to fall back on.
    """

    _shared: Any
    _replaced: tuple[str | None, ...]

    def __init__(self, shared: Any, replaced: tuple[str | None, ...]) -> None:
        vars(self).update(_shared=shared, _replaced=replaced)

    @property
    def _experts_implementation(self) -> str | None:
        """A later ``set_experts_implementation`` wins."""
        chosen = self._shared._experts_implementation
        return _NAME if chosen in self._replaced else chosen

    def __getattr__(self, name: str) -> Any:
        return getattr(self._shared, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._shared, name, value)

    def __reduce__(self) -> tuple[Any, ...]:
        return _ConfigView, (self._shared, self._replaced)


def matches(module: nn.Module) -> bool:
    """By name too, so that the report has the experts that are outside the registry."""
    is_named_so = type(module).__name__.endswith("Experts") and type(module) is not QuantizedExperts
    return _dispatches(type(module).forward) or is_named_so


def obstacle(module: nn.Module) -> str | None:
    forward = type(module).forward
    if not _dispatches(forward):
        return "does not use transformers' registry of expert implementations"
    if inspect.getclosurevars(forward).nonlocals["experts_interface"] is not ALL_EXPERTS_FUNCTIONS:
        return "has expert implementations of its own, as quantised experts do"
    if (chosen := _shared_config(module)._experts_implementation) not in _REPLACEABLE:
        return f"uses an unknown implementation, {chosen!r}"
    shards = {name: common.shard(parameter) for name, parameter in module._parameters.items()}
    return _module_obstacle(module) or _parameter_obstacle(module, shards)


def change(module: Any) -> None:
    shared = _shared_config(module)
    chosen = shared._experts_implementation
    # The generate() of some versions goes from the one to the other while it decodes.
    replaced = (chosen, "batched_mm") if chosen == "grouped_mm" else (chosen,)
    module.config = _ConfigView(shared, replaced)


def is_changed(module: Any) -> bool:
    return module.config._experts_implementation == _NAME


def gate_options(module: Any) -> dict[str, Any]:
    """The operator's options that say what the module's gate is."""
    if module.is_concatenated:
        return {"activation": activation_of(module, "act_fn")}
    clamp = {"limit": module.limit, "alpha": module.alpha}
    return {"activation": "clamped_silu", "interleaved": True, **clamp}


def _forward(
    module: Any, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor
) -> Tensor:
    """Looks at the module anew in each call, since anything may have been done to it."""
    parameters = module._parameters
    if (
        _module_obstacle(module)
        or _parameter_obstacle(module, parameters)
        or not common.suits_input(hidden_states, parameters["gate_up_proj"])
    ):
        return _fallback(module)(module, hidden_states, top_k_index, top_k_weights)

    gate_up, down = parameters["gate_up_proj"], parameters["down_proj"]
    if module.is_transposed:
        gate_up, down = gate_up.mT, down.mT
    options = gate_options(module)
    if module.has_bias:
        options["gate_up_bias"] = parameters["gate_up_proj_bias"]
        options["down_bias"] = parameters["down_proj_bias"]
    # Leaving out the typed twin saves the time of passing every option.
    in_fp8 = fp8.runs_experts(module, hidden_states, top_k_index)
    operator = torch.ops.mygemm._fp8_experts if in_fp8 else torch.ops.mygemm.experts
    result: Tensor = operator.default(
        hidden_states, gate_up, down, top_k_index, top_k_weights, **options
    )
    # Under autocast too, transformers' implementations return their input's dtype.
    return result if result.dtype == hidden_states.dtype else result.to(hidden_states.dtype)


def _module_obstacle(module: Any) -> str | None:
    state = module.__dict__  # A module is slow to find that it lacks an attribute.
    if not module.has_gate:
        return "has no gate"
    if state.get("has_post_expert_norm"):
        return "has a norm after each expert"
    if state.get("_is_expert_parallel"):
        return "is expert-parallel"
    if "forward" in state and _is_wrapped(module):
        return common.WRAPPED
    known_gate = _default_apply_gate if module.is_concatenated else _CLAMPED_GATE
    if not common.is_method(module._apply_gate, known_gate):
        return "has a gate of its own"
    if module.is_concatenated and activation_of(module, "act_fn") is None:
        return UNKNOWN_ACTIVATION
    if module._buffers or len(module._modules) > ("act_fn" in module._modules):
        return "has buffers, submodules or parametrizations that are unknown"
    return None


def _parameter_obstacle(module: Any, parameters: dict[str, Any]) -> str | None:
    names = _WEIGHTS_AND_BIASES if module.has_bias else _WEIGHTS
    if len(parameters) != len(names):
        return "has parameters other than the known ones"
    for name in names:
        parameter = parameters.get(name)
        if parameter is None:
            return "has parameters other than the known ones"
        if reason := common.weight_obstacle(parameter):
            return reason
        if parameter.dtype != parameters["gate_up_proj"].dtype:
            return "has weights of several dtypes"
    # An index of num_experts stands for no expert, whatever the weights hold there.
    if module._parameters["gate_up_proj"].shape[0] != module.num_experts:
        return "has weights that are not one matrix for each expert"
    return None


def _is_wrapped(module: Any) -> bool:
    """accelerate also sets ``forward`` for a mere ``device_map``, and when it removes a hook."""
    if hasattr(module, "_hf_hook"):
        return getattr(module._hf_hook, "offload", True)
    return not common.is_method(module.forward, type(module).forward)


def _fallback(module: nn.Module) -> Callable[..., Tensor]:
    """The implementation that the module would use without us."""
    chosen = _shared_config(module)._experts_implementation
    if chosen not in (None, "eager", _NAME):
        return ALL_EXPERTS_FUNCTIONS[chosen]
    # "eager" is not in the registry: it is the forward that transformers' decorator wrapped.
    forwards = (inspect.unwrap(kind.forward, stop=_dispatches) for kind in type(module).__mro__)  # type: ignore[attr-defined]
    return next(filter(_dispatches, forwards)).__wrapped__


def _dispatches(forward: object) -> bool:
    """Whether this is the forward that ``use_experts_implementation`` gives a class."""
    return inspect.isfunction(forward) and "experts_interface" in forward.__code__.co_freevars


def _shared_config(module: Any) -> Any:
    config = module.config
    return config._shared if type(config) is _ConfigView else config


ALL_EXPERTS_FUNCTIONS.register(_NAME, _forward)
