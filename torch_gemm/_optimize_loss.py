"""Runs a causal language model's head and loss as one operator, which never holds the logits.

The model's own forward runs, on a view of the model whose head returns a stand-in for the logits.
If that reaches transformers' loss untouched, the two are fused. Any other use of it computes the
real logits, so a forward that caps, scales or reads them gets what it always did.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only
from transformers import GenerationMixin, PreTrainedModel
from transformers.loss import loss_utils

from torch_gemm import _optimize_common as common
from torch_gemm._eligibility import is_plain

OPERATOR = "torch_gemm.linear_cross_entropy"


def _unpatched(function: Any) -> Any:
    """If the program has patched it already, something that nothing is identical to."""
    return function if getattr(function, "__globals__", None) is vars(loss_utils) else object()


_STANDARD_LOSS = _unpatched(loss_utils.ForCausalLMLoss)
_STANDARD_CROSS_ENTROPY = _unpatched(loss_utils.fixed_cross_entropy)


def matches(module: nn.Module) -> bool:
    is_generative = isinstance(module, PreTrainedModel) and isinstance(module, GenerationMixin)
    return is_generative and "lm_head" in module._modules


def obstacle(model: nn.Module) -> str | None:
    return common.forward_obstacle(model) or _obstacle(model, in_call=False) or _rehearse(model)


def change(model: nn.Module) -> None:
    common.replace_forward(model, _forward)


is_changed = common.has_our_forward


def _forward(model: Any, /, *args: Any, **kwargs: Any) -> Any:
    trains = model.training and torch.is_grad_enabled() and kwargs.get("labels") is not None
    if trains and not _obstacle(model, in_call=True):
        return _without_logits(model, *args, **kwargs)
    return type(model).forward(model, *args, **kwargs)


def _obstacle(model: Any, in_call: bool) -> str | None:
    is_patched = loss_utils.fixed_cross_entropy is not _STANDARD_CROSS_ENTROPY
    if is_patched or model.loss_function is not _STANDARD_LOSS:
        return "has a loss function of its own"
    # FSDP2 has one hook, which takes any output.
    if len(model._forward_hooks) > hasattr(type(model), "unshard"):
        return "has a forward hook, which may read the logits"
    return common.linear_obstacle(model, "lm_head", in_call)


def _without_logits(model: Any, /, *args: Any, **kwargs: Any) -> Any:
    output = type(model).forward(_View(model), *args, **kwargs)
    if isinstance(output, tuple):
        return tuple(item.returned() if type(item) is _Logits else item for item in output)
    if isinstance(output, dict):
        for key, item in list(output.items()):
            if type(item) is _Logits:
                output[key] = item.returned()
    return output


class _Logits:
    """Stands for ``head(hidden)``, and computes that as soon as it is used as a tensor.

    That may be in another mode of autograd or autocast, so it keeps those of the head's call.
    """

    def __init__(self, head: nn.Linear, hidden: Tensor) -> None:
        self.head, self.hidden = head, hidden
        self.computed: Tensor | None = None
        self.is_fused = False
        self.has_grad = torch.is_grad_enabled()
        self._device = "cuda" if hidden.is_cuda else "cpu"
        self._autocast = _autocast_state(self._device)

    def autocast(self) -> AbstractContextManager[Any]:
        if self._autocast == _autocast_state(self._device):
            return nullcontext()
        return torch.autocast(self._device, *self._autocast)

    def tensor(self) -> Tensor:
        if self.computed is None:
            # Within inference mode, enabling gradients is not enough.
            is_lost = self.has_grad and not torch.is_grad_enabled()
            leave_inference = torch.inference_mode(False) if is_lost else nullcontext()
            with leave_inference, torch.set_grad_enabled(self.has_grad), self.autocast():
                self.computed = self.head(self.hidden)
        return self.computed

    def returned(self) -> Tensor | None:
        return self.computed if self.is_fused else self.tensor()

    def __getattr__(self, name: str) -> Any:
        return getattr(self.tensor(), name)

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any, kwargs: Any = None) -> Any:
        args, kwargs = tree_map_only(cls, cls.tensor, (args, kwargs or {}))
        return function(*args, **kwargs)


def _autocast_state(device: str) -> tuple[torch.dtype, bool]:
    return torch.get_autocast_dtype(device), torch.is_autocast_enabled(device)


def _tensor_method(name: str) -> Callable[..., Any]:
    return lambda logits, *args: getattr(logits.tensor(), name)(*args)


# Python looks for operators in the class, and never asks __getattr__.
_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")
_OTHERS = "matmul rmatmul neg pos abs lt le gt ge eq ne getitem setitem len iter bool"
for _name in (*(side + n for n in _ARITHMETIC for side in ("", "r", "i")), *_OTHERS.split()):
    setattr(_Logits, f"__{_name}__", _tensor_method(f"__{_name}__"))


class _Head:
    def __init__(self, layer: Any) -> None:
        self._layer = layer

    def __call__(self, hidden: Tensor) -> Any:
        suits = common.suits_input(hidden, self._layer.weight)
        return _Logits(self._layer, hidden) if suits else self._layer(hidden)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._layer, name)


class _View:
    """The model, but for its head and loss. Other threads go on seeing the model as it is."""

    _viewed: Any = None  # Dynamo looks into a view that is not initialised.

    def __init__(self, model: Any) -> None:
        object.__setattr__(self, "_viewed", model)

    def __getattr__(self, name: str) -> Any:
        if name == "loss_function":
            return _loss
        value = getattr(self._viewed, name)
        return _Head(value) if name == "lm_head" else value

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._viewed, name, _real(value))

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """For super(), and for transformers' tables by class."""
        return type(self._viewed)


def _real(value: Any) -> Any:
    return value.tensor() if type(value) is _Logits else value


def _loss(
    logits: Any,
    labels: Tensor,
    vocab_size: int,
    num_items_in_batch: Tensor | int | None = None,
    ignore_index: int = -100,
    shift_labels: Tensor | None = None,
    **kwargs: Any,
) -> Tensor:
    """Has the arguments and the value of transformers' loss, which also raises the errors."""
    target = shift_labels
    if target is None:
        target = F.pad(labels, (0, 1), value=ignore_index)[..., 1:]
    if not _can_fuse(logits, target, vocab_size):
        options = (num_items_in_batch, ignore_index, shift_labels)
        return _STANDARD_LOSS(_real(logits), labels, vocab_size, *options, **kwargs)

    logits.is_fused = True
    with logits.autocast():
        loss: Tensor = torch.ops.mygemm.linear_cross_entropy.default(
            logits.hidden,
            logits.head.weight,
            target.to(logits.hidden.device).reshape(logits.hidden.shape[:-1]),
            linear_bias=logits.head.bias,
            reduction="mean" if num_items_in_batch is None else "sum",
            ignore_index=ignore_index,
        ).float()
    if isinstance(num_items_in_batch, Tensor):
        num_items_in_batch = num_items_in_batch.to(loss.device)
    return loss if num_items_in_batch is None else loss / num_items_in_batch


def _can_fuse(logits: Any, target: Tensor, vocab_size: int) -> bool:
    if type(logits) is not _Logits or logits.computed is not None:
        return False
    if torch.is_grad_enabled() and not logits.has_grad:
        return False
    rows, width = logits.head.weight.shape
    fits = rows == vocab_size and target.numel() * width == logits.hidden.numel()
    return fits and is_plain(target) and target.dtype == torch.int64


class _Backbone:
    """In a rehearsal, stands for each submodule but the head, and for what that returns."""

    def __init__(self, hidden: Tensor) -> None:
        self.last_hidden_state = hidden

    def __call__(self, *args: Any, **kwargs: Any) -> "_Backbone":
        return self

    def __getitem__(self, index: int | slice) -> Any:
        return (self.last_hidden_state,)[index]

    def __getattr__(self, name: str) -> None:
        return None


def _rehearse(model: Any) -> str | None:
    """Tells what training will meet, by running the forward on a hollow copy and no data."""
    vocabulary, width = model.lm_head.weight.shape
    tokens = torch.zeros((1, 2), dtype=torch.int64, device="meta")
    head = nn.Linear(width, vocabulary, device="meta")
    backbone = _Backbone(head.weight.new_empty((1, 2, width)))
    hollow = object.__new__(type(model))
    modules = dict.fromkeys(model._modules, backbone) | {"lm_head": head}
    vars(hollow).update(vars(model), _modules=modules, training=True)
    try:
        output = _without_logits(hollow, input_ids=tokens, labels=tokens, return_dict=True)
        is_fused = output["logits"] is None
    except Exception:  # It wants more of its submodules or its arguments than a language model.
        return "has a forward that is not just a backbone, a head and a loss"
    return None if is_fused else "changes its logits, or uses them outside transformers' loss"
