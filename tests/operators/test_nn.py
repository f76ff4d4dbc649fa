"""The Linear layer, and converting a model to it."""

import copy
import pickle

import pytest
import torch

import torch_gemm

from .operator_cases import assert_equal, small_integers


def test_it_is_pytorchs_layer_with_an_activation(device):
    theirs = torch.nn.Linear(3, 7, device=device)
    ours = torch_gemm.nn.Linear(3, 7, device=device, activation="silu", precision="ieee")
    ours.load_state_dict(theirs.state_dict())
    assert_equal(ours.state_dict(), theirs.state_dict())
    x = torch.randn(2, 5, 3, device=device)
    torch.testing.assert_close(ours(x), torch.nn.functional.silu(theirs(x)))
    assert repr(ours).endswith("bias=True, activation='silu', precision='ieee')")


def test_a_bad_option_is_refused_at_once():
    with pytest.raises(ValueError, match="activation must be None or one of"):
        torch_gemm.nn.Linear(3, 7, activation="tanh")
    with pytest.raises(ValueError, match="precision must be None or one of"):
        torch_gemm.nn.convert(torch.nn.Linear(3, 7), precision="low")


def test_converting_keeps_parameters_ties_and_hooks(device):
    embedding, head = torch.nn.Embedding(11, 4), torch.nn.Linear(4, 11, bias=False)
    head.weight = embedding.weight
    model = torch.nn.Sequential(embedding, torch.nn.Sequential(torch.nn.Linear(4, 4)), head)
    model.to(device)
    seen = []
    head.register_forward_hook(lambda module, inputs, result: seen.append(result))
    tokens = torch.arange(11, device=device)
    expected = model(tokens)
    parameters = {name: id(p) for name, p in model.named_parameters(remove_duplicate=False)}

    assert torch_gemm.nn.convert(model, precision="ieee") is model
    assert type(model[1][0]) is type(model[2]) is torch_gemm.nn.Linear
    assert model[2] is head and head.precision == "ieee"
    assert {name: id(p) for name, p in model.named_parameters(remove_duplicate=False)} == parameters
    result = model(tokens)
    assert result.grad_fn.name() == "MygemmBackward" and seen[-1] is result
    torch.testing.assert_close(result, expected)


def test_a_converted_layer_can_be_copied_and_pickled():
    layer = torch_gemm.nn.convert(torch.nn.Linear(3, 7))
    x = small_integers((5, 3), torch.float32, "cpu")
    for twin in copy.deepcopy(layer), pickle.loads(pickle.dumps(layer)):
        assert type(twin) is torch_gemm.nn.Linear
        assert_equal(twin(x), layer(x))


def test_converting_leaves_alone_what_may_compute_something_else():
    class Doubling(torch.nn.Linear):
        def forward(self, x):
            return 2 * super().forward(x)

    class Quantised(torch.Tensor):
        pass

    quantised = torch.nn.Linear(4, 4)
    quantised.weight = torch.nn.Parameter(quantised.weight.detach().as_subclass(Quantised))
    normalised = torch.nn.utils.parametrizations.weight_norm(torch.nn.Linear(4, 4))
    model = torch.nn.Sequential(Doubling(4, 4), normalised, quantised)
    classes = [type(layer) for layer in model]
    assert [type(layer) for layer in torch_gemm.nn.convert(model)] == classes
