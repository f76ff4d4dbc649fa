"""Layers with quantised weights. A ``state_dict`` has them in compressed-tensors' layout.

A module becomes one by a change of its class, so its biases, hooks and place in a model carry on.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from types import MethodType
from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor, nn

from torch_gemm._experts import experts
from torch_gemm._quantized_weight import QuantizedWeight, pack, select, stack, unpack
from torch_gemm._weight_formats import (
    Scheme,
    Unpacked,
    compressed_tensors_names,
    read_compressed_tensors,
    write_compressed_tensors,
)

_TENSORS = ("_data", "_scales", "_order")


class Part(NamedTuple):
    """A matrix as checkpoints store it: a linear layer's, or one of an expert's three."""

    prefix: str
    """Of its entries within the layer's, such as ``3.up_proj.``."""
    shape: tuple[int, int]
    weight: str = "weight"
    """The name of the layer's weight that holds it."""
    expert: int | None = None
    rows: slice = slice(None)


def assemble(
    parts: Sequence[Part], read: Callable[[Part], Unpacked], dtype: torch.dtype
) -> dict[str, QuantizedWeight]:
    """A layer's weights. Only one expert at a time is unpacked."""

    def checked(part: Part) -> Unpacked:
        matrix = read(part)
        if matrix.codes.shape != part.shape:
            raise ValueError(
                f"{part.prefix}weight has shape {list(matrix.codes.shape)}, but the model's has "
                f"{list(part.shape)}"
            )
        return matrix

    grouped: dict[str, dict[int | None, list[Part]]] = defaultdict(lambda: defaultdict(list))
    for part in parts:
        grouped[part.weight][part.expert].append(part)
    weights = {}
    for name, by_expert in grouped.items():
        packed = [pack(_joined(each, checked), dtype) for each in by_expert.values()]
        weights[name] = packed[0] if None in by_expert else stack(packed)
    return weights


def _joined(parts: Sequence[Part], read: Callable[[Part], Unpacked]) -> Unpacked:
    if len(parts) == 1:
        return read(parts[0])
    gate, up = map(read, parts)
    orders = [None if each.order is None else each.order.tolist() for each in (gate, up)]
    if gate.scheme != up.scheme or orders[0] != orders[1]:
        raise ValueError("an expert's gate and up must be quantised alike, with one g_idx")

    def join(gates: Tensor, ups: Tensor) -> Tensor:
        both = gates.new_empty(2 * len(gates), gates.shape[1])
        both[parts[0].rows], both[parts[1].rows] = gates, ups
        return both

    zeros = None if gate.zeros is None or up.zeros is None else join(gate.zeros, up.zeros)
    codes, scales = join(gate.codes, up.codes), join(gate.scales, up.scales)
    return gate._replace(codes=codes, scales=scales, zeros=zeros)


class QuantizedLayer(nn.Module):
    """Holds each weight's tensors as buffers, which a ``state_dict`` leaves out."""

    _parts: Sequence[Part]
    _forms: dict[str, tuple[Scheme, torch.Size, torch.dtype]]

    @classmethod
    def adopt(
        cls, module: Any, parts: Sequence[Part], weights: Mapping[str, QuantizedWeight]
    ) -> None:
        """Makes ``module`` one of these, with ``weights`` in place of its own."""
        for name in ("forward", "_old_forward"):  # accelerate's hooks keep the bound method.
            if getattr(vars(module).get(name), "__func__", None) is type(module).forward:
                setattr(module, name, MethodType(cls.forward, module))
        for name in weights:
            delattr(module, name)
        module.__class__ = cls
        module._parts, module._forms = parts, {}
        module.set_weights(weights)

    def get_weight(self, name: str) -> QuantizedWeight:
        buffers: Any = self._buffers
        tensors = (buffers[name + "_data"], buffers[name + "_scales"], buffers[name + "_order"])
        return QuantizedWeight(*tensors, *self._forms[name])

    def set_weights(self, weights: Mapping[str, QuantizedWeight]) -> None:
        for name, weight in weights.items():
            for field in _TENSORS:
                self.register_buffer(name + field, getattr(weight, field), persistent=False)
        forms = {name: (each._scheme, each.shape, each.dtype) for name, each in weights.items()}
        self._forms = self._forms | forms

    def __prepare_scriptable__(self) -> NoReturn:
        raise NotImplementedError(
            f"torch.jit.script cannot compile a {type(self).__name__}; use torch.compile, "
            "torch.export or torch.jit.trace"
        )

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        for name in self._forms:
            weight = self.get_weight(name)
            dtype = fn(weight._data.new_empty(0, dtype=weight.dtype)).dtype
            self.set_weights({name: weight.to(dtype)})

        def keeping_bits(tensor: Tensor) -> Tensor:  # Module.type() converts integers too.
            result = fn(tensor)
            is_kept = tensor.is_floating_point() or result.dtype == tensor.dtype
            return result if is_kept else tensor.to(result.device)

        return super()._apply(keeping_bits, recurse)

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        for part in self._parts:
            weight = self.get_weight(part.weight)
            matrix = unpack(weight if part.expert is None else select(weight, part.expert))
            for key, tensor in write_compressed_tensors(matrix.rows(part.rows)).items():
                destination[prefix + part.prefix + key] = tensor
        super()._save_to_state_dict(destination, prefix, keep_vars)

    def _load_from_state_dict(
        self,
        state_dict: Any,
        prefix: str,
        local_metadata: Any,
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        keys = [prefix + part.prefix + key for part in self._parts for key in self._keys(part)]
        missing = [key for key in keys if key not in state_dict]
        missing_keys += missing
        if len(missing) < len(keys) or any(prefix + name in state_dict for name in self._forms):
            try:
                if missing:
                    raise ValueError(f"{missing[0]} is missing")
                self._load(state_dict, prefix, local_metadata.get("assign_to_params_buffers"))
            except ValueError as error:
                error_msgs.append(f"cannot load {prefix[:-1] or 'the layer'}: {error}")
                return
        ours = set(keys)
        others = {key: value for key, value in state_dict.items() if key not in ours}
        super()._load_from_state_dict(
            others, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs
        )

    def _keys(self, part: Part) -> list[str]:
        weight = self.get_weight(part.weight)
        return compressed_tensors_names(weight._scheme, part.shape[1], weight._order is not None)

    def _load(self, state_dict: Mapping[str, Tensor], prefix: str, assign: bool) -> None:
        """The entries must be quantised as the layer is, which its model's config describes."""

        def read(part: Part) -> Unpacked:
            scheme = self._forms[part.weight][0]
            start = prefix + part.prefix
            first, *others = self._keys(part)
            for key in ("weight_zero_point", "weight_g_idx"):
                if key not in others and start + key in state_dict:
                    raise ValueError(f"the layer has no place for {key}")
            matrix = read_compressed_tensors(
                state_dict[start + first],
                **{key: state_dict[start + key] for key in others},
                bits=8 if scheme.format == "int8" else 4,
                group_size=scheme.group_size,
            )
            if matrix.scheme != scheme:
                raise ValueError(f"it has {scheme}, but the state_dict has {matrix.scheme}")
            return matrix

        dtype = self.get_weight(self._parts[0].weight).dtype
        for name, new in assemble(self._parts, read, dtype).items():
            old = self.get_weight(name)
            if new._order is None and old._order is not None:
                plain = torch.arange(old.shape[-1], dtype=torch.int32, device=new.device)
                new = replace(new, _order=plain.expand_as(old._order).contiguous())
            if assign:
                self.set_weights({name: new})
                continue
            for field in _TENSORS:  # In place, since a CUDA graph may hold their addresses.
                if getattr(old, field) is not None:
                    getattr(old, field).copy_(getattr(new, field))


class QuantizedLinear(QuantizedLayer, nn.Linear):
    """A :class:`torch.nn.Linear` whose ``weight`` is a :class:`QuantizedWeight`.

    It shares that weight's memory. The ``state_dict`` is in compressed-tensors' layout.
    """

    def __init__(self, weight: QuantizedWeight, bias: Tensor | None = None) -> None:
        if not isinstance(weight, QuantizedWeight) or len(weight.shape) != 2:
            raise TypeError(f"weight must be a QuantizedWeight (N, K), not {weight!r}")
        nn.Module.__init__(self)
        self.out_features, self.in_features = weight.shape
        self._parts, self._forms = [Part("", (self.out_features, self.in_features))], {}
        self.set_weights({"weight": weight})
        is_ready = bias is None or isinstance(bias, nn.Parameter)
        self.register_parameter("bias", bias if is_ready else nn.Parameter(bias))  # type: ignore[arg-type]

    @property  # type: ignore[override]
    def weight(self) -> QuantizedWeight:
        return self.get_weight("weight")

    @weight.setter
    def weight(self, weight: QuantizedWeight) -> None:
        if not isinstance(weight, QuantizedWeight) or weight.shape != self.weight.shape:
            raise TypeError(f"weight must be a QuantizedWeight of shape {list(self.weight.shape)}")
        self.set_weights({"weight": weight})

    def forward(self, input: Tensor) -> Tensor:
        # The typed twin would cost more than the rest of a small call.
        buffers = self._buffers
        scheme, (n, k), dtype = self._forms["weight"]
        tensors = (buffers["weight_data"], buffers["weight_scales"], buffers["weight_order"])
        result: Tensor = torch.ops.mygemm.quantized_linear.default(
            input, *tensors, scheme.format, scheme.group_size, n, k, dtype, self.bias
        )
        return result

    def extra_repr(self) -> str:
        weight = self.weight
        return f"{super().extra_repr()}, format={weight.format!r}, group_size={weight.group_size}"


class QuantizedExperts(QuantizedLayer):
    """The experts of a transformers model. A ``state_dict`` has three matrices for each."""

    has_bias: bool
    options: dict[str, Any]
    """Those of :func:`experts` that say what the gate is."""

    @property
    def gate_up_proj(self) -> QuantizedWeight:
        return self.get_weight("gate_up_proj")

    @property
    def down_proj(self) -> QuantizedWeight:
        return self.get_weight("down_proj")

    def forward(self, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Tensor:
        options = self.options
        if self.has_bias:
            biases = {"gate_up_bias": self.gate_up_proj_bias, "down_bias": self.down_proj_bias}
            options = {**options, **biases}
        weights = (self.gate_up_proj, self.down_proj)
        result = experts(hidden_states, *weights, top_k_index, top_k_weights, **options)
        # Under autocast too, transformers' implementations return their input's dtype.
        return result.to(hidden_states.dtype)

    def extra_repr(self) -> str:
        return f"gate_up_proj={self.gate_up_proj}, down_proj={self.down_proj}"
