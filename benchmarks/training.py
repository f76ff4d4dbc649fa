"""Checks the fused steps of training in bf16, then times them against what a user has without them.

  mlp   gated_mlp, forward and backward, on TOKENSxWIDTHxHIDDEN
  loss  linear_cross_entropy, forward and backward, on TOKENSxVOCABULARYxHIDDEN
  muon  a step of optim.Muon on one layer of Llama-3-8B's sizes, or on GPT-2 small's twelve

The sides take turns, outside CUDA graphs. A ratio is that side's time over torch_gemm's. Memory is
a step's peak beyond its operands, so it includes the gradients. An error is the norm of the
difference from the float64 result, over that result's norm.
"""

import argparse
import dataclasses
import functools
import importlib
import importlib.util
import re
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import torch_gemm
from benchmarks.contenders import compile_quickly
from benchmarks.faults import COMPILE_SECONDS, USUAL_SECONDS, Watchdog
from benchmarks.timing import Timer, make_timer

Results = Sequence[Tensor]

_USUAL = {
    "mlp": ("8192x14336x4096", "16384x3072x1024"),
    "loss": ("16384x128256x2048",),
    "muon": ("llama-8b", "gpt2"),
}
_MATRICES = {
    "llama-8b": [(4096, 4096), (1024, 4096), (14336, 4096)] * 2 + [(4096, 14336)],
    "gpt2": ([(768, 768)] * 4 + [(3072, 768), (768, 3072)]) * 12,
}
_OURS, _EAGER = "torch_gemm", "eager"
_SHRINK = 64  # Divides the usual sizes where there is no GPU.
_REFERENCE_TOKENS = 2048  # At a time: the whole batch's logits in float64 would fill the GPU.
_MIN_TURNS = 6
# Several short steps, so that the host runs ahead of the GPU as it does in a real loop.
_TURN_US = 20_000


@dataclasses.dataclass(frozen=True)
class _Contest:
    #: Each side's step, which returns what `exact` holds.
    steps: dict[str, Callable[[], Results]]
    exact: dict[str, Tensor]


@dataclasses.dataclass
class _Side:
    errors: dict[str, float] = dataclasses.field(default_factory=dict)
    problems: list[str] = dataclasses.field(default_factory=list)
    peak_bytes: int | None = None
    microseconds: float | None = None


def random_matrix(rows: int, columns: int, device: torch.device, scale: float = 1.0) -> Tensor:
    return torch.randn(rows, columns, dtype=torch.bfloat16, device=device).mul_(scale)


def both_passes(
    function: Callable[..., Tensor], operands: Sequence[Tensor], gradient: Tensor | None = None
) -> Results:
    leaves = [operand.detach().requires_grad_() for operand in operands]
    result = function(*leaves)
    return result.detach(), *torch.autograd.grad(result, leaves, gradient)


def _liger(name: str) -> Any:
    return getattr(importlib.import_module("liger_kernel.ops"), name).apply


def _mlp(sizes: Sequence[int], device: torch.device, liger: bool) -> _Contest:
    tokens, width, hidden = sizes
    x, gradient = (random_matrix(tokens, hidden, device) for _ in range(2))
    gate, up = (random_matrix(width, hidden, device, hidden**-0.5) for _ in range(2))
    operands = (x, gate, up, random_matrix(hidden, width, device, width**-0.5))

    def unfused(x: Tensor, gate: Tensor, up: Tensor, down: Tensor) -> Tensor:
        return F.linear(F.silu(F.linear(x, gate)) * F.linear(x, up), down)

    def by_liger(x: Tensor, gate: Tensor, up: Tensor, down: Tensor) -> Tensor:
        return F.linear(_liger("LigerSiLUMulFunction")(F.linear(x, gate), F.linear(x, up)), down)

    forms = {
        _OURS: torch_gemm.gated_mlp,
        _EAGER: unfused,
        "compiled": compile_quickly(unfused, device),
    }
    forms |= {"Liger": by_liger} if liger else {}
    exact = both_passes(unfused, [operand.double() for operand in operands], gradient.double())
    return _Contest(
        {name: functools.partial(both_passes, f, operands, gradient) for name, f in forms.items()},
        dict(zip(("y", "dx", "dgate", "dup", "ddown"), exact, strict=True)),
    )


def _loss(sizes: Sequence[int], device: torch.device, liger: bool) -> _Contest:
    tokens, vocabulary, hidden = sizes
    operands = (
        random_matrix(tokens, hidden, device),
        random_matrix(vocabulary, hidden, device, hidden**-0.5),
    )
    target = torch.randint(vocabulary, (tokens,), device=device)

    def ours(x: Tensor, weight: Tensor) -> Tensor:
        return torch_gemm.linear_cross_entropy(x, weight, target)

    def unfused(x: Tensor, weight: Tensor) -> Tensor:
        return F.cross_entropy(F.linear(x, weight).float(), target)

    def by_liger(x: Tensor, weight: Tensor) -> Tensor:
        return _liger("LigerFusedLinearCrossEntropyFunction")(x, weight, target)[0]

    x, weight = (operand.double().requires_grad_() for operand in operands)
    loss = x.new_zeros(())
    for rows, labels in zip(*(t.split(_REFERENCE_TOKENS) for t in (x, target)), strict=True):
        share = F.cross_entropy(F.linear(rows, weight), labels, reduction="sum") / tokens
        share.backward()
        loss += share.detach()
    assert x.grad is not None and weight.grad is not None

    forms = {_OURS: ours, _EAGER: unfused, "compiled": compile_quickly(unfused, device)}
    forms |= {"Liger": by_liger} if liger else {}
    return _Contest(
        {name: functools.partial(both_passes, form, operands) for name, form in forms.items()},
        {"loss": loss, "dx": x.grad, "dweight": weight.grad},
    )


def _muon(shapes: Sequence[Sequence[int]], device: torch.device) -> _Contest:
    gradients = [random_matrix(rows, columns, device) for rows, columns in shapes]

    def side(kind: type[torch.optim.Muon]) -> Callable[[], Results]:
        weights = [torch.zeros_like(gradient) for gradient in gradients]
        for weight, gradient in zip(weights, gradients, strict=True):
            weight.grad = gradient
        # With these settings a step leaves just its update, and does all the usual work.
        optimizer = kind(weights, lr=1, weight_decay=1)

        def step() -> Results:
            optimizer.step()
            return weights[0], weights[-2], weights[-1]

        return step

    exact = {
        "x".join(map(str, gradient.shape)): _muon_update(gradient.double())
        for gradient in (gradients[0], *gradients[-2:])
    }
    return _Contest({_OURS: side(torch_gemm.optim.Muon), _EAGER: side(torch.optim.Muon)}, exact)


def _muon_update(gradient: Tensor) -> Tensor:
    """With the default coefficients. The same gradient in every step keeps its direction."""
    rows, columns = gradient.shape
    if rows > columns:
        return _muon_update(gradient.T).T * (rows / columns) ** 0.5
    x = gradient / gradient.norm()
    for _ in range(5):
        gram = x @ x.T
        x = 3.4445 * x + (-4.775 * gram + 2.0315 * gram @ gram) @ x
    return -x


def _prepare(contest: str, shape: str, device: torch.device, liger: bool) -> _Contest:
    torch.compiler.reset()  # Without it, Dynamo falls back to eager after a few shapes.
    divisor = _SHRINK if device.type == "cpu" and shape in _USUAL[contest] else 1
    if contest == "muon":
        return _muon([[size // divisor for size in sizes] for sizes in _MATRICES[shape]], device)
    sizes = [int(size) // divisor for size in shape.split("x")]
    return (_mlp if contest == "mlp" else _loss)(sizes, device, liger)


def _errors(results: Results, exact: dict[str, Tensor]) -> dict[str, float]:
    return {
        name: float((result - expected).norm() / expected.norm())
        for result, (name, expected) in zip(results, exact.items(), strict=True)
    }


def _peak_bytes(step: Callable[[], Results]) -> int:
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    step()
    return torch.cuda.max_memory_allocated() - before


def _measure(contest: _Contest, seconds: float, timer: Timer, dog: Watchdog) -> dict[str, _Side]:
    sides = {name: _Side() for name in contest.steps}
    recordings = {}
    for name, step in contest.steps.items():
        limit = USUAL_SECONDS if name in (_OURS, _EAGER) else COMPILE_SECONDS
        with dog.attempt(name, sides[name].problems, limit):
            sides[name].errors = _errors(step(), contest.exact)
            sides[name].peak_bytes = _peak_bytes(step) if timer.device.type == "cuda" else None
            (step_us,) = timer.medians([timer.record([step], capturable=False)], 1)
            steps = max(1, round(min(_TURN_US, seconds * 1e6 / 20) / step_us))
            recordings[name] = timer.record([step] * steps, capturable=False)

    # Two right results' errors differ by chance, and a loss's may be next to nothing.
    ours, limits = sides[_OURS], {n: 1.5 * e + 1e-4 for n, e in sides[_EAGER].errors.items()}
    if wrong := [name for name, error in ours.errors.items() if not error <= limits.get(name, 0)]:
        ours.problems.append(f"WRONG: {', '.join(wrong)}")

    samples: dict[str, list[float]] = {name: [] for name in recordings}
    turns, deadline = 0, time.perf_counter() + seconds
    with dog.attempt("Timing", ours.problems, 60 + seconds):
        while turns < _MIN_TURNS or time.perf_counter() < deadline:
            turns += 2
            # Each alone, or a side that waits for the host would catch up during the one before.
            for name in (*recordings, *reversed(recordings)):
                samples[name] += timer.medians([recordings[name]], 1)
        for name, times in samples.items():
            sides[name].microseconds = statistics.median(times)
    return sides


def _format(name: str, side: _Side, ours: _Side) -> str:
    milliseconds = ratio = memory = "-"
    if side.microseconds:
        milliseconds = f"{side.microseconds / 1e3:.3f}"
        if ours.microseconds and not ours.problems:
            ratio = f"{side.microseconds / ours.microseconds:.3f}"
    if side.peak_bytes is not None:
        memory = f"{side.peak_bytes / 2**20:.0f}"
    notes = [f"{tensor} {error:.2e}" for tensor, error in side.errors.items()] + side.problems
    return f"  {name:<12}{milliseconds:>9}{ratio:>8}{memory:>8}  {', '.join(notes)}"


def _sizes(text: str) -> str:
    if not re.fullmatch(r"[1-9]\d*(x[1-9]\d*){2}", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not three sizes, such as 512x1024x256")
    return text


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.training",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        epilog="With none of the three contests named, all run.",
    )
    add = parser.add_argument
    what = "run this contest on these shapes, or else on the usual ones"
    add("--mlp", nargs="*", type=_sizes, metavar="SHAPE", help=what)
    add("--loss", nargs="*", type=_sizes, metavar="SHAPE", help=what)
    add("--muon", nargs="*", choices=_USUAL["muon"], help=what)
    add("--liger", action="store_true", help="add liger-kernel's MLP and loss as peers")
    add("--seconds", type=float, help="the least time to time each shape (default: 1.5 on a GPU)")
    arguments = parser.parse_args(argv)
    has_gpu = torch.cuda.is_available()
    if arguments.liger and not (has_gpu and importlib.util.find_spec("liger_kernel")):
        parser.error("--liger needs a GPU, and pip install liger-kernel==0.8.7")
    named = {name: vars(arguments)[name] for name in _USUAL if vars(arguments)[name] is not None}
    seconds = arguments.seconds if arguments.seconds is not None else 1.5 if has_gpu else 0.0
    if not has_gpu:
        print("No CUDA GPU was found: the usual shapes are shrunk, and run on PyTorch's products.")

    torch.manual_seed(0)
    timer, watchdog = make_timer(separate=False), Watchdog()
    print(f"On {timer.device_name}\n{'ms':>23}{'ratio':>8}{'MiB':>8}  errors", flush=True)
    failures = 0
    for contest, shapes in (named or dict.fromkeys(_USUAL, ())).items():
        for shape in shapes or _USUAL[contest]:
            print(contest, shape, flush=True)
            prepared = _prepare(contest, shape, timer.device, arguments.liger)
            sides = _measure(prepared, seconds, timer, watchdog)
            del prepared  # The next contest needs its memory.
            for name, side in sides.items():
                print(_format(name, side, sides[_OURS]), flush=True)
            failures += bool(sides[_OURS].problems)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
