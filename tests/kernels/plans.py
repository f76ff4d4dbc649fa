"""Finds the plans to force by asking the planner, so that new kernels are tested unasked."""

import re

import pytest
import torch

import torch_gemm

FAMILIES = tuple(name for name in torch_gemm.kernels() if "_" not in name)
VARIANTS = tuple(name for name in torch_gemm.kernels() if "_" in name)
#: These take only quantised weights.
DECODING_VARIANTS = {name for name in VARIANTS if re.search("_w[48]$", name)}
DECODING_FAMILIES = tuple(sorted({name.partition("_")[0] for name in DECODING_VARIANTS}))
#: These serve one step of a layer, which has no `kernel` to force them by.
LAYER_VARIANTS = {
    name
    for name in VARIANTS
    if re.search("_grouped_ga|_w[48]_grouped|_(activated|gate_backward|exponential)$", name)
    or name.endswith("_fp8_squares_gated")
}
#: These take only symmetric products, only gated ones, and only grouped ones.
TRIANGLE_VARIANTS = {name for name in VARIANTS if name.endswith("_triangle")}
GATED_VARIANTS = {name for name in VARIANTS if name.endswith("_gated")} - LAYER_VARIANTS
GROUPED_VARIANTS = {x for x in VARIANTS if "_grouped" in x and "_fp8" not in x} - LAYER_VARIANTS
#: These take only block scales, and only scaled groups.
BLOCK_VARIANTS = {name for name in VARIANTS if re.search("_fp8_(squares|lines)$", name)}
SCALED_GROUPED_VARIANTS = {name for name in VARIANTS if re.search("_fp8.*_grouped$", name)}

# On the CPU a test runs PyTorch's own product, which checks the test's expectations.
TARGETS = (
    pytest.param("cpu", None, id="cpu"),
    *(pytest.param("cuda", family, id=family, marks=pytest.mark.gpu) for family in FAMILIES),
)
each_target = pytest.mark.parametrize(("device", "family"), TARGETS)


def each_gpu_family(test):
    """For cases too large for a CPU, or about CUDA itself."""
    return pytest.mark.parametrize(("device", "family"), TARGETS[1:])(test)


def steps(plan):
    return tuple(plan.name.split("+")[1:])


def step_kinds(plan):
    """The steps without their counts: split8 is a split."""
    return tuple(re.sub(r"\d+$", "", step) for step in steps(plan))


def variant(plan):
    return plan.name.partition("+")[0]


def stem(name):
    """A variant's name up to its tile or, if it has one, its number format."""
    return re.sub(r"_(ping_pong|triangle|gated)$", "", name)


def every_plan(a, b, kernel, **options):
    """The plans of a family or variant, or of all for None, fastest first. Empty if it refuses."""
    try:
        explanation = torch_gemm.explain(a, b, kernel=kernel, **options)
    except ValueError:
        if kernel is None:
            raise
        return []
    return list(explanation.candidates) or [torch_gemm.Candidate(None, 1000.0, 0)]


def skip_without(family):
    """The planner knows the build as well as the GPU, whose capability alone says too little."""
    ones = torch.ones(64, 64, dtype=torch.bfloat16, device="cuda")
    if not every_plan(ones, ones, family):
        pytest.skip(f"this GPU or build lacks {family} for bfloat16")


def cover(plans, *features):
    """The fastest plan for each value of each feature."""
    firsts = {}
    for plan in plans:
        for feature in features if plan.name else [id]:
            firsts.setdefault((feature, feature(plan)), plan)
    return list(dict.fromkeys(firsts.values()))


def each_kind(plans):
    """Each variant with each combination of kinds of step, and each count of a step once."""
    return cover(plans, lambda plan: (variant(plan), step_kinds(plan)), steps)


def each_variant_and_kind(plans):
    """Each variant once, and each combination of kinds of step once."""
    return cover(plans, variant, step_kinds)


def each_step_kind(plans):
    return cover(plans, step_kinds)


def chosen(plans):
    return plans[:1]


def affordable(plans, seconds):
    """The fastest plan, and as many more as the cost model says run in `seconds`."""
    kept, total = [], 0.0
    for plan in plans:
        total += plan.microseconds / 1e6
        if not kept or total <= seconds:
            kept.append(plan)
    return kept


def repeats(plan, wanted, seconds):
    """`wanted`, or fewer if the plan is too slow to run that often in `seconds`."""
    return max(2, min(wanted, int(seconds * 1e6 / plan.microseconds)))


def multiply(a, b, kernel, c=None, activation=None, *, symmetric=False, up=None, **options):
    ops = torch.ops.mygemm
    if "offs" in options:
        return ops.grouped_mm(a, b, bias=c, kernel=kernel, **options)
    if symmetric:
        return ops.symmetric_mm(a, b, c, kernel=kernel, **options)
    if up is not None:
        return ops.gated_linear(a, b.T, up.T, activation=activation, kernel=kernel, **options)
    if activation is not None:
        return ops.linear(a, b.T, c, activation=activation, kernel=kernel, **options)
    if c is None:
        return (ops.bmm if a.dim() == 3 else ops.mm)(a, b, kernel=kernel, **options)
    return (ops.baddbmm if a.dim() == 3 else ops.addmm)(c, a, b, kernel=kernel, **options)


def capture(function):
    """A CUDA graph of `function`, and what it returned. Unlike torch.cuda.graph, frees nothing."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.stream(torch.cuda.Stream()):
        graph.capture_begin()
        try:
            result = function()
        finally:
            graph.capture_end()
    return graph, result


def replayable(function, device):
    """`function`, which on a GPU has run once and is from then on replayed from a graph."""
    if device == "cpu":
        return function
    function()
    graph, result = capture(function)

    def replay():
        graph.replay()
        return result

    return replay
