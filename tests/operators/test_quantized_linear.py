"""quantized_linear, and experts on quantised stacks, among PyTorch's features."""

import copy
import pickle
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch.autograd import forward_ad

import torch_gemm
from torch_gemm import QuantizedWeight, quantized_linear
from torch_gemm._quantized_weight import arguments

from ..kernels.expert_layers import exact_layer, with_bad_indices
from ..kernels.quantized_weights import (
    SCHEMES,
    exact_linear,
    quantized_layer,
    random_weight,
    values_of,
)
from ..test_flops import count
from .operator_cases import assert_equal, freed, small_integers

each_scheme = pytest.mark.parametrize("scheme", SCHEMES.values(), ids=SCHEMES)
INT4 = SCHEMES["int4_32"]
OPERATOR = torch.ops.mygemm.quantized_linear.default


def layer(device, scheme=INT4, dtype=torch.bfloat16, rows=(2, 3), ordered=False):
    """x and the bias, which need gradients, around the weight and its values."""
    weight, values = random_weight(scheme, (19, 200), dtype, device, ordered=ordered)
    x, bias = (small_integers(s, dtype, device).requires_grad_() for s in [(*rows, 200), (19,)])
    return x, weight, values, bias


def with_gradients(function, x, weight, bias):
    result = function(x, weight, bias)
    grad = (torch.arange(result.numel(), device=x.device) % 3 - 1).view_as(result).to(result.dtype)
    return result, *torch.autograd.grad(result, (x, bias), grad)


def in_float64(x, values, bias):
    return F.linear(x.double(), values.double(), bias.double()).to(x.dtype)


def test_4_bit_data_is_in_the_order_of_pytorchs_cuda_kernel():
    codes = torch.randint(16, (16, 256), dtype=torch.uint8)
    groups = torch.ones(16, 1)
    data, _ = torch.ops.mygemm._pack_quantized(codes, groups, groups, "int4", 0, torch.bfloat16)
    rows, tile, lane, word, nibble = torch.meshgrid(
        *map(torch.arange, (2, 2, 32, 4, 8)), indexing="ij"
    )
    k = 128 * tile + 32 * word + 2 * (lane % 4) + 8 * (nibble % 4) + nibble // 4
    assert_equal(data[..., None] >> 4 * nibble & 15, codes[8 * rows + lane // 4, k].long())


@each_scheme
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
def test_dequantize_is_the_definition(device, scheme, dtype):
    for shape, ordered in (
        ((1, 1), False),
        ((19, 200), True),
        ((32, 256), False),
        ((3, 5, 70), True),
    ):
        weight, values = random_weight(scheme, shape, dtype, device, exact=False, ordered=ordered)
        assert weight.dequantize().is_contiguous()
        assert_equal(weight.dequantize(), values)


@pytest.mark.parametrize(("format", "size"), [("int4", 96), ("int4", 256), ("int8", 384)])
def test_multiples_of_a_group_size(format, size):
    scheme = SCHEMES[f"{format}_row"]._replace(group_size=size)
    weight, values = random_weight(scheme, (5, 500), torch.float16, "cpu", exact=False)
    assert_equal(weight.dequantize(), values)
    assert_equal(values_of(torch_gemm._quantized_weight.unpack(weight), torch.float16), values)


@each_scheme
def test_padding_decodes_to_zeros(scheme):
    weight, values = random_weight(scheme, (19, 140), torch.bfloat16, "cpu")
    n, k = (weight._scales.shape[1], 256) if scheme.format.endswith("4") else (19, 144)
    padded = torch.ops.mygemm._dequantize(*arguments(weight)[:5], n, k, weight.dtype)
    assert_equal(padded, F.pad(values, (0, k - 140, 0, n - 19)))


def test_atens_form_has_an_offset(device):
    codes = torch.randint(16, (9, 64), dtype=torch.uint8, device=device)
    scales, offsets = torch.randn(2, 9, 2, device=device).bfloat16()
    form = ("int4_offset", 32)
    packed = torch.ops.mygemm._pack_quantized(codes, scales, offsets, *form, torch.bfloat16)
    expected = (codes.view(9, 2, 32).double() - 8) * scales[..., None] + offsets[..., None]
    result = torch.ops.mygemm._dequantize(*packed, None, *form, 9, 64, torch.bfloat16)
    assert_equal(result, expected.view(9, 64).bfloat16())


@each_scheme
@pytest.mark.parametrize("ordered", [False, True])
def test_result_and_gradients(device, scheme, ordered):
    x, weight, values, bias = layer(device, scheme, ordered=ordered)
    expected = with_gradients(in_float64, x, values, bias)
    assert_equal(with_gradients(quantized_linear, x, weight, bias), expected)
    assert_equal(F.linear(x, weight), exact_linear(x, values))


@pytest.mark.parametrize("rows", [(), (1,), (0,), (2, 0)], ids=str)
def test_any_rank_and_no_rows(device, rows):
    x, weight, values, bias = layer(device, rows=rows)
    expected = with_gradients(in_float64, x, values, bias)
    assert_equal(with_gradients(quantized_linear, x, weight, bias), expected)


def test_the_weights_tensors_may_lie_anywhere(device):
    x, weight, values, _ = layer(device)
    data, scales, *rest = arguments(weight)
    shifted = torch.cat([data.new_zeros(1), data.flatten()])[1:].view_as(data)
    assert_equal(OPERATOR(x, shifted, scales.T.contiguous().T, *rest), exact_linear(x, values))


def test_other_derivatives_raise(device):
    x, weight, _, _ = layer(device)
    (grad,) = torch.autograd.grad(quantized_linear(x, weight).square().sum(), x, create_graph=True)
    with pytest.raises(RuntimeError, match="not implemented"):
        grad.sum().backward()
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="forward-mode"):
        quantized_linear(forward_ad.make_dual(x, torch.ones_like(x)), weight)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_autocast(device, dtype):
    x, weight, values, bias = layer(device, dtype=dtype)
    with torch.autocast(device, torch.bfloat16):
        result, grad_x, _ = with_gradients(quantized_linear, x, weight, bias)
    assert_equal(result, exact_linear(x.bfloat16(), values, bias))
    assert grad_x.dtype == dtype


def test_compiles_once_for_any_number_of_rows(device):
    torch.compiler.reset()
    backend = "inductor" if device == "cpu" else "aot_eager"
    compiled = torch.compile(quantized_linear, fullgraph=True, dynamic=True, backend=backend)
    with torch._dynamo.config.patch(error_on_recompile=True):
        for rows in ((6, 9), (5, 11)):
            x, weight, values, bias = layer(device, rows=rows, ordered=True)
            expected = with_gradients(in_float64, x, values, bias)
            assert_equal(with_gradients(compiled, x, weight, bias), expected)


def test_compiled_autograd():
    x, weight, values, _ = layer("cpu")
    torch.compiler.reset()
    loss = quantized_linear(x, weight).sum()
    with torch._dynamo.compiled_autograd._enable(torch.compile(backend="eager")):
        loss.backward()
    assert_equal(x.grad, values.double().sum(0).to(x.dtype).expand_as(x))


def test_opcheck():
    x, weight, _, bias = layer("cpu", ordered=True)
    torch.library.opcheck(OPERATOR, (x, *arguments(weight), bias))


def test_flops_are_the_dense_layers():
    x, weight, values, bias = layer("cpu")
    assert count(quantized_linear, x, weight, bias) == count(F.linear, x, values, bias) > 0


def test_a_weight_moves_converts_and_copies(device):
    _, weight, values, _ = layer("cpu", ordered=True)
    for dtype in (torch.float16, torch.float32, torch.bfloat16):
        weight = weight.to(device, dtype)
        assert_equal(weight.dequantize(), values.to(device, dtype))
    for twin in (copy.deepcopy(weight), pickle.loads(pickle.dumps(weight))):
        assert_equal(twin.dequantize(), weight.dequantize())
    assert weight.to("meta").dequantize().shape == values.shape
    with pytest.raises(ValueError, match="float64"):
        weight.to(torch.float64)


def test_bad_calls_name_their_cause(device):
    x, weight, values, bias = layer(device)
    stack, _ = random_weight(INT4, (2, 19, 200), x.dtype, device)
    for call, cause in (
        ((x[..., 1:], weight), r"x must be \(\.\.\., K\)"),
        ((x, stack), r"weight has shape \[2, 19, 200\]"),
        ((x.half(), weight), "x is torch.float16, but weight is for torch.bfloat16"),
        ((x, weight.to("meta")), "one device"),
        ((x, weight, bias[1:]), r"bias must have shape \[19\]"),
        ((x, weight, bias.float()), "bias must have the dtype of x"),
        ((freed(x.detach()), weight), "freed"),
    ):
        with pytest.raises(RuntimeError, match=cause):
            quantized_linear(*call)
    with pytest.raises(TypeError, match="must be a QuantizedWeight"):
        quantized_linear(x, values)
    with pytest.raises(ValueError, match="nonsense"):
        quantized_linear(x, weight, kernel="nonsense")


def test_the_operator_checks_a_weights_tensors_against_its_sizes(device):
    x, weight, _, _ = layer(device, ordered=True)
    good = arguments(weight)
    data, scales, order = good[:3]
    for place, value, cause in (
        (0, data[1:], "the data of weight must be torch.int32 of shape"),
        (0, data.char(), "the data of weight must be torch.int32"),
        (0, freed(data), "freed"),
        (1, scales[1:], "the scales of weight"),
        (1, scales.to("meta"), "its scales on meta"),
        (2, order[1:], "the order of weight"),
        (3, "int8", "multiple of 128"),
        (3, "int3", "unknown format"),
        (4, 64, "the scales of weight"),
        (4, -32, "not -32"),
        (5, 33, "the scales of weight"),
        (5, 2**62, "N and K"),
        (6, 0, "N and K"),
        (7, torch.int32, "not torch.int32"),
    ):
        with pytest.raises((RuntimeError, ValueError), match=cause):
            OPERATOR(x, *good[:place], value, *good[place + 1 :])


def experts_layer(device, scheme=INT4, ordered=False, tokens=21, dtype=torch.bfloat16):
    dense = exact_layer((tokens, 72, 40, 5, 3), dtype, "cpu", True, interleaved=ordered)
    return quantized_layer(with_bad_indices(dense), scheme, ordered, device)


def on_cpu(results):
    return {name: tensor.cpu() for name, tensor in results.items()}


@each_scheme
@pytest.mark.parametrize("ordered", [False, True])
def test_experts_and_their_gradients(device, scheme, ordered):
    layer, expected = experts_layer(device, scheme, ordered)
    assert_equal(on_cpu(layer.results()), expected)
    assert_equal(layer.forward().cpu(), expected["result"])


def test_experts_with_the_gate_of_gpt_oss(device):
    layer, _ = experts_layer(device, SCHEMES["mxfp4"], dtype=torch.float32)
    layer = layer.replace(activation="clamped_silu", limit=1.5, interleaved=True)
    dense = layer.replace(gate_up=layer.gate_up.dequantize(), down=layer.down.dequantize())
    results, expected = layer.results(), dense.results()
    torch.testing.assert_close(results, {name: expected[name] for name in results})


def test_experts_with_no_tokens(device):
    layer, expected = experts_layer(device, ordered=True, tokens=0)
    assert_equal(on_cpu(layer.results()), expected)


def test_experts_compile_and_follow_autocast(device):
    layer, expected = experts_layer(device, ordered=True)
    torch.compiler.reset()
    compiled = torch.compile(torch_gemm.experts, fullgraph=True, dynamic=True, backend="aot_eager")

    def forward(layer):
        return compiled(**{name: x for name, x in vars(layer).items() if name != "grad"})

    assert_equal(on_cpu(layer.results(forward)), expected)
    with torch.no_grad():
        assert_equal(forward(layer).cpu(), expected["result"])
    wide = layer.replace(x=layer.x.float(), down=layer.down.to(torch.float32))
    with torch.autocast(device, torch.bfloat16):
        assert_equal(wide.forward().cpu(), expected["result"])


def test_experts_count_the_flops_of_dense_ones():
    layer, _ = experts_layer("cpu")
    experts = partial(torch_gemm.experts, index=layer.index, weights=layer.weights)
    x, stacks = layer.x.requires_grad_(), (layer.gate_up, layer.down)
    dense = map(QuantizedWeight.dequantize, stacks)
    assert count(experts, x, *stacks) == count(experts, x, *dense) > 0


def test_bad_experts_name_their_cause(device):
    layer, _ = experts_layer(device)
    with pytest.raises(RuntimeError, match=r"gate_up must be \(E, 2I, H\)"):
        layer.replace(gate_up=layer.down).forward()
    with pytest.raises(RuntimeError, match="down must have the dtype of x"):
        layer.replace(down=layer.down.to(torch.float16)).forward()
    with pytest.raises(TypeError, match="both be quantised"):
        layer.replace(down=layer.down.dequantize()).forward()
