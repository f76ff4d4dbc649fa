"""Expert layers to test on, their results in float64, and how far rounding can move those."""

import dataclasses
from functools import partial

import torch

import torch_gemm

from .operands import ACTIVATIONS, describe, widen

DIFFERENTIABLE = ("x", "gate_up", "down", "weights", "gate_up_bias", "down_bias")
#: Above the first and second derivative of every activation, and the jump of any first derivative.
STEEPEST = 1.2


@dataclasses.dataclass(frozen=True)
class Layer:
    x: torch.Tensor
    gate_up: torch.Tensor
    down: torch.Tensor
    index: torch.Tensor
    weights: torch.Tensor
    grad: torch.Tensor  # Of the result.
    gate_up_bias: torch.Tensor | None = None
    down_bias: torch.Tensor | None = None
    activation: str = "relu"
    interleaved: bool = False
    limit: float | None = None

    replace = dataclasses.replace

    def __str__(self):
        def spell(value):
            return f"{value.dtype} {describe(value)}" if torch.is_tensor(value) else value

        return "; ".join(f"{name} {spell(x)}" for name, x in vars(self).items() if x is not None)

    def tensors(self):
        return {name: value for name, value in vars(self).items() if torch.is_tensor(value)}

    def map(self, function, names=None):
        chosen = {name: x for name, x in self.tensors().items() if names is None or name in names}
        return self.replace(**{name: function(tensor) for name, tensor in chosen.items()})

    def forward(self):
        return torch_gemm.experts(**{k: v for k, v in vars(self).items() if k != "grad"})

    def results(self, forward=forward):
        """The result, and the gradients under their tensors' names."""
        layer = self.map(lambda tensor: tensor.detach().requires_grad_(), DIFFERENTIABLE)
        leaves = {name: x for name, x in layer.tensors().items() if name in DIFFERENTIABLE}
        result = forward(layer)
        gradients = torch.autograd.grad(
            result, [*leaves.values()], self.grad, materialize_grads=True
        )
        return {"result": result.detach(), **dict(zip(leaves, gradients, strict=True))}

    def exact(self):
        """`results` from a loop over the experts in float64."""
        return self.map(widen, (*DIFFERENTIABLE, "grad")).results(Layer._loop)

    def rounded_once(self):
        return {name: exact.to(self.dtype_of(name)) for name, exact in self.exact().items()}

    def dtype_of(self, name):
        return (self.x if name == "result" else getattr(self, name)).dtype

    def routes(self):
        """Each expert that has tokens, those tokens, and the slots in which they name it."""
        count, top_k = len(self.gate_up), self.index.shape[1]
        named = self.index.flatten().long()
        named = named.where((named >= 0) & (named < count), count)
        order, sizes = named.argsort(), named.bincount(minlength=count + 1).tolist()
        tokens, slots = (order // top_k).split(sizes), (order % top_k).split(sizes)
        return [(expert, tokens[expert], slots[expert]) for expert in range(count) if sizes[expert]]

    def halves(self):
        """The gate's columns of the first product, and up's."""
        width = self.down.shape[2]
        if self.interleaved:
            return slice(0, None, 2), slice(1, None, 2)
        return slice(width), slice(width, None)

    def factors(self):
        """The functions of the gate and of up whose product is the hidden state."""
        if self.activation != "clamped_silu":
            return ACTIVATIONS[self.activation], torch.clone

        def of_gate(gate):
            gate = gate.clamp(max=self.limit)
            return gate * torch.sigmoid(1.702 * gate)

        return of_gate, lambda up: up.clamp(-self.limit, self.limit) + 1

    def parameters(self):
        """Each expert's two weights and two biases."""
        weights = self.gate_up, self.down
        biases = [
            weight.new_zeros(weight.shape[:2]) if bias is None else bias
            for weight, bias in zip(weights, (self.gate_up_bias, self.down_bias), strict=True)
        ]
        return list(zip(*(tensor.unbind() for tensor in (*weights, *biases)), strict=True))

    def _loop(self):
        (of_gate, of_up), (gate, up), parameters = self.factors(), self.halves(), self.parameters()
        result = 0 * self.x  # It has a gradient even if no token has an expert.
        for expert, tokens, slots in self.routes():
            gate_up, down, gate_up_bias, down_bias = parameters[expert]
            both = self.x[tokens] @ gate_up.T + gate_up_bias
            output = (of_gate(both[:, gate]) * of_up(both[:, up])) @ down.T + down_bias
            result = result.index_add(0, tokens, output * self.weights[tokens, slots, None])
        return result


def random_layer(sizes, dtype, device, biases=False, **options):
    """Normal values, scaled so that the gates lie where the activations bend."""
    tokens, hidden, width, count, top_k = sizes
    normal = partial(torch.randn, dtype=dtype, device=device)
    return Layer(
        normal(tokens, hidden),
        normal(count, 2 * width, hidden) / hidden**0.5,
        normal(count, hidden, width) / width**0.5,
        torch.randint(count, (tokens, top_k), device=device),
        torch.rand(tokens, top_k, dtype=dtype, device=device),
        normal(tokens, hidden),
        *((normal(count, 2 * width), normal(count, hidden)) if biases else ()),
        **options,
    )


def exact_layer(sizes, dtype, device, biases=False, **options):
    """With relu, no value between the steps needs over 6 bits, so only the results are rounded."""
    tokens, hidden, width, count, top_k = sizes

    def signs(*size):
        return torch.randint(-1, 2, size, dtype=dtype, device=device)

    def sparse(rows, columns):
        """The magnitudes in a row or a column sum to at most 3."""
        matrices = torch.zeros(count, rows, columns, dtype=dtype, device=device)
        each, length = torch.arange(count, device=device)[:, None], min(rows, columns)
        for _ in range(3):
            i, j = (torch.rand(count, n, device=device).argsort() for n in (rows, columns))
            matrices[each, i[:, :length], j[:, :length]] += signs(count, length)
        return matrices

    return Layer(
        signs(tokens, hidden),
        sparse(2 * width, hidden),
        sparse(hidden, width),
        torch.randint(count, (tokens, top_k), device=device),
        (1 << torch.randint(3, (tokens, top_k), device=device)).to(dtype) / 2,
        signs(tokens, hidden),
        *((signs(count, 2 * width), signs(count, hidden)) if biases else ()),
        **options,
    )


def with_bad_indices(layer):
    """A third of the slots name no expert, and have a NaN for a weight."""
    count, limits = len(layer.gate_up), torch.iinfo(layer.index.dtype)
    # Cut to 32 or to 16 bits, the last would name expert 0.
    bad = layer.index.new_tensor([-1, count, count + 1, limits.max, 2 ** (limits.bits // 2)])
    bad = bad[torch.randint_like(layer.index, len(bad))]
    is_bad = torch.randint_like(layer.index, 3) == 0
    weights = layer.weights.masked_fill(is_bad, torch.nan)
    return layer.replace(index=bad.where(is_bad, layer.index), weights=weights)


@dataclasses.dataclass
class Bounded:
    """An exact value, and the most that a computed one can differ from it."""

    value: torch.Tensor
    error: torch.Tensor

    @property
    def largest(self):
        return self.value.abs() + self.error

    def map(self, function):
        return Bounded(function(self.value), function(self.error))


def error_bounds(layer):
    """For each element of `results`, a running error analysis of the worst case.

    Every value between two steps may be rounded to the layer's dtype, and a router's weight applied
    before the second product or after it. Sums may be taken in any order.
    """
    limits = torch.finfo(layer.x.dtype)
    wide_eps = min(limits.eps, torch.finfo(torch.float32).eps)
    layer = layer.map(widen, (*DIFFERENTIABLE, "grad"))

    def given(value):
        return Bounded(value, torch.zeros_like(value))

    def rounded(x):
        return Bounded(x.value, x.error + limits.eps / 2 * (x.largest + limits.tiny))

    def times(x, y):
        return rounded(Bounded(x.value * y.value, x.error * y.largest + x.value.abs() * y.error))

    def product(x, y, bias=None):
        bias = x.value.new_zeros(()) if bias is None else bias
        error = x.error @ y.largest + x.value.abs() @ y.error
        error += (len(y.value) + 2) * wide_eps * (x.largest @ y.largest + bias.abs())
        return rounded(Bounded(x.value @ y.value + bias, error))

    def apply(function, x, kinks):
        """The function's value and its slope, which jumps at `kinks`."""
        value, slope = torch.autograd.functional.vjp(function, x.value, torch.ones_like(x.value))
        error = STEEPEST * x.error + 16 * wide_eps * (x.largest + 1)
        jump = STEEPEST * sum((x.value - kink).abs() <= x.error for kink in kinks)
        return rounded(Bounded(value, error)), rounded(Bounded(slope, error + jump))

    def transposed(x):
        return x.map(torch.t)

    def column_sums(x):
        return product(given(x.value.new_ones(1, len(x.value))), x).error[0]

    bounds = {name: torch.zeros_like(x) for name, x in layer.tensors().items()}
    bounds["result"] = torch.zeros_like(layer.x)
    (of_gate, of_up), halves, parameters = layer.factors(), layer.halves(), layer.parameters()
    kinks = (-layer.limit, layer.limit) if layer.limit else (0,) * (layer.activation == "relu")

    def add_per_token(name, tokens, x):
        share = limits.eps / 2 + layer.index.shape[1] * wide_eps  # Of the sum's own error.
        bounds[name].index_add_(0, tokens, x.error + share * (x.largest + limits.tiny))

    for expert, tokens, slots in layer.routes():
        gate_up, down, gate_up_bias, down_bias = parameters[expert]
        x, grad = given(layer.x[tokens]), given(layer.grad[tokens])
        weight = given(layer.weights[tokens, slots, None])
        both = product(x, given(gate_up.T), gate_up_bias)
        gate, up = (both.map(lambda tensor, half=half: tensor[:, half]) for half in halves)
        (gate, gate_slope), (up, up_slope) = apply(of_gate, gate, kinks), apply(of_up, up, kinks)
        hidden = rounded(times(gate, up))
        output = product(hidden, given(down.T), down_bias)
        add_per_token("result", tokens, times(output, weight))

        terms = transposed(times(grad, output))
        bounds["weights"][tokens, slots] = column_sums(terms)
        d_output = times(grad, weight)
        d_hidden = rounded(product(d_output, given(down)))
        d_both = both.map(torch.empty_like)
        for half, other, slope in zip(halves, (up, gate), (gate_slope, up_slope), strict=True):
            d_half = times(times(d_hidden, other), slope)
            d_both.value[:, half], d_both.error[:, half] = d_half.value, d_half.error
        add_per_token("x", tokens, product(d_both, given(gate_up)))
        for name, d_after, before in (("gate_up", d_both, x), ("down", d_output, hidden)):
            bounds[name][expert] = product(transposed(d_after), before).error
            if f"{name}_bias" in bounds:
                bounds[f"{name}_bias"][expert] = column_sums(d_after)
    return bounds
