"""Writes weights in each public format, and whole folders of them, with shifts and sums alone."""

import json

import pytest
import torch

from ..kernels.quantized_weights import E2M1
from ..optimize.models import make_config, transformers

safetensors = pytest.importorskip("safetensors.torch")

DENSE = {"num_hidden_layers": 1, "hidden_size": 64, "intermediate_size": 160, "vocab_size": 96}
DENSE |= {"num_attention_heads": 2, "initializer_range": 0.1, "tie_word_embeddings": False}


def make_model(family="llama", dtype=torch.float16, **options):
    if family in ("llama", "qwen2", "gpt2"):
        options = {"num_key_value_heads": 2, "bos_token_id": 0, "eos_token_id": 0} | options
        config = transformers.AutoConfig.for_model(family, **DENSE | options)
    else:
        config = make_config(family, num_hidden_layers=1, intermediate_size=64, **options)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype).eval()
    for name, parameter in model.named_parameters():
        if name.endswith("bias"):
            torch.nn.init.normal_(parameter, std=0.1)
    return model


def words(fields, bits=4, places=None):
    """Packs the last dimension into int32."""
    places = torch.tensor(places or range(32 // bits))
    return (fields.unflatten(-1, (-1, len(places))) << bits * places).sum(-1).int()


def random_integers(shape, size, bits, g_idx=None):
    n, k = shape
    size = k if size == -1 else size
    g_idx = torch.arange(k) // size if g_idx is None else g_idx
    codes = torch.randint(2**bits, (n, k))
    scales = ((torch.rand(n, -(-k // size)) + 1) / 2 ** (bits + 2)).half()
    zeros = torch.randint(16, scales.shape) if bits == 4 else torch.full(scales.shape, 128)
    return codes, scales, zeros, g_idx, (codes - zeros[:, g_idx]) * scales[:, g_idx]


# Each of these gives a layer's entries, and the values that they stand for.


def gptq(shape, size=32, bits=4, version=1, act_order=False):
    # As in a real checkpoint, layers with one input have one order.
    shuffled = torch.randperm(shape[1], generator=torch.Generator().manual_seed(0))
    g_idx = shuffled // size if act_order else None
    codes, scales, zeros, g_idx, values = random_integers(shape, size, bits, g_idx)
    qzeros = words((zeros.T - int(version == 1)) % 2**bits, bits)
    entries = {"qweight": words(codes, bits).T, "qzeros": qzeros, "scales": scales.T}
    return entries | {"g_idx": g_idx.int()}, values


def awq(shape, size=32):
    codes, scales, zeros, _, values = random_integers(shape, size, 4)
    qweight, qzeros = (words(x.T, places=[0, 4, 1, 5, 2, 6, 3, 7]) for x in (codes, zeros))
    return {"qweight": qweight, "qzeros": qzeros, "scales": scales.T}, values


def packed(shape, size=32):
    codes, scales, zeros, _, values = random_integers(shape, size, 4)
    entries = {"weight_packed": words(codes), "weight_scale": scales}
    entries |= {"weight_zero_point": words(zeros.T).T, "weight_shape": torch.tensor(shape)}
    return entries, values


def fp8(shape):
    weight, scales = torch.randn(shape).to(torch.float8_e4m3fn), (torch.rand(shape[0], 1) / 8)
    entries = {"weight": weight, "weight_scale": scales, "input_scale": torch.ones(1)}
    return entries, (weight.float() * scales).half()


def mxfp4(shape):
    codes = torch.randint(16, (*shape[:-1], shape[-1] // 32, 32))
    exponents = torch.randint(120, 124, codes.shape[:-1])
    values = torch.tensor([*E2M1, *(-x for x in E2M1)])[codes] * 2.0 ** (exponents[..., None] - 127)
    blocks = codes[..., ::2] + 16 * codes[..., 1::2]
    return {"blocks": blocks.byte(), "scales": exponents.byte()}, values.flatten(-2).half()


def compressed_config(packing="pack-quantized", **weights):
    group = {"targets": ["Linear"], "weights": weights, "input_activations": None}
    config = {"quant_method": "compressed-tensors", "format": packing, "ignore": ["lm_head"]}
    return config | {"config_groups": {"group_0": group}}


def write(folder, config, entries, shards=1):
    """Consecutive keys go to different shards, so that each layer is spread over several."""
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    names = [f"model-{i + 1:05}-of-{shards:05}.safetensors" for i in range(shards)]
    names = names if shards > 1 else ["model.safetensors"]
    places = {key: names[i % shards] for i, key in enumerate(sorted(entries))}
    for name in names:
        shard = {key: x.contiguous().clone() for key, x in entries.items() if places[key] == name}
        safetensors.save_file(shard, folder / name, {"format": "pt"})
    if shards > 1:
        index = {"metadata": {}, "weight_map": places}
        (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    return folder


def quantized_checkpoint(folder, family, quantizer):
    """A config, a checkpoint's entries, and the plain model with the values that they stand for."""
    make_model(family).save_pretrained(folder / "plain")
    config = json.loads((folder / "plain" / "config.json").read_text())
    floats = safetensors.load_file(folder / "plain" / "model.safetensors")
    entries = {}
    for key, tensor in floats.items():
        if family == "gpt_oss" and key.endswith(("gate_up_proj", "down_proj")):
            parts, values = quantizer(tensor.mT.shape)
            entries |= {f"{key}_{part}": x for part, x in parts.items()}
            floats[key] = values.mT
        elif family != "gpt_oss" and key.endswith(
            ("proj.weight", "w1.weight", "w2.weight", "w3.weight")
        ):
            parts, floats[key] = quantizer(tensor.shape)
            entries |= {key.removesuffix("weight") + part: x for part, x in parts.items()}
        else:
            entries[key] = tensor
    plain = transformers.AutoModelForCausalLM.from_pretrained(
        write(folder / "twin", config, floats)
    )
    return config, entries, plain


def logits(model):
    ids = torch.randint(96, (2, 9), generator=torch.Generator().manual_seed(1))
    with torch.no_grad():
        return model(ids.to(model.device)).logits.cpu()


def assert_computes_alike(model, plain):
    """Every weight is the plain model's to the bit, and the logits differ only by rounding."""
    for name, expected in plain.named_parameters():
        path, _, last = name.rpartition(".")
        weight = getattr(model.get_submodule(path), last)
        if not torch.is_tensor(weight):
            owner = plain.get_submodule(path)
            is_transposed = getattr(owner, "is_transposed", hasattr(owner, "nf"))
            weight = weight.dequantize().mT if is_transposed else weight.dequantize()
        assert torch.equal(weight.cpu(), expected.cpu()), name
    torch.testing.assert_close(logits(model), logits(plain), rtol=0.02, atol=0.02)
