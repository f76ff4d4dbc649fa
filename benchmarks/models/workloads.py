"""The models, built on the device from their configurations, with random weights and inputs."""

import functools
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import torch_gemm
from benchmarks.models import mixtures
from benchmarks.models.workload import Workload, optimized_twin

LLAMA_3_8B = {
    "vocab_size": 128256,
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "max_position_embeddings": 8192,
}
_LLAMA_3_1B = LLAMA_3_8B | {
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "tie_word_embeddings": True,
}
_TINY_LLAMA = {
    "vocab_size": 96,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
}
_TINY_GPT2 = {"vocab_size": 97, "n_embd": 32, "n_layer": 1, "n_head": 2}
_TINY_VIT = {"embed_dim": 32, "depth": 1, "num_heads": 2}
_TINY_BERT = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_attention_heads": 2,
    "num_hidden_layers": 1,
}
_DECODE_CONTEXT = 512


# transformers and timm take seconds to import, so each is imported by the workloads that use it.


def _gpt2(dtype: torch.dtype, tiny: bool, vocabulary_multiple: int = 1) -> Workload:
    from transformers import GPT2Config, GPT2LMHeadModel

    sizes: dict[str, Any] = _TINY_GPT2 if tiny else {}
    config = GPT2Config(**sizes, bos_token_id=0, eos_token_id=0)
    config.vocab_size += -config.vocab_size % vocabulary_multiple
    model: Any = GPT2LMHeadModel(config)
    model.loss_type = "ForCausalLM"  # The default, which it would otherwise warn about.
    tokens = torch.randint(model.config.vocab_size, (2, 16) if tiny else (8, 1024))

    def forward() -> Tensor:
        with torch.autocast(tokens.device.type, torch.bfloat16, enabled=dtype == torch.bfloat16):
            return model(tokens, labels=tokens).loss

    # A low rate keeps the model from learning its one batch by heart while it is timed.
    return Workload(forward, dtype, model, torch.optim.AdamW(model.parameters(), 1e-5, fused=True))


def _vit(tiny: bool) -> Workload:
    import timm

    sizes: dict[str, Any] = _TINY_VIT if tiny else {}
    model = timm.create_model("vit_base_patch16_224", **sizes).eval()
    images = torch.randn(2 if tiny else 128, 3, 224, 224)
    return Workload(lambda: model(images), torch.float32)


def llama(tiny: bool, full_sizes: dict[str, Any] = LLAMA_3_8B) -> Any:
    from transformers import AutoModelForCausalLM, LlamaConfig

    sizes: dict[str, Any] = _TINY_LLAMA if tiny else full_sizes
    config = LlamaConfig(**sizes, num_hidden_layers=1 if tiny else 4)
    return AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)


def _llama_training(tiny: bool) -> Workload:
    model = llama(tiny)
    tokens = torch.randint(model.config.vocab_size, (2, 16) if tiny else (4, 2048))
    return Workload(lambda: model(tokens, labels=tokens).loss, torch.bfloat16, model)


def _llama_optimized(tiny: bool) -> Workload:
    model = llama(tiny, _LLAMA_3_1B)
    twin = optimized_twin(model)
    tokens = torch.randint(model.config.vocab_size, (2, 16) if tiny else (4, 2048))
    return Workload(
        lambda: model(tokens, labels=tokens).loss,
        torch.bfloat16,
        model,
        rewritten=lambda: twin(tokens, labels=tokens).loss,
    )


def _llama_decode(batch: int, tiny: bool) -> Workload:
    from transformers import StaticCache

    model = llama(tiny).eval()
    tokens = torch.randint(model.config.vocab_size, (batch, 8 if tiny else _DECODE_CONTEXT))
    cache: Any = StaticCache(model.config, max_cache_len=tokens.shape[1])
    with torch.no_grad():
        model(tokens[:, :-1], past_key_values=cache, logits_to_keep=1)
    token = tokens[:, -1:].contiguous()
    lengths = [layer.cumulative_length for layer in cache.layers]

    def forward() -> Tensor:
        logits = model(token, past_key_values=cache).logits
        torch._foreach_sub_(lengths, 1)  # Every step decodes the same position.
        return logits

    return Workload(forward, torch.bfloat16, in_graph=True)


def _bert(tiny: bool) -> Workload:
    from transformers import AutoModel, BertConfig

    sizes: dict[str, Any] = _TINY_BERT if tiny else {}
    model = AutoModel.from_config(BertConfig(**sizes), dtype=torch.float16).eval()
    lengths = (4, 7) if tiny else range(16, 201, 23)
    batches = [torch.randint(model.config.vocab_size, (32, length)) for length in lengths]
    return Workload(
        lambda: torch.cat([model(tokens).pooler_output for tokens in batches]),
        torch.float16,
        eager_only=True,
    )


def _muon(tiny: bool) -> Workload:
    width, layers = (8, 1) if tiny else (1024, 8)
    layer = [(width, width)] * 4 + [(3 * width, width)] * 2 + [(width, 3 * width)]
    weights = [torch.nn.Parameter(torch.randn(size)) for size in layer * layers]
    for weight in weights:
        weight.grad = torch.randn_like(weight)
    # With these settings a step leaves the same values every time, and does all the usual work.
    optimizer = torch.optim.Muon(weights, lr=1, weight_decay=1, momentum=0)

    def forward() -> Tensor:
        optimizer.step()
        return weights[-1].clone()

    return Workload(forward, torch.bfloat16, eager_only=True)


def _fused_linear(tiny: bool) -> Workload:
    m, n, k = (16, 24, 8) if tiny else (8192, 3072, 768)
    x, weight, bias = (torch.randn(size, dtype=torch.bfloat16) for size in ((m, k), (n, k), (n,)))
    weight /= k**0.5
    return Workload(
        lambda: F.gelu(F.linear(x, weight, bias), approximate="tanh"),
        torch.bfloat16,
        in_graph=True,
        rewritten=lambda: torch_gemm.linear(x, weight, bias, activation="gelu_tanh"),
    )


#: Each builder takes whether to shrink the model, and uses the default device.
WORKLOADS: dict[str, tuple[str, Callable[[bool], Workload]]] = {
    "gpt2-bf16": (
        "GPT-2 small, training, bf16 autocast, 8x1024 tokens, fused AdamW",
        functools.partial(_gpt2, torch.bfloat16),
    ),
    "gpt2-bf16-padded": (
        "the same with the vocabulary padded from 50257 to 50304, which aligns the last product",
        functools.partial(_gpt2, torch.bfloat16, vocabulary_multiple=64),
    ),
    "gpt2-fp32": ("gpt2-bf16 in fp32", functools.partial(_gpt2, torch.float32)),
    "vit-fp32": ("ViT-B/16, fp32 inference, batch 128", _vit),
    "llama-train": (
        "Llama-3-8B's shapes, 4 layers, bf16, forward and backward, 4x2048 tokens",
        _llama_training,
    ),
    "llama-decode-1": (
        f"the same, one decode step in a CUDA graph, static cache of {_DECODE_CONTEXT} tokens",
        functools.partial(_llama_decode, 1),
    ),
    "llama-decode-16": ("the same at batch 16", functools.partial(_llama_decode, 16)),
    "llama-1b-train": (
        "Llama-3.2-1B's shapes, 4 layers, bf16, forward and backward, 4x2048 tokens, with optimize",
        _llama_optimized,
    ),
    "bert-fp16": ("BERT-base, fp16 inference, batch 32, at nine lengths from 16 to 200", _bert),
    "muon": ("a step of torch.optim.Muon on 56 matrices of 1024x1024 to 1024x3072", _muon),
    "linear-gelu": (
        "fused linear with gelu_tanh against gelu(F.linear(...)), bf16, 8192x3072x768",
        _fused_linear,
    ),
    "experts-narrow": (
        "experts against transformers' layer, bf16, forward and backward: 8192 tokens, "
        "hidden 2048, width 768, top 8 of 128",
        functools.partial(mixtures.expert_layer, 2048, 768, 128, 8),
    ),
    "experts-wide": (
        "the same at hidden 4096, width 14336, top 2 of 8",
        functools.partial(mixtures.expert_layer, 4096, 14336, 8, 2),
    ),
    "moe-train": (
        "Qwen3-MoE's shapes, 4 layers, bf16, forward and backward, 4x2048 tokens, with optimize",
        mixtures.training,
    ),
    "moe-generate": (
        f"its generate() at batch 32, {mixtures.NEW_TOKENS} tokens after "
        f"{mixtures.PROMPT_TOKENS}, in the time that the GPU is busy",
        mixtures.generation,
    ),
}
