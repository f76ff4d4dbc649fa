"""When optimize(model) fuses a language model's loss, and what becomes of the logits."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from torch_gemm import optimize

from .models import (
    HIDDEN,
    LAYERS,
    LOSS,
    VOCABULARY,
    assert_same,
    compile_recording,
    each_family,
    fuses,
    make_config,
    make_model,
    make_pair,
    operator_runs,
    reasons,
    tokens,
    train_step,
    transformers,
)

IDS = tokens()


def assert_trains_alike(model, plain, losses, **options):
    with operator_runs(losses, LOSS):
        assert_same(train_step(model, **options), train_step(plain, **options))


@pytest.mark.parametrize(
    "options",
    [
        {"labels": IDS.where(IDS % 3 > 0, -100)},
        {"labels": IDS.where(IDS % 3 > 0, 7), "ignore_index": 7},
        {"num_items_in_batch": 50},
        {"num_items_in_batch": torch.tensor(50)},
        {"shift_labels": IDS.flip(1)},
        {"shift_labels": IDS.flatten()},
        {"labels": IDS[:, -4:], "logits_to_keep": 4},
        {"shift_labels": IDS[:, :2].clone(), "logits_to_keep": torch.tensor([1, 5])},
    ],
    ids=lambda options: "+".join(options),
)
def test_the_arguments_of_the_loss(options):
    assert_trains_alike(*make_pair("llama"), 1, **options)


@pytest.mark.parametrize(
    "options",
    [{"logits_to_keep": 4}, {"labels": IDS.int()}, {"labels": IDS + VOCABULARY}],
    ids=["too many", "int32", "out of range"],
)
def test_bad_labels_raise_what_they_did(options):
    errors = []
    for side in make_pair("llama"):
        with pytest.raises((ValueError, RuntimeError, IndexError)) as error:
            train_step(side, **options)
        errors.append(error.type)
    assert errors[0] is errors[1]


@each_family
def test_a_routers_auxiliary_loss_is_added(family):
    model, plain = make_pair(family, output_router_logits=True, router_aux_loss_coef=0.5)
    assert_trains_alike(model, plain, 1)


def test_a_head_with_a_bias():
    model, plain = make_pair("llama")
    bias = torch.randn(VOCABULARY)
    for side in (model, plain):
        side.lm_head.bias = nn.Parameter(bias.clone())
    assert_trains_alike(model, plain, 1)


@pytest.mark.parametrize("return_dict", [True, False])
def test_in_training_the_logits_are_none_and_keep_their_place(return_dict):
    options = {"labels": IDS, "return_dict": return_dict, "use_cache": False}
    ours, theirs = (side(IDS, output_hidden_states=True, **options) for side in make_pair("llama"))
    assert type(ours) is type(theirs)
    assert_same(ours[:], (theirs[0], None, theirs[2]))
    assert not return_dict or ours.logits is ours["logits"] is None


@pytest.mark.parametrize("how", ["eval", "no_grad", "no labels", "backbone alone"])
def test_otherwise_the_logits_are_kept(how):
    plain = make_model("llama").train(how != "eval")
    model = copy.deepcopy(plain)
    optimize(model.model if how == "backbone alone" else model)
    labels = None if how == "no labels" else IDS
    with fuses(LAYERS, 0), torch.set_grad_enabled(how != "no_grad"):
        ours, theirs = (side(IDS, labels=labels, use_cache=False) for side in (model, plain))
    assert_same(ours[:], theirs[:])


@pytest.mark.parametrize("family", ["gemma2", "cohere", "granite"])
def test_a_model_that_changes_its_logits_keeps_its_loss(family):
    model, plain = make_pair(family)
    assert reasons(model) == ["changes its logits, or uses them outside transformers' loss"]
    assert_trains_alike(model, plain, 0)


@pytest.mark.parametrize("compiled", [False, True])
def test_a_cap_that_is_set_later_is_applied(compiled):
    model, plain = make_pair("gemma3_text", num_hidden_layers=1)
    run, counts = compile_recording(model, [LOSS]) if compiled else (model, None)
    assert run(IDS, labels=IDS).logits is None
    model.config.final_logit_softcapping = plain.config.final_logit_softcapping = 0.5
    assert_same(*(side(IDS, labels=IDS, use_cache=False)[:] for side in (run, plain)))
    assert not compiled or counts == [1, 0]


class Custom(transformers.LlamaForCausalLM):
    """Does what `before` and `after` say with its logits, around the loss."""

    before = after = None

    def forward(self, input_ids, labels, **options):
        logits = self.lm_head(self.model(input_ids).last_hidden_state)
        logits = self.before(self, logits) if self.before else logits
        loss = self.loss_function(logits, labels, VOCABULARY)
        loss = loss + self.after(self, logits) if self.after else loss
        return transformers.modeling_outputs.CausalLMOutput(loss, logits)


def ban_a_token(model, logits):
    logits[..., 0] = -9.0
    return logits


def keep(model, logits):
    model.kept = logits
    return model.kept + type(model.kept).sum(model.kept)


@pytest.mark.parametrize(
    ("when", "use"),
    [
        ("before", lambda model, logits: 2 * logits),
        ("before", lambda model, logits: logits[:, :, :VOCABULARY]),
        ("before", lambda model, logits: logits.mul_(3)),
        ("before", lambda model, logits: torch.cat([logits], dim=-1).tanh()),
        ("before", lambda model, logits: torch.linspace(0, 1, VOCABULARY) * logits),
        ("before", lambda model, logits: logits - model.lm_head.weight[:, 0]),
        ("before", ban_a_token),
        ("before", keep),
        ("after", lambda model, logits: torch.logsumexp(input=logits, dim=-1).square().mean()),
        ("after", lambda model, logits: F.softmax(logits, -1).amax()),
    ],
)
def test_any_other_use_gets_the_real_logits(when, use):
    plain = Custom(make_config("llama"))
    model = optimize(copy.deepcopy(plain))
    assert_trains_alike(model, plain, 1)
    for side in (model, plain):
        setattr(side, when, use)
    assert_trains_alike(model, plain, int(when == "after"))
    assert_same(model(IDS, labels=IDS).logits, plain(IDS, labels=IDS).logits)
    assert len(reasons(model)) == 1


def peek_in(mode):
    def peek(model, logits):
        with mode():
            logits.argmax(-1)
        return logits

    return peek


MODES = {
    "no_grad": torch.no_grad,
    "inference": torch.inference_mode,
    "autocast": lambda: torch.autocast("cpu", torch.bfloat16),
}


@pytest.mark.parametrize(
    ("mode", "compiled"),
    [*((mode, False) for mode in MODES), ("no_grad", True), ("autocast", True)],
)
def test_the_logits_are_computed_in_the_mode_of_the_heads_call(mode, compiled):
    plain = Custom(make_config("llama", num_hidden_layers=1, use_cache=False))
    plain.loss_type = "ForCausalLM"  # Else transformers logs a warning, which does not compile.
    model = optimize(copy.deepcopy(plain))
    model.before = plain.before = peek_in(MODES[mode])
    run = compile_recording(model)[0] if compiled else model
    run(IDS, labels=IDS).loss.backward()
    assert_same(model.lm_head.weight.grad, train_step(plain)["lm_head.weight"])


@pytest.mark.parametrize(("mode", "losses"), [("no_grad", 0), ("autocast", 1)])
def test_the_loss_follows_the_mode_of_the_heads_call(mode, losses):
    class Moody(transformers.LlamaForCausalLM):
        def forward(self, input_ids, labels, **options):
            hidden = self.model(input_ids).last_hidden_state
            with MODES[mode]() if input_ids is IDS else torch.enable_grad():
                logits = self.lm_head(
                    hidden.bfloat16() if torch.is_autocast_enabled("cpu") else hidden
                )
            loss = self.loss_function(logits, labels, VOCABULARY)
            return transformers.modeling_outputs.CausalLMOutput(loss, logits)

    plain = Moody(make_config("llama"))
    model = optimize(copy.deepcopy(plain))
    with operator_runs(losses, LOSS):
        ours, theirs = (side(IDS, labels=IDS).loss for side in (model, plain))
    assert ours.requires_grad == theirs.requires_grad
    torch.testing.assert_close(ours, theirs, rtol=1e-3, atol=0)


def test_a_patched_cross_entropy_is_a_loss_of_its_own(monkeypatch):
    model, plain = make_pair("llama")
    utils = transformers.loss.loss_utils
    usual = utils.fixed_cross_entropy
    monkeypatch.setattr(utils, "fixed_cross_entropy", lambda *args, **kw: 2 * usual(*args, **kw))
    assert_trains_alike(model, plain, 0)
    assert reasons(model) == ["has a loss function of its own"]


def test_a_subclass_may_call_super():
    class Halved(transformers.LlamaForCausalLM):
        def forward(self, *args, **kwargs):
            output = super().forward(*args, **kwargs)
            output.loss = output.loss / 2
            return output

    plain = Halved(make_config("llama"))
    assert_trains_alike(optimize(copy.deepcopy(plain)), plain, 1)


def own_loss(model):
    model.loss_function = lambda logits, **options: logits.square().mean()


def hook_head(model):
    model.lm_head.register_forward_hook(lambda module, inputs, output: 2 * output)


def hook_model(model):
    def add_penalty(module, inputs, output):
        output.loss = output.loss + output.logits.square().mean()

    model.register_forward_hook(add_penalty)


def deepen_head(model):
    model.lm_head = nn.Sequential(nn.RMSNorm(HIDDEN), model.lm_head)


ALTERATIONS = {
    own_loss: "loss function of its own",
    hook_head: "hooks on lm_head",
    hook_model: "may read the logits",
    deepen_head: "Sequential",
}


@pytest.mark.parametrize("alter", ALTERATIONS)
@pytest.mark.parametrize("when", ["before", "after"])
def test_an_altered_model_keeps_its_loss(alter, when):
    plain = make_model("llama")
    model = optimize(copy.deepcopy(plain)) if when == "after" else copy.deepcopy(plain)
    alter(model)
    alter(plain)
    assert_trains_alike(optimize(model), plain, 0)
    (reason,) = reasons(model)
    assert ALTERATIONS[alter] in reason


def test_optimize_runs_no_submodule_and_draws_no_random_number():
    model, calls = make_model("llama"), []
    model.model.register_forward_pre_hook(lambda *arguments: calls.append(arguments))
    state = torch.get_rng_state()
    assert reasons(optimize(model)) == []
    assert not calls and torch.get_rng_state().equal(state)
