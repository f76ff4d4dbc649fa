"""torch.export, AOTInductor, activation checkpointing and the profiler."""

import re
from functools import partial

import pytest
import torch
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts

import torch_gemm

from .operator_cases import arguments, assert_equal


class Model(torch.nn.Module):
    def __init__(self, device):
        super().__init__()
        self.first = torch_gemm.nn.Linear(8, 16, device=device, activation="gelu_tanh")
        self.second = torch_gemm.nn.Linear(16, 4, bias=False, device=device, activation="relu")
        self.last = torch_gemm.nn.Linear(4, 4, device=device, precision="ieee")

    def forward(self, x):
        y = self.last(self.second(self.first(x)))
        return torch_gemm.matmul(y.sin(), y.mT).tanh()


def export(model, device):
    sizes = {0: torch.export.Dim("batch", max=64), 1: torch.export.Dim("tokens", max=512)}
    return torch.export.export(
        model, (torch.randn(3, 5, 8, device=device),), dynamic_shapes=[sizes]
    )


def operators_in(program):
    return {str(node.target) for node in program.graph.nodes if "mygemm" in str(node.target)}


def gradients(function, model, x):
    return torch.autograd.grad(function(x).sum(), list(model.parameters()))


def test_export_saves_loads_and_trains(device, tmp_path):
    model = Model(device)
    program = export(model, device)
    assert operators_in(program) == {"mygemm.linear.default", "mygemm.matmul.default"}
    torch.export.save(program, tmp_path / "model.pt2")
    loaded = torch.export.load(tmp_path / "model.pt2").module()
    x = torch.randn(2, 9, 8, device=device)
    assert_equal(loaded(x), model(x))
    assert_equal(gradients(loaded, loaded, x), gradients(model, model, x))


def in_block(block):
    def forward(x):
        with block():
            return x @ x

    return forward


def calling(function):
    def forward(x):
        function()
        return x @ x

    return forward


class Forward(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


USES_OF_SETTINGS = {
    "batch_invariant": in_block(torch_gemm.batch_invariant),
    "enabled": in_block(torch_gemm.enabled),
    "is_batch_invariant": lambda x: x if torch_gemm.is_batch_invariant() else x @ x,
    "set_batch_invariant": calling(lambda: torch_gemm.set_batch_invariant(False)),
    "disable": calling(torch_gemm.disable),
    "routing_report": calling(torch_gemm.routing_report),
}


@pytest.mark.parametrize("use", USES_OF_SETTINGS)
def test_settings_are_left_out_of_an_exported_program(use):
    x = torch.randn(3, 3)
    with pytest.warns(UserWarning, match="exported program does not hold torch_gemm's settings"):
        program = torch.export.export(Forward(USES_OF_SETTINGS[use]), (x,), strict=False)
    assert operators_in(program) == set()
    assert_equal(program.module()(x), x @ x)
    assert not torch_gemm.is_batch_invariant() and not torch_gemm.is_enabled()


@pytest.mark.parametrize("use", USES_OF_SETTINGS)
def test_strict_export_refuses_settings(use):
    with pytest.raises(RuntimeError, match="outside the function that is compiled or exported"):
        torch.export.export(Forward(USES_OF_SETTINGS[use]), (torch.randn(3, 3),), strict=True)
    assert not torch_gemm.is_batch_invariant() and not torch_gemm.is_enabled()


@pytest.mark.parametrize("strict", [False, True])
def test_export_under_routing_keeps_atens_operators(routed, strict):
    class Layer(torch.nn.Linear):
        def forward(self, x):
            return super().forward(x[:, 1:]) if torch_gemm.is_enabled() else x

    model, x = Layer(4, 5, device=routed), torch.randn(3, 2, 4, device=routed)
    with torch_gemm.enabled(), torch_gemm.batch_invariant():
        sizes = [{0: torch.export.Dim("batch", min=2)}]
        program = torch.export.export(model, (x,), dynamic_shapes=sizes, strict=strict)
        assert torch.ops.aten.linear.default in {node.target for node in program.graph.nodes}
        assert_equal(program.module()(x[:2]), model(x[:2]))


class EveryOperator(Model):
    def forward(self, x):
        y = super().forward(x)
        z = torch_gemm.baddbmm(y, y, y) + torch_gemm.baddbmm(y, y, y, beta=2, alpha=0.5)
        signs = x.flatten(0, 1).sign().to(torch.int8)
        counts = torch_gemm.mm(signs, signs.T, out_dtype=torch.int32)
        scale = x.new_full((1,), 0.5)
        out = torch_gemm.matmul(x, x.mT, out=torch.empty_like(y))
        gram = torch_gemm.symmetric_mm(x, x.mT)
        gram = torch_gemm.symmetric_mm(x, x.mT, gram, beta=2, alpha=0.5)
        gated = torch_gemm.gated_linear(x.half(), *self.first.weight.half().chunk(2))
        ends = (x[:, 0] > 0).sum(1).cumsum(0, dtype=torch.int32)
        grouped = torch_gemm.grouped_mm(x[0], x.mT, ends, bias=y[:, 0])
        scaled = torch_gemm.scaled_mm(signs, signs.T, scale, scale)
        fp8 = x.sign().to(torch.float8_e4m3fn)
        scaled_groups = torch_gemm.scaled_grouped_mm(fp8[0], fp8.mT, scale, 2, ends)
        return z, counts, scaled, out, gram, gated, grouped, scaled_groups


def test_aot_inductor(device, tmp_path):
    model = EveryOperator(device).requires_grad_(False)
    path = torch._inductor.aoti_compile_and_package(
        export(model, device), package_path=str(tmp_path / "model.pt2")
    )
    compiled = torch._inductor.aoti_load_package(path)
    x = torch.randn(2, 9, 8, device=device)
    torch.testing.assert_close(compiled(x), model(x))
    assert count_calls(lambda: compiled(x), "mygemm::_mm_activation") == 2
    assert count_calls(lambda: compiled(x), "mygemm::_gated_mm") == 1


def count_calls(function, name):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        function()
    return sum(event.name == name for event in profile.events())


@pytest.mark.parametrize("use_reentrant", [False, True])
def test_checkpointing(device, use_reentrant):
    model, x = Model(device), torch.randn(3, 5, 8, device=device, requires_grad=True)
    expected = gradients(model, model, x)
    checkpoint(model, x, use_reentrant=use_reentrant).sum().backward()
    assert_equal(tuple(parameter.grad for parameter in model.parameters()), expected)


def test_selective_checkpointing_saves_every_product(device):
    model, x = Model(device), torch.randn(3, 5, 8, device=device)
    recomputed = []

    class Watch(torch.utils._python_dispatch.TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            recomputed.append(function.namespace == "mygemm")
            return function(*args, **(kwargs or {}))

    def products_in_backward(result):
        recomputed.clear()
        with Watch():
            grads = torch.autograd.grad(result.sum(), list(model.parameters()))
        return sum(recomputed), grads

    def saving(operators):
        contexts = partial(create_selective_checkpoint_contexts, operators)
        return checkpoint(model, x, use_reentrant=False, context_fn=contexts)

    count, expected = products_in_backward(model(x))
    assert_equal(products_in_backward(saving(torch_gemm.product_operators())), (count, expected))
    assert_equal(products_in_backward(saving([])), (count + 4, expected))


@pytest.mark.gpu
@pytest.mark.parametrize("family", ["tiled", "wmma", "mma", "wgmma"])
def test_the_profiler_names_the_family_and_the_tile(family):
    a, b = arguments("mm", "cuda", torch.float16, m=2048, n=2048, k=512)
    if family == "wgmma" and torch_gemm.explain(a, b).family != family:
        pytest.skip("this GPU or build lacks wgmma")
    plan = torch_gemm.explain(a, b, kernel=family).kernel
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        torch_gemm.mm(a, b, kernel=plan)
        torch.cuda.synchronize()
    rows, columns = re.search(r"(\d+)x(\d+)", plan).groups()
    names = [event.name for event in profile.events()]
    namespace = "hopper" if family == "wgmma" else family
    assert any(re.search(rf"mygemm::{namespace}::.*\b{rows}, {columns}\b", n) for n in names), names
