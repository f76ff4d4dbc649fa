"""What optimize(model, fp8=True) changes and leaves, and that all else carries on."""

import copy
import io
import math
from contextlib import contextmanager

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts

import torch_gemm
from torch_gemm import _optimize_fp8, optimization_report, optimize

from ..kernels.training import assert_near, has_fp8, skip_without_fp8
from ..operators.operator_cases import assert_equal
from .models import (
    EXPERTS,
    HIDDEN,
    LAYERS,
    LOSS,
    MLP,
    compile_recording,
    gradients,
    make_model,
    operator_runs,
    reasons,
    run_python,
    tokens,
    train_step,
)
from .test_mlp import (
    activate_layer,
    features,
    hook_output,
    mlp_of,
    offload,
    parametrize_weight,
    prune_weight,
    subclass_weight,
)

LINEAR = torch.ops.mygemm._fp8_linear.default
FP8_MLP = torch.ops.mygemm._fp8_gated_mlp.default
FP8_EXPERTS = torch.ops.mygemm._fp8_experts.default
HEAD = "is the output head, which stays out of fp8"
SMALL = "is too small to gain from fp8"
#: The calls of the three operators in each layer.
FAMILIES = {"llama": (4, 1, 0), "phi3": (2, 1, 0), "mixtral": (4, 0, 1)}
each_family = pytest.mark.parametrize("family", FAMILIES)


@pytest.fixture
def device(device):
    return skip_without_fp8(device)


@pytest.fixture(autouse=True)
def nothing_is_too_small(monkeypatch):
    monkeypatch.setattr(_optimize_fp8, "_LEAST_MEAN", 0)


@contextmanager
def in_fp8(linears, mlps=0, experts=0, times=1):
    with (
        operator_runs(times * linears, LINEAR),
        operator_runs(times * mlps, FP8_MLP),
        operator_runs(times * experts, FP8_EXPERTS),
    ):
        yield


def make_pair(family="llama", device="cpu", **options):
    """With every expert chosen, rounding cannot change a router's choice."""
    sizes = {"intermediate_size": 128, "num_experts_per_tok": 4, "initializer_range": 0.03}
    plain = make_model(family, **sizes | options).to(device)
    return optimize(copy.deepcopy(plain), fp8=True), plain


def assert_close_in_fp8(step, expected, tolerance=0.2):
    assert_near(step.values(), expected.values(), tolerance)


@each_family
@pytest.mark.parametrize("precision", ["float32", "bfloat16", "autocast"])
def test_a_step(family, precision, device):
    model, plain = make_pair(family, device)
    model.to(torch.bfloat16 if precision == "bfloat16" else torch.float32)
    with (
        torch.autocast(device, torch.bfloat16, enabled=precision == "autocast"),
        in_fp8(*FAMILIES[family], times=LAYERS),
        operator_runs(1, LOSS),
    ):
        step = train_step(model)
    assert_close_in_fp8(step, train_step(plain))
    assert reasons(model) == [HEAD]


def test_an_mlp_of_another_width_or_with_biases_calls_its_layers():
    for options in ({"intermediate_size": 48}, {"mlp_bias": True}):
        model, plain = make_pair(**options)
        with in_fp8(7, times=LAYERS):
            assert_close_in_fp8(train_step(model), train_step(plain))
        assert len(reasons(model)) == LAYERS + 1


def test_experts_with_biases_stay_fused_in_their_dtype():
    model, _ = make_pair("gpt_oss")
    with in_fp8(4, times=LAYERS), operator_runs(LAYERS, EXPERTS):
        train_step(model)
    assert sum("has biases" in reason for reason in reasons(model)) == LAYERS


@pytest.mark.parametrize(
    ("shape", "rows"),
    [((14336, 4096), 1024), ((4096, 4096), 2048), ((1024, 4096), 8192), ((1024, 1024), math.inf)],
)
def test_a_smaller_layer_needs_more_rows(shape, rows, monkeypatch):
    monkeypatch.undo()
    assert _optimize_fp8._rows_to_gain(torch.empty(shape, device="meta")) == rows


@pytest.mark.parametrize("family", ["llama", "mixtral"])
def test_small_layers_are_as_without_fp8(family, monkeypatch):
    monkeypatch.undo()
    model, plain = make_pair(family)
    assert_equal(train_step(model), train_step(optimize(plain)))
    assert set(reasons(model)) == {SMALL, HEAD}


@each_family
def test_small_calls_are_as_without_fp8(family, monkeypatch):
    model, plain = make_pair(family)
    monkeypatch.setattr(_optimize_fp8, "_rows_to_gain", lambda _: tokens().numel() + 1)
    assert_equal(train_step(model), train_step(optimize(plain)))
    with torch_gemm.batch_invariant(), in_fp8(*FAMILIES[family], times=LAYERS):
        model(tokens())


def test_a_compiled_model_has_a_graph_for_small_calls_and_one_for_large(monkeypatch):
    monkeypatch.setattr(_optimize_fp8, "_rows_to_gain", lambda _: 20)
    mlp = mlp_of(make_pair()[0])
    compiled, counts = compile_recording(mlp, [FP8_MLP])
    for length in (150, 3, 5, 257):
        x = torch.randn(2, length, HIDDEN, requires_grad=True)
        torch._dynamo.maybe_mark_dynamic(x, 1)
        assert_equal(compiled(x), mlp(x))
    assert counts == [1, 0]


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("most", [19, 9999])
@pytest.mark.parametrize("family", ["llama", "mixtral"])
def test_an_exported_model_takes_every_size_declared(family, most, strict, monkeypatch):
    monkeypatch.setattr(_optimize_fp8, "_rows_to_gain", lambda _: 20)
    layer = mlp_of(make_pair(family)[0])
    shapes = ({1: torch.export.Dim("tokens", max=most)},)
    example, x = (torch.randn(1, rows, HIDDEN) for rows in (9, min(most, 160)))
    program = torch.export.export(layer, (example,), dynamic_shapes=shapes, strict=strict)
    assert ("_fp8_" in str(program.graph)) == (most >= 20)
    assert_equal(program.module()(x), layer(x))


@each_family
def test_compiles_to_one_graph(family):
    model, _ = make_pair(family, num_hidden_layers=1)
    expected = train_step(model)
    compiled, counts = compile_recording(model, [LINEAR, FP8_MLP, FP8_EXPERTS])
    assert_close_in_fp8(train_step(compiled), expected, 1e-2)
    assert counts == [sum(FAMILIES[family])]


def test_a_compiler_quantizes_a_shared_input_once_and_keeps_no_copy_of_a_weight():
    from functorch.compile import make_boxed_func, min_cut_rematerialization_partition
    from torch._dynamo.backends.common import aot_autograd

    counts = []

    def count(graph, inputs):
        quantize = torch.ops.mygemm._fp8_quantize.default
        counts.append(sum(node.target is quantize for node in graph.graph.nodes))
        return make_boxed_func(graph)

    layers = optimize(nn.ModuleList(nn.Linear(HIDDEN, 32) for _ in range(3)), fp8=True)
    torch.compiler.reset()
    step = torch.compile(
        lambda x: [layer(x) for layer in layers],
        backend=aot_autograd(fw_compiler=count, partition_fn=min_cut_rematerialization_partition),
    )
    sum(step(features().requires_grad_())).sum().backward()
    assert counts == [1 + 3, 3 + 3]


@each_family
@pytest.mark.parametrize("reentrant", [False, True])
def test_gradient_checkpointing(family, reentrant, device):
    model, _ = make_pair(family, device)
    expected = train_step(model)
    model.gradient_checkpointing_enable({"use_reentrant": reentrant})
    assert_close_in_fp8(train_step(model), expected, 0.02)


@pytest.mark.parametrize("how", ["compiled", "selective", "compiled autograd"])
def test_other_ways_to_the_same_gradients(how):
    mlp = mlp_of(make_pair()[0])

    def run(x, **options):
        return checkpoint(lambda x: mlp.gate_proj(mlp(x)), x, use_reentrant=False, **options).sum()

    mlp.gate_proj(mlp(features())).sum().backward()
    expected = gradients(mlp)
    mlp.zero_grad()
    torch.compiler.reset()
    if how == "compiled":
        torch.compile(run, fullgraph=True, dynamic=True, backend="aot_eager")(features()).backward()
    elif how == "selective":
        kept = torch_gemm.product_operators()
        run(features(), context_fn=lambda: create_selective_checkpoint_contexts(kept)).backward()
    else:
        loss = mlp.gate_proj(mlp(features())).sum()
        with torch._dynamo.compiled_autograd._enable(torch.compile(backend="aot_eager")):
            loss.backward()
    assert_equal(gradients(mlp), expected)


@each_family
def test_parameters_stay_and_copies_are_in_fp8(family):
    model = make_pair(family)[1]
    before = [(name, id(p)) for name, p in model.state_dict(keep_vars=True).items()], repr(model)
    assert optimize(model, fp8=True) is model
    after = [(name, id(p)) for name, p in model.state_dict(keep_vars=True).items()], repr(model)
    assert after == before
    torch.save(model, file := io.BytesIO())
    expected = train_step(model)
    for twin in (copy.deepcopy(model), torch.load(io.BytesIO(file.getvalue()), weights_only=False)):
        assert_equal(train_step(twin), expected)


@each_family
@pytest.mark.parametrize("calls", [(True, True), (True, False), (False, True)])
def test_a_second_call(family, calls):
    model, plain = make_pair(family)
    for fp8 in calls:
        optimize(plain, fp8=fp8)
    assert optimization_report(plain) == optimization_report(model)
    assert_equal(train_step(plain), train_step(model))


@pytest.mark.parametrize(
    "alter",
    [hook_output, prune_weight, parametrize_weight, subclass_weight, activate_layer, offload],
)
@pytest.mark.parametrize("when", ["before", "after"])
def test_an_altered_layer_is_left(alter, when):
    plain = mlp_of(make_pair()[1])
    mlp = copy.deepcopy(plain)
    if when == "after":
        optimize(mlp, fp8=True)
    alter(mlp)
    alter(plain)
    # A subclass passes to the product, and so to the next layer's input.
    with in_fp8(1 if alter is subclass_weight else 2), operator_runs(0, MLP):
        assert_near([optimize(mlp, fp8=True)(features())], [plain(features())], 0.1)
    assert len(optimization_report(mlp).changed) == 2


@pytest.mark.parametrize("when", ["before", "after"])
def test_an_adapter_runs_around_its_base_layer(when):
    peft = pytest.importorskip("peft")

    def adapted(model):
        torch.manual_seed(1)
        config = peft.LoraConfig(target_modules=["q_proj", "up_proj"], init_lora_weights=False)
        return peft.get_peft_model(model, config)

    model, plain = make_pair()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            _optimize_fp8, "_rows_to_gain", lambda w: 1 if min(w.shape) >= 16 else math.inf
        )
        model = adapted(model if when == "after" else copy.deepcopy(plain))
        with in_fp8(7, times=LAYERS):
            step = train_step(optimize(model, fp8=True) if when == "before" else model)
        changed = optimization_report(model).changed
    assert sum(record.operator == "fp8" for record in changed) == 7 * LAYERS
    assert_close_in_fp8(step, train_step(adapted(plain)))


def test_quantizing_afterwards_wins():
    model, plain = (torch_gemm.quantize(each, "int8", group_size=-1) for each in make_pair())
    assert_equal(model(tokens()).logits, plain(tokens()).logits)


def test_unusual_calls_are_left_to_the_class():
    plain = nn.Linear(HIDDEN, 8)
    layer, x = optimize(copy.deepcopy(plain), fp8=True), features()
    with in_fp8(0):
        assert layer(input=x).equal(plain(x))
        assert_equal(*(torch.func.grad(lambda x, f=f: f(x).sum())(x) for f in (layer, plain)))
        with pytest.raises(RuntimeError, match="dtype"):
            layer(x.bfloat16())
        assert layer.double()(x.double()).equal(plain.double()(x.double()))
    assert "float64" in reasons(layer)[0]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("kind", ["linear", "mlp"])
def test_a_script_is_refused_and_a_trace_is_not_in_fp8(kind):
    if kind == "mlp":
        model, plain = map(mlp_of, make_pair())
    else:
        plain = nn.Sequential(nn.Linear(HIDDEN, 8))
        model = optimize(copy.deepcopy(plain), fp8=True)
    x = features()
    with pytest.raises(NotImplementedError, match=r"that torch_gemm.optimize\(\) has changed"):
        torch.jit.script(model)
    torch.testing.assert_close(torch.jit.trace(model, x, check_trace=False)(x), plain(x))
    with in_fp8(kind == "linear", kind == "mlp"):
        model(x)


def test_the_heads_of_a_plain_module():
    model = nn.ModuleDict({name: nn.Linear(8, 8) for name in ("body", "head", "tied", "last")})
    model["embedding"] = nn.Embedding(8, 8)
    model["tied"].weight = model["embedding"].weight
    report = optimization_report(optimize(model, fp8=True))
    assert [record.name for record in report.changed] == ["body", "last"]
    assert reasons(model) == [HEAD, HEAD]

    model = nn.ModuleList(nn.Linear(8, 8) for _ in range(2))
    model.get_output_embeddings = lambda: model[0]
    assert [r.name for r in optimization_report(optimize(model, fp8=True)).left] == ["0"]


def test_a_plain_module_needs_no_transformers():
    script = """if True:
        import sys, torch, torch_gemm
        model = torch.nn.Sequential(torch.nn.Linear(2048, 2048), torch.nn.Linear(2048, 8))
        report = torch_gemm.optimization_report(torch_gemm.optimize(model, fp8=True))
        assert (len(report.changed), len(report.left)) == (1, 1)
        assert "Fp8" in model[0](torch.ones(4096, 2048)).grad_fn.name()
        assert "Fp8" not in model[0](torch.ones(1, 2048)).grad_fn.name()
        assert "transformers" not in sys.modules
    """
    run_python(script)


def test_fp8_is_a_bool():
    with pytest.raises(TypeError, match="fp8 must be True or False"):
        optimize(nn.Linear(2, 2), fp8="e4m3")


def test_a_refusal_leaves_the_model_as_it_was(monkeypatch):
    def refuse(device):
        raise NotImplementedError(str(device))

    monkeypatch.setattr(torch.ops.mygemm, "_check_has_fp8", refuse)
    model = make_model("mixtral")
    before = [set(vars(module)) for module in model.modules()], optimization_report(model)
    with pytest.raises(NotImplementedError, match="cpu"):
        optimize(model, fp8=True)
    assert ([set(vars(module)) for module in model.modules()], optimization_report(model)) == before


@pytest.mark.gpu
def test_another_gpu_is_refused():
    if has_fp8():
        pytest.skip("needs a GPU that is not Hopper")
    with pytest.raises(NotImplementedError, match="needs a Hopper GPU"):
        optimize(nn.Linear(8, 8).cuda(), fp8=True)
    with pytest.raises(NotImplementedError, match="needs a Hopper GPU"):
        optimize(nn.Linear(HIDDEN, 8), fp8=True).cuda()(features().cuda())
