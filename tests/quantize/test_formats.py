"""QuantizedWeight's constructors: rounding, and the public formats as their libraries read them."""

import pytest
import torch

from torch_gemm import QuantizedWeight

from ..kernels.quantized_weights import E2M1
from ..operators.operator_cases import assert_equal
from . import checkpoints, library_samples

SAMPLES = {}
for key, tensor in checkpoints.safetensors.load_file(library_samples.PATH).items():
    name, part = key.split(".")
    SAMPLES.setdefault(name, {})[part] = tensor

FORMATS = ["int4", "int8", "fp8", "mxfp4"]


@pytest.mark.parametrize("name", SAMPLES)
def test_dequantize_is_what_the_formats_own_library_gives(device, name):
    tensors = {key: tensor.to(device) for key, tensor in SAMPLES[name].items()}
    expected = tensors.pop("expected")
    library, _, rest = name.partition("_")
    options = {"bits": 8} if rest == "8" else {}
    if "weight" in tensors:
        tensors["weight_packed"] = tensors.pop("weight")
    read = getattr(QuantizedWeight, f"from_{library}".replace("_ct", "_compressed_tensors"))
    assert_equal(read(**tensors, **options).dequantize(), expected)


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(
    ("k", "size", "bits", "act_order"),
    [
        (256, 32, 4, False),
        (576, 128, 4, True),
        (192, 96, 4, True),
        (72, -1, 4, False),
        (320, 128, 8, True),
    ],
)
def test_gptq(device, version, k, size, bits, act_order):
    entries, values = checkpoints.gptq((24, k), size, bits, version, act_order)
    entries = {key: tensor.to(device) for key, tensor in entries.items()}
    weight = QuantizedWeight.from_gptq(**entries, bits=bits, version=version)
    assert weight.group_size == size
    assert_equal(weight.dequantize().cpu(), values)


@pytest.mark.parametrize(
    ("read", "write"),
    [
        (QuantizedWeight.from_gptq, lambda shape: checkpoints.gptq(shape, act_order=True)),
        (QuantizedWeight.from_awq, checkpoints.awq),
        (QuantizedWeight.from_compressed_tensors, checkpoints.packed),
    ],
)
def test_stacks_of_experts(read, write):
    entries, values = zip(*(write((16, 96)) for _ in range(3)), strict=True)
    weight = read(**{key: torch.stack([each[key] for each in entries]) for key in entries[0]})
    assert_equal(weight.dequantize(), torch.stack(values))


def test_unpacked_zero_points_and_a_placeholder_for_g_idx():
    codes, scales, zeros, _, values = checkpoints.random_integers((5, 64), 32, 4)
    weight = QuantizedWeight.from_compressed_tensors(
        checkpoints.words(codes), scales, (zeros - 8).char(), torch.full((64,), -1)
    )
    assert_equal(weight.dequantize(), values)


def test_an_ambiguous_group_size_is_not_guessed():
    entries, values = checkpoints.awq((8, 192), 128)
    with pytest.raises(ValueError, match="do not tell the group_size"):
        QuantizedWeight.from_awq(**entries)
    assert_equal(QuantizedWeight.from_awq(**entries, group_size=128).dequantize(), values)


def test_inconsistent_tensors_name_their_cause():
    entries, _ = checkpoints.gptq((16, 64))
    qweight, qzeros, scales, g_idx = entries.values()
    for change, cause in (
        ({"qweight": qweight.short()}, "qweight must be a matrix"),
        ({"qzeros": qzeros[:1]}, r"qzeros must be torch.int32 of shape \[2, 2\]"),
        ({"scales": scales[:, 1:]}, r"scales must be .* of shape \[2, 16\]"),
        ({"scales": scales / 0}, "scales holds NaN or Inf"),
        ({"scales": scales.float() * 1e9, "dtype": torch.float16}, "too large for torch.float16"),
        ({"g_idx": g_idx[1:], "group_size": 32}, "g_idx must be"),
        ({"g_idx": g_idx * 2}, "g_idx must put 32 columns in each group"),
        ({"group_size": 64}, "makes 1 groups of 64 columns, but there are scales for 2"),
        ({"bits": 3}, "4 or 8 bits"),
        ({"version": 3}, "versions 1 and 2"),
        (checkpoints.gptq((16, 64), 16)[0], "multiple of 32, not 16"),
        (checkpoints.gptq((16, 64), 32, 8)[0] | {"bits": 8}, "multiple of 128, not 32"),
        (checkpoints.gptq((16, 64), -1, 8)[0] | {"bits": 8, "version": 2}, "must be symmetric"),
    ):
        with pytest.raises(ValueError, match=cause):
            QuantizedWeight.from_gptq(**entries | change)
    blocks, exponents = checkpoints.mxfp4((4, 64))[0].values()
    with pytest.raises(ValueError, match="stands for NaN"):
        QuantizedWeight.from_mxfp4(blocks, exponents | 255)
    with pytest.raises(ValueError, match=r"weight_shape is \[16, 64\]"):
        QuantizedWeight.from_compressed_tensors(**checkpoints.packed((16, 64))[0], bits=8)


def largest_of_groups(weight, rows, columns):
    pooled = torch.max_pool2d(weight[None].float(), (rows, columns), ceil_mode=True)[0]
    spread = pooled.repeat_interleave(rows, 0).repeat_interleave(columns, 1)
    return spread[: weight.shape[0], : weight.shape[1]]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
@pytest.mark.parametrize(
    ("format", "size", "symmetric"),
    [
        ("int4", 32, False),
        ("int4", 128, True),
        ("int4", -1, False),
        ("int8", 128, True),
        ("int8", -1, True),
    ],
)
def test_integers_are_within_half_a_step(device, dtype, format, size, symmetric):
    weight = (torch.randn(37, 300) * torch.rand(37, 1) + torch.randn(37, 1)).to(dtype)
    quantized = QuantizedWeight.from_float(weight.to(device), format, size, symmetric=symmetric)
    values = quantized.dequantize().cpu()
    assert (values.dtype, quantized.format, quantized.group_size) == (dtype, format, size)
    above, below = (largest_of_groups(x.relu(), 1, size % 301) for x in (weight, -weight))
    levels = 127 if format == "int8" else 7
    step = torch.maximum(above, below) / levels if symmetric else (above + below) / 15
    bound = step / 2 * 1.01 + values.abs() * torch.finfo(dtype).eps / 2
    assert ((values.float() - weight).abs() <= bound).all()


@pytest.mark.parametrize(("size", "block"), [(128, (128, 128)), (-1, (1, 300))])
def test_fp8_has_a_scale_for_each_block_or_row(device, size, block):
    weight = torch.randn(130, 300).clamp(-3.5, 3.5)
    weight[:: block[0], :: block[1]] = 3.5
    weight[128:] *= 4
    scales = largest_of_groups(weight.abs(), *block) / 448
    expected = (weight / scales).to(torch.float8_e4m3fn).float() * scales
    quantized = QuantizedWeight.from_float(weight.to(device), "fp8", size)
    assert_equal(quantized.dequantize().cpu(), expected)


def test_mxfp4_takes_the_nearest_value_and_of_two_the_even_one(device):
    weight = torch.cat([torch.arange(-31, 33).view(2, 32).clamp_max(31) / 4, torch.randn(9, 32)])
    scales = torch.exp2(weight.abs().amax(1, keepdim=True).log2().floor() - 2)
    evens_first = torch.tensor(E2M1[::2] + E2M1[1::2])
    nearest = evens_first[((weight / scales).abs()[..., None] - evens_first).abs().argmin(-1)]
    quantized = QuantizedWeight.from_float(weight.to(device), "mxfp4")
    assert_equal(quantized.dequantize().cpu(), nearest * scales * weight.sign())


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_zeros_and_the_ends_of_the_range(device, format, dtype):
    limits = torch.finfo(dtype)
    sizes = torch.tensor([0, limits.tiny / 4, limits.max / 2]).view(3, 1, 1)
    weight = (sizes * torch.randn(3, 5, 130).sign()).to(device, dtype)
    values = QuantizedWeight.from_float(weight, format).dequantize()
    assert not values[0].any() and values.isfinite().all()
    torch.testing.assert_close(values[2], weight[2], rtol=0.25, atol=0)


@pytest.mark.parametrize("format", FORMATS)
def test_what_cannot_be_rounded_raises(device, format):
    for value, cause in (
        (torch.nan, "NaN or Inf"),
        (-torch.inf, "NaN or Inf"),
        (6e4, "round to Inf"),
    ):
        weight = torch.ones(40, 256, dtype=torch.float16, device=device)
        weight[33, 200] = value
        with pytest.raises(ValueError, match=cause):
            QuantizedWeight.from_float(weight, format)
    for weight in (torch.ones(4), torch.ones(0, 4), torch.ones(4, 4).int()):
        with pytest.raises(ValueError, match="the weight must be"):
            QuantizedWeight.from_float(weight, format)
    with pytest.raises(ValueError, match="not 48"):
        QuantizedWeight.from_float(torch.ones(4, 96), format, 48)
