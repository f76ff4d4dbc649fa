"""Which gated MLPs optimize(model) fuses, and that the others compute what they did."""

import copy
import functools

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import parametrize, prune

import torch_gemm
from torch_gemm import optimize

from .models import (
    HIDDEN,
    LAYERS,
    MLP,
    assert_same,
    compile_recording,
    fuses,
    make_model,
    make_pair,
    reasons,
    train_step,
)


def mlp_of(model):
    return model.model.layers[0].mlp


def features(dtype=torch.float32):
    return torch.randn(2, 5, HIDDEN, generator=torch.Generator().manual_seed(1)).to(dtype)


@pytest.mark.parametrize("name", ["swish", "relu", "gelu", "gelu_new", "gelu_pytorch_tanh"])
def test_activations(name):
    mlp, plain = map(mlp_of, make_pair("llama", hidden_act=name))
    with fuses(1, 0):
        assert_same(mlp(features()), plain(features()))


def with_forward(forward, family="llama"):
    mlp = mlp_of(make_model(family))
    mlp.__class__ = type("Other", (nn.Module,), {"forward": forward})
    mlp.scale, mlp.norm = 1.0, nn.LayerNorm(48)
    return mlp


def gated(self, x):
    return self.up_proj(x) * self.act_fn(self.gate_proj(x))


def swapped_halves(self, x):
    up, gate = self.gate_up_proj(x).chunk(2, dim=-1)
    return self.down_proj(self.activation_fn(gate) * up)


def test_a_class_is_known_by_what_it_computes():
    mlp = with_forward(lambda s, x: s.down_proj(s.up_proj(x) * s.act_fn(s.gate_proj(x))))
    expected = mlp(features())
    with fuses(1, 0):
        assert_same(optimize(mlp)(features()), expected)


OTHER_FORWARDS = {
    "constant": lambda s, x: s.down_proj(s.up_proj(x) * s.act_fn(s.gate_proj(x)) * 2),
    "multiplier": lambda s, x: s.down_proj(s.up_proj(x) * s.act_fn(s.gate_proj(x))) * s.scale,
    "residual": lambda s, x: s.down_proj(s.up_proj(x) * s.act_fn(s.gate_proj(x))) + x,
    "clamp": lambda s, x: s.down_proj(s.up_proj(x).clamp(max=1) * s.act_fn(s.gate_proj(x))),
    "norm": lambda s, x: s.down_proj(s.norm(s.up_proj(x) * s.act_fn(s.gate_proj(x)))),
    "swapped": lambda s, x: s.down_proj(s.act_fn(s.up_proj(x)) * s.gate_proj(x)),
    "dropout": lambda s, x: F.dropout(s.down_proj(gated(s, x)), 0.5, s.training),
    "branch": lambda s, x: (
        s.down_proj(s.up_proj(x) * s.act_fn(s.gate_proj(x))) if torch.is_grad_enabled() else x
    ),
    "argument": lambda s, x, skip=False: (
        x if skip else s.down_proj(s.up_proj(x) * s.act_fn(s.gate_proj(x)))
    ),
    "joined, swapped": swapped_halves,
}


@pytest.mark.parametrize("name", OTHER_FORWARDS)
def test_another_forward_is_left(name):
    mlp = with_forward(OTHER_FORWARDS[name], "phi3" if "joined" in name else "llama")
    (reason,) = reasons(optimize(mlp))
    assert "forward that is not just" in reason
    assert "forward" not in vars(mlp)


class Subclass(torch.Tensor):
    pass


def scale_class(mlp):
    forward = type(mlp).forward
    mlp.__class__ = type("Scaled", (type(mlp),), {"forward": lambda s, x: 2 * forward(s, x)})


def add_bias(mlp):
    mlp.down_proj.bias = nn.Parameter(torch.ones(HIDDEN))


def swap_activation(mlp):
    mlp.act_fn = nn.Tanh()


def hook_activation(mlp):
    mlp.act_fn.register_forward_hook(lambda module, inputs, output: 2 * output)


def hook_output(mlp):
    mlp.up_proj.register_forward_hook(lambda module, inputs, output: 2 * output)


def hook_gradient(mlp):
    mlp.gate_proj.register_full_backward_hook(lambda module, inputs, outputs: None)


def prune_weight(mlp):
    prune.l1_unstructured(mlp.down_proj, "weight", 0.5)


def parametrize_weight(mlp):
    parametrize.register_parametrization(mlp.up_proj, "weight", nn.Tanh())


def subclass_weight(mlp):
    mlp.up_proj.weight = nn.Parameter(mlp.up_proj.weight.detach().as_subclass(Subclass))


def activate_layer(mlp):
    torch_gemm.nn.convert(mlp).up_proj.activation = "relu"


def offload(mlp):
    pytest.importorskip("accelerate").cpu_offload(mlp.down_proj, torch.device("cpu"))


ALTERATIONS = {
    scale_class: "forward that is not just",
    add_bias: "bias in down_proj",
    swap_activation: "activation",
    hook_activation: "activation",
    hook_output: "hooks on up_proj",
    hook_gradient: "hooks on gate_proj",
    prune_weight: "hooks on down_proj",
    parametrize_weight: "ParametrizedLinear",
    subclass_weight: "class Subclass",
    activate_layer: "no plain Linear",
    offload: "hooks on down_proj",
}


@pytest.mark.parametrize("alter", ALTERATIONS)
@pytest.mark.parametrize("when", ["before", "after"])
def test_an_altered_mlp_keeps_its_forward(alter, when):
    plain = mlp_of(make_model("llama"))
    mlp = copy.deepcopy(plain)
    if when == "after":
        optimize(mlp)(features())
    alter(mlp)
    alter(plain)
    with fuses(0, 0):
        assert optimize(mlp)(features()).equal(plain(features()))
    (reason,) = reasons(mlp)
    assert ALTERATIONS[alter] in reason


@pytest.mark.parametrize("alter", [scale_class, add_bias, swap_activation])
def test_a_compiled_mlp_notices_an_alteration(alter):
    mlp, plain = map(mlp_of, make_pair("llama"))
    compiled, counts = compile_recording(mlp, [MLP])
    compiled(features())
    alter(mlp)
    alter(plain)
    assert_same(compiled(features()), plain(features()))
    assert counts == [1, 0]


def test_a_wrapped_forward_is_kept():
    mlp = mlp_of(make_model("llama"))
    mlp.forward = wrapper = functools.partial(type(mlp).forward, mlp)
    (reason,) = reasons(optimize(mlp))
    assert "forward wrapped" in reason and mlp.forward is wrapper


def test_a_hook_on_every_module_sees_every_module():
    mlp, seen = optimize(mlp_of(make_model("llama"))), []
    with nn.modules.module.register_module_forward_hook(lambda module, *_: seen.append(module)):
        mlp(features())
    assert set(seen) == set(mlp.modules())


def test_a_hook_on_the_mlp_itself_and_converted_layers_are_no_obstacle():
    model, plain = make_pair("llama")
    for side in (torch_gemm.nn.convert(model), plain):
        mlp_of(side).register_forward_hook(lambda module, inputs, output: 2 * output)
    with fuses(LAYERS, 1):
        assert_same(train_step(model), train_step(plain))


def test_unusual_calls_are_left_to_the_class():
    mlp, plain = map(mlp_of, make_pair("llama"))
    with fuses(0, 0):
        assert mlp(x=features()).equal(plain(features()))
        assert type(mlp(features().as_subclass(Subclass))) is Subclass
        with pytest.raises(RuntimeError, match="dtype"):
            mlp(features(torch.bfloat16))
