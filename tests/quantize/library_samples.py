"""Has each format's own library pack a small weight and decode it, and saves both for the tests.

data/library_samples.safetensors is from auto-gptq 0.7.1, autoawq 0.2.7.post3, compressed-tensors
0.21.0 and transformers 5.27.1. With those installed: python -m tests.quantize.library_samples
"""

import importlib
import importlib.util
import sys
from pathlib import Path

import torch

PATH = Path(__file__).parent / "data" / "library_samples.safetensors"


def submodule(name):
    """Skips the package's own __init__, which needs an old release of transformers."""
    package = name.partition(".")[0]
    sys.modules[package] = importlib.util.module_from_spec(importlib.util.find_spec(package))
    return importlib.import_module(name)


def linear_on_a_grid(n, scales, zeros, g_idx, bits):
    layer = torch.nn.Linear(len(g_idx), n, bias=False, dtype=torch.float16)
    steps = torch.randint(2**bits, layer.weight.shape) - zeros[:, g_idx]
    layer.weight.data = (steps * scales[:, g_idx]).half()
    return layer


def gptq(bits, k, size, act_order):
    module = submodule(f"auto_gptq.nn_modules.qlinear.qlinear_cuda{'' if act_order else '_old'}")
    layer = module.QuantLinear(bits, size if size < k else -1, k, 32, False)
    g_idx = layer.g_idx[torch.randperm(k)] if act_order else layer.g_idx
    scales = (torch.rand(32, -(-k // size)) / 64 + 0.001).half()
    zeros = torch.randint(1, 16, scales.shape) if bits == 4 else torch.full(scales.shape, 128)
    if bits == 4 and not act_order:
        # It wraps around. Only a word's last field survives that in this packer, and the module for
        # act-order reads back 16, which is not what was packed.
        zeros[7::8] = 0
    layer.pack(linear_on_a_grid(32, scales, zeros, g_idx, bits), scales, zeros.half(), g_idx)
    return {**layer.state_dict(), "expected": layer(torch.eye(k).half()).T}


def awq():
    gemm = submodule("awq.modules.linear.gemm")
    scales, zeros = (torch.rand(32, 2) / 64 + 0.001).half(), torch.randint(16, (32, 2))
    linear = linear_on_a_grid(32, scales, zeros, torch.arange(64) // 32, 4)
    layer = gemm.WQLinear_GEMM.from_linear(linear, 4, 32, scales=scales.T, zeros=zeros.T)
    expected = gemm.dequantize_gemm(layer.qweight, layer.qzeros, layer.scales, 4, 32).T
    return {**layer.state_dict(), "expected": expected}


def compressed_tensors(packing, shape, scale_shape, **arguments):
    from compressed_tensors.compressors import BaseCompressor
    from compressed_tensors.quantization import QuantizationArgs, QuantizationScheme

    scheme = QuantizationScheme(targets=["Linear"], weights=QuantizationArgs(**arguments))
    scales = torch.rand(scale_shape) / 8 + 0.01
    if packing.startswith("mxfp4"):
        scales = torch.exp2(torch.randint(-3, 1, scale_shape).float())
    state = {"weight": torch.randn(shape).bfloat16(), "weight_scale": scales.bfloat16()}
    if not scheme.weights.symmetric:
        state["weight_zero_point"] = torch.randint(-8, 8, scale_shape, dtype=torch.int8)
    compressor = BaseCompressor.get_value_from_registry(packing)
    state = compressor.compress(state, scheme)
    return {**state, "expected": compressor.decompress(state, scheme)["weight"]}


def mxfp4():
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    blocks = torch.randint(256, (2, 3, 2, 16), dtype=torch.uint8)
    scales = torch.randint(100, 140, (2, 3, 2), dtype=torch.uint8)
    expected = convert_moe_packed_tensors(blocks, scales).mT
    return {"blocks": blocks, "scales": scales, "expected": expected}


def samples():
    packed, floats = "pack-quantized", "float-quantized"
    by_row, blocks = {"strategy": "channel"}, {"strategy": "block", "block_structure": [128, 128]}
    fp4 = {"type": "float", "num_bits": 4, "group_size": 32, "scale_dtype": torch.uint8}
    asymmetric = {"num_bits": 4, "group_size": 32, "symmetric": False}
    return {
        "gptq_4": gptq(4, 64, 32, act_order=False),
        "gptq_4_act_order": gptq(4, 96, 64, act_order=True),
        "gptq_8": gptq(8, 32, 32, act_order=False),
        "awq": awq(),
        "mxfp4": mxfp4(),
        "ct_4": compressed_tensors(packed, (11, 64), (11, 2), **asymmetric),
        "ct_4_row": compressed_tensors(packed, (3, 21), (3, 1), num_bits=4, **by_row),
        "ct_8": compressed_tensors(packed, (2, 256), (2, 2), group_size=128),
        "ct_int8": compressed_tensors("int-quantized", (3, 21), (3, 1), **by_row),
        "ct_fp8": compressed_tensors(floats, (3, 21), (1,), type="float"),
        "ct_fp8_tall": compressed_tensors(floats, (130, 4), (2, 1), type="float", **blocks),
        "ct_fp8_wide": compressed_tensors(floats, (3, 130), (1, 2), type="float", **blocks),
        "ct_mxfp4": compressed_tensors("mxfp4-pack-quantized", (3, 64), (3, 2), **fp4),
    }


if __name__ == "__main__":
    from safetensors.torch import save_file

    torch.manual_seed(0)
    flat = {f"{name}.{key}": x for name, sample in samples().items() for key, x in sample.items()}
    save_file({key: tensor.detach().contiguous() for key, tensor in flat.items()}, PATH)
