"""Loads quantised checkpoints, as a quantizer of transformers. Importing this file registers it.

transformers builds the model, places it and loads every tensor that is not quantised. The others
are read here, a layer at a time, so that only one layer is ever held in two layouts.
"""

import copy
import json
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import WeightConverter, WeightRenaming, rename_source_key
from transformers.quantizers import HfQuantizer, register_quantization_config, register_quantizer
from transformers.utils.quantization_config import QuantizationConfigMixin

from torch_gemm import _conversion, _quantization_config, _weight_formats
from torch_gemm._quantization_config import Config, LayerConfig
from torch_gemm._quantized_layers import Part, QuantizedLayer
from torch_gemm._weight_formats import Unpacked

_NAME = "torch_gemm"
_HUB_OPTIONS = (
    "cache_dir",
    "force_download",
    "local_files_only",
    "revision",
    "subfolder",
    "token",
    "trust_remote_code",
)
# Where AutoGPTQ and AutoAWQ keep their settings, which their early checkpoints have nowhere else.
_SIDE_FILES = {"quantize_config.json": "gptq", "quant_config.json": "awq"}
_QUANTIZED = ("qweight", "qzeros", "scales", "g_idx", "weight_packed", "weight_scale")
_FUSED_MXFP4 = re.compile(r"(gate_up|down)_proj_(blocks|scales)")
_ROOM = "_quantized_room"


def load(
    folder: str | os.PathLike[str], model_class: Any, options: dict[str, Any]
) -> tuple[nn.Module, dict[str, Any]]:
    """The model, and transformers' report on its keys."""
    hub = {name: options[name] for name in _HUB_OPTIONS if name in options}
    config = copy.deepcopy(options.pop("config", None))
    config = config or transformers.AutoConfig.from_pretrained(folder, **hub)
    with _conversion.blaming(f"cannot load {folder}"):
        stored = _take_settings(config, Path(folder, options.get("subfolder", "")))
        _quantization_config.method_of(stored)
    settings = {"stored": stored, "key_mapping": options.get("key_mapping")}
    config.quantization_config = {"quant_method": _NAME, **settings}

    model, report = (model_class or transformers.AutoModelForCausalLM).from_pretrained(
        folder, config=config, output_loading_info=True, **options
    )
    # transformers only warns, and leaves random weights.
    for key in sorted(report["missing_keys"]):
        if not _is_in_new_head(model.get_submodule(key.rpartition(".")[0]), model):
            raise ValueError(f"cannot load {key}: the checkpoint does not have it")
    return model, report


def _is_in_new_head(module: nn.Module, model: Any) -> bool:
    """Whether it serves a task that the checkpoint was not made for, and is yet to be trained."""
    if model.can_generate() or type(model).__name__ in (model.config.architectures or ()):
        return False
    trained = (model.base_model, model.get_output_embeddings())
    is_trained = any(module in part.modules() for part in trained if part is not None)
    return not is_trained and not isinstance(module, QuantizedLayer)


def _take_settings(config: Any, folder: Path) -> Config:
    """Removes them from `config`."""
    settings: dict[str, Any] = {}
    for owner in (config.get_text_config(decoder=True), config):
        for name in ("compression_config", "quantization_config"):
            settings = vars(owner).pop(name, None) or settings
    for name, method in _SIDE_FILES.items():
        if (folder / name).is_file():
            side = json.loads((folder / name).read_bytes())
            settings = {"quant_method": method, **side, **settings}
    if not settings:
        raise ValueError("it has no quantization_config; load it as usual, and call quantize()")
    return settings


@register_quantization_config(_NAME)
class _Settings(QuantizationConfigMixin):
    def __init__(self, quant_method: str, stored: Config, key_mapping: Any) -> None:
        self.quant_method = quant_method
        self.stored = stored
        self.key_mapping = key_mapping


@dataclass
class _Stored:
    """The entries of a checkpoint whose keys differ only after the last dot."""

    name: str
    files: dict[str, Any] = field(default_factory=dict)

    def is_quantized(self) -> bool:
        if any(key in _QUANTIZED or _FUSED_MXFP4.fullmatch(key) for key in self.files):
            return True
        return "weight" in self.files and self.slice("weight").get_dtype()[:2] in ("I8", "F8")

    def slice(self, key: str) -> Any:
        if key not in self.files:
            raise ValueError(f"the checkpoint has no {self.name}.{key}")
        return self.files[key].get_slice(f"{self.name}.{key}")

    def tensor(self, key: str, device: torch.device) -> Tensor:
        tensor: Tensor = self.slice(key)[...]
        return tensor.to(device)

    def optional(self, key: str, device: torch.device, *, needed: bool = False) -> Tensor | None:
        return self.tensor(key, device) if needed or key in self.files else None


@dataclass
class _Layer:
    """A module of the model, and where each of its parts is stored."""

    name: str
    module: Any
    parts: list[Part]
    sources: dict[str, tuple[_Stored, LayerConfig]]


@register_quantizer(_NAME)
class _Quantizer(HfQuantizer):
    requires_calibration = True  # It only loads.
    is_trainable = True

    def is_serializable(self, *args: Any, **kwargs: Any) -> bool:
        return True

    def _process_model_before_weight_loading(self, model: Any, **kwargs: Any) -> None:
        settings = self.quantization_config
        self._layers = list(_layers(model, kwargs["checkpoint_files"], settings))
        if not self._layers:
            raise ValueError("the checkpoint has a quantization_config, but no quantised layer")
        self._ignored = model._keys_to_ignore_on_load_unexpected
        inner = (layer.name.removeprefix(f"{model.base_model_prefix}.") for layer in self._layers)
        ours = {re.escape(f"{name}.") for name in inner}
        model._keys_to_ignore_on_load_unexpected = {*(self._ignored or ()), *ours}
        for layer in self._layers:
            _hide_weights(layer)
        # The rest is plain. Some releases of transformers would otherwise not convert its dtype.
        self.pre_quantized = False

    def _process_model_after_weight_loading(self, model: Any, **kwargs: Any) -> None:
        method = _quantization_config.method_of(self.quantization_config.stored)
        for layer in self._layers:
            with _conversion.blaming(f"cannot load {layer.name}"):
                _fill(layer, method)
        # From here on it is a model like one from quantize(), which needs no quantizer.
        model._keys_to_ignore_on_load_unexpected = self._ignored
        self.remove_quantization_config(model)
        _quantization_config.record(model)


def _entries(paths: list[str]) -> Iterator[_Stored]:
    entries: dict[str, _Stored] = {}
    for path in paths:
        try:
            file: Any = safe_open(path, "pt")
        except SafetensorError as error:
            raise ValueError(f"cannot read {path} as safetensors: {error}") from None
        for key in file.keys():  # noqa: SIM118
            name, _, last = key.rpartition(".")
            entries.setdefault(name, _Stored(name)).files[last] = file
    return filter(_Stored.is_quantized, entries.values())


def _layers(model: Any, paths: list[str], settings: _Settings) -> Iterator[_Layer]:
    """Finds the module of each entry, by the renamings that transformers has for the model."""
    conversions = get_model_conversion_mapping(model, settings.key_mapping)
    renamings = [each for each in conversions if isinstance(each, WeightRenaming)]
    converters = [each for each in conversions if isinstance(each, WeightConverter)]
    parameters = model.state_dict()

    def module_with(key: str) -> str | None:
        for tried in (renamings, []):
            name = rename_source_key(key, tried, [], model.base_model_prefix, parameters)[0]
            if name in parameters:
                return str(name.rpartition(".")[0])
        return None

    found: defaultdict[str, dict[str, _Stored]] = defaultdict(dict)
    for entry in _entries(paths):
        expert = re.fullmatch(r"(.+)\.(\d+\.\w+)", entry.name)
        if name := module_with(f"{entry.name}.weight"):
            if rename_source_key(f"{entry.name}.weight", renamings, converters)[1] is not None:
                raise ValueError(f"cannot load {name}: transformers would rearrange its weight")
            found[name][""] = entry
        elif name := module_with(f"{entry.name}.gate_up_proj"):
            found[name][""] = entry
        elif expert and (name := module_with(f"{expert[1]}.gate_up_proj")):
            found[name][f"{expert[2]}."] = entry
        elif not any(
            re.search(pattern, f"{entry.name}.weight")
            for pattern in model._keys_to_ignore_on_load_unexpected or ()
        ):
            raise ValueError(f"cannot load {entry.name}: the model has no such layer")

    for name, entries in found.items():
        with _conversion.blaming(f"cannot load {name}"):
            yield _layer(model, name, entries, settings.stored)


def _layer(model: Any, name: str, entries: Mapping[str, _Stored], config: Config) -> _Layer:
    module = model.get_submodule(name)
    if reason := _conversion.obstacle(module):
        raise ValueError(f"it {reason}")
    if f"{name}.weight" in model.all_tied_weights_keys:
        raise ValueError("it is stored quantised, but the model ties it to another weight")
    parts = _conversion.parts_of(module, model)
    sources = {}
    for number, part in enumerate(parts):
        spellings = (f"{part.expert}.{names[number % 3]}." for names in _conversion.PROJECTIONS)
        entry = next((entries[each] for each in (*spellings, "") if each in entries), None)
        if entry is None:
            raise ValueError(f"the checkpoint has no quantised {part.prefix}weight")
        names = (entry.name, f"{name}.{part.prefix}"[:-1])
        sources[part.prefix] = entry, _quantization_config.layer_config(config, names)
    if len(entries) > len(parts):
        raise ValueError("the checkpoint has more experts than the model")
    return _Layer(name, module, parts, sources)


def _hide_weights(layer: _Layer) -> None:
    """Leaves transformers no parameter to load, but a buffer of the right size to place."""
    module = layer.module
    for name in {part.weight for part in layer.parts}:
        vars(module)[name] = module._parameters.pop(name).detach()  # It is on the meta device.
    bits = sum(p.shape[0] * p.shape[1] * layer.sources[p.prefix][1].bits for p in layer.parts)
    room = torch.empty(bits // 8, dtype=torch.uint8, device="meta")
    module.register_buffer(_ROOM, room, persistent=False)


def _fill(layer: _Layer, method: str) -> None:
    module = layer.module
    device = getattr(module, _ROOM).device
    delattr(module, _ROOM)

    def read(part: Part) -> Unpacked:
        entry, config = layer.sources[part.prefix]
        if method == "mxfp4":
            return _read_fused_mxfp4(entry, part, len(layer.parts) // 3, device)
        # AutoGPTQ stores zeros for a layer that has no bias.
        bias = entry.optional("bias", device) if getattr(module, "bias", None) is None else None
        if bias is not None and bias.any():
            raise ValueError(f"the model has no place for {entry.name}.bias")
        return _read(entry, method, config, device)

    _conversion.convert(module, layer.parts, read)


def _read(entry: _Stored, method: str, config: LayerConfig, device: torch.device) -> Unpacked:
    bits, size = config.bits, config.group_size
    if method != "compressed-tensors":
        qweight, qzeros, scales = (entry.tensor(key, device) for key in _QUANTIZED[:3])
        if method == "awq":
            return _weight_formats.read_awq(qweight, qzeros, scales, group_size=size)
        g_idx = entry.optional("g_idx", device, needed=config.has_order)
        return _weight_formats.read_gptq(
            qweight, qzeros, scales, g_idx, bits=bits, version=config.version, group_size=size
        )
    matrix = _weight_formats.read_compressed_tensors(
        entry.tensor("weight" if "weight" in entry.files else "weight_packed", device),
        entry.tensor("weight_scale", device),
        entry.optional("weight_zero_point", device, needed=config.has_zeros),
        entry.optional("weight_g_idx", device),
        entry.optional("weight_shape", device),
        bits=bits,
        group_size=size,
    )
    if matrix.scheme.format != config.format:
        raise ValueError(f"it is stored in {matrix.scheme.format}, but said to be {config.format}")
    return matrix


def _read_fused_mxfp4(entry: _Stored, part: Part, count: int, device: torch.device) -> Unpacked:
    """gpt-oss has one tensor of blocks, and one of scales, for all the experts of a layer."""
    tensors = []
    for key in (f"{part.weight}_blocks", f"{part.weight}_scales"):
        stored = entry.slice(key)
        if len(stored.get_shape()) < 3 or stored.get_shape()[0] != count:
            raise ValueError(f"{key} has shape {stored.get_shape()}, but there are {count} experts")
        tensors.append(stored[part.expert][part.rows].to(device))
    return _weight_formats.read_mxfp4(*tensors)
