"""A dense language model, with its MLPs and its loss fused, trains and generates as it did."""

import copy
import inspect

import pytest
import torch

from torch_gemm import optimization_report, optimize

from .models import (
    LAYERS,
    LOSS,
    MLP,
    assert_as_accurate,
    assert_same,
    compile_recording,
    fuses,
    gradients,
    make_model,
    make_pair,
    reasons,
    run_python,
    tokens,
    train_step,
    transformers,
)

each_layout = pytest.mark.parametrize("family", ["llama", "phi3"])


@pytest.mark.parametrize(
    "family", ["llama", "mistral", "qwen2", "qwen3", "gemma", "gemma3_text", "phi3"]
)
def test_loss_and_gradients(family, device):
    model, plain = make_pair(family, device)
    assert reasons(model) == []
    with fuses(LAYERS, 1):
        assert_same(train_step(model), train_step(plain))


@each_layout
@pytest.mark.parametrize("autocast", [False, True], ids=["bf16", "autocast"])
def test_loss_and_gradients_in_bf16(family, autocast, device):
    model, plain = make_pair(family, device, tie_word_embeddings=True)
    exact = train_step(plain)
    ids, results = tokens(device), []
    for side, calls in ((model, 1), (plain, 0)):
        side.zero_grad()
        side.to(torch.float32 if autocast else torch.bfloat16)
        with fuses(calls * LAYERS, calls), torch.autocast(device, torch.bfloat16, autocast):
            loss = side(ids, labels=ids).loss
        loss.backward()
        results.append({"loss": loss.detach(), **gradients(side)})
    assert results[0]["loss"].dtype == torch.float32
    assert_as_accurate(*results, exact)


@each_layout
def test_generated_tokens(family, device):
    model, plain = (side.eval() for side in make_pair(family, device))
    assert inspect.signature(model.forward) == inspect.signature(plain.forward)
    with fuses(6 * LAYERS, 0):
        ours = model.generate(tokens(device), max_new_tokens=6, do_sample=False)
    assert ours.equal(plain.generate(tokens(device), max_new_tokens=6, do_sample=False))


def test_a_pretrained_model(pretrained):
    model = transformers.AutoModelForCausalLM.from_pretrained(
        pretrained, dtype=torch.float32
    ).train()
    text = "The product of two matrices has a row for each row of the first."
    ids = transformers.AutoTokenizer.from_pretrained(pretrained)(
        text, return_tensors="pt"
    ).input_ids
    expected = train_step(model, ids)
    optimize(model)
    with fuses(model.config.num_hidden_layers, 1):
        ours = train_step(model, ids)
    assert expected["loss"] < 5  # A model that knows no English has over 10.
    for key, value in expected.items():
        assert (ours[key] - value).norm() <= 1e-4 * value.norm(), key


def test_three_hundred_steps_follow_the_unchanged_model(device):
    # The GPU's sizes fill the fused kernels' tiles.
    hidden, width, vocabulary, batch = (
        (256, 1024, 2048, 32) if device == "cuda" else (32, 48, 64, 2)
    )
    sizes = {"hidden_size": hidden, "intermediate_size": width, "vocab_size": vocabulary}
    pair = make_pair("llama", device, **sizes, num_hidden_layers=1, initializer_range=0.02)
    # Each token is the one before it plus 1 or 2, so the least possible loss is log 2.
    steps = torch.randint(1, 3, (300, batch, 32))
    text = (steps.cumsum(-1) + torch.randint(vocabulary, (300, batch, 1))) % vocabulary
    curves = []
    for side in pair:
        optimizer = torch.optim.AdamW(side.bfloat16().parameters(), 3e-3, fused=True)
        losses = []
        for ids in text.to(device):
            losses.append(train_step(side, ids)["loss"])
            optimizer.step()
        curves.append(torch.stack(losses).view(-1, 20).mean(1))
    assert curves[1][-1] < curves[1][0] / 3
    torch.testing.assert_close(*curves, rtol=0.02, atol=0)
    with fuses(1, 1):
        train_step(pair[0], ids)


@pytest.mark.parametrize("reentrant", [False, True])
def test_gradient_checkpointing(reentrant, device):
    model, plain = make_pair("llama", device)
    model.gradient_checkpointing_enable({"use_reentrant": reentrant})
    with fuses(LAYERS, 1):
        model(tokens(device), labels=tokens(device), use_cache=False)
    assert_same(train_step(model), train_step(plain))


@each_layout
def test_compiles_to_one_graph(family):
    model, plain = make_pair(family)
    compiled, counts = compile_recording(model, [MLP, LOSS])
    ours, theirs = (train_step(x, num_items_in_batch=torch.tensor(9)) for x in (compiled, plain))
    assert_same(list(ours.values()), list(theirs.values()))
    assert counts == [LAYERS + 1]


def test_a_graph_break_in_the_model():
    model, plain = make_pair("llama", num_hidden_layers=1)
    model.model.norm.forward = torch.compiler.disable(model.model.norm.forward)
    compiled, counts = compile_recording(model, [LOSS], fullgraph=False)
    assert_same(list(train_step(compiled).values()), list(train_step(plain).values()))
    assert sum(counts) == 1


def test_torch_func_gets_the_unfused_model():
    model, plain = make_pair("llama")

    def loss(weights):
        return torch.func.functional_call(model, weights, tokens(), {"labels": tokens()}).loss

    train_step(plain)
    with fuses(0, 0):
        assert_same(torch.func.grad(loss)(dict(model.named_parameters())), gradients(plain))


def test_export():
    model, plain = (side.eval() for side in make_pair("llama", use_cache=False))
    exported = torch.export.export(model, (tokens(),))
    assert_same(exported.module()(tokens()).logits, plain(tokens()).logits)


@pytest.mark.parametrize("bf16", [False, True], ids=["fp32", "autocast"])
def test_the_trainer_accumulates_and_evaluates(bf16, tmp_path):
    pytest.importorskip("accelerate")
    rows = torch.randint(1, 96, (8, 12))
    # Batches with different numbers of labels tell a mean of means from the mean.
    data = [
        {"input_ids": x, "labels": x.where(torch.arange(12) > i, -100)} for i, x in enumerate(rows)
    ]
    arguments = transformers.TrainingArguments(
        tmp_path,
        per_device_train_batch_size=2,
        gradient_accumulation_steps=2,
        max_steps=2,
        optim="sgd",
        learning_rate=0.1,
        bf16=bf16,
        use_cpu=True,
        save_strategy="no",
        disable_tqdm=True,
    )
    results = []
    for side, calls in zip(make_pair("llama"), (4, 0), strict=True):
        trainer = transformers.Trainer(side, arguments, train_dataset=data)
        with fuses(calls * LAYERS, calls):
            loss = trainer.train().training_loss
        logits = trainer.predict(data).predictions
        results.append({"loss": torch.tensor(loss), "logits": torch.tensor(logits)})
        results[-1] |= side.state_dict()
        assert not calls or reasons(side) == []
    torch.testing.assert_close(*results, rtol=0, atol=0.06 if bf16 else 1e-5)


@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize(
    ("target", "mlps", "losses"), [("q_proj", LAYERS, 1), ("up_proj", 0, 1), ("lm_head", LAYERS, 0)]
)
def test_peft(target, mlps, losses, when):
    peft = pytest.importorskip("peft")

    def adapt(model):
        torch.manual_seed(2)
        options = {"task_type": "CAUSAL_LM", "init_lora_weights": False}
        return peft.get_peft_model(model, peft.LoraConfig(r=2, target_modules=[target], **options))

    plain = make_model("llama")
    model = copy.deepcopy(plain)
    model = optimize(adapt(model)) if when == "before" else adapt(optimize(model))
    with fuses(mlps, losses):
        assert_same(train_step(model), train_step(adapt(plain)))
    assert reasons(model) == [f"has a peft adapter on {target}"] * (LAYERS + 1 - mlps - losses)


def test_tied_weights_stay_tied_and_are_saved_as_before(tmp_path):
    model, plain = make_pair("llama", tie_word_embeddings=True)
    assert model.lm_head.weight is model.model.embed_tokens.weight
    assert (repr(model), list(model.state_dict())) == (repr(plain), list(plain.state_dict()))
    saved = []
    for name, side in (("ours", model), ("theirs", plain)):
        side.save_pretrained(tmp_path / name)
        saved.append({file.name: file.read_bytes() for file in (tmp_path / name).iterdir()})
    assert saved[0] == saved[1]


def test_resized_embeddings():
    model, plain = make_pair("llama")
    for side in (model, plain):
        torch.manual_seed(2)
        side.resize_token_embeddings(101, mean_resizing=False)
    with fuses(LAYERS, 1):
        assert_same(train_step(model), train_step(plain))


def test_a_deep_copy_is_optimized_and_separate():
    model, plain = make_pair("llama")
    twin = copy.deepcopy(model)
    model.to("meta")
    with fuses(LAYERS, 1):
        assert_same(train_step(twin), train_step(plain))


def test_a_pickle_loads_in_a_new_process(tmp_path):
    model, plain = make_pair("llama")
    torch.save((model, tokens(), train_step(plain)["loss"]), tmp_path / "model.pt")
    script = """if True:
        import sys, torch
        model, tokens, loss = torch.load(sys.argv[1], weights_only=False)
        output = model(tokens, labels=tokens)
        torch.testing.assert_close(output[:2], (loss, None))
        import torch_gemm
        assert len(torch_gemm.optimization_report(model).changed) == 3
    """
    run_python(script, tmp_path / "model.pt")


def test_a_second_call_is_harmless():
    model = optimize(make_model("llama"))
    before = [dict(vars(module)) for module in model.modules()], optimization_report(model)
    optimize(model)
    assert ([vars(module) for module in model.modules()], optimization_report(model)) == before


def test_a_replica_for_data_parallel_runs_itself():
    model = optimize(make_model("llama"))
    for module in (model, model.model.layers[0].mlp):
        replica = module._replicate_for_data_parallel()
        assert replica.forward.__self__ is replica
