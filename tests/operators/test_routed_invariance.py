"""Batch invariance of the functions that choose a product, and the warning of an idle block."""

import warnings
from contextlib import contextmanager, nullcontext
from functools import partial

import pytest
import torch
from torch.nn.functional import linear

import torch_gemm

from .operator_cases import arguments, assert_equal, small_integers


@contextmanager
def invariant():
    with torch_gemm.enabled(), torch_gemm.batch_invariant():
        yield


MODES = {"grad": nullcontext, "no_grad": torch.no_grad, "inference": torch.inference_mode}
INPUTS = {
    "last_token": lambda h: h[:, -1:],
    "transposed": lambda h: h.transpose(0, 1),
    "four_dims": lambda h: h[:, None, ::2],
    "contiguous": lambda h: h,
    "vector": lambda h: h[0, 0],
}
BIASES = {
    "vector": lambda x: x.new_ones(3),
    "stepped": lambda x: x.new_ones(6)[::2],
    "scalar": lambda x: x.new_ones(()),
    "for_each_entry": lambda x: x.new_ones(*x.shape[:-1][:1], *[1] * (x.dim() - 2), 3),
}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("autocast", [False, True])
def test_linear_adds_its_bias_before_rounding(routed, mode, autocast):
    """256 + 1 rounds to 256 in bfloat16, and so does 256 + 1 once more."""
    dtype = torch.float32 if autocast else torch.bfloat16
    weight = torch.ones(3, 2, dtype=dtype, device=routed, requires_grad=True)
    with invariant(), MODES[mode](), torch.autocast(routed, torch.bfloat16, autocast):
        for batch in (1, 2):
            h = weight.new_tensor([256, 1]).repeat(batch, 3, 1)
            for x in (view(h) for view in INPUTS.values()):
                expected = x.new_full((*x.shape[:-1], 3), 258, dtype=torch.bfloat16)
                for bias in BIASES.values():
                    result = linear(x, weight, bias(x))
                    assert_equal(result, expected)
                    assert result.is_contiguous()


def test_linear_into_out(routed):
    x = torch.tensor([256, 1], dtype=torch.bfloat16, device=routed).repeat(2, 3, 1)
    out = x.new_empty(0)
    with invariant():
        assert linear(x, x.new_ones(4, 2), x.new_ones(4), out=out) is out
    assert_equal(out, x.new_full((2, 3, 4), 258))


def test_without_the_mode_linear_is_left_alone(routed):
    x = torch.tensor([256, 1], dtype=torch.bfloat16, device=routed).repeat(2, 3, 1)[:, -1:]
    expected = linear(x, x.new_ones(4, 2), x.new_ones(4))
    with torch_gemm.enabled(force=True):
        assert_equal(linear(x, x.new_ones(4, 2), x.new_ones(4)), expected)


def into_out(function):
    return lambda x, w: function(x, w, out=x.new_empty(0))


def einsum(equation, *, weight_first=False):
    return lambda x, w: torch.einsum(equation, *((w, x) if weight_first else (x, w)))


K = 4096  # So deep a product is split, but only if N is small.
OUR_PRODUCTS = ("mygemm::mm", "mygemm::bmm")
# The function, then the shapes of one entry of x and of the weight. The batch leads each result.
CASES = {
    "linear": (lambda x, w: linear(x[:, 1:], w, w[:, 0]), (3, K), (8, K)),
    "mv": (torch.mv, (K,), (K,)),
    "addmv": (lambda x, w: torch.addmv(x[:, 0], x, w, beta=2), (K,), (K,)),
    "addmv_": (lambda x, w: x[:, 0].clone().addmv_(x, w), (K,), (K,)),
    "batch @ vector": (lambda x, w: x[:, 1:] @ w, (3, K), (K,)),
    "batch @ matrix": (lambda x, w: x[:, 1:] @ w, (3, K), (K, 8)),
    "vector @ batch": (lambda x, w: w @ x.mT, (2, K), (K,)),
    "matrix @ batch": (lambda x, w: w @ x, (K, 2), (8, K)),
    "one entry @ batch": (lambda x, w: w @ x, (K, 2), (1, 8, K)),
    "our matmul": (lambda x, w: torch_gemm.matmul(w, x), (K, 2), (8, K)),
    "our matmul, broadcast": (lambda x, w: torch_gemm.matmul(w, x), (1, K, 2), (2, 8, K)),
    "tensordot": (lambda x, w: torch.tensordot(x, w, 1), (K,), (K,)),
    "tensordot, strided": (lambda x, w: torch.tensordot(x, w, ([-1, 1], [0, 1])), (2, K), (K, 2)),
    "inner": (torch.inner, (K,), (K,)),
    "einsum": (einsum("btk,nk->btn"), (2, K), (8, K)),
    "einsum, vector": (einsum("btk,k->bt"), (2, K), (K,)),
    "einsum, vector first": (einsum("k, ...k", weight_first=True), (2, K), (K,)),
    "einsum, weight first": (einsum("nk,bk->bn", weight_first=True), (K,), (8, K)),
    "einsum, channels": (einsum("nk,bkt->bnt", weight_first=True), (K, 2), (8, K)),
    "einsum, heads": (einsum("hnk,bhk->bhn", weight_first=True), (2, K), (2, 8, K)),
    "einsum, broadcast": (einsum("bk,bnk->bn"), (K,), (1, 8, K)),
}
OUT_CASES = {
    "vector @ batch, out": (
        into_out(lambda x, w, out: torch.matmul(w, x.mT, out=out)),
        (2, K),
        (K,),
    ),
    "tensordot, out": (into_out(partial(torch.tensordot, dims=1)), (K,), (K,)),
}


@pytest.mark.parametrize(
    ("case", "learns"),
    [*((case, False) for case in CASES | OUT_CASES), *((case, True) for case in CASES)],
)
def test_every_batch_size_makes_the_same_product(routed, switch, case, learns):
    """The order of a sum follows from the precision, N and K."""
    switch("fp32_precision", "tf32")
    function, entry_shape, weight_shape = (CASES | OUT_CASES)[case]
    x = torch.randn(300, *entry_shape, device=routed)
    weight = torch.randn(weight_shape, device=routed, requires_grad=learns)
    results, products = [], []
    for batch in (1, 2, 300):
        with invariant(), torch.autograd.profiler.profile(record_shapes=True) as profile:
            results.append(function(x[:batch], weight).detach())
        report = torch_gemm.routing_report(reset=True)
        ours = [event for event in profile.function_events if event.name in OUR_PRODUCTS]
        products.append(
            [(record.k, record.n) for record in report.routed]
            + [tuple(event.input_shapes[1][-2:]) for event in ours]
        )
    assert len(products[0]) == 1 and products[0] == products[1] == products[2]
    if routed == "cuda":
        assert_equal(results[0], results[2][:1])
        assert_equal(results[1], results[2][:2])


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("batch", [1, 3])
def test_values_and_gradients_stay_the_same(routed, case, batch):
    function, entry_shape, weight_shape = CASES[case]
    inputs = [
        small_integers(shape, torch.float32, routed).requires_grad_()
        for shape in [(batch, *entry_shape), weight_shape]
    ]

    def evaluate():
        result = function(*inputs)
        grad = (torch.arange(result.numel()) % 3 - 1).view(result.shape).to(result)
        return result, torch.autograd.grad(result, inputs, grad)

    expected = evaluate()
    with invariant():
        actual = evaluate()
    assert_equal(actual, expected)
    assert actual[0].is_contiguous()


FAULTS = {
    "linear, depth": lambda x: linear(x[:, 1:], x[0, :, 1:], x[0, :, 0]),
    "linear, bias": lambda x: linear(x[:, 1:], x[0], x[0, 0]),
    "linear, weight": lambda x: linear(x[:, 1:], x[0].double(), x[0, :, 0]),
    "matmul, depth": lambda x: x[0] @ x,
    "matmul, batch": lambda x: x.mT @ x.repeat(2, 1, 1),
    "matmul, out": lambda x: torch.matmul(x, x[0, 0], out=x.new_empty(0, dtype=torch.int32)),
    "tensordot, sizes": lambda x: torch.tensordot(x[0, 0], x[0, :, 0], 1),
    "tensordot, dims": lambda x: torch.tensordot(x[0, 0], x[0, 0], ([1], [0])),
    "einsum, rank": lambda x: torch.einsum("nk,bk->bn", x[0], x),
    "einsum, label": lambda x: torch.einsum("nk,bk->bq", x[0], x[0]),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_errors_stay_atens(routed, fault):
    x = torch.ones(2, 3, 4, device=routed)
    with pytest.raises((RuntimeError, IndexError)) as expected:
        FAULTS[fault](x)
    with pytest.raises(expected.type) as actual, invariant():
        FAULTS[fault](x)
    assert str(actual.value).splitlines()[0] == str(expected.value).splitlines()[0]


def test_a_layer_compiles_in_the_mode(routed):
    layer = torch.nn.Linear(4, 5, device=routed)
    compiled = torch.compile(
        lambda x: layer(x[:, 1:]), backend="aot_eager", fullgraph=True, dynamic=True
    )
    with invariant():
        for batch in (2, 7):
            x = torch.randn(batch, 3, 4, device=routed)
            assert_equal(compiled(x), layer(x[:, 1:]))


@pytest.fixture
def caught(monkeypatch):
    """The warnings of a process that has not been warned of an idle block yet."""
    monkeypatch.setattr(torch_gemm._settings, "_has_warned_of_idle_block", False)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("ignore")
        warnings.filterwarnings("always", "No product")
        yield caught


def test_a_block_without_a_product_of_ours_warns_once(device, caught):
    a, b = arguments("mm", device)
    for _ in range(2):
        with torch_gemm.batch_invariant():
            a @ b
    (warning,) = caught
    assert "torch_gemm.enable()" in str(warning.message) and warning.filename == __file__


def test_other_blocks_are_silent(routed, caught):
    a, b = arguments("mm", routed)
    with torch_gemm.batch_invariant():
        torch_gemm.mm(a, b)
    with torch_gemm.batch_invariant(), torch_gemm.enabled():
        a @ b
    with torch_gemm.batch_invariant(False):
        a @ b
    with pytest.raises(KeyError), torch_gemm.batch_invariant():
        raise KeyError
    assert caught == []
