"""Seeded random calls of every operator, on values whose right result is known to the bit."""

import dataclasses
import math
from collections.abc import Callable
from functools import partial

import torch

import torch_gemm

from .expert_layers import DIFFERENTIABLE, exact_layer, with_bad_indices
from .groups import CUTS, exact_grouped, on_device, operand_sizes
from .operands import (
    BF16,
    FLOAT_FORMATS,
    FORMATS,
    FP16,
    FP32,
    describe,
    exact_gated,
    exact_product,
    lay_out,
    mirrored,
    poison,
    random_view,
    round_once,
    strided,
    widen,
)
from .quantized_weights import (
    HALVES,
    SCHEMES,
    exact_linear,
    forced,
    kernels_to_force,
    quantized_layer,
    random_weight,
)
from .scaled_products import BLOCK_RECIPES, LINE_RECIPES, ScaledProduct

TILES = (8, 16, 32, 64, 96, 128, 160, 192, 224, 256)
#: Sums of this many terms, times alpha or two scales, still fit float32's 24 bits.
DEEPEST = 4200
FP8 = (torch.float8_e4m3fn, torch.float8_e5m2)
REAL_FORMATS = tuple(f for f in FORMATS if f.dtype.is_floating_point)
SCALED_RESULTS = (torch.bfloat16, torch.float16, torch.float32)


@dataclasses.dataclass
class Call:
    operator: str
    a: torch.Tensor
    b: torch.Tensor
    expected: torch.Tensor
    run: Callable[..., torch.Tensor]  # Takes `kernel`, unless `options` is None.
    options: dict | None  # What `explain` needs to list the call's plans.
    others: dict = dataclasses.field(default_factory=dict)  # The remaining arguments, by name.

    def __str__(self):
        def spell(value):
            return f"{value.dtype} {describe(value)}" if torch.is_tensor(value) else value

        arguments = {"a": self.a, "b": self.b, **self.others, **(self.options or {})}
        words = (f"{name} {spell(value)}" for name, value in arguments.items() if value is not None)
        return f"{self.operator}: {'; '.join(words)}".replace("torch.", "")


def log_uniform(random, most):
    return int(math.exp(random.uniform(0, math.log(most + 1))))


def extent(random, most):
    if random.randrange(100) == 0:
        return 0
    size = log_uniform(random, most) if random.randrange(2) else random.randint(1, most)
    if random.randrange(2):
        tile = random.choice(TILES)
        size = math.ceil(size / tile) * tile + random.choice((0, 0, -1, 1, 8))
    return size


def random_shape(random, batched):
    """(batch, m, n, k), where batch is a tuple of no or one extent."""
    if batched and random.randrange(3) == 0:
        return (log_uniform(random, 4000),), *(log_uniform(random, 32) for _ in range(3))
    regimes = {
        (300, 300, 300): 10,
        (160, 300, DEEPEST - max(TILES)): 5,
        (8, 2000, 2000): 2,
        (2000, 8, 2000): 2,
        (1000, 1000, 16): 2,
        (2600, 2600, 800): 0 if batched else 1,  # More tiles than the GPU holds at once.
    }
    (limits,) = random.choices(list(regimes), regimes.values())
    return (random.randint(1, 5),) if batched else (), *(extent(random, most) for most in limits)


def random_format(random):
    return random.choice((BF16, BF16, FP16, FP32) if random.randrange(2) else FORMATS)


def factors(random, device, batched, number_format):
    batch, m, n, k = random_shape(random, batched)
    dtypes = [number_format.dtype] * 2
    if number_format == FP32 and random.randrange(4) == 0:
        dtypes[random.randrange(2)] = torch.bfloat16
        number_format = dataclasses.replace(FP32, out_dtype=torch.float32)
    sizes = ((*batch, m, k), (*batch, k, n))
    a, b = (random_view(random, size, x, device) for size, x in zip(sizes, dtypes, strict=True))
    if a.is_complex() and random.randrange(4) == 0:
        a = a.conj()
    return a, b, widen(a) @ widen(b), number_format


def addend(random, device, size, dtype):
    """A bias or a whole C."""
    size = random.choice((size, size[-1:], (size[-2], 1)))
    return random_view(random, size, dtype, device)


def plain(random, device):
    batched = random.randrange(3) == 0
    a, b, exact, number_format = factors(random, device, batched, random_format(random))
    options, expected = number_format.options, round_once(exact, number_format.result_dtype)
    run = partial(torch_gemm.bmm if batched else torch_gemm.mm, a, b, **options)
    return Call("bmm" if batched else "mm", a, b, expected, run, options)


def into_out(random, device):
    batched = random.randrange(3) == 0
    a, b, exact, number_format = factors(random, device, batched, random_format(random))
    options, expected = number_format.options, round_once(exact, number_format.result_dtype)
    out = random_view(random, exact.shape, expected.dtype, device, repeats=False)
    out.fill_(poison(out.dtype))
    run = partial(torch_gemm.matmul, a, b, out=out, **options)
    return Call("matmul", a, b, expected, run, options, {"out": out})


def with_c(random, device):
    batched = random.randrange(3) == 0
    a, b, exact, number_format = factors(random, device, batched, random_format(random))
    options, dtype = number_format.options, number_format.result_dtype
    c = addend(random, device, exact.shape, dtype)
    scalars = {"alpha": random.randint(1, 3), "beta": random.randint(0, 3)}
    expected = round_once(scalars["alpha"] * exact + scalars["beta"] * widen(c), dtype)
    operator = torch_gemm.baddbmm if batched else torch_gemm.addmm
    run = partial(operator, c, a, b, **scalars, **options)
    return Call(
        "baddbmm" if batched else "addmm", a, b, expected, run, options, {"c": c, **scalars}
    )


def linear(random, device):
    """relu is the one activation whose result is exact."""
    number_format = random.choice((BF16, FP16, FP32))
    a, b, exact, number_format = factors(random, device, False, number_format)
    options, dtype = number_format.options, number_format.result_dtype
    bias = random_view(random, b.shape[-1:], dtype, device) if random.randrange(4) else None
    expected = round_once((exact if bias is None else exact + bias).relu(), dtype)
    run = partial(torch_gemm.linear, a, b.T, bias, activation="relu", **options)
    return Call("linear", a, b, expected, run, options, {"bias": bias})


def scaled(random, device):
    def eighths(*size):
        size = size if random.randrange(2) else (1,)
        values = torch.randint(1, 8, size, device=device) / 8
        return strided(values, values.stride(), random.randrange(4))

    _, m, n, k = random_shape(random, batched=False)
    dtypes = (torch.int8, torch.int8) if random.randrange(3) == 0 else random.choices(FP8, k=2)
    a, b = (
        random_view(random, (m, k), dtypes[0], device),
        random_view(random, (k, n), dtypes[1], device),
    )
    options = {"scale_a": eighths(m, 1), "scale_b": eighths(1, n)}
    exact = widen(a) @ widen(b) * options["scale_a"] * options["scale_b"]
    bias = None
    if random.randrange(2):
        bias = random_view(random, (n,), random.choice(SCALED_RESULTS), device)
        exact += bias
    options["out_dtype"] = random.choice(SCALED_RESULTS)
    run = partial(torch_gemm.scaled_mm, a, b, bias=bias, **options)
    return Call("scaled_mm", a, b, exact.to(options["out_dtype"]), run, options, {"bias": bias})


def symmetric(random, device):
    """The lower triangle decides, so neither the product nor C has to be symmetric."""
    number_format = random.choice((BF16, FP16, FP32) if random.randrange(2) else FLOAT_FORMATS)
    dtype, options = number_format.dtype, {"precision": number_format.precision}
    batch, m, n, k = random_shape(random, batched=random.randrange(3) == 0)
    n = min(m, n)
    a = random_view(random, (*batch, n, k), dtype, device)
    b = a.mT if random.randrange(2) else random_view(random, (*batch, k, n), dtype, device)
    c = addend(random, device, (*batch, n, n), dtype) if random.randrange(2) else None
    scalars = {"alpha": random.randint(1, 3), "beta": random.randint(0, 3)}
    exact = scalars["alpha"] * (widen(a) @ widen(b))
    expected = mirrored(exact if c is None else exact + scalars["beta"] * widen(c)).to(dtype)
    run = partial(torch_gemm.symmetric_mm, a, b, c, **scalars, **options)
    return Call(
        "symmetric_mm", a, b, expected, run, {"symmetric": True, "c": c, **options}, scalars
    )


def gram(random, device):
    """A matrix times its own transpose, which unlike symmetric_mm has `out_dtype` and `out`."""
    number_format = random_format(random)
    batch, m, n, k = random_shape(random, batched=random.randrange(3) == 0)
    a = random_view(random, (*batch, min(m, n), k), number_format.dtype, device)
    expected = exact_product(a, a.mT, number_format.result_dtype)
    out = random_view(random, expected.shape, expected.dtype, device, repeats=False)
    out.fill_(poison(out.dtype))
    run = partial(torch_gemm.matmul, a, a.mT, out=out, **number_format.options)
    return Call("matmul", a, a.mT, expected, run, number_format.options, {"out": out})


def gated(random, device):
    dtype = random.choice((torch.bfloat16, torch.float16))
    _, m, n, k = random_shape(random, batched=False)
    a = random_view(random, (m, k), dtype, device)
    if random.randrange(4):  # The weights lie alike, and either may come first.
        both = random_view(random, (2, n, k), dtype, device).mT
        b, up = random.sample(both.unbind(), 2)
    else:
        b, up = (random_view(random, (k, n), dtype, device) for _ in range(2))
    run = partial(torch_gemm.gated_linear, a, b.T, up.T, activation="relu")
    return Call("gated_linear", a, b, exact_gated(a, b, up), run, {"up": up})


def random_offsets(random, groups, length):
    """Mostly in order and to the axis's end, but a caller's need be neither."""
    step = random.choice((1, 1, 8, 64))
    offsets = sorted(random.randint(0, length) // step * step for _ in range(groups))
    if offsets and random.randrange(2):
        offsets[-1] = length
    for _ in range(random.choice((0, 0, 0, 1, 3)) if offsets else 0):
        bad = random.choice((-(2**31), -1, random.randint(0, length), length + 1, 2**31 - 1))
        offsets[random.randrange(groups)] = bad
    return offsets


def random_groups(random):
    """How many, the length of the axis that they share, and the other two."""
    # The most groups, places along the cut axis, and along each of the other two.
    regimes = {(8, 600, 300): 10, (40, 20, 300): 3, (300, 3000, 24): 2, (24, 3500, 600): 1}
    ((groups, length, other),) = random.choices(list(regimes), regimes.values())
    groups, length = (
        log_uniform(random, groups) if random.randrange(50) else 0,
        extent(random, length),
    )
    return groups, length, (extent(random, other), extent(random, other))


def grouped(random, device):
    number_format = random.choice((BF16, FP16) if random.randrange(2) else REAL_FORMATS)
    dtype, options = number_format.result_dtype, number_format.options
    groups, length, others = random_groups(random)
    *sizes, bias_size = operand_sizes(random.choice(CUTS), groups, length, others)
    a, b = (random_view(random, size, number_format.dtype, device) for size in sizes)
    bias = random_view(random, bias_size, dtype, device) if random.randrange(3) == 0 else None
    offsets = random_offsets(random, groups, length)
    options["offs"] = strided(on_device(offsets, device), (random.choice((1, 1, 2)),))
    run = partial(torch_gemm.grouped_mm, a, b, bias=bias, **options)
    expected = exact_grouped(a, b, offsets, bias, dtype)
    return Call("grouped_mm", a, b, expected, run, options, {"bias": bias, "offsets": offsets[:12]})


def scaled_call(random, device, recipe, sizes, offsets=None, bias=None):
    """The scales are small integers too, and lie in any order."""
    options = {"bias": bias, "out_dtype": random.choice(SCALED_RESULTS)}
    dtypes, values = random.choices(FP8, k=2), partial(random_view, random)
    product = ScaledProduct.random(recipe, sizes, device, offsets, dtypes, values, **options)
    name = "scaled_grouped_mm" if product.is_grouped else "scaled_mm"
    others = {"recipe": recipe, "bias": bias, "offsets": offsets and offsets[:12]}
    return Call(name, product.a, product.b, product.exact(), product.run, product.options, others)


def block(random, device):
    batch, m, n, k = random_shape(random, batched=random.randrange(8) == 0)
    k += random.choice((0, 128, 128, 128))  # One block is a scale for each line.
    bias = random_view(random, (n,), random.choice(SCALED_RESULTS), device)
    recipe, sizes = random.choice(BLOCK_RECIPES), ((*batch, m, k), (k, n))
    return scaled_call(random, device, recipe, sizes, bias=random.choice((bias, None)))


def scaled_grouped(random, device):
    recipe = random.choice(BLOCK_RECIPES * 2 + LINE_RECIPES)
    if random.randrange(8) == 0:
        batch, m, n, k = random_shape(random, batched=True)
        return scaled_call(random, device, recipe, ((*batch, m, k), (*batch, k, n)))
    groups, length, others = random_groups(random)
    sizes = operand_sizes(random.choice(CUTS), groups, length, others)[:2]
    return scaled_call(random, device, recipe, sizes, random_offsets(random, groups, length))


def quantized(random, device):
    """`explain` does not list these plans, so the first of a few that takes the call runs it."""
    name, dtype = random.choice(list(SCHEMES)), random.choice((*HALVES * 4, torch.float32))
    _, m, n, k = random_shape(random, batched=False)
    m = random.choice((m, log_uniform(random, 64)))
    n, k, ordered = max(n, 1), max(k, 1), random.randrange(8) == 0
    weight, values = random_weight(SCHEMES[name], (n, k), dtype, device, ordered=ordered)
    x = random_view(random, (m, k), dtype, device)
    bias = random_view(random, (n,), dtype, device) if random.randrange(2) else None
    kernels = random.choices(kernels_to_force(weight), k=random.choice((0, 4, 4)))

    def run():
        results = (forced(x, weight, bias, kernel) for kernel in kernels)
        result = next((each for each in results if each is not None), None)
        return torch_gemm.quantized_linear(x, weight, bias) if result is None else result

    others = {"format": name, "ordered": ordered, "bias": bias, "the first that runs of": kernels}
    return Call("quantized_linear", x, values, exact_linear(x, values, bias), run, None, others)


def random_layer(random, device, dtype):
    multiple = random.choice((1, 8, 8))
    hidden, width = (multiple * random.randint(1, 280 // multiple) for _ in range(2))
    sizes = extent(random, 300), hidden, width, log_uniform(random, 40), log_uniform(random, 10)
    biases, interleaved = (random.randrange(3) == 0 for _ in range(2))
    layer = exact_layer(sizes, dtype, device, biases, interleaved=interleaved)
    layer = layer.replace(index=layer.index.to(random.choice((torch.int32, torch.int64))))
    if random.randrange(3) == 0:
        layer = with_bad_indices(layer)

    def move(tensor):
        pitch = random.choice(("aligned", "dense", "odd"))
        return lay_out(tensor, random.choice("nt"), pitch, random.choice((0, 0, 1, 4)))

    names = (*DIFFERENTIABLE, "index", "grad")
    return layer.map(move, random.sample(names, random.choice((0, 1, 2, len(names)))))


def layer_call(layer, expected):
    """The result and every gradient, laid end to end."""

    def joined(results):
        return torch.cat([tensor.flatten() for tensor in results.values()])

    others = {name: value for name, value in vars(layer).items() if name not in ("x", "gate_up")}
    expected = joined(expected)
    return Call(
        "experts", layer.x, layer.gate_up, expected, lambda: joined(layer.results()), None, others
    )


def experts(random, device):
    dtype = random.choice((torch.bfloat16,) * 3 + (torch.float16, torch.float32, torch.float64))
    layer = random_layer(random, device, dtype)
    return layer_call(layer, layer.rounded_once())


def quantized_experts(random, device):
    layer = random_layer(random, device, random.choice(HALVES))
    scheme, ordered = random.choice(list(SCHEMES.values())), random.randrange(8) == 0
    return layer_call(*quantized_layer(layer, scheme, ordered, device))


def routed_in_place(random, device):
    """C is the output itself. aten's forms take no `kernel`, so the planner chooses."""
    batched = random.randrange(3) == 0
    dtype = random_format(random).dtype
    batch, m, n, k = random_shape(random, batched)
    a, b = (random_view(random, (*batch, *size), dtype, device) for size in ((m, k), (k, n)))
    out = random_view(random, (*batch, m, n), dtype, device, repeats=False)
    beta = random.randint(0, 3)
    expected = round_once(widen(a) @ widen(b) + beta * widen(out), dtype)

    def run():
        with torch_gemm.enabled(force=True):
            return (out.baddbmm_ if batched else out.addmm_)(a, b, beta=beta)

    name = "routed baddbmm_" if batched else "routed addmm_"
    return Call(name, a, b, expected, run, None, {"out": out, "beta": beta})


KINDS = {plain: 2, into_out: 7, with_c: 4, linear: 2, scaled: 2, routed_in_place: 1}
KINDS |= {symmetric: 2, gram: 1, gated: 2, grouped: 4, experts: 1}
KINDS |= {quantized: 4, quantized_experts: 1, block: 3, scaled_grouped: 3}


def random_call(random, device, only=None):
    """`only` names some of the kinds."""
    kinds = {kind: share for kind, share in KINDS.items() if not only or kind.__name__ in only}
    (kind,) = random.choices(list(kinds), kinds.values())
    return kind(random, device)
