"""The layers that optimize(model) leaves, and what its report says of them."""

import copy
import functools

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrize

import torch_gemm
from torch_gemm import optimization_report, optimize

from .models import (
    LAYERS,
    assert_same,
    compile_recording,
    experts_of,
    layer_inputs,
    make_config,
    make_model,
    make_pair,
    moe,
    operator_runs,
    reasons,
    tokens,
    train_step,
)


class Subclass(torch.Tensor):
    pass


def swap_gate(layer):
    layer._apply_gate = lambda both: both[..., ::2] * both[..., 1::2]


def subclass_gate(layer):
    gate = {"_apply_gate": lambda self, both: both[..., ::2].tanh()}
    layer.__class__ = type("Gated", (type(layer),), gate)


def swap_activation(layer):
    layer.act_fn = nn.Tanh()


def hook_activation(layer):
    layer.act_fn.register_forward_hook(lambda module, inputs, output: 2 * output)


def subclass_weight(layer):
    layer.down_proj = nn.Parameter(layer.down_proj.detach().as_subclass(Subclass))


def parametrize_weight(layer):
    parametrize.register_parametrization(layer, "down_proj", nn.Tanh())


def add_scale(layer):
    layer.scale = nn.Parameter(torch.ones(4))


def add_norm(layer):
    layer.has_post_expert_norm = True
    layer._apply_post_expert_norm = lambda rows, index: rows.tanh()


def split_experts(layer):
    layer._is_expert_parallel = True


def wrap_forward(layer):
    layer.forward = functools.partial(type(layer).forward, layer)


def offload(layer):
    pytest.importorskip("accelerate").cpu_offload(layer, torch.device("cpu"))


ALTERATIONS = {
    swap_gate: "gate of its own",
    subclass_gate: "gate of its own",
    swap_activation: "activation",
    hook_activation: "activation",
    subclass_weight: "class Subclass",
    parametrize_weight: "parametrizations",
    add_scale: "parameters other than",
    add_norm: "norm after each expert",
    split_experts: "expert-parallel",
    wrap_forward: "forward wrapped",
    offload: "offloading",
}


@pytest.mark.parametrize("alter", ALTERATIONS)
@pytest.mark.parametrize("implementation", ["eager", "grouped_mm"])
@pytest.mark.parametrize("when", ["before", "after"])
def test_an_altered_layer_keeps_its_implementation(alter, implementation, when):
    plain = make_model(experts_implementation=implementation)
    model = copy.deepcopy(plain)
    if when == "after":
        optimize(model)(tokens())
    layer, plain_layer = experts_of(model)[1], experts_of(plain)[1]
    alter(layer)
    alter(plain_layer)
    if when == "before":
        optimize(model)
    with operator_runs(0):
        assert layer(*layer_inputs()).equal(plain_layer(*layer_inputs()))
    report = optimization_report(model)
    assert (len(report.changed), len(report.left)) == (2, 1)
    assert ALTERATIONS[alter] in report.left[0].reason


@pytest.mark.parametrize("alter", [swap_gate, subclass_gate, swap_activation, add_scale])
def test_a_compiled_layer_notices_an_alteration(alter):
    layer, plain = (experts_of(side)[0] for side in make_pair(experts_implementation="batched_mm"))
    compiled, counts = compile_recording(layer)
    compiled(*layer_inputs())
    alter(layer)
    alter(plain)
    assert_same(compiled(*layer_inputs()), plain(*layer_inputs()))
    assert counts == [1, 0]


def test_a_patch_of_gpt_oss_gate_is_kept(monkeypatch):
    model, plain = make_pair("gpt_oss")
    monkeypatch.setattr(type(experts_of(model)[0]), "_apply_gate", lambda self, x: -x[:, ::2])
    with operator_runs(0):
        assert model(tokens()).logits.equal(plain(tokens()).logits)


@pytest.mark.parametrize("when", ["before", "after"])
def test_peft_on_the_experts(when):
    peft = pytest.importorskip("peft")

    def adapt(model):
        torch.manual_seed(2)
        targets = ["experts.gate_up_proj", "experts.down_proj"]
        config = peft.LoraConfig(
            r=2, target_modules=[], target_parameters=targets, init_lora_weights=False
        )
        return peft.get_peft_model(model, config)

    plain = make_model("qwen3_moe")
    model = copy.deepcopy(plain)
    model = optimize(adapt(model)) if when == "before" else adapt(optimize(model))
    plain = adapt(plain)
    with operator_runs(0):
        assert_same(train_step(model), train_step(plain))
    assert reasons(model) == ["has a peft adapter"] * LAYERS
    with operator_runs(LAYERS):
        assert_same(optimize(model.merge_and_unload())(tokens()).logits, plain(tokens()).logits)


@pytest.mark.parametrize(
    ("name", "value", "reason"),
    [
        ("has_gate", False, "no gate"),
        ("is_concatenated", False, "gate of its own"),
        ("num_experts", 3, "one matrix for each expert"),
        ("down_proj", nn.Parameter(torch.ones(1, dtype=torch.float8_e4m3fn)), "float8_e4m3fn"),
        ("down_proj", nn.Parameter(torch.ones(1).half()), "several dtypes"),
        ("down_proj", nn.Parameter(torch.ones(1).to_sparse()), "sparse"),
        ("down_proj", None, "parameters other than"),
    ],
)
def test_an_unknown_layout_is_not_touched(name, value, reason):
    model = make_model()
    layer = experts_of(model)[0]
    setattr(layer, name, value)
    (found,) = reasons(optimize(model))
    assert reason in found
    assert layer.config is model.config


def test_an_input_of_another_dtype_is_left_to_transformers():
    layer = experts_of(optimize(make_model(experts_implementation="eager")))[0]
    with operator_runs(0), pytest.raises(RuntimeError, match="dtype"):
        layer(*layer_inputs(dtype=torch.bfloat16))


def test_a_programs_own_implementation_is_kept(monkeypatch):
    monkeypatch.setitem(moe.ExpertsInterface._global_mapping, "mine", lambda layer, x, *route: x)
    model = optimize(make_model(experts_implementation="mine"))
    with operator_runs(0):
        model(tokens())
    assert reasons(model) == ["uses an unknown implementation, 'mine'"] * LAYERS


def test_experts_outside_the_registry_are_reported():
    class LoopedExperts(nn.Module):
        pass

    @moe.use_experts_implementation(experts_interface=moe.ExpertsInterface())
    class Quantised(nn.Module):
        def __init__(self, config):
            super().__init__()

    looped, quantised = reasons(optimize(nn.Sequential(LoopedExperts(), Quantised(make_config()))))
    assert "does not use transformers' registry" in looped
    assert "implementations of its own" in quantised


def test_the_report_of_a_deep_model_is_short():
    with torch.device("meta"):
        model = make_model(num_hidden_layers=48)
    swap_gate(experts_of(model)[46])
    assert str(optimization_report(optimize(model))).splitlines() == [
        "Changed: 48 modules",
        "  (MixtralForCausalLM): torch_gemm.linear_cross_entropy",
        "  model.layers.{0-45,47}.mlp.experts (MixtralExperts): torch_gemm.experts",
        "Left: 1 module",
        "  model.layers.46.mlp.experts (MixtralExperts): has a gate of its own",
    ]
    assert optimization_report(model).changed[1] == torch_gemm.OptimizationRecord(
        "model.layers.0.mlp.experts", "MixtralExperts", "torch_gemm.experts", None
    )
