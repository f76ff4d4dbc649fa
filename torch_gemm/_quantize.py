"""Quantises a model's layers, or loads a model that is stored so."""

import os
import warnings
from collections import Counter
from collections.abc import Collection, Iterator
from fnmatch import fnmatchcase
from typing import Any, TypeVar

from torch import nn

from torch_gemm import _conversion, _quantization_config, _rounding
from torch_gemm._quantized_layers import Part, QuantizedLayer
from torch_gemm._weight_formats import Format, Scheme, Unpacked

_Model = TypeVar("_Model", bound=nn.Module)

_HEADS = ("lm_head", "head", "output", "classifier", "score")
_ROUTERS = ("gate", "router", "shared_expert_gate")


def quantize(
    model: _Model,
    format: Format,
    *,
    group_size: int | None = 128,
    symmetric: bool = False,
    head: bool = False,
    skip: Collection[str] = (),
) -> _Model:
    """Rounds the weights of the linear layers and the experts to nearest, and returns ``model``.

    It works in place, a layer at a time, and lets go of the old weights. It leaves alone tied
    weights, routers, peft's adapters, and subclasses of :class:`torch.nn.Linear`.

    Args:
        format: With ``group_size`` and ``symmetric``, as for :meth:`QuantizedWeight.from_float`.
        head: Whether to quantise the output head too.
        skip: Patterns for the names of more layers to leave, such as ``"*.down_proj"``.

    Raises:
        ValueError: An option is not valid, or a weight cannot be rounded. Nothing has changed then.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, not {type(model).__name__}")
    scheme = _rounding.scheme_of(format, group_size, symmetric)
    layers = dict(_chosen(model, head, [skip] if isinstance(skip, str) else skip))
    if not layers and not any(isinstance(each, QuantizedLayer) for each in model.modules()):
        raise ValueError("the model has no layer that can be quantised")
    for name, module in layers.items():
        with _conversion.blaming(f"cannot quantise {name or 'the layer'}"):
            for weight in _conversion.float_weights(module).values():
                _rounding.check_roundable(weight)
    try:
        for module in layers.values():
            _round(module, scheme, model)
    finally:
        _quantization_config.record(model)
    return model


def load_quantized(
    folder: str | os.PathLike[str], model_class: Any = None, **options: Any
) -> nn.Module:
    """Loads a transformers model that is stored in GPTQ, AWQ, compressed-tensors or MXFP4.

    Args:
        folder: It holds ``config.json`` and safetensors files. A name on the Hub will do too.
        model_class: The default is ``AutoModelForCausalLM``.
        options: For ``from_pretrained``, such as ``device_map`` and ``dtype``.

    Raises:
        ValueError: The checkpoint is not supported, or is inconsistent.
    """
    from torch_gemm import _checkpoints

    return _checkpoints.load(folder, model_class, options)


def _chosen(model: nn.Module, head: bool, skip: Collection[str]) -> Iterator[tuple[str, nn.Module]]:
    owners = Counter(id(p) for module in model.modules() for p in module.parameters(recurse=False))
    left = _routers(model) + ([] if head else _heads(model))
    left_ids = {id(inner) for module in left for inner in module.modules()}
    for name, module in model.named_modules():
        is_adapter = "lora_" in name or "modules_to_save" in name
        is_skipped = any(fnmatchcase(name, pattern) for pattern in skip)
        if id(module) in left_ids or is_adapter or is_skipped or isinstance(module, QuantizedLayer):
            continue
        if reason := _conversion.obstacle(module):
            if type(module).__name__.endswith("Experts"):  # They are most of a model's bytes.
                warnings.warn(f"quantize() leaves {name}, which {reason}", stacklevel=3)
            continue
        weights = (getattr(module, weight) for weight in _conversion.float_weights(module))
        if all(owners[id(weight)] == 1 for weight in weights):  # Else it is tied.
            yield name, module


def _heads(model: nn.Module) -> list[nn.Module]:
    """By transformers' own word, and by the usual names at the top of a model."""
    heads = [child for name, child in model.named_children() if name in _HEADS]
    for module in model.modules():
        if hasattr(type(module), "get_output_embeddings"):
            heads.append(module.get_output_embeddings())  # type: ignore[operator]
    return [head for head in heads if head is not None]


def _routers(model: nn.Module) -> list[nn.Module]:
    """They are small, and an error in one changes which experts run."""
    blocks = [module for module in model.modules() if "experts" in module._modules]
    return [child for block in blocks for name, child in block.named_children() if name in _ROUTERS]


def _round(module: nn.Module, scheme: Scheme, model: nn.Module) -> None:
    weights = _conversion.float_weights(module)

    def read(part: Part) -> Unpacked:
        weight = weights[part.weight]
        matrix = weight if part.expert is None else weight[part.expert]
        return _rounding.rounded(matrix[part.rows], scheme)

    _conversion.convert(module, _conversion.parts_of(module, model), read)
