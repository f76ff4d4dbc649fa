"""Measures training in block-scaled fp8. Without a GPU, every part runs at toy sizes.

  --quantize  the quantising passes, against a copy of as many bytes
  --layers    linear layers (NxK), gated MLPs (IxH) and experts (IxHxExtop_k), in CUDA graphs,
              against ours in bf16
  --llama     Llama-3-8B's shapes, 4 layers, a vocabulary of 32000 and 4x2048 tokens: a compiled
              forward and backward pass. The sides take turns, and a ratio is to the first
  --curves    a small Llama trained on a file's bytes, with every layer but the head in fp8

An error is the norm of the difference from bf16, over the norm in bf16.
"""

import argparse
import importlib.util
import json
import sys
from collections.abc import Sequence
from pathlib import Path

import torch

from benchmarks.fp8 import curves, layers, step
from benchmarks.timing import make_timer


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.fp8",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("--quantize", action="store_true")
    add("--layers", action="store_true")
    add("--llama", action="store_true")
    add("--curves", type=Path, metavar="TEXT_FILE")
    add("--draw", nargs=3, type=Path, metavar=("BF16_JSON", "FP8_JSON", "PNG"), help="two curves")
    add(
        "--sides",
        nargs="+",
        choices=step.SIDES,
        help="of --llama or --curves (default: bf16 and fp8, and for --llama torchao's row-wise "
        "recipe if it is installed); fused is optimize(model) without fp8",
    )
    add("--warm", action="store_true", help="with --llama, only fill Inductor's cache")
    add("--explain", action="store_true", help="with --llama, print the fp8 side's top kernels")
    add("--seconds", type=float, default=3, help="to time --llama (default: %(default)s)")
    add("--steps", type=int, default=1000, help="of --curves (default: %(default)s)")
    add("--seed", type=int, default=0, help="of the weights (default: %(default)s)")
    add("--output", type=Path, default=Path("results"), help="a folder (default: %(default)s)")
    return parser


def _train(parser: argparse.ArgumentParser, arguments: argparse.Namespace) -> None:
    try:
        data = curves.split(arguments.curves.read_bytes(), arguments.steps)
    except (OSError, ValueError) as error:
        parser.error(f"cannot train on {arguments.curves}: {error}")
    arguments.output.mkdir(parents=True, exist_ok=True)
    for side in arguments.sides or curves.SIDES:
        run = curves.train(side, *data, arguments.seed)
        path = arguments.output / f"loss_{side}.json"
        path.write_text(json.dumps(run) + "\n")
        loss = run["held_out_loss"][-1][1]
        print(f"{side}: {loss:.4f} after {run['seconds']:.0f} s. Wrote {path}", flush=True)


def main(argv: Sequence[str] | None = None) -> int:
    parser = _parser()
    arguments = parser.parse_args(argv)
    has_torchao = importlib.util.find_spec("torchao") is not None
    sides = arguments.sides or ["bf16", "fp8", *["torchao"] * has_torchao]
    if not any(vars(arguments)[part] for part in ("quantize", "layers", "llama", "curves", "draw")):
        parser.error("name a part, such as --layers")
    if "torchao" in sides and not has_torchao:
        parser.error("that side needs pip install torchao")
    if arguments.explain and "fp8" not in sides:
        parser.error("--explain needs the side fp8")
    if arguments.curves and not set(arguments.sides or ()) <= set(curves.SIDES):
        parser.error("--curves has the sides bf16 and fp8")
    if arguments.steps < 1:
        parser.error("--steps must be at least 1")

    torch.manual_seed(arguments.seed)
    is_right = True
    if arguments.quantize or arguments.layers or (arguments.llama and not arguments.warm):
        timer = make_timer()
        print(f"On {timer.device_name}", flush=True)
    if arguments.quantize:
        layers.time_passes(timer)
    if arguments.layers:
        is_right &= layers.time_layers(timer)
    if arguments.llama and arguments.warm:
        step.warm(sides)
    elif arguments.llama:
        is_right &= step.time_sides(sides, timer, arguments.seconds, arguments.explain)
    if arguments.curves:
        _train(parser, arguments)
    if arguments.draw:
        *files, image = arguments.draw
        try:
            excess = curves.draw(files, image)
        except (OSError, ValueError, KeyError) as error:
            parser.error(f"cannot draw those runs: {error}")
        print(f"The second run ends {excess:+.2%} from the first. Wrote {image}")
    return 0 if is_right else 1


if __name__ == "__main__":
    sys.exit(main())
