"""What worked before optimize(model) still works after it."""

import copy

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from torch_gemm import optimization_report, optimize

from .models import (
    HIDDEN,
    LAYERS,
    assert_same,
    compile_recording,
    each_layout,
    experts_of,
    gradients,
    layer_inputs,
    make_config,
    make_model,
    make_pair,
    operator_runs,
    reasons,
    run_python,
    tokens,
    train_step,
    transformers,
)


@each_layout
@pytest.mark.parametrize("reentrant", [False, True])
def test_gradient_checkpointing(family, reentrant, device):
    model, plain = make_pair(family, device)
    model.gradient_checkpointing_enable({"use_reentrant": reentrant})
    with operator_runs(LAYERS):
        model(tokens(device), use_cache=False)
    assert_same(train_step(model), train_step(plain))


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
    assert len(reasons(twin)) == LAYERS


def test_a_pickle_loads_in_a_new_process(tmp_path):
    model, plain = make_pair()
    torch.save((model, tokens(), plain(tokens()).logits), tmp_path / "model.pt")
    script = """if True:
        import sys, torch
        model, tokens, logits = torch.load(sys.argv[1], weights_only=False)
        torch.testing.assert_close(model(tokens).logits, logits)
        import torch_gemm
        assert len(torch_gemm.optimization_report(model).changed) == 3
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
    assert reasons(other) == ["needs a call of optimize()"] * (LAYERS + 1)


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
