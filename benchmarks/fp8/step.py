"""A compiled step of a Llama: in bf16, in our fp8 and in torchao's."""

import contextlib
import copy
import dataclasses
import functools
import importlib
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor

import torch_gemm
from benchmarks.fp8.curves import every_layer_in_fp8
from benchmarks.models.breakdown import kernel_times
from benchmarks.models.workload import Workload
from benchmarks.models.workloads import LLAMA_3_8B, llama
from benchmarks.timing import Timer

#: `fused` is optimize(model) without fp8.
SIDES = ("bf16", "fused", "fp8", "torchao")
_PRINTED_KERNELS = 24
_MOST_ERROR = 0.5


class _Compiled(Exception):
    """Ends a step once its code exists."""


def _convert(model: Any, side: str) -> Any:
    """A copy with the very same parameters."""
    twin = copy.deepcopy(model, {id(weight): weight for weight in model.parameters()})
    if side != "torchao":
        return twin if side == "bf16" else torch_gemm.optimize(twin, fp8=side == "fp8")
    float8 = importlib.import_module("torchao.float8")
    recipe = float8.Float8LinearConfig.from_recipe_name("rowwise")
    return float8.convert_to_float8_training(
        twin,
        config=dataclasses.replace(recipe, emulate=model.device.type == "cpu"),
        module_filter_fn=lambda _, name: name != "lm_head",
    )


def _workloads(sides: Sequence[str], backend: Callable[..., Any]) -> dict[str, Workload]:
    has_gpu = torch.cuda.is_available()
    with torch.device("cuda" if has_gpu else "cpu"):
        model = llama(not has_gpu, LLAMA_3_8B | {"vocab_size": 32000})
        tokens = torch.randint(model.config.vocab_size, (4, 2048) if has_gpu else (2, 16))

    @torch.compile(backend=backend, dynamic=False, fullgraph=True)
    def loss(twin: Any) -> Tensor:
        return twin(tokens, labels=tokens, use_cache=False).loss

    twins = {side: _convert(model, side) for side in sides}
    return {
        side: Workload(functools.partial(loss, twin), torch.bfloat16, twin)
        for side, twin in twins.items()
    }


def _settings() -> contextlib.ExitStack:
    """They are part of the cache's key, so warming and timing must share them."""
    stack = contextlib.ExitStack()
    config = importlib.import_module("torch._functorch.config")
    stack.enter_context(config.patch(force_non_lazy_backward_lowering=True))
    if not torch.cuda.is_available():
        stack.enter_context(every_layer_in_fp8())
    return stack


def _inductor(graph: Any, inputs: Any) -> Any:
    return torch._dynamo.lookup_backend("inductor")(graph, inputs)


def warm(sides: Sequence[str]) -> None:
    """Fills Inductor's cache with both passes, and runs neither.

    So it takes only the weights' memory, and nothing is tuned while the GPU is busy.
    """

    def stop(*_: object) -> NoReturn:
        raise _Compiled

    def compile_only(graph: Any, inputs: Any) -> Any:
        _inductor(graph, inputs)
        return stop

    with _settings():
        for side, workload in _workloads(sides, compile_only).items():
            with contextlib.suppress(_Compiled):
                workload.forward()
            print(f"Compiled {side}", flush=True)


def time_sides(sides: Sequence[str], timer: Timer, seconds: float, explain: bool) -> bool:
    """Returns whether each side's gradients came near those of the first."""
    with _settings():
        workloads = _workloads(sides, _inductor)
        notes, reference, is_right = {}, None, True
        for side, workload in workloads.items():
            results = workload.results(False)
            loss = float(results.pop("loss"))
            reference = reference or results
            squares = [
                [(results[name] - exact).float().square().sum(), exact.float().square().sum()]
                for name, exact in reference.items()
            ]
            wrong, whole = torch.tensor(squares).sum(0).sqrt().tolist()
            is_right &= (is_near := wrong < _MOST_ERROR * whole)
            notes[side] = f"{loss:9.4f}{wrong / whole:9.3f}{'' if is_near else '  WRONG'}"
        del results, reference

        steps = {side: functools.partial(each.step, False) for side, each in workloads.items()}
        recordings = [timer.record([step], capturable=False) for step in steps.values()]
        timer.take_turns(recordings, 2)  # The first side would have a cool chip to itself.
        times = timer.medians(recordings, 6, seconds)
        print(f"{'':<9}{'ms':>9}{'ratio':>7}{'loss':>9}{'error':>9}")
        for side, time in zip(sides, times, strict=True):
            print(f"{side:<9}{time / 1e3:9.2f}{times[0] / time:7.3f}{notes[side]}", flush=True)
        if explain and timer.device.type == "cuda":
            _print_kernels(steps["fp8"])
    return is_right


def _print_kernels(step: Callable[[], None]) -> None:
    profile: Any = torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA])
    with profile:
        step()
        torch.cuda.synchronize()
    _, kernels = kernel_times(profile.profiler.kineto_results.events())
    for name, nanoseconds in [("all", kernels.total()), *kernels.most_common(_PRINTED_KERNELS)]:
        print(f"{nanoseconds / 1e6:9.2f} ms  {name.replace('mygemm::', '')[:150]}")
