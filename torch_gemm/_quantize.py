"""Quantises a model's layers, or loads a model that is stored so."""

import os
import warnings
from collections import Counter
from collections.abc import Collection, Iterator
from fnmatch import fnmatchcase
from typing import Any, Literal, TypeVar, overload

from torch import nn

from torch_gemm import _conversion, _holders, _quantization_config, _rounding
from torch_gemm._quantized_layers import Part, QuantizedLayer
from torch_gemm._settings import check_bool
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
        skip: Patterns for the whole names of more modules to leave, with all that is in them, such
            as ``"*.down_proj"``. Each must match some module.

    Raises:
        ValueError: An option is not valid, or a weight cannot be rounded. Nothing has changed then.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, not {type(model).__name__}")
    check_bool("head", head)
    scheme = _rounding.scheme_of(format, group_size, symmetric)
    layers = dict(_chosen(model, scheme, head, [skip] if isinstance(skip, str) else skip))
    if not layers and not any(isinstance(each, QuantizedLayer) for each in model.modules()):
        raise ValueError("the model has no layer that can be quantised")
    for name, module in layers.items():
        with _conversion.blaming(f"cannot quantise {name or 'the layer'}"):
            for weight in _conversion.float_weights(module).values():
                _rounding.check_roundable(weight)
    holders = _holders.holders_of(layers.values(), model)
    origins = (type(each).__module__ for each in model.modules())
    if layers and not holders and any(each.startswith("transformers.") for each in origins):
        warnings.warn(
            "these layers are in no transformers model, so no config says that they are quantised; "
            "to save them with one, put them in it before quantize()",
            stacklevel=2,
        )
    _holders.unshare_configs(holders)
    try:
        for module in layers.values():
            _round(module, scheme, holders[-1] if holders else model)
    finally:
        for holder in holders:
            if any(isinstance(each, QuantizedLayer) for each in holder.modules()):
                _quantization_config.record(holder)
    return model


@overload
def load_quantized(
    folder: str | os.PathLike[str],
    model_class: Any = None,
    *,
    output_loading_info: Literal[False] = False,
    **options: Any,
) -> nn.Module: ...
@overload
def load_quantized(
    folder: str | os.PathLike[str],
    model_class: Any = None,
    *,
    output_loading_info: Literal[True],
    **options: Any,
) -> tuple[nn.Module, dict[str, Any]]: ...
def load_quantized(
    folder: str | os.PathLike[str],
    model_class: Any = None,
    *,
    output_loading_info: bool = False,
    **options: Any,
) -> nn.Module | tuple[nn.Module, dict[str, Any]]:
    """Loads a transformers model that is stored in GPTQ, AWQ, compressed-tensors or MXFP4.

    Args:
        folder: It holds ``config.json`` and safetensors files. A name on the Hub will do too.
        model_class: The default is ``AutoModelForCausalLM``.
        output_loading_info: Whether to return transformers' report on the keys too.
        options: For ``from_pretrained``, such as ``device_map`` and ``dtype``.

    Raises:
        ValueError: The checkpoint is not supported, is inconsistent, or lacks a weight.
    """
    from torch_gemm import _checkpoints

    model, report = _checkpoints.load(folder, model_class, options)
    return (model, report) if output_loading_info else model


def _chosen(
    model: nn.Module, scheme: Scheme, head: bool, skip: Collection[str]
) -> Iterator[tuple[str, nn.Module]]:
    owners = Counter(id(p) for module in model.modules() for p in module.parameters(recurse=False))
    heads = _heads(model)
    left = _skipped(model, skip) + _routers(model) + ([] if head else heads)
    left_ids = {id(inner) for module in left for inner in module.modules()}
    head_ids = {id(inner) for module in heads for inner in module.modules()}
    otherwise = []
    for name, module in model.named_modules():
        if id(module) in left_ids or "lora_" in name or "modules_to_save" in name:
            continue
        if isinstance(module, QuantizedLayer):
            if any(form[0] != scheme for form in module._forms.values()):
                otherwise.append(name or "the layer")
        elif reason := _conversion.obstacle(module):
            if type(module).__name__.endswith("Experts"):  # They are most of a model's bytes.
                warnings.warn(f"quantize() leaves {name}, which {reason}", stacklevel=3)
        elif all(owners[id(getattr(module, w))] == 1 for w in _conversion.float_weights(module)):
            yield name, module
        elif id(module) in head_ids:
            warnings.warn(f"quantize() leaves {name}, whose weight is tied", stacklevel=3)
    if otherwise:
        warnings.warn(
            f"quantize() leaves the layers that are already quantised in another format: "
            f"{len(otherwise)}, from {otherwise[0]} on",
            stacklevel=3,
        )


def _skipped(model: nn.Module, patterns: Collection[str]) -> list[nn.Module]:
    named = list(model.named_modules(remove_duplicate=False))
    skipped = []
    for pattern in patterns:
        matches = [module for name, module in named if fnmatchcase(name, pattern)]
        if not matches:
            raise ValueError(
                f"skip has {pattern!r}, which matches no module's whole name, as '*.down_proj' "
                "matches 'layers.0.mlp.down_proj'"
            )
        skipped += matches
    return skipped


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
