"""Times one decode step of Llama-3-8B's shapes with quantised weights, against bfloat16.

The step is compiled and replayed from a CUDA graph. It has all 32 layers, random weights, a cache
of 512 tokens, and an output head that stays in bfloat16. Each layer is compiled by itself, so that
all share one compilation. The bfloat16 model holds the quantised one's values, so their logits
must agree.
"""

import argparse
import copy
import dataclasses
import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import torch_gemm
from benchmarks.contenders import compile_quickly
from benchmarks.faults import COMPILE_SECONDS, USUAL_SECONDS, Watchdog
from benchmarks.timing import make_timer

_TOLERANCE = 0.1


@dataclasses.dataclass(frozen=True)
class _Sizes:
    layers: int = 32
    hidden: int = 4096
    width: int = 14336
    heads: int = 32
    cached_heads: int = 8
    vocabulary: int = 128256
    context: int = 512


_TINY = _Sizes(layers=2, hidden=64, width=96, heads=4, cached_heads=2, vocabulary=50, context=8)


class _Projections(nn.ModuleList):
    """Linear layers with one input: apart as transformers has them, or joined into one."""

    def __init__(self, k: int, widths: list[int], joined: bool) -> None:
        super().__init__(nn.Linear(k, n, False) for n in ([sum(widths)] if joined else widths))
        self.widths = widths

    def forward(self, x: Tensor) -> Sequence[Tensor]:
        results = [layer(x) for layer in self]
        return results if len(results) > 1 else results[0].split(self.widths, -1)


class _Layer(nn.Module):
    def __init__(self, sizes: _Sizes, batch: int, joined: bool) -> None:
        super().__init__()
        self.head_size = sizes.hidden // sizes.heads
        cached = sizes.cached_heads * self.head_size
        self.attention_norm, self.mlp_norm = (nn.RMSNorm(sizes.hidden, 1e-5) for _ in range(2))
        self.qkv = _Projections(sizes.hidden, [sizes.hidden, cached, cached], joined)
        self.out = nn.Linear(sizes.hidden, sizes.hidden, False)
        self.gate_up = _Projections(sizes.hidden, [sizes.width] * 2, joined)
        self.down = nn.Linear(sizes.width, sizes.hidden, False)
        shape = (batch, sizes.cached_heads, sizes.context, self.head_size)
        self.keys, self.values = (nn.Buffer(torch.randn(shape)) for _ in range(2))

    def forward(self, x: Tensor, position: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        def rotated(heads: Tensor) -> Tensor:
            first, second = heads.chunk(2, -1)
            return heads * cos + torch.cat((-second, first), -1) * sin

        projected = self.qkv(self.attention_norm(x))
        q, k, v = (each.reshape(len(x), -1, 1, self.head_size) for each in projected)
        self.keys[:, :, position] = rotated(k)
        self.values[:, :, position] = v
        mixed = F.scaled_dot_product_attention(rotated(q), self.keys, self.values, enable_gqa=True)
        x = x + self.out(mixed.flatten(1))
        gate, up = self.gate_up(self.mlp_norm(x))
        result: Tensor = x + self.down(F.silu(gate) * up)
        return result


def _steps(
    sizes: _Sizes, arguments: argparse.Namespace, device: torch.device, watchdog: Watchdog
) -> list[Callable[[], Tensor]]:
    """bfloat16's, and the quantised one."""
    plain, quantized = [], []
    with device:
        for _ in range(sizes.layers):
            with watchdog.limit("Quantising a layer"):
                layer = _Layer(sizes, arguments.batch, arguments.joined).bfloat16()
                twin = torch_gemm.quantize(
                    copy.deepcopy(layer), arguments.format, group_size=arguments.group_size
                )
                for ours, theirs in zip(twin.modules(), layer.modules(), strict=True):
                    if isinstance(ours, torch_gemm.QuantizedLinear):
                        theirs.weight = nn.Parameter(ours.weight.dequantize())
            plain.append(layer)
            quantized.append(twin)
        embedding = nn.Embedding(sizes.vocabulary, sizes.hidden, dtype=torch.bfloat16)
        head = nn.Sequential(
            nn.RMSNorm(sizes.hidden, 1e-5), nn.Linear(sizes.hidden, sizes.vocabulary, False)
        ).bfloat16()
        tokens = torch.randint(sizes.vocabulary, (arguments.batch,))
        angles = (torch.rand(plain[0].head_size // 2) * 6).repeat(2).bfloat16()
        shared = torch.tensor([sizes.context - 1]), angles.cos(), angles.sin()

    # A kernel that hangs should not get the time that the compiler needs.
    with watchdog.limit("A quantised layer"), torch.no_grad():
        quantized[0](embedding(tokens), *shared).cpu()
    run_layer = compile_quickly(_Layer.forward, device)

    def step(layers: Sequence[Any]) -> Tensor:
        with torch.no_grad():
            x = embedding(tokens)
            for layer in layers:
                x = run_layer(layer, x, *shared)
            logits: Tensor = head(x)
            return logits

    return [lambda: step(plain), lambda: step(quantized)]


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.quantized_decode", description=__doc__
    )
    add = parser.add_argument
    add("--format", choices=("int4", "int8", "fp8", "mxfp4"), default="int4")
    add("--group-size", type=int, default=128, help="-1 for a row (default: %(default)s)")
    add("--batch", type=int, default=1, help="(default: %(default)s)")
    add("--joined", action="store_true", help="on both sides, join q, k and v, and gate and up")
    add("--seconds", type=float, default=0.5, help="how long to time (default: %(default)s)")
    arguments = parser.parse_args(argv)
    has_gpu = torch.cuda.is_available()
    if not has_gpu:
        print("No CUDA GPU was found: the model is tiny, and no kernel of ours runs.")

    torch.manual_seed(0)
    timer, watchdog = make_timer(separate=False), Watchdog()
    steps = _steps(_Sizes() if has_gpu else _TINY, arguments, timer.device, watchdog)
    with watchdog.limit("Compiling", COMPILE_SECONDS):
        expected, result = (step().float() for step in steps)
        error = float((result - expected).norm() / expected.norm())
    with watchdog.limit("Timing", USUAL_SECONDS + arguments.seconds):
        recordings = [timer.record([step]) for step in steps]
        plain, quantized = timer.medians(recordings, 10, arguments.seconds)
    is_right = error <= _TOLERANCE
    print(
        f"{timer.device_name}, batch {arguments.batch}: bfloat16 {plain / 1e3:.3f} ms, "
        f"{arguments.format} {quantized / 1e3:.3f} ms, "
        f"{f'{plain / quantized:.2f}x' if is_right else 'WRONG'}; the logits differ by {error:.2%}"
    )
    return 0 if is_right else 1


if __name__ == "__main__":
    sys.exit(main())
