"""optimize(model) on tiny random transformers models, each against its unchanged copy."""

import copy
import functools
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrize
from torch.overrides import TorchFunctionMode
from torch.utils.checkpoint import checkpoint

import torch_gemm
from torch_gemm import optimization_report, optimize

transformers = pytest.importorskip("transformers")
moe = pytest.importorskip("transformers.integrations.moe")

ROOT = Path(__file__).parents[1]
EXPERTS = torch.ops.mygemm.experts.default
LAYERS, HIDDEN, VOCABULARY = 2, 64, 96
SIZES = {
    "num_hidden_layers": LAYERS,
    "hidden_size": HIDDEN,
    "intermediate_size": 48,
    "vocab_size": VOCABULARY,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "num_experts_per_tok": 2,
    "initializer_range": 0.1,
    "pad_token_id": 0,
    "bos_token_id": None,
    "eos_token_id": None,
}
FAMILIES = {
    "mixtral": {"num_local_experts": 4},
    "qwen3_moe": {"num_experts": 4, "moe_intermediate_size": 32},
    "olmoe": {"num_experts": 4},
    "gpt_oss": {"num_local_experts": 4},
}
each_family = pytest.mark.parametrize("family", FAMILIES)
each_layout = pytest.mark.parametrize("family", ["mixtral", "gpt_oss"])


def make_config(family="mixtral", **options):
    return transformers.AutoConfig.for_model(family, **SIZES | FAMILIES[family] | options)


def make_model(family="mixtral", **options):
    model = transformers.AutoModelForCausalLM.from_config(make_config(family, **options))
    if family == "gpt_oss":
        # At first the biases are zeros and nothing reaches the limit, which would hide mistakes.
        for layer in experts_of(model):
            nn.init.normal_(layer.gate_up_proj_bias, std=0.5)
            nn.init.normal_(layer.down_proj_bias, std=0.5)
            layer.limit, layer.alpha = 1.0, 1.5
    return model


def make_pair(family="mixtral", device="cpu", **options):
    """An optimized model, and its unchanged copy."""
    plain = make_model(family, **options).to(device)
    return optimize(copy.deepcopy(plain)), plain


def experts_of(model):
    return [module for module in model.modules() if hasattr(module, "is_transposed")]


def tokens(device="cpu"):
    generator = torch.Generator().manual_seed(1)
    return torch.randint(1, VOCABULARY, (3, 11), generator=generator).to(device)


def layer_inputs(device="cpu", dtype=torch.float32):
    generator = torch.Generator().manual_seed(1)
    weights, index = torch.rand(37, 4, generator=generator).topk(2)
    x = torch.randn(37, HIDDEN, generator=generator)
    return x.to(device, dtype), index.to(device), weights.to(device, dtype)


def gradients(model):
    return {name: p.grad for name, p in model.named_parameters() if p.requires_grad}


def train_step(model):
    ids = tokens(model.device)
    model.zero_grad()
    loss = model(ids, labels=ids, use_cache=False).loss
    loss.backward()
    return {"loss": loss.detach(), **gradients(model)}


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-5)


def assert_as_accurate(ours, theirs, exact):
    """In 16 bits neither side is the truth, so compare their errors."""
    for name, value in exact.items():
        error, their_error = ((side[name].float() - value).norm() for side in (ours, theirs))
        assert error <= 2 * their_error + 2**-6 * value.norm(), name


def reasons(model):
    return [record.reason for record in optimization_report(model).left]


@contextmanager
def operator_runs(times):
    calls = []

    class Counter(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            calls.append(function)
            return function(*args, **kwargs or {})

    with Counter():
        yield
    assert calls.count(EXPERTS) == times


def run_python(script, *arguments):
    command = [sys.executable, "-c", script, *arguments]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


# The same results


@each_family
def test_loss_and_gradients(family, device):
    model, plain = make_pair(family, device, experts_implementation="eager")
    with operator_runs(LAYERS):
        ours = train_step(model)
    with operator_runs(0):
        assert_same(ours, train_step(plain))


@each_family
@pytest.mark.parametrize("autocast", [False, True], ids=["bf16", "autocast"])
def test_loss_and_gradients_in_bf16(family, autocast, device):
    # Every token takes every expert, or a last bit could change its route.
    model, plain = make_pair(family, device, num_experts_per_tok=4, experts_implementation="eager")
    exact = train_step(plain)
    ids, results = tokens(device), []
    for side, calls in ((model, LAYERS), (plain, 0)):
        side.zero_grad()
        side.to(torch.float32 if autocast else torch.bfloat16)
        with operator_runs(calls), torch.autocast(device, torch.bfloat16, enabled=autocast):
            loss = side(ids, labels=ids).loss
        loss.backward()
        results.append({"loss": loss.detach(), **gradients(side)})
    assert_as_accurate(*results, exact)


@each_family
def test_a_routed_layer_in_bf16(family, device):
    def step(layer, dtype):
        x, index, weights = layer_inputs(device, dtype)
        layer.zero_grad()
        y = layer.to(dtype)(x.requires_grad_(), index, weights.requires_grad_())
        y.square().sum().backward()
        return {"y": y.detach(), "x": x.grad, "weights": weights.grad, **gradients(layer)}

    layer, plain = (experts_of(side)[0] for side in make_pair(family, device))
    exact = step(plain, torch.float32)
    with operator_runs(1):
        ours = step(layer, torch.bfloat16)
    assert_as_accurate(ours, step(plain, torch.bfloat16), exact)


@each_layout
def test_autocast_returns_the_inputs_dtype(family, device):
    layer = experts_of(optimize(make_model(family).to(device)))[0]
    for dtype in (torch.float32, torch.bfloat16):
        with operator_runs(1), torch.autocast(device, torch.bfloat16):
            assert layer(*layer_inputs(device, dtype)).dtype == dtype


@each_family
def test_generated_tokens(family, device):
    model, plain = (side.eval() for side in make_pair(family, device))
    with operator_runs(6 * LAYERS):
        ours = model.generate(tokens(device), max_new_tokens=6, do_sample=False)
    assert ours.equal(plain.generate(tokens(device), max_new_tokens=6, do_sample=False))


@each_family
def test_generated_tokens_in_bf16(family, device):
    """Rounding may break a near tie, so each token need only be about the plain model's best."""
    pair = make_pair(family, device, num_experts_per_tok=4)
    model, plain = (side.bfloat16().eval() for side in pair)
    with operator_runs(6 * LAYERS):
        ours = model.generate(tokens(device), max_new_tokens=6, do_sample=False)
    logits = plain(ours[:, :-1]).logits[:, -6:]
    assert (logits.amax(-1, keepdim=True) - logits.gather(-1, ours[:, -6:, None])).max() < 0.15


@pytest.mark.parametrize("name", ["swish", "relu", "gelu", "gelu_new", "gelu_pytorch_tanh"])
def test_activations(name):
    layer, plain = (experts_of(side)[0] for side in make_pair(hidden_act=name))
    with operator_runs(1):
        assert_same(layer(*layer_inputs()), plain(*layer_inputs()))


@pytest.mark.parametrize("is_transposed", [False, True])
@pytest.mark.parametrize("has_bias", [False, True])
def test_a_class_is_known_by_its_structure(is_transposed, has_bias):
    @moe.use_experts_implementation(is_transposed=is_transposed, has_bias=has_bias)
    class Novel(nn.Module):
        def __init__(self, config):
            super().__init__()
            self.num_experts, self.act_fn = 4, nn.functional.silu
            for name, shape in (("gate_up_proj", (32, HIDDEN)), ("down_proj", (HIDDEN, 16))):
                weight = torch.randn(4, *(shape[::-1] if is_transposed else shape)) / 8
                setattr(self, name, nn.Parameter(weight))
                if has_bias:
                    setattr(self, f"{name}_bias", nn.Parameter(torch.randn(4, shape[0])))

    layer = Novel(make_config(experts_implementation="batched_mm"))
    expected = layer(*layer_inputs())
    with operator_runs(1):
        assert_same(optimize(layer)(*layer_inputs()), expected)
    assert "\n  (Novel): torch_gemm.experts\n" in str(optimization_report(layer))


# What carries on


@each_layout
@pytest.mark.parametrize("reentrant", [False, True])
def test_gradient_checkpointing(family, reentrant, device):
    model, plain = make_pair(family, device)
    model.gradient_checkpointing_enable({"use_reentrant": reentrant})
    with operator_runs(LAYERS):
        model(tokens(device), use_cache=False)
    assert_same(train_step(model), train_step(plain))


def compile_recording(module):
    """Also returns a list, which gets the number of our operator's calls in each graph."""
    counts = []

    def backend(graph, inputs):
        counts.append(sum(node.target is EXPERTS for node in graph.graph.nodes))
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    torch.compiler.reset()
    return torch.compile(module, fullgraph=True, backend=backend), counts


@each_layout
def test_compiles_to_one_graph(family, device):
    model, plain = make_pair(family, device)
    compiled, counts = compile_recording(model)
    assert_same(list(train_step(compiled).values()), list(train_step(plain).values()))
    assert counts == [LAYERS]


@each_layout
def test_checkpoints_compile_to_one_graph_with_dynamic_sizes(family):
    def run(model, x, *route):
        for layer in model:
            x = checkpoint(layer, x, *route, use_reentrant=False)
        return x.square().mean()

    model, plain = (nn.ModuleList(experts_of(side)) for side in make_pair(family))
    torch.compiler.reset()
    compiled = torch.compile(run, fullgraph=True, dynamic=True, backend="aot_eager")
    compiled(model, *layer_inputs()).backward()
    run(plain, *layer_inputs()).backward()
    assert_same(gradients(model), gradients(plain))


def test_parameters_and_the_saved_model_are_unchanged(tmp_path):
    model = make_model()
    before = [(name, id(p)) for name, p in model.state_dict(keep_vars=True).items()], repr(model)
    model.save_pretrained(tmp_path / "before")
    assert optimize(model) is model
    after = [(name, id(p)) for name, p in model.state_dict(keep_vars=True).items()], repr(model)
    assert after == before
    model.save_pretrained(tmp_path / "after")
    saved = [
        {file.name: file.read_bytes() for file in (tmp_path / name).iterdir()}
        for name in ("before", "after")
    ]
    assert saved[0] == saved[1]


def test_a_deep_copy_is_optimized_and_separate():
    model = optimize(make_model())
    twin = copy.deepcopy(model)
    model.set_experts_implementation("eager")
    with operator_runs(LAYERS):
        ours = train_step(twin)
    assert_same(ours, train_step(model))
    twin.set_experts_implementation("eager")
    assert not optimization_report(twin).changed


def test_a_pickle_loads_in_a_new_process(tmp_path):
    model, plain = make_pair()
    torch.save((model, tokens(), plain(tokens()).logits), tmp_path / "model.pt")
    script = """if True:
        import sys, torch
        model, tokens, logits = torch.load(sys.argv[1], weights_only=False)
        torch.testing.assert_close(model(tokens).logits, logits)
        import torch_gemm
        assert len(torch_gemm.optimization_report(model).changed) == 2
    """
    run_python(script, tmp_path / "model.pt")


def test_a_second_call_is_harmless():
    model, plain = make_pair()
    report = optimization_report(model)
    assert optimization_report(optimize(model)) == report
    with operator_runs(LAYERS):
        assert_same(train_step(model), train_step(plain))


def test_a_model_that_shares_the_config_is_unchanged():
    config = make_config()
    model, other = (transformers.MixtralForCausalLM(config) for _ in range(2))
    before = copy.deepcopy(config)
    optimize(model)
    assert model.config is config
    assert vars(config) == vars(before)
    with operator_runs(0):
        other(tokens())
        transformers.MixtralForCausalLM(config)(tokens())
    assert reasons(other) == ["needs a call of optimize()"] * LAYERS


def test_a_layers_config_still_reads_and_writes_the_models():
    model = optimize(make_model())
    config = experts_of(model)[0].config
    config.use_cache = False
    assert (config.hidden_size, model.config.use_cache) == (HIDDEN, False)


def test_a_later_choice_of_implementation_wins():
    model = optimize(make_model())
    model.set_experts_implementation("eager")
    with operator_runs(0):
        model(tokens())
    assert len(reasons(model)) == LAYERS
    with operator_runs(LAYERS):
        optimize(model)(tokens())


def test_the_switch_that_generate_makes_on_a_gpu_does_not_win():
    model = optimize(make_model(experts_implementation="grouped_mm"))
    model.set_experts_implementation("batched_mm")
    with operator_runs(LAYERS):
        model(tokens())


def test_a_device_map_is_no_obstacle():
    hooks = pytest.importorskip("accelerate.hooks")
    model, plain = make_pair()
    layer = hooks.add_hook_to_module(experts_of(model)[0], hooks.AlignDevicesHook("cpu"))
    with operator_runs(2 * LAYERS):
        assert_same(train_step(model), train_step(plain))
        hooks.remove_hook_from_module(layer)
        assert_same(train_step(model), train_step(plain))


def test_fsdp2(tmp_path):
    from torch.distributed.fsdp import fully_shard

    model, plain = make_pair()
    store = torch.distributed.FileStore(str(tmp_path / "store"), 1)
    torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
    try:
        fully_shard(model, mesh=torch.distributed.init_device_mesh("cpu", (1,)))
        assert reasons(model) == []
        with operator_runs(LAYERS):
            ours = train_step(model)
        ours = {name: x if name == "loss" else x.to_local() for name, x in ours.items()}
    finally:
        torch.distributed.destroy_process_group()
    assert_same(ours, train_step(plain))


def test_a_plain_module_needs_no_transformers():
    script = """if True:
        import sys, torch, torch_gemm
        model = torch.nn.Linear(2, 2)
        assert torch_gemm.optimize(model) is model
        assert str(torch_gemm.optimization_report(model)) == "Changed: 0 modules\\nLeft: 0 modules"
        assert "transformers" not in sys.modules
    """
    run_python(script)


@pytest.mark.parametrize("function", [optimize, optimization_report])
def test_only_a_module_is_taken(function):
    with pytest.raises(TypeError, match=r"must be a torch\.nn\.Module, not str"):
        function("mixtral")


# What is left


class Subclass(torch.Tensor):
    pass


def swap_gate(layer):
    layer._apply_gate = lambda both: both[..., ::2] * both[..., 1::2]


def subclass_gate(layer):
    gate = {"_apply_gate": lambda self, both: both[..., ::2].tanh()}
    layer.__class__ = type("Gated", (type(layer),), gate)


def swap_activation(layer):
    layer.act_fn = nn.Tanh()


def hook_activation(layer):
    layer.act_fn.register_forward_hook(lambda module, inputs, output: 2 * output)


def subclass_weight(layer):
    layer.down_proj = nn.Parameter(layer.down_proj.detach().as_subclass(Subclass))


def parametrize_weight(layer):
    parametrize.register_parametrization(layer, "down_proj", nn.Tanh())


def add_scale(layer):
    layer.scale = nn.Parameter(torch.ones(4))


def add_norm(layer):
    layer.has_post_expert_norm = True
    layer._apply_post_expert_norm = lambda rows, index: rows.tanh()


def split_experts(layer):
    layer._is_expert_parallel = True


def wrap_forward(layer):
    layer.forward = functools.partial(type(layer).forward, layer)


def offload(layer):
    pytest.importorskip("accelerate").cpu_offload(layer, torch.device("cpu"))


ALTERATIONS = {
    swap_gate: "gate of its own",
    subclass_gate: "gate of its own",
    swap_activation: "activation",
    hook_activation: "activation",
    subclass_weight: "class Subclass",
    parametrize_weight: "parametrizations",
    add_scale: "parameters other than",
    add_norm: "norm after each expert",
    split_experts: "expert-parallel",
    wrap_forward: "forward wrapped",
    offload: "offloading",
}


@pytest.mark.parametrize("alter", ALTERATIONS)
@pytest.mark.parametrize("implementation", ["eager", "grouped_mm"])
@pytest.mark.parametrize("when", ["before", "after"])
def test_an_altered_layer_keeps_its_implementation(alter, implementation, when):
    plain = make_model(experts_implementation=implementation)
    model = copy.deepcopy(plain)
    if when == "after":
        optimize(model)(tokens())
    layer, plain_layer = experts_of(model)[1], experts_of(plain)[1]
    alter(layer)
    alter(plain_layer)
    if when == "before":
        optimize(model)
    with operator_runs(0):
        assert layer(*layer_inputs()).equal(plain_layer(*layer_inputs()))
    report = optimization_report(model)
    assert (len(report.changed), len(report.left)) == (1, 1)
    assert ALTERATIONS[alter] in report.left[0].reason


@pytest.mark.parametrize("alter", [swap_gate, subclass_gate, swap_activation, add_scale])
def test_a_compiled_layer_notices_an_alteration(alter):
    layer, plain = (experts_of(side)[0] for side in make_pair(experts_implementation="batched_mm"))
    compiled, counts = compile_recording(layer)
    compiled(*layer_inputs())
    alter(layer)
    alter(plain)
    assert_same(compiled(*layer_inputs()), plain(*layer_inputs()))
    assert counts == [1, 0]


def test_a_patch_of_gpt_oss_gate_is_kept(monkeypatch):
    model, plain = make_pair("gpt_oss")
    monkeypatch.setattr(type(experts_of(model)[0]), "_apply_gate", lambda self, x: -x[:, ::2])
    with operator_runs(0):
        assert model(tokens()).logits.equal(plain(tokens()).logits)


@pytest.mark.parametrize("when", ["before", "after"])
def test_peft_on_the_experts(when):
    peft = pytest.importorskip("peft")

    def adapt(model):
        torch.manual_seed(2)
        targets = ["experts.gate_up_proj", "experts.down_proj"]
        config = peft.LoraConfig(
            r=2, target_modules=[], target_parameters=targets, init_lora_weights=False
        )
        return peft.get_peft_model(model, config)

    plain = make_model("qwen3_moe")
    model = copy.deepcopy(plain)
    model = optimize(adapt(model)) if when == "before" else adapt(optimize(model))
    plain = adapt(plain)
    with operator_runs(0):
        assert_same(train_step(model), train_step(plain))
    assert reasons(model) == ["has a peft adapter"] * LAYERS
    with operator_runs(LAYERS):
        assert_same(optimize(model.merge_and_unload())(tokens()).logits, plain(tokens()).logits)


@pytest.mark.parametrize(
    ("name", "value", "reason"),
    [
        ("has_gate", False, "no gate"),
        ("is_concatenated", False, "gate of its own"),
        ("num_experts", 3, "one matrix for each expert"),
        ("down_proj", nn.Parameter(torch.ones(1, dtype=torch.float8_e4m3fn)), "float8_e4m3fn"),
        ("down_proj", nn.Parameter(torch.ones(1).half()), "several dtypes"),
        ("down_proj", nn.Parameter(torch.ones(1).to_sparse()), "sparse"),
        ("down_proj", None, "parameters other than"),
    ],
)
def test_an_unknown_layout_is_not_touched(name, value, reason):
    model = make_model()
    layer = experts_of(model)[0]
    setattr(layer, name, value)
    (found,) = reasons(optimize(model))
    assert reason in found
    assert layer.config is model.config


def test_an_input_of_another_dtype_is_left_to_transformers():
    layer = experts_of(optimize(make_model(experts_implementation="eager")))[0]
    with operator_runs(0), pytest.raises(RuntimeError, match="dtype"):
        layer(*layer_inputs(dtype=torch.bfloat16))


def test_a_programs_own_implementation_is_kept(monkeypatch):
    monkeypatch.setitem(moe.ExpertsInterface._global_mapping, "mine", lambda layer, x, *route: x)
    model = optimize(make_model(experts_implementation="mine"))
    with operator_runs(0):
        model(tokens())
    assert reasons(model) == ["uses an unknown implementation, 'mine'"] * LAYERS


def test_experts_outside_the_registry_are_reported():
    class LoopedExperts(nn.Module):
        pass

    @moe.use_experts_implementation(experts_interface=moe.ExpertsInterface())
    class Quantised(nn.Module):
        def __init__(self, config):
            super().__init__()

    looped, quantised = reasons(optimize(nn.Sequential(LoopedExperts(), Quantised(make_config()))))
    assert "does not use transformers' registry" in looped
    assert "implementations of its own" in quantised


def test_the_report_of_a_deep_model_is_short():
    with torch.device("meta"):
        model = make_model(num_hidden_layers=48)
    swap_gate(experts_of(model)[46])
    assert str(optimization_report(optimize(model))).splitlines() == [
        "Changed: 47 modules",
        "  model.layers.{0-45,47}.mlp.experts (MixtralExperts): torch_gemm.experts",
        "Left: 1 module",
        "  model.layers.46.mlp.experts (MixtralExperts): has a gate of its own",
    ]
    assert optimization_report(model).changed[0] == torch_gemm.OptimizationRecord(
        "model.layers.0.mlp.experts", "MixtralExperts", "torch_gemm.experts", None
    )
