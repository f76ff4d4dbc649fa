"""torch_gemm.optim.Muon takes the steps of torch.optim.Muon."""

import copy
import weakref

import pytest
import torch
from torch.nn import Parameter
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from torch_gemm import optim

KINDS = (optim.Muon, torch.optim.Muon)
MIXED = [(24, 64), (64, 24), (24, 64), (32, 32), (64, 24), (3, 5), (0, 4), (24, 64)]


def parameters(shapes, device, dtype=torch.float32):
    """Small, so that a 16-bit parameter's own rounding does not hide its update."""
    torch.manual_seed(0)
    return [Parameter((torch.randn(shape) / 100).to(device, dtype)) for shape in shapes]


def params_of(optimizer):
    return [param for group in optimizer.param_groups for param in group["params"]]


def set_gradients(optimizer, seed=1):
    torch.manual_seed(seed)
    for index, param in enumerate(params_of(optimizer)):
        # Unlike sizes show up a norm that is shared within a batch.
        param.grad = (torch.randn(param.shape) * 3 ** (index % 4)).to(param.device, param.dtype)


def train(optimizer, seeds=(1, 2, 3)):
    for seed in seeds:
        set_gradients(optimizer, seed)
        optimizer.step()
    return optimizer


def assert_alike(ours, theirs):
    # Five rounds magnify a differently rounded sum to a few hundredths of the update.
    for mine, other in zip(params_of(ours), params_of(theirs), strict=True):
        assert (mine.double() - other.double()).norm() <= 0.04 * other.double().norm()
    torch.testing.assert_close(ours.state_dict()["state"], theirs.state_dict()["state"])


class Watch(TorchDispatchMode):
    """Records the operators, and the most bytes that their new results hold at once."""

    def __init__(self):
        super().__init__()
        self.calls, self.live, self.peak = [], {}, 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        def storages(tree):
            tensors = [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]
            return {t.untyped_storage().data_ptr(): t.untyped_storage() for t in tensors}

        result = func(*args, **(kwargs or {}))
        self.calls.append((func.name(), getattr(result, "shape", None)))
        old = storages(args)
        for address, storage in storages(result).items():
            if address not in old:
                self.live[address] = storage.nbytes()
                weakref.finalize(storage, self.live.pop, address)
        self.peak = max(self.peak, sum(self.live.values()))
        return result

    def shapes(self, operator):
        return [tuple(shape) for name, shape in self.calls if name == operator]


@pytest.mark.parametrize(
    "shapes",
    [[(40, 136)] * 2, [(136, 40)] * 2, [(48, 48)] * 2, [(1, 1), (1, 7), (7, 1)], [(0, 4)], MIXED],
    ids=["wide", "tall", "square", "tiny", "empty", "mixed"],
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16, torch.float64])
def test_shapes_and_dtypes(shapes, dtype, device):
    assert_alike(*(train(kind(parameters(shapes, device, dtype), lr=0.1)) for kind in KINDS))


@pytest.mark.parametrize(
    "options",
    [
        {"lr": 0.5},
        {"weight_decay": 0},
        {"weight_decay": 5},
        {"momentum": 0},
        {"momentum": 0.4},
        {"nesterov": False},
        {"ns_coefficients": (1.5, -0.5, 0)},
        {"eps": 100},
        {"ns_steps": 0},
        {"ns_steps": 2},
        {"adjust_lr_fn": "original"},
        {"adjust_lr_fn": "match_rms_adamw"},
    ],
    ids=str,
)
def test_options(options, device):
    options = {"lr": 0.1, **options}
    assert_alike(*(train(kind(parameters(MIXED, device), **options)) for kind in KINDS))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_decay_rounds_as_pytorchs(dtype, device):
    options = {"lr": 0.03, "weight_decay": 0.7, "ns_coefficients": (0, 0, 0)}
    ours, theirs = (train(kind(parameters(MIXED, device, dtype), **options)) for kind in KINDS)
    torch.testing.assert_close(params_of(ours), params_of(theirs), rtol=0, atol=0)


@pytest.mark.parametrize("shape", [(), (1,), (1, 1, 1)])
@pytest.mark.parametrize("on_host", [False, True])
def test_tensor_lr(shape, on_host, device):
    lr = torch.full(shape, 0.1, device="cpu" if on_host else device)
    ours, theirs = (kind(parameters([(8, 24), (24, 8)] * 2, device), lr, 2) for kind in KINDS)
    with Watch() as watch:
        train(ours)
    assert_alike(ours, train(theirs))
    assert on_host or "aten::_local_scalar_dense" not in dict(watch.calls)


def test_groups_schedulers_and_missing_gradients(device):
    def run(kind):
        params = parameters(MIXED, device)
        groups = [{"params": params[:3]}, {"params": params[3:], "lr": 0.3, "momentum": 0.5}]
        optimizer = kind(groups, lr=0.1)
        scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
        for seed in (1, 2, 3):
            set_gradients(optimizer, seed)
            params[0].grad = params[seed].grad = None
            optimizer.step()
            scheduler.step()
        assert params[0] not in optimizer.state
        return optimizer

    assert_alike(*map(run, KINDS))


def test_strided_and_repeated_parameters(device):
    def run(kind):
        plain, other = parameters([(24, 64), (64, 24)], device)
        with pytest.warns(UserWarning, match="duplicate"):
            return train(kind([plain, Parameter(other.detach().T), plain], lr=0.1))

    assert_alike(*map(run, KINDS))


def test_closure_and_hooks_run_once(device):
    (param,) = parameters([(4, 8)], device)
    torch.optim.Muon([param])  # This wraps the base class's step in the hooks too.
    optimizer, events = optim.Muon([param]), []
    optimizer.register_step_pre_hook(lambda *_: events.append("before"))
    optimizer.register_step_post_hook(lambda *_: events.append("after"))

    def closure():
        events.append("closure")
        param.sum().backward()
        return 7

    assert optimizer.step(closure) == 7
    assert events == ["before", "closure", "after"]
    assert param in optimizer.state


@pytest.mark.parametrize(("first", "second"), [KINDS, KINDS[::-1]])
def test_state_dict_loads_mid_run(first, second, device):
    old = train(first(parameters(MIXED, device), lr=0.1, momentum=0.8))
    new = second(copy.deepcopy(params_of(old)))
    new.load_state_dict(copy.deepcopy(old.state_dict()))
    assert new.state_dict()["param_groups"] == old.state_dict()["param_groups"]
    assert_alike(train(new, (4, 5)), train(old, (4, 5)))


def test_zero_gradients_only_decay(device):
    params = parameters(MIXED, device)
    expected = [param.detach() * 0.75 for param in params]
    for param in params:
        param.grad = torch.zeros_like(param)
    optim.Muon(params, lr=0.5, weight_decay=0.5).step()
    torch.testing.assert_close(params, expected, rtol=0, atol=0)


def test_a_nan_stays_in_its_parameter(device):
    optimizer = optim.Muon(params := parameters([(8, 24)] * 3, device))
    set_gradients(optimizer)
    params[1].grad[0, 0] = torch.nan
    optimizer.step()
    assert [bool(param.isfinite().all()) for param in params] == [True, False, True]


@pytest.mark.parametrize("nesterov", [False, True])
def test_gradients_and_momentum_are_not_normalised(nesterov, device):
    (param,) = parameters([(8, 24)], device, torch.bfloat16)
    optimizer = optim.Muon([param], momentum=0.5, nesterov=nesterov)
    set_gradients(optimizer)
    grad = param.grad.clone()
    optimizer.step()
    assert torch.equal(param.grad, grad)
    assert torch.equal(optimizer.state[param]["momentum_buffer"], grad / 2)


def test_parameters_of_one_shape_share_their_products(device):
    optimizer = optim.Muon(parameters(MIXED, device), ns_steps=1)
    with Watch() as watch:
        train(optimizer, [1])
    assert watch.shapes("mygemm::baddbmm") == [(3, 24, 64), (2, 64, 24), (1, 32, 32), (1, 3, 5)]
    assert watch.shapes("mygemm::symmetric_mm")[:4] == [(3, 24, 24)] * 2 + [(2, 24, 24)] * 2


@pytest.mark.parametrize("shape", [(32, 32), (16, 64), (64, 16)])
@pytest.mark.parametrize(
    ("dtype", "sizes"),
    [(torch.bfloat16, [5, 4]), (torch.float32, [5, 4]), (torch.float64, [4, 4, 1])],
)
def test_memory_is_bounded(shape, dtype, sizes, device, monkeypatch):
    monkeypatch.setattr(optim, "MUON_BATCH_BYTES", 40 * 1024)
    ours, theirs = (
        train(kind(parameters([shape] * 9, device, dtype), lr=0.1, ns_steps=2)) for kind in KINDS
    )
    with Watch() as watch:
        ours.step()
    theirs.step()
    assert [batch for batch, *_ in watch.shapes("mygemm::baddbmm")[::2]] == sizes
    assert 20 * 1024 < watch.peak <= 40 * 1024
    assert_alike(ours, theirs)


def test_a_matrix_over_the_bound_goes_alone(device, monkeypatch):
    monkeypatch.setattr(optim, "MUON_BATCH_BYTES", 100)
    with Watch() as watch:
        train(optim.Muon(parameters([(8, 24)] * 2, device), ns_steps=1), [1])
    assert watch.shapes("mygemm::baddbmm") == [(1, 8, 24)] * 2


def test_a_subclass_takes_pytorchs_step(device):
    class Subclass(torch.Tensor):
        pass

    def run(kind):
        plain, other = parameters([(8, 24)] * 2, device)
        return train(kind([plain, Parameter(other.detach().as_subclass(Subclass))], lr=0.1))

    with Watch() as watch:
        ours = run(optim.Muon)
    assert set(watch.shapes("mygemm::baddbmm")) == {(1, 8, 24)}
    assert torch.equal(params_of(ours)[1], params_of(run(torch.optim.Muon))[1])


@pytest.mark.parametrize(
    "case", ["sparse", "complex", "vector", "added vector", "lr", "steps", "coefficients"]
)
def test_errors_are_pytorchs(case, device):
    def run(kind):
        dtype = torch.complex64 if case == "complex" else torch.float32
        params = parameters([(4,) if case == "vector" else (4, 4)], device, dtype)
        options = {
            "lr": {"lr": -1},
            "steps": {"ns_steps": 100},
            "coefficients": {"ns_coefficients": (1, 2)},
        }
        optimizer = kind(params, **options.get(case, {}))
        if case == "added vector":
            optimizer.add_param_group({"params": parameters([(4,)], device)})
        set_gradients(optimizer)
        if case == "sparse":
            params[0].grad = params[0].grad.to_sparse()
        optimizer.step()

    with pytest.raises((ValueError, RuntimeError)) as theirs:
        run(torch.optim.Muon)
    with pytest.raises(theirs.type) as ours:
        run(optim.Muon)
    assert str(ours.value) == str(theirs.value)
