"""grouped_mm among PyTorch's features, and aten's _grouped_mm under routing."""

import math
from functools import partial

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts
from torch.utils.flop_counter import FlopCounterMode

import torch_gemm
from torch_gemm import grouped_mm

from .operator_cases import assert_equal, freed, small_integers
from .test_routed_forms import assert_unchanged

DTYPES = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
CUTS = ["m", "n", "k"]
each_cut = pytest.mark.parametrize("cut", CUTS)
each_form = pytest.mark.parametrize("cut", [*CUTS, None])


def operands(cut, device, dtype=torch.float32, *, ends=(2, 2, 5), size=(6, 7, 8), grad=False):
    """(a, b, bias) and the offsets. By default one group is empty, and the last ends early."""
    (m, n, k), groups = size, len(ends)
    shapes = [
        (m, k) if cut in ("m", "k") else (groups, m, k),
        (k, n) if cut in ("n", "k") else (groups, k, n),
        (groups, m if cut == "n" else n),
    ]
    tensors = tuple(small_integers(s, dtype, device).requires_grad_(grad) for s in shapes)
    return tensors, torch.tensor(ends, dtype=torch.int32, device=device) if cut else None


def ours(a, b, bias=None, *, offs, **options):
    return grouped_mm(a, b, offs, bias=bias, **options)


def loop(a, b, bias=None, *, offs, out_dtype=None):
    """A product for each group in float64, rounded once."""
    dtype, a, b = out_dtype or a.dtype, a.double(), b.double()
    if a.dim() == 3 and b.dim() == 2:
        return loop(b.mT, a.mT, bias, offs=offs).mT.to(dtype)
    rows = [0] * len(a if offs is None else offs) if bias is None else bias.double()
    if offs is None:
        return torch.stack([x @ w + row for x, w, row in zip(a, b, rows, strict=True)]).to(dtype)
    result = a.new_zeros(*[len(offs)] * (b.dim() == 2), len(a), b.shape[-1])
    end = 0
    for group, offset in enumerate(offs.tolist()):
        start, end = end, max(end, offset)
        if b.dim() == 3:
            result[start:end] = a[start:end] @ b[group] + rows[group]
        else:
            result[group] = a[:, start:end] @ b[start:end] + rows[group]
    return result.to(dtype)


def with_gradients(function, tensors, **options):
    result = function(*tensors, **options)
    ramp = torch.arange(result.numel(), device=result.device).view(result.shape) % 3
    return result, torch.autograd.grad((result * ramp).sum(), tensors)


def assert_as_the_loop(tensors, offs, **options):
    assert_equal(*(with_gradients(f, tensors, offs=offs, **options) for f in (ours, loop)))


def column_major(matrix):
    return matrix.detach().mT.contiguous().mT.requires_grad_(matrix.requires_grad)


@each_form
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_values_and_gradients(device, cut, dtype):
    tensors, offs = operands(cut, device, dtype, grad=True)
    assert_as_the_loop(tensors, offs)
    assert_as_the_loop(tensors[:2], offs)
    with torch.inference_mode():  # Which skips the autograd layer.
        result = ours(*tensors, offs=offs)
    assert result.is_contiguous()
    assert_equal(result, loop(*tensors, offs=offs))


@each_form
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_an_fp32_result(device, cut, dtype):
    (a, b, bias), offs = operands(cut, device, dtype, grad=True)
    for addend in (bias, bias.float() + 2**-12):
        assert_as_the_loop((a, b, addend), offs, out_dtype=torch.float32)


@each_cut
def test_the_bias_is_added_before_the_rounding(device, cut):
    tensors, offs = operands(cut, device, torch.bfloat16, ends=[257], size=(2, 2, 257))
    # 257 is 256 in bfloat16, and so would be that plus 1.
    assert ours(*map(torch.ones_like, tensors), offs=offs).eq(258).all()


@each_form
def test_any_strides(device, cut):
    def stepped(tensor):
        return torch.stack([tensor + 1, tensor], dim=-1)[..., 1]

    tensors, offs = operands(cut, device, torch.bfloat16)
    for layout in (stepped, column_major, lambda tensor: tensor[:1].expand_as(tensor)):
        views = [layout(tensor) for tensor in tensors]
        assert_equal(ours(*views, offs=stepped(offs) if cut else None), loop(*views, offs=offs))


def test_a_matrix_times_its_own_transpose(device):
    (a, _, _), offs = operands("k", device, torch.bfloat16)
    assert_equal(grouped_mm(a, a.T, offs), loop(a, a.T, offs=offs))


@each_cut
@pytest.mark.parametrize(
    "ends",
    [(0, 0, 0), (0, 5, 5, 5, 6), (4, 1, 5), (-3, 2, -1), (2, 99, 3), (-(2**31), 2**31 - 1)],
    ids=str,
)
def test_empty_groups_and_bad_offsets(device, cut, ends):
    assert_as_the_loop(*operands(cut, device, torch.bfloat16, ends=ends, grad=True))


@each_cut
def test_more_groups_than_pytorch_takes(device, cut):
    tensors, offs = operands(cut, device, ends=[g // 200 for g in range(1100)])
    assert_equal(ours(*tensors, offs=offs), loop(*tensors, offs=offs))


@each_cut
def test_no_groups(device, cut):
    tensors, offs = operands(cut, device, ends=(), grad=True)
    result, gradients = with_gradients(ours, tensors, offs=offs)
    assert_equal(result, result.new_zeros((0, 6, 7) if cut == "k" else (6, 7)))
    assert_equal(gradients, tuple(map(torch.zeros_like, tensors)))


@each_form
@pytest.mark.parametrize("size", [(0, 7, 8), (6, 0, 8), (6, 7, 0)], ids=str)
def test_a_size_of_zero(device, cut, size):
    assert_as_the_loop(*operands(cut, device, torch.bfloat16, size=size, grad=True))


def test_nan_stays_in_its_group(device):
    tensors, offs = operands("m", device, torch.bfloat16, ends=(2, 3, 5), grad=True)
    grad = small_integers((6, 7), torch.bfloat16, device)
    with torch.no_grad():
        tensors[0][[2, 5]] = grad[[2, 5]] = math.nan  # The second group, and past the last.
    results = [function(*tensors, offs=offs) for function in (ours, loop)]
    actual, expected = ([r, *torch.autograd.grad(r, tensors, grad)] for r in results)
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)
    assert [t.isnan().flatten(1).any(1).nonzero().item() for t in actual] == [2, 2, 1, 1]


@each_form
@pytest.mark.parametrize("layout", [torch.clone, column_major])
def test_against_finite_differences(device, cut, layout):
    tensors, offs = operands(cut, device, torch.float64, grad=True)
    function, tensors = partial(ours, offs=offs), [layout(tensor) for tensor in tensors]
    assert gradcheck(function, tensors, check_forward_ad=True, fast_mode=True)
    assert gradgradcheck(function, tensors, check_fwd_over_rev=True, fast_mode=True)


@each_cut
@pytest.mark.parametrize("index", range(3), ids=["a", "b", "bias"])
def test_one_input_at_a_time(device, cut, index):
    tensors, offs = operands(cut, device, torch.float64)
    tensors[index].requires_grad_()
    assert gradcheck(partial(ours, offs=offs), tensors, check_forward_ad=True, fast_mode=True)


@each_form
def test_gradients_have_their_inputs_order(device, cut):
    (a, b, _), offs = operands(cut, device, grad=True)
    for tensors in [(a, column_major(b)), (column_major(a), b)]:
        _, gradients = with_gradients(ours, tensors, offs=offs)
        assert [gradient.stride() for gradient in gradients] == [t.stride() for t in tensors]


def test_changed_offsets_are_noticed(device):
    tensors, offs = operands("m", device, grad=True)
    loss = ours(*tensors, offs=offs).sum()
    offs.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@each_form
def test_autocast(device, cut):
    tensors, offs = operands(cut, device, grad=True)
    function = torch.autocast(device, torch.bfloat16)(ours)
    expected = with_gradients(loop, tensors, offs=offs, out_dtype=torch.bfloat16)
    assert_equal(with_gradients(function, tensors, offs=offs), expected)


@pytest.mark.filterwarnings("ignore:There is a performance drop")
def test_vmap_makes_a_call_for_each_entry(device):
    (a, b, bias), offs = operands("m", device)
    function, entries = partial(ours, b=b, bias=bias, offs=offs), torch.stack([a, a + 1])
    assert_equal(torch.vmap(function)(entries), torch.stack([function(x) for x in entries]))


@each_form
def test_flops(cut):
    tensors, offs = operands(cut, "cpu", grad=True)
    with FlopCounterMode(display=False) as counter:
        with_gradients(ours, tensors[:2], offs=offs)
    assert counter.get_total_flops() == 3 * 2 * 6 * 7 * 8 * (1 if cut else 3)


def test_selective_checkpointing_saves_it(device):
    def flops(operators):
        contexts = partial(create_selective_checkpoint_contexts, operators)
        loss = checkpoint(
            lambda: ours(*tensors, offs=offs).square().sum(),
            use_reentrant=False,
            context_fn=contexts,
        )
        with FlopCounterMode(display=False) as counter:
            torch.autograd.grad(loss, tensors[:2])
        return counter.get_total_flops()

    tensors, offs = operands("m", device, grad=True)
    assert flops([]) - flops(torch_gemm.product_operators()) == 2 * 6 * 7 * 8


# Compiled


@each_form
def test_one_graph_serves_every_size(device, cut):
    torch.compiler.reset()
    compiled = torch.compile(ours, backend="aot_eager", fullgraph=True, dynamic=True)
    with torch._dynamo.config.patch(error_on_recompile=True):
        for ends, size in [((2, 2, 5), (6, 7, 8)), ((1, 3, 4, 9), (16, 9, 16))]:
            tensors, offs = operands(cut, device, ends=ends, size=size, grad=True)
            assert_equal(*(with_gradients(f, tensors, offs=offs) for f in (compiled, loop)))


def test_opcheck(device):
    (a, b, bias), offs = operands("n", device, torch.bfloat16, grad=True)
    options = {"bias": bias.detach(), "out_dtype": torch.float32}
    report = torch.library.opcheck(torch.ops.mygemm.grouped_mm.default, (a, b, offs), options)
    assert set(report.values()) == {"SUCCESS"}


def test_compiled_autograd(device):
    torch.compiler.reset()
    compiler = partial(torch.compile, backend="aot_eager", fullgraph=True)
    for cut, ends in [("m", (2, 2, 5)), ("m", (1, 4, 6)), ("n", (1, 4, 6))]:
        tensors, offs = operands(cut, device, ends=ends, grad=True)
        expected = with_gradients(loop, tensors, offs=offs)
        with torch._dynamo.compiled_autograd._enable(compiler):
            assert_equal(with_gradients(ours, tensors, offs=offs), expected)


@pytest.mark.gpu
@each_cut
def test_a_cuda_graph_follows_the_offsets(cut):
    tensors, offs = operands(cut, "cuda", torch.bfloat16)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = ours(*tensors, offs=offs)
    for ends in [(1, 4, 6), (0, 3, 3)]:
        offs.copy_(torch.tensor(ends))
        graph.replay()
        assert_equal(result, loop(*tensors, offs=offs))


# Errors

MISTAKES = {
    "must each be 2-D or 3-D": lambda a, b, bias, offs: (a[0], b, bias, offs),
    "as many columns as b has rows": lambda a, b, bias, offs: (a.T, b, bias, offs),
    "offs is needed": lambda a, b, bias, offs: (a, b, bias, None),
    "offs must be None": lambda a, b, bias, offs: (b.mT, b, bias, offs),
    "the same batch size": lambda a, b, bias, offs: (b.mT[:2], b, bias, None),
    "offs must be torch.int32, not torch.int64": lambda a, b, bias, offs: (a, b, bias, offs.long()),
    "offs must be 1-D": lambda a, b, bias, offs: (a, b, bias, offs[0]),
    "each of the 3 groups, but has 2": lambda a, b, bias, offs: (a, b, None, offs[:2]),
    "each of the 2 groups, but has 3": lambda a, b, bias, offs: (b.mT[:2], a.T, None, offs),
    r"bias must have shape \[3, 7\], not \[7\]": lambda a, b, bias, offs: (a, b, bias[0], offs),
    r"bias must have shape \[3, 7\], not \[3, 6\]": lambda a, b, bias, offs: (
        b.mT,
        a.T,
        bias[:, :6],
        offs,
    ),
    r"bias must have shape \[3, 7\], not \[2": lambda a, b, bias, offs: (b.mT, b, bias[:2], None),
    "bias must have the dtype": lambda a, b, bias, offs: (a, b, bias.half(), offs),
    "but a is torch.bfloat16 and b": lambda a, b, bias, offs: (a.bfloat16(), b, bias, offs),
    "but a is torch.int32": lambda a, b, bias, offs: (a.int(), b.int(), None, offs),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_errors(device, message):
    for where in (device, "meta"):
        tensors, offs = operands("m", where)
        *tensors, offs = MISTAKES[message](*tensors, offs)
        with pytest.raises(RuntimeError, match=f"mygemm::grouped_mm: .*{message}"):
            ours(*tensors, offs=offs, out_dtype=torch.float32)


def test_offsets_that_cannot_be_read(device):
    (a, b, _), offs = operands("m", device)
    with pytest.raises(RuntimeError, match="offs is on meta"):
        grouped_mm(a, b, offs.to("meta"))
    with pytest.raises(RuntimeError, match=r"offs has shape \[3\], but its storage has been freed"):
        grouped_mm(a, b, freed(offs))


def test_explain(device):
    (a, b, _), offs = operands("m", device, torch.bfloat16, size=(64, 32, 16))
    explanation = torch_gemm.explain(a, b, offs=offs)
    assert bool(explanation.candidates) == (device == "cuda")
    for candidate in explanation.candidates:
        assert_equal(grouped_mm(a, b, offs, kernel=candidate.name), loop(a, b, offs=offs))
    with pytest.raises(RuntimeError, match="each of the 3 groups"):
        torch_gemm.explain(a, b, offs=offs[1:])
    with pytest.raises(ValueError, match="offs goes with no"):
        torch_gemm.explain(a, b, offs=offs, symmetric=True)


# Routing


def aten_operands(cut, device, dtype=torch.bfloat16, *, n=24):
    """Within aten's rules on strides, for any n, and with nothing past the last group."""
    size = (32, 32 if cut == "n" else n, 32)
    (a, b, _), offs = operands(cut, device, dtype, ends=(8, 16, 32), size=size)
    return a, column_major(b), offs


def fates():
    report = torch_gemm.routing_report(reset=True)
    records = [r for r in (*report.routed, *report.declined) if r.operator == "_grouped_mm"]
    return [(r.batch, r.m, r.n, r.k, r.reason) for r in records]


@each_form
@pytest.mark.parametrize("dtype", DTYPES[:3], ids=str)
@pytest.mark.parametrize("n", [24, 21], ids=["dense", "padded"])
def test_routing_keeps_atens_values_and_strides(routed, cut, dtype, n):
    assert_unchanged(
        lambda: torch._grouped_mm(*aten_operands(cut, routed, dtype, n=n)), is_routed=True
    )


def test_routing_reaches_the_gradients_and_zeroes_the_rest(routed):
    a, b, offs = aten_operands("m", routed)
    tensors, offs = (a.requires_grad_(), b.requires_grad_()), offs - 5
    with torch_gemm.enabled(force=True):
        actual = with_gradients(torch._grouped_mm, tensors, offs=offs)
    assert sorted(fates()) == [(3, 24, 32, 32, None), (3, 32, 24, 32, None), (3, 32, 32, 24, None)]
    assert_equal(actual, with_gradients(loop, tensors, offs=offs))


def test_routing_under_inductor(routed):
    def function(a, b, offs):
        return torch._grouped_mm(a, b, offs)

    arguments = aten_operands("m", routed, n=21)
    with torch_gemm.enabled(force=True):
        result = torch.compile(function, fullgraph=True)(*arguments)
    assert fates() == [(3, 32, 21, 32, None)]
    assert_equal(result, loop(*arguments[:2], offs=arguments[2]))


REFUSED_BY_ATEN = {
    "float64": lambda a, b, offs: (a.double(), b.double(), offs),
    "two dtypes": lambda a, b, offs: (a, b.half(), offs),
    "bias": lambda a, b, offs: (a, b, offs, b[:, 0]),
    "out_dtype": lambda a, b, offs: (a, b, offs, None, torch.float32),
    "unaligned rows": lambda a, b, offs: (a[:, :31].contiguous(), b[:, :31], offs),
    "no stride of 1": lambda a, b, offs: (a[:, ::2], b[:, :16], offs),
    "another K": lambda a, b, offs: (a[:, :16], b, offs),
    "no offsets": lambda a, b, offs: (a, b),
    "too few offsets": lambda a, b, offs: (a, b, offs[1:]),
    "int64 offsets": lambda a, b, offs: (a, b, offs.long()),
}


@pytest.mark.parametrize("mistake", REFUSED_BY_ATEN)
def test_routing_keeps_atens_errors(routed, mistake):
    arguments = REFUSED_BY_ATEN[mistake](*aten_operands("m", routed))
    with pytest.raises(RuntimeError) as expected:
        torch._grouped_mm(*arguments)
    with torch_gemm.enabled(force=True), pytest.raises(RuntimeError) as actual:
        torch._grouped_mm(*arguments)
    assert str(actual.value) == str(expected.value)


def test_explain_knows_what_routing_does(routed):
    a, b, offs = aten_operands("m", routed)
    with torch_gemm.enabled():
        torch._grouped_mm(a, b, offs)
        assert fates() == [(3, 32, 24, 32, torch_gemm.explain(a, b, offs=offs).declined_for)]
        assert "refuses" in torch_gemm.explain(a[:, ::2], b[:, :16], offs=offs).declined_for
