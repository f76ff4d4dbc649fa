"""The steps and layers of training in fp8, against the recipe written out in training.py."""

import functools
import itertools
import random

import pytest
import torch
import torch.nn.functional as F
from torch.autograd import forward_ad
from torch.utils.flop_counter import FlopCounterMode

import torch_gemm

from ..operators.operator_cases import assert_equal, freed, saved_shapes
from .training import (
    RecipeLinear,
    assert_near,
    assert_replays,
    both_passes,
    dequantized,
    fp8_product,
    in_blocks,
    skip_without_fp8,
)

OPS = torch.ops.mygemm
DTYPES = [torch.bfloat16, torch.float16, torch.float32]
each_dtype = pytest.mark.parametrize("dtype", DTYPES, ids=str)
ACTIVATIONS = {
    "silu": F.silu,
    "relu": F.relu,
    "gelu": F.gelu,
    "gelu_tanh": functools.partial(F.gelu, approximate="tanh"),
}
#: Rounding to 16 bits in another place moves a few values to their neighbours in fp8.
REQUANTIZED = 0.035


@pytest.fixture
def device(device):
    return skip_without_fp8(device)


def uneven(rows, columns, dtype=torch.bfloat16):
    """Lines and blocks differ in size, so that a scale from the wrong place shows."""
    sizes = torch.rand(rows, 1).add(0.3) * (1 + torch.arange(columns) // 128 % 3)
    return (torch.randn(rows, columns) * sizes).to(dtype)


def weight(rows, columns, dtype=torch.bfloat16):
    return uneven(rows, columns, dtype) / (2 * columns**0.5)


def assert_same_bits(values, scales, matrix, height, case=""):
    expected, expected_scales = in_blocks(matrix, height)
    torch.testing.assert_close(
        (values.cpu().float(), scales.cpu()),
        (expected.float(), expected_scales),
        rtol=0,
        atol=0,
        equal_nan=True,
        msg=lambda text: f"{case}: {text}",
    )
    assert values.stride(0) % 16 == 0 or values.numel() == 0


def test_quantizing_random_shapes_and_strides(device):
    draw = random.Random(0)
    for case in range(120):
        rows, columns = (draw.choice([0, 1, 7, 8, 127, 128, 129, 256, 300]) for _ in range(2))
        dtype, start = draw.choice(DTYPES), draw.choice([0, 0, 1, 8])
        step, is_transposed = draw.choice([1, 1, 1, 2]), draw.random() < 0.3
        around = torch.full((rows + 2, step * columns + 16), torch.nan, dtype=dtype, device=device)
        x = around[1:-1, start : start + step * columns : step].copy_(uneven(rows, columns, dtype))
        x = x.T if is_transposed else x
        heights = [draw.choice([0, 1, 128]) for _ in range(2)]
        copies = OPS._fp8_quantize(x, *heights)
        for (values, scales), matrix, height in zip(
            (copies[:2], copies[2:]), (x, x.T), heights, strict=True
        ):
            if height:
                assert_same_bits(values, scales, matrix, height, case)
            else:
                assert values is None and scales is None


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
@pytest.mark.parametrize("height", [1, 128])
def test_quantizing_extreme_values(dtype, height, device):
    largest, least = torch.finfo(dtype).max, torch.finfo(dtype).tiny
    x = (
        torch.rand(130, 7, 128)
        * torch.tensor([0, least / 8, least * 500, largest, 1, 1, 1])[:, None]
    )
    x[3, 4, 5], x[4, 5, 6], x[129, 6, 127] = torch.nan, torch.inf, -torch.inf
    x = x.flatten(1).to(device, dtype)
    copies = OPS._fp8_quantize(x, height, height)
    assert_same_bits(*copies[:2], x, height)
    assert_same_bits(*copies[2:], x.T, height)


def test_two_weights_share_their_copies(device):
    gate, up = weight(256, 200).to(device), weight(200, 256).to(device).T
    copies = OPS._fp8_quantize(gate, 128, 128, up)
    assert_same_bits(*copies[:2], torch.cat([gate, up]), 128)
    assert_same_bits(*copies[2:], torch.cat([gate, up]).T, 128)


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("sizes", [(1, 128, 72), (300, 384, 400), (130, 256, 128)], ids=str)
def test_the_gated_product(sizes, activation, device):
    tokens, width, hidden = sizes
    x, gate_up = uneven(tokens, hidden), weight(2 * width, hidden)
    gate_up[width:] *= 3
    a, b = (OPS._fp8_quantize(t.to(device), h, 0)[:2] for t, h in ((x, 1), (gate_up, 128)))
    values, scales, factors = OPS._fp8_gated_mm(*a, *b, activation, torch.bfloat16, True)
    exact = fp8_product(x, gate_up)
    assert_near([factors], [exact], 2**-8)
    gates, ups = exact.chunk(2, 1)
    hidden_values = ACTIVATIONS[activation](gates) * ups
    assert_near([scales], [in_blocks(hidden_values, 1)[1]], 2**-6)
    assert_near([dequantized(values, scales, 1)], [hidden_values], 0.04)

    alone = OPS._fp8_gated_mm(*a, *b, activation, torch.bfloat16, False)
    assert alone[2] is None
    assert_equal((alone[0].float(), alone[1]), (values.float(), scales))


@each_dtype
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_the_gates_backward_pass(activation, dtype, device):
    grad, factors = uneven(203, 256, dtype), uneven(203, 512, dtype)
    wide = factors.double().requires_grad_()
    hidden = ACTIVATIONS[activation](wide[:, :256]) * wide[:, 256:]
    (exact,) = torch.autograd.grad(hidden, wide, grad.double())
    copies = OPS._fp8_gate_backward(grad.to(device), factors.to(device), activation, 1, 1, 128)
    for place, matrix, height in ((0, exact, 1), (2, exact.T, 1), (4, hidden.T, 128)):
        expected = dequantized(*in_blocks(matrix.to(dtype), height), height)
        assert_near([dequantized(*copies[place : place + 2], height)], [expected], 0.02, place)


@each_dtype
@pytest.mark.parametrize(
    "sizes", [(0, 40, 24), (1, 1, 1), (5, 130, 72), (300, 264, 391), (512, 256, 384)], ids=str
)
def test_a_linear_layer_follows_the_recipe(sizes, dtype, device):
    tokens, n, k = sizes
    tensors = [uneven(tokens, k, dtype), weight(n, k, dtype), torch.randn(n).to(dtype)]
    results = both_passes(OPS._fp8_linear, tensors, device)
    assert {result.dtype for result in results} == {dtype}
    expected = both_passes(
        lambda x, w, bias: RecipeLinear.apply(x, w) + bias, [t.double() for t in tensors], "cpu"
    )
    assert_near(results, expected, 2**-8 if dtype == torch.bfloat16 else 2e-3)


def recipe_mlp(x, gate, up, down):
    gates, ups = RecipeLinear.apply(x, torch.cat([gate, up])).chunk(2, 1)
    return RecipeLinear.apply(F.silu(gates) * ups, down)


def mlp_tensors(tokens=150, width=256, hidden=200, dtype=torch.bfloat16):
    sizes = ((width, hidden), (width, hidden), (hidden, width))
    return [uneven(tokens, hidden, dtype), *(weight(*size, dtype) for size in sizes)]


@each_dtype
@pytest.mark.parametrize("sizes", [(0, 128, 24), (3, 128, 72), (300, 384, 200)], ids=str)
def test_an_mlp_follows_the_recipe(sizes, dtype, device):
    tensors = mlp_tensors(*sizes, dtype)
    expected = both_passes(recipe_mlp, [tensor.double() for tensor in tensors], "cpu")
    results = both_passes(OPS._fp8_gated_mlp, tensors, device)
    is_tight = dtype == torch.float32 and device == "cpu"
    assert_near(results, expected, 2e-3 if is_tight else REQUANTIZED if sizes[0] > 3 else 0.06)

    def joined(x, gate, up, down):
        return OPS._fp8_gated_mlp(x, torch.cat([gate, up]), None, down)

    assert_equal(both_passes(joined, tensors, device), results)


COUNT = 5


def expert_tensors(tokens=150, width=136, hidden=200, dtype=torch.bfloat16):
    sizes = ((2 * width, hidden), (hidden, width))
    stacks = [weight(COUNT * n, k, dtype).view(COUNT, n, k) for n, k in sizes]
    return [uneven(tokens, hidden, dtype), *stacks, torch.rand(tokens, 2)]


def experts(x, gate_up, down, weights, operator=OPS._fp8_experts, index=None, **options):
    if index is None:  # Groups of all sizes, and an empty one.
        index = torch.arange(2 * len(x), device=x.device).view(-1, 2) ** 2 % 11 % COUNT
    return operator(x, gate_up, down, index.to(x.device), weights, **options)


@each_dtype
@pytest.mark.parametrize("tokens", [0, 20, 333])
@pytest.mark.parametrize("is_transposed", [False, True])
def test_experts(is_transposed, tokens, dtype, device):
    tensors = expert_tensors(tokens, dtype=dtype)
    if is_transposed:
        tensors[1:3] = [stack.mT.contiguous().mT for stack in tensors[1:3]]
    results = both_passes(experts, tensors, device)
    assert [result.stride() for result in results[2:4]] == [t.stride() for t in tensors[1:3]]
    wide = functools.partial(experts, operator=OPS.experts)
    exact = both_passes(wide, [tensor.double() for tensor in tensors], "cpu")
    assert_near(results, exact, 0.1)
    assert tokens == 0 or (results[0].cpu() - exact[0]).norm() > 0.02 * exact[0].norm()
    if device == "cuda":
        assert_near(results, both_passes(experts, tensors, "cpu"), REQUANTIZED)


@pytest.mark.parametrize("used", [0, 50])
def test_slots_of_no_expert_change_no_bit(used, device):
    x, gate_up, down, weights = expert_tensors(100)
    index = torch.randint(COUNT, (100, 2))
    index[used:] = -1
    layer = functools.partial(experts, index=index)
    expected = both_passes(layer, [x, gate_up, down, weights], device)
    x[used:], weights[used:] = torch.nan, torch.inf
    assert_equal(both_passes(layer, [x, gate_up, down, weights], device), expected)


LAYERS = {
    "linear": (OPS._fp8_linear, lambda **options: mlp_tensors(**options)[:2]),
    "mlp": (OPS._fp8_gated_mlp, mlp_tensors),
    "experts": (experts, expert_tensors),
}
each_layer = pytest.mark.parametrize(("layer", "make"), LAYERS.values(), ids=LAYERS)


@each_layer
def test_any_tensors_may_be_frozen(layer, make, device):
    tensors = make()
    everything = both_passes(layer, tensors, device)
    for trains in (c for n in (1, 2) for c in itertools.combinations(range(len(tensors)), n)):
        expected = [everything[0], *(everything[1 + i] for i in trains)]
        assert_equal(both_passes(layer, tensors, device, trains), expected)
    with torch.inference_mode():
        assert_equal(layer(*(tensor.to(device) for tensor in tensors)), everything[0])


def test_only_the_transposed_copy_of_x_is_saved():
    x, w = uneven(150, 72).requires_grad_(), weight(40, 72)
    assert saved_shapes(OPS._fp8_linear, x, w) == [(40, 72)]
    assert sorted(saved_shapes(OPS._fp8_linear, x.detach(), w.requires_grad_())) == [
        (1, 2),
        (72, 150),
    ]


@each_layer
@pytest.mark.parametrize("poison", [torch.nan, torch.inf])
def test_a_nan_or_inf_gets_through(layer, make, poison, device):
    for place in (0, 1):
        tensors = make()
        tensors[place].view(-1)[7] = poison
        result, *gradients = both_passes(layer, tensors, device)
        assert not result.isfinite().all() and not gradients[1 - place].isfinite().all()
        assert place == 1 or result[1:].isfinite().all()
    tensors = [tensor.to(device).requires_grad_() for tensor in make()]
    result = layer(*tensors)
    gradient = torch.ones_like(result)
    gradient[5, 6] = poison
    assert not any(g.isfinite().all() for g in torch.autograd.grad(result, tensors, gradient))


@each_layer
def test_autocast_leaves_the_weights_in_float32(layer, make, device):
    tensors = make(dtype=torch.float32)
    with torch.autocast(device, torch.bfloat16):
        result, *gradients = both_passes(layer, tensors, device)
    assert result.dtype == torch.bfloat16
    assert not gradients[1].equal(gradients[1].bfloat16().float())
    assert_near([result, *gradients], both_passes(layer, tensors, device), 0.06)


@each_layer
def test_other_derivatives_raise(layer, make):
    x, *others = (tensor.requires_grad_() for tensor in make())
    with pytest.raises(RuntimeError, match="derivative"):
        (gradient,) = torch.autograd.grad(layer(x, *others).sum(), others[0], create_graph=True)
        gradient.sum().backward()
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="forward-mode"):
        layer(forward_ad.make_dual(x, x), *others)


@each_layer
def test_flops_are_those_of_16_bits(layer, make):
    x, *weights = tensors = make()
    with FlopCounterMode(display=False) as counter:
        both_passes(layer, tensors, "cpu")
    if layer is experts:
        weights = [stack[:2] for stack in weights[:2]]  # Each token meets two.
    assert counter.get_total_flops() == 6 * len(x) * sum(weight.numel() for weight in weights)


@each_layer
def test_one_graph_serves_other_numbers_of_tokens(layer, make, device):
    torch.compiler.reset()
    backend = "aot_eager" if layer is experts else "inductor"  # Its index would need compiling.
    compiled = torch.compile(lambda *tensors: layer(*tensors), backend=backend, fullgraph=True)
    for tokens in (300, 257, 1001):
        tensors = [tensor.to(device) for tensor in make(tokens=tokens)]

        def with_dynamic_tokens(*leaves, tokens=tokens):
            for leaf in leaves[:1] + leaves[3:] * (layer is experts):
                torch._dynamo.mark_dynamic(leaf, 0)
            with torch.compiler.set_stance("default" if tokens == 300 else "fail_on_recompile"):
                return compiled(*leaves)

        expected = both_passes(layer, tensors, device)
        assert_equal(both_passes(with_dynamic_tokens, tensors, device), expected)


def test_meta_has_the_strides_of_a_device():
    def layouts(device):
        x, gate, up, _ = (tensor.to(device) for tensor in mlp_tensors())
        inputs, weights = OPS._fp8_quantize(x, 1, 128), OPS._fp8_quantize(gate, 128, 1, up)
        gated = OPS._fp8_gated_mm(*inputs[:2], *weights[:2], "silu", torch.bfloat16, True)
        back = OPS._fp8_gate_backward(gated[2][:, :256], gated[2], "silu", 1, 1, 128)
        return [(t.shape, t.stride(), t.dtype) for t in (*inputs, *weights, *gated, *back)]

    assert layouts("meta") == layouts("cpu")


def test_bad_arguments():
    x, gate, up, down = mlp_tensors()
    for message, layer, *arguments in [
        ("weight must be a matrix of 200 columns", OPS._fp8_linear, x, down),
        ("float16, bfloat16 or float32", OPS._fp8_linear, x.double(), gate),
        ("one device", OPS._fp8_linear, x, gate.to("meta")),
        ("has been freed", OPS._fp8_linear, x, freed(gate)),
        ("multiple of 128 rows", OPS._fp8_gated_mlp, x, gate[:72], up[:72], down[:, :72]),
        ("whole 128 x 128", OPS._fp8_gated_mlp, x, gate[:144], None, down[:, :72]),
        ("1 or 128 lines", OPS._fp8_quantize, x, 64, 0),
    ]:
        with pytest.raises((RuntimeError, ValueError), match=message):
            layer(*arguments)


@pytest.mark.gpu
@each_layer
def test_a_step_replays_in_a_graph(layer, make):
    tensors = [tensor.to(skip_without_fp8("cuda")) for tensor in make()]

    def step():
        leaves = [tensor.detach().requires_grad_() for tensor in tensors]
        result = layer(*leaves)
        return result.detach(), *torch.autograd.grad(result.sum(), leaves)

    assert_replays(step, tensors[0].normal_)


@pytest.mark.gpu
@each_layer
def test_a_token_keeps_its_bits_in_batch_invariant_mode(layer, make):
    tensors = [tensor.to(skip_without_fp8("cuda")) for tensor in make(tokens=700)]
    few = [tensor[:3] if len(tensor) == 700 else tensor for tensor in tensors]
    with torch_gemm.batch_invariant():
        assert_equal(layer(*few), layer(*tensors)[:3])


@pytest.mark.gpu
def test_an_mlp_quantizes_in_its_epilogue_and_packs_nothing():
    tensors = [tensor.to(skip_without_fp8("cuda")) for tensor in mlp_tensors(1001, 512, 256)]
    both_passes(OPS._fp8_gated_mlp, tensors, "cuda")
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        both_passes(OPS._fp8_gated_mlp, tensors, "cuda")
        torch.cuda.synchronize()
    names = [event.name for event in profile.events() if "mygemm" in event.name]
    # x, the gradient, the gate's backward, and each weight twice.
    assert sum("quantize_kernel" in name for name in names) == 9, names
    assert sum("GatedToFp8" in name for name in names) == 1, names
    assert not any("pack" in name or "bytes" in name for name in names), names
