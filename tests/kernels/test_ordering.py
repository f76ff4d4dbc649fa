"""Races: within a kernel's pipeline, between streams, and between one launch and the next."""

import pytest
import torch

from . import progress
from .checker import Checker, describe_case, locate, mismatch
from .operands import ORDERS, arrange, exact_product, ones, pair, random_values, small_integers
from .plans import (
    capture,
    each_gpu_family,
    each_kind,
    each_step_kind,
    each_target,
    each_variant_and_kind,
    multiply,
    repeats,
)


def check_repeatedly(checker, plan, a, b, expected, count):
    """The host never waits between calls, so they run back to back."""
    case = describe_case(a, b)
    progress.announce(f"{plan.name}, repeated, on {case}")
    ever_wrong = torch.zeros_like(expected, dtype=torch.bool)
    for _ in range(count):
        result = multiply(a, b, plan.name)
        ever_wrong |= result != expected
        result.fill_(torch.nan)  # A later call gets this memory.
    checker.note(
        case, plan.name, f"in {count} calls, {locate(ever_wrong)}" if ever_wrong.any() else None
    )


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
@each_target
def test_the_same_call_gives_the_same_bits(device, family, dtype):
    with Checker(family) as checker:
        for shape in ((16, 1024, 8192), (2, 1024, 8192), (1001, 32, 32, 32)):
            a, b = pair(shape, dtype, device, random_values)
            for plan in checker.plans(a, b, each_step_kind):
                count = repeats(plan, 100, seconds=0.1) if plan.name else 2
                check_repeatedly(checker, plan, a, b, multiply(a, b, plan.name), count)


@pytest.mark.parametrize("steps", range(1, 14))
@each_gpu_family
def test_pipeline_races(device, family, steps):
    """K runs through every remainder of the pipeline's depth."""
    shapes = ((4096, 4096, 64 * steps), (4, 16384, 320 * steps), (20000, 32, 32, 6 + 2 * steps))
    with Checker(family) as checker:
        for shape in shapes:
            a, b = arrange(*pair(shape, torch.bfloat16, device), ORDERS[steps % 4])
            if plans := checker.plans(a, b, each_variant_and_kind):
                expected = exact_product(a, b)
                for plan in plans:
                    count = (
                        repeats(plan, 1000, 0.08) if plan is plans[0] else repeats(plan, 20, 0.002)
                    )
                    check_repeatedly(checker, plan, a, b, expected, count)
                break


@each_gpu_family
def test_two_streams_share_nothing(device, family):
    streams = [torch.cuda.Stream(), torch.cuda.Stream()]
    with Checker(family) as checker:
        for shape in ((16, 128, 16384), (4, 128, 16384), (64, 16, 16, 16)):
            a, b = pair(shape, torch.bfloat16, device, ones)
            if plans := checker.plans(a, b, each_step_kind):
                for plan in plans:
                    count = repeats(plan, 5000 if plan is plans[0] else 250, seconds=0.2)
                    progress.announce(f"{plan.name} on two streams")
                    fault = race_on_streams(streams, plan, a, b, count)
                    checker.note(describe_case(a, b), plan.name, fault)
                break


def race_on_streams(streams, plan, a, b, count):
    operands = (a, 2 * a)
    torch.cuda.synchronize()
    for first in range(0, count, 250):
        # The host is slower than these kernels. They overlap only if they have queued up.
        for stream in streams:
            with torch.cuda.stream(stream):
                torch.cuda._sleep(20_000_000)
        results = ([], [])
        for stream, operand, products in zip(streams, operands, results, strict=True):
            with torch.cuda.stream(stream):
                products += [
                    multiply(operand, b, plan.name) for _ in range(min(250, count - first))
                ]
        torch.cuda.synchronize()
        for factor, products in enumerate(results, start=1):
            stacked = torch.stack(products).flatten(0, -3)
            expected = torch.full_like(stacked, factor * a.shape[-1])
            if fault := mismatch(stacked, expected, a.dtype):
                return f"stream {factor}, with calls as entries: {fault}"
        torch.cuda.synchronize()
    return None


def signed_permutation(size, dtype, device):
    """A product with it moves elements about and never makes them larger."""
    signs = 2 * torch.randint(2, (size,), device=device) - 1
    return torch.diag(signs)[torch.randperm(size, device=device)].to(dtype)


@pytest.mark.parametrize("side", ["a", "b", "c"])
@pytest.mark.parametrize(
    "size", [(2, 1024), (24, 1024), (520, 520), (135, 263), (2000, 16, 16)], ids=str
)
@each_target
def test_each_product_reads_the_last_ones_result(device, family, size, side):
    """A dependent launch starts early, and must neither read nor write before it has waited.

    Each result is freed after its use, so the next but one is written over it.
    """
    dtype, length = torch.bfloat16, 8
    start = small_integers((*size[:-2], size[-1], size[-2]) if side == "b" else size, dtype, device)
    matrix = signed_permutation(size[-1], dtype, device).expand(*size[:-2], -1, -1)
    fixed = small_integers(size, dtype, device)

    def operands(x):
        return {"a": (x, matrix), "b": (matrix, x), "c": (fixed, matrix)}[side]

    def chain(product):
        x = start
        for _ in range(length):
            x = product(*operands(x), x if side == "c" else None)
        return x

    def reference(a, b, c):
        return exact_product(a, b) + (0 if c is None else c)

    def run_all():
        return [chain(lambda a, b, c, name=plan.name: multiply(a, b, name, c)) for plan in plans]

    with Checker(family) as checker:
        plans = checker.plans(*operands(start), each_kind if side == "a" else each_variant_and_kind)
        if not plans:
            return
        case = f"a chain through {side.upper()} of {describe_case(*operands(start))}"
        progress.announce(case)
        graph, results = capture(run_all) if start.is_cuda else (None, None)
        for _ in range(3):
            start.copy_(small_integers(start.shape, dtype, device))
            if graph is None:
                results = run_all()
            else:
                graph.replay()
            expected = chain(reference)
            for plan, result in zip(plans, results, strict=True):
                checker.note(case, plan.name, mismatch(result, expected, dtype))
