"""experts against a loop in float64, and among PyTorch's features."""

from functools import partial

import pytest
import torch
from torch.autograd import forward_ad, gradcheck
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts
from torch.utils.flop_counter import FlopCounterMode

import torch_gemm
from torch_gemm._experts import experts

from .operator_cases import assert_equal, freed, small_integers
from .test_linear import ACTIVATIONS

GPT_OSS = {"activation": "clamped_silu", "interleaved": True, "limit": 0.75, "alpha": 1.5}
GATES = {name: {"activation": name} for name in ACTIVATIONS if name} | {"gpt_oss": GPT_OSS}
LEARNED = ["x", "gate_up", "down", "weights", "gate_up_bias", "down_bias"]
each_gate = pytest.mark.parametrize("gate", GATES.values(), ids=GATES)


def layer(device, dtype=torch.float32, *, t=9, h=16, i=8, e=4, top_k=2, bias=True, train=LEARNED):
    """The tensors by name. A token may choose an expert twice, or one that is out of range."""
    tensors = {
        "x": torch.randn(t, h),
        "gate_up": torch.randn(e, 2 * i, h) / max(h, 1) ** 0.5,
        "down": torch.randn(e, h, i) / max(i, 1) ** 0.5,
        "weights": torch.rand(t, top_k),
    }
    if bias:
        tensors |= {"gate_up_bias": torch.randn(e, 2 * i) / 2, "down_bias": torch.randn(e, h) / 2}
    tensors = {n: v.to(device, dtype).requires_grad_(n in train) for n, v in tensors.items()}
    return tensors | {"index": torch.randint(-1, e + 1, (t, top_k)).to(device)}


def looped(x, gate_up, down, index, weights, gate_up_bias=None, down_bias=None, **gate):
    result = torch.zeros_like(x)
    for e in range(len(down)):
        tokens, ks = torch.where(index == e)
        factors = x[tokens] @ gate_up[e].T + (0 if gate_up_bias is None else gate_up_bias[e])
        rows = gated(factors, **gate) @ down[e].T + (0 if down_bias is None else down_bias[e])
        result = result.index_add(0, tokens, rows * weights[tokens, ks, None])
    return result


def gated(factors, activation="silu", interleaved=False, limit=None, alpha=1.702):
    g, u = (factors[:, ::2], factors[:, 1::2]) if interleaved else factors.tensor_split(2, 1)
    if activation != "clamped_silu":
        return ACTIVATIONS[activation](g) * u
    # On the limit itself, clamp's derivative depends on the release of PyTorch. Ours is 1.
    g, u = g.where(g <= limit, limit), u.where(u.abs() <= limit, limit * u.sign())
    return (u + 1) * g * torch.sigmoid(alpha * g)


def outcome(function, tensors, **gate):
    """The result, and the gradients by name."""
    result = function(**tensors, **gate)
    learned = {name: tensor for name, tensor in tensors.items() if tensor.requires_grad}
    grad = (torch.arange(result.numel()) * 7 % 5 - 2).view(result.shape).to(result)
    if result.requires_grad:
        gradients = torch.autograd.grad(result, [*learned.values()], grad, materialize_grads=True)
    else:
        gradients = map(torch.zeros_like, learned.values())
    return {"result": result.detach(), **dict(zip(learned, gradients, strict=True))}


def in_float64(tensors, **gate):
    wide = {
        name: t.detach().to("cpu", torch.float64).requires_grad_(t.requires_grad)
        for name, t in tensors.items()
    }
    return outcome(looped, wide, **gate)


def assert_follows_the_loop(tensors, **gate):
    """Each element is within a few roundings of the largest, since intermediates are rounded."""
    actual = outcome(experts, tensors, **gate)
    eps = torch.finfo(tensors["x"].dtype).eps
    for name, expected in in_float64(tensors, **gate).items():
        assert actual[name].dtype == tensors.get(name, tensors["x"]).dtype
        largest = expected.abs().max().item() if expected.numel() else 0
        atol = largest * max(eps * (2 if eps > 1e-4 else 16), torch.finfo(actual[name].dtype).eps)
        torch.testing.assert_close(
            {name: actual[name].cpu().double()}, {name: expected}, rtol=0, atol=atol
        )
    return actual


@each_gate
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_values_and_gradients(device, gate, dtype):
    if "limit" in gate and dtype.itemsize == 2:
        # A factor that is rounded onto the limit would take the other side's derivative.
        gate = gate | {"limit": 100}
    for sizes in ({"bias": False}, {"t": 70, "h": 13, "i": 5, "e": 3, "top_k": 3}):
        assert_follows_the_loop(layer(device, dtype, **sizes), **gate)


@pytest.mark.parametrize("interleaved", [False, True])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32], ids=str)
def test_small_integers_are_exact(device, dtype, interleaved):
    tensors = layer(device, dtype, t=150, h=8, i=8, e=5, top_k=3)
    for name in LEARNED:
        values = small_integers(tensors[name].shape, dtype, device).sign()
        tensors[name] = values.requires_grad_()
    gate = {"activation": "relu", "interleaved": interleaved}
    actual, expected = outcome(experts, tensors, **gate), in_float64(tensors, **gate)
    assert_equal(actual, {name: value.to(device, dtype) for name, value in expected.items()})
    with torch.no_grad():
        assert_equal(experts(**tensors, **gate), actual["result"])


@pytest.mark.parametrize("interleaved", [False, True])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_exact_factors_on_the_limit_and_either_side(device, dtype, interleaved):
    tensors = layer(device, dtype, t=70, i=16)
    for name, scale in {"x": 1, "gate_up": 8, "gate_up_bias": 8}.items():
        values = small_integers(tensors[name].shape, dtype, device) / scale
        tensors[name] = values.requires_grad_()
    assert_follows_the_loop(tensors, **GPT_OSS | {"interleaved": interleaved})


@pytest.mark.parametrize(("t", "e", "top_k"), [(1, 128, 8), (300, 5, 3), (5000, 1100, 4)])
def test_slots_are_sorted_stably(device, t, e, top_k):
    tensors = layer(device, torch.bfloat16, t=t, h=8, e=e, top_k=top_k, train=[])
    _, _, *actual = torch.ops.mygemm._experts_forward(**tensors)
    keys = tensors["index"].flatten().cpu() % (e + 1)
    slots = keys.argsort(stable=True)
    offsets = keys.bincount(minlength=e)[:e].cumsum(0)
    places = slots.argsort().where(keys < e, -1).view(t, top_k)
    expected = offsets, slots, slots // top_k, places
    assert_equal(actual, [tensor.to(device, torch.int32) for tensor in expected])


@each_gate
def test_against_finite_differences(gate):
    tensors = layer("cpu", torch.float64, t=4, h=3, i=2, e=2)

    def function(*learned):
        return experts(**tensors | dict(zip(LEARNED, learned, strict=True)), **gate)

    assert gradcheck(function, [tensors[name] for name in LEARNED])


@pytest.mark.parametrize("size", ["t", "h", "i", "e", "top_k"])
@pytest.mark.parametrize("value", [0, 1])
def test_sizes_of_zero_and_one(device, size, value):
    assert_follows_the_loop(layer(device, torch.bfloat16, **{size: value}))


def test_an_expert_that_nobody_chose_is_not_read_and_has_no_gradient(device):
    tensors = layer(device, torch.bfloat16, e=5)
    tensors["index"] = torch.tensor([3, 1], device=device).expand(9, 2)
    before = assert_follows_the_loop(tensors)
    for name in ("gate_up", "down", "gate_up_bias", "down_bias"):
        assert not before[name][::2].any()
        tensors[name].detach()[::2] = torch.nan
    assert_equal(outcome(experts, tensors), before)


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64], ids=str)
@pytest.mark.parametrize("tokens", [slice(2, 5), slice(None)], ids=["some", "all"])
def test_an_index_out_of_range_adds_nothing(device, dtype, tokens):
    tensors = layer(device, torch.bfloat16, top_k=5)
    index = tensors["index"] = tensors["index"].to(dtype)
    limits = torch.iinfo(dtype)
    wraps_to_one = 2**32 + 1 if dtype == torch.int64 else 2**16 + 1
    index[tokens] = torch.tensor([-1, 4, limits.min, limits.max, wraps_to_one]).to(index)
    before = assert_follows_the_loop(tensors)
    outside = (index < 0) | (index >= 4)
    assert not before["result"][tokens].any() and not before["weights"][outside].any()
    tensors["weights"].detach()[outside] = torch.nan
    tensors["x"].detach()[tokens] = torch.nan
    assert_equal(outcome(experts, tensors), before)


def test_an_expert_chosen_twice_counts_twice(device):
    tensors = layer(device, top_k=1)
    twice = {name: tensors[name].detach().repeat(1, 2) for name in ("index", "weights")}
    torch.testing.assert_close(experts(**tensors | twice), 2 * experts(**tensors))
    assert_follows_the_loop(tensors | twice)


def test_a_token_s_sum_is_rounded_once(device):
    x, gate_up, down = (torch.ones(s, device=device).bfloat16() for s in [1, (1, 2, 1), (1, 1, 1)])
    weights = torch.tensor([[256.0, 1, 1]], device=device)
    result = experts(x[None], gate_up, down, weights.long() * 0, weights, activation="relu")
    assert result.item() == 258


@pytest.mark.parametrize("weights", [torch.float16, torch.float32, torch.float64], ids=str)
def test_the_routers_weights_have_a_dtype_of_their_own(device, weights):
    tensors = layer(device, torch.bfloat16)
    tensors["weights"] = torch.rand(9, 2, device=device, dtype=weights, requires_grad=True)
    assert_follows_the_loop(tensors)


def transposed(tensor):
    return tensor.mT.contiguous().mT


def spread(tensor):
    return torch.stack([tensor, tensor], -1)[..., 1]


def laid_out(tensors, lay_out):
    return {n: lay_out(t.detach()).requires_grad_(t.requires_grad) for n, t in tensors.items()}


@pytest.mark.parametrize("lay_out", [torch.clone, transposed, spread])
def test_any_strides_and_a_gradient_lies_like_its_weight(device, lay_out):
    tensors = laid_out(layer(device, torch.bfloat16, h=24), lay_out)
    actual = assert_follows_the_loop(tensors)
    assert actual["result"].is_contiguous()
    for name in ("gate_up", "down"):
        assert actual[name].stride() == torch.empty_like(tensors[name]).stride()


@pytest.mark.parametrize("name", LEARNED)
def test_each_input_alone_has_the_same_gradient(device, name):
    tensors = layer(device, torch.bfloat16)
    alone = {n: t if n == name else t.detach() for n, t in tensors.items()}
    assert_equal(*(outcome(experts, given, **GPT_OSS)[name] for given in (alone, tensors)))


# In units of 2 * S * H * I operations, of which the forward pass has three.
BACKWARD_COSTS = {"x": 3, "gate_up": 3, "down": 1, "weights": 1, "x gate_up down weights": 6}


@pytest.mark.parametrize("names", BACKWARD_COSTS)
def test_frozen_inputs_cost_no_product(names):
    tensors = layer("cpu", bias=False, train=names.split())
    with torch.profiler.profile(record_shapes=True) as profile:
        outcome(experts, tensors)
    products = [e.input_shapes for e in profile.events() if e.name == "mygemm::grouped_mm"]
    with FlopCounterMode(display=False) as counter:
        outcome(experts, tensors)
    expected = (3 + BACKWARD_COSTS[names]) * 2 * 18 * 16 * 8
    assert sum(2 * a[0] * a[1] * b[-1] for a, b, *_ in products) == expected
    assert counter.get_total_flops() == expected


def test_flops_without_a_gradient():
    with FlopCounterMode(display=False) as counter:
        experts(**layer("cpu", train=[]))
    assert counter.get_total_flops() == 3 * 2 * 18 * 16 * 8


SAVED_INPUTS = {
    "x": {"gate_up", "down", "weights"},
    "gate_up": {"x", "down", "weights"},
    "down": {"weights"},
    "weights": {"down", "weights", "index", "down_bias"},
}


@pytest.mark.parametrize("name", SAVED_INPUTS)
def test_only_inputs_factors_and_the_order_are_saved(device, name):
    tensors = layer(device, torch.bfloat16, i=24, train=[name])
    names = {tensor.data_ptr(): n for n, tensor in tensors.items()}
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(saved.append, lambda _: None):
        experts(**tensors)
    assert {names[t.data_ptr()] for t in saved if t.data_ptr() in names} == SAVED_INPUTS[name]
    others = [(t.dtype, *t.shape) for t in saved if t.data_ptr() not in names]
    order = [(torch.int32, *shape) for shape in [(4,), (18,), (18,), (9, 2)]]
    assert others == [(torch.bfloat16, 18, 48), *order]


def test_a_write_to_an_input_and_a_second_pass_are_noticed():
    tensors = layer("cpu")
    loss = experts(**tensors).mul_(2).sum()
    loss.backward()
    with pytest.raises(RuntimeError, match="a second time"):
        loss.backward()
    loss = experts(**tensors).sum()
    tensors["down"].detach().zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize("name", LEARNED)
def test_other_derivatives_raise(name):
    tensors = layer("cpu", train=[name])
    (gradient,) = torch.autograd.grad(experts(**tensors).sum(), tensors[name], create_graph=True)
    with pytest.raises(RuntimeError, match="derivative for mygemm::_experts_backward is not impl"):
        torch.autograd.grad(gradient.sum(), tensors[name])
    with torch.no_grad(), forward_ad.dual_level():
        dual = forward_ad.make_dual(tensors[name], torch.ones_like(tensors[name]))
        with pytest.raises(NotImplementedError, match="experts has no forward-mode derivative"):
            experts(**tensors | {name: dual})


def test_under_torch_func():
    tensors = layer("cpu")
    gradient = torch.func.grad(lambda x: experts(**tensors | {"x": x}).sum())(tensors["x"])
    assert_equal(gradient, *torch.autograd.grad(experts(**tensors).sum(), tensors["x"]))


def test_autocast_leaves_the_routers_weights_alone(device):
    tensors = layer(device)

    def cast_by_hand(index, weights, **others):
        return experts(index=index, weights=weights, **{n: t.bfloat16() for n, t in others.items()})

    actual = outcome(torch.autocast(device, torch.bfloat16)(experts), tensors)
    assert_equal(actual, outcome(cast_by_hand, tensors))


def test_autocast_does_not_reach_into_the_backward_pass(device):
    tensors = layer(device)
    with torch.autocast(device, torch.bfloat16):
        actual = outcome(torch.autocast(device, enabled=False)(experts), tensors)
    assert_equal(actual, outcome(experts, tensors))


def test_inference_mode(device):
    tensors = layer(device)
    with torch.inference_mode():
        result = experts(**tensors)
    torch.testing.assert_close(result, experts(**tensors))


@pytest.mark.parametrize(("kept", "passes"), [([], 2), (torch_gemm.product_operators(), 1)])
def test_activation_checkpointing(device, kept, passes):
    tensors = layer(device)
    contexts = partial(create_selective_checkpoint_contexts, kept)
    function = partial(checkpoint, experts, use_reentrant=False, context_fn=contexts)
    with FlopCounterMode(display=False) as counter:
        actual = outcome(function, tensors)
    assert_equal(actual, outcome(experts, tensors))
    assert counter.get_total_flops() == (3 * passes + 6) * 2 * 18 * 16 * 8


def test_two_checkpointed_layers_compile_with_dynamic_sizes():
    x, *others = (layer("cpu")[name] for name in ("x", "gate_up", "down", "index", "weights"))

    def twice(x):
        for _ in range(2):
            x = checkpoint(torch_gemm.experts, x, *others, use_reentrant=False)
        return x

    compiled = torch.compile(twice, dynamic=True, fullgraph=True, backend="aot_eager")
    assert torch.equal(compiled(x), twice(x))


@pytest.mark.parametrize("lay_out", [torch.clone, transposed])
def test_meta_gives_the_same_shapes_dtypes_and_strides(device, lay_out):
    def described(device):
        tensors = laid_out(layer(device, torch.bfloat16), lay_out)
        tensors["weights"] = tensors["weights"].float()
        kept = torch.ops.mygemm._experts_forward(**tensors)
        return [
            (t.shape, t.dtype, t.stride()) for t in (*kept, *outcome(experts, tensors).values())
        ]

    assert described("meta") == described(device)


@pytest.mark.parametrize("train", [[], LEARNED], ids=["inference", "training"])
def test_opcheck(train):
    tensors = layer("cpu", train=train)
    given = [tensors.pop(name) for name in ("x", "gate_up", "down", "index", "weights")]
    report = torch.library.opcheck(torch.ops.mygemm.experts.default, given, tensors | GPT_OSS)
    assert set(report.values()) == {"SUCCESS"}


def operators_in(graph):
    return [str(node.target) for node in graph.graph.nodes if "mygemm" in str(node.target)]


@pytest.mark.parametrize("train", [[], ["x"], LEARNED], ids=["inference", "frozen", "training"])
def test_one_graph_serves_every_size(train):
    torch.compiler.reset()
    backend = torch._dynamo.testing.AotEagerAndRecordGraphs()
    compiled = torch.compile(experts, backend=backend, fullgraph=True, dynamic=True)
    for t, h, i, e, top_k in [(9, 16, 7, 4, 2), (20, 11, 3, 5, 4)]:
        tensors = layer("cpu", t=t, h=h, i=i, e=e, top_k=top_k, train=train)
        assert_equal(*(outcome(f, tensors) for f in (compiled, experts)))
    names = ["_experts_forward", "_experts_backward"] if train else ["experts"]
    graphs = [*backend.fw_graphs, *backend.bw_graphs]
    assert list(map(operators_in, graphs)) == [[f"mygemm.{name}.default"] for name in names]


def test_a_number_of_tokens_that_depends_on_data():
    def function(x, index, weights, **others):
        kept = x[:, 0] > 0
        return experts(x[kept], index=index[kept], weights=weights[kept], **others)

    tensors = layer("cpu")
    compiled = torch.compile(function, backend="aot_eager", fullgraph=True)
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        assert_equal(*(outcome(f, tensors) for f in (compiled, function)))


def test_under_inductor(device):
    torch.compiler.reset()
    tensors = laid_out(layer(device, train=["x", "gate_up", "down_bias"]), transposed)
    compiled = torch.compile(partial(experts, **GPT_OSS), fullgraph=True, dynamic=True)
    assert_equal(outcome(compiled, tensors), outcome(experts, tensors, **GPT_OSS))


def test_compiled_autograd(device):
    torch.compiler.reset()
    tensors = layer(device, train=["x", "down"])
    compiler = partial(torch.compile, backend="aot_eager", fullgraph=True)
    for gate in (GPT_OSS, GPT_OSS | {"limit": 2}, {}):  # None may reuse the graph before it.
        expected = outcome(experts, tensors, **gate)
        with torch._dynamo.compiled_autograd._enable(compiler):
            actual = outcome(experts, tensors, **gate)
        assert_equal(actual, expected)


class Layer(torch.nn.Module):
    def forward(self, x, gate_up, down, weights, index):
        return experts(x, gate_up, down, index, weights, **GPT_OSS)


def test_an_exported_program_is_one_operator_and_still_trains(tmp_path):
    example = layer("cpu", bias=False)
    tokens = {0: torch.export.Dim("tokens")}
    sizes = {name: tokens if len(t) == 9 else None for name, t in example.items()}
    program = torch.export.export(Layer(), (), example, dynamic_shapes=sizes)
    torch.export.save(program, tmp_path / "layer.pt2")
    tensors = layer("cpu", t=14, bias=False)
    for form in (torch.export.load(tmp_path / "layer.pt2"), program.run_decompositions()):
        assert operators_in(form) == ["mygemm.experts.default"]
        assert_equal(*(outcome(f, tensors) for f in (form.module(), Layer())))


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
def test_a_cuda_graph_follows_new_choices(dtype):
    tensors = layer("cuda", dtype, t=200, h=64, i=32)
    grad = torch.randn_like(tensors["x"])

    def step():
        result = experts(**tensors, **GPT_OSS)
        return result.detach(), torch.autograd.grad(result, [tensors[n] for n in LEARNED], grad)

    step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = step()
    tensors["index"].random_(-1, 3)
    graph.replay()
    assert_equal(captured, step())


ERRORS = {
    r"x must be \(T, H\), but has shape \[1, 9, 16\]": ("x", lambda t: t[None]),
    r"gate_up must be \(E, 2I, H\), but has shape \[16, 16\]": ("gate_up", lambda t: t[0]),
    r"down must be \(E, H, I\), but has shape \[8\]": ("down", lambda t: t[0, 0]),
    r"index must be \(T, top_k\), but has shape \[9\]": ("index", lambda t: t[:, 0]),
    r"gate_up .* is \[4, 16, 16\], but has shape \[4, 15, 16\]": ("gate_up", lambda t: t[:, 1:]),
    r"gate_up .* but has shape \[3, 16, 16\]": ("gate_up", lambda t: t[1:]),
    r"down .* but has shape \[4, 8, 16\]": ("down", lambda t: t.mT),
    r"index .* is \[9, 2\], but has shape \[8, 2\]": ("index", lambda t: t[1:]),
    r"weights .* is \[9, 2\], but has shape \[9, 1\]": ("weights", lambda t: t[:, 1:]),
    r"gate_up_bias must be \(E, 2I\), .* \[16\]": ("gate_up_bias", lambda t: t[0]),
    r"down_bias must be \(E, H\), .* \[1, 16\]": ("down_bias", lambda t: t[:1]),
    "x must be float16, .* not torch.int32": ("x", lambda t: t.int()),
    "x must be float16, .* not torch.float8_e5m2": ("x", lambda t: t.to(torch.float8_e5m2)),
    "weights must be float16, .* not torch.int64": ("weights", lambda t: t.long()),
    "index must be int32 or int64, not torch.float32": ("index", lambda t: t.float()),
    "gate_up must have the dtype of x, torch.float32, not": ("gate_up", lambda t: t.half()),
    "down must have the dtype of x": ("down", lambda t: t.double()),
    "gate_up_bias must have the dtype of x": ("gate_up_bias", lambda t: t.half()),
    "down_bias must have the dtype of x": ("down_bias", lambda t: t.half()),
    "weights must be dense": ("weights", lambda t: t.to_sparse()),
    "tensors must be on one device, .* index is on meta": ("index", lambda t: t.to("meta")),
    "gate_up has shape .* its storage has been freed": ("gate_up", freed),
    "index has shape .* its storage has been freed": ("index", freed),
}


@pytest.mark.parametrize("message", ERRORS)
def test_tensors_that_do_not_fit(device, message):
    tensors = layer(device)
    name, spoil = ERRORS[message]
    with pytest.raises(RuntimeError, match=f"mygemm::experts: {message}"):
        experts(**tensors | {name: spoil(tensors[name])})


def test_too_many_slots(device):
    tensors = layer(device, t=1, top_k=1)
    for name in ("index", "weights"):
        tensors[name] = tensors[name].expand(1, 2**30)
    with pytest.raises(RuntimeError, match=r"T \* top_k must be less than 1073741824"):
        experts(**tensors)


@pytest.mark.parametrize("name", ["x", "gate_up", "down", "weights"])
def test_an_input_freed_between_the_passes(device, name):
    tensors = layer(device)
    loss = experts(**tensors).sum()
    tensors[name].untyped_storage().resize_(0)
    with pytest.raises(RuntimeError, match=f"mygemm::experts: {name} has shape .* been freed"):
        loss.backward()


OPTION_ERRORS = {
    "unknown activation 'none'; .* and 'clamped_silu'": {"activation": "none"},
    "'clamped_silu' needs a limit": {"activation": "clamped_silu"},
    "limit must be 0 or more, not -1": GPT_OSS | {"limit": -1},
    "limit must be 0 or more, not nan": GPT_OSS | {"limit": torch.nan},
    "alpha must be finite": GPT_OSS | {"alpha": torch.inf},
    "limit and alpha belong to 'clamped_silu', not to 'silu'": {"limit": 7},
    "limit and alpha belong to 'clamped_silu', not to 'relu'": {"activation": "relu", "alpha": 1},
}


@pytest.mark.parametrize("message", OPTION_ERRORS)
def test_options_that_do_not_fit(message):
    with pytest.raises(ValueError, match=f"mygemm::experts: {message}"):
        experts(**layer("cpu"), **OPTION_ERRORS[message])
