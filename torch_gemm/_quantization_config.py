"""Reads a checkpoint's ``quantization_config``, and writes compressed-tensors' for a model."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from torch import nn

from torch_gemm._quantized_layers import QuantizedLayer
from torch_gemm._weight_formats import BLOCK, MX_GROUP, Scheme

Config = Mapping[str, Any]

_VERSION_KEY, _VERSION = "torch_gemm_format", 1
"""Of what we save. It rises when an earlier release would misread a checkpoint."""

_PACKINGS = {
    "int4": "pack-quantized",
    "int8": "pack-quantized",
    "fp8": "float-quantized",
    "mxfp4": "mxfp4-pack-quantized",
}


class LayerConfig(NamedTuple):
    """What the config says of one layer. The rest is read off its tensors."""

    bits: int
    group_size: int | None
    """-1 or 0 for a whole row, and None if the config does not say."""
    format: str | None = None
    version: int = 1
    has_zeros: bool = False
    has_order: bool = False


def method_of(config: Config) -> str:
    """Raises a ValueError for a checkpoint of which no layer could be loaded."""
    method = str(config.get("quant_method")).lower().replace("_", "-")
    if method == "gptq":
        _require("checkpoint_format", _gptq_format(config), "gptq", "gptq_v2")
    elif method == "awq":
        _require("version", _first(config, "version", "checkpoint_format", "format"), None, "gemm")
        if str(config.get("backend")).lower().replace("_", "-") == "llm-awq":
            raise ValueError("the layout of AWQ's backend llm-awq is not supported")
    elif method == "compressed-tensors":
        _require(_VERSION_KEY, config.get(_VERSION_KEY), None, _VERSION)
        if (config.get("transform_config") or {}).get("config_groups"):
            raise ValueError("the rotations of a transform_config are not supported")
        sparsity = config.get("sparsity_config") or {}
        _require("the sparsity_config's format", sparsity.get("format"), None, "dense")
    else:
        _require("quant_method", method, "gptq", "awq", "compressed-tensors", "mxfp4")
    return method


def layer_config(config: Config, names: Sequence[str]) -> LayerConfig:
    """Of a layer that is stored quantised. `names` are the checkpoint's for it, and the model's."""
    method = method_of(config)
    if method == "mxfp4":
        return LayerConfig(4, MX_GROUP, "mxfp4")
    if method == "compressed-tensors":
        return _compressed_tensors_layer(config, names)
    # GPTQModel's overrides. The first pattern that matches decides.
    for pattern, overrides in (config.get("dynamic") or {}).items():
        if any(re.match(pattern.removeprefix("+:").removeprefix("-:"), name) for name in names):
            config = {**config, **(overrides or {})}
            break
    bits = _first(config, "bits", "w_bit", "wbits") or 4
    _require("bits", bits, *((4,) if method == "awq" else (4, 8)))
    size = _first(config, "group_size", "q_group_size", "groupsize")
    return LayerConfig(
        bits,
        size,
        version=2 if _gptq_format(config) == "gptq_v2" else 1,
        has_order=bool(config.get("desc_act")) and size != -1,
    )


def record(model: Any) -> None:
    """Has a transformers model's config say how its ``state_dict`` is quantised."""
    model.config.quantization_config = _describe(model)


def _patterns(model: Any) -> dict[str, str]:
    """For each module's name, one that holds under any prefix.

    A backbone has its model's config, and either may be saved, or loaded as part of another.
    """
    base = f"{model.base_model_prefix}."
    stems = {name: name.removeprefix(base) for name, _ in model.named_modules()}
    uses = Counter(name.split(".", i)[-1] for name in stems for i in range(name.count(".") + 1))
    # A stem that ends another module's name too needs its prefix.
    return {
        name: rf"re:(.*\.)?{re.escape(stem)}" if uses[stem] == 1 else f"re:{re.escape(name)}"
        for name, stem in stems.items()
    }


def _describe(model: nn.Module) -> dict[str, Any]:
    targets: defaultdict[tuple[Scheme, bool], list[str]] = defaultdict(list)
    ignored, patterns = [], _patterns(model)
    for name, module in model.named_modules():
        if isinstance(module, QuantizedLayer):
            for part in module._parts:
                weight = module.get_weight(part.weight)
                if part.expert is None:
                    targets[weight._scheme, weight._order is not None].append(f"{patterns[name]}$")
                elif part.expert == 0:
                    target = rf"{patterns[name]}\.\d+\.{part.prefix.split('.')[1]}$"
                    targets[weight._scheme, weight._order is not None].append(target)
        elif isinstance(module, nn.Linear):
            ignored.append(f"{patterns[name]}$")
    groups = {
        f"group_{number}": {
            "targets": names if len(targets) > 1 else ["Linear"],
            "format": _PACKINGS[scheme.format],
            "weights": _describe_weights(scheme, ordered),
        }
        for number, ((scheme, ordered), names) in enumerate(targets.items())
    }
    packings = {_PACKINGS[scheme.format] for scheme, _ in targets}
    return {
        "quant_method": "compressed-tensors",
        "quantization_status": "compressed",
        "format": packings.pop() if len(packings) == 1 else "mixed-precision",
        "config_groups": groups,
        "ignore": ignored,
        _VERSION_KEY: _VERSION,
    }


def _describe_weights(scheme: Scheme, ordered: bool) -> dict[str, Any]:
    weights: dict[str, Any] = {
        "type": "int" if scheme.format.startswith("int") else "float",
        "num_bits": int(scheme.format[-1]),
        "symmetric": scheme.symmetric,
        "strategy": "channel",
    }
    if scheme.blocked:
        weights.update(strategy="block", block_structure=[BLOCK, BLOCK])
    elif scheme.group_size:
        weights.update(strategy="group", group_size=scheme.group_size)
    if scheme.format == "mxfp4":
        weights["scale_dtype"] = "torch.uint8"
    if ordered:
        weights["actorder"] = "group"
    return weights


def _compressed_tensors_layer(config: Config, names: Sequence[str]) -> LayerConfig:
    def closeness(target: str) -> int:
        """A name outranks a pattern, and that a class."""
        if target.startswith("re:"):
            return 2 * any(re.match(target[3:], name) for name in names)
        return 3 if target in names else int(target == "Linear")

    def best(targets: Sequence[str] | None) -> int:
        return max(map(closeness, targets or ()), default=0)

    groups = [g for g in (config.get("config_groups") or {}).values() if isinstance(g, Mapping)]
    group = max(groups, key=lambda each: best(each.get("targets")), default={})
    weights = group.get("weights")
    if not weights or not best(group.get("targets")) or best(config.get("ignore")):
        raise ValueError("it is stored quantised, but the quantization_config leaves it out")

    kind, bits = str(weights.get("type", "int")).lower(), weights.get("num_bits", 8)
    formats = {("int", 4): "int4", ("int", 8): "int8", ("float", 8): "fp8", ("float", 4): "mxfp4"}
    if (kind, bits) not in formats:
        raise ValueError(f"weights of type {kind!r} with {bits} bits are not supported")
    packing = group.get("format") or config.get("format")
    others = ("int-quantized", "naive-quantized", "mixed-precision", None)
    _require("format", packing, *dict.fromkeys(_PACKINGS.values()), *others)

    size = weights.get("group_size") or 0
    strategy = weights.get("strategy")
    _require("strategy", strategy, None, "tensor", "channel", "group", "block")
    if strategy == "block":
        blocks = weights.get("block_structure")
        _require("block_structure", blocks, [BLOCK, BLOCK], f"{BLOCK}x{BLOCK}")
        size = BLOCK
    return LayerConfig(
        bits,
        0 if strategy in ("tensor", "channel") else size,
        formats[kind, bits],
        has_zeros=not weights.get("symmetric", True),
    )


def _gptq_format(config: Config) -> str:
    if config.get("is_marlin_format"):
        return "marlin"
    return str(_first(config, "checkpoint_format", "format") or "gptq").lower()


def _first(config: Config, *keys: str) -> Any:
    return next((config[key] for key in keys if config.get(key) is not None), None)


def _require(name: str, value: Any, *choices: Any) -> None:
    if (value.lower() if isinstance(value, str) else value) not in choices:
        known = ", ".join(repr(choice) for choice in choices if choice is not None)
        raise ValueError(f"{name} is {value!r}; supported are {known}")
