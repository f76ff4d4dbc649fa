"""Mixtures of experts: transformers' layer, and a model of it in training and generating."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

import torch_gemm
from benchmarks.models.workload import Workload, optimized_twin

_QWEN3_MOE = {"vocab_size": 32000, "head_dim": 128, "num_hidden_layers": 4}
_TINY_QWEN3_MOE = {
    "vocab_size": 96,
    "hidden_size": 32,
    "moe_intermediate_size": 16,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "num_experts": 8,
    "num_experts_per_tok": 4,
    "num_hidden_layers": 2,
}
PROMPT_TOKENS, NEW_TOKENS = 64, 32


def expert_layer(hidden: int, width: int, experts: int, top_k: int, tiny: bool) -> Workload:
    from transformers import Qwen3MoeConfig
    from transformers.models.qwen3_moe.modeling_qwen3_moe import Qwen3MoeExperts

    tokens, hidden, width = (16, 32, 16) if tiny else (8192, hidden, width)
    config = Qwen3MoeConfig(hidden_size=hidden, moe_intermediate_size=width, num_experts=experts)
    config._experts_implementation = "grouped_mm"  # What a model trains with by default.
    layer = Qwen3MoeExperts(config).bfloat16()
    for weight in layer.parameters():
        torch.nn.init.normal_(weight, std=weight.shape[2] ** -0.5)

    # Experts are chosen in proportion to these shares, as the grouped suite's groups are.
    shares = (torch.rand(experts) + 0.5).expand(tokens, experts)
    index = shares.multinomial(top_k)
    x, gradient = torch.randn(2, tokens, hidden, dtype=torch.bfloat16)
    weights = torch.randn(tokens, top_k).softmax(1).bfloat16()
    x, weights = (torch.nn.Parameter(tensor.clone()) for tensor in (x, weights))
    inputs = torch.nn.ParameterDict({"x": x, "weights": weights})
    return Workload(
        lambda: layer(x, index, weights),
        torch.bfloat16,
        torch.nn.ModuleDict({"experts": layer, "inputs": inputs}),
        rewritten=lambda: torch_gemm.experts(
            x, layer.gate_up_proj, layer.down_proj, index, weights
        ),
        gradient=gradient,
    )


def _qwen3_moe(tiny: bool) -> Any:
    from transformers import AutoModelForCausalLM, Qwen3MoeConfig

    sizes: dict[str, Any] = _TINY_QWEN3_MOE if tiny else _QWEN3_MOE
    return AutoModelForCausalLM.from_config(Qwen3MoeConfig(**sizes), dtype=torch.bfloat16)


def _against_optimized(model: Any, step: Callable[[Any], Tensor], **options: Any) -> Workload:
    """`step` of the model, and of its optimised twin."""
    twin = optimized_twin(model)
    choices: list[Tensor] = []

    def note(router: Any, inputs: Any, outputs: tuple[Tensor, Tensor, Tensor]) -> None:
        choices.append(outputs[2])

    def repeat(router: Any, inputs: Any, outputs: tuple[Tensor, Tensor, Tensor]) -> Any:
        logits, index = outputs[0], choices.pop(0)
        return logits, logits.softmax(-1, torch.float32).gather(-1, index).to(logits.dtype), index

    def with_routers_hooked(model: Any, hook: Callable[..., Any]) -> Tensor:
        with contextlib.ExitStack() as stack:
            for layer in model.model.layers:
                stack.enter_context(layer.mlp.gate.register_forward_hook(hook))
            return step(model)

    free = Workload(lambda: step(model), torch.bfloat16, rewritten=lambda: step(twin), **options)
    pinned = dataclasses.replace(
        free,
        forward=functools.partial(with_routers_hooked, model, note),
        rewritten=functools.partial(with_routers_hooked, twin, repeat),
    )
    return dataclasses.replace(free, pinned=pinned)


def training(tiny: bool) -> Workload:
    model = _qwen3_moe(tiny)
    tokens = torch.randint(model.config.vocab_size, (2, 16) if tiny else (4, 2048))
    return _against_optimized(model, lambda x: x(tokens, labels=tokens).loss, trained=model)


def generation(tiny: bool) -> Workload:
    model = _qwen3_moe(tiny).eval()
    batch, prompt, new = (2, 4, 3) if tiny else (32, PROMPT_TOKENS, NEW_TOKENS)
    text = torch.randint(model.config.vocab_size, (batch, prompt + new))
    mask = torch.ones_like(text[:, :prompt])

    def dictate(tokens: Tensor, scores: Tensor) -> Tensor:
        """Left to itself an untrained model repeats a few tokens, and each side other ones."""
        return scores.scatter(1, text[:, tokens.shape[1], None], torch.inf)

    def generate(model: Any) -> Tensor:
        output = model.generate(
            text[:, :prompt],
            attention_mask=mask,
            max_new_tokens=new,
            do_sample=False,
            logits_processor=[dictate],
            output_logits=True,
            return_dict_in_generate=True,
        )
        return torch.stack(output.logits)

    return _against_optimized(model, generate, eager_only=True, in_gpu_time=True)
