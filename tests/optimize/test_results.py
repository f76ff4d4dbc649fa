"""An optimized model gives the results of its unchanged copy."""

import pytest
import torch
from torch import nn

from torch_gemm import optimization_report, optimize

from .models import (
    HIDDEN,
    LAYERS,
    assert_as_accurate,
    assert_same,
    each_family,
    each_layout,
    experts_of,
    gradients,
    layer_inputs,
    make_config,
    make_model,
    make_pair,
    moe,
    operator_runs,
    tokens,
    train_step,
)


@each_family
def test_loss_and_gradients(family, device):
    model, plain = make_pair(family, device, experts_implementation="eager")
    with operator_runs(LAYERS):
        ours = train_step(model)
    with operator_runs(0):
        assert_same(ours, train_step(plain))


@each_family
@pytest.mark.parametrize("autocast", [False, True], ids=["bf16", "autocast"])
def test_loss_and_gradients_in_bf16(family, autocast, device):
    # Every token takes every expert, or a last bit could change its route.
    model, plain = make_pair(family, device, num_experts_per_tok=4, experts_implementation="eager")
    exact = train_step(plain)
    ids, results = tokens(device), []
    for side, calls in ((model, LAYERS), (plain, 0)):
        side.zero_grad()
        side.to(torch.float32 if autocast else torch.bfloat16)
        with operator_runs(calls), torch.autocast(device, torch.bfloat16, enabled=autocast):
            loss = side(ids, labels=ids).loss
        loss.backward()
        results.append({"loss": loss.detach(), **gradients(side)})
    assert_as_accurate(*results, exact)


@each_family
def test_a_routed_layer_in_bf16(family, device):
    def step(layer, dtype):
        x, index, weights = layer_inputs(device, dtype)
        layer.zero_grad()
        y = layer.to(dtype)(x.requires_grad_(), index, weights.requires_grad_())
        y.square().sum().backward()
        return {"y": y.detach(), "x": x.grad, "weights": weights.grad, **gradients(layer)}

    layer, plain = (experts_of(side)[0] for side in make_pair(family, device))
    exact = step(plain, torch.float32)
    with operator_runs(1):
        ours = step(layer, torch.bfloat16)
    assert_as_accurate(ours, step(plain, torch.bfloat16), exact)


@each_layout
def test_autocast_returns_the_inputs_dtype(family, device):
    layer = experts_of(optimize(make_model(family).to(device)))[0]
    for dtype in (torch.float32, torch.bfloat16):
        with operator_runs(1), torch.autocast(device, torch.bfloat16):
            assert layer(*layer_inputs(device, dtype)).dtype == dtype


@each_family
def test_generated_tokens(family, device):
    model, plain = (side.eval() for side in make_pair(family, device))
    with operator_runs(6 * LAYERS):
        ours = model.generate(tokens(device), max_new_tokens=6, do_sample=False)
    assert ours.equal(plain.generate(tokens(device), max_new_tokens=6, do_sample=False))


@each_family
def test_generated_tokens_in_bf16(family, device):
    """Rounding may break a near tie, so each token need only be about the plain model's best."""
    pair = make_pair(family, device, num_experts_per_tok=4)
    model, plain = (side.bfloat16().eval() for side in pair)
    with operator_runs(6 * LAYERS):
        ours = model.generate(tokens(device), max_new_tokens=6, do_sample=False)
    logits = plain(ours[:, :-1]).logits[:, -6:]
    assert (logits.amax(-1, keepdim=True) - logits.gather(-1, ours[:, -6:, None])).max() < 0.15


@pytest.mark.parametrize("name", ["swish", "relu", "gelu", "gelu_new", "gelu_pytorch_tanh"])
def test_activations(name):
    layer, plain = (experts_of(side)[0] for side in make_pair(hidden_act=name))
    with operator_runs(1):
        assert_same(layer(*layer_inputs()), plain(*layer_inputs()))


@pytest.mark.parametrize("is_transposed", [False, True])
@pytest.mark.parametrize("has_bias", [False, True])
def test_a_class_is_known_by_its_structure(is_transposed, has_bias):
    @moe.use_experts_implementation(is_transposed=is_transposed, has_bias=has_bias)
    class Novel(nn.Module):
        def __init__(self, config):
            super().__init__()
            self.num_experts, self.act_fn = 4, nn.functional.silu
            for name, shape in (("gate_up_proj", (32, HIDDEN)), ("down_proj", (HIDDEN, 16))):
                weight = torch.randn(4, *(shape[::-1] if is_transposed else shape)) / 8
                setattr(self, name, nn.Parameter(weight))
                if has_bias:
                    setattr(self, f"{name}_bias", nn.Parameter(torch.randn(4, shape[0])))

    layer = Novel(make_config(experts_implementation="batched_mm"))
    expected = layer(*layer_inputs())
    with operator_runs(1):
        assert_same(optimize(layer)(*layer_inputs()), expected)
    assert "\n  (Novel): torch_gemm.experts\n" in str(optimization_report(layer))
