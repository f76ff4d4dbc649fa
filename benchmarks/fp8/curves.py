"""Trains a small Llama on the bytes of a text, in bf16 or in fp8, and draws the two losses."""

import json
import math
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch import Tensor

import torch_gemm
from torch_gemm import _optimize_fp8

SIDES = ("bf16", "fp8")

_SIZES = {"hidden_size": 512, "intermediate_size": 1408, "num_hidden_layers": 4}
_TOY_SIZES = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 1}
_CONTEXT = 256
_MOST_BATCH = 32
_MOST_HELD_OUT = 1024
_EVALUATION_BATCH = 128
_EVALUATIONS = 20
_PEAK_RATE = 1e-3


def every_layer_in_fp8() -> AbstractContextManager[Any]:
    """Within it, no layer and no call is too small for optimize(model, fp8=True)."""
    return mock.patch.object(_optimize_fp8, "_LEAST_MEAN", 0)


def split(text: bytes, steps: int) -> tuple[Tensor, Tensor]:
    """Each step's batch, and the windows that are held out. No byte is used twice."""
    count = len(text) // _CONTEXT
    held_out = min(count // 20, _MOST_HELD_OUT)
    batch = min((count - held_out) // steps, _MOST_BATCH)
    if not batch or not held_out:
        raise ValueError(f"{len(text)} bytes are too few for {steps} steps")
    windows = torch.frombuffer(bytearray(text[: count * _CONTEXT]), dtype=torch.uint8)
    order = torch.randperm(count, generator=torch.Generator().manual_seed(0))
    windows = windows.view(count, _CONTEXT)[order[: held_out + steps * batch]].long()
    return windows[held_out:].view(steps, batch, _CONTEXT), windows[:held_out]


def _rate(step: int, steps: int) -> float:
    """It decays to nothing, so that the last loss does not depend on the last few batches."""
    return min(1, (step + 1) / (steps / 10)) * (1 + math.cos(math.pi * step / steps)) / 2


def train(side: str, batches: Tensor, held_out: Tensor, seed: int) -> dict[str, Any]:
    """With float32 parameters under autocast. Each side is evaluated in its own precision."""
    from transformers import AutoModelForCausalLM, LlamaConfig

    device = "cuda" if torch.cuda.is_available() else "cpu"
    sizes = _SIZES if device == "cuda" else _TOY_SIZES
    torch.manual_seed(seed)
    config = LlamaConfig(vocab_size=256, num_attention_heads=8, use_cache=False, **sizes)
    model = AutoModelForCausalLM.from_config(config).to(device)
    batches, held_out, steps = batches.to(device), held_out.to(device), len(batches)
    optimizer = torch.optim.AdamW(model.parameters(), _PEAK_RATE, (0.9, 0.95), fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: _rate(step, steps))

    def loss_of(tokens: Tensor) -> Tensor:
        with torch.autocast(device, torch.bfloat16):
            return model(tokens, labels=tokens).loss

    @torch.no_grad()
    def evaluate() -> float:
        parts = held_out.split(_EVALUATION_BATCH)
        return float(sum(loss_of(part) * len(part) for part in parts)) / len(held_out)

    start, curve = time.perf_counter(), []
    with every_layer_in_fp8():
        report = torch_gemm.optimization_report(torch_gemm.optimize(model, fp8=side == "fp8"))
        for step, tokens in enumerate(batches, 1):
            loss_of(tokens).backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
            if (steps - step) % max(steps // _EVALUATIONS, 1) == 0:
                curve.append((step, evaluate()))
    return {
        "side": side,
        "device": torch.cuda.get_device_name() if device == "cuda" else "CPU",
        "seed": seed,
        "parameters": model.num_parameters(),
        "layers_in_fp8": sum(record.operator == "fp8" for record in report.changed),
        "tokens_a_step": batches[0].numel(),
        "tokens_held_out": held_out.numel(),
        "seconds": time.perf_counter() - start,
        "held_out_loss": curve,
    }


def draw(files: Sequence[Path], path: Path) -> float:
    """Returns by what fraction the second run's last loss exceeds the first's."""
    from matplotlib.figure import Figure

    runs = [json.loads(file.read_text()) for file in files]
    (steps, first), (other_steps, second) = (zip(*r["held_out_loss"], strict=True) for r in runs)
    if steps != other_steps:
        raise ValueError("the two runs were not evaluated at the same steps")
    excess = [100 * (loss / base - 1) for base, loss in zip(first, second, strict=True)]

    figure = Figure(figsize=(6.5, 4.6), layout="constrained")
    above, below = figure.subplots(2, sharex=True, height_ratios=(3, 1))
    for run, losses, style in zip(runs, (first, second), ("-", "--"), strict=True):
        above.plot(steps, losses, style, label=f"{run['side']}, ending at {losses[-1]:.4f}")
    above.set_ylabel("held-out loss, nats a byte")
    above.legend(frameon=False)
    below.axhline(0, color="#444444", linewidth=1)
    below.plot(steps, excess, color="C1")
    below.set(xlabel="step", ylabel="excess, %")
    for axes in (above, below):
        axes.spines[["top", "right"]].set_visible(False)
    size = f"{runs[0]['parameters'] / 1e6:.1f} million"
    figure.suptitle(f"A Llama of {size} parameters, on {runs[0]['device']}", fontsize=11)
    figure.savefig(path, dpi=130)
    return excess[-1] / 100
