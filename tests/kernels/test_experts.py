"""The expert layer, forward and backward, element by element against a loop in float64.

Sizes are tokens, hidden, width, experts and top_k.
"""

import pytest
import torch

import torch_gemm

from . import progress
from .checker import mismatch
from .expert_layers import (
    DIFFERENTIABLE,
    Layer,
    error_bounds,
    exact_layer,
    random_layer,
    with_bad_indices,
)
from .memory import soil
from .operands import ACTIVATIONS, lay_out, strided
from .plans import replayable

BF16, FP16 = torch.bfloat16, torch.float16
each_dtype = pytest.mark.parametrize("dtype", [BF16, FP16, torch.float32, torch.float64], ids=str)

ALIGNED, ODD = (300, 136, 72, 6, 3), (150, 67, 35, 5, 2)
each_alignment = pytest.mark.parametrize("sizes", [ALIGNED, ODD], ids=["aligned", "odd"])
SIZES = (
    (1, 256, 128, 16, 8),
    (1, 1, 1, 1, 1),
    (3, 264, 200, 33, 10),
    (32, 512, 192, 32, 4),
    (129, 64, 264, 1, 1),
    (257, 8, 8, 2, 5),
    (200, 136, 35, 4, 2),
    (200, 136, 36, 4, 2),
    (200, 67, 72, 4, 7),
    (777, 24, 16, 300, 6),
)


def compare(layer, results, expected, bounds=None):
    faults = []
    for name, right in expected.items():
        result, bound = results[name].contiguous(), bounds and bounds[name]
        if fault := mismatch(result, right, layer.dtype_of(name), bound):
            faults.append(f"{name}: {fault}")
    if faults:
        pytest.fail("\n".join([str(layer), *faults]), pytrace=False)


def run(layer):
    """`results`, in memory that held NaN as far as the allocator obliges."""
    progress.announce(f"experts on {layer}")
    top_k, (tokens, hidden), width = layer.index.shape[1], layer.x.shape, layer.down.shape[2]
    sizes = [tokens * top_k * n * layer.x.itemsize for n in (hidden, width, 2 * width)]
    soil(layer.x.device, *sizes, *(tensor.nbytes for tensor in layer.tensors().values()))
    return layer.results()


def check_exactly(layer):
    expected = layer.rounded_once()
    compare(layer, run(layer), expected)
    # Without gradients the first product keeps nothing, and so takes another way.
    compare(layer, {"result": layer.forward()}, {"result": expected["result"]})


def check_within_bounds(layer):
    expected, bounds = layer.exact(), error_bounds(layer)
    compare(layer, run(layer), expected, bounds)
    compare(layer, {"result": layer.forward()}, {"result": expected["result"]}, bounds)


@pytest.mark.parametrize("sizes", SIZES, ids=str)
def test_sizes(device, sizes):
    check_exactly(exact_layer(sizes, BF16, device))


@each_dtype
@each_alignment
def test_dtypes_with_biases_and_either_order_of_rows(device, sizes, dtype):
    for biases, interleaved in ((False, False), (True, False), (False, True), (True, True)):
        check_exactly(exact_layer(sizes, dtype, device, biases, interleaved=interleaved))


def test_many_experts(device):
    check_exactly(exact_layer((500, 16, 8, 1500, 3), BF16, device, biases=True))


@pytest.mark.parametrize("sizes", [(6001, 520, 264, 24, 4), (4099, 72, 40, 130, 10)], ids=str)
def test_more_tiles_than_the_gpu_holds(device, sizes):
    tokens, *others = sizes
    check_exactly(exact_layer((tokens if device == "cuda" else 40, *others), BF16, device))


@pytest.mark.parametrize("activation", [*ACTIVATIONS, "clamped_silu"])
@each_dtype
def test_random_data_with_every_activation(device, dtype, activation):
    options = {"activation": activation, "limit": 1.5 if activation == "clamped_silu" else None}
    check_within_bounds(random_layer((200, 72, 40, 3, 2), dtype, device, **options))
    check_within_bounds(random_layer((40, 19, 11, 2, 3), dtype, device, biases=True, **options))


def test_the_bounds_notice_one_missing_slot():
    layer = random_layer((200, 72, 40, 3, 2), FP16, "cpu", activation="silu")
    layer.weights[7, 1] = 0.5
    expected, bounds = layer.exact(), error_bounds(layer)
    layer.index[7, 1] = -1
    for name, result in layer.exact().items():
        assert ((result - expected[name]).abs() > bounds[name]).any(), name


@each_alignment
def test_gpt_oss(device, sizes):
    def transposed_in_memory(layer):
        return layer.map(lambda weight: weight.mT.contiguous().mT, ("gate_up", "down"))

    options = {"biases": True, "interleaved": True}
    check_exactly(transposed_in_memory(exact_layer(sizes, BF16, device, **options)))
    check_exactly(transposed_in_memory(exact_layer(sizes, BF16, device)))
    options |= {"activation": "clamped_silu", "limit": 1.5}
    check_within_bounds(transposed_in_memory(random_layer(sizes, FP16, device, **options)))


@pytest.mark.parametrize("index_dtype", [torch.int32, torch.int64], ids=str)
@each_alignment
def test_strided_routing_with_bad_indices(device, sizes, index_dtype):
    layer = exact_layer(sizes, BF16, device, biases=True)
    layer = layer.replace(index=layer.index.to(index_dtype), weights=layer.weights.float())
    check_exactly(layer)
    layer = with_bad_indices(layer)
    check_exactly(layer)
    for order in "nt":
        check_exactly(layer.map(lambda x, order=order: lay_out(x, order), ("index", "weights")))


@each_alignment
def test_skewed_routing(device, sizes):
    layer = exact_layer(sizes, BF16, device, biases=True)
    last, is_rare = len(layer.gate_up) - 1, torch.randint_like(layer.index, 50) == 0
    for index in (
        torch.zeros_like(layer.index),
        layer.index.new_tensor(last).expand_as(layer.index),
        layer.index.where(is_rare, 2),
        layer.index.where(is_rare, -1),
        torch.full_like(layer.index, last + 1),
    ):
        check_exactly(layer.replace(index=index))


@each_alignment
def test_nan_stays_with_its_expert_and_its_token(device, sizes):
    layer = exact_layer(sizes, BF16, device, biases=True)
    layer.index[layer.index == 1] = -1
    layer.index[::7] = -1
    expected = layer.rounded_once()
    for tensor in (layer.gate_up, layer.down, layer.gate_up_bias, layer.down_bias):
        tensor[1] = torch.nan
    layer.x[::7] = layer.grad[::7] = torch.nan
    compare(layer, run(layer), expected)


@pytest.mark.parametrize(
    "layout",
    [("n", "aligned", 0), ("n", "aligned", 1), ("n", "odd", 0), ("t", "aligned", 0)],
    ids=str,
)
def test_operands_cut_from_nan(device, layout):
    layer = exact_layer(ALIGNED, BF16, device, biases=True)
    for names in (("x", "grad"), ("gate_up",), ("down",), DIFFERENTIABLE):
        check_exactly(layer.map(lambda tensor: lay_out(tensor, *layout), names))


@each_alignment
def test_a_stepped_input_and_an_expanded_gradient(device, sizes):
    layer = exact_layer(sizes, BF16, device)
    x = strided(layer.x, (2 * layer.x.shape[1], 2))
    for grad in (layer.grad[:1], layer.grad[:, :1], layer.grad.new_ones(())):
        check_exactly(layer.replace(x=x, grad=grad.expand_as(x)))


@each_alignment
def test_each_gradient_alone(device, sizes):
    layer = exact_layer(sizes, BF16, device, biases=True)
    expected = layer.rounded_once()
    for name in DIFFERENTIABLE:
        leaf = getattr(layer, name).detach().requires_grad_()
        layer.replace(**{name: leaf}).forward().backward(layer.grad)
        compare(layer, {name: leaf.grad}, {name: expected[name]})


@pytest.mark.parametrize("sizes", [(3000, 264, 136, 16, 4), (1000, 67, 35, 40, 8)], ids=str)
def test_the_same_bits_every_time(device, sizes):
    tokens, repeats = (sizes[0], 20) if device == "cuda" else (50, 1)
    layer = random_layer((tokens, *sizes[1:]), BF16, device, biases=True, activation="silu")
    first, *others = (run(layer) for _ in range(1 + repeats))
    stacked = {name: torch.stack([other[name] for other in others]).flatten(0, 1) for name in first}
    compare(layer, stacked, {name: torch.cat([x] * repeats) for name, x in first.items()})


@pytest.mark.parametrize("dtype", [BF16, torch.float32], ids=str)
@pytest.mark.parametrize("sizes", [(700, 520, 264, 8, 3), (700, 67, 35, 8, 3)], ids=str)
def test_in_batch_invariant_mode_a_token_keeps_its_bits(device, sizes, dtype):
    if device == "cuda":
        layer = random_layer(sizes, dtype, device, activation="silu")
    else:  # PyTorch's own product makes no such promise.
        layer = exact_layer((140, *ODD[1:]), dtype, device)
    with torch_gemm.batch_invariant():
        whole = run(layer)
        for tokens in (1, 20, 129):
            part = layer.map(lambda x, n=tokens: x[-n:], ("x", "index", "weights", "grad"))
            expected = {name: whole[name][-tokens:] for name in ("result", "x", "weights")}
            compare(part, run(part), expected)
        shifted = layer.map(lambda x: lay_out(x, offset=1), ("gate_up", "down"))
        compare(shifted, run(shifted), whole)


@each_alignment
def test_a_graph_follows_new_routing(device, sizes):
    layer = exact_layer(sizes, BF16, device, biases=True)
    replay = replayable(layer.results, device)
    other = exact_layer(sizes, BF16, device, biases=True)
    for fresh in (with_bad_indices(other), other.map(torch.zeros_like, ["index"]), other):
        for name, tensor in layer.tensors().items():
            tensor.copy_(getattr(fresh, name))
        compare(layer, replay(), layer.rounded_once())


@pytest.mark.parametrize("dtype", [BF16, FP16], ids=str)
@each_alignment
def test_autocast_with_float32_parameters(device, sizes, dtype):
    layer = exact_layer(sizes, torch.float32, device, biases=True)
    narrow = layer.map(lambda tensor: tensor.to(dtype), (*DIFFERENTIABLE, "grad"))
    forward = torch.autocast(device, dtype)(Layer.forward)
    results = layer.replace(grad=narrow.grad).results(forward)
    assert results["result"].dtype == dtype
    assert {results[name].dtype for name in DIFFERENTIABLE} == {torch.float32}
    compare(narrow, {name: x.to(dtype) for name, x in results.items()}, narrow.rounded_once())


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore:Synchronization debug mode")
@each_dtype
@each_alignment
def test_the_host_never_waits(sizes, dtype):
    layer = exact_layer(sizes, dtype, "cuda", biases=True)
    torch.cuda.set_sync_debug_mode("error")
    try:
        results = layer.results()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    compare(layer, results, layer.rounded_once())
