"""Prints a language model's perplexity on a text, as it is and after quantize() to each format.

The text's first tokens are cut into windows, which do not overlap.
"""

import argparse
import copy
import math
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import torch_gemm

_FORMATS: tuple[tuple[str, Any, int], ...] = (
    ("int8, by row", "int8", -1),
    ("fp8, by row", "fp8", -1),
    ("fp8, blocks of 128x128", "fp8", 128),
    ("int4, groups of 32", "int4", 32),
    ("int4, groups of 128", "int4", 128),
    ("mxfp4", "mxfp4", 32),
)


def _perplexity(model: Any, windows: Tensor) -> float:
    with torch.no_grad():
        losses = [model(ids, labels=ids, use_cache=False).loss.item() for ids in windows.split(1)]
    return math.exp(sum(losses) / len(losses))


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.perplexity", description=__doc__)
    add = parser.add_argument
    add("text", type=Path, help="a file in UTF-8")
    add("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="(default: %(default)s)")
    add("--windows", type=int, default=4, help="how many (default: %(default)s)")
    add("--window", type=int, default=1024, help="the tokens in each (default: %(default)s)")
    arguments = parser.parse_args(argv)
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(arguments.model)
    ids = tokenizer(arguments.text.read_text("utf-8-sig"), verbose=False).input_ids
    count = arguments.windows * arguments.window
    if len(ids) < count:
        parser.error(f"the windows take {count} tokens, but the text has {len(ids)}")
    # Most CPUs are slow in bfloat16.
    device, dtype = (
        ("cuda", torch.bfloat16) if torch.cuda.is_available() else ("cpu", torch.float32)
    )
    windows = torch.tensor(ids[:count], device=device).view(arguments.windows, -1)
    model = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=dtype).to(device)

    print(f"{arguments.model} in {dtype} on {device}, {count} tokens of {arguments.text.name}")
    print(f"{'original':<24}{_perplexity(model, windows):8.2f}", flush=True)
    for name, format, group_size in _FORMATS:
        quantized = torch_gemm.quantize(copy.deepcopy(model), format, group_size=group_size)
        print(f"{name:<24}{_perplexity(quantized, windows):8.2f}", flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
