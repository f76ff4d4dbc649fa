"""quantize(), and what its layers do among PyTorch's, transformers' and peft's features."""

import copy
import pickle
import weakref

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import torch_gemm
from torch_gemm import QuantizedLinear, QuantizedWeight, quantize

from ..kernels.plans import replayable
from ..operators.operator_cases import assert_equal
from .checkpoints import assert_computes_alike, gptq, logits, make_model

each_format = pytest.mark.parametrize("format", ["int4", "int8", "fp8", "mxfp4"])


def mlp(device="cpu", dtype=torch.bfloat16):
    layers = nn.Linear(200, 131), nn.ReLU(), nn.Linear(131, 1, bias=False)
    return nn.Sequential(*layers).to(device, dtype)


def inputs(device="cpu", dtype=torch.bfloat16):
    return torch.linspace(-1, 1, 600).sin().view(3, 200).to(device, dtype)


def quantized_names(model):
    return {name for name, module in model.named_modules() if hasattr(module, "get_weight")}


@pytest.mark.parametrize(
    ("family", "format"),
    [
        ("qwen2", "int4"),
        ("gpt2", "int8"),
        ("mixtral", "int4"),
        ("gpt_oss", "mxfp4"),
        ("qwen3_moe", "int8"),
    ],
)
def test_a_model_computes_with_the_rounded_weights(device, family, format):
    plain = make_model(family).to(device)
    model = copy.deepcopy(plain)
    assert quantize(model, format) is model
    for name, weight in plain.named_parameters():
        if weight.dim() > 1 and name.endswith(
            ("_proj", "_proj.weight", "c_attn.weight", "c_fc.weight")
        ):
            assert name not in dict(model.named_parameters())
            is_transposed = family == "gpt2" or (family == "gpt_oss" and weight.dim() == 3)
            view = weight.data.mT if is_transposed else weight.data
            view.copy_(QuantizedWeight.from_float(view, format).dequantize())
    assert_computes_alike(model, plain)


def test_what_is_left_alone():
    model = quantize(make_model(), "int4", skip="*.mlp.*")
    assert quantized_names(model) == {f"model.layers.0.self_attn.{x}_proj" for x in "qkvo"}
    with pytest.warns(UserWarning, match="already quantised in another format: 4, from model"):
        assert "lm_head" in quantized_names(quantize(model, "int8", head=True))
    assert model.model.layers[0].self_attn.q_proj.weight.format == "int4"
    with pytest.warns(UserWarning, match="leaves lm_head, whose weight is tied"):
        tied = quantize(make_model(tie_word_embeddings=True), "int4", head=True)
    assert tied.lm_head.weight is tied.model.embed_tokens.weight

    block = nn.ModuleDict({"experts": mlp(), "gate": nn.Linear(4, 4), "head": nn.Linear(4, 4)})
    block["fused"] = torch_gemm.nn.Linear(4, 4, activation="relu")
    assert quantized_names(quantize(block, "int4")) == {"experts.0", "experts.2"}
    with pytest.raises(ValueError, match="no layer that can be quantised"):
        quantize(nn.ReLU(), "int4")


def test_a_pattern_must_match_and_covers_what_is_in_a_module():
    model = make_model()
    with pytest.raises(ValueError, match="skip has 'down_proj', which matches no module"):
        quantize(model, "int4", skip=["*.mlp", "down_proj"])
    assert not quantized_names(model) and not hasattr(model.config, "quantization_config")
    quantize(model, "int4", skip=["model.layers.0.mlp"])
    assert quantized_names(model) == {f"model.layers.0.self_attn.{x}_proj" for x in "qkvo"}


@pytest.mark.parametrize("part", ["", "model", "model.layers"])
def test_a_model_that_shares_the_config_is_not_changed(part):
    other = make_model()
    model = type(other)(other.config)
    quantize(model.get_submodule(part), "int4")
    assert model.config.quantization_config and not hasattr(other.config, "quantization_config")
    assert model.config is model.model.config is model.model.layers[0].self_attn.config


def test_layers_that_are_in_no_model_get_a_warning():
    with pytest.warns(UserWarning, match="in no transformers model"):
        quantize(copy.deepcopy(make_model().model.layers), "int4")


def test_experts_that_are_left_get_a_warning():
    model = make_model("mixtral")
    model.model.layers[0].mlp.experts.act_fn = nn.Tanh()
    with pytest.warns(
        UserWarning, match=r"leaves model\.layers\.0\.mlp\.experts, which has an act"
    ):
        quantize(model, "int4")


def test_the_old_weights_are_freed_and_hooks_and_biases_carry_on():
    model, calls = mlp(), []
    old, bias = weakref.ref(model[0].weight), model[0].bias
    model[0].register_forward_hook(lambda *arguments: calls.append(1))
    quantize(model, "int4")(inputs()).sum().backward()
    assert old() is None and calls == [1]
    assert model[0].bias is bias and bias.grad.any()


def test_a_refusal_names_the_layer_and_changes_nothing():
    model = mlp()
    model[2].weight.data[0, 5] = torch.nan
    with pytest.raises(ValueError, match="cannot quantise 2: the weight holds NaN"):
        quantize(model, "int4")
    with pytest.raises(ValueError, match="format must be one of"):
        quantize(model, "int3")
    assert not quantized_names(model)


@each_format
def test_a_state_dict_loads_in_place(device, format):
    source, target = (quantize(mlp(device), format) for _ in range(2))
    x = inputs(device)
    with torch.no_grad():
        replay = replayable(lambda: target(x), device)
        target.load_state_dict({key: value.cpu() for key, value in source.state_dict().items()})
        assert_equal(replay(), source(x))
    empty = copy.deepcopy(source).to("meta")
    empty.load_state_dict(source.state_dict(), assign=True)
    assert_equal(empty(x), source(x))


def test_a_state_dict_is_in_compressed_tensors_layout():
    entries, values = gptq((24, 96), act_order=True)
    state = QuantizedLinear(QuantizedWeight.from_gptq(**entries)).state_dict()
    assert {key: (list(value.shape), value.dtype) for key, value in state.items()} == {
        "weight_packed": ([24, 12], torch.int32),
        "weight_scale": ([24, 3], torch.float16),
        "weight_zero_point": ([3, 3], torch.int32),
        "weight_g_idx": ([96], torch.int32),
        "weight_shape": ([2], torch.int64),
    }
    assert_equal(state["weight_g_idx"], entries["g_idx"])
    assert_equal(QuantizedWeight.from_compressed_tensors(**state).dequantize(), values)


def test_a_state_dict_that_does_not_fit_leaves_the_layer_as_it_was():
    layer = quantize(mlp()[0], "int4", symmetric=True)
    before = layer(inputs())
    for other, cause in (
        (mlp()[0], "Missing key.*weight_packed"),
        (quantize(mlp()[0], "int4"), "no place for weight_zero_point"),
        (quantize(mlp()[0], "int4", group_size=32, symmetric=True), "makes 2 groups"),
        (quantize(mlp()[0], "int8"), "weight_shape is"),
        (quantize(mlp()[0], "fp8"), "weight_packed is missing"),
        (quantize(nn.Linear(199, 131), "int4", symmetric=True), "but the model's has"),
    ):
        with pytest.raises(RuntimeError, match=cause):
            layer.load_state_dict(other.state_dict())
        assert_equal(layer(inputs()), before)


@each_format
def test_to_another_device_and_dtype(device, format):
    model = quantize(mlp(dtype=torch.float32), format)
    values = model[0].weight.dequantize()
    for convert, dtype in (
        (lambda: model.to(device, torch.bfloat16), torch.bfloat16),
        (lambda: model.type(torch.float16), torch.float16),
        (model.float, torch.float32),
    ):
        assert convert()(inputs(device, dtype)).dtype == dtype
        assert_equal(model[0].weight.dequantize().cpu(), values.to(dtype))


@pytest.mark.parametrize("family", ["llama", "gpt_oss"])
def test_copies_and_compiles(device, family):
    model = quantize(torch_gemm.optimize(make_model(family).to(device)), "int4")
    expected = logits(model)
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert_equal(logits(twin), expected)
    torch.compiler.reset()
    assert_equal(logits(torch.compile(model, fullgraph=True, backend="aot_eager")), expected)


def test_pytorchs_encoder_leaves_its_fast_path():
    layer = nn.TransformerEncoderLayer(64, 2, 96, dropout=0, batch_first=True)
    encoder, x = quantize(nn.TransformerEncoder(layer, 1), "int8"), torch.randn(2, 5, 64)
    expected = encoder(x)
    with torch.no_grad():
        torch.testing.assert_close(encoder.eval()(x), expected)


def test_a_layer_with_accelerates_hook():
    hooks = pytest.importorskip("accelerate.hooks")
    layer = mlp()[0]
    hooks.add_hook_to_module(layer, hooks.AlignDevicesHook("cpu"))
    quantize(layer, "int4")
    assert_equal(layer(inputs()), F.linear(inputs(), layer.weight, layer.bias))


@pytest.mark.parametrize("adapter_first", [False, True])
def test_lora_trains_on_top(device, adapter_first):
    peft = pytest.importorskip("peft")
    model = make_model(dtype=torch.bfloat16).to(device)
    config = peft.LoraConfig(r=4, target_modules="all-linear")
    if adapter_first:
        model = quantize(peft.get_peft_model(model, config), "int4")
    else:
        model = peft.get_peft_model(quantize(model, "int4"), config)
    assert len(quantized_names(model)) == 7
    optimizer = torch.optim.Adam([p for p in model.parameters() if p.requires_grad], 0.01)
    ids, losses = torch.arange(16, device=device)[None], []
    for _ in range(5):
        loss = model(ids, labels=ids).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    assert losses[-1] < losses[0] - 1
    with pytest.raises(TypeError, match="nothing can be merged"):
        model.merge_and_unload()
    assert len(quantized_names(model.unload())) == 7


@pytest.mark.parametrize("option", ["symmetric", "head"])
def test_a_switch_is_a_bool(option):
    with pytest.raises(TypeError, match=f"{option} must be True or False"):
        quantize(mlp(), "int4", **{option: "no"})


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_script_is_refused_and_the_ways_that_it_names_work():
    model, x = quantize(mlp(), "int4"), inputs()
    with pytest.raises(NotImplementedError, match="cannot compile a QuantizedLinear"):
        torch.jit.script(model)
    assert_equal(torch.jit.trace(model, x)(x), model(x))
    assert_equal(torch.export.export(model, (x,)).module()(x), model(x))
