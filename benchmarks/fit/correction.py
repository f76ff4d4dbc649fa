"""Fits the network of csrc/planner/cost/correction.cpp to the errors of the cost model."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from benchmarks.fit.planner import Floats, Samples

_UNITS = (48, 24)
_EPOCHS = 100
_SHAPES_A_STEP = 64
_RATE = 0.01
_DECAY = 0.1
#: A choice depends only on the differences between one shape's plans, so this much of the error
#: that they share is forgiven.
_FORGIVEN = 0.8
#: Errors beyond this count less and less, and plans this close are about as likely to be chosen.
_NOISE = 0.03
#: Beside the errors, the loss counts what the choice would lose.
_REGRET_WEIGHT = 0.2
#: The size of a usual correction, for the weights to start and stay near 1.
_OUTPUT_SCALE = 0.1

NOTHING = "constexpr Network kNetwork{};\nconst std::initializer_list<Bias> kBiases;\n"


class _Network(nn.Module):
    def __init__(self, features: int, variants: int) -> None:
        super().__init__()
        self.biases = nn.Parameter(0.1 * torch.randn(variants, _UNITS[0]))
        self.first = nn.Linear(features, _UNITS[0])
        self.second = nn.Linear(*_UNITS)
        self.last = nn.Linear(_UNITS[1], 1)

    def forward(self, features: Tensor, variants: Tensor) -> Tensor:
        units = self.second((self.first(features) + self.biases[variants]).relu()).relu()
        result: Tensor = _OUTPUT_SCALE * self.last(units)[:, 0]
        return result


def _loss(errors: Tensor, weights: Tensor, excess: Tensor, shapes: Tensor) -> Tensor:
    """`shapes` numbers each row's shape, from 0."""

    def by_shape(values: Tensor) -> Tensor:
        return values.new_zeros(int(shapes[-1]) + 1).index_add(0, shapes, values)

    shared = by_shape(errors * weights)[shapes]
    misfit = weights * torch.sqrt((errors - _FORGIVEN * shared) ** 2 + _NOISE**2)
    odds = torch.exp(-(excess + errors - shared.detach()).clamp(-1, 2) / _NOISE)
    return misfit.sum() + _REGRET_WEIGHT * (by_shape(odds * excess) / by_shape(odds)).sum()


def _train(samples: Samples, inputs: Floats, variants: Tensor, wanted: Floats) -> _Network:
    network = _Network(inputs.shape[1], int(variants.max()) + 1).double()
    features, targets, weights, excess = map(
        torch.tensor, (inputs, wanted, samples.weights, samples.excess)
    )
    counts = np.bincount(samples.shapes)
    rows_of = np.split(np.arange(len(inputs)), counts.cumsum()[:-1])
    steps = math.ceil(len(counts) / _SHAPES_A_STEP)
    optimizer = torch.optim.AdamW(network.parameters(), _RATE, weight_decay=_DECAY)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, _RATE, _EPOCHS * steps, pct_start=0.1)
    for _ in range(_EPOCHS):
        for batch in np.array_split(torch.randperm(len(counts)).numpy(), steps):
            rows = torch.tensor(np.concatenate([rows_of[shape] for shape in batch]))
            shapes = torch.repeat_interleave(torch.tensor(counts[batch]))
            errors = network(features[rows], variants[rows]) - targets[rows]
            optimizer.zero_grad()
            torch.autograd.backward(_loss(errors, weights[rows], excess[rows], shapes))
            optimizer.step()
            schedule.step()
    return network


def _braced(values: Floats) -> str:
    if values.ndim == 2:
        return "{{\n" + ",\n".join(map(_braced, values)) + "}}"
    return "{" + ",".join(f"{value:.4g}" for value in values) + "}"


def fit(samples: Samples, constants: Floats) -> str:
    """The text of correction.inc. The seed is fixed."""
    estimates = samples.log_estimates(constants)
    features = samples.features(estimates)
    centres, spreads = features.mean(0), np.maximum(features.std(0), 0.1)
    names, variants = np.unique(np.char.partition(samples.names, "+")[:, 0], return_inverse=True)
    wanted = samples.log_times - estimates
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        network = _train(samples, (features - centres) / spreads, torch.tensor(variants), wanted)

    # The planner takes the features as they are, so their scaling goes into the first layer.
    state = {name: values.numpy() for name, values in network.state_dict().items()}
    first = state["first.weight"] / spreads
    biases = state["biases"] + state["first.bias"] - first @ centres
    parts = [features.min(0), features.max(0), first.T, state["second.weight"].T]
    parts += [state["second.bias"], _OUTPUT_SCALE * state["last.weight"][0]]
    lines = ["constexpr Network kNetwork = {", *(f"{_braced(part)}," for part in parts)]
    lines += [f"{_OUTPUT_SCALE * state['last.bias'][0]:.4g}}};"]
    lines += ["const std::initializer_list<Bias> kBiases = {"]
    lines += [f'{{"{name}", {_braced(bias)}}},' for name, bias in zip(names, biases, strict=True)]
    return "\n".join([*lines, "};\n"])
