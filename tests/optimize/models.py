"""Tiny random transformers models, and how one is compared with its unchanged copy."""

import copy
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from torch_gemm import optimization_report, optimize

transformers = pytest.importorskip("transformers")
moe = pytest.importorskip("transformers.integrations.moe")

ROOT = Path(__file__).parents[2]
EXPERTS = torch.ops.mygemm.experts.default
MLP = torch.ops.mygemm.gated_mlp.default
LOSS = torch.ops.mygemm.linear_cross_entropy.default
LAYERS, HIDDEN, VOCABULARY = 2, 64, 96
SIZES = {
    "num_hidden_layers": LAYERS,
    "hidden_size": HIDDEN,
    "intermediate_size": 48,
    "vocab_size": VOCABULARY,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "num_experts_per_tok": 2,
    "initializer_range": 0.1,
    "pad_token_id": 0,
    "bos_token_id": None,
    "eos_token_id": None,
}
FAMILIES = {
    "mixtral": {"num_local_experts": 4},
    "qwen3_moe": {"num_experts": 4, "moe_intermediate_size": 32},
    "olmoe": {"num_experts": 4},
    "gpt_oss": {"num_local_experts": 4},
}
each_family = pytest.mark.parametrize("family", FAMILIES)
each_layout = pytest.mark.parametrize("family", ["mixtral", "gpt_oss"])


def make_config(family="mixtral", **options):
    return transformers.AutoConfig.for_model(family, **SIZES | FAMILIES.get(family, {}) | options)


def make_model(family="mixtral", **options):
    model = transformers.AutoModelForCausalLM.from_config(make_config(family, **options))
    if family == "gpt_oss":
        # At first the biases are zeros and nothing reaches the limit, which would hide mistakes.
        for layer in experts_of(model):
            nn.init.normal_(layer.gate_up_proj_bias, std=0.5)
            nn.init.normal_(layer.down_proj_bias, std=0.5)
            layer.limit, layer.alpha = 1.0, 1.5
    return model


def make_pair(family="mixtral", device="cpu", **options):
    """An optimized model, and its unchanged copy."""
    plain = make_model(family, **options).to(device)
    return optimize(copy.deepcopy(plain)), plain


def experts_of(model):
    return [module for module in model.modules() if hasattr(module, "is_transposed")]


def tokens(device="cpu"):
    generator = torch.Generator().manual_seed(1)
    return torch.randint(1, VOCABULARY, (3, 11), generator=generator).to(device)


def layer_inputs(device="cpu", dtype=torch.float32):
    generator = torch.Generator().manual_seed(1)
    weights, index = torch.rand(37, 4, generator=generator).topk(2)
    x = torch.randn(37, HIDDEN, generator=generator)
    return x.to(device, dtype), index.to(device), weights.to(device, dtype)


def gradients(model):
    return {name: p.grad for name, p in model.named_parameters() if p.requires_grad}


def train_step(model, ids=None, **options):
    ids = tokens(model.device) if ids is None else ids
    model.zero_grad()
    loss = model(ids, **{"labels": ids, "use_cache": False} | options).loss
    loss.backward()
    return {"loss": loss.detach(), **gradients(model)}


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-5)


def assert_as_accurate(ours, theirs, exact):
    """In 16 bits neither side is the truth, so compare their errors."""
    for name, value in exact.items():
        error, their_error = ((side[name].float() - value).norm() for side in (ours, theirs))
        assert error <= 2 * their_error + 2**-6 * value.norm(), name


def reasons(model):
    return [record.reason for record in optimization_report(model).left]


@contextmanager
def operator_runs(times, operator=EXPERTS):
    calls = []

    class Counter(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            calls.append(function)
            return function(*args, **kwargs or {})

    with Counter():
        yield
    assert calls.count(operator) == times


@contextmanager
def fuses(mlps, losses):
    with operator_runs(mlps, MLP), operator_runs(losses, LOSS):
        yield


def compile_recording(module, operators=(EXPERTS,), fullgraph=True):
    """Also returns a list, which gets the number of these operators' calls in each graph."""
    counts = []

    def backend(graph, inputs):
        counts.append(sum(node.target in operators for node in graph.graph.nodes))
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    torch.compiler.reset()
    return torch.compile(module, fullgraph=fullgraph, backend=backend), counts


def run_python(script, *arguments):
    command = [sys.executable, "-c", script, *arguments]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
