"""load_quantized() on folders in each format, and on what save_pretrained() writes."""

import json
from functools import partial
from pathlib import Path

import pytest
import torch

from torch_gemm import load_quantized, quantize

from ..operators.operator_cases import assert_equal
from .checkpoints import (
    assert_computes_alike,
    awq,
    compressed_config,
    fp8,
    gptq,
    logits,
    make_model,
    mxfp4,
    packed,
    quantized_checkpoint,
    safetensors,
    transformers,
    write,
)

GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 32, "desc_act": False, "sym": False}
AWQ = {"quant_method": "awq", "bits": 4, "group_size": 32, "version": "gemm", "zero_point": True}
PACKED = compressed_config(num_bits=4, type="int", symmetric=False, strategy="group", group_size=32)
FP8 = compressed_config("float-quantized", num_bits=8, type="float", strategy="channel")
ACT_ORDER = partial(gptq, act_order=True), GPTQ | {"desc_act": True}
VERSION_2 = partial(gptq, version=2)
DOWN = "model.layers.0.mlp.down_proj"

CASES = {
    "gptq": ("qwen2", gptq, GPTQ),
    "gptq, ragged groups": ("llama", partial(gptq, size=128), GPTQ | {"group_size": 128}),
    "gptq, act-order": ("llama", *ACT_ORDER),
    "gptq, version 2": ("llama", VERSION_2, GPTQ | {"checkpoint_format": "gptq_v2"}),
    "gptq, version 2 as format": ("llama", VERSION_2, GPTQ | {"format": "gptq_v2"}),
    "gptq, 8 bits": ("llama", partial(gptq, size=-1, bits=8), GPTQ | {"bits": 8, "group_size": -1}),
    "gptq, experts": ("mixtral", *ACT_ORDER),
    "awq": ("llama", awq, AWQ),
    "awq, old names": (
        "llama",
        awq,
        {"quant_method": "AWQ", "w_bit": 4, "q_group_size": 32, "version": "GEMM"},
    ),
    "awq, experts": ("qwen3_moe", awq, AWQ),
    "compressed-tensors": ("llama", packed, PACKED),
    "compressed-tensors, fp8": ("llama", fp8, FP8),
    "compressed-tensors, fp8 experts": ("qwen3_moe", fp8, FP8),
    "mxfp4": ("gpt_oss", mxfp4, {"quant_method": "mxfp4", "modules_to_not_convert": ["lm_head"]}),
}


@pytest.mark.parametrize(("family", "quantizer", "settings"), CASES.values(), ids=CASES)
def test_a_folder_loads_and_saves(device, tmp_path, family, quantizer, settings):
    config, entries, plain = quantized_checkpoint(tmp_path, family, quantizer)
    folder = write(tmp_path / "theirs", config | {"quantization_config": settings}, entries, 3)
    model = load_quantized(folder, **{"device_map": device} if device == "cuda" else {})
    assert_computes_alike(model, plain)
    model.save_pretrained(tmp_path / "ours")
    assert_computes_alike(load_quantized(tmp_path / "ours"), plain)


@pytest.mark.parametrize(
    ("quantizer", "name", "settings"),
    [
        (VERSION_2, "quantize_config.json", {"bits": 4, "checkpoint_format": "gptq_v2"}),
        (awq, "quant_config.json", {"w_bit": 4, "q_group_size": 32, "version": "GEMM"}),
        (packed, "compression_config", PACKED),
    ],
)
def test_settings_in_other_places(tmp_path, quantizer, name, settings):
    config, entries, plain = quantized_checkpoint(tmp_path, "llama", quantizer)
    is_file = name.endswith(".json")
    folder = write(tmp_path, config if is_file else config | {name: settings}, entries)
    if is_file:
        (folder / name).write_text(json.dumps(settings), encoding="utf-8-sig")
    assert_computes_alike(load_quantized(str(folder)), plain)


def test_overrides_for_some_layers_and_biases_of_zeros(tmp_path):
    def quantizer(shape):
        entries, values = gptq(shape, -1, 8) if shape[1] == 160 else gptq(shape)
        return entries | {"bias": torch.zeros(shape[0])}, values

    config, entries, plain = quantized_checkpoint(tmp_path, "llama", quantizer)
    settings = GPTQ | {"dynamic": {r"+:.*\.down_proj": {"bits": 8, "group_size": -1}}}
    model = load_quantized(write(tmp_path, config | {"quantization_config": settings}, entries))
    assert_computes_alike(model, plain)
    model.save_pretrained(tmp_path / "ours")
    assert_computes_alike(load_quantized(tmp_path / "ours"), plain)


def test_options_go_to_from_pretrained(tmp_path):
    pytest.importorskip("accelerate")
    config, entries, _ = quantized_checkpoint(tmp_path, "llama", gptq)
    folder = write(tmp_path, config | {"quantization_config": GPTQ}, entries)
    model = load_quantized(folder, transformers.AutoModel, dtype=torch.bfloat16, device_map="auto")
    assert model.layers[0].mlp.up_proj.weight.dtype == torch.bfloat16
    assert model(torch.tensor([[1, 2]], device=model.device)).last_hidden_state.isfinite().all()


def without(suffix):
    return lambda entries: {key: x for key, x in entries.items() if suffix not in key}


def having(key, value):
    return lambda entries: entries | {key: value(entries.get(key))}


REFUSALS = {
    "quant_method is 'bitsandbytes'": (gptq, {"quant_method": "bitsandbytes"}, dict),
    "no quantization_config": (gptq, None, dict),
    "checkpoint_format is 'marlin'": (gptq, GPTQ | {"is_marlin_format": True}, dict),
    "version is 'gemv'": (awq, AWQ | {"version": "gemv"}, dict),
    "_proj: bits is 3": (gptq, GPTQ | {"bits": 3}, dict),
    "_proj: a group_size of 64 makes": (gptq, GPTQ | {"group_size": 64}, dict),
    "_proj: scales must be": (gptq, AWQ, dict),
    f"{DOWN}: the checkpoint has no {DOWN}.qzeros": (gptq, GPTQ, without("down_proj.qzeros")),
    f"{DOWN}: the checkpoint has no {DOWN}.g_idx": (*ACT_ORDER, without("down_proj.g_idx")),
    f"{DOWN}.weight: the checkpoint does not have it": (gptq, GPTQ, without("down_proj")),
    **{
        f"{name}.weight: the checkpoint does not have it": (gptq, GPTQ, without(name))
        for name in ("lm_head", "model.embed_tokens", "model.norm")
    },
    f"{DOWN}: scales holds NaN": (gptq, GPTQ, having(f"{DOWN}.scales", lambda x: x * torch.nan)),
    f"no place for {DOWN}.bias": (gptq, GPTQ, having(f"{DOWN}.bias", lambda _: torch.ones(64))),
    "model.act: the model has no such layer": (
        awq,
        AWQ,
        having("model.act.scales", lambda _: torch.ones(64)),
    ),
    "embed_tokens: it is a Embedding": (
        fp8,
        FP8,
        having("model.embed_tokens.weight", torch.Tensor.char),
    ),
    f"has no {DOWN}.weight_scale": (fp8, FP8, without("down_proj.weight_scale")),
    f"has no {DOWN}.weight_zero_point": (packed, PACKED, without("down_proj.weight_zero")),
    f"{DOWN}: .* leaves it out": (packed, PACKED | {"ignore": ["re:.*down_proj"]}, dict),
    "stored in fp8, but said to be int8": (fp8, compressed_config(strategy="channel"), dict),
    "format is 'nvfp4-pack-quantized'": (packed, PACKED | {"format": "nvfp4-pack-quantized"}, dict),
    "rotations": (packed, PACKED | {"transform_config": {"config_groups": {"u": {}}}}, dict),
    "torch_gemm_format is 2": (packed, PACKED | {"torch_gemm_format": 2}, dict),
}


@pytest.mark.parametrize("cause", REFUSALS)
def test_a_refusal_names_the_layer_and_the_cause(tmp_path, cause):
    quantizer, settings, change = REFUSALS[cause]
    config, entries, _ = quantized_checkpoint(tmp_path, "llama", quantizer)
    config |= {"quantization_config": settings} if settings else {}
    with pytest.raises(ValueError, match=cause):
        load_quantized(write(tmp_path, config, change(entries)))


def test_only_the_head_for_a_new_task_may_be_missing(tmp_path):
    config, entries, _ = quantized_checkpoint(tmp_path, "llama", gptq)
    config |= {"quantization_config": GPTQ}
    kind = transformers.AutoModelForSequenceClassification
    model, report = load_quantized(write(tmp_path, config, entries), kind, output_loading_info=True)
    assert set(report["missing_keys"]) == {"score.weight"}
    with pytest.raises(ValueError, match=r"model\.norm\.weight: the checkpoint does not have"):
        load_quantized(write(tmp_path / "a", config, without("model.norm")(entries)), kind)
    config |= {"architectures": [type(model).__name__]}
    with pytest.raises(ValueError, match=r"score\.weight: the checkpoint does not have"):
        load_quantized(write(tmp_path / "b", config, entries), kind)


def test_a_tied_head_needs_the_embedding(tmp_path):
    model = quantize(make_model(tie_word_embeddings=True), "int4")
    model.save_pretrained(tmp_path)
    assert_equal(logits(load_quantized(tmp_path)), logits(model))
    path = tmp_path / "model.safetensors"
    safetensors.save_file(without("embed_tokens")(safetensors.load(path.read_bytes())), path)
    with pytest.raises(ValueError, match="the checkpoint does not have it"):
        load_quantized(tmp_path)


@pytest.mark.filterwarnings("ignore:.*already quantised")
@pytest.mark.parametrize("part", ["", "model", "model.layers"])
@pytest.mark.parametrize("family", ["llama", "mixtral"])
def test_a_part_in_two_formats_is_saved_with_the_model_or_its_backbone(tmp_path, family, part):
    model = make_model(family)
    quantize(model.get_submodule(part), "int4", skip="*.o_proj")
    quantize(model.get_submodule(part), "int8")
    model.save_pretrained(tmp_path / "whole")
    assert_equal(logits(load_quantized(tmp_path / "whole")), logits(model))
    model.model.save_pretrained(tmp_path / "backbone")
    model_again = load_quantized(tmp_path / "whole")
    model_again.model = load_quantized(tmp_path / "backbone", transformers.AutoModel)
    assert_equal(logits(model_again), logits(model))


def test_a_missing_expert_and_a_cut_file_are_refused(tmp_path):
    config, entries, _ = quantized_checkpoint(tmp_path, "mixtral", awq)
    write(tmp_path, config | {"quantization_config": AWQ}, without("experts.2.w3")(entries))
    with pytest.raises(ValueError, match=r"mlp\.experts: the checkpoint has no quantised 2\.w3"):
        load_quantized(tmp_path)
    path = tmp_path / "model.safetensors"
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(ValueError, match=r"cannot read .*model\.safetensors"):
        load_quantized(tmp_path)


@pytest.mark.parametrize("format", ["int4", "int8", "fp8", "mxfp4"])
@pytest.mark.parametrize("family", ["gpt2", "mixtral", "gpt_oss"])
def test_what_quantize_made_is_saved_to_the_bit(tmp_path, family, format):
    model = quantize(make_model(family, torch.bfloat16), format)
    model.save_pretrained(tmp_path, max_shard_size="20KB")
    assert_equal(logits(load_quantized(tmp_path)), logits(model))


@pytest.mark.parametrize("format", ["int4", "int8", "fp8", "mxfp4"])
def test_compressed_tensors_itself_reads_what_we_save(tmp_path, format):
    pytest.importorskip("compressed_tensors")
    model = make_model(dtype=torch.bfloat16, hidden_size=128, intermediate_size=256)
    quantize(model, format).save_pretrained(tmp_path)
    theirs = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    torch.testing.assert_close(logits(theirs), logits(model), rtol=0.05, atol=0.05)
    assert_equal(theirs.get_submodule(DOWN).weight, model.get_submodule(DOWN).weight.dequantize())


def test_the_first_version_of_what_we_save_still_loads():
    """A tiny gpt-oss with a layer in each format. Never write these files again."""
    folder = Path(__file__).parent / "data" / "saved_1"
    model = load_quantized(folder)
    for name, values in safetensors.load_file(folder / "dequantized.safetensors").items():
        path, _, last = name.rpartition(".")
        assert_equal(getattr(model.get_submodule(path), last).dequantize(), values)
