"""Our Linear does all that PyTorch's does, and with an activation is not mistaken for it."""

import copy
import io
import pickle
import subprocess
import sys
import warnings
from functools import partial
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import parametrize, prune

import torch_gemm
from torch_gemm.nn import Linear, convert

from .operator_cases import assert_equal, small_integers

ACTIVATIONS = {
    None: nn.Identity(),
    "relu": nn.ReLU(),
    "gelu": nn.GELU(),
    "gelu_tanh": nn.GELU("tanh"),
    "silu": nn.SiLU(),
}
each_activation = pytest.mark.parametrize("activation", ACTIVATIONS)
assert_close = torch.testing.assert_close

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore:.*(prototype stage|beta state)"
)


def twins(activation, device="cpu", **options):
    """Our layer, and PyTorch's modules with the same parameters."""
    theirs = nn.Linear(8, 8, device=device)
    ours = Linear(8, 8, device=device, activation=activation, **options)
    ours.load_state_dict(theirs.state_dict())
    return ours, nn.Sequential(theirs, ACTIVATIONS[activation])


def every_activation(device):
    """As `twins`, with a layer for each activation in a row."""
    ours, theirs = zip(*(twins(activation, device) for activation in ACTIVATIONS), strict=True)
    return nn.Sequential(*ours).eval(), nn.Sequential(*theirs).eval()


def is_ours(result):
    return result.grad_fn.name() == "MygemmBackward"


def compiled_with_graph(model, x):
    graphs = []
    torch.compiler.reset()
    result = torch.compile(model, fullgraph=True, backend=lambda g, _: graphs.append(g) or g)(x)
    return result, graphs[0].code


@each_activation
@pytest.mark.parametrize("layout", [torch.jagged, torch.strided], ids=str)
def test_a_nested_input(device, layout, activation):
    ours, theirs = twins(activation, device)
    rows = [torch.randn(length, 8, device=device) for length in (2, 5)]
    results = ours(torch.nested.nested_tensor(rows, layout=layout)).unbind()
    expected = tuple(theirs(row) for row in rows)
    assert_close(results, expected)
    assert_close(
        torch.autograd.grad(sum(map(torch.sum, results)), ours.weight),
        torch.autograd.grad(sum(map(torch.sum, expected)), theirs[0].weight),
    )


def test_a_jagged_input_compiles():
    ours, theirs = twins("relu")
    x = torch.nested.nested_tensor([torch.randn(2, 8), torch.randn(5, 8)], layout=torch.jagged)
    assert_close(compiled_with_graph(ours, x)[0].values(), theirs(x.values()))


def encoder_layer(device):
    return nn.TransformerEncoderLayer(8, 2, 8, batch_first=True, device=device).eval()


@torch.no_grad()
def test_an_encoder_with_a_padding_mask_and_a_hook(device):
    theirs = nn.TransformerEncoder(encoder_layer(device), 2).eval()
    ours = convert(copy.deepcopy(theirs))
    nested = []
    ours.layers[0].linear1.register_forward_hook(lambda *call: nested.append(call[2].is_nested))
    x = torch.randn(2, 4, 8, device=device)
    mask = torch.tensor([[False] * 4, [False, False, True, True]], device=device)
    assert_close(ours(x, src_key_padding_mask=mask), theirs(x, src_key_padding_mask=mask))
    assert nested == [True]


@pytest.mark.parametrize("sparse", [torch.Tensor.to_sparse, torch.Tensor.to_sparse_csr])
@torch.no_grad()
def test_a_sparse_input(device, sparse):
    ours, theirs = twins("relu", device)
    x = torch.randn(5, 8, device=device)
    assert_close(ours(sparse(x)), theirs(x))


@torch.no_grad()
def test_a_sparse_weight():
    ours, theirs = twins("relu")
    ours.weight = nn.Parameter(ours.weight.to_sparse_csr(), requires_grad=False)
    x = torch.randn(5, 8)
    assert_close(ours(x), theirs(x))


def test_float8_on_the_cpu():
    theirs = nn.Linear(8, 8).to(torch.float8_e4m3fn)
    x = small_integers((5, 8), torch.float8_e4m3fn, "cpu")
    assert_equal(convert(copy.deepcopy(theirs))(x).float(), theirs(x).float())


@pytest.mark.parametrize(("place", "operator"), [("meta", "mygemm.linear"), ("xla", "aten.linear")])
def test_other_devices(place, operator):
    calls = []

    class Record(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            calls.append("aten.linear.default" if function is F.linear else str(function))
            return function(*args, **(kwargs or {}))

    with torch._subclasses.FakeTensorMode(), torch.no_grad():
        parameters = {"weight": torch.empty(7, 8, device=place), "bias": None}
        layer, x = Linear(8, 7, device="meta"), torch.empty(5, 8, device=place)
        with Record():
            result = torch.func.functional_call(layer, parameters, x)
    assert (result.shape, result.device.type) == ((5, 7), place)
    assert [call for call in calls if "linear" in call] == [f"{operator}.default"]


class Quantised(torch.Tensor):
    """Stores int8, as torchao's tensors do, and knows only what nn.Linear needs."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, integers):
        return cls._make_wrapper_subclass(
            cls, integers.shape, dtype=torch.float32, device=integers.device
        )

    def __init__(self, integers):
        self.integers = integers

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        if function in (torch.ops.aten.detach.default, torch.ops.aten.t.default):
            return cls(function(args[0].integers))
        if function is torch.ops.aten.addmm.default:
            return function(*args[:2], args[2].integers / 4)
        raise NotImplementedError(function)


class Halved(torch.Tensor):
    """Has a meaning of its own for F.linear."""

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        with torch._C.DisableTorchFunctionSubclass():
            result = function(*args, **(kwargs or {}))
        return result / 2 if function is F.linear else result


@each_activation
def test_a_weight_quantised_afterwards(device, activation):
    ours, theirs = twins(activation, device)
    integers = small_integers((8, 8), torch.int8, device)
    ours.weight = nn.Parameter(Quantised(integers), requires_grad=False)
    theirs[0].weight = nn.Parameter(integers / 4)
    x = torch.randn(5, 8, device=device)
    assert_close(ours(x), theirs(x))


@pytest.mark.parametrize("name", ["x", "weight", "bias"])
def test_a_subclass_sees_the_call_only_if_it_looks(name):
    class Tagged(torch.Tensor):
        pass

    ours, theirs = twins("relu")
    x = torch.randn(5, 8)

    def call_with(kind):
        tensors = {"x": x, **dict(ours.named_parameters())}
        tensors[name] = tensors[name].as_subclass(kind)
        return torch.func.functional_call(ours, tensors, tensors.pop("x"))

    assert_close(call_with(Halved), theirs(x) / 2)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        assert_close(call_with(Tagged).as_subclass(torch.Tensor), theirs(x))
    assert "mygemm::linear" in {event.name for event in profile.events()}


def quantize_dynamic(model, choice):
    quantization = pytest.importorskip("torch.ao.quantization")
    return quantization.quantize_dynamic(model, choice)


@pytest.mark.parametrize("choice", [Linear, "0"])
def test_dynamic_quantisation(choice):
    ours, theirs = twins(None)
    x = torch.randn(5, 8)
    expected = quantize_dynamic(theirs, {nn.Linear})(x)
    assert not torch.equal(expected, theirs(x))
    assert_equal(quantize_dynamic(nn.Sequential(ours), {choice})(x), expected)
    assert type(ours) is Linear


@pytest.mark.parametrize(
    ("activation", "choice", "reason"),
    [(None, nn.Linear, "name both classes"), ("relu", Linear, "lack the activation")],
)
def test_dynamic_quantisation_says_what_it_leaves(activation, choice, reason):
    ours, theirs = twins(activation)
    with pytest.warns(UserWarning, match=reason):
        model = quantize_dynamic(nn.Sequential(ours), {choice})
    x = torch.randn(5, 8)
    assert_close(model(x), theirs(x))


def reloaded(script):
    file = io.BytesIO()
    torch.jit.save(script, file)
    file.seek(0)
    return torch.jit.load(file)


def test_script(device):
    ours, theirs = every_activation(device)
    last = nn.Linear(8, 3, bias=False, device=device)
    script = reloaded(torch.jit.script(ours.append(convert(copy.deepcopy(last)))))
    x = torch.randn(2, 5, 8, device=device)
    assert_close(script(x), last(theirs(x)))
    assert "mygemm::" not in str(script.inlined_graph)


def test_a_script_keeps_the_precision(device):
    ours, theirs = twins("relu", device, precision="ieee")
    script = reloaded(torch.jit.script(ours))
    x = torch.randn(5, 8, device=device)
    result = script(x)
    assert is_ours(result) and '"ieee"' in script.code
    assert_close(result, theirs(x))
    assert_close(script(torch.nested.nested_tensor([x])).unbind()[0], theirs(x))


@pytest.mark.parametrize(
    "trace",
    [
        lambda model, x: reloaded(torch.jit.trace(model, x)),
        lambda model, x: torch.fx.symbolic_trace(model),
        lambda model, x: torch.export.export(model, (x,), strict=False).module(),
        lambda model, x: torch.export.export(model, (x,), strict=True).module(),
    ],
    ids=["jit", "fx", "export", "strict export"],
)
def test_a_trace_keeps_the_operator(trace):
    ours, theirs = twins("relu")
    traced = trace(ours, torch.randn(5, 8))
    x = torch.randn(5, 8)
    assert "mygemm.linear" in traced.code
    assert_close(traced(x), theirs(x))


def run_onnx(model, x, path, **options):
    pytest.importorskip("onnxscript")
    reference = pytest.importorskip("onnx.reference")
    torch.onnx.export(model, (x,), path, input_names=["x"], verbose=False, **options)
    (result,) = reference.ReferenceEvaluator(str(path)).run(None, {"x": x.cpu().numpy()})
    return torch.from_numpy(result).to(x.device)


@pytest.mark.parametrize("dynamo", [False, True])
def test_onnx_export(device, dynamo, tmp_path):
    ours, theirs = every_activation(device)
    x = torch.randn(5, 8, device=device)
    assert_close(run_onnx(ours, x, tmp_path / "model.onnx", dynamo=dynamo), theirs(x))
    assert is_ours(ours[0](x))


def test_onnx_export_of_a_branch(tmp_path):
    class Branching(nn.Sequential):
        def forward(self, x):
            return torch.cond(x.sum() > 0, lambda x: self[0](x), lambda x: x.neg(), (x,))

    ours, theirs = twins("relu")
    x = torch.rand(5, 8)
    assert_close(run_onnx(Branching(ours).eval(), x, tmp_path / "model.onnx"), theirs(x))


def test_a_parametrization_is_computed_once(device):
    ours, theirs = twins("relu", device)
    calls = []
    for layer in ours, theirs[0]:
        parametrize.register_parametrization(layer, "weight", nn.Tanh())
    ours.parametrizations.weight.register_forward_hook(lambda *call: calls.append(call))
    x = torch.randn(5, 8, device=device)
    result = ours(x)
    assert is_ours(result) and len(calls) == 1
    assert_close(result, theirs(x))


def test_a_pruned_layer_compiles():
    ours, theirs = twins("relu")
    for layer in ours, theirs[0]:
        prune.l1_unstructured(layer, "weight", amount=0.5)
    x = torch.randn(5, 8)
    result, code = compiled_with_graph(nn.Sequential(ours), x)
    assert "mygemm.linear" in code
    assert_close(result, theirs(x))


def adapted(layer, method="LoraConfig", **options):
    """A model of the layer under a peft adapter that has been trained away from the identity."""
    peft = pytest.importorskip("peft")
    options = options or {"target_modules": ["0"]}
    model = peft.get_peft_model(nn.Sequential(layer), getattr(peft, method)(**options)).eval()
    for parameter in model.parameters():
        if parameter.requires_grad:
            nn.init.normal_(parameter, std=0.3)
    return model


@pytest.mark.parametrize("method", ["LoraConfig", "LoHaConfig"])
@pytest.mark.parametrize("merge", ["merge_and_unload", "merge_adapter"])
def test_an_adapter_after_the_activation_is_not_merged(device, method, merge):
    ours, theirs = twins("relu", device)
    with pytest.warns(UserWarning, match="cannot be merged"):
        model = adapted(ours, method)
    x = torch.randn(5, 8, device=device)
    before = model(x)
    for twin in model, copy.deepcopy(model):
        with pytest.raises(RuntimeError, match=r"cannot be merged into .* activation='relu'"):
            getattr(twin, merge)()
        assert_equal(twin(x), before)
    assert_close(model.unload()(x), theirs(x))


@pytest.mark.parametrize(
    ("activation", "adapt"),
    [
        (None, adapted),
        ("relu", partial(adapted, target_modules=[], target_parameters=["0.weight"])),
        ("relu", partial(adapted, method="OFTConfig", target_modules=["0"], oft_block_size=4)),
    ],
    ids=["plain layer", "on the weight", "on the input"],
)
def test_an_adapter_before_the_activation_is_merged(activation, adapt, recwarn):
    ours, theirs = twins(activation)
    model, x = adapt(ours), torch.randn(5, 8)
    before = model(x)
    assert not torch.allclose(before, theirs(x), atol=0.01)
    assert_close(model.merge_and_unload()(x), before)
    assert not [warning for warning in recwarn if "torch_gemm" in str(warning.message)]


@pytest.mark.parametrize("name", ["linear1", "linear2"])
@torch.no_grad()
def test_an_encoder_layers_fast_path_does_not_skip_the_activation(device, name):
    ours = encoder_layer(device)
    theirs = copy.deepcopy(ours)  # Its parts are called one by one below.
    fused, apart = twins("silu", device)
    setattr(ours, name, fused)
    setattr(theirs, name, apart)
    x = torch.randn(2, 4, 8, device=device)
    attended = theirs.norm1(x + theirs.self_attn(x, x, x, need_weights=False)[0])
    expected = theirs.norm2(attended + theirs.linear2(theirs.linear1(attended).relu()))
    assert_close(ours(x), expected)


def test_attention_refuses_an_activation_that_it_would_skip():
    attention = nn.MultiheadAttention(8, 2)
    attention.out_proj = Linear(8, 8)
    with pytest.raises(ValueError, match="never calls it"):
        attention.out_proj = Linear(8, 8, activation="relu")


def test_replacing_a_fused_layer_by_a_quantisers_warns():
    class Int8Linear(nn.Linear):
        pass

    model = nn.Sequential(*(Linear(8, 8, activation="relu") for _ in range(2)), Linear(8, 8))
    with pytest.warns(UserWarning, match="Int8Linear replaces '0'.* does not apply"):
        model[0] = Int8Linear(8, 8)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        model[1], model[2] = nn.Linear(8, 8), Int8Linear(8, 8)


def test_the_guard_comes_with_an_unpickled_layer_and_not_with_the_import():
    script = """if True:
        import pickle, sys, torch, torch_gemm
        assert not {"onnx", "peft", "torchao", "torch._dynamo", "transformers"} & set(sys.modules)
        torch_gemm.nn.Linear(8, 8)
        assert not torch.nn.modules.module._global_module_registration_hooks
        torch.nn.MultiheadAttention(8, 2).out_proj = pickle.load(sys.stdin.buffer)"""
    result = subprocess.run(
        [sys.executable, "-c", script],
        cwd=Path(torch_gemm.__file__).parents[1],
        input=pickle.dumps(Linear(8, 8, activation="relu")),
        capture_output=True,
    )
    assert b"ValueError: out_proj cannot be" in result.stderr, result.stderr.decode()
