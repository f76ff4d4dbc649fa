"""Checks and times PyTorch's kernel and our plans on one recorded product, and names the winner."""

import contextlib
import dataclasses
import functools
import math
import statistics
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from torch_gemm._timing import COLD_BYTES, Recording, Timer, copy_spacing
from torch_gemm._tuning_file import DEFAULT, PYTORCH, Entry, Product

_PLANS = 10
_FINALISTS = 3
_FINAL_ROUNDS = 7
_GRAPH_US = 250
_MAX_CALLS = 24
#: Two graphs of one kernel differ by up to this, however often they are replayed.
_NOISE = 1.02

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": torch.relu,
    "gelu": torch.nn.functional.gelu,
    "gelu_tanh": functools.partial(torch.nn.functional.gelu, approximate="tanh"),
}


@dataclasses.dataclass(frozen=True, eq=False)
class Recorded:
    """A product that routing has seen."""

    product: Product
    device_index: int
    calls: int
    precision: str
    plans: Sequence[str]  # The planner's choice first.
    estimated_us: float
    has_rival: bool  # PyTorch can give what the call asks for.
    routed_by_rule: bool
    outlines: Sequence[Tensor]  # Of A, B, D and any C, on the meta device.

    @functools.cached_property
    def traits(self) -> dict[str, str]:
        """The words of its kind that say what is not as usual."""
        routine, _, _, *words = self.product.kind.split()
        return {"routine": routine} | dict(word.split("=") for word in words)


def take_recorded() -> list[Recorded]:
    """Those that are most worth tuning first."""
    products = []
    for words, numbers, estimated_us, outlines in zip(
        *torch.ops.mygemm._take_recorded(_PLANS), strict=True
    ):
        kind, precision, *plans = words
        device, *sizes, calls, has_rival, routed = numbers
        facts = (precision, plans, estimated_us, bool(has_rival), bool(routed), outlines)
        products.append(Recorded(Product(kind, *sizes), device, calls, *facts))
    return products


def hold_contest(recorded: Recorded, timer: Timer) -> Entry:
    """Routing must be recording, since the trials go through it."""
    calls = max(1, min(_MAX_CALLS, round(_GRAPH_US / recorded.estimated_us)))
    with _pytorch_tf32(recorded.traits.get("pytorch") == "tf32"):
        scratch = _Scratch(recorded, timer.device, calls)
        graphs: dict[str, Recording] = {}
        for plan in recorded.plans:
            # A plan that finds no scratch memory is refused.
            with _trial(plan, recorded), contextlib.suppress(ValueError, torch.OutOfMemoryError):
                if scratch.gives_right_result():
                    graphs[plan] = timer.record(scratch.calls)
                else:
                    warnings.warn(
                        f"The plan {plan} gave a wrong result for {recorded.product}, and is not "
                        "kept. Please report this, with the output of python -m torch_gemm.",
                        stacklevel=1,
                    )
        if recorded.has_rival:
            with _trial(PYTORCH, recorded):
                scratch.calls[0]()  # Loads the kernel.
                graphs[PYTORCH] = timer.record(scratch.calls)
    if not graphs:
        raise RuntimeError("no plan gave the right result in the memory that is free")

    def race(sides: Sequence[str], rounds: int) -> dict[str, list[float]]:
        times = timer.take_turns([graphs[side] for side in sides], rounds)
        return dict(zip(sides, times, strict=True))

    # A graph's first replay also uploads it. The least of many noisy times is too low, so these
    # only choose who is timed afresh.
    heats = race(list(graphs), 2)
    ranked = sorted(graphs.keys() - {PYTORCH}, key=lambda plan: (min(heats[plan]), plan))
    by_rule = recorded.plans[0] if recorded.routed_by_rule else None
    finalists = {*ranked[:_FINALISTS], PYTORCH, by_rule}
    return decide(race([side for side in graphs if side in finalists], _FINAL_ROUNDS), by_rule)


def decide(times: dict[str, list[float]], by_rule: str | None) -> Entry:
    """From each side's time in each round. `by_rule` is the plan that would run without a file."""
    medians = {side: round(statistics.median(row), 2) for side, row in times.items()}
    rival = medians.get(PYTORCH)

    def beats(side: str, other: str) -> bool:
        ratios = [theirs / own for own, theirs in zip(times[side], times[other], strict=True)]
        lower_quartile, median, _ = statistics.quantiles(ratios, n=4)
        return median > _NOISE and lower_quartile > 1

    best = min(medians, key=medians.__getitem__)
    if rival is None or beats(best, PYTORCH):
        return Entry(best, medians[best], rival)
    # The rule also knows that our call costs the host less, which a graph does not show.
    if by_rule in medians and medians[by_rule] <= _NOISE * rival:
        return Entry(DEFAULT, medians[by_rule], rival)
    return Entry(PYTORCH, rival, rival)


@contextlib.contextmanager
def _trial(choice: str, recorded: Recorded) -> Iterator[None]:
    """Sends this thread's products to one side."""
    torch.ops.mygemm._set_trial(choice, recorded.precision)
    try:
        yield
    finally:
        torch.ops.mygemm._set_trial(None, "")


@contextlib.contextmanager
def _pytorch_tf32(wanted: bool) -> Iterator[None]:
    """The step may have had another setting than the code around it."""
    matmul = torch.backends.cuda.matmul
    before = matmul.fp32_precision
    if wanted == (before == "tf32"):
        yield
        return
    matmul.fp32_precision = "tf32" if wanted else "ieee"
    try:
        yield
    finally:
        matmul.fp32_precision = before


class _Scratch:
    """Random tensors that lie as the recorded ones did, and PyTorch's call on them."""

    def __init__(self, recorded: Recorded, device: torch.device, calls: int) -> None:
        self._recorded = recorded
        self._traits = recorded.traits
        self._generator = torch.Generator(device).manual_seed(0)
        a, b, d, *c = recorded.outlines
        # Enough copies that no call of a graph finds its operands in the cache.
        sets = min(calls, math.ceil(COLD_BYTES / (_span(a) + _span(b)) / a.itemsize))
        scale = recorded.product.k**-0.25  # So that the results are about 1.
        lefts = self._random(a, sets, scale)
        is_gram = self._traits.get("structure") == "gram"
        rights = [left.mT for left in lefts] if is_gram else self._random(b, sets, scale)
        (self._out,) = self._random(d)
        self._c = self._random(c[0])[0] if c else None
        bound = list(map(self._bind, lefts, rights))
        self.calls = [bound[index % sets] for index in range(calls)]
        with _trial(PYTORCH, recorded):
            self._expected = self._reference(lefts[0], rights[0])
        self._tolerance = self._allowed_error(a.dtype)

    def gives_right_result(self) -> bool:
        if self._traits.get("c") == "out":
            assert self._c is not None
            self._out.copy_(self._c)
        else:
            self._out.copy_(self._expected).add_(100)  # An element that is not written stays wrong.
        result = self.calls[0]().view_as(self._expected)
        if _is_integer(result.dtype):
            return torch.equal(result, self._expected)
        return _largest(result.sub_(self._expected)) <= self._tolerance  # NaN fails.

    def _random(self, outline: Tensor, copies: int = 1, scale: float = 1.0) -> list[Tensor]:
        offset = int(outline.storage_offset())
        step = copy_spacing(offset + _span(outline), outline.dtype)
        memory = torch.empty(copies * step, dtype=outline.dtype, device=self._generator.device)
        # Never zeros: they draw less power, and the clock rises.
        if _is_integer(outline.dtype):
            memory.random_(-128 if outline.dtype.is_signed else 0, 128, generator=self._generator)
        else:
            memory.normal_(std=scale, generator=self._generator)
        starts = range(offset, copies * step, step)
        return [memory.as_strided(outline.shape, outline.stride(), start) for start in starts]

    def _bind(self, a: Tensor, b: Tensor) -> Callable[[], Tensor]:
        routine = self._traits["routine"]
        out = self._out[0] if routine == "mv" else self._out
        c = out if self._traits.get("c") == "out" else self._c
        call: Any = functools.partial
        if routine == "dot":
            return call(torch.dot, a[0], b[:, 0])
        if routine == "mv":
            terms = (b.T, a[0]) if c is None else (c, b.T, a[0])
            return call(torch.mv if c is None else torch.addmv, *terms, out=out)
        if activation := self._traits.get("activation"):
            how = {"beta": int(c is not None), "use_gelu": activation != "relu"}
            return call(torch._addmm_activation, out if c is None else c, a, b, **how, out=out)
        if out.dtype == torch.int32 and a.dtype == torch.int8:
            return call(torch._int_mm, a, b, out=out)
        widened = {"out_dtype": out.dtype} if out.dtype != a.dtype else {}
        if c is None:
            return call(torch.mm if a.dim() == 2 else torch.bmm, a, b, **widened, out=out)
        return call(torch.addmm if a.dim() == 2 else torch.baddbmm, c, a, b, **widened, out=out)

    def _reference(self, a: Tensor, b: Tensor) -> Tensor:
        """In a dtype that PyTorch has a product for, and never sums in 16 bits."""
        is_integer = _is_integer(a.dtype)
        wide = torch.float64 if is_integer else torch.promote_types(a.dtype, torch.float32)
        result = (torch.mm if a.dim() == 2 else torch.bmm)(a.to(wide), b.to(wide))
        if self._c is not None:
            result += self._c
        if activation := self._traits.get("activation"):
            result = _ACTIVATIONS[activation](result)
        return (result.long() if is_integer else result).to(self._out.dtype)

    def _allowed_error(self, dtype: torch.dtype) -> float:
        if _is_integer(dtype):
            return 0.0
        k = self._recorded.product.k
        rounding = 2 * torch.finfo(self._out.dtype).eps
        # Rounded sums err as the root of K, and Tensor Cores' truncated ones as K itself.
        sums = torch.finfo(torch.promote_types(dtype, torch.float32)).eps * (
            4 * k**0.5 + k / 8 + 16
        )
        terms = 2**-8 if "tf32" in self._traits.values() else 0.0
        return (rounding + sums + terms) * max(_largest(self._expected), 1.0)


def _span(outline: Tensor) -> int:
    """Elements from the first to just past the last."""
    return 1 + sum(
        (size - 1) * step for size, step in zip(outline.shape, outline.stride(), strict=True)
    )


def _is_integer(dtype: torch.dtype) -> bool:
    return not (dtype.is_floating_point or dtype.is_complex)


def _largest(tensor: Tensor) -> float:
    return float(torch.linalg.vector_norm(tensor, math.inf))
