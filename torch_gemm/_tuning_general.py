"""Tunes the linear layers of common models, for a file that needs no model to make."""

import contextlib
import itertools
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import torch

from torch_gemm import _routing, _tuning_file
from torch_gemm._tuning import tuning

DTYPES = ("bfloat16", "float16", "float32")


class _Layer(NamedTuple):
    inputs: int
    outputs: int
    has_bias: bool = False


def _encoder(hidden: int) -> list[_Layer]:
    """Attention's projections, apart and joined, and the MLP."""
    widths = [(hidden, hidden * times) for times in (1, 3, 4)] + [(4 * hidden, hidden)]
    return [_Layer(*pair, has_bias=True) for pair in widths]


def _decoder(hidden: int, keys: int, mlp: int) -> list[_Layer]:
    return [_Layer(hidden, hidden), _Layer(hidden, keys), _Layer(hidden, mlp), _Layer(mlp, hidden)]


_LAYERS = sorted(
    {
        *_encoder(768),  # BERT and ViT, base
        *_encoder(1024),  # and large
        *_decoder(2048, 512, 8192),  # Llama 3.2 1B
        *_decoder(3072, 1024, 8192),  # Llama 3.2 3B
        *_decoder(4096, 4096, 11008),  # Llama 2 7B
        *_decoder(4096, 1024, 14336),  # Llama 3 8B, Mistral 7B
        *_decoder(4096, 1024, 12288),  # Qwen3 8B
    }
)

#: What is tuned, in the order of the usual gain: a name, the rows, and whether it is the gradients.
#: Powers of two are near enough to each other to serve every count between them.
_STAGES = (
    ("1 to 256 rows", [2**power for power in range(9)], False),
    ("512 to 8192 rows", [2**power for power in range(9, 14)], False),
    ("the gradients at 1024 to 8192 rows", [2**power for power in range(10, 14)], True),
)


def tune_common_layers(
    path: str, device: torch.device, dtypes: Sequence[str] | None, time_limit: float
) -> None:
    """Raises a ValueError if the file is broken, or for another GPU."""
    deadline = time.monotonic() + time_limit
    for dtype, (name, row_counts, backward) in itertools.product(
        dtypes or _dtypes_of(device), _STAGES
    ):
        if (left := deadline - time.monotonic()) <= 0:
            print("The time is up. Run this again to add what is missing.")
            return
        _refuse_foreign_file(path, device)
        print(f"{dtype}, {name}:", flush=True)
        with tuning(path, time_limit=left):
            for layer, rows in itertools.product(_LAYERS, row_counts):
                with contextlib.suppress(torch.OutOfMemoryError):
                    _multiply(layer, rows, backward, getattr(torch, dtype), device)


def _dtypes_of(device: torch.device) -> Iterator[str]:
    has_bfloat16 = device.type != "cuda" or torch.cuda.get_device_capability(device) >= (8, 0)
    return (dtype for dtype in DTYPES if has_bfloat16 or dtype != "bfloat16")


def _refuse_foreign_file(path: str, device: torch.device) -> None:
    file = _tuning_file.read_if_written(Path(path))
    gpu = _routing.visible_gpus()[-1 if device.index is None else device.index]
    if file.gpu not in (None, gpu):
        raise ValueError(file.complaint([gpu]))


def _multiply(
    layer: _Layer, rows: int, backward: bool, dtype: torch.dtype, device: torch.device
) -> None:
    def tensor(*sizes: int) -> torch.Tensor:
        return torch.empty(sizes, dtype=dtype, device=device)

    x, weight = tensor(rows, layer.inputs), tensor(layer.outputs, layer.inputs)
    if backward:
        gradient = tensor(rows, layer.outputs)
        torch.mm(gradient, weight)
        torch.mm(gradient.T, x)
    else:
        torch.nn.functional.linear(x, weight, tensor(layer.outputs) if layer.has_bias else None)
